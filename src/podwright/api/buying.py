"""`buy`."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from podwright.api.public import Chips, chip_names, public
from podwright.base.files import Source
from podwright.base.options import Option, here
from podwright.buying.options import BuyOptions

if TYPE_CHECKING:
    from podwright.buying.result import BuyingPower, BuyPlan

_SCENARIO = "A TOML file with a [[serve]], [[train]] or [[rl]] table for each workload."
_ON = "Only these chips. With any among them, the catalog's too."


@public(
    without=("utilization",),
    helps={"terms": "Pay for all chips in one way: owned, 1-year, 3-year or on-demand."},
)
def buy(
    scenario: Annotated[
        Source | Mapping[str, Any] | None, Option("SCENARIO", _SCENARIO, is_argument=True)
    ] = None,
    on: Annotated[Chips | None, here(metavar="CHIP", help=_ON)] = None,
    *,
    on_progress: Callable[[float, str], None] | None = None,
    **options: Unpack[BuyOptions],
) -> "BuyPlan | BuyingPower":
    """What to buy, commit to, rent and send to an API, to run a site's workloads at least cost.

    `scenario` is a file, or a dict like its content. Without workloads, a `BuyingPower` says what
    the money buys. `on_progress` is told the share that is done, and what is being planned. Raises
    `NoPlanError` if nothing keeps to the limits.
    """
    from podwright.buying.planning import buy_plan
    from podwright.buying.power import buying_power
    from podwright.buying.question import question_of
    from podwright.buying.scenario import scenario_from

    site = scenario_from(scenario, chip_names(on), options)
    if not site.tables:
        return buying_power(site, on_progress)
    return buy_plan(question_of(site), on_progress)
