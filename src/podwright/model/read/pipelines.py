"""A diffusers pipeline: a preset, a folder of configs, or a denoiser with a preset around it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from podwright.base.errors import InputError, quoted
from podwright.base.files import read_json
from podwright.model.counts import parameters
from podwright.model.pipeline import encoder_model, sized, token_side
from podwright.model.read.configs import read_config
from podwright.model.read.denoisers import class_settings, denoiser_of, tables
from podwright.model.read.encoders import two_way_blocks
from podwright.model.read.families import family_settings
from podwright.model.read.mixers import norm
from podwright.model.read.vaes import read_vae
from podwright.model.read.vision import patch_tower
from podwright.model.spec import Dense, Embedding, Encoder, Head, ModelSpec, Pipeline, Tower

INDEX = "model_index.json"

Config = Mapping[str, Any]

_ENCODERS = ("text_encoder", "text_encoder_2", "text_encoder_3", "image_encoder")


def pipeline_sources() -> dict[str, str]:
    """Each preset, with the hub id of its pipeline."""
    return {name: table["source"] for name, table in tables()["presets"].items()}


@cache
def read_pipeline_preset(name: str) -> ModelSpec:
    preset = _preset(name)
    return _model(name, preset, preset_configs(name), name)


def preset_configs(name: str) -> dict[str, Config]:
    """The config.json of each of its parts, by the part's folder."""
    preset = _preset(name)
    named = {
        part: tables()["parts"][preset[part]] for part in ("vae", *_ENCODERS) if part in preset
    }
    return {"transformer": preset["transformer"], **named}


def read_denoiser(config: Config, name: str, origin: str) -> ModelSpec:
    nearest = _nearest_preset(config, name, origin)
    preset = _preset(nearest) | {"assumed": nearest, "source": None}
    model = _model(name, preset, preset_configs(nearest) | {"transformer": config}, origin)
    note = (
        f"The file describes a denoiser alone, so the rest of the pipeline is {nearest}'s. "
        "A pipeline's folder gives its own."
    )
    return replace(model, notes=(note, *model.notes))


def read_pipeline(folder: Path, name: str, source: str, has: Callable[[str], bool]) -> ModelSpec:
    """`has` says whether a file is in `folder`, and may fetch it."""
    index = read_json(folder / INDEX)
    kind = index.get("_class_name")
    if not isinstance(kind, str) or kind not in tables()["pipelines"]:
        raise InputError(
            f"{source}: the pipeline {quoted(kind)} is not supported. Give one of "
            f"{', '.join(tables()['pipelines'])}."
        )

    def is_listed(part: str) -> bool:
        return isinstance(index.get(part), list) and any(index[part])

    parts = [
        part for part in ("transformer", "transformer_2", "vae", *_ENCODERS) if is_listed(part)
    ]
    files = {part: f"{part}/config.json" for part in parts}
    configs = {part: read_json(folder / file) for part, file in files.items() if has(file)}
    if "transformer" not in configs:
        raise InputError(f"{source} has no transformer/config.json. Give a whole pipeline.")
    denoisers = 1 + is_listed("transformer_2")
    nearest = _nearest_preset(configs["transformer"], name, source, (kind, denoisers))
    usual = preset_configs(nearest)
    lacking = [part for part in usual if part not in configs and part in ("vae", *parts)]
    preset = _preset(nearest) | {"pipeline": kind, "denoisers": denoisers, "source": source}
    model = _model(name, preset, {part: usual[part] for part in lacking} | configs, source)
    if "transformer_2" in configs:
        second = denoiser_of(*class_settings(configs["transformer_2"], "denoisers", source))
        if second.tower.blocks != model.decoder.blocks:
            raise InputError(
                f"{source}: its two denoisers differ in shape, which is not supported."
            )
    notes = [f"{part}/config.json is missing, so {nearest}'s stands in." for part in lacking]
    return replace(model, notes=(*notes, *model.notes))


def _preset(name: str) -> dict[str, Any]:
    own: dict[str, Any] = tables()["presets"][name]
    base = _preset(own["base"]) if "base" in own else {"transformer": {}}
    return base | own | {"transformer": base["transformer"] | own.get("transformer", {})}


def _nearest_preset(
    config: Config, name: str, origin: str, pipeline: tuple[str, int] | None = None
) -> str:
    """Of its class, the one whose denoiser differs in the fewest keys. Names only break a tie."""
    kind, s = class_settings(config, "denoisers", origin)

    def distance(other: str) -> tuple[bool, int, bool]:
        preset = _preset(other)
        theirs = replace(s, content=preset["transformer"])
        # These tell which VAE it needs, and whether it starts from an image.
        weights = dict.fromkeys(s.keys, 1) | {"in_channels": 100, "image_dim": 100}
        differs = sum(weights[key] for key in s.keys if s.value(key) != theirs.value(key))
        is_other = pipeline not in (None, (preset["pipeline"], preset.get("denoisers", 1)))
        return is_other, differs, other not in name.lower()

    kin = (n for n in pipeline_sources() if _preset(n)["transformer"]["_class_name"] == kind)
    return min(kin, key=distance)


