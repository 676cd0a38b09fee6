"""Tiny training runs, through the command line."""

import json
import os
import random
import subprocess
import sys
import time
from unittest.mock import patch

import psutil
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

from tests.cli.running import app

# GPT-2 has dropout, which a resumed run must draw as an undisturbed one does.
GPT2 = {"model_type": "gpt2", "n_embd": 32, "n_layer": 2, "n_head": 4, "vocab_size": 256}
LLAMA = {
    "model_type": "llama",
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 64,
    "vocab_size": 256,
}
PODWRIGHT = (sys.executable, "-m", "podwright")
ON_CPUS = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
PATIENCE_S = 300


def write_inputs(folder):
    words = random.Random(0).choices(["pod", "chip", "rank", "shard", "über", "step.\n"], k=4000)
    (folder / "book.txt").write_text(" ".join(words), "utf-8")
    for name, config in (("gpt2", GPT2), ("llama", LLAMA)):
        (folder / f"{name}.json").write_text(json.dumps(config))
    return folder


def arguments(inputs, model, out, flags):
    data = [] if "--data " in flags else ["--data", str(inputs / "book.txt")]
    sizes = [*data, "--seq-len", "16", "--batch", "8"]
    return ["train", str(inputs / f"{model}.json"), *sizes, "--out", str(out), *flags.split()]


def start(command, env=(), **settings):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | ON_CPUS | dict(env), **pipes, **settings)


def finish(process, status=0):
    try:
        out, messages = process.communicate(timeout=PATIENCE_S)
    finally:
        process.kill()
    assert process.returncode == status, messages
    return out, messages


def train(inputs, model, out, flags):
    return in_process(arguments(inputs, model, out, flags))


def in_process(given):
    """Spares an import of torch, but does not hear what the ranks themselves print."""
    with patch("torch.cuda.device_count", lambda: 0):
        result = CliRunner().invoke(app, given, env=ON_CPUS, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout, result.stderr


def launch(inputs, model, out, flags, env=()):
    return start([*PODWRIGHT, *arguments(inputs, model, out, flags)], env)


def wait_until(holds, process):
    deadline_s = time.monotonic() + PATIENCE_S
    while not holds():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline_s
        time.sleep(0.001)


def steps_logged(out):
    path = out / "metrics.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


def ranks_of(process):
    return [member for member in family(process) if not member.children()]


def metrics(out, key):
    return [json.loads(line).get(key) for line in (out / "metrics.jsonl").read_text().splitlines()]


def assert_same_run(out, other, tolerance=0):
    assert metrics(out, "step") == metrics(other, "step")
    close = {"atol": tolerance, "rtol": tolerance}
    for key in ("loss", "grad_norm"):
        torch.testing.assert_close(metrics(out, key), metrics(other, key), **close)
    weights = (load_file(folder / "model.safetensors") for folder in (out, other))
    torch.testing.assert_close(*weights, **close)
