"""`validate`, `calibrate` and `calibrate_local`."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Unpack, cast

from podwright.api.public import Model, public
from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.options import Option, flag, here, stated
from podwright.frameworks.logs.options import OF_SERVERS, OF_TRAINING, UNUSED, RunOptions
from podwright.profile.options import ProfileOption

if TYPE_CHECKING:
    from podwright.engine.measure.calibrate import LocalCalibration
    from podwright.evidence.results import Calibrated, Validation
    from podwright.frameworks.logs.files import Files as TrainingFiles
    from podwright.frameworks.serving.files import Files
    from podwright.frameworks.serving.runs import Known
    from podwright.rl.measured.runs import RlTable
    from podwright.serving.answer.result import ServingPlan
    from podwright.training.measured.runs import RunTable
    from podwright.training.options import Options

_RUNS = (
    "Tables of measured runs; logs of Megatron, torchtitan, verl or NeMo RL, or "
    "trainer_state.json, with their launch files; or a serving benchmark's results, with the "
    "server's log or command. Folders too."
)
_BESIDE = "Beside a run's own files"
Runs = Annotated[Source | Sequence[Source], Option("RUNS", _RUNS, is_argument=True, repeats=True)]
RanOn = Annotated[
    Source | None,
    Option("CLUSTER", "Like 2xh100, or h100 where each log has the count.", group=_BESIDE),
]
Served = Annotated[Model | None, here(is_argument=False, group=_BESIDE)]
Planned = Annotated[
    "Source | ServingPlan | None",
    Option("FILE", "Or the saved plan that was launched.", group=_BESIDE),
]
_takes_runs = public(
    without=UNUSED,
    helps={
        "stack": "The framework, or the engine: vllm, sglang, tensorrt-llm, llama.cpp or mlx.",
        "precision": "Of training's matmuls, or of a server's weights, like fp8 or q4_k_m.",
    },
)
_BASE_PROFILE = "A profile to add these runs to. It also gives the machine of runs on local."


@_takes_runs
def validate(
    runs: Annotated[Runs | None, here(default="the published ones")] = None,
    *,
    profile: ProfileOption = None,
    serving: Annotated[
        bool, Option(None, "Serving runs: the published ones, without a table.")
    ] = False,
    finetuning: Annotated[
        bool, Option(None, "The published fine-tuning runs, without a table.")
    ] = False,
    rl: Annotated[
        bool, Option(None, "The published runs of reinforcement learning, without a table.")
    ] = False,
    diffusion: Annotated[
        bool, Option(None, "The published runs of diffusion models, without a table.")
    ] = False,
    on: RanOn = None,
    model: Served = None,
    plan: Planned = None,
    **options: Unpack[RunOptions],
) -> "Validation":
    """Predict and score each row of a table of training, fine-tuning, serving, RL or diffusion.

    Without a table, the runs that ship: of pre-training, unless a switch picks another kind.
    Training logs and benchmarks' own files are read too, and a server's start-up log alone is
    scored by its cache's size.
    """
    from podwright.diffusion.measured.runs import is_diffusion_table
    from podwright.diffusion.measured.validation import validate_diffusion
    from podwright.engine.measure.local import local_lookup
    from podwright.frameworks.serving.runs import validate_files
    from podwright.rl.measured.runs import RlTable, is_rl_table
    from podwright.rl.measured.validation import validate_rl
    from podwright.serving.measured.runs import is_serving_table
    from podwright.serving.measured.validation import validate_serving
    from podwright.training.measured.runs import RunTable
    from podwright.training.measured.validation import validate_training

    kinds = {"finetuning": finetuning, "rl": rl, "diffusion": diffusion}
    picked = [flag(name) for name, is_picked in kinds.items() if is_picked]
    if picked and (serving or picked[1:] or runs is not None):
        other = "your table, whose columns say what it holds," if runs else "another kind"
        raise InputError(f"{picked[0]} picks the published runs. Give either {other} or that.")
    found = _read(runs, profile, False, on=on, model=model, plan=plan, **options)
    if isinstance(found, tuple):
        result = validate_files(*found, profile)
    elif isinstance(found, RunTable | RlTable) and serving:
        raise InputError("These are training runs. Leave --serving out.")
    elif isinstance(found, RlTable):
        result = validate_rl(found, profile)
    elif isinstance(found, RunTable):
        result = validate_training(found, "training", profile, local_lookup)
    elif diffusion or (found is not None and is_diffusion_table(Path(found))):
        result = validate_diffusion(found, profile)
    elif rl or (found is not None and not serving and is_rl_table(Path(found))):
        result = validate_rl(found, profile)
    elif serving or (found is not None and is_serving_table(Path(found))):
        result = validate_serving(found, profile)
    else:
        result = validate_training(
            found, "finetuning" if finetuning else "training", profile, local_lookup
        )
    return replace(result, has_profile=profile is not None)


@_takes_runs
def calibrate(
    runs: Runs,
    *,
    profile: Annotated[ProfileOption, here(help=_BASE_PROFILE)] = None,
    on: RanOn = None,
    model: Served = None,
    plan: Planned = None,
    **options: Unpack[RunOptions],
) -> "Calibrated":
    """Fit the constants to at least three of a site's own runs.

    Runs on `local` start from this machine's measurement, or from the one in `profile`. The runs
    replace those of their own workload in `profile`, and its other parts are kept.
    """
    from podwright.diffusion.measured.calibration import calibrate_diffusion
    from podwright.diffusion.measured.runs import is_diffusion_table
    from podwright.engine.measure.local import local_lookup
    from podwright.frameworks.serving.runs import measured_runs
    from podwright.rl.measured.calibration import calibrate_rl
    from podwright.rl.measured.runs import RlTable, is_rl_table
    from podwright.serving.measured.runs import is_serving_table
    from podwright.serving.measured.validation import calibrate_serving
    from podwright.training.measured.runs import RunTable
    from podwright.training.measured.validation import calibrate_training

    found = _read(runs, profile, True, on=on, model=model, plan=plan, **options)
    if found is None or (isinstance(found, tuple) and not found[0].results):
        raise InputError("There is nothing to fit. Give a table, or three benchmarks' results.")
    if isinstance(found, tuple):
        return calibrate_serving(measured_runs(*found), profile)
    if not isinstance(found, RlTable | RunTable) and is_diffusion_table(Path(found)):
        return calibrate_diffusion(found, profile)
    if isinstance(found, RlTable) or (not isinstance(found, RunTable) and is_rl_table(Path(found))):
        return calibrate_rl(found, profile)
    if not isinstance(found, RunTable) and is_serving_table(Path(found)):
        return calibrate_serving(found, profile)
    return calibrate_training(found, profile, local_lookup)


def _read(
    runs: Source | Sequence[Source] | None, profile: ProfileOption, to_fit: bool, **beside: Any
) -> "Source | RunTable | RlTable | tuple[Files, Known] | None":
    """The path of one table, or training runs, or a server's files and what was given beside."""
    from podwright.base.plans import read_plan
    from podwright.frameworks.logs.files import sort_files
    from podwright.frameworks.logs.read import LOGS
    from podwright.frameworks.serving.files import RESULTS, read_files
    from podwright.frameworks.serving.runs import Known
    from podwright.model.load import load_model
    from podwright.profile.profile import load_profile
    from podwright.serving.answer.result import ServingPlan
    from podwright.serving.plan_file import SavedServingPlan

    names = [runs] if isinstance(runs, str | os.PathLike) else list(runs or ())
    of_training, given = sort_files(names), stated(beside)
    if of_training.rl_logs:
        return _rl_runs(of_training, given, profile)
    if of_training.logs:
        _check_options(given, OF_TRAINING, "a server, and these are training runs")
        return _training_runs(of_training, given, profile, to_fit)
    files = read_files(names)
    is_served = files.results or any(each.is_log for each in files.servers)
    is_alone = len(names) == 1 and files.others
    if not names or is_alone or (of_training.tables and not is_served):
        if given:
            raise InputError(
                f"{flag(next(iter(given)))} describes a run whose own files are given, and a "
                "table has columns for that. Leave it out."
            )
        if not names or is_alone:
            return next(iter(names), None)
        return _training_runs(of_training, given, profile, to_fit)
    if files.others or not is_served:
        raise InputError(
            f"{(files.others or names)[0]} holds no benchmark's result and no start-up log. Give "
            f"{RESULTS}; or {LOGS}; or tables."
        )
    _check_options(given, OF_SERVERS, "training, and these are a server's files")
    on, model, plan = (given.pop(name, None) for name in ("on", "model", "plan"))
    if plan is not None:
        plan = (
            plan.as_saved() if isinstance(plan, ServingPlan) else read_plan(plan, SavedServingPlan)
        )
    spec = None if model is None else load_model(model)
    return files, Known(on=on, model=spec, plan=plan, options=given, profile=load_profile(profile))


