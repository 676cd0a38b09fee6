"""A Python script that generates with a diffusers pipeline."""

from collections.abc import Iterator

from podwright.diffusion.job import GenerationJob, GenerationLayout
from podwright.diffusion.work import multiplied_in
from podwright.frameworks.diffusion.script import (
    SCRIPT,
    Launch,
    call_and_save,
    dtype_of,
    source_of,
    usage_of,
)
from podwright.model.read.denoisers import tables

VERSION = "diffusers 0.44"

# The others call PyTorch's attention themselves.
_CHOOSE_KERNELS = ("flux", "qwen-image", "wan", "hunyuan-video")
_BACKENDS = {"flash3": "_flash_3_hub", "sage": "sage"}


def unsupported(job: GenerationJob, layout: GenerationLayout) -> Iterator[str]:
    pipeline = job.pipeline
    if pipeline.name not in tables()["pipelines"] or pipeline.vae.name not in tables()["vaes"]:
        yield "a class that it does not have"
    if job.attention != "flash" and job.model.family not in _CHOOSE_KERNELS:
        yield f"--attention {job.attention}"
    if job.attention == "flash3" and job.cluster.chip.architecture != "hopper":
        yield "--attention flash3 beyond Hopper, where flash is the best kernel already"
    if layout.tp > 1 and (layout.chips > layout.tp or layout.offload != "none"):
        yield "--tp beside another degree or --offload"
    if layout.ulysses > 1 and layout.ring > 1 and _is_uneven(job, layout):
        yield "--ulysses beside --ring, where they do not divide the tokens"


def launch(job: GenerationJob, layout: GenerationLayout) -> Launch:
    is_split = layout.chips > 1
    saves = 'os.environ.get("RANK", "0") == "0"'
    lines = [*_load(job, is_split=is_split), *_prepare(job, layout), "", *call_and_save(job, saves)]
    closing = ["torch.distributed.destroy_process_group()"] if is_split else []
    return Launch(SCRIPT, usage_of(job, torchrun=is_split), [*lines, *closing])


def _load(job: GenerationJob, *, is_split: bool) -> Iterator[str]:
    pipeline = job.pipeline
    yield from ("import os", "import sys", "", "import diffusers", "import torch")
    yield from ("import torchao.quantization", "") if multiplied_in(job) == "fp8" else ("",)
    yield f"source = {source_of(job)}"
    yield 'device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))'
    if is_split:
        yield from ("torch.cuda.set_device(device)", 'torch.distributed.init_process_group("nccl")')
    own = ""
    if pipeline.vae.is_fp32:
        own = " vae=vae,"
        yield f"vae = diffusers.{pipeline.vae.name}.from_pretrained("
        yield from ('    source, subfolder="vae", torch_dtype=torch.float32', ")")
    yield f"pipe = diffusers.{pipeline.name}.from_pretrained("
    yield from (f"    source,{own} torch_dtype={dtype_of(job)}", ")")


def _prepare(job: GenerationJob, layout: GenerationLayout) -> Iterator[str]:
    if layout.offload == "none" and job.precision != "fp8" and layout.tp == 1:
        yield "pipe.to(device)"
    if each := list(_on_denoiser(job, layout)):
        second = ", pipe.transformer_2" if job.pipeline.denoisers > 1 else ""
        yield f"for denoiser in [pipe.transformer{second}]:"
        yield from (f"    {line}" for line in each)
    if layout.offload == "idle":
        yield "pipe.enable_model_cpu_offload(device=device)"
    elif layout.offload == "parameters":
        yield "pipe.enable_group_offload("
        yield '    device, offload_type="leaf_level", use_stream=True, exclude_modules=["vae"]'
        yield ")"
    elif job.precision == "fp8" or layout.tp > 1:  # only now is it small enough
        yield "pipe.to(device)"
    if layout.tiled_vae:
        yield from ("pipe.vae.enable_tiling()", "pipe.vae.enable_slicing()")


def _on_denoiser(job: GenerationJob, layout: GenerationLayout) -> Iterator[str]:
    if multiplied_in(job) == "fp8":
        yield "narrow = torchao.quantization.Float8DynamicActivationFloat8WeightConfig()"
        yield "torchao.quantization.quantize_(denoiser, narrow)"
    elif job.precision == "fp8":
        yield f"denoiser.enable_layerwise_casting(torch.float8_e4m3fn, {dtype_of(job)})"
    # A ring needs a kernel that also returns each row's sum.
    if backend := _BACKENDS.get(job.attention, "_native_flash" if layout.ring > 1 else None):
        yield f'denoiser.set_attention_backend("{backend}")'
    if layout.tp > 1:
        yield f"split = diffusers.TensorParallelConfig(tp_degree={layout.tp})"
    elif layout.chips > 1:
        degrees = f"ulysses_degree={layout.ulysses}, ring_degree={layout.ring}"
        if _is_uneven(job, layout):
            degrees += f", {'ring' if layout.ring > 1 else 'ulysses'}_anything=True"
        yield f"split = diffusers.ContextParallelConfig({degrees})"
    if layout.chips > 1:
        yield "denoiser.enable_parallelism(config=split)"
    if job.compile:
        yield "denoiser.compile()"


def _is_uneven(job: GenerationJob, layout: GenerationLayout) -> bool:
    """Qwen-Image's prompts have any length."""
    tower, ranks = job.model.decoder, layout.ulysses * layout.ring
    uneven = (tower.length or 0) % ranks or tower.text_length % ranks
    return bool(uneven) or job.model.family == "qwen-image"
