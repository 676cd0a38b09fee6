"""What a model's family means for the options of `plan_serving`."""

from collections.abc import Iterator
from dataclasses import replace

from podwright.base.errors import one_of
from podwright.base.options import flag
from podwright.model.inputs import meaningless
from podwright.model.spec import Head, Lstm, ModelSpec
from podwright.serving.cost.step import MEDIA_CORES
from podwright.serving.lengths import (
    caches_tokens,
    has_state,
    is_embedder,
    lengths_of,
    without_prefixes,
)
from podwright.serving.options import ServingOptions
from podwright.serving.simulation.server import Server

_OF_WRITING = (
    *("output_tokens", "tpot", "api_output_price", "kv_precision", "draft_tokens", "acceptance"),
    *("draft", "disaggregate", "prefill_chips", "decode_chips", "prefill_tp"),
)
_OF_PREFIXES = ("prefix_tokens", "sessions", "turns", "routing", "kv_offload", "api_cached_price")


def for_task(model: ModelSpec, typed: ServingOptions) -> ModelSpec:
    """An embedder is a decoder without its table of logits, which reads each input in one pass."""
    if "task" not in typed:
        return model
    if one_of("--task", typed["task"], ("generate", "embed")) == "generate":
        if not lengths_of(model).writes:
            raise meaningless(model, "--task generate", "answers in one pass and writes no text")
        return model
    if lengths_of(model).writes and model.kind != "decoder":
        raise meaningless(model, "--task embed", "is no decoder")
    if model.kind != "decoder":
        return model
    tower = replace(model.decoder, head=Head(vocabulary=0, norm=model.decoder.head.norm))
    return replace(model, towers=(tower,), vision=None, images=0, declared_kind="encoder")


def useless_options(model: ModelSpec) -> dict[str, str]:
    """The options that it has no use for, each with the reason."""
    lengths, found = lengths_of(model), dict[str, str]()
    if why := without_prefixes(model):
        found |= dict.fromkeys(_OF_PREFIXES, why)
    if not caches_tokens(model):
        found |= dict.fromkeys(("kv_precision", "cache_tokens"), "caches no tokens")
    if not lengths.writes:
        found |= dict.fromkeys(_OF_WRITING, "answers in one pass and writes no text")
    if not lengths.reads_text:
        names = ["input_tokens", *(["length_spread", "lengths"] if not lengths.writes else [])]
        found |= dict.fromkeys(names, f"reads inputs of {lengths.fixed_tokens:,} positions")
    return found


def check_options(model: ModelSpec, typed: ServingOptions) -> None:
    for name, why in useless_options(model).items():
        if typed.get(name, False) is not False:
            raise meaningless(model, flag(name), why)


def family_notes(server: Server, input_tokens: int) -> Iterator[str]:
    model, stack = server.replica.model, server.replica.stack
    lengths = lengths_of(model)
    if (family := _family(model)) and family not in stack.also_serves:
        yield (
            f"{stack} may not serve {family}: check its list of models. Its scheduler and its "
            "overheads stand in for those of the server that you use."
        )
    if not lengths.writes:
        timer = server.timer()
        outside_ms = float(timer.front_end_s(input_tokens) - timer.media_s) * 1e3
        yield (
            f"TTFT is the whole latency. {outside_ms:,.0f} ms of it are the front end of an engine "
            "for decoders, and a leaner server needs less."
        )
    if is_embedder(model):
        yield f"As an embedder, {model.name} reads each input whole, and has no table of logits."
    elif model.kind == "encoder":
        yield "The head runs once for a request, as for an embedding or a class."
    if lengths.fixed_tokens:
        timer = server.timer()
        yield (
            f"Decoding a request's images or sound is taken to need {timer.media_s * 1e3:,.0f} ms "
            f"of a core, with {MEDIA_CORES} cores for each chip. Large files need more."
        )


def _family(model: ModelSpec) -> str | None:
    """None for a decoder with attention, which every engine serves."""
    kind = model.kind
    if any(isinstance(mixer, Lstm) for mixer in model.mixers):
        return "LSTMs"
    if kind == "encoder-decoder" and not lengths_of(model).reads_text:
        return "speech models"
    if kind != "decoder":
        return f"{kind}s"
    return "state-space models" if has_state(model) else "images" if model.images else None
