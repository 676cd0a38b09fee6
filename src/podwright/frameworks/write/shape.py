"""A decoder as launch flags describe one, and the features in which a model goes beyond that."""

from collections.abc import Collection, Iterator
from dataclasses import MISSING, dataclass, fields, is_dataclass, replace
from itertools import groupby
from typing import Any

from podwright.base.words import listed
from podwright.model.spec import Attention, Experts, LatentAttention, Mlp, ModelSpec, Norm, Rotary
from podwright.training.job import Job

LAYER_NORM = "layer norms"
LEARNED_POSITIONS = "learned positions"
NO_POSITIONS = "attention without positions"
PART_ROTARY = "rotary positions on part of a head"
MIXED_ROTARY = "rotary settings that differ by layer"
DROPOUT = "dropout"
QKV_BIAS = "QKV biases"
OUT_BIAS = "a bias on attention's output"
MLP_BIAS = "biases in the MLP"
QK_NORM = "query-key norms"
WINDOWS = "sliding windows shorter than the sequence"
SINKS = "attention sinks"
LATENT = "latent attention"
EXPERTS = "experts"
SHARED_EXPERT = "shared experts"
SHARED_GATE = "a gate on the shared expert"
ROUTER_BIAS = "a bias in the router"
DENSE_LAYERS = "dense layers among those with experts"
POST_NORMS = "norms after each branch"
SCALED_EMBEDDING = "a scaled embedding"
BIASES = frozenset({QKV_BIAS, OUT_BIAS, MLP_BIAS})
# A plan does not hold how experts are scored, as that takes no time. These use a sigmoid.
SIGMOID_ROUTERS = (
    "deepseek_v3",
    "kimi_k2",
    "kimi_k25",
    "glm4_moe",
    "exaone_moe",
    "glm4_moe_lite",
    "glm4v_moe_text",
    "dots1",
    "sarvam_mla",
    "sarvam_moe",
    "param2moe",
    "solar_open",
    "minimax_m3_vl_text",
)
_PLAIN_ROUTERS = (
    "custom",
    "mixtral",
    "qwen2_moe",
    "qwen3_moe",
    "qwen3_vl_moe",
    "qwen3_vl_moe_text",
    "gpt_oss",
    "phimoe",
    "deepseek_v2",
)

# A field of the spec that is not at its default is a feature, so that a new one is refused until a
# target knows it. These are the ones with a name; "" marks those that are plain sizes and settings.
_FIELDS = {
    **dict.fromkeys(("Norm.kind", "Norm.bias", "Norm.epsilon", "Head.norm", "Head.tied"), ""),
    **dict.fromkeys(("Branch.pre_norm", "Mlp.gated", "Mlp.activation", "Attention.window"), ""),
    **dict.fromkeys(("Attention.rotary", "LatentAttention.rotary", "Rotary.theta"), ""),
    **dict.fromkeys(("Rotary.scaling", "RotaryScaling.settings", "LatentAttention.query_rank"), ""),
    **dict.fromkeys(("Experts.renormalizes", "Experts.balance_coefficient"), ""),
    **dict.fromkeys(("Attention.dropout", "Branch.dropout", "Embedding.dropout"), DROPOUT),
    "Embedding.learned_positions": LEARNED_POSITIONS,
    "Embedding.scaled": SCALED_EMBEDDING,
    "Rotary.share": PART_ROTARY,
    "Attention.qkv_bias": QKV_BIAS,
    "Attention.out_bias": OUT_BIAS,
    "Attention.qk_norm": QK_NORM,
    "Attention.sinks": SINKS,
    "Mlp.bias": MLP_BIAS,
    "Experts.shared": SHARED_EXPERT,
    "Experts.shared_gate": SHARED_GATE,
    "Experts.router_bias": ROUTER_BIAS,
    "Branch.post_norm": POST_NORMS,
    "Block.parallel": "parallel blocks",
    **dict.fromkeys(("Block.idle", "Branch.gate"), "layers that attend to images"),
    **dict.fromkeys(("LatentAttention.top_keys", "LatentAttention.indexer"), "sparse attention"),
    **dict.fromkeys(
        ("Experts.router_norm", "Experts.path_norm", "Experts.expert_scales"),
        "norms and scales around its experts",
    ),
    "Attention.chunk": "attention within chunks",
    "Attention.qk_norm_per_head": "query-key norms across heads",
    "Attention.value_norm": "a norm on the values",
    "Attention.values_from_keys": "values that are the keys",
    "Attention.borrows_kv": "layers that share keys and values",
    "Attention.output_gate": "a gate on attention's output",
    "LatentAttention.bias": "biases in latent attention",
    "Embedding.norm": "a norm after the embedding",
    "Embedding.layer_inputs": "an embedding for each layer",
    **dict.fromkeys(("Embedding.table_width", "Head.table_width"), "a narrower embedding"),
    "Branch.sum_norm": "norms after the residual sum",
    "Head.bias": "a bias in the head",
    "Norm.weight": "norms without weights",
}


