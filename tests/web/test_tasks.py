"""What a worker does, in this process and in a folder with files that it must not read."""

import io
import json
from pathlib import Path

import pytest
from huggingface_hub import constants

import podwright
from podwright import InputError
from podwright.web import tasks
from podwright.web.address import packed
from podwright.web.forms import FORMS
from podwright.web.question import command_line
from tests.web.asking import CONFIG, LLAMA, question_of, run, small

# Values for many of the fields that a small question leaves out.
FULL = {
    "plan": "tokens=1B stack=transformers lora=8 base_precision=nf4 lora_targets=q+v "
    "precision=bf16 loss=chunked optimizer=adamw-8bit offload=optimizer host_memory=64GiB "
    "memory_margin=10% tp=1 pp=1 vpp=1 cp=1 ep=1 zero=2 micro_batch=2 fsdp_group=2 "
    "recompute=full schedule=1f1b chips_per_node=1 network=12.5",
    "compare": "third=2xa100-80gb terms=spot region=france deadline=3000d budget=5M "
    "max_power=20MW precision=bf16 optimizer=sgd tokens=1B",
    "serving": "against=4xh200 precision=fp8 kv_precision=fp8 stack=sglang tp=2 pp=1 ep=1 "
    "memory=70 disaggregate=no concurrency=2 input_tokens=64 output_tokens=4 prefix_tokens=16 "
    "percentile=99 headroom=10% terms=spot",
    "fit": "precision=fp8 kv_precision=fp8 input_tokens=64 output_tokens=4 tp=1 max_batch=8",
    "diffusion": "image_size=512 steps=4 guidance=none precision=fp8 offload=idle tiled_vae=yes",
    "rl": "stack=nemo-rl method=dapo reference=yes lora=8 offload=idle rollout_memory=60% group=4",
    "buy": "years=3 cooling=air rack_kw=20 lifetime=3 region=france",
    "topology": "shape=4x4x4 on=tpu-v5p size=64MiB",
    "goodput": "slice=8x8x8 on=tpu-v5p availability=0.995",
}
PRICES = {"compare": {"price": "h100=2 tpu-v5e=1"}, "serving": {"price": "h100=2  h200=3"}}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    (tmp_path / "your-model").mkdir()
    monkeypatch.chdir(tmp_path / "your-model")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


@pytest.mark.parametrize(
    "page", [pytest.param(page, marks=[pytest.mark.slow] * (page == "serving")) for page in FORMS]
)
def test_the_command_that_is_shown_writes_the_same_table(page):
    fields = dict(pair.split("=") for pair in FULL[page].split())
    question = question_of(small(page, **fields, **PRICES.get(page, {})))
    result = run(f"{command_line(question)} --csv table.csv")
    assert result.exit_code == 0, result.output
    assert tasks.table(question) == Path("table.csv").read_text("utf-8")


def test_an_upload_gives_the_plan_and_the_export_of_its_file():
    question = question_of(small("plan", model=None, config=packed(CONFIG)))
    plan = tasks.plan(question)
    Path("config.json").write_bytes(CONFIG)
    assert run(f"{command_line(question)} --out saved.json").exit_code == 0
    assert plan == Path("saved.json").read_text("utf-8")
    exported = run("podwright export saved.json --to megatron --slurm")
    assert tasks.export(question, "megatron", True).text == exported.stdout


def test_a_serving_plan_opens_again_and_one_that_does_not_fit_is_not_offered():
    question = question_of(small("serving"))
    assert tasks.answer(question).has_plan
    Path("saved.json").write_text(tasks.plan(question), "utf-8")
    assert podwright.plan_serving(plan="saved.json").model == "llama-3-70b"
    assert not tasks.answer(question_of(small("serving", on="1xl4"))).has_plan


@pytest.mark.parametrize(
    "query",
    [
        small("plan", on="2xh1000"),
        small("plan", batch="-3"),
        small("plan", precision="fp5"),
        small("plan", model=None, config=packed(b'{"model_type": "llama",')),
        small("compare", tpu=""),
        small("serving", rate="fast"),
        small("goodput", availability="140%"),
    ],
)
def test_bad_input_has_the_command_lines_message(query):
    question = question_of(query)
    with pytest.raises(InputError) as refusal:
        tasks.answer(question)
    assert run(command_line(question)).stderr == f"Error: {refusal.value.message}\n"


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (small("plan", on=" "), "Cluster is missing"),
        (small("compare", model=""), "Model is missing"),
        (small("topology", shape=""), "Slice is missing"),
        (small("plan", batch="1" * 101), "101 characters"),
        (small("plan", network="quick"), "network=.quick"),
        (small("serving", disaggregate="maybe"), "Choose from yes, no"),
        (small("plan", on=" 2 x LOCAL"), "the machine that serves this page"),
        (small("plan", model="some-org/some-model"), "no hub id"),
    ],
)
def test_what_only_the_page_refuses(query, message):
    with pytest.raises(InputError, match=message):
        tasks.answer(question_of(query))


