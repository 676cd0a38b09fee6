import pytest

from podwright.base.words import plural, rounded_up


def test_only_one_is_singular():
    assert [plural(n, "chip") for n in (0, 1, 2048)] == ["0 chips", "1 chip", "2,048 chips"]


@pytest.mark.parametrize(("value", "up"), [(0, 0), (0.12301, 0.124), (250, 250), (9991, 10_000)])
def test_a_limit_is_rounded_up_to_three_digits(value, up):
    assert rounded_up(value) == up
