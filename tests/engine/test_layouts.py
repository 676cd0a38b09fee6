"""Every layout gives the loss and the gradients of the plain model in one process."""

import re
from functools import cache

import pytest
import torch

from podwright.engine.transformer.adapters import adapt
from podwright.engine.transformer.experts import Balance
from podwright.engine.transformer.model import transformer_of
from podwright.engine.weights.boxes import ledger_of, pieces_of, whole_pieces
from podwright.engine.weights.fresh import fill_fresh
from tests.engine import cases
from tests.engine.ranks import on_ranks

CASES = {
    1: [
        ("llama", "micro_batch=8"),
        ("gpt2", "micro_batch=2"),
        ("llama", "recompute=selective"),
        ("mixtral", "recompute=full micro_batch=4"),
        *((family, "micro_batch=2 recompute=selective") for family in cases.TOWERS),
        ("llama:all", "micro_batch=4 recompute=selective"),
        ("mistral", "micro_batch=4"),
        ("unrouted", "micro_batch=4 recompute=selective"),
        ("packed-mistral", "micro_batch=4 recompute=full"),
        ("packed-gpt2", "micro_batch=1"),
        ("packed-qwen3_moe", "micro_batch=2 recompute=selective"),
    ],
    2: [
        ("packed-llama:all", "zero=3 micro_batch=2"),
        ("packed-gpt2", "tp=2 sp micro_batch=4"),
        ("packed-gpt2", "cp=2 micro_batch=2"),
        ("packed-mistral", "cp=2 micro_batch=4 recompute=full"),
        ("packed-llama", "pp=2 micro_batch=2"),
        ("packed-qwen2", "pp=2 vpp=2 schedule=dualpipe micro_batch=2"),
        ("packed-mixtral", "pp=2 schedule=zero-bubble micro_batch=2 recompute=selective"),
        ("packed-mixtral", "ep=2 zero=1 micro_batch=2"),
        *(("llama:all", f"zero={zero} micro_batch=2") for zero in range(4)),
        ("gpt2:all", "zero=3 recompute=full micro_batch=2"),
        ("qwen2:down", "zero=3 recompute=selective micro_batch=2"),
        ("mixtral:q+v", "zero=2 recompute=full micro_batch=2"),
        *(("llama", f"zero={zero} micro_batch=2") for zero in range(4)),
        ("gpt2", "zero=3 recompute=full"),
        ("qwen2", "zero=2"),
        ("mixtral", "zero=3"),
        ("llama", "tp=2 micro_batch=4"),
        ("llama", "tp=2 sp micro_batch=4 recompute=selective"),
        ("gpt2", "tp=2 micro_batch=8"),
        ("gpt2", "tp=2 sp micro_batch=8"),
        ("qwen2", "tp=2 micro_batch=8 recompute=full"),
        ("qwen3_moe", "tp=2 sp micro_batch=4"),
        ("llama", "pp=2 micro_batch=2"),
        ("llama", "pp=2 micro_batch=8"),
        ("gpt2", "pp=2 schedule=gpipe micro_batch=2"),
        ("qwen2", "pp=2 vpp=3 micro_batch=2"),
        ("llama", "pp=2 vpp=2 schedule=gpipe micro_batch=2"),
        ("gpt2", "pp=2 schedule=zero-bubble micro_batch=2 recompute=selective"),
        ("qwen3_moe", "pp=2 vpp=2 schedule=zero-bubble micro_batch=2 recompute=full"),
        ("qwen2", "pp=2 vpp=2 schedule=dualpipe micro_batch=2"),
        ("llama", "pp=2 schedule=zero-bubble micro_batch=4"),  # it ends on weight gradients
        ("mistral", "cp=2 micro_batch=4"),
        ("gpt2", "cp=2 zero=3 micro_batch=8"),
        ("qwen2", "cp=2 micro_batch=8"),
        ("mixtral", "cp=2 ep=2 micro_batch=4"),
        ("qwen3_moe", "ep=2 zero=1 micro_batch=2 recompute=selective"),
        *(("marian", f"zero={zero} micro_batch=2") for zero in range(3)),
        *((family, "zero=3 micro_batch=2 recompute=full") for family in cases.TOWERS),
        *((family, "tp=2 micro_batch=4") for family in ("bert", "marian", "vit")),
        ("bert", "tp=2 sp micro_batch=4"),
        ("bert", "cp=2 zero=1 micro_batch=4"),
        ("bert", "pp=2 schedule=zero-bubble micro_batch=2"),
        ("vit", "zero=2 micro_batch=2"),
        ("lstm", "zero=1 micro_batch=2"),
        ("lstm", "pp=2 schedule=zero-bubble micro_batch=2"),
    ],
    4: [
        *(("llama", f"zero={zero} fsdp_group=2") for zero in (1, 2, 3)),
        *(("llama:q+v", f"zero={zero} fsdp_group=2") for zero in (1, 2, 3)),
        ("qwen3_moe:k+o", "zero=3 micro_batch=2"),  # A has fewer rows than there are shards
        ("mistral", "tp=4 sp micro_batch=8"),
        ("gpt2", "pp=4 micro_batch=2"),
        ("gpt2", "pp=4 schedule=gpipe micro_batch=2"),
        ("gpt2", "pp=2 tp=2 micro_batch=2 schedule=zero-bubble"),
        ("qwen2", "pp=2 zero=2 vpp=2 schedule=dualpipe"),
        ("qwen2", "pp=2 vpp=4 zero=0 schedule=zero-bubble"),
        ("mixtral", "ep=2 zero=3 recompute=full"),
        ("qwen3_moe", "tp=4 sp ep=2 micro_batch=4"),
        ("qwen3_moe", "tp=2 sp ep=4 zero=2 micro_batch=2"),
        ("marian", "tp=2 zero=3 micro_batch=2 recompute=full"),
        ("bert", "tp=2 zero=2 micro_batch=2"),
        ("vit", "tp=2 zero=1 micro_batch=2"),
        ("qwen3_moe", "pp=2 tp=2 sp schedule=zero-bubble micro_batch=2"),  # rows of 24 bytes
        ("packed-mixtral", "pp=2 ep=2 schedule=zero-bubble micro_batch=2"),
    ],
    8: [
        ("qwen2", "tp=2 pp=2 zero=3 sp micro_batch=2"),
        ("llama", "tp=2 pp=2 vpp=2 zero=3 sp schedule=zero-bubble micro_batch=2 recompute=full"),
        ("gpt2", "tp=2 cp=2 pp=2 zero=1 sp micro_batch=4"),
        ("mistral", "tp=4 cp=2 zero=3 micro_batch=8"),
        ("qwen3_moe", "tp=2 cp=2 ep=4 zero=3 fsdp_group=2 sp micro_batch=4"),
        ("mixtral", "pp=2 ep=2 zero=1 recompute=selective"),
        ("packed-gpt2", "tp=2 cp=2 pp=2 vpp=2 zero=1 sp micro_batch=2"),
        ("mixtral", "zero=3"),  # the router has fewer rows than there are shards
    ],
}


