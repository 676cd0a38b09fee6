"""Measured recommender steps. `python -m podwright.recommender.measured` fits and scores."""

from dataclasses import dataclass, replace

import numpy as np

from podwright.base.columns import Floats
from podwright.base.files import data_folder
from podwright.evidence.fitting import fit_constants, write_constants
from podwright.evidence.tables import packaged_rows
from podwright.hardware.build import build_cluster
from podwright.hardware.catalog import find_chip
from podwright.hardware.cluster import Cluster
from podwright.hardware.load import load_cluster
from podwright.profile.constants import Constants, packaged_constants
from podwright.profile.profile import default_profile
from podwright.recommender.job import Job
from podwright.recommender.load import load_recommender
from podwright.recommender.skew import DEFAULT_SKEW
from podwright.recommender.spec import Recommender
from podwright.recommender.step import price_step
from podwright.recommender.store import Embeddings

FITTED_ON, SCORED_ON, UNTUNED = "mlperf-v3.1", "mlperf-v4.1", "torchrec"
PAPER_BATCH = 2**20  # recommender/data/presets.toml gives the reason


@dataclass(frozen=True, kw_only=True)
class RecommenderRecord:
    system: str
    model: Recommender
    cluster: Cluster
    batch: int
    step_time_s: float


def runs_of(source: str) -> list[RecommenderRecord]:
    return [
        RecommenderRecord(
            system=row["system"],
            model=load_recommender(row["model"]),
            cluster=load_cluster(
                f"{row['chips']}x{row['chip']}", chips_per_node=int(row["chips_per_node"])
            ),
            batch=int(row["batch"]),
            step_time_s=float(row["step_time_ms"]) / 1e3,
        )
        for row in packaged_rows("recommender/runs.csv")
        if row["source"] == source
    ]


def predicted_s(run: RecommenderRecord, table: Constants) -> float:
    """With the tables in GPU memory, or in the host's where they do not fit."""
    job = _job(run.model, run.cluster, run.batch, table)
    step = price_step(job, "gpu") or price_step(job, "host")
    assert step is not None
    return step.time_s


def ratios(runs: list[RecommenderRecord], table: Constants) -> Floats:
    """Predicted over measured."""
    return np.array([predicted_s(run, table) / run.step_time_s for run in runs])


def is_like_measured(model: Recommender, cluster: Cluster) -> bool:
    """Whether MLPerf ran this model, and spans the cluster's architecture, fabric and size."""
    runs = runs_of(FITTED_ON) + runs_of(SCORED_ON)
    measured = [run.cluster for run in runs if run.model == model]
    kinds = {(each.chip.architecture, each.chip.fabric) for each in measured}
    largest = max((each.chips for each in measured), default=0)
    return (cluster.chip.architecture, cluster.chip.fabric) in kinds and cluster.chips <= largest


def paper_ratios(model: Recommender, batch: int, table: Constants) -> dict[str, float]:
    """Steps on the systems of Figure 9 in Jouppi et al. 2023, over that on 128 TPU v4 chips."""
    v4, v3 = load_cluster("tpu-v4:4x4x8:twisted"), load_cluster("tpu-v3:8x16")
    cpus = build_cluster(replace(find_chip("xeon-8180"), memory_gib=128.0), 576)

    def step_s(cluster: Cluster, embeddings: Embeddings) -> float:
        step = price_step(_job(model, cluster, batch, table), embeddings)
        assert step is not None
        return step.time_s

    v4_s = step_s(v4, "sparsecore")
    return {
        "v3": step_s(v3, "sparsecore") / v4_s,
        "cpus": step_s(cpus, "host") / v4_s,
        "host": step_s(v4, "host") / v4_s,
    }


def refit() -> Constants:
    runs = runs_of(FITTED_ON)
    return fit_constants(packaged_constants("recommender"), lambda t: np.log(ratios(runs, t)))


def _job(model: Recommender, cluster: Cluster, batch: int, table: Constants) -> Job:
    profile = default_profile()
    return Job(
        model=model, cluster=cluster, batch=batch, skew=DEFAULT_SKEW, profile=profile, table=table
    )


if __name__ == "__main__":
    fitted = refit()
    write_constants(data_folder("podwright.profile") / "recommender.toml", fitted)
    for name in (FITTED_ON, SCORED_ON, UNTUNED):
        for each in runs_of(name):
            times = f"{each.step_time_s * 1e3:.2f} ms, ours {predicted_s(each, fitted) * 1e3:.2f}"
            print(f"{name}, {each.system}, {each.cluster}, batch {each.batch}: {times}")
    print(paper_ratios(load_recommender("dlrm0-stand-in"), PAPER_BATCH, fitted))
