"""How far to trust a serving answer: its ranges, and where it leaves the evidence."""

from dataclasses import dataclass

from podwright.base.ranges import Range, widened
from podwright.evidence.gaps import widening_for
from podwright.profile.profile import Profile
from podwright.profile.serving import Figure, figure_range
from podwright.serving.cost.step import constant_keys
from podwright.serving.measured.gaps import is_measured, serving_gaps
from podwright.serving.replica import Replica


@dataclass(frozen=True, kw_only=True)
class ServingTrust:
    """The 80% ranges, as factors on a prediction."""

    throughput: Range
    ttft: Range
    tpot: Range
    chip_is_measured: bool = True
    warnings: tuple[str, ...] = ()


def serving_trust(replica: Replica, profile: Profile, context: int = 0) -> ServingTrust:
    """`context` is the usual length of a request, where there is traffic."""
    site, scope = profile.calibration and profile.calibration.serving, constant_keys(replica)[0]
    own = site.ranges if site and scope in site.scopes else None
    outside = list(serving_gaps(replica, context, calibrated=own is not None))
    widening, warnings = widening_for(outside, profile)
    if profile.calibration and own is None:
        warnings.append(f"The profile holds no runs of {scope}.")

    def factors(figure: Figure) -> Range:
        return widened((own or {}).get(figure, figure_range(profile.serving, figure)), widening)

    return ServingTrust(
        throughput=factors("throughput"),
        ttft=factors("ttft"),
        tpot=factors("tpot"),
        chip_is_measured=own is not None or is_measured(replica.cluster.chip.key),
        warnings=tuple(warnings),
    )
