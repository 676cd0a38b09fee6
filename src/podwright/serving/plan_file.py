"""Saved serving plans: one JSON file with the fleet, its traffic and the answer of the day."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Any, cast

from podwright.base.errors import InputError
from podwright.base.options import stated
from podwright.base.plans import PlanFile
from podwright.base.records import Count, Record
from podwright.hardware.accelerator import MAX_CHIPS
from podwright.hardware.load import check_plannable
from podwright.model.counts import parameters
from podwright.model.load import MAX_PARAMETERS
from podwright.profile.profile import Calibration
from podwright.serving.options import ServingOptions
from podwright.serving.question.demand import KINDS
from podwright.serving.replica import Replica
from podwright.serving.search.space import Pins
from podwright.serving.traffic import Load, Targets

_OF_MEMORY = {
    *("tp", "pp", "ep", "dp_attention", "precision", "kv_precision", "stack", "offload"),
    *("gpu_memory_utilization", "max_context", "weights_gib", "disaggregate"),
}


@dataclass(frozen=True, kw_only=True)
class SavedPool(Record):
    replicas: Count
    replica: Replica

    @property
    def chips(self) -> int:
        return self.replicas * self.replica.layout.chips

    @property
    def pins(self) -> Pins:
        replica = self.replica
        limits = {"max_batch": replica.max_batch, "max_batch_tokens": replica.max_batch_tokens}
        copies = replica.redundant_experts or None
        return Pins(**asdict(replica.layout), **limits, redundant_experts=copies)


@dataclass(frozen=True, kw_only=True)
class SavedServingPlan(PlanFile):
    KIND = "serving-plan"

    answer: dict[str, Any]  # for people and other programs; reading a plan simulates it afresh
    max_context: Count | None  # the cache of each replica has room for a request this long
    load: Load | None
    from_log: bool = False  # then `load` holds the log's means
    targets: Targets
    profile: Calibration | None = None
    pool: SavedPool
    prefill: SavedPool | None = None  # then `pool` only decodes

    def __post_init__(self) -> None:
        check_plannable(self.pool.replica.cluster.chip)
        if parameters(self.pool.replica.model) > MAX_PARAMETERS or self.chips > MAX_CHIPS:
            raise InputError("Its model or its fleet is beyond all limits. Check its sizes.")

    @property
    def chips(self) -> int:
        return self.pool.chips + (self.prefill.chips if self.prefill else 0)

    @property
    def keeps_checkpoint(self) -> bool:
        """Then no --precision is needed, and an engine might read its name otherwise."""
        replica = self.pool.replica
        stored = replica.model.quantization
        return stored is not None and replica.precisions.name == (stored.name or stored.weights)

    def options(
        self, overrides: ServingOptions, *, new_chips: bool, without: Collection[str]
    ) -> ServingOptions:
        """The saved question with some options changed. New traffic replaces the saved kind."""
        saved = self._engine_options(overrides, new_chips=new_chips)
        if self.prefill and overrides.get("disaggregate", True):
            saved["disaggregate"] = True
            if not new_chips and not overrides.keys() & {"prefill_chips", "decode_chips"}:
                saved["prefill_chips"] = self.prefill.chips
        if self.load:
            saved |= self._traffic_options(self.load, overrides)
        kept = {name: saved[name] for name in saved if name not in without}
        return cast(ServingOptions, stated(kept | overrides))

    def _engine_options(self, overrides: ServingOptions, *, new_chips: bool) -> dict[str, Any]:
        replica = self.pool.replica
        precisions, speculation, offload = replica.precisions, replica.speculation, replica.offload
        saved: dict[str, Any] = asdict(self.pool.pins)
        if saved.pop("expert_tp") > 1 and overrides.get("dp_attention", True):
            saved |= {"tp": replica.layout.stage_chips, "dp_attention": True}
        if overrides.keys() & {"tp", "ep"}:
            del saved["redundant_experts"]
        # What was measured or fitted on that deployment says nothing of another.
        if not (new_chips or overrides.keys() & _OF_MEMORY):
            saved["cache_tokens"] = replica.cache_tokens
            saved["offload_layers"] = offload and offload.layers
        if offload and not (new_chips or "stack" in overrides):
            saved["offload"] = offload.kind
        saved |= {
            "host_bandwidth": offload and offload.host_gb_per_s,
            "eager": not replica.cuda_graphs or None,
            "weights_gib": None if "precision" in overrides else replica.weights_gib,
            "kv_offload": replica.kv_offload_gib,
            "precision": precisions.name,
            "kv_precision": precisions.cache,
            "acceptance": speculation and speculation.acceptance,
        }
        if speculation and ":" not in str(overrides.get("draft", "")):
            saved["draft_tokens"] = speculation.tokens
        # An engine's own share follows the engine and the chip.
        if replica.memory_utilization != replica.stack.utilization_on(replica.cluster.chip.kind):
            saved["gpu_memory_utilization"] = replica.memory_utilization
        if "tp" in overrides and replica.layout.ep == replica.layout.tp:
            del saved["ep"]
        return saved

    def _traffic_options(self, load: Load, overrides: ServingOptions) -> dict[str, Any]:
        saved: dict[str, Any] = {"spare_replicas": load.spare_replicas or None}
        targets, kinds = self.targets, overrides.keys() & KINDS
        saved["chance"] = targets.chance
        if kinds != {"requests"}:
            saved |= {"ttft": _seconds(targets.ttft_s), "tpot": _seconds(targets.tpot_s)}
            saved["percentile"] = None if load.requests else targets.percentile
        if "trace" not in overrides:
            lengths = ("input_tokens", "output_tokens", "length_spread", "prefix_tokens", "seed")
            saved |= {name: getattr(load, name) for name in lengths}
            saved["input_tokens"] = load.input_tokens - load.fixed_tokens or None
            if load.wide_lengths or "lengths" in overrides:
                del saved["length_spread"]
                saved["lengths"] = None if "length_spread" in overrides else "wide"
        routing = {"routing": "round-robin" if load.round_robin else None}
        arrivals = {"arrivals": "even" if load.even_arrivals else None}
        thought = {"think_time": _seconds(load.think_s or None)}
        own: dict[str, Any]
        if day := load.day:
            own = {"users": day.users, "requests_per_day": day.requests_each, "peak": day.peak}
            own |= arrivals
        elif load.turns > 1:
            own = {"sessions": load.users, "turns": load.turns} | thought | routing
        elif load.users:
            own = {"concurrency": load.users, "requests": load.sent} | thought
        elif load.requests:
            own = {"requests": load.requests, "deadline": _seconds(load.deadline_s)}
        else:
            own = {"rate": load.requests_per_s, "requests": load.sent} | arrivals
        # More or less of the same kind keeps what goes with it.
        if kinds <= {next(iter(own))}:
            return saved | own
        return saved | (routing if "trace" in kinds else {})


def _seconds(value_s: float | None) -> str | None:
    return None if value_s is None else f"{value_s:.12f}s"
