"""Measure every speed target in one run, and exit with 1 if any is missed.

    .venv/bin/python benchmarks/speed.py [--search] [--repeats N]

docs/method/speed.md gives the method. This imports nothing heavy, since a child's peak memory
starts at its parent's.
"""

import argparse
import compileall
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from statistics import median
from typing import NamedTuple

LEAST_LAYOUTS_PER_S, LEAST_TIMES_RIVAL = 500_000, 120
PODWRIGHT = Path(sys.executable).with_name("podwright")
# Its other requirements only fetch models from the hub, and clash with Podwright's.
RIVAL_PACKAGES = ("llm-analysis==0.2.2", "fire==0.5.0", "six", "termcolor")
RIVAL_FOLDER = Path(__file__).parents[1] / "build" / "rival"  # kept for the next run
RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


class Job(NamedTuple):
    model: str
    chips: int
    chip: str
    seq_len: str
    batch: int
    most_s: float
    most_mb: float | None = None
    precision: str = "bf16"

    def __str__(self) -> str:
        return f"{self.model} on {self.chips}x{self.chip}"

    def arguments(self) -> list[str]:
        sizes = f"--seq-len {self.seq_len} --batch {self.batch} --precision {self.precision}"
        return f"plan {self.model} --on {self.chips}x{self.chip} {sizes}".split()

    def tenfold(self) -> "Job":
        """The batch grows too, or few of the larger cluster's layouts would divide it."""
        return self._replace(chips=10 * self.chips, batch=10 * self.batch)


LLAMA_70B = Job("llama-3-70b", 512, "h100", "8k", 512, most_s=2)
GPT3 = Job("gpt3-175b", 4096, "a100-80gb", "2k", 4096, most_s=2)
DEEPSEEK = Job("deepseek-v3", 2048, "h800", "4k", 15360, most_s=5, most_mb=500, precision="fp8")
LLAMA_405B = Job("llama-3-405b", 16384, "h100", "8k", 2048, most_s=5, most_mb=500)
JOBS = (LLAMA_70B, GPT3, DEEPSEEK, LLAMA_405B)
SCALED_JOBS = (DEEPSEEK, LLAMA_405B)


