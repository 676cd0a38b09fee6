"""A real server and a real browser."""

import json
import random
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import psutil
import pytest
from playwright.sync_api import expect

import podwright
from podwright.web.address import MOST_PACKED_CHARACTERS, packed
from podwright.web.forms import FORMS
from tests.browser import NARROW, WIDE, browser, visited  # noqa: F401
from tests.web.asking import CONFIG, small
from tests.web.running import served

expect.set_options(timeout=120_000)
UPLOAD = {"name": "config.json", "mimeType": "application/json", "buffer": CONFIG}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    (folder / "gpt2").write_bytes(CONFIG)  # which the page must take no notice of
    with served(folder) as (address, process):
        yield address, psutil.Process(process.pid)


@pytest.fixture
def visit(browser, server):  # noqa: F811
    return lambda query, width=WIDE: visited(browser, f"{server[0]}?{urlencode(query)}", width)


def settle(tab):
    tab.wait_for_selector("body:not(.asking)")


def box(tab, label):
    return tab.get_by_role("textbox", name=label, exact=True)


def enter(tab, label, text):
    box(tab, label).fill(text)
    box(tab, label).press("Enter")


def turn_to(tab, title):
    tab.get_by_role("navigation", name="Page").get_by_text(title, exact=True).click()
    expect(tab.locator("#top [aria-current]")).to_have_text(title)


def downloaded(tab, name):
    with tab.expect_download() as download:
        tab.locator("#command").get_by_role("link", name=name, exact=True).click()
    return Path(download.value.path())


def saved_batch(tab):
    return json.loads(downloaded(tab, "Plan").read_text("utf-8"))["batch"]


def shows_batch(tab, batch):
    expect(tab.locator("pre")).to_contain_text(f"--batch {batch}")
    expect(box(tab, "Batch")).to_have_value(str(batch))
    assert f"batch={batch}" in tab.url


def test_a_download_after_an_edit_is_of_the_new_question(visit):
    with visit(small("plan")) as tab:
        box(tab, "Batch").fill("64")
        expect(tab.locator("body")).to_have_class("edited")
        assert saved_batch(tab) == 64
        shows_batch(tab, 64)
        tab.get_by_label("As a Slurm script").check()
        box(tab, "Batch").fill("32")
        script = downloaded(tab, "Export").read_text("utf-8")
        assert "#SBATCH" in script
        assert "--global-batch-size 32" in script
        box(tab, "Batch").fill("many")
        tab.get_by_role("link", name="CSV").click()
        expect(tab.locator(".error")).to_contain_text("Batch: many")


@pytest.mark.parametrize(
    "pause_ms", [30, *(pytest.param(ms, marks=pytest.mark.slow) for ms in (0, 300))]
)
def test_going_back_twice_in_haste_loses_nothing(visit, pause_ms):
    with visit(small("plan", batch="256")) as tab:
        for batch in (128, 64):
            enter(tab, "Batch", str(batch))
            shows_batch(tab, batch)
        tab.evaluate(f"history.back(), setTimeout(() => history.back(), {pause_ms})")
        shows_batch(tab, 256)
        for batch in (128, 64):
            tab.go_forward()
            shows_batch(tab, batch)


def test_a_preset_that_replaced_an_upload_stays(visit):
    with visit(small("plan")) as tab:
        tab.evaluate(
            "at => sessionStorage.setItem('serving', at)",
            f"/?{urlencode(small('serving', input_tokens='100'))}",
        )
        tab.locator("input[type=file]").first.set_input_files(UPLOAD)
        expect(tab.locator("h1")).to_contain_text("Training your-model")
        for model in ("your-model", "gpt2"):
            turn_to(tab, "Serving")
            expect(tab.locator("h1")).to_contain_text("Serving your-model")
            turn_to(tab, "Plan")
            expect(tab.locator("h1")).to_contain_text(f"Training {model} on 2 H100 GPUs")
            tab.get_by_label("Model").select_option("gpt2")
            expect(tab.locator("h1")).to_contain_text("Training gpt2")
        assert "config" not in tab.url


@pytest.mark.slow
def test_the_page_outlives_its_server_and_its_network(browser, tmp_path):  # noqa: F811
    with ExitStack() as later:
        with served(tmp_path) as (address, _):
            at = f"{address}?{urlencode(small('plan'))}"
            tab = later.enter_context(visited(browser, at, offline=True))
        tab.get_by_role("link", name="CSV").click()
        expect(tab.locator("#saved")).to_contain_text("The server does not answer")
        later.enter_context(served(tmp_path, port=urlsplit(address).port))
        assert saved_batch(tab) == 8
        enter(tab, "Batch", "16")
        shows_batch(tab, 16)

        tab.context.set_offline(True)
        enter(tab, "Batch", "32")
        expect(tab.locator("#lead")).to_contain_text("The server does not answer")
        expect(tab.locator(".answer")).to_have_count(0)
        tab.context.set_offline(False)
        box(tab, "Batch").press("Enter")
        shows_batch(tab, 32)
        assert saved_batch(tab) == 32

        tab.context.set_offline(True)
        tab.go_back()
        expect(tab.locator("#form")).to_be_hidden()
        tab.context.set_offline(False)
        tab.get_by_text("Try again", exact=True).click()
        shows_batch(tab, 16)


def test_it_listens_on_loopback_only(server):
    address, process = server
    listening = [each.laddr for each in process.net_connections() if each.status == "LISTEN"]
    assert listening == [("127.0.0.1", urlsplit(address).port)]


