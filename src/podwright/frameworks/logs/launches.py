"""The launch file that belongs to a log, read."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from podwright.base.errors import InputError
from podwright.base.plans import read_plan
from podwright.base.words import listed
from podwright.frameworks.logs.files import SCRIPTS, Files
from podwright.frameworks.logs.join import framework_of
from podwright.frameworks.logs.log import Log
from podwright.frameworks.logs.read import read_log_text
from podwright.frameworks.megatron.read import from_log
from podwright.frameworks.read.formats import read_setup
from podwright.frameworks.read.setup import Setup
from podwright.frameworks.read.values import Setting
from podwright.hardware.cluster import Cluster
from podwright.model.spec import ModelSpec
from podwright.training.options import Options
from podwright.training.plan_file import SavedPlan


class Launch(NamedTuple):
    path: Path
    setup: Setup
    cluster: Cluster | None = None  # of a saved plan


class Launches:
    """Reads each file once."""

    def __init__(self, files: Files, model: ModelSpec | None) -> None:
        self._model, self._candidates = model, candidates(files)
        self._read: dict[Path, Launch | InputError] = {}

    def of(self, log: Log) -> Launch:
        if log.arguments:
            return Launch(log.path, from_log(log))
        paths = self._candidates[log.path]
        for path in paths - self._read.keys():
            try:
                self._read[path] = _launch(path, self._model)
            except InputError as error:
                self._read[path] = error
        read = [self._read[path] for path in sorted(paths)]
        own = [e for e in read if isinstance(e, Launch) and framework_of(e.setup) == log.framework]
        # A script reads the configuration that it names, and its flags go over that.
        own = [each for each in own if each.path.suffix.lower() in SCRIPTS] or own
        if len(own) > 1:
            raise InputError(
                f"{listed([each.path.name for each in own])} could each have launched it. Name "
                "each launch file as its log, or give each run a folder."
            )
        if own:
            return own[0]
        for unread in (each for each in read if isinstance(each, InputError)):
            raise unread
        raise InputError(
            f"no launch file for {log.framework} is given with it. Give its script, its "
            "configuration or its saved plan too."
        )


def _launch(path: Path, model: ModelSpec | None) -> Launch:
    if path.suffix.lower() != ".json" or '"podwright-plan"' not in read_log_text(path):
        return Launch(path, read_setup(str(path), model))
    plan = read_plan(path, SavedPlan)
    values = {"model": plan.model, **plan.options(Options(), new_cluster=False)}
    settings = tuple(Setting(name, value, "file") for name, value in values.items())
    return Launch(path, Setup(framework=plan.stack, settings=settings, words={}), plan.cluster)


def candidates(files: Files) -> dict[Path, set[Path]]:
    """For each log, the files of its own name, or else the nearest ones above it.

    Failing those, it gets the ones that were named and that no other log has.
    """
    logs = {log.path for log in files.logs if log.has_outcome} | {log.path for log in files.rl_logs}
    # The log of Megatron's first node has its arguments, and serves for that of the last.
    heads = [log.path for log in files.logs if log.arguments and not log.has_outcome]
    launches, names = defaultdict[Path, list[Path]](list), defaultdict[Path, set[str]](set)
    for path in (*files.launches, *heads):
        launches[path.absolute().parent].append(path)
    for folder, name in (level for path in logs for level in _levels(path)):
        names[folder].add(name)
    near = {path: _nearest(path, launches, names) for path in logs}
    spare = (files.named & {*files.launches, *heads}).difference(*near.values())
    return {path: own or spare for path, own in near.items()}


def _nearest(
    log: Path, launches: Mapping[Path, Sequence[Path]], names: Mapping[Path, set[str]]
) -> set[Path]:
    for folder, name in _levels(log):
        here = launches.get(folder, ())
        shared = {path for path in here if path.stem not in names[folder]}
        if found := {path for path in here if path.stem == name} or shared:
            return found
    return set()


def _levels(log: Path) -> list[tuple[Path, str]]:
    """Each folder above it, and the run's name there: lora.yaml has lora/trainer_state.json."""
    place = log.absolute()
    return [(place.parent, place.stem), *((each.parent, each.name) for each in place.parents)]
