"""`Purchase`: what a chip costs with its share of a server and a network."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from podwright.base.ranges import Figure, exactly
from podwright.base.words import folded
from podwright.economics.constants import constant
from podwright.economics.offers import BASIS_WORDS, Offer
from podwright.economics.power import is_clustered
from podwright.hardware.accelerator import Accelerator

_COMPLETENESS = ("chip", "server", "cluster")


@dataclass(frozen=True, kw_only=True)
class Purchase:
    hardware_usd: Figure
    network_usd: Figure  # 0 where the price includes it, or there is none
    offer: Offer
    estimated: bool  # some of it is no one's price
    basis: str

    @property
    def usd(self) -> Figure:
        return self.hardware_usd + self.network_usd


def server_chips(chip: Accelerator) -> int:
    """A loose card comes with a host of its own."""
    return chip.chips_per_node or 1


def sold_together(chip: Accelerator) -> int:
    """The chips of a server, or of a rack whose switches join its servers."""
    is_rack = chip.fabric == "switch" and chip.fabric_domain
    return max(server_chips(chip), (chip.fabric_domain or 1) if is_rack else 1)


def how_sold(chip: Accelerator) -> str:
    unit = "racks" if sold_together(chip) > server_chips(chip) else "servers"
    return f"{chip.key} is sold in {unit} of {sold_together(chip)}."


def purchase_of(chip: Accelerator, offers: Iterable[Offer]) -> Purchase | None:
    """The median seller's price. A bare chip's counts only where no server has one."""
    rows = [offer for offer in offers if offer.kind == "buy" and offer.item == chip.key]
    rows = [row for row in rows if row.covers != "chip"] or rows
    rows.sort(key=lambda row: (row.date or "", _COMPLETENESS.index(row.covers), row.usd))
    by_seller = {folded(row.provider): _installed(chip, row, rows) for row in rows}
    ranked = sorted(by_seller.values(), key=lambda purchase: purchase.usd.value)
    if not ranked:
        return None
    middle = ranked[len(ranked) // 2]
    # The range takes in every seller's price.
    hardware, network = middle.hardware_usd, middle.network_usd
    low = min(hardware.low, max(ranked[0].usd.value - network.low, 0))
    high = max(hardware.high, ranked[-1].usd.value - network.high)
    return replace(middle, hardware_usd=Figure(hardware.value, low, high))


def _installed(chip: Accelerator, offer: Offer, others: list[Offer]) -> Purchase:
    lacks_network = offer.covers != "cluster" and is_clustered(chip)
    network = constant("network_usd") if lacks_network else exactly(0)
    servers = (o.usd for o in others if o.covers == "server" and _same_sale(o, offer))
    server_usd = next(servers, offer.usd)
    if offer.covers == "cluster" and server_usd < offer.usd:
        network = exactly(offer.usd - server_usd)
    hardware = _server(offer) if offer.covers == "chip" else _any_buyer(server_usd, offer)
    covered = {
        "chip": "the bare chip; the server is an estimate",
        "server": "the server",
        "cluster": "chip, server and network",
    }[offer.covers]
    rest = "; the network is an estimate" if lacks_network else ""
    return Purchase(
        hardware_usd=hardware,
        network_usd=network,
        offer=offer,
        estimated=offer.covers == "chip" or lacks_network,
        basis=f"{BASIS_WORDS[offer.basis]} for {covered}{rest}",
    )


def _same_sale(one: Offer, other: Offer) -> bool:
    return (one.provider, one.date) == (other.provider, other.date) and one.usd <= other.usd


def _server(bare: Offer) -> Figure:
    dear, cheap = constant("server_over_chip") * bare.usd, constant("least_host_usd")
    if bare.basis == "yours":  # no discount is to come
        dear = replace(dear, low=bare.usd + cheap.low, high=max(dear.high, bare.usd + cheap.low))
    return max(dear, exactly(bare.usd) + cheap, key=lambda figure: figure.value)


def _any_buyer(usd: float, offer: Offer) -> Figure:
    """A published price is retail or a hyperscaler's, and the user may be either."""
    discount = constant("volume_over_retail").value
    low = usd * discount if offer.basis == "list" else usd
    return Figure(usd, low, usd / discount if offer.basis == "volume" else usd)
