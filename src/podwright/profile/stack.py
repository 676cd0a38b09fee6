"""A software stack as data: what it fuses, overlaps and keeps, and what it can launch."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any, Literal, get_args

from annotated_types import Ge

from podwright.base.files import packaged_toml
from podwright.base.records import Count, Positive, Record, frozen
from podwright.profile.options import (
    AttentionStyle,
    Loss,
    Optimizer,
    Recompute,
    Schedule,
    TrainingPrecision,
)
from podwright.profile.releases import date_of_version, find_release, name_in, settings_of_year

Fusion = Literal[
    "norm",
    "rotary",
    "activation",
    "residual",
    "route",
    "permute",
    "loss",
    "softmax",
    "optimizer",
    "accumulation",
    "adapter",
]
Overlap = Literal["tp", "tp-backward", "dp", "pp", "ep"]

EAGER_LOGIT_BYTES = 12  # going back: the fp32 log-softmax, its gradient, and that of the logits
_USUAL_MONTH = 7  # that a year alone stands for
_BEYOND_BLOCKS = ("loss", "optimizer", "accumulation")  # which compiling the blocks does not reach


@dataclass(frozen=True, kw_only=True)
class Launch(Record):
    """The jobs and layouts that a stack can start."""

    any_model: bool  # or only those of model/buildable.py
    precisions: tuple[TrainingPrecision, ...]
    attention: tuple[AttentionStyle, ...]
    tp_overlap: bool
    optimizers: tuple[Optimizer, ...]
    losses: tuple[Loss, ...]
    methods: tuple[str, ...]  # beside sft; `distill` is with a teacher that the same chips hold
    methods_take_axes: bool  # or their trainers run on data parallelism alone
    lora: bool
    quantized_bases: tuple[str, ...]  # under LoRA
    axes: tuple[Literal["tp", "pp", "cp", "ep"], ...]
    zero: tuple[int, ...]
    zero_with_pipeline: tuple[int, ...]
    hybrid_shards: bool  # state can be sharded over some of the replicas
    # Context and expert parallelism take ranks of the group that shards the state. On a mesh,
    # experts have an axis of their own too.
    shares_shards: Literal["no", "group", "mesh"]
    tied_pipeline: bool  # the first and the last stage can share an embedding
    zero_bubble_splits_sequences: bool
    zero_with_experts: tuple[int, ...]
    zero_with_muon: tuple[int, ...]
    recompute: tuple[Recompute, ...]
    recompute_with_offload: tuple[Recompute, ...]  # of activations, as the next one too
    offload_with_pipeline: bool
    offloads_state: tuple[Literal["optimizer", "parameters"], ...]
    offloads_apart: bool  # one of those without the other
    schedules: tuple[Schedule, ...]  # with one stage a rank
    virtual_schedules: tuple[Schedule, ...]  # with several
    sequence_parallel: tuple[bool, ...]
    uneven_stages: bool
    # With one stage a rank, these need micro-batches in multiples of pp.
    whole_rounds: tuple[Schedule, ...]
    replicates_kv: bool


@dataclass(frozen=True, kw_only=True)
class Stack(Record):
    name: str
    year: Count
    front_end_of: str  # the stack whose code it only sets up, and whose constants it so shares
    runs_on_tpu: bool
    fp32_on_cpu: bool  # unless told otherwise
    attention: AttentionStyle
    flash_kernel: Literal["flash-1", "flash-2", "native"]
    native_on: tuple[str, ...]  # the architectures on which it takes the native kernel all the same
    fused: tuple[Fusion, ...]
    compile: bool  # a compiler fuses the blocks' element-wise work
    whole_graph: bool  # the step is one program, so the host launches no kernels
    overlaps: tuple[Overlap, ...]
    grouped_experts: bool  # one call runs all of a rank's experts
    # The architectures on which that call is one kernel. On others it launches one for each expert.
    one_expert_kernel_on: tuple[str, ...]
    deduplicates_dispatch: bool  # a token crosses the network once for each node it visits
    regathers_inputs: bool  # sequence parallelism gathers a matmul's input again, not keeps it
    recompute_stops_early: bool  # it skips the last matmul, whose output no gradient needs
    recomputes_dense_activation: bool  # selective recomputation reaches a dense MLP's
    gathers_from_master: bool  # ZeRO-3 casts the fp32 shard and keeps no 16-bit one
    gathers_8_bit: bool  # an 8-bit run gathers and keeps its matrices in 8 bits alone
    narrows_in_sharded_adam: bool  # and does so only under AdamW that is sharded on the chips
    # Under ep, tp splits each expert too: where it is wider than the model, never, or always.
    splits_experts: Literal["wide", "never", "always"]
    gathers_logits: bool  # every tensor-parallel rank computes the loss on the whole vocabulary
    frees_stage_outputs: bool  # once they are sent on, not after the backward pass
    balances_stages: bool  # it counts the head by its FLOPs when it cuts a pipeline
    one_round_by_default: bool  # unless told otherwise, a pipeline runs pp micro-batches
    rebuilds_product: (
        bool  # a gated MLP keeps its gate and up, and multiplies them again going back
    )
    pads_vocabulary: bool  # to whole matmul tiles on each tensor-parallel rank
    # A micro-batch is padded to its longest sample, rounded up to this. 0: to the full length.
    padding_multiple: Annotated[int, Ge(0)]
    chunks_loss: bool  # the loss takes a few tokens at a time
    chunking_methods: tuple[str, ...]  # beside sft, those whose loss it then chunks unasked
    loss_chunks: Annotated[int, Ge(0)]  # of a micro-batch; 0 sizes them by the model's width
    most_chunk_logits: Annotated[float, Ge(0)]  # in one chunk; 0 sets no limit
    chunk_logit_bytes: Annotated[float, Ge(0)]  # of each logit of that chunk; 0: `logit_bytes`
    # Moved for each logit by a chunked loss that does more than a cross-entropy, in eager kernels.
    loss_traffic_bytes: Annotated[float, Ge(0)]
    reruns_logits: bool  # a chunked loss computes them again in the backward pass
    # What a chunked loss keeps of every logit. With 0, the head makes its gradients chunk by chunk.
    chunked_logit_bytes: Annotated[float, Ge(0)]
    masks_windows: bool  # a sliding window is a mask, under which every score is computed
    exchanges_heads: bool  # context parallelism trades tokens for heads (Ulysses), and has no ring
    # Every ZeRO stage is FSDP: fp32 master shards, gathered for use, and once a step in a pipeline.
    always_fsdp: bool
    # Each rank sends all that it holds, into buffers made up front. No two passes run side by side.
    # Balancing finds the best cut.
    plain_pipeline: bool
    # Experts' outputs are weighed once they are back, and the norm before their router is not one
    # that selective recomputation reruns.
    plain_experts: bool
    # A fine-tuning loop over PyTorch modules. It frees gradients after the step, keeps a master
    # copy only for `adamw`, and has values of its own in training.toml.
    plain_loop: bool
    # Its ZeRO stages are DeepSpeed's: always a master copy, gradients cast to fp32 for the step,
    # and hooks that gather module by module.
    deepspeed_zero: bool
    hooks_modules: bool  # its ZeRO-3 has those hooks, without the rest
    peft_adapters: bool  # each casts its input to its own format, and so keeps a copy
    adapter_dropout: bool  # each adapter keeps a mask of its input too
    unpack_bytes: Annotated[float, Ge(0)]  # moved for each integer weight, beyond one kernel's
    quantized_keeps_inputs: bool  # a quantized matmul keeps its input, though no gradient reads it
    shifts_logits: bool  # the loss copies its fp32 logits to shift them, and keeps the 16-bit ones
    loads_fp32: bool  # unless told otherwise, it loads every weight in fp32, the frozen ones too
    widens_weights: bool  # it holds all that it trains in fp32, unless the optimizer is adamw-bf16
    optimizer: Optimizer  # unless told otherwise, for a whole model
    adapter_optimizer: Optimizer  # and under LoRA
    offloads_checkpoints: bool  # unless told otherwise
    steps_in_backward: bool  # each weight is stepped as its gradient arrives, which is then freed
    quantizes_experts: bool  # a base that is quantized as it loads has its routed experts so too
    expands_segments: bool  # PyTorch's allocator can then join the blocks that were freed
    steps_narrow: bool  # its AdamW steps 16-bit weights, as it has no mixed precision
    widens_ends: bool  # beside a bitsandbytes base, it holds the other weights in fp32
    gradient_bytes: Positive
    bucket_bytes: Annotated[float, Ge(0)]  # of a second copy, which DDP reduces without ZeRO
    bucket_elements: Annotated[float, Ge(0)]  # of the buffer through which ZeRO reduces gradients
    # A whole backward pass leaves 16-bit gradients, which are only then added to the fp32 ones.
    accumulates_late: bool
    pipes_bf16_in_fp32: bool  # a bf16 pipeline sums into fp32 gradients, and keeps both
    reduce_bytes: Positive  # of a gradient on the wire
    logit_bytes: Positive  # alive for each logit at the peak of the loss
    launch: Launch

    def for_method(self, method: str) -> "Stack":
        """`method` is as `Launch.methods` names it."""
        chunks = self.chunks_loss and method in ("sft", *self.chunking_methods)
        return replace(self, chunks_loss=chunks)

    def fuses(self, work: Fusion) -> bool:
        # Their shapes keep changing, which breaks the graph of PyTorch's compiler.
        routes = work in ("route", "permute") and not self.whole_graph
        return work in self.fused or (self.compile and work not in _BEYOND_BLOCKS and not routes)

    def compiled(self, on: bool) -> "Stack":
        """A stack that compiles unasked owes its fused loss to the compiler too."""
        if on or not (self.compile and "loss" in self.fused):
            return replace(self, compile=on)
        rest = tuple(work for work in self.fused if work != "loss")
        return replace(self, compile=False, fused=rest, logit_bytes=EAGER_LOGIT_BYTES)

    @property
    def gathers_modules(self) -> bool:
        return self.deepspeed_zero or self.hooks_modules

    @property
    def loss(self) -> Loss:
        return "chunked" if self.chunks_loss else "full"

    @property
    def fuses_head(self) -> bool:
        return self.chunks_loss and not self.chunked_logit_bytes

    @property
    def fuses_blocks(self) -> bool:
        """With kernels of its own, which leaves a compiler nothing to gain."""
        return set(get_args(Fusion)) <= {*self.fused, *_BEYOND_BLOCKS, "adapter"}

    @property
    def gains_by_compiling(self) -> bool:
        return not (self.compile or self.fuses_blocks)

    def __str__(self) -> str:
        return f"{self.name}:{self.year}"


def stack_names() -> list[str]:
    return list(_tables())


def stack_name(text: str) -> str | None:
    return name_in(_tables(), text)


@cache
def find_stack(argument: str) -> Stack:
    """NAME or NAME:YEAR. Without a year, the newest release that is described."""
    return stack_of_year(*find_release(_tables(), argument))


@cache
def stack_of_year(name: str, year: int, month: int = _USUAL_MONTH) -> Stack:
    settings = frozen(settings_of_year(_tables(), name, year + (month - 1) / 12))
    launch = Launch(**frozen(settings.pop("launch")))
    return Stack(name=name, year=year, launch=launch, **settings)


def stack_of_version(name: str, version: str) -> Stack | None:
    """As of the last dated release that is not newer."""
    date = date_of_version(_tables(), name, version)
    return date and stack_of_year(name, *date)


@cache
def _tables() -> dict[str, Any]:
    return packaged_toml("podwright.profile", "stacks.toml")
