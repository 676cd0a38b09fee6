"""Saved serving plans: one JSON file with the fleet, its traffic and the answer of the day."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from podwright.base.errors import InputError
from podwright.base.files import read_json, unversioned, versioned, write_whole
from podwright.base.records import Count, Record, from_data, to_data
from podwright.hardware.accelerator import MAX_CHIPS
from podwright.hardware.load import check_plannable
from podwright.model.counts import parameters
from podwright.model.load import MAX_PARAMETERS
from podwright.profile.profile import Calibration
from podwright.serving.question.demand import KINDS
from podwright.serving.question.options import ServingOptions, given
from podwright.serving.replica import Replica
from podwright.serving.search.space import Pins
from podwright.serving.traffic import Load, Targets

PLAN_KIND, PLAN_VERSION = "serving-plan", 1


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
        return Pins(**asdict(replica.layout), **limits)


@dataclass(frozen=True, kw_only=True)
class SavedServingPlan(Record):
    answer: dict[str, Any]  # for people and other programs; reading a plan simulates it afresh
    max_context: Count | None  # the cache of each replica has room for a request this long
    load: Load | None
    from_log: bool = False  # then `load` holds the log's means
    targets: Targets
    profile: Calibration | None = None
    pool: SavedPool
    prefill: SavedPool | None = None  # then `pool` only decodes

    def __post_init__(self) -> None:
        if parameters(self.pool.replica.model) > MAX_PARAMETERS or self.chips > MAX_CHIPS:
            raise InputError("Its model or its fleet is beyond all limits. Check its sizes.")

    @property
    def chips(self) -> int:
        return self.pool.chips + (self.prefill.chips if self.prefill else 0)

    def options(
        self, overrides: ServingOptions, *, new_chips: bool, without: Collection[str]
    ) -> ServingOptions:
        """The saved question with some options changed. New traffic replaces the saved kind."""
        replica, targets, load = self.pool.replica, self.targets, self.load
        precisions, speculation = replica.precisions, replica.speculation
        saved: dict[str, Any] = asdict(self.pool.pins) | {
            "precision": precisions.narrow.weights if precisions.narrow else precisions.wide,
            "kv_precision": precisions.cache,
            "draft_tokens": speculation and speculation.tokens,
            "acceptance": speculation and speculation.acceptance,
        }
        # An engine's own share follows the engine and the chip.
        if replica.memory_utilization != replica.stack.utilization_on(replica.cluster.chip.kind):
            saved["gpu_memory_utilization"] = replica.memory_utilization
        if "tp" in overrides and replica.layout.ep == replica.layout.tp:
            del saved["ep"]
        if self.prefill and overrides.get("disaggregate", True):
            saved["disaggregate"] = True
            if not new_chips and not overrides.keys() & {"prefill_chips", "decode_chips"}:
                saved["prefill_chips"] = self.prefill.chips
        if load and "requests" not in overrides:
            saved |= {"ttft": _seconds(targets.ttft_s), "tpot": _seconds(targets.tpot_s)}
            saved["percentile"] = None if load.requests else targets.percentile
        if load and "trace" not in overrides:
            lengths = ("input_tokens", "output_tokens", "length_spread", "prefix_tokens", "seed")
            saved |= {name: getattr(load, name) for name in lengths}
            saved["input_tokens"] = load.input_tokens - load.fixed_tokens or None
        if load and not overrides.keys() & KINDS:
            saved |= {"rate": load.requests_per_s, "concurrency": load.users}
            saved |= {"requests": load.requests, "deadline": _seconds(load.deadline_s)}
        return given({name: saved[name] for name in saved if name not in without} | overrides)


def _seconds(value_s: float | None) -> str | None:
    return None if value_s is None else f"{value_s:.12f}s"


def write_serving_plan(path: Path, plan: SavedServingPlan) -> None:
    content = versioned(PLAN_KIND, PLAN_VERSION, to_data(plan))
    write_whole(path, json.dumps(content, indent=1) + "\n")


def read_serving_plan(path: Path) -> SavedServingPlan:
    body = unversioned(PLAN_KIND, PLAN_VERSION, read_json(path), str(path))
    plan = from_data(SavedServingPlan, body, str(path))
    check_plannable(plan.pool.replica.cluster.chip)
    return plan
