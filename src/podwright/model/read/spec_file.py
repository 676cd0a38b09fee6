"""A whole `ModelSpec` as TOML, which `model --out` writes. Each distinct block stands once."""

from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

from podwright.base.errors import InputError, quoted
from podwright.base.files import unversioned, versioned
from podwright.base.records import from_data
from podwright.model.spec import MAX_LAYERS, Block, ModelSpec

KIND, VERSION = "model", 1
_HEADER = """# A model for Podwright. Correct what is wrong, and give this file as MODEL.
# A list of `blocks` names one of the [blocks] for each layer. See docs/reference/models.md.
"""


def spec_text(model: ModelSpec) -> str:
    import tomli_w

    blocks: dict[Block, str] = {}

    def plain(value: Any, *, named: bool = True) -> Any:
        if isinstance(value, Block) and named:
            return blocks.setdefault(value, f"block-{len(blocks) + 1}")
        if isinstance(value, tuple):
            return list(map(plain, value))
        if not is_dataclass(value):
            return value
        stated = ((field, getattr(value, field.name)) for field in fields(value))
        return {
            f.name: plain(each)
            for f, each in stated
            if f.name == "kind" or f.default is MISSING or each != f.default
        }

    body = plain(model)
    body["blocks"] = {name: plain(block, named=False) for block, name in blocks.items()}
    return _HEADER + tomli_w.dumps(versioned(KIND, VERSION, body))


def read_whole_spec(content: dict[str, Any], origin: str) -> ModelSpec:
    body = unversioned(KIND, VERSION, content, origin)
    blocks = body.pop("blocks", {})

    def named(names: Any) -> Any:
        if not isinstance(names, list) or len(names) > MAX_LAYERS:
            raise InputError(
                f"{origin}: blocks is {quoted(names)}. Give up to {MAX_LAYERS:,} names."
            )
        for name in names:
            if not (isinstance(name, str) and isinstance(blocks, dict) and name in blocks):
                raise InputError(
                    f"{origin}: there is no [blocks] table for {quoted(name)}. Add it."
                )
        return [blocks[name] for name in names]

    def filled(tower: Any) -> Any:
        return (
            {**tower, "blocks": named(tower.get("blocks"))} if isinstance(tower, Mapping) else tower
        )

    if isinstance(body.get("towers"), list):
        body["towers"] = list(map(filled, body["towers"]))
    if "vision" in body:
        body["vision"] = filled(body["vision"])
    match body.get("pipeline"):
        case {"encoders": list(encoders)}:
            for encoder in (each for each in encoders if isinstance(each, dict)):
                encoder["tower"] = filled(encoder.get("tower"))
    body["prediction_layers"] = named(body.get("prediction_layers", []))
    return from_data(ModelSpec, body, origin)
