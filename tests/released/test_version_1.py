"""Files that release 0.1.0 wrote. Every later release must open them: never write them again."""

import json
import tomllib
from pathlib import Path

import pytest

import podwright

V1 = Path(__file__).parent / "v1"


def test_a_plan_keeps_its_question_and_exports():
    then, now = (
        json.loads((V1 / "plan.json").read_text()),
        podwright.estimate(plan=V1 / "plan.json"),
    )
    for key in ("model", "parameters", "cluster", "batch", "seq_len", "stack", "layout"):
        assert now.to_dict()[key] == then["estimate"][key]
    assert "--num-experts 8" in podwright.export(V1 / "plan.json").text


def test_a_serving_plan_keeps_its_replica_and_exports():
    then = json.loads((V1 / "serving-plan.json").read_text())["answer"]
    now = podwright.plan_serving(plan=V1 / "serving-plan.json").to_dict()
    for key in ("chips", "layout", "max_batch", "precision", "gpu_memory_utilization"):
        assert now[key] == then[key]
    assert "--gpu-memory-utilization 0.9" in podwright.export(V1 / "serving-plan.json").text


def test_a_profile_still_calibrates():
    job = {"seq_len": 8192, "batch": 64, "zero": 3}
    answer = podwright.estimate("llama-3-8b", "64xh100", profile=V1 / "profile.toml", **job)
    assert answer.calibrated_on_runs == tomllib.loads((V1 / "profile.toml").read_text())["runs"]


def test_a_law_still_gives_its_losses():
    law = tomllib.loads((V1 / "law.toml").read_text())
    law = law.get("constants", law)
    answer = podwright.scale_budget(flops=1e21, law=V1 / "law.toml").to_dict()
    size, tokens = answer["parameters"], answer["tokens"]
    loss = law["E"] + law["A"] / size ** law["alpha"] + law["B"] / tokens ** law["beta"]
    assert answer["loss"] == pytest.approx(loss, rel=0.01)


def test_a_scenario_still_asks_its_question():
    answer = podwright.plan_campaign(V1 / "scenario.toml")
    assert (answer.chips, answer.tokens) == (64, 100 * 10**9)
