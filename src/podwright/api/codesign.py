"""`codesign`: one entry for Transformers and for recommenders."""

from typing import Any, Unpack

from podwright.base.errors import InputError, suggestion, unknown
from podwright.base.files import Source
from podwright.base.options import flag, stated
from podwright.base.paths import existing_path
from podwright.model.load import is_preset
from podwright.recommender.load import is_recommender, preset_names
from podwright.studies.codesign.balance_result import RecommenderCodesign, codesign_recommender
from podwright.studies.codesign.transformer_result import TransformerCodesign, codesign_transformer
from podwright.training.options import Options, given

_SHARED = ("batch", "chips_per_node", "network")


def codesign(
    model: Source,
    on: Source,
    *,
    top: int = 5,
    memory_margin: float | str | None = None,
    profile: Source | None = None,
    out: Source | None = None,
    embeddings: str | None = None,
    skew: float | None = None,
    **options: Unpack[Options],
) -> TransformerCodesign | RecommenderCodesign:
    """Search a model's shape together with the slice, at the same size. What is given is pinned.

    A Transformer takes the options of `plan`, and `out` for a TOML spec of the best shape. A
    recommender takes `batch`, `embeddings`, `skew` and the cluster's options.
    """
    own = {"memory_margin": memory_margin, "profile": profile, "out": out}
    dense, sparse = (
        stated({**own, **given(options)}),
        stated({"embeddings": embeddings, "skew": skew}),
    )
    if not is_recommender(model):
        _refuse_misspelt_recommender(model)
        _refuse(sparse, "a Transformer")
        return codesign_transformer(model, on, top=top, **dense)
    shared = {name: dense.pop(name) for name in _SHARED if name in dense}
    _refuse(dense, "a recommender")
    if "batch" not in shared:
        raise InputError("The batch is missing. Give its samples like --batch 65536.")
    return codesign_recommender(model, on, top=top, **shared, **sparse)


def _refuse_misspelt_recommender(model: Source) -> None:
    """Left to the Transformers' loader, it would be answered with their presets alone."""
    if not isinstance(model, str) or "/" in model or is_preset(model) or existing_path(model):
        return
    if suggestion(model, preset_names()):
        raise unknown("recommender", model, preset_names())


def _refuse(options: dict[str, Any], kind: str) -> None:
    for name in options:
        raise InputError(f"{flag(name)} means nothing for {kind}. Leave it out.")
