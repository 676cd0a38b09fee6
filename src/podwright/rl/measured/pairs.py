"""A table's rows of DPO. They generate nothing, so training's model alone judges their fit."""

from dataclasses import dataclass, replace
from typing import Any, cast

from podwright.base.table import Row
from podwright.hardware.cluster import Cluster
from podwright.model.spec import ModelSpec
from podwright.profile.profile import Profile
from podwright.profile.stack import stack_name
from podwright.training.estimate import Estimate, estimates
from podwright.training.job import Job
from podwright.training.layout import DEGREES, Pins
from podwright.training.options import Options
from podwright.training.question import job_from, pins_from
from podwright.training.search.ranking import complete

_AS_IN_TRAINING = (*DEGREES, "zero", "fsdp_group", "micro_batch", "recompute", "precision")


@dataclass(frozen=True, kw_only=True)
class PairsRun:
    id: str
    source: str
    job: Job
    pins: Pins
    outcome: str | None
    row: int

    def estimate(self, profile: Profile) -> Estimate:
        """A row that does not say how its state is sharded may have offloaded it too."""
        found = _estimate(self.job, self.pins, profile)
        if found.fits or "zero" in self.pins or self.job.offload:
            return found
        return _estimate(replace(self.job, offload=("optimizer", "parameters")), self.pins, profile)


def _estimate(job: Job, pins: Pins, profile: Profile) -> Estimate:
    pricer, layout = complete(job, pins, profile)
    return estimates(pricer, layout, None, profile)[0]


def pairs_run(
    row: Row, name: str, sizes: dict[str, int], model: ModelSpec, cluster: Cluster
) -> PairsRun:
    """Every pair has the longest length. Without a batch, there is one for each chip."""
    longest = sizes.get("max_prompt_len", 0) + sizes.get("max_response_len", 0)
    if not (longest := sizes.get("max_total_len", longest)):
        raise row.problem("max_total_len", "it is empty, and a run of DPO needs it.")
    given: dict[str, Any] = {
        **{key: sizes.get(key) or row.text(key) for key in _AS_IN_TRAINING},
        "method": "dpo",
        "seq_len": longest,
        "batch": sizes.get("prompts", cluster.chips * sizes.get("micro_batch", 1)),
        "stack": stack_name(row.text("framework") or ""),
        "lora": sizes.get("lora_rank"),
        "offload": "optimizer" if "optimizer" in (row.text("offload") or "").lower() else None,
    }
    options = cast("Options", {key: value for key, value in given.items() if value})
    with row.blaming("algorithm"):
        job, pins = job_from(model, cluster, options), pins_from(options)
    return PairsRun(
        id=name,
        source=row.text("source") or "unnamed",
        job=job,
        pins=pins,
        outcome=row.choice("outcome", ("ok", "oom")),
        row=row.number_in_file,
    )
