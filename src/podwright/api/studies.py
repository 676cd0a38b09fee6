"""`estimate_recommender`, `codesign`, `roofline`, `systolic` and `compare_architectures`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Unpack, get_args

from podwright.api.public import (
    MODEL_HELP,
    Chip,
    Chips,
    Model,
    On,
    Top,
    chip_name,
    chip_names,
    public,
)
from podwright.base.files import Source
from podwright.base.options import Option, Size, here
from podwright.base.units import Precision
from podwright.hardware.options import ChipsPerNode, Network
from podwright.model.options import Batch, Frames, Images, ImageSize, SeqLen, TargetLen
from podwright.profile.options import ProfileOption
from podwright.training.options import MemoryMargin, Options

if TYPE_CHECKING:
    from podwright.recommender.estimate import RecommenderEstimate
    from podwright.studies.architectures.result import Architectures
    from podwright.studies.codesign.balance_result import RecommenderCodesign
    from podwright.studies.codesign.transformer_result import TransformerCodesign
    from podwright.studies.roofline.dims import Dims
    from podwright.studies.roofline.roofline import Roofline
    from podwright.studies.systolic import Systolic

Embeddings = Annotated[
    str | None,
    Option(
        "PLACE",
        "Where a recommender's tables live: sparsecore, gpu, tensorcore or host.",
        default="the first that the chip has",
        choices="recommender.store:Embeddings",
    ),
]
Skew = Annotated[
    float | None,
    Option("S", "Zipf exponent of a recommender's ids; 0 for all rows alike.", default="1"),
]
_SUBJECT = 'A model as in `plan`, conv, graph, or an einsum in quotes: "ij,jk->ik".'
_DIMS = (
    "An einsum's sizes: i=64,j=4k. For conv: n images of c channels, h by w, k filters of r by s, "
    "and any stride, pad or groups. For graph: nodes, edges and width."
)


@public()
def estimate_recommender(
    model: Annotated[
        Source,
        Option(
            "MODEL",
            "A preset or a TOML file.",
            choices="recommender.load:preset_names",
            is_argument=True,
        ),
    ],
    on: Annotated[On, here(help="64xh100, tpu-v4:4x4x8:twisted, v5p-128 or a TOML file.")],
    *,
    batch: Annotated[Size, Option("SIZE", "Samples in a step; 64k is 65,536.")],
    embeddings: Embeddings = None,
    skew: Skew = None,
    chips_per_node: ChipsPerNode = None,
    network: Network = None,
) -> "RecommenderEstimate":
    """Shard a recommender's tables and price a training step, in each place that they can live.

    Raises `InputError` if they do not fit.
    """
    from podwright.recommender.estimate import recommender_estimate
    from podwright.recommender.question import question

    return recommender_estimate(
        *question(model, on, batch, embeddings, skew, chips_per_node, network)
    )


@public()
def codesign(
    model: Annotated[Model, here(help=f"{MODEL_HELP} Or a recommender.")],
    on: On,
    *,
    top: Top = 5,
    memory_margin: MemoryMargin = None,
    profile: ProfileOption = None,
    out: Annotated[Source | None, Option("FILE.toml", "Save the best shape, for `plan`.")] = None,
    embeddings: Embeddings = None,
    skew: Skew = None,
    **options: Unpack[Options],
) -> "TransformerCodesign | RecommenderCodesign":
    """Search a model's shape together with the slice, at the same size. What is given is pinned.

    A Transformer takes the options of `plan`, and `out` for a TOML spec of the best shape. A
    recommender takes `batch`, `embeddings`, `skew` and the cluster's options.
    """
    from podwright.studies.codesign.question import codesign_of

    dense = {"memory_margin": memory_margin, "profile": profile, "out": out, **options}
    return codesign_of(model, on, top, dense | {"embeddings": embeddings, "skew": skew})


@public()
def roofline(
    subject: Annotated[Model, here(metavar="SUBJECT", help=_SUBJECT)],
    on: Annotated[
        Chips, here(metavar="CHIP", help="A chip or its file. Repeat it to compare.")
    ] = (),
    *,
    seq_len: Annotated[SeqLen, here(default="up to 2k")] = None,
    batch: Annotated[Batch, here(default="1")] = None,
    decode: Annotated[bool, Option(None, "One new token a sequence, not a forward pass.")] = False,
    dims: Annotated["Dims | None", Option("SIZES", _DIMS, repeats=True)] = None,
    precision: Annotated[
        str | None,
        Option(
            "NAME",
            "For every chip.",
            default="bf16, or the nearest that each has",
            choices=get_args(Precision),
        ),
    ] = None,
    sparsity: Annotated[
        str | float | None,
        Option("PATTERN", "Of a pruned model: 2:4, or the share of zeros without structure, 90%."),
    ] = None,
    target_len: TargetLen = None,
    images: Images = None,
    image_size: ImageSize = None,
    frames: Frames = None,
) -> "Roofline":
    """Each operation of a model, `"conv"`, `"graph"` or an einsum, on each chip, side by side.

    A model takes the sizes that `plan` does, and `decode`; the others take `dims`.
    """
    from podwright.studies.roofline.question import chips_from, workload_from
    from podwright.studies.roofline.roofline import roofline_of

    chips = chips_from(chip_names(on))
    inputs = {"target_len": target_len, "images": images, "image_size": image_size}
    inputs["frames"] = frames
    workload = workload_from(subject, seq_len, batch, decode, dims, inputs, sparsity)
    return roofline_of(workload, chips, precision)


@public()
def systolic(
    size: Annotated[str, Option("MxKxN", "M x K inputs times K x N weights.", is_argument=True)],
    *,
    array: Annotated[str, Option("RxC", "Rows and columns.")] = "128x128",
    dataflow: Annotated[
        str,
        Option(
            "NAME",
            "What stays in place: weight, input or output.",
            choices="kernels.folds:DATAFLOWS",
        ),
    ] = "weight",
    overlap: Annotated[
        bool, Option(None, "Load the next fold while this one runs, as TPUs do.")
    ] = False,
    wavefront: Annotated[
        bool, Option(None, "Draw every cycle of a small case.", shows_details=True)
    ] = False,
) -> "Systolic":
    """Step `MxKxN`, [M, K] inputs by [K, N] weights, through an array under each dataflow.

    The operands are random 8-bit integers, and each product is checked against NumPy's.
    """
    from podwright.studies.systolic import simulate_matmul

    return simulate_matmul(size, array, dataflow, overlap=overlap, wavefront=wavefront)


@public()
def compare_architectures(
    parameters: Annotated[Size | float, Option("SIZE", "Of every model: 50M to 1T.")],
    on: Annotated[Chip, here(metavar="CLUSTER", help="A chip such as h100, or a cluster.")],
    *,
    seq_len: Annotated[
        Size | Sequence[Size] | None,
        Option("SIZES", "Up to six lengths.", default="512,8k,128k", repeats=True),
    ] = None,
    batch_tokens: Annotated[
        Size | None,
        Option("SIZE", "Tokens in a step.", default="128k a chip, or the longest length"),
    ] = None,
    tokens: Annotated[
        Size | float | None, Option("SIZE", "Tokens in the whole run.", default="20 a parameter")
    ] = None,
    measure: Annotated[
        bool, Option(None, "Also time small LSTM and attention models here.", shows_details=True)
    ] = False,
    profile: ProfileOption = None,
) -> "Architectures":
    """Train and serve six families of one size, at each of several lengths such as "512,8k"."""
    from podwright.studies.architectures.comparison import side_by_side

    return side_by_side(parameters, chip_name(on), seq_len, batch_tokens, tokens, measure, profile)
