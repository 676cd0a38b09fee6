"""From a file's settings, a log and the user's flags to the run that is priced.

A setting is named as an option of `rl`, or a field of `RlJob`, `RlStack` or `Pins`. Or it is:

    algorithm                 `method`, as that name is taken by fine-tuning
    chips, training_chips     that the file asks for: all, or the trainer's
    max_total_tokens          of a prompt and its answer together
    max_response_tokens       of an answer with what tools return
    samples, rounds_a_step    TRL's step: in samples, or in micro-batches of each rank
    micro_batch, replicas, zero, sequence_parallel, base_precision    as in training
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from podwright.base.columns import round_up
from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.options import flag
from podwright.base.units import parse_share
from podwright.frameworks.read.settle import Settings, job_of, settled, stated
from podwright.frameworks.read.setup import Doubt, Setup
from podwright.frameworks.read.values import Setting
from podwright.frameworks.rl.options import OF_RL
from podwright.frameworks.rl.read_log import RlLog
from podwright.hardware.accelerator import MAX_CHIPS
from podwright.hardware.cluster import Cluster
from podwright.hardware.load import load_cluster
from podwright.model.inputs import MAX_SEQ_LEN
from podwright.model.load import load_model
from podwright.profile.profile import Profile
from podwright.profile.rl import rl_stack_name
from podwright.rl.episodes import long_tailed
from podwright.rl.job import MAX_SAMPLES, RlJob
from podwright.rl.measured.runs import FIGURES, USUAL_PROMPT, RlRun
from podwright.rl.options import RlOptions
from podwright.rl.passes import micro_tokens_of
from podwright.rl.question import job_from, pins_from
from podwright.rl.search import Pins
from podwright.serving.question.setup import count_of, size_of
from podwright.training.job import Job

Flags = Mapping[str, Any]
_OF_LOOP = ("model", "precision", "lora", "zero", "recompute", "micro_batch", "fsdp_group")
_OF_JOB = ("epochs", "engine_sleeps", "critic", "reward_model")
_OF_STACK = ("packs", "reuses_logprobs", "merges_adapters")
_DEGREES = ("tp", "pp", "vpp", "cp", "ep")
_OF_FILE_ALONE = ("chips", "training_chips")
_FLAG_FOR = {
    **dict.fromkeys(("max_total_tokens", "max_response_tokens"), "max_output_tokens"),
    **dict.fromkeys(("samples", "rounds_a_step"), "prompts"),
    "accumulation": "minibatch",
    "rollout_memory": "gpu_memory_utilization",
}
_LONG_PROMPT = 1024
_IMAGES = "Images and sound are not priced. If its prompts are text alone, give --images 0"
_NOTABLE_REWARD = 0.03  # of a step


def stack_of(setup: Setup) -> str:
    """Axolotl and ms-swift build on TRL's trainer."""
    return rl_stack_name(setup.framework) or "trl"


def cluster_and_flags(on: Source, given: Flags) -> tuple[Cluster, dict[str, Any]]:
    """The options that are left, under the names of settings."""
    flags = dict(given)
    node, network = (flags.pop(name, None) for name in ("chips_per_node", "network"))
    if "gpu_memory_utilization" in flags:
        flags["rollout_memory"] = flags.pop("gpu_memory_utilization")
    if "critic" in flags:
        flags["critic"] = load_model(flags["critic"])
    if count_of(flags, "images", MAX_SEQ_LEN):
        raise InputError("Reinforcement learning is priced for text alone. Give --images 0.")
    return load_cluster(on, chips_per_node=node, network_gbps=network), flags


def open_doubts(setup: Setup, flags: Flags) -> list[Doubt]:
    return [
        replace(doubt, text=_IMAGES) if doubt.settled_by == "images" else doubt
        for doubt in setup.unmodelled
        if doubt.settled_by not in flags
    ]


def chips_asked(found: Settings, stack: str) -> int | None:
    """Of both pools. Only NeMo RL counts them together."""
    named = _size(found, "chips", MAX_CHIPS) or _size(found, "training_chips", MAX_CHIPS)
    apart = 0 if stack == "nemo-rl" else _size(found, "rollout_chips", MAX_CHIPS) or 0
    return named and named + apart


