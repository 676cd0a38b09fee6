"""The options that several commands share. They reach the API as typed, and it checks them."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, TypeVar

import typer

from podwright.base.errors import InputError
from podwright.cli import completion
from podwright.cli.output import reported_errors
from podwright.engine.request.options import ONLY_FOR_PLANNING

Command = TypeVar("Command", bound=Callable[..., None])

MODEL_HELP = "A preset, a config.json or its folder, a hub id (org/name), or a TOML spec."
CLUSTER_HELP = "512xh100, 256xtpu-v5p, tpu-v5p:8x8x8, v5p-128, a TOML file, or local."


def model_argument(help: str = MODEL_HELP) -> Any:
    return typer.Argument(
        metavar="MODEL", help=help, autocompletion=completion.presets, callback=_no_recommender
    )


def _no_recommender(model: str | None) -> str | None:
    with reported_errors(as_json=False):
        if model and model.lower() in completion.recommenders():
            raise InputError(
                f"{model} is a recommender, which has a command of its own: "
                f"podwright recommender {model} --on 8xh100 --batch 64k"
            )
    return model


def on_option(help: str = CLUSTER_HELP, metavar: str = "CLUSTER") -> Any:
    return typer.Option(metavar=metavar, help=help, autocompletion=completion.chips)


Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
ProfileFile = Annotated[
    str | None,
    typer.Option("--profile", metavar="FILE", help="Constants from `podwright calibrate`."),
]
TokenizerName = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="In place of the model's: bytes, a file, a folder or a hub id."
    ),
]

# For each panel of the help: name -> (type, placeholder, help). A list[str] may repeat.
OptionTable = Mapping[str, Mapping[str, tuple[type, str | None, str]]]

_TRAINING: OptionTable = {
    "Job": {
        "seq_len": (str, "SIZE", "Tokens in a sequence; 8k is 8,192."),
        "target_len": (str, "SIZE", "Tokens that an encoder-decoder writes for each sequence."),
        "images": (str, "N", "Images in each sequence of a vision-language model."),
        "image_size": (str, "PIXELS", "The side of an image, if not the model's own."),
        "batch": (str, "SIZE", "Sequences in a step."),
        "batch_tokens": (str, "SIZE", "Or tokens in a step; 4M is 4,194,304."),
        "tokens": (str, "SIZE", "Tokens in the whole run, for its days; 15T is 1.5e13."),
        "precision": (str, "NAME", "bf16 (the default), fp16, fp32, fp8 or int8."),
        "offload": (str, "WHAT", "activations, optimizer or parameters, joined by +."),
        "optimizer": (
            str,
            "NAME",
            "adamw (the default, in fp32), adamw-bf16, adamw-8bit, adafactor, muon or sgd.",
        ),
        "loss": (str, "KIND", "full or chunked logits, in place of the stack's own."),
    },
    "LoRA": {
        "lora": (str, "RANK", "Freeze the model, and train adapters of this rank."),
        "lora_targets": (str, "NAMES", "all (the default), or q, k, v, o, gate, up, down: q+v."),
        "base_precision": (
            str,
            "NAME",
            "Of the frozen weights: nf4 (QLoRA), int4, int8, ...",
        ),
    },
    "Cluster": {
        "chips_per_node": (int, "N", "Chips in a node."),
        "network": (str, "GBIT/S", "Gbit/s a chip, between nodes or slices."),
        "host_memory": (str, "SIZE", "A node's RAM, which must hold what is offloaded: 256GiB."),
    },
    "Software": {
        "stack": (
            str,
            "NAME[:YEAR]",
            "megatron (the default on GPUs), transformers (with --lora), maxtext (on TPUs), "
            "podwright (on local), torchtitan, deepspeed, nemo, ...",
        ),
        "attention": (str, "KIND", "flash or standard, in place of the stack's own."),
        "compile": (bool, None, "Whether a compiler fuses element-wise work."),
        "tp_overlap": (bool, None, "Whether tensor-parallel traffic overlaps matmuls."),
    },
    "Layout": {
        "tp": (int, "N", "Tensor-parallel degree."),
        "pp": (int, "N", "Pipeline-parallel degree."),
        "vpp": (int, "N", "Pipeline stages on each rank."),
        "cp": (int, "N", "Context-parallel degree."),
        "ep": (int, "N", "Expert-parallel degree."),
        "zero": (int, "0-3", "1 shards optimizer state, 2 also gradients, 3 also weights."),
        "fsdp_group": (int, "N", "Of the dp × cp ranks, how many share one sharded copy."),
        "micro_batch": (int, "N", "Sequences at a time on each data-parallel rank."),
        "sequence_parallel": (bool, None, "Whether tp splits norms and residuals too."),
        "recompute": (str, "NAME", "none, selective, per-op, keep-matmuls, keep-qkv or full."),
        "schedule": (str, "NAME", "1f1b, interleaved, gpipe, zero-bubble or dualpipe."),
        "axis_order": (str, "AXES", "On a torus, the order in which ranks fill its axes: zxy."),
    },
}
# `scale budget` and `campaign` each take the other's name for the dollars at hand.
_ALSO_CALLED = {"usd": ("--usd", "--budget"), "budget": ("--budget", "--usd")}

_WITHOUT_CHOICE = ("attention", "tp_overlap")  # in the engine
TargetLen = Annotated[
    str | None, typer.Option(metavar="SIZE", help=_TRAINING["Job"]["target_len"][2])
]
Images = Annotated[str | None, typer.Option(metavar="N", help=_TRAINING["Job"]["images"][2])]
ImageSize = Annotated[
    str | None, typer.Option(metavar="PIXELS", help=_TRAINING["Job"]["image_size"][2])
]
_ENGINE_HELP = {
    "precision": "bf16 (the default on GPUs) or fp32 (on CPUs).",
    "offload": "Only none: offloading is planned, but not run.",
    "optimizer": "Only adamw.",
    "loss": "Only chunked.",
    "base_precision": "Quantized bases are planned, but not run.",
    "stack": "Only podwright.",
    "compile": "Whether torch.compile fuses each block; by default on GPUs.",
    "recompute": "none, selective or full.",
}


def with_training_options(command: Command) -> Command:
    """Show Typer the job, cluster, software and layout options in place of `**options`."""
    return with_options(command, _TRAINING)


def with_engine_options(command: Command) -> Command:
    """The same, as far as a real run has them."""
    return with_options(command, _TRAINING, (*ONLY_FOR_PLANNING, *_WITHOUT_CHOICE), _ENGINE_HELP)


def with_options(
    command: Command,
    table: OptionTable,
    left_out: Collection[str] = (),
    helps: Mapping[str, str] | None = None,
    stacks: Callable[[], list[str]] = completion.stacks,
) -> Command:
    """Show Typer a table's options in place of `**options`. Several tables may be stacked."""
    helps = helps or {}
    signature = inspect.signature(command)
    own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
    shared = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=_optional(
                kind,
                typer.Option(
                    *_ALSO_CALLED.get(name, ()),
                    metavar=hint,
                    help=helps.get(name, text),
                    rich_help_panel=panel,
                    autocompletion=stacks if name == "stack" else None,
                ),
            ),
        )
        for panel, options in table.items()
        for name, (kind, hint, text) in options.items()
        if name not in left_out
    ]
    command.__signature__ = signature.replace(parameters=[*own, *shared])  # type: ignore[attr-defined]
    command.__annotations__ = {p.name: p.annotation for p in (*own, *shared)}
    return command


def _optional(kind: type, option: object) -> Any:
    return Annotated[kind | None, option]
