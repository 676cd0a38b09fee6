"""A serving plan as the script that starts one of its replicas, or as its whole fleet."""

import json
import shlex
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from podwright.base.errors import InputError
from podwright.base.words import listed
from podwright.frameworks.serving import dynamo
from podwright.frameworks.serving.engine import ENGINES, Engine
from podwright.frameworks.serving.write import (
    Worker,
    arguments_of,
    cache_tokens_of,
    needs_of,
    nested,
    settings_of,
    unsupported,
)
from podwright.frameworks.write.launch import File, Launch
from podwright.frameworks.write.script import Export, Heading, shell_script
from podwright.profile.profile import profile_with
from podwright.profile.serving import ServingStack, find_serving_stack
from podwright.serving.plan_file import SavedServingPlan
from podwright.serving.replica import Replica
from podwright.serving.simulation.server import UNLIMITED, Role, Server, server_of

SERVING_TARGETS = (*ENGINES, "dynamo")
# vLLM sizes its cache from what it measures at the start, and stops if one request would not fit.
_CACHE_MARGIN = 0.1
_NOTICED = 0.01  # the least loss of cache that gets a note
_LARGER_STEP = " and --max-batch-tokens {}"


def serving_export(plan: SavedServingPlan, to: str | None, *, slurm: bool) -> Export:
    replica = plan.pool.replica
    is_fleet = to == "dynamo" or (to is None and plan.prefill is not None)
    engine = _engine(replica, to, is_fleet=is_fleet)
    if slurm:
        raise InputError(
            f"--slurm starts torchrun, which {engine.name} does not use. Leave --slurm out."
        )
    if plan.prefill and not is_fleet:
        raise InputError(
            f"The {engine.stack} export starts one replica, and this plan has separate pools for "
            "prefill and decode. Give --to dynamo."
        )
    stack = find_serving_stack(f"{engine.stack}:{engine.release}" if is_fleet else engine.stack)
    pools: dict[Role, Any] = (
        {"decode": plan.pool, "prefill": plan.prefill} if plan.prefill else {"both": plan.pool}
    )
    workers = [_worker(engine, plan, pool.replica, role, stack) for role, pool in pools.items()]
    context = min(filter(None, (worker.context for worker in workers)), default=None)
    workers = [replace(w, context=context, nodes=1 if is_fleet else w.nodes) for w in workers]
    if reasons := dict.fromkeys(why for each in workers for why in unsupported(engine, each)):
        spans = engine.dynamo and not is_fleet and "nodes" not in engine.flags
        fleet = " --to dynamo spans nodes." if spans and workers[0].nodes > 1 else ""
        raise InputError(
            f"The {engine.stack} export cannot express {'; nor '.join(reasons)}. "
            f"Change that, and plan again with --stack {engine.stack}.{fleet}"
        )
    notes = list(_notes(engine, stack, plan, workers))
    if is_fleet:
        counts = [pool.replicas for pool in pools.values()]
        by_prefix = workers[0].shares_prefixes and not (plan.load and plan.load.round_robin)
        content, more = dynamo.deployment(engine, workers, counts, by_prefix=by_prefix)
        written_for, notes = f"Dynamo {dynamo.RELEASE} with {engine}", [*notes, *more]
        text = dynamo.as_yaml(content, _heading(replica, plan.chips, written_for, notes))
        name, target = "deployment.yaml", "dynamo"
    else:
        written_for, notes = str(engine), [*notes, *_fleet_notes(plan, workers[0])]
        heading = _heading(replica, replica.layout.chips, written_for, notes)
        text = shell_script(_launch(engine, workers[0]), heading, replica.cluster, slurm=False)
        name, target = "serve.sh", engine.stack
    return Export(to=target, written_for=written_for, file_name=name, text=text, notes=tuple(notes))


def _engine(replica: Replica, to: str | None, *, is_fleet: bool) -> Engine:
    engine = ENGINES.get(replica.stack.name if is_fleet or to is None else to)
    if is_fleet and not (engine and engine.dynamo and replica.cluster.chip.vendor == "NVIDIA"):
        stacks = listed([name for name, each in ENGINES.items() if each.dynamo], "or")
        raise InputError(
            f"Dynamo's images run {stacks} on NVIDIA's chips, and this plan is for "
            f"{replica.stack.name} on {replica.cluster.chip.key}. Plan again with such a --stack "
            "and --on, or export one replica of a plan without --disaggregate."
        )
    if engine is None:
        raise InputError(
            f"The plan is for {replica.stack}, which has no export. "
            f"Give --to {listed(SERVING_TARGETS, 'or')}."
        )
    return engine.under_dynamo() if is_fleet else engine


