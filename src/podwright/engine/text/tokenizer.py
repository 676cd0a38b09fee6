"""A tokenizer: read from a model's files or made of plain bytes, and saved for transformers."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import tokenizers

from podwright.base.errors import InputError, quoted
from podwright.base.files import read_json, read_text, write_whole
from podwright.base.units import MIB

_DEFINITION = "tokenizer.json"
_SETTINGS = "tokenizer_config.json"
_OLD_SETTINGS = "special_tokens_map.json"
_CHAT_TEMPLATE = "chat_template.jinja"
# Never read. They show that a model has a tokenizer of its own, so that bytes would be wrong.
_SLOW_FILES = ("tokenizer.model", "spiece.model", "vocab.json", "vocab.txt")
TOKENIZER_FILES = (_DEFINITION, _SETTINGS, _OLD_SETTINGS, _CHAT_TEMPLATE, *_SLOW_FILES)

MAX_TOKENIZER_BYTES = 128 * MIB
_KEPT_SETTINGS = ("chat_template", "model_max_length")
_ROLES = ("bos_token", "eos_token", "unk_token", "pad_token")
# For settings that name no end token, as GPT-2's do not.
_USUAL_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>")
MASKS = ("[MASK]", "<mask>")
_BYTE_FALLBACK = re.compile(r"<0x[0-9A-F]{2}>")


@dataclass(frozen=True)
class Tokenizer:
    name: str
    # The two files as canonical JSON, so that the digest does not follow the library's version.
    definition: str = field(repr=False)
    settings: str = field(repr=False)

    @cached_property
    def size(self) -> int:
        return int(max(self._backend.get_vocab().values(), default=-1)) + 1

    @cached_property
    def start_ids(self) -> tuple[int, ...]:
        """What the tokenizer itself puts before a text."""
        marked, bare = self.encode("a"), self.encode_plain(["a"])[0]
        return tuple(marked[: marked.index(bare[0])] if bare else marked[:1])

    @cached_property
    def end_id(self) -> int | None:
        token = json.loads(self.settings)["eos_token"]
        return None if token is None else self._backend.token_to_id(token)

    @cached_property
    def closing_ids(self) -> tuple[int, ...]:
        """What the tokenizer itself puts after a text."""
        return tuple(self.encode("")[len(self.start_ids) :])

    @cached_property
    def pad_id(self) -> int | None:
        token = json.loads(self.settings)["pad_token"]
        return None if token is None else self._backend.token_to_id(token)

    @cached_property
    def mask(self) -> str | None:
        added = {token.content for token in self._backend.get_added_tokens_decoder().values()}
        return next((mask for mask in MASKS if mask in added), None)

    @cached_property
    def mask_id(self) -> int | None:
        return None if self.mask is None else self._backend.token_to_id(self.mask)

    @cached_property
    def special_ids(self) -> frozenset[int]:
        added = self._backend.get_added_tokens_decoder()
        return frozenset(token_id for token_id, token in added.items() if token.special)

    @cached_property
    def special_tokens(self) -> list[str]:
        return [str(self._backend.id_to_token(token_id)) for token_id in self.special_ids]

    @cached_property
    def roles(self) -> dict[str, str]:
        """Such as its `eos_token`."""
        settings = json.loads(self.settings)
        return {role: settings[role] for role in _ROLES if settings.get(role)}

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256((self.definition + self.settings).encode()).hexdigest()

    def encode(self, text: str) -> list[int]:
        """A prompt. It may spell special tokens, as a chat template does."""
        return self._encoded(self._backend, [text], add_special_tokens=True)[0]

    def encode_plain(self, texts: list[str]) -> list[list[int]]:
        """Data. No special token is added, and text that spells one stays text."""
        return self._encoded(self._plain_backend, texts, add_special_tokens=False)

    def encode_placed(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """A template's text, which spells all its special tokens, and where each token lies."""
        with self._encoding(text):
            encoding = self._backend.encode(text, add_special_tokens=False)
        return encoding.ids, encoding.offsets

    def framed(self, ids: Iterable[int]) -> list[int]:
        return [*self.start_ids, *ids, *self.closing_ids]

    def spelled(self, token_id: int) -> str:
        """One token on its own, without the space that may lead it."""
        text: str = self._backend.decode([token_id], skip_special_tokens=False)
        return text.strip() or text

    def stream(self, ids: Iterable[int], after: Sequence[int]) -> Iterator[str]:
        """The text that `ids` add to the prompt `after`, as soon as no later id can change it."""
        decode = self._backend.decode
        # A token's text depends on the one before (a leading space), so that stays as context.
        context = list(after)
        held: list[int] = []
        for token_id in ids:
            token = self._backend.id_to_token(token_id)
            # A padded vocabulary has ids without a token.
            if token is None or token_id in self.special_ids:
                continue
            held.append(token_id)
            text = decode(context + held)
            # A run of fallback bytes decodes as one: a bad byte at its end spoils all of it.
            if not text.endswith("\ufffd") and not _BYTE_FALLBACK.fullmatch(token):
                yield text[len(decode(context)) :]
                context, held = held, []
        if held:
            yield decode(context + held)[len(decode(context)) :]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(folder / _SETTINGS, self.settings)
        write_whole(folder / _DEFINITION, self.definition)

    @cached_property
    def _backend(self) -> tokenizers.Tokenizer:
        return tokenizers.Tokenizer.from_str(self.definition)

    @cached_property
    def _plain_backend(self) -> tokenizers.Tokenizer:
        backend = tokenizers.Tokenizer.from_str(self.definition)
        backend.encode_special_tokens = True
        return backend

    def _encoded(
        self, backend: tokenizers.Tokenizer, texts: list[str], *, add_special_tokens: bool
    ) -> list[list[int]]:
        with self._encoding("".join(texts[:1])):
            encodings = backend.encode_batch_fast(texts, add_special_tokens=add_special_tokens)
        return [encoding.ids for encoding in encodings]

    @contextmanager
    def _encoding(self, first: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the library raises nothing narrower
            raise InputError(
                f"The tokenizer {self.name} cannot encode {quoted(first)} or what follows: "
                f"{error}. Give UTF-8 text and a tokenizer that covers it."
            ) from None


@cache
def byte_tokenizer() -> Tokenizer:
    """Each byte of UTF-8 is its own id. NUL, which no text holds, ends a document."""
    # The byte-level alphabet: a visible byte stands for itself, the others for U+0100 onwards.
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    stand_ins = (letter for letter in alphabet if ord(letter) > 255)
    tokens = [chr(byte) if chr(byte) in alphabet else next(stand_ins) for byte in range(256)]
    # A special token is matched in the raw text, where NUL's stand-in is a Latvian letter.
    tokens[0] = "\0"
    step = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": False,
        "use_regex": False,
    }
    vocabulary = {token: byte for byte, token in enumerate(tokens)}
    definition = {
        "version": "1.0",
        "normalizer": None,
        "pre_tokenizer": step,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
        "post_processor": None,
        "decoder": step,
    }
    return assembled("bytes", definition, {"eos_token": "\0"})


