"""`Replica`: one copy of a model on its chips, with the engine's settings."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Le

from podwright.base.columns import Column
from podwright.base.errors import InputError
from podwright.base.records import Count, Positive, Record, Share
from podwright.hardware.cluster import Cluster
from podwright.model.operations import Sharding
from podwright.model.spec import Branch, Experts, ModelSpec, Quantization
from podwright.model.towers import unsplittable
from podwright.profile.serving import ServingStack
from podwright.serving.options import CachePrecision

WidePrecision = Literal["bf16", "fp16", "fp32"]

USUAL_DRAFT_TOKENS = 3
MAX_DRAFT_TOKENS = 15  # more would no longer run through the decoding kernel


@dataclass(frozen=True, kw_only=True)
class ReplicaLayout(Record):
    """Attention is split tp ways. Experts are dealt to ep ranks, and each is split expert_tp ways.

    A stage has the chips that the wider of the two takes. Where that is the experts, attention is
    data-parallel; where it is attention, each expert is split further.
    """

    tp: Count = 1
    pp: Count = 1
    ep: Count = 1
    expert_tp: Count = 1

    def __post_init__(self) -> None:
        if self.stage_chips % min(self.tp, self.ep * self.expert_tp):
            raise InputError(
                f"tp {self.tp} and ep {self.ep} share the same chips, so one must divide the other."
            )

    @property
    def stage_chips(self) -> int:
        return max(self.tp, self.ep * self.expert_tp)

    @property
    def chips(self) -> int:
        return self.stage_chips * self.pp

    @property
    def attention_dp(self) -> int:
        return self.stage_chips // self.tp

    @property
    def degrees(self) -> dict[str, int]:
        split = {"expert_tp": self.expert_tp} if self.expert_tp > 1 else {}
        return {"tp": self.tp, "pp": self.pp, "ep": self.ep} | split

    @property
    def sharding(self) -> Sharding:
        return Sharding(
            tp=self.tp,
            ep=self.ep,
            expert_tp=self.stage_chips // self.ep,
            gathers_logits=True,
            dispatches=self.attention_dp > 1,
        )


@dataclass(frozen=True, kw_only=True)
class Precisions(Record):
    wide: WidePrecision  # of activations, and of the weights that are not quantized
    narrow: Quantization | None  # its operands are a format that the chip computes in
    cache: CachePrecision

    @property
    def name(self) -> str:
        """Of the weights."""
        return self.narrow.name or self.narrow.weights if self.narrow else self.wide


@dataclass(frozen=True, kw_only=True)
class Speculation(Record):
    """A draft proposes some tokens, and one step of the model checks them all."""

    tokens: Annotated[int, Ge(1), Le(MAX_DRAFT_TOKENS)]
    acceptance: Share  # of each, given that those before it were accepted
    draft: ModelSpec | None = None  # None: one more block and the head, as in EAGLE and MTP

    @property
    def tokens_per_step(self) -> float:
        """The accepted run, and the token that the check itself yields."""
        return float(self.yield_of(self.acceptance, self.tokens))

    @staticmethod
    def yield_of(acceptance: Column, tokens: Column) -> Column:
        return sum(acceptance**place * (place <= tokens) for place in range(MAX_DRAFT_TOKENS + 1))


@dataclass(frozen=True, kw_only=True)
class Offload(Record):
    """Layers whose weights stay in the host's memory, whose cores then decode with them."""

    layers: Count
    experts_only: bool
    host_gb_per_s: Positive  # of that memory

    @property
    def kind(self) -> str:
        return "experts" if self.experts_only else "layers"


