import errno
import json
import os
import shutil
import tracemalloc

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from podwright.base.errors import InputError
from podwright.base.records import from_data, to_data
from podwright.engine.text import sources
from podwright.engine.text.corpus import Corpus, source_digest, tokenize
from podwright.engine.text.tokenizer import byte_tokenizer, read_tokenizer

BYTES = byte_tokenizer()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


@pytest.fixture
def run(tmp_path):
    def run(files, tokenizer=BYTES, name=""):
        target = tmp_path / "out" / "tokens.bin"
        corpus = tokenize(write(tmp_path / "data", files) / name, tokenizer, target)
        ids = np.fromfile(target, corpus.dtype).tolist()
        assert len(ids) == corpus.tokens
        return corpus, ids

    return run


def test_documents_are_the_librarys_tokens_and_an_end(run, tokenizer, library, prose):
    texts = [prose * 4, "a sea", prose * 2, " the\nend "]
    lines = "".join(json.dumps({"id": 7, "text": text}) + "\n" for text in texts[1:])
    corpus, ids = run({"a.txt": texts[0], "b.jsonl": lines}, tokenizer)
    assert ids == [i for text in texts for i in (*library.encode(text).ids, tokenizer.end_id)]
    assert corpus == Corpus(len(ids), documents=4, dtype="uint16", notes=())
    assert from_data(Corpus, to_data(corpus), "test") == corpus


def test_text_that_spells_a_special_token_stays_text(run, tokenizer, library):
    _, ids = run({"a.txt": "one </s> two <s> Ā"}, tokenizer)
    assert ids.count(tokenizer.end_id) == 1
    assert library.decode(ids) == "one </s> two <s> Ā"


def test_a_large_vocabulary_takes_four_bytes(run, tmp_path):
    made = Tokenizer(models.WordLevel({"a": 0, "b": 65_536}, unk_token="a"))
    made.pre_tokenizer = pre_tokenizers.Whitespace()
    made.save(str(tmp_path / "words.json"))
    corpus, ids = run({"1.txt": "a b", "2.txt": "b"}, read_tokenizer(tmp_path / "words.json", "w"))
    assert (corpus.dtype, ids) == ("uint32", [0, 65_536, 65_536])
    assert "no end token" in corpus.notes[0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffé\r\nb"),
        ("A.TXT", "é\rb"),
        ("book", "é\nb"),
        ("code.py", "é\nb"),
        ("a.jsonl", '\ufeff\r\n{"text": "é\\nb"}\r\n \r\n'),
        ("a.NDJSON", '{"text": "\\u00e9\\nb"}'),
        ("a.json", '{"text": "é\\nb", "n": ' + "9" * 5000 + "}"),
    ],
    ids=lambda value: value[:10],
)
def test_ways_to_save_one_text(run, name, content):
    assert bytes(run({name: content}, name=name)[1]) == "é\nb\0".encode()


def test_a_folder_is_read_in_order_and_says_what_it_skips(run, tmp_path):
    files = {"b.txt": "3", "a/z.MD": "2", "a/b/c.jsonl": '{"text": "1"}\n{"text": " "}'}
    hidden = {".git/a.txt": "x", "._b.txt": "x"}
    write(tmp_path / "data", files).joinpath("a/loop").symlink_to(tmp_path / "data")
    corpus, ids = run(hidden | {"README.md": "x", "c.txt.gz": "x", "d.txt": ""})
    assert (bytes(ids).split(b"\0"), corpus.documents) == ([b"1", b"2", b"3", b""], 3)
    assert corpus.notes[0].startswith("Skipped 'README.md', 'c.txt.gz'.")
    assert corpus.notes[0].endswith("Unpack it first.")
    assert corpus.notes[1] == "Documents without text were skipped: 2."


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"text": "a', "is not valid JSON"),
        ('["text"]', "is not a JSON object"),
        ('{"messages": []}', "only 'messages'. Conversations train only a decoder"),
        ('{"text": null}', "is not a string"),
        ('{"text": "\\ud83d"}', "half a character"),
        pytest.param("[" * 100_000, "nested too deep", id="deep"),
        pytest.param(json.dumps({"text": "a" * 200_000}), "longer than 200,000", id="long"),
    ],
)
def test_a_bad_line_is_named(run, line, message, monkeypatch):
    monkeypatch.setattr(sources, "MAX_LINE_CHARS", 200_000)
    with pytest.raises(InputError, match=rf"a\.jsonl, line 3\b.*{message}"):
        run({"a.jsonl": '{"text": "a"}\n\n' + line})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "", "is empty"),
        ("a.txt", "\ufeff \r\n", "is empty"),
        ("a.jsonl", '\n{"text": ""}', "is empty"),
        *[
            (name, '{"text": "café"}'.encode(encoding), "is not UTF-8")
            for name in ("a.txt", "a.jsonl")
            for encoding in ("cp1252", "utf-16")
        ],
        ("a.txt", "plain".encode("utf-16-le"), "is not UTF-8"),
        ("a.jsonl", '{"text": "a"}'.encode("utf-16-be"), "is not UTF-8"),
        ("a.jsonl.gz", "x", "is compressed"),
        ("a.parquet", "x", "is a table"),
        ("a.CSV", "text\nx", "is a table"),
    ],
)
def test_bad_data_is_named_and_leaves_nothing(run, tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name} {message}"):
        run({name: content}, name=name)
    assert not list(tmp_path.glob("out/*"))


def test_a_full_disk_leaves_the_old_file(run, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    run({"a.txt": "a"})
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        run({"a.txt": "other"})
    assert [file.read_bytes() for file in (tmp_path / "out").iterdir()] == [b"a\0\0\0"]


def test_one_huge_line_streams_with_progress(tmp_path):
    write(tmp_path, {"a.txt": "x" * 30_000_000})
    shares = []
    tracemalloc.start()
    corpus = tokenize(tmp_path / "a.txt", BYTES, tmp_path / "tokens.bin", shares.append)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert corpus.tokens == 30_000_001
    assert peak_bytes < 8_000_000
    assert shares == sorted(shares)
    assert shares[0] < 0.1 < shares[-1] == 1


def test_the_digest_follows_content_and_not_place(tmp_path):
    first = write(tmp_path / "first", {"a.txt": "ab", "sub/b.txt": "c"})
    moved = write(shutil.copytree(first, tmp_path / ".moved"), {"cover.png": "x"})
    assert source_digest(first) == source_digest(moved)
    others = [
        write(tmp_path / "border", {"a.txt": "a", "sub/b.txt": "bc"}),
        write(tmp_path / "order", {"z.txt": "ab", "sub/b.txt": "c"}),
        write(tmp_path / "kind", {"a.jsonl": "ab", "sub/b.txt": "c"}),
    ]
    assert len({source_digest(folder) for folder in (first, *others)}) == 4


def test_the_digest_refuses_what_holds_no_data(tmp_path):
    write(tmp_path, {"set/README.md": "x", "set/data/train.parquet": "x", "lost/a.txt": "x"})
    (tmp_path / "lost/b.txt").symlink_to("gone")
    os.mkfifo(tmp_path / "pipe")
    for name, message in {
        "missing": "Cannot read .*missing",
        "lost": "Cannot read .*b.txt",
        "set": "holds no data.*train.parquet is a table",
        "pipe": "not a plain file",
    }.items():
        with pytest.raises(InputError, match=message):
            source_digest(tmp_path / name)
