"""A real server, started in a folder and among settings that it must take no notice of."""

import os
import random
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

pytestmark = pytest.mark.slow
expect.set_options(timeout=120_000)

# Were they taken, the page would be elsewhere or look otherwise.
SETTINGS = """
server.baseUrlPath = "elsewhere"
server.address = "127.0.0.2"
client.toolbarMode = "developer"
theme.headingFont = "serif"
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    (folder / ".streamlit").mkdir()
    (folder / ".streamlit" / "config.toml").write_text(SETTINGS)
    (folder / "gpt2").write_bytes(CONFIG)
    variables = {"HOME": str(folder), "STREAMLIT_SERVER_BASE_URL_PATH": "elsewhere"}
    variables["STREAMLIT_CLIENT_TOOLBAR_MODE"] = "developer"
    with served(folder, os.environ | variables) as (address, process):
        yield address, psutil.Process(process.pid)


@pytest.fixture
def visit(browser, server):  # noqa: F811
    return lambda query, width=WIDE: visited(browser, f"{server[0]}?{urlencode(query)}", width)


def settle(tab):
    tab.wait_for_selector(".report")
    tab.wait_for_selector("[data-test-script-state=notRunning]")


def enter(tab, label, text):
    box = tab.get_by_role("textbox", name=label, exact=True)
    box.fill(text)
    box.press("Enter")


def downloaded(tab, name):
    with tab.expect_download() as download:
        tab.get_by_test_id("stDownloadButton").get_by_text(name, exact=True).click()
    return Path(download.value.path())


def test_it_listens_on_loopback_only(server):
    address, process = server
    listening = [each.laddr for each in process.net_connections() if each.status == "LISTEN"]
    assert listening == [("127.0.0.1", urlsplit(address).port)]


@pytest.mark.parametrize("width", [WIDE, NARROW])
@pytest.mark.parametrize("page", FORMS)
def test_every_page_opens_answered(visit, page, width):
    with visit({"page": page}, width) as tab:
        tab.wait_for_selector(".js-plotly-plot")
        settle(tab)
        expect(tab.locator(".answer")).to_be_in_viewport(ratio=1)
        expect(tab.locator(".range")).to_be_in_viewport(ratio=1)
        expect(tab.get_by_text("Deploy", exact=True)).to_have_count(0)
        assert tab.get_by_test_id("stMain").evaluate("main => main.scrollWidth") <= width
        if width == NARROW:
            tab.get_by_text("Change the question").click()
        expect(tab.locator(".st-key-form input").first).to_be_in_viewport()


def test_a_message_stays_in_sight_of_its_field_on_a_phone(visit):
    with visit(small("plan", network="100"), NARROW) as tab:
        settle(tab)
        enter(tab, "Network (Gbit/s)", "<img src=x onerror=alert(1)>")
        expect(tab.locator(".error")).to_contain_text("--network '<img src=x onerror=alert(1)>'")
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
        expect(tab.get_by_role("textbox", name="Batch", exact=True)).to_have_value("64")


def test_a_huge_question_is_stopped_when_its_visitor_moves_on(visit, server):
    with visit(small("plan", model="kimi-k2", on="", seq_len="128k", batch="11796480")) as tab:
        settle(tab)
        workers = server[1].children()
        enter(tab, "Cluster", "737280xtpu-v5p")
        tab.wait_for_selector("text=Working it out")
        tab.get_by_text("Pod", exact=True).click()
        expect(tab.locator(".answer")).to_contain_text("Diameter")
        assert psutil.wait_procs(workers, timeout=10)[0]


def test_the_largest_upload_is_shared_by_its_address_and_downloads_open(browser, visit):  # noqa: F811
    filler = random.Random(0).randbytes(30_500).hex().encode()
    config = CONFIG[:-1] + b', "remark": "' + filler + b'"}'
    assert len(packed(config)) > 0.95 * MOST_PACKED_CHARACTERS
    with visit(small("plan")) as tab:
        file = {"name": "config.json", "mimeType": "application/json", "buffer": config}
        tab.locator("input[type=file]").set_input_files(file)
        expect(tab.locator("h1")).to_contain_text("your-model")
        address, answer = tab.url, tab.inner_text(".st-key-lead")
    with visited(browser, address) as tab:
        settle(tab)
        assert tab.inner_text(".st-key-lead") == answer
        plan = downloaded(tab, "Plan")
        assert podwright.estimate(plan=plan).model == "your-model"
        assert tab.inner_text(".answer") in downloaded(tab, "Report").read_text("utf-8")
        assert downloaded(tab, "CSV").read_text("utf-8-sig").startswith("Plan,Step (s)")
        tab.get_by_role("combobox", name="Export to").click()
        tab.get_by_role("option", name="megatron").click()
        assert downloaded(tab, "megatron.sh").read_text("utf-8") == podwright.export(plan).text
        tab.get_by_text("Serving", exact=True).click()
        expect(tab.locator(".st-key-lead")).to_contain_text("your-model")
        expect(tab.locator(".st-key-lead")).not_to_contain_text("Training")
