"""`prices`."""

from dataclasses import dataclass
from typing import Any, Unpack

from podwright.base.files import Source
from podwright.base.units import HOURS_PER_MONTH
from podwright.economics.bill import Bill, bill
from podwright.economics.costing import Costing
from podwright.economics.figure import Figure
from podwright.economics.footprint import Footprint, footprint
from podwright.economics.from_options import costing_for
from podwright.economics.options import CostOptions
from podwright.hardware.catalog import all_chips
from podwright.hardware.load import load_chip


@dataclass(frozen=True, kw_only=True)
class ChipPrices:
    costing: Costing
    month: Bill  # of one chip, in use throughout
    footprint: Footprint  # of the same
    owned_all_hours_usd: Figure | None  # an hour at 100% use, as analysts give theirs

    def to_dict(self) -> dict[str, Any]:
        return self.costing.to_dict() | {
            "usd_per_chip_hour": self.costing.usd_per_chip_hour,
            "break_even_utilization": self.month.break_even_utilization,
            "chip_month": {"bill": self.month.to_dict(), "footprint": self.footprint.to_dict()},
        }


@dataclass(frozen=True, kw_only=True)
class Prices:
    chips: tuple[ChipPrices, ...]

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {"chips": [chip.to_dict() for chip in self.chips]}


def prices(chip: Source | None = None, **options: Unpack[CostOptions]) -> Prices:
    """What a chip, or each of the catalog, costs to rent and to own, and what it draws."""
    chips = all_chips() if chip is None else [load_chip(chip)]
    return Prices(chips=tuple(map(_chip_prices, costing_for(chips, options))))


def _chip_prices(costing: Costing) -> ChipPrices:
    owned = costing.ownership
    return ChipPrices(
        costing=costing,
        month=bill(costing, 1, HOURS_PER_MONTH),
        footprint=footprint(costing, 1, HOURS_PER_MONTH),
        owned_all_hours_usd=owned.standing + owned.extra_power if owned else None,
    )