@pytest.mark.slow
@pytest.mark.parametrize("width", [WIDE, NARROW])
@pytest.mark.parametrize("page", FORMS)
def test_every_page_opens_answered(visit, page, width):
    with visit({"page": page}, width) as tab:
        tab.wait_for_selector("#charts.drawn .js-plotly-plot")
        expect(tab.locator(".answer")).to_be_in_viewport(ratio=1)
        expect(tab.locator(".range").first).to_be_in_viewport(ratio=1)
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        if width == NARROW:
            tab.get_by_text("Change the question").click()
        expect(tab.locator("#form .field").first).to_be_in_viewport()


def test_a_message_stays_in_sight_of_its_field_on_a_phone(visit):
    with visit(small("plan", network="100"), NARROW) as tab:
        settle(tab)
        enter(tab, "Network (Gbit/s)", "<img src=x onerror=alert(1)>")
        expect(tab.locator(".error")).to_contain_text(
            "Network (Gbit/s): <img src=x onerror=alert(1)>"
        )
        settle(tab)
        expect(tab.locator(".error")).to_be_in_viewport()


def test_changes_in_quick_succession_all_count_and_back_undoes_one(visit):
    with visit(small("plan")) as tab:
        settle(tab)
        assert "For the local" not in tab.inner_text("body")  # the server's folder has a gpt2
        enter(tab, "Cluster", "4xh100")
        enter(tab, "Batch", "64")
        expect(tab.locator("pre")).to_contain_text("--on 4xh100 --seq-len 1k --batch 64")
        settle(tab)
        enter(tab, "Batch", "32")
        expect(tab.locator("pre")).to_contain_text("--batch 32")
        tab.go_back()
        expect(tab.locator("pre")).to_contain_text("--batch 64")
        expect(box(tab, "Batch")).to_have_value("64")


@pytest.mark.slow
def test_a_huge_question_is_stopped_when_its_visitor_moves_on(visit, server):
    with visit(small("plan", model="kimi-k2", on="", seq_len="128k", batch="11796480")) as tab:
        settle(tab)
        workers = server[1].children()
        enter(tab, "Cluster", "737280xtpu-v5p")
        tab.wait_for_selector("text=Working it out")
        turn_to(tab, "Pod")
        expect(tab.locator(".answer")).to_contain_text("hops apart")
        assert psutil.wait_procs(workers, timeout=10)[0]


@pytest.mark.slow
def test_the_largest_upload_is_shared_by_its_address_and_downloads_open(browser, visit):  # noqa: F811
    filler = random.Random(0).randbytes(30_500).hex().encode()
    config = CONFIG[:-1] + b', "remark": "' + filler + b'"}'
    assert len(packed(config)) > 0.95 * MOST_PACKED_CHARACTERS
    with visit(small("plan")) as tab:
        tab.locator("input[type=file]").first.set_input_files(UPLOAD | {"buffer": config})
        expect(tab.locator("h1")).to_contain_text("your-model")
        address, answer = tab.url, tab.inner_text("#lead")
    with visited(browser, address) as tab:
        settle(tab)
        assert tab.inner_text("#lead") == answer
        plan = downloaded(tab, "Plan")
        assert podwright.estimate(plan=plan).model == "your-model"
        assert tab.inner_text(".answer") in downloaded(tab, "Report").read_text("utf-8")
        assert downloaded(tab, "CSV").read_text("utf-8-sig").startswith("Plan,Step (s)")
        tab.get_by_label("Export to").select_option("megatron")
        assert downloaded(tab, "Export").read_text("utf-8") == podwright.export(plan).text
        expect(tab.locator("#saved")).to_contain_text("Written for Megatron-LM")


def test_a_remedy_is_one_click_and_a_phone_then_shows_the_answer(visit):
    tight = {
        "model": "llama-3-8b",
        "on": "1xrtx-4090",
        "seq_len": "4k",
        "batch": "16",
        "lora": "16",
    }
    with visit(small("plan", **tight), NARROW) as tab:
        settle(tab)
        assert "--" not in tab.inner_text("#lead")
        tab.get_by_role("link", name="Loss: chunked").click()
        expect(tab.locator(".answer")).to_contain_text("It fits in memory")
        expect(tab.get_by_label("Loss", exact=True)).to_have_value("chunked")
        enter(tab, "Host memory", "64GiB")
        expect(tab.locator("pre")).to_contain_text("--host-memory 64GiB")
        expect(tab.locator(".answer")).to_be_in_viewport(ratio=1)


def test_whether_it_fits_is_one_step(visit):
    with visit(small("plan")) as tab:
        turn_to(tab, "Does it fit?")
        expect(tab.locator(".answer")).to_contain_text("It fits on 1 H100 GPU")


@pytest.mark.slow
def test_an_uploaded_scenario_is_answered_under_its_own_limits(visit):
    site = b'on = "h100"\ncapex = 0\n[[train]]\nmodel = "gpt2"\nseq_len = 1024\nbatch = 8\n'
    site += b'tokens = "1B"'
    with visit(small("buy", capex=None, max_power="1kW", on=None)) as tab:
        upload = {"name": "mine.toml", "mimeType": "text/plain", "buffer": site}
        tab.locator("[type=file]").set_input_files(upload)
        expect(tab.locator(".answer")).to_contain_text("Buy nothing")
        enter(tab, "Years", "2")
        expect(tab.locator(".answer")).to_contain_text("H100 GPU by the hour")
        expect(tab.locator(".answer")).to_contain_text("over 2 years")


@pytest.mark.slow
def test_a_data_set_is_uploaded_under_the_keys_that_are_typed(visit):
    upload = {"name": "own.jsonl", "mimeType": "text/plain", "buffer": b'{"in": 7, "out": 9}'}
    with visit(small("plan")) as tab:
        tab.get_by_text("Data and method").click()
        tab.get_by_label("keys to train on").fill("in+out")
        tab.locator("[data-lengths]").set_input_files(upload)
        expect(tab.locator("#field-lengths")).to_have_value("1x16")
