"""From a file's settings and the user's flags to one value for everything that is priced."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

from podwright.base.errors import InputError
from podwright.base.options import flag
from podwright.base.units import parse_size
from podwright.frameworks.read.setup import Setup
from podwright.frameworks.read.values import Setting
from podwright.hardware.cluster import Cluster
from podwright.model.adapters import parse_targets
from podwright.model.spec import Experts, Mlp
from podwright.profile.profile import Profile
from podwright.profile.stack import stack_of_year
from podwright.training.advice.tuning import SWITCHES, switched
from podwright.training.job import MAX_BATCH, Job
from podwright.training.layout import DEGREES
from podwright.training.measured.machine import job_on
from podwright.training.options import Options, TuningOptions
from podwright.training.question import FINETUNING_STACK, pins_from

Settings = dict[str, Setting]

_UNSAID: dict[str, Any] = {
    **dict.fromkeys(DEGREES, 1),
    "schedule": "1f1b",
    "sequence_parallel": False,
}
_OF_EXPERTS = (
    *("ep_overlap", "expert_tp", "grouped_experts", "quantizes_experts", "lists_linears"),
    *("fused_permute", "fused_route", "deduplicates_dispatch"),
)
_UNPRICED = ("chips", "expert_tp", "pipeline_round")  # and so never asked for
_FLAG_FOR = {"accumulation": "batch", "replicas": "fsdp_group"}


def settled(setup: Setup, flags: Mapping[str, Any], chips: int, origin: str) -> Settings:
    """Flags win. Raises `InputError` with a flag for each value that stays unknown."""
    found = _from_file(setup)
    flags = {**flags, **pins_from(_options(flags))}
    for name, value in flags.items():
        old = found.get(name)
        stated = old and old.origin == "file" and old.words
        found[name] = Setting(name, value, "flag", f"in place of {stated}" if stated else "")
    _drop_overruled(setup, found, flags)
    size = found.get("micro_batch")
    if setup.derives_micro_batch and size and size.origin == "unknown" and "measured" not in flags:
        # A run that overflows at the least size overflows at any.
        found["micro_batch"] = Setting("micro_batch", 1, "assumed", size.words)
    _ask_for_unknown(found, flags, origin)
    for name, value in _UNSAID.items():
        found.setdefault(name, Setting(name, value, "derived"))
    for setting in _followers(found, flags):
        found[setting.name] = setting
    for setting in _sizes(found, chips):
        found[setting.name] = setting
    if "precision" in found and str(found["precision"].value).lower() == "fp32":
        found |= {forced.name: forced for forced in setup.in_fp32 if forced.name not in flags}
    if not any(isinstance(mixer, Experts) for mixer in found["model"].value.mixers):
        found = {name: setting for name, setting in found.items() if name not in _OF_EXPERTS}
    return found


def job_of(settings: Settings, cluster: Cluster, profile: Profile) -> Job:
    job = job_on(settings["model"].value, cluster, options_of(settings), profile)
    stack = job.stack
    for name in SWITCHES:
        if name in settings:
            stack = switched(stack, name, settings[name].value)
    if stack_of_year(FINETUNING_STACK, stack.year).quantizes_experts:
        stack = replace(stack, quantizes_experts=True)  # no key was needed in those releases
    elif job.lora and _misses_experts(job, settings):
        job = replace(job, lora=replace(job.lora, targets=parse_targets("attention")))
    return replace(job, stack=stack)


def _misses_experts(job: Job, settings: Settings) -> bool:
    """Some tools take all to be the names of the model's nn.Linear modules.

    Joined experts are none. PEFT finds them only by the names of a dense or a shared MLP.
    """
    named = (isinstance(m, Mlp) or (isinstance(m, Experts) and m.shared) for m in job.model.mixers)
    is_listed = "lists_linears" in settings and settings["lora_targets"].origin != "flag"
    return is_listed and not any(named)


def stated(setup: Setup, flags: Mapping[str, Any]) -> Settings:
    """What is known without asking."""
    known = {name: each for name, each in _from_file(setup).items() if each.origin != "unknown"}
    return known | {name: Setting(name, value, "flag") for name, value in flags.items()}


def options_of(settings: Settings) -> Options:
    return _options({name: setting.value for name, setting in settings.items()})


def _options(values: Mapping[str, Any]) -> Options:
    known = values.keys() & TuningOptions.__annotations__
    return cast(Options, {name: values[name] for name in known})


def _from_file(setup: Setup) -> Settings:
    found: Settings = {}
    for setting in setup.settings:
        setting = replace(setting, name=setting.name.partition(".")[0])
        other = found.get(setting.name)
        if setting.name == "offload" and other and other.origin == "unknown":
            continue
        if setting.name == "offload" and other and other.value and setting.value:
            both = f"{other.value}+{setting.value}", f"{other.words}, {setting.words}"
            setting = Setting("offload", both[0], setting.origin, both[1])
        elif setting.name in SWITCHES and setting.origin == "unknown":
            setting = Setting(setting.name, False, "assumed", setting.words)  # it has no flag
        if setting.origin != "unknown" or setting.name not in _UNPRICED:
            found[setting.name] = setting
    return found


def _drop_overruled(setup: Setup, found: Settings, flags: Mapping[str, Any]) -> None:
    """What the file says on a matter that a flag has taken over."""
    dropped = ["batch"] if "batch_tokens" in flags and "batch" not in flags else []
    dropped += ["replicas"] if "fsdp_group" in flags else []
    method = found["method"].value if "method" in found else "sft"
    if "packing" not in flags and (method != "sft" or "images" in flags):  # the tools ignore it
        dropped.append("packing")
    if "lengths" in flags and "seq_len" in found and found["seq_len"].origin == "unknown":
        dropped.append("seq_len")  # the longest sample decides
    if flags.get("zero") == 0 and "fsdp_group" not in flags:
        dropped += ["replicas", "fsdp_group"]
    if flags.get("pp") == 1 or flags.get("schedule") == "1f1b":
        dropped += [name for name in ("vpp", "schedule") if name not in flags]
    if any(found[name].value for name in found.keys() & {"batch", "batch_tokens"}):
        # DeepSpeed works out any one of the three from the other two.
        rounds, has_batch = found.get("accumulation"), "batch" in found and "batch" not in dropped
        derives = setup.derives_micro_batch and found["micro_batch"].origin == "unknown"
        fixed = rounds is not None and rounds.origin != "assumed"
        dropped.append("micro_batch" if derives and fixed and has_batch else "accumulation")
    for name in dropped:
        found.pop(name, None)


def _ask_for_unknown(found: Settings, flags: Mapping[str, Any], origin: str) -> None:
    open_ones = {
        setting.value or _FLAG_FOR.get(name, name): setting.words
        for name, setting in found.items()
        if setting.origin == "unknown"
    }
    rounds = found.get("accumulation")
    if "measured" in flags and rounds and rounds.origin == "assumed":
        open_ones["batch"] = "a step's time means nothing without its batch"
    if "schedule" in open_ones and ("vpp" in open_ones or "vpp" in flags):
        del open_ones["schedule"], found["schedule"]  # it follows from vpp
    if open_ones:
        asked = "; ".join(f"{flag(name)} ({why})" for name, why in open_ones.items())
        raise InputError(f"Not everything can be known from {origin}. Give {asked}.")


def _followers(found: Settings, flags: Mapping[str, Any]) -> Iterator[Setting]:
    if "vpp" in flags and "schedule" not in flags:
        if found["schedule"].value in ("1f1b", "interleaved"):
            name = "interleaved" if flags["vpp"] > 1 else "1f1b"
            yield Setting("schedule", name, "derived", "from --vpp")
    elif flags.get("schedule") == "interleaved" and found["vpp"].value == 1:
        yield Setting("vpp", 2, "derived", "the least that interleaves; or give --vpp")
    if found["tp"].value == 1 and found["sequence_parallel"].value:
        yield Setting("sequence_parallel", False, "derived", "it has no effect at tp 1")


def _sizes(found: Settings, chips: int) -> Iterator[Setting]:
    """If the degrees do not divide the chips, the rules of layouts will say so."""
    values = {name: setting.value for name, setting in found.items()}
    dp = max(chips // (values["tp"] * values["pp"] * values["cp"]), 1)
    if "micro_batch" not in values:
        batch = parse_size(values["batch"], "--batch", most=MAX_BATCH, binary=True)
        rounds = values["accumulation"]
        size, rest = divmod(batch, dp * rounds)
        how = f"batch {batch} / (dp {dp} × accumulation {rounds})"
        if rest:
            raise InputError(f"{how} is no whole micro-batch. Check --on, or give --micro-batch.")
        yield Setting("micro_batch", size, "derived", how)
    if "batch" not in values and "batch_tokens" not in values:
        micro, rounds = values["micro_batch"], values["accumulation"]
        how = f"micro-batch {micro} × accumulation {rounds} × dp {dp}"
        yield Setting("batch", micro * rounds * dp, "derived", how)
    if "fsdp_group" not in values:
        copies = values.get("replicas", 1)
        group, rest = divmod(dp * values["cp"], copies)
        if rest and values["zero"]:
            raise InputError(
                f"{found['replicas'].words} does not divide dp {dp} × cp {values['cp']}. "
                "Check --on, or give --fsdp-group."
            )
        yield Setting("fsdp_group", group if values["zero"] else 1, "derived", "")
