import json

import pytest

import podwright
from podwright import plan_serving
from podwright.base.errors import InputError
from podwright.serving.simulation import routing as dealing
from tests.messages import raises

WHISPER = {
    "model_type": "whisper",
    "d_model": 384,
    "vocab_size": 51865,
    "num_mel_bins": 80,
    "max_source_positions": 1500,
    "max_target_positions": 448,
    **{f"{tower}_layers": 4 for tower in ("encoder", "decoder")},
    **{f"{tower}_attention_heads": 6 for tower in ("encoder", "decoder")},
    **{f"{tower}_ffn_dim": 1536 for tower in ("encoder", "decoder")},
}


@pytest.fixture(autouse=True)
def _short_runs(monkeypatch):
    monkeypatch.setattr(dealing, "LEAST_MEASURED", 50)
    monkeypatch.setattr(dealing, "TAIL_REQUESTS", 10)


@pytest.fixture
def whisper(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(WHISPER))
    return tmp_path / "config.json"


def best(model, on="1xh100", **options):
    return plan_serving(model, on, **options).options[0]


@pytest.mark.parametrize("model", ["vit-base", "resnet-50"])
def test_full_batches_run_near_the_pace_of_a_forward_pass(model):
    fit = plan_serving(model, "1xl4").replica
    batch = min(fit.max_batch, -(-fit.max_batch_tokens // fit.idle_input_tokens))
    forward_s = podwright.roofline(model, "l4", batch=batch).to_dict()["chips"][0]["time_s"]
    assert fit.full_requests_per_s == pytest.approx(batch / forward_s, rel=0.3)
    over = best(model, "1xl4", rate=1e5)
    assert over.capacity_requests_per_s == pytest.approx(fit.full_requests_per_s, rel=0.05)


def test_the_hosts_cores_bound_a_small_vision_model_on_any_chip():
    most_per_s = 12 / (197 * 50e-6)  # cores, over the time that an image's patches take one
    for chip in ("1xh100", "1xb200"):
        assert 0.85 < best("vit-base", chip, rate=1e5).capacity_requests_per_s / most_per_s < 1


def test_an_encoder_is_billed_by_its_input_and_has_no_cache():
    answer = plan_serving(
        "bert-base", "1xl4", rate=100, input_tokens=512, price=1, api_input_price=2
    )
    found = answer.to_dict()
    assert found["tpot_ms"] is found["cache_tokens"] is found["output_tokens_per_s"] is None
    assert found["usd_per_million_tokens"] == pytest.approx(1e6 / (3600 * 100 * 512))
    assert found["usd_per_thousand_requests"] == pytest.approx(1e3 / (3600 * 100))
    assert answer.hosting.api.cost_usd == pytest.approx(730 * 3600 * 100 * 512 * 2e-6)


@pytest.mark.parametrize(
    ("model", "option"),
    [
        ("bert-base", {"output_tokens": 5}),
        ("bert-base", {"tpot": "5ms"}),
        ("bert-base", {"kv_precision": "fp8"}),
        ("bert-base", {"disaggregate": True}),
        ("vit-base", {"input_tokens": 100}),
        ("t5-small", {"prefix_tokens": 10}),
        ("mamba2-2.7b", {"kv_precision": "fp8"}),
        ("bert-base", {"sessions": 10}),
        ("llama-3-8b", {"images": 1}),
    ],
)
def test_an_option_without_meaning_is_refused_by_name(model, option):
    (name,) = option
    with raises(InputError, match=f"--{name.replace('_', '-')} means nothing"):
        plan_serving(model, "1xh100", **option)


def test_a_fleet_is_sized_for_users_who_get_no_text():
    option = best("bert-base", "l4", concurrency=100, input_tokens=256, ttft="60ms", tp=1)
    assert option.meets_targets
    assert option.chips > 1


def test_source_and_answer_each_have_the_whole_context():
    assert best("t5-small", rate=1, input_tokens=512, output_tokens=512).verdict == "keeps up"
    for part, lengths in (("input", (513, 10)), ("output", (10, 513))):
        with pytest.raises(InputError, match=f"Every {part} has 513"):
            best("t5-small", rate=1, input_tokens=lengths[0], output_tokens=lengths[1])


def test_a_clip_has_the_models_length_and_its_keys_are_cached(whisper):
    answer = plan_serving(whisper, "1xl4", concurrency=4, output_tokens=100)
    assert answer.traffic.longest == (1500, 110)
    fit = answer.replica
    token_bytes = 4 * 2 * 384 * 2  # layers, keys and values, width, bytes
    assert fit.cache_tokens == pytest.approx(fit.memory_gib["cache"] * 2**30 / token_bytes, abs=64)


@pytest.mark.parametrize("model", ["mamba2-2.7b", "nemotron-nano-12b"])
def test_users_are_what_states_and_cache_leave_room_for(model):
    summary, fit = podwright.describe_model(model), plan_serving(model, "1xl40s").replica
    assert fit.state_bytes == summary.state_bytes
    user_bytes = fit.state_bytes + 1280 * (summary.kv_bytes_per_token or 0)
    users = fit.memory_gib["cache"] * 2**30 // user_bytes
    assert fit.users_at_context[1280] == pytest.approx(users, abs=1)
    assert (fit.cache_tokens is None) == (summary.kv_bytes_per_token is None)

    pools = {"disaggregate": True, "prefill_chips": 1, "network": 80}
    apart = best(model, "2xh100", rate=1, input_tokens=1280, output_tokens=10, **pools)
    assert apart.transfer_ms == pytest.approx(user_bytes / 1e10 * 1e3)


def test_images_add_their_tokens_and_are_read_once_however_a_prompt_is_cut():
    def ttft_ms(budget, **prompt):
        load = {"concurrency": 1, "output_tokens": 2, "length_spread": 0}
        return best("gemma-3-27b", max_batch_tokens=budget, **load, **prompt).ttft_ms

    # An image is 256 tokens.
    whole, cut = (
        ttft_ms(budget, input_tokens=100, images=8) - ttft_ms(budget, input_tokens=100 + 8 * 256)
        for budget in (4096, 512)
    )
    assert whole > 20
    assert cut == pytest.approx(whole, rel=0.1)


def test_a_log_needs_only_the_lengths_that_the_model_has(tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("timestamp_s,input_tokens\n0,512\n1,513\n2,100")
    (left_out,) = plan_serving("bert-base", "1xl4", trace=log).left_out
    assert (left_out.reason, left_out.rows) == ("context", (3,))
    images = plan_serving("vit-base", "1xl4", trace=log, image_size=384)
    assert (images.logged_requests, images.traffic.input_tokens) == (3, 24**2 + 1)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("bert-base", {"input_tokens": 100}),
        ("vit-base", {"image_size": 384}),
        ("mamba2-2.7b", {"input_tokens": 100, "output_tokens": 10}),
        ("gemma-3-27b", {"input_tokens": 100, "output_tokens": 10, "images": 2}),
    ],
)
def test_a_saved_plan_gives_the_same_answer(model, options, tmp_path):
    first = plan_serving(model, "1xh100", rate=1, **options)
    first.save(tmp_path / "plan.json")
    again = plan_serving(plan=tmp_path / "plan.json")
    assert (again.traffic, again.options[0].ttft_ms) == (first.traffic, first.options[0].ttft_ms)


@pytest.mark.parametrize("model", ["resnet-50", "nano-lstm"])
def test_layers_that_tp_cannot_split_get_replicas(model):
    assert plan_serving(model, "4xh100").replica.replicas == 4
    with raises(InputError, match="Leave --tp out"):
        plan_serving(model, "4xh100", tp=2)


def test_a_table_of_runs_may_hold_any_family(tmp_path):
    rows = ["bert-base,128,1", "vit-base,197,1", "t5-small,128,32", "mamba2-2.7b,128,32"]
    rows += ["bert-base,128,32", "vit-base,128,1"]
    header = "model,input_tokens,output_tokens,accelerator,chips,concurrency,ttft_ms"
    (tmp_path / "runs.csv").write_text("\n".join([header, *(f"{row},l4,1,4,50" for row in rows)]))
    *known, writing, short = podwright.validate(tmp_path / "runs.csv").rows
    assert [bool(row["predicted"]["tpot_ms"]) for row in known] == [False, False, True, True]
    assert "writes no text" in writing["skipped"]
    assert "197 positions" in short["skipped"]


def test_an_embedder_is_a_decoder_without_its_logits():
    load = {"rate": 5, "input_tokens": 512}
    writer = plan_serving("llama-3-8b", "1xh100", output_tokens=1, **load)
    embedder = plan_serving("llama-3-8b", "1xh100", task="embed", **load)
    assert writer.parameters - embedder.parameters == 128_256 * 4096
    assert embedder.options[0].ttft_ms == pytest.approx(writer.options[0].ttft_ms, rel=0.1)
    assert embedder.options[0].output_tokens_per_s is embedder.hosting.api is None
    assert plan_serving(plan=embedder).options[0].ttft_ms == embedder.options[0].ttft_ms
    with raises(InputError, match="--output-tokens means nothing"):
        plan_serving("llama-3-8b", "1xh100", task="embed", output_tokens=5)
    with raises(InputError, match="--task embed means nothing"):
        plan_serving("t5-small", "1xh100", task="embed")
