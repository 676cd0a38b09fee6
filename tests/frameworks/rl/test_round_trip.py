"""A plan, its export, and the diagnosis of that export agree."""

import pytest

import podwright
from podwright.diagnosis import rl
from tests.frameworks.rl.plans import PLANS, planned

QUICK = ("verl", "nemo-rl-lora", "trl-lora")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in PLANS]
)
def test_an_export_is_diagnosed_as_it_was_planned(name, tmp_path, monkeypatch):
    monkeypatch.setattr(rl, "suggestions_for", lambda *_: [])  # these take most of the time
    monkeypatch.setattr(rl, "_planned", lambda _: None)
    best, on = planned(name).best, PLANS[name][1]
    podwright.export(planned(name), slurm=True).save(tmp_path / "run.sh")
    found = podwright.diagnose(tmp_path / "run.sh", on=on, input_tokens=100, output_tokens=300)
    assert found.withheld is None
    assert not [warning for warning in found.warnings if "No run was measured" not in warning]
    assert found.estimate.layout == best.layout
    assert found.estimate.time_s == pytest.approx(best.time_s, rel=0.02)
    # A plan leaves room for a full micro-batch, also where today's answers do not fill one.
    job, layout = best.priced.job, best.priced.layout
    is_filled = job.minibatch * job.episodes.mean_tokens >= layout.micro_tokens * layout.trainer.dp
    for phase, gib in found.estimate.memory_gib.items():
        assert gib <= 1.02 * best.memory_gib[phase]
        assert gib >= 0.98 * best.memory_gib[phase] or (phase == "training" and not is_filled)
