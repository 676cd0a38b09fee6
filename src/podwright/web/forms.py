"""What each page asks. A visitor can set only these fields, so no option for a file is one."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

from podwright.economics.offers import TERMS
from podwright.hardware.catalog import all_chips
from podwright.model.adapters import BasePrecision
from podwright.model.toml_spec import preset_names
from podwright.profile.serving import serving_stack_names
from podwright.profile.stack import Loss, Optimizer, stack_names
from podwright.serving.replica import CachePrecision
from podwright.training.job import TrainingPrecision
from podwright.training.layout import RECOMPUTES, SCHEDULES

SWITCH = {"yes": True, "no": False}


@dataclass(frozen=True)
class Field:
    name: str  # in the address
    label: str
    default: str = ""
    hint: str = ""  # in the empty box
    help: str = ""
    choices: tuple[str, ...] = ()  # offered; the API judges any other
    kind: Literal["text", "model", "hardware", "number", "switch", "words"] = "text"
    stands_for: str = ""  # the API's option, where several fields fill it

    @property
    def option(self) -> str:
        return self.stands_for or self.name

    @property
    def flag(self) -> str:
        return "--" + self.option.replace("_", "-")


Rows = tuple[tuple[Field, ...], ...]


@dataclass(frozen=True, kw_only=True)
class Form:
    command: str
    function: str  # of the public API
    argument: str | None  # the field that the command takes without a flag
    rows: Rows
    folds: tuple[tuple[str, Rows], ...] = ()  # closed until they are wanted

    @property
    def fields(self) -> tuple[Field, ...]:
        rows = (*self.rows, *(row for _, fold in self.folds for row in fold))
        return tuple(field for row in rows for field in row)


def _choice(name: str, label: str, choices: tuple[str, ...], hint: str = "automatic") -> Field:
    return Field(name, label, hint=hint, choices=choices)


def _switch(name: str, label: str, hint: str) -> Field:
    return Field(name, label, hint=hint, choices=tuple(SWITCH), kind="switch")


def _cluster(name: str, label: str, default: str = "", *, like: str) -> Field:
    chips = ", ".join(chip.key for chip in all_chips())
    hint = "" if default else "optional"
    return Field(name, label, default, hint, f"{like} Chips: {chips}.", (), "hardware", "on")


def _degrees(*names: str) -> tuple[Field, ...]:
    return tuple(Field(name, name.replace("_", " "), hint="any") for name in names)


_MODEL = Field("model", "Model", "llama-3-70b", choices=tuple(sorted(preset_names())), kind="model")
_CLUSTERS = "Like 512xh100, 256xtpu-v5p, tpu-v5p:8x8x8 or v5p-128."
_SEQ_LEN = Field("seq_len", "Sequence length", "8k", help="In tokens; 8k is 8,192.")
_IN_A_STEP = "Sequences in a step."
_IN_THE_RUN = "Of the whole run; 15T is 1.5e13."
_PRECISION = _choice("precision", "Precision", get_args(TrainingPrecision))
_OPTIMIZER = _choice("optimizer", "Optimizer", get_args(Optimizer), "adamw")
_NODES = (
    Field("chips_per_node", "Chips in a node", hint="the chip's"),
    Field("network", "Network (Gbit/s)", hint="the chip's", help="For each chip.", kind="number"),
)
_IMAGES = (Field("images", "Images", hint="none"), Field("image_size", "Image size", hint="pixels"))
_OTHER_INPUTS = (
    "Translation and vision",
    ((Field("target_len", "Target length", hint="of an encoder-decoder"),), _IMAGES),
)
_TERMS = _choice("terms", "Terms", TERMS, "on-demand")
_PRICE = Field("price", "Dollars for a chip-hour", hint="h100=2.50 tpu-v5p=3", kind="words")
_OFFLOADS = ("optimizer", "activations", "parameters")
_POD_CHIPS = tuple(chip.key for chip in all_chips() if chip.cube_side and chip.torus_axes == 3)
_TORUS_CHIPS = tuple(chip.key for chip in all_chips() if chip.torus_axes)

_PLAN = Form(
    command="plan",
    function="plan",
    argument="model",
    rows=(
        (_MODEL,),
        (_cluster("on", "Cluster", "256xh100", like=_CLUSTERS),),
        (_SEQ_LEN, Field("batch", "Batch", "512", help=_IN_A_STEP)),
        (
            Field("tokens", "Tokens", hint="optional", help=_IN_THE_RUN),
            _choice("stack", "Stack", tuple(stack_names())),
        ),
    ),
    folds=(
        (
            "Fine-tuning",
            (
                (
                    Field("lora", "LoRA rank", hint="none"),
                    _choice("base_precision", "Base precision", get_args(BasePrecision)),
                ),
                (Field("lora_targets", "LoRA targets", hint="all, or like q+v"),),
            ),
        ),
        (
            "Precision and memory",
            (
                (_PRECISION, _choice("loss", "Loss", get_args(Loss))),
                (_OPTIMIZER,),
                (Field("offload", "Offload", hint="none", help=f"Of {'+'.join(_OFFLOADS)}."),),
                (
                    Field("host_memory", "Host memory", hint="like 256GiB"),
                    Field("memory_margin", "Memory margin", hint="5%"),
                ),
            ),
        ),
        (
            "Pin the layout",
            (
                _degrees("tp", "pp", "vpp"),
                _degrees("cp", "ep", "zero"),
                _degrees("micro_batch", "fsdp_group"),
                (
                    _choice("recompute", "recompute", RECOMPUTES, "any"),
                    _choice("schedule", "schedule", SCHEDULES, "any"),
                ),
            ),
        ),
        ("Nodes and network", (_NODES,)),
        _OTHER_INPUTS,
    ),
)

_COMPARE = Form(
    command="compare",
    function="compare",
    argument="model",
    rows=(
        (_MODEL,),
        (
            _cluster("gpu", "GPU cluster", "512xh100", like=_CLUSTERS),
            _cluster("tpu", "TPU cluster", "1024xtpu-v5p", like=_CLUSTERS),
        ),
        (_SEQ_LEN, Field("batch", "Batch", "1024", help=_IN_A_STEP)),
        (
            Field("tokens", "Tokens", "2T", help=_IN_THE_RUN),
            _cluster("third", "A third cluster", like=_CLUSTERS),
        ),
    ),
    folds=(
        ("Prices and site", ((_TERMS, Field("region", "Region", hint="us")), (_PRICE,))),
        (
            "Limits",
            (
                (
                    Field("deadline", "Deadline", hint="like 30d"),
                    Field("budget", "Budget ($)", hint="like 5M"),
                ),
                (Field("max_power", "Most power", hint="like 20MW"),),
            ),
        ),
        ("Precision", ((_PRECISION, _OPTIMIZER),)),
        _OTHER_INPUTS,
    ),
)

_FLEETS = "A bare chip like h100 has its count chosen, and 8xh100 is judged as it is."
_SERVING = Form(
    command="serving",
    function="plan_serving",
    argument="model",
    rows=(
        (replace(_MODEL, default="qwen3-32b"),),
        (
            _cluster("on", "Chip or cluster", "h100", like=_FLEETS),
            Field("rate", "Requests a second", "20", "none", "Or like 600/min."),
        ),
        (
            Field("input_tokens", "Input tokens", "2k", help="Of the mean prompt."),
            Field("output_tokens", "Output tokens", "256", help="Of the mean answer."),
        ),
        (
            Field("ttft", "First token within", "1s"),
            Field("tpot", "Next token within", "50ms"),
        ),
    ),
    folds=(
        ("Compare with", ((_cluster("against", "Another chip or cluster", like=_FLEETS),),)),
        (
            "Traffic",
            (
                (
                    Field("concurrency", "Users at once", hint="not a rate"),
                    Field("prefix_tokens", "Shared prefix", hint="tokens"),
                ),
                (
                    Field("percentile", "Percentile", hint="90"),
                    Field("headroom", "Headroom", hint="20%"),
                ),
                _IMAGES,
            ),
        ),
        (
            "Engine and layout",
            (
                (
                    _choice("precision", "Precision", (*get_args(CachePrecision), "fp4", "int4")),
                    _choice("kv_precision", "Cache precision", get_args(CachePrecision)),
                ),
                (
                    _choice("stack", "Stack", tuple(serving_stack_names()), "vllm"),
                    _switch("disaggregate", "Disaggregate", "no"),
                ),
                _degrees("tp", "pp", "ep"),
                (Field("memory", "A chip's memory (GiB)", hint="the chip's"),),
            ),
        ),
        ("Prices", ((_TERMS,), (_PRICE,))),
    ),
)

_TOPOLOGY = Form(
    command="pod topology",
    function="pod_topology",
    argument="shape",
    rows=(
        (
            Field(
                "shape",
                "Slice",
                "4x4x8:twisted",
                help="Like 4x4x8, 4x4x8:twisted or 16x16.",
                kind="hardware",
            ),
        ),
        (
            Field("on", "Chip", "tpu-v4", choices=_TORUS_CHIPS, kind="hardware"),
            Field("size", "Buffer", "1GiB", help="Of each chip, in the collectives."),
        ),
    ),
)

_GOODPUT = Form(
    command="pod goodput",
    function="pod_goodput",
    argument=None,
    rows=(
        (Field("slice", "Slice", "1024", help="Every job's size: 1024, or a shape like 8x8x16."),),
        (
            Field("on", "Chip", "tpu-v4", choices=_POD_CHIPS, kind="hardware"),
            Field("availability", "Availability", "99%", help="How much of the time a host is up."),
        ),
    ),
)

FORMS = {
    "plan": _PLAN,
    "compare": _COMPARE,
    "serving": _SERVING,
    "topology": _TOPOLOGY,
    "goodput": _GOODPUT,
}
