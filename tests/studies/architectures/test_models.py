import math

import pytest

from podwright.model.counts import parameters
from podwright.studies.architectures.crossings import grid, leads
from podwright.studies.architectures.models import (
    FAMILIES,
    TAPS,
    WINDOW,
    build,
    reach,
    sized,
    user_bytes,
)


@pytest.mark.parametrize("size", [5e7, 1.3e8, 3e9, 1e12])
def test_every_family_is_within_three_percent_of_the_size(size):
    for family in FAMILIES:
        assert parameters(sized(family, int(size))) == pytest.approx(size, rel=0.03), family


@pytest.mark.parametrize(("family", "span"), [("convolutional", TAPS), ("windowed", WINDOW)])
@pytest.mark.parametrize("length", [16, 1024, 1025, 5000])
def test_the_longest_path_is_that_of_a_walk_back_to_the_first_token(family, span, length):
    position, layers = length - 1, 0
    while position:
        position, layers = min(range(max(position - span + 1, 0), position + 1)), layers + 1
    found = reach(build(family, 256, 5), length)
    assert (found.longest_path, found.connected) == (layers, layers <= 5)


def test_a_user_holds_a_cache_a_window_of_it_or_a_state():
    held = {family: user_bytes(build(family, 256, 3), 4096) // (3 * 2) for family in FAMILIES}
    assert held["attention"] == 4096 * 2 * 64  # one key-value head
    assert held["windowed"] == 1024 * 2 * 64
    assert held["recurrent"] == 2 * 256
    assert held["convolutional"] == 3 * 256
    assert held["state-space"] == 2 * 512 * 128 + 3 * (512 + 2 * 128)


def test_the_grid_fills_wide_gaps_and_has_the_bends():
    assert grid([512, 8192, 2**17], [1024]) == [512, 1024, 4096, 8192, 2**15, 2**17]
    assert grid([100, 900], [1024]) == [100, 256, 900]
    assert grid([77], [1024]) == [77]


def test_leads_end_where_straight_lines_cross():
    lengths = [100, 400, 1600]
    rising = [50 + length / 10 for length in lengths]
    assert leads(lengths, [120] * 3, rising) == ((700, 1600),)
    assert leads(lengths, rising, [120] * 3) == ((100, 700),)
    assert leads(lengths, rising, rising) == ()


def test_what_does_not_fit_loses_and_gives_no_crossing():
    lengths, inf = [100, 400, 1600], math.inf
    assert leads(lengths, [1, 1, inf], [2, 2, 2]) == ((100, 400),)
    assert leads(lengths, [3, 3, inf], [2, inf, inf]) == ((400, 400),)