@dataclass(frozen=True, kw_only=True)
class Replica(Record):
    model: ModelSpec
    cluster: Cluster  # that it sits in, alone or beside others
    layout: ReplicaLayout
    precisions: Precisions
    stack: ServingStack
    # These two are for each rank of data-parallel attention, as engines have them.
    max_batch: Count
    max_batch_tokens: Count
    memory_utilization: Annotated[float, Gt(0), Le(1)]
    speculation: Speculation | None = None
    cuda_graphs: bool = True
    cache_tokens: Annotated[int, Ge(1), Le(2**40)] | None = None  # a rank's, from a start-up log
    weights_gib: Positive | None = None  # of the checkpoint, where it differs from its format's
    kv_offload_gib: Positive | None = None  # of the hosts' memory, for idle prefixes
    redundant_experts: Annotated[int, Ge(0), Le(2**12)] = 0  # copies of the busiest, in each layer
    offload: Offload | None = None

    def __post_init__(self) -> None:
        layout, chip, name = self.layout, self.cluster.chip, self.model.name
        if self.model.pipeline:
            raise InputError(f"{name} is a diffusion model. Price it with `podwright serving`.")
        if self.cluster.chips % layout.chips:
            raise InputError(
                f"A replica has max(tp {layout.tp}, ep {layout.ep}) × pp {layout.pp} = "
                f"{layout.chips} chips, which does not divide {self.cluster.chips}. Change one."
            )
        if layout.pp > (depth := sum(len(tower.blocks) for tower in self.model.towers)):
            raise InputError(f"{name} has {depth} layers. Give a --pp of at most that.")
        if layout.tp > 1 and (whole := unsplittable(self.model)):
            raise InputError(f"tp cannot split the {whole} of {name}. Leave --tp out.")
        if self.speculation and self.model.kind != "decoder":
            raise InputError(f"Drafts are priced for decoders, and {name} is none. Leave them out.")
        counts = [mixer.count for mixer in self.model.mixers if isinstance(mixer, Experts)]
        if layout.ep > 1 and not counts:
            raise InputError(f"{name} has no experts. Leave --ep out.")
        if layout.expert_tp > 1 and not counts:
            raise InputError(f"{name} has no experts. Leave --dp-attention out, for replicas.")
        if self.redundant_experts and layout.ep == 1:
            raise InputError("--redundant-experts even out the ranks of --ep. Give that as well.")
        if uneven := [count for count in counts if (count + self.redundant_experts) % layout.ep]:
            raise InputError(
                f"--ep {layout.ep} does not divide the {uneven[0] + self.redundant_experts} "
                f"experts. Give --redundant-experts {-uneven[0] % layout.ep}."
            )
        if self.stack.only_for not in ("", chip.vendor):
            raise InputError(
                f"{self.stack.name} runs only on chips by {self.stack.only_for}. "
                "Give another --stack."
            )
        if chip.kind == "tpu" and not self.stack.runs_on_tpu:
            raise InputError(f"{self.stack.name} does not run on TPUs. Give --stack vllm.")
        if self.max_batch_tokens < self.query_len:
            raise InputError(
                f"A step of {self.max_batch_tokens} tokens cannot check a draft. "
                f"Give --max-batch-tokens {self.query_len} or more."
            )

    @cached_property
    def held_model(self) -> ModelSpec:
        """With the copies of experts."""
        if not (more := self.redundant_experts):
            return self.model

        def padded(branch: Branch) -> Branch:
            mixer = branch.mixer
            if not isinstance(mixer, Experts):
                return branch
            return replace(branch, mixer=replace(mixer, count=mixer.count + more))

        *others, tower = self.model.towers
        blocks = (
            replace(each, branches=tuple(map(padded, each.branches))) for each in tower.blocks
        )
        return replace(self.model, towers=(*others, replace(tower, blocks=tuple(blocks))))

    @property
    def query_len(self) -> int:
        """The tokens that a running request brings to a step."""
        return 1 + (self.speculation.tokens if self.speculation else 0)

    @property
    def most_sequences(self) -> int:
        """On one rank of data-parallel attention. Each needs its tokens in the step."""
        return min(self.max_batch, self.max_batch_tokens // self.query_len)


def least_redundant(model: ModelSpec, ep: int) -> int:
    """The copies of experts with which every rank has equally many."""
    return max((-each.count % ep for each in model.mixers if isinstance(each, Experts)), default=0)
