"""The screen of `architectures`."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from podwright.base.units import MIB
from podwright.report.text import count, digits, labelled, listing, printable, seconds, under
from podwright.studies.architectures.crossings import Span
from podwright.studies.architectures.models import EXPERTS, TAPS, TOP_K, WINDOW
from podwright.studies.architectures.result import Architecture, Architectures, AtLength, Timing

_WHAT = {
    "recurrent": "LSTM",
    "convolutional": f"{TAPS} taps, causal",
    "attention": "full, causal",
    "windowed": f"window of {WINDOW:,}",
    "experts": f"{TOP_K} of {EXPERTS} experts",
    "state-space": "Mamba-2",
}
_COLUMN_WIDTHS = (14, 6, 9, 10, 5, 19, 7, 8, 6)


def architectures_report(answer: Architectures) -> RenderableType:
    title = f"Six architectures of {count(answer.parameters)} parameters on {answer.cluster}"
    parts: list[RenderableType] = [Text(printable(title), style="bold"), "", _shapes(answer)]
    for place in range(len(answer.seq_lens)):
        parts += ["", _at_length(answer.architectures, place)]
    if len(answer.seq_lens) > 1:
        parts += ["", _crossings(answer)]
    if answer.measured:
        parts += ["", *_measured(answer.measured)]
    takeaway = [
        ("Why attention won", answer.why_attention_won),
        ("Where it hurts", answer.where_attention_hurts),
    ]
    return Group(*parts, "", labelled(_legend(answer)), "", labelled(takeaway))


def _shapes(answer: Architectures) -> Table:
    table = listing("", "", "layers", "width", "parameters", "active", left=2)
    for each in answer.architectures:
        sizes = count(each.parameters), count(each.active_parameters)
        table.add_row(each.family, _WHAT[each.family], str(each.layers), f"{each.width:,}", *sizes)
    return table


def _at_length(architectures: Sequence[Architecture], place: int) -> Table:
    first = architectures[0].lengths[place]
    table = listing(
        f"{first.seq_len:,} tokens\nbatch {first.batch:,}",
        "GFLOP/\ntoken",
        "steps\nin turn",
        "longest\npath",
        "MFU",
        "days to train\n(80% range)",
        "MiB a\nuser",
        "tokens/s\nalone",
        "a full\nchip",
        left=1,
    )
    for column, width in zip(table.columns, _COLUMN_WIDTHS, strict=True):
        column.width = width  # so that the lengths' tables line up
    for each in architectures:
        table.add_row(each.family, *_cells(each.lengths[place]))
    return table


def _cells(at: AtLength) -> Iterator[str]:
    yield digits(at.flops_per_token / 1e9)
    yield f"{at.sequential_steps:,}"
    yield f"{at.longest_path:,}{' ' if at.connected else '*'}"
    if trained := at.training:
        low, high = map(count, trained.compute_days_range)
        yield f"{trained.mfu:.1%}"
        yield f"{count(trained.compute_days)} ({low}-{high})"
    else:
        yield from ("-", at.untrained or "")
    yield digits(at.user_bytes / MIB)
    if at.decoding:
        yield from map(count, (at.decoding.alone_tokens_per_s, at.decoding.tokens_per_s_per_chip))
    else:
        yield from ("no room", "-")


def _crossings(answer: Architectures) -> Table:
    headers = "in training", "beyond the ranges", "in memory a user", "on a full chip"
    table = listing("Ahead of attention", *headers, left=5)
    for each in answer.architectures:
        if each.leads:
            spans = (_spans(spans, answer.seq_lens) for spans in vars(each.leads).values())
            table.add_row(each.family, *spans)
    return table


def _spans(spans: Sequence[Span], lengths: Sequence[int]) -> str:
    def words(low: int, high: int) -> str:
        start, end = (f"{float(f'{length:.2g}'):,.0f}" for length in (low, high))
        if low == high:
            return f"at {low:,}"
        if low == lengths[0]:
            return "throughout" if high == lengths[-1] else f"up to {end}"
        return f"from {start}" if high == lengths[-1] else f"{start} to {end}"

    return ", ".join(words(*span) for span in spans) or "nowhere"


def _measured(timing: Timing) -> Iterator[RenderableType]:
    yield Text(printable(f"Training steps on this machine ({timing.machine})"), style="bold")
    headers = "parameters", "tokens", "batch", "measured", "predicted", "error"
    table = listing("", *headers, left=1)
    for step in timing.steps:
        sizes = count(step.parameters), f"{step.seq_len:,}", f"{step.batch:,}"
        times = seconds(step.measured_s), seconds(step.predicted_s)
        table.add_row(step.family, *sizes, *times, f"{step.error:+.0%}")
    yield table
    yield " ".join([f"The mean error is {timing.mean_error:.0%}.", *timing.warnings])


def _legend(answer: Architectures) -> Iterator[tuple[str, str]]:
    cells = [at for each in answer.architectures for at in each.lengths]
    chips = max((at.decoding.chips for at in cells if at.decoding), default=1)
    yield (
        "Training",
        f"{count(answer.tokens)} tokens, up to {answer.batch_tokens:,} a step, with {answer.stack} "
        f"in {answer.precision}, each in its best layout. FLOPs are of the forward pass.",
    )
    yield (
        "Decoding",
        f"{answer.serving_stack} on {chips} chip{'s' * (chips > 1)}, for one user and for as many "
        "as fit. --json has the users and the ranges.",
    )
    notes = [
        "The evidence has no run of an LSTM, a convolutional or a state-space model, so their "
        "ranges are widened by judgement. An LSTM on few rows may beat its range, and a scan may "
        "miss it: see docs/architectures.md.",
        "Only cost is compared, not what a model learns.",
        "The experts match the others' total parameters, and a token visits only the active ones.",
        *answer.notes,
    ]
    if not all(at.connected for at in cells):
        notes.insert(0, "* More than its layers: the last token cannot see the first.")
    yield from under("Notes", notes)
