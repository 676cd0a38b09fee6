"""What a budget buys, on one terminal screen."""

from collections.abc import Iterator

from rich.console import Group
from rich.table import Table
from rich.text import Text

from podwright.report.costing import bound_in_words
from podwright.report.text import count, digits, labelled, listing, printable, under
from podwright.scaling.result import BudgetRun, ScaleBudget

Line = tuple[str, Text | str]


def budget_report(answer: ScaleBudget) -> Group:
    run = answer.run
    return Group(
        labelled([*answer_rows(answer), ("", ""), *basis_rows(answer)]),
        "",
        _sizes(answer),
        "",
        labelled([*under("Beware", answer.warnings), *under("Notes ", notes_on(answer))]),
        *(_next(run) if run else ()),
    )


def notes_on(answer: ScaleBudget) -> list[str]:
    comparable = (
        f"Loss is in nats a token on {answer.law_data}. Losses from different tokenizers or data "
        "cannot be compared."
    )
    return [comparable, *answer.notes]


def answer_rows(answer: ScaleBudget) -> Iterator[Line]:
    size = f"{count(answer.parameters)} parameters"
    size += "" if answer.counts_embeddings else " (without embeddings)"
    yield (
        "Answer",
        Text.assemble(
            (f"{size} on {count(answer.tokens)} tokens, loss {answer.loss:.3f}", "bold"),
            f" · {digits(answer.tokens_per_parameter)} tokens a parameter",
        ),
    )
    ranges = []
    if answer.run:
        ranges.append(f"{' to '.join(map(count, answer.tokens_range))} tokens")
    if answer.loss_range:
        ranges.append(f"loss {answer.loss_range[0]:.3f} to {answer.loss_range[1]:.3f}")
    if answer.parameters_range:
        ranges.append(f"the law's best size {' to '.join(map(count, answer.parameters_range))}")
    if ranges:
        yield "", f"Ranges: {' · '.join(ranges)}"
    if serving := answer.serving:
        yield (
            "",
            f"Serving {count(serving.serve_tokens)} tokens, it takes "
            f"{serving.lifetime_flops_saved:.0%} fewer FLOPs over its life than "
            f"{count(serving.rival_parameters)} on {count(serving.rival_tokens)}, which has the "
            "same loss and is cheapest to train. The budget covers training only: serving adds "
            f"{serving.serve_flops:.3g} FLOPs.",
        )
    elif len(rows := [row for row in answer.sizes if row.loss]) > 1 and answer.counts_embeddings:
        worst = max(row.loss_over_chosen or 0 for row in rows)
        span = f"{count(rows[0].parameters)} to {count(rows[-1].parameters)}"
        yield "", f"Any size from {span} ends within {worst:.2g} of that loss."


def basis_rows(answer: ScaleBudget) -> Iterator[Line]:
    shape, run = answer.shape, answer.run
    yield "Law", f"{answer.law}: {answer.law_source}"
    if answer.unique_tokens and answer.epochs:
        yield (
            "Data",
            f"{digits(answer.epochs)} epochs of {count(answer.unique_tokens)} unique tokens",
        )
    yield (
        "Shape",
        ("" if run else f"{count(shape.parameters)}: ")
        + f"{shape.layers} layers × {shape.width:,} wide, {shape.heads} heads "
        f"({shape.kv_heads} key-value), MLP {shape.mlp_width:,}, vocabulary {shape.vocabulary:,}",
    )
    if not run:
        yield "Budget", f"{answer.flops:.3g} FLOPs, as 6 × parameters × tokens"
        return
    yield "On", f"{run.cluster} for {_duration(run.days)} · {run.stack} · {run.precision}"
    yield "Cost", _cost(run)
    yield (
        "Run",
        f"{run.steps:,} steps of {run.batch:,} × {run.seq_len:,} · {count(run.tokens_per_s)} "
        f"tokens/s · {run.mfu:.1%} MFU · {run.goodput:.1%} goodput",
    )
    yield "Layout", Text(run.layout_flags, style="cyan")


def _duration(days: float) -> str:
    return f"{digits(days)} days" if days >= 1 else f"{digits(days * 24)} hours"


def _cost(run: BudgetRun) -> str:
    if run.cost_usd is None or run.usd_per_chip_hour_range is None:
        return "Not known: the price is missing."
    low, high = run.usd_per_chip_hour_range
    spread = f"; prices run from ${low:,.2f} to ${high:,.2f}" if low < high else ""
    cost = f"${count(run.cost_usd)} at ${run.usd_per_chip_hour:,.2f} a chip-hour ({run.price})"
    return cost + bound_in_words(run.terms, run.bound_usd) + spread


def _sizes(answer: ScaleBudget) -> Table:
    planned = ("layers × width", "MFU") if answer.run else ()
    table = listing("", "parameters", *planned, "tokens", "a parameter", "loss", "change", left=1)
    for row in answer.sizes:
        cells = ["chosen" * row.chosen, count(row.parameters)]
        if answer.run:
            cells += [f"{row.layers} × {row.width:,}", f"{row.mfu:.1%}" if row.mfu else "no plan"]
        if row.tokens and row.tokens_per_parameter:
            cells += [count(row.tokens), digits(row.tokens_per_parameter), f"{row.loss:.4f}"]
            cells.append("" if row.chosen else f"{row.loss_over_chosen:+.4f}")
        table.add_row(*cells, style="bold" if row.chosen else None)
    return table


def _next(run: BudgetRun) -> Iterator[Text | str]:
    """Broken as a shell reads it, so that it can be pasted."""
    yield ""
    first = "" if run.model_saved else "save the shape with --out config.json, then "
    yield Text.assemble(("Next", "bold"), f"    For dates, failures and power, {first}run:")
    lines = [""]
    for index, part in enumerate(printable(run.command).split(" --")):
        if len(lines[-1]) + len(part) > 90:
            lines[-1] += " \\"
            lines.append(" ")
        lines[-1] += " --" * bool(index) + part
    yield Text("\n".join(lines), style="cyan")
