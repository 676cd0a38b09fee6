"""Continuous batching, from event to event: a run of like steps is priced once."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from podwright.base.columns import Floats, Ints
from podwright.serving.cost.step import Sizes, Step
from podwright.serving.simulation.batch import Batch
from podwright.serving.simulation.prefixes import Prefixes
from podwright.serving.simulation.requests import Requests
from podwright.serving.simulation.rules import Rules

# A user's next request just misses the step that starts as the last one's answer leaves.
_TURN_S = 1e-7
_ENDLESS = 2**62
_GOLDEN = 5**0.5 - 1


class Stretch(NamedTuple):
    """Like steps in a row."""

    step: Step
    steps: int
    each_s: float
    end_s: float
    blocks: int  # in use at their end


@dataclass(frozen=True, kw_only=True)
class Served:
    """Times are the scheduler's, without the front end's."""

    requests: Requests  # with the arrivals that a closed loop had
    first_token_s: Floats
    finish_s: Floats
    loaded_tokens: Ints  # of each prompt, from the host's memory
    busy_s: float
    steps: int
    decode_steps: int  # those in which requests gained tokens
    decoded: int  # the running requests of all steps, added up
    preemptions: int
    reused_tokens: int
    peak_blocks: int
    stretches: tuple[Stretch, ...]  # empty unless asked for

    @property
    def ttft_s(self) -> Floats:
        return self.first_token_s - self.requests.arrival_s

    @property
    def tpot_s(self) -> Floats:
        """The first token is left out. NaN for a request that has no other."""
        later = self.requests.output_tokens - 1
        return (self.finish_s - self.first_token_s) / np.where(later > 0, later, np.nan)


def serve(
    requests: Requests, rules: Rules, step_s: Callable[[Sizes], float], *, logged: bool = False
) -> Served:
    """Every request runs to its end. Refuse those that are longer than a chip's cache first."""
    return _Scheduler(requests, rules, step_s, logged).run()


@dataclass(slots=True)
class _Prompt:
    request: int
    tokens: int  # after a preemption, also those that it had generated
    done: int
    blocks: int
    chunk: int = 0  # in this step


