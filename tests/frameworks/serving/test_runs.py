import json
import shutil

import pytest

from podwright import calibrate, plan_serving, validate
from podwright.base.errors import InputError
from podwright.frameworks.serving.files import read_files
from podwright.frameworks.serving.runs import Known, measured_runs
from podwright.profile.profile import default_profile
from tests.frameworks.serving.logs import DATA, ONE_CORE, SMALL, sglang_log, vllm_log
from tests.messages import raises

RESULT = {
    "model_id": "Qwen/Qwen3-32B",
    "num_prompts": 200,
    "completed": 200,
    "request_rate": "inf",
    "max_concurrency": 16,
    "total_input_tokens": 200_000,
    "total_output_tokens": 40_000,
    "output_throughput": 700.0,
    "mean_ttft_ms": 300.0,
    "mean_tpot_ms": 21.0,
}


def saved(path, content):
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def cells_of(path):
    return [result.cells for result in read_files([path]).results]


def runs_of(*paths, on):
    return measured_runs(read_files(paths), Known(on=on, options={}, profile=default_profile()))


@pytest.fixture
def small(tmp_path):
    return {"on": "1xryzen-7950x", "memory": 16, "model": saved(tmp_path / "small.json", SMALL)}


@pytest.mark.parametrize(
    ("names", "lengths", "figures"),
    [
        (("vllm.json",), (48, 11), (25.75, 417.42, 45.50)),
        (("sglang.jsonl", "sglang.txt"), (32, 8), (16.27, 431.29, 67.53)),
        # Its screen gave a "TPOT" of 94.8, which counts the wait for the first token.
        (("guidellm.json", "guidellm.csv"), (48, 12), (20.97, 598.2, 49.0)),
    ],
)
def test_a_tools_formats_give_what_its_screen_showed(names, lengths, figures):
    for name in names:
        cells = cells_of(DATA / name)[-1]
        assert (cells["load"], cells["concurrency"], cells["requests"]) == ("concurrency", 2, 4)
        assert (cells["input_tokens"], cells["output_tokens"]) == lengths
        found = cells["output_tokens_per_s"], cells["ttft_ms"], cells["tpot_ms"]
        assert found == pytest.approx(figures, abs=0.01)


def test_the_tools_range_ratios_mean_different_things():
    assert cells_of(DATA / "vllm.txt")[0]["lengths"] == "fixed"
    assert cells_of(DATA / "sglang.txt")[0]["lengths"] == "uniform"


def test_llama_bench_times_prompts_and_answers_apart():
    prompt, answer, both, deep_prompt, deep_answer, _ = cells_of(DATA / "llama-bench.md")
    assert (prompt["input_tokens"], prompt["ttft_ms"]) == (64, pytest.approx(64e3 / 135.47))
    assert (answer["input_tokens"], answer["tpot_ms"]) == (1, pytest.approx(1e3 / 47.18))
    assert not both.keys() & {"ttft_ms", "tpot_ms"}
    assert (deep_prompt["input_tokens"], deep_prompt["prefix_tokens"]) == (96, 32)
    assert deep_answer["input_tokens"] == 32
    # The tool's own clock, in nanoseconds.
    assert cells_of(DATA / "llama-bench.json")[0]["ttft_ms"] == pytest.approx(498.713042)
    assert cells_of(DATA / "llama-bench.csv")[0]["ttft_ms"] == pytest.approx(491.740994)


def test_an_imported_run_is_predicted_as_its_row_of_a_table(tmp_path):
    log = saved(tmp_path / "server.log", vllm_log(max_num_seqs=12, enforce_eager=True))
    imported = validate([saved(tmp_path / "a.json", RESULT), log], on="2xh100").rows[0]
    table = (
        "framework,framework_version,model,accelerator,chips,tp,max_batch,max_batch_tokens,"
        "cuda_graphs,cache_tokens,concurrency,requests,input_tokens,output_tokens,lengths\n"
        "vllm,0.19.1,qwen3-32b,h100,2,2,12,4096,no,250000,16,200,1000,200,fixed"
    )
    assert imported["predicted"] == validate(saved(tmp_path / "t.csv", table)).rows[0]["predicted"]
    assert imported["measured"]["tpot_ms"] == 21


@pytest.mark.parametrize("is_old", [True, False])
def test_sglangs_log_counts_by_the_rank(is_old, tmp_path):
    result = saved(tmp_path / "a.json", RESULT | {"model_id": "Qwen/Qwen3-30B-A3B"})
    files = result, saved(tmp_path / "s.log", sglang_log(is_old=is_old))
    replica = runs_of(*files, on="4xh100").runs[0].benchmark.replica
    assert (replica.model.name, replica.precisions.cache) == ("qwen3-30b-a3b", "fp8")
    assert (replica.layout.tp, replica.layout.ep, replica.layout.attention_dp) == (1, 4, 4)
    assert (replica.max_batch, replica.max_batch_tokens, replica.cache_tokens) == (
        512,
        2048,
        900_000,
    )


