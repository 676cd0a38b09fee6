"""One screen: what gives way, and what never does."""

import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from podwright.base.notes import on_method
from podwright.cli.commands import PANELS
from podwright.report.document import Code, Document, Listing
from podwright.report.terminal import show
from tests.cli.running import app

LONG = Document(
    title="",
    question="the question",
    answer="The verdict.",
    summary=[
        [("Layout", Code("--tp 2"))],
        Listing(["n"], rows=[([str(n)], None) for n in range(50)]),
    ],
    warnings=["first warning", "last warning"],
    notes=["--seed has no effect.", *on_method("How it is done.")],
    table=list,
)
# They need weights or the user's own files, or print a file.
_NOT_HERE = ("train", "generate", "report", "attention", "export")
_QUICK = ("plan", "diagnose", "hardware", "prices", "roofline", "validate")
_FILES = {"pretrain.sh": "examples/pretrain.sh", "my-runs.csv": "examples/runs.csv"}
_FILES["my-losses.csv"] = "examples/scaling_runs.csv"


def lines_of(capsys, document, **how):
    show(document, **how)
    return capsys.readouterr().out.splitlines()


def test_a_long_summary_gives_way_and_says_so(capsys):
    lines = lines_of(capsys, LONG)
    text = " ".join(lines)
    assert (lines[0], len(lines)) == ("The verdict.", 24)
    shown = sum(line.strip().isdigit() for line in lines)
    assert f"and {50 - shown} more rows" in text
    assert all(words in text for words in ("--tp 2", "last warning", "no effect", "--details"))
    assert "How it is done" not in text


def test_details_hold_everything(capsys):
    lines = lines_of(capsys, LONG, details=True)
    assert sum(line.strip().isdigit() for line in lines) == 50
    assert "How it is done." in lines[-1]


def test_no_warning_is_left_out_however_many_there_are(capsys):
    warnings = [f"warning {n}." for n in range(30)]
    text = " ".join(lines_of(capsys, replace(LONG, warnings=warnings)))
    assert all(warning in text for warning in warnings)
    assert "with 1 more note" in text


def test_no_line_ends_between_a_flag_and_its_value(capsys):
    flags = Code(" ".join(f"--flag-{'x' * n} value" for n in range(20)))
    lines = lines_of(capsys, replace(LONG, summary=[[("Layout", flags)]]))
    assert all(line.endswith("value") for line in lines if "--flag" in line)


@pytest.mark.parametrize(
    "line",
    [
        pytest.param(
            f"{each.name} {each.examples[0]}",
            id=each.name,
            marks=[] if each.name in _QUICK else [pytest.mark.slow],
        )
        for commands in PANELS.values()
        for each in commands
        if each.name not in _NOT_HERE
    ],
)
def test_each_commands_example_is_one_screen_and_a_report(line, tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parents[2] / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    words = [_FILES.get(word, word) for word in shlex.split(line)]
    result = CliRunner().invoke(
        app, [*words, "--report", "a.html", "--csv", "a.csv"], catch_exceptions=False
    )
    lines = result.stdout.splitlines()
    assert 2 < len(lines) <= 24
    assert max(map(len, lines)) <= 100
    assert len(Path("a.csv").read_text("utf-8").splitlines()) > 1


def test_messages_about_saved_files_count_toward_the_screen(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    line = "serving qwen3-8b --on l4 --task embed --rate 5 --input-tokens 512"
    for messages in (2, 4):  # then both are replaced, which is said too
        result = CliRunner().invoke(app, [*line.split(), "--out", "a.json", "--csv", "b.csv"])
        assert len(result.stderr.splitlines()) == messages
        assert len(result.output.splitlines()) <= 24
