import base64
import json
import random
import tracemalloc
import zlib

import pytest

from podwright import InputError
from podwright.web.address import MOST_CONFIG_BYTES, from_query, packed, to_query
from podwright.web.forms import FORMS
from podwright.web.question import Question, default_question
from tests.web.asking import CONFIG, question_of


@pytest.mark.parametrize("page", FORMS)
def test_any_question_comes_back_from_its_address(page):
    rng = random.Random(0)
    assert question_of({"page": page}) == default_question(page)
    for _ in range(20):
        typed = (rng.choice(("", field.default, "a&b=% ×+")) for field in FORMS[page].fields)
        question = Question(page, tuple(typed))
        assert question_of(to_query(question)) == question


def test_a_config_comes_back_byte_for_byte_and_takes_little_room():
    question = question_of({"config": packed(CONFIG)})
    assert question.config == CONFIG
    assert question_of(to_query(question)) == question
    assert len(packed(CONFIG)) < len(CONFIG)


def test_a_classifiers_thousand_labels_fit():
    rng = random.Random(0)
    names = ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz ", k=22)) for _ in range(1000)]
    labels = {"id2label": dict(enumerate(names)), "label2id": {n: i for i, n in enumerate(names)}}
    config = json.dumps(labels, indent=2, sort_keys=True).encode()
    assert question_of({"config": packed(config)}).config == config


@pytest.mark.parametrize(
    "config", [b" " * (MOST_CONFIG_BYTES + 1), random.Random(0).randbytes(40_000)], ids=len
)
def test_a_config_past_either_limit_is_refused(config):
    with pytest.raises(InputError, match="too large for an address"):
        packed(config)


def test_a_config_that_unpacks_to_far_more_is_not_unpacked():
    text = base64.urlsafe_b64encode(zlib.compress(bytes(30_000_000))).decode()
    tracemalloc.start()
    question, faults = from_query({"config": [text]})
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert question.config is None
    assert "too large" in faults[0]
    assert peak_bytes < 4 * MOST_CONFIG_BYTES


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"page": ["servng"]}, "Did you mean serving?"),
        ({"seqlen": ["2k"]}, "Did you mean seq_len?"),
        ({"batch": ["8", "16"]}, "'batch' twice"),
        ({"config": [packed(CONFIG)[:-9]]}, "cut short"),
        ({"config": [packed(CONFIG) + "AAAAAAAA"]}, "damaged"),
        ({"config": ["×"]}, "damaged"),
        ({"config": [""]}, "damaged"),
        ({"config": [packed(CONFIG)], "model": ["gpt2"]}, "both a model and a config"),
        ({"page": ["goodput"], "config": [packed(CONFIG)]}, "Unknown key 'config'"),
    ],
)
def test_nothing_in_an_address_is_passed_over(query, message):
    (fault,) = from_query(query)[1]
    assert message in fault


@pytest.mark.parametrize("page", FORMS)
@pytest.mark.parametrize("name", ["profile", "prices", "trace", "draft", "plan", "out", "report"])
def test_no_option_for_a_file_can_be_set(page, name):
    (fault,) = from_query({"page": [page], name: ["file"]})[1]
    assert f"Unknown key '{name}'" in fault
