"""`diagnose`, for training, servers and reinforcement learning."""

import os
from typing import TYPE_CHECKING, Annotated, Unpack

from podwright.api.public import (
    Model,
    On,
    public,
)
from podwright.api.training import with_lengths
from podwright.base.files import Source
from podwright.base.options import Option, here, stated
from podwright.diagnosis.options import DiagnosisOptions, check_options, check_rl_options
from podwright.profile.options import ProfileOption
from podwright.training.options import Data, DataColumns, DataTokenizer, TuningOptions

if TYPE_CHECKING:
    from podwright.diagnosis.diagnosis import Diagnosis
    from podwright.diagnosis.rl import RlDiagnosis
    from podwright.diagnosis.server import ServerDiagnosis
    from podwright.model.spec import ModelSpec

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
        return with_lengths(read, data, columns, tokenizer, model or found.name, found)

    if files is None:
        return diagnosis_of(name, on, spec, measured, log, profile, options, with_data)
    return server_diagnosis(name, files, on, spec, options, load_profile(profile))
