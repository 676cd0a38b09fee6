"""The time of one step of a replica: its work, priced under the constants."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from podwright.base.columns import Column, Floats
from podwright.profile.profile import Profile
from podwright.profile.serving import ServingConstants
from podwright.serving.cost.charges import ACCOUNTS
from podwright.serving.cost.layers import draft_of
from podwright.serving.cost.work import SIZES, Work, derive_work
from podwright.serving.replica import Replica

_SIZES: list[float] = SIZES.tolist()
# Seconds, or an array of accounts. The sums below are the same for both.
Amount = Any


class Step(NamedTuple):
    """What one step does, over all ranks of data-parallel attention."""

    decodes: int = 0  # running requests
    context: float = 0  # their mean length
    prompts: int = 0  # whole or in part
    prompt_tokens: int = 0
    position: float = 0  # of those tokens in their prompts, on average
    begun: float = 0  # the prompts that begin here, and so have their images read


class Tables:
    """Adds up a step from the work at the nearest sizes. `rates` turn accounts into seconds."""

    def __init__(self, replica: Replica, work: Work, rates: Floats | None = None) -> None:
        def rows(table: Floats) -> Amount:
            return table if rates is None else (table @ rates).tolist()

        def by_size(table: Floats) -> Callable[[int], Amount]:
            values = rows(table)
            return cache(lambda size: _between(values, size))

        self._ranks, self._query_len = replica.layout.attention_dp, replica.query_len
        self._own, self._experts, self._head = map(by_size, (work.own, work.experts, work.head))
        self._source = by_size(work.source)
        self._images = by_size(work.images) if work.images.any() else None
        self._recurrence = by_size(work.recurrence) if work.recurrence.any() else None
        self._reads_source = work.reads_source
        self._decoding = cache(lambda sequences: rows(_between(work.decoding, sequences)))
        self._prompt_token, self._prompt_start = rows(work.prompt_token), rows(work.prompt_start)

    def amount(self, step: Step) -> Amount:
        decodes, context, prompts, prompt_tokens, position, begun = step
        # Ranks move in lockstep and a request stays on one, so the busiest sets the time.
        own_decodes, own_prompts = -(-decodes // self._ranks), -(-prompts // self._ranks)
        own_prompt_tokens = prompts and prompt_tokens // min(prompts, self._ranks)
        decoded = own_decodes * self._query_len
        total = (
            self._own(decoded + (own_prompts if self._reads_source else own_prompt_tokens))
            + self._experts(decodes * self._query_len + prompt_tokens)
            + self._head(decoded + own_prompts)
        )
        if decodes:
            total = total + _between(self._decoding(own_decodes), context)
        if prompts:
            # On average, a token there costs what one of a prompt twice as long does.
            token = _between(self._prompt_token, 2 * position)
            total = total + self._prompt_start + own_prompt_tokens * token
            total = total + self._source(own_prompt_tokens)
        if begun and self._images:
            # A mean step of the steady state may hold a part of a beginning.
            total = total + self._images(math.ceil(begun / self._ranks)) * min(begun, 1)
        if self._recurrence:
            turns = max(prompts and prompt_tokens / prompts, self._query_len)
            total = total + self._recurrence(own_decodes + own_prompts) * turns
        return total


class StepTimer:
    """Seconds of any step of one replica. Engine settings that are only limits change nothing."""

    def __init__(self, replica: Replica, profile: Profile) -> None:
        self.constants = constants_for(replica, profile)
        rates = np.array([getattr(self.constants, account) for account in ACCOUNTS])
        self._work = derive_work(replica, profile)
        self._replica, self._tables = replica, Tables(replica, self._work, rates)
        self._host = host_of(replica, self._work)
        draft = draft_of(replica)
        self._draft = draft and Tables(draft, derive_work(draft, profile), rates)

    def __call__(self, step: Step) -> float:
        chip_s = self._tables.amount(step) + self._draft_s(step)
        seconds: float = with_host_s(
            chip_s, step.decodes + step.prompts, step.prompts > 0, self._host, self.constants
        )
        return seconds

    def parts_s(self, step: Step) -> dict[str, float]:
        """They add up to the step."""
        amounts = Tables(self._replica, self._work).amount(step)
        priced: dict[str, float] = {
            account: float(amount * getattr(self.constants, account))
            for account, amount in zip(ACCOUNTS, amounts, strict=True)
        }
        parts: dict[str, float] = {
            name: sum(priced[key] for key in keys) for name, keys in _PARTS.items()
        }
        parts["draft"] = self._draft_s(step)
        return parts | {"host": self(step) - sum(parts.values())}

    def front_end_s(self, input_tokens: Column) -> Column:
        return front_end_s(input_tokens, self.constants)

    def _draft_s(self, step: Step) -> float:
        """It reads the prompts once, and then proposes one token at a time."""
        if not self._draft:
            return 0
        seconds: float = self._draft.amount(step)
        if step.decodes:
            alone = Step(step.decodes, step.context)
            seconds += (self._replica.query_len - 2) * self._draft.amount(alone)
        return seconds


_PARTS = {
    "reading weights": ("weight_read_slowdown", "expert_read_slowdown", "even_routing"),
    "matmuls": (
        "compute_slowdown",
        "narrow_compute_slowdown",
        "expert_compute_slowdown",
        "expert_imbalance",
    ),
    "attention": (
        "decode_attention_slowdown",
        "decode_compute_slowdown",
        "prefill_attention_slowdown",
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
    eager_kernels: Amount  # launched one by one in a step with prompts
    schedules_ahead: Amount
    ranks: Amount  # each has its own scheduler
    untuned: Amount


def host_of(replica: Replica, work: Work) -> Host:
    stack, chip = replica.stack, replica.cluster.chip
    eager = not stack.graphs_prefill and chip.kind == "gpu"
    untuned = chip.architecture in stack.untuned
    return Host(work.kernels * eager, stack.schedules_ahead, replica.layout.attention_dp, untuned)


def with_host_s(
    chip_s: Amount, sequences: Amount, has_prompts: Amount, host: Host, constants: ServingConstants
) -> Amount:
    """Without a graph the chip waits for its launches. Scheduling adds what does not overlap."""
    chip_s = chip_s * constants.untuned_slowdown**host.untuned
    launches_s = has_prompts * host.eager_kernels * constants.dispatch_s
    scheduling_s = constants.step_host_s + sequences / host.ranks * constants.sequence_host_s
    hidden_s = scheduling_s * host.schedules_ahead * constants.host_hidden
    return (chip_s**4 + (launches_s + hidden_s) ** 4) ** 0.25 + scheduling_s - hidden_s


def front_end_s(input_tokens: Column, constants: ServingConstants) -> Column:
    """Outside the scheduler: HTTP, tokenizing, and the first token's way back."""
    return constants.request_s + input_tokens * constants.prompt_token_s


def constant_keys(replica: Replica) -> tuple[str, ...]:
    """The first of these that a constant has a value for applies."""
    chip, stack = replica.cluster.chip, replica.stack
    # A site's runs speak for their engine on their kind of chip.
    scope = f"{stack.name} on {chip.architecture or chip.key}"
    return (scope, chip.architecture, chip.kind, stack.name, stack.runtime)


def constants_for(replica: Replica, profile: Profile) -> ServingConstants:
    keys, names = constant_keys(replica), (field.name for field in fields(ServingConstants))
    return ServingConstants(**{name: profile.serving[name].value_for(*keys) for name in names})


def _between(values: Sequence[Amount] | Floats, size: float) -> Amount:
    """Linear between the sizes, and beyond the last."""
    upper = bisect_left(_SIZES, size, 1, len(_SIZES) - 1)
    low, high = _SIZES[upper - 1], _SIZES[upper]
    return values[upper - 1] + (values[upper] - values[upper - 1]) * ((size - low) / (high - low))
