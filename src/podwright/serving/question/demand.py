"""The traffic that the options describe, without the requests that cannot be served."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np

from podwright.base.columns import Ints
from podwright.base.errors import InputError, one_of
from podwright.base.options import checked_seed, flag
from podwright.base.times import UNITS_S
from podwright.base.units import MAX_DAYS, parse_duration_s, parse_share
from podwright.model.spec import ModelSpec
from podwright.serving.lengths import Lengths, lengths_of, without_prefixes
from podwright.serving.question.options import ServingOptions, read_rate, size_of, targets_from
from podwright.serving.question.traces import MAX_TOKENS, read_trace
from podwright.serving.simulation.requests import LENGTH_SPREAD
from podwright.serving.traffic import Load, Log, Traffic

Part = Literal["input", "output", "request"]
Tokens = TypeVar("Tokens", int, Ints)

KINDS = ("rate", "concurrency", "trace", "requests")
MAX_USERS = 10**7
MAX_REQUESTS = 10**12
_OF_SYNTHETIC = ("input_tokens", "output_tokens", "length_spread", "prefix_tokens")
_ROWS_NAMED, _ROWS_KEPT = 5, 1000


@dataclass(frozen=True, kw_only=True)
class LeftOut:
    reason: str  # unreadable, context or cache
    count: int
    rows: tuple[int, ...]  # of the log's file; the first thousand
    message: str


@dataclass(frozen=True, kw_only=True)
class Demand:
    traffic: Traffic
    rows: Ints | None = None  # in the log's file, of each request
    left_out: tuple[LeftOut, ...] = ()
    notes: tuple[str, ...] = ()


def demand_from(options: ServingOptions, model: ModelSpec) -> Demand | None:
    """None where no traffic is given."""
    kinds = [kind for kind in KINDS if kind in options]
    if len(kinds) > 1 and kinds != ["rate", "trace"]:
        raise InputError(f"{' and '.join(map(flag, kinds))} each give the traffic. Keep one.")
    if "time_unit" in options and "trace" not in options:
        raise InputError("--time-unit is that of a log's times. Give the log as --trace.")
    if "deadline" in options and "requests" not in options:
        raise InputError("--deadline is that of a job. Give its size too, like --requests 1M.")
    targets = targets_from(options)
    if targets and (not kinds or "requests" in options):
        raise InputError(
            "--ttft and --tpot are targets under live traffic. Give --rate, --concurrency or "
            "--trace" + " in place of --requests" * bool(kinds) + ", or leave them out."
        )
    if "trace" in options:
        return _logged(options, model)
    if not kinds:
        return None
    return Demand(traffic=Traffic(load=_load(options, lengths_of(model)), targets=targets))


def within_context(demand: Demand, model: ModelSpec) -> Demand:
    """A decoder's context holds input and output together, and an encoder-decoder's each alone."""
    lengths, fewer = lengths_of(model), " give fewer --images," * bool(model.images)
    cure = f"Shorten them,{fewer} or choose a model with a longer context."
    limits: dict[Part, int | None] = {
        "input": lengths.most_input,
        "output": lengths.most_output,
        "request": lengths.most_together,
    }
    for part, limit in limits.items():
        if limit:
            demand = within(demand, limit, "context", f"{model.name}'s context", cure, part)
    return demand


def within(
    demand: Demand, limit: int, reason: str, of_what: str, cure: str, part: Part = "request"
) -> Demand:
    """Without the requests whose `part` has more than `limit` tokens."""

    def counted(inputs: Tokens, outputs: Tokens) -> Tokens:
        return inputs * (part != "output") + outputs * (part != "input")

    traffic, load = demand.traffic, demand.traffic.load
    what = f"the {limit:,} tokens of {of_what}"
    if traffic.log is None or demand.rows is None:
        if counted(*load.longest) <= limit:
            return demand
        if (tokens := counted(load.input_tokens, load.output_tokens)) > limit:
            raise InputError(f"Every {part} has {tokens:,} tokens, more than {what}. {cure}")
        spread = max(limit - tokens - 1, 0) / counted(*load.varying)
        vary = f"vary by only {spread:.1%}" if spread else "do not vary"
        traffic = replace(traffic, load=replace(load, length_spread=spread))
        note = f"Lengths {vary}, to stay within {what}."
        return replace(demand, traffic=traffic, notes=(*demand.notes, note))
    requests = traffic.log.requests
    long = counted(requests.input_tokens, requests.output_tokens) > limit
    if not long.any():
        return demand
    if long.all():
        raise InputError(f"All {len(long):,} {part}s of the log are longer than {what}. {cure}")
    log, rows = Log(requests.take(np.flatnonzero(~long))), sorted(demand.rows[long].tolist())
    speed = traffic.requests_per_s / traffic.log.requests_per_s
    left = _left_out(reason, rows, f"longer than {what}", part, f" {cure}")
    return replace(
        demand,
        traffic=replace(
            traffic, load=_means(log, log.requests_per_s * speed, load.fixed_tokens), log=log
        ),
        rows=demand.rows[~long],
        left_out=(*demand.left_out, left),
    )


def lengths_from(options: ServingOptions, lengths: Lengths) -> tuple[int | None, int | None]:
    """The tokens of a request's text and of its answer. None where they are yet to be given."""
    inputs, outputs = (size_of(options, name, MAX_TOKENS) for name in _OF_SYNTHETIC[:2])
    return inputs if lengths.reads_text else 0, outputs if lengths.writes else 1