@dataclass(frozen=True, kw_only=True)
class Shape:
    layers: int
    width: int
    vocabulary: int
    learned_positions: int
    tied: bool
    norm: Norm
    dropout: float
    attention: Attention | LatentAttention  # of a layer without a window, if there is one
    windows: tuple[int | None, ...]  # by layer
    mlp: Mlp  # the dense one, or else an expert
    experts: Experts | None
    routed: tuple[bool, ...]  # by layer

    @property
    def rotary(self) -> Rotary | None:
        return self.attention.rotary

    @property
    def scaling(self) -> dict[str, Any]:
        """The rotary scaling, with its `kind`."""
        scaling = self.rotary and self.rotary.scaling
        return {"kind": scaling.kind, **dict(scaling.settings)} if scaling else {"kind": None}

    @property
    def window(self) -> int | None:
        return next(filter(None, self.windows), None)

    @property
    def leading_dense_layers(self) -> int | None:
        """None unless they all come first."""
        return self.routed.count(False) if list(self.routed) == sorted(self.routed) else None


def shape_of(model: ModelSpec) -> Shape:
    """Of a model in which `features` found only what some target builds."""
    tower = model.decoder
    firsts, lasts = ([block.branches[n].mixer for block in tower.blocks] for n in (0, -1))
    attentions = [each for each in firsts if isinstance(each, Attention | LatentAttention)]
    experts = next((each for each in lasts if isinstance(each, Experts)), None)
    mlp = next((each for each in lasts if isinstance(each, Mlp)), experts and experts.expert)
    assert mlp
    assert tower.head.norm
    return Shape(
        layers=len(tower.blocks),
        width=tower.width,
        vocabulary=tower.embedding.vocabulary,
        learned_positions=tower.embedding.learned_positions,
        tied=tower.head.tied,
        norm=tower.head.norm,
        dropout=tower.blocks[0].branches[0].dropout,
        attention=min(attentions, key=lambda each: bool(getattr(each, "window", None))),
        windows=tuple(getattr(each, "window", None) for each in attentions),
        mlp=mlp,
        experts=experts,
        routed=tuple(isinstance(each, Experts) for each in lasts),
    )


def mlp_feature(activation: str, *, gated: bool) -> str:
    """A gated SiLU is the plain case. GELU's approximations count as one."""
    name = "gelu" if activation.startswith("gelu") else activation.replace("swish", "silu")
    return "" if gated and name == "silu" else f"{'a gated' if gated else 'an ungated'} {name} MLP"


def features(job: Job) -> list[str]:
    """What the model has that Llama has not."""
    return list(filter(None, dict.fromkeys(_outline(job.model) or _details(job))))


def lacking(job: Job, builds: Collection[str]) -> list[str]:
    """Why a target that `builds` only these features cannot take it, if it cannot."""
    missing = [each for each in features(job) if each not in builds]
    return [f"a model with {listed(missing)}"] if missing else []


