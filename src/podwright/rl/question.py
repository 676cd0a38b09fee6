"""The job and the pins that the options of `rl` mean."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from podwright.base.errors import InputError, one_of, quoted
from podwright.base.options import flag
from podwright.base.table import read_table
from podwright.base.units import parse_duration_s, parse_memory_gib, parse_share
from podwright.base.words import listed
from podwright.economics.costing import Costing
from podwright.economics.from_options import costing_for, split_cost_options
from podwright.hardware.accelerator import MAX_CHIPS
from podwright.hardware.cluster import Cluster
from podwright.model.adapters import MAX_RANK
from podwright.model.inputs import MAX_SEQ_LEN
from podwright.model.load import load_model
from podwright.model.spec import ModelSpec
from podwright.profile.options import Recompute, TrainingPrecision
from podwright.profile.profile import Profile
from podwright.profile.rl import RlStack, find_rl_stack
from podwright.rl.episodes import LONGEST_PROMPT, MAX_TURNS, Episodes, long_tailed, quantiles_of
from podwright.rl.job import MAX_SAMPLES, MAX_STALENESS, RlJob, adapters_of
from podwright.rl.options import Engine, Method, Placement, Trainer
from podwright.rl.passes import row_tokens
from podwright.rl.search import Pins
from podwright.serving.question.setup import count_of, size_of
from podwright.training.job import training_precisions
from podwright.training.question import margin_from

Options = Mapping[str, Any]
MAX_STEPS = 10**7
USUAL_GROUP = 8
_DEGREES = ("tp", "pp", "vpp", "cp", "ep", "fsdp_group")
_OF_ANSWERS = ("output_tokens", "response_length", "response_len", "completion_length")
_OF_PROMPTS = ("input_tokens", "prompt_length", "prompt_len")
_EXAMPLE = "--prompts 512 --input-tokens 200 --output-tokens 2k --max-output-tokens 8k"


@dataclass(frozen=True, kw_only=True)
class Question:
    job: RlJob
    pins: Pins
    margin: float
    steps: int | None
    costing: Costing
    profile: Profile
    has_table: bool = False  # of lengths, which then gives their mean


def question_from(
    model: ModelSpec, cluster: Cluster, options: Options, profile: Profile
) -> Question:
    job = job_from(model, cluster, options, profile)
    return Question(
        job=job,
        pins=pins_from(job, options),
        margin=margin_from(options.get("memory_margin")),
        steps=steps_from(options),
        costing=costing_for([cluster.chip], split_cost_options(options)[0])[0],
        profile=profile,
        has_table="lengths" in options,
    )


def steps_from(options: Options) -> int | None:
    return size_of(options, "steps", MAX_STEPS, binary=False)


def job_from(model: ModelSpec, cluster: Cluster, options: Options, profile: Profile) -> RlJob:
    if model.kind != "decoder":
        raise InputError(f"{model.name} is no decoder, so it writes no answers. Give one that is.")
    if cluster.chip.kind != "gpu" or cluster.chip.architecture == "apple":
        raise InputError(
            f"These frameworks run on GPUs, and not on {cluster.chip.key}. Give --on one of "
            "NVIDIA or AMD."
        )
    stack = find_rl_stack(str(options.get("stack", "verl")))
    method = one_of("method", options.get("method", "grpo"), get_args(Method))
    _check_offered(stack, "method", method, stack.methods)
    if "critic" in options and method != "ppo":
        raise InputError(f"{method} has no critic. Give --method ppo, or leave --critic out.")
    prompts = _needed(options, "prompts", MAX_SAMPLES)
    group = size_of(options, "group", MAX_SAMPLES) or (1 if method == "ppo" else USUAL_GROUP)
    if group == 1 and method != "ppo":
        raise InputError(f"{method} compares a prompt's samples. Give a --group of 2 or more.")
    staleness = count_of(options, "staleness", MAX_STALENESS) or 0
    if staleness and not stack.runs_ahead:
        raise InputError(f"{stack.name} waits for each update. Leave --staleness out.")
    engine = one_of("engine", options.get("engine", "vllm"), get_args(Engine))
    _check_offered(stack, "engine", engine, stack.engines)
    critic, reward_model = (
        load_model(options[name]) if name in options else None
        for name in ("critic", "reward_model")
    )
    for other in filter(None, (critic, reward_model)):
        if other.kind != "decoder":
            raise InputError(f"{other.name} is no decoder. A critic and a reward model must be.")
    widest = training_precisions(cluster.chip)[0]
    precision = options.get("precision", widest)
    host = options.get("host_memory")
    job = RlJob(
        model=model,
        cluster=cluster,
        stack=stack,
        trainer="fsdp",
        engine=engine,
        method=method,
        prompts=prompts,
        group=group,
        minibatch=size_of(options, "minibatch", MAX_SAMPLES) or prompts * group,
        episodes=_episodes(model, options, profile),
        reference=_switch(options, "reference", method != "dapo"),
        critic=critic or (model if method == "ppo" else None),
        reward_model=reward_model,
        reward_s=_seconds(options, "reward_time"),
        staleness=staleness,
        precision=one_of("precision", precision, get_args(TrainingPrecision)),
        rollout_precision=one_of(
            "rollout precision", options.get("rollout_precision", widest), (widest, "fp8")
        ),
        lora=adapters_of(size_of(options, "lora", MAX_RANK), stack),
        cuda_graphs=not _switch(options, "eager", not stack.cuda_graphs),
        host_memory_gib=None if host is None else parse_memory_gib(host, "--host-memory"),
    )
    needs_megatron = any(
        size_of(options, name, MAX_CHIPS) not in (None, 1) for name in ("tp", "pp", "ep")
    )
    suits_megatron = "megatron" in stack.trainers and not job.lora
    usual = "megatron" if suits_megatron and (job.has_experts or needs_megatron) else "fsdp"
    trainer = one_of("trainer", options.get("trainer", usual), get_args(Trainer))
    _check_offered(stack, "trainer", trainer, stack.trainers)
    return replace(job, trainer=trainer)


def pins_from(job: RlJob, options: Options) -> Pins:
    chips, stack = job.cluster.chips, job.stack
    rollout_chips = size_of(options, "rollout_chips", MAX_CHIPS)
    placement = options.get("placement", "separate" if rollout_chips or job.staleness else None)
    placement = placement and one_of("placement", placement, get_args(Placement))
    if placement == "colocated" and (rollout_chips or job.staleness):
        name = "--rollout-chips" if rollout_chips else "--staleness"
        raise InputError(f"{name} needs a pool that only generates. Give --placement separate.")
    if placement == "separate" and (rollout_chips or 1) >= chips:
        raise InputError(
            f"Separate pools share the {chips} of --on, and none is left to train. "
            "Give more chips, or fewer as --rollout-chips."
        )
    trainer: dict[str, int | str] = {
        name: size for name in _DEGREES if (size := size_of(options, name, MAX_CHIPS))
    }
    if "fsdp_group" in trainer and job.trainer != "fsdp":
        raise InputError("--fsdp-group is for FSDP. Leave it out, or give --trainer fsdp.")
    rollout_ep = size_of(options, "rollout_ep", MAX_CHIPS) or 1
    if rollout_ep > 1 and not job.has_experts:
        raise InputError(f"{job.model.name} has no experts. Leave --rollout-ep out.")
    if "recompute" in options:
        trainer["recompute"] = one_of("recompute policy", options["recompute"], get_args(Recompute))
    offload = options.get("offload")
    offload = offload and one_of("offload", offload, ("none", "idle", "optimizer"))
    if offload == "idle" and placement == "separate":
        raise InputError("A pool that only trains is never idle. Leave --offload idle out.")
    if stack.idle_offload == {"idle": "never", "none": "always"}.get(offload or ""):
        raise InputError(
            f"{stack.name} {stack.idle_offload} offloads when idle. Leave --offload out."
        )
    if offload == "optimizer" and stack.idle_offload == "never":
        raise InputError(f"{stack.name} is not priced with offload. Leave --offload out.")
    budget, longest = size_of(options, "micro_tokens", MAX_SEQ_LEN), row_tokens(job)
    if budget and budget < longest:
        raise InputError(
            f"--micro-tokens {budget:,} cannot hold a sample of {longest:,}. Give at least that."
        )
    share = options.get("rollout_memory")
    if share is not None and not (share := parse_share(share, "--rollout-memory", "60% or 0.6")):
        raise InputError("--rollout-memory is 0. Give a share like 60%.")
    return Pins(
        placement=placement,
        rollout_chips=rollout_chips,
        rollout_tp=size_of(options, "rollout_tp", MAX_CHIPS),
        rollout_ep=rollout_ep,
        memory_share=share,
        trainer=trainer,
        micro_tokens=budget,
        idle_offload=offload != "none" if offload else None,
        steps_on_host=offload == "optimizer",
    )


def _episodes(model: ModelSpec, options: Options, profile: Profile) -> Episodes:
    if "lengths" in options:
        if "output_tokens" in options:
            raise InputError("--lengths gives the answers' lengths. Leave --output-tokens out.")
        answers, prompts = _logged(Path(options["lengths"]))
        limit = size_of(options, "max_output_tokens", MAX_SEQ_LEN) or max(answers)
        quantiles = quantiles_of(np.minimum(answers, limit))
        logged = (
            {"input_tokens": round(np.mean(prompts)), "max_input_tokens": max(prompts)}
            if prompts
            else {}
        )
        options = {**logged, **options}
    else:
        mean, limit = (
            _needed(options, name, MAX_SEQ_LEN) for name in ("output_tokens", "max_output_tokens")
        )
        if mean > limit:
            raise InputError(
                f"The mean answer of {mean:,} tokens is above its limit of {limit:,}. "
                "Lower --output-tokens, or raise --max-output-tokens."
            )
        quantiles = long_tailed(mean, limit, profile.rl["length_spread"].value)
    inputs = _needed(options, "input_tokens", MAX_SEQ_LEN)
    turns = size_of(options, "turns", MAX_TURNS) or 1
    for name in options.keys() & {"tool_time", "tool_tokens"} if turns == 1 else ():
        raise InputError(f"{flag(name)} counts between two turns. Add --turns, like --turns 4.")
    tool_tokens = count_of(options, "tool_tokens", MAX_SEQ_LEN) or 0
    context = min(model.context_length or MAX_SEQ_LEN, MAX_SEQ_LEN)
    room = context - limit - (turns - 1) * tool_tokens
    most_inputs = size_of(options, "max_input_tokens", MAX_SEQ_LEN) or max(
        min(LONGEST_PROMPT * inputs, room), inputs
    )
    if most_inputs < inputs:
        raise InputError(
            f"The mean prompt of {inputs:,} tokens is above its limit of {most_inputs:,}. "
            "Lower --input-tokens, or raise --max-input-tokens."
        )
    if most_inputs > room:
        raise InputError(
            f"A sample may have {context - room + most_inputs:,} tokens, and {model.name} has a "
            f"context of {context:,}. Lower --max-output-tokens or the prompt's length, or give "
            "the config.json of a longer context."
        )
    return Episodes(
        input_tokens=inputs,
        max_input_tokens=most_inputs,
        max_output_tokens=limit,
        output_quantiles=quantiles,
        turns=turns,
        tool_s=_seconds(options, "tool_time"),
        tool_tokens=tool_tokens,
    )


def _logged(path: Path) -> tuple[list[int], list[int]]:
    """The answers' lengths, and the prompts' if the table has them."""
    columns = (*_OF_ANSWERS, *_OF_PROMPTS)
    table = read_table(path, known=columns, required=(), numeric=columns)

    def lengths(names: tuple[str, ...]) -> list[int]:
        name, found = next((name for name in names if name in table.columns), ""), []
        for row in table.rows if name else ():
            row.refuse_surplus()
            if (length := row.whole(name)) is None or not 0 <= length <= MAX_SEQ_LEN:
                raise row.problem(name, f"give a count of tokens, up to {MAX_SEQ_LEN:,}.")
            found.append(max(length, 1))
        return found

    if not (answers := lengths(_OF_ANSWERS)):
        raise InputError(
            f"{path} has no output_tokens. Give that column, with a row for each sample."
        )
    return answers, lengths(_OF_PROMPTS)


def _needed(options: Options, name: str, most: int) -> int:
    if (size := size_of(options, name, most)) is None:
        raise InputError(f"{flag(name)} is missing. Describe a step like {_EXAMPLE}.")
    return size


def _seconds(options: Options, name: str) -> float:
    if str(options.get(name, 0)).strip() in ("0", "0s"):
        return 0
    return parse_duration_s(options[name], flag(name), least_s=1e-3, most_days=1)


def _switch(options: Options, name: str, usual: bool) -> bool:
    if not isinstance(value := options.get(name, usual), bool):
        raise InputError(f"{name} is {quoted(value)}. Give True or False.")
    return value


def _check_offered(stack: RlStack, name: str, value: str, offered: tuple[str, ...]) -> None:
    if value not in offered:
        raise InputError(
            f"{stack.name} is not priced with {flag(name)} {value}. Give {listed(offered, 'or')}, "
            "or --stack verl."
        )
