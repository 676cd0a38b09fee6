"""The scheduler's three books: the cache, the running batch and the prefixes."""

import math

import numpy as np

from podwright.serving.simulation.batch import Batch
from podwright.serving.simulation.cache import Cache
from podwright.serving.simulation.prefixes import PrefixCache


def test_a_request_takes_whole_blocks_and_a_window_stops_growing():
    plain, mixed = Cache(blocks=100), Cache(blocks=100, windows=((64, 2.0),))
    assert [plain.request_blocks(tokens) for tokens in (1, 16, 17)] == [1, 1, 2]
    assert [mixed.request_blocks(tokens) for tokens in (16, 64, 160)] == [3, 12, 18]
    assert (plain.tokens, plain.requests(100), plain.longest_request) == (1600, 14, 1600)
    assert (mixed.tokens, mixed.requests(160), mixed.longest_request) == (528, 5, 92 * 16)


def test_windows_alone_hold_any_length_if_they_hold_one_window():
    assert Cache(blocks=4, grows=False, windows=((64, 1.0),)).longest_request is None
    assert Cache(blocks=3, grows=False, windows=((64, 1.0),)).longest_request == 48
    assert Cache(blocks=0).longest_request == 0


def test_a_batch_agrees_with_a_list_of_lengths():
    rng, batch, lengths, finals = np.random.default_rng(0), Batch(16), {}, {}
    for _ in range(2000):
        request = int(rng.integers(12))  # evicted and finished names come back
        if request not in lengths:
            lengths[request] = int(rng.integers(1, 200))
            finals[request] = lengths[request] + int(rng.integers(1, 40))
            batch.add(request, lengths[request], finals[request])
        elif rng.random() < 0.2:
            assert batch.evict_newest() == lengths.popitem()
        else:
            gain = int(rng.integers(1, 5))
            assert math.isclose(batch.mean_length(), np.mean([*lengths.values()]))
            assert batch.tokens_to_next_end() == min(finals[r] - n for r, n in lengths.items())
            batch.progress += gain
            lengths = {r: n + gain for r, n in lengths.items()}
            assert batch.blocks_after(0) == sum(math.ceil(n / 16) for n in lengths.values())
            assert set(batch.finished()) == {r for r, n in lengths.items() if n >= finals[r]}
            lengths = {r: n for r, n in lengths.items() if n < finals[r]}
        assert len(batch) == len(lengths)


def test_a_prefix_counts_up_to_its_first_miss_and_loses_its_tail_first():
    cache = PrefixCache(4)
    cache.keep((1, 2, 3))
    assert [cache.hits(prefix) for prefix in ((1, 2, 9), (9, 2, 3), ())] == [2, 0, 0]
    cache.keep((7, 8))
    assert (cache.hits((1, 2, 3)), cache.hits((7, 8))) == (2, 2)
    cache.keep((1, 2, 3, 4, 5))
    assert (cache.hits((1, 2, 3, 4, 5)), cache.hits((7, 8))) == (4, 0)
