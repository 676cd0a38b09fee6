"""What a stack can launch. Each reason completes 'The stack cannot launch ...'."""

from collections.abc import Iterable, Iterator

import numpy as np

from podwright.base.columns import Flags, Ints
from podwright.model.buildable import why_unbuildable
from podwright.model.spec import Attention, Mlp
from podwright.model.towers import unsplittable
from podwright.profile.releases import GENERIC
from podwright.training.cost.sharding import expert_tp
from podwright.training.job import Job
from podwright.training.layout import Layouts, Rule, encode
from podwright.training.search.rules import micro_batches, positions_in_words, show_micro_batches

_ALONG_TOKENS = {
    "pp": "a pipeline (--pp)",
    "cp": "context parallelism (--cp)",
    "sequence_parallel": "--sequence-parallel",
}


def unsupported_in_job(job: Job) -> Iterator[str]:
    """What no layout can cure."""
    stack, launch = job.stack, job.stack.launch
    if not launch.any_model:
        yield from _unsupported_by_engine(job)
    if job.precision not in launch.precisions:
        yield f"--precision {job.precision} (it runs {', '.join(launch.precisions)})"
    elif job.is_narrow and stack.plain_loop and (job.lora or job.experts or not stack.compile):
        # torchao swaps trained nn.Linear modules, and leaves its casts for the compiler to fuse.
        yield f"--precision {job.precision} but for a whole dense model with --compile"
    if stack.attention not in launch.attention:
        yield f"--attention {stack.attention}"
    if "tp" in stack.overlaps and not launch.tp_overlap:
        yield "--tp-overlap"
    if job.optimizer not in launch.optimizers:
        yield f"--optimizer {job.optimizer} (it runs {', '.join(launch.optimizers)})"
    if stack.loss not in launch.losses:
        yield f"--loss {stack.loss}"
    if stack.name != GENERIC:
        if job.method not in ("sft", *launch.methods):
            yield f"--method {job.method} (trl can)"
        if job.teacher and "distill" not in launch.methods:
            yield "--teacher (trl can)"
    if job.lora and not launch.lora:
        yield "--lora"
    elif (
        job.lora and job.lora.is_quantized and job.lora.base_precision not in launch.quantized_bases
    ):
        yield f"--base-precision {job.lora.base_precision}"
    if job.lora and job.lora.trains and not (stack.plain_loop or stack.name == GENERIC):
        yield "--lora-trains"
    for part in job.offload:
        if not (
            launch.recompute_with_offload
            if part == "activations"
            else part in launch.offloads_state
        ):
            yield f"--offload {part}"
    if not launch.offloads_apart and len({"optimizer", "parameters"} & {*job.offload}) == 1:
        yield f"--offload {job.offload[-1]} alone (it offloads optimizer+parameters together)"


