import math

import pytest

import podwright


def ask(model="llama-3-8b", on="8xh100", **options):
    return podwright.estimate(model, on, **{"seq_len": 4096, "batch": 64, "zero": 1} | options)


def width(answer):
    low_s, high_s = answer.step_time_s_range
    return math.log(high_s / low_s)


def test_every_range_holds_its_estimate():
    printed = ask(tp=2, tokens="1T").to_dict()
    ranged = [
        key.removesuffix("_range") for key in printed if key.endswith("_range") and printed[key]
    ]
    assert set(ranged) >= {"step_time_s", "tokens_per_s", "mfu", "peak_memory_gib", "compute_days"}
    for key in ranged:
        low, high = printed[f"{key}_range"]
        assert low < printed[key] < high


def test_a_measured_kind_of_run_has_no_warning_and_experts_have_a_wider_range():
    dense, experts = ask(tp=2), ask("mixtral-8x7b", "64xh100", ep=8)
    assert dense.warnings == experts.warnings == ()
    assert width(experts) > 1.4 * width(dense)


def test_the_range_of_other_nodes_admits_a_slow_network_until_theirs_is_given():
    small = {"model": "llama-3.2-1b", "on": "32xh100", "micro_batch": 2, "chips_per_node": 4}
    guessed, fast, slow = (ask(**small, network=gbps) for gbps in (None, 400, 25))
    assert guessed.step_time_s == fast.step_time_s < slow.step_time_s / 2
    assert guessed.step_time_s_range[0] == fast.step_time_s_range[0]
    assert fast.step_time_s_range[1] < slow.step_time_s < guessed.step_time_s_range[1]
    assert [
        "--network" in warning for warning in guessed.warnings if warning not in fast.warnings
    ] == [True]


@pytest.mark.parametrize(
    ("question", "named"),
    [
        ({"on": "8xgh200"}, "on gh200"),
        ({"on": "8xgaudi3"}, "a chip like gaudi3"),
        ({"precision": "fp32"}, "in fp32"),
        ({"pp": 2, "schedule": "zero-bubble"}, "zero-bubble"),
        ({"on": "65536xh100", "batch": 65536}, "beyond 16,384 chips"),
        ({"seq_len": "4M", "cp": 8}, "tokens a sequence"),
    ],
)
def test_outside_the_evidence_there_is_a_warning_and_a_wider_range(question, named):
    answer = ask(**question)
    assert named in answer.warnings[0]
    assert width(answer) > 1.2 * width(ask())


def test_an_unmeasured_kind_of_chip_is_doubted_more_than_a_sibling():
    assert width(ask(on="8xgaudi3")) > width(ask(on="8xgh200"))


def test_no_range_passes_the_peak_rate():
    assert ask("gemma-2-9b", "8xrtx-4090", precision="fp32").mfu_range[1] <= 1


def test_the_fit_goes_from_safe_through_tight_to_over(tmp_path):
    layout = {"tp": 2, "micro_batch": 2, "recompute": "none", "sequence_parallel": True}
    peak_gib = ask(**layout).peak_memory_gib
    found = []
    for room in (1.5, 1.02, 0.98):
        path = tmp_path / "chip.toml"
        path.write_text(f'chips = 8\n[chip]\nbase = "h100"\nmemory_gib = {peak_gib * room}\n')
        answer = ask(on=path, **layout)
        found.append((answer.fit, answer.fits))
    assert found == [("safe", True), ("tight", True), ("over", False)]


def test_the_nearest_run_of_a_published_job_is_that_job():
    answer = ask("llama-3-405b", "8192xh100", seq_len="8k", batch=2048, tp=8, pp=16, vpp=8)
    nearest = answer.nearest_runs[0]
    assert (nearest.source, nearest.chips) == ("llama-3-paper", 8192)
    assert nearest.url == "https://arxiv.org/abs/2407.21783"
    assert len({run.source for run in answer.nearest_runs}) == 3
