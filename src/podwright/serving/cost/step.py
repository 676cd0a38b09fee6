"""The time of one step of a replica: its work, priced under the constants."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import fields
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from podwright.base.columns import Column, Floats
from podwright.model.spec import Experts
from podwright.profile.profile import Profile
from podwright.profile.serving import ServingConstants
from podwright.serving.cost.charges import ACCOUNTS, COMPUTING, Account
from podwright.serving.cost.layers import draft_of
from podwright.serving.cost.work import SIZES, Work, derive_work
from podwright.serving.lengths import media_positions
from podwright.serving.replica import Replica

_SIZES: list[float] = SIZES.tolist()
# Seconds, or an array of accounts. The sums below are the same for both.
Amount = Any
GRAPH_TOKENS = 512  # in the largest step that vLLM captures a graph for
MEDIA_CORES = 12  # of the host for each chip, as a DGX has beside those that its engine takes
_NEWEST_RUNS, _OLDEST_YEARS = 2026.5, 2


class Step(NamedTuple):
    """What one step does, over all ranks of data-parallel attention."""

    decodes: int = 0  # running requests
    context: float = 0  # their mean length
    prompts: int = 0  # whole or in part
    prompt_tokens: int = 0
    position: float = 0  # of those tokens in their prompts, on average
    begun: float = 0  # the prompts that begin here, and so have their images read
    turns: int = 1  # the micro-batches of a pipeline that the prompts fill


# A step's fields. The scheduler's loop makes and unpacks a plain tuple in a third of the time.
Sizes = tuple[int, float, int, int, float, float, int]


class Tables:
    """Adds up a step from the work at the nearest sizes. `rates` turn accounts into seconds."""

    def __init__(self, replica: Replica, work: Work, rates: Floats | None = None) -> None:
        def priced(table: Floats) -> Floats:
            return table if rates is None else table @ rates

        def by_size(table: Floats) -> Callable[[int], Amount]:
            return cache(_between(priced(table)))

        self._ranks, self._stages = replica.layout.attention_dp, replica.layout.pp
        self._query_len = replica.query_len
        self._own, self._experts, self._head = map(by_size, (work.own, work.experts, work.head))
        self._source = by_size(work.source) if work.source.any() else None
        self._images = by_size(work.images) if work.images.any() else None
        self._recurrence = by_size(work.recurrence) if work.recurrence.any() else None
        self._reads_source = work.reads_source
        by_sequences = _between(priced(work.decoding))
        self._decoding = cache(lambda sequences: _between(by_sequences(sequences)))
        self._prompt_token = _between(priced(work.prompt_token))
        self._prompt_start = (
            work.prompt_start if rates is None else float(work.prompt_start @ rates)
        )

    def amount(self, step: Sizes) -> Amount:
        """Ranks move in lockstep, and so do a pipeline's micro-batches: the busiest sets the time.

        The others' wait for it is the pipeline's bubble.
        """
        decodes, context, prompts, prompt_tokens, position, begun, turns = step
        ranks, query_len = self._ranks, self._query_len
        decodes = -(-decodes // self._stages)
        own_decodes = -(-decodes // ranks)
        decoded = own_decodes * query_len
        if not prompts:
            total = self._own(decoded) + self._experts(decodes * query_len) + self._head(decoded)
            if self._recurrence:
                total = total + self._recurrence(own_decodes) * query_len
            return total + self._decoding(own_decodes)(context) if decodes else total
        own_prompts, prompt_tokens = -(-prompts // (ranks * turns)), -(-prompt_tokens // turns)
        own_prompt_tokens = prompt_tokens // (prompts if prompts < ranks else ranks)
        total = (
            self._own(decoded + (own_prompts if self._reads_source else own_prompt_tokens))
            + self._experts(decodes * query_len + prompt_tokens)
            + self._head(decoded + own_prompts)
            + self._prompt_start
            # On average, a token there costs what one of a prompt twice as long does.
            + own_prompt_tokens * self._prompt_token(2 * position)
        )
        if decodes:
            total = total + self._decoding(own_decodes)(context)
        if self._source:
            total = total + self._source(own_prompt_tokens)
        if begun and self._images:
            # A mean step of the steady state may hold a part of a beginning.
            total = total + self._images(math.ceil(begun / (ranks * turns))) * min(begun, 1)
        if self._recurrence:
            waits = max(prompt_tokens * turns / prompts, query_len)
            total = total + self._recurrence(own_decodes + own_prompts) * waits
        if turns > 1 and prompts == 1 and not decodes:  # a lone prompt first fills the pipeline
            total = total * (1 + begun * (turns - 1) / self._stages)
        return total


class StepWork:
    """A replica's steps with its draft's, in accounts or under `rates` in seconds."""

    def __init__(self, replica: Replica, profile: Profile) -> None:
        self.replica, self.work = replica, derive_work(replica, profile)
        draft = draft_of(replica)
        self._draft = draft and (draft, derive_work(draft, profile))

    def of_model(self, rates: Floats | None = None) -> Callable[[Sizes], Amount]:
        return Tables(self.replica, self.work, rates).amount

    def whole(self, rates: Floats | None = None) -> Callable[[Sizes], Amount]:
        own = self.of_model(rates)
        if not self._draft:
            return own
        draft, further = Tables(*self._draft, rates).amount, self.replica.query_len - 2

        def amount(step: Sizes) -> Amount:
            """The draft reads the prompts once, and then proposes one token at a time."""
            total = own(step) + draft(step)
            return total + further * draft(Step(*step[:2])) if step[0] else total

        return amount


class StepTimer:
    """Seconds of any step of one replica. Engine settings that are only limits change nothing."""

    def __init__(self, work: StepWork, profile: Profile) -> None:
        self.work, self.constants = work, constants_for(work.replica, profile)
        self.host = host_of(work.replica, work.work)
        self._rates = np.array(rates_of(self.constants, self.host))
        self._chip_s = work.whole(self._rates)
        self.media_s = media_positions(work.replica.model) * profile.serving["media_s"].value
        self._shared_media_s = self.media_s / (MEDIA_CORES * work.replica.layout.chips)
        self._host_s: Callable[[int, bool, bool], tuple[float, float]] = cache(
            partial(host_times_s, host=self.host, constants=self.constants)
        )
        self._decoding = cache(self._decoding_line)

    def __call__(self, step: Sizes) -> float:
        decodes, context, prompts, tokens, _, begun, _ = step
        if prompts:
            beside_s, after_s = self._host_s(decodes + prompts, tokens > 0, tokens > GRAPH_TOKENS)
            chip_s: float = self._chip_s(step)
            if self.media_s:
                beside_s = max(beside_s, begun * self._shared_media_s)
        else:
            upper = bisect_left(_SIZES, context)
            start_s, slope_s, beside_s, after_s = self._decoding(decodes, upper)
            chip_s = start_s + slope_s * context
        chip_s, beside_s = chip_s * chip_s, beside_s * beside_s  # they add as fourth powers
        return math.sqrt(math.sqrt(chip_s * chip_s + beside_s * beside_s)) + after_s

    def _decoding_line(self, decodes: int, upper: int) -> tuple[float, float, float, float]:
        """Between two sizes the chip's time is linear in the context. Most steps only decode."""
        upper = min(max(upper, 1), len(_SIZES) - 1)
        low, high = _SIZES[upper - 1 : upper + 1]
        low_s, high_s = self._chip_s(Step(decodes, low)), self._chip_s(Step(decodes, high))
        slope_s = (high_s - low_s) / (high - low)
        return low_s - slope_s * low, slope_s, *self._host_s(decodes, False, False)

    def parts_s(self, step: Step) -> dict[str, float]:
        """They add up to the step."""
        priced = dict(zip(ACCOUNTS, self.work.of_model()(step) * self._rates, strict=True))
        parts = {name: float(sum(priced[key] for key in keys)) for name, keys in _PARTS.items()}
        has_draft = self.work.replica.speculation is not None
        parts["draft"] = self._chip_s(step) - sum(parts.values()) if has_draft else 0
        return parts | {"host": self(step) - sum(parts.values())}

    def busy_shares(self, step: Step) -> tuple[float, float]:
        """Of its time: while the chip computes, and while it moves bytes. The host has the rest."""
        shares = self.work.whole()(step) * self._rates / self(step)
        computing = float(shares[[account in COMPUTING for account in ACCOUNTS]].sum())
        return computing, float(shares.sum()) - computing

    def front_end_s(self, input_tokens: Column, running: float = 0) -> Column:
        return front_end_s(input_tokens, running, self.constants) + self.media_s


