"""Whole runs, against transformers under a plain loop, and against each other."""

import json
import math
import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest
import torch
import transformers

import podwright
from podwright import run_history
from podwright.engine.launch import local
from podwright.engine.run.folder import read_run
from podwright.engine.run.names import TOKENS
from podwright.engine.text.batches import Batches, split_windows
from tests.engine.run import runs

STEPS = 12
FLAGS = f"--steps {STEPS} --seed 3 --lr 0.003 --warmup 3"
# Adam divides by the gradient's size, which turns rounding in a tiny gradient into a real step.
TOLERANCE = 1e-4


@pytest.fixture(scope="module")
def alone(inputs, tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    printed, _ = runs.train(inputs, "llama", out, f"{FLAGS} --json")
    return out, json.loads(printed)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_fine_tuning_equals_a_plain_loop_in_transformers(
    inputs, alone, tmp_path, tmp_path_factory, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(local, "_start_method", lambda: "spawn")  # as on GPUs
    monkeypatch.setattr(local, "subprocess", subprocess)
    start, events = shutil.copytree(alone[0], tmp_path_factory.mktemp("start") / "model"), []
    (start / "generation_config.json").write_text('{"eos_token_id": [0, 10]}')
    settings = {"seq_len": 16, "batch": 8, "micro_batch": 2, "lr": 0.002, "warmup": 2, "clip": 0.5}
    run = podwright.train(
        start, data=inputs / "book.txt", out=tmp_path, steps=6, on_event=events.append, **settings
    )

    corpus = read_run(tmp_path).corpus
    split = split_windows(corpus.tokens, 16, 0.05)
    batches = Batches(tmp_path / TOKENS, corpus, split, 16, seed=0)
    model = transformers.AutoModelForCausalLM.from_pretrained(start)
    groups = [
        {"params": [p for p in model.parameters() if p.ndim == ndim], "weight_decay": decay}
        for ndim, decay in ((2, 0.1), (1, 0))
    ]
    optimizer = torch.optim.AdamW(groups, lr=0.002, betas=(0.9, 0.95))
    shares = [0.5, 1, *(0.55 + 0.45 * math.cos(math.pi * n / 4) for n in range(1, 5)), 0]
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, shares.__getitem__)
    losses, norms = [], []
    for step in range(6):
        sequences = torch.from_numpy(batches.training(8 * step, 8))
        optimizer.zero_grad()
        (loss := model(sequences, labels=sequences).loss).backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5).item())
        optimizer.step()
        schedule.step()
    assert min(norms) > 0.5
    assert runs.metrics(tmp_path, "loss") == pytest.approx(losses, abs=1e-5)
    assert runs.metrics(tmp_path, "grad_norm") == pytest.approx(norms, rel=1e-5)
    ours = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    torch.testing.assert_close(ours.state_dict(), model.state_dict(), atol=1e-5, rtol=0)
    assert ours.generation_config.eos_token_id == [0, 10]
    held_out = torch.from_numpy(batches.validation(0, split.validation)[_spread(split.validation)])
    assert run.validation_loss == pytest.approx(model(held_out, labels=held_out).loss.item(), 1e-5)
    assert [event["step"] for event in events if event["event"] == "step"] == [1, 2, 3, 4, 5, 6]


