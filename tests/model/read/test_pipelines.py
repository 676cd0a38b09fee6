"""Pipelines' folders, bare denoisers, and the sizes of their outputs."""

import json
from http.server import BaseHTTPRequestHandler

import pytest

import podwright
from podwright import InputError
from podwright.model.load import load_model
from podwright.model.read.denoisers import tables
from podwright.model.read.pipelines import pipeline_sources, preset_configs
from tests.model.local_hub import local_hub

FLUX = preset_configs("flux.1-schnell")
FILES = {f"{part}/config.json": config for part, config in FLUX.items()} | {
    "model_index.json": {"_class_name": "FluxPipeline", "image_encoder": [None, None]}
    | {part: ["diffusers", "Part"] for part in FLUX}
}


def saved(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder


@pytest.mark.parametrize(
    ("name", "size", "frames", "tokens"),
    [
        ("flux.1-dev", 1024, None, 64 * 64),
        ("wan2.1-t2v-14b", "1280x720", 81, 80 * 45 * 21),
        ("wan2.2-ti2v-5b", "1280*704", 121, 40 * 22 * 31),
        ("cogvideox1.5-5b", "1360 × 768", 81, 85 * 48 * 11),
        ("mochi-1", "848X480", 163, 53 * 30 * 28),
        ("hunyuanvideo", "960x960", 1, 60 * 60),
    ],
)
def test_tokens_follow_from_the_size(name, size, frames, tokens):
    assert podwright.describe_model(name, image_size=size, frames=frames).input_positions == tokens


@pytest.mark.parametrize(
    ("name", "sizes", "message"),
    [
        ("wan2.2-ti2v-5b", {"image_size": "1280x720"}, "Give 1280x704 or 1280x736"),
        ("flux.1-dev", {"image_size": 1000}, "Give 992x992 or 1008x1008"),
        ("flux.1-dev", {"image_size": "0x8"}, "Give 16x16"),
        ("flux.1-dev", {"image_size": "720p"}, "like 1280x720"),
        ("sd3-medium", {"image_size": 4096}, "up to 3072"),
        ("wan2.1-t2v-14b", {"frames": 80}, "Give 77 or 81"),
        ("mochi-1", {"frames": 3}, "Give 1 or 7"),
        ("flux.1-dev", {"frames": 5}, "makes images"),
        ("hunyuanvideo", {"image_size": 8192, "frames": 4097}, "the limit is"),
        ("dit-xl-2", {"prompt_tokens": 5}, "reads no prompt"),
        ("gpt2", {"frames": 5}, "is no diffusion model"),
    ],
)
def test_a_size_that_cannot_be_made(name, sizes, message):
    with pytest.raises(InputError, match=message):
        podwright.describe_model(name, **sizes)


@pytest.mark.parametrize("name", pipeline_sources())
def test_a_bare_denoiser_gets_its_own_preset_around_it(name, tmp_path):
    """Also without its class, as some are saved."""
    config = dict(preset_configs(name)["transformer"])
    table = tables()["denoisers"][config.pop("_class_name")]
    whole = table["defaults"] | config
    model = load_model(saved(tmp_path, {f"{name}.json": whole}) / f"{name}.json")
    assert model.pipeline.assumed == name
    assert model.towers == load_model(name).towers


def test_a_spec_is_saved_and_read_back_whole(tmp_path):
    found = podwright.describe_model("wan2.1-i2v-14b", frames=17)
    found.save(tmp_path / "spec.toml")
    assert load_model(tmp_path / "spec.toml") == found.spec


def test_a_hub_id_gives_what_its_folder_does(tmp_path, monkeypatch):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            found = FILES.get(self.path.split("/", 5)[5])
            body = json.dumps(found).encode()
            self.send_response(200 if found else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", f'"{abs(hash(body))}"')
            self.send_header("Content-Length", str(len(body)))
            if not found:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with local_hub(Hub, tmp_path, monkeypatch):
        found = podwright.describe_model("someone/tuned")
    assert found.pipeline == podwright.describe_model(saved(tmp_path, FILES)).pipeline
    assert found.pipeline == podwright.describe_model("flux.1-schnell").pipeline
    assert found.spec.pipeline.source == "someone/tuned"


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("model_index.json", {"_class_name": "FluxKontextPipeline"}, "is not supported"),
        ("model_index.json", {"_class_name": "WanPipeline"}, "no denoiser of a WanPipeline"),
        ("model_index.json", {"transformer": None}, "no transformer/config.json"),
        ("transformer/config.json", {"_class_name": "UNet2DConditionModel"}, "is not supported"),
        ("transformer/config.json", {"_class_name": "WanModel"}, "ends in -Diffusers"),
        ("transformer/config.json", {"num_layers": "19"}, "num_layers is '19'"),
        ("transformer/config.json", {"num_attention_heads": 10**6}, "num_attention_heads"),
        ("vae/config.json", {"latent_channels": 4}, "16 channels, and the VAE takes 4"),
        ("vae/config.json", {"block_out_channels": []}, "block_out_channels"),
        ("text_encoder_2/config.json", {"model_type": "other"}, "unknown model_type"),
    ],
)
def test_a_folder_that_cannot_be_read(file, changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_model(saved(tmp_path, FILES | {file: FILES[file] | changes}))
