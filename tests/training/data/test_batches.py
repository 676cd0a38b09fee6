"""Padding and packing, against loaders written out as plain loops."""

import random
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import podwright
from podwright.training.cost.uneven import even_batches
from podwright.training.data.lengths import Lengths, histogram_of, lengths_in_brief, parse_lengths
from podwright.training.data.rows import rows_of
from podwright.training.search.ranking import complete
from podwright.training.timeline.orders import orders
from tests.training import simulation
from tests.training.helpers import job_of, one_row

MODEL, RANKS = "llama-3.2-1b", 4
FIXED = {"on": f"{RANKS}xa100-80gb", "recompute": "none", "stack": "axolotl", "seq_len": 2048}


def drawn(count, seed=0, median=400, spread=0.8):
    rng = np.random.default_rng(seed)
    return np.maximum(rng.lognormal(np.log(median), spread, count).astype(int), 1)


def lengths_of(sizes, shorter=()):
    samples, others = (histogram_of(Counter(map(int, each)), "") for each in (sizes, shorter))
    return Lengths(name="drawn", samples=samples, shorter=others)


def best_fit(sizes, room):
    packs = []
    for size in sorted(np.minimum(sizes, room).tolist(), reverse=True):
        fitting = [pack for pack in packs if sum(pack) + size <= room]
        if fitting:
            max(fitting, key=sum).append(size)
        else:
            packs.append([size])
    return packs


@pytest.mark.parametrize(("median", "spread"), [(400, 0.8), (60, 0.3), (1200, 0.1), (900, 1.5)])
def test_packs_are_those_of_best_fit(median, spread):
    sizes = drawn(500, median=median, spread=spread)
    packs = best_fit(sizes, 2048)
    rows = rows_of(lengths_of(sizes), 2048, paired=False, packed=True)
    assert (rows.count, rows.tokens) == (len(packs), sum(map(sum, packs)))
    assert rows.cut_sequences == (sizes > 2048).sum()
    attended = sum(sum(size**2 for size in pack) / sum(pack) for pack in packs)
    assert sum(size * count for size, count in rows.sizes) == pytest.approx(attended, rel=2e-3)


def even_step_s(answer, **changes):
    job = replace(answer.job, data=None, **changes)
    pricer, row = complete(job, answer.layout.pins(), answer.profile)
    return pricer.prices(row).step_s[0]


