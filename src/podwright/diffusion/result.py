"""`GenerationPlan`: what `plan_serving` returns for a diffusion model."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.ranges import Range, combined, factors_of, scaled
from podwright.base.results import Printed, Result, shown_fields
from podwright.base.units import GIB, JOULES_PER_MWH, SECONDS_PER_HOUR
from podwright.diffusion.fleet import Demand, replicas_needed, response_s
from podwright.diffusion.job import GenerationLayout
from podwright.diffusion.measured.doubts import trust_in
from podwright.diffusion.plan_file import SavedGenerationPlan
from podwright.diffusion.search import Replica
from podwright.diffusion.work import multiplied_in
from podwright.economics.bill import bill
from podwright.economics.costing import Costing
from podwright.economics.footprint import footprint
from podwright.economics.purchase import how_sold
from podwright.economics.quotes import Quote
from podwright.model.counts import forward_flops
from podwright.profile.profile import Calibration, Profile


@dataclass(frozen=True, kw_only=True)
class GenerationOption(Printed):
    """Equal replicas. An output is an image or a clip."""

    chip: str
    chips: int  # with the spares
    chips_range: Range | None  # where they were chosen: at the two ends of the latency's range
    replicas: int  # without the spares
    replica_chips: int
    layout: GenerationLayout
    stack: str
    precision: str
    attention: str
    compile: bool

    latency_s: float  # of one batch, from prompt to pixels, without a queue
    latency_s_range: Range
    step_time_s: float
    step_time_s_range: Range
    time_s: dict[str, float]  # by part; adds up to the latency
    mfu: float  # of the denoiser's FLOPs, over the whole latency

    fits: bool
    peak_memory_gib: float
    peak_memory_gib_range: Range
    capacity_gib: float
    memory_gib: dict[str, float]  # by part; adds up to the peak
    host_memory_gib: float  # that each chip's process offloads

    outputs_per_s: float  # that the replicas can make
    outputs_per_s_range: Range
    utilization: float | None  # under the rate; above 1, they are overloaded
    response_s: float | None  # with the queue, at the percentile; None under overload too
    meets_latency: bool | None

    # Under a rate, idle time is paid for too. Without one, the chips are taken to be always busy.
    usd_per_hour: float | None
    usd_per_output: float | None
    usd_per_output_range: Range | None
    usd_per_image: float | None
    usd_per_video_second: float | None
    usd_per_video_second_range: Range | None
    joules_per_output: float | None
    price: Quote | None
    price_missing: str | None
    warnings: tuple[str, ...]  # where it lies outside the evidence
    replica: Replica = field(repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class GenerationPlan(Result, shown_by="diffusion.plan"):
    question: Literal["fit", "load", "fleet"]  # no rate; a rate on given chips; or on chosen ones
    model: str
    kind: Literal["diffusion model"] = "diffusion model"
    parameters: int  # of one denoiser
    width_pixels: int
    height_pixels: int
    frames: int
    video_s: float | None
    tokens: int
    steps: int
    guidance: str
    batch: int
    demand: Demand
    options: tuple[GenerationOption, ...]  # best first
    ranked_by: Literal["latency", "response", "cost", "chips"]
    chips_searched: int | None  # the kinds, with --on any
    layouts_evaluated: int
    unmet: tuple[str, ...]  # why a chip that was named has no option
    notes: tuple[str, ...]
    calibration: Calibration | None = field(repr=False)

    @property
    def best(self) -> GenerationOption:
        return self.options[0]

    @property
    def fits(self) -> bool:
        return self.best.fits

    @property
    def latency_s(self) -> float:
        return self.best.latency_s

    @property
    def peak_memory_gib(self) -> float:
        return self.best.peak_memory_gib

    def _printed(self) -> dict[str, Any]:
        """The best option's keys also stand at the top."""
        return self.best.to_dict() | shown_fields(self)

    def save(self, path: Source) -> None:
        """The best option, for `plan_serving(plan=path)` and `export`."""
        if not self.fits:
            raise InputError(f"{self.model} does not fit, so there is no plan to save.")
        self.as_saved().write(path)

    def as_saved(self) -> SavedGenerationPlan:
        return SavedGenerationPlan(
            answer=self.best.to_dict(),
            job=self.best.replica.job,
            layout=self.best.layout,
            replicas=self.best.replicas + self.demand.spare_replicas,
            demand=self.demand,
            profile=self.calibration,
        )


