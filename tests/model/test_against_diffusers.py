"""Diffusion models, against diffusers and transformers on the meta device."""

import inspect
import json
from dataclasses import replace
from unittest import mock

import diffusers
import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

import podwright
from podwright.model.counts import forward_flops, parameters
from podwright.model.load import load_model
from podwright.model.pipeline import (
    convolution_flops,
    encoder_parameters,
    sized,
    vae_parameters,
)
from podwright.model.read.denoisers import tables
from podwright.model.read.pipelines import pipeline_sources, preset_configs, read_denoiser
from podwright.model.read.vaes import read_vae

ENCODERS = {
    "t5": "T5EncoderModel",
    "umt5": "UMT5EncoderModel",
    "llama": "LlamaModel",
    "clip_text_model": "CLIPTextModel",
    "qwen2_5_vl": "Qwen2_5_VLForConditionalGeneration",
}
VARIANTS = [
    ("flux.1-dev", {"num_attention_heads": 4, "in_channels": 384, "out_channels": 64}),
    ("sd3.5-medium", {"qk_norm": "layer_norm", "dual_attention_layers": [1]}),
    ("pixart-alpha", {"activation_fn": "geglu", "attention_bias": False, "sample_size": 64}),
    ("pixart-sigma", {"norm_elementwise_affine": True}),
    ("dit-xl-2", {"patch_size": 4, "norm_elementwise_affine": True, "num_embeds_ada_norm": 10}),
    ("wan2.1-i2v-14b", {"cross_attn_norm": False, "pos_embed_seq_len": 514}),
    ("hunyuanvideo", {"mlp_ratio": 3.0, "guidance_embeds": False, "num_refiner_layers": 1}),
    ("cogvideox-2b", {"patch_bias": False, "norm_elementwise_affine": False}),
    ("cogvideox1.5-5b", {"ofs_embed_dim": 512, "attention_bias": False}),
    ("mochi-1", {"pooled_projection_dim": 1024}),
]


def built(config):
    """Small samples keep the tables of positions, which are no parameters, quick to make."""
    config = dict(config)
    if config["_class_name"] == "AutoencoderKL":
        stages = len(config["block_out_channels"])
        config["down_block_types"] = ["DownEncoderBlock2D"] * stages
        config["up_block_types"] = ["UpDecoderBlock2D"] * stages
    with torch.device("meta"):
        return getattr(diffusers, config.pop("_class_name"))(**config).to("meta")


def count(module):
    return sum(each.numel() for each in module.parameters())


def flops_of(call):
    with torch.no_grad(), torch.device("meta"), FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops()


