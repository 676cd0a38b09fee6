"""The work of a replica's steps over their sizes, from the model's operations.

No constant of serving enters here, so a fit derives it once.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeGuard

import numpy as np

from podwright.base.columns import Floats
from podwright.model.operations import (
    AttentionCore,
    Contraction,
    Elementwise,
    Operation,
    Pass,
    Scan,
)
from podwright.model.spec import Block, Head
from podwright.model.towers import Placed
from podwright.network.collectives import send_s
from podwright.profile.profile import Profile
from podwright.serving.cost.charges import (
    ACCOUNTS,
    Charge,
    Chip,
    charges,
    chip_of,
    decode_charges,
    host_charges,
    kernels_of,
    prefill_charges,
    prefill_start,
)
from podwright.serving.cost.layers import (
    host_share,
    is_routed,
    layers_of,
    operations,
    precisions_of,
    stages,
    token_pass,
)
from podwright.serving.replica import Replica

# Times are linear between these sizes: the powers of two, and halfway between them.
SIZES = np.array([1, *np.outer(2.0 ** np.arange(1, 21), (1, 1.5)).flat])
_FULL_CHIP = 4096  # prompts enough to keep every unit busy


@dataclass(frozen=True, kw_only=True)
class Work:
    """Of one pass through all stages, on the busiest chip. Arrays are [size, account]."""

    own: Floats  # by the tokens of one rank of data-parallel attention
    experts: Floats  # by the tokens of all those ranks
    head: Floats  # by one rank's sampled tokens
    source: Floats  # by the tokens that an encoder reads for its decoder
    images: Floats  # by the prompts that bring them
    recurrence: Floats  # one of the turns that wait for each other, by its sequences
    decoding: Floats  # [sequences, context, account]
    prompt_token: Floats  # attention, for the mean token of a prompt of that length
    prompt_start: Floats  # [account]: attention's fixed time in a step with prompts
    kernels: float  # that the host launches where there is no graph
    busy_layers: int  # with experts, a scan or an indexer
    reads_source: bool  # so the decoder sees only one token of a prompt


def derive_work(replica: Replica, profile: Profile) -> Work:
    by_size = ("own", "experts", "head", "source", "images", "recurrence", "prompt_token")
    tables: dict[str, Floats] = {name: np.zeros((len(SIZES), len(ACCOUNTS))) for name in by_size}
    tables["decoding"] = np.zeros((len(SIZES), len(SIZES), len(ACCOUNTS)))
    tables["prompt_start"] = np.zeros(len(ACCOUNTS))
    whole, kernels, busy_layers = chip_of(replica, profile), 0.0, 0
    # The stages pass requests round, so all keep the pace of the fullest.
    blocks = [sum(n for p, n in s.items() if isinstance(p.layer, Block)) for s in stages(replica)]
    unevenness = max(blocks) * len(blocks) / sum(blocks)
    for placed, count in layers_of(replica).items():
        chip = replace(whole, precisions=precisions_of(replica, placed))
        repeats = count * (unevenness if isinstance(placed.layer, Block) else 1)
        for table, found in _layer_charges(placed, chip):
            for account, amount in found:
                tables[table][..., ACCOUNTS.index(account)] += repeats * amount
        ops = operations(replica, placed, token_pass(replica, placed, 1))
        kernels += count * sum(kernels_of(op, chip) for op in ops)
        busy_layers += count * sum(map(_is_busy, ops))
    stream_bytes = SIZES * replica.model.decoder.width * whole.wide_bytes / replica.layout.tp
    sends_s = replica.layout.pp * send_s(stream_bytes, whole.groups["pp"])
    tables["own"][:, ACCOUNTS.index("network_slowdown")] += sends_s
    return Work(
        **tables,
        kernels=float(kernels),
        busy_layers=busy_layers,
        reads_source=replica.model.kind == "encoder-decoder",
    )


def _layer_charges(placed: Placed, chip: Chip) -> Iterator[tuple[str, Iterator[Charge]]]:
    """Each with the table of `Work` that it belongs in."""
    replica = chip.replica
    model, run = replica.model, token_pass(replica, placed, SIZES)
    reads = placed.tower < len(model.towers) - 1

    def ops(run: Pass) -> list[Operation]:
        return operations(replica, placed, run)

    def placed_charges(op: Operation) -> Iterator[Charge]:
        share = host_share(replica, placed, op)
        on_chip = decode_charges(op, chip) if _mixes(op) else charges(op, chip)
        yield from ((account, amount * (1 - share)) for account, amount in on_chip)
        if share:
            yield from ((account, amount * share) for account, amount in host_charges(op, chip))

    if reads and model.images:
        for op in ops(replace(run, sequences=SIZES * model.images, decoding=False)):
            yield "images", prefill_charges(op, chip) if _mixes(op) else charges(op, chip)
        return
    if isinstance(placed.layer, Head) and not reads:
        yield from (("head", charges(op, chip)) for op in ops(replace(run, sequences=SIZES)))
        return
    pooled = ops(replace(run, sequences=run.sequences / replica.layout.attention_dp))
    for op, shared, longer in zip(ops(run), pooled, ops(replace(run, query_len=2)), strict=True):
        if is_routed(op):
            yield "experts", placed_charges(shared)
        elif isinstance(longer, Contraction | Elementwise) and longer.steps == 2:
            yield "recurrence", charges(op, chip)
        elif not _mixes(op):
            yield "source" if reads else "own", placed_charges(op)
        elif isinstance(op, Scan) or op.indexes:  # each comes with many small kernels
            yield "own", iter([("scan_s" if isinstance(op, Scan) else "indexer_s", 1)])

    prompts = Pass(sequences=_FULL_CHIP, query_len=SIZES, context_len=SIZES)
    if reads or model.kind != "encoder-decoder":
        for op in filter(_mixes, ops(prompts)):
            each = ((name, s / (_FULL_CHIP * SIZES)) for name, s in prefill_charges(op, chip))
            yield "prompt_token", each
            yield "prompt_start", prefill_start(chip)
    else:
        for op in ops(Pass(sequences=SIZES, query_len=1, context_len=1, source_len=1)):
            if isinstance(op, Contraction) and op.reads_source:
                yield "source", charges(op, chip)
    if not reads:
        # A context counts source and answer together, so cross-attention adds only its fixed time.
        context = np.maximum(SIZES, replica.query_len)
        run = Pass(
            sequences=SIZES[:, None],
            query_len=replica.query_len,
            context_len=context,
            source_len=1,
            decoding=True,
        )
        yield from (("decoding", placed_charges(op)) for op in filter(_mixes, ops(run)))


def _mixes(op: Operation) -> TypeGuard[AttentionCore | Scan]:
    return isinstance(op, AttentionCore | Scan)


def _is_busy(op: Operation) -> bool:
    if isinstance(op, Elementwise):
        return op.picks_experts
    return isinstance(op, Scan) or (isinstance(op, AttentionCore) and op.indexes)
