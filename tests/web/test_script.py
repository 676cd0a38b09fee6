"""The page's logic under Streamlit's AppTest, with real workers."""

import html
import re
from importlib.resources import files

import pytest
from streamlit.testing.v1 import AppTest

import podwright
from podwright.report.pages.write import page_of
from podwright.web import tasks
from podwright.web.pool import POOL
from tests.web.asking import CONFIG, run, small


@pytest.fixture(autouse=True, scope="module")
def _workers():
    yield
    POOL.close()


def opened(query):
    page = AppTest.from_file(str(files("podwright.web") / "script.py"), default_timeout=120)
    page.query_params.update(query)
    return page.run()


def markup_of(page):
    assert not page.exception
    return "\n".join(
        each.proto.body for each in page.get("html") if "<style" not in each.proto.body
    )


def words_of(page):
    return html.unescape(re.sub("<[^>]*>", "", markup_of(page)))


def downloads_of(page):
    return [button.proto.label for button in page.get("download_button")]


def test_a_change_gives_the_apis_answer_and_an_address_that_gives_it_again():
    page = opened(small("plan"))
    page.text_input("plan-batch").set_value("32").run()
    expected = page_of(podwright.plan("gpt2", "2xh100", seq_len="1k", batch=32))
    words = words_of(page)
    assert words.index(expected.answer) < words.index(expected.answer_range) < words.index("Layout")
    assert all(chart.takeaway in words for chart in expected.charts)
    assert all(line.replace("`", "") in words for line in expected.assumptions)
    assert len(page.get("plotly_chart")) == len(expected.charts)
    assert "podwright plan gpt2 --on 2xh100 --seq-len 1k --batch 32" in words
    assert words_of(opened(page.query_params)) == words


def test_an_upload_lives_in_the_address_until_a_preset_is_chosen():
    page = opened(small("plan"))
    page.file_uploader[0].set_value(("config.json", CONFIG, "application/json")).run()
    assert "Training your-model" in words_of(page)
    assert words_of(opened(page.query_params)) == words_of(page)
    page.text_input("plan-batch").set_value("16").run()
    assert "podwright plan config.json" in words_of(page)
    page.selectbox("plan-model").select("gpt2").run()
    assert "Training gpt2" in words_of(page)
    assert "config" not in page.query_params


def test_an_upload_that_is_too_large_says_so():
    page = opened(small("plan"))
    page.file_uploader[0].set_value(("config.json", b" " * 2**21, "application/json")).run()
    assert "too large for an address" in words_of(page)


def test_a_tab_keeps_its_question():
    page = opened(small("plan"))
    page.segmented_control("tab").set_value("topology").run()
    assert "Diameter 6" in words_of(page)
    assert downloads_of(page) == ["Report", "CSV"]
    page.segmented_control("tab").set_value("plan").run()
    assert "Training gpt2 on 2xh100" in words_of(page)


@pytest.mark.slow
def test_where_nothing_fits_the_remedies_are_the_command_lines():
    words = words_of(opened(small("plan", model="llama-3-8b", on="1xrtx-4090", batch="1")))
    lines = run("podwright plan llama-3-8b --on 1xrtx-4090 --seq-len 1k --batch 1").stderr
    assert "--lora" in lines
    assert all(line.strip() in words for line in lines.splitlines())


def test_downloads_cost_nothing_until_asked_for_and_a_refusal_is_shown(monkeypatch):
    asked, real_run = [], POOL.run
    monkeypatch.setattr(
        POOL, "run", lambda task, *rest, **more: asked.append(task) or real_run(task, *rest, **more)
    )
    page = opened(small("plan", batch="4"))
    page.run()
    assert asked == [tasks.answer, tasks.pictures]
    page.selectbox("export-plan").select("megatron").run()
    assert downloads_of(page) == ["Plan", "Report", "CSV", "megatron.sh"]
    page.selectbox("export-plan").select("perfetto").run()
    page.checkbox[0].check().run()
    assert "A trace launches nothing" in words_of(page)
    assert downloads_of(page) == ["Plan", "Report", "CSV"]


def test_an_unknown_key_holds_the_answer_back_until_it_is_dropped():
    page = opened(small("plan", profile="mine.toml"))
    assert "Unknown key 'profile'" in words_of(page)
    assert "a step" not in words_of(page)
    page.button[0].click().run()
    assert "a step" in words_of(page)


@pytest.mark.parametrize("name", ["on", "model", "<i>key</i>"])
def test_users_text_stays_text(name):
    page = opened(small("plan") | {name: "<i>![a](b)**c**"})
    assert "<i>" in words_of(page)
    assert "<i>" not in markup_of(page)
    assert [*page.markdown, *page.error, *page.caption] == []


def test_what_an_address_sets_is_in_sight():
    page = opened(small("plan", lora="x"))
    assert [fold.label for fold in page.expander if fold.proto.expanded] == ["Fine-tuning"]
