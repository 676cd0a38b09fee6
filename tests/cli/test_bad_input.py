"""Exit 2, one line with the cause and the cure, and nothing on stdout."""

import json
import random
import re
from pathlib import Path

import pytest

from tests.model.samples import LLAMA

JOB = "--seq-len 1k --batch 64"


def check_refusal(result, message):
    assert (result.exit_code, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert re.search(message, line), line
    assert line.isprintable()
    assert len(line) < 1000


@pytest.mark.parametrize("command", ["plan", "estimate"])
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--batch 8", "sequence length is missing.*--seq-len"),
        ("--seq-len 1k", "batch is missing.*--batch-tokens"),
        ("--seq-len -1 --batch 8", "--seq-len -1 is out of range.*from 1 to"),
        ("--seq-len 1e99 --batch 8", "--seq-len 1e99 is out of range"),
        ("--seq-len 1k --batch 0", "--batch 0 is out of range"),
        ("--seq-len 1k --batch 4T", "--batch 4T is out of range"),
        ("--seq-len 1k --batch-tokens 1,5M", "'1,5M' is not a size"),
        ("--seq-len 2k --batch-tokens 4e6", "no whole number.*--batch 1953 or 1954"),
        (f"{JOB} --batch-tokens 1M", "Give only one"),
        (f"{JOB} --tokens nan", "--tokens 'nan' is not a size"),
        (f"{JOB} --tp 0", "--tp 0 is out of range"),
        (f"{JOB} --tp 3", "tp 3 does not divide the 8 chips"),
        (f"{JOB} --tp 8", "tp 8 does not divide the 12 attention heads.*--tp 1, 2 or 4"),
        (f"{JOB} --tp 4 --pp 4", "tp 4 × pp 4 × cp 1 = 16 does not divide the 8 chips"),
        (f"{JOB} --micro-batch 3", "dp 8 × micro-batch 3 = 24 does not divide the batch of 64"),
        (f"{JOB} --pp 8 --vpp 2", "pp 8 × vpp 2 = 16 stages.*12 layers"),
        (f"{JOB} --pp 1 --vpp 2", "needs a pipeline"),
        (f"{JOB} --ep 2", "needs experts"),
        (f"{JOB} --zero 4", "ZeRO stage '4'.*0, 1, 2, 3"),
        (f"{JOB} --zero 0 --fsdp-group 4", "nothing to shard"),
        (f"{JOB} --recompute ful", r"Did you mean full\?"),
        (f"{JOB} --stack megatrn", r"Did you mean megatron\?"),
        (f"{JOB} --stack megatron:1999", "year '1999'"),
        (f"{JOB} --precision half", "Unknown precision 'half'.*bf16"),
        (f"{JOB} --offload everything", "Unknown offload.*activations"),
        (f"{JOB} --network nan", "--network 'nan' is out of range"),
        (f"{JOB} --chips-per-node 3", "not whole nodes of 3"),
        (f"{JOB} --axis-order xyz", "needs a torus"),
        (f"{JOB} --out .", "Cannot write .*it is a folder"),
        (f"{JOB} --out absent/plan.json", "Cannot write absent/plan.json.*folder does not exist"),
    ],
)
def test_bad_flags(cli, command, flags, message):
    check_refusal(cli(f"{command} gpt2 --on 8xh100 {flags} --json"), message)


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ("8xh10", "Unknown chip 'h10'. Did you mean h100"),
        ("h100", "how many chips.*8xh100"),
        ("-8xh100", "out of range"),
        ("99999999999xh100", "out of range"),
        ("8xa100-80gb --precision fp8", "no fp8 arithmetic.*--precision bf16"),
        ("1xtpu-v1", "Cannot plan for tpu-v1"),
        ("tpu-v4:3x5x7", "no slice 3x5x7.*Use tpu-v4:4x4x8"),
        ("tpu-v4:4x4x4:twisted", "cannot be twisted.*4x4x8:twisted"),
        ("tpu-v4:4x4x4 --stack megatron", "does not run on TPUs"),
        ("absent.toml", "Cannot read absent.toml"),
    ],
)
def test_bad_clusters(cli, cluster, message):
    check_refusal(cli(f"plan gpt2 {JOB} --on {cluster}"), message)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("model lama-3-70b", "Did you mean llama-3-70b"),
        ("model ./absent/config.json", "no file or folder"),
        ("model .", "Cannot read config.json"),
        ("model '[/red]\x1b[2J\n'", "no file or folder"),
        (f"model {'x' * 10_000}", "Unknown model"),
        ("hardware h10", "Did you mean h100"),
        ("estimate", "model is missing"),
        ("estimate gpt2", "cluster is missing"),
        ("estimate --plan 'absent\x1b.json'", "Cannot read absent"),
        (f"plan gpt2 --on 8xh100 {JOB} --memory-margin 5", "Write 5%"),
        (f"plan gpt2 --on 8xh100 {JOB} --top 0", "--top 0 is out of range"),
    ],
    ids=lambda text: text[:24],
)
def test_bad_arguments(cli, line, message):
    check_refusal(cli(line), message)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.json", json.dumps(LLAMA)[:-9], "not valid JSON"),
        ("model.json", " " * 2**25, "larger than"),
        ("model.json", "[" * 10**6, "nested"),
        ("model.json", json.dumps(LLAMA | {"hidden_size": -1}), "hidden_size"),
        ("model.json", json.dumps(LLAMA | {"num_hidden_layers": 10**9}), "num_hidden_layers"),
        ("model.json", json.dumps(LLAMA | {"model_type": "mystery"}), "mystery.*TOML"),
        ("model.toml", 'base = "gpt2"\nlayres = 2', "'layres'. Did you mean layers"),
        ("cluster.toml", 'base = "h100"\nchips = 8\nmemory_gb = 40', "Did you mean memory_gib"),
        ("cluster.toml", 'base = "h100"\nchips = 8\nmemory_gib = -1', "memory_gib is -1"),
        ("cluster.toml", "base = h100", "not valid TOML"),
    ],
    ids=lambda text: text[:24],
)
def test_bad_files(cli, name, content, message):
    Path(name).write_text(content)
    model, cluster = ("gpt2", name) if name == "cluster.toml" else (name, "8xh100")
    check_refusal(cli(f"plan {model} --on {cluster} {JOB}"), f"{name}.*{message}")