def _worker(
    engine: Engine, plan: SavedServingPlan, replica: Replica, role: Role, stack: ServingStack
) -> Worker:
    cluster, load = replica.cluster, plan.load
    # Only an engine that keeps its own margin may be given all of the memory.
    if replica.memory_utilization == replica.stack.utilization_on(cluster.chip.kind) == 1:
        replica = replace(replica, memory_utilization=stack.utilization_on(cluster.chip.kind))
    server = server_of(replica, profile_with(plan.profile), role)
    needed = min(sum(load.longest) if load and not plan.from_log else 1, plan.max_context or 1)
    context = _context(plan, server, needed, has_margin=any(engine.spellings("context")))
    why = server.refusal
    if server.memory.cache.longest_request == 0:
        why = why or "the weights leave no room for a cache"
    elif context is not None and context < needed:
        why = why or f"{engine} has room for a request of {context:,} tokens, not {needed:,}"
    if why:
        raise InputError(
            f"This plan does not start: {why}. Plan again with `podwright serving --stack {stack}`"
            f"{_LARGER_STEP.format(needed) if _taking(server, needed) is not server else ''}."
        )
    repeats = plan.from_log or (load and (load.prefix_tokens or load.turns > 1))
    return Worker(
        server=_taking(server, context or 0),
        context=context,
        shares_prefixes=bool(repeats or replica.kv_offload_gib),
        nodes=1 if cluster.chip.kind == "tpu" else dynamo.nodes_of(replica),  # TPUs find each other
    )


def _taking(server: Server, context: int) -> Server:
    """Only a decoder's prompts go in chunks. Another's step, and its memory, must hold one."""
    batch, tokens = server.limits
    is_chunked = server.replica.model.kind == "decoder"
    return server if is_chunked else server.with_limits(batch, max(tokens, context))


def _context(
    plan: SavedServingPlan, server: Server, needed: int, *, has_margin: bool
) -> int | None:
    """The plan's, less a margin where the cache sets it, but enough for the `needed` tokens.

    A log's longest request is not in a plan, so that leaves no margin.
    """
    if not (most := plan.max_context):
        return None

    def longest(share: float) -> int:
        def overflows(context: int) -> bool:
            held = _taking(server, context).memory.cache.longest_request
            return held is not None and context > held * share

        return bisect_left(range(1, most + 1), True, key=overflows) if overflows(most) else most

    if plan.from_log or not has_margin:
        return longest(1)
    roomy = longest(1 - _CACHE_MARGIN)
    return roomy if roomy >= needed else min(longest(1), needed)


def _launch(engine: Engine, worker: Worker) -> Launch:
    arguments, file = arguments_of(engine, settings_of(engine, worker)), None
    needs = needs_of(engine, worker.server.replica, arguments)
    if engine.has_config:
        file = File(name="options.yaml", content=nested(arguments), is_the_export=False)
        arguments = {engine.spellings("config")[0]: f"$files/{file.name}"}
    return Launch(
        program=engine.program,
        arguments=tuple(_lines(nested(arguments))),
        torchrun=False,
        needs=tuple(needs),
        file=file,
        replaces_shell=file is None,
    )


def _lines(arguments: Mapping[str, Any]) -> Iterator[str]:
    for flag, value in arguments.items():
        text = json.dumps(value) if isinstance(value, dict) else str(value)
        word = f'"{text}"' if text.startswith("$") else shlex.quote(text)
        yield f"--{flag}" if value is True else f"--{flag} {word}"


def _heading(replica: Replica, chips: int, written_for: str, notes: Sequence[str]) -> Heading:
    model, tower, speculation = replica.model, replica.model.decoder, replica.speculation
    summary = (
        f"Serves {model.name} ({len(tower.blocks)} layers of width {tower.width:,}) on "
        f"{chips}x{replica.cluster.chip.key}."
    )
    # What no flag says, for `diagnose`.
    planned = {
        "model": model.name,
        "precision": replica.precisions.name,
        "draft": speculation and speculation.draft and speculation.draft.name,
        "acceptance": speculation and round(speculation.acceptance, 6),
        "weights_gib": replica.weights_gib,
        "host_bandwidth": replica.offload and replica.offload.host_gb_per_s,
    }
    lines = (
        *(summary, f"Written for {written_for}.", *(f"Note: {note}" for note in notes)),
        *(f"podwright.{name}={value}" for name, value in planned.items() if value),
    )
    return Heading(model=model.name, lines=lines)


