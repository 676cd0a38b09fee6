"""What a reader of an estimate should know: assumptions, and options that had no effect."""

from collections.abc import Iterator

import numpy as np

from podwright.base.columns import round_up
from podwright.base.notes import Note
from podwright.base.units import GIB
from podwright.evidence.gaps import unmeasured_kind
from podwright.model.adapters import PLAIN_EXPERTS, joined_projections
from podwright.model.inputs import length_notes
from podwright.model.spec import LinearAttention, StateSpace
from podwright.network.collectives import collective_s
from podwright.network.groups import group_at
from podwright.profile.profile import Calibration
from podwright.profile.releases import GENERIC
from podwright.profile.stack import stack_of_year
from podwright.training.cost.encoders import encoding_of
from podwright.training.cost.pricing import Pricer, constant_keys
from podwright.training.data.lengths import count_of
from podwright.training.job import Job
from podwright.training.layout import Layouts
from podwright.training.question import has_flash
from podwright.training.search.space import unsupported_in_launch


def notes_on(pricer: Pricer, row: Layouts, site: Calibration | None) -> Iterator[str]:
    job, layout = pricer.job, row.row(0)
    cluster = job.cluster
    yield from job.model.notes
    if (
        (ahead := len(job.model.prediction_layers))
        and job.model.decoder.head.predictions == 1
        and not job.lora
    ):
        yield f"Its multi-token prediction is left out. --mtp {ahead} trains it too."
    yield from cluster.notes
    yield from length_notes(job.model, job.seq_len)
    if any(isinstance(mixer, StateSpace | LinearAttention) for mixer in job.model.mixers):
        yield "Scans count under attention, and are taken to have fused kernels in any stack."
    own = stack_of_year(job.stack.name, job.stack.year)
    yield from _diffusion_notes(pricer)
    is_for_text = job.stack.name != GENERIC and not (job.model.pipeline and job.stack.plain_loop)
    if unmeasured_kind(job.model) and job.stack.launch.any_model and is_for_text:
        yield f"This takes the kernels and layouts that {job.stack} has for text decoders."
    if not has_flash(job.stack, cluster.chip, job.precision):
        yield (
            f"There is no flash attention on {cluster.chip.key} in {job.precision}, so every score "
            "is kept in memory."
        )
    elif job.stack.attention != own.attention and not job.attentions:
        yield f"--attention has no effect: {job.model.name} has no attention layers."
    if unsupported := unsupported_in_launch(job, row):
        yield Note.of("cannot_launch", f"{job.stack} cannot launch {'; nor '.join(unsupported)}.")
    if job.stack.compile and job.stack.fuses_blocks:
        yield f"--compile has no effect: {job.stack} fuses that work already."
    if ("tp" in job.stack.overlaps) != ("tp" in own.overlaps):
        if job.on_cpu:
            yield "--tp-overlap has no effect on CPUs, whose cores also move the messages."
        elif not (layout.tp > 1 and layout.sequence_parallel):
            yield "--tp-overlap matters only with tp and sequence parallelism."
    if layout.sequence_parallel and layout.tp == 1:
        yield "Sequence parallelism has no effect at tp 1."
    if layout.zero and layout.fsdp_group == 1 and not (job.experts or job.offload):
        effect = "only adds DeepSpeed's costs" if job.stack.deepspeed_zero else "has no effect"
        yield f"zero {layout.zero} {effect}: there is one rank to shard over."
    if layout.zero > 1 and layout.pp > 1 and job.stack.always_fsdp:
        yield f"In a pipeline, zero {layout.zero} gathers and reduces once a step, as zero 1 does."
    elif layout.zero == 3 and layout.pp > 1:
        yield "In a pipeline, zero 3 keeps a stage's weights gathered for the whole step."
    if layout.vpp > 1 and job.depth % (layout.pp * layout.vpp):
        yield Note.of(
            "method", "The wait of uneven stages is approximate. `plan --report` plays them."
        )
    yield from _offload_notes(job)
    yield from _lora_notes(job)
    yield from _data_notes(job)
    if job.optimizer == "adamw-bf16" and job.stack.deepspeed_zero and layout.zero:
        yield "DeepSpeed steps fp32 master weights, so its moments are fp32 even with adamw-bf16."
    if job.frozen_passes and not job.lora and job.stack.deepspeed_zero and layout.zero in (1, 2):
        yield (
            f"Under zero {layout.zero}, every chip holds the whole frozen model. Such runs have "
            "needed far more than the count, so the range reaches high. zero 3 shards it."
        )
    if cluster.chip.fabric == "pcie" and min(cluster.fast_domain, cluster.chips) > 1:
        yield (
            f"PCIe hosts differ severalfold. This takes an all-gather over {cluster.fast_domain} "
            f"cards at {_gather_gb_per_s(pricer):.2g} GB/s; scale fabric_gb_per_s in a cluster "
            "file to match yours."
        )
    if site and not site.covers(*constant_keys(job)):
        scopes = ", ".join(site.scopes)
        yield f"The profile is for {scopes}, and changes nothing for {cluster.chip.key}."


