"""`AttentionWeights`: what each head of a model looks at in one text."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from podwright.api.attention_page import write_page
from podwright.base.files import Source

Kind = Literal["self", "encoder", "decoder", "cross"]


@dataclass(frozen=True, kw_only=True, eq=False)
class AttentionMap:
    """A decoder or an encoder has `self`. An encoder-decoder has the other three kinds."""

    kind: Kind
    queries: tuple[str, ...]  # the tokens that look, labelled for reading
    keys: tuple[str, ...]
    query_ids: tuple[int, ...]
    key_ids: tuple[int, ...]
    weights: NDArray[np.float32]  # by layer, head, query and key; a query's add up to 1


@dataclass(frozen=True, kw_only=True)
class Attended:
    """What the followed token gives one key. Layers, heads and positions count from 0."""

    token: str
    position: int
    mean_weight: float  # over all layers and heads
    peak_weight: float
    peak_layer: int
    peak_head: int


@dataclass(frozen=True, kw_only=True)
class Focus:
    """The token that the summary follows."""

    kind: Kind
    token: str
    position: int
    heads: int  # in all layers
    attends_to: tuple[Attended, ...]  # by mean weight, without the keys that it cannot see
    sharpest: Attended | None  # the highest peak on a word that is neither first nor next to it


@dataclass(frozen=True, kw_only=True, eq=False)
class AttentionWeights:
    model: str
    text: str
    target: str | None
    maps: tuple[AttentionMap, ...]
    focus: Focus

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints. The weights have seven decimals, as fp32 does near 1."""
        maps = [
            vars(each) | {"weights": each.weights.astype(float).round(7).tolist()}
            for each in self.maps
        ]
        return vars(self) | {"maps": maps, "focus": asdict(self.focus)}

    def save(self, path: Source) -> None:
        """Write one HTML page, which needs no network."""
        write_page(self, path)