def settled_run(
    setup: Setup, flags: Flags, cluster: Cluster, log: RlLog | None, profile: Profile, origin: str
) -> tuple[RlRun, Settings]:
    """Flags win over the log, and that over the file. Raises `InputError` for what is unknown."""
    if log and log.stack != stack_of(setup):
        raise InputError(
            f"{log.path} is a log of {log.stack}, and {origin} is for {setup.framework}. "
            "Give that run's own."
        )
    if "stack" in flags and rl_stack_name(str(flags["stack"]).partition(":")[0]) != stack_of(setup):
        raise InputError(f"--stack can only date {origin}, as in {stack_of(setup)}:2025.")
    unknown = {each.name: each.words for each in setup.settings if each.origin == "unknown"}
    if "model" in flags and "critic" in unknown and unknown["critic"] == unknown.get("model"):
        flags = {"critic": flags["model"], **flags}  # the file names one checkpoint for both
    _ask_for_unknown(setup, flags, origin)
    found, loop = stated(setup, flags), None
    if share := found.get("rollout_memory"):
        named = share.words if share.origin == "file" else "--gpu-memory-utilization"
        if not parse_share(share.value, named, "0.6"):
            raise InputError(f"{named} leaves the engine no memory. Give a share like 0.6.")
    found |= _pools(found, cluster, origin)
    chips = cluster.chips - (_size(found, "rollout_chips", MAX_CHIPS) or 0)
    if stack_of(setup) == "trl":
        loop, sizes = _loop(setup, flags, found, chips, cluster, profile, origin)
        found |= sizes
    found |= _lengths(found, log, origin)
    values = {name: setting.value for name, setting in found.items()}
    options = {name: values[name] for name in values.keys() & RlOptions.__annotations__}
    options |= {
        "method": values.get("algorithm", "grpo"),
        "stack": flags.get("stack", stack_of(setup)),
    }
    options = {name: options[name] for name in options.keys() - {"offload", *_OF_JOB}}
    job = _job(values, options, loop, cluster, profile)
    if log and found["output_tokens"].origin != "flag":
        job = _with_logged_tail(job, log, profile)
    _check_launched(flags, job, origin)
    pins, worst = _pins(found, options, job, chips)
    means = log.means if log else {}
    waits = {"generation_s"} if job.staleness else set()  # its timer has only the trainer's wait
    run = RlRun(
        id=str(log.path) if log else origin,
        source="logs",
        series="logs",
        job=job,
        pins=pins,
        worst_micro_tokens=worst,
        knows_lengths=True,
        measured={name: None if name in waits else means.get(name) for name in FIGURES},
        length_is_from_update=False,
        outcome="ok" if log else None,
        row=0,
    )
    return run, found


def _with_logged_tail(job: RlJob, log: RlLog, profile: Profile) -> RlJob:
    """Generation waits for the longest answer that there was, which may be far from the limit."""
    episodes = job.episodes
    longest = log.means.get("longest_tokens", math.inf)
    longest -= (episodes.turns - 1) * episodes.tool_tokens * (log.stack == "verl")
    if not episodes.output_tokens < longest < episodes.max_output_tokens:
        return job
    spread = profile.rl["length_spread"].value
    quantiles = long_tailed(episodes.output_tokens, math.ceil(longest), spread)
    return replace(job, episodes=replace(episodes, output_quantiles=quantiles))


def _ask_for_unknown(setup: Setup, flags: Flags, origin: str) -> None:
    unknown = (s for s in setup.settings if s.origin == "unknown" and s.name not in _OF_FILE_ALONE)
    open_ones = {
        _FLAG_FOR.get(s.name, s.name): s.words
        for s in unknown
        if not {s.name, _FLAG_FOR.get(s.name)} & flags.keys()
    }
    if open_ones:
        asked = "; ".join(
            f"{flag(name) if name in OF_RL else 'a plain value in the file'} ({why})"
            for name, why in open_ones.items()
        )
        raise InputError(f"Not everything can be known from {origin}. Give {asked}.")


def _check_launched(flags: Flags, job: RlJob, origin: str) -> None:
    """A flag may not price what the file's trainer has no setting for."""
    if "critic" in flags and job.method != "ppo":
        raise InputError(f"{origin} trains no critic. Leave --critic out.")
    lacks = {"pp", "vpp", "tp", "ep"} if job.trainer == "fsdp" else {"fsdp_group"}
    lacks -= {"tp", "ep"} if job.stack.name == "nemo-rl" else set()
    lacks |= set() if job.stack.packs else {"micro_tokens", "cp"}
    for name in (name for name in sorted(lacks) if flags.get(name, 1) != 1):
        raise InputError(f"The trainer of {origin} has no setting for {flag(name)}. Leave it out.")


