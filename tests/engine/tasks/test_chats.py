"""Conversations become the tokens and masks that transformers makes of them."""

import json

import numpy as np
import pytest
import transformers

from podwright.base.errors import InputError
from podwright.engine.tasks.chat_files import conversations
from podwright.engine.tasks.chats import store_chats
from podwright.engine.tasks.task import Replies
from podwright.engine.text import template
from podwright.engine.text.tokenizer import read_tokenizer
from tests.engine.chatting import (
    STYLES,
    plain,
    some_chats,
    tagged,
    turns,
    write_chats,
    write_tokenizer,
)

SYSTEM = {"role": "system", "content": "Be brief."}
HELLO = turns("Hello", "Hi")


@pytest.fixture
def store(tmp_path):
    def stored(chats, source=None, seq_len=160):
        folder = write_tokenizer(tmp_path / "model", plain("chatml") if source is None else source)
        data, task = write_chats(tmp_path / "chats.jsonl", chats), Replies(seq_len + 1)
        file = tmp_path / "tokens.bin"
        corpus = store_chats(data, read_tokenizer(folder, "ours"), task, file, lambda _: None)
        rows = np.fromfile(file, "<u4").astype(np.int64).reshape(-1, task.stride)
        return task.examples(rows, ()), corpus

    return stored


def assert_as_transformers(examples, chats, folder, source, **variables):
    theirs = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    for inputs, targets, chat in zip(examples.inputs, examples.targets, chats, strict=True):
        found = theirs.apply_chat_template(
            chat, chat_template=source, return_assistant_tokens_mask=True, **variables
        )
        ids = np.array(found["input_ids"][: len(inputs) + 1])
        wanted = np.where(found["assistant_masks"][: len(ids)], ids, -1)[1:]
        assert inputs[: len(ids) - 1].tolist() == ids[:-1].tolist()
        assert targets.tolist() == [*wanted, *[-1] * (len(targets) - len(wanted))]


@pytest.mark.parametrize(("form", "style"), [*((plain, s) for s in STYLES), (tagged, "chatml")])
def test_tokens_and_masks(store, tmp_path, form, style):
    thinking = [turn | {"reasoning_content": "Hm."} for turn in turns("a", "b", "c", "d")]
    chats = [*some_chats(8), turns("same", "same", " x ", " spaced ", "and then"), thinking]
    chats += [[SYSTEM, *turns("a", "b", "c", "d")]] * (style != "strict turns")
    examples, corpus = store(chats, form(style))
    assert_as_transformers(examples, chats, tmp_path / "model", tagged(style))
    assert corpus.reply_tokens == (examples.targets >= 0).sum()
    assert not any("learn to stop" in note for note in corpus.notes)


def test_tools_are_context_and_their_calls_are_learned(store, tmp_path):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "é", "arguments": {"n": 3}}}]}
    chat = [HELLO[0], call | {"content": None}, {"role": "tool", "content": "9"}, HELLO[1]]
    tools = [{"name": "é<", "most": 10}]
    examples, _ = store(
        [{"messages": chat, "tools": each} for each in (tools, json.dumps(tools))], seq_len=250
    )
    chat[1] = call | {"content": ""}
    assert_as_transformers(examples, [chat] * 2, tmp_path / "model", tagged("chatml"), tools=tools)


def test_a_turn_of_weight_0_is_not_learned(store):
    chat = turns("a", "wrong", "again", "right")
    examples, _ = store([chat, [chat[0], chat[1] | {"weight": 0}, *chat[2:]]], tagged("chatml"))
    both, second = (np.flatnonzero(targets >= 0).tolist() for targets in examples.targets)
    assert second == both[np.flatnonzero(np.diff(both) > 1)[0] + 1 :]


def test_whatever_is_cut_or_left_out_is_said(store, tmp_path):
    long, spelled = turns("a", "pod " * 60), turns("a<|end|>", "b")
    chats = [HELLO, long, turns("pod " * 60, "b"), turns("alone"), turns("a", " "), spelled]
    examples, corpus = store(chats, seq_len=48)
    assert_as_transformers(examples, [HELLO, long, spelled], tmp_path / "model", tagged("chatml"))
    wanted = [("no reply of", 2, 4), ("no reply starts", 1, 3), ("Cut", 1, 2), ("special", 1, 6)]
    for note, (words, count, line) in zip(corpus.notes, wanted, strict=True):
        assert words in note
        assert f"{count} of 6 conversations, first {tmp_path}/chats.jsonl, line {line}." in note
    enough = int(corpus.notes[2].split("--seq-len ")[1].split()[0])
    assert not any("--seq-len" in note for note in store(chats[:3], seq_len=enough)[1].notes)


