"""Where the figures behind an answer come from, for a report to cite."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from podwright.base.files import packaged_toml
from podwright.economics.figure import packaged
from podwright.economics.footprint import Footprint
from podwright.evidence.tables import packaged_rows
from podwright.hardware.catalog import chip_entry, chip_key

_ADDRESS = re.compile(r"(?:,? (?:as (?:in|quoted at|copied at) )?)?(https?://[^\s,]+)")


class Reference(NamedTuple):
    text: str
    url: str = ""


def campaign_defaults() -> Iterator[Reference]:
    names = (
        *("stops_per_chip_day", "fewest_stops_per_chip_day", "most_stops_per_chip_day"),
        *("detection_s", "relaunch_s", "storage_bytes_per_s_per_chip"),
    )
    return _defaults("podwright.campaign", "reliability.toml", names)


def pod_defaults() -> Iterator[Reference]:
    names = ("host_failures_per_day", "repair_s", "save_s", "restore_s", "reconfigure_s")
    return _defaults("podwright.pod", "operation.toml", names)


def slice_measurements(*figures: str) -> Iterator[Reference]:
    table = packaged_toml("podwright.network", "published.toml")
    for entry in (table[figure] for figure in figures):
        yield Reference(f"{entry['source']}: {entry['meaning']}", entry["url"])


def chip_figures(names: Iterable[str]) -> Iterator[Reference]:
    """The first source of each chip of the catalog. A user's own chip has none."""
    for key in filter(None, map(chip_key, names)):
        text = f"The figures of {key}; `podwright hardware {key}` lists all their sources"
        yield Reference(text, next(iter(chip_entry(key).sources), ""))


def site_figures(footprint: Footprint) -> Iterator[Reference]:
    if footprint.missing:
        return
    grid = footprint.site.grid
    for table in packaged("regions").values():
        if grid.region in table["regions"]:
            yield Reference(f"Carbon of the grid in {grid.region}: {grid.method}", table["source"])
    pue = packaged("constants")["pue"]
    if footprint.site.pue == pue["value"]:
        yield Reference(f"A PUE of {pue['value']:g} is assumed. {pue['source']}")


def measured_runs(kind: str, sources: Collection[str] | None = None) -> Iterator[Reference]:
    """The packaged tables of a `kind` (training, serving, kernels, ...), or these among them."""
    for row in packaged_rows(f"{kind}/sources.csv"):
        if sources is None or row["source"] in sources:
            about = ", ".join(filter(None, map(row.get, ("title", "publisher", "year"))))
            yield Reference(f"{row['source']}: {about or 'measured runs'}", row["url"])


def _defaults(package: str, file: str, names: tuple[str, ...]) -> Iterator[Reference]:
    table = packaged_toml(package, file)
    for entry in (table[name] for name in names):
        address, words = _ADDRESS.search(entry["source"]), _ADDRESS.sub("", entry["source"])
        text = f"A default ({entry['origin']}). {entry['meaning']} {words}"
        yield Reference(text.strip(), address[1] if address else "")
