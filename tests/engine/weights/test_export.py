import errno
import json
import resource
from functools import partial

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from podwright.engine.origin import open_model, open_spec
from podwright.engine.weights import export as exporting
from podwright.engine.weights.boxes import whole_pieces
from podwright.engine.weights.export import export
from podwright.engine.weights.storage import read_pieces
from tests.engine.twins import CONFIGS, SCALED, our_model, their_model, tokens


def checkpoint_of(source, folder):
    """As two ranks write it: each has half of every tensor, and optimizer state beside it."""
    folder.mkdir()
    for rank in range(2):
        tensors, offsets = {}, {}
        for box, values in whole_pieces(our_model(source)):
            half = values.chunk(2, -1)[rank]
            start = [*box.offsets[:-1], rank * (values.shape[-1] - half.shape[-1])]
            for name in (box.name, f"moment.{box.name}"):
                tensors[name], offsets[name] = (
                    half.clone(memory_format=torch.contiguous_format),
                    {"saved_offsets": start},
                )
        metadata = {"DCP_SHARDING_INFO": json.dumps(offsets)}
        save_file(tensors, folder / f"shard-{rank}.safetensors", metadata)
    return partial(read_pieces, folder)


def load(folder):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True, experts_implementation="eager"
    )
    assert not any(report.values()), report
    return model


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.fixture
def saved(tmp_path):
    """The arguments of `export`, but for the folder."""
    their_model(CONFIGS["gpt2"], tmp_path / "source")
    origin = open_model(tmp_path / "source")
    return checkpoint_of(origin.weights, tmp_path / "checkpoint"), origin.model, origin.config


@pytest.mark.parametrize("name", [*CONFIGS, "llama3", "yarn-deepseek"])
def test_transformers_loads_the_same_model_from_a_config_written_from_the_spec(name, tmp_path):
    source, out, ids = tmp_path / "source", tmp_path / "out", tokens(1, 20)
    theirs = their_model((CONFIGS | SCALED)[name], source)
    origin = open_spec(open_model(source).model)
    export(checkpoint_of(source, tmp_path / "checkpoint"), origin.model, origin.config, out)
    assert contents(out).keys() == {"config.json", "model.safetensors"}
    written, published = (load_file(folder / "model.safetensors") for folder in (out, source))
    torch.testing.assert_close(written, published, rtol=0, atol=0)
    with torch.no_grad():
        assert (load(out)(ids).logits - theirs(ids).logits).abs().max() < 1e-4


def test_shards_replace_an_earlier_export_and_nothing_else(saved, tmp_path, monkeypatch):
    out = tmp_path / "out"
    (out / "checkpoints").mkdir(parents=True)
    others = {"metrics.jsonl": b"{}", "mine.safetensors": b"a", "checkpoints/config.json": b"b"}
    for name, content in others.items():
        (out / name).write_bytes(content)
    expected = load(tmp_path / "source").state_dict()
    for shard_bytes in (10**9, 20_000, 60_000, 10**9):
        monkeypatch.setattr(exporting, "SHARD_BYTES", shard_bytes)
        export(*saved, out)
        shards = {"model.safetensors"}
        if shard_bytes < 10**9:
            index = json.loads((out / "model.safetensors.index.json").read_text())
            shards = set(index["weight_map"].values())
            sizes = [[t.nbytes for t in load_file(out / shard).values()] for shard in shards]
            assert all(len(own) == 1 or sum(own) <= shard_bytes for own in sizes)
            assert index["metadata"]["total_size"] == sum(map(sum, sizes))
            shards.add("model.safetensors.index.json")
        assert contents(out).keys() == {"config.json", *shards, *others}
        assert contents(out).items() >= others.items()
        assert {(out / name).stat().st_mode for name in shards} == {
            (out / "metrics.jsonl").stat().st_mode
        }
        torch.testing.assert_close(load(out).state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize("shard_bytes", [10**9, 40_000])
def test_a_failed_write_leaves_the_earlier_export_whole(shard_bytes, saved, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "SHARD_BYTES", shard_bytes)
    export(*saved, tmp_path / "out")
    before, limits = contents(tmp_path / "out"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError, match=f"os error {errno.EFBIG}"):
            export(*saved[:2], saved[2] | {"changed": True}, tmp_path / "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path / "out") == before
    assert len(list((tmp_path / "out").iterdir())) == len(before)
