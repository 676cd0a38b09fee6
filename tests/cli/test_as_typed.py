"""Files and flags as people write them give the clean one's answer, or a question."""

import json
from pathlib import Path

import pytest

from podwright.base.errors import InputError
from podwright.base.times import read_date

RUN = "model,accelerator,chips,seq_len,global_batch,{},step_time_s\nllama-3-8b,h100,16,8192,32,{}\n"
JOB = "llama-3-8b --on 16xh100 --seq-len 4k --batch 16"


def answer(cli, line):
    result = cli(f"{line} --json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("tensor_parallel,pipeline_parallel", "4,2,12.27 s"),
        ("Tensor model parallel size,PP degree", "4.0,2,12270 ms\nTotal,,16,,,,,12.27"),
    ],
)
def test_a_table_of_runs(cli, columns, cells):
    Path("clean.csv").write_text(RUN.format("tp,pp", "4,2,12.27"))
    Path("typed.csv").write_text(RUN.format(columns, cells))
    clean, typed = (answer(cli, f"validate {name}.csv") for name in ("clean", "typed"))
    assert typed["rows"] == clean["rows"]


@pytest.mark.parametrize(
    "column", ["model_parallel", "tensor_paralel", "tp_ranks", "pipeline_stages", "recompte"]
)
def test_a_row_is_not_scored_without_a_misspelt_column(cli, column):
    Path("runs.csv").write_text(RUN.format(column, "4,12.27") + "llama-3-8b,h100,8,8192,32,,9\n")
    first, second = answer(cli, "validate runs.csv")["rows"]
    assert f"column {column}: it looks like" in first["skipped"]
    assert second["predicted"]


@pytest.mark.parametrize("step", [0.5, 1])
def test_a_log_in_seconds_under_mooncakes_names(cli, step):
    lines = ({"timestamp": n * step, "input_length": 100, "output_length": 5} for n in range(41))
    Path("log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    command = "serving llama-3-8b --on 1xh100 --trace log.jsonl"
    asked = cli(command)
    assert asked.exit_code == 2
    assert "--time-unit s or --time-unit ms" in asked.stderr
    rate = answer(cli, f"{command} --time-unit s")["traffic"]["requests_per_s"]
    assert rate == pytest.approx(1 / step, rel=0.03)


@pytest.mark.parametrize(
    ("text", "beside", "day"),
    [
        ("01.09.2026", [], "2026-09-01"),
        ("1 Sep 2026", [], "2026-09-01"),
        ("2026/09/01 12:00", [], "2026-09-01"),
        ("01/09/2026", ["30/11/2026"], "2026-09-01"),
        ("01/09/2026", ["11/30/2026"], "2026-01-09"),
        ("September 2026", [], "2026-09"),
        ("11/2026", [], "2026-11"),
    ],
)
def test_dates(text, beside, day):
    assert read_date(text, beside) == day


@pytest.mark.parametrize("text", ["01/09/2026", "soon", "2026-13", "12"])
def test_a_date_in_doubt_is_refused(text):
    with pytest.raises(InputError, match="Write it like"):
        read_date(text)


@pytest.mark.parametrize("total", ["Total,,7,", ",,7,"])
def test_a_table_of_prices(cli, total):
    Path("prices.csv").write_text(f"kind,item,usd,date\nrent,h100,7,01.09.2026\n{total}\n")
    run = answer(cli, f"campaign {JOB} --tokens 1B --step-time 2s --prices prices.csv")
    quote = run["holdings"][0]["bill"]["quote"]
    assert (quote["usd_per_chip_hour"], quote["date"]) == (7, "2026-09-01")


def test_flags(cli):
    command = f"campaign {JOB} --tokens 1B --tp 2"
    clean = "--deadline 30d --network 1600 --start 2027-09-01 --storage 2000"
    typed = "--deadline '30 days' --network 1,600 --start 01.09.2027 --storage 2,000"
    assert answer(cli, f"{command} {typed}") == answer(cli, f"{command} {clean}")


def test_whole_numbers_with_a_point(cli):
    spec = "layers = 36{0}\nwidth = 512{0}\nheads = 8\nmlp_width = 2048\nvocabulary = 1000\n"
    counts = set()
    for point in ("", ".0"):
        Path("model.toml").write_text(spec.format(point))
        counts.add(answer(cli, "model model.toml")["parameters"])
    assert len(counts) == 1


def test_a_wrapper_without_a_key_is_tied_as_its_language_model_is(cli):
    """Mistral Small 3.1's checkpoint has a head of its own, which its config does not mention."""
    sizes = {"hidden_size": 5120, "intermediate_size": 32768, "num_hidden_layers": 40}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
    text = {"model_type": "mistral", "vocab_size": 131072, **sizes, **heads}
    Path("config.json").write_text(json.dumps({"model_type": "mistral3", "text_config": text}))
    assert answer(cli, "model config.json")["parameters"] == 23_572_403_200
