import pytest

import podwright

GIB = 2**30
JOB = {"seq_len": 2048, "batch": 16, "micro_batch": 1, "recompute": "full", "stack": "transformers"}
PARAMETERS = 8_030_261_248


def llama(on="1xa100-80gb", **options):
    return podwright.estimate("llama-3-8b", on, **JOB | options)


def state_bytes(answer, parts=("weights", "gradients", "optimizer")):
    return sum(answer.memory_gib[part] for part in parts) * GIB


@pytest.mark.parametrize(
    ("optimizer", "each"),
    [("adamw", 18), ("adamw-bf16", 8), ("adamw-8bit", 6.03), ("adafactor", 4), ("sgd", 6)],
)
def test_bytes_a_parameter(optimizer, each):
    """18 is the figure of transformers' "Model training anatomy" for mixed precision."""
    uncast = 2 * 128256 * 4096 * (optimizer == "adamw")  # autocast copies no embedding
    found = state_bytes(llama(optimizer=optimizer)) + uncast
    assert found / PARAMETERS == pytest.approx(each, abs=0.01)


@pytest.mark.parametrize("optimizer", ["adamw-bf16", "adafactor", "sgd", "muon"])
def test_state_is_what_pytorchs_optimizers_keep(optimizer):
    import torch

    weight = torch.nn.Parameter(torch.ones(512, 512, dtype=torch.bfloat16))
    weight.grad = torch.ones_like(weight)
    step = {
        "adamw-bf16": lambda: torch.optim.AdamW([weight]),
        "adafactor": lambda: torch.optim.Adafactor([weight]),
        "sgd": lambda: torch.optim.SGD([weight], momentum=0.9),
        "muon": lambda: torch.optim.Muon([weight], ns_steps=0),
    }[optimizer]()
    step.step()
    kept = sum(tensor.nbytes for tensor in step.state[weight].values()) / weight.numel()
    ours = state_bytes(llama(optimizer=optimizer), ["optimizer"]) / PARAMETERS
    assert ours == pytest.approx(kept, abs=0.01)


def test_muon_pays_for_its_matmuls():
    """Five steps of 4m²n + 2m³ FLOPs for each [m, n] matrix, somewhat below the peak rate."""
    shapes = [(4096, 4096)] * 2 + [(1024, 4096)] * 2 + [(4096, 14336)] * 3
    peak_s = 32 * 5 * sum(4 * m * m * n + 2 * m**3 for m, n in shapes) / 312e12
    extra_s = (
        llama(optimizer="muon").time_s["optimizer"] - llama(optimizer="sgd").time_s["optimizer"]
    )
    assert peak_s < extra_s < 1.5 * peak_s


def test_frozen_weights_have_no_gradients_or_state():
    answer = llama(lora=16)
    assert answer.trainable_parameters == 41_943_040
    assert state_bytes(answer) == pytest.approx(2 * PARAMETERS + 16 * 41_943_040)
    assert answer.time_s["matmuls"] < 0.8 * llama().time_s["matmuls"]


def test_a_4_bit_base_is_as_large_as_its_checkpoint_and_slower():
    """QLoRA's paper (section 3) gives 4.127 bits a weight. The embedding and head stay wide."""
    wide, narrow = (llama(lora=16, base_precision=p, stack="torchtune") for p in ("bf16", "nf4"))
    matrices = PARAMETERS - 2 * 128256 * 4096 - 65 * 4096
    saved = state_bytes(wide) - state_bytes(narrow)
    assert saved == pytest.approx(matrices * (16 - 4.127) / 8, rel=1e-4)
    assert narrow.step_time_s > wide.step_time_s
    assert narrow.time_s["matmuls"] == wide.time_s["matmuls"]


def test_adapters_alone_are_reduced_and_zero_3_gathers_the_base():
    full, adapted = (llama("8xl40s", zero=0, **o) for o in ({}, {"lora": 16}))
    assert adapted.time_s["data_parallel"] < 0.02 * full.time_s["data_parallel"]
    sharded, narrow = (llama("8xl40s", zero=3, lora=16, base_precision=p) for p in ("bf16", "nf4"))
    assert sharded.memory_gib["weights"] == pytest.approx(
        adapted.memory_gib["weights"] / 8, rel=0.01
    )
    assert narrow.time_s["data_parallel"] < 0.5 * sharded.time_s["data_parallel"]


def test_a_chunked_loss_frees_the_logits():
    full, chunked = (llama(lora=16, seq_len=8192, loss=loss) for loss in ("full", "chunked"))
    assert full.memory_gib["logits"] * GIB == 12 * 8192 * 128256
    assert chunked.memory_gib["logits"] < full.memory_gib["logits"] / 30