def _notes(
    engine: Engine, stack: ServingStack, plan: SavedServingPlan, workers: Sequence[Worker]
) -> Iterator[str]:
    replica = plan.pool.replica
    if replace(replica.stack, version=None) != replace(stack, version=None):
        again = f" Plan with --stack {stack} to price this release." if engine.image else ""
        yield f"The plan's speed and memory were priced for {replica.stack}.{again}"
    for worker, pool in zip(workers, filter(None, (plan.pool, plan.prefill)), strict=True):
        yield from _changes(engine, pool.replica, worker.server)
    tightest = min(workers, key=lambda each: each.server.memory.cache.longest_request or UNLIMITED)
    yield from _context_notes(engine, plan, tightest)
    if replica.speculation and not (replica.speculation.draft or engine.draft_methods):
        yield "The draft is the checkpoint's own MTP layers. For EAGLE-3, edit speculative_config."
    if replica.layout.pp > 1 and not any(engine.spellings("pp")):
        yield f"{engine.name} splits the layers over all chips that it sees, which must be these."


def _changes(engine: Engine, planned: Replica, server: Server) -> Iterator[str]:
    """Where the engine cannot be started just as planned."""
    replica = server.replica
    if replica.max_batch_tokens != planned.max_batch_tokens:
        yield (
            f"An input is read in one step, so {engine.flag('max_batch_tokens')} is "
            f"{replica.max_batch_tokens:,}, where the plan has {planned.max_batch_tokens:,}."
        )
    if (share := replica.memory_utilization) != planned.memory_utilization:
        before = replace(replica, memory_utilization=planned.memory_utilization)
        had = server_of(before, server.profile).memory.cache.blocks
        if (lost := 1 - server.memory.cache.blocks / max(had, 1)) >= _NOTICED:
            yield (
                f"{engine} takes {share:.0%} of a chip's memory, so {_cache_of(server)} is "
                f"{lost:.0%} smaller than planned."
            )


def _cache_of(server: Server) -> str:
    return "the cache" if server.role == "both" else f"the {server.role} pool's cache"


def _context_notes(engine: Engine, plan: SavedServingPlan, worker: Worker) -> Iterator[str]:
    context, held = worker.context, worker.server.memory.cache.longest_request
    cache = _cache_of(worker.server).capitalize()
    if engine.counts_cells and (cells := cache_tokens_of(engine, worker) or 0) < (
        plan.max_context or 0
    ):
        yield (
            f"{engine.flag('cache_tokens')} allows a request {cells:,} tokens, where the plan has "
            f"{plan.max_context:,}: {engine.name} sets room aside for every slot, and rounds."
        )
    if not (held and context and any(engine.spellings("context"))):
        return
    if context > held * (1 - _CACHE_MARGIN):
        yield (
            f"{cache} only just holds a request of {context:,} tokens. If {engine.name} measures "
            f"less room, lower {engine.flag('max_batch_tokens')}."
        )
    elif context != plan.max_context:
        yield (
            f"{cache} holds a request of about {held:,} tokens. {engine.flag('context')} leaves "
            f"{_CACHE_MARGIN:.0%} of that as a margin, and so is below the model's context."
        )


def _fleet_notes(plan: SavedServingPlan, worker: Worker) -> Iterator[str]:
    if plan.pool.replicas > 1:
        sticky = plan.from_log or (plan.load and plan.load.turns > 1)
        routes = " that keeps a conversation on one replica" if sticky else ""
        routes = " that takes them in turn" if plan.load and plan.load.round_robin else routes
        engine = ENGINES.get(plan.pool.replica.stack.name)
        on_nvidia = worker.server.replica.cluster.chip.vendor == "NVIDIA"
        fleet = " --to dynamo writes them all." if engine and engine.dynamo and on_nvidia else ""
        yield (
            f"This is one of {plan.pool.replicas:,} replicas. Start each on chips of its own and "
            f"with its own --port, behind a load balancer{routes}.{fleet}"
        )
