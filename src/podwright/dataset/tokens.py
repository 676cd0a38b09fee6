"""A sample's tokens: counted with a tokenizer, or estimated where none is at hand."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.paths import existing_path
from podwright.dataset.samples import Sample
from podwright.engine.text.template import Conversation, chat_template
from podwright.model.load import hub_address, is_preset
from podwright.model.read.toml_spec import preset_sources

if TYPE_CHECKING:
    from podwright.engine.text.tokenizer import Tokenizer

LARGE_VOCABULARY = 100_000
_DEFINITION = "tokenizer.json"
_REASONING = ("reasoning_content", "reasoning", "thinking")
_TOKENS_A_MESSAGE = 5  # ChatML's: a mark, the role and a new line before, a mark and one after
# What byte-pair tokenizers with a large vocabulary split text into: words, digits, marks, ends
# of lines, indents, and in other scripts a few letters or an ideograph.
_PIECES = re.compile(
    r"[A-Za-z][a-z]{0,9}|\d{1,2}|[!-/:-@\[-`{-~]{1,3}\n*|\n+|[ \t]{2,}"
    r"|[\u0370-\u07ff]{1,3}|[\u4e00-\u9fff]{1,2}(?=[\u4e00-\u9fff]{2})|[^\x00-\x7f]"
)


def estimated_tokens(text: str) -> int:
    return _PIECES.subn("", text)[1]


def tokenizer_for(model: object, given: Source | None) -> "Tokenizer | None":
    """The model's own lies beside its config, on the hub, or for a preset in the hub's cache."""
    if not find_spec("tokenizers"):
        if given is not None:
            raise InputError("--tokenizer needs the tokenizers library: pip install 'tokenizers<1'")
        return None
    from podwright.engine.origin import open_tokenizer
    from podwright.engine.text.tokenizer import read_tokenizer

    if given is not None:
        return open_tokenizer(os.fspath(given))
    if not isinstance(model, str | os.PathLike):
        return None
    name = os.fspath(model)
    if is_preset(model):
        name = preset_sources().get(name.lower(), name)
        folder = _in_cache(name)
    elif path := existing_path(model):
        is_own = path.name == "config.json" or path.suffix == ".safetensors"
        folder = path if path.is_dir() else path.parent if is_own else None
    else:
        try:
            return open_tokenizer(name) if hub_address(name) else None
        except InputError:  # it has none, or the hub is out of reach: the answer says so
            return None
    return read_tokenizer(folder, name) if folder and (folder / _DEFINITION).is_file() else None


def _in_cache(repository: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    file = try_to_load_from_cache(repository, _DEFINITION) if hub_address(repository) else None
    return Path(file).parent if isinstance(file, str) else None


def has_template(tokenizer: "Tokenizer") -> bool:
    return bool(json.loads(tokenizer.settings).get("chat_template"))


def _reasoning(chat: Conversation) -> list[str]:
    """The templates of Qwen3 and gpt-oss keep only what follows the last question."""
    last = takewhile(lambda message: message["role"] != "user", reversed(chat.messages))
    return [m[key] for m in last for key in _REASONING if isinstance(m.get(key), str)]


@contextmanager
def counting(tokenizer: "Tokenizer | None") -> Iterator[Callable[[Sample], int]]:
    def of_text(text: str) -> int:
        return len(tokenizer.encode_plain([text])[0]) if tokenizer else estimated_tokens(text)

    def plainly(sample: Sample) -> int:
        if isinstance(sample, Conversation):
            extras = [
                sample.variables.get("tools"),
                *(m.get("tool_calls") for m in sample.messages),
            ]
            texts = [*(m["content"] for m in sample.messages), *_reasoning(sample)]
            texts += [json.dumps(each, ensure_ascii=False) for each in extras if each]
            return sum(map(of_text, texts)) + _TOKENS_A_MESSAGE * len(sample.messages)
        if isinstance(sample, int):
            return sample
        # With the token that ends it.
        return (len(tokenizer.encode(sample)) if tokenizer else of_text(sample)) + 1

    if tokenizer is None or not has_template(tokenizer):
        yield plainly
        return
    with chat_template(tokenizer) as template:

        def count(sample: Sample) -> int:
            if not isinstance(sample, Conversation):
                return plainly(sample)
            return len(tokenizer.encode_placed(template.text_and_replies(sample)[0])[0])

        yield count