def test_one_micro_batch_never_holds_gradients_beside_logits():
    lone, summed = (
        llama(optimizer="adamw-bf16", recompute="none", seq_len=4096, batch=n) for n in (1, 2)
    )
    assert summed.peak_memory_gib - lone.peak_memory_gib == pytest.approx(2 * PARAMETERS / GIB)


@pytest.mark.parametrize(
    ("zero", "offload", "host", "chip"),
    [(2, "optimizer", 16, 2), (3, "optimizer", 16, 2 / 8), (3, "optimizer+parameters", 18, 0)],
)
def test_offload_follows_deepspeeds_estimators(zero, offload, host, chip):
    """Bytes a parameter, from its estimate_zero*_model_states_mem_needs, which add half again."""
    answer = llama("8xa100-80gb", zero=zero, offload=offload)
    assert answer.host_memory_gib * GIB == pytest.approx(1.5 * host * PARAMETERS, rel=0.05)
    assert state_bytes(answer, ("weights", "optimizer")) == pytest.approx(chip * PARAMETERS)
    # ZeRO-Offload's table 4 gives 0.22 to 0.26 s for a billion parameters.
    assert 0.22 < answer.time_s["optimizer"] / (PARAMETERS / 1e9) < 0.26


def test_host_memory_is_checked():
    job = {"zero": 3, "offload": "optimizer"}
    assert llama("8xa100-80gb", host_memory="192GiB", **job).fits
    over = llama("8xa100-80gb", host_memory="190GiB", **job)  # but for the margin
    assert (over.fits, over.fit) == (False, "over")
    assert "182 GiB of each node's 190" in over.bottleneck
    with pytest.raises(
        podwright.NoPlanError, match=r"^No layout fits on \S+ The hosts are too small"
    ):
        podwright.plan("llama-3-8b", "8xa100-80gb", host_memory=96, **JOB, **job)


def test_lora_picks_transformers_and_survives_a_saved_plan(tmp_path):
    job = {"lora": 8, "lora_targets": "q+v", "base_precision": "nf4", "optimizer": "adamw-8bit"}
    job |= {"loss": "chunked", "offload": "activations", "host_memory": 64}
    best = podwright.plan("llama-3-8b", "1xrtx-4090", seq_len="2k", batch=16, **job).best
    assert best.stack.startswith("transformers")
    best.save(tmp_path / "plan.json")
    assert podwright.estimate(plan=tmp_path / "plan.json").to_dict() == best.to_dict()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lora": 0}, "rank .* out of range"),
        ({"lora": 8, "lora_targets": "q+x"}, "Unknown LoRA target 'x'"),
        ({"optimizer": "adam"}, "Did you mean adamw"),
        ({"base_precision": "nf4"}, "cannot be trained, only adapted"),
        ({"lora_targets": "q"}, "needs LoRA"),
        ({"loss": "fused"}, "Choose from full, chunked"),
        ({"host_memory": "lots"}, "not a memory size"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(podwright.InputError, match=message):
        llama(**options)


def test_a_checkpoint_in_mxfp4_is_expanded_for_training():
    """transformers refuses to train it, and asks for Mxfp4Config(dequantize=True)."""
    answer = podwright.estimate("gpt-oss-20b", "1xh100", lora=8, **JOB)
    assert answer.memory_gib["weights"] * GIB == pytest.approx(2 * answer.parameters, rel=0.01)
    assert any("expanded to bf16" in note for note in answer.notes)


def test_other_tools_spellings_mean_the_same():
    theirs = {"optimizer": "adamw_bnb_8bit", "base_precision": "4bit", "lora_targets": "qkv,mlp"}
    ours = {"optimizer": "adamw-8bit", "base_precision": "nf4"}
    ours |= {"lora_targets": "q+k+v+gate+up+down"}
    assert llama(lora=8, offload="optimizer, activations", **theirs) == llama(
        lora=8, offload="activations+optimizer", **ours
    )


def test_small_adapters_are_not_sent_to_deepspeed_for_nothing():
    asked = {"seq_len": 2048, "batch": 64, "lora": 16}
    # Axolotl's kernels cast no inputs, so DeepSpeed's 16-bit adapters have nothing to save.
    assert podwright.plan("llama-3-8b", "8xh100", stack="axolotl", **asked).best.layout.zero == 0
    assert podwright.plan("llama-3-8b", "1xh100", **asked).best.layout.zero == 0