def _diffusion_notes(pricer: Pricer) -> Iterator[str]:
    if (pipeline := pricer.job.model.pipeline) is None:
        return
    if pipeline.denoisers > 1:
        yield "This trains one of its two denoisers. The other takes a run of its own."
    if not pricer.job.encodes:
        sample_s = encoding_of(pipeline, pricer.device).sample_s
        yield (
            f"Latents and prompts are taken from a cache, which takes a chip {sample_s:.2g} s a "
            "sample to fill. --encode runs the encoders and the VAE in each step."
        )


def _offload_notes(job: Job) -> Iterator[str]:
    if job.pages_out:
        yield (
            f"The state of {job.optimizer} has no room on the chip, so it is paged to the host and "
            "back in every step. All of it is priced as moving, at the full speed of the link."
        )
    if job.held_by_host:
        check = (
            " Give --host-memory to check that a node holds it." if not job.host_memory_gib else ""
        )
        yield f"The host link is taken as {job.cluster.chip.host_gb_per_s:g} GB/s a chip.{check}"
    elif job.host_memory_gib:
        yield "Nothing is offloaded, so --host-memory has no effect."
    if (
        job.steps_on_host
        and job.stack.deepspeed_zero
        and job.optimizer not in ("adamw", "adamw-bf16")
    ):
        yield f"DeepSpeed steps its own fp32 AdamW on the host, in place of {job.optimizer}."


def _lora_notes(job: Job) -> Iterator[str]:
    if not job.lora:
        return
    family = job.model.family
    for joined in joined_projections(job.model):
        if len(set(map(job.lora.adapts, joined))) > 1:
            yield f"{family} holds {', '.join(joined)} as one module, with one adapter."
    if job.model.quantization and not job.lora.base_precision:
        yield (
            f"Few tools train through {job.model.quantization.weights} weights, so here they are "
            f"expanded to {job.wide_precision}. --base-precision nf4 keeps them small."
        )
    if job.experts and family in PLAIN_EXPERTS:
        yield f"PEFT finds no modules in {family}'s routed experts, so they get no adapters."
    if job.experts and not job.quantizes_experts:
        yield (
            "bitsandbytes leaves the joined experts of transformers 5 unquantized. Only Unsloth, "
            "and Axolotl with quantize_moe_experts, reach them."
        )


def _data_notes(job: Job) -> Iterator[str]:
    data, rows = job.data, job.rows
    if job.teacher:
        yield from (f"Of the teacher: {note}" for note in job.teacher.model.notes)
        yield Note.of("method", "The teacher scores the data's own text. Nothing is generated.")
    if not (data and rows):
        if job.packing:
            yield (
                "With no lengths, each packed row is priced as one document, which is its most "
                "attention. --data gives them."
            )
        return
    yield from data.notes
    if rows.cut_sequences:
        yield (
            f"--seq-len {job.seq_len} cuts {rows.cut_sequences:,} of {count_of(rows.sequences):,} "
            f"sequences. The longest has {data.longest:,} tokens."
        )
    elif 2 * (usual := rows.length_within(0.99)) < data.longest:
        yield (
            f"A few long samples set the memory: 99% have at most {usual:,} tokens. "
            f"--seq-len {round_up(usual, 128):.0f} would cut the others."
        )
    if job.row_sequences == 2 and not data.shorter:
        yield "The data has one length for each pair, so both of its sequences are that long."
    if rows.count < job.batch:
        yield f"The data makes only {rows.count:,} rows, so no step is as full as the one priced."
    if job.packing and job.stack.attention == "standard":
        yield "Without flash attention, a packed row computes the scores between its documents too."
    if not (job.packing or job.stack.padding_multiple):
        yield f"Under {job.stack.name}, every sample is taken as padded to --seq-len."


def _gather_gb_per_s(pricer: Pricer) -> float:
    """The bus bandwidth that nccl-tests would print."""
    cards, zero = pricer.job.cluster.fast_domain, np.zeros(1, np.int64)
    node = group_at(pricer.fabric, stride=zero + 1, ranks=zero + cards, placement=zero)
    return float(GIB * (cards - 1) / cards / collective_s("all_gather", GIB, node)[0] / 1e9)
