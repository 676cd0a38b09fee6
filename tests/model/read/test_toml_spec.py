import re
import tomllib
from pathlib import Path

import pytest

from podwright.base.errors import InputError
from podwright.base.files import packaged_toml
from podwright.model.counts import active_parameters, parameters
from podwright.model.load import load_model
from podwright.model.read.configs import model_types, other_model_types
from podwright.model.read.toml_spec import preset_names, read_spec
from tests.model.samples import LLAMA, MIXTRAL, read, with_junk

SMALL = "layers = 4\nwidth = 512\nheads = 8\nvocabulary = 1000\n"
DENSE = SMALL + "mlp_width = 1408\n"
LATENT = "[latent]\nkv_rank = 64\nplain_dim = 32\nrotary_dim = 16\nvalue_dim = 32\n"
MANUAL = (Path(__file__).parents[3] / "docs/reference/models.md").read_text("utf-8")

# What transformers 5.27.1 builds from each source's config.json: parameters, and active ones.
BUILT = {
    "gpt2": 124_439_808,
    "nano-llama": 853_120,
    "smollm2-135m": 134_515_008,
    "llama-2-7b": 6_738_415_616,
    "llama-2-70b": 68_976_648_192,
    "llama-3-8b": 8_030_261_248,
    "llama-3-70b": 70_553_706_496,
    "llama-3-405b": 405_853_388_800,
    "llama-3.1-8b": 8_030_261_248,
    "llama-3.1-70b": 70_553_706_496,
    "llama-3.1-405b": 405_853_388_800,
    "llama-3.2-1b": 1_235_814_400,
    "llama-3.2-3b": 3_212_749_824,
    "mistral-7b": 7_241_732_096,
    "mixtral-8x7b": (46_702_792_704, 12_879_925_248),
    "mixtral-8x22b": (140_620_634_112, 39_152_031_744),
    "qwen2.5-7b": 7_615_616_512,
    "qwen2.5-72b": 72_706_203_648,
    "qwen3-8b": 8_190_735_360,
    "qwen3-4b": 4_022_468_096,
    "qwen3-32b": 32_762_123_264,
    "qwen3-30b-a3b": (30_532_122_624, 3_353_032_704),
    "qwen3-235b-a22b": (235_093_634_560, 22_190_763_520),
    "gemma-2-9b": 9_241_705_984,
    "gemma-3-27b": 27_009_346_304,
    "gpt-oss-20b": (20_914_757_184, 4_187_440_704),
    "gpt-oss-120b": (116_829_156_672, 5_711_982_912),
    "deepseek-v3": (671_026_404_352, 37_552_282_624),
    "kimi-k2.5": (1_026_408_209_408, 32_861_477_888),
    "kimi-k2": (1_026_408_209_408, 32_861_477_888),
    "bert-base": 109_514_298,
    "nano-bert": 1_371_520,
    "t5-small": 60_506_624,
    "vit-base": 86_567_656,
    "nano-vit": 205_066,
    "resnet-50": 25_557_032,
    # As Marian models, without their tables of sines.
    "transformer-base": 63_082_496,
    "transformer-big": 214_245_376,
    "nano-translator": 1_186_816,
    "mamba2-2.7b": 2_702_599_680,
    "nemotron-nano-12b": 12_310_001_152,
    "nano-lstm": 861_192,  # torch.nn.LSTM's, with the tables and three norms
    "glm-4.5": (352_797_814_784, 33_632_251_904),
}
# The rounded sizes that their authors give.
PUBLISHED = {"gpt3-175b": 175e9, "palm-540b": 540e9, "llama-2-13b": 13e9}


def spec(text):
    return read_spec(tomllib.loads(text), "mine", "mine.toml")


@pytest.mark.parametrize("name", preset_names())
def test_presets_have_their_published_size(name):
    model = load_model(name)
    if name in PUBLISHED:
        assert parameters(model) == pytest.approx(PUBLISHED[name], rel=0.003)
    else:
        expected = BUILT[name] if isinstance(BUILT[name], tuple) else (BUILT[name],) * 2
        assert (parameters(model), active_parameters(model)) == expected


