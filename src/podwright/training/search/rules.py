"""Which layouts are valid.

Rules are grouped under the last flag that they read, in the order of `space.FLAG_ORDER`, so that a
search can drop a bad choice before it multiplies.
"""

from collections.abc import Iterator

import numpy as np

from podwright.base.columns import Ints
from podwright.model.towers import common_heads, lengths, unsplittable
from podwright.training.job import Job
from podwright.training.layout import Layout, Layouts, Rule


def validity(flag: str, job: Job, rows: Layouts) -> Iterator[Rule]:
    chips, slots = job.cluster.chips, job.depth + 2
    match flag:
        case "tp":
            yield Rule(
                chips % rows.tp == 0,
                lambda r: f"tp {r.tp} does not divide the {chips} chips. {_divisors('tp', chips)}",
            )
            yield _splittable("tp", job, rows)
            heads = common_heads(job.model)
            kind = "attention heads" if job.attentions else "heads of its scans"
            yield Rule(
                heads % rows.tp == 0,
                lambda r: (
                    f"tp {r.tp} does not divide the {heads} {kind}. "
                    + _divisors("tp", np.gcd(heads, chips))
                ),
            )
            if job.teacher:
                theirs = common_heads(job.teacher.model)
                yield Rule(
                    theirs % rows.tp == 0,
                    lambda r: f"tp {r.tp} does not divide the teacher's {theirs} heads. Lower it.",
                )
        case "cp":
            yield _splittable("cp", job, rows)
            yield Rule(
                chips % (rows.tp * rows.cp) == 0,
                lambda r: (
                    f"tp {r.tp} × cp {r.cp} = {r.tp * r.cp} does not divide the {chips} "
                    f"chips. {_divisors('cp', chips // r.tp)}"
                ),
            )
            yield Rule(
                job.common_length % rows.cp == 0,
                lambda r: (
                    f"cp {r.cp} does not divide {positions_in_words(job)}. "
                    + _divisors("cp", np.gcd(job.common_length, chips // r.tp))
                ),
            )
        case "pp":
            yield Rule(
                chips % (rows.tp * rows.cp * rows.pp) == 0,
                lambda r: (
                    f"tp {r.tp} × pp {r.pp} × cp {r.cp} = {r.tp * r.pp * r.cp} does not "
                    f"divide the {chips} chips. {_divisors('pp', chips // (r.tp * r.cp))}"
                ),
            )
            yield Rule(rows.pp <= slots, lambda r: _too_many_stages(r, job))
            if job.frozen_companion and job.teacher:
                yield Rule(
                    rows.pp <= job.frozen_companion.depth + 2,
                    lambda r: f"pp {r.pp} is more stages than the teacher has layers. Lower it.",
                )
            yield Rule(
                job.batch % np.maximum(rows.dp, 1) == 0,
                lambda r: (
                    f"dp = {chips} chips / (tp {r.tp} × pp {r.pp} × cp {r.cp}) = {r.dp} does "
                    f"not divide the batch of {job.batch} sequences. Give a batch that is a "
                    f"multiple of {r.dp}, or other degrees."
                ),
            )
        case "ep":
            experts = int(np.gcd.reduce([mixer.count for mixer in job.experts] or [1]))
            yield Rule(
                experts % rows.ep == 0,
                lambda r: (
                    f"ep {r.ep} does not divide the {experts} experts. " + _divisors("ep", experts)
                    if job.experts
                    else f"ep {r.ep} needs experts, and this model has none. Leave --ep out."
                ),
            )
            yield Rule(
                rows.dp * rows.cp * rows.tp % rows.ep == 0,
                lambda r: (
                    f"ep {r.ep} does not divide dp {r.dp} × cp {r.cp} × tp {r.tp} = "
                    f"{chips // r.pp}. {_divisors('ep', np.gcd(experts, chips // r.pp))}"
                ),
            )
        case "zero" if "parameters" in job.offload:
            yield Rule(
                rows.zero == 3,
                lambda r: "--offload parameters fetches each layer as ZeRO-3 does. Give --zero 3.",
            )
        case "fsdp_group":
            yield Rule(
                rows.dp * rows.cp % rows.fsdp_group == 0,
                lambda r: (
                    f"fsdp-group {r.fsdp_group} does not divide dp {r.dp} × cp {r.cp} = "
                    f"{r.dp * r.cp}. {_divisors('fsdp-group', r.dp * r.cp)}"
                ),
            )
            yield Rule(
                (rows.zero > 0) | (rows.fsdp_group == 1),
                lambda r: (
                    f"fsdp-group {r.fsdp_group} has nothing to shard under zero 0. "
                    "Give --zero 1, 2 or 3."
                ),
            )
        case "micro_batch":
            yield Rule(
                job.batch % (rows.dp * rows.micro_batch) == 0,
                lambda r: (
                    f"dp {r.dp} × micro-batch {r.micro_batch} = {r.dp * r.micro_batch} does "
                    f"not divide the batch of {job.batch} sequences. "
                    + _divisors("micro-batch", job.batch // r.dp)
                ),
            )
        case "vpp":
            yield Rule(
                (rows.vpp == 1) | (rows.pp > 1),
                lambda r: f"vpp {r.vpp} needs a pipeline. Give --pp 2 or more.",
            )
            yield Rule(rows.pp * rows.vpp <= slots, lambda r: _too_many_stages(r, job))
        case "schedule":
            yield from _schedule_validity(job, rows)


def _splittable(degree: str, job: Job, rows: Layouts) -> Rule:
    whole = unsplittable(job.model)
    layers = "LSTM layers" if whole == "lstm" else whole
    return Rule(
        (getattr(rows, degree) == 1) | (not whole),
        lambda r: f"{degree} cannot split the {layers} of {job.model.name}. Leave --{degree} out.",
    )


def _schedule_validity(job: Job, rows: Layouts) -> Iterator[Rule]:
    yield Rule(
        rows.runs("1f1b") | (rows.pp > 1),
        lambda r: f"The {r.schedule} schedule needs a pipeline. Give --pp 2 or more.",
    )
    yield Rule(
        ~rows.runs("1f1b") | (rows.vpp == 1),
        lambda r: f"1f1b runs one stage a rank, not vpp {r.vpp}. Give --schedule interleaved.",
    )
    yield Rule(
        ~rows.runs("interleaved") | (rows.vpp > 1),
        lambda r: "The interleaved schedule needs several stages a rank. Give --vpp 2 or more.",
    )
    plain, count = ~rows.runs("dualpipe"), micro_batches(job, rows)
    yield Rule(
        plain | (rows.vpp == 2) | ((rows.vpp == 1) & (rows.pp % 2 == 0)),
        lambda r: (
            f"dualpipe cannot fold pp {r.pp} × vpp {r.vpp}. Give an even --pp with --vpp 1, "
            "or --vpp 2 for its V shape."
        ),
    )
    yield Rule(
        plain | ((count >= 2 * rows.pp) & (count * rows.vpp % 2 == 0)),
        lambda r: (
            f"dualpipe needs at least 2 × pp = {2 * r.pp} micro-batches, half from each end, "
            f"and {show_micro_batches(job, r)}. Lower --pp or --micro-batch."
        ),
    )


def positions_in_words(job: Job) -> str:
    """What a split along the sequence must divide."""
    first, *others = dict.fromkeys(lengths(job.model, job.seq_len))
    if others:
        return f"both the {first} and the {others[0]} positions of the two towers"
    return f"the sequence of {first} tokens"


def micro_batches(job: Job, rows: Layouts) -> Ints:
    return job.batch // (rows.dp * rows.micro_batch)


def show_micro_batches(job: Job, r: Layout) -> str:
    count = job.batch // (r.dp * r.micro_batch)
    return f"batch {job.batch} / (dp {r.dp} × micro-batch {r.micro_batch}) = {count}"


def _too_many_stages(r: Layout, job: Job) -> str:
    return (
        f"pp {r.pp} × vpp {r.vpp} = {r.pp * r.vpp} stages, but there are only {job.depth} layers, "
        f"the embedding and the head to share out. Keep the product to {job.depth + 2} or less."
    )


def divisors(number: int) -> Ints:
    small = np.arange(1, int(number**0.5) + 1)
    small = small[number % small == 0]
    return np.append(small, number // small[small * small < number][::-1])


def _divisors(flag: str, number: int) -> str:
    *most, last = (str(divisor) for divisor in divisors(int(number))[:12])
    return f"Try --{flag} {', '.join(most)} or {last}." if most else f"Give --{flag} {last}."