def test_a_template_that_drops_a_message_or_never_stops_is_pointed_out(store):
    source = (
        "{% for m in messages if m.role != 'system' %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    )
    notes = " ".join(store([[SYSTEM, *HELLO]], source)[1].notes)
    assert "drops or changes a message" in notes
    assert "may not learn to stop" in notes
    calling = [HELLO[0], HELLO[1] | {"tool_calls": [{"function": {"name": "multiply"}}]}]
    assert "a call of a tool" in store([calling], plain("strict turns"))[1].notes[0]


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [SYSTEM | {"role": "Developer"}, HELLO[0] | {"name": None}, HELLO[1]]},
        {"system": "Be brief.", "messages": [HELLO[0] | {"content": ["He", "llo"]}, HELLO[1]]},
        {"messages": [SYSTEM, HELLO[0], HELLO[1] | {"content": [{"type": "text", "text": "Hi"}]}]},
        {
            "conversations": [
                {"from": "system", "value": "Be brief."},
                {"from": "human", "value": "Hello"},
                {"from": "gpt", "value": "Hi"},
            ]
        },
    ],
)
def test_the_forms_that_users_have(tmp_path, record):
    (file := tmp_path / "chats.jsonl").write_text(
        f"\ufeff\r\n{json.dumps(record)}\r\n\r\n", "utf-8"
    )
    assert [chat.messages for chat in conversations(file)] == [[SYSTEM, *HELLO]]


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ({"text": "Hello"}, 'line 2 has no key "messages"'),
        ({"messages": "Hello"}, "is not a list"),
        (["Hello"], "line 2, message 1 is not an object"),
        ([{"content": "a"}], 'has no "role"'),
        ([{"role": "user"}], 'has no "content"'),
        ([HELLO[0], {"role": "asistant", "content": "a"}], "message 2 has the unknown role"),
        (turns([{"type": "image"}]), "'image'}, which is not text"),
        (turns(7), "7, which is not text"),
        ([HELLO[1] | {"weight": 0.5}], "Give 0 or 1"),
        (turns("\ud83d"), "half a character"),
        (turns("\ufdd2"), r"U\+FDD2"),
        (HELLO * 1001, "more than 2,000 messages"),
        ({"messages": [SYSTEM], "system": "a"}, "Keep one"),
        ({"messages": HELLO, "tools": "{"}, '"tools" is not valid JSON'),
    ],
)
def test_bad_lines(store, record, words):
    with pytest.raises(InputError, match=words):
        store([HELLO, record])


@pytest.mark.parametrize(
    ("chats", "source", "words"),
    [
        ([turns("alone"), []], None, "has a reply to learn"),
        ([turns("pod " * 200, "b")], None, r"a reply within --seq-len 160. --seq-len \d+ would"),
        ([HELLO, [SYSTEM, *HELLO]], plain("strict turns"), "line 2: .* 'No system role'"),
        ([HELLO], "", "has no chat template"),
        ([HELLO], "{% for %}", "not valid Jinja, on its line 1"),
        ([HELLO], "{{ messages[0].content }}", "does not show where message 2 lies"),
        ([HELLO], "{{ messages.__class__ }}", "leave its sandbox, at '__class__'"),
        ([HELLO], "{{ 'a' * 10**7 }}", "writes 10,000,000 characters"),
        (
            [HELLO],
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
            "may loop for ever",
        ),
    ],
)
def test_what_cannot_be_learned(store, tmp_path, monkeypatch, chats, source, words):
    monkeypatch.setattr(template, "MOST_RENDERING_S", 0.3)
    with pytest.raises(InputError, match=words):
        store(chats, source)
    assert not (tmp_path / "tokens.bin").exists()


def test_a_template_file_comes_first_and_a_list_gives_its_default(tmp_path):
    named = [{"name": "rag", "template": "a"}, {"name": "default", "template": "b"}]
    folder = write_tokenizer(tmp_path, named)
    assert template.template_source(read_tokenizer(folder, "ours")) == "b"
    (folder / "chat_template.jinja").write_text("c")
    assert template.template_source(read_tokenizer(folder, "ours")) == "c"
