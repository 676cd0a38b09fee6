"""`validate` and `calibrate` for diffusion models."""

import pytest

import podwright
from podwright.diffusion.measured.runs import read_diffusion_runs
from podwright.diffusion.measured.validation import refit
from podwright.profile.profile import default_profile

HEADER = "id,framework,task,model,accelerator,chips,width,height,frames,steps,batch,ulysses,zero,"
HEADER += "offload,lora_rank,latency_s\n"


def table(tmp_path, rows):
    (tmp_path / "runs.csv").write_text(HEADER + "\n".join(rows))
    return tmp_path / "runs.csv"


def test_the_published_runs_meet_their_targets():
    summary = podwright.validate(diffusion=True).summary
    unseen = summary["series_left_out"]
    assert summary["predicted"] == summary["rows"] == 138
    assert max(summary["latency_error"], unseen["latency_error"]) < 0.18
    assert max(summary["peak_memory_error"], unseen["peak_memory_error"]) < 0.25
    assert 0.75 <= unseen["latency_inside"] <= 0.85
    assert 0.75 <= unseen["peak_memory_inside"] <= 0.85
    assert summary["rate_error"] < 0.2
    assert summary["ran_called_fitting"] == 1


@pytest.mark.slow
def test_a_refit_gives_the_constants_that_ship():
    profile = default_profile()
    for name, found in refit(profile).constants.items():
        assert found.value == pytest.approx(profile.diffusion[name].value, rel=0.05), name


def test_a_row_may_give_its_tokens_in_place_of_a_size(tmp_path):
    (tmp_path / "runs.csv").write_text(
        "task,model,accelerator,chips,tokens,ring\n"
        "train,wan2.1-t2v-1.3b,h100,4,9999,4\ngenerate,wan2.1-t2v-1.3b,h100,1,9999,"
    )
    runs = read_diffusion_runs(tmp_path / "runs.csv").runs
    assert [run.question.job.model.decoder.length for run in runs] == [10_000, 9999]
    clip = runs[1].question.job.pipeline
    assert clip.width * clip.height / 16**2 * 21 == pytest.approx(9999, rel=0.1)


def test_what_a_row_leaves_out_follows_from_the_rest(tmp_path):
    (tmp_path / "runs.csv").write_text(
        "task,framework,model,accelerator,chips,batch,cfg_parallel,precision\n"
        "train,maxdiffusion,wan2.1-t2v-14b,tpu-v5p,128,32,,\n"
        "generate,xdit,flux.1-dev,h100,2,,2,\n"
        "generate,,flux.1-dev,rtx-4090,1,,,nf4\n"
        "generate,tensorrt,flux.1-dev,h100,1,,,fp8\n"
    )
    runs = read_diffusion_runs(tmp_path / "runs.csv").runs
    shared, guided, narrow, built = (run.question for run in runs)
    assert shared.pins["cp"] == 4
    assert guided.job.passes == 2
    assert narrow.job.weight_bytes == 0.5
    assert not built.job.is_eager


def test_rows_without_measurements_are_predicted(tmp_path):
    rows = [
        "a,other,generate,mochi-1,mi300x,1,848,480,84,,,,,,,",
        "b,sglang,generate,sd3-medium,tpu-v5e,4,,,,,4,,,,,",
        "c,wan,generate,wan2.2-ti2v-5b,rtx-4090,8,1280,720,121,50,1,8,3,,,",
        "d,new,train,qwen-image,h200,8,1024,1024,,,8,,2,,16,",
        "e,diffusers,train,hunyuanvideo,rtx-4090,1,512,512,49,,1,,,parameters+activations,32,",
        "f,xdit,generate,wan2.1-t2v-1.3b,l40s,8,,,,,,8,,,,",
    ]
    found = podwright.validate(table(tmp_path, rows))
    for row in found.rows:
        low, high = row["predicted"]["step_time_s_range"]
        assert 0 < low < row["predicted"]["step_time_s"] < high
        assert (row["predicted"]["latency_s"] is None) == (row["id"] in "de")


@pytest.mark.parametrize(
    ("row", "why"),
    [
        ("b,,generate,gpt2,h100,1,,,,,,,,,,", "no diffusion model"),
        ("b,,generate,flux.1-dev,h100,4,,,,,,3,,,,", "does not divide"),
        ("b,,generate,flux.1-dev,h100,1,512,,,,,,,,,", "height"),
        ("b,,generate,flux.1-dev,h100,1,,,,,,,,disk,,", "disk is none of"),
    ],
)
def test_a_bad_row_is_skipped_with_its_cause(row, why, tmp_path):
    rows = podwright.validate(table(tmp_path, ["a,,,flux.1-dev,h100,1,,,,,,,,,,", row])).rows
    assert "predicted" in rows[0]
    assert why in rows[1]["skipped"]


def test_a_site_that_is_slower_is_learned(tmp_path):
    def latency_s(side, **options):
        return podwright.plan_serving("flux.1-dev", "1xh100", image_size=side, **options).latency_s

    rows = [
        f"{side},diffusers,,flux.1-dev,h100,1,{side},{side},,,,,,,,{1.3 * latency_s(side)}"
        for side in (768, 1024, 1536, 2048)
    ]
    podwright.calibrate(table(tmp_path, rows)).save(tmp_path / "site.toml")
    assert latency_s(1280, profile=tmp_path / "site.toml") == pytest.approx(
        1.3 * latency_s(1280), rel=0.05
    )
