"""A serving plan as the command that starts one of its replicas."""

from collections.abc import Iterator

from podwright.base.errors import InputError
from podwright.frameworks.write import vllm
from podwright.frameworks.write.script import Heading, Written, shell_script
from podwright.profile.profile import profile_with
from podwright.profile.serving import find_serving_stack
from podwright.serving.plan_file import SavedServingPlan
from podwright.serving.simulation.server import server_of

# vLLM sizes its cache from what it measures at the start, and stops if one request would not fit.
_CACHE_MARGIN = 0.1


def serving_export(plan: SavedServingPlan, to: str | None, *, slurm: bool) -> Written:
    replica = plan.pool.replica
    if to is None and replica.stack.name != "vllm":
        raise InputError(f"The plan is for {replica.stack}, which has no export. Give --to vllm.")
    if to not in (None, "vllm"):
        raise InputError(f"{to} takes a training plan, and this is a serving plan. Give --to vllm.")
    if slurm:
        raise InputError("--slurm starts torchrun, which vLLM does not use. Leave --slurm out.")
    faults = list(vllm.faults(replica))
    if plan.prefill:
        faults.append("separate pools for prefill and decode (leave --disaggregate out)")
    if faults:
        raise InputError(
            f"The vllm export cannot express {'; nor '.join(faults)}. "
            "Change that, and plan again with --stack vllm."
        )
    server = server_of(replica, profile_with(plan.profile))
    held = server.memory.cache.longest_request
    if server.refusal or held == 0:
        why = server.refusal or "the weights leave no room for a cache"
        raise InputError(f"This plan does not start: {why}. Plan again with `podwright serving`.")
    context = _context(plan, held)
    shares_prefixes = bool(plan.load and plan.load.prefix_tokens)
    launch = vllm.launch(replica, context=context, shares_prefixes=shares_prefixes)
    notes = tuple(_notes(plan, context, held))
    tower = replica.model.decoder
    summary = (
        f"Serves {replica.model.name} ({len(tower.blocks)} layers of width {tower.width:,}) on "
        f"{replica.layout.chips}x{replica.cluster.chip.key}."
    )
    lines = (summary, f"Written for {vllm.VERSION}.", *(f"Note: {note}" for note in notes))
    heading = Heading(model=replica.model.name, lines=lines)
    text = shell_script(launch, heading, replica.cluster, slurm=False)
    return Written("vllm", vllm.VERSION, "serve.sh", text, notes)


def _context(plan: SavedServingPlan, held: int | None) -> int | None:
    """The plan's, less a margin where the cache sets it, but enough for the longest request.

    `held` is the longest that the cache holds. A log's longest request is not in a plan.
    """
    if not held or not plan.max_context or plan.from_log:
        return plan.max_context and min(plan.max_context, held or plan.max_context)
    longest = sum(plan.load.longest) if plan.load else 1
    return min(plan.max_context, held, max(longest, int(held * (1 - _CACHE_MARGIN))))


def _notes(plan: SavedServingPlan, context: int | None, held: int | None) -> Iterator[str]:
    replica = plan.pool.replica
    if replica.stack != find_serving_stack("vllm"):
        yield f"The plan's speed and memory were priced for {replica.stack}."
    if held and context and context > held * (1 - _CACHE_MARGIN):
        yield (
            f"The cache only just holds a request of {context:,} tokens. If vLLM measures less "
            "room, lower --max-num-batched-tokens."
        )
    elif context != plan.max_context:
        yield (
            f"The cache holds about {held:,} tokens, less than the model's context. "
            f"--max-model-len leaves {_CACHE_MARGIN:.0%} of that as a margin."
        )
    if plan.pool.replicas > 1:
        yield (
            f"This is one of {plan.pool.replicas:,} replicas. Start each on chips of its own and "
            "with its own --port, behind a load balancer."
        )