def timer_of(replica: Replica, profile: Profile) -> StepTimer:
    return StepTimer(StepWork(replica, profile), profile)


_PARTS: dict[str, tuple[Account, ...]] = {
    "reading weights": (
        "weight_read_slowdown",
        "expert_read_slowdown",
        "even_routing",
        "unpack_flops",
    ),
    "offloaded layers": ("offload_slowdown",),
    "matmuls": (
        "compute_slowdown",
        "narrow_compute_slowdown",
        "expert_compute_slowdown",
        "expert_imbalance",
        "unpack_compute_share",
        "fp4_compute_share",
        "matvec_slowdown",
    ),
    "attention": (
        "decode_attention_slowdown",
        "decode_compute_slowdown",
        "prefill_attention_slowdown",
        "sparse_attention_slowdown",
        "vector_attention_slowdown",
        "scan_read_slowdown",
        "scan_slowdown",
        "scan_s",
        "indexer_s",
        "key_walk_s",
    ),
    "element-wise": ("stream_slowdown", "small_kernel_slowdown", "routing_s"),
    "network": (
        "network_latency_slowdown",
        "network_slowdown",
        "all_to_all_slowdown",
        "pcie_contention_share",
    ),
}


class Host(NamedTuple):
    """What a step's time depends on beside its work. In a fit, each is a column."""

    kernels: Amount  # of a step
    busy_layers: Amount  # with experts, a scan or an indexer, whose Python takes longer
    decodes_eagerly: Amount  # the host launches those one by one
    prefills_eagerly: Amount
    outgrows_graphs: Amount  # a long step runs compiled pieces, which the host launches
    schedules_ahead: Amount
    schedulers: Amount  # among which a step's requests are divided
    untuned: Amount
    age_years: Amount  # of an engine in Python, whose kernels and fusions still improve


