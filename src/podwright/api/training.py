"""`plan` and `estimate`."""

import os
from typing import TYPE_CHECKING, Annotated, Unpack

from podwright.api.public import (
    SAVED_PLAN,
    Chips,
    Model,
    On,
    Top,
    chip_names,
    public,
)
from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.options import Option, here
from podwright.profile.options import ProfileOption
from podwright.training.options import Data, DataColumns, DataTokenizer, MemoryMargin, TuningOptions

if TYPE_CHECKING:
    from podwright.model.spec import ModelSpec
    from podwright.training.estimate import Estimate
    from podwright.training.search.plans import Search

MAX_PLANS = 100
_ON_OR_ANY = (
    "512xh100, 256xtpu-v5p, tpu-v5p:8x8x8, v5p-128, a TOML file, or local. With any, the cheapest "
    "chip and count are chosen, and a further --on adds a chip."
)


@public()
def plan(
    model: Model,
    on: Annotated[Chips, here(help=_ON_OR_ANY)],
    *,
    deadline: Annotated[
        str | None,
        Option(
            "TIME", "For --tokens, like 30d. It sizes a bare chip or any.", "Deadline", group="Job"
        ),
    ] = None,
    data: Data = None,
    columns: DataColumns = None,
    tokenizer: DataTokenizer = None,
    memory_margin: MemoryMargin = None,
    top: Top = 5,
    profile: ProfileOption = None,
    **options: Unpack[TuningOptions],
) -> "Search":
    """Find the best layouts that the stack can launch. A layout option that is given is pinned.

    Raises `NoPlanError` if none leaves `memory_margin` of a chip's memory free.
    """
    from podwright.base.units import parse_size
    from podwright.engine.measure.local import setting_for
    from podwright.frameworks.stack_choice import job_to_plan
    from podwright.hardware.bare_chip import is_any
    from podwright.model.load import load_model
    from podwright.profile.profile import load_profile
    from podwright.training.question import in_tokens, margin_from, pins_from, tokens_from
    from podwright.training.search.plans import search_plans

    margin, count = margin_from(memory_margin), parse_size(top, "--top", most=MAX_PLANS)
    pins, constants = pins_from(options), load_profile(profile)
    spec = load_model(model)
    places = chip_names(on)
    if not places:
        raise InputError("The cluster is missing. Give it like --on 512xh100.")
    is_open = places[1:] or is_any(places[0]) or deadline is not None
    setting = None if is_open else setting_for(places[0], options, constants.calibration)
    options = with_lengths(options, data, columns, tokenizer, model, spec)
    if setting is None:
        from podwright.campaign.cheapest_plan import cheapest_plans

        return cheapest_plans(
            spec, places, options, deadline, constants, margin=margin, count=count
        )
    cluster, constants = setting
    job, notes = job_to_plan(spec, cluster, options, constants)
    tokens = tokens_from(in_tokens(spec, options))
    return search_plans(
        job, pins, constants, margin=margin, count=count, tokens=tokens, notes=notes
    )


@public()
def estimate(
    model: Model | None = None,
    on: On | None = None,
    *,
    plan: Annotated["Source | Estimate | Search | None", SAVED_PLAN] = None,
    data: Data = None,
    columns: DataColumns = None,
    tokenizer: DataTokenizer = None,
    profile: ProfileOption = None,
    **options: Unpack[TuningOptions],
) -> "Estimate":
    """Price one layout, whether it fits or not.

    An omitted degree is 1, and any other omitted layout option takes the fastest value that fits.
    `plan` is an earlier answer or the path of a saved one, and supplies whatever is not given.
    """
    from podwright.engine.measure.local import saved_setting, setting_for
    from podwright.frameworks.stack_choice import estimate_of
    from podwright.model.load import load_model
    from podwright.profile.profile import load_profile
    from podwright.training.search.plans import saved_plan

    site = load_profile(profile).calibration
    if plan is None:
        if model is None or on is None:
            raise InputError(
                f"The {'model' if model is None else 'cluster'} is missing. "
                "Give MODEL and --on CLUSTER, or a saved --plan."
            )
        spec = load_model(model)
        cluster, constants = setting_for(on, options, site)
        options = with_lengths(options, data, columns, tokenizer, model, spec)
        return estimate_of(spec, cluster, options, constants)
    saved = saved_plan(plan)
    if on is None and options.keys() & {"network", "chips_per_node"}:
        raise InputError("--network and --chips-per-node adjust --on. Give that as well.")
    new_model = None if model is None else load_model(model)
    cluster, constants = (
        saved_setting(saved, site)
        if on is None
        else setting_for(on, options, site or saved.profile)
    )
    if data is not None:
        options = TuningOptions(method=saved.variant or saved.method) | options
    spec = new_model or saved.model
    options = with_lengths(options, data, columns, tokenizer, model or spec.name, spec)
    changed = saved.options(options, new_cluster=on is not None, new_model=new_model)
    return estimate_of(spec, cluster, changed, constants)


def with_lengths(
    options: TuningOptions,
    data: Source | None,
    columns: str | None,
    tokenizer: Source | None,
    model: object,
    spec: "ModelSpec",
) -> TuningOptions:
    """The data set is read once, into its lengths."""
    if data is None:
        if tokenizer is not None:
            raise InputError("--tokenizer counts the tokens of --data. Give that as well.")
        if columns is not None:
            raise InputError("--columns names keys of --data. Give that as well.")
        return options
    if spec.pipeline:
        raise InputError(
            f"--data reads texts, and {spec.name} is a diffusion model. Give --samples, with "
            "--image-size and --frames."
        )
    from podwright.dataset.read import read_lengths
    from podwright.training.data.question import sequences_per_sample

    if "lengths" in options:
        raise InputError("--data and --lengths both give the samples. Give only one.")
    if not isinstance(data, str | os.PathLike):
        raise InputError(f"A {type(data).__name__} is no path. Save the data, or give --lengths.")
    words, paired = spec.decoder.head.vocabulary, sequences_per_sample(options) == 2
    lengths = read_lengths(
        data, model, tokenizer, vocabulary=words, needs_pairs=paired, columns=columns
    )
    return options | {"lengths": lengths}