@pytest.mark.parametrize("name", ["llama-server.log", "llama-server-verbose.log"])
def test_llama_servers_log_gives_its_slots_and_cache(name):
    (log,) = read_files([DATA / name]).servers
    assert [log.value(key) for key in ("model", "max_batch", "logged_tokens")] == [
        "smol-q8_0.gguf",
        4,
        8192,
    ]
    assert log.value("max_batch_tokens") == (1024 if "verbose" in name else None)


def test_a_log_alone_is_scored_by_its_cache_and_the_last_start_counts(tmp_path):
    log = saved(tmp_path / "server.log", vllm_log(tokens=1000, tp=4) + vllm_log())
    (row,) = validate(log, on="2xh100").rows
    planned = plan_serving("qwen3-32b", "2xh100", tp=2, stack="vllm:0.19", max_batch_tokens=4096)
    assert row["measured"] == {"cache_tokens": 250_000, "kv_gib": 30.52, "weights_gib": 30.59}
    assert row["predicted"]["cache_tokens"] == planned.cache_tokens


def test_a_folder_counts_each_run_once_and_names_what_it_leaves(small, tmp_path):
    shutil.copytree(
        DATA, folder := tmp_path / "results", ignore=shutil.ignore_patterns("*bench*", "*verb*")
    )
    saved(folder / "todo.txt", "try fp8")
    found = validate(folder, **small)
    assert len(found.rows) == 4
    assert any("todo.txt" in note for note in found.notes)


def test_three_files_and_a_plan_calibrate(tmp_path):
    plan = plan_serving("qwen3-32b", "2xh100", tp=2)
    for users in (1, 8, 64):
        path = saved(
            tmp_path / f"{users}.json",
            RESULT | {"max_concurrency": users, "output_throughput": users},
        )
        ours = validate(path, plan=plan).rows[0]["predicted"]
        slower = {f"mean_{key}": 1.3 * ours[key] for key in ("ttft_ms", "tpot_ms")}
        slower["output_throughput"] = ours["output_tokens_per_s"] / 1.3
        saved(path, RESULT | slower | {"max_concurrency": users})
    found = calibrate(tmp_path, plan=plan)
    assert found.runs == 3
    assert found.left_out["tpot_error"] < found.before["tpot_error"] / 2


def test_a_drafts_acceptance_comes_from_the_result(tmp_path):
    script = 'vllm serve Qwen/Qwen3-32B -sc \'{"method": "eagle3", "num_speculative_tokens": 2}\''
    result = saved(tmp_path / "a.json", RESULT | {"spec_decode_acceptance_length": 1.75})
    (run,) = runs_of(result, saved(tmp_path / "serve.sh", script), on="1xh200").runs
    assert run.benchmark.replica.speculation.acceptance == 0.5  # 1 + 0.5 + 0.25


@pytest.mark.parametrize(
    ("changed", "load"),
    [
        ({"max_concurrency": None}, "max"),
        ({"request_rate": 1}, "rate"),  # 4.5 requests at once, of the 16 allowed
        ({"request_rate": 50}, "concurrency"),
    ],
)
def test_the_load_is_what_bound_the_client(changed, load, tmp_path):
    assert cells_of(saved(tmp_path / "a.json", RESULT | changed))[0]["load"] == load


@pytest.mark.parametrize(
    ("changed", "why"),
    [
        ({"completed": 150}, "50 of its requests failed"),
        ({"request_rate": 3.5}, "both its rate and its most users"),
        ({"request_rate": 1, "burstiness": 0.2}, "burstiness is 0.2"),
        ({"ramp_up_strategy": "linear"}, "rate changed"),
        ({"mean_ttft_ms": "soon"}, "no number"),
        ({"dataset_name": "generated-shared-prefix"}, "Give --prefix-tokens"),
        ({"accept_length": 2.4}, "ran with a draft"),
    ],
)
def test_a_run_that_no_prediction_would_be_of_is_skipped(changed, why, tmp_path):
    lines = "\n".join(map(json.dumps, (RESULT, RESULT | {"mean_tpot_ms": 22} | changed)))
    first, second = validate(saved(tmp_path / "a.jsonl", lines), on="1xh200").rows
    assert "predicted" in first
    assert why in second["skipped"]


@pytest.mark.parametrize(
    ("changed", "why"),
    [
        ({"model_id": "Qwen/Qwen3-32B"}, "it is of Qwen/Qwen3-32B"),
        ({"model_id": "/m/Qwen3-8B-Q8_0.gguf"}, "the server is of llama-3-8b"),
        ({"total_input_tokens": 800_000}, "--max-model-len 2048 allows"),
        ({"model_id": "someone/Meta-Llama-3.1-8B-Instruct-FP8"}, None),
        ({"model_id": "ours"}, None),
    ],
)
def test_a_run_of_another_server_is_skipped(changed, why, tmp_path):
    script = saved(tmp_path / "s.sh", "vllm serve meta-llama/Llama-3.1-8B --max-model-len 2048")
    result = saved(tmp_path / "a.json", RESULT | {"model_id": "llama-3-8b"} | changed)
    table = runs_of(result, script, on="1xh100")
    assert why in table.skipped[0].why if why else table.runs


