"""Every family, with random shapes and options, against the model that transformers builds."""

import json
import random

import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from podwright.base.errors import InputError
from podwright.base.records import from_data, to_data
from podwright.model.counts import active_parameters, forward_flops, kv_bytes_per_token, parameters
from podwright.model.layers import layer_operations
from podwright.model.operations import AttentionCore, Pass, Sharding
from podwright.model.read.configs import read_config
from podwright.model.spec import Experts, ModelSpec
from tests.model import oracle

BUILT = sorted(oracle.DRAWN - oracle.ONLY_WRAPPED - oracle.RECURRENT)
DECODERS = [name for name in BUILT if name not in oracle.WRAPPED]
# Two are tested otherwise. The others keep no cache, or do not run alone at drawn sizes.
NO_PLAIN_CACHE = (
    "gemma4_unified_text",
    "deepseek_v4",
    "openai-gpt",
    "glm4v_text",
    "glm4v_moe_text",
    "longcat_flash",
)
TOKENS = 13
# Defaults can clash with drawn sizes: transformers builds such a model, and cannot run it.
UNRUNNABLE = (
    "is not a multiple of",
    "exceeds",
    "top_k_experts is",
    "num_experts_per_tok is",
    "rotary_dim is",
    "per_layer_input is 0",
)
# No checkpoint has these settings, and they are refused.
UNRUNNABLE += (
    "attention_bias is True",
    "use_bias is True",
    "projectors_bias",
    "n_shared_experts is",
)


def draws(model_type, count, *, leave_out=0.0, device="meta"):
    """`count` valid configs, each with transformers' model and ours."""
    rng = random.Random(f"{model_type} {device}")
    for _ in range(20 * count):
        config = oracle.random_config(model_type, rng, leave_out)
        untied = False if model_type == "mistral3" else None  # as its language model is unasked
        if (tied := config.get("text_config", {}).get("tie_word_embeddings", untied)) is not None:
            # With weights to load, transformers keeps a head that the language model has.
            config.setdefault("tie_word_embeddings", tied)
        if model_type == "step3p5" and "num_local_experts" in config:
            # transformers overwrites that spelling, so we refuse it
            config["n_routed_experts"] = config.pop("num_local_experts")
        if model_type == "minimax":  # whose window is refused
            config.pop("sliding_window", None)
        theirs = oracle.build(config, device)
        if theirs is None:
            continue
        try:
            ours = read_config(config, "drawn", "drawn")
        except InputError as error:
            if any(fault in str(error) for fault in UNRUNNABLE):
                continue
            raise
        yield config, theirs, ours
        count -= 1
        if not count:
            return
    pytest.fail(f"too few valid draws of {model_type}")


def cores(model, block):
    run = Pass(sequences=1, query_len=TOKENS, context_len=TOKENS)
    operations = layer_operations(block, model.decoder.width, run, Sharding())
    return [op for op in operations if isinstance(op, AttentionCore)]


