"""The subject and the chips of `roofline`, as users type them."""

import os
import re
from pathlib import Path

from podwright.base.errors import InputError, quoted, suggestion
from podwright.base.files import Source
from podwright.base.options import flag
from podwright.base.paths import existing_path
from podwright.base.units import parse_size
from podwright.hardware.accelerator import Accelerator
from podwright.hardware.catalog import chip_key
from podwright.hardware.load import is_local, load_chip
from podwright.model.inputs import fixed_length, meaningless, seq_len_for, with_inputs
from podwright.model.load import ModelSource, hub_address, is_preset, load_model
from podwright.model.summary import ModelSummary
from podwright.recommender.load import is_recommender
from podwright.studies.roofline.convolution import convolution_workload
from podwright.studies.roofline.dims import Dims
from podwright.studies.roofline.einsum import einsum_workload
from podwright.studies.roofline.irregular import graph_workload, pruned
from podwright.studies.roofline.transformer import model_workload
from podwright.studies.roofline.work import Workload
from podwright.training.job import MAX_BATCH

MAX_CHIPS = 12


DEFAULT_SEQ_LEN = 2048


_CONVOLUTIONS = ("conv", "conv2d", "convolution")
_GRAPHS = ("graph", "gnn")


_CLUSTER = re.compile(r"(?:\d+k?\s*[x×]\s*)?(.+?)(?::.*|-\d+)?", re.IGNORECASE | re.DOTALL)


def workload_from(
    subject: ModelSource,
    seq_len: int | str | None,
    batch: int | str | None,
    decode: bool,
    dims: Dims | None,
    inputs: dict[str, int | str | None],
    sparsity: str | float | None = None,
) -> Workload:
    text = subject.name if isinstance(subject, ModelSummary) else os.fspath(subject).strip()
    is_convolution = isinstance(subject, str) and text.lower() in _CONVOLUTIONS
    is_graph = isinstance(subject, str) and text.lower() in _GRAPHS
    if is_convolution or is_graph or _is_einsum(subject, dims):
        if not (is_convolution or is_graph) and text.isalnum() and suggestion(text, _CONVOLUTIONS):
            raise InputError(
                f"Unknown subject {quoted(text)}. Did you mean conv? It is 2-D; for 1-D, give h=1 "
                "and r=1. If this is an einsum, write its output after ->."
            )
        flags = {"--seq-len": seq_len, "--batch": batch, "--decode": decode or None}
        flags["--sparsity"] = None if sparsity is None else str(sparsity)
        flags |= {flag(name): value for name, value in inputs.items()}
        if given := [name for name, value in flags.items() if value is not None]:
            what = "a convolution, whose batch is n" if is_convolution else "an einsum"
            what = "a graph" if is_graph else what
            raise InputError(
                f"{given[0]} is for models, and this is {what}. Remove it: every size goes in "
                "--dims."
            )
        if is_graph:
            return graph_workload(dims)
        return convolution_workload(dims) if is_convolution else einsum_workload(text, dims)
    if dims is not None:
        raise InputError(
            f"--dims is for an einsum, conv or graph, and {quoted(text)} is a model. "
            "Give --seq-len and --batch in its place."
        )
    if is_recommender(subject):
        raise InputError(
            f"{quoted(text)} is a recommender, and roofline takes a Transformer, a convolution or "
            "an einsum. `podwright recommender` gives the parts of its step."
        )
    model = with_inputs(load_model(subject), **inputs)
    if decode and "decoder" not in model.kind:
        raise meaningless(model, "--decode", "writes no tokens")
    if seq_len is None and not fixed_length(model):
        seq_len = min(DEFAULT_SEQ_LEN, model.context_length or DEFAULT_SEQ_LEN)
    workload = model_workload(
        model,
        seq_len_for(model, seq_len),
        parse_size(1 if batch is None else batch, "--batch", most=MAX_BATCH, binary=True),
        decode=decode,
    )
    return workload if sparsity is None else pruned(workload, sparsity)


def _is_einsum(subject: ModelSource, dims: Dims | None) -> bool:
    if not isinstance(subject, str) or is_preset(subject) or hub_address(subject):
        return False
    if dims is not None and subject.isalpha():  # one operand, even if a folder has its name
        return True
    looks_so = any(mark in subject for mark in ",>→") or dims is not None
    return looks_so and not existing_path(subject) and "/" not in subject


def chips_from(arguments: list[Source]) -> dict[str, Accelerator]:
    """By the name to show: the catalog's key, or a file's name, as files may share a base."""
    if not 1 <= len(arguments) <= MAX_CHIPS:
        raise InputError(
            f"--on names {len(arguments)} chips. Give 1 to {MAX_CHIPS}, like --on h100 --on tpu-v4."
        )
    chips: dict[str, Accelerator] = {}
    for argument in arguments:
        text = os.fspath(argument).strip()
        is_file = not isinstance(argument, str) or text.lower().endswith(".toml")
        if not is_file:
            _check_bare(text)
        chip = load_chip(argument)
        label = Path(text).name if is_file else chip.key
        if label in chips:
            raise InputError(f"--on names {quoted(label)} twice. Keep one, or rename a file.")
        chips[label] = chip
    return chips


def _check_bare(text: str) -> None:
    if is_local(text):
        raise InputError("roofline has no local. Describe this machine's chip in a TOML file.")
    if "," in text:
        raise InputError(f"{quoted(text)} lists chips. Give each its own --on.")
    cluster = _CLUSTER.fullmatch(text[:80])
    if cluster and not chip_key(text) and chip_key(cluster[1]):
        raise InputError(f"{quoted(text)} is no single chip. Write --on {cluster[1]}.")
