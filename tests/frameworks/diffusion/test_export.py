"""The exports of generation, against diffusers' signatures and xDiT's own parsers."""

import argparse
import ast
import builtins
import importlib.metadata
import shlex
import subprocess
import sys
from unittest import mock

import diffusers
import pytest
import torch

import podwright
from podwright import InputError
from podwright.model.read.pipelines import pipeline_sources, preset_configs


def run(found, text, monkeypatch):
    """With stand-ins that take only the arguments that the real classes do."""
    pipeline = found.best.replica.job.pipeline
    kind, vae = getattr(diffusers, pipeline.name), getattr(diffusers, pipeline.vae.name)
    pipe = mock.create_autospec(kind, instance=True)
    denoiser = getattr(diffusers, preset_configs(found.model)["transformer"]["_class_name"])
    pipe.transformer = pipe.transformer_2 = mock.create_autospec(denoiser, instance=True)
    pipe.vae = mock.create_autospec(vae, instance=True)
    monkeypatch.setattr(kind, "from_pretrained", lambda *_, **__: pipe)
    monkeypatch.setattr(vae, "from_pretrained", mock.Mock())
    monkeypatch.setattr(diffusers.utils, "load_image", mock.Mock())
    monkeypatch.setattr(torch.cuda, "set_device", mock.Mock())
    for name in ("init_process_group", "destroy_process_group"):
        monkeypatch.setattr(torch.distributed, name, mock.Mock())
    monkeypatch.setattr(sys, "argv", ["generate.py", "7", "first.png"])
    exec(text, {})
    return pipe


QUICK = ("flux.1-dev", "wan2.2-i2v-a14b", "dit-xl-2")


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[] if n in QUICK else [pytest.mark.slow]) for n in pipeline_sources()],
)
def test_each_pipeline_takes_its_call(name, monkeypatch):
    found = podwright.plan_serving(name, "1xrtx-4090", steps=7, batch=2, tiled_vae=True)
    pipe = run(found, podwright.export(found).text, monkeypatch)
    assert pipe.call_args.kwargs["num_inference_steps"] == 7
    assert pipe.call_args.kwargs.get("num_frames", 1) == found.frames
    assert pipe.vae.enable_tiling.called
    placed = {"none": pipe.to, "idle": pipe.enable_model_cpu_offload}
    assert placed.get(found.best.layout.offload, pipe.enable_group_offload).called


@pytest.mark.parametrize(
    ("name", "on", "options", "config"),
    [
        ("flux.1-dev", "4xh100", {"ulysses": 2, "ring": 2, "compile": True}, "ContextParallel"),
        ("qwen-image", "2xh100", {"ulysses": 2, "attention": "flash3"}, "ContextParallel"),
        ("flux.1-dev", "2xa100", {"tp": 2, "guidance": "cfg"}, "TensorParallel"),
    ],
)
def test_splits_and_kernels(name, on, options, config, monkeypatch):
    found = podwright.plan_serving(name, on, stack="diffusers", **options)
    denoiser = run(found, podwright.export(found).text, monkeypatch).transformer
    split = denoiser.enable_parallelism.call_args.kwargs["config"]
    assert type(split).__name__ == f"{config}Config"
    for degree in options.keys() & {"ulysses", "ring", "tp"}:
        assert getattr(split, f"{degree}_degree") == options[degree]
    for (backend,), _ in denoiser.set_attention_backend.call_args_list:
        diffusers.AttentionBackendName(backend)
    assert denoiser.compile.called == ("compile" in options)


def test_weights_are_stored_in_8_bits_where_they_cannot_be_multiplied_so(monkeypatch):
    found = podwright.plan_serving("flux.1-dev", "1xrtx-3090", precision="fp8")
    denoiser = run(found, podwright.export(found).text, monkeypatch).transformer
    denoiser.enable_layerwise_casting.assert_called_once_with(torch.float8_e4m3fn, torch.bfloat16)


def xdit_source(file):
    """xfuser needs a GPU to import, so its functions are taken from its source."""
    try:
        return importlib.metadata.distribution("xfuser").locate_file(f"xfuser/{file}")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("needs xfuser: pip install --no-deps xfuser==0.7.0")


def xdit_parser(function):
    tree = ast.parse(xdit_source("config/args.py").read_text())
    (found,) = (n for n in ast.walk(tree) if getattr(n, "name", None) == function)
    found.decorator_list = []

    class Anything(dict):
        def __missing__(self, name):
            return getattr(builtins, name, str)

    scope = Anything(argparse=argparse, xFuserArgs=mock.Mock())
    exec(ast.unparse(found), scope)
    return scope[function](argparse.ArgumentParser(allow_abbrev=False))


def command_of(text):
    echo = 'xdit() { printf "%s\\0" "$@"; }\n'
    done = subprocess.run(["bash", "-c", echo + text, "-", "a cat", "a.png"], capture_output=True)
    return done.stdout.decode().split("\0")[:-1]


