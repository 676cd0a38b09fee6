"""The options that training questions share."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal, TypedDict, get_args

from podwright.base.files import Source
from podwright.base.options import Option, Size
from podwright.hardware.options import ChipsPerNode, Network
from podwright.model.options import (
    BasePrecision,
    Batch,
    Frames,
    Images,
    ImageSize,
    PromptTokens,
    SeqLen,
    TargetLen,
)
from podwright.profile.options import (
    AttentionStyle,
    Loss,
    Optimizer,
    Recompute,
    Schedule,
    TrainingPrecision,
)

if TYPE_CHECKING:
    from podwright.model.load import ModelSource
    from podwright.model.spec import ModelSpec
    from podwright.training.data.lengths import Lengths

Offload = Literal["activations", "optimizer", "parameters"]
Method = Literal["sft", "dpo", "orpo", "simpo", "kto", "reward"]

_job = partial(Option, group="Job")
_data = partial(Option, group="Data and method")
_memory = partial(Option, group="Precision and memory")
_lora = partial(Option, group="LoRA")
_software = partial(Option, group="Software")
_layout = partial(Option, group="Layout")

Precision = Annotated[
    str | None,
    _memory(
        "NAME",
        "Of the matmuls.",
        "Precision",
        "bf16, where the chip has it",
        get_args(TrainingPrecision),
    ),
]
Stack = Annotated[
    str | None,
    _software(
        "NAME[:YEAR]",
        "The framework: megatron, nemo, torchtitan, deepspeed, transformers, maxtext, ...",
        "Stack",
        "megatron on GPUs, transformers with --lora, trl with data, a method or a teacher, "
        "maxtext on TPUs, podwright on local",
        "profile.stack:stack_names",
    ),
]
MemoryMargin = Annotated[
    float | str | None,
    _memory("SHARE", "Of each chip's memory, to leave free.", "Memory margin", "5%"),
]

Data = Annotated[
    Source | None,
    _data(
        "PATH",
        "Samples in JSON Lines, JSON, CSV or Parquet: text, chats, prompts with completions, or "
        "preference pairs. Or a table of their lengths.",
    ),
]
DataColumns = Annotated[
    str | None,
    _data(
        "KEY+KEY",
        "The data's keys that are trained on: texts, messages, token ids or lengths.",
        default="the usual ones",
    ),
]
DataTokenizer = Annotated[
    Source | None,
    _data(
        "NAME",
        "Counts the data's tokens: a file, a folder or a hub id.",
        default="the model's if it is at hand, or else an estimate",
    ),
]


class Options(TypedDict, total=False):
    """The command line's options, with underscores. None is the same as leaving one out."""

    seq_len: SeqLen
    batch: Batch
    batch_tokens: Annotated[
        Size | None, _job("SIZE", "Or tokens in a step; 4M is 4,194,304.", "Tokens in a step")
    ]
    tokens: Annotated[
        Size | float | None, _job("SIZE", "Tokens in the whole run; 15T is 1.5e13.", "Tokens")
    ]
    samples: Annotated[
        Size | float | None, _job("SIZE", "Or images, clips or sequences in it.", "Samples")
    ]
    mtp: Annotated[
        int | None,
        _job("N", "Layers of multi-token prediction to train too.", "Multi-token layers", "0"),
    ]

    precision: Precision
    optimizer: Annotated[
        str | None,
        _memory(
            "NAME",
            "What steps the weights.",
            "Optimizer",
            "adamw, in fp32",
            get_args(Optimizer),
        ),
    ]
    loss: Annotated[
        str | None,
        _memory("KIND", "How the logits are held.", "Loss", "the stack's own", get_args(Loss)),
    ]
    offload: Annotated[
        str | None,
        _memory(
            "WHAT",
            "What moves to the host, joined by +.",
            "Offload",
            "none",
            ("none", *get_args(Offload)),
        ),
    ]
    host_memory: Annotated[
        str | float | None,
        _memory("SIZE", "A node's RAM, which must hold what is offloaded: 256GiB.", "Host memory"),
    ]

    lora: Annotated[
        Size | None,
        _lora("RANK", "Freeze the model, and train adapters of this rank.", "LoRA rank"),
    ]
    lora_targets: Annotated[
        str | None,
        _lora(
            "NAMES",
            "The matrices to adapt, joined by +.",
            "LoRA targets",
            "all",
            ("all", "q", "k", "v", "o", "gate", "up", "down"),
        ),
    ]
    lora_trains: Annotated[
        str | None,
        _lora(
            "NAMES", "Also train these whole: embedding, head or embedding+head.", "Also trained"
        ),
    ]
    base_precision: Annotated[
        str | None,
        _lora(
            "NAME",
            "Of the frozen weights; nf4 is QLoRA.",
            "Base precision",
            choices=get_args(BasePrecision),
        ),
    ]

    stack: Stack
    attention: Annotated[
        str | None,
        _software(
            "KIND",
            "The attention kernel.",
            "Attention",
            "the stack's own",
            get_args(AttentionStyle),
        ),
    ]
    compile: Annotated[
        bool | None, _software(None, "Whether a compiler fuses element-wise work.", "Compile")
    ]
    tp_overlap: Annotated[
        bool | None,
        _software(None, "Whether tensor-parallel traffic overlaps matmuls.", "Overlap tp traffic"),
    ]

    tp: Annotated[int | None, _layout("N", "Tensor-parallel degree.", "tp")]
    pp: Annotated[int | None, _layout("N", "Pipeline-parallel degree.", "pp")]
    vpp: Annotated[int | None, _layout("N", "Pipeline stages on each rank.", "vpp")]
    cp: Annotated[int | None, _layout("N", "Context-parallel degree.", "cp")]
    ep: Annotated[int | None, _layout("N", "Expert-parallel degree.", "ep")]
    zero: Annotated[
        int | None,
        _layout("0-3", "1 shards optimizer state, 2 also gradients, 3 also weights.", "ZeRO stage"),
    ]
    fsdp_group: Annotated[
        int | None,
        _layout("N", "Of the dp × cp ranks, how many share one sharded copy.", "FSDP group"),
    ]
    micro_batch: Annotated[
        int | None, _layout("N", "Sequences at a time on each data-parallel rank.", "Micro-batch")
    ]
    sequence_parallel: Annotated[
        bool | None,
        _layout(None, "Whether tp splits norms and residuals too.", "Sequence parallel"),
    ]
    recompute: Annotated[
        str | None,
        _layout(
            "NAME",
            "What the backward pass computes again.",
            "Recompute",
            choices=get_args(Recompute),
        ),
    ]
    schedule: Annotated[
        str | None,
        _layout("NAME", "Of the pipeline.", "Schedule", choices=get_args(Schedule)),
    ]
    axis_order: Annotated[
        str | None,
        _layout("AXES", "On a torus, the order in which ranks fill its axes: zxy.", "Axis order"),
    ]

    chips_per_node: ChipsPerNode
    network: Network

    target_len: TargetLen
    images: Images
    image_size: ImageSize
    frames: Frames
    prompt_tokens: PromptTokens
    encode: Annotated[
        bool | None,
        Option(
            None,
            "Whether a diffusion model's text encoders and VAE run in each step.",
            "Encode in each step",
            "their results are cached",
            group="Other inputs",
        ),
    ]


class TuningOptions(Options, total=False):
    """With those that say what is learned, and from which samples."""

    method: Annotated[
        str | None,
        _data(
            "NAME",
            "What is learned. Where it takes pairs, the batch and the micro-batch count those.",
            "Method",
            "sft",
            get_args(Method),
        ),
    ]
    lengths: Annotated[
        "str | Lengths | None",
        _data("LIST", "Samples times their tokens: 30000x400+2000x3k.", "Sample lengths"),
    ]
    packing: Annotated[
        bool | None,
        _data(None, "Whether samples share a row, each attending only to itself.", "Packing"),
    ]
    epochs: Annotated[float | str | None, _data("N", "Passes over the data.", "Epochs", "1")]
    teacher: Annotated[
        "ModelSource | ModelSpec | None",
        _data(
            "MODEL",
            "Distil this model's logits.",
            "Teacher",
            "none",
            "model.read.toml_spec:preset_names",
        ),
    ]
    teacher_precision: Annotated[
        str | None,
        _data("NAME", "Of its weights.", "Teacher's precision", choices=get_args(BasePrecision)),
    ]
