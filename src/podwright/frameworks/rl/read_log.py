"""The lengths and the times that verl, NeMo RL and TRL print for each step."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

RL_LOGS = "the console's log of verl, NeMo RL or TRL"
LAST_STEPS = 50  # as answers grow during a run
Step = dict[str, float]

_NUMBER = r"(?:np\.\w+\()?['\"]?(\d+\.?\d*(?:e[-+]?\d+)?)"
_VERL = {
    "response_length/mean": "output_tokens",
    "response_length/max": "longest_tokens",
    "prompt_length/mean": "input_tokens",
    "timing_s/step": "step_time_s",
    "timing_s/gen": "generation_s",
    "timing_s/reward": "reward_s",
    "timing_s/update_weights": "sync_s",
    "timing_s/old_log_prob": "logprob_s",
    "timing_s/ref": "ref_logprob_s",
    "timing_s/values": "value_s",
    "timing_s/update_actor": "update_s",
    "timing_s/update_critic": "critic_update_s",
    "timing_s/testing": "aside_s",
    "timing_s/save_checkpoint": "aside_s",
}
_NEMO = {
    "Mean Generation Length": "output_tokens",
    "Mean Total Tokens per Sample": "total_tokens",
    "Total step time": "step_time_s",
    "generation": "generation_s",
    # With waking the engine. Earlier releases have the second, and runs ahead the third.
    **dict.fromkeys(
        ("prepare_for_generation/total", "prepare_for_generation", "weight_sync"), "sync_s"
    ),
    "policy_and_reference_logprobs": "all_logprob_s",
    # Bringing the trainer back from the host counts with its update.
    **dict.fromkeys(("policy_training", "training_prep", "logprob_inference_prep"), "update_s"),
    **dict.fromkeys(("checkpointing", "Total validation time"), "aside_s"),
}
# It times updates, and not steps.
_TRL = {"completions/mean_length": "output_tokens", "completions/max_length": "longest_tokens"}


@dataclass(frozen=True)
class RlLog:
    path: Path
    stack: str
    steps: int  # that the means are of
    means: Step  # lengths under their options' names, and times under those of a table's columns


def rl_log_in(path: Path, text: str) -> RlLog | None:
    """Without the first step, which warms up, and those that validate or save."""
    text = text.rstrip("0123456789.")  # a log that is still written may end within a number
    if "timing_s/step" in text:
        stack, steps = "verl", _steps(re.findall(r"step:\d+ - .*", text), _VERL, "(?<= )", ":")
    elif "Total step time:" in text:
        blocks = re.split(r"={5} Step \d+", text)[1:]
        stack, steps = "nemo-rl", _steps(blocks, _NEMO, r"(?<![\w/])", ": ")
    elif "completions/mean_length" in text:
        stack, steps = "trl", _steps(text.split("}"), _TRL, "['\"]", "['\"]: ")
    else:
        return None
    whole = [step for step in steps if "step_time_s" in step or (step and stack == "trl")]
    warm = whole[1:] or whole
    used = ([step for step in warm if "aside_s" not in step] or warm)[-LAST_STEPS:]
    if not used:
        return None
    names = set.intersection(*map(set, used))
    means = {name: fmean(step[name] for step in used) for name in names}
    if "aside_s" in means:  # whether the step's timer holds that differs between releases
        means.pop("step_time_s", None)
    return RlLog(path, stack, len(used), {name: mean for name, mean in means.items() if mean})


def _steps(texts: list[str], names: dict[str, str], before: str, after: str) -> Iterator[Step]:
    pattern = re.compile(f"{before}({'|'.join(map(re.escape, names))}){after}{_NUMBER}")
    for text in texts:
        step: Step = {}
        for key, number in dict(pattern.findall(text)).items():
            if math.isfinite(value := float(number)):
                step[names[key]] = step.get(names[key], 0) + value
        yield step
