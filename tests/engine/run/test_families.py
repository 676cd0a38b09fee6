"""Whole runs of the translator, BERT, ViT and the LSTM, against transformers and each other."""

import json

import pytest
import torch
import torch.nn.functional as F
import transformers
from PIL import Image
from safetensors.torch import load_file

import podwright
from podwright.engine.run.folder import read_run
from podwright.engine.run.names import TOKENS
from podwright.engine.text.batches import Batches, split_rows
from tests.engine import cases
from tests.engine.run import runs
from tests.engine.tasks.samples import PAIRS, write_images, write_pairs
from tests.engine.twins import their_model

MARIAN = cases.TOWERS["marian"] | {"vocab_size": 512}
BERT = cases.TOWERS["bert"] | {"vocab_size": 512}


def command(*words):
    return runs.in_process(" ".join(map(str, words)).split())


def config_file(folder, config):
    (folder / "model.json").write_text(json.dumps(config))
    return folder / "model.json"


@pytest.fixture(scope="module")
def translator(tmp_path_factory):
    """After three steps, as a published model would be."""
    folder = tmp_path_factory.mktemp("translator")
    data, out = write_pairs(folder / "pairs.tsv"), folder / "run"
    _, messages = command(
        "train", config_file(folder, MARIAN), "--data", data, "--steps 3 --out", out
    )
    return data, out, messages


def test_a_translator_needs_no_sizes_and_transformers_translates_alike(translator):
    _, out, messages = translator
    assert "32 pairs × (8 read + 8 written)" in messages
    assert "betas 0.9, 0.98 · label smoothing 0.1" in messages
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(out)
    tokenizer, lines = transformers.AutoTokenizer.from_pretrained(out), [PAIRS[0][0], PAIRS[9][0]]
    texts = theirs.generate(**tokenizer(lines, padding=True, return_tensors="pt"), max_new_tokens=6)
    expected = [text.strip() for text in tokenizer.batch_decode(texts, skip_special_tokens=True)]
    given = ["generate", str(out), "--prompt", "\n".join(lines), "--max-tokens", "6", "--json"]
    assert json.loads(runs.in_process(given)[0])["translation"].split("\n") == expected


def test_the_2017_recipe_on_two_ranks_equals_a_plain_loop_in_transformers(translator, tmp_path):
    data, start, _ = translator
    flags = "--steps 5 --batch 8 --ranks 2 --micro-batch 2 --lr 0.002 --warmup 2 --clip 0"
    command("train", start, "--data", data, "--out", tmp_path, flags, "--weight-decay 0")
    corpus = read_run(tmp_path).corpus
    split = split_rows(corpus.documents, "pairs", 0.05)
    batches = Batches(tmp_path / TOKENS, corpus, split, 16, seed=0, overlap=0)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(start)
    for tower in (model.model.encoder, model.model.decoder):
        tower.embed_positions.requires_grad_(False)  # loading has thawed the sinusoids
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), weight_decay=0)

    def loss_of(rows):
        source, labels = torch.from_numpy(rows - 1).chunk(2, 1)
        labels = labels.where(labels >= 0, -100)
        logits = model(source.clamp(min=0), source >= 0, labels=labels).logits
        return F.cross_entropy(logits.mT, labels, label_smoothing=0.1)

    losses = []
    for step in range(1, 6):
        optimizer.param_groups[0]["lr"] = 0.002 * 2**0.5 * min(step**-0.5, step * 2**-1.5)
        optimizer.zero_grad()
        (loss := loss_of(batches.training(8 * (step - 1), 8))).backward()
        optimizer.step()
        losses.append(loss.item())
    assert runs.metrics(tmp_path, "loss") == pytest.approx(losses, abs=2e-5)
    held_out = loss_of(batches.validation(0, split.validation)).item()
    assert runs.metrics(tmp_path, "validation_loss")[-1] == pytest.approx(held_out, abs=2e-5)


@pytest.mark.slow
def test_bert_masks_alike_under_any_layout_and_transformers_fills_alike(inputs, tmp_path):
    given = "train", config_file(tmp_path, BERT), "--data", inputs / "book.txt", "--seq-len 16"
    flags = "--batch 8 --lr-schedule inverse-sqrt --warmup 2 --out"
    command(*given, flags, tmp_path / "alone", "--steps 6")
    command(*given, flags, tmp_path / "split", "--steps 3 --ranks 4 --tp 2 --zero 3")
    _, messages = command(*given, flags, tmp_path / "split", "--steps 6 --pp 2 --micro-batch 2")
    assert "Resuming from step 3" in messages
    for key in ("loss", "grad_norm"):
        alone, split = (runs.metrics(tmp_path / name, key) for name in ("alone", "split"))
        assert split == pytest.approx(alone, abs=1e-4)
    offered = transformers.pipeline("fill-mask", tmp_path / "alone")("pod [MASK] rank", top_k=20)
    # It also offers the table's spare rows, for which the tokenizer has no token.
    expected = [choice for choice in offered if choice["token_str"]][:5]
    (choices,) = podwright.generate(tmp_path / "alone", "pod [MASK] rank").choices
    assert [c.probability for c in choices] == pytest.approx([e["score"] for e in expected], 1e-4)


def test_a_vit_gets_a_head_for_the_classes_and_transformers_classifies_alike(tmp_path):
    start, data, out = tmp_path / "start", write_images(tmp_path / "images"), tmp_path / "run"
    their_model(cases.TOWERS["vit"], start)
    _, messages = command(
        "train", start, "--data", data, "--steps 2 --batch 4 --lr 1e-6 --out", out
    )
    assert "a fresh head learns these 3" in messages
    before, after = (load_file(folder / "model.safetensors") for folder in (start, out))
    assert after.pop("classifier.weight").shape == (3, 32)
    del after["classifier.bias"]
    torch.testing.assert_close(after, {name: before[name] for name in after}, atol=1e-5, rtol=0)

    image = data / "green" / "1.png"
    theirs = transformers.AutoModelForImageClassification.from_pretrained(out)
    processor = transformers.ViTImageProcessorPil.from_pretrained(out)
    odds = theirs(**processor(Image.open(image), return_tensors="pt")).logits[0].softmax(0).tolist()
    printed = json.loads(command("generate", out, "--image", image, "--json")[0])
    found = {choice["text"]: choice["probability"] for choice in printed["choices"][0]}
    assert found == pytest.approx(dict(zip(("blue", "green", "red"), odds, strict=True)), abs=1e-5)
    assert printed["label"] == theirs.config.id2label[odds.index(max(odds))]


@pytest.mark.slow
def test_an_lstm_learns_and_writes(inputs, tmp_path):
    sizes = "--seq-len 32 --batch 8 --steps 80 --ranks 2 --zero 3 --out"
    printed, _ = command("train nano-lstm --data", inputs / "book.txt", sizes, tmp_path)
    assert "transformers" not in printed
    assert "".join(podwright.generate(tmp_path, "pod chip sha", max_tokens=3)) == "rd "
