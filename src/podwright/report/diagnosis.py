"""A diagnosis on one terminal screen."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from podwright.api.diagnosis import Diagnosis, Suggestion
from podwright.frameworks.read.values import Setting
from podwright.report.text import count, labelled, listing, printable, seconds, under

_FIT_STYLES = {"safe": "green", "tight": "yellow", "over": "red"}
_EDIT_COLUMNS = 58
_NAMES = {
    "seq_len": "sequence",
    "measured": "measured (s)",
    "zero": "ZeRO stage",
    "narrow_gradients": "16-bit gradients",
    "fused_permute": "fused permutation",
    "fused_route": "fused router",
    "deduplicates_dispatch": "DeepEP dispatch",
}
_ORIGINS = {"file": "file", "flag": "flag", "assumed": "ASSUMED", "derived": "follows"}


def diagnosis_report(diagnosis: Diagnosis) -> Group:
    estimate = diagnosis.estimate
    if estimate is None:
        return _without_verdict(diagnosis)
    low_s, high_s = map(seconds, estimate.step_time_s_range)
    speed = Text.assemble(
        (f"{seconds(estimate.step_time_s)} a step", "bold"),
        f" (80% range {low_s} to {high_s}) · {count(estimate.tokens_per_s)} tokens/s"
        f" · {estimate.mfu:.1%} MFU",
    )
    run = f"{diagnosis.framework} · {estimate.model}, {count(estimate.parameters)} parameters"
    found = [(f"Finding {n}", finding.text) for n, finding in enumerate(diagnosis.findings, 1)]
    defaults = ", ".join(_defaults(diagnosis))
    sections = {
        "Defaults": [defaults] if defaults else [],
        "Not modelled": diagnosis.unmodelled,
        "Beware": estimate.warnings,
        "Notes": diagnosis.notes,
    }
    return Group(
        labelled(
            [
                ("Run", f"{run} · {estimate.cluster}"),
                ("Expected", speed),
                *found,
            ]
        ),
        "",
        *_changes(diagnosis.suggestions, fits=estimate.fits),
        "",
        _understood(diagnosis),
        "",
        labelled([row for name, lines in sections.items() for row in under(name, lines)]),
    )


def _without_verdict(diagnosis: Diagnosis) -> Group:
    verdict, *rest = (finding.text for finding in diagnosis.findings)
    reasons = diagnosis.withheld.reasons if diagnosis.withheld else ()
    run = f"{diagnosis.framework} · {diagnosis.model} · {diagnosis.cluster}"
    answer: list[tuple[str, Text | str]] = [("Run", run), ("Answer", Text(verdict, "bold"))]
    answer += [*under("Why", rest[: len(reasons)]), *under("Known", rest[len(reasons) :])]
    others = [text for text in diagnosis.unmodelled if text not in reasons]
    more = [*under("Not modelled", others), *under("Notes", diagnosis.notes)]
    return Group(labelled(answer), "", _understood(diagnosis), "", labelled(more))


def _changes(suggestions: Sequence[Suggestion], *, fits: bool) -> Iterator[RenderableType]:
    if suggestions:
        table = listing(
            "", "Single changes, best first", "for", "step", "speed", "GiB", "fit", left=3
        )
        for column in table.columns[2:]:
            column.no_wrap = True
        for place, suggestion in enumerate(suggestions, 1):
            table.add_row(
                str(place),
                _edit(suggestion),
                suggestion.purpose,
                seconds(suggestion.step_time_s),
                f"×{suggestion.speedup:.2f}",
                f"{suggestion.peak_memory_gib:,.1f}",
                Text(suggestion.fit, _FIT_STYLES[suggestion.fit]),
            )
        yield table
    if not fits and all(suggestion.fit == "over" for suggestion in suggestions):
        yield "No single change makes it fit. `podwright plan` combines them, or finds the chips."
    elif not suggestions:
        yield "No single change gains 3%. `podwright plan` tries them together."


def _edit(suggestion: Suggestion) -> Text:
    learning = f"\nchanges what is learned: {suggestion.learning}" if suggestion.learning else ""
    words = printable(suggestion.words)
    if len(words) > _EDIT_COLUMNS:  # so that no line ends between a flag and its value
        words = words.replace(" --", "\n--")
    return Text.assemble((words, "cyan"), (learning, "dim"))


def _understood(diagnosis: Diagnosis) -> Table:
    table = listing("Understood", "", "from", "", left=4)
    for column in table.columns[:3]:
        column.no_wrap = True
    table.columns[1].max_width = 30
    for setting in diagnosis.understood:
        if setting.origin in _ORIGINS and (setting.words or setting.origin == "flag"):
            style = "yellow" if setting.origin == "assumed" else None
            cells = _name(setting), _value(setting), _ORIGINS[setting.origin], setting.words
            table.add_row(*map(printable, cells), style=style)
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
