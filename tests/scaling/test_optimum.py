import numpy as np
import pytest

from podwright.base.records import from_data, to_data
from podwright.scaling.law import Law, extrapolation
from podwright.scaling.load import law_names, load_law
from podwright.scaling.optimum import Aim, best_size, cheapest_to_train, tokens_for

CHINCHILLA_FLOPS = 5.76e23
SIZES = np.geomspace(1e6, 1e14, 40_001)


@pytest.mark.parametrize(
    ("name", "billions", "tokens_per_parameter"),
    [
        ("chinchilla", 32, 93),
        ("chinchilla-unrounded", 40, 59),
        ("besiroglu", 72, 18),
        ("sardana", 42, 55),
        ("muennighoff", 70, 20),
    ],
)
def test_optima_at_chinchillas_budget(name, billions, tokens_per_parameter):
    size = best_size(Aim(load_law(name)), CHINCHILLA_FLOPS)
    assert size / 1e9 == pytest.approx(billions, abs=0.51)
    assert round(tokens_for(CHINCHILLA_FLOPS, size) / size) == tokens_per_parameter


@pytest.mark.parametrize("name", [name for name in law_names() if name != "kaplan"])
@pytest.mark.parametrize("unique_tokens", [None, 2e10, 3e11])
def test_no_size_has_a_lower_loss(name, unique_tokens):
    law = load_law(name)
    for flops in (1e19, 1e22, 1e24):
        losses = law.loss(SIZES, flops / 6 / SIZES, unique_tokens)
        size = best_size(Aim(law, unique_tokens), flops)
        assert law.loss(size, flops / 6 / size, unique_tokens) <= losses.min() + 1e-8
        assert size == pytest.approx(SIZES[np.argmin(losses)], rel=2e-3)


def test_sardanas_model_for_ten_trillion_served_tokens():
    aim = Aim(load_law("sardana"), serve_tokens=10e12)
    flops = 6 * 41.6e9 * 7.92e12
    size = best_size(aim, flops)
    chosen = size, tokens_for(flops, size)
    assert chosen == pytest.approx((41.6e9, 7.92e12), rel=0.002)
    rival = cheapest_to_train(aim, *chosen)
    assert rival == pytest.approx((70e9, 4.26e12), rel=0.005)
    assert round(1 - aim.lifetime_flops(*chosen) / aim.lifetime_flops(*rival), 2) == 0.12


@pytest.mark.parametrize("served", [1e9, 1e12, 1e15])
def test_no_model_of_the_same_loss_costs_less_over_its_life(served):
    law = load_law("besiroglu")
    size = best_size(Aim(law, serve_tokens=served), 1e23)
    left = law.loss(size, 1e23 / 6 / size) - law.E - law.A / SIZES**law.alpha
    sizes, tokens = SIZES[left > 0], (law.B / left[left > 0]) ** (1 / law.beta)
    assert size == pytest.approx(sizes[np.argmin(sizes * (6 * tokens + 2 * served))], rel=2e-3)


def test_muennighoffs_worked_examples():
    # From the README of https://github.com/huggingface/datablations.
    law = load_law("muennighoff")
    assert law.loss(6.34e9, 242e9, 25e9) == pytest.approx(2.225644, abs=1e-4)
    assert law.loss(8.67e9, 178e9, 25e9) == pytest.approx(2.226963, abs=1e-4)
    flops = 6 * 8.67e9 * 178e9
    size = best_size(Aim(law, unique_tokens=25e9), flops)
    assert (size, tokens_for(flops, size)) == pytest.approx((6.8e9, 227e9), rel=0.005)


def test_kaplans_law_and_his_own_size_rule():
    law, pf_days = load_law("kaplan"), 1000
    assert law.loss(1e9, 1e10) == pytest.approx((6.4e4 ** (0.076 / 0.103) + 1.8e3) ** 0.103)
    size = best_size(Aim(law), pf_days * 8.64e19)
    assert size == pytest.approx(1.3e9 * pf_days**0.73)
    # The paper fits loss against compute apart from both of those.
    loss = law.loss(size, tokens_for(pf_days * 8.64e19, size))
    assert loss == pytest.approx((3.1e8 / pf_days) ** 0.05, rel=0.04)


def test_the_resamples_have_the_published_standard_errors():
    errors = np.std(load_law("besiroglu").resamples, axis=0)
    assert errors == pytest.approx([0.026, 125, 1293, 0.015, 0.021], rel=0.2)


@pytest.mark.parametrize("name", law_names())
def test_published_laws_are_valid_records(name):
    assert from_data(Law, to_data(load_law(name)), name) == load_law(name)


@pytest.mark.parametrize(
    ("size", "tokens", "words"),
    [
        (160e9, 3e11, "10 times the most parameters"),
        (16e9, 3.2e12, "10 times the most tokens of"),
        (1e8, 3.41e11, "10 times the most tokens a parameter"),
        (5.7e6, 1e9, "1/10 of the fewest parameters"),
    ],
)
def test_extrapolation_names_the_direction(size, tokens, words):
    law = load_law("besiroglu")
    assert words in extrapolation(law, size, tokens)
    assert extrapolation(law, 7e9, 1.4e11) is None
