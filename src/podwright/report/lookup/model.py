"""A model's shape and counts."""

from collections.abc import Iterator

from podwright.base.words import plural
from podwright.model.pipeline import output_in_words
from podwright.model.summary import ModelSummary, PipelineSummary
from podwright.report.document import (
    Document,
    Row,
    table_of,
)
from podwright.report.text import (
    count,
    size_in_words,
)


def document(model: ModelSummary) -> Document:
    kind = "vision-language model" if model.images else model.kind
    size = size_in_words(model.parameters, model.active_parameters)
    rows = [
        ("Parameters", f"{model.parameters:,}"),
        ("Active", f"{model.active_parameters:,}"),
        *_memory(model),
        *_inputs(model),
        *_towers(model),
        *_ends(model),
        *_prediction(model),
    ]
    if model.pipeline:
        rows = [*_pipeline(model, model.pipeline)]
    return Document(
        title=model.name,
        question=f"{model.name}, of the family {model.family}",
        answer=f"{model.name} is {'an' if kind[0] == 'e' else 'a'} {kind} of {size}.",
        summary=[rows],
        notes=model.notes,
        next_step="`podwright plan` trains it, and `podwright serving` serves it.",
        table=lambda: table_of(
            "Its layers",
            ({"Kind": mixer, "Layers": layers} for mixer, layers in model.mixers.items()),
        ),
    )


def _pipeline(model: ModelSummary, pipeline: PipelineSummary) -> Iterator[Row]:
    each = " in each of two, which take turns" if pipeline.denoisers > 1 else ""
    yield "Denoiser", f"{model.active_parameters:,} parameters{each}"
    yield from _towers(model)
    for place, part in enumerate(pipeline.encoders):
        yield "" if place else "Encoders", f"{part.name}, {part.parameters:,} parameters"
    yield "VAE", f"{pipeline.vae.name}, {pipeline.vae.parameters:,} parameters"
    yield "In all", f"{pipeline.parameters:,} parameters"
    assert model.spec.pipeline
    text = f", and {pipeline.text_tokens:,} of text" if pipeline.text_tokens else ""
    output = output_in_words(model.spec.pipeline, 1)
    yield "Output", f"{output}, as {model.input_positions:,} tokens{text}"
    passes = "two passes" if pipeline.guidance == "cfg" else "one pass"
    steps = f"{plural(pipeline.steps, 'step')} of {passes}"
    one, decoding = (f"{each / 1e12:,.1f}" for each in (pipeline.pass_flops, pipeline.vae.flops))
    yield "Work", f"{steps}, {one} TFLOP a pass, and {decoding} TFLOP to decode"


def _memory(model: ModelSummary) -> Iterator[Row]:
    cache, source = model.kv_bytes_per_token, model.kv_bytes_per_source_token
    read = f" written and {source:,} a position read" if source else ""
    yield "Cache", f"{cache:,} bytes a token{read}, at 16 bits" if cache else "none"
    if model.state_bytes:
        yield "State", f"{model.state_bytes:,} bytes a sequence, of any length"


def _inputs(model: ModelSummary) -> Iterator[Row]:
    size = f"{model.image_side_pixels} × {model.image_side_pixels} pixels"
    if model.images:
        yield "Images", f"{model.images:,} of {size}, adding {model.image_tokens:,} tokens"
    elif model.input_positions:
        what = f"an image of {size}" if model.image_side_pixels else "a clip of sound"
        yield "Input", f"{what}, as {model.input_positions:,} positions"


def _towers(model: ModelSummary) -> Iterator[Row]:
    pair = ("Vision", "Language") if model.images else ("Encoder", "Decoder")
    labels = pair if model.towers[1:] else ("Shape",)
    for label, tower in zip(labels, model.towers, strict=True):
        shape = f"{tower.layers} layers of width {tower.width:,}"
        if label == "Vision":
            shape += f", {tower.positions:,} positions an image"
        if label == labels[-1] and model.context_length:
            shape += f", context of {model.context_length:,}"
        yield label, shape
        yield from (("", f"{layers} × {mixer}") for mixer, layers in tower.mixers.items())


def _ends(model: ModelSummary) -> Iterator[Row]:
    if model.vocabulary:
        head = f"{'tied' if model.tied_head else 'untied'} head" if model.outputs else "no head"
        yield "Vocabulary", f"{model.vocabulary:,}, {head}"
    else:
        yield "Head", f"{model.outputs:,} classes" if model.outputs else "none: it gives features"


def _prediction(model: ModelSummary) -> Iterator[Row]:
    if model.prediction_layers:
        yield (
            "Also",
            (
                f"{plural(model.prediction_layers, 'layer')} of multi-token prediction, with "
                f"another "
                f"{count(model.prediction_parameters)} parameters, for --mtp and --draft-tokens"
            ),
        )