@pytest.mark.parametrize(
    ("method", "zero", "micro_batch", "turns"),
    [("sft", 0, 1, 8), ("sft", 0, 4, 1), ("sft", 3, 2, 4), ("dpo", 1, 2, 4)],
)
def test_a_step_is_the_mean_over_shuffled_batches(method, zero, micro_batch, turns):
    sides = np.stack([drawn(4096, seed) for seed in range(1 + (method == "dpo"))])
    data = lengths_of(sides.max(axis=0), sides.min(axis=0) if method == "dpo" else ())
    layout = {"zero": zero, "micro_batch": micro_batch, "batch": RANKS * micro_batch * turns}
    answer = podwright.estimate(MODEL, lengths=data, method=method, **FIXED, **layout)

    rng, cut = np.random.default_rng(1), np.minimum(sides, 2048)
    order = np.concatenate([rng.permutation(cut.max(axis=0)) for _ in range(20)])
    padded = -(-order.reshape(-1, turns, RANKS, micro_batch).max(axis=-1) // 64) * 64
    step_s = np.vectorize(cache(lambda length: even_step_s(answer, seq_len=int(length))))(padded)
    # Under ZeRO-3 the ranks meet in every micro-batch, and otherwise once a step.
    steps_s = step_s.max(axis=2).mean(axis=1) if zero == 3 else step_s.mean(axis=1).max(axis=1)
    assert answer.step_time_s == pytest.approx(steps_s.mean(), rel=0.02)
    assert answer.data.padding == pytest.approx(1 - cut.mean() / padded.mean(), abs=0.01)
    assert sum(answer.time_s.values()) == pytest.approx(answer.step_time_s)
    assert answer.tokens == cut.sum()
    assert answer.compute_hours * 3600 == pytest.approx(steps_s.sum() / 20, rel=0.02)


def test_a_packed_step_is_the_mean_over_shuffled_packs():
    sizes, asked = drawn(1200, median=2500, spread=1.3), FIXED | {"seq_len": 32768}
    layout = {"zero": 0, "micro_batch": 1, "batch": 2 * RANKS}
    answer = podwright.estimate(MODEL, lengths=lengths_of(sizes), packing=True, **asked, **layout)
    packs = best_fit(sizes, 32768)
    # A step is linear in the pairs of positions that attend.
    least_s, most_s = (even_step_s(answer, document_len=length) for length in (1024, 32768))
    pairs = [sum(size**2 for size in pack) / sum(pack) for pack in packs]
    each_s = least_s + (np.array(pairs) - 1024) / (32768 - 1024) * (most_s - least_s)
    steps_s = np.random.default_rng(0).choice(each_s, (4000, RANKS, 2)).mean(axis=2).max(axis=1)
    assert answer.step_time_s == pytest.approx(steps_s.mean(), rel=0.02)
    assert answer.step_time_s < 0.85 * most_s
    assert answer.steps == -(-len(packs) // 8)


@pytest.mark.parametrize(("schedule", "vpp"), [("1f1b", 1), ("interleaved", 2), ("gpipe", 1)])
def test_a_pipeline_waits_for_its_long_micro_batches(schedule, vpp):
    sizes, pp, count = np.minimum(drawn(2000), 2048), 4, 16
    job = job_of(
        MODEL, "4xh100", seq_len=2048, batch=count, stack="transformers", lengths=lengths_of(sizes)
    )
    batches = even_batches(job, one_row(pp=pp, vpp=vpp, zero=0, schedule=schedule))
    paced = sum(batch.slowest[0] * batch.job.seq_len for batch in batches) / sizes.mean()

    ranks, ones = orders(schedule, pp, vpp, count), np.ones(pp * vpp)
    rng = np.random.default_rng(0)
    draws = [rng.choice(sizes, count) / sizes.mean() for _ in range(40)]
    even_s, *played_s = (
        simulation.step_s(ranks, ones, 2 * ones, ones, each) for each in (None, *draws)
    )
    assert np.mean(played_s) / even_s > 1.2
    assert paced == pytest.approx(np.mean(played_s) / even_s, rel=0.1)


def test_memory_is_that_of_the_longest_batch():
    layout = FIXED | {"zero": 0, "micro_batch": 4, "batch": 16}
    answer = podwright.estimate(MODEL, lengths="9999x100+1x1000", **layout)
    even = podwright.estimate(MODEL, **layout | {"seq_len": 1024})
    assert answer.peak_memory_gib == even.peak_memory_gib
    assert answer.step_time_s < 0.7 * even.step_time_s


def test_a_pretraining_stack_pads_to_the_full_length():
    asked = {"on": "8xh100", "seq_len": "4k", "batch": 64, "stack": "megatron", "micro_batch": 2}
    short, full = (podwright.estimate(MODEL, lengths=n, **asked) for n in ("640x1k", None))
    assert short.step_time_s == pytest.approx(full.step_time_s)
    assert short.tokens_per_s == pytest.approx(full.tokens_per_s / 4)
    assert short.data.padding == 0.75


def test_the_search_prices_as_the_answer_does():
    search = podwright.plan(MODEL, "4xh100", lengths=lengths_of(drawn(500)), batch=16, method="kto")
    for plan in search.plans:
        assert np.isclose(search.priced.step_s, plan.step_time_s, rtol=1e-9).any()


def test_the_brief_form_prices_as_the_whole():
    sides = np.stack([drawn(5000, seed) for seed in range(2)])
    whole = lengths_of(sides.max(axis=0), sides.min(axis=0))
    layout = FIXED | {"zero": 0, "micro_batch": 2, "batch": 32, "method": "dpo"}
    exact, brief = (
        podwright.estimate(MODEL, lengths=each, **layout)
        for each in (whole, lengths_in_brief(whole))
    )
    assert brief.compute_hours == pytest.approx(exact.compute_hours, rel=0.01)
    assert brief.tokens == pytest.approx(exact.tokens, rel=0.01)
    assert brief.data.longest_tokens == sides.max()


def test_many_distinct_lengths_keep_their_sum_and_their_longest():
    sizes = random.Random(0).sample(range(1, 200_000), 20_000)
    found = lengths_of(sizes)
    assert len(found.samples) < 2000
    assert found.longest == max(sizes)
    assert sum(n * count for n, count in found.samples) == pytest.approx(sum(sizes), rel=1e-4)


@pytest.mark.parametrize("text", ["", "400", "3x", "0x5", "2x3/4/5", "1x99M", "chats.jsonl"])
def test_bad_lengths_are_refused(text):
    with pytest.raises(podwright.InputError, match="--lengths"):
        parse_lengths(text)


def test_a_short_batch_runs_whole_micro_batches():
    """10 samples are two rounds of 4 ranks by 2, where a full step has eight."""
    found = podwright.estimate(
        "gpt2", "4xh100", lengths="10x500", batch=64, micro_batch=2, epochs=3
    )
    assert found.compute_hours * 3600 == pytest.approx(3 * found.step_time_s * 2 / 8)
    assert "seconds and" in found._repr_html_()
    assert "in 3 steps of up to" in found._repr_html_()


def test_a_batch_in_tokens_is_refused_where_rows_vary():
    with pytest.raises(podwright.InputError, match="counts full rows"):
        podwright.estimate("gpt2", "1xh100", lengths="900x100", seq_len="1k", batch_tokens="64k")
