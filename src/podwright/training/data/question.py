"""The method, the teacher and the data that a question's options mean."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

from podwright.base.errors import InputError, one_of, quoted
from podwright.base.options import flag
from podwright.model.adapters import parse_base, stored_base
from podwright.model.inputs import meaningless, seq_len_for
from podwright.model.load import load_model
from podwright.model.spec import ModelSpec
from podwright.training.data.lengths import Lengths, parse_lengths
from podwright.training.job import MAX_EPOCHS, Job
from podwright.training.methods import NEEDS, PRICED_AS, Teacher, Variant, scoring
from podwright.training.options import Method

# Checkpoints of one family pad their vocabularies differently.
_VOCABULARY_SLACK = 0.01
_ROW_MULTIPLE, _PACK_MULTIPLE = 64, 1024


def method_from(options: Mapping[str, Any]) -> Method:
    word = _method_word(options)
    if word in ("grpo", "ppo", "rloo", "dapo"):
        raise InputError(f"{word.upper()} generates its samples. Plan it with `podwright rl`.")
    if word in ("distill", "distillation", "kd", "gkd"):
        raise InputError("Distillation follows from its teacher. Give --teacher, and no --method.")
    if variant := _variant(options):
        return PRICED_AS[variant]
    method: Method = one_of("method", "reward" if word == "rm" else word, get_args(Method))
    return method


def _method_word(options: Mapping[str, Any]) -> str:
    return str(options.get("method", "sft")).strip().lower()


def _variant(options: Mapping[str, Any]) -> Variant | None:
    return next((name for name in PRICED_AS if name == _method_word(options)), None)


def needs_trainer(options: Mapping[str, Any]) -> bool:
    """The question is beyond a plain loop over rows of one length."""
    asked = any(options.get(name) for name in ("teacher", "lengths", "packing"))
    return asked or method_from(options) != "sft"


def seq_len_from(model: ModelSpec, options: Mapping[str, Any]) -> int:
    """Unless it is given, a row holds the longest sample, within the model's context."""
    data = _lengths(options)
    if data is None or "seq_len" in options or model.kind != "decoder":
        return seq_len_for(model, options.get("seq_len"))
    multiple = _PACK_MULTIPLE if options.get("packing") else _ROW_MULTIPLE
    enough = math.ceil(data.longest / multiple) * multiple
    return min(enough, model.context_length or enough)


def with_tuning(job: Job, options: Mapping[str, Any]) -> Job:
    method, data, model = method_from(options), _lengths(options), job.model
    packing = options.get("packing", False)
    if not isinstance(packing, bool):
        raise InputError(f"packing is {quoted(packing)}. Give True or False.")
    teacher, epochs = _teacher(model, options), _epochs(data, options)
    asked = {"--method": method != "sft", "--teacher": teacher, "--packing": packing}
    used = [name for name, value in (asked | {"A data set": data}).items() if value]
    if not used:
        return job
    if model.kind != "decoder" or model.images:
        raise meaningless(model, used[0], "is no decoder of text alone")
    if method != "sft":
        for name in ("--teacher", "--packing"):
            if asked[name]:
                raise InputError(
                    f"{name} goes with --method sft, not with --method {method}. Leave one out."
                )
    elif data and data.shorter:
        raise InputError(
            f"{data.name} holds preference pairs. Give --method dpo, orpo, simpo, kto or reward, "
            "or name one side as --columns."
        )
    if data and "batch_tokens" in options and job.stack.padding_multiple and not packing:
        raise InputError(
            "--batch-tokens counts full rows, and these samples vary in length. Give the samples "
            "of a step as --batch, or add --packing."
        )
    if model.decoder.head.predictions > 1 and (method != "sft" or teacher):
        raise InputError(f"--mtp does not go with {used[0]}. Leave one out.")
    if "loss" not in options:
        job = replace(job, stack=job.stack.for_method("distill" if teacher else method))
    if method == "reward":
        job = replace(job, model=scoring(model), checkpoint=model)
    return replace(
        job,
        method=method,
        variant=_variant(options),
        teacher=teacher,
        data=data,
        packing=packing,
        epochs=epochs,
    )


def sequences_per_sample(options: Mapping[str, Any]) -> int:
    return NEEDS[method_from(options)].sequences


def _lengths(options: Mapping[str, Any]) -> Lengths | None:
    given = options.get("lengths")
    return given if given is None or isinstance(given, Lengths) else parse_lengths(str(given))


def _teacher(student: ModelSpec, options: Mapping[str, Any]) -> Teacher | None:
    given = options.get("teacher")
    if given is None:
        if "teacher_precision" in options:
            raise InputError(f"{flag('teacher_precision')} needs a teacher. Add --teacher MODEL.")
        return None
    model = given if isinstance(given, ModelSpec) else load_model(given)
    if model.kind != "decoder":
        raise InputError(f"The teacher {model.name} is no decoder. Give another --teacher.")
    own, theirs = student.decoder.head.vocabulary, model.decoder.head.vocabulary
    if abs(theirs - own) > _VOCABULARY_SLACK * own:
        raise InputError(
            f"The teacher {model.name} has {theirs:,} tokens and {student.name} has {own:,}, so "
            "their logits cannot be compared. Give a teacher with the same tokenizer. To train on "
            "a teacher's text, give that as --data, with no --teacher."
        )
    word = options.get("teacher_precision")
    return Teacher(model=model, precision=stored_base(model) if word is None else parse_base(word))


def _epochs(data: Lengths | None, options: Mapping[str, Any]) -> float | None:
    given = options.get("epochs")
    if given is None:
        return 1 if data and "tokens" not in options else None
    if data is None:
        raise InputError("--epochs needs a data set. Give --data or --lengths, or give --tokens.")
    if "tokens" in options:
        raise InputError("--epochs and --tokens both set the length of the run. Give only one.")
    try:
        epochs = float(str(given))
    except ValueError:
        epochs = math.nan
    if not 0 < epochs <= MAX_EPOCHS:
        raise InputError(
            f"--epochs is {quoted(given)}. Give a number above 0 and up to {MAX_EPOCHS:,}."
        )
    return epochs