RUNNER = [
    ("wan2.1-t2v-14b", "8xh100", {"ulysses": 4, "ring": 2, "shard_weights": True}),
    ("wan2.2-i2v-a14b", "4xh200", {"cfg_parallel": 2, "ulysses": 2, "attention": "flash3"}),
    ("wan2.2-ti2v-5b", "2xrtx-4090", {"ulysses": 2, "precision": "fp8", "attention": "sage"}),
    ("hunyuanvideo", "2xb200", {"ring": 2, "compile": True}),
    ("flux.1-dev", "1xrtx-4090", {"batch": 2}),
    ("qwen-image", "2xh100", {"guidance": "none"}),
    ("sd3.5-large", "2xh100", {"offload": "idle"}),
]


def test_the_command_hands_xdit_the_layout():
    name, on, options = RUNNER[0]
    words = command_of(podwright.export(podwright.plan_serving(name, on, **options)).text)
    flags = dict(zip(words[::2], words[1::2], strict=True))
    degrees = (flags[f"--{each}_degree"] for each in ("ulysses", "ring", "fully_shard"))
    assert (*degrees, flags["--prompt"]) == ("4", "2", "8", "a cat")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "on", "options"), RUNNER)
def test_xdits_runner_takes_the_command(name, on, options):
    parser, found = xdit_parser("add_runner_args"), podwright.plan_serving(name, on, **options)
    parsed, layout = (
        parser.parse_args(command_of(podwright.export(found, "xdit").text)),
        found.best.layout,
    )
    assert (
        parsed.ulysses_degree * parsed.ring_degree * (1 + parsed.use_cfg_parallel) == layout.chips
    )
    assert parsed.prompt == ["a cat"] * found.batch
    models = "".join(p.read_text() for p in xdit_source("model_executor/models").rglob("*.py"))
    assert f'@register_model("{parsed.model}")' in models
    kernels = "".join(p.read_text() for p in xdit_source("core").rglob("*.py"))
    assert f"    {parsed.attention_backend.upper()} = " in kernels


@pytest.mark.slow
@pytest.mark.parametrize("name", ["flux.1-schnell", "sd3-medium", "pixart-sigma", "cogvideox-5b"])
def test_xdits_library_takes_the_script(name):
    parser, found = xdit_parser("add_cli_args"), podwright.plan_serving(name, "4xh100", ring=2)
    text = podwright.export(found, "xdit").text
    parsed = parser.parse_args(["--model", name, *shlex.split(text.split('"""')[1])])
    assert (parsed.ring_degree, parsed.width) == (2, found.width_pixels)
    wrapper = f"xFuser{found.best.replica.job.pipeline.name}"
    sources = (p.read_text() for p in xdit_source("model_executor/pipelines").glob("*.py"))
    tree = ast.parse(next(each for each in sources if f"class {wrapper}(" in each))
    (call,) = (n for n in ast.walk(tree) if getattr(n, "name", None) == "__call__")
    (ours,) = (
        n for n in ast.walk(ast.parse(text)) if getattr(getattr(n, "func", 0), "id", 0) == "pipe"
    )
    assert {each.arg for each in ours.keywords} <= {each.arg for each in call.args.args}


@pytest.mark.parametrize(
    ("name", "on", "options", "to", "message"),
    [
        ("cogvideox-5b", "2xh100", {"cfg_parallel": 2}, "diffusers", "cannot express"),
        ("mochi-1", "1xh100", {}, "xdit", "cannot express"),
        ("flux.1-dev", "1xtpu-v6e", {}, None, "The plan is for maxdiffusion"),
        ("flux.1-dev", "1xtpu-v6e", {}, "xdit", "NVIDIA's and AMD's"),
        ("flux.1-dev", "1xh100", {}, "vllm", "this is a plan for images or video"),
        ("gpt2", "1xh100", {}, "xdit", "takes a plan for images or video"),
    ],
)
def test_what_cannot_be_written(name, on, options, to, message):
    with pytest.raises(InputError, match=message):
        podwright.export(podwright.plan_serving(name, on, **options), to)


@pytest.mark.parametrize(
    ("model", "options", "cure"),
    [
        ("dit-xl-2", {"image_size": 512}, "--image-size 256x256"),
        ("cogvideox-5b-i2v", {"image_size": "1280x720"}, "--image-size 720x480"),
        ("flux.1-dev", {"prompt_tokens": 513}, "up to 512"),
        ("sd3-medium", {"prompt_tokens": 600}, "up to 589"),
    ],
)
def test_no_script_asks_what_its_pipeline_refuses(model, options, cure):
    with pytest.raises(InputError, match=cure):
        podwright.export(podwright.plan_serving(model, "1xh100", **options))