def _size(found: Settings, name: str, most: int = MAX_SEQ_LEN) -> int | None:
    return size_of({name: found[name].value}, name, most) if name in found else None


def _derived(**values: tuple[Any, str]) -> Settings:
    return {name: Setting(name, value, "derived", how) for name, (value, how) in values.items()}


def _pools(found: Settings, cluster: Cluster, origin: str) -> Settings:
    if "rollout_chips" in found:
        if (_size(found, "rollout_chips", MAX_CHIPS) or 0) >= cluster.chips:
            raise InputError(
                f"The engine of {origin} takes all {cluster.chips} chips of --on. "
                "Give --on the chips of both pools."
            )
        return _derived(placement=("separate", ""))
    if "placement" not in found or found["placement"].value == "colocated":
        return _derived(placement=("colocated", ""))
    if "chips" not in found or found["chips"].value >= cluster.chips:
        raise InputError(
            f"{origin} uses an engine on chips of its own. Give --on the chips of both, and "
            "those of the engine as --rollout-chips."
        )
    return _derived(rollout_chips=(cluster.chips - found["chips"].value, "those that do not train"))


def _loop(
    setup: Setup,
    flags: Flags,
    found: Settings,
    chips: int,
    cluster: Cluster,
    profile: Profile,
    origin: str,
) -> tuple[Job, Settings]:
    """The Trainer as fine-tuning reads it, and the sizes of a step that follow."""
    own = {name: flags[name] for name in _OF_LOOP if name in flags}
    own |= {"batch": flags["minibatch"]} if "minibatch" in flags else {}
    known = tuple(
        each for each in setup.settings if each.origin != "unknown" and each.name not in _OF_JOB
    )
    settings = settled(replace(setup, settings=known), own, chips, origin)
    loop, group = job_of(settings, cluster, profile), _size(found, "group") or 1
    samples = _size(found, "samples", MAX_SAMPLES) or loop.batch
    if rounds := _size(found, "rounds_a_step"):
        samples = rounds * (_size(settings, "micro_batch") or 1) * chips
    if "prompts" in found:
        samples = (_size(found, "prompts", MAX_SAMPLES) or 1) * group
    if samples % group or samples % loop.batch:
        raise InputError(
            f"A step of {origin} has {samples:,} samples on {chips} chips. That is not whole "
            f"groups of {group}, or not whole updates of {loop.batch:,}. Check --on."
        )
    sizes = _derived(
        prompts=(samples // group, f"{samples:,} samples in groups of {group}"),
        minibatch=(loop.batch, settings["batch"].words),
    )
    return loop, sizes | {name: settings[name] for name in ("zero", "fsdp_group")}


def _lengths(found: Settings, log: RlLog | None, origin: str) -> Settings:
    total, most_inputs = _size(found, "max_total_tokens"), _size(found, "max_input_tokens")
    turns = _size(found, "turns") or 1
    tools = (turns - 1) * (
        count_of({k: s.value for k, s in found.items()}, "tool_tokens", MAX_SEQ_LEN) or 0
    )
    limit = _size(found, "max_output_tokens") or (_size(found, "max_response_tokens") or 0) - tools
    if total and most_inputs == total:  # which says nothing of prompts
        most_inputs = None
    found = _logged(log, _size(found, "input_tokens"), tools) | found
    if (outputs := _size(found, "output_tokens")) is None:
        raise InputError(
            f"A step lasts as long as its answers, and {origin} has only their limit of "
            f"{limit or total:,} tokens. Give their mean as --output-tokens, or the "
            "run's log as --log."
        )
    if (inputs := _size(found, "input_tokens")) is None:
        if most_inputs and most_inputs > max(_LONG_PROMPT, 2 * outputs):
            raise InputError(
                f"Prompts of up to {most_inputs:,} tokens could outweigh these answers. "
                "Give their mean as --input-tokens."
            )
        inputs = max(most_inputs // 4, 1) if most_inputs else USUAL_PROMPT
        found["input_tokens"] = Setting("input_tokens", inputs, "assumed", "give --input-tokens")
    is_pinned = "max_output_tokens" in found and found["max_output_tokens"].origin == "flag"
    if total and not is_pinned:
        if total <= inputs + tools:
            raise InputError(
                f"A sample of {origin} may have {total:,} tokens, which leaves none for an answer. "
                "Lower --input-tokens."
            )
        limit = min(limit or total, total - inputs - tools)
        most_inputs = max(min(most_inputs or total, total - limit - tools), inputs)
    limits = {"max_output_tokens": limit, "max_input_tokens": most_inputs}
    for name, tokens in limits.items():
        if tokens and tokens != _size(found, name):
            found |= _derived(**{name: (tokens, "what the file's limits leave")})
    return found


def _logged(log: RlLog | None, inputs: int | None, tools: int) -> Settings:
    means = dict(log.means) if log else {}
    if log and log.stack == "verl" and "output_tokens" in means:
        means["output_tokens"] -= tools
    if total := means.get("total_tokens"):
        means.setdefault("output_tokens", total - tools - (inputs or USUAL_PROMPT))
        means["input_tokens"] = total - tools - means["output_tokens"]
    how = f"the mean of {log.steps} steps in {log.path.name}" if log else ""
    names = means.keys() & {"output_tokens", "input_tokens"}
    found = _derived(**{name: (max(round(means[name]), 1), how) for name in names})
    if means.get("reward_s", 0) > _NOTABLE_REWARD * means.get("step_time_s", math.inf):
        found |= _derived(reward_time=(f"{means['reward_s']:.3f}s", how))
    return found


def _job(
    values: Flags, options: Flags, loop: Job | None, cluster: Cluster, profile: Profile
) -> RlJob:
    # Without a critic, verl also trains on a group of one.
    group = size_of(options, "group", MAX_SAMPLES) or 1
    is_lone = group == 1 and options["method"] != "ppo"
    job = job_from(
        values["model"], cluster, {**options, **({"method": "ppo"} if is_lone else {})}, profile
    )
    job = replace(job, method="grpo", critic=None) if is_lone else job
    lora = loop.lora if loop else job.lora
    if lora and "base_precision" in values and not loop:
        lora = replace(lora, base_precision=values["base_precision"])
    return replace(
        job,
        stack=replace(job.stack, **{name: values[name] for name in _OF_STACK if name in values}),
        lora=lora,
        loop=loop,
        max_batch=size_of(values, "max_batch", MAX_SAMPLES),
        **{name: values[name] for name in _OF_JOB if name in values},
    )


def _pins(found: Settings, options: Flags, job: RlJob, chips: int) -> tuple[Pins, int | None]:
    """With the tokens of the fullest micro-batch, where a count of samples makes one."""
    values = {name: setting.value for name, setting in found.items()}
    by_samples = "micro_batch" in found and (
        "micro_tokens" not in found or found["micro_batch"].origin == "flag"
    )
    if "micro_tokens" in found and found["micro_tokens"].origin == "assumed":
        options = {**options, "micro_tokens": max(values["micro_tokens"], job.episodes.most_tokens)}
    pins = pins_from(
        job, {k: v for k, v in options.items() if k != "micro_tokens" or not by_samples}
    )
    trainer: dict[str, Any] = dict.fromkeys(_DEGREES, 1) | dict(pins.trainer)
    replicas = max(chips // (trainer["tp"] * trainer["pp"]), 1)
    group = min(trainer.pop("fsdp_group", replicas), replicas) // values.get("replicas", 1)
    if chips > 1:
        trainer["zero"] = int(values["zero"]) if group > 1 or replicas == 1 else 0
    if trainer.get("zero") and group > 1:
        trainer["fsdp_group"] = group
    if trainer["tp"] > 1 and "sequence_parallel" in values:
        trainer["sequence_parallel"] = values["sequence_parallel"]
    budget, worst = pins.micro_tokens or 0, None
    if by_samples:
        budget, worst = micro_tokens_of(job, _size(found, "micro_batch", MAX_SAMPLES) or 1)
    split = trainer["tp"] * (2 * trainer["cp"] if trainer["cp"] > 1 else 1)
    is_idle = values.get("idle_offload", job.stack.idle_offload == "always")
    pins = replace(
        pins,
        trainer=trainer,
        micro_tokens=int(round_up(budget, split)),
        idle_offload=is_idle and not pins.rollout_chips,
        steps_on_host=values.get("steps_on_host", False),
    )
    return pins, worst