def _check_options(given: Collection[str], known: Collection[str], other: str) -> None:
    for name in (name for name in given if name not in (*known, "on", "model", "plan")):
        raise InputError(f"{flag(name)} is for {other}. Leave it out.")


def _rl_runs(files: "TrainingFiles", given: dict[str, Any], profile: ProfileOption) -> "RlTable":
    from podwright.frameworks.rl.options import OF_RL
    from podwright.frameworks.rl.runs import rl_runs
    from podwright.model.load import load_model
    from podwright.profile.profile import load_profile

    for other in (*(log.path for log in files.logs), *files.named.intersection(files.tables)):
        raise InputError(
            f"{other} is no log of reinforcement learning, as others are. Give it alone."
        )
    for name in given.keys() - {"on", *OF_RL}:
        raise InputError(f"Logs of reinforcement learning take no {flag(name)}. Leave it out.")
    if "model" in given:
        given["model"] = load_model(given["model"])
    return rl_runs(files, given, load_profile(profile))


def _training_runs(
    files: "TrainingFiles", given: dict[str, Any], profile: ProfileOption, to_fit: bool
) -> "RunTable":
    from podwright.diffusion.measured.runs import is_diffusion_table
    from podwright.engine.measure.local import local_lookup, setting_for
    from podwright.frameworks.logs.runs import Given, measured_runs
    from podwright.model.load import load_model
    from podwright.profile.profile import load_profile
    from podwright.rl.measured.runs import is_rl_table
    from podwright.serving.measured.runs import is_serving_table

    for table in (table for table in files.tables if table in files.named):
        if is_diffusion_table(table):
            raise InputError(f"{table} is a table of diffusion models. Give it alone.")
        if is_rl_table(table) or is_serving_table(table):
            kind = "reinforcement learning" if is_rl_table(table) else "serving runs"
            raise InputError(f"{table} is a table of {kind}. Give it alone.")
    if (plan := given.pop("plan", None)) is not None:
        if not isinstance(plan, str | os.PathLike):
            raise InputError("These are training runs. Give --plan the path of their saved plan.")
        files.launches.append(Path(plan))
        files.named.add(Path(plan))
    if "model" in given:
        given["model"] = load_model(given["model"])
    constants, on = load_profile(profile), given.pop("on", None)
    beside = Given(
        on=on,
        flags=given,
        profile=constants,
        setting=lambda cluster: setting_for(cluster, cast("Options", given), constants.calibration),
        local=local_lookup(constants.calibration),
    )
    return measured_runs(files, beside, to_fit=to_fit)


@public()
def calibrate_local(*, on_progress: Callable[[str], None] = lambda _: None) -> "LocalCalibration":
    """Time this machine's kernels, collectives and a few real steps, in under a minute.

    The result goes to the user's cache folder, where the cluster `local` finds it.
    """
    from podwright.engine.measure.calibrate import measure_machine

    return measure_machine(on_progress)
