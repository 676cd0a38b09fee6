"""What one record means: a sequence or a pair, as text, as a conversation or as a length."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from podwright.base.errors import InputError, quoted
from podwright.base.table import column_name
from podwright.engine.tasks.chat_files import conversation_in
from podwright.engine.text.sources import CHAT_KEYS, checked_text
from podwright.engine.text.template import Conversation

Sample = str | Conversation | int

COUNT = "count"  # of the samples that a row of lengths stands for
_WHOLE = ("tokens", "length", "num_tokens", "n_tokens", "total_tokens", "seq_len")
_ASKED = ("prompt_tokens", "input_tokens")
_ANSWERED = ("completion_tokens", "response_tokens", "output_tokens")
_SIDES = ("chosen", "rejected")
LENGTH_KEYS = (*_WHOLE, *_ASKED, *_ANSWERED, *(f"{side}_tokens" for side in _SIDES))

_PROMPTS = ("instruction", "prompt", "question", "query", "problem", "input")
_REPLIES = ("completion", "output", "response", "solution", "answer")
_SYNONYMS = {"system_prompt": "system", "conversation": "messages"}
TEXT_KEYS = ("text", "system", "context", *CHAT_KEYS, *_PROMPTS, *_REPLIES, *_SIDES, *_SYNONYMS)
_UNREAD_SHARE = 0.2  # of the text that is counted: the error of an estimate without a tokenizer

_MEDIA = ("image", "images", "video", "videos", "audio", "audios")
# ShareGPT's names in LLaMA-Factory, and ms-swift's.
_TOOL_ROLES = {
    **dict.fromkeys(("function_call", "tool_call"), "assistant"),
    **dict.fromkeys(("observation", "tool_response"), "tool"),
}


def in_usual_keys(record: dict[str, Any], columns: Sequence[str], where: str) -> dict[str, Any]:
    """With `columns`, only those count: lengths, token ids, messages, or texts in turn."""
    record = {column_name(key): value for key, value in record.items()}
    if not columns:
        return {_SYNONYMS[key]: record[key] for key in record.keys() & _SYNONYMS} | record
    if missing := [name for name in columns if name not in record]:
        keys = ", ".join(map(quoted, list(record)[:6]))
        raise InputError(f"{where} has no {quoted(missing[0])}, only {keys}. Check --columns.")
    if set(columns) >= set(_SIDES):
        return {name: record[name] for name in columns}
    values = [record[name] for name in columns]
    if not any(map(_holds_text, values)):
        sizes = (len(each) if isinstance(each, list) else each for each in values)
        tokens = sum(whole_number(*each, where) for each in zip(sizes, columns, strict=True))
        return {"tokens": tokens, COUNT: record.get(COUNT, 1)}
    if any(isinstance(value, list) for value in values):
        roles = ["user"] * (len(values) - 1) + ["assistant"]
        turns = (_turns(value, role, where) for value, role in zip(values, roles, strict=True))
        return {"messages": [each for some in turns for each in some], "tools": record.get("tools")}
    first, *rest = (_text("" if value is None else value, where) for value in values)
    return {"instruction": first, "output": "\n".join(rest)} if rest else {"text": first}


def _holds_text(value: object) -> bool:
    return (
        any(map(_holds_text, value[:1]))
        if isinstance(value, list)
        else isinstance(value, str | dict)
    )


def check_all_is_read(records: Iterable[tuple[dict[str, Any], str]], source: str) -> None:
    """Trainers read nothing beside a list of messages. Other keys, users join as they like."""
    counted, unread, read = 0, Counter[str](), dict[str, None]()
    for record, where in records:
        if any(isinstance(record.get(key), list) for key in (*CHAT_KEYS, *_SIDES, "prompt")):
            return
        text = "\n".join(map(_all_text, samples_in(record, where)))
        counted += len(text)
        for key, value in record.items():
            is_prose = isinstance(value, str) and (" " in value or not value.isascii())
            if is_prose and key != "tools" and value.strip() not in text:
                unread[key] += len(value)
            elif isinstance(value, str) and key in TEXT_KEYS:
                read[key] = None
    for key, size in unread.most_common(1):
        if size > _UNREAD_SHARE * counted:
            names = "+".join(read)
            raise InputError(
                f"{source} has much text under {quoted(key)}, which may or may not be trained on. "
                f"Give --columns {names}+{key} to count it, or --columns {names} to leave it out."
            )


def _all_text(sample: Sample) -> str:
    if isinstance(sample, Conversation):
        return "\n".join(message["content"] for message in sample.messages)
    return str(sample)


def stated_lengths(record: dict[str, Any], where: str) -> list[int] | None:
    """Of a record that holds lengths or token ids. A side's length is without its prompt's."""
    if isinstance(ids := record.get("input_ids"), list):
        return [len(ids)]
    given = {key: record[key] for key in LENGTH_KEYS if type(record.get(key)) in (int, float)}
    if not given or any(record.get(key) for key in TEXT_KEYS):
        return None
    sizes = {key: whole_number(value, key, where) for key, value in given.items()}
    asked, answered, whole = (
        next((sizes[key] for key in keys if key in sizes), None)
        for keys in (_ASKED, _ANSWERED, _WHOLE)
    )
    sides = [sizes[key] for side in _SIDES if (key := f"{side}_tokens") in sizes]
    if len(sides) == 2:
        return [(asked or 0) + side for side in sides]
    if whole is not None and not sides:
        return [whole]
    if sides or asked is None or answered is None:
        raise InputError(
            f"{where} has only {', '.join(sizes)}. Give tokens, or prompt_tokens and "
            "completion_tokens, or chosen_tokens and rejected_tokens."
        )
    return [asked + answered]


def whole_number(value: object, key: str, where: str) -> int:
    if not isinstance(value, int | float) or not 0 <= value < 1e15 or value != int(value):
        raise InputError(f"{where}: {key} is {quoted(value)}. Give a whole number from 0 up.")
    return int(value)


def samples_in(record: dict[str, Any], where: str) -> list[Sample]:
    """One, or the two of a preference pair."""
    if (lengths := stated_lengths(record, where)) is not None:
        return list(lengths)
    record = {key: value for key, value in record.items() if value is not None}
    if media := next((key for key in _MEDIA if record.get(key)), None):
        raise InputError(
            f'{where} has "{media}", whose tokens are not counted. Give a table of lengths.'
        )
    for end in ("", "_messages"):
        if all(side + end in record for side in _SIDES):
            return [_answered(record, record[side + end], where) for side in _SIDES]
    chat = _first(record, CHAT_KEYS)
    if chat is not None and "rejected_response" in record:  # it replaces the last reply
        turns = _turns(chat, "user", where)
        other = [*turns[:-1], *_turns(record["rejected_response"], "assistant", where)]
        return [_conversation(record, each, where) for each in (turns, other)]
    if chat is not None:
        return [_conversation(record, _listed(chat, where), where)]
    if "text" in record:
        return [_text(record["text"], where)]
    reply = _first(record, _REPLIES)
    if reply is not None and _first(record, _PROMPTS) is not None:
        return [_answered(record, reply, where)]
    keys = ", ".join(map(quoted, list(record)[:6])) or "none"
    raise InputError(
        f'{where} is no sample: its keys are {keys}. Give "messages", "text", "prompt" with '
        '"completion", "instruction" with "output", "chosen" with "rejected", or "tokens". '
        "Or name the keys that are trained on as --columns."
    )


def _first(record: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((record[key] for key in keys if key in record), None)


def _answered(record: dict[str, Any], reply: object, where: str) -> Sample:
    """TRL joins a plain `prompt` to its reply as text. All else goes through the template."""
    if isinstance(reply, list) and reply[1:] and _role(reply[0]) in ("system", "user", "human"):
        return _conversation(record, reply, where)  # it repeats its prompt
    if (chat := _first(record, CHAT_KEYS)) is not None:
        asked = _listed(chat, where)
    elif isinstance(record.get("prompt"), list):
        asked = record["prompt"]
    else:
        keys = [key for key in (*_PROMPTS, "context") if record.get(key)]
        prompt = "\n".join(_text(record[key], where) for key in keys)
        if isinstance(reply, str) and keys in ([], ["prompt"]) and "system" not in record:
            return prompt + _text(reply, where)
        asked = [*_history(record, where), {"role": "user", "content": prompt}]
    return _conversation(record, [*asked, *_turns(reply, "assistant", where)], where)


def _history(record: dict[str, Any], where: str) -> list[dict[str, Any]]:
    """Alpaca's earlier turns."""
    pairs = record.get("history") or []
    if not isinstance(pairs, list) or any(not isinstance(p, list) or len(p) != 2 for p in pairs):
        raise InputError(f'{where}: "history" is not a list of [prompt, reply]. Make it one.')
    return [
        {"role": role, "content": text}
        for pair in pairs
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


def _turns(stated: object, role: str, where: str) -> list[Any]:
    if isinstance(stated, list):
        return stated
    return [stated if isinstance(stated, dict) else {"role": role, "content": _text(stated, where)}]


def _listed(stated: object, where: str) -> list[Any]:
    """Some data sets hold the messages as a string of JSON."""
    try:
        listed = json.loads(stated) if isinstance(stated, str) else stated
    except (ValueError, RecursionError):
        listed = None
    if not isinstance(listed, list) or not listed:
        raise InputError(f"{where} has no list of messages in JSON. Write one, or remove it.")
    return listed


def _role(message: object) -> str:
    return str(message.get("role") or message.get("from")) if isinstance(message, dict) else ""


def _conversation(record: dict[str, Any], messages: list[Any], where: str) -> Conversation:
    chat = record | {"messages": list(map(_plain, messages))}
    if messages and _role(messages[0]) == "system":
        chat.pop("system", None)
    return conversation_in(chat, where)


def _plain(message: Any) -> Any:
    """In OpenAI's form. LLaMA-Factory also has parts whose text is a `value`."""
    if not isinstance(message, dict):
        return message
    if (role := _role(message)) in _TOOL_ROLES:
        message = message | {"role": _TOOL_ROLES[role]}
    if isinstance(parts := message.get("content"), list):
        texts = [
            part.get("value", part)
            if isinstance(part, dict) and part.get("type") in ("text", "reasoning", "tool_call")
            else part
            for part in parts
        ]
        message = message | {"content": texts}
    return message


def _text(value: object, where: str) -> str:
    if not isinstance(value, str | int | float):
        raise InputError(f"{where} holds {quoted(value)}, which is not text. Give a string.")
    return checked_text(str(value), where)
