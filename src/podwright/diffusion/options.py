"""The options of `plan_serving` that only a diffusion model has."""

from functools import partial
from typing import Annotated, TypedDict

from podwright.base.options import Option, Size
from podwright.model.options import Frames, PromptTokens

_own = partial(Option, group="Images and video")

# Those of language models that mean the same here, beside the costs'.
SHARED = (
    *("rate", "percentile", "headroom", "spare_replicas", "stack", "precision", "offload", "tp"),
    *("chips_per_node", "network", "memory", "image_size"),
)


class DiffusionOptions(TypedDict, total=False):
    frames: Frames
    prompt_tokens: PromptTokens
    steps: Annotated[Size, _own("N", "Of denoising.", "Steps", "the model's")]
    guidance: Annotated[
        str,
        _own(
            "NAME", "With cfg, a step has two passes.", "Guidance", "the model's", ("cfg", "none")
        ),
    ]
    batch: Annotated[Size, _own("N", "Outputs that a replica makes at once.", "Batch", "1")]
    latency: Annotated[
        str, _own("TIME", "From a request to its pixels, like 5s.", "An output within")
    ]
    attention: Annotated[
        str,
        _own(
            "KIND",
            "SDPA or FlashAttention-2, the chip's best kernel, or SageAttention.",
            "Attention",
            "the stack's own",
            ("flash", "flash3", "sage"),
        ),
    ]
    compile: Annotated[bool, _own(None, "Whether the denoiser is compiled.", "Compile")]
    ulysses: Annotated[int, _own("N", "Chips that split the tokens, and trade heads.", "Ulysses")]
    ring: Annotated[int, _own("N", "Chips that split the tokens, and pass keys on.", "Ring")]
    cfg_parallel: Annotated[
        int, _own("N", "With 2, each pass of guidance has its own chips.", "Guidance parallel")
    ]
    shard_weights: Annotated[
        bool,
        _own(None, "Whether a replica's chips share one copy of the denoiser.", "Shard weights"),
    ]
    tiled_vae: Annotated[bool, _own(None, "Whether the VAE works in tiles.", "Tiled VAE")]
