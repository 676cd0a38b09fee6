"""The options of `rl`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal, get_args

from podwright.base.files import Source
from podwright.base.options import Option, Size, here
from podwright.economics.options import CostOptions
from podwright.hardware.options import ChipsPerNode, Network
from podwright.profile.options import Recompute
from podwright.training.options import MemoryMargin, Precision

if TYPE_CHECKING:
    from podwright.model.load import ModelSource

Method = Literal["grpo", "dapo", "ppo"]
Trainer = Literal["fsdp", "megatron"]
Engine = Literal["vllm", "sglang"]
Placement = Literal["colocated", "separate"]

_step = partial(Option, group="A step")
_episode = partial(Option, group="Lengths and turns")
_software = partial(Option, group="Software")
_layout = partial(Option, group="Layout")


class RlOptions(CostOptions, total=False):
    """A layout's option that is given is pinned, and the others are searched."""

    prompts: Annotated[Size, _step("N", "Of a step.", "Prompts")]
    group: Annotated[Size, _step("N", "Samples of each prompt.", "Group", "8, or 1 for ppo")]
    minibatch: Annotated[
        Size, _step("N", "Samples of each update.", "Mini-batch", "all of a step's")
    ]
    steps: Annotated[Size, _step("N", "Of the whole run, for its days and dollars.", "Steps")]
    method: Annotated[
        str, _step("NAME", "ppo trains a critic too.", "Method", "grpo", get_args(Method))
    ]
    reference: Annotated[
        bool, _step(None, "A frozen copy gives the KL term.", "Reference", "on, but for dapo")
    ]
    critic: Annotated["ModelSource", _step("MODEL", "Its shape.", default="the policy's")]
    reward_model: Annotated["ModelSource", _step("MODEL", "That scores samples on these chips.")]
    reward_time: Annotated[
        str, _step("TIME", "That a step waits for rewards, like 20s.", "Reward time", "none")
    ]
    staleness: Annotated[
        Size, _step("N", "Steps by which generation may run ahead.", "Staleness", "0")
    ]

    input_tokens: Annotated[Size, _episode("SIZE", "Of the mean prompt.", "Input tokens")]
    output_tokens: Annotated[Size, _episode("SIZE", "Of the mean answer.", "Output tokens")]
    max_input_tokens: Annotated[
        Size, _episode("SIZE", "The limit on a prompt.", "Most input tokens", "twice the mean")
    ]
    max_output_tokens: Annotated[
        Size, _episode("SIZE", "The limit on an answer, with all its turns.", "Most output tokens")
    ]
    lengths: Annotated[
        Source, _episode("FILE", "Or a table of samples' output_tokens and input_tokens.")
    ]
    turns: Annotated[Size, _episode("N", "Of an episode.", "Turns", "1")]
    tool_time: Annotated[str, _episode("TIME", "Between two turns, like 2s.", "Tool time", "none")]
    tool_tokens: Annotated[Size, _episode("SIZE", "That a tool returns.", "Tool tokens", "0")]

    stack: Annotated[
        str,
        _software(
            "NAME[:YEAR]",
            "The framework: verl, nemo-rl, trl or generic.",
            "Stack",
            "verl",
            "profile.rl:rl_stack_names",
        ),
    ]
    trainer: Annotated[
        str,
        _software(
            "NAME", "Its back end.", "Trainer", "fsdp, or megatron for MoE", get_args(Trainer)
        ),
    ]
    engine: Annotated[str, _software("NAME", "That generates.", "Engine", "vllm", get_args(Engine))]
    precision: Annotated[Precision, here(group="Software")]
    rollout_precision: Annotated[
        str,
        _software(
            "NAME",
            "Of the engine's weights.",
            "Rollout precision",
            "bf16, or fp16 on older chips",
            ("bf16", "fp16", "fp8"),
        ),
    ]
    eager: Annotated[bool, _software(None, "The engine has no CUDA graphs.", "Eager", "off")]
    lora: Annotated[Size, _software("RANK", "Train adapters on all matrices.", "LoRA rank")]

    placement: Annotated[
        str, _layout("NAME", "Of generation and training.", "Placement", "", get_args(Placement))
    ]
    rollout_chips: Annotated[Size, _layout("N", "Of a pool that only generates.", "Rollout chips")]
    rollout_tp: Annotated[int, _layout("N", "The engine's tensor-parallel degree.", "Rollout tp")]
    rollout_ep: Annotated[int, _layout("N", "Its expert-parallel degree.", "Rollout ep", "1")]
    rollout_memory: Annotated[
        float | str, _layout("SHARE", "Of a chip, for the engine.", "Rollout memory")
    ]
    tp: Annotated[int, _layout("N", "The trainer's tensor-parallel degree.", "tp")]
    pp: Annotated[int, _layout("N", "Its pipeline-parallel degree.", "pp")]
    vpp: Annotated[int, _layout("N", "Pipeline stages on each rank.", "vpp", "1")]
    cp: Annotated[int, _layout("N", "Its context-parallel degree.", "cp")]
    ep: Annotated[int, _layout("N", "Its expert-parallel degree.", "ep")]
    fsdp_group: Annotated[
        int, _layout("N", "Ranks that share one copy of the state.", "FSDP group")
    ]
    recompute: Annotated[
        str, _layout("NAME", "Of activations.", "Recompute", "", get_args(Recompute))
    ]
    micro_tokens: Annotated[Size, _layout("SIZE", "Of a micro-batch.", "Micro-batch tokens")]
    offload: Annotated[
        str,
        _layout(
            "NAME",
            "idle: what does not run waits on the host. optimizer: it is also stepped there.",
            "Offload",
            "none or idle",
            ("none", "idle", "optimizer"),
        ),
    ]
    memory_margin: Annotated[MemoryMargin, here(group="Layout")]
    host_memory: Annotated[
        str | float,
        _layout("SIZE", "A node's RAM, which must hold what is offloaded: 1TiB.", "Host memory"),
    ]
    chips_per_node: ChipsPerNode
    network: Network
