"""The engine against transformers' Llama under a plain AdamW loop: same shape, same run.

    python benchmarks/engine.py

Each side has its own process, so that its peak memory is its own. On CPUs they take steps in turn.
A GPU does not hold both, so one follows the other; both use bf16 with fp32 master weights there.
Exits 1 if a target is missed.
"""

import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import torch
import torch.distributed as dist

from podwright.base.units import GIB
from podwright.engine.launch.stopping import Stop
from podwright.engine.launch.tuning import OPENMP_DEFAULTS
from podwright.engine.launch.world import entered
from podwright.engine.measure.local import local_setting
from podwright.engine.memory import peak_bytes, reset_peak
from podwright.engine.optimizer import AdamW
from podwright.engine.parallel.split_model import SplitModel
from podwright.engine.step import take_step
from podwright.engine.weights.fresh import fill_fresh
from podwright.model.configs import read_config
from podwright.training.job import Job
from podwright.training.layout import Layout
from podwright.training.options import job_from

WARM_STEPS, RATE = 2, 1e-4
_UNTIL_EXIT = ExitStack()
Step = Callable[[torch.Tensor], object]
Side = Callable[..., Callable[[], Step]]


@dataclass(frozen=True)
class Case:
    name: str
    sizes: tuple[int, ...]  # layers, width, heads, key-value heads, MLP width, vocabulary
    seq_len: int
    batch: int
    rounds: int
    tied: bool = False

    @property
    def config(self) -> dict[str, Any]:
        keys = ("num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads")
        sizes = zip((*keys, "intermediate_size", "vocab_size"), self.sizes, strict=True)
        rest = {"max_position_embeddings": self.seq_len, "tie_word_embeddings": self.tied}
        return {"model_type": "llama", **dict(sizes), **rest}

    @property
    def job(self) -> Job:
        cluster, _ = local_setting(1, None)
        model = read_config(self.config, self.name, self.name)
        return job_from(
            model, cluster, {"seq_len": self.seq_len, "batch": self.batch, "stack": "podwright"}
        )


ON_CPU = (
    Case("nano-llama", (4, 128, 4, 2, 384, 256), 256, 16, rounds=60),
    Case("22M", (6, 512, 8, 4, 1408, 4096), 256, 8, rounds=15),
    Case("SmolLM2-135M", (30, 576, 9, 3, 1536, 49152), 256, 4, rounds=4, tied=True),
)
ON_GPU = (Case("Llama-3.2-1B", (16, 2048, 32, 8, 8192, 128256), 4096, 2, rounds=15, tied=True),)


def ours(case: Case, device: torch.device) -> Callable[[], Step]:
    place = {"rank": 0, "ranks": 1, "node_rank": 0, "node_ranks": 1}
    _UNTIL_EXIT.enter_context(entered(dist.HashStore(), stop=Stop(), tell=print, **place))
    degrees = dict.fromkeys(("dp", "tp", "pp", "vpp", "cp", "ep", "fsdp_group"), 1)
    job, plain = case.job, {"sequence_parallel": False, "recompute": "none", "schedule": "1f1b"}
    layout = Layout(zero=0, micro_batch=case.batch, **degrees, **plain)  # type: ignore[arg-type]

    def build() -> Step:
        model = SplitModel(job, layout, device)
        fill_fresh(model.pieces(), job.depth, seed=0)
        optimizer, steps = AdamW(model.held, 0.1), iter(range(1, 1000))
        return lambda ids: take_step(model, optimizer, ids, step=next(steps), rate=RATE, clip=1)

    return build


def theirs(case: Case, device: torch.device) -> Callable[[], Step]:
    from transformers import LlamaConfig, LlamaForCausalLM

    def build() -> Step:
        with device:
            model: Any = LlamaForCausalLM(LlamaConfig(**case.config))
        optimizer = torch.optim.AdamW(model.parameters(), lr=RATE)

        def step(ids: torch.Tensor) -> float:
            ids = ids[:, :-1].to(device)
            with torch.autocast("cuda", torch.bfloat16, enabled=device.type == "cuda"):
                loss = model(ids, labels=ids, use_cache=False).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return float(loss.item())

        return step

    return build


def serve(side: Side, case: Case, caller: Connection) -> None:
    """Takes a step on request. Memory counts from after the imports."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    build = side(case, device)
    reset_peak(device)
    before_bytes, step = peak_bytes(device), build()
    while caller.recv():
        ids = torch.randint(case.sizes[-1], (case.batch, case.seq_len + 1))
        start_s = time.perf_counter()
        step(ids)
        caller.send((time.perf_counter() - start_s, peak_bytes(device) - before_bytes))
    _UNTIL_EXIT.close()


def race(case: Case, *sides: Side) -> list[list[tuple[float, int]]]:
    """Each side's seconds and peak bytes in each round."""
    context, ends, processes = multiprocessing.get_context("spawn"), [], []
    for side in sides:
        end, other = context.Pipe()
        processes.append(context.Process(target=serve, args=(side, case, other), daemon=True))
        processes[-1].start()
        other.close()
        ends.append(end)
    rounds: list[list[tuple[float, int]]] = [[] for _ in sides]
    for _ in range(WARM_STEPS + case.rounds):
        for end, found in zip(ends, rounds, strict=True):
            end.send(True)
            found.append(end.recv())
    for end, process in zip(ends, processes, strict=True):
        end.send(False)
        process.join()
    return [found[WARM_STEPS:] for found in rounds]


def main() -> None:
    os.environ.update(OPENMP_DEFAULTS)  # for both sides, so that neither spins in the other's turn
    on_gpu, missed = torch.cuda.is_available(), False
    least_ratio, least_mfu = (1.3, 0.45) if on_gpu else (1.05, 0)
    print(torch.cuda.get_device_name() if on_gpu else f"CPU, {torch.get_num_threads()} threads")
    print(f"Targets: {least_ratio}x the speed, no more memory" + ", 45% MFU on an H100" * on_gpu)
    for case in ON_GPU if on_gpu else ON_CPU:
        job = case.job
        our, their = race(case, ours) + race(case, theirs) if on_gpu else race(case, ours, theirs)
        ratios = [b[0] / a[0] for a, b in zip(our, their, strict=True)]
        low, ratio, high = statistics.quantiles(ratios, n=4)
        our_s, their_s = (statistics.median(step[0] for step in side) for side in (our, their))
        our_gib, their_gib, mfu = our[-1][1] / GIB, their[-1][1] / GIB, job.peak_step_s / our_s
        print(
            f"{case.name}, {case.batch} x {case.seq_len}: {ratio:.2f}x (quartiles {low:.2f} to "
            f"{high:.2f}); {job.tokens / our_s:,.0f} against {job.tokens / their_s:,.0f} tokens/s; "
            f"{our_gib:.2f} against {their_gib:.2f} GiB" + f"; {mfu:.1%} MFU" * on_gpu
        )
        is_h100 = job.cluster.chip.key.startswith("h100")
        missed |= ratio < least_ratio or our_gib > their_gib or (is_h100 and mfu < least_mfu)
    sys.exit(missed)


if __name__ == "__main__":
    main()
