"""Measure the speed targets of `podwright serving` in one run, and exit with 1 if any is missed.

    .venv/bin/python benchmarks/serving.py [PATH/TO/aiconfigurator]

Without that path, the rival is installed in an environment of its own. The manual gives the
method. This script imports nothing heavy, since a child's peak memory starts at its parent's.
"""

import compileall
import math
import os
import random
import sys
import tempfile
import venv
from importlib.resources import files
from pathlib import Path
from statistics import median

from speed import PODWRIGHT, Process, Target, print_targets, run, shown

REPEATS = 5
QUESTION = (
    "llama-3-70b --on h100 --rate 20 --input-tokens 2048 --output-tokens 256 --ttft 1s --tpot 50ms"
)
RIVAL_PACKAGE = "aiconfigurator==0.12.0"
RIVAL_QUESTION = (
    "cli default --log-level ERROR --model-path meta-llama/Meta-Llama-3.1-70B --system h100_sxm "
    "--backend vllm --target-request-rate 20 --isl 2048 --osl 256 --ttft 1000 --tpot 50"
)
REPLAY = "llama-3-70b --on 32xh100 --ttft 1s --tpot 50ms"
SIZING = "llama-3-70b --on h100 --ttft 1s --tpot 50ms"
CATALOG = (
    "qwen3-32b --on any --users 2000 --requests-per-day 20 --input-tokens 6k --output-tokens 400 "
    "--tpot 50ms --spare-replicas 1"
)
LOG_REQUESTS = 25_000, 100_000


def write_log(path: Path, requests: int) -> None:
    """Chat of about 1,100 tokens in and 250 out, at 20 a second with a swell of 30% every hour."""
    rng, now_s = random.Random(0), 0.0
    with path.open("w", encoding="utf-8") as log:
        log.write("timestamp_s,input_tokens,output_tokens\n")
        for _ in range(requests):
            now_s += rng.expovariate(20 * (1 + 0.3 * math.sin(now_s / 3600 * math.tau)))
            lengths = (math.ceil(rng.lognormvariate(mean, 0.7)) for mean in (6.75, 5.3))
            log.write(f"{now_s:.3f},{','.join(map(str, lengths))}\n")


def serving(question: str, *more: str | Path) -> Process:
    return run(PODWRIGHT, "serving", *question.split(), *more)


def installed_rival(folder: Path) -> Path:
    venv.create(folder, with_pip=True)
    run(folder / "bin" / "python", "-m", "pip", "install", "-qq", RIVAL_PACKAGE)
    return folder / "bin" / "aiconfigurator"


def main() -> int:
    compileall.compile_dir(str(files("podwright")), quiet=1)
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start.\n")
    with tempfile.TemporaryDirectory() as folder:
        logs = [Path(folder, f"{requests}.csv") for requests in LOG_REQUESTS]
        for log, requests in zip(logs, LOG_REQUESTS, strict=True):
            write_log(log, requests)
        repeats = [serving(QUESTION) for _ in range(REPEATS)]
        fits = [serving(QUESTION.partition(" --rate")[0]) for _ in range(REPEATS)]
        catalog = serving(CATALOG)
        short, long = (serving(REPLAY, "--trace", log) for log in logs)
        sizing = serving(SIZING, "--trace", logs[1])
        program = sys.argv[1] if len(sys.argv) > 1 else installed_rival(Path(folder, "rival"))
        rival = run(program, *RIVAL_QUESTION.split())
    cpu_s = median(process.cpu_s for process in repeats)
    print(f"aiconfigurator takes {shown(rival.cpu_s)} CPU-seconds and {shown(rival.peak_mb)} MB.")
    fit_s = median(process.cpu_s for process in fits)
    print(f"Starting up and checking a fit, without any simulation, takes {shown(fit_s)}.")
    print(f"Sizing a fleet for the long log takes {shown(sizing.cpu_s)} CPU-seconds.\n")
    growth = LOG_REQUESTS[1] / LOG_REQUESTS[0]
    results = [
        Target("the fleet question, CPU time", cpu_s, 3, "s"),
        Target("the same, against aiconfigurator", rival.cpu_s / cpu_s, 30, "×", is_floor=True),
        Target("a search of the catalog, CPU time", catalog.cpu_s, 10, "s"),
        Target(f"replay of {LOG_REQUESTS[1]:,} requests, CPU time", long.cpu_s, 4, "s"),
        Target("the same, peak memory", long.peak_mb, 500, "MB"),
        Target(
            f"the same, against a log 1/{growth:g} as long", long.cpu_s / short.cpu_s, growth, "×"
        ),
    ]
    print_targets(results)
    return 0 if all(target.is_met for target in results) else 1


if __name__ == "__main__":
    sys.exit(main())
