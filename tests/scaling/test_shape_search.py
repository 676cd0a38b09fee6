import numpy as np
import pytest

from podwright.hardware.build import resized
from podwright.hardware.load import load_cluster
from podwright.model.counts import parameters
from podwright.scaling.load import load_law
from podwright.scaling.optimum import Aim, best_size
from podwright.scaling.search import RUNG, choose
from podwright.scaling.shapes import Shape, shape_near
from podwright.scaling.sizing import round_counts, usual_batch

AIM = Aim(load_law("besiroglu"))


@pytest.mark.parametrize(
    ("size", "layers", "width"), [(8_030_261_248, 32, 4096), (70_553_706_496, 80, 8192)]
)
def test_shapes_count_as_llama_3_does(size, layers, width):
    assert Shape(layers=layers, width=width, vocabulary=128_256).parameters == size


def test_shapes_are_near_the_size_asked_and_count_as_the_planner_does():
    for size in np.geomspace(5e7, 2e13, 40):
        shape = shape_near(size, 32_000, embeddings=True)
        assert shape.parameters == parameters(shape.model(4096))
        assert shape.parameters == pytest.approx(size, rel=0.12)
        assert 60 <= shape.width / shape.layers <= 260


@pytest.mark.parametrize("guess", [1e19, 1e22, 1e25])
def test_the_search_ends_at_the_optimum_from_a_poor_guess(guess):
    choice = choose(AIM, guess, 32_000, lambda shape: 1e22 / 6 / shape.parameters)
    assert 1 / RUNG < choice.best.parameters / best_size(AIM, 1e22) < RUNG
    assert list(choice.near).index(choice.best) == 2


def test_the_search_takes_the_largest_that_fits_or_nothing():
    def tokens_of(shape):
        return 1e22 / 6 / shape.parameters if shape.parameters < 1e9 else None

    assert 1e9 / 1.5 < choose(AIM, 1e22, 32_000, tokens_of).best.parameters < 1e9
    assert choose(AIM, 1e22, 32_000, lambda shape: None) is None


def test_the_batch_is_near_that_of_deepseek_67b():
    # 4,608 sequences of 4,096 tokens (arXiv 2401.02954, Table 2).
    assert usual_batch(6 * 67e9 * 2e12, 4096, chips=9 * 128) == 4608


@pytest.mark.parametrize("on", ["8xh100", "64xtpu-v5p", "64xtpu-v5e"])
def test_round_counts_can_be_built(on):
    cluster = load_cluster(on)
    counts = round_counts(cluster, None)
    assert [resized(cluster, count).chips for count in counts] == counts
    assert all(count.bit_count() == 1 for count in round_counts(cluster, 1024))