def _spread(windows, count=64):
    return [number * windows // count for number in range(count)]


def test_the_row_of_a_run_is_predicted_as_the_run_was(alone, monkeypatch):
    for name, value in runs.ON_CPUS.items():
        monkeypatch.setenv(name, value)
    out, printed = alone
    (row,) = podwright.validate(out / "runs.csv").rows
    assert row["measured"]["step_time_s"] == pytest.approx(printed["step_time_s"], abs=1e-5)
    for key in ("step_time_s", "peak_memory_gib"):
        assert row["predicted"][key] == pytest.approx(printed["predicted"][key])


def test_a_run_keeps_its_prediction_for_the_report(alone):
    out, printed = alone
    predicted = printed["predicted"]
    assert run_history(out).predicted_tokens_per_s == pytest.approx(predicted["tokens_per_s"])
    again = podwright.estimate(plan=out / "predicted.json")
    assert again.step_time_s == pytest.approx(predicted["step_time_s"])


def test_repeating_a_finished_command_changes_nothing(inputs, alone):
    out, files = alone[0], ("model.safetensors", "config.json", "runs.csv")
    before = [(out / name).stat().st_mtime_ns for name in files]
    assert "Nothing was left to do" in runs.train(inputs, "llama", out, FLAGS)[0]
    assert [(out / name).stat().st_mtime_ns for name in files] == before


@pytest.mark.parametrize(
    "layout",
    [
        "--cp 2 --pp 2 --zero 1",
        pytest.param("--ranks 8 --tp 2 --pp 2 --zero 3", marks=pytest.mark.slow),
    ],
)
def test_a_run_goes_on_under_the_layout_of_a_saved_plan(inputs, alone, tmp_path, layout):
    plan, out = tmp_path / "plan.json", tmp_path / "run"
    runs.train(inputs, "llama", out, f"{FLAGS} --save-every 4 {layout}")
    runs.assert_same_run(out, alone[0], TOLERANCE)
    validated = (runs.metrics(folder, "validation_loss")[-1] for folder in (out, alone[0]))
    assert next(validated) == pytest.approx(next(validated), abs=1e-5)

    shutil.rmtree(out / "checkpoints" / f"step-{STEPS:08d}")
    (out / "model.safetensors").unlink()
    pins = {"tp": 2, "micro_batch": 2, "recompute": "selective", "sequence_parallel": True}
    planned = podwright.estimate(inputs / "llama.json", "2xh100", seq_len=16, batch=8, **pins)
    planned.save(plan)
    given = ["--plan", str(plan), "--data", str(inputs / "book.txt"), "--out", str(out), "--json"]
    printed, messages = runs.in_process(["train", *given, *FLAGS.split()])
    run = json.loads(printed)
    assert (run["resumed_from"], run["ranks"]) == (8, 2)
    assert run["layout"] == planned.to_dict()["layout"]
    assert "The plan was made for megatron" in messages
    runs.assert_same_run(out, alone[0], TOLERANCE)


def two_agents(command, ranks_each, *options):
    meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}", "--rdzv-id=test"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1"]
    sizes = ["--nnodes=2", f"--nproc-per-node={ranks_each}"]
    return [
        runs.start([*torchrun, *sizes, *meeting, *options, "-m", "podwright", *command])
        for _ in range(2)
    ]


def test_two_torchrun_agents_train_one_model(inputs, alone, tmp_path):
    agents = two_agents(runs.arguments(inputs, "llama", tmp_path, f"{FLAGS} --zero 2"), 1)
    printed = "".join(runs.finish(agent)[0] for agent in agents)
    assert printed.count("Step time") == 1
    runs.assert_same_run(tmp_path, alone[0], TOLERANCE)


@pytest.mark.slow
def test_torchrun_restarts_a_killed_rank(inputs, tmp_path):
    flags, out = "--tp 2 --zero 3 --steps 80 --save-every 5", tmp_path / "killed"
    runs.train(inputs, "gpt2", tmp_path / "calm", f"{flags} --ranks 4 --micro-batch 4")
    command = runs.arguments(inputs, "gpt2", out, f"{flags} --micro-batch 4")
    agents = two_agents(command, 2, "--max-restarts=3")
    runs.wait_until(lambda: runs.steps_logged(out) >= 12, agents[0])
    runs.ranks_of(agents[1])[1].send_signal(signal.SIGKILL)
    assert "Resuming from step" in "".join(runs.finish(agent)[1] for agent in agents)
    runs.assert_same_run(out, tmp_path / "calm")


@pytest.mark.slow
def test_slurm_tasks_find_each_other(inputs, alone, tmp_path):
    scontrol = tmp_path / "scontrol"
    scontrol.write_text('#!/bin/sh\ntest "$*" = "show hostnames n[1-2]" && echo 127.0.0.1 other\n')
    scontrol.chmod(0o755)
    step = {"STEP_NUM_TASKS": 2, "STEP_NUM_NODES": 2, "STEP_NODELIST": "n[1-2]", "LOCALID": 0}
    env = {f"SLURM_{name}": str(value) for name, value in step.items()}
    env |= {"PATH": str(tmp_path), "MASTER_PORT": str(free_port())}
    command = [*runs.PODWRIGHT, *runs.arguments(inputs, "llama", tmp_path / "run", FLAGS)]
    for task in [runs.start(command, env | {"SLURM_PROCID": rank}) for rank in "01"]:
        runs.finish(task)
    runs.assert_same_run(tmp_path / "run", alone[0], TOLERANCE)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_run_follows_the_cpus_and_resumes(inputs, alone, tmp_path):
    on_gpus = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0")}
    for _ in range(2):
        printed, _ = runs.finish(runs.launch(inputs, "llama", tmp_path, f"{FLAGS} --json", on_gpus))
        shutil.rmtree(tmp_path / "checkpoints" / f"step-{STEPS:08d}")
    run = json.loads(printed)
    assert (run["predicted"]["precision"], run["resumed_from"]) == ("bf16", 10)
    assert runs.metrics(tmp_path, "loss") == pytest.approx(runs.metrics(alone[0], "loss"), rel=0.02)
