"""`ModelSummary`: a model's shape and exact counts."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from podwright.base.errors import InputError
from podwright.base.files import Source, write_whole
from podwright.base.results import Result
from podwright.model import counts
from podwright.model.inputs import fixed_length, image_side, predicting
from podwright.model.pipeline import (
    convolution_flops,
    encoder_model,
    encoder_parameters,
    pipeline_parameters,
    vae_parameters,
)
from podwright.model.spec import (
    AnyAttention,
    Attention,
    CompressedAttention,
    Convolutions,
    Experts,
    LatentAttention,
    LinearAttention,
    Lstm,
    Mixer,
    Mlp,
    ModelSpec,
    Pipeline,
    ShortConvolution,
    StateSpace,
    Tower,
)
from podwright.model.towers import image_tokens

_ATTENTION = {
    "past": "attention",
    "all": "two-way attention",
    "source": "cross-attention",
    "joint": "joint attention of two streams",
}
_TOKENS = {"own": "", "text": ", on the text", "both": ", on latents and text"}


@dataclass(frozen=True, kw_only=True)
class TowerSummary:
    layers: int
    width: int  # of a convolutional network, its last stage's
    positions: int | None  # where an image's or a clip's size fixes them
    mixers: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class PartSummary:
    name: str
    parameters: int
    flops: float  # for one prompt, or to decode one output


@dataclass(frozen=True, kw_only=True)
class PipelineSummary:
    """Of a diffusion model, for one output."""

    name: str  # of diffusers' class
    parameters: int  # of all its parts
    denoisers: int
    width_pixels: int
    height_pixels: int
    frames: int
    text_tokens: int
    steps: int
    guidance: str
    pass_flops: float  # of the denoiser
    encoders: list[PartSummary]
    vae: PartSummary


@dataclass(frozen=True, kw_only=True)
class ModelSummary(Result, shown_by="lookup.model"):
    name: str
    family: str
    parameters: int
    active_parameters: int
    kv_bytes_per_token: int | None  # at 16 bits, in a short context
    layers: int
    width: int
    vocabulary: int
    tied_head: bool
    context_length: int | None
    mixers: dict[str, int]  # each kind of attention or MLP in words, and in how many layers
    notes: list[str]
    kind: str  # decoder, encoder, encoder-decoder, vision model or diffusion model
    state_bytes: int | None  # that recurrent layers keep for a sequence of any length
    input_positions: int | None  # where an image's or a clip's size fixes them
    image_tokens: int | None  # that the images add to a sequence
    images: int | None
    image_side_pixels: int | None
    kv_bytes_per_source_token: int | None  # that cross-attention caches, at 16 bits
    outputs: int  # of the head: tokens or classes, and 0 where it gives features
    towers: list[TowerSummary]  # an encoder or a vision tower comes first
    derived: bool  # from its tensors, with no family to go by
    prediction_layers: int  # for multi-token prediction, which the counts leave out
    prediction_parameters: int
    pipeline: PipelineSummary | None
    spec: ModelSpec = field(repr=False)

    def save(self, path: Source) -> None:
        """As a TOML spec, to correct and to give as a model."""
        from podwright.model.read.spec_file import spec_text

        if Path(path).suffix.lower() != ".toml":
            raise InputError(
                f"A model is saved as TOML, and not as {Path(path).name}. End its name with .toml."
            )
        write_whole(Path(path), spec_text(self.spec))


def model_summary(spec: ModelSpec) -> ModelSummary:
    tower, towers = spec.decoder, [_tower_summary(each) for each in spec.towers]
    mixers = sum((Counter(each.mixers) for each in towers), Counter[str]())
    # A denoiser's own file describes that one, whatever pipeline is assumed around it.
    copies = spec.pipeline.denoisers if spec.pipeline and not spec.pipeline.assumed else 1
    return ModelSummary(
        name=spec.name,
        family=spec.family,
        parameters=copies * counts.parameters(spec),
        active_parameters=counts.active_parameters(spec),
        kv_bytes_per_token=counts.kv_bytes_per_token(spec),
        layers=sum(each.layers for each in towers),
        width=tower.width,
        vocabulary=tower.embedding.vocabulary,
        tied_head=tower.head.tied,
        context_length=spec.context_length,
        mixers=dict(mixers),
        notes=list(spec.notes),
        kind=spec.kind,
        state_bytes=counts.state_bytes(spec),
        input_positions=fixed_length(spec),
        image_tokens=image_tokens(spec) or None,
        images=spec.images or None,
        image_side_pixels=image_side(spec.towers[0]),
        kv_bytes_per_source_token=counts.source_bytes_per_token(spec),
        outputs=tower.head.vocabulary,
        towers=towers,
        derived=spec.is_derived,
        prediction_layers=len(spec.prediction_layers),
        prediction_parameters=counts.parameters(predicting(spec, len(spec.prediction_layers)))
        - counts.parameters(spec),
        pipeline=_pipeline_summary(spec, spec.pipeline) if spec.pipeline else None,
        spec=spec,
    )


def _pipeline_summary(spec: ModelSpec, pipeline: Pipeline) -> PipelineSummary:
    return PipelineSummary(
        name=pipeline.name,
        parameters=pipeline_parameters(spec),
        denoisers=pipeline.denoisers,
        width_pixels=pipeline.width,
        height_pixels=pipeline.height,
        frames=pipeline.frames,
        text_tokens=spec.decoder.text_length,
        steps=pipeline.steps,
        guidance="cfg" if pipeline.guided else "none",
        pass_flops=counts.forward_flops(spec, 1),
        encoders=[
            PartSummary(
                name=each.name,
                parameters=encoder_parameters(each),
                flops=counts.forward_flops(encoder_model(each), 1),
            )
            for each in pipeline.encoders
        ],
        vae=PartSummary(
            name=pipeline.vae.name,
            parameters=vae_parameters(pipeline.vae),
            flops=convolution_flops(pipeline, "decoder"),
        ),
    )


def _tower_summary(tower: Tower) -> TowerSummary:
    mixers = Counter(
        _in_words(branch.mixer) + _TOKENS[branch.tokens]
        for block in tower.blocks
        for branch in block.branches
        if not (isinstance(branch.mixer, Attention) and branch.mixer.sees == "beside")
    )
    return TowerSummary(
        layers=len(tower.blocks), width=tower.width, positions=tower.length, mixers=dict(mixers)
    )


def _in_words(mixer: Mixer) -> str:
    match mixer:
        case Attention():
            window = f", window of {mixer.window:,}" if mixer.window else ""
            window += f", in chunks of {mixer.chunk:,}" if mixer.chunk else ""
            return (
                f"{_ATTENTION[mixer.sees]}: {mixer.heads} heads of {mixer.head_dim}, "
                f"{mixer.kv_heads} for keys and values{window}{_chosen(mixer)}"
            )
        case LatentAttention():
            window = f", window of {mixer.window:,}" if mixer.window else ""
            return (
                f"latent attention: {mixer.heads} heads from a latent of {mixer.kv_rank}"
                f"{window}{_chosen(mixer)}"
            )
        case CompressedAttention():
            pooled = f", keys pooled by {mixer.compressor.ratio}" if mixer.compressor else ""
            return (
                f"attention: {mixer.heads} heads, window of {mixer.window}{pooled}{_chosen(mixer)}"
            )
        case ShortConvolution():
            return f"gated convolution over {mixer.window} tokens"
        case Mlp():
            return f"{'gated' if mixer.gated else 'plain'} MLP of {mixer.width:,}"
        case Experts():
            shared = f", and a shared one of {mixer.shared.width:,}" if mixer.shared else ""
            shared += f", in a latent of {mixer.latent_width:,}" if mixer.latent_width else ""
            return (
                f"experts: {mixer.top_k} of {mixer.count}, each of {mixer.expert.width:,}{shared}"
            )
        case StateSpace():
            heads = f" in {mixer.heads} heads" if mixer.heads else ""
            return (
                f"state space: {mixer.width:,} channels{heads}, each with a state of {mixer.state}"
            )
        case LinearAttention():
            shape = f"{mixer.key_dim} × {mixer.value_dim}"
            return f"linear attention: {mixer.value_heads} heads, each with a state of {shape}"
        case Lstm():
            return "LSTM"
        case Convolutions():
            channels = mixer.layers[-1].outputs
            return f"block of {len(mixer.layers)} convolutions, to {channels:,} channels"


def _chosen(mixer: AnyAttention) -> str:
    return f", the best {mixer.top_keys:,} keys" if mixer.top_keys else ""
