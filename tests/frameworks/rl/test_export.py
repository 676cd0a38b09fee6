"""Exports of reinforcement learning, run under bash and under the frameworks' own loaders."""

import json
import os
import subprocess

import pytest

from podwright import InputError, estimate, export, plan_rl
from tests.frameworks.rl.plans import PLANS, SHARED, STEP, call_for, planned
from tests.frameworks.write.test_real_frameworks import python_with, run

HYDRA = ("hydra-core==1.3.8", "omegaconf", "antlr4-python3-runtime==4.9.3")
TABLES = ("datasets", "pyarrow", "pandas", "python-dateutil", "dill", "multiprocess", "xxhash")
RAY = ("ray", "msgpack", "protobuf", "codetiming", "tensordict", "pyvers", "orjson", "cloudpickle")
VERL = """
import json, sys
from hydra import compose, initialize_config_module
from verl.trainer.ppo.utils import need_critic, need_reference_policy
from verl.utils.config import omega_conf_to_dataclass, validate_config
found = {}
for name, argv in json.load(open("calls.json")).items():
    with initialize_config_module("verl.trainer.config", version_base=None):
        config = compose("ppo_trainer", argv[3:])
    roles = need_reference_policy(config), need_critic(config)
    config.critic.model = None  # which would be downloaded
    config.actor_rollout_ref.model.lora_rank = 0  # whose check imports vLLM
    validate_config(config, *roles)
    own = config.actor_rollout_ref
    actor, rollout = map(omega_conf_to_dataclass, (own.actor, own.rollout))
    engine = actor.engine
    cp = getattr(engine, "context_parallel_size", 0) or engine.ulysses_sequence_parallel_size
    budgets = (actor.ppo_max_token_len_per_gpu, rollout.log_prob_max_token_len_per_gpu,
               own.ref.log_prob_max_token_len_per_gpu)
    found[name] = [config.data.train_batch_size * rollout.n, actor.ppo_mini_batch_size * rollout.n,
                   *{cp * each for each in budgets}, rollout.gpu_memory_utilization, roles[0]]
json.dump(found, open("found.json", "w"))
"""
NEMO = """
import json, os, runpy
from omegaconf import OmegaConf
loader = runpy.run_path(os.environ["NEMO_RL"] + "/nemo_rl/utils/config.py")
loader["register_omegaconf_resolvers"]()
found = {}
for name, argv in json.load(open("calls.json")).items():
    config = loader["load_config"](os.environ["NEMO_RL"] + "/" + argv[5])
    config = loader["parse_hydra_overrides"](config, argv[6:])
    OmegaConf.resolve(config)
    step, policy = config.grpo, config.policy
    found[name] = [step.num_prompts_per_step * step.num_generations_per_prompt,
                   policy.train_global_batch_size, policy.sequence_packing.train_mb_tokens,
                   policy.generation.vllm_cfg.gpu_memory_utilization,
                   config.loss_fn.reference_policy_kl_penalty > 0]
json.dump(found, open("found.json", "w"))
"""
TRL = """
import json
from unittest.mock import patch
from trl import GRPOConfig
from trl.scripts.grpo import make_parser
found = {}
for name, argv in json.load(open("calls.json")).items():
    ranks, argv = int(argv[argv.index("--nproc-per-node") + 1]), argv[argv.index("-m") + 2:]
    if "--deepspeed" in argv:  # which needs a GPU
        del argv[argv.index("--deepspeed"):argv.index("--deepspeed") + 2]
    with patch.object(GRPOConfig, "world_size", ranks):
        config = make_parser().parse_args_and_config([*argv, "--use_cpu"])[1]
    micro = config.per_device_train_batch_size * ranks
    found[name] = [micro * config.steps_per_generation, micro * config.gradient_accumulation_steps,
                   config.beta > 0, config.max_steps]
json.dump(found, open("found.json", "w"))
"""


