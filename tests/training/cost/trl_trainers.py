"""Write the allocated peak of TRL's own trainers, from their scripts' flags. It runs beside TRL.

The tensors are real and on a CPU, with the oracle's stand-ins for a GPU's kernels.
"""

import json
import sys
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from unittest import mock

import datasets
import torch
import transformers
from trl.kernels import chunked_logprob

from tests.training.cost.oracle import ON_A_GPU, LiveBytes

# A token a character. With their marks they fill a row of 256, and TRL drops longer pairs.
WORDS = "~" * 253


class WithoutProducts(LiveBytes):
    """A CPU is slow at matmuls in bf16, and their values do not matter."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten.mm.out:
            return kwargs["out"].zero_()
        if func is torch.ops.aten.mm.default:
            func, args = (
                torch.ops.aten.new_zeros.default,
                (args[0], [len(args[0]), args[1].size(1)]),
            )
        return super().__torch_dispatch__(func, types, args, kwargs)


def in_place(*_, **__):
    """As its Triton kernels work."""


def rows(method):
    if method == "sft":
        return {"text": f"^{WORDS}"}
    return {"prompt": "^", "chosen": WORDS, "rejected": WORDS}


def peak_bytes(module, *arguments):
    script, live = import_module(module), WithoutProducts()
    data = datasets.Dataset.from_list([rows(module.rpartition(".")[2])] * 16)
    train, step = transformers.Trainer.train, transformers.Trainer.training_step

    def watched(*args, **kwargs):
        with live:
            return train(*args, **kwargs)

    def counted(trainer, *args, **kwargs):
        """From the second step on, when the optimizer has its state."""
        models = filter(None, (trainer.model, getattr(trainer, "ref_model", None)))
        live.count(each for model in models for each in (*model.parameters(), *model.buffers()))
        live.peak *= trainer.state.global_step > 0
        return step(trainer, *args, **kwargs)

    kernels = ("_forward_tile", "_backward_tile", "_addmm_fp32")
    stand_ins = (
        *ON_A_GPU,
        *((chunked_logprob, name, in_place) for name in kernels),
        (datasets, "load_dataset", lambda *_, **__: {"train": data}),
        (transformers.Trainer, "training_step", counted),
        (transformers.Trainer, "train", watched),
        (transformers.Trainer, "save_model", in_place),
    )
    with ExitStack() as stack:
        for target, name, stand_in in stand_ins:
            stack.enter_context(mock.patch.object(target, name, stand_in))
        own = ["--use_cpu", "--save_strategy", "no", "--report_to", "none"]
        script.main(*script.make_parser().parse_args_and_config([*arguments, *own]))
    return live.peak


file = Path(sys.argv[1])
file.write_text(json.dumps([peak_bytes(*argv) for argv in json.loads(file.read_text())]))