COMPILED = [
    ("llama", "micro_batch=8"),
    ("gpt2", "zero=3 recompute=full"),
    ("llama", "tp=2 sp micro_batch=4 recompute=selective"),
    ("mixtral", "cp=2 ep=2 micro_batch=4"),
    ("gpt2", "pp=2 schedule=zero-bubble micro_batch=2 recompute=selective"),
    ("gpt2:all", "zero=3 recompute=full micro_batch=2"),
    ("llama:all", "micro_batch=4 recompute=selective"),
    ("packed-mistral", "micro_batch=4 recompute=full"),
    ("packed-gpt2", "cp=2 micro_batch=2"),
    CASES[8][0],
    *((family, "zero=3 micro_batch=2 recompute=full") for family in cases.TOWERS),
]
ON_EIGHT = CASES[8][0], CASES[8][4]  # between them, every kind of parallelism
# Each case runs under each setting, where the machine has the ranks.
SETTINGS = {
    "fp32": ("gloo", {}, 1e-5),
    "bf16": ("gloo", {"precision": "bf16"}, 0.15),
    "compiled": ("gloo", {"compile": True}, 1e-5),
    "gpu-fp32": ("nccl", {}, 1e-4),
    "gpu-bf16": ("nccl", {"precision": "bf16"}, 0.15),
    "gpu-compiled": ("nccl", {"compile": True}, 1e-4),
    "gpu-bf16-compiled": ("nccl", {"precision": "bf16", "compile": True}, 0.15),
}


def cases_for(setting, ranks):
    listed = CASES[ranks]
    if "bf16" in setting:  # where rounding sends tokens to other experts
        listed = [case for case in listed if not re.search("mixtral|moe", case[0])]
    if setting == "bf16" and ranks > 1:  # CPUs are slow at it, so one case stands for a tower
        listed = [case for case in listed if case[0] not in cases.TOWERS or case in COMPILED]
    if "compiled" in setting:  # each takes half a minute
        return [case for case in listed if case in COMPILED]
    return listed