def launchability(flag: str, job: Job, rows: Layouts) -> Iterator[Rule]:
    """Grouped by flag, as the rules of validity are."""
    launch = job.stack.launch
    if flag in ("tp", "pp", "cp", "ep") and flag not in launch.axes:
        yield Rule(getattr(rows, flag) == 1, lambda r: f"{flag} above 1")
    elif flag in launch.axes and not launch.methods_take_axes:
        asked = "--teacher" if job.teacher else f"--method {job.method}"
        is_plain = job.method == "sft" and not job.teacher
        yield Rule((getattr(rows, flag) == 1) | is_plain, lambda r: f"{flag} above 1 with {asked}")
    if not launch.any_model:
        yield from _engine_launchability(flag, job, rows)
    match flag:
        case "tp":
            for mixer in job.model.mixers:
                if isinstance(mixer, Attention):
                    yield _kv_heads_divide(mixer.kv_heads, rows.tp, launch.replicates_kv)
                elif isinstance(mixer, Mlp):
                    yield Rule(
                        mixer.width % rows.tp == 0,
                        lambda r: f"tp {r.tp}, which does not divide the MLP's width",
                    )
        case "cp" if job.stack.exchanges_heads:
            heads = int(np.gcd.reduce([attention.heads for attention in job.attentions] or [0]))
            yield Rule(
                heads % (rows.tp * rows.cp) == 0,
                lambda r: (
                    f"cp {r.cp}, as tp × cp = {r.tp * r.cp} does not divide the {heads} heads"
                ),
            )
        case "cp":
            yield Rule(
                # Chunks go in pairs to balance a causal mask, which a denoiser lacks.
                (rows.cp == 1)
                | (job.common_length % (2 * rows.cp) == 0)
                | bool(job.model.pipeline),
                lambda r: f"cp {r.cp}, as 2 × cp does not divide {positions_in_words(job)}",
            )
        case "pp":
            if job.offloads_activations and not launch.offload_with_pipeline:
                yield Rule(rows.pp == 1, lambda r: "a pipeline with --offload activations")
            if job.model.decoder.head.tied and not launch.tied_pipeline:
                yield Rule(rows.pp == 1, lambda r: "a pipeline with a tied embedding")
        case "ep" if launch.shares_shards == "mesh":
            yield Rule(
                rows.dp % rows.ep == 0, lambda r: f"ep {r.ep}, which does not divide dp {r.dp}"
            )
        case "ep" if job.stack.plain_experts:
            width = int(np.gcd.reduce([mixer.expert.width for mixer in job.experts] or [0]))
            yield Rule(
                width % expert_tp(job, rows) == 0,
                lambda r: f"tp {r.tp}, which does not divide the experts' width, without --ep",
            )
        case "zero":
            yield Rule(_among(rows, flag, launch.zero), lambda r: f"zero {r.zero}")
            if job.optimizer == "muon":
                yield Rule(
                    _among(rows, flag, launch.zero_with_muon),
                    lambda r: f"zero {r.zero} with --optimizer muon",
                )
            if job.steps_on_host and job.stack.name != GENERIC:
                yield Rule(rows.zero > 0, lambda r: "--offload optimizer without ZeRO")
            yield Rule(
                (rows.pp == 1) | _among(rows, flag, launch.zero_with_pipeline),
                lambda r: f"zero {r.zero} in a pipeline",
            )
            yield Rule(
                (rows.ep == 1) | _among(rows, flag, launch.zero_with_experts),
                lambda r: f"zero {r.zero} with expert parallelism",
            )
        case "fsdp_group":
            yield from _shard_launchability(job, rows)
        case "vpp":
            yield Rule((rows.vpp == 1) | bool(launch.virtual_schedules), lambda r: "vpp above 1")
            yield Rule(
                (job.depth % (rows.pp * rows.vpp) == 0) | launch.uneven_stages,
                lambda r: (
                    f"pp {r.pp} × vpp {r.vpp} = {r.pp * r.vpp} stages, which do not divide "
                    f"the {job.depth} layers"
                ),
            )
        case "schedule":
            yield from _schedule_launchability(job, rows)
        case "recompute" if launch.recompute_with_offload or not job.offloads_activations:
            offloads = job.offloads_activations
            policies = launch.recompute_with_offload if offloads else launch.recompute
            yield Rule(
                _among(rows, flag, policies),
                lambda r: f"recompute {r.recompute}{' with --offload activations' * offloads}",
            )
        case "sequence_parallel":
            split = rows.sequence_parallel == 1
            yield Rule(
                (rows.tp == 1) | _among(rows, flag, launch.sequence_parallel),
                lambda r: f"tp {'with' if r.sequence_parallel else 'without'} sequence parallelism",
            )
            yield Rule(
                ~(split & rows.runs("zero-bubble")) | launch.zero_bubble_splits_sequences,
                lambda r: "the zero-bubble schedule with sequence parallelism",
            )
            yield Rule(
                split | (rows.tp == 1) | (not job.experts) | (True not in launch.sequence_parallel),
                lambda r: "experts under tp without sequence parallelism",
            )
            # XLA splits the width between matmuls, not the sequence.
            yield Rule(
                ~split | (job.common_length % (rows.tp * rows.cp) == 0) | job.stack.whole_graph,
                lambda r: (
                    f"sequence parallelism where tp × cp = {r.tp * r.cp} does not divide "
                    + positions_in_words(job)
                ),
            )


