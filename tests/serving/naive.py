"""Continuous batching, one step and one numbered block at a time. It shares no code with ours."""

import math
from dataclasses import dataclass, field

from podwright.serving.cost.step import Step


@dataclass(eq=False)
class Request:
    prompt: int
    final: int
    prefix: tuple
    length: int
    arrival_s: float = math.inf
    first_token_s: float = math.nan
    finish_s: float = math.nan
    computed: int = 0
    blocks: list = field(default_factory=list)


class Naive:
    def __init__(self, requests, rules, step_s):
        self.rules, self.step_s, self.piece = rules, step_s, requests.prefix_piece_tokens
        prefixes = requests.prefixes or [()] * len(requests)
        lengths = zip(requests.input_tokens, requests.output_tokens, prefixes, strict=True)
        self.all = [Request(int(i), int(i + o), prefix, int(i)) for i, o, prefix in lengths]
        self.unsent = list(self.all)
        self.on_the_way = []
        for arrival_s in requests.arrival_s[: requests.users]:
            self.send(arrival_s)
        self.free = list(range(rules.cache.blocks))
        self.waiting, self.prefilling, self.running, self.recent_pieces = [], [], [], []
        self.now_s = self.seen_s = self.busy_s = 0.0
        self.steps = self.decoding_steps = self.decoded = 0
        self.preemptions = self.reused_tokens = self.peak_blocks = 0
        while self.on_the_way or self.waiting or self.prefilling or self.running:
            self.step()
        assert sorted(self.free) == list(range(rules.cache.blocks))

    def send(self, arrival_s):
        self.on_the_way.append(self.unsent.pop(0))
        self.on_the_way[-1].arrival_s = arrival_s

    def needs(self, request, length):
        cache = self.rules.cache
        blocks = math.ceil((request.final if self.rules.reserves_cache else length) / 16)
        windowed = (
            math.ceil(weight * math.ceil(min(window, request.final) / 16))
            for window, weight in cache.windows
        )
        return blocks * cache.grows + sum(windowed)

    def hold(self, request, length):
        while len(request.blocks) < self.needs(request, length):
            request.blocks.append(self.free.pop())
        while len(request.blocks) > self.needs(request, length):
            self.free.append(request.blocks.pop())

    def release(self, request):
        self.free += request.blocks
        request.blocks = []

    def gain(self):
        pace, done = self.rules.tokens_per_step, self.decoding_steps
        return math.floor((done + 1) * pace) - math.floor(done * pace)

    def spare(self):
        """The free blocks that the running requests' next tokens leave."""
        wanted = (self.needs(r, r.length + self.gain()) - len(r.blocks) for r in self.running)
        return len(self.free) - sum(wanted)

    def step(self):
        rules = self.rules
        if not (self.waiting or self.prefilling or self.running):
            self.now_s = self.seen_s = max(self.now_s, self.on_the_way[0].arrival_s)
        while self.on_the_way and self.on_the_way[0].arrival_s <= self.seen_s:
            self.waiting.append(self.on_the_way.pop(0))
        preempted = self.spare() < 0
        while self.spare() < 0:
            self.waiting.insert(0, self.running.pop())
            self.release(self.waiting[0])
            self.preemptions += 1

        chunks = {}
        while True:
            decoding = len(self.running) * rules.query_len if rules.mixes_prefill else 0
            room = rules.max_batch_tokens - decoding - sum(chunks.values())
            unplanned = [request for request in self.prefilling if request not in chunks]
            if room > 0 and unplanned:
                left = unplanned[0].length - unplanned[0].computed
                chunks[unplanned[0]] = min(left, room, rules.max_chunk_tokens)
            elif room <= 0 or preempted or not self.admit(room):
                break
        decodes = list(self.running) if rules.mixes_prefill or not chunks else []
        if chunks or decodes:
            self.run(chunks, decodes)

    def admit(self, room):
        rules = self.rules
        if not self.waiting or len(self.running + self.prefilling) >= rules.max_batch:
            return False
        request = self.waiting[0]
        received = rules.receives_prefills and math.isnan(request.first_token_s)
        # Its first token and one more step, but no step follows its last token.
        ahead = min(request.length + 1, request.final - 1) + rules.query_len
        if self.needs(request, ahead) > self.spare():
            return False
        if received and rules.mixes_prefill and room < rules.query_len:
            return False
        self.waiting.pop(0)
        if received:
            request.first_token_s = request.arrival_s
            self.start(request)
        else:
            self.hold(request, ahead)
            request.computed = self.reuse(request)
            self.prefilling.append(request)
        return True

    def reuse(self, request):
        hits = 0
        while hits < len(request.prefix) and request.prefix[hits] in self.recent_pieces:
            hits += 1
        others = [piece for piece in self.recent_pieces if piece not in request.prefix]
        self.recent_pieces = [*request.prefix, *others][: self.rules.cache.tokens // self.piece]
        reused = min(hits * self.piece, request.prompt - 1)
        if math.isnan(request.first_token_s):
            self.reused_tokens += reused
        return reused

    def run(self, chunks, decodes):
        places = [r.computed + at + 0.5 for r, size in chunks.items() for at in range(size)]
        context = sum(request.length for request in decodes) / max(len(decodes), 1)
        position = sum(places) / max(len(places), 1)
        seconds = self.step_s(Step(len(decodes), context, len(chunks), len(places), position))
        self.seen_s = self.now_s if self.rules.schedules_ahead else self.now_s + seconds
        self.now_s += seconds
        self.busy_s += seconds
        self.steps += 1
        self.decoded += len(decodes)
        for request in decodes:
            request.length += self.gain()
            self.hold(request, request.length)
        self.decoding_steps += bool(decodes)
        self.peak_blocks = max(self.peak_blocks, self.rules.cache.blocks - len(self.free))
        for request in decodes:
            if request.length >= request.final:
                self.running.remove(request)
                self.finish(request)
        for request, size in chunks.items():
            request.computed += size
            if request.computed == request.length:
                self.prefilling.remove(request)
                if math.isnan(request.first_token_s):
                    request.first_token_s = self.now_s
                self.start(request)

    def start(self, request):
        request.length += 1
        self.hold(request, request.length)
        if request.length < request.final:
            self.running.append(request)
        else:
            self.finish(request)

    def finish(self, request):
        request.finish_s = self.now_s
        self.release(request)
        if self.unsent:
            self.send(self.now_s + 1e-7)