@pytest.mark.parametrize("line", ["plna", "plan gpt2", "model gpt2 --jsno", "estimate --tp two"])
def test_a_mistyped_command_line_exits_2(cli, line):
    result = cli(line)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "Usage" in result.stderr


ODD_FLAGS = [
    *(f"--{degree} {size}" for degree in ("tp", "pp", "vpp", "cp", "ep") for size in (1, 2, 3, 8)),
    *(f"--zero {stage}" for stage in range(4)),
    *(f"--schedule {name}" for name in ("gpipe", "interleaved", "zero-bubble", "dualpipe")),
    *(f"--stack {name}" for name in ("torchtitan", "deepspeed", "maxtext", "megatron:2020")),
    *(f"--precision {name}" for name in ("fp32", "fp8", "int8")),
    *("--fsdp-group 2", "--micro-batch 4", "--sequence-parallel", "--recompute keep-qkv"),
    *("--offload activations", "--attention standard", "--compile", "--no-compile", "--tp-overlap"),
    *("--network 0.001", "--chips-per-node 1", "--axis-order zyx", "--tokens 1e18"),
]


@pytest.mark.parametrize("seed", range(60))
def test_odd_combinations_get_an_answer_or_a_reason(cli, seed):
    pick = random.Random(seed)
    words = [
        pick.choice(["plan", "estimate"]),
        pick.choice(["gpt2", "gpt-oss-20b", "gemma-2-9b", "smollm2-135m"]),
        "--on",
        pick.choice(["1xt4", "24xh100", "72xgb200", "8xmi300x", "64xtpu-v4", "2xtpu-v5e:4x4"]),
        f"--seq-len {pick.choice([1, 1000, '4k', '1M'])} --batch {pick.choice([1, 72, '16M'])}",
        *pick.sample(ODD_FLAGS, pick.randrange(4)),
    ]
    result = cli(" ".join([*words, "--json"]))
    if result.exit_code == 2:
        check_refusal(result, r"[.?] [A-Z`]")  # a second sentence gives the cure
    else:
        content = json.loads(result.stdout)
        estimates = content.get("plans", [content])
        assert result.exit_code == (0 if estimates else 1)
        assert all(0 < estimate["mfu"] < 1 for estimate in estimates)


@pytest.mark.parametrize("twice", ["--on 4xh100", "--data a.jsonl --data b.jsonl"])
def test_no_file_or_cluster_is_dropped_for_being_given_twice(cli, twice):
    result = cli(f"estimate gpt2 --on 8xh100 --seq-len 1k --batch 8 {twice}")
    assert result.exit_code == 2
    assert "Give it once" in result.stderr
