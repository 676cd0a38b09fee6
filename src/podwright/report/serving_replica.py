"""A replica's precisions, memory and lone speed, as rows for the serving report."""

from collections.abc import Iterator
from decimal import Decimal

from rich.text import Text

from podwright.base.ranges import Range
from podwright.base.units import MIB
from podwright.base.words import plural
from podwright.report.text import digits, seconds, under
from podwright.serving.answer.replica_fit import ReplicaFit

Row = tuple[str, Text | str]


def ms(value_ms: float | None) -> str:
    if value_ms is None:
        return "-"
    return f"{digits(value_ms)} ms" if value_ms < 1e3 else seconds(value_ms / 1e3)


def duration(hours: float) -> str:
    if hours >= 1:
        return f"{digits(hours)} h"
    return f"{digits(hours * 60)} min" if hours * 60 >= 1 else seconds(hours * 3600)


def joules(value: float | None) -> str:
    return (
        "-" if value is None else digits(value) if value >= 0.01 else f"{Decimal(f'{value:.3g}'):f}"
    )


def ms_span(span: Range | None) -> str:
    return f" ({ms(span[0])} to {ms(span[1])})" if span else ""


def degrees(layout: dict[str, int]) -> str:
    return " ".join(f"{n} {layout[n]}" for n in ("tp", "pp", "ep") if n == "tp" or layout[n] > 1)


def precision_line(fit: ReplicaFit) -> str:
    line = f"{fit.precision} weights"
    if fit.computes_in != fit.precision:
        line += f", computed in {fit.computes_in}"
    if fit.stays_wide:
        line += f" ({', '.join(fit.stays_wide)} in {fit.wide_precision})"
    return line + f" · {fit.kv_precision} cache" * bool(fit.kv_precision)


def layout_line(fit: ReplicaFit) -> Text:
    ranks = fit.layout["attention_dp"]
    shared = f", limits for each of {ranks} attention ranks" * (ranks > 1)
    replicas = f"{plural(fit.replicas, 'replica')} of {plural(fit.server.layout.chips, 'chip')}: "
    return Text.assemble(replicas, (fit.flags, "cyan"), shared)


def memory_line(fit: ReplicaFit) -> str:
    parts = " + ".join(f"{name} {size:,.1f}" for name, size in fit.memory_gib.items() if size)
    allowed = f"{fit.gpu_memory_utilization * 100:g}% of {fit.capacity_gib:,.1f}"
    return f"{parts} GiB a chip, in {fit.usable_gib:,.1f} ({allowed})"


def fit_rows(fit: ReplicaFit, requests: str) -> Iterator[Row]:
    on = f"{fit.chips:,}x{fit.chip}"
    if fit.fits:
        verdict = (f"Fits on {on}", "bold yellow" if fit.tight else "bold green")
        rest = ", ".join(_holds(fit))
        rest = rest and f": {rest}"
    elif fit.refusal:
        verdict, rest = (f"Does not start on {on}", "bold red"), f": {fit.refusal}"
    else:
        verdict = (f"Does not fit on {on}", "bold red")
        rest = f": {fit.over_gib:,.1f} GiB a chip too much, before any cache"
        if fit.max_context and fit.cache_tokens:
            asked = f"{fit.idle_input_tokens:,} in and {fit.idle_output_tokens:,} out"
            rest = f": the cache holds {fit.max_context:,} tokens, and a request has {asked}"
    yield "Answer", Text.assemble(verdict, rest)
    yield from under(
        "Would start" if fit.refusal else "Would fit", (f"with {cure}" for cure in fit.cures)
    )
    if fit.fits and fit.cache_tokens:
        users = (f"{n:,} at {tokens:,}" for tokens, n in fit.users_at_context.items())
        yield "Users", f"{' · '.join(users)} tokens each{', on a replica' * (fit.replicas > 1)}"
    if fit.idle_ttft_ms:
        prompt = f"an input of {fit.idle_input_tokens:,}"
        yield "Alone", f"TTFT {ms(fit.idle_ttft_ms)}{ms_span(fit.idle_ttft_ms_range)} for {prompt}"
    if fit.idle_tokens_per_s and fit.idle_tokens_per_s_range:
        low, high = map(digits, fit.idle_tokens_per_s_range)
        speed = f"{digits(fit.idle_tokens_per_s)} tokens/s ({low} to {high})"
        yield "", f"{speed}, which is a TPOT of {ms(fit.idle_tpot_ms)}"
    if fit.full_requests_per_s and fit.full_requests_per_s_range:
        low, high = map(digits, fit.full_requests_per_s_range)
        most = f"{digits(fit.full_requests_per_s)} {requests}/s ({low} to {high})"
        yield "Full", most + " on a replica" * (fit.replicas > 1)
    yield "Layout", layout_line(fit)
    yield "Memory", memory_line(fit)


def _holds(fit: ReplicaFit) -> Iterator[str]:
    each = " in each replica" * (fit.replicas > 1)
    if fit.cache_tokens:
        yield f"{fit.cache_tokens:,} tokens of cache{each}"
    elif fit.users_at_context:
        yield f"{plural(min(fit.users_at_context.values()), 'user')} at once{each}"
    if fit.state_bytes:
        yield f"a state of {digits(fit.state_bytes / MIB)} MiB a user"
    if fit.max_context:
        yield f"contexts up to {fit.max_context:,}"
