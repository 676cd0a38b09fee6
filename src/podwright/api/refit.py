"""`python -m podwright.api.refit`: fit every constant again, and what rests on them.

With `training`, `serving`, `rl` or `diffusion`, only those constants. Each rests on some before it.
"""

import csv
import io
import sys
from dataclasses import replace
from pathlib import Path
from typing import get_args

from podwright.base.files import data_folder, write_whole
from podwright.diffusion.measured import validation as diffusion
from podwright.evidence import collectives, kernels
from podwright.evidence.fitting import write_constants
from podwright.evidence.results import Refitted
from podwright.profile.profile import Profile, default_profile
from podwright.rl.measured import validation as rl
from podwright.serving.measured.refit import refit
from podwright.serving.measured.runs import packaged_serving_runs
from podwright.training.measured import refit as training
from podwright.training.measured.pool import pool_runs
from podwright.training.measured.runs import Packaged, packaged_runs


def refit_all(constants_folder: Path, evidence_folder: Path, profile: Profile) -> None:
    profile = replace(profile, kernels=kernels.refit(), network=collectives.refit())
    for name in ("kernels", "network"):
        write_constants(constants_folder / f"{name}.toml", getattr(profile, name))
    for refit_next in (refit_training, refit_serving, refit_rl, refit_diffusion):
        profile = refit_next(constants_folder, evidence_folder, profile)


def refit_training(constants_folder: Path, evidence_folder: Path, profile: Profile) -> Profile:
    tables = {table: packaged_runs(table).runs for table in get_args(Packaged)}
    pool, skipped = pool_runs([run for runs in tables.values() for run in runs], profile)
    assert pool, skipped
    assert not skipped, skipped
    found = training.refit(pool, profile)
    write_constants(constants_folder / "training.toml", found.constants)
    write_constants(constants_folder / "ranges.toml", found.ranges)
    for table, runs in tables.items():
        for name, rows in (("left_out", found.left_out), ("index", found.timed)):
            own = [rows[run.id] for run in runs if run.id in rows]
            write_whole(evidence_folder / table / f"{name}.csv", _csv(own))
    return replace(profile, training=found.constants, ranges=found.ranges)


def refit_serving(constants_folder: Path, evidence_folder: Path, profile: Profile) -> Profile:
    found = refit(packaged_serving_runs().runs, profile)
    _write("serving", found, constants_folder, evidence_folder)
    return replace(profile, own_serving=found.constants)


def refit_rl(constants_folder: Path, evidence_folder: Path, profile: Profile) -> Profile:
    _write("rl", rl.refit(profile), constants_folder, evidence_folder)
    return profile


def refit_diffusion(constants_folder: Path, evidence_folder: Path, profile: Profile) -> Profile:
    _write("diffusion", diffusion.refit(profile), constants_folder, evidence_folder)
    return profile


def _write(workload: str, found: Refitted, constants_folder: Path, evidence_folder: Path) -> None:
    write_constants(constants_folder / f"{workload}.toml", found.constants)
    write_constants(constants_folder / f"{workload}_ranges.toml", found.ranges)
    write_whole(evidence_folder / workload / "left_out.csv", _csv(found.left_out))


def _csv(rows: list[dict[str, object]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


if __name__ == "__main__":
    refits = {"": refit_all, "serving": refit_serving, "training": refit_training, "rl": refit_rl}
    refits["diffusion"] = refit_diffusion
    if (chosen := refits.get(" ".join(sys.argv[1:]))) is None:
        sys.exit("Give serving, training, rl, diffusion, or nothing to refit every constant.")
    folders = data_folder("podwright.profile"), data_folder("podwright.evidence")
    chosen(*folders, default_profile())
