"""Logs of reinforcement learning and their launch files, as measured runs."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from podwright.base.errors import InputError
from podwright.base.words import listed
from podwright.evidence.rows import Skipped
from podwright.frameworks.logs.files import SCRIPTS, Files
from podwright.frameworks.logs.launches import candidates
from podwright.frameworks.read.recipe import Recipe
from podwright.frameworks.read.settle import stated
from podwright.frameworks.rl.read import rl_recipe, rl_setup
from podwright.frameworks.rl.read_log import RlLog
from podwright.frameworks.rl.settle import chips_asked, cluster_and_flags, open_doubts, settled_run
from podwright.profile.profile import Profile
from podwright.rl.measured.runs import RlRun, RlTable


def rl_runs(files: Files, given: Mapping[str, Any], profile: Profile) -> RlTable:
    """A log is one run. `given` has the chips as `on`, and the options that hold for all."""
    if "on" not in given:
        raise InputError("These logs do not name their chips. Give them like --on h100.")
    runs, skipped, launches = list[RlRun](), list[Skipped](), candidates(files)
    notes = list(files.unread)
    for row, log in enumerate(files.rl_logs, 1):
        try:
            run = _run(log, _launch(launches[log.path]), given, profile)
        except InputError as error:
            skipped.append(Skipped(str(log.path), f"{log.path}: {error}", row))
            continue
        # A copy of a log would count as a test of itself.
        if same := next((each for each in runs if each.measured == run.measured), None):
            notes.append(f"{log.path} has the times of {same.id}, and they count once.")
        else:
            runs.append(replace(run, row=row))
    return RlTable(tuple(runs), tuple(skipped), tuple(notes))


def _launch(paths: Collection[Path]) -> Recipe:
    found = {path: recipe for path in sorted(paths) if (recipe := rl_recipe(path))}
    # A script reads the configuration that it names, and its arguments go over that.
    own = [path for path in found if path.suffix.lower() in SCRIPTS] or list(found)
    if not own:
        raise InputError("no launch file is given with it. Give its script or its YAML too.")
    if own[1:]:
        raise InputError(
            f"{listed([path.name for path in own])} could each have launched it. Name each "
            "launch file as its log, or give each run a folder."
        )
    return found[own[0]]


def _run(log: RlLog, recipe: Recipe, given: Mapping[str, Any], profile: Profile) -> RlRun:
    if not any(name.endswith("_s") for name in log.means):
        raise InputError("it does not time whole steps. Give its figures in a table.")
    options, name = dict(given), recipe.values.path.name
    on, chips = options.pop("on"), None
    if log.stack != "trl":
        chips = chips_asked(stated(rl_setup(recipe, None), {}), log.stack)
    is_bare = chips and isinstance(on, str) and on[:1].isalpha() and "." not in on
    cluster, flags = cluster_and_flags(f"{chips}x{on}" if is_bare else on, options)
    if chips not in (None, cluster.chips):
        raise InputError(f"{name} asks for {chips:,} chips. Give --on only their kind, like h100.")
    setup = rl_setup(recipe, cluster)
    for doubt in (each for each in open_doubts(setup, flags) if each.needs):
        raise InputError(f"part of it is not priced ({doubt.text}).")
    return settled_run(setup, flags, cluster, log, profile, name)[0]
