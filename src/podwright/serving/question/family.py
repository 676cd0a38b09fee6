"""What a model's family means for the options of `plan_serving`."""

from collections.abc import Iterator

from podwright.base.options import flag
from podwright.model.inputs import kind_of, meaningless
from podwright.model.spec import Lstm, ModelSpec
from podwright.serving.lengths import caches_tokens, has_state, lengths_of, without_prefixes
from podwright.serving.question.options import ServingOptions
from podwright.serving.simulation.server import Server

_OF_WRITING = (
    *("output_tokens", "tpot", "api_output_price", "kv_precision", "draft_tokens", "acceptance"),
    *("draft", "disaggregate", "prefill_chips", "decode_chips", "prefill_tp"),
)


def useless_options(model: ModelSpec) -> dict[str, str]:
    """The options that it has no use for, each with the reason."""
    lengths, found = lengths_of(model), dict[str, str]()
    if why := without_prefixes(model):
        found["prefix_tokens"] = why
    if not caches_tokens(model):
        found["kv_precision"] = "caches no tokens"
    if not lengths.writes:
        found |= dict.fromkeys(_OF_WRITING, "answers in one pass and writes no text")
    if not lengths.reads_text:
        names = ["input_tokens", *["length_spread"] * (not lengths.writes)]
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
        outside_ms = float(server.timer().front_end_s(input_tokens)) * 1e3
        yield (
            f"TTFT is the whole latency. {outside_ms:,.0f} ms of it are the front end of an engine "
            "for decoders, and a leaner server needs less."
        )
    if kind_of(model) == "encoder":
        yield "The head runs once for a request, as for an embedding or a class."
    if lengths.fixed_tokens:
        yield "Decoding and resizing images or sound on the host is not counted, and may limit it."


def _family(model: ModelSpec) -> str | None:
    """None for a decoder with attention, which every engine serves."""
    kind = kind_of(model)
    if any(isinstance(mixer, Lstm) for mixer in model.mixers):
        return "LSTMs"
    if kind == "encoder-decoder" and not lengths_of(model).reads_text:
        return "speech models"
    if kind != "decoder":
        return f"{kind}s"
    return "state-space models" if has_state(model) else "images" if model.images else None
