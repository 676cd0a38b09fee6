"""`Estimate`: the answer for one layout."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from podwright.base.ranges import Range, combined, factors_of, scaled
from podwright.base.results import Result, shown_fields
from podwright.base.units import GIB, SECONDS_PER_DAY
from podwright.base.words import plural
from podwright.hardware.slices import AXIS_NAMES
from podwright.model.counts import active_parameters, parameters, trainable_parameters
from podwright.model.inputs import inputs_in_words
from podwright.profile.machine import LOCAL
from podwright.profile.profile import Calibration, Profile
from podwright.training.advice.bottleneck import bottleneck
from podwright.training.cost.breakdown import Breakdown, break_down
from podwright.training.cost.pricing import Pricer, constant_keys
from podwright.training.cost.sharding import expert_tp
from podwright.training.cost.stages import layers_per_stage
from podwright.training.data.summary import ESTIMATE_FACTORS, DataSummary, summary_of
from podwright.training.job import Job
from podwright.training.layout import Layout, Layouts
from podwright.training.measured.nearby import MeasuredRun, is_measured, nearest_runs
from podwright.training.notes import notes_on
from podwright.training.options import Method
from podwright.training.plan_file import SavedPlan, plan_of
from podwright.training.trust import Fit, Predicted, fit_of, trust_in

if TYPE_CHECKING:
    from podwright.economics.quotes import Quote

NEAREST_RUNS = 3


@dataclass(frozen=True, kw_only=True)
class Estimate(Result, shown_by="training.plan"):
    """The time and memory of one training step under one layout."""

    model: str
    parameters: int
    active_parameters: int
    trainable_parameters: int
    cluster: str  # with the slice's shape, where that was left open
    chips: int
    network_gbps: float | None  # a chip, between fast domains
    seq_len: int
    batch: int
    inputs: str  # the batch in words, with any target or images
    step_tokens: int  # source and target together; of an image, its positions; never padding
    method: Method
    teacher: str | None
    teacher_precision: str | None
    packing: bool
    data: DataSummary | None
    precision: str
    optimizer: str
    loss: str
    offload: tuple[str, ...]
    lora_rank: int | None
    lora_targets: tuple[str, ...]
    base_precision: str | None  # of the frozen weights
    stack: str
    port: str | None  # what the stack's export cannot express; the time is then that of a port
    layout: Layout
    axis_order: str | None  # on a torus, the order in which ranks fill its axes
    expert_tp: int | None  # over how many ranks each routed expert is split
    micro_batches: int
    layers_per_stage: tuple[int, ...]  # the first also has the embedding, and the last the head

    # Each range holds 80% of the published runs that the model had not seen.
    step_time_s: float
    step_time_s_range: Range
    tokens_per_s: float
    tokens_per_s_range: Range
    images_per_s: float | None  # of a vision model
    images_per_s_range: Range | None
    mfu: float
    mfu_range: Range
    time_s: dict[str, float]  # by part; adds up to the step
    overlapped_s: float  # of communication that hides behind compute

    fits: bool
    fit: Fit  # safe: the whole range fits; tight: the estimate does; over: it does not
    peak_memory_gib: float
    peak_memory_gib_range: Range
    capacity_gib: float
    memory_gib: dict[str, float]  # by part; adds up to the peak
    fullest_pipeline_rank: int
    host_memory_gib: float  # of each node: what is offloaded, with its buffers
    host_is_over: bool
    host_capacity_gib: float | None  # of a node, where it was given

    epochs: float | None
    steps: int | None
    tokens: int | None
    compute_days: float | None  # for `tokens`, without failures or checkpoints
    compute_days_range: Range | None
    warnings: tuple[str, ...]  # where the question lies outside the evidence
    nearest_runs: tuple[MeasuredRun, ...]
    chip_is_measured: bool  # by a published run, or one of the user's own
    calibrated_on_runs: int  # of the user's own, in the profile
    notes: tuple[str, ...]
    job: Job = field(repr=False)
    profile: Profile = field(repr=False, compare=False)
    parts: Breakdown = field(repr=False, compare=False)
    calibration: Calibration | None = field(repr=False)

    @cached_property
    def bottleneck(self) -> str:
        """What limits this run and what would help. Pricing the cures waits until it is asked."""
        cause, cure = bottleneck(self.job, self.layout, self.parts, self.profile)
        return f"{cause}; {cure}."

    @cached_property
    def quote(self) -> "Quote | None":
        """The chip's listed price on demand. `campaign` takes other terms and prices."""
        from podwright.economics.from_options import costing_for

        return costing_for([self.job.cluster.chip], {})[0].quote

    @property
    def compute_hours(self) -> float | None:
        return self.compute_days and 24 * self.compute_days

    @property
    def cost_usd(self) -> float | None:
        """The rent for `compute_hours`."""
        if self.compute_hours is None or self.quote is None:
            return None
        return self.compute_hours * self.chips * self.quote.usd_per_chip_hour

    @property
    def cost_usd_range(self) -> Range | None:
        return scaled(self.cost_usd, self._run_factors)

    @property
    def _run_factors(self) -> Range:
        days, ends = self.compute_days, self.compute_days_range
        return factors_of(days, ends) if days and ends else (1, 1)

    def _printed(self) -> dict[str, Any]:
        return shown_fields(self) | {
            "bottleneck": self.bottleneck,
            "compute_hours": self.compute_hours,
            "compute_hours_range": scaled(self.compute_hours, self._run_factors),
            "cost_usd": self.cost_usd,
            "cost_usd_range": self.cost_usd_range,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a self-contained plan, which `estimate(plan=path)` reads back."""
        self.as_saved().write(path)

    def as_saved(self) -> SavedPlan:
        return plan_of(
            self.job, self.layout, self.axis_order, self.tokens, self.calibration, self.to_dict()
        )


def estimates(
    pricer: Pricer, rows: Layouts, tokens: int | None, profile: Profile
) -> list[Estimate]:
    job, site = pricer.job, profile.calibration
    counts = parameters(job.model), active_parameters(job.model)
    scopes = (LOCAL,) if profile.machine else constant_keys(job)
    local_cpu = profile.machine and job.on_cpu  # no published run is anything like it
    nearest = () if local_cpu else tuple(nearest_runs(job, *counts, count=NEAREST_RUNS))
    # A plan holds a machine only if it is for that machine.
    saved = site if profile.machine or not site else replace(site, machine=None)
    found, port = [], "; nor ".join(job.unsupported_in_export) or None
    steps = job.steps or (tokens and math.ceil(tokens / job.tokens))
    if job.rows and job.epochs:
        tokens = max(round(job.epochs * job.rows.tokens), 1)
    for index, parts in enumerate(break_down(pricer, rows)):
        row, layout = rows.take(np.array([index])), rows.row(index)
        placed, axis_order = _placed(pricer, row)
        tokens_per_s = job.tokens / parts.step_s
        images_per_s = job.images and job.images / parts.step_s
        mfu, peak_gib = job.peak_step_s / parts.step_s, parts.peak_bytes / GIB
        full_steps = job.full_steps(layout.dp * layout.micro_batch)
        run_s = full_steps * parts.step_s if full_steps else tokens and tokens / tokens_per_s
        days = run_s / SECONDS_PER_DAY if run_s else None
        predicted = Predicted(parts.step_s, parts.shares, parts.peak_bytes)
        trust = trust_in(job, layout, counts[0], predicted, profile)
        # However wide the range, no step beats the chips' peak rate.
        fast, slow = max(trust.step_time[0], min(mfu, 1)), trust.step_time[1]
        run_factors = fast, slow
        if job.epochs and job.data and job.data.is_estimated:
            run_factors = combined(1, run_factors, ESTIMATE_FACTORS)
        memory_range = peak_gib * trust.memory[0], peak_gib * trust.memory[1]
        fit = fit_of(peak_gib, memory_range[1], job.capacity_bytes / GIB)
        estimate = Estimate(
            model=job.model.name,
            parameters=counts[0],
            active_parameters=counts[1],
            trainable_parameters=trainable_parameters(job.model, job.lora),
            cluster=str(placed.cluster),
            chips=job.cluster.chips,
            network_gbps=job.cluster.scale_out_gbps,
            seq_len=job.seq_len,
            batch=job.batch,
            inputs=_inputs(job),
            step_tokens=job.tokens,
            method=job.method,
            teacher=job.teacher.model.name if job.teacher else None,
            teacher_precision=(job.teacher.precision or job.wide_precision)
            if job.teacher
            else None,
            packing=job.packing,
            data=summary_of(job, layout.micro_batch),
            precision=job.precision,
            optimizer=job.optimizer,
            loss=job.stack.loss,
            offload=job.offload,
            lora_rank=job.lora.rank if job.lora else None,
            lora_targets=job.lora.targets if job.lora else (),
            base_precision=job.base_precision,
            stack=str(job.stack),
            port=port,
            layout=layout,
            axis_order=axis_order,
            expert_tp=int(expert_tp(job, row)[0]) if job.experts else None,
            micro_batches=job.batch // (layout.dp * layout.micro_batch),
            layers_per_stage=layers_per_stage(job, layout.pp * layout.vpp),
            step_time_s=parts.step_s,
            step_time_s_range=(parts.step_s * fast, parts.step_s * slow),
            tokens_per_s=tokens_per_s,
            tokens_per_s_range=(tokens_per_s / slow, tokens_per_s / fast),
            images_per_s=images_per_s,
            images_per_s_range=(images_per_s / slow, images_per_s / fast) if images_per_s else None,
            mfu=mfu,
            mfu_range=(mfu / slow, mfu / fast),
            time_s=parts.time_s,
            overlapped_s=parts.overlapped_s,
            fits=parts.fits(job),
            fit=fit if parts.fits(job) else "over",
            peak_memory_gib=peak_gib,
            peak_memory_gib_range=memory_range,
            capacity_gib=job.capacity_bytes / GIB,
            memory_gib={name: size / GIB for name, size in parts.memory_bytes.items()},
            fullest_pipeline_rank=parts.fullest_pipeline_rank,
            host_memory_gib=parts.host_bytes * job.node_chips / GIB,
            host_is_over=parts.host_bytes > job.host_capacity_bytes,
            host_capacity_gib=job.host_memory_gib,
            epochs=job.epochs,
            steps=steps,
            tokens=tokens,
            compute_days=days,
            compute_days_range=scaled(days, run_factors),
            profile=profile,
            parts=parts,
            warnings=trust.warnings,
            nearest_runs=nearest,
            chip_is_measured=profile.machine.measured
            if profile.machine
            else is_measured(job, site.timed_chips if site else ()),
            calibrated_on_runs=site.runs if site and site.covers(*scopes) else 0,
            notes=tuple(_notes(pricer, row, profile)),
            calibration=saved,
            job=placed,
        )
        found.append(estimate)
    return found


def _inputs(job: Job) -> str:
    """Without a data set, its product counts the tokens."""
    is_paired = job.row_sequences == 2
    if job.data and job.packing:
        return f"{plural(job.batch, 'packed row')} of {job.seq_len:,}"
    if job.data:
        return f"{plural(job.batch, 'pair' if is_paired else 'sample')} of up to {job.seq_len:,}"
    if is_paired:
        return f"{plural(job.batch, 'pair')} × 2 × {job.seq_len:,}"
    return inputs_in_words(job.model, job.batch, job.seq_len)


def _notes(pricer: Pricer, row: Layouts, profile: Profile) -> Iterator[str]:
    site = None if profile.machine else profile.calibration
    yield from notes_on(pricer, row, site if site and site.scopes else None)
    if site and not site.scopes:
        if site.machine:
            yield "The profile describes a machine, and changes nothing but --on local."
        else:
            yield "The profile holds no training runs, and changes nothing here."


def _placed(pricer: Pricer, row: Layouts) -> tuple[Job, str | None]:
    """The job with its slice's shape settled, and the order of that slice's axes."""
    job, placements = pricer.job, pricer.fabric.placements
    if not placements:
        return job, None
    placement = placements[row.placement[0]]
    order = "".join(AXIS_NAMES[axis] for axis in placement.axis_order)
    return replace(job, cluster=replace(job.cluster, slice=placement.slice)), order
