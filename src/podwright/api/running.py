"""`train`."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Unpack

from podwright.base.errors import Interrupted
from podwright.base.extras import require_engine
from podwright.base.files import Source, rewriting
from podwright.base.options import Size
from podwright.base.paths import expanded
from podwright.base.units import GIB
from podwright.engine.launch.joined import Place, joined, place_in_job
from podwright.engine.launch.stopping import Stop, catching
from podwright.engine.request.limits import check_options
from podwright.engine.run.trained import Event, Tally, Trained
from podwright.training.options import Options, given

if TYPE_CHECKING:
    from podwright.engine.request.request import Request, Settled
    from podwright.engine.run.order import Ending

Tell = Callable[[Event], None]


def train(
    model: Source | None = None,
    *,
    data: Source,
    out: Source,
    steps: Size,
    plan: Source | None = None,
    ranks: int | None = None,
    auto: bool = False,
    profile: Source | None = None,
    tokenizer: Source | None = None,
    languages: str | None = None,
    seed: int = 0,
    lr: float | None = None,
    warmup: int | None = None,
    lr_schedule: str | None = None,
    beta1: float | None = None,
    beta2: float | None = None,
    label_smoothing: float | None = None,
    lora_alpha: float | None = None,
    merge: bool = False,
    weight_decay: float = 0.1,
    clip: float = 1.0,
    validation: float | str = 0.05,
    validate_every: int | None = None,
    save_every: int | None = None,
    on_event: Tell | None = None,
    **options: Unpack[Options],
) -> Trained:
    """Train for `steps` steps in all, or resume the same run in `out`.

    `data` is text or conversations, or sentence pairs for an encoder-decoder, or a folder of images
    for each class. With `lora`, `out` gets an adapter for PEFT, or with `merge` plain weights.

    It starts `ranks` local processes, or joins the job of torchrun or Slurm. `on_event` hears of
    its progress. Ctrl-C and SIGTERM save, and then raise `KeyboardInterrupt`.
    """
    check_options(given(options))
    require_engine()
    from podwright.engine.request.request import Request
    from podwright.engine.run.restarts import run_to_the_end

    request = Request(
        model=model,
        data=expanded(data),
        out=expanded(out),
        steps=steps,
        plan=plan,
        ranks=ranks,
        auto=auto,
        profile=profile,
        tokenizer=tokenizer,
        languages=languages,
        recipe={
            "seed": seed,
            "lr": lr,
            "warmup": warmup,
            "lr_schedule": lr_schedule,
            "beta1": beta1,
            "beta2": beta2,
            "label_smoothing": label_smoothing,
            "lora_alpha": lora_alpha,
            "weight_decay": weight_decay,
            "clip": clip,
            "validation": validation,
        },
        merge=merge,
        validate_every=validate_every,
        save_every=save_every,
        options=given(options),
    )
    tally = Tally()

    def tell(event: Event) -> None:
        tally.hear(event)
        if on_event:
            on_event(event)

    with rewriting(), ExitStack() as held:
        if place := place_in_job():
            settled, ending = _join(request, place, held, tell)
        else:
            settled = request.settle(request.origin(), None, held, tell)
            ending = run_to_the_end(settled.order, tell)
        return _conclude(settled, ending, tally)


def _join(
    request: "Request", place: Place, held: ExitStack, tell: Tell
) -> tuple["Settled", "Ending"]:
    from podwright.engine.run.loop import train as train_rank

    with joined(place, Stop(), tell) as world:
        origin = world.together(request.origin)  # each node needs its own copy of a hub's weights
        settled = world.on_first(lambda: request.settle(origin, place, held, tell))
        with catching(world.stop):
            return settled, train_rank(world, replace(settled.order, weights=origin.weights))


def _conclude(settled: "Settled", ending: "Ending", tally: Tally) -> Trained:
    from podwright.engine.run.row import add_row

    order, step_s = settled.order, tally.step_time_s
    if ending.signal:
        saved = (
            f"Step {ending.step:,} of {order.steps:,} is saved"
            if ending.step
            else "No step is saved"
        )
        raise Interrupted(f"Stopped. {saved}; the same command goes on from there.", ending.signal)
    run = Trained(
        out=str(order.folder),
        steps=ending.step,
        resumed_from=tally.resumed_from or 0,
        restarts=tally.restarts,
        ranks=order.job.cluster.chips,
        layout=order.layout,
        loss=tally.last.get("loss"),
        validation_loss=tally.last.get("validation_loss"),
        step_time_s=step_s,
        tokens_per_s=step_s and order.job.tokens / step_s,
        mfu=step_s and order.job.peak_step_s / step_s,
        peak_memory_gib=ending.peak_bytes / GIB or None,
        predicted=settled.estimate,
        notes=(*tally.damaged, *settled.notes),
        measured_warm=tally.is_warm,
        for_transformers=order.config["model_type"] != "lstm",
        adapter=str(order.adapter.folder) if order.adapter else None,
    )
    if run.measured_warm:  # only on the first rank of a job, as the others hear nothing
        add_row(order, run)
    return run