def read_tokenizer(path: Path, name: str) -> Tokenizer | None:
    """From a folder or a tokenizer.json. None for a folder without any tokenizer's files."""
    file = path / _DEFINITION if path.is_dir() else path
    if path.is_dir() and not file.exists():
        found = [other for other in TOKENIZER_FILES if (path / other).exists()]
        if not found:
            return None
        raise InputError(
            f"{name} has {', '.join(found)} but no {_DEFINITION}. Write one with transformers: "
            "AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER), "
            "and give that folder as --tokenizer."
        )
    text = read_text(file, MAX_TOKENIZER_BYTES)
    # A file of another name is not the one that the settings beside it describe.
    settings = _read_settings(file.parent) if file.name == _DEFINITION else {}
    try:
        return assembled(name, json.loads(text), settings)
    except Exception as error:  # the library raises nothing narrower
        raise InputError(
            f"{file} or the settings beside it are not a tokenizer's: {str(error)[:200]}. "
            f"Give a {_DEFINITION} as transformers saves it, or its folder."
        ) from None


def _read_settings(folder: Path) -> dict[str, Any]:
    settings = read_json(folder / _SETTINGS) if (folder / _SETTINGS).exists() else {}
    # As in transformers, the old file counts only beside settings of its own age.
    if "added_tokens_decoder" not in settings and (folder / _OLD_SETTINGS).exists():
        settings |= read_json(folder / _OLD_SETTINGS)
    if (folder / _CHAT_TEMPLATE).exists():
        settings["chat_template"] = read_text(folder / _CHAT_TEMPLATE)
    return settings


def assembled(name: str, definition: dict[str, Any], settings: dict[str, Any]) -> Tokenizer:
    """Move what the settings add to the vocabulary into the definition, which then says it all."""
    definition = definition | {"truncation": None, "padding": None}
    if definition["model"].get("dropout"):
        definition["model"] = definition["model"] | {"dropout": None}
    token_id = tokenizers.Tokenizer.from_str(json.dumps(definition)).token_to_id
    added = {token["content"]: token for token in definition.get("added_tokens", ())}
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    for number, token in settings.get("added_tokens_decoder", {}).items():
        added.setdefault(token["content"], plain | token | {"id": int(number)})

    roles: dict[str, str | None] = dict.fromkeys(_ROLES)
    roles["eos_token"] = next((end for end in _USUAL_ENDS if end in added), None)
    for role in _ROLES:
        token = settings.get(role)
        content = token["content"] if isinstance(token, dict) else token
        if content and (content in added or token_id(content) is not None):
            roles[role] = content
    for content in filter(None, roles.values()):
        entry = added.get(content) or plain | {"id": token_id(content), "content": content}
        added[content] = entry | {"special": True}
    definition["added_tokens"] = sorted(added.values(), key=lambda token: token["id"])

    kept: dict[str, Any] = {key: settings[key] for key in _KEPT_SETTINGS if key in settings}
    # The generic class takes tokenizer.json as it is. A model's own class rebuilds the steps.
    kept |= roles | {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
    }
    tokenizer = Tokenizer(
        name, json.dumps(definition, sort_keys=True), json.dumps(kept, sort_keys=True, indent=2)
    )
    if not tokenizer.size:
        raise ValueError("the vocabulary is empty")
    return tokenizer
