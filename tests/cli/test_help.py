"""Every command's example, and what a shell completes."""

import shlex

import pytest
import typer
from typer.testing import CliRunner

from tests.cli.running import app


def commands_of(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands_of(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


COMMANDS = dict(commands_of(typer.main.get_command(app)))


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_examples_that_parse_and_its_group_lists_one(name):
    command = COMMANDS[name]
    examples = [line for line in command.help.splitlines() if line.startswith("podwright ")]
    assert examples[0] in command.short_help
    for example in examples:
        assert example.startswith(f"podwright {name} ")
        command.make_context(name, shlex.split(example)[1 + len(name.split()) :])


def test_no_example_needs_a_file_of_the_repository():
    assert [name for name, command in COMMANDS.items() if "examples/" in command.help] == []


def test_help_keeps_its_brackets(cli):
    assert "[[serve]]" in cli("buy --help").stdout


def test_model_alone_lists_the_presets(cli):
    assert {"llama-3-8b", "flux.1-dev"} <= set(cli("model").stdout.split())
    assert "--out needs a model" in cli("model --out spec.toml").stderr


@pytest.mark.parametrize("name", ["", "pod", "plan"])
def test_a_switch_shows_no_type(cli, name):
    screen = cli(f"{name} --help").stdout
    assert "Usage" in screen
    assert "bool" not in screen


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("pod go", "goodput"),
        ("plan gpt2 --seq-l", "--seq-len"),
        ("plan llama-3-7", "llama-3-70b"),
        ("compare gpt2 --on 64xtpu-v5", "64xtpu-v5p"),
        ("plan gpt2 --stack torchti", "torchtitan"),
        ("serving gpt2 --stack v", "vllm"),
        ("export plan.json --to p", "perfetto"),
    ],
)
def test_bash_is_offered_names(line, offered):
    asked = {
        "_PODWRIGHT_COMPLETE": "complete_bash",
        "COMP_WORDS": f"podwright {line}",
        "COMP_CWORD": str(len(line.split())),
    }
    words = CliRunner().invoke(app, prog_name="podwright", env=asked).stdout.split()
    assert offered in words
    assert all(word.startswith(line.split()[-1]) for word in words)


def test_dollars_have_the_same_names_in_a_budget_and_a_campaign():
    for name in ("scale budget", "campaign"):
        assert {"--usd", "--budget"} in [set(each.opts) for each in COMMANDS[name].params]
