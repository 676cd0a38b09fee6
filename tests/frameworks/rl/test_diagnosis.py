"""`diagnose`, `validate` and `calibrate` on the files of reinforcement learning."""

import json
import re
from dataclasses import fields

import pytest

import podwright
from podwright import InputError
from podwright.diagnosis import rl
from podwright.frameworks.read.key_table import key_tables
from podwright.frameworks.rl import settle
from podwright.profile.rl import RlStack
from podwright.report.document import document_of
from podwright.report.html import render_html
from podwright.rl.job import RlJob
from podwright.rl.options import RlOptions
from podwright.rl.search import Pins
from tests.frameworks.rl.files import AXOLOTL, NEMO, NEMO_LOG, SWIFT, VERL, saved, verl_log


@pytest.fixture
def unadvised(monkeypatch):
    monkeypatch.setattr(rl, "suggestions_for", lambda *_: [])
    monkeypatch.setattr(rl, "_planned", lambda _: None)


def diagnosed(folder, text, name="run.sh", on="2xh100", **options):
    return podwright.diagnose(saved(folder, name, text), on=on, **options)


def test_a_suggestion_written_into_the_file_gives_the_time_that_it_promised(tmp_path, request):
    found = diagnosed(tmp_path, VERL, output_tokens=300)
    job, first = found.estimate.priced.job, found.suggestions[0]
    assert (job.samples, job.minibatch, job.max_batch, job.reference) == (64, 32, 256, True)
    assert "use_dynamic_bsz=True" in first.words
    assert found.planned.best.step_time_s < found.estimate.step_time_s
    request.getfixturevalue("unadvised")
    after = diagnosed(tmp_path, f"{VERL} {first.words}", output_tokens=300)
    assert after.estimate.step_time_s == pytest.approx(first.step_time_s)
    assert first.words in render_html(document_of(found), "podwright diagnose")
    assert json.loads(json.dumps(found.to_dict()))["fit"] == "safe"


def test_an_engine_that_never_sleeps_keeps_its_share_through_training(tmp_path):
    found = diagnosed(tmp_path, AXOLOTL, "a.yaml", "1xh100", output_tokens=300)
    (cure,) = (each for each in found.suggestions if "engine_sleeps" in each.options)
    assert (found.fit, cure.words, cure.fit) == ("over", "trl.vllm_enable_sleep_mode: true", "safe")
    assert found.estimate.memory_gib["training"] > 0.7 * 79 + 3.2e9 * 8 / 2**30


@pytest.mark.usefixtures("unadvised")
def test_nemo_rl_builds_on_its_base_and_takes_lengths_from_its_log(tmp_path):
    found = diagnosed(tmp_path, NEMO, "a.yaml", "1xh100", log=saved(tmp_path, "a.log", NEMO_LOG))
    episodes = found.estimate.priced.job.episodes
    assert (episodes.input_tokens, round(episodes.output_tokens)) == (80, 300)
    assert (episodes.most_tokens, found.estimate.layout["micro_tokens"]) == (1024, 2048)
    measured = {each["name"]: each["measured_s"] for each in found.phases}
    wanted = {"generation_s": 4, "sync_s": 1.9, "all_logprob_s": 1.25, "update_s": 2.5}
    assert measured == {"step_time_s": 10, **wanted}


@pytest.mark.usefixtures("unadvised")
def test_a_verl_log_counts_only_its_ordinary_steps(tmp_path):
    cut = "step:5 - response_length/mean:250.0 - timing_s/step:2"
    log = saved(tmp_path, "a.log", verl_log(250.0, step=20.0, gen=8.0) + cut)
    found = diagnosed(tmp_path, VERL, log=log)
    assert found.measured_s == pytest.approx(20)
    assert found.estimate.priced.job.episodes.mean_tokens == pytest.approx(340, abs=1)


@pytest.mark.usefixtures("unadvised")
def test_a_log_gives_the_longest_answer_and_a_slow_reward(tmp_path):
    text = verl_log(200.0, step=20.0, gen=8.0, reward=6.0)
    usual = diagnosed(tmp_path, VERL, log=saved(tmp_path, "a.log", text)).estimate
    text = text.replace(" - perf/", " - response_length/max:400.0 - perf/")
    short = diagnosed(tmp_path, VERL, log=saved(tmp_path, "a.log", text)).estimate
    episodes = short.priced.job.episodes
    assert (max(episodes.output_quantiles), episodes.max_output_tokens) == (400, 1024)
    assert short.tail_s < usual.tail_s / 2
    assert usual.time_s["rewards"] == pytest.approx(6, abs=0.1)


@pytest.mark.usefixtures("unadvised")
def test_a_budget_that_no_update_fills_takes_no_memory(tmp_path):
    budget = "actor.use_dynamic_bsz=True actor_rollout_ref.actor.ppo_max_token_len_per_gpu=262144"
    assert diagnosed(tmp_path, f"{VERL} actor_rollout_ref.{budget}", output_tokens=99).fit == "safe"


