"""Training a diffusion model, through the commands of every other model."""

import pytest

import podwright
from podwright import InputError

CLIP = {"image_size": "832x480", "frames": 49, "batch": 4, "lora": 32}


def test_encoding_adds_the_frozen_parts_and_nothing_else():
    pinned = CLIP | {"micro_batch": 1, "recompute": "full"}
    cached, encoded = (
        podwright.estimate("wan2.1-t2v-1.3b", "1xh100", **pinned, encode=each)
        for each in (False, True)
    )
    assert cached.seq_len == 52 * 30 * 13
    assert cached.memory_gib["logits"] == 0
    umt5, vae = 5_680_910_336, 126_892_531  # the second in fp32
    assert encoded.memory_gib["encoders"] == pytest.approx((2 * umt5 + 4 * vae) / 2**30)
    assert encoded.step_time_s - encoded.time_s["encoders"] == pytest.approx(cached.step_time_s)


def test_a_trainers_own_kernels_do_not_reach_a_denoiser():
    asked = {"batch": 8, "zero": 3, "recompute": "full"}
    plain, wrapped = (
        podwright.estimate("wan2.1-t2v-1.3b", "8xh100", stack=name, **asked)
        for name in ("diffusers", "nemo-automodel")
    )
    assert wrapped.time_s["attention"] == pytest.approx(plain.time_s["attention"], rel=0.02)
    assert wrapped.step_time_s == pytest.approx(plain.step_time_s, rel=0.05)
    assert "Few runs were measured of a diffusion model" in plain.warnings[0]


def test_a_run_is_counted_in_samples(tmp_path):
    found = podwright.plan("wan2.1-t2v-1.3b", "1xrtx-4090", **CLIP, samples="4k").best
    assert (found.fit, found.steps) == ("safe", 1000)  # a larger micro-batch would gain under 1%
    found.save(tmp_path / "plan.json")
    longer = podwright.estimate(plan=tmp_path / "plan.json", frames=81)
    assert (longer.steps, longer.seq_len) == (1000, 52 * 30 * 21)
    whole = podwright.plan_campaign("wan2.1-t2v-1.3b", "1xrtx-4090", **CLIP, samples=4000)
    assert whole.images == 4000
    with pytest.raises(InputError, match="No export trains a diffusion model"):
        podwright.export(found, "trl")


def test_adapters_are_those_that_peft_adds():
    peft, diffusers = pytest.importorskip("peft"), pytest.importorskip("diffusers")
    import torch

    with torch.device("meta"):
        module = diffusers.WanTransformer3DModel(
            num_layers=30, num_attention_heads=12, ffn_dim=8960
        )
        config = peft.LoraConfig(r=32, target_modules=["to_q", "to_k", "to_v", "to_out.0"])
        peft.inject_adapter_in_model(config, module)
    theirs = sum(each.numel() for each in module.parameters() if each.requires_grad)
    ours = podwright.estimate("wan2.1-t2v-1.3b", "1xh100", **CLIP, lora_targets="attention")
    assert ours.trainable_parameters == theirs


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("flux.1-dev", {"seq_len": 8}, "means nothing"),
        ("flux.1-dev", {"loss": "chunked"}, "no vocabulary"),
        ("flux.1-dev", {"data": "texts.txt"}, "is a diffusion model"),
        ("flux.1-dev", {"method": "dpo"}, "no decoder"),
        ("flux.1-dev", {"samples": 8, "tokens": 8}, "Give only one"),
        ("gpt2", {"seq_len": 8, "encode": True}, "no diffusion model"),
    ],
)
def test_bad_input(model, options, message):
    with pytest.raises(InputError, match=message):
        podwright.estimate(model, "8xh100", batch=8, **options)
