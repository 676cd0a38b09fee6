import pytest

from podwright.economics.bill import bill
from podwright.economics.from_options import costing_for
from podwright.economics.ownership import yearly_payment
from podwright.hardware.catalog import find_chip


def costing(chip="h100", **options):
    return costing_for([find_chip(chip)], options)[0]


def test_the_yearly_payment_repays_the_loan():
    owed = 1.0
    for _ in range(60):
        owed += owed * 0.1 / 12 - yearly_payment(0.1, 5) / 12
    assert owed == pytest.approx(0, abs=1e-12)


def test_an_hour_by_hand():
    owned = costing(
        buy_price=43_800,
        lifetime="60 months",
        cost_of_capital=0,
        upkeep="2%",
        utilization=1,
        watts=1000,
        pue=1.5,
        kwh_price=0.1,
        facility_price=73,
    ).ownership
    parts = {name: part.value for name, part in owned.parts().items()}
    # Space is rented for the rated peak: 1,275 W of the node and 80 W of the network.
    assert parts == pytest.approx({"hardware": 1, "upkeep": 0.1, "facility": 0.1355, "power": 0.15})


@pytest.mark.parametrize("busy", [1.0, 0.4])
@pytest.mark.parametrize("chip", ["h100", "gb200", "l4"])
def test_at_the_break_even_owning_costs_what_renting_does(chip, busy):
    rented = bill(costing(chip), 8, 100, busy)
    share = rented.break_even_utilization
    owned = bill(costing(chip, terms="owned", utilization=share), 8, 100, busy)
    assert owned.cost_usd == pytest.approx(rented.cost_usd)
    low, high = rented.break_even_utilization_range
    assert low < share < high


def test_a_cheap_rent_is_never_beaten():
    assert bill(costing(price=1), 1, 1).break_even_utilization > 1
    assert bill(costing(price=0.01), 1, 1).break_even_utilization is None


@pytest.mark.parametrize(("chip", "installed_usd"), [("h100", 250_000 / 8), ("gb200", 3.9e6 / 72)])
def test_at_semianalysiss_purchase_price_we_lie_between_its_two_costs(chip, installed_usd):
    ours = costing(chip, buy_price=installed_usd, utilization=1, terms="owned")
    hyperscaler, neocloud = (offer.usd for offer in ours.others_ownership)
    assert hyperscaler < ours.usd_per_chip_hour < neocloud


def test_purchases_say_what_is_estimated():
    rack, bare = (costing(chip).ownership.purchase for chip in ("gb200", "h200"))
    assert (rack.usd.value * 72, rack.estimated) == (pytest.approx(3.9e6), False)
    assert rack.network_usd.value * 72 == pytest.approx(0.8e6)
    assert bare.estimated
    assert bare.usd.high > 2 * bare.usd.low
    assert costing().ownership.purchase.usd.low <= 250_000 / 8


def test_tpus_cannot_be_bought():
    owned = bill(costing("tpu-v5p", terms="owned"), 64, 1)
    assert owned.cost_usd is None
    assert "--buy-price" in owned.missing


def test_a_commitment_binds_for_whole_terms():
    short, long = (bill(costing("tpu-v5p", terms="1y"), 10, hours) for hours in (100, 9000))
    assert short.cost_usd == pytest.approx(2.94 * 1000)
    bound = [way.bound_usd for b in (short, long) for way in b.ways if way.terms == "1-year"]
    assert bound == pytest.approx([2.94 * 87_600, 2 * 2.94 * 87_600])
    assert short.ways[1].break_even_utilization == pytest.approx(2.94 / 4.2)


def test_a_stated_cost_of_owning_stands_as_typed():
    assert costing("tpu-v4", terms="owned", price=1.5).usd_per_chip_hour == 1.5
    assert costing("tpu-v4", terms="owned", price=1.5, utilization=0.5).usd_per_chip_hour == 3
