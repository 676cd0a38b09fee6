from pathlib import Path

import pytest

from podwright import InputError, NoPlanError, buy, plan_campaign
from podwright.buying.question import question_of
from podwright.buying.scenario import scenario_from

SERVE = '[[serve]]\nmodel = "llama-3-8b"\nrate = 2\ninput_tokens = 100\noutput_tokens = 10\n'
TRAIN = '[[train]]\nmodel = "llama-3.2-1b"\nseq_len = "2k"\nbatch = 64\ntokens = "1B"\n'


def read(tmp_path, text, *on, **flags):
    (tmp_path / "site.toml").write_text(text)
    return question_of(scenario_from(tmp_path / "site.toml", on, flags))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (SERVE + SERVE + "input_token = 1", r"\[\[serve\]\] 2: unknown key.*mean input_tokens"),
        (SERVE + 'ttft = "soon"', r"\[\[serve\]\] 1: `ttft='?.soon.*Write it like"),
        (SERVE + 'private = "no"', r"\[\[serve\]\] 1: private is 'no'. Give true or false"),
        (SERVE + "tp = 1.5", "tp is 1.5. Give a whole number"),
        (SERVE + "growth = 1.5", 'may be a factor. Write it like growth = "50%"'),
        (SERVE + 'every = "7d"', "every is for a job"),
        (SERVE + 'on = "8xh100"', "size follows from its traffic"),
        (SERVE + 'capex = "5M"', "capex is for the whole site. Move it above"),
        (SERVE + 'terms = "spot"', 'only be kept to terms = "owned"'),
        (SERVE.replace("rate = 2\n", ""), "The traffic is missing"),
        (SERVE.replace("llama-3-8b", "lama"), r"\[\[serve\]\] 1: .*lama"),
        (SERVE.replace("[[serve]]", "[[serv]]"), "unknown table 'serv'. Did you mean serve"),
        (TRAIN + "rate = 2", r"\[\[train\]\] 1: unknown key 'rate'"),
        (TRAIN + 'budget = "1M"', "Give capex"),
        (TRAIN + 'deadline = "60d"\nevery = "30d"', "no longer than every"),
        (TRAIN + 'every = "36h"', 'whole days, like every = "2d"'),
        (TRAIN + 'every = "often"', 'every is \'often\'. Write it like "7d", "month"'),
        (TRAIN + 'on = ["16xh100", "4xh100"]', "names h100-sxm twice"),
        (TRAIN + 'on = "tpu-v5p:2x2x2"', "more than a count.*8xtpu-v5p"),
        ("years = 1\n" + TRAIN + 'deadline = "400d"', "past the plan's"),
        (TRAIN.replace('tokens = "1B"\n', ""), r"\[\[train\]\] 1: The length of the run"),
        ('[[rl]]\nmodel = "qwen3-4b"', r"\[\[rl\]\] 1: .*steps=500"),
        ("[[train]]\nbatch = 1", "the key model is missing"),
        ("rate = 2\n" + TRAIN, "rate belongs to one workload"),
        ("version = 2\n" + TRAIN, "Upgrade Podwright"),
        ("years = 11\n" + TRAIN, "--years"),
        ('terms = "spot"\n' + TRAIN, "not sure to be there"),
        ('buy_price = "tpu-v5p=20k"\n' + TRAIN, "TPUs can only be rented"),
        ('on = "8xh100"\n' + TRAIN, "has a count"),
        (2 * (TRAIN + 'name = "a"\n'), "Give each workload one of its own"),
        (17 * TRAIN, "over 16 workloads"),
    ],
)
def test_a_mistake_names_its_table_and_its_cure(tmp_path, text, said):
    with pytest.raises(InputError, match=said):
        read(tmp_path, text)


def test_keys_may_be_typed_as_flags_are_and_a_flag_wins(tmp_path):
    typed = SERVE.replace("[[serve]]", "[Serving]").replace("input_tokens", "Input-Tokens")
    question = read(tmp_path, f'Max-Power = "1MW"\ncapex = 1_000\n{typed}', capex="5M")
    assert (question.rules.peak_w, question.rules.capex_usd) == (1e6, 5e6)
    assert question.workloads[0].traffic.load.input_tokens == 100


def test_files_lie_beside_the_scenario(tmp_path):
    (tmp_path / "mine.toml").write_text('base = "llama-3-8b"\nlayers = 2\n')
    question = read(tmp_path, SERVE.replace("llama-3-8b", "mine.toml"))
    assert question.tables[0].name == "serving mine"


def test_runs_repeat_while_their_deadlines_lie_within_the_plan(tmp_path):
    (job,) = read(tmp_path, TRAIN + 'every = "100d"\ndeadline = "70d"', years=1).workloads
    assert list(job.windows.first_days) == [0, 100, 200]


@pytest.mark.parametrize(("every", "days"), [("daily", 1), ("2 weeks", 14), ("6 Months", 180)])
def test_a_period_is_read_as_it_is_said(tmp_path, every, days):
    (job,) = read(tmp_path, TRAIN + f'every = "{every}"', years=1).workloads
    assert job.windows.first_days.step == days


def test_any_in_a_table_keeps_the_catalog_beside_a_named_chip(tmp_path):
    (job,) = read(tmp_path, TRAIN + 'on = ["any", "4xl4"]').workloads
    assert (job.chips["l4"], job.chips["h200"]) == (4, None)


def test_no_file_of_a_chip_or_a_cluster_is_dropped(tmp_path):
    (tmp_path / "box.toml").write_text('base = "h100"\nmemory_gib = 40\n')
    (tmp_path / "rack.toml").write_text('chip = "h100"\nchips = 16\n')
    assert read(tmp_path, TRAIN + 'on = "4xbox.toml"').workloads[0].chips == {"h100-sxm": 4}
    with pytest.raises(InputError, match="both h100-sxm, but differ"):
        read(tmp_path, TRAIN + 'on = "box.toml"', "h100")
    with pytest.raises(InputError, match="more than a count"):
        read(tmp_path, TRAIN + 'on = "rack.toml"')


def test_a_campaigns_scenario_is_one_run_and_a_sites_is_sent_to_buy(tmp_path):
    released = next((Path(__file__).parent.parent / "released/v1").glob("scenario*.toml"))
    (job,) = question_of(scenario_from(released, [], {})).workloads
    assert sum(phase.tokens for phase in job.planner.question.phases) > 0
    read(tmp_path, TRAIN)
    with pytest.raises(InputError, match="podwright buy"):
        plan_campaign(tmp_path / "site.toml", "8xh100")


def test_a_target_that_no_chip_meets_names_its_table(tmp_path):
    """Nor is it sent to an API, which has no faster chips."""
    read(tmp_path, SERVE + 'tpot = "0.01ms"')
    with pytest.raises(NoPlanError, match=r"\[\[serve\]\] 1: No chip can run it"):
        buy(tmp_path / "site.toml")


def test_without_workloads_it_needs_a_limit_that_buys_a_server():
    with pytest.raises(InputError, match="nothing to decide"):
        buy()
    with pytest.raises(NoPlanError, match=r"8xh100-sxm.*377k"):
        buy(on="h100", capex="100k")