@pytest.fixture
def opened(monkeypatch):
    """Sets up files that the command line would read, and lists those of them that get opened."""
    Path("mine").mkdir()
    for name in ("mine/config.json", "mine.json", "gpt2", "h100", "2xh100"):
        Path(name).write_bytes(CONFIG)
    for name in ("mine.toml", "MINE.TOML", "2xmine.toml"):
        Path(name).write_text('base = "tpu-v4"\n')
    found, real_open, folder = [], io.open, Path.cwd()

    def watched(file, *arguments, **options):
        if not isinstance(file, int) and Path(file).resolve().is_relative_to(folder):
            found.append(Path(file).name)
        return real_open(file, *arguments, **options)

    monkeypatch.setattr(io, "open", watched)
    podwright.pod_topology("4x4x4", on="mine.toml")
    assert found.pop() == "mine.toml"
    return found


@pytest.mark.parametrize("page", FORMS)
def test_no_field_opens_a_file(page, opened):
    names = ["mine", "mine.json", "mine.toml", "MINE.TOML ", str(Path("mine.toml").resolve())]
    names += ["64xmine.toml", "2xmine.toml", "mine.toml:4x4x4", "../your-model/mine", "\0"]
    query = small(page, rate="1") if page == "serving" else small(page)  # or prices are not read
    for field in FORMS[page].fields:
        for name in names:
            with pytest.raises(InputError):
                tasks.answer(question_of(query | {field.name: name}))
    assert opened == []


def test_a_file_with_the_name_of_a_preset_or_a_chip_is_not_read(opened):
    assert "124M parameters" in tasks.answer(question_of(small("plan", batch="6"))).parts.lead
    assert "h100-sxm" in tasks.answer(question_of(small("serving", on="h100"))).parts.lead
    assert opened == []


def test_the_files_that_an_upload_names_are_not_read(opened):
    keys = ("_name_or_path", "base", "base_model_name_or_path", "model", "configuration_files")
    config = LLAMA | dict.fromkeys(keys, "mine") | {"auto_map": {"AutoConfig": "mine.Config"}}
    query = small("plan", model=None, config=packed(json.dumps(config).encode()))
    assert tasks.answer(question_of(query)).has_plan
    assert set(opened) == {"config.json"}


def test_the_serving_form_has_every_option_that_names_no_file():
    form = FORMS["serving"]
    absent = form.options.keys() - {field.option for field in form.fields}
    assert absent == {"plan", "profile", "trace", "time_unit", "draft", "prices"}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"sessions": "4", "turns": "3", "think_time": "2s"}, "4 sessions of 3 turns"),
        (
            {"users": "900", "requests_per_day": "5", "on": "any", "provider": "Lambda"},
            "priced chips",
        ),
        ({"concurrency": "2", "on": "1xrtx-3060", "offload": "layers"}, "stay on the host"),
    ],
)
def test_the_serving_form_asks_about_other_traffic(fields, words):
    lengths = {"input_tokens": "64", "output_tokens": "4", "ttft": None, "tpot": None}
    asked = {"model": "llama-3-8b", "rate": "", "concurrency": None} | lengths | fields
    assert words in tasks.report(question_of(small("serving", **asked)))


SITE = b'[[train]]\nmodel = "gpt2"\nseq_len = "1k"\nbatch = 8\ntokens = "1B"\n'


def test_an_uploaded_scenario_gives_the_table_of_its_file():
    question = question_of(small("buy", on="h100", config=packed(SITE)))
    table = tasks.table(question)
    assert command_line(question).startswith("podwright buy site.toml")
    assert run(f"{command_line(question)} --csv table.csv").exit_code == 0
    assert table == Path("table.csv").read_text("utf-8")


@pytest.mark.parametrize(
    "site",
    [
        b'prices = "../quotes.csv"\n' + SITE,
        b'profile = "../site.toml"\n' + SITE,
        b'on = "../chip.toml"\n' + SITE,
        SITE + b'on = ["h100", "local"]',
        SITE.replace(b"gpt2", b"org/model"),
        b'[[serve]]\nmodel = "gpt2"\ntrace = "../log.csv"',
        b'[[rl]]\nmodel = "gpt2"\ncritic = "../config.json"',
        b'[[rl]]\nmodel = "gpt2"\nlengths = "../lengths.csv"',
        b'model = "../config.json"\ntokens = "1B"',
    ],
)
def test_an_uploaded_scenario_opens_no_file(site):
    with pytest.raises(InputError, match="command line"):
        tasks.answer(question_of(small("buy", config=packed(site))))
