"""`plan`, `estimate`, `diagnose` and `export`."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Unpack

from podwright.api.public import (
    SAVED_PLAN,
    Model,
    On,
    Top,
    public,
)
from podwright.base.errors import InputError, one_of, quoted
from podwright.base.files import Source
from podwright.base.options import Option, here, stated
from podwright.diagnosis.options import DiagnosisOptions, check_options, check_rl_options
from podwright.profile.options import ProfileOption
from podwright.training.options import Data, DataColumns, DataTokenizer, MemoryMargin, TuningOptions

if TYPE_CHECKING:
    from podwright.diagnosis.diagnosis import Diagnosis
    from podwright.diagnosis.rl import RlDiagnosis
    from podwright.diagnosis.server import ServerDiagnosis
    from podwright.diffusion.result import GenerationPlan
    from podwright.frameworks.write.script import Export
    from podwright.model.spec import ModelSpec
    from podwright.rl.result import RlPlans
    from podwright.serving.answer.result import ServingPlan
    from podwright.training.estimate import Estimate
    from podwright.training.search.plans import Search

MAX_PLANS = 100
_ON_OR_ANY = (
    "512xh100, 256xtpu-v5p, tpu-v5p:8x8x8, v5p-128, a TOML file, or local. With any, the cheapest "
    "chip and count are chosen."
)


@public()
def plan(
    model: Model,
    on: Annotated[On, here(help=_ON_OR_ANY)],
    *,
    deadline: Annotated[
        str | None,
        Option(
            "TIME", "For --tokens, like 30d. It sizes a bare chip or any.", "Deadline", group="Job"
        ),
    ] = None,
    data: Data = None,
    columns: DataColumns = None,
    tokenizer: DataTokenizer = None,
    memory_margin: MemoryMargin = None,
    top: Top = 5,
    profile: ProfileOption = None,
    **options: Unpack[TuningOptions],
) -> "Search":
    """Find the best layouts that the stack can launch. A layout option that is given is pinned.

    Raises `NoPlanError` if none leaves `memory_margin` of a chip's memory free.
    """
    from podwright.base.units import parse_size
    from podwright.engine.measure.local import setting_for
    from podwright.frameworks.stack_choice import job_to_plan
    from podwright.hardware.bare_chip import is_any
    from podwright.model.load import load_model
    from podwright.profile.profile import load_profile
    from podwright.training.question import in_tokens, margin_from, pins_from, tokens_from
    from podwright.training.search.plans import search_plans

    margin, count = margin_from(memory_margin), parse_size(top, "--top", most=MAX_PLANS)
    pins, constants = pins_from(options), load_profile(profile)
    spec = load_model(model)
    is_open = is_any(on) or deadline is not None
    setting = None if is_open else setting_for(on, options, constants.calibration)
    options = _with_data(options, data, columns, tokenizer, model, spec)
    if setting is None:
        from podwright.campaign.cheapest_plan import cheapest_plans

        return cheapest_plans(spec, on, options, deadline, constants, margin=margin, count=count)
    cluster, constants = setting
    job, notes = job_to_plan(spec, cluster, options, constants)
    tokens = tokens_from(in_tokens(spec, options))
    return search_plans(
        job, pins, constants, margin=margin, count=count, tokens=tokens, notes=notes
    )


@public()
def estimate(
    model: Model | None = None,
    on: On | None = None,
    *,
    plan: Annotated["Source | Estimate | Search | None", SAVED_PLAN] = None,
    data: Data = None,
    columns: DataColumns = None,
    tokenizer: DataTokenizer = None,
    profile: ProfileOption = None,
    **options: Unpack[TuningOptions],
) -> "Estimate":
    """Price one layout, whether it fits or not.

    An omitted degree is 1, and any other omitted layout option takes the fastest value that fits.
    `plan` is an earlier answer or the path of a saved one, and supplies whatever is not given.
    """
    from podwright.engine.measure.local import saved_setting, setting_for
    from podwright.frameworks.stack_choice import estimate_of
    from podwright.model.load import load_model
    from podwright.profile.profile import load_profile
    from podwright.training.search.plans import saved_plan

    site = load_profile(profile).calibration
    if plan is None:
        if model is None or on is None:
            raise InputError(
                f"The {'model' if model is None else 'cluster'} is missing. "
                "Give MODEL and --on CLUSTER, or a saved --plan."
            )
        spec = load_model(model)
        cluster, constants = setting_for(on, options, site)
        options = _with_data(options, data, columns, tokenizer, model, spec)
        return estimate_of(spec, cluster, options, constants)
    saved = saved_plan(plan)
    if on is None and options.keys() & {"network", "chips_per_node"}:
        raise InputError("--network and --chips-per-node adjust --on. Give that as well.")
    new_model = None if model is None else load_model(model)
    cluster, constants = (
        saved_setting(saved, site)
        if on is None
        else setting_for(on, options, site or saved.profile)
    )
    if data is not None:
        options = TuningOptions(method=saved.variant or saved.method) | options
    spec = new_model or saved.model
    options = _with_data(options, data, columns, tokenizer, model or spec.name, spec)
    changed = saved.options(options, new_cluster=on is not None, new_model=new_model)
    return estimate_of(spec, cluster, changed, constants)


def _with_data(
    options: TuningOptions,
    data: Source | None,
    columns: str | None,
    tokenizer: Source | None,
    model: object,
    spec: "ModelSpec",
) -> TuningOptions:
    """The data set is read once, into its lengths."""
    if data is None:
        if tokenizer is not None:
            raise InputError("--tokenizer counts the tokens of --data. Give that as well.")
        if columns is not None:
            raise InputError("--columns names keys of --data. Give that as well.")
        return options
    if spec.pipeline:
        raise InputError(
            f"--data reads texts, and {spec.name} is a diffusion model. Give --samples, with "
            "--image-size and --frames."
        )
    from podwright.dataset.read import read_lengths
    from podwright.training.data.question import sequences_per_sample

    if "lengths" in options:
        raise InputError("--data and --lengths both give the samples. Give only one.")
    if not isinstance(data, str | os.PathLike):
        raise InputError(f"A {type(data).__name__} is no path. Save the data, or give --lengths.")
    words, paired = spec.decoder.head.vocabulary, sequences_per_sample(options) == 2
    lengths = read_lengths(
        data, model, tokenizer, vocabulary=words, needs_pairs=paired, columns=columns
    )
    return options | {"lengths": lengths}


_LAUNCH_FILE = (
    "The script, command or configuration that starts Megatron-LM, DeepSpeed, torchtitan (also "
    "FILE.py:FUNCTION), MaxText, TRL, Axolotl, LLaMA-Factory, Unsloth, ms-swift, torchtune, verl, "
    "NeMo RL or an inference server, or a log of Megatron-LM or a server. It is read, never run."
)


@public()
def diagnose(
    file: Annotated[Source, Option("FILE", _LAUNCH_FILE, is_argument=True)],
    *,
    on: On,
    model: Annotated[Model | None, here(is_argument=False)] = None,
    measured: Annotated[
        str | float | None, Option("TIME", "What a step took: 10s or 850ms.", also=("--step-time",))
    ] = None,
    log: Annotated[
        Source | None,
        Option("FILE", "The run's log or trainer_state.json, or the server's start-up log."),
    ] = None,
    benchmark: Annotated[
        Source | None, Option("FILE", "A benchmark's result on that server, or a folder of them.")
    ] = None,
    data: Data = None,
    columns: DataColumns = None,
    tokenizer: DataTokenizer = None,
    profile: ProfileOption = None,
    **options: Unpack[DiagnosisOptions],
) -> "Diagnosis | ServerDiagnosis | RlDiagnosis":
    """Price the run or the server that a file starts, and rank the single changes that would help.

    The file is read as text and never run. Options override it. `measured` is the time of a
    training step, as "10s" or in seconds. A server gives a `ServerDiagnosis`, and
    reinforcement learning an `RlDiagnosis`.
    """
    from podwright.base.paths import expanded
    from podwright.diagnosis.diagnosis import diagnosis_of
    from podwright.diagnosis.server import server_diagnosis
    from podwright.frameworks.rl.read import rl_recipe
    from podwright.frameworks.serving.files import server_files
    from podwright.model.load import load_model
    from podwright.profile.profile import load_profile

    name, spec = os.fspath(file), None if model is None else load_model(model)
    own = {"measured": measured, "log": log, "benchmark": benchmark}
    given = stated(own | {"data": data, "columns": columns, "tokenizer": tokenizer} | dict(options))
    if recipe := rl_recipe(expanded(name)):
        from podwright.diagnosis.rl import rl_diagnosis

        check_rl_options(name, given)
        return rl_diagnosis(recipe, on, given | stated({"model": spec}), load_profile(profile))
    files = server_files(name, log, benchmark)
    check_options(name, given, is_server=files is not None)

    def with_data(read: TuningOptions, found: "ModelSpec") -> TuningOptions:
        return _with_data(read, data, columns, tokenizer, model or found.name, found)

    if files is None:
        return diagnosis_of(name, on, spec, measured, log, profile, options, with_data)
    return server_diagnosis(name, files, on, spec, options, load_profile(profile))


@public()
def export(
    plan: Annotated[
        "Source | Estimate | Search | ServingPlan | GenerationPlan | RlPlans",
        Option("PLAN", "A plan of training, serving or RL that --out saved.", is_argument=True),
    ],
    to: Annotated[
        str | None,
        Option(
            "TARGET",
            "megatron, torchtitan, deepspeed, transformers, trl, axolotl, maxtext, podwright or "
            "perfetto; for serving, vllm, sglang, tensorrt-llm, llama.cpp, mlx or dynamo; for RL, "
            "verl, nemo-rl or trl; for a diffusion model, diffusers or xdit.",
            default="the plan's own stack",
            choices="frameworks.export:EXPORT_TARGETS",
        ),
    ] = None,
    *,
    slurm: Annotated[
        bool, Option(None, "A Slurm batch script that starts torchrun or Ray.")
    ] = False,
) -> "Export":
    """Write what launches a plan: a saved one, or what a planner or `estimate` returned.

    `to` is a framework or `perfetto`, and by default the plan's own stack. `slurm` gives a batch
    script. Raises `InputError` for anything that the framework cannot express.
    """
    from podwright.base.paths import expanded
    from podwright.base.plans import read_plan
    from podwright.diffusion.result import GenerationPlan
    from podwright.frameworks.export import EXPORT_TARGETS, PLANS, export_of
    from podwright.rl.result import RlPlans
    from podwright.serving.answer.result import ServingPlan
    from podwright.training.estimate import Estimate
    from podwright.training.plan_file import SavedPlan
    from podwright.training.search.plans import Search

    target = None if to is None else one_of("export target", to, EXPORT_TARGETS)
    if isinstance(plan, Estimate | Search):
        return export_of(plan.best if isinstance(plan, Search) else plan, target, slurm=slurm)
    if isinstance(plan, ServingPlan | GenerationPlan | RlPlans):
        return export_of(plan.as_saved(), target, slurm=slurm)
    if not isinstance(plan, str | os.PathLike):
        raise InputError(
            f"{quoted(plan)} is no plan. Give a saved plan's path, or what `plan`, `estimate`, "
            "`plan_serving` or `plan_rl` returned."
        )
    saved = read_plan(plan, *PLANS)
    opened = estimate(plan=plan) if isinstance(saved, SavedPlan) else saved
    return replace(export_of(opened, target, slurm=slurm), plan_file=expanded(plan).resolve())
