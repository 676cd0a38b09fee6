"""Continuous batching, from event to event: a run of like steps is priced once."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from podwright.base.columns import Floats
from podwright.serving.cost.step import Step
from podwright.serving.simulation.batch import Batch
from podwright.serving.simulation.prefixes import PrefixCache
from podwright.serving.simulation.requests import Requests
from podwright.serving.simulation.rules import Rules

# A user's next request just misses the step that starts as the last one's answer leaves.
_TURN_S = 1e-7


class Stretch(NamedTuple):
    """Like steps in a row."""

    step: Step
    steps: int
    end_s: float
    blocks: int  # in use at their end


@dataclass(frozen=True, kw_only=True)
class Served:
    """Times are the scheduler's, without the front end's."""

    requests: Requests  # with the arrivals that a closed loop had
    first_token_s: Floats
    finish_s: Floats
    busy_s: float
    steps: int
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
    requests: Requests, rules: Rules, step_s: Callable[[Step], float], *, logged: bool = False
) -> Served:
    """Every request runs to its end. Refuse those that are longer than a chip's cache first."""
    return _Scheduler(requests, rules, step_s, logged).run()


@dataclass(slots=True)
class _Prompt:
    request: int
    tokens: int  # after a preemption, also those that it had generated
    done: int
    blocks: int


