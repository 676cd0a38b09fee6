"""A diagnosis of an inference server."""

from collections.abc import Sequence
from dataclasses import replace

from podwright.base.words import plural
from podwright.diagnosis.server import Figures, ServerDiagnosis, ServerSuggestion
from podwright.report.diagnosis.shared import TONES, unmodelled_warning, without_verdict
from podwright.report.document import Cells, Code, Document, Listing, listing
from podwright.report.serving.replica import ms
from podwright.report.text import digits

_CAUSES = {
    "eager": "Eager mode holds",
    "batch limit": "The batch limit holds",
    "cache": "A full cache holds",
    "layout": "Its layout holds",
    "offload": "The part that runs on the host holds",
    "prefixes": "Computing shared prefixes again holds",
    "step size": "The limit on a step's tokens holds",
}
_LABELS = {
    "eager": "Graphs",
    "batch limit": "Batch",
    "cache": "Cache",
    "layout": "Layout",
    "offload": "Host",
    "prefixes": "Prefixes",
}
_GAINS = {"capacity": "the capacity", "throughput": "the throughput", "latency": "the speed"}


def document(diagnosis: ServerDiagnosis) -> Document:
    unread, changes = unmodelled_warning(diagnosis), map(_cells, diagnosis.suggestions)
    shared = without_verdict(diagnosis, diagnosis.stack, _understood(diagnosis), changes)
    if diagnosis.withheld or not diagnosis.fit:
        return replace(shared, warnings=[*shared.warnings, *unread])
    memory, *findings = diagnosis.findings
    now, best = diagnosis.figures, next(iter(diagnosis.suggestions), None)
    against = [each.text for each in findings if each.topic == "measured"]
    rows = [(_LABELS[each.topic], each.text) for each in findings if each.topic != "measured"]
    tone = TONES[diagnosis.fit]
    return replace(
        shared,
        answer=_answer(diagnosis) if now else memory.text,
        tone="doubtful" if diagnosis.is_explained is False else tone,
        how_sure=[f"{memory.text} {_expected(diagnosis, now)}", *against] if now else [],
        summary=[*([_changes(diagnosis.suggestions)] if best else []), *([rows] if rows else [])],
        warnings=unread,
        next_step=_next_step(diagnosis),
    )


def _answer(diagnosis: ServerDiagnosis) -> str:
    if diagnosis.is_explained is False:
        return "These settings do not explain the benchmark: it lies outside the expected range."
    is_overloaded = diagnosis.has_traffic and diagnosis.gain_in == "capacity"
    return "It cannot keep up with this load. " * is_overloaded + _cause(diagnosis)


def _cause(diagnosis: ServerDiagnosis) -> str:
    cause, now, gain_in = diagnosis.cause, diagnosis.figures, _GAINS[diagnosis.gain_in or ""]
    assert now
    best = next((each for each in diagnosis.suggestions if cause in (None, each.cause)), None)
    gain = best and f"{best.speedup:.2f} times {gain_in}"
    if cause and best and not best.quality:
        return f"{_CAUSES[cause]} it back most: one change gives {gain}."
    if cause:
        return (
            f"{_CAUSES[cause]} it back most: it has room for {plural(now.users_at_once, 'user')}."
        )
    if best:
        return f"No setting holds it back. Rounding to 8 bits gives {gain}."
    return "No setting holds it back: no single change gains 3%."


def _expected(diagnosis: ServerDiagnosis, now: Figures) -> str:
    load = diagnosis.traffic
    assert load
    lengths = f"{load.input_tokens:,} tokens in and {load.output_tokens:,} out"
    rate = f"{digits(now.requests_per_s)} requests a second"
    if now.output_tokens_per_s and (ends := now.output_tokens_per_s_range):
        span = f" ({ends[0]:,.0f} to {ends[1]:,.0f})" if ends[0] < ends[1] else ""
        rate = f"{now.output_tokens_per_s:,.0f} tokens/s{span}"
    waits = [(now.ttft_ms, "to the first token"), (now.tpot_ms, "a token")]
    latency = " and ".join(f"{ms(wait_ms)} {what}" for wait_ms, what in waits if wait_ms)
    if not diagnosis.has_traffic:
        return f"With {lengths}, expect {rate} when it is full, and {latency} for a lone user."
    traffic = (
        plural(load.users, "user") if load.users else f"{load.requests_per_s:g} requests a second"
    )
    then = f", {latency}" if latency else ", which is less than arrives"
    return f"With {traffic} of {lengths}, expect {rate}{then}."


def _changes(suggestions: Sequence[ServerSuggestion]) -> Listing:
    legend = " ".join(
        f"Number {n} changes the answers: {each.quality}."
        for n, each in enumerate(suggestions, 1)
        if each.quality
    )
    table = listing("", "Single changes", "gain", "tokens/s", "TTFT", "TPOT", left=2, legend=legend)
    for place, each in enumerate(suggestions, 1):
        after = each.figures
        table.add_row(
            str(place),
            Code(each.words),
            f"×{each.speedup:.2f}"
            if each.speedup
            else "serves"
            if each.cause == "context"
            else "starts",
            digits(after.output_tokens_per_s) if after.output_tokens_per_s else "",
            *(ms(wait_ms) if wait_ms else "" for wait_ms in (after.ttft_ms, after.tpot_ms)),
        )
    return table


def _cells(suggestion: ServerSuggestion) -> Cells:
    return {
        "Change": suggestion.words,
        "Cause": suggestion.cause,
        "Gain": suggestion.speedup,
        "Output (tokens/s)": suggestion.figures.output_tokens_per_s,
        "TTFT (ms)": suggestion.figures.ttft_ms,
        "TPOT (ms)": suggestion.figures.tpot_ms,
        "Cache (tokens)": suggestion.figures.cache_tokens,
        "Changes the answers": suggestion.quality,
    }


def _next_step(diagnosis: ServerDiagnosis) -> str:
    if not diagnosis.suggestions:
        start = "" if diagnosis.figures else "No single change makes it start. "
        return f"{start}`podwright serving` tries changes together, and finds the chips."
    if diagnosis.has_traffic and diagnosis.suggestions[0].quality:
        return "Check the answers after a change, or let `podwright serving` find the chips."
    if diagnosis.has_traffic or not diagnosis.figures:
        return "Make the first change, and diagnose it again."
    return "Give your own load as --concurrency or --rate with its lengths, or a --benchmark."


def _understood(diagnosis: ServerDiagnosis) -> Listing:
    table = listing("Understood", "from", left=2)
    for setting in diagnosis.understood:
        table.add_row(
            setting.name.replace("_", " "), setting.words or f"your flag: {setting.value}"
        )
    return table
