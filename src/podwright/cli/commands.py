"""The table of commands. Each takes the options that its public function declares."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from podwright.api.public import MODEL_HELP
from podwright.base.options import Option
from podwright.cli import answers
from podwright.cli.answers import Call


@dataclass(frozen=True)
class Command:
    name: str
    function: str  # of `podwright`
    summary: str
    examples: tuple[str, ...]  # what follows its name
    saves: str = ""  # what --out holds. Where the function has no `out`, its result is saved
    run: Callable[[Call], None] = answers.answer
    flags: tuple[str, ...] = ("details", "report", "csv")  # of `answers.FLAGS`
    own: dict[str, Option] = field(default_factory=dict)  # which no function has


_PAGE = Option("FILE.html", "Save the page.", also=("--report",))
GROUPS = {
    "scale": "Scaling laws: spend a budget, or fit your runs.",
    "pod": "A TPU pod: its slices, optical switches and failures.",
}
PANELS = {
    "Plan a run": (
        Command(
            "plan",
            "plan",
            "Find the best parallel layout. Layout flags that are given are pinned.",
            ("llama-3-70b --on 512xh100 --seq-len 8k --batch-tokens 4M",),
            saves="plan",
        ),
        Command(
            "estimate",
            "estimate",
            "Price one layout. An omitted degree is 1; other flags take their fastest value.",
            ("llama-3-8b --on 8xh100 --seq-len 8k --batch 128 --tp 2",),
            saves="plan",
        ),
        Command(
            "diagnose",
            "diagnose",
            "Say why a run or a server is slow or out of memory, from its launch file.",
            ("pretrain.sh --on 16xh100 --measured 10s", "serve.sh --on 2xh100 --log server.log"),
        ),
        Command(
            "export",
            "export",
            "Write what launches a saved plan in another framework, or a trace of its step.",
            ("plan.json --to megatron --slurm --out train.sbatch",),
            run=answers.export,
            flags=(),
            own={"out": Option("FILE", "Write it, not print it.")},
        ),
    ),
    "Price it": (
        Command(
            "campaign",
            "plan_campaign",
            "The days, dollars and megawatts of a whole run, failures included.",
            ("llama-3-405b --on 16384xh100 --seq-len 8k --batch 2048 --tokens 15.6T",),
        ),
        Command(
            "compare",
            "compare",
            "One run on several clusters: the cheapest, the fastest, and whether that is clear.",
            ("llama-3-70b --on 512xh100 --on v5p-1024 --seq-len 8k --batch 512 --tokens 2T",),
        ),
        Command(
            "serving",
            "plan_serving",
            "Size and price a serving fleet. Without traffic, say whether the model fits.",
            ("llama-3-8b --on l4 --rate 2 --input-tokens 1k --output-tokens 256 --tpot 0.1s",),
            saves="plan",
        ),
        Command(
            "rl",
            "plan_rl",
            "Plan reinforcement learning: generation and training on one cluster.",
            (
                "qwen3-8b --on 16xh100 --prompts 256 --input-tokens 200 --output-tokens 2k "
                "--max-output-tokens 8k",
            ),
            saves="plan",
        ),
        Command(
            "buy",
            "buy",
            "What to buy, commit to and rent for a site's workloads, or what some money buys.",
            ("--capex 5M --on h100 --on b200", "my-site.toml --capex 5M --max-power 2MW --years 4"),
            run=answers.buy,
            own={"out": Option("FOLDER", "Save each workload's plan in it.")},
        ),
        Command(
            "scale budget",
            "scale_budget",
            "Turn FLOPs, dollars, or chips and days into a model's size, tokens and expected loss.",
            ("--usd 5M --on h100",),
            saves="shape",
        ),
        Command(
            "scale fit",
            "fit_scaling_law",
            "Fit L = E + A/N^alpha + B/D^beta to your runs, each source on its own.",
            ("my-losses.csv --predict 7B:2T",),
            saves="law",
        ),
    ),
    "Train": (
        Command(
            "train",
            "train",
            "Train a model on PyTorch, here or as part of a torchrun or Slurm job.",
            (
                "nano-llama --data book.txt --steps 300 --seq-len 256 --batch 16 --out run",
                "nano-translator --data pairs.tsv --steps 2000 --out translator",
                "MODEL --data chats.jsonl --lora 8 --steps 50 --seq-len 256 --batch 4 --out tuned",
            ),
            run=answers.train,
            flags=(),
        ),
        Command(
            "generate",
            "generate",
            "With a trained model, continue or translate a text, fill masks or classify an image.",
            ('run --prompt "In the beginning"',),
            run=answers.generate,
            flags=(),
        ),
        Command(
            "report",
            "run_history",
            "Draw a training run's loss and speed, also while it runs.",
            ("run --out run.html",),
            run=answers.history,
            flags=("details", "csv"),
            own={"out": replace(_PAGE, default="RUN/report.html, unless there is a --csv")},
        ),
    ),
    "Check the answers": (
        Command(
            "validate",
            "validate",
            "Predict your own runs, from tables, logs or benchmarks, and score the predictions.",
            ("my-runs.csv", "results/ server.log --on 2xh100"),
        ),
        Command(
            "calibrate",
            "calibrate",
            "Fit a profile to your own runs, or measure this machine.",
            (
                "my-runs.csv --out site.toml",
                "logs/ --on h100",
                "results/ server.log --on 2xh100",
                "--local",
            ),
            saves="profile",
            run=answers.calibrate,
            own={
                "runs": Option("RUNS", "At least three measured runs.", is_argument=True),
                "local": Option(None, "Measure this machine instead, for --on local.", kind=bool),
            },
        ),
    ),
    "Look up": (
        Command(
            "model",
            "describe_model",
            "Show a model's shape and its exact counts, or list the presets.",
            ("qwen3-235b-a22b",),
            saves="TOML spec",
            run=answers.model,
            own={"model": Option("MODEL", MODEL_HELP, is_argument=True)},
        ),
        Command(
            "hardware",
            "chips",
            "List the catalog of chips, or show one with its sources.",
            ("h100",),
            run=answers.hardware,
        ),
        Command(
            "prices",
            "prices",
            "What a chip costs to rent and to own, and the power that it draws.",
            ("h100 --utilization 60%",),
        ),
    ),
    "Study": (
        Command(
            "recommender",
            "estimate_recommender",
            "Shard a recommender's embedding tables, and price a training step.",
            ("dlrm-dcnv2 --on tpu-v4:4x4x8:twisted --batch 65536",),
        ),
        Command(
            "codesign",
            "codesign",
            "Search a model's shape with the slice and the layout. What is given is pinned.",
            (
                "llama-3-70b --on 512xtpu-v4 --seq-len 2k --batch 2048",
                "dlrm-dcnv2 --on 128xtpu-v4 --batch 64k",
            ),
            saves="best shape",
        ),
        Command(
            "roofline",
            "roofline",
            "Show what binds each operation of a model, a convolution or an einsum, chip by chip.",
            ("llama-3-8b --on xeon-8480 --on h100 --on tpu-v4 --seq-len 2k --batch 1",),
        ),
        Command(
            "systolic",
            "systolic",
            "Step a matmul through a systolic array, cycle by cycle.",
            ("100x40x70 --array 32x32 --dataflow weight",),
        ),
        Command(
            "architectures",
            "compare_architectures",
            "Compare LSTM, convolutional, attention, expert and state-space models of one size.",
            ("--parameters 1B --on h100 --seq-len 512,8k,128k",),
        ),
        Command(
            "attention",
            "attention_weights",
            "Draw a trained model's attention weights for a sentence, by layer and head.",
            ('openai-community/gpt2 "The robot fell, as it was tired." --out page.html',),
            saves="page",
            run=answers.attention,
            flags=("details", "csv"),
            own={"out": _PAGE},
        ),
        Command(
            "pod topology",
            "pod_topology",
            "Show a slice's hops, bisection, busiest link and collective times.",
            ("4x4x8 --twisted",),
        ),
        Command(
            "pod wire",
            "pod_wire",
            "Pick healthy cubes for slices, and show each optical switch's circuits.",
            ("4x8x8 --twisted --failed-hosts 17,402",),
        ),
        Command(
            "pod goodput",
            "pod_goodput",
            "The share of a pod that can work, with optical switches and with static wiring.",
            ("--slice 1024 --availability 0.99",),
        ),
        Command(
            "pod simulate",
            "pod_simulate",
            "Play jobs against host failures, with optical switches and with static wiring.",
            ("--days 30 --seed 1",),
        ),
    ),
}
