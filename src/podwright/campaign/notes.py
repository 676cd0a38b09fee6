"""What a reader of a campaign should know: doubts, assumptions, and options without effect."""

from collections.abc import Iterator, Sequence

from podwright.base.notes import Note
from podwright.campaign.assumptions import Assumptions, default
from podwright.campaign.finish import CampaignRun
from podwright.campaign.phases import Stepped
from podwright.campaign.result import Holding
from podwright.campaign.schedule import Schedule
from podwright.campaign.spares import how_swapped
from podwright.training.search.best_plan import warnings_of

LOW_GOODPUT = 0.5
_INTERVAL_MOVED = 0.05


def warnings_on(
    stepped: Sequence[Stepped],
    holdings: Sequence[Holding],
    schedule: Schedule,
    assumed: Assumptions,
) -> Iterator[str]:
    for phase in stepped:
        yield from warnings_of(phase.plan) if phase.plan else ()
    if schedule.stops > 1 and schedule.goodput < LOW_GOODPUT:
        yield (
            "Most of the time is lost, as every stop halts the whole job. Recovery decides this "
            "answer: give your own --detection-time, --restore-time and --storage."
        )
    if assumed.spot and assumed.preemptions_per_node_day is None:
        share = 8 * default("preemptions_per_chip_day")
        yield (
            f"No preemption rate is published. This assumes {share:.0%} a day for 8 chips, and "
            f"{assumed.preemption_wait_s / 60:g} min to get them back: give --preemption-rate and "
            "--preemption-wait."
        )
    for holding in holdings:
        spares = holding.spares
        if idle := holding.bill.chips - holding.chips - spares.billed_chips:
            yield f"Servers are sold whole, so {idle} more chips are bought, and stay idle."
        if spares.held < spares.needed:
            yield (
                f"--spares {spares.held} is fewer than the {spares.needed} {spares.unit}s that "
                f"{holding.cluster} needs. The days leave out any wait for a repair."
            )


def notes_on(pairs: Sequence[tuple[Stepped, CampaignRun]], assumed: Assumptions) -> Iterator[str]:
    if assumed.stops_per_node_day is None:
        yield (
            Note.of(
                "method",
                "Every chip, GPU or TPU, is given Llama 3's stops per chip-hour and the same "
                "recovery "
                "times: the published rates count different things. The range spans the published "
                "fleets; --failure-rate gives yours.",
            )
        )
    else:
        yield "--failure-rate is per node, so chips in smaller nodes are stopped more often."
    for phase, run in pairs:
        job, wanted_s = phase.job, assumed.interval_s
        yield from phase.plan.notes if phase.plan else (*job.model.notes, *job.cluster.notes)
        if swapped := how_swapped(job.cluster):
            yield Note.of("method", swapped)
        if wanted_s and abs(run.interval_s / wanted_s - 1) > _INTERVAL_MOVED:
            yield (
                f"--checkpoint-interval became {run.interval_s:,.0f} s: it is whole steps, at "
                "least as long as a save takes to be durable, and at most the run."
            )
    if not any(run.recovery.stops_per_s for _, run in pairs):
        yield "Nothing stops the run, so the times of detection, restart and repair have no effect."
    storage = assumed.storage_bytes_per_s or assumed.node_storage_bytes_per_s
    if storage and None not in (assumed.pause_s, assumed.restore_s) and not assumed.asynchronous:
        yield "The storage's speed has no effect beside --checkpoint-time and --restore-time."
