"""The options about money and power that several commands share, and `podwright prices`."""

from typing import Annotated, Any

import typer

from podwright.cli import completion
from podwright.cli.options import Command, Json, OptionTable, with_options
from podwright.cli.output import print_json, reported_errors, show

COST_OPTIONS: OptionTable = {
    "Price": {
        "terms": (
            str,
            "NAME",
            "on-demand (the default), 1-year, 3-year, spot, capacity-block, serverless or owned.",
        ),
        "provider": (str, "NAME", "Whose offer to take, in place of the median provider's."),
        "price": (list[str], "[CHIP=]USD", "Dollars for a chip-hour under those terms."),
        "prices": (str, "FILE", "A table of your prices: item, usd and more. See docs/costs.md."),
    },
    "Owning": {
        "buy_price": (list[str], "[CHIP=]USD", "A chip with its share of server and network."),
        "lifetime": (str, "YEARS", "Years over which the hardware is paid off; 5 by default."),
        "cost_of_capital": (str, "SHARE", "Yearly interest; 10% by default."),
        "upkeep": (str, "SHARE", "Staff and repairs a year, of the price; 5% by default."),
        "utilization": (str, "SHARE", "Share of its life that a chip has a job; 80% by default."),
        "kwh_price": (str, "USD", "Electricity; 0.08 by default."),
        "facility_price": (str, "USD", "Space and cooling for a kW a month; 184 by default."),
    },
    "Power and site": {
        "watts": (list[str], "[CHIP=]W", "A busy chip with its share of host and network."),
        "pue": (str, "RATIO", "The building's draw over its computers'; 1.2 by default."),
        "region": (str, "NAME", "The grid: us (the default), france, gcp-iowa, ..."),
        "carbon": (str, "GRAMS", "Or the grid's gCO2e per kWh."),
        "rack_kw": (str, "KW", "The most that the site feeds a rack."),
    },
}


def with_cost_options(command: Command) -> Command:
    """Show Typer the price, owning and site options in place of `**options`."""
    return with_options(command, COST_OPTIONS)


@with_cost_options
def prices(
    chip: Annotated[
        str | None,
        typer.Argument(
            metavar="CHIP",
            help="A chip or its TOML file; all by default.",
            autocompletion=completion.chips,
        ),
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """What a chip costs to rent and to own, and the power that it draws.

    podwright prices h100 --utilization 60%
    """
    from podwright.api.prices import prices as look_up
    from podwright.report.prices import prices_report

    with reported_errors(as_json):
        answer = look_up(chip, **options)
    print_json(answer.to_dict()) if as_json else show(prices_report(answer))
