import re
from dataclasses import replace

import pytest

from podwright import buy, write_report
from podwright.report.document import document_of
from podwright.report.terminal import show
from tests.browser import NARROW, browser, opened_report  # noqa: F401
from tests.report.reading import chart, rows, trace

CHAT = {"model": "llama-3-8b", "rate": 100, "input_tokens": 1024, "output_tokens": 64}
CHAT |= {"tpot": "50ms", "private": True, "growth": "40%", "name": "<b>chat</b>"}
TRAIN = {"model": "llama-3.2-1b", "seq_len": "2k", "batch": 64, "tokens": "100B", "every": "month"}


@pytest.fixture(scope="module")
def plan():
    return buy({"serve": CHAT, "train": TRAIN}, on="h100", capex="5M", max_power="2MW", years=4)


def test_the_chart_has_each_ways_money_and_the_table_adds_up(plan):
    page = document_of(plan)
    spent = chart(page, "Money spent")
    for name, way in zip(("Owning", "Committing", "Renting"), plan.ways, strict=True):
        assert trace(spent, name).y[-1] == pytest.approx(way.option.total_usd)
    assert f"pays back in month {plan.break_even_month}" in spent.takeaway
    best = [float(row["Cost ($)"]) for row in rows(page) if row["Way"] == "1"]
    assert sum(best) == pytest.approx(plan.best.total_usd)


def test_the_screen_starts_with_the_purchase(plan, capsys):
    show(document_of(plan))
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith(f"Buy {plan.best.pools[0].chips} H100 GPUs in")
    assert len(lines) <= 24


def test_the_first_screen_has_no_flag_and_it_prints_on_two_pages(plan, browser, tmp_path):  # noqa: F811
    warnings = tuple(f"Warning {n}: {'so many words ' * 12}" for n in range(16))
    write_report(replace(plan, warnings=warnings), tmp_path / "board.html")
    with opened_report(browser, tmp_path / "board.html") as tab:
        box = tab.locator(".abreast").bounding_box()
        assert box["y"] + box["height"] <= 900
        assert tab.locator("#risks li").count() == 3
        for part in ("#answer", "#risks", "#brief"):
            assert "--" not in tab.locator(part).inner_text()
        assert "<b>chat</b>" in tab.locator("#engineers").inner_text()
        assert "Warning 15" in tab.locator("#engineers").inner_text()
        for paper in ("A4", "Letter"):
            assert len(re.findall(rb"/Type\s*/Page\b", tab.pdf(format=paper))) == 2
        tab.set_viewport_size({"width": NARROW, "height": 900})
        tab.wait_for_function(f"() => document.documentElement.scrollWidth <= {NARROW}")
