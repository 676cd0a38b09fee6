"""Which token the summary of `attention` follows, and where that token looks."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from podwright.engine.inference.attention_result import Attended, AttentionMap, Focus

if TYPE_CHECKING:
    from podwright.engine.text.labels import Labelled

_PRONOUNS = "it|its|itself|he|him|his|himself|she|her|hers|herself|they|them|their|themselves"


def word_position(text: str, tokens: Sequence["Labelled"], word: str) -> int | None:
    """Of its last use: a whole word if there is one, since not every script has spaces."""
    pattern = re.escape(word.strip())
    whole = _last(text, tokens, rf"(?<!\w){pattern}(?!\w)")
    return _last(text, tokens, pattern) if whole is None else whole


def usual_position(text: str, tokens: Sequence["Labelled"]) -> int:
    """The last English pronoun, or else the last word, or else the last token."""
    found = (_last(text, tokens, pattern) for pattern in (rf"\b(?:{_PRONOUNS})\b", r"\w+"))
    return next((position for position in found if position is not None), len(tokens) - 1)


def focus_on(found: AttentionMap, position: int, keys: Sequence["Labelled"]) -> Focus:
    weights_LHK = found.weights[:, :, position]
    layers, heads, _ = weights_LHK.shape
    attended = []
    for key, weights_LH in enumerate(np.moveaxis(weights_LHK, 2, 0)):
        layer, head = divmod(int(weights_LH.argmax()), heads)
        attended.append(
            Attended(
                token=keys[key].label,
                position=key,
                mean_weight=float(weights_LH.mean()),
                peak_weight=float(weights_LH.max()),
                peak_layer=layer,
                peak_head=head,
            )
        )
    seen = sorted((each for each in attended if each.peak_weight), key=lambda a: -a.mean_weight)
    # Some head always rests on the first token, and some on a neighbour, whatever the words are.
    dull = () if found.kind == "cross" else (0, position - 1, position, position + 1)
    words = [
        each
        for each in seen
        if each.position not in dull and keys[each.position].covers and re.search(r"\w", each.token)
    ]
    return Focus(
        kind=found.kind,
        token=found.queries[position],
        position=position,
        heads=layers * heads,
        attends_to=tuple(seen),
        sharpest=max(words, key=lambda each: each.peak_weight, default=None),
    )


def _last(text: str, tokens: Sequence["Labelled"], pattern: str) -> int | None:
    """A word's last token is the one that has seen all of it."""
    ends = [match.end() - 1 for match in re.finditer(pattern, text, re.IGNORECASE)]
    covering = (n for n, token in enumerate(tokens) if ends and ends[-1] in token.covers)
    return max(covering, default=None)
