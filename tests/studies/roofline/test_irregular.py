"""Pruned matrices and message passing, against what PyTorch computes and stores."""

import pytest
import torch
from torch.sparse._semi_structured_conversions import sparse_semi_structured_from_dense_cutlass
from torch.utils.flop_counter import FlopCounterMode

import podwright
from podwright import InputError
from tests.cli.running import screen_of

WIDTH, HIDDEN, LAYERS = 768, 3072, 12  # of gpt2


def mlp_up(chip, tokens, **options):
    found = podwright.roofline("gpt2", [chip], seq_len=tokens, **options).chips[0]
    return next(op for op in found.operations if op.name == "mlp up")


def test_two_of_four_halves_the_work_only_on_sparse_units():
    weight = torch.randn(HIDDEN, WIDTH, dtype=torch.bfloat16) + 9
    groups = weight.view(-1, 4)
    groups.scatter_(1, groups.argsort(dim=1)[:, :2], 0)
    kept, tokens = int(weight.count_nonzero()), 1024
    ends = 2 * tokens * (WIDTH + HIDDEN)
    # PyTorch packs the kept values, and two bits for the place of each.
    packed = sparse_semi_structured_from_dense_cutlass(weight)
    sparse, dense = mlp_up("h100", tokens, sparsity="2:4"), mlp_up("h100", tokens)
    assert sparse.flops == LAYERS * 2 * tokens * kept
    assert sparse.bytes == LAYERS * (sum(each.nbytes for each in packed) + ends)
    assert 0.5 * dense.time_s <= sparse.time_s < dense.time_s
    for chip in ("v100", "tpu-v4"):
        assert mlp_up(chip, tokens, sparsity="2:4").time_s == mlp_up(chip, tokens).time_s


def test_compressed_rows_are_what_pytorch_stores():
    weight = torch.zeros(HIDDEN * WIDTH, dtype=torch.bfloat16)
    weight[torch.randperm(len(weight))[: len(weight) // 16]] = 1
    rows = weight.view(HIDDEN, WIDTH).to_sparse_csr()
    parts = rows.values(), rows.col_indices().int(), rows.crow_indices().int()
    found = mlp_up("h100", 1, sparsity=15 / 16)
    assert found.flops == LAYERS * 2 * len(rows.values())
    assert found.bytes == LAYERS * (sum(each.nbytes for each in parts) + 2 * (WIDTH + HIDDEN))
    assert mlp_up("tpu-v4", 1, sparsity=15 / 16).time_s == mlp_up("tpu-v4", 1).time_s
    # With many tokens, the vector units lose to multiplying the zeros.
    assert mlp_up("h100", 1024, sparsity="50%").time_s == mlp_up("h100", 1024).time_s


def test_a_graph_layer_does_and_moves_what_pytorch_does():
    nodes, edges, width = 2**21, 2**24, 128
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        features = torch.empty(nodes, width, dtype=torch.bfloat16)
        matrix, ends = features.new_empty(width, width), torch.empty(2, edges, dtype=torch.long)
        messages = features.index_select(0, ends[0])
        sums = torch.zeros_like(features).index_add_(0, ends[1], messages)
        updated = sums @ matrix
    dims = {"nodes": nodes, "edges": edges, "width": width}
    found = podwright.roofline("graph", ["h100", "tpu-v4", "tpu-v5e", "xeon-8480"], dims=dims)
    gather, scatter, update, _ = found.on("h100-sxm").operations
    assert gather.bytes == ends[0].nbytes + 2 * messages.nbytes  # each row is read, then written
    assert scatter.bytes == ends[1].nbytes + 3 * messages.nbytes  # and its sum read and written
    assert (scatter.flops, update.flops) == (messages.numel(), counter.get_total_flops())
    assert update.bytes == sums.nbytes + matrix.nbytes + updated.nbytes
    assert [cost.bound for cost in found.chips] == ["memory", "compute", "compute", "memory"]
    assert "lower bounds" in screen_of(found)


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        ("gpt2", {"sparsity": "1:4"}, "2:4 or 90%"),
        ("gpt2", {"sparsity": 0}, "prunes nothing"),
        ("graph", {}, "needs its sizes"),
        ("graph", {"dims": "nodes=4,edges=4"}, "lacks width"),
        ("graph", {"dims": "nodes=4,edges=4,width=4", "sparsity": "2:4"}, "is for models"),
    ],
)
def test_bad_input(subject, options, message):
    with pytest.raises(InputError, match=message):
        podwright.roofline(subject, ["h100"], **options)