def test_another_models_rows_are_skipped(small):
    with raises(InputError, match="134,520,000 parameters"):
        validate(DATA / "llama-bench.md", **small | {"model": "llama-3-8b"})


@pytest.mark.parametrize(
    ("files", "given", "message"),
    [
        ({"a.json": RESULT}, {}, "which chips it ran on"),
        ({"a.json": RESULT}, {"on": "8xh100"}, "does not say the layout"),
        ({"a.json": RESULT | {"model_id": "ours"}}, {"on": "1xh100"}, "Give --model"),
        ({"a.json": RESULT, "s.log": vllm_log()}, {"on": "8xh100"}, "starts on 2 chips"),
        (
            {"a.json": RESULT, "s.log": vllm_log(), "t.log": vllm_log(tp=4)},
            {"on": "2xh100"},
            "one server at a time",
        ),
        (
            {"a.json": RESULT, "s.log": vllm_log(cpu_offload_gb=9)},
            {"on": "2xh100"},
            "weights on the host",
        ),
        ({"s.log": vllm_log().replace("}\n", "\n", 1)}, {"on": "2xh100"}, "cut off or wrapped"),
        ({"a.json": json.dumps(RESULT)[:-9]}, {"on": "1xh100"}, "not valid JSON"),
        ({"a.json": {"benchmarks": [{}]}}, {"on": "1xh100"}, "GuideLLM cannot be read"),
        ({"a.json": RESULT, "b.txt": "notes"}, {"on": "1xh100"}, "b.txt holds no benchmark"),
        ({"t.csv": "model,chips\nx,1"}, {"on": "1xh100"}, "a table has columns for that"),
    ],
)
def test_what_is_missing_is_asked_for(files, given, message, tmp_path):
    with raises(InputError, match=message):
        validate([saved(tmp_path / name, content) for name, content in files.items()], **given)


def test_a_table_that_quotes_a_command_and_a_log_stays_a_table(tmp_path):
    notes = '"vllm serve m; GPU KV cache size: 9,000 tokens"'
    table = f"model,accelerator,chips,input_tokens,output_tokens,notes\nqwen3-8b,h100,1,9,9,{notes}"
    assert validate(saved(tmp_path / "t.csv", table)).summary["predicted"] == 1


def test_a_plan_of_several_replicas_asks_how_many_served(tmp_path):
    one, two = (plan_serving("qwen3-32b", on, tp=2) for on in ("2xh100", "4xh100"))
    path = saved(tmp_path / "run.json", RESULT)
    for on in (None, "3xh100", "2xh200"):
        with raises(InputError, match="--on 2xh100-sxm or --on 4xh100-sxm"):
            validate(path, plan=two, on=on)
    alone, tried, whole = (
        validate(path, plan=plan, on=on).rows[0]["predicted"]["tpot_ms"]
        for plan, on in ((one, None), (two, "2xh100"), (two, "4xh100"))
    )
    assert whole < tried == alone


def test_tokens_that_vllm_counted_from_the_text_are_put_right(tmp_path):
    (cells,) = cells_of(DATA / "vllm.txt")  # of llama-server, which wrote 12 for each request
    assert (cells["output_tokens"], cells["tpot_ms"]) == (12, 37.98)
    assert cells["output_tokens_per_s"] == pytest.approx(4 * 12 / 1.75, rel=0.01)
    free = (DATA / "vllm.txt").read_text().replace("ignore_eos=True", "ignore_eos=False")
    (cells,) = cells_of(saved(tmp_path / "free.txt", free))
    assert (cells["output_tokens"], cells["tpot_ms"]) == (11, 45.5)


def test_three_runs_of_llama_server_on_one_core_predict_a_fourth(tmp_path):
    """As `test_three_real_runs_predict_a_fourth` measured them, where a batch gained nothing."""
    (tmp_path / "core.toml").write_text(ONE_CORE.partition("[chip]")[2])
    header = "framework,model,accelerator,chips,precision,max_batch,lengths,concurrency,requests,"
    header += "input_tokens,output_tokens,output_tokens_per_s,ttft_ms,tpot_ms"
    server = f"llama.cpp,{saved(tmp_path / 'small.json', SMALL)},{tmp_path / 'core.toml'},1,q8_0,4"
    *seen, unseen = (
        f"{server},fixed,{run}"
        for run in (
            "1,10,64,48,26.2,309,31.8",
            "2,10,64,48,26.8,502,64.1",
            "4,20,64,48,31.7,837,109.1",
            "3,10,128,64,21.6,1252,111.7",
        )
    )
    site = calibrate(saved(tmp_path / "seen.csv", "\n".join([header, *seen])))
    (row,) = validate(saved(tmp_path / "unseen.csv", f"{header}\n{unseen}"), profile=site).rows
    assert site.fitted["tpot_error"] < 0.06
    assert abs(row["tpot_error"]) < 0.3
    assert abs(row["throughput_error"]) < 0.2
