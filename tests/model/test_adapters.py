import json
from dataclasses import replace

import pytest

from podwright import InputError
from podwright.model.adapters import Lora, parse_targets
from podwright.model.counts import trainable_parameters, training_flops
from podwright.model.load import load_model

SMALL = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 6, "vocab_size": 100}
SMALL |= {"intermediate_size": 80, "num_key_value_heads": 2, "pad_token_id": 0}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
LATENT = {"q_lora_rank": 20, "kv_lora_rank": 12, "num_key_value_heads": 6, "n_group": 1}
LATENT |= {"n_routed_experts": 4, "topk_group": 1, "first_k_dense_replace": 1}
SCANS = {"num_hidden_layers": 4, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
FAMILIES = {
    "llama": SMALL,
    "phi3": SMALL,
    "gpt2": {"n_embd": 48, "n_layer": 2, "n_head": 6, "vocab_size": 100},
    "falcon": {key: SMALL[key] for key in list(SMALL)[:4]},
    "mixtral": SMALL | {"num_local_experts": 4},
    "qwen2_moe": SMALL | EXPERTS,
    "gpt_oss": SMALL | {"num_local_experts": 4},
    "deepseek_v3": SMALL | LATENT | {"num_experts_per_tok": 2, "moe_intermediate_size": 24},
    "qwen3_next": SMALL | EXPERTS | SCANS,
}


def pair(tmp_path, family, modules, device="meta"):
    import peft
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(family, **FAMILIES[family])
    (tmp_path / "config.json").write_text(json.dumps(config.to_dict()))
    with torch.device(device):
        base = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
        adapted = peft.get_peft_model(base, peft.LoraConfig(r=4, target_modules=modules))
    return load_model(tmp_path), adapted


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("family", "targets", "modules"),
    [
        *((family, "all", "all-linear") for family in FAMILIES),
        ("llama", "q+v", ["q_proj", "v_proj"]),
        ("llama", "k+o+down", ["k_proj", "o_proj", "down_proj"]),
        ("llama", "up", ["up_proj"]),
        ("gpt2", "q+v", ["c_attn"]),
        ("phi3", "gate+o", ["gate_up_proj", "o_proj"]),
        ("mixtral", "q+k+v+o", ["q_proj", "k_proj", "v_proj", "o_proj"]),
    ],
)
def test_trainable_counts_equal_pefts(tmp_path, family, targets, modules):
    model, adapted = pair(tmp_path, family, modules)
    lora = Lora(rank=4, targets=parse_targets(targets))
    assert trainable_parameters(model, lora) == adapted.get_nb_trainable_parameters()[0]


def test_gpt3_has_the_lora_papers_count():
    """Hu et al. 2021, table 15: 37.7M at rank 8 on the query and value of GPT-3."""
    apart = replace(load_model("gpt3-175b"), family="custom")
    assert trainable_parameters(apart, Lora(rank=8, targets=("q", "v"))) == pytest.approx(
        37.7e6, rel=0.002
    )


def test_frozen_weights_cost_no_gradient_matmuls(tmp_path):
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    model, adapted = pair(tmp_path, "llama", "all-linear", "cpu")
    adapted.enable_input_require_grads()  # as under recomputation
    tokens = torch.zeros(1, 16, dtype=torch.long)
    with FlopCounterMode(display=False) as counter:
        adapted(tokens, labels=tokens).loss.backward()
    attention = 3 * 2 * 4 * 48 * 16 * 17 / 2
    matmuls = counter.get_flop_counts()["Global"][torch.ops.aten.mm]
    assert training_flops(model, 16, Lora(rank=4)) - attention == matmuls


@pytest.mark.parametrize("text", ["q+v", "V, Q", "q_proj,v_proj", "query value", "q+v+q"])
def test_targets_as_people_type_them(text):
    assert parse_targets(text) == ("q", "v")


def test_an_unknown_target_is_refused():
    with pytest.raises(InputError, match=r"'gat'\. Did you mean gate"):
        parse_targets("q+gat")