def test_every_preset_is_a_valid_spec_with_a_source():
    for name, table in packaged_toml("podwright.model", "presets.toml").items():
        assert table["source"]
        keys = (
            table.keys()
            - {"family", "notes", "wrapper", "scalars"}
            - ({"mlp_width"} if "-a" in name else set())
        )
        own = {key: table[key] for key in keys}
        assert read_spec(own, name, name).towers == load_model(name).towers


def test_palm_is_parallel_and_multi_query():
    block = load_model("palm-540b").decoder.blocks[0]
    assert block.parallel
    assert block.branches[0].mixer.kv_heads == 1


def test_a_spec_equals_the_same_config():
    grouped = SMALL + "kv_heads = 2\n"
    assert spec(grouped + "mlp_width = 1408\nepsilon = 1e-6").towers == read(LLAMA).towers
    routed = grouped + "rotary_theta = 1e6\n[experts]\ncount = 8\ntop_k = 2\nwidth = 1408"
    assert spec(routed).towers == read(MIXTRAL).towers


def test_a_base_is_overridden_key_by_key():
    model = spec('base = "DeepSeek-V3"\nname = "small"\nlayers = 5\n[experts]\ncount = 64')
    experts = model.mixers[-1]
    assert (model.name, model.family, len(model.decoder.blocks)) == ("small", "custom", 5)
    assert (experts.count, experts.top_k) == (64, 8)


def test_every_nth_layer_is_full():
    blocks = spec(DENSE + "window = 64\nfull_every = 3").decoder.blocks
    assert [block.branches[0].mixer.window for block in blocks] == [64, 64, None, 64]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DENSE + "kv_head = 2", "unknown key 'kv_head'. Did you mean kv_heads"),
        (DENSE + "[experts]\ntopk = 2", "unknown key 'experts.topk'. Did you mean experts.top_k"),
        (DENSE + "[expert]\ncount = 2", "unknown key 'expert'. Did you mean experts"),
        (DENSE + "[experts]\ncount = 2\ntied = true", r"Move it above \[experts\]"),
        (DENSE + "[experts]\ntop_k = 2", "experts.count is missing"),
        (DENSE + "experts = 8", r"Give keys under \[experts\]"),
        (SMALL, "mlp_width is missing"),
        (DENSE + 'norm = "rsm"', "norm is 'rsm'. Did you mean rms"),
        (DENSE + 'positions = "learned"', "context_length is missing"),
        (DENSE + "full_every = 2", "full_every would have no effect"),
        (DENSE + "kv_heads = 2\n" + LATENT, "kv_heads would have no effect"),
        (DENSE + "window = 2\n" + LATENT, "window would have no effect"),
        ('base = "bert-base"\nlayers = 2', r"layers describes a decoder.*under \[config\]"),
        (
            'base = "bert-base"\nconfig.hiden_size = 2',
            "config.hiden_size.*Did you mean hidden_size",
        ),
        ('base = "bert-base"\nposition_tables = false', "positions are not sinusoidal"),
        ('config.model_type = "llama"', "config.model_type is 'llama'.*one of bart"),
        ("config = 3", r"Give keys under \[config\]"),
        (DENSE + "position_tables = false", "position_tables would have no effect"),
        ('base = "llama3-8b"', "Did you mean llama-3-8b"),
    ],
)
def test_faults_are_named(text, message):
    with pytest.raises(InputError, match=message):
        spec(text)


def test_junk_under_any_key_gives_only_input_errors():
    refused = 0
    for name in ("gpt2", "gemma-3-27b", "deepseek-v3", "transformer-base", "nano-vit", "resnet-50"):
        table = packaged_toml("podwright.model", "presets.toml")[name]
        for broken in with_junk(
            {key: table[key] for key in table.keys() - {"family", "notes", "wrapper", "scalars"}}
        ):
            try:
                read_spec(broken, name, name)
            except InputError:
                refused += 1
    assert refused > 500


def test_the_manual_is_complete_and_its_examples_load():
    names = (*preset_names(), *model_types(), *other_model_types())
    assert [name for name in names if f"`{name}`" not in MANUAL] == []
    examples = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
    assert len(examples) >= 2
    assert all(parameters(spec(example)) > 1e9 for example in examples)
