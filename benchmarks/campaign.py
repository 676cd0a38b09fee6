"""Measure the speed targets of `compare`, sizing and `buy`, and exit with 1 if any is missed.

.venv/bin/python benchmarks/campaign.py
"""

import sys
from pathlib import Path
from statistics import median

from speed import PODWRIGHT, Target, print_targets, run

REPEATS = 3
LLAMA = "llama-3-70b --seq-len 8k --batch 2048"
DEEPSEEK = "deepseek-v3 --seq-len 4k --batch 15360 --tokens 14.8T"
FOUR = "--on 2048xh100 --on 2048xtpu-v5p --on 1024xb200 --on 2048xtpu-v6e"
FIVE = Path(__file__).with_name("five_workloads.toml")
SITE = "--capex 5M --max-power 2MW --years 4"
MOST_S = {
    f"plan {LLAMA} --tokens 2T --on any --deadline 30d": 30,
    f"compare {LLAMA} --tokens 15T {FOUR}": 5,
    f"campaign {LLAMA} --tokens 2T --on h100 --deadline 30d": 15,
    f"campaign {LLAMA} --tokens 2T --on tpu-v5p --max-power 5MW": 15,
    f"campaign {DEEPSEEK} --on h100 --budget 25M": 15,
    f"campaign {DEEPSEEK} --on tpu-v5p --deadline 60d": 15,
}


def main() -> int:
    results = []
    for line, most_s in MOST_S.items():
        cpu_s = median(run(PODWRIGHT, *line.split()).cpu_s for _ in range(REPEATS))
        results.append(Target(f"`{line}`", cpu_s, most_s, "s of CPU"))
    buying = [run(PODWRIGHT, "buy", FIVE, *SITE.split()) for _ in range(REPEATS)]
    results += [
        Target("`buy`, five workloads", median(each.wall_s for each in buying), 30, "s"),
        Target("`buy`, peak memory", max(each.peak_mb for each in buying), 1000, "MB"),
    ]
    print_targets(results)
    return 0 if all(target.is_met for target in results) else 1


if __name__ == "__main__":
    sys.exit(main())