def _load(options: ServingOptions, lengths: Lengths) -> Load:
    inputs, outputs = lengths_from(options, lengths)
    if inputs is None or outputs is None:
        like = ["--input-tokens 512"] * lengths.reads_text + [
            "--output-tokens 256"
        ] * lengths.writes
        raise InputError(
            f"The requests' lengths are missing. Give them like {' '.join(like)}, or a --trace."
        )
    no_prefix = str(options.get("prefix_tokens")).strip() == "0"
    prefix = 0 if no_prefix else size_of(options, "prefix_tokens", MAX_TOKENS) or 0
    if prefix and prefix >= inputs:
        raise InputError(
            f"--prefix-tokens {prefix:,} is a part of --input-tokens {inputs:,}, so it must be "
            "fewer. Count the prefix in the input."
        )
    usual_spread = LENGTH_SPREAD if lengths.reads_text or lengths.writes else 0
    seed, deadline = checked_seed(options.get("seed", 0)), options.get("deadline")
    return Load(
        input_tokens=inputs + lengths.fixed_tokens,
        output_tokens=outputs,
        requests_per_s=read_rate(options["rate"]) if "rate" in options else None,
        users=size_of(options, "concurrency", MAX_USERS, binary=False),
        requests=size_of(options, "requests", MAX_REQUESTS, binary=False),
        deadline_s=None
        if deadline is None
        else parse_duration_s(deadline, "--deadline", least_s=1, most_days=MAX_DAYS),
        length_spread=parse_share(
            options.get("length_spread", usual_spread), "--length-spread", "10% or 0.1"
        ),
        prefix_tokens=prefix,
        fixed_tokens=lengths.fixed_tokens,
        seed=seed,
    )


def _logged(options: ServingOptions, model: ModelSpec) -> Demand:
    if clashing := [flag(name) for name in _OF_SYNTHETIC if name in options]:
        raise InputError(f"A --trace has its own lengths. Leave out {' and '.join(clashing)}.")
    lengths = lengths_of(model)
    unit = one_of("--time-unit", options["time_unit"], UNITS_S) if "time_unit" in options else None
    trace = read_trace(
        Path(options["trace"]), reads_text=lengths.reads_text, writes=lengths.writes, time_unit=unit
    )
    inputs = trace.requests.input_tokens * lengths.reads_text + lengths.fixed_tokens
    requests, notes = replace(trace.requests, input_tokens=inputs), list(trace.notes)
    if requests.prefixes and (why := without_prefixes(model)):
        requests = replace(requests, prefixes=None)
        notes.append(f"No prefix is reused: {model.name} {why}.")
    log = Log(requests)
    rate = read_rate(options["rate"]) if "rate" in options else log.requests_per_s
    if "rate" in options:
        notes.append(f"The log is played at {rate / log.requests_per_s:.3g} times its own pace.")
    if "seed" in options:
        notes.append("--seed has no effect: a log leaves nothing to chance.")
    left_out = []
    if rows := [bad.row for bad in trace.unreadable]:
        first = f" The first is {trace.unreadable[0].cause}"
        left_out.append(_left_out("unreadable", rows, "unreadable", "row", first))
    traffic = Traffic(
        load=_means(log, rate, lengths.fixed_tokens), targets=targets_from(options), log=log
    )
    return Demand(traffic=traffic, rows=trace.rows, left_out=tuple(left_out), notes=tuple(notes))


def _means(log: Log, requests_per_s: float, fixed_tokens: int) -> Load:
    inputs, outputs = log.requests.input_tokens.mean(), log.requests.output_tokens.mean()
    return Load(
        input_tokens=round(inputs),
        output_tokens=max(round(inputs + outputs) - round(inputs), 1),  # no longer than the longest
        requests_per_s=requests_per_s,
        fixed_tokens=fixed_tokens,
    )


def _left_out(reason: str, rows: Sequence[int], why: str, noun: str, more: str) -> LeftOut:
    one = len(rows) == 1
    named = ", ".join(map(str, rows[:_ROWS_NAMED])) + ", ..." * (len(rows) > _ROWS_NAMED)
    message = f"{len(rows):,} {noun}{' is' if one else 's are'} {why}"
    message += f" (row{'s' * (not one)} {named}).{more}"
    return LeftOut(reason=reason, count=len(rows), rows=tuple(rows[:_ROWS_KEPT]), message=message)
