"""The manual's commands and Python run as written."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.cli.running import app
from tools import options_page

ROOT = Path(__file__).parent.parent
# The commands of these pages download a model, or need data of the user's own.
NOT_RUN = ("training", "adapters", "training-families", "attention", "web")
QUICK = (
    "tutorial",
    "planning",
    "calibration",
    "tpu-pod",
    "recommenders",
    "roofline",
    "systolic",
    "diagnose",
    "export",
)
PAGES = sorted(ROOT.glob("docs/**/*.md"))


def blocks(page, language):
    text = (ROOT / page).read_text("utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def commands_of(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    return [line for line in lines if line.startswith("podwright ")]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[] if page.stem in QUICK else [pytest.mark.slow])
        for page in PAGES
        if commands_of(page) and not (page.parent.name == "guides" and page.stem in NOT_RUN)
    ],
)
def test_commands_succeed(page):
    lines = commands_of(page)
    for line in lines:
        result = CliRunner().invoke(app, shlex.split(line)[1:])
        assert result.exit_code == 0, (line, result.output)


def test_the_readme_shows_what_its_command_prints():
    command = blocks("README.md", "sh")[0].splitlines()[1].rpartition("bin/podwright ")[2]
    screen = " ".join(CliRunner().invoke(app, shlex.split(command)).stdout.split())
    assert " ".join(blocks("README.md", "text")[0].split()) in screen


@pytest.mark.slow
def test_the_readmes_tasks_need_no_file_of_the_repository():
    shutil.rmtree("examples")
    Path("site.toml").write_text(blocks("README.md", "toml")[0])
    Path("chats.jsonl").write_text('{"prompt": "Hello", "completion": "Good day."}\n' * 64)
    test_commands_succeed("README.md")


def test_the_index_leads_to_every_page():
    index = (ROOT / "docs/README.md").read_text("utf-8")
    names = (page.relative_to(ROOT / "docs").as_posix() for page in PAGES)
    assert [name for name in names if f"({name})" not in index] == ["README.md"]


def test_the_reference_of_options_is_current():
    assert options_page.PAGE.read_text("utf-8") == options_page.page()


def test_the_python_example_saves_a_plan():
    exec(blocks("docs/reference/python.md", "python")[0], {})
    assert Path("plan.json").exists()


def test_the_estimate_by_hand_holds():
    (line,) = blocks("docs/method/training.md", "sh")
    screen = CliRunner().invoke(app, shlex.split(line)[1:]).stdout
    by_hand = re.findall(
        r"\*\*([\d.]+) (?:s|GiB)\*\*", (ROOT / "docs/method/training.md").read_text("utf-8")
    )
    printed = re.search(r"takes ([\d.]+) s.*?needs ([\d.]+) of", screen, re.DOTALL).groups()
    assert list(map(float, by_hand)) == pytest.approx(list(map(float, printed)), rel=0.02)


def test_links_between_pages_resolve():
    for page in (*ROOT.glob("*.md"), *PAGES):
        links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
        for file, anchor in links:
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                anchors = [
                    re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
                ]
                assert anchor in anchors, (page.name, file, anchor)