def loaded(stack, program, folder, *packages):
    names = [name for name in PLANS if name.startswith(stack)]
    calls = {name: call_for(name, folder).argv for name in names}
    (folder / "calls.json").write_text(json.dumps(calls))
    run([python_with(folder, "--no-deps", *packages), "-c", program], folder)
    found = json.loads((folder / "found.json").read_text())
    return [(planned(name).best.priced, found[name]) for name in names]


def main_sizes(priced):
    job, layout = priced.job, priced.layout
    share = layout.rollout.memory_share
    return [job.samples, job.minibatch, layout.micro_tokens, share, job.reference]


@pytest.mark.slow
def test_verl_composes_and_validates_each_export(tmp_path):
    packages = ("verl==0.9.1", *HYDRA, *TABLES, *RAY, "importlib_metadata", "zipp")
    for priced, found in loaded("verl", VERL, tmp_path, *packages):
        assert found == main_sizes(priced)


@pytest.mark.slow
@pytest.mark.skipif("NEMO_RL" not in os.environ, reason="NEMO_RL names a checkout of NeMo RL")
def test_nemo_rl_loads_each_export(tmp_path):
    for priced, found in loaded("nemo-rl", NEMO, tmp_path, *HYDRA):
        assert found == main_sizes(priced)


@pytest.mark.slow
def test_trl_parses_each_export(tmp_path):
    for priced, found in loaded("trl", TRL, tmp_path, "trl==1.21.0", *TABLES):
        job = priced.job
        assert found == [job.samples, job.minibatch, job.reference, 100 * job.updates]


def test_verl_runs_ahead_on_ray_under_slurm(tmp_path):
    call = call_for("verl-ahead", tmp_path, slurm=True)
    assert call.argv[:2] == ["ray", "symmetric-run"]
    assert (call.value("--address"), call.value("--min-nodes")) == ("node1:6379", "2")
    wanted = {
        "trainer.nnodes": "1",
        "actor_rollout_ref.rollout.nnodes": "1",
        "actor_rollout_ref.actor.ppo_mini_batch_size": "8",  # in prompts
        "trainer.v1.separate_async.parameter_sync_step": "2",
        "trainer.v1.separate_async.num_warmup_batches": "2",
        "data.train_files": "my data",
    }
    assert wanted.items() <= call.pairs.items()
    assert subprocess.run(["shellcheck", tmp_path / "launch.sh"]).returncode == 0


def test_trl_gets_a_sleeping_engine_and_a_base_in_16_bits(tmp_path):
    call = call_for("trl-lora", tmp_path)
    assert "--vllm_enable_sleep_mode" in call.argv
    assert (call.value("--dtype"), call.value("--lora_r")) == ("bfloat16", "32")


def test_a_saved_plan_exports_as_the_answer_does(tmp_path):
    planned("verl").save(tmp_path / "rl.json")
    assert export(tmp_path / "rl.json").text == export(planned("verl"), "verl").text


@pytest.mark.parametrize(
    ("options", "to", "words"),
    [
        ({}, "trl", "The plan is for verl"),
        ({}, "vllm", "vllm takes a serving plan"),
        ({"stack": "generic"}, None, "generic has no export"),
        ({"minibatch": 2}, None, "whole groups of 4"),
        ({"reward_model": "llama-3.2-1b"}, None, "a reward model"),
        ({"stack": "trl", "rollout_precision": "fp8"}, None, "cannot express .*fp8"),
    ],
)
def test_what_cannot_be_launched_is_refused(options, to, words):
    plans = plan_rl("llama-3.2-1b", "1xh100", **STEP | SHARED | {"micro_tokens": 1024} | options)
    with pytest.raises(InputError, match=words):
        export(plans, to)


def test_a_training_plan_is_not_for_verl():
    with pytest.raises(InputError, match="podwright rl"):
        export(estimate("gpt2", "1xh100", seq_len=128, batch=1), "verl")
