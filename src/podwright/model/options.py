"""The options that size a model's inputs, which many commands share."""

from typing import Annotated, Literal

from podwright.base.options import Option, Size

BasePrecision = Literal["fp32", "bf16", "fp16", "fp8", "int8", "nf4", "fp4", "int4"]

SeqLen = Annotated[
    Size | None,
    Option("SIZE", "Tokens in a sequence; 8k is 8,192.", "Sequence length", group="Job"),
]
Batch = Annotated[Size | None, Option("SIZE", "Sequences in a step.", "Batch", group="Job")]
TargetLen = Annotated[
    Size | None,
    Option("SIZE", "Tokens that an encoder-decoder writes.", "Target length", group="Other inputs"),
]
Images = Annotated[
    Size | None,
    Option("N", "In each sequence of a vision-language model.", "Images", group="Other inputs"),
]
ImageSize = Annotated[
    Size | None,
    Option(
        "PIXELS",
        "An image's side. For a diffusion model, also width by height, like 1280x720.",
        "Image size",
        "the model's",
        group="Other inputs",
    ),
]
Frames = Annotated[
    Size | None,
    Option("N", "Of a video model's clip.", "Frames", "the model's", group="Other inputs"),
]
PromptTokens = Annotated[
    Size | None,
    Option(
        "N", "That a diffusion model reads.", "Prompt tokens", "the model's", group="Other inputs"
    ),
]