def _outline(model: ModelSpec) -> list[str]:
    """What keeps it from being one stack of attention and MLPs."""
    if model.kind != "decoder":
        return ["a denoiser" if model.pipeline else f"the {model.kind} architecture"]
    if len(model.towers) > 1:
        return ["a vision tower (--images)"]
    known = Attention | LatentAttention | Mlp | Experts
    if others := [f"{each.kind} layers" for each in model.mixers if not isinstance(each, known)]:
        return others
    for block in model.decoder.blocks:
        if [isinstance(each.mixer, Mlp | Experts) for each in block.branches] != [False, True]:
            return ["blocks other than attention and then an MLP"]
    return [] if model.decoder.head.norm else ["no norm before the head"]


def _details(job: Job) -> Iterator[str]:
    model, shape = job.model, shape_of(job.model)
    tower = model.decoder
    blocks = dict.fromkeys(block for block, _ in groupby(tower.blocks))  # repeats are slow to hash
    for part in (tower.embedding, *blocks, tower.head):
        yield from _stated(part)
    if tower.head.vocabulary != shape.vocabulary:
        yield "a head of another size than the embedding"
    if any(name.endswith("_multiplier") for name, _ in model.scalars):
        yield "multipliers on its embedding, attention and residuals"
    if any(each.pre_norm != shape.norm for block in blocks for each in block.branches):
        yield ("norms that differ by place" if not any(block.parallel for block in blocks) else "")
    if shape.norm.kind == "layer":
        yield LAYER_NORM if shape.norm.bias else "layer norms without a bias"
    elif shape.norm.bias:
        yield "RMS norms with a bias"
    yield NO_POSITIONS * (not shape.rotary and not shape.learned_positions)
    yield ("both learned and rotary positions" if shape.rotary and shape.learned_positions else "")
    yield LATENT * isinstance(shape.attention, LatentAttention)
    yield WINDOWS * any(window and window < job.seq_len for window in shape.windows)
    yield MIXED_ROTARY * (len({getattr(each, "rotary", None) for each in job.attentions}) > 1)
    yield EXPERTS if shape.experts else ""
    yield DENSE_LAYERS * (len(set(shape.routed)) > 1)

    dense = [each for each in model.mixers if isinstance(each, Mlp)]
    mlps = [*dense, *(mlp for each in job.experts for mlp in (each.expert, each.shared) if mlp)]
    yield from (mlp_feature(each.activation, gated=each.gated) for each in mlps)
    attentions = {
        replace(each, window=None, rotary=None) if isinstance(each, Attention) else each
        for each in job.attentions
    }
    kinds = (attentions, dense, job.experts, set(filter(None, shape.windows)))
    if max(map(len, kinds)) > 1 or len({replace(each, width=1) for each in mlps}) > 1:
        yield "layers of different shapes"


def _stated(part: Any) -> Iterator[str]:
    for field in fields(part):
        value, key = getattr(part, field.name), f"{type(part).__name__}.{field.name}"
        if field.default is not MISSING and value != field.default:
            yield _FIELDS.get(key, f"a setting of its own for {field.name.replace('_', ' ')}")
        for each in value if isinstance(value, tuple) else (value,):
            if is_dataclass(each):
                yield from _stated(each)


def scaling_note(shape: Shape, framework: str) -> str:
    return (
        f"{framework} cannot be given all of the model's {shape.scaling['kind']} rotary scaling. "
        "That changes no weight and no time, but mind it before you load a checkpoint."
    )


def router_of(model: ModelSpec) -> tuple[int | None, int | None, float | None]:
    """The groups of experts, how many of those a token may use, and the scale of its weights."""
    scalars = dict(model.scalars)
    groups, scale = int(scalars.get("n_group", 1)), scalars.get("routed_scaling_factor", 1)
    used, other_scale = int(scalars.get("topk_group", groups)), None if scale == 1 else scale
    return (groups, used, other_scale) if groups > 1 else (None, None, other_scale)


def router_note(model: ModelSpec) -> Iterator[str]:
    if model.family in SIGMOID_ROUTERS and not model.scalars:
        yield "This saved plan lacks the router's groups and scale. Plan again to have them."
    elif (
        not model.scalars
        and model.family not in _PLAIN_ROUTERS
        and any(isinstance(m, Experts) for m in model.mixers)
    ):
        yield "Its router is written as a plain softmax. Compare that with the model's config."
