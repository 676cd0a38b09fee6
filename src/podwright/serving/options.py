"""The options of `plan_serving`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal, TypedDict, get_args

from podwright.base.files import Source
from podwright.base.options import Option, Size
from podwright.economics.options import CostOptions
from podwright.hardware.options import ChipsPerNode, Network
from podwright.model.options import Images, ImageSize

if TYPE_CHECKING:
    from podwright.model.summary import ModelSummary

CachePrecision = Literal["bf16", "fp16", "fp32", "fp8", "int8"]

_traffic = partial(Option, group="Traffic")
_targets = partial(Option, group="Targets")
_engine = partial(Option, group="Engine")
_layout = partial(Option, group="Layout")
_where = partial(Option, group="Where to run it")


class _OwnOptions(TypedDict, total=False):
    rate: Annotated[
        float | str,
        _traffic(
            "RATE",
            "Requests: 20, 20/s or 600/min. With --trace, its new mean.",
            "Requests a second",
        ),
    ]
    concurrency: Annotated[
        Size,
        _traffic(
            "N", "Or users, who each ask again as soon as they are answered.", "Users at once"
        ),
    ]
    requests: Annotated[
        Size,
        _traffic(
            "SIZE",
            "Or a job of so many; 1M is a million. With a rate or users, a benchmark that "
            "then stops.",
            "Requests in a job",
        ),
    ]
    sessions: Annotated[
        Size, _traffic("N", "Or conversations or agents at once, whose context grows.", "Sessions")
    ]
    turns: Annotated[
        int,
        _traffic("N", "Of a session. Each adds the input that is not the shared prefix.", "Turns"),
    ]
    users: Annotated[
        Size, _traffic("N", "Or people, who each ask so often in a day.", "Users in a day")
    ]
    requests_per_day: Annotated[
        float | str, _traffic("N", "Of each of those users.", "Requests a day, each")
    ]
    peak: Annotated[
        float | str,
        _traffic("TIMES", "Their busiest hour's rate over the day's mean.", "Peak over mean", "2"),
    ]
    think_time: Annotated[
        str,
        _traffic(
            "TIME", "From an answer to that user's next request, like 10s.", "Think time", "0s"
        ),
    ]
    arrivals: Annotated[
        str, _traffic("NAME", "Of a rate.", "Arrivals", "poisson", ("poisson", "even"))
    ]
    routing: Annotated[
        str,
        _traffic(
            "NAME",
            "Of sessions or a log: to the replica with the prefix, or in turn.",
            "Routing",
            "prefix",
            ("prefix", "round-robin"),
        ),
    ]
    trace: Annotated[
        Source,
        _traffic("FILE", "Or a log of requests: Azure's CSV or Mooncake's JSON Lines."),
    ]
    time_unit: Annotated[
        str,
        _traffic(
            "UNIT",
            "Of the log's times, where they do not show it.",
            choices=("s", "ms", "us", "ns"),
        ),
    ]
    input_tokens: Annotated[
        Size, _traffic("SIZE", "Of the mean prompt; 8k is 8,192.", "Input tokens")
    ]
    output_tokens: Annotated[Size, _traffic("SIZE", "Of the mean answer.", "Output tokens")]
    length_spread: Annotated[
        float | str,
        _traffic("SHARE", "Lengths vary by this either side.", "Spread of lengths", "10%"),
    ]
    lengths: Annotated[
        str,
        _traffic(
            "NAME",
            "Or: alike, within 11%, from 1 to twice the mean, or with a long tail.",
            "Lengths",
            choices=("fixed", "near", "uniform", "wide"),
        ),
    ]
    prefix_tokens: Annotated[
        Size,
        _traffic("SIZE", "Of the input, a system prompt that all requests share.", "Shared prefix"),
    ]
    seed: Annotated[int, _traffic("N", "Of the arrivals and lengths.", "Seed", "0")]

    ttft: Annotated[
        str, _targets("TIME", "Time to the first token, like 1s.", "First token within")
    ]
    tpot: Annotated[
        str, _targets("TIME", "Time for each later token, like 50ms.", "Next token within")
    ]
    percentile: Annotated[
        float | str, _targets("P", "At which each target must hold.", "Percentile", "90")
    ]
    deadline: Annotated[str, _targets("TIME", "For a job, like 12h.", "Deadline")]
    headroom: Annotated[
        float | str,
        _targets("SHARE", "Targets hold at this much more traffic.", "Headroom", "20%"),
    ]
    chance: Annotated[
        float | str,
        _targets("SHARE", "Size the fleet to hold with this chance, like 90%.", "Chance to hold"),
    ]
    spare_replicas: Annotated[
        int,
        _targets("N", "Replicas that are paid for, and may be down.", "Spare replicas", "0"),
    ]

    task: Annotated[
        str,
        _engine(
            "NAME",
            "With embed, a decoder gives one vector for each input.",
            "Task",
            "the model's own",
            ("generate", "embed"),
        ),
    ]
    stack: Annotated[
        str,
        _engine(
            "NAME[:YEAR]",
            "vllm, sglang, tensorrt-llm, llama.cpp or mlx. A version like vllm:0.19 works too. "
            "For a diffusion model: diffusers, xdit, wan, fastvideo, sglang, lightx2v, "
            "vllm-omni, tensorrt or maxdiffusion.",
            "Stack",
            "vllm, or llama.cpp for GGUF files and Macs",
            "profile.serving:serving_stack_names",
        ),
    ]
    precision: Annotated[
        str,
        _engine(
            "NAME",
            "Of the weights. Any of llama.cpp's mixes is taken, like q5_k_m.",
            "Precision",
            "the config's",
            (
                "bf16",
                "fp16",
                "fp32",
                "fp8",
                "int8",
                "fp4",
                "mxfp4",
                "int4",
                "q8_0",
                "q4_k_m",
                "mlx4",
            ),
        ),
    ]
    kv_precision: Annotated[
        str,
        _engine("NAME", "Of the cache.", "Cache precision", choices=get_args(CachePrecision)),
    ]
    gpu_memory_utilization: Annotated[
        float | str,
        _engine(
            "SHARE", "Of a chip's memory, that the engine takes.", "Memory share", "the stack's own"
        ),
    ]
    cache_tokens: Annotated[
        Size,
        _engine("SIZE", "The cache's size, as the engine's start-up log gives it.", "Known cache"),
    ]
    max_context: Annotated[
        Size,
        _engine(
            "SIZE",
            "The longest request that the engine takes: vLLM's --max-model-len.",
            "Longest context",
            "the model's",
        ),
    ]
    weights_gib: Annotated[
        float | str,
        _engine("GIB", "The checkpoint's size, if its mix of formats is its own.", "Weights (GiB)"),
    ]
    kv_offload: Annotated[
        str,
        _engine(
            "BYTES",
            "Host memory that keeps a replica's idle prefixes, like 1TB.",
            "Cache on the host",
        ),
    ]
    offload: Annotated[
        str,
        _engine(
            "NAME",
            "What llama.cpp leaves on the host of a model that does not fit. For a diffusion "
            "model: its idle parts, or its parameters too.",
            "Offload",
            "experts, or else layers",
            ("experts", "layers", "idle", "parameters", "none"),
        ),
    ]
    offload_layers: Annotated[
        int, _engine("N", "Of so many layers.", "Offloaded layers", "the fewest that fit")
    ]
    host_bandwidth: Annotated[
        float | str, _engine("GB/S", "Of that host's memory.", "Host bandwidth (GB/s)", "80")
    ]
    eager: Annotated[bool, _engine(None, "Without CUDA graphs.", "Eager mode")]
    draft_tokens: Annotated[
        int,
        _engine("N", "Speculative decoding: tokens proposed for a step.", "Draft tokens"),
    ]
    acceptance: Annotated[
        float | str,
        _engine(
            "SHARE",
            "The chance that each of them is accepted.",
            "Acceptance",
            "that of published runs",
        ),
    ]
    draft: Annotated[
        "Source | ModelSummary",
        _engine(
            "MODEL",
            "That proposes them, or mtp or eagle3, also as mtp:2.",
            default="one more layer, as in EAGLE or MTP",
        ),
    ]

    tp: Annotated[int, _layout("N", "Tensor-parallel degree.", "tp")]
    pp: Annotated[int, _layout("N", "Pipeline-parallel degree.", "pp")]
    ep: Annotated[
        int,
        _layout("N", "Expert-parallel degree. Above tp, attention is data-parallel.", "ep"),
    ]
    dp_attention: Annotated[
        bool,
        _layout(
            None,
            "Attention is data-parallel over the chips of --tp, as in SGLang.",
            "Data-parallel attention",
        ),
    ]
    redundant_experts: Annotated[
        int,
        _layout(
            "N",
            "Copies of experts in each layer.",
            "Redundant experts",
            "the fewest that --ep divides",
        ),
    ]
    max_batch: Annotated[Size, _layout("N", "Requests that run at once.", "Most requests at once")]
    max_batch_tokens: Annotated[Size, _layout("SIZE", "Tokens in a step.", "Most tokens in a step")]
    disaggregate: Annotated[
        bool, _layout(None, "Separate pools for prefill and decode.", "Disaggregate")
    ]
    prefill_chips: Annotated[
        int, _layout("N", "Pins the size of the prefill pool.", "Prefill chips")
    ]
    decode_chips: Annotated[int, _layout("N", "Pins the size of the decode pool.", "Decode chips")]
    prefill_tp: Annotated[
        int, _layout("N", "The prefill pool's own tensor-parallel degree.", "Prefill tp")
    ]

    chips_per_node: ChipsPerNode
    network: Network
    memory: Annotated[
        float | str,
        Option(
            "GIB",
            "Of a chip, or all of a Mac's. A CPU needs it.",
            "A chip's memory (GiB)",
            group="Cluster",
        ),
    ]

    images: Images
    image_size: ImageSize

    busy_hours: Annotated[
        float | str,
        _where("HOURS", "Hours a day with this traffic.", "Busy hours a day", "24"),
    ]
    private: Annotated[bool, _where(None, "Data may not leave, which rules out an API.", "Private")]
    api_input_price: Annotated[
        float | str,
        _where("USD", "An API's price for a million input tokens.", "API's price in"),
    ]
    api_output_price: Annotated[
        float | str, _where("USD", "And for a million output tokens.", "API's price out")
    ]
    api_cached_price: Annotated[
        float | str,
        _where("USD", "And for a million input tokens from its cache.", "API's cached price"),
    ]


class ServingOptions(_OwnOptions, CostOptions):
    """The command line's options, with underscores. None is the same as leaving one out."""
