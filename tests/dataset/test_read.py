"""Data sets as people have them."""

import csv
import json
import random
from collections import Counter

import pytest
import transformers

import podwright
from podwright.dataset import read
from podwright.dataset.read import read_lengths
from podwright.dataset.tokens import estimated_tokens
from tests.engine.chatting import plain, write_tokenizer

ASK, REPLY, WORSE = "What is the sum of two and two?", "It is four, as ever.", "Five."
USER, SAID = {"role": "user", "content": ASK}, {"role": "assistant", "content": REPLY}
SHARED = [{"from": "human", "value": ASK}, {"from": "gpt", "value": REPLY}]
OTHER = {"role": "assistant", "content": WORSE}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_tokenizer(tmp_path_factory.mktemp("tokenizer"), plain("headers, trimmed"))


def lengths(path, tokenizer=None, *, vocabulary=150_000, needs_pairs=False, **more):
    return read_lengths(
        path, None, tokenizer, vocabulary=vocabulary, needs_pairs=needs_pairs, **more
    )


def written(folder, records, name="data.jsonl"):
    path = folder / name
    if name.endswith(".csv"):
        with path.open("w", newline="", encoding="utf-8") as stream:
            table = csv.DictWriter(stream, records[0])
            table.writeheader()
            table.writerows(records)
    else:
        lines = "\n".join(map(json.dumps, records))
        path.write_text(json.dumps(records, indent=1) if name.endswith(".json") else lines)
    return path


def chat_tokens(folder, messages):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return len(tokenizer.apply_chat_template(messages, return_dict=False))


@pytest.mark.parametrize(
    ("record", "name"),
    [
        ({"messages": [USER, SAID]}, "a.jsonl"),
        ({"messages": json.dumps([USER, SAID])}, "a.csv"),
        ({"messages": repr([USER, SAID])}, "a.csv"),
        ({"conversations": SHARED}, "a.json"),
        ({"conversation": [USER, SAID], "review": "A long remark. " * 20}, "a.jsonl"),
        ([USER, SAID], "a.jsonl"),
        ({"messages": [USER, SAID]}, "a.txt"),
        ({"Question": ASK, "Response": REPLY, "url": "https://example.org/" * 9}, "a.jsonl"),
        ({"prompt": [USER], "completion": [SAID], "label": True}, "a.jsonl"),
        ({"instruction": ASK, "input": "", "output": REPLY}, "a.json"),
        ({"Instruction": ASK, "Input": "", "Output": REPLY}, "a.csv"),
        ({"question": ASK, "answer": REPLY, "length": 3}, "a.jsonl"),
    ],
)  # fmt: skip
def test_a_conversation_has_the_tokens_that_transformers_gives_it(tmp_path, folder, record, name):
    found = lengths(written(tmp_path, [record] * 3, name), folder)
    assert found.samples == ((chat_tokens(folder, [USER, SAID]), 3),)
    assert not found.shorter
    assert not found.is_estimated


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": [USER], "chosen": [SAID], "rejected": [OTHER]},
        {"prompt": ASK, "chosen": [USER, OTHER], "rejected": [USER, SAID], "messages": [USER]},
        {"conversations": [USER], "chosen": {"from": "gpt", "value": REPLY}, "rejected": OTHER},
        {"question": ASK, "chosen": REPLY, "rejected": WORSE},
        {"messages": [USER, SAID], "rejected_response": WORSE},
    ],
)  # fmt: skip
def test_each_side_of_a_pair_holds_the_prompt_once(tmp_path, folder, record):
    found = lengths(written(tmp_path, [record]), folder, needs_pairs=True)
    assert found.samples == ((chat_tokens(folder, [USER, SAID]), 1),)
    assert found.shorter == ((chat_tokens(folder, [USER, OTHER]), 1),)


@pytest.mark.parametrize("record", [{"text": ASK + REPLY}, {"prompt": ASK, "completion": REPLY}])
@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_plain_text_gets_no_template_and_one_end(tmp_path, folder, record, name):
    ids = transformers.AutoTokenizer.from_pretrained(folder)(ASK + REPLY).input_ids
    assert lengths(written(tmp_path, [record], name), folder).samples == ((len(ids) + 1, 1),)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "tokens\n1200\n300\n300\n"),
        ("a.csv", "\ufeffMy lengths\r\nLength;Count\r\n1.200;1\r\n300;2\r\nTotal;3\r\n"),
        ("a.tsv", "id\tprompt_tokens\tcompletion_tokens\na\t1000\t200\nb\t1\t299\nc\t300\t0\n"),
        ("a.txt", "1200\n300\n\n300"),
        ("a.txt", "length\n1.2e+03\n300.0\n300"),
        ("a.json", "[1200, 300, 300]"),
        ("a.json", '{\n "version": 1,\n "data": [1200, 300, 300]\n}'),
        ("a.jsonl", "\n".join(json.dumps({"tokens": n}, indent=1) for n in (300, 1200, 300))),
        ("a.jsonl", "".join(json.dumps({"input_ids": [7] * n}) + "\n" for n in (300, 1200, 300))),
    ],
    ids=range(9),
)
def test_lengths_are_taken_as_they_are(tmp_path, name, text):
    (tmp_path / name).write_text(text, "utf-8")
    found = lengths(tmp_path / name)
    assert (found.samples, found.is_estimated) == (((300, 2), (1200, 1)), False)