def is_slow(setting, ranks, case):
    """A few cases stand for the others where those only combine what fp32 on fewer ranks checks."""
    if setting == "bf16" and ranks > 1:
        return case not in COMPILED
    return setting == "compiled" or ((setting, ranks) == ("fp32", 8) and case not in ON_EIGHT)


def parameters():
    for setting, (backend, options, _) in SETTINGS.items():
        for ranks in CASES if backend == "nccl" or not options else (1, 2):
            absent = backend == "nccl" and torch.cuda.device_count() < ranks
            marks = [pytest.mark.skipif(absent, reason=f"needs {ranks} GPUs")]
            for case in cases_for(setting, ranks):
                slow = [pytest.mark.slow] * is_slow(setting, ranks, case)
                yield pytest.param(setting, ranks, *case, marks=marks + slow)


@cache
def outcomes(setting, ranks, slow):
    backend, options, _ = SETTINGS[setting]
    listed = [case for case in cases_for(setting, ranks) if is_slow(setting, ranks, case) == slow]
    found = on_ranks(ranks, cases.outcomes, ranks, listed, options, backend=backend)
    return dict(zip(listed, zip(*found, strict=True), strict=True))


@cache
def one_process(family):
    """The loss through whole logits, the balance loss, each gradient, and each starting weight."""
    job = cases.job_named(family, 1)
    model, batch = transformer_of(job.model), cases.batch_for(job, packed=cases.is_packed(family))
    if job.lora:
        adapt(model, job.model, job.lora, alpha=job.lora.rank)
    fill_fresh(whole_pieces(model), job.depth, seed=7)
    fresh = {box.name: values.clone() for box, values in whole_pieces(model)}
    for box, values in whole_pieces(model):
        values.copy_(cases.random_weights(box))
    balances = [module for module in model.modules() if isinstance(module, Balance)]
    for balance in balances:
        balance.scale = 1 / (job.batch * len(balances))
    settings = {"ignore_index": -1, "label_smoothing": cases.smoothing(job.model)}
    logits = cases.logits_for(model, batch)
    loss = torch.nn.functional.cross_entropy(logits.mT, batch.targets, **settings)
    loss.backward()
    gradients = {
        box.name: values
        for name, boxes in ledger_of(model).items()
        if model.get_parameter(name).requires_grad
        for box, values in pieces_of(boxes, model.get_parameter(name).grad)
    }
    return loss.item(), float(sum(balance.total for balance in balances)), gradients, fresh


@pytest.mark.parametrize(("setting", "ranks", "family", "flags"), list(parameters()))
def test_a_layout_equals_one_process(setting, ranks, family, flags):
    loss, imbalance, gradients, fresh = one_process(family)
    case, tolerance = (family, flags), SETTINGS[setting][2]
    found = outcomes(setting, ranks, is_slow(setting, ranks, case))[case]

    def total(key):
        return sum(rank[key] for rank in found)

    assert total("losses").tolist() == pytest.approx([loss, imbalance], abs=tolerance)
    assert total("evaluated") == pytest.approx(loss, abs=tolerance)
    norm = torch.nn.utils.get_total_norm(gradients.values()).item()
    assert total("squared_norm") ** 0.5 == pytest.approx(norm, rel=tolerance)
    covered = {name: torch.zeros_like(gradient) for name, gradient in gradients.items()}
    for rank in found:
        for box, gradient in rank["gradients"]:
            whole = gradients[box.name]
            # Softmax ignores a key's bias, whose gradient is therefore only rounding.
            scale = max(gradients[box.name.replace("key.bias", "query.bias")].abs().max(), 0.01)
            assert (gradient - cases.part_of(whole, box)).abs().max() <= tolerance * scale, box
        for box, values in rank["fresh"]:
            assert torch.equal(values, cases.part_of(fresh[box.name], box).to(values.dtype)), box
        for box in rank["own"]:
            cases.part_of(covered[box.name], box).add_(1)
    assert all((count == 1).all() for count in covered.values())


def test_no_rank_holds_the_whole_model():
    """Llama 3 70B would need 263 GiB. Rank 0 of 4,096 builds its part, with no peer to talk to."""
    layout = cases.layout_for(4096, "tp=8 pp=4 zero=3 sp")
    ((held, most_bytes),) = on_ranks(1, cases.first_of_many, "llama-3-70b", layout)
    assert held == pytest.approx(70.6e9 / 4096, rel=0.1)  # the stages are uneven
    assert most_bytes < 2 * 4 * held
