"""The server's replies, with real workers and without a browser."""

import html
import json
import re

import pytest
from starlette.testclient import TestClient

import podwright
from podwright.report.document import document_of
from podwright.web import server, tasks
from podwright.web.pool import Pool
from tests.web.asking import CONFIG, run, small


@pytest.fixture(scope="module")
def client():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(server, "POOL", Pool())
        yield TestClient(server.app, base_url="http://127.0.0.1")
        server.POOL.close()


def words_of(reply):
    assert reply.status_code == 200
    body = reply.text.partition("<body>")[2]
    return html.unescape(re.sub("<[^>]*>", "", body))


def test_a_question_gets_the_apis_answer_and_an_address_that_gives_it_again(client):
    reply = client.get("/", params=small("plan", batch="32", tokens=""))
    expected = document_of(podwright.plan("gpt2", "2xh100", seq_len="1k", batch=32))
    words = words_of(reply)
    assert words.index(expected.answer) < words.index(expected.how_sure[0]) < words.index("Layout")
    assert all(line.replace("`", "") in words for line in expected.notes[1:])
    assert "podwright plan gpt2 --on 2xh100 --seq-len 1k --batch 32" in words
    address = html.unescape(re.search('data-address="([^"]*)', reply.text)[1])
    assert address == "/?page=plan&model=gpt2&on=2xh100&seq_len=1k&batch=32"
    assert client.get(address).text == reply.text
    pictures = client.get(f"/pictures{address[1:]}").json()["pictures"]
    assert [each["takeaway"] for each in pictures] == [chart.takeaway for chart in expected.charts]


def test_an_upload_lives_in_the_address(client):
    query = small("plan", model=None, config=client.post("/config", content=CONFIG).text)
    words = words_of(client.get("/", params=query))
    assert "Training your-model" in words
    assert "podwright plan config.json" in words
    assert "too large for an address" in client.post("/config", content=b" " * 2**21).text


@pytest.mark.slow
def test_where_nothing_fits_the_remedies_are_the_command_lines(client):
    query = small("plan", model="llama-3-8b", on="1xrtx-4090", batch="1")
    lines = run("podwright plan llama-3-8b --on 1xrtx-4090 --seq-len 1k --batch 1").stderr
    assert "--lora" in lines
    words = words_of(client.get("/", params=query))
    assert all(line.strip() in words for line in lines.splitlines() if "--" not in line)
    assert "LoRA" in words  # the page names fields, not flags
    assert "No layout fits" in client.get("/download/plan", params=query).text


def test_downloads_cost_nothing_until_asked_for(client, monkeypatch):
    asked, real_run = [], server.POOL.run
    monkeypatch.setattr(
        server.POOL, "run", lambda task, *rest, **more: asked.append(task) or real_run(task, *rest)
    )
    for _ in range(2):
        client.get("/", params=small("plan", batch="4"))
    assert asked == [tasks.answer]


def test_a_download_is_a_link_that_holds_its_question(client):
    reply = client.get("/download/export/megatron.slurm", params=small("plan"))
    expected = podwright.export(podwright.plan("gpt2", "2xh100", seq_len="1k", batch=8), slurm=True)
    assert reply.text == expected.text
    assert 'filename="megatron.sbatch"' in reply.headers["Content-Disposition"]
    assert json.loads(reply.headers["Podwright-File"])["notes"][1:] == list(expected.notes)


@pytest.mark.parametrize(
    ("path", "query", "cause"),
    [
        ("export/perfetto.slurm", small("plan"), "A trace launches nothing"),
        ("plan", small("topology"), "has no plan"),
        ("export", small("topology"), "plan"),
        ("csv", small("plan", batch="x"), "--batch"),
        ("csv", small("plan", profile="x"), "Unknown key"),
        ("other", small("plan"), "Unknown download"),
    ],
)
def test_a_download_that_is_refused_is_no_file(client, path, query, cause):
    reply = client.get(f"/download/{path}", params=query)
    assert (reply.status_code, "Content-Disposition" in reply.headers) == (400, False)
    assert cause in reply.text


def test_an_unknown_key_holds_the_answer_back(client):
    words = words_of(client.get("/", params=small("plan", profile="mine.toml")))
    assert "Unknown key 'profile'" in words
    assert " s a step" not in words


@pytest.mark.parametrize("name", ["on", "model", "stack", "<i>key</i>"])
def test_users_text_stays_text(client, name):
    reply = client.get("/", params=small("plan") | {name: '"><i>a'})
    assert "<i>" in words_of(reply)
    assert "<i>" not in reply.text


def test_what_an_address_sets_is_in_sight(client):
    page = client.get("/", params=small("plan", lora="x")).text
    assert re.findall(r"<details open>\s*<summary>([^<]*)", page) == ["LoRA"]


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/", {"Host": "example.test"}, 400),
        ("/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, 403),
        ("/", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "empty"}, 403),
        ("/download/csv", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
        ("/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
    ],
)
def test_another_site_can_only_link_to_a_question(client, path, headers, status):
    assert client.get(path, params=small("topology"), headers=headers).status_code == status


def test_an_uploaded_data_set_becomes_the_field_of_lengths(client):
    asked, rows = small("plan", epochs="2"), b"chosen_tokens,rejected_tokens\n90,50\n40,90\n700,9\n"
    lengths = client.post("/lengths/csv", params=asked, content=rows).text
    assert lengths == "2x90/24 + 1x700/50"  # the shorter sides are matched by rank
    words = words_of(client.get("/", params=asked | {"lengths": lengths, "method": "dpo"}))
    assert "2 epochs take" in words
    assert "3 pairs of 978 tokens" in words
    assert client.post("/lengths/jsonl", params=asked, content=b'{"text": "a b"}').text == "~1x3"
    assert "Unknown kind of file" in client.post("/lengths/py", params=asked, content=rows).text


def test_an_upload_takes_the_keys_that_its_error_asks_for(client):
    upload = {"params": small("plan"), "content": b'{"ticket_tokens": 7, "answer_tokens": 9}'}
    assert "--columns" in client.post("/lengths/jsonl", **upload).text
    named = {"Podwright-Columns": "ticket_tokens%2Banswer_tokens"}
    assert client.post("/lengths/jsonl", **upload, headers=named).text == "1x16"


def test_a_teacher_is_only_a_preset(client):
    assert "is no preset" in words_of(
        client.get("/", params=small("plan", teacher="./config.json"))
    )
    assert "Distilling gpt2 into gpt2" in words_of(
        client.get("/", params=small("plan", teacher="gpt2"))
    )
