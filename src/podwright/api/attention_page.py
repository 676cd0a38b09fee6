"""The page of `attention`. A result saves itself, so this lies below the reports."""

import base64
import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from podwright.base.errors import InputError, quoted
from podwright.base.files import Source, write_whole

if TYPE_CHECKING:
    from podwright.api.attention_result import AttentionWeights

_WHOLE = 2**16 - 1  # a weight of 1, in the page's 16 bits


def page_path(path: Source) -> Path:
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"--out is {quoted(os.fspath(path))}, and it takes a web page. Give a name that ends "
            "in .html, or --json for the numbers."
        )
    return Path(path)


def write_page(found: "AttentionWeights", path: Source) -> None:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    focus = found.focus
    opening = focus.sharpest or focus.attends_to[0]
    maps = [
        {
            "kind": each.kind,
            "queries": each.queries,
            "keys": each.keys,
            "layers": each.weights.shape[0],
            "heads": each.weights.shape[1],
            "weights": _packed(each.weights),
        }
        for each in found.maps
    ]
    start = {
        "kind": focus.kind,
        "query": focus.position,
        "layer": opening.peak_layer,
        "head": opening.peak_head,
    }
    templates = Environment(
        loader=PackageLoader("podwright.api"), autoescape=True, undefined=StrictUndefined
    )
    data = {"maps": maps, "whole": _WHOLE, "start": start}
    page = templates.get_template("attention.html").render(found=found, data=data)
    write_whole(page_path(path), page)


def _packed(weights: NDArray[np.float32]) -> str:
    """Rounded up, so that a faint weight stays apart from a masked one."""
    return base64.b64encode(np.ceil(weights.clip(0, 1) * _WHOLE).astype("<u2").tobytes()).decode()
