"""Benchmarks' results and start-up logs as measured runs, joined with what they ran on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.options import flag
from podwright.base.units import parse_size
from podwright.base.words import listed, plural
from podwright.evidence.results import Validation
from podwright.evidence.rows import Skipped
from podwright.frameworks.read.values import Setting
from podwright.frameworks.serving.deployment import Deployment, deployment_of
from podwright.frameworks.serving.engine import ENGINES
from podwright.frameworks.serving.files import Files
from podwright.frameworks.serving.names import are_other_shapes, known_model
from podwright.frameworks.serving.read_flags import Stated, joined
from podwright.frameworks.serving.read_results import Measurement, UnpricedError
from podwright.hardware.catalog import chip_key
from podwright.model.counts import parameters
from podwright.model.read.spec_file import spec_text
from podwright.model.spec import ModelSpec
from podwright.profile.profile import Profile, ProfileSource
from podwright.profile.serving import find_serving_stack
from podwright.serving.measured.caches import validate_caches
from podwright.serving.measured.runs import ServingRun, ServingTable, table_of
from podwright.serving.measured.validation import validate_serving
from podwright.serving.options import ServingOptions
from podwright.serving.plan_file import SavedServingPlan
from podwright.serving.question.sites import site_for
from podwright.serving.question.traces import MAX_TOKENS
from podwright.serving.replica import Replica, Speculation
from podwright.serving.traffic import Load

_SAME_MODEL = 0.1  # by which a count of parameters may differ, as converters untie and pad


@dataclass(frozen=True, kw_only=True)
class Known:
    """What the user gave beside the files."""

    on: Source | None = None
    model: ModelSpec | None = None
    plan: SavedServingPlan | None = None
    options: Mapping[str, Any]
    profile: Profile


@dataclass(frozen=True, kw_only=True)
class _Fleet:
    replica: Replica
    replicas: int
    found: Deployment | None = None  # unless a plan describes it
    shares_prefixes: bool = True
    prefill_chips: int | None = None
    knows_limit: bool = True  # on the batch; otherwise the table's own rule applies
    notes: tuple[str, ...] = ()


def measured_runs(files: Files, known: Known, of: Deployment | None = None) -> ServingTable:
    """`of` is their server, if it has been read already. Their prefixes are then kept as sent."""
    given = of and _Fleet(replica=of.running.replica, replicas=of.replicas, found=of)
    runs, skipped, notes = list[ServingRun](), list[Skipped](), list(files.notes)
    fleets: dict[str, _Fleet] = {}
    for number, (name, result) in enumerate(_named(files.results, notes), 1):
        try:
            _check_result(result, known)
            key = repr((result.server, result.model, result.stack))
            fleet = fleets[key] = given or fleets.get(key) or _fleet(result, files.servers, known)
            _check_served(result, fleet)
            runs.append(replace(_run(name, result, fleet, known), row=number))
        except UnpricedError as error:
            skipped.append(Skipped(name, f"{name}: {error}", number))
            continue
        notes += fleet.notes
        if not result.cells["lengths"]:
            notes.append(
                "Some runs do not say how their lengths vary, and are priced as if they hardly "
                "did. The tool's whole output says, and so does --save-detailed."
            )
    return ServingTable(tuple(runs), tuple(skipped), tuple(dict.fromkeys(notes)))


def validate_files(files: Files, known: Known, profile: ProfileSource | None) -> Validation:
    """Without any result, each start-up log is scored by the size of its cache."""
    if files.results:
        return validate_serving(measured_runs(files, known), profile)
    if known.plan:
        raise InputError("A start-up log says all but the chips. Give --on in place of --plan.")
    with TemporaryDirectory() as folder:
        return validate_caches(list(_cache_rows(files, known, Path(folder))), profile)


def _cache_rows(files: Files, known: Known, folder: Path) -> Iterator[dict[str, Any]]:
    """A row for each start-up log, whose model and chip are written to `folder`."""
    commands = [each for each in files.servers if not each.is_log]
    for number, log in enumerate(each for each in files.servers if each.is_log):
        if log.engine.weights == "gguf" or not log.value("logged_tokens"):
            why = (
                "takes the cache that it is given"
                if log.engine.weights == "gguf"
                else "logged no cache"
            )
            raise InputError(
                f"{log.path} has nothing to score, as {log.engine.name} {why}. "
                "Give benchmarks' results beside it, or give it to `podwright diagnose`."
            )
        if log.value("cache_tokens") or log.value("cache_bytes"):
            raise InputError(f"{log.path} has nothing to score, as a flag set its cache's size.")
        try:
            replica = _deployment(joined([*commands, log]), known).server.replica
        except UnpricedError as error:
            raise InputError(f"{log.path} cannot be scored, as {error} Leave it out.") from None
        yield _cells(replica, 1, known, folder / str(number)) | {
            "id": log.path.name,
            "source": "your logs",
            "max_batch": replica.max_batch,
            "draft": replica.speculation and f"mtp:{replica.speculation.tokens}",
            "cache_tokens": log.value("logged_tokens"),
            "kv_gib": log.value("logged_cache_gib"),
            "weights_gib": log.value("logged_weights_gib"),
        }


def _named(results: Sequence[Measurement], notes: list[str]) -> Iterator[tuple[str, Measurement]]:
    """But for a run that is there twice, as its text and its JSON are."""
    seen: dict[tuple[Any, ...], Path] = {}
    paths = [each.path for each in results]
    # The text has more of the load than vLLM's JSON, and so comes first.
    order = sorted(range(len(results)), key=lambda n: not results[n].cells.get("lengths"))
    kept = set()
    for place in order:
        cells, path = results[place].cells | results[place].printed, paths[place]
        figures = (cells.get(name) or 0 for name in ("output_tokens_per_s", "ttft_ms", "tpot_ms"))
        key = (cells.get("input_tokens"), cells.get("requests"), *(round(n, 2) for n in figures))
        if cells and seen.setdefault(key, path) != path:
            notes.append(f"{path.name} repeats a run of {seen[key].name}, which counts once.")
        else:
            kept.add(place)
    are_distinct = len({path.name for path in paths}) == len(set(paths))
    for place in sorted(kept):
        path = paths[place]
        name = path.name if are_distinct else str(path)
        count = f"#{paths[: place + 1].count(path)}" if paths.count(path) > 1 else ""
        yield name + count, results[place]


def _fleet(result: Measurement, servers: Sequence[Stated], known: Known) -> _Fleet:
    stated = [*servers, *filter(None, [result.server])]
    if known.plan:
        return _planned(known, known.plan, stated)
    server = joined(stated) if stated else _unstated(result, known)
    if result.model and not server.value("model") and "model" not in server.planned:
        server.settings["model"] = Setting("model", result.model, "file", result.model)
    found = _deployment(server, known)
    replica, idle = (
        found.running.replica,
        (found.site.chips or 0) - found.server.layout.chips * found.replicas,
    )
    if idle and idle % replica.layout.chips:
        raise InputError(
            f"A replica has {replica.layout.chips} chips, which does not divide {found.site}. "
            "Give --on the chips that served these runs."
        )
    if idle and stated:
        raise InputError(
            f"{server.path} starts on {(found.site.chips or 0) - idle} chips, and --on gives "
            f"{found.site.chips}. Give --on the chips that served these runs."
        )
    return _Fleet(
        replica=replica,
        replicas=found.replicas + idle // replica.layout.chips,
        found=found,
        shares_prefixes=found.shares_prefixes,
        knows_limit=bool(stated) or "max_batch" in known.options,
        notes=found.notes,
    )


def _planned(known: Known, plan: SavedServingPlan, stated: Sequence[Stated]) -> _Fleet:
    """A log adds what a plan cannot know: the cache that came of it."""
    more = [flag(name) for name in known.options if name != "prefix_tokens"]
    if more := [*more, *(["--model"] if known.model else [])]:
        raise InputError(f"--plan says what the runs ran on. Leave {more[0]} out, or the plan.")
    replica, notes = plan.pool.replica, tuple[str, ...]()
    if stated and (server := joined(stated)).engine.stack != replica.stack.name:
        raise InputError(
            f"{server.path} is of {server.engine.name}, and the plan is for {replica.stack}. "
            "Give --on in place of --plan."
        )
    for name, planned in (("max_batch", replica.most_sequences), ("pp", replica.layout.pp)):
        ran = stated and server.value(name)
        if ran and ran != planned * server.engine.ranks(name, replica.layout):
            raise InputError(
                f"{server.path} has {server.settings[name].words}, and the plan has {planned}. "
                "Give --on in place of --plan."
            )
    if stated:
        notes = (f"The server is priced as the plan has it, and not from {server.path.name}.",)
    return _Fleet(
        replica=replica,
        replicas=_replicas_served(known, plan),
        prefill_chips=plan.prefill.chips if plan.prefill else None,
        notes=notes,
    )


def _replicas_served(known: Known, plan: SavedServingPlan) -> int:
    """People try one replica before they start a fleet, and a result does not say which it was."""
    replica, replicas = plan.pool.replica, plan.pool.replicas
    size, chip = replica.layout.chips, replica.cluster.chip.key
    counts = [plan.chips] if plan.prefill else list(dict.fromkeys((size, size * replicas)))
    if known.on is None and not counts[1:]:
        return replicas
    site = site_for(known.on, {}) if known.on else None
    chips = site.chips if site and site.cluster.chip.key == chip else None
    if not chips or (chips != plan.chips if plan.prefill else chips % size):
        raise InputError(
            f"The plan has {plural(replicas, 'replica')} on {chip}. Say which chips served these "
            f"runs: {listed([f'--on {count}x{chip}' for count in counts], 'or')}."
        )
    return replicas if plan.prefill else chips // size


def _unstated(result: Measurement, known: Known) -> Stated:
    """A server of which only the options tell."""
    options = known.options
    name = find_serving_stack(options["stack"]).name if "stack" in options else result.stack
    if name is None or name not in ENGINES:
        raise InputError(
            f"{result.path} does not say which engine served it. Give its start-up log or launch "
            f"command beside it, a --plan, or --stack {', '.join(ENGINES)}."
        )
    chips = known.on and site_for(known.on, cast(ServingOptions, options)).chips
    if known.on and chips != 1 and not options.keys() & {"tp", "pp", "ep"}:
        raise InputError(
            f"{result.path} does not say the layout. Give the server's start-up log or launch "
            "command beside it, a --plan, or --tp; for one chip, give --on like 1xh100."
        )
    guess = f"The server is taken to be {ENGINES[name].name} with its defaults. Its log would say."
    return Stated(path=result.path, engine=ENGINES[name], settings={}, notes=(guess,))


def _deployment(stated: Stated, known: Known) -> Deployment:
    if known.on is None:
        raise InputError(
            f"{stated.path} does not say which chips it ran on. Give them like --on 2xh100, or "
            "give the saved --plan."
        )
    options = {name: value for name, value in known.options.items() if name != "prefix_tokens"}
    found = deployment_of(stated, known.on, known.model, options, known.profile)
    if found.withholds:
        raise UnpricedError(f"its server has what is not priced: {'; '.join(found.withholds)}.")
    unread = [f"Not modelled: {'; '.join(stated.unread)}."] if stated.unread else []
    return replace(found, notes=(*found.notes, *unread))


def _check_result(result: Measurement, known: Known) -> None:
    if result.skipped:
        raise UnpricedError(result.skipped)
    if result.has_shared_prefix and "prefix_tokens" not in known.options:
        raise UnpricedError("its prompts share a prefix of unknown length. Give --prefix-tokens.")
    if known.model:
        _check_size(result, known.model)


def _check_size(result: Measurement, model: ModelSpec) -> None:
    if (
        result.parameters
        and abs(result.parameters / (count := parameters(model)) - 1) > _SAME_MODEL
    ):
        raise UnpricedError(
            f"it has {result.parameters:,.0f} parameters, and {model.name} {count:,}."
        )


def _check_served(result: Measurement, fleet: _Fleet) -> None:
    replica = fleet.replica
    _check_size(result, replica.model)
    if are_other_shapes(known_model(result.path, result.model), replica.model):
        raise UnpricedError(
            f"it is of {result.model}, and the server is of {replica.model.name}. "
            "Give the files of the server that it ran on."
        )
    if fleet.found and "input_tokens" in result.cells:
        lengths = {name: result.cells[name] for name in ("input_tokens", "output_tokens")}
        if why := fleet.found.too_long(Load(**lengths, length_spread=0)):
            raise UnpricedError(f"{why}. Give the files of the server that it ran on.")
    if (result.tokens_per_step or 1) > 1 and not replica.speculation:
        raise UnpricedError("it ran with a draft. Give the server's log or launch command too.")


def _cells(replica: Replica, replicas: int, known: Known, folder: Path) -> dict[str, Any]:
    """The columns of a replica. A row names its model and its chip, so both become files."""
    layout, chip, stack = replica.layout, replica.cluster.chip, replica.stack
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.toml").write_text(spec_text(replica.model), "utf-8")
    accelerator = str(known.on).partition("x")[2] if str(known.on)[:1].isdigit() else str(known.on)
    if chip_key(chip.key):
        accelerator = str(folder / f"{chip.key}.toml")
        Path(accelerator).write_text(f'base = "{chip.key}"\nmemory_gib = {chip.memory_gib}\n')
    elif known.on is None:
        raise InputError(f"The plan's {chip.key} is not in the catalog. Give its file as --on.")
    return {
        "framework": stack.name,
        "framework_version": stack.version,
        "model": str(folder / "model.toml"),
        "accelerator": accelerator,
        "chips": layout.chips * replicas,
        "tp": layout.stage_chips if layout.expert_tp > 1 else layout.tp,
        "pp": layout.pp,
        "ep": layout.ep,
        "dp_attention": layout.expert_tp > 1,
        "precision": replica.precisions.name,
        "kv_precision": replica.precisions.cache,
        "max_batch_tokens": replica.max_batch_tokens,
        "gpu_memory_utilization": replica.memory_utilization,
        "cuda_graphs": replica.cuda_graphs,
    }


def _run(name: str, result: Measurement, fleet: _Fleet, known: Known) -> ServingRun:
    replica, cells = fleet.replica, dict(result.cells)
    if "prefix_tokens" in known.options:
        given = known.options["prefix_tokens"]
        cells["prefix_tokens"] = parse_size(given, "--prefix-tokens", most=MAX_TOKENS, binary=True)
    if not fleet.shares_prefixes:
        cells["prefix_tokens"] = None
    with TemporaryDirectory() as folder:
        row = _cells(replica, fleet.replicas, known, Path(folder)) | cells
        row |= {"id": name, "source": result.tool, "prefill_chips": fleet.prefill_chips}
        row["chips"] += fleet.prefill_chips or 0
        row["max_batch"] = replica.max_batch if fleet.knows_limit else None
        table = table_of([row], Path(folder))
    if not table.runs:
        raise UnpricedError(table.skipped[0].why.removeprefix("row 1, "))
    # Columns cannot say all of a replica, such as its draft or its layers on the host.
    benchmark, speculation = table.runs[0].benchmark, replica.speculation
    if speculation and result.tokens_per_step:
        speculation = _accepting(speculation, result.tokens_per_step)
    replica = replace(replica, max_batch=benchmark.replica.max_batch, speculation=speculation)
    return replace(table.runs[0], benchmark=replace(benchmark, replica=replica))


def _accepting(speculation: Speculation, tokens_per_step: float) -> Speculation:
    tried = (replace(speculation, acceptance=n / 1000) for n in range(1001))
    return min(tried, key=lambda each: abs(each.tokens_per_step - tokens_per_step))