def option_of(
    replica: Replica,
    replicas: int,
    demand: Demand,
    costing: Costing,
    profile: Profile,
    *,
    is_sized: bool,
) -> GenerationOption:
    job, latency_s, rate = replica.job, replica.latency_s, demand.rate_per_s
    pipeline, each, trust = job.pipeline, job.cluster.chips, trust_in(replica, profile)
    flops = forward_flops(job.model, 1) * job.batch * job.passes * pipeline.steps
    mfu = flops / (latency_s * each * (job.cluster.chip.peak_flops_per_s(multiplied_in(job)) or 1))
    fast, slow = max(trust.time[0], min(mfu, 1)), trust.time[1]  # nothing beats the chips' peak
    chips, capacity = (replicas + demand.spare_replicas) * each, replicas * job.batch / latency_s
    response = response_s(latency_s, job.batch, replicas, rate, demand.percentile) if rate else None
    chips_range = None
    if is_sized and rate:
        # Where the slow end misses the target at any count, it is sized to keep up.
        ends = (
            replicas_needed(latency_s * factor, job.batch, demand) or math.ceil(replicas * factor)
            for factor in (fast, slow)
        )
        least, most = (costing.paid_chips((end + demand.spare_replicas) * each) for end in ends)
        chips_range = least, most

    made_per_s = min(rate or capacity, capacity)
    # Without a rate, all of a server's chips are taken to be busy.
    paid_chips = costing.paid_chips(chips) if rate else chips
    idle = [
        f"{how_sold(job.cluster.chip)} {paid_chips - chips} of them stay idle, and are paid for."
    ]
    warnings = (*trust.warnings, *(idle if paid_chips > chips else ()))
    chips = paid_chips if is_sized else chips
    busy = made_per_s / capacity * replicas * each / paid_chips
    quote, chip_hours = bill(costing, 1, 1, busy).quote, paid_chips / made_per_s / SECONDS_PER_HOUR
    mwh = footprint(costing, 1, 1, busy).energy_mwh
    usd = usd_range = None
    if quote:
        usd, speed = quote.usd_per_chip_hour * chip_hours, (fast, slow)
        if rate and rate < capacity:  # the rate, and not the speed, then sets the outputs
            speed = factors_of(chips, chips_range) if chips_range else (1, 1)
        usd_range = combined(usd, speed, factors_of(quote.figure.value, quote.figure.range))
    video_s = video_s_of(replica)
    per_second = usd / video_s if usd and video_s else None
    step_s, peak_gib = float(replica.time.denoising[0]) / pipeline.steps, replica.peak_bytes / GIB
    return GenerationOption(
        chip=job.cluster.chip.key,
        chips=chips,
        chips_range=chips_range,
        replicas=replicas,
        replica_chips=each,
        layout=replica.layout,
        stack=job.stack_name,
        precision=job.precision,
        attention=job.attention,
        compile=job.compile or job.stack.whole_graph,
        latency_s=latency_s,
        latency_s_range=(latency_s * fast, latency_s * slow),
        step_time_s=step_s,
        step_time_s_range=(step_s * fast, step_s * slow),
        time_s={name: float(part[0]) for name, part in replica.time._asdict().items()},
        mfu=mfu,
        fits=replica.fits,
        peak_memory_gib=peak_gib,
        peak_memory_gib_range=(peak_gib * trust.memory[0], peak_gib * trust.memory[1]),
        capacity_gib=job.capacity_bytes / GIB,
        memory_gib={name: float(part[0]) / GIB for name, part in replica.memory._asdict().items()},
        host_memory_gib=float(replica.work.host_bytes[0]) / GIB,
        outputs_per_s=capacity,
        outputs_per_s_range=(capacity / slow, capacity / fast),
        utilization=rate / capacity if rate else None,
        response_s=None if response == math.inf else response,
        meets_latency=(response or latency_s) <= demand.latency_s if demand.latency_s else None,
        usd_per_hour=quote.usd_per_chip_hour * paid_chips if quote else None,
        usd_per_output=usd,
        usd_per_output_range=usd_range,
        usd_per_image=None if video_s else usd,
        usd_per_video_second=per_second,
        usd_per_video_second_range=scaled(per_second, factors_of(usd, usd_range))
        if usd and usd_range
        else None,
        joules_per_output=mwh * JOULES_PER_MWH * chip_hours if mwh else None,
        price=quote,
        price_missing=costing.price_missing,
        warnings=warnings,
        replica=replica,
    )


def video_s_of(replica: Replica) -> float | None:
    pipeline = replica.job.pipeline
    is_clip = pipeline.frames > 1 and pipeline.frames_per_s
    return pipeline.frames / (pipeline.frames_per_s or 1) if is_clip else None
