"""What the diagnoses of training, of a server and of reinforcement learning say alike."""

from collections.abc import Iterable

from podwright.diagnosis.verdict import NO_VERDICT, Diagnosed, why_withheld
from podwright.report.document import Cells, Document, Listing, Tone, table_of
from podwright.training.trust import Fit

TONES: dict[Fit, Tone] = {"safe": "plain", "tight": "doubtful", "over": "bad"}


def without_verdict(
    found: Diagnosed, program: str, understood: Listing, changes: Iterable[Cells]
) -> Document:
    """Where there is a verdict, it replaces the answer, the tone and the warnings."""
    rows = list(changes)
    return Document(
        title=f"A diagnosis of {found.file}",
        question=f"{program} with {found.model} on {found.cluster}",
        answer=NO_VERDICT,
        tone="doubtful",
        warnings=why_withheld(found.withheld) if found.withheld else [],
        details=[understood],
        table=lambda: table_of("Single changes, best first", rows),
        summary_has_table=True,
        notes=found.notes,
    )


def unmodelled(found: Diagnosed) -> list[str]:
    """But for the reasons why a verdict is withheld."""
    reasons = found.withheld.reasons if found.withheld else ()
    return [text for text in found.unmodelled if text not in reasons]


def unmodelled_warning(found: Diagnosed) -> list[str]:
    return [f"Not modelled: {'; '.join(texts)}."] if (texts := unmodelled(found)) else []