@pytest.mark.usefixtures("unadvised")
def test_flags_settle_a_critic_and_images(tmp_path):
    ppo = f"{VERL} algorithm.adv_estimator=gae critic.model.path=/no/such/folder"
    with pytest.raises(InputError, match="critic"):
        diagnosed(tmp_path, ppo, output_tokens=99)
    found = diagnosed(tmp_path, ppo, output_tokens=99, critic="llama-3.2-3b")
    assert found.estimate.priced.job.critic.name == "llama-3.2-3b"
    seeing = f"MAX_PIXELS=602112 {SWIFT}"
    assert "--images 0" in diagnosed(tmp_path, seeing, output_tokens=99).withheld.reasons[0]
    assert diagnosed(tmp_path, seeing, output_tokens=99, images=0).fit


@pytest.mark.usefixtures("unadvised")
def test_swift_generates_for_several_updates(tmp_path):
    job = diagnosed(tmp_path, SWIFT, output_tokens=200).estimate.priced.job
    assert (job.samples, job.minibatch, job.epochs, job.lora.rank) == (32, 8, 2, 8)


@pytest.mark.parametrize(
    "setting",
    [
        "algorithm.filter_groups.enable=True",
        "reward_model.enable=True",
        "actor_rollout_ref.rollout.new_trick=3",
        "actor_rollout_ref.actor.strategy=veomni",
    ],
)
def test_what_is_not_priced_withholds_the_verdict(tmp_path, setting):
    found = diagnosed(tmp_path, f"{VERL} {setting}", output_tokens=300)
    assert (found.fit, found.estimate) == (None, None)
    assert setting in found.withheld.reasons[0]


@pytest.mark.parametrize(
    ("name", "text", "options", "words"),
    [
        ("a.sh", VERL, {}, "output_tokens"),
        ("a.sh", VERL, {"output_tokens": "2k"}, "above its limit"),
        ("a.sh", VERL, {"output_tokens": 9, "pp": 2}, "has no setting"),
        ("a.sh", f"{VERL} actor_rollout_ref.rollout.gpu_memory_utilization=x", {}, "rollout.gpu_"),
        ("a.sh", VERL, {"output_tokens": 9, "rate": 3}, "takes no"),
        ("a.sh", f"{VERL} data.max_prompt_length=8192", {"output_tokens": 99}, "input_tokens"),
        ("a.sh", f"{VERL} data.train_batch_size=$N", {"output_tokens": 99}, "prompts"),
        ("a.yaml", NEMO.replace("grpo_math_1B", "gone"), {}, "which is not here"),
        ("a_grpo.yaml", NEMO.replace("../../grpo_math_1B", "a_grpo"), {}, "or on itself"),
        ("a.yaml", AXOLOTL.replace("colocate", "server"), {}, "rollout_chips"),
        ("a.yaml", NEMO.replace("  ", "\t"), {"output_tokens": 99}, "line 4"),
        ("a.yaml", "base_model: gpt2", {"output_tokens": 99}, "starts neither"),
        ("a.yaml", "base_model: gpt2", {"group": 4}, "is for reinforcement learning"),
    ],
)
def test_what_is_missing_is_asked_for(tmp_path, name, text, options, words):
    with pytest.raises(InputError, match=words):
        diagnosed(tmp_path, text, name, **options)


@pytest.mark.usefixtures("unadvised")
def test_a_profile_learns_from_logs_that_generation_is_slower(tmp_path):
    def phases_s(answer, **options):
        return diagnosed(tmp_path, VERL, output_tokens=answer, input_tokens=90, **options).estimate

    (runs := tmp_path / "runs").mkdir()
    for answer in (150, 300, 600):
        usual = phases_s(answer)
        gen, sync = (usual.time_s[name] for name in ("generation", "sync"))
        step = usual.step_time_s + gen / 2
        saved(
            runs, f"{answer}.log", verl_log(answer, step=step, gen=1.5 * gen, update_weights=sync)
        )
    saved(runs, "run.sh", VERL)
    fitted = podwright.calibrate(runs, on="h100")
    assert fitted.before["generation_error"] == pytest.approx(1 / 3, abs=0.01)
    assert fitted.left_out["generation_error"] < 0.12
    fitted.save(profile := tmp_path / "site.toml")
    before, after = (phases_s(450, **own).time_s for own in ({}, {"profile": profile}))
    assert after["generation"] / before["generation"] == pytest.approx(1.5, rel=0.1)
    assert podwright.validate(runs, on="h100", profile=profile).summary["rl_step_error"] < 0.05


def test_a_table_calibrates_its_own_framework_and_chips(tmp_path):
    rows = [f"llama-3.2-1b,a100-80gb,1,{n},4,400,1024,{16 + n / 2}" for n in (8, 16, 24)]
    names = "model,accelerator,chips,prompts,samples_per_prompt,response_len,max_response_len"
    table = saved(tmp_path, "runs.csv", "\n".join([f"{names},step_time_s", *rows]))
    fitted = podwright.calibrate(table)
    assert fitted.calibration.rl.scopes == ("verl on ampere",)
    assert fitted.left_out["rl_step_error"] < fitted.before["rl_step_error"] / 2


def test_every_rule_sets_something_that_is_priced():
    named = {each.name for kind in (RlJob, RlStack, Pins) for each in fields(kind)}
    named |= {*RlOptions.__annotations__, *re.findall(r"\w+", settle.__doc__)}
    rules = {name for tool in ("verl", "nemo-rl", "grpo") for name in key_tables()[tool].settings}
    assert {name for name in rules - named if name[0] != "@"} == {"packing", "seq_len"}
