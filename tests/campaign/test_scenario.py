import pytest

from podwright import plan_campaign
from podwright.base.errors import InputError
from podwright.campaign.scenario import question_from
from tests.messages import raises

PHASES = """
model = "gpt2"
on = "8xh100"
batch = 64
price = { h100 = 2 }
[[phases]]
name = "short"
tokens = "30B"
seq_len = 512
step_time = "1s"
[[phases]]
name = "long"
tokens = "10B"
seq_len = 1024
batch_tokens = "32k"
on = "16xh100"
tp = 2
"""


@pytest.fixture
def written(tmp_path):
    def write(text, name="scenario.toml"):
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return write


def test_phases_add_up_each_on_its_own_cluster(written):
    whole = plan_campaign(written(PHASES))
    parts = (
        plan_campaign(
            "gpt2", "8xh100", tokens="30B", seq_len=512, batch=64, step_time="1s", price=2
        ),
        plan_campaign("gpt2", "16xh100", tokens="10B", seq_len=1024, batch=32, tp=2, price=2),
    )
    for key in ("days", "cost_usd", "energy_mwh", "flops", "tokens"):
        assert getattr(whole, key) == pytest.approx(sum(getattr(p, key) for p in parts), rel=0.002)
    assert whole.peak_mw == parts[1].peak_mw


def test_a_flag_wins_in_every_phase_and_says_so(written):
    question = question_from(written(PHASES), ["4xb200"], {"batch": 8, "tokens": "4B", "price": 5})
    assert [(phase.tokens, phase.on, phase.step_time) for phase in question.phases] == [
        (3 * 10**9, None, None),
        (10**9, None, None),
    ]
    assert question.phases[1].options == {"batch": 8, "seq_len": 1024, "tp": 2}
    assert (question.on, question.options) == (("4xb200",), {"price": 5})
    for words in ("--batch also", "--on also", "scales every phase", "step_time is set aside"):
        assert words in " ".join(question.notes)


def test_a_measured_step_sets_the_files_layout_aside(written):
    path = written('model = "gpt2"\non = "8xh100"\nseq_len = 512\nbatch = 8\ntokens = 1e9\ntp = 2')
    found = plan_campaign(path, step_time="2s")
    assert found.phases[0].step_time_s == 2
    assert "set aside" in found.notes[0]


def test_paths_start_at_the_file_and_a_models_spec_is_no_scenario(written):
    spec = written('base = "gpt2"\nlayers = 2', "small.toml")
    written('base = "h100"', "chip.toml")
    path = written('model = "small.toml"\non = "8xchip.toml"\ntokens = "1B"')
    job = {"seq_len": 512, "batch": 8}
    assert plan_campaign(path, **job).days == plan_campaign(spec, "8xh100", tokens="1B", **job).days


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("model =", "modle =", "Did you mean model"),
        ("batch = 64", "seq_lem = 64", "Did you mean seq_len"),
        ("tp = 2", "tpp = 2", "phase 2: unknown key 'tpp'"),
        ("tp = 2", 'deadline = "3d"', "Move it above"),
        ("tp = 2", "tp = 0", "Phase long: --tp 0"),
        ("batch = 64", "version = 2", "Upgrade"),
        ("batch = 64", 'tokens = "1T"', "Remove tokens on top"),
        ("batch = 64", 'step_time = "1s"', "belongs to one phase"),
        ("batch = 64", "batch = [1, 2]", "Give one value"),
        ('model = "gpt2"', "", "neither a scenario nor"),
        ('model = "gpt2"', "model = 3", "text in quotes"),
        ('tokens = "10B"', "", "tokens is missing"),
        ('on = "8xh100"', 'on = ["8xh100", "8xb200"]', "podwright compare"),
        ('on = "8xh100"', "", "cluster is missing"),
    ],
)
def test_a_fault_in_the_file_is_named(written, old, new, message):
    with raises(InputError, match=message):
        plan_campaign(written(PHASES.replace(old, new)))
