"""The manual's commands and Python run as written."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from podwright.cli.main import app

ROOT = Path(__file__).parent.parent
SLOW_PAGES = (
    "pod-scheduling",
    "codesign",
    "campaign",
    "llama-3",
    "scaling",
    "costs",
    "serving",
    "serving-accuracy",
    "from-2017",
    "reports",
    "fine-tuning",
)


def blocks(page, language):
    text = (ROOT / page).read_text("utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page",
    [
        *("planning", "calibration", "method", "tpu-pod", "recommenders", "roofline", "systolic"),
        *("diagnose", "export"),
        *(pytest.param(page, marks=pytest.mark.slow) for page in SLOW_PAGES),
    ],
)
def test_commands_succeed(page):
    lines = "".join(blocks(f"docs/{page}.md", "sh")).splitlines()
    assert lines
    for line in lines:
        result = CliRunner().invoke(app, shlex.split(line)[1:])
        assert result.exit_code == 0, (line, result.output)


def test_the_readme_shows_what_its_command_prints():
    command = blocks("README.md", "sh")[0].splitlines()[1].rpartition("bin/podwright ")[2]
    screen = " ".join(CliRunner().invoke(app, shlex.split(command)).stdout.split())
    assert " ".join(blocks("README.md", "text")[0].split()) in screen


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_the_python_example_saves_a_plan():
    exec(blocks("docs/python.md", "python")[0], {})
    assert Path("plan.json").exists()


def test_the_estimate_by_hand_holds():
    (line,) = blocks("docs/method.md", "sh")
    screen = CliRunner().invoke(app, shlex.split(line)[1:]).stdout
    by_hand = re.findall(
        r"\*\*([\d.]+) (?:s|GiB)\*\*", (ROOT / "docs/method.md").read_text("utf-8")
    )
    printed = re.search(r"([\d.]+) s a step.*?([\d.]+) of", screen, re.DOTALL).groups()
    assert list(map(float, by_hand)) == pytest.approx(list(map(float, printed)), rel=0.02)


def test_links_between_pages_resolve():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