def host_of(replica: Replica, work: Work) -> Host:
    stack, chip, layout = replica.stack, replica.cluster.chip, replica.layout
    has_graphs, launches = replica.cuda_graphs and stack.graphs_decode, chip.kind == "gpu"
    return Host(
        kernels=work.kernels * launches,
        busy_layers=work.busy_layers * launches,
        decodes_eagerly=not has_graphs,
        prefills_eagerly=not (stack.graphs_prefill and has_graphs),
        outgrows_graphs=stack.runtime == "lean-python",
        schedules_ahead=stack.schedules_ahead,
        schedulers=layout.attention_dp * layout.pp,
        untuned=chip.architecture in stack.untuned,
        age_years=min(max(_NEWEST_RUNS - stack.date, 0), _OLDEST_YEARS)
        * ("python" in stack.runtime),
    )


def rates_of(constants: ServingConstants, host: Host) -> list[Amount]:
    """Seconds for a unit of each account."""
    factor = constants.untuned_slowdown**host.untuned * constants.chip_slowdown
    factor = factor * constants.engine_slowdown * constants.yearly_slowdown**host.age_years
    return [getattr(constants, account) * factor for account in ACCOUNTS]


def host_times_s(
    sequences: Amount, has_prompts: Amount, is_long: Amount, host: Host, constants: ServingConstants
) -> tuple[Amount, Amount]:
    """What runs beside the chip's work, so that the longer counts, and what follows it."""
    eager = has_prompts * host.prefills_eagerly + (1 - has_prompts) * host.decodes_eagerly
    share = eager + (1 - eager) * is_long * host.outgrows_graphs * constants.compiled_dispatch
    launches_s = host.kernels * constants.dispatch_s + host.busy_layers * constants.layer_dispatch_s
    scheduling_s = constants.step_host_s + sequences / host.schedulers * constants.sequence_host_s
    hidden_s = scheduling_s * host.schedules_ahead * constants.host_hidden
    return share * launches_s + hidden_s, scheduling_s - hidden_s


def front_end_s(input_tokens: Column, running: Column, constants: ServingConstants) -> Column:
    """Outside the scheduler: HTTP, tokenizing, and the first token's way back.

    One event loop does it all, so a request also waits for the others' tokens to be streamed.
    """
    own_s = constants.request_s + input_tokens * constants.prompt_token_s
    return own_s + running * constants.stream_s


def constant_keys(replica: Replica) -> tuple[str, ...]:
    """The first of these that a constant has a value for applies."""
    chip, stack = replica.cluster.chip, replica.stack
    # A site's runs speak for their deployment, and less for their engine on their kind of chip.
    scope = f"{stack.name} on {chip.architecture or chip.key}"
    degrees = "".join(f", {name} {n}" for name, n in replica.layout.degrees.items() if n > 1)
    deployment = (
        f"{_shape(replica)} in {replica.precisions.name} with {stack.name} on {chip.key}{degrees}"
    )
    return (deployment, scope, chip.architecture, chip.fabric, chip.kind, stack.name, stack.runtime)


def model_key(replica: Replica) -> str:
    """Of a site's constants for the deployments of a measured model that have no runs."""
    return f"{_shape(replica)} with {replica.stack.name} on {replica.cluster.chip.key}"


def _shape(replica: Replica) -> str:
    """A model goes by many names, so this stands for it."""
    model, tower = replica.model, replica.model.decoder
    experts = max((each.count for each in model.mixers if isinstance(each, Experts)), default=0)
    return f"{model.family} {len(tower.blocks)}x{tower.width}{f'x{experts}' if experts else ''}"


def constants_for(replica: Replica, profile: Profile) -> ServingConstants:
    deployment, *wider = constant_keys(replica)
    keys = deployment, model_key(replica), *wider
    names = (field.name for field in fields(ServingConstants))
    return ServingConstants(**{name: profile.serving[name].value_for(*keys) for name in names})


def _between(table: Floats) -> Callable[[float], Amount]:
    """Linear between the sizes, and beyond the last."""
    # Lists of floats are read several times faster than arrays are.
    values, sizes, last = table.tolist() if table.ndim == 1 else table, _SIZES, len(_SIZES) - 1

    def at(size: float) -> Amount:
        upper = bisect_left(sizes, size, 1, last)
        low, value = sizes[upper - 1], values[upper - 1]
        return value + (values[upper] - value) * ((size - low) / (sizes[upper] - low))

    return at
