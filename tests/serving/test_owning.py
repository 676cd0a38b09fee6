import pytest

from podwright import plan_serving, prices

TRAFFIC = {"rate": 2, "input_tokens": 1024, "output_tokens": 64, "tpot": "50ms"}


def test_a_fleet_is_rented_by_the_chip_and_bought_by_the_server():
    server_usd = 8 * prices("mi300x").chips[0].costing.ownership.purchase.usd.value
    rented = plan_serving("llama-3-8b", "mi300x", **TRAFFIC)
    owned = plan_serving("llama-3-8b", "mi300x", terms="owned", **TRAFFIC)
    given = plan_serving("llama-3-8b", "1xmi300x", terms="owned", **TRAFFIC)
    assert [each.options[0].chips for each in (rented, owned, given)] == [1, 8, 1]
    assert owned.options[0].bound_usd == given.options[0].bound_usd == server_usd
    assert owned.options[0].usd_per_hour == pytest.approx(given.options[0].usd_per_hour)
    for plan in (rented, owned):
        bought, hourly = map(plan.hosting.venue, ("owned", "on-demand"))
        assert (bought.chips, bought.bound_usd, hourly.chips) == (8, server_usd, 1)


def test_a_fleet_for_images_is_bought_by_the_server_too():
    rented, owned = (
        plan_serving("flux.1-schnell", "h100", rate=0.1, terms=terms).best
        for terms in ("on-demand", "owned")
    )
    assert (rented.chips, owned.chips, owned.replicas) == (1, 8, 1)
    assert owned.usd_per_hour == pytest.approx(8 * owned.price.usd_per_chip_hour)