class _Scheduler:
    def __init__(
        self, requests: Requests, rules: Rules, step_s: Callable[[Step], float], logged: bool
    ) -> None:
        self.requests, self.rules, self.step_s, self.logged = requests, rules, step_s, logged
        count, cache = len(requests), rules.cache
        self.arrival_s: list[float] = requests.arrival_s[: requests.users].tolist()
        self.length: list[int] = requests.input_tokens.tolist()  # when it next enters
        self.final: list[int] = (requests.input_tokens + requests.output_tokens).tolist()
        self.first_token_s, self.finish_s = [math.nan] * count, [math.nan] * count
        self.grows = cache.grows and not rules.reserves_cache
        self.fixed_blocks = cache.window_blocks if self.grows else cache.request_blocks
        # A long request may take more than its pipeline turn's share.
        longest = max(self.final, default=0) + rules.query_len - 1
        self.blocks = max(cache.blocks, cache.request_blocks(longest))
        self.held_blocks = 0  # but for the batch's growing part
        self.prefixes = PrefixCache(cache.tokens // requests.prefix_piece_tokens)

        self.waiting: deque[int] = deque()
        self.prompts: list[_Prompt] = []
        self.batch = Batch(cache.block_tokens)
        self.arrived = self.finished = self.decode_steps = 0
        self.now_s = self.seen_s = self.busy_s = 0.0
        self.steps = self.decoded = self.preemptions = self.reused_tokens = self.peak_blocks = 0
        self.stretches: list[Stretch] = []

    def run(self) -> Served:
        while self.finished < len(self.final):
            self._receive()
            older = len(self.prompts)
            chunks = self._chunks(admits=not self._preempt())
            if chunks:
                self._prefill(chunks, len(self.prompts) - older)
            elif self.batch:
                self._decode()
        assert self.held_blocks == 0
        return Served(
            requests=replace(self.requests, arrival_s=np.array(self.arrival_s)),
            first_token_s=np.array(self.first_token_s),
            finish_s=np.array(self.finish_s),
            busy_s=self.busy_s,
            steps=self.steps,
            decoded=self.decoded,
            preemptions=self.preemptions,
            reused_tokens=self.reused_tokens,
            peak_blocks=self.peak_blocks,
            stretches=tuple(self.stretches),
        )

    def _receive(self) -> None:
        if not (self.batch or self.prompts or self.waiting):
            self.now_s = self.seen_s = max(self.now_s, self.arrival_s[self.arrived])
        arrived = bisect_right(self.arrival_s, self.seen_s, self.arrived)
        self.waiting.extend(range(self.arrived, arrived))
        self.arrived = arrived

    def _gain(self, steps: int) -> int:
        """The tokens of each running request after this many more steps."""
        return int((self.decode_steps + steps) * self.rules.tokens_per_step) - self.batch.progress

    def _free_after(self, steps: int) -> int:
        growing = self.batch.blocks_after(self._gain(steps)) if self.grows else 0
        return self.blocks - self.held_blocks - growing

    def _preempt(self) -> bool:
        """The newest requests give up their cache, and will compute it again."""
        before = self.preemptions
        while self._free_after(1) < 0:
            request, length = self.batch.evict_newest()
            self.length[request] = length
            self.held_blocks -= self.fixed_blocks(self.final[request])
            self.waiting.appendleft(request)
            self.preemptions += 1
        return self.preemptions > before

    def _chunks(self, *, admits: bool) -> list[tuple[_Prompt, int]]:
        """What the running requests leave of the step's tokens goes to prompts, oldest first."""
        rules = self.rules
        chunks: list[tuple[_Prompt, int]] = []
        left, each = rules.max_batch_tokens, rules.mixes_prefill * rules.query_len
        while (room := left - each * len(self.batch)) > 0:
            if len(chunks) < len(self.prompts):
                prompt = self.prompts[len(chunks)]
                most = prompt.tokens if rules.whole_prompts else min(rules.max_chunk_tokens, room)
                size = min(prompt.tokens - prompt.done, most)
                chunks.append((prompt, size))
                left -= size
            elif not (admits and self._admit(room)):
                break
        return chunks

    def _admit(self, room: int) -> bool:
        """`room` is in the step's tokens."""
        rules = self.rules
        if not self.waiting or len(self.batch) + len(self.prompts) >= rules.max_batch:
            return False
        request = self.waiting[0]
        tokens, fixed = self.length[request], self.fixed_blocks(self.final[request])
        # With room for its first token, and for any step after that.
        ahead = min(tokens + 1, self.final[request] - 1) + rules.query_len
        growing = self.grows * -(-ahead // rules.cache.block_tokens)
        received = rules.receives_prefills and math.isnan(self.first_token_s[request])
        if fixed + growing > self._free_after(1):
            return False
        if received and rules.mixes_prefill and room < rules.query_len:
            return False
        self.waiting.popleft()
        self.held_blocks += fixed
        if received:
            self.first_token_s[request] = self.arrival_s[request]
            self._start(request, tokens + 1)
            return True
        self.held_blocks += growing
        self.prompts.append(_Prompt(request, tokens, self._reused(request), growing))
        return True

    def _reused(self, request: int) -> int:
        if self.requests.prefixes is None:
            return 0
        prefix = self.requests.prefixes[request]
        found = self.prefixes.hits(prefix) * self.requests.prefix_piece_tokens
        self.prefixes.keep(prefix)
        # The last token is computed in any case, for its logits.
        reused = min(found, int(self.requests.input_tokens[request]) - 1)
        self.reused_tokens += reused * math.isnan(self.first_token_s[request])
        return reused

    def _prefill(self, chunks: list[tuple[_Prompt, int]], begun: int) -> None:
        decodes = len(self.batch) * self.rules.mixes_prefill
        tokens = sum(size for _, size in chunks)
        # Attention grows with each token's position, so keep the mean of those.
        middle = sum((prompt.done + size / 2) * size for prompt, size in chunks) / tokens
        context = self.batch.mean_length() if decodes else 0
        step = Step(decodes, context, len(chunks), tokens, middle, begun)
        self._take(step, 1, self.step_s(step))
        for prompt, size in chunks:
            prompt.done += size
            if prompt.done == prompt.tokens:
                if math.isnan(self.first_token_s[prompt.request]):
                    self.first_token_s[prompt.request] = self.now_s
                self.held_blocks -= prompt.blocks
                self._start(prompt.request, prompt.tokens + 1)
        self.prompts = [prompt for prompt in self.prompts if prompt.done < prompt.tokens]

    def _decode(self) -> None:
        """Until a request ends, the cache is full, or a new request is seen."""
        batch, pace = self.batch, self.rules.tokens_per_step
        end = batch.progress + batch.tokens_to_next_end()
        steps = max(math.ceil(end / pace) - self.decode_steps, 1)
        if steps > 1 and self._free_after(steps) < 0:
            steps = bisect_right(range(2, steps), 0, key=lambda n: -self._free_after(n)) + 1
        step, each_s = self._middle(steps)
        if not self.waiting and self.arrived < len(self.arrival_s):
            # Steps slow as contexts grow, so a count at the whole run's pace never overshoots.
            before = math.ceil((self.arrival_s[self.arrived] - self.now_s) / each_s)
            if (until_seen := max(before + self.rules.schedules_ahead, 1)) < steps:
                steps = until_seen
                step, each_s = self._middle(steps)
        self._take(step, steps, each_s)

    def _middle(self, steps: int) -> tuple[Step, float]:
        """The mean of this many decoding steps, and its time."""
        growth = (steps - 1) * self.rules.tokens_per_step / 2
        step = Step(len(self.batch), self.batch.mean_length() + growth)
        return step, self.step_s(step)

    def _take(self, step: Step, steps: int, each_s: float) -> None:
        last_start_s = self.now_s + (steps - 1) * each_s
        self.now_s = last_start_s + each_s
        # An engine that schedules ahead has chosen its next step as this one starts.
        self.seen_s = last_start_s if self.rules.schedules_ahead else self.now_s
        self.busy_s += steps * each_s
        self.steps += steps
        if step.decodes:
            self.batch.progress += self._gain(steps)
            self.decode_steps += steps
            self.decoded += steps * step.decodes
        blocks = self.blocks - self._free_after(0)
        self.peak_blocks = max(self.peak_blocks, blocks)
        if self.logged:
            self.stretches.append(Stretch(step, steps, self.now_s, blocks))
        for request in self.batch.finished():
            self._finish(request)

    def _start(self, request: int, length: int) -> None:
        if length < self.final[request]:
            self.batch.add(request, length, self.final[request])
        else:
            self._finish(request)

    def _finish(self, request: int) -> None:
        self.finish_s[request] = self.now_s
        self.held_blocks -= self.fixed_blocks(self.final[request])
        self.finished += 1
        if len(self.arrival_s) < len(self.final):
            self.arrival_s.append(self.now_s + max(self.requests.turn_s, _TURN_S))
