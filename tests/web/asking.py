"""Questions for the tests: small ones, and as the command line would be asked."""

import json
import shlex

from typer.testing import CliRunner

from podwright.web.address import from_query
from tests.cli.running import app

SMALL = {
    "plan": {"model": "gpt2", "on": "2xh100", "seq_len": "1k", "batch": "8"},
    "compare": {"model": "gpt2", "gpu": "2xh100", "tpu": "v5e-4", "seq_len": "1k", "batch": "8"},
    "serving": {"model": "llama-3-70b", "on": "4xh100", "rate": "", "ttft": "", "tpot": ""},
    "fit": {"model": "gpt2"},
    "diffusion": {"model": "dit-xl-2", "on": "1xh100", "rate": "", "latency": ""},
    "rl": {"model": "llama-3.2-1b", "on": "1xh100", "prompts": "4", "max_output_tokens": "2k"},
    "buy": {"capex": "40k", "on": "l4"},
    "topology": {},
    "goodput": {},
}
LLAMA = {
    "model_type": "llama",
    "hidden_size": 512,
    "intermediate_size": 1408,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "vocab_size": 32000,
    "max_position_embeddings": 2048,
}
CONFIG = json.dumps(LLAMA, indent=2).encode()


def small(page, **changes):
    """The query of a question that takes little time. None leaves a key out."""
    query = {"page": page} | SMALL[page] | changes
    return {name: value for name, value in query.items() if value is not None}


def question_of(query):
    question, faults = from_query({name: [value] for name, value in query.items()})
    assert not faults
    return question


def run(line):
    return CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