class Process(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float
    output: bytes


class Timing(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float


class Search(NamedTuple):
    layouts: int
    search_s: float

    @property
    def layouts_per_s(self) -> float:
        return self.layouts / self.search_s


class Target(NamedTuple):
    what: str
    measured: float
    limit: float
    unit: str
    is_floor: bool = False

    @property
    def is_met(self) -> bool:
        return self.measured >= self.limit if self.is_floor else self.measured < self.limit


def run(*command: str | Path) -> Process:
    with tempfile.TemporaryFile() as output:
        start_s = time.perf_counter()
        child = subprocess.Popen(command, stdout=output)
        _, status, usage = os.wait4(child.pid, 0)
        wall_s = time.perf_counter() - start_s
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, command)
        output.seek(0)
        peak_mb = usage.ru_maxrss * RSS_UNIT_BYTES / 1e6
        return Process(wall_s, usage.ru_utime + usage.ru_stime, peak_mb, output.read())


def time_process(job: Job, repeats: int) -> Timing:
    """From start to exit, as it prints the screen."""
    screens = [run(PODWRIGHT, *job.arguments()) for _ in range(repeats)]
    return Timing(
        wall_s=median(process.wall_s for process in screens),
        cpu_s=median(process.cpu_s for process in screens),
        peak_mb=max(process.peak_mb for process in screens),
    )


def search_of(job: Job) -> Search:
    answer = json.loads(run(PODWRIGHT, *job.arguments(), "--json").output)
    return Search(answer["layouts_evaluated"], answer["search_s"])


def time_searches(repeats: int) -> tuple[dict[Job, Search], float]:
    """With the rival's layouts a second. They take turns, so a busy spell slows both."""
    python, script = rival_python(), Path(__file__).with_name("rival.py")
    searches: dict[Job, list[Search]] = {job: [] for job in JOBS}
    rival_per_s = []
    for _ in range(repeats):
        rival_per_s.append(float(run(python, script).output))
        for job, found in searches.items():
            found.append(search_of(job))
    medians = {
        job: Search(found[0].layouts, median(each.search_s for each in found))
        for job, found in searches.items()
    }
    return medians, median(rival_per_s)


def rival_python() -> Path:
    python, installed = RIVAL_FOLDER / "bin" / "python", RIVAL_FOLDER / "installed.txt"
    wanted = "\n".join(RIVAL_PACKAGES)
    if not (python.exists() and installed.exists() and installed.read_text() == wanted):
        venv.create(RIVAL_FOLDER, clear=True, with_pip=True)
        run(python, "-m", "pip", "install", "-qq", "--no-deps", *RIVAL_PACKAGES)
        installed.write_text(wanted)
    return python


def search_targets(searches: dict[Job, Search], rival_per_s: float) -> Iterator[Target]:
    for job, search in searches.items():
        rate = search.layouts_per_s
        yield Target(f"{job}, search", rate, LEAST_LAYOUTS_PER_S, "layouts/s", is_floor=True)
    times = searches[GPT3].layouts_per_s / rival_per_s
    what = f"{GPT3}, search against llm-analysis"
    yield Target(what, times, LEAST_TIMES_RIVAL, "×", is_floor=True)


def process_targets(
    timings: dict[Job, Timing], searches: dict[Job, Search], rival_per_s: float
) -> Iterator[Target]:
    for job in JOBS:
        yield Target(f"{job}, time", timings[job].wall_s, job.most_s, "s")
        if job.most_mb:
            yield Target(f"{job}, peak memory", timings[job].peak_mb, job.most_mb, "MB")
    for job in SCALED_JOBS:
        longer = timings[job.tenfold()].wall_s / timings[job].wall_s
        more = searches[job.tenfold()].layouts / searches[job].layouts
        yield Target(f"{job.model} at 10× the chips, time against layouts", longer, more, "×")
    what, rate = f"{DEEPSEEK}, whole process", searches[DEEPSEEK].layouts / timings[DEEPSEEK].cpu_s
    yield Target(what, rate, 100_000, "layouts/s", is_floor=True)
    yield Target(f"{what} against llm-analysis", rate / rival_per_s, 50, "×", is_floor=True)


def shown(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2f}"


def print_timings(timings: dict[Job, Timing], searches: dict[Job, Search]) -> None:
    print("| plan | layouts | wall s | CPU s | peak MB | search ms | a search-s |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for job, timing in timings.items():
        search = searches[job]
        cells = search.layouts, *timing, search.search_s * 1e3, search.layouts_per_s
        print(f"| {job} | {' | '.join(map(shown, cells))} |")


def print_targets(results: list[Target]) -> None:
    print("| what | measured | target | |\n|---|--:|--:|---|")
    for target in results:
        limit = f"{'at least' if target.is_floor else 'under'} {shown(target.limit)} {target.unit}"
        verdict = "met" if target.is_met else "MISSED"
        print(f"| {target.what} | {shown(target.measured)} {target.unit} | {limit} | {verdict} |")


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure the speed targets.")
    parser.add_argument("--search", action="store_true", help="only those of the search")
    parser.add_argument("--repeats", type=int, choices=range(1, 100), default=5, metavar="N")
    asked = parser.parse_args()
    # pip compiles what it installs, but an editable install may never be.
    compileall.compile_dir(str(files("podwright")), quiet=1)
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, load {os.getloadavg()[0]:.1f} at the start.\n"
    )
    searches, rival_per_s = time_searches(asked.repeats)
    results = list(search_targets(searches, rival_per_s))
    if not asked.search:
        searches |= {job.tenfold(): search_of(job.tenfold()) for job in SCALED_JOBS}
        timings = {job: time_process(job, asked.repeats) for job in searches}
        print_timings(timings, searches)
        help_s = median(run(PODWRIGHT, "--help").wall_s for _ in range(asked.repeats))
        results += process_targets(timings, searches, rival_per_s)
        results.append(Target("--help, time", help_s, 0.4, "s"))
    print(f"\nllm-analysis prices {shown(rival_per_s)} layouts a CPU-second.\n")
    print_targets(results)
    return 0 if all(target.is_met for target in results) else 1


if __name__ == "__main__":
    sys.exit(main())
