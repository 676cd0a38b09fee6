"""The options that say what the files of reinforcement learning do not."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, TypedDict

from podwright.base.options import Option, Size

if TYPE_CHECKING:
    from podwright.model.load import ModelSource

_rl = partial(Option, group="Reinforcement learning")


class RlFileOptions(TypedDict, total=False):
    prompts: Annotated[Size, _rl("N", "Of a step.")]
    group: Annotated[Size, _rl("N", "Samples of each prompt.")]
    minibatch: Annotated[Size, _rl("N", "Samples of each update.")]
    max_input_tokens: Annotated[Size, _rl("SIZE", "The limit on a prompt.")]
    max_output_tokens: Annotated[Size, _rl("SIZE", "The limit on an answer.")]
    reward_time: Annotated[str, _rl("TIME", "That a step waits for rewards.")]
    critic: Annotated["ModelSource", _rl("MODEL", "Of PPO, where the file's cannot be loaded.")]
    turns: Annotated[Size, _rl("N", "Of the mean episode.")]
    tool_time: Annotated[str, _rl("TIME", "Between two turns.")]
    tool_tokens: Annotated[Size, _rl("SIZE", "That a tool returns.")]
    rollout_chips: Annotated[Size, _rl("N", "Of a pool that only generates.")]
    rollout_tp: Annotated[int, _rl("N", "The engine's tensor-parallel degree.")]
    micro_tokens: Annotated[Size, _rl("SIZE", "Of a packed micro-batch.")]


OF_RL = frozenset(
    {
        *RlFileOptions.__annotations__,
        *("model", "log", "measured", "accelerate", "stack", "chips_per_node", "network"),
        *("input_tokens", "output_tokens", "gpu_memory_utilization", "max_batch", "precision"),
        *("lora", "tp", "pp", "vpp", "cp", "ep", "zero", "fsdp_group", "recompute", "micro_batch"),
        *("host_memory", "images"),
    }
)
