"""The options of `plan_serving`, as users type them."""

import math
import re
from collections.abc import Mapping
from typing import Any, cast

from podwright.base.errors import InputError, quoted, unknown
from podwright.base.files import Source
from podwright.base.options import Size, flag
from podwright.base.units import (
    SECONDS_IN,
    number_in,
    parse_duration_s,
    parse_number,
    parse_share,
    parse_size,
)
from podwright.economics.options import CostOptions
from podwright.model.inputs import kind_of, with_inputs
from podwright.model.load import load_model
from podwright.model.spec import ModelSpec
from podwright.profile.profile import Profile
from podwright.profile.serving import ServingStack, find_serving_stack
from podwright.serving.replica import MAX_DRAFT_TOKENS, Speculation
from podwright.serving.search.space import DEFAULT_STACK, Pins, Setup
from podwright.serving.traffic import Targets

DEFAULT_HEADROOM = 0.2
MAX_DEGREE = 1024
MAX_BATCH = 2**15
MAX_BATCH_TOKENS = 2**20
RATES_PER_S = 1e-6, 1e6

_PADDING_SHARE = 0.01  # by which the tables of one tokenizer differ
_RATE = re.compile(rf"([^/]*?) ?(?:rps|(?:req|requests)? ?(?:/|per) ?({'|'.join(SECONDS_IN)}))?")


class ServingOptions(CostOptions, total=False):
    rate: float | str  # requests a second, or 600/min
    concurrency: Size
    trace: Source
    time_unit: str  # of its bare numbers
    requests: Size
    deadline: str
    input_tokens: Size
    output_tokens: Size
    images: Size
    image_size: Size
    length_spread: float | str
    prefix_tokens: Size
    seed: int
    ttft: str
    tpot: str
    percentile: float | str
    headroom: float | str
    precision: str
    kv_precision: str
    stack: str
    gpu_memory_utilization: float | str
    draft_tokens: int
    acceptance: float | str
    draft: Source
    tp: int
    pp: int
    ep: int
    max_batch: Size
    max_batch_tokens: Size
    disaggregate: bool
    prefill_chips: int
    decode_chips: int
    prefill_tp: int
    chips_per_node: int
    network: float | str
    memory: float | str  # GiB
    busy_hours: float | str
    private: bool
    api_input_price: float | str
    api_output_price: float | str


def given(options: Mapping[str, Any]) -> ServingOptions:
    """The options that have a value. A misspelt one is an error."""
    for name in options.keys() - ServingOptions.__annotations__.keys():
        raise unknown("option", name, ServingOptions.__annotations__, "See docs/serving.md.")
    kept = {k: v for k, v in options.items() if v is not None and v not in ([], ())}
    return cast(ServingOptions, kept)


def size_of(options: Mapping[str, Any], name: str, most: int, *, binary: bool = True) -> int | None:
    if name not in options:
        return None
    return parse_size(options[name], flag(name), most=most, binary=binary)


def read_rate(value: float | str) -> float:
    match = _RATE.fullmatch(str(value).strip().lower())
    rate = number_in(match[1]) / SECONDS_IN[match[2] or "s"] if match else math.nan
    if not RATES_PER_S[0] <= rate <= RATES_PER_S[1]:
        raise InputError(
            f"--rate {quoted(value)} is not a rate of requests above 0 and up to a million a "
            "second. Write it like 20, 20/s, 600/min or 5000/h."
        )
    return rate


def targets_from(options: Mapping[str, Any]) -> Targets:
    ttft_s, tpot_s = (
        parse_duration_s(options[name], flag(name), least_s=1e-6, most_days=1)
        if name in options
        else None
        for name in ("ttft", "tpot")
    )
    typed = str(options.get("percentile", 90)).strip().lower().removeprefix("p").removesuffix("%")
    percentile = parse_number(typed, "--percentile", 50, 99.9, "90 or 99")
    return Targets(ttft_s=ttft_s, tpot_s=tpot_s, percentile=percentile)


def headroom_from(options: ServingOptions) -> float:
    value = options.get("headroom", DEFAULT_HEADROOM)
    return parse_share(value, "--headroom", "20% or 0.2", most=4)


def pins_from(options: ServingOptions) -> Pins:
    return Pins(
        tp=size_of(options, "tp", MAX_DEGREE),
        pp=size_of(options, "pp", MAX_DEGREE),
        ep=size_of(options, "ep", MAX_DEGREE),
        max_batch=size_of(options, "max_batch", MAX_BATCH),
        max_batch_tokens=size_of(options, "max_batch_tokens", MAX_BATCH_TOKENS),
    )


def setup_from(
    model: ModelSpec,
    options: ServingOptions,
    profile: Profile,
    stack: ServingStack | None = None,
    draft: ModelSpec | None = None,
) -> Setup:
    """A saved plan's `stack` and `draft` stand unless the options name others."""
    if "stack" in options or stack is None:
        stack = find_serving_stack(str(options.get("stack", DEFAULT_STACK)))
    model = with_inputs(model, images=options.get("images"), image_size=options.get("image_size"))
    utilization = None
    if "gpu_memory_utilization" in options:
        what = "--gpu-memory-utilization"
        utilization = parse_share(options["gpu_memory_utilization"], what, "90% or 0.9", most=1)
        if not utilization:
            raise InputError(f"{what} 0 leaves no memory. Write 90% or 0.9.")
    return Setup(
        model=model,
        stack=stack,
        profile=profile,
        precision=options.get("precision"),
        kv_precision=options.get("kv_precision"),
        memory_utilization=utilization,
        speculation=_speculation(model, options, draft),
    )


def _speculation(
    model: ModelSpec, options: ServingOptions, draft: ModelSpec | None
) -> Speculation | None:
    if not options.keys() & {"draft_tokens", "acceptance", "draft"}:
        return None
    tokens = size_of(options, "draft_tokens", MAX_DRAFT_TOKENS)
    if tokens is None or "acceptance" not in options:
        raise InputError(
            "Speculative decoding needs the draft's length and how often a token is accepted. "
            "Give both, like --draft-tokens 3 --acceptance 0.7."
        )
    draft = load_model(options["draft"]) if "draft" in options else draft
    if draft:
        _check_draft(model, draft)
    return Speculation(
        tokens=tokens,
        acceptance=parse_share(options["acceptance"], "--acceptance", "70% or 0.7", most=1),
        draft=draft,
    )


def _check_draft(model: ModelSpec, draft: ModelSpec) -> None:
    if kind_of(draft) != "decoder":
        raise InputError(
            f"--draft {draft.name} is no decoder. Name a small one of the same family."
        )
    ours, theirs = (each.decoder.head.vocabulary for each in (model, draft))
    if not math.isclose(ours, theirs, rel_tol=_PADDING_SHARE):
        raise InputError(
            f"--draft {draft.name} has a vocabulary of {theirs:,} and {model.name} of {ours:,}, "
            "so it cannot propose its tokens. Name a small model with the same tokenizer."
        )