def _model(name: str, preset: Config, configs: Mapping[str, Config], origin: str) -> ModelSpec:
    def place(part: str) -> str:
        return origin if preset.get("assumed") else f"{origin}/{part}"

    kind, s = class_settings(configs["transformer"], "denoisers", place("transformer"))
    denoiser, vae = denoiser_of(kind, s), read_vae(configs["vae"], place("vae"))
    runs = tables()["pipelines"][preset["pipeline"]]
    family = tables()["denoisers"][kind]["family"]
    if runs["family"] != family:
        raise s.error(f"a {kind} is no denoiser of a {preset['pipeline']}. Give its own.")
    if denoiser.channels != vae.channels:
        raise s.error(
            f"it gives latents of {denoiser.channels} channels, and the VAE takes {vae.channels}. "
            "Give the folder of a whole pipeline."
        )
    text = denoiser.text or preset.get("text_tokens", 0)
    prompt = text + preset.get("prompt_offset", 0)
    side = denoiser.latents and denoiser.latents * vae.side
    width, height = (side, side) if side else preset["size"]
    pipeline = Pipeline(
        name=preset["pipeline"],
        encoders=tuple(_encoder(configs[p], prompt, place(p)) for p in _ENCODERS if p in configs),
        vae=vae,
        patch=denoiser.patch,
        width=width,
        height=height,
        frames=preset.get("frames", 1),
        frames_per_s=preset.get("frames_per_s"),
        steps=preset["steps"],
        guided=preset.get("guided", True),
        batches_guidance=runs.get("batches_guidance", False),
        starts_from_image=runs.get("starts_from_image", False),
        denoisers=preset.get("denoisers", 1),
        makers_keep_fp32=preset.get("makers_keep_fp32", False),
        makers_modulate_tokens=preset.get("makers_modulate_tokens", False),
        source=preset["source"],
        assumed=preset.get("assumed"),
    )
    if min(width, height) < token_side(pipeline):
        raise s.error(f"its patches are larger than its images of {width}x{height}. Check it.")
    most_side = denoiser.most_patches and denoiser.most_patches * token_side(pipeline)
    only = denoiser.only_latents
    only_size = (only[0] * vae.side, only[1] * vae.side) if only else None
    quantized = "The checkpoint's quantization is not read: give --precision."
    model = ModelSpec(
        name=name,
        family=family,
        declared_kind="diffusion model",
        towers=(replace(denoiser.tower, text_length=text),),
        pipeline=replace(pipeline, most_side=most_side, only_size=only_size),
        notes=(quantized,) if s.content.get("quantization_config") else (),
    )
    return sized(model, frames=pipeline.frames)


def _encoder(config: Config, prompt: int, origin: str) -> Encoder:
    kind, classes = config.get("model_type"), str(config.get("architectures"))
    if kind in ("clip_text_model", "clip_vision_model"):
        return _clip(config, kind, origin, projects="WithProjection" in classes)
    is_t5 = kind in ("t5", "mt5", "umt5")
    as_encoder = {"model_type": "t5", "architectures": ["T5EncoderModel"]} if is_t5 else {}
    whole = read_config({**config, **as_encoder}, str(kind), origin)
    tower = replace(whole.decoder, length=max(prompt, 1))
    if kind == "umt5":  # each layer has a table of distances, as T5's first has
        tower = replace(tower, blocks=tower.blocks[:1] * len(tower.blocks))
    encoder = Encoder(
        name=str(kind), tower=replace(tower, head=Head(vocabulary=0, norm=tower.head.norm))
    )
    if whole.vision is None:
        return encoder
    # A vision-language model is loaded whole, with its vision tower and its head.
    loaded = parameters(replace(whole, towers=(whole.vision, tower), images=1))
    return replace(encoder, idle_parameters=loaded - parameters(encoder_model(encoder)))


def _clip(config: Config, kind: str, origin: str, *, projects: bool) -> Encoder:
    s = family_settings(config, kind, origin)
    if kind == "clip_vision_model":
        tower = patch_tower(s)
    else:
        rows = s.size("context_length")
        tower = Tower(
            width=s.size("width"),
            embedding=Embedding(vocabulary=s.size("vocabulary"), learned_positions=rows),
            blocks=two_way_blocks(s),
            head=Head(vocabulary=0, norm=norm(s)),
            length=rows,
        )
    if projects:
        projection = Dense(inputs=tower.width, outputs=s.size("projection_dim"))
        tower = replace(tower, head=replace(tower.head, pool=0, dense=(projection,)))
    reads_image = kind == "clip_vision_model"
    return Encoder(name=kind, tower=tower, reads="image" if reads_image else "start of prompt")