class _Scheduler:
    # With slots, the loop reads its state a fifth faster.
    __slots__ = (
        *("requests", "rules", "step_s", "arrival_s", "length", "final", "fixed", "first_token_s"),
        *("finish_s", "loaded", "grows", "block", "blocks", "held_blocks", "prefixes", "waiting"),
        *("prompts", "batch", "arrived", "finished", "decode_steps", "now_s", "seen_s", "busy_s"),
        *("steps", "decoded", "preemptions", "reused_tokens", "peak_blocks", "stretches"),
        *("order", "most_blocks", "promised_blocks", "decode_s", "next_s"),
    )

    def __init__(
        self, requests: Requests, rules: Rules, step_s: Callable[[Sizes], float], logged: bool
    ) -> None:
        self.requests, self.rules, self.step_s = requests, rules, step_s
        count, cache = len(requests), rules.cache_for(requests.common_tokens)
        self.arrival_s: list[float] = requests.arrival_s[: requests.users].tolist()
        # The request that comes with each of those arrivals.
        self.order = list(range(len(self.arrival_s) if requests.chained else count))
        self.length: list[int] = requests.input_tokens.tolist()  # when it next enters
        self.final: list[int] = (requests.input_tokens + requests.output_tokens).tolist()
        self.first_token_s, self.finish_s = [math.nan] * count, [math.nan] * count
        self.loaded = np.zeros(count, np.int64)
        self.grows, self.block = cache.grows and not rules.reserves_cache, cache.block_tokens
        # What a request takes at its admission, for as long as it runs.
        self.fixed = [cache.state_blocks] * count
        if cache.windows or not self.grows:
            fixed_blocks = cache.window_blocks if self.grows else cache.request_blocks
            self.fixed = list(map(fixed_blocks, self.final))
        longest = max(self.final, default=0) + rules.query_len - 1
        self.blocks = max(cache.blocks, cache.request_blocks(longest))
        self.held_blocks = 0  # but for the batch's growing part
        # While the cache has room for the ends of all that it has admitted, nothing is counted.
        ends = requests.input_tokens + requests.output_tokens + rules.query_len
        self.most_blocks: list[int] = (self.fixed + -(-ends // self.block) * self.grows).tolist()
        self.promised_blocks = self.blocks + 1 if requests.prefixes else 0
        self.decode_s = math.inf  # of the last step without prompts
        self.prefixes = Prefixes(requests, cache) if requests.prefixes else None
        self.waiting: deque[int] = deque()
        self.prompts: list[_Prompt] = []
        self.batch = Batch(cache.block_tokens)
        self.arrived = self.finished = self.decode_steps = 0
        self.now_s = self.seen_s = self.busy_s = 0.0
        self.next_s = self.arrival_s[0] if self.arrival_s else math.inf  # of the next arrival
        self.steps = self.decoded = self.preemptions = self.reused_tokens = self.peak_blocks = 0
        self.stretches: list[Stretch] | None = [] if logged else None

    def run(self) -> Served:
        count, arrival_s, batch, waiting = len(self.final), self.arrival_s, self.batch, self.waiting
        while self.finished < count:
            if not (batch.size or self.prompts or waiting):
                self.now_s = self.seen_s = max(self.now_s, self.next_s)
            while self.next_s <= self.seen_s:
                waiting.append(self.order[self.arrived])
                self.arrived = arrived = self.arrived + 1
                self.next_s = arrival_s[arrived] if arrived < len(arrival_s) else math.inf
            admits = self.promised_blocks <= self.blocks or self._has_room(0, 1) or self._preempt()
            if not ((waiting or self.prompts) and self._prefill(admits)) and batch.size:
                self._decode()
        assert self.held_blocks == 0
        sent_s = np.array(arrival_s)[np.argsort(self.order)]
        return Served(
            requests=replace(self.requests, arrival_s=sent_s),
            first_token_s=sent_s if self.rules.receives_prefills else np.array(self.first_token_s),
            finish_s=np.array(self.finish_s),
            loaded_tokens=self.loaded,
            busy_s=self.busy_s,
            steps=self.steps,
            decode_steps=self.decode_steps,
            decoded=self.decoded,
            preemptions=self.preemptions,
            reused_tokens=self.reused_tokens,
            peak_blocks=self.peak_blocks,
            stretches=tuple(self.stretches or ()),
        )

    def _has_room(self, blocks: int, steps: int) -> bool:
        """For that many more, after this many more steps."""
        batch, left = self.batch, self.blocks - self.held_blocks - blocks
        if not self.grows:
            return left >= 0
        progress = int((self.decode_steps + steps) * self.rules.tokens_per_step)
        # A request wastes less than a block, which mostly settles it without counting.
        most_tokens = batch.offsets + batch.size * (progress + self.block - 1)
        return most_tokens <= left * self.block or (
            batch.blocks_after(progress - batch.progress) <= left
        )

    def _preempt(self) -> bool:
        """The newest requests give up their cache, and will compute it again. None is admitted."""
        while self.batch.size and not self._has_room(0, 1):
            request, length = self.batch.evict_newest()
            self.length[request] = length
            self._release(request, length)
            self.waiting.appendleft(request)
            self.preemptions += 1
        return False

    def _prefill(self, admits: bool) -> bool:
        """What the running requests leave of the step's tokens goes to prompts, oldest first."""
        rules, batch, prompts = self.rules, self.batch, self.prompts
        older = known = len(prompts)
        each = rules.query_len if rules.mixes_prefill else 0
        count = tokens = 0
        places = 0.0  # attention grows with each token's position, so keep the mean of those
        while (room := rules.max_batch_tokens - tokens - each * batch.size) > 0:
            if count == known:
                if not (admits and self.waiting and self._admit(room)):
                    break
                if count == (known := len(prompts)):  # it came with its cache
                    continue
            prompt = prompts[count]
            size = prompt.tokens - prompt.done
            most = room if room < rules.max_chunk_tokens else rules.max_chunk_tokens
            if size > most and not rules.whole_prompts:
                size = most
            prompt.chunk, count, tokens = size, count + 1, tokens + size
            places += (prompt.done + size / 2) * size
        if not count:
            return False
        decodes = batch.size if each else 0
        context = batch.offsets / decodes + batch.progress if decodes else 0
        begun, turns = known - older, rules.turns(count, tokens) if rules.stages > 1 else 1
        position, steps = places / tokens, 1
        if count == 1 and room <= 0 and not begun:  # a long prompt fills step after step
            steps = (prompts[0].tokens - prompts[0].done) // tokens
            steps = self._undisturbed(steps) if decodes else steps
            prompts[0].chunk, position = steps * tokens, position + (steps - 1) * tokens / 2
            context += (steps - 1) * rules.tokens_per_step / 2 if decodes else 0
        step = decodes, context, count, tokens, position, begun, turns
        self._take(step, steps, self.step_s(step))
        self.prompts = []
        for prompt in prompts:
            prompt.done, prompt.chunk = prompt.done + prompt.chunk, 0
            if prompt.done < prompt.tokens:
                self.prompts.append(prompt)
                continue
            if math.isnan(self.first_token_s[request := prompt.request]):
                self.first_token_s[request] = self.now_s
            self.held_blocks -= prompt.blocks
            self._start(request, prompt.tokens + 1)
        return True

    def _admit(self, room: int) -> bool:
        """`room` is in the step's tokens."""
        rules, prefixes, request = self.rules, self.prefixes, self.waiting[0]
        if self.batch.size + len(self.prompts) >= rules.max_batch:
            return False
        tokens, fixed = self.length[request], self.fixed[request]
        # With room for its first token, and for any step after that.
        ahead = tokens + (tokens + 1 < self.final[request]) + rules.query_len
        growing = -(-ahead // self.block) if self.grows else 0
        if (promised := self.promised_blocks + self.most_blocks[request]) > self.blocks:
            shared = prefixes.blocks_in_use(request) if prefixes else 0
            if not self._has_room(fixed + growing - shared, 1):
                return False
        is_new = math.isnan(self.first_token_s[request])
        received = rules.receives_prefills and is_new
        if received and rules.mixes_prefill and room < rules.query_len:
            return False
        self.waiting.popleft()
        self.held_blocks, self.promised_blocks = self.held_blocks + fixed, promised
        reused = self._hold(prefixes, request, is_new) if prefixes else 0
        if received:
            self.first_token_s[request] = self.now_s
            self._start(request, tokens + 1)
        else:
            self.held_blocks += growing
            self.prompts.append(_Prompt(request, tokens, reused, growing))
        return True

    def _hold(self, prefixes: Prefixes, request: int, is_new: bool) -> int:
        """The tokens that it need not compute."""
        self.held_blocks += prefixes.saved_blocks
        reused, loaded = prefixes.hold(request)
        self.held_blocks -= prefixes.saved_blocks
        # The last token is computed in any case, for its logits.
        reused = min(reused, int(self.requests.input_tokens[request]) - 1)
        if is_new:
            self.reused_tokens += reused
            self.loaded[request] = min(loaded, reused)
        return reused

    def _undisturbed(self, steps: int) -> int:
        """At most that many, and at least one: until a request ends, or the cache is full."""
        to_end = math.ceil(self.batch.next_end / self.rules.tokens_per_step) - self.decode_steps
        if (steps := to_end if to_end < steps else steps) <= 1:
            return 1
        if self.promised_blocks <= self.blocks or self._has_room(0, steps):
            return steps
        return bisect_right(range(2, steps), False, key=lambda n: not self._has_room(0, n)) + 1

    def _decode(self) -> None:
        """Until the batch changes, or a new request is seen."""
        batch, pace, ahead = self.batch, self.rules.tokens_per_step, self.rules.schedules_ahead
        wait_s = math.inf if self.waiting else self.next_s - self.now_s
        steps = math.ceil(wait_s / self.decode_s) + ahead if wait_s < math.inf else _ENDLESS
        steps = self._undisturbed(steps)
        context = batch.offsets / batch.size + batch.progress
        while True:
            # A run of steps costs as much as that many of its middle one.
            step = batch.size, context + (steps - 1) * pace / 2, 0, 0, 0, 0, 1
            each_s = self.decode_s = self.step_s(step)
            if steps == 1 or (steps - 1 - ahead) * each_s < wait_s:
                break
            # The last step's pace was too quick a guess. This one's cannot overshoot.
            steps = max(min(math.ceil(wait_s / each_s) + ahead, steps - 1), 1)
        self._take(step, steps, each_s)

    def _take(self, step: Sizes, steps: int, each_s: float) -> None:
        batch, rules = self.batch, self.rules
        last_start_s = self.now_s + (steps - 1) * each_s
        self.now_s = now_s = last_start_s + each_s
        # An engine that schedules ahead has chosen its next step as this one starts.
        self.seen_s = last_start_s if rules.schedules_ahead else now_s
        self.busy_s += steps * each_s
        self.steps += steps
        if decodes := step[0]:
            self.decode_steps += steps
            self.decoded += steps * decodes
            batch.progress = int(self.decode_steps * rules.tokens_per_step)
        if self.stretches is not None:
            self.stretches.append(Stretch(Step(*step), steps, each_s, now_s, self._count_blocks()))
        elif self.promised_blocks > self.peak_blocks and self._may_matter():
            self._count_blocks()
        while batch.next_end <= batch.progress:
            self._finish(batch.pop_next())

    def _may_matter(self) -> bool:
        """Whether the blocks in use could be a new peak, or crowd out an idle prefix."""
        batch, blocks, prefixes = self.batch, self.held_blocks, self.prefixes
        if self.grows:
            blocks += (batch.offsets + batch.size * (batch.progress + self.block - 1)) // self.block
        is_full = prefixes is not None and blocks + prefixes.idle.blocks > self.blocks
        return is_full or blocks > self.peak_blocks

    def _count_blocks(self) -> int:
        blocks = self.held_blocks + (self.batch.blocks_after(0) if self.grows else 0)
        self.peak_blocks = max(self.peak_blocks, blocks)
        if self.prefixes:
            self.prefixes.idle.trim(self.blocks - blocks)
        return blocks

    def _start(self, request: int, length: int) -> None:
        if length < self.final[request]:
            self.batch.add(request, length, self.final[request])
        else:
            self._finish(request)

    def _finish(self, request: int) -> None:
        self.finish_s[request] = self.now_s
        self._release(request, self.final[request])
        self.finished += 1
        if len(self.arrival_s) < len(self.final):
            self._send_next(request)

    def _send_next(self, ended: int) -> None:
        requests = self.requests
        # Multiples of the golden ratio spread evenly, in no visible order.
        swing = requests.turn_spread * (self.finished * _GOLDEN % 2 - 1)
        sent_s = self.now_s + max(requests.turn_s * (1 + swing), _TURN_S)
        place = bisect_right(self.arrival_s, sent_s, self.arrived)
        if requests.chained:
            if (request := ended + (requests.users or 0)) >= len(self.final):
                return
            self.order.insert(place, request)
        self.arrival_s.insert(place, sent_s)
        self.next_s = self.arrival_s[self.arrived]

    def _release(self, request: int, length: int) -> None:
        self.held_blocks -= self.fixed[request]
        self.promised_blocks -= self.most_blocks[request]
        if prefixes := self.prefixes:
            self.held_blocks += prefixes.saved_blocks
            prefixes.release(request, length)
            self.held_blocks -= prefixes.saved_blocks
