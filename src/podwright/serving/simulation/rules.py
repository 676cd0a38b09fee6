"""`Rules`: the limits and habits by which a scheduler fills its steps."""

import math
from dataclasses import dataclass, replace

from podwright.model.inputs import kind_of
from podwright.serving.replica import Replica
from podwright.serving.simulation.cache import Cache


@dataclass(frozen=True, kw_only=True)
class Rules:
    """Of one scheduler, over all ranks of data-parallel attention."""

    cache: Cache
    max_batch: int
    max_batch_tokens: int
    max_chunk_tokens: int  # of one prompt in one step
    # An encoder's tokens all see each other, so a step's last prompt runs over its budget.
    whole_prompts: bool = False
    mixes_prefill: bool = True
    reserves_cache: bool = False
    schedules_ahead: bool = False
    query_len: int = 1
    tokens_per_step: float = 1
    receives_prefills: bool = False  # requests come with their first token and their cache

    def chunks(self, tokens: float, decodes: int = 0) -> int:
        """The steps that a prompt takes beside this many running requests."""
        left = self.max_batch_tokens - self.mixes_prefill * decodes * self.query_len
        most = max(min(left, self.max_chunk_tokens), 1)
        return 1 if self.whole_prompts else math.ceil(tokens / most)


def rules_for(replica: Replica, cache: Cache) -> Rules:
    """A pipeline has a scheduler for each stage's turn. They divide the cache and the requests."""
    ranks, stack, speculation = replica.layout.attention_dp, replica.stack, replica.speculation
    return Rules(
        cache=replace(cache, blocks=cache.blocks * ranks // replica.layout.pp),
        max_batch=-(-replica.most_sequences * ranks // replica.layout.pp),
        max_batch_tokens=replica.max_batch_tokens * ranks,
        max_chunk_tokens=replica.max_batch_tokens,
        whole_prompts=kind_of(replica.model) != "decoder",
        mixes_prefill=stack.mixes_prefill,
        reserves_cache=stack.reserves_cache,
        schedules_ahead=stack.schedules_ahead,
        query_len=replica.query_len,
        tokens_per_step=speculation.tokens_per_step if speculation else 1,
    )
