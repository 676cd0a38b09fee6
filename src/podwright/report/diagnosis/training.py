"""A diagnosis of a training run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from podwright.base.words import plural
from podwright.diagnosis.diagnosis import Diagnosis, Suggestion
from podwright.diagnosis.verdict import known_anyway
from podwright.frameworks.read.values import Setting
from podwright.report.costing import usd
from podwright.report.diagnosis.shared import TONES, unmodelled, unmodelled_warning, without_verdict
from podwright.report.document import (
    Cells,
    Code,
    Document,
    Listing,
    listing,
    under,
)
from podwright.report.text import (
    count,
    run_time,
    run_time_span,
    seconds,
)
from podwright.report.training.data import data_warnings, epochs_in_words
from podwright.training.estimate import Estimate

_NAMES = {
    "seq_len": "sequence",
    "measured": "measured (s)",
    "zero": "ZeRO stage",
    "narrow_gradients": "16-bit gradients",
    "fused_permute": "fused permutation",
    "fused_route": "fused router",
    "deduplicates_dispatch": "DeepEP dispatch",
}
_NAMED_AS_UNMODELLED = ("lora_targets", "lora_trains")
_ORIGINS = {"file": "file", "flag": "flag", "assumed": "ASSUMED", "derived": "follows"}


def document(diagnosis: Diagnosis) -> Document:
    estimate, changes = diagnosis.estimate, map(_cells, diagnosis.suggestions)
    defaults = under("Defaults", filter(None, [", ".join(_defaults(diagnosis))]))
    shared = without_verdict(diagnosis, diagnosis.framework, _understood(diagnosis), changes)
    if diagnosis.withheld:
        cautions = [each.text for each in diagnosis.findings if each.topic == "caution"]
        return replace(
            shared,
            how_sure=list(known_anyway(diagnosis.withheld)),
            warnings=[*shared.warnings, *cautions],
            details=[*shared.details, [*defaults, *under("Not modelled", unmodelled(diagnosis))]],
        )
    assert estimate
    low_s, high_s = map(seconds, estimate.step_time_s_range)
    assumed = [
        f"{_name(s)} {_value(s)}"
        for s in diagnosis.understood
        if s.origin == "assumed" and s.name not in _NAMED_AS_UNMODELLED
    ]
    return replace(
        shared,
        answer=next(each.text for each in diagnosis.findings if each.topic == "memory"),
        tone=TONES[estimate.fit],
        how_sure=[
            f"A step should take {seconds(estimate.step_time_s)} (80% range {low_s} to {high_s}), "
            f"which is {count(estimate.tokens_per_s)} tokens/s and {estimate.mfu:.1%} MFU.",
            *_whole_job(estimate),
            *(finding.text for finding in diagnosis.findings if finding.topic != "memory"),
        ],
        summary=[_changes(diagnosis.suggestions)] if diagnosis.suggestions else [],
        warnings=[
            *data_warnings(estimate),
            *estimate.warnings,
            *([f"The file does not say, so this assumes {', '.join(assumed)}."] if assumed else []),
            *unmodelled_warning(diagnosis),
        ],
        details=[*shared.details, defaults],
        next_step=_next_step(diagnosis.suggestions, fits=estimate.fits),
    )


def _whole_job(estimate: Estimate) -> Iterator[str]:
    if not (estimate.tokens and estimate.compute_days and estimate.compute_days_range):
        return
    days, amount = estimate.compute_days, f"{count(estimate.tokens)} tokens take"
    if estimate.epochs and estimate.data:
        amount = f"On {plural(estimate.data.samples, 'sample')}, {epochs_in_words(estimate.epochs)}"
    rent = f" and {usd(estimate.cost_usd)} of rent" if estimate.cost_usd else ""
    yield f"{amount} {run_time(days)} ({run_time_span(days, estimate.compute_days_range)}){rent}."


def _gain(suggestion: Suggestion) -> str:
    least = f"{suggestion.least_speedup:.2f} to " if _is_span(suggestion) else ""
    return f"×{least}{suggestion.speedup:.2f}"


def _is_span(suggestion: Suggestion) -> bool:
    return suggestion.speedup - suggestion.least_speedup > 0.01


def _changes(suggestions: Sequence[Suggestion]) -> Listing:
    learning = (
        f"Number {n} changes what is learned: {s.learning}."
        for n, s in enumerate(suggestions, 1)
        if s.learning
    )
    hosts = (
        f"Number {n} needs {s.host_memory_gib:,.0f} GiB of RAM on each node."
        for n, s in enumerate(suggestions, 1)
        if s.host_memory_gib
    )
    spans = ["A gain's high end needs fewer launches to save the host time, which is untested."]
    spans = spans if any(map(_is_span, suggestions)) else []
    headers = "", "Single changes, best first", "for", "step", "speed", "GiB", "fit"
    table = listing(*headers, left=3, legend=" ".join([*spans, *hosts, *learning]))
    for place, suggestion in enumerate(suggestions, 1):
        table.add_row(
            str(place),
            Code(suggestion.words),
            suggestion.purpose,
            seconds(suggestion.step_time_s),
            _gain(suggestion),
            f"{suggestion.peak_memory_gib:,.1f}",
            suggestion.fit,
        )
    return table


def _cells(suggestion: Suggestion) -> Cells:
    return {
        "Change": suggestion.words,
        "For": suggestion.purpose,
        "Step (s)": suggestion.step_time_s,
        "Speed-up": suggestion.speedup,
        "Memory (GiB)": suggestion.peak_memory_gib,
        "Fit": suggestion.fit,
        "Changes what is learned": suggestion.learning,
    }


def _next_step(suggestions: Sequence[Suggestion], *, fits: bool) -> str:
    if not fits and all(suggestion.fit == "over" for suggestion in suggestions):
        return "No single change makes it fit. `podwright plan` combines them, or finds the chips."
    if not suggestions:
        return "No single change gains 3%. `podwright plan` tries them together."
    return "Make the first change, and diagnose the file again."


def _understood(diagnosis: Diagnosis) -> Listing:
    table = listing("Understood", "", "from", "", left=4)
    for setting in diagnosis.understood:
        if setting.origin in _ORIGINS and (setting.words or setting.origin == "flag"):
            cells = _name(setting), _value(setting), _ORIGINS[setting.origin], setting.words
            table.add_row(*cells, style="bold" if setting.origin == "assumed" else None)
    return table


def _defaults(diagnosis: Diagnosis) -> Iterator[str]:
    for setting in diagnosis.understood:
        if setting.origin == "default":
            yield f"{_name(setting)} {_value(setting)}"


def _name(setting: Setting) -> str:
    return _NAMES.get(setting.name, setting.name.replace("_", " "))


def _value(setting: Setting) -> str:
    if isinstance(setting.value, bool):
        return "on" if setting.value else "off"
    return f"{setting.value:g}" if isinstance(setting.value, float) else str(setting.value)