@pytest.mark.parametrize("count", [4, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize("model_type", BUILT)
def test_parameters_are_exact(model_type, count):
    for config, theirs, ours in draws(model_type, count, leave_out=0.25):
        assert (parameters(ours), active_parameters(ours)) == oracle.text_counts(theirs), config
        epsilons = {getattr(m, "eps", getattr(m, "variance_epsilon", 0)) for m in theirs.modules()}
        norm = ours.decoder.head.norm
        assert norm is None or not norm.weight or norm.epsilon in epsilons, config
        saved = json.loads(theirs.config.to_json_string())
        resaved = read_config(saved, "saved", "saved")
        assert resaved.towers == ours.towers, config
        assert from_data(ModelSpec, to_data(ours), "plan") == ours


@pytest.mark.parametrize("count", [2, pytest.param(25, marks=pytest.mark.slow)])
@pytest.mark.parametrize("model_type", [name for name in DECODERS if name not in NO_PLAIN_CACHE])
def test_cache_and_masks_match_a_real_forward_pass(model_type, count):
    ran = 0
    for config, theirs, ours in draws(model_type, 5 * count, device="cpu"):
        tokens = torch.arange(3, 3 + TOKENS)[None]
        try:
            with torch.no_grad():
                cache = theirs(tokens[:, :1], use_cache=True).past_key_values
                maps = theirs(tokens, output_attentions=True, use_cache=False).attentions
        except Exception:  # some mixes of options build and do not run
            continue
        held = [
            (each.keys, each.values)
            for each in cache.layers
            if getattr(each, "keys", None) is not None
        ]
        assert (kv_bytes_per_token(ours) or 0) == sum(
            2 * (k.numel() + v.numel()) for k, v in held
        ), config
        attending = filter(None, (cores(ours, block) for block in ours.decoder.blocks))
        pairs = [each[-1].keys_per_query * TOKENS for each in attending]
        # A weight can underflow to zero. MiniMax gives its states among the maps.
        seen = [
            int((each[0, 0] > 0).sum())
            for each in maps or ()
            if each.shape[-2:] == (TOKENS, TOKENS)
        ]
        # Where keys are chosen in pools, a query also sees its own unfinished pool.
        unfinished = TOKENS * (config.get("index_kpool", 1) - 1) / 2
        assert pairs == pytest.approx(seen, abs=1 + unfinished), config
        ran += 1
        if ran == count:
            break
    assert ran == count


def test_a_window_on_minimaxs_full_layers_is_refused():
    config, _, ours = next(draws("minimax", 1))
    assert read_config(config | {"sliding_window": None}, "drawn", "drawn") == ours
    with pytest.raises(InputError, match="sliding_window is 7"):
        read_config(config | {"sliding_window": 7}, "drawn", "drawn")


def test_deepseek_v4_attends_to_a_window_and_to_pooled_keys():
    tokens = 260
    for config, theirs, ours in draws("deepseek_v4", 3, device="cpu"):
        with torch.no_grad():
            ids = torch.arange(tokens)[None] % 40 + 3
            maps = theirs(ids, output_attentions=True, use_cache=False).attentions
        last = Pass(sequences=1, query_len=1, context_len=tokens)
        for block, seen in zip(ours.decoder.blocks, maps, strict=True):
            operations = layer_operations(block, ours.decoder.width, last, Sharding())
            *_, core = (op for op in operations if isinstance(op, AttentionCore))
            assert int(core.keys_per_query) == (seen[0, 0, -1] > 0).sum(), config
            pooled = seen.shape[-1] - tokens
            assert 0 <= pooled - int(core.pooled_per_token * tokens / core.key_dim) <= 1, config


@pytest.mark.parametrize(
    "model_type",
    [
        "llama",
        "gpt2",
        "opt",
        "phi",
        "qwen2_moe",
        "gpt_oss",
        "deepseek_v32",
        "gemma4_text",
        "afmoe",
        "mimo_v2_flash",
        "laguna",
        "minimax_m3_vl_text",
        "hunyuan_v1_moe",
    ],
)
def test_forward_flops_match_torch(model_type):
    for config, theirs, ours in draws(model_type, 2, device="cpu"):
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            theirs(torch.arange(3, 3 + TOKENS)[None], use_cache=False)
        rotary_tables = sum(
            sum(counts.values())
            for module, counts in counter.get_flop_counts().items()
            if module.endswith("rotary_emb")
        )
        # Eager attention multiplies out the whole square, and masks it afterwards.
        masked = sum(
            core.flops * (TOKENS / core.keys_per_query - 1)
            for block in ours.decoder.blocks
            for core in cores(ours, block)
        )
        expected = counter.get_total_flops() - rotary_tables
        assert forward_flops(ours, TOKENS) + masked == pytest.approx(expected, rel=1e-9), config


@pytest.mark.parametrize("model_type", sorted({*DECODERS, *oracle.ONLY_WRAPPED}))
def test_defaults_are_those_of_the_config_class(model_type):
    needed = oracle.NEEDED.get(model_type, {})
    theirs = oracle.config_class(model_type)(**needed)
    stated = json.loads(theirs.to_json_string(use_diff=False))
    sparse = {"model_type": model_type, **needed}
    wrapped = read_config({"model_type": "llava", "text_config": sparse}, "", "")
    assert wrapped.decoder.blocks == read_config(stated, "", "").decoder.blocks

    shape = {key: stated[key] for key in oracle.SHAPE_KEYS if key in stated}
    ours, whole = read_config(sparse | shape, "", ""), read_config(stated, "", "")
    assert (ours.towers, ours.context_length) == (whole.towers, whole.context_length)


@pytest.mark.parametrize("model_type", ["llama", "gpt2", "opt", "phi", "mixtral"])
def test_a_sequence_classifier_counts_its_own_head(model_type):
    config, _, _ = next(draws(model_type, 1))
    config |= {"id2label": {"0": "a", "1": "b", "2": "c"}}
    theirs = oracle.build(config, auto_class=transformers.AutoModelForSequenceClassification)
    ours = read_config(config | {"architectures": [type(theirs).__name__]}, "", "")
    assert parameters(ours) == oracle.text_counts(theirs)[0]


@pytest.mark.parametrize(
    "model_type",
    [
        *("mixtral", "minimax_m2", "gpt_oss", "qwen2_moe", "qwen3_moe"),
        *("deepseek_v3", "glm4_moe"),
        pytest.param("qwen3_vl_moe", marks=pytest.mark.slow),  # it builds a whole vision tower
    ],
)
def test_routing_weights_add_up_to_one_only_where_the_spec_says(model_type):
    checked = 0
    for config, theirs, ours in draws(model_type, 4, device="cpu"):
        routed = [mixer for mixer in ours.mixers if isinstance(mixer, Experts)]
        if not routed:
            continue
        text, sums = theirs.config.get_text_config(), []
        assert routed[0].balance_coefficient == getattr(text, "router_aux_loss_coef", 0), config
        mlp = next(m for m in theirs.modules() if hasattr(m, "experts"))
        mlp.experts.register_forward_pre_hook(lambda _, x, to=sums: to.append(x[2].sum(-1)))
        mlp(torch.linspace(-1, 1, 3 * text.hidden_size).sin().view(1, 3, -1))
        whole = getattr(text, "routed_scaling_factor", 1.0)
        adds_up = sums[0].tolist() == pytest.approx([whole] * 3)
        assert adds_up == routed[0].renormalizes, config
        checked += 1
    assert checked


def test_qwen_without_experts_is_dense():
    config = oracle.random_config("qwen2_moe", random.Random(0)) | {"num_experts": 0}
    ours = read_config(config, "", "")
    assert not any(isinstance(mixer, Experts) for mixer in ours.mixers)
    assert parameters(ours) == oracle.text_counts(oracle.build(config))[0]
