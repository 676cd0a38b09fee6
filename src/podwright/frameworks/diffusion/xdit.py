"""xDiT's own command for the models of its runner, and a script for the pipelines it wraps."""

from collections.abc import Iterator

from podwright.diffusion.job import GenerationJob, GenerationLayout
from podwright.frameworks.diffusion.script import (
    GUIDANCE_SCALE,
    SCRIPT,
    SD3_DEFAULT,
    Launch,
    call_and_save,
    dtype_of,
    nodes_of,
    prompt_tokens,
    source_of,
    usage_of,
)
from podwright.profile.diffusion import find_diffusion_stack

VERSION = "xDiT (xfuser 0.7.0)"

# Where the runner knows a pipeline by another name, or has several tasks for it.
_RUNNER_NAMES = {"hunyuanvideo-community/HunyuanVideo": "tencent/HunyuanVideo"}
_TASKS = {"Wan-AI/Wan2.2-TI2V-5B-Diffusers": "t2v"}
_OFFLOADS = {"idle": "--enable_model_cpu_offload", "parameters": "--enable_group_cpu_offload"}
_DISTILLED = ("flux", "hunyuan-video")


def unsupported(job: GenerationJob, layout: GenerationLayout) -> Iterator[str]:
    runs = _has_runner(job)
    if not runs and job.pipeline.name not in find_diffusion_stack("xdit").splits:
        yield "any pipeline"
    if job.precision == "fp8" and not (runs and job.cluster.chip.fp8_tflops):
        yield "--precision fp8"
    if runs and job.precision in ("fp16", "fp32"):
        yield f"--precision {job.precision}"
    if job.pipeline.guided and job.model.family in _DISTILLED:
        yield "--guidance cfg"
    if not runs and job.model.family == "sd3" and prompt_tokens(job) != SD3_DEFAULT[1]:
        yield "--prompt-tokens"
    if layout.offload == "parameters" and not runs:
        yield "--offload parameters"


def launch(job: GenerationJob, layout: GenerationLayout) -> Launch:
    return _command(job, layout) if _has_runner(job) else _script(job, layout)


def _has_runner(job: GenerationJob) -> bool:
    return job.pipeline.source in find_diffusion_stack("xdit").splits


def _shared_flags(job: GenerationJob, layout: GenerationLayout) -> Iterator[str]:
    """Its own default is the best kernel that is installed, so the one that was priced is named."""
    pipeline, chip = job.pipeline, job.cluster.chip
    yield from (f"--width {pipeline.width}", f"--height {pipeline.height}")
    if pipeline.frames_per_s:
        yield f"--num_frames {pipeline.frames}"
    yield f"--num_inference_steps {pipeline.steps}"
    if tokens := prompt_tokens(job):
        yield f"--max_sequence_length {tokens}"
    yield from (f"--ulysses_degree {layout.ulysses}", f"--ring_degree {layout.ring}")
    if layout.cfg_parallel > 1:
        yield "--use_cfg_parallel"
    if chip.vendor == "NVIDIA":
        is_newer = chip.architecture.startswith(("blackwell", "rubin"))
        kernel = "cudnn" if is_newer else "flash_3" if job.attention == "flash3" else "sdpa_flash"
        yield f"--attention_backend {'sage' if job.attention == 'sage' else kernel}"
    if job.compile:
        yield "--use_torch_compile"


def _command(job: GenerationJob, layout: GenerationLayout) -> Launch:
    pipeline, nodes, source = job.pipeline, nodes_of(job), job.pipeline.source or ""
    flags = [f"--model {_RUNNER_NAMES.get(source, source)}"]
    if nodes > 1:
        flags.append(f"--nnodes {nodes} --nproc_per_node {job.cluster.chips // nodes}")
        flags.append('--node_rank "${NODE_RANK:?}" --master_addr "${MASTER_ADDR:?}"')
    flags += [f"--task {_TASKS[source]}"] if source in _TASKS else []
    flags += _shared_flags(job, layout)
    if job.model.family not in _DISTILLED:
        scale = GUIDANCE_SCALE if pipeline.guided else 1.0
        flags.append(f"--guidance_scale {scale}")
        flags += [f"--guidance_scale_2 {scale}"] if pipeline.denoisers > 1 else []
    if layout.shard_weights:
        flags.append(f"--fully_shard_degree {layout.chips}")
    flags += [_OFFLOADS[layout.offload]] if layout.offload != "none" else []
    flags += ["--enable_tiling --enable_slicing"] if layout.tiled_vae else []
    flags += ["--use_fp8_gemms"] if job.precision == "fp8" else []
    flags += [f"--batch_size {job.batch}"] if job.batch > 1 else []
    flags += ['--input_images "${2:?give the first image}"'] if pipeline.starts_from_image else []
    prompts = " ".join(['"${1:?give a prompt}"', *['"$1"'] * (job.batch - 1)])
    usage = f"bash generate.sh PROMPT{' IMAGE' if pipeline.starts_from_image else ''}"
    command = " \\\n    ".join(["xdit", *flags, f"--prompt {prompts}"])
    return Launch("generate.sh", usage, ["set -euo pipefail", "", command])


def _script(job: GenerationJob, layout: GenerationLayout) -> Launch:
    place = "pipe.to(device)"
    if layout.offload == "idle":
        place = "pipe.enable_model_cpu_offload(device=device)"
    lines = [
        *("import os", "import sys", "", "import diffusers", "import torch", "import xfuser"),
        "from xfuser.config import FlexibleArgumentParser",
        "from xfuser.core.distributed import get_runtime_state, is_dp_last_group",
        "",
        f"source = {source_of(job)}",
        'flags = """',
        *(f"    {each}" for each in _shared_flags(job, layout)),
        '""".split()',
        "parser = xfuser.xFuserArgs.add_cli_args(FlexibleArgumentParser())",
        'parsed = parser.parse_args(["--model", source, *flags])',
        "engine, inputs = xfuser.xFuserArgs.from_cli_args(parsed).create_config()",
        f"engine.runtime_config.dtype = {dtype_of(job)}",
        'device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))',
        f"pipe = xfuser.xFuser{job.pipeline.name}.from_pretrained(",
        *(f"    source, engine_config=engine, torch_dtype={dtype_of(job)}", ")", place),
        *(("pipe.vae.enable_tiling()", "pipe.vae.enable_slicing()") if layout.tiled_vae else ()),
        "",
        *call_and_save(job, "is_dp_last_group()"),
        "get_runtime_state().destroy_distributed_env()",
    ]
    return Launch(SCRIPT, usage_of(job, torchrun=True), lines)