def test_a_cell_may_hold_a_long_document(tmp_path):
    found = lengths(written(tmp_path, [{"text": "word,\n" * 50_000}], "a.csv"))
    assert found.samples == ((100_001, 1),)


def test_a_large_data_set_is_sampled_and_keeps_its_longest(tmp_path, monkeypatch):
    rng = random.Random(0)
    texts = [
        rng.choice(["word ", "7, ", "considerable "]) * (1 + int(rng.lognormvariate(4, 0.7)))
        for _ in range(20_000)
    ]
    path = written(tmp_path, [{"text": text} for text in sorted([*texts, "word " * 9000])])
    exact = Counter(estimated_tokens(text) + 1 for text in texts)
    monkeypatch.setattr(read, "COUNTED_WHOLE_CHARS", 0)
    monkeypatch.setattr(read, "_BAND_CHARS", 2**15)
    found = lengths(path)
    assert "of the 20,001 samples, drawn" in found.notes[0]
    assert (sum(count for _, count in found.samples), found.longest) == (20_001, 9001)
    tokens = sum(n * count for n, count in found.samples)
    assert tokens == pytest.approx(sum(n * count for n, count in exact.items()) + 9001, rel=0.03)


def test_the_tokenizer_beside_a_config_is_found(tmp_path, folder):
    config = {"model_type": "llama", "num_hidden_layers": 2, "vocab_size": 320}
    config |= {"hidden_size": 64, "num_attention_heads": 2, "intermediate_size": 128}
    (folder / "config.json").write_text(json.dumps(config))
    data = written(tmp_path, [{"messages": [USER, SAID]}] * 10)
    answer = podwright.estimate(folder, "1xh100", data=data, batch=4, epochs=2)
    assert answer.tokens == 20 * chat_tokens(folder, [USER, SAID])
    assert (answer.steps, answer.data.is_estimated) == (6, False)
    (folder / "config.json").unlink()


def test_an_estimate_says_so_and_widens_the_range(tmp_path):
    data = written(tmp_path, [{"text": "one two, three"}] * 64)
    guessed, known = (
        podwright.estimate("nano-llama", "1xh100", batch=8, **given)
        for given in ({"data": data}, {"lengths": "64x5"})
    )
    assert guessed.data.is_estimated
    assert guessed.compute_days == known.compute_days
    assert guessed.compute_days_range[1] > known.compute_days_range[1]
    assert "tokens are estimated" in guessed._repr_html_()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", "", "holds no samples"),
        ("a.jsonl", '{"text": "a"}\n{"text": ', "line 2 is not valid JSON"),
        ("a.jsonl", '{"body": "a"}', "its keys are 'body'"),
        ("a.jsonl", '{"text": "a", "images": ["a.png"]}', "whose tokens are not counted"),
        ("a.jsonl", '{"text": "a"}\n{"chosen": "a", "rejected": "b"}', "mixes pairs"),
        ("a.jsonl", '{"text": "你好,世界"}', "Give --tokenizer"),
        ("a.json", '[{"text": "a"},', "not a valid JSON list"),
        ("a.csv", "size,weight\n1,2\n", "no column of lengths or of text"),
        ("a.csv", "tokens\n12\nmany\n", "row 3, column tokens"),
        ("a.csv", "tokens,count\n4,\n", "count is ''"),
        ("a.csv", "tokens\n-4\n", "from 0 up"),
        ("a.csv", "prompt_tokens\n4\n", "has only prompt_tokens"),
        ("a.csv", "tokens\n99999999\n", "beyond the limits"),
        ("a.parquet", "PAR1", "a.parquet"),
        ("a.jsonl.gz", "", "Unpack it"),
    ],
)
def test_bad_data_names_its_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text, "utf-8")
    with pytest.raises(podwright.InputError) as caught:
        lengths(tmp_path / name, vocabulary=32_000)
    assert message in caught.value.message


