"""The command of TRL's GRPO script. Its trainer is set as for fine-tuning."""

from collections.abc import Iterator
from dataclasses import replace

from podwright.base.words import listed
from podwright.frameworks.rl.planned import DAPO_CLIP_HIGH, Keys, PlannedRl, weights_need
from podwright.frameworks.transformers import write_trl as tuning
from podwright.frameworks.write.launch import Launch, Need, PlannedRun, options
from podwright.frameworks.write.targets import TARGETS, on_target, unsupported_in_layout
from podwright.rl.passes import row_tokens

VERSION = tuning.VERSION
_BETA = 0.04  # arXiv:2402.03300
_OF_FINE_TUNING = ("max_length", "packing")
_SERVER_WAIT_S = 1200


def unsupported(run: PlannedRl) -> Iterator[str]:
    job, layout, trainer = run.job, run.layout, _trainer(run)
    yield from unsupported_in_layout(trainer)
    refused = {
        "--precision fp8": job.precision == "fp8",
        "--rollout-precision fp8": job.rollout_precision == "fp8",
        "--rollout-ep": layout.rollout.ep > 1,
        "--turns, as its script takes no tools": job.episodes.turns > 1,
        "--eager in a colocated engine": not (job.cuda_graphs or layout.rollout_chips),
        "separate pools on several nodes": layout.rollout_chips
        and job.cluster.chips > job.cluster.chips_per_node,
        "a micro-batch that does not divide a rank's share of the mini-batch": job.minibatch
        % (layout.trainer.dp * trainer.layout.micro_batch),
    }
    yield from (what for what, is_asked in refused.items() if is_asked)


def launch(run: PlannedRl) -> Launch:
    job, trainer, (rate, steps) = run.job, _trainer(run), run.schedule_needs
    needs = {
        "model_name_or_path": run.model_need,
        "dataset_name": Need("DATA", "the hub id or folder of a data set of prompts"),
        "output_dir": Need("OUT", "the folder for the result"),
        "learning_rate": rate,
    }
    if job.reward_model:
        needs["reward_model_name_or_path"] = weights_need("REWARD_MODEL", job.reward_model)
    else:
        needs["reward_funcs"] = Need("REWARD", "the reward function", "accuracy_reward")
    settings: Keys = {
        **{k: v for k, v in tuning.settings_of(trainer).items() if k not in _OF_FINE_TUNING},
        "generation_batch_size": job.samples,
        "num_generations": job.group,
        "max_completion_length": job.episodes.max_output_tokens,
        "beta": _BETA * job.reference,
        "epsilon_high": DAPO_CLIP_HIGH if job.method == "dapo" else None,
        "use_vllm": True,
        **_engine(run),
    }
    arguments = (
        *(f'--{key} "${need.name}"' for key, need in needs.items()),
        f'--max_steps "$((STEPS * {job.updates}))"',  # it counts updates
        *options(settings),
    )
    packages = {"vllm": True, "peft": job.lora, "deepspeed": "deepspeed" in settings}
    found = Launch(
        program="-m trl.scripts.grpo",
        arguments=arguments,
        needs=(*needs.values(), steps),
        notes=(f"Beside TRL, it needs {listed([name for name, on in packages.items() if on])}.",),
    )
    return _beside_server(run, found) if run.layout.rollout_chips else found


def _trainer(run: PlannedRl) -> PlannedRun:
    """A row is a padded sample."""
    samples = max(run.layout.micro_tokens // row_tokens(run.job), 1)
    job = replace(run.policy, seq_len=row_tokens(run.job), packing=False, document_len=0)
    layout = replace(run.layout.trainer, micro_batch=samples)
    return PlannedRun(job=on_target(job, TARGETS["trl"]), layout=layout, expert_tp=1, steps=None)


def _engine(run: PlannedRl) -> Keys:
    if run.layout.rollout_chips:
        return {"vllm_mode": "server", "vllm_server_timeout": _SERVER_WAIT_S}
    return {
        "vllm_mode": "colocate",
        "vllm_enable_sleep_mode": True,
        "vllm_tensor_parallel_size": run.layout.rollout.tp,
        "vllm_gpu_memory_utilization": run.layout.rollout.memory_share,
        "vllm_max_model_length": run.job.episodes.most_tokens,
    }


def _beside_server(run: PlannedRl, trainer: Launch) -> Launch:
    own, generating, chips = (
        run.layout.rollout,
        run.layout.rollout_chips or 0,
        run.job.cluster.chips,
    )
    settings = {
        "host": "127.0.0.1",
        "tensor_parallel_size": own.tp,
        "data_parallel_size": generating // own.tp,
        "gpu_memory_utilization": own.memory_share,
        "max_model_len": run.job.episodes.most_tokens,
        "enforce_eager": not run.job.cuda_graphs,
    }
    server = [f'{_on(0, generating)} trl vllm-serve --model "$MODEL"', *options(settings)]
    start = f"{_on(generating, chips)} torchrun --standalone --nproc-per-node {chips - generating}"
    return replace(
        trainer,
        before=(" \\\n    ".join(server) + " &", "server=$!", """trap 'kill "$server"' EXIT"""),
        program=start,
        arguments=(trainer.program, *trainer.arguments),
        torchrun=False,
    )


def _on(first: int, end: int) -> str:
    return f"CUDA_VISIBLE_DEVICES={','.join(map(str, range(first, end)))}"
