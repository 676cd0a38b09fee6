"""The `vllm serve` command of one replica."""

import json
from collections.abc import Iterator

from podwright.frameworks.write.launch import DTYPES, Launch, Need, hub_id, options
from podwright.model.inputs import kind_of
from podwright.profile.serving import find_serving_stack
from podwright.serving.replica import Replica

VERSION = "vLLM 0.36.0"
_CACHES = {**DTYPES, "fp8": "fp8", "int8": "int8_per_token_head"}


def faults(replica: Replica) -> Iterator[str]:
    layout, precisions, model = replica.layout, replica.precisions, replica.model
    if model.family in ("custom", "lstm"):
        yield "a model that no family of transformers describes"
    if kind_of(model) == "vision model":
        yield "a vision model"
    if 1 < layout.ep < layout.tp:
        yield f"ep {layout.ep} within tp {layout.tp} (give --ep {layout.tp} or --ep 1)"
    if precisions.cache == "fp32" != precisions.wide:
        yield "--kv-precision fp32 beside narrower weights"


def launch(replica: Replica, *, context: int | None, shares_prefixes: bool) -> Launch:
    layout, precisions, model = replica.layout, replica.precisions, replica.model
    stored = model.quantization and model.quantization.weights
    weights = precisions.narrow and precisions.narrow.weights
    on_load = weights == "fp8" and not stored and replica.cluster.chip.kind == "gpu"
    source = hub_id(model) if weights == stored or on_load else None
    form = "" if on_load else f" in {weights or precisions.wide}"
    whole_prompt = (context or 0) * (kind_of(model) != "decoder")  # only decoders' go in chunks
    own_cache = (precisions.narrow and precisions.narrow.cache) or precisions.wide
    settings = {
        "dtype": DTYPES[precisions.wide],
        "quantization": on_load and "fp8_per_tensor",
        "kv-cache-dtype": precisions.cache != own_cache and _CACHES[precisions.cache],
        "tensor-parallel-size": layout.tp,
        "pipeline-parallel-size": layout.pp,
        "data-parallel-size": layout.attention_dp,
        "enable-expert-parallel": layout.ep > 1,
        "max-model-len": context,
        **_limits(replica, max(replica.max_batch_tokens, whole_prompt)),
        "enable-prefix-caching": shares_prefixes,
        "limit-mm-per-prompt": bool(model.images) and json.dumps({"image": model.images}),
        "language-model-only": not model.images and bool(model.vision or model.unread_vision),
    }
    arguments, needs = options(settings), [Need("MODEL", f"the weights{form}", source)]
    if speculation := replica.speculation:
        arguments += options({"spec-tokens": speculation.tokens})
        if speculation.draft:
            arguments += ["--spec-method draft_model", '--spec-model "$DRAFT"']
            needs.append(Need("DRAFT", "the weights of the draft", hub_id(speculation.draft)))
        else:
            arguments += ['--spec-method "$SPEC_METHOD"', '--spec-model "${DRAFT:-$MODEL}"']
            needs.append(Need("SPEC_METHOD", "mtp, or eagle3 with its head in DRAFT"))
    if (nodes := _nodes(replica)) > 1:
        arguments += [
            f"--nnodes {nodes}",
            '--node-rank "$NODE_RANK"',
            '--master-addr "$MASTER_ADDR"',
        ]
        needs.append(Need("MASTER_ADDR", "the first node of the replica"))
        needs.append(
            Need("NODE_RANK", "0 on that node, and 1 and up with --headless on the others")
        )
    return Launch(
        program='vllm serve "$MODEL"',
        arguments=tuple(arguments),
        torchrun=False,
        needs=tuple(needs),
    )


def _limits(replica: Replica, batch_tokens: int) -> dict[str, float]:
    """Only those in which the plan differs from what the engine would choose."""
    chip, engine = replica.cluster.chip, find_serving_stack("vllm")
    batch, tokens = engine.limits_on(chip.architecture, chip.memory_gib)
    # A TPU's defaults are known for some generations only.
    limits = {
        "gpu-memory-utilization": (replica.memory_utilization, engine.utilization_on(chip.kind)),
        "max-num-seqs": (replica.most_sequences, chip.kind == "gpu" and min(batch, tokens)),
        "max-num-batched-tokens": (batch_tokens, chip.kind == "gpu" and tokens),
    }
    return {name: planned for name, (planned, own) in limits.items() if planned != own}


def _nodes(replica: Replica) -> int:
    """The hosts of a TPU slice find each other."""
    cluster = replica.cluster
    return 1 if cluster.chip.kind == "tpu" else -(-replica.layout.chips // cluster.chips_per_node)