def test_a_method_of_pairs_refuses_single_samples(tmp_path):
    with pytest.raises(podwright.InputError, match='no "chosen" and "rejected"'):
        lengths(written(tmp_path, [{"messages": [USER, SAID]}]), needs_pairs=True)


THOUGHT = "First add one, and then add another one." * 5


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_much_text_under_another_key_is_asked_about_and_then_counted(tmp_path, folder, name):
    path = written(tmp_path, [{"Question": ASK, "Steps": THOUGHT, "Answer": REPLY}] * 2, name)
    with pytest.raises(podwright.InputError, match="steps") as caught:
        lengths(path, folder)
    assert "--columns question+answer to leave it out" in caught.value.message
    whole = [USER, {"role": "assistant", "content": f"{THOUGHT}\n{REPLY}"}]
    for columns, chat in {"Question+Steps+Answer": whole, "question, answer": [USER, SAID]}.items():
        assert lengths(path, folder, columns=columns).samples == ((chat_tokens(folder, chat), 2),)
    with pytest.raises(podwright.InputError, match="has no 'reply'"):
        lengths(path, folder, columns="question+reply")


def test_text_that_repeats_the_other_keys_is_not_asked_about(tmp_path):
    record = {"instruction": ASK, "output": REPLY, "text": f"### {ASK} ### {REPLY}"}
    assert lengths(written(tmp_path, [record])).longest == estimated_tokens(record["text"]) + 1


def test_columns_name_lengths_ids_or_one_side_of_a_pair(tmp_path, folder):
    table = written(tmp_path, [{"id": 9, "asked": 30, "said": 12}], "a.csv")
    assert (
        podwright.estimate("gpt2", "1xh100", data=table, columns="asked+said", batch=1).tokens == 42
    )
    assert lengths(written(tmp_path, [{"ids": [5] * 17}]), columns="ids").longest == 17
    pair = written(tmp_path, [{"prompt": ASK, "chosen": [SAID], "rejected": [OTHER]}])
    side = lengths(pair, folder, columns="prompt+chosen")
    assert (side.longest, side.shorter) == (chat_tokens(folder, [USER, SAID]), ())


def test_keys_that_no_trainer_reads_are_to_be_rewritten(tmp_path):
    path = tmp_path / "tickets.jsonl"
    path.write_text('{"ticket": "Help", "reply": "Yes", "text": "Help. Yes"}')
    own, usual = (
        read_lengths(path, None, None, vocabulary=10**5, needs_pairs=False, columns=columns).notes
        for columns in ("ticket+reply", "text")
    )
    assert "rewrite ticket and reply" in own[0]
    assert usual == ()


def test_an_estimate_counts_the_reasoning_of_the_last_reply(tmp_path):
    thinking = SAID | {"reasoning_content": THOUGHT}
    bare, full = (
        lengths(written(tmp_path, [{"messages": [USER, reply, USER, reply]}])).longest
        for reply in (SAID, thinking)
    )
    assert full - bare == estimated_tokens(THOUGHT)


def test_a_folder_counts_no_held_out_split_and_no_description(tmp_path):
    for name in ("train-0.jsonl", "latest.jsonl", "test-0.jsonl", "dataset_info.json"):
        written(tmp_path, [{"tokens": 7}], name)
    found = lengths(tmp_path)
    assert found.samples == ((7, 2),)
    assert "test-0.jsonl" in found.notes[1]


def test_parquet_and_arrow_give_what_json_does(tmp_path):
    pa, parquet = map(pytest.importorskip, ("pyarrow", "pyarrow.parquet"))
    records = [{"messages": [USER, SAID]}, {"messages": [USER, OTHER | {"name": "b"}]}]
    table = pa.Table.from_pylist(records)
    parquet.write_table(table, tmp_path / "a.parquet")
    with pa.ipc.new_stream(tmp_path / "a.arrow", table.schema) as stream:
        stream.write_table(table)
    for name in ("a.parquet", "a.arrow"):
        assert lengths(tmp_path / name).samples == lengths(written(tmp_path, records)).samples


def test_named_columns_of_lengths_are_read_as_any_tables_numbers(tmp_path):
    (path := tmp_path / "a.csv").write_text("asked;said\n1.200;3,0e2\n15.000;20\n")
    assert lengths(path, columns="asked+said").samples == ((1500, 1), (15_020, 1))
    for cell, message in {"": "has no 'asked'", "#REF!": "row 3, column asked"}.items():
        path.write_text(f"asked,said\n12,3\n{cell},20\n")
        with pytest.raises(podwright.InputError, match=message):
            lengths(path, columns="asked+said")