def denoise(module, model):
    """One pass, with the inputs that its pipeline makes."""
    pipeline, own, text = model.pipeline, module.config, model.decoder.text_length
    height, width = pipeline.height // pipeline.vae.side, pipeline.width // pipeline.vae.side
    frames, tokens = (pipeline.frames - 1) // pipeline.vae.stride + 1, height * width // 4
    z, one = torch.zeros, torch.ones(1)
    image, clip = z(1, own.in_channels, height, width), z(1, own.in_channels, frames, height, width)
    prompt, mask = z(1, text, 4096), torch.ones(1, text)
    match model.family:
        case "flux":
            ids = {"img_ids": z(tokens, 3), "txt_ids": z(text, 3)}
            guidance = one if own.guidance_embeds else None
            module(z(1, tokens, own.in_channels), prompt, z(1, 768), one, guidance=guidance, **ids)
        case "sd3":
            module(image, prompt, z(1, 2048), one)
        case "qwen-image":
            shapes = [[(1, height // 2, width // 2)]]
            module(z(1, tokens, 64), z(1, text, 3584), timestep=one, img_shapes=shapes)
        case "pixart":
            sizes = {"resolution": z(1, 2), "aspect_ratio": z(1, 1)}
            module(image, prompt, one, added_cond_kwargs=sizes)
        case "dit":
            module(image, one, class_labels=one.long())
        case "wan":
            places = own.pos_embed_seq_len
            features = z(2 if places else 1, 257, own.image_dim) if own.image_dim else None
            module(clip, one, prompt, features)
        case "hunyuan-video":
            module(clip, one, prompt, mask, z(1, 768), one)
        case "cogvideox":
            frames += frames % (own.patch_size_t or 1)
            module(z(1, frames, own.in_channels, height, width), prompt, one, ofs=one)
        case "mochi":
            # It picks the prompt's tokens by their mask, whose values the meta device lacks.
            with (
                torch.fx.experimental._config.patch(meta_nonzero_assume_all_nonzero=True),
                mock.patch("torch.autocast"),
            ):
                module(clip, prompt, one, mask)


def check_denoiser(config, name):
    model, module = read_denoiser(config, name, name), built(config)
    assert parameters(model) == count(module)
    assert forward_flops(model, 1) == pytest.approx(
        flops_of(lambda: denoise(module, model)), rel=0.001
    )


def shallow(name, **changes):
    config = preset_configs(name)["transformer"] | changes | {"num_layers": 2}
    has_single = name.startswith(("flux", "hunyuan"))
    return config | {"num_single_layers": 1} if has_single else config


@pytest.mark.parametrize("name", pipeline_sources())
def test_two_layers_of_each_preset(name):
    check_denoiser(shallow(name), name)


@pytest.mark.slow
@pytest.mark.parametrize("name", pipeline_sources())
def test_each_preset_whole(name):
    check_denoiser(preset_configs(name)["transformer"], name)


@pytest.mark.parametrize(("name", "changes"), VARIANTS)
def test_other_settings(name, changes):
    check_denoiser(shallow(name, **changes), name)


@pytest.mark.parametrize("group", ["denoisers", "vaes"])
def test_the_defaults_are_those_of_diffusers(group):
    for name, table in tables()[group].items():
        theirs = inspect.signature(getattr(diffusers, name).__init__).parameters
        ours = table["defaults"] | dict.fromkeys(table.get("optional", ()))
        shared = {key: theirs[key].default for key in ours if key in theirs}
        assert json.loads(json.dumps(shared)) == {key: ours[key] for key in shared}
        assert ours.keys() - shared.keys() <= {"in_channels", "out_channels"}


@pytest.mark.parametrize(
    ("name", "frames"),
    [
        ("flux.1-dev", 1),
        ("pixart-alpha", 1),
        ("qwen-image", 1),
        ("wan2.1-t2v-1.3b", 17),
        ("wan2.2-ti2v-5b", 17),
        pytest.param("hunyuanvideo", 13, marks=pytest.mark.slow),
        pytest.param("cogvideox-2b", 17, marks=pytest.mark.slow),
        pytest.param("mochi-1", 13, marks=pytest.mark.slow),
    ],
)
def test_each_vae(name, frames):
    config = preset_configs(name)["vae"]
    pipeline, module = sized(load_model(name), "256x256", frames).pipeline, built(config)
    vae = pipeline.vae
    assert vae_parameters(vae) == count(module)
    in_time = [] if vae.name == "AutoencoderKL" else [(frames - 1) // vae.stride + 1]
    side = 256 // vae.side

    def decode():
        module.decode(torch.zeros(1, vae.channels, *in_time, side, side))

    assert convolution_flops(pipeline, "decoder") == pytest.approx(flops_of(decode), rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["flux.1-dev", "wan2.1-i2v-14b", "hunyuanvideo", "cogvideox-2b"])
def test_encoding_and_tiles(name):
    pipeline = sized(load_model(name), "640x480", None if "flux" in name else 9).pipeline
    config = preset_configs(name)["vae"] | ({"sample_size": 256} if "flux" in name else {})
    pipeline, module = replace(pipeline, vae=read_vae(config, name)), built(config)
    in_time = [] if "flux" in name else [9]
    encoded = flops_of(lambda: module.encode(torch.zeros(1, 3, *in_time, 480, 640)))
    assert convolution_flops(pipeline, "encoder") == pytest.approx(encoded, rel=0.01)
    module.enable_tiling()
    module.blend_h = module.blend_v = lambda _, tile, __: tile  # slow, and without a matmul
    tiled = flops_of(lambda: module.decode(torch.zeros(1, 16, *[3][: len(in_time)], 60, 80)))
    assert convolution_flops(pipeline, "decoder", tiled=True) == pytest.approx(tiled, rel=0.01)


@pytest.mark.parametrize("name", ["sd3-medium", "wan2.1-i2v-14b", "hunyuanvideo", "qwen-image"])
def test_each_encoder(name):
    configs = [each for part, each in preset_configs(name).items() if "encoder" in part]
    for config, encoder in zip(configs, load_model(name).pipeline.encoders, strict=True):
        (kind,) = config.get("architectures") or [ENCODERS[config["model_type"]]]
        own = transformers.AutoConfig.for_model(**json.loads(json.dumps(config)))
        with torch.device("meta"):
            assert encoder_parameters(encoder) == count(getattr(transformers, kind)(own))


def test_a_folder_that_diffusers_saved(tmp_path):
    denoiser = built(shallow("wan2.2-t2v-a14b", num_attention_heads=2, ffn_dim=64))
    vae = built({"_class_name": "AutoencoderKLWan", "base_dim": 8})
    own = transformers.UMT5Config(d_model=4096, num_layers=1, vocab_size=100)
    with torch.device("meta"):
        encoder = transformers.UMT5EncoderModel(own)
    parts = {"transformer": denoiser, "transformer_2": denoiser, "vae": vae}
    pipeline = diffusers.WanPipeline(
        tokenizer=None, text_encoder=encoder, scheduler=None, boundary_ratio=0.9, **parts
    )
    pipeline.save_config(tmp_path)
    for part, module in parts.items():
        module.save_config(tmp_path / part)
    own.save_pretrained(tmp_path / "text_encoder")
    found = podwright.describe_model(tmp_path)
    assert (found.parameters, found.active_parameters) == (2 * count(denoiser), count(denoiser))
    assert found.pipeline.parameters == found.parameters + count(vae) + count(encoder)
    assert found.pipeline.steps == 40
    assert not found.notes
    assert podwright.describe_model(tmp_path / "transformer").parameters == count(denoiser)
