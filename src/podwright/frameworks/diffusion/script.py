"""What the scripts of diffusers and xDiT have in common: the pipeline's call, and its launch."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from podwright.base.errors import InputError
from podwright.diffusion.job import GenerationJob, usual_precision
from podwright.frameworks.write.launch import DTYPES

SCRIPT = "generate.py"
GUIDANCE_SCALE = 4.0  # any above 1 takes a second pass
# Their `guidance_scale` is an input of one pass, and a negative prompt turns the second on.
_TRUE_CFG = ("flux", "hunyuan-video", "qwen-image")
SD3_DEFAULT = ("sd3", 256)  # of its prompt's tokens, for which xDiT's wrapper has no keyword

_CLIP_TOKENS = 77  # that SD3 sets before T5's
_MOST_PROMPT_TOKENS = {"flux": 512, "sd3": 512}  # their `check_inputs` refuses more


class Launch(NamedTuple):
    file_name: str
    usage: str
    lines: list[str]


def dtype_of(job: GenerationJob) -> str:
    return f"torch.{DTYPES.get(job.precision) or DTYPES[usual_precision(job.cluster.chip)]}"


def source_of(job: GenerationJob) -> str:
    """As Python. A folder's name may hold any character."""
    return ascii(job.pipeline.source) if job.pipeline.source else 'os.environ["MODEL"]'


def prompt_tokens(job: GenerationJob) -> int | None:
    """To which the pipeline pads a prompt. Qwen-Image's pads none."""
    family, tokens = job.model.family, job.model.decoder.text_length
    if family in ("dit", "qwen-image"):
        return None
    return max(tokens - _CLIP_TOKENS * (family == "sd3"), 1)


def check_inputs(job: GenerationJob) -> None:
    """Any size can be priced, but a checkpoint's pipeline refuses or ignores some."""
    pipeline, name, tokens = job.pipeline, job.model.name, prompt_tokens(job) or 0
    if (only := pipeline.only_size) and only != (pipeline.width, pipeline.height):
        raise InputError(
            f"The pipeline of {name} makes only one size. Plan with --image-size "
            f"{only[0]}x{only[1]}, or give a checkpoint that was trained at yours."
        )
    if (excess := tokens - _MOST_PROMPT_TOKENS.get(job.model.family, tokens)) > 0:
        raise InputError(
            f"The pipeline of {name} takes no prompt so long. Plan with --prompt-tokens up to "
            f"{job.model.decoder.text_length - excess}."
        )


def nodes_of(job: GenerationJob) -> int:
    return math.ceil(job.cluster.chips / job.cluster.chips_per_node)


def usage_of(job: GenerationJob, *, torchrun: bool) -> str:
    inputs = "CLASS" if job.model.family == "dit" else "PROMPT"
    inputs += " IMAGE" if job.pipeline.starts_from_image else ""
    if not torchrun:
        return f"python {SCRIPT} {inputs}"
    nodes = nodes_of(job)
    meet = f"--nnodes {nodes} --rdzv-backend c10d --rdzv-endpoint HOST:29500"
    place = f"{meet if nodes > 1 else '--standalone'} --nproc-per-node {job.cluster.chips // nodes}"
    return f"torchrun {place} {SCRIPT} {inputs}"


def call_and_save(job: GenerationJob, saves: str) -> Iterator[str]:
    """`saves` is the condition under which a rank writes the outputs."""
    pipeline, family = job.pipeline, job.model.family
    keywords: dict[str, object] = {"class_labels": f"[int(sys.argv[1])] * {job.batch}"}
    if family != "dit":
        keywords = {"prompt": f"[sys.argv[1]] * {job.batch}"}
        if pipeline.starts_from_image:
            keywords["image"] = "diffusers.utils.load_image(sys.argv[2])"
        keywords |= {"width": pipeline.width, "height": pipeline.height}
    if pipeline.frames_per_s:
        keywords["num_frames"] = pipeline.frames
    keywords["num_inference_steps"] = pipeline.steps
    if family in _TRUE_CFG and pipeline.guided:
        keywords |= {"true_cfg_scale": GUIDANCE_SCALE, "negative_prompt": f'[" "] * {job.batch}'}
    elif not (family in _TRUE_CFG or pipeline.guided):
        keywords["guidance_scale"] = 1.0
    if (tokens := prompt_tokens(job)) and (family, tokens) != SD3_DEFAULT:
        keywords["max_sequence_length"] = tokens
    if family == "pixart":
        keywords["use_resolution_binning"] = False
    keywords["generator"] = "torch.Generator().manual_seed(0)"  # every rank draws the same noise
    yield "result = pipe("
    yield from (f"    {name}={value}," for name, value in keywords.items())
    yield from (")", f"if {saves}:")
    if pipeline.frames_per_s:
        yield "    for number, frames in enumerate(result.frames):"
        yield (
            "        diffusers.utils.export_to_video("
            f'frames, f"output-{{number}}.mp4", fps={pipeline.frames_per_s})'
        )
    else:
        yield "    for number, image in enumerate(result.images):"
        yield '        image.save(f"output-{number}.png")'