def _shard_launchability(job: Job, rows: Layouts) -> Iterator[Rule]:
    launch, group = job.stack.launch, rows.fsdp_group
    if not launch.hybrid_shards:
        yield Rule(
            (rows.zero == 0) | (group == rows.dp * rows.cp),
            lambda r: f"state sharded over only {r.fsdp_group} of {r.dp * r.cp} replicas",
        )
    if launch.shares_shards != "no":
        within = (group % rows.cp == 0) & (group * rows.tp % rows.ep == 0)
        on_mesh = (rows.zero < 3) | (group % (rows.cp * rows.ep) == 0)
        yield Rule(
            on_mesh if launch.shares_shards == "mesh" else within,
            lambda r: f"cp {r.cp} and ep {r.ep} with state sharded over only {r.fsdp_group} ranks",
        )


def _unsupported_by_engine(job: Job) -> Iterator[str]:
    model, lora = job.model, job.lora
    if reason := why_unbuildable(model):
        yield f"{model.name}: {reason}"
    if lora is None:
        return
    if model.kind != "decoder" or unsplittable(model):
        yield f"--lora on {model.name}, which is no Transformer decoder"
    if job.experts and not set(lora.targets) <= {"q", "k", "v", "o"}:
        yield "adapters on experts (give --lora-targets q+k+v+o)"
    if not lora.is_quantized and lora.base_precision not in (None, job.precision):
        yield f"--base-precision {lora.base_precision} under {job.precision} (leave it out)"


def _engine_launchability(flag: str, job: Job, rows: Layouts) -> Iterator[Rule]:
    """Our engine cuts a model by layers or by positions only if it has one row of tokens."""
    kind, model = job.model.kind, job.model
    if job.lora and flag in ("tp", "pp", "cp", "ep"):
        yield Rule(getattr(rows, flag) == 1, lambda r: f"--lora with {flag} above 1")
    if flag in _ALONG_TOKENS and kind in ("encoder-decoder", "vision model"):
        whole = getattr(rows, flag) == (flag != "sequence_parallel")
        yield Rule(whole, lambda r: f"{_ALONG_TOKENS[flag]} for the {kind} {model.name}")
    if flag == "tp" and (classes := model.decoder.head.vocabulary):
        yield Rule(rows.tp <= classes, lambda r: f"tp {r.tp} for a head with {classes} outputs")


def _schedule_launchability(job: Job, rows: Layouts) -> Iterator[Rule]:
    launch, virtual = job.stack.launch, rows.vpp > 1
    offered = np.where(
        virtual,
        _among(rows, "schedule", launch.virtual_schedules),
        _among(rows, "schedule", launch.schedules),
    )
    yield Rule(offered | (rows.pp == 1), lambda r: f"the {r.schedule} schedule with vpp {r.vpp}")
    in_rounds = (virtual | _among(rows, "schedule", launch.whole_rounds)) & ~rows.runs("dualpipe")
    yield Rule(
        ~in_rounds | (micro_batches(job, rows) % rows.pp == 0),
        lambda r: (
            f"{r.schedule} with micro-batches that are no multiple of pp {r.pp}: "
            + show_micro_batches(job, r)
        ),
    )


def _kv_heads_divide(kv_heads: int, tp: Ints, replicates: bool) -> Rule:
    return Rule(
        (kv_heads % tp == 0) | (replicates & (tp % kv_heads == 0)),
        lambda r: f"tp {r.tp} with {kv_heads} key-value heads",
    )


def _among(rows: Layouts, flag: str, values: Iterable[int | str]) -> Flags:
    allowed = np.zeros(8, bool)  # no flag that is looked up this way has more values
    allowed[[encode(flag, value) for value in values]] = True
    among: Flags = allowed[getattr(rows, flag)]
    return among
