"""A small tokenizer, and chat templates in the styles of published ones.

Between OPEN and CLOSE stands what the assistant writes, up to its end token. `plain` leaves these
out, and `tagged` turns them into the tags from which transformers makes its mask.
"""

import json
import random
from functools import cache

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

VOCABULARY = 320
_SPECIAL = ["<s>", "</s>", "<|turn|>", "<|end|>", "<|role|>", "[ASK]", "[/ASK]"]
STYLES = {
    "chatml": (
        "{% if messages[0].role != 'system' %}<|turn|>system\nBe kind.<|end|>\n{% endif %}"
        "{% if tools %}<|turn|>tools\n{{ tools | tojson }}<|end|>\n{% endif %}"
        "{% for m in messages %}<|turn|>{{ m.role + '\\n' }}{% if m.role == 'assistant' %}"
        "OPEN{{ m.content }}{% for call in m.tool_calls or [] %}{{ call.function | tojson }}"
        "{% endfor %}<|end|>CLOSE{% else %}{{ m.content }}<|end|>{% endif %}{{ '\\n' }}{% endfor %}"
        "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
    ),
    "headers, trimmed": (
        "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}<|role|>{{ '\\n\\n' }}"
        "{% if m.role == 'assistant' %}OPEN{{ m.content | trim }}<|end|>CLOSE"
        "{% else %}{{ m.content | trim }}<|end|>{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<|turn|>assistant<|role|>{{ '\\n\\n' }}{% endif %}"
    ),
    "brackets, with the system message in the last question": (
        "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[ASK] "
        "{% if loop.last and messages[0].role == 'system' %}{{ messages[0].content }} {% endif %}"
        "{{ m.content }}[/ASK]{% elif m.role == 'assistant' %}"
        "OPEN{{ ' ' + m.content.strip() + ' ' + eos_token }}CLOSE{% endif %}{% endfor %}"
    ),
    "strict turns": (
        "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
        "{% for m in messages %}{% if (m.role == 'user') != (loop.index0 is even) %}"
        "{{ raise_exception('Roles must alternate') }}{% endif %}{% if m.role == 'user' %}"
        "<|turn|>user\n{{ m.content }}<|end|>{% else %}<|turn|>model\n"
        "OPEN{{ m.content }}<|end|>CLOSE{% endif %}{{ '\\n' }}{% endfor %}"
        "{% if add_generation_prompt %}<|turn|>model\n{% endif %}"
    ),
    "thoughts only in the last turn": (
        "{% for m in messages %}<|turn|>{{ m.role + '\\n' }}{% if m.role != 'assistant' %}"
        "{{ m.content }}<|end|>{% else %}{% set last = loop.last %}OPEN{% if last %}"
        "<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}<|end|>CLOSE{% endif %}"
        "{{ '\\n' }}{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
    ),
    "a second end after the last turn": (
        "{% for m in messages %}<|turn|>{{ m.role + '\\n' }}{% if m.role == 'assistant' %}"
        "OPEN{{ m.content }}<|end|>CLOSE{% else %}{{ m.content }}<|end|>{% endif %}{% endfor %}"
        "{{ '<|turn|>assistant\\n' if add_generation_prompt else eos_token }}"
    ),
}


def plain(style):
    return STYLES[style].replace("OPEN", "").replace("CLOSE", "")


def tagged(style):
    return STYLES[style].replace("OPEN", "{% generation %}").replace("CLOSE", "{% endgeneration %}")


def turns(*contents):
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": text} for n, text in enumerate(contents)]


def some_chats(count):
    """Of uneven lengths, and with replies that repeat the question."""
    draw, words = random.Random(0), ["yes", "pod", "über", "assistant", "日本", "42", "a\nb"]

    def said():
        return " ".join(draw.choices(words, k=draw.randint(1, 3)))

    return [turns(*(said() for _ in range(draw.choice([2, 2, 4])))) for _ in range(count)]


def write_chats(path, chats):
    records = (chat if isinstance(chat, dict) else {"messages": chat} for chat in chats)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def write_tokenizer(folder, template):
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(_definition(), "utf-8")
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template}
    settings |= {"bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


@cache
def _definition():
    made = Tokenizer(models.BPE())
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=_SPECIAL,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = [turn["content"] for chat in some_chats(40) for turn in chat]
    made.train_from_iterator([*texts, "system\nuser\nBe kind."] * 2, trainer)
    made.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return made.to_str()
