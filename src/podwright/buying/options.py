"""The options of `buy`, and the keys that a workload has beside its planner's."""

from functools import partial
from typing import Annotated, TypedDict

from podwright.base.options import Option
from podwright.economics.options import CostOptions
from podwright.profile.options import ProfileOption

_limits = partial(Option, group="Limits")


class _OwnOptions(TypedDict, total=False):
    capex: Annotated[
        float | str, _limits("USD", "The most to spend on hardware, like 5M.", "Capital ($)")
    ]
    max_power: Annotated[
        str, _limits("POWER", "The building's rated peak, like 2MW.", "The site's power")
    ]
    years: Annotated[
        int | str, _limits("N", "Over which costs are added up.", "Years", "the lifetime")
    ]
    cooling: Annotated[
        str,
        _limits(
            "NAME",
            "The best that the site has.",
            "Cooling",
            "liquid",
            ("air", "rear-door", "liquid"),
        ),
    ]
    second_chip_saves: Annotated[
        float | str,
        _limits(
            "SHARE", "What a second kind of chip must save to be used.", "Second chip saves", "10%"
        ),
    ]
    profile: ProfileOption


class BuyOptions(_OwnOptions, CostOptions):
    """The command line's options, with underscores. They are also a scenario's top-level keys."""
