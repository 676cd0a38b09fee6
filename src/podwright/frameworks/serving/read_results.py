"""What benchmarks print and save, as rows in the columns of a table of serving runs."""

import csv
import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from podwright.base.errors import InputError, quoted
from podwright.base.table import scan_table, text_lines
from podwright.base.units import GIB, MIB
from podwright.frameworks.serving.engine import ENGINES
from podwright.frameworks.serving.read_flags import Stated, flags_of, logged, stated_by
from podwright.frameworks.serving.read_log import format_in, from_server_args, printed_values

Record = Mapping[str, Any]
MAX_RUNS = 2000
_BANNER = re.compile(r"= Serving Benchmark Result =+")
_LINE = re.compile(r"([A-Z][A-Za-z .-]{3,40}(?:\([^()\n]{1,12}\))?):[ \t]+(\S[^\n]{0,40})")
# The lines that vLLM and SGLang print, under the keys of their JSON.
_KEYS = {
    "backend": "backend",
    "successful requests": "completed",
    "failed requests": "failed",
    "traffic request rate": "request_rate",
    "request rate configured (rps)": "request_rate",
    "burstiness factor": "burstiness",
    "maximum request concurrency": "max_concurrency",
    "max request concurrency": "max_concurrency",
    "max reqeuest concurrency": "max_concurrency",  # as SGLang once spelt it
    "traffic ramp-up strategy": "ramp_up_strategy",
    "total input tokens": "total_input_tokens",
    "total input vision tokens": "total_input_vision_tokens",
    "total generated tokens": "total_output_tokens",
    "output token throughput (tok/s)": "output_throughput",
    "mean ttft (ms)": "mean_ttft_ms",
    "mean tpot (ms)": "mean_tpot_ms",
    "mean itl (ms)": "mean_itl_ms",
    "mean e2e latency (ms)": "mean_e2e_latency_ms",
    "accept length": "accept_length",
    "acceptance length": "accept_length",
}
_SHARED_PREFIXES = ("generated-shared-prefix", "prefix_repetition", "sonnet")
# A cap on the users is slack where the rate would keep less than the first share of it busy, and
# is the whole load beyond the second.
_SLACK_CAP, _FULL_CAP = 0.7, 1.3
_RECOUNTED = 0.25  # a count of tokens that is further off has another cause, such as a limit
# The most by which lengths of each shape vary: their deviation over their mean.
_SHAPES = {"fixed": 0.02, "near": 0.25, "uniform": 0.65, "wide": math.inf}
_GUIDELLM_COLUMNS = {
    ("Token Metrics", "Successful Input Tokens"): "prompt_token_count",
    ("Token Metrics", "Successful Output Tokens"): "output_token_count",
    ("Time to First Token", "Successful ms"): "time_to_first_token_ms",
    ("Inter Token Latency", "Successful ms"): "inter_token_latency_ms",
    ("Token Throughput", "Successful Output Tokens/Sec"): "output_tokens_per_second",
}
_LLAMA_COLUMNS = (
    *("model_filename", "model_type", "model_size", "model_n_params", "gpu_info", "n_ubatch"),
    *("type_k", "type_v", "n_gpu_layers", "n_cpu_moe", "split_mode", "no_kv_offload", "n_threads"),
    *("tensor_buft_overrides", "flash_attn", "n_prompt", "n_gen", "n_depth", "avg_ts"),
)
_LLAMA_NUMBERS = ("model_size", "model_n_params", "avg_ts")
_IN_MARKDOWN = {
    **{"model": "model_type", "ngl": "n_gpu_layers", "sm": "split_mode", "t/s": "avg_ts"},
    **{"nkvo": "no_kv_offload", "ot": "tensor_buft_overrides", "threads": "n_threads"},
    "fa": "flash_attn",
}


@dataclass(frozen=True, kw_only=True)
class Measurement:
    path: Path
    tool: str
    cells: dict[str, Any]
    skipped: str | None = None  # why it cannot be priced
    stack: str | None = None  # whose tool it is
    model: str | None = None  # as the client named it
    parameters: float | None = None
    server: Stated | None = None  # where the tool saves the server's settings
    tokens_per_step: float | None = None  # with a draft
    has_shared_prefix: bool = False  # of a length that it does not give
    printed: dict[str, Any] = field(default_factory=dict)  # those of the cells that were put right


class UnpricedError(Exception):
    """A run that was measured well, but that no prediction would be of."""


def results_in(path: Path, text: str) -> list[Measurement]:
    """Empty, if it is no benchmark's result."""
    found: list[Measurement] = []
    for tool, record in _records(path, text):
        if len(found) == MAX_RUNS:
            raise InputError(f"{path} has more than {MAX_RUNS:,} runs. Split it.")
        try:
            found.append(_READERS[tool](path, record))
        except UnpricedError as error:
            found.append(Measurement(path=path, tool=tool, cells={}, skipped=str(error)))
        except (KeyError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
            if isinstance(error, InputError):
                raise
            cause = f"it lacks {error}" if isinstance(error, KeyError) else "a value is malformed"
            raise InputError(
                f"{path}: run {len(found) + 1} of {tool} cannot be read, as {cause}. "
                "Give the file as the tool wrote it."
            ) from None
    return found


def _records(path: Path, text: str) -> Iterator[tuple[str, Record]]:
    if re.match(r'\s*(\[\s*)?\{\s*"', text):
        for record in _objects(path, text):
            if isinstance(record.get("benchmarks"), list):
                yield from (("GuideLLM", each) for each in record["benchmarks"])
            elif "avg_ts" in record:
                yield "llama-bench", record
            elif {"completed", "total_input_tokens"} <= record.keys():
                yield "a serving benchmark", record
    elif _BANNER.search(text):
        yield from (("a serving benchmark", record) for record in _printed(text))
    elif re.search(r"^[ \t>]*\| *model *\|.*\| *t/s *\|", text, re.MULTILINE):
        yield from (("llama-bench", record) for record in _markdown(text))
    elif all(name in text[:20_000].lower() for name in ("model_type", "n_prompt", "avg_ts")):
        scan = scan_table(path, text, known=_LLAMA_COLUMNS, required=(), numeric=_LLAMA_NUMBERS)
        for row in scan.rows:
            yield "llama-bench", dict(row.cells) | {n: row.positive(n) for n in _LLAMA_NUMBERS}
    elif start := re.match(r'"?Run Info"?([,;\t])', text):
        yield from (("GuideLLM", record) for record in _guidellm_rows(path, text, start[1]))
    elif re.search(
        r"^[- ]*type_: generative_benchmark|^\|.*Benchmark.*TTFT.*ITL", text, re.MULTILINE
    ):
        raise InputError(f"{path} is GuideLLM's YAML or screen. Give its JSON or CSV report.")


def _objects(path: Path, text: str) -> Iterator[Record]:
    """One, a list of them, or one after another, as runs are appended."""
    decoder, space, at = json.JSONDecoder(), re.compile(r"\s*"), 0
    while (gap := space.match(text, at)) and gap.end() < len(text):
        try:
            value, at = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON: {error}. Mend it there.") from None
        listed = value if isinstance(value, list) else [value]
        yield from (each for each in listed if isinstance(each, dict))


def _printed(text: str) -> Iterator[Record]:
    """Each banner, with the lines on its load above it and its figures below."""
    first, *rest = _BANNER.split(text)
    for part in rest:
        below, _, following = part.partition("=" * 40)
        record: dict[str, Any] = {}
        if echoed := re.findall(r"(?:Namespace|TrafficArgs)\(.*", first):
            record |= printed_values(echoed[-1])
        for name, value in _LINE.findall(f"{first}\n{below}"):
            if key := _KEYS.get(" ".join(name.lower().split())):
                record[key] = value.split()[0]
        # vLLM prints neither line where all were sent at once, nor did it before 0.10.
        if "Failed requests" in below:
            record.setdefault("request_rate", "inf")
        yield record
        first = following


def _number(record: Record, key: str) -> float | None:
    value = record.get(key)
    if value is None or str(value).lower() in ("none", "not", "not set", ""):
        return None
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not number >= 0:
        raise UnpricedError(f"its {key} is {quoted(value)}, which is no number from 0 on.")
    return number


def _needed(record: Record, key: str) -> float:
    if not (number := _number(record, key)):
        raise UnpricedError(f"its {key} is {'0' if number == 0 else 'missing'}.")
    return number


def _put_right(record: Record, outputs: float) -> dict[str, Any]:
    """Without a server's count of tokens, as from llama-server, vLLM tokenizes the text again.

    That miscounts them, and so TPOT. Such a server streams token by token, so ITL is right.
    """
    is_fixed = re.fullmatch(r"0(\.0*)?", str(record.get("random_range_ratio")))
    is_forced = str(record.get("ignore_eos")) == "True" and record.get("dataset_name") == "random"
    asked, itl_ms = _number(record, "random_output_len"), _number(record, "mean_itl_ms")
    if not (
        is_fixed and is_forced and asked and itl_ms and 0 < abs(outputs / asked - 1) < _RECOUNTED
    ):
        return {}
    rate = _number(record, "output_throughput")
    rate = rate * asked / outputs if rate else None
    return {"output_tokens": round(asked), "output_tokens_per_s": rate, "tpot_ms": itl_ms}


def _serving(path: Path, record: Record) -> Measurement:
    done, sent = _needed(record, "completed"), _number(record, "num_prompts")
    if failed := _number(record, "failed") or max((sent or 0) - done, 0):
        raise UnpricedError(f"{failed:,.0f} of its requests failed.")
    if _number(record, "total_input_vision_tokens") or record.get("dataset_name") == "random-mm":
        raise UnpricedError("its prompts have images.")
    inputs, outputs = (_needed(record, f"total_{way}_tokens") / done for way in ("input", "output"))
    ttft_ms, tpot_ms = _number(record, "mean_ttft_ms"), _number(record, "mean_tpot_ms")
    if (whole_ms := _number(record, "mean_e2e_latency_ms")) and ttft_ms and outputs > 1:
        tpot_ms = tpot_ms or (whole_ms - ttft_ms) / (outputs - 1)  # some releases print none
    is_sglang = "random_output_len" in record and "sglang" in str(record.get("backend"))
    is_sglang |= "mean_e2e_latency_ms" in record
    info = record.get("server_info")
    cells = {
        "input_tokens": round(inputs),
        "output_tokens": round(outputs),
        "requests": round(done),
        "lengths": _lengths(record, is_sglang=is_sglang),
        "prefix_tokens": _number(record, "random_prefix_len") or None,
        **_load(record, ((ttft_ms or 0) + (tpot_ms or 0) * (outputs - 1)) / 1e3),
        "output_tokens_per_s": _number(record, "output_throughput") or None,
        "ttft_ms": ttft_ms or None,
        "tpot_ms": tpot_ms or None,
    }
    is_one_server = isinstance(info, dict) and "tp_size" in info
    if isinstance(info, dict) and {"prefill", "decode"} <= info.keys():
        raise UnpricedError("it ran on separate pools. Give those runs as a table.")
    return Measurement(
        path=path,
        tool="SGLang's benchmark" if is_sglang else "vllm bench serve",
        cells=cells | (right := _put_right(record, outputs)),
        printed={name: cells[name] for name in right},
        stack="sglang" if "sglang" in str(record.get("backend")) else "vllm",
        model=record.get("model_id") or record.get("model"),
        server=from_server_args(path, record["server_info"]) if is_one_server else None,
        tokens_per_step=_number(record, "accept_length")
        or _number(record, "spec_decode_acceptance_length"),
        has_shared_prefix=record.get("dataset_name") in _SHARED_PREFIXES,
    )


def _load(record: Record, lifetime_s: float) -> dict[str, Any]:
    if record.get("ramp_up_strategy") or record.get("request_rate") == "trace":
        raise UnpricedError("its rate changed while it ran.")
    rate, users = _number(record, "request_rate"), _number(record, "max_concurrency")
    if rate is None and not users:
        raise UnpricedError("it does not say its load. Give the whole output, or its JSON.")
    busy = (rate or math.inf) * lifetime_s
    if users and not busy < _FULL_CAP * users:
        return {"load": "concurrency", "concurrency": round(users)}
    if not rate or rate == math.inf:
        return {"load": "max"}
    if users and busy > _SLACK_CAP * users:
        raise UnpricedError("both its rate and its most users bound it. Run it with one of them.")
    burstiness = _number(record, "burstiness") or 1
    if burstiness not in (1, math.inf):
        raise UnpricedError(f"its burstiness is {burstiness:g}, and only 1 and inf are priced.")
    return {
        "load": "rate",
        "rate_per_s": rate,
        "arrivals": "poisson" if burstiness == 1 else "even",
    }


def _shape(variation: float) -> str:
    return next(name for name, most in _SHAPES.items() if variation <= most)


def _lengths(record: Record, *, is_sglang: bool) -> str | None:
    dataset = str(record.get("dataset_name"))
    if lengths := record.get("input_lens"):
        mean = sum(lengths) / len(lengths)
        return _shape(math.sqrt(sum((n - mean) ** 2 for n in lengths) / len(lengths)) / mean)
    ratio = record.get("random_range_ratio")
    if dataset.startswith("random") and re.fullmatch(r"[01](\.\d*)?", str(ratio)):
        ratio = float(str(ratio))
        # SGLang draws from that share of a length up to it. vLLM draws that far either side.
        reach = (1 - ratio) / (1 + ratio) if is_sglang else ratio % 1
        return _shape(reach / math.sqrt(3))
    if dataset in ("sharegpt", "burstgpt"):
        return "wide"
    is_even = _needed(record, "total_output_tokens") % _needed(record, "completed") == 0
    return "fixed" if is_even else None


def _guidellm(path: Path, record: Record) -> Measurement:
    config, metrics = record.get("config") or record["args"], record["metrics"]
    strategy, totals = config["strategy"], record.get("request_totals") or metrics["request_totals"]
    if failed := _number(totals, "errored"):
        raise UnpricedError(f"{failed:,.0f} of its requests failed.")
    done, cut = _needed(totals, "successful"), _number(totals, "incomplete")

    def mean(name: str) -> float | None:
        return _number(metrics[name]["successful"], "mean") or None

    kind, users = strategy["type_"], _number(strategy, "max_concurrency")
    load: dict[str, Any]
    if kind in ("synchronous", "concurrent"):
        load = {"load": "concurrency", "concurrency": round(_number(strategy, "streams") or 1)}
    elif kind in ("constant", "poisson"):
        load = {"load": "rate", "rate_per_s": _needed(strategy, "rate")}
        load["arrivals"] = "even" if kind == "constant" else "poisson"
    elif kind == "throughput" and users:
        load = {"load": "concurrency", "concurrency": round(users)}
    else:
        raise UnpricedError(f"its strategy {quoted(kind)} does not say its load.")
    if cut and cut > done / 2:
        raise UnpricedError(f"it ended with {cut:,.0f} requests unfinished. Run it for longer.")
    prompts = metrics["prompt_token_count"]["successful"]
    deviation = _number(prompts, "std_dev")
    cells = load | {
        "input_tokens": round(_needed(prompts, "mean")),
        "output_tokens": round(mean("output_token_count") or 1),
        "requests": round(done + (cut or 0)),
        "lengths": None if deviation is None else _shape(deviation / _needed(prompts, "mean")),
        # Where time ran out, this leaves out the tokens of unfinished requests.
        "output_tokens_per_s": None if cut else mean("output_tokens_per_second"),
        "ttft_ms": mean("time_to_first_token_ms"),
        "tpot_ms": mean("inter_token_latency_ms"),  # its own TPOT counts the first token too
    }
    backend = config.get("backend") or {"model": (record.get("worker") or {}).get("backend_model")}
    return Measurement(path=path, tool="GuideLLM", cells=cells, model=backend.get("model") or None)


def _guidellm_rows(path: Path, text: str, separator: str) -> Iterator[Record]:
    """In the shape of its JSON. Three lines name a column: a group, a metric and a statistic."""
    try:
        reader = csv.reader(text_lines(text), delimiter=separator, skipinitialspace=True)
        lines = [line for line in reader if any(line)]
    except csv.Error as error:
        raise InputError(f"{path} is not a readable table: {error}. Give the JSON.") from None
    for line in lines[3:]:
        cells = dict(zip(zip(*lines[:3], strict=False), line, strict=False))
        kind, _, size = cells.get(("Benchmark", "Strategy", ""), "").partition("@")
        model = re.search(
            r"""["']model["']: ["']([^"']+)""", cells.get(("Run Info", "Backend", ""), "")
        )
        counts = {
            name.lower(): n for (group, name, _), n in cells.items() if group == "Request Counts"
        }
        strategy = {"type_": kind, "streams": size, "rate": size, "max_concurrency": size}
        yield {
            "config": {"strategy": strategy, "backend": {"model": model and model[1]}},
            "request_totals": counts,
            "metrics": {
                name: {
                    "successful": {
                        "mean": cells.get((*key, "Mean")),
                        "std_dev": cells.get((*key, "Std Dev")),
                    }
                }
                for key, name in _GUIDELLM_COLUMNS.items()
            },
        }


def _markdown(text: str) -> Iterator[Record]:
    header: list[str] = []
    for line in text.splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if cells[:1] == ["model"]:
            header = [_IN_MARKDOWN.get(cell, cell) for cell in cells]
        elif header and len(cells) == len(header) and cells[0].strip("-: "):
            record: dict[str, Any] = dict(zip(header, cells, strict=True))
            test = dict(re.findall(r"\b(pp|tg|d) ?(\d+)", record.get("test", "")))
            record |= {
                "n_prompt": test.get("pp"),
                "n_gen": test.get("tg"),
                "n_depth": test.get("d"),
            }
            record["avg_ts"] = record["avg_ts"].partition(" ")[0]
            for name, key, units in (
                ("size", "model_size", {"GiB": GIB, "MiB": MIB}),
                ("params", "model_n_params", {"B": 1e9, "M": 1e6}),
            ):
                if found := re.fullmatch(rf"(\d+\.?\d*) ({'|'.join(units)})", record.get(name, "")):
                    record[key] = float(found[1]) * units[found[2]]
            yield record


def _llama_bench(path: Path, record: Record) -> Measurement:
    prompt, written, depth = (
        round(_number(record, f"n_{n}") or 0) for n in ("prompt", "gen", "depth")
    )
    if not (prompt or written):
        raise UnpricedError("it names no test like pp512 or tg128.")
    time_s = (prompt + written) / _needed(record, "avg_ts")
    cells: dict[str, Any] = {"load": "batch", "concurrency": 1, "lengths": "fixed"}
    cells |= {"input_tokens": max(prompt + depth, 1), "output_tokens": written + 1}
    if prompt and depth:
        cells["prefix_tokens"] = depth
    if prompt and written:
        cells["output_tokens_per_s"] = (written + 1) / time_s
    else:
        cells |= {"ttft_ms": 1e3 * time_s} if prompt else {"tpot_ms": 1e3 * time_s / written}
    flags = {
        "model": record.get("model_filename"),
        "ubatch_size": record.get("n_ubatch", 512),  # which markdown shows only if it is not that
        "cache_type_k": record.get("type_k"),
        "cache_type_v": record.get("type_v"),
        "threads": None if record.get("gpu_info") else record.get("n_threads"),
        "flash_attn": "off" if str(record.get("flash_attn")).lower() in ("0", "false") else None,
        "override_tensor": record.get("tensor_buft_overrides"),
        **{
            key: record.get(key)
            for key in ("n_gpu_layers", "n_cpu_moe", "split_mode", "no_kv_offload")
        },
    }
    stated = stated_by(path, ENGINES["llama.cpp"], flags_of(flags))
    kind = re.search(r"\b(?:all )?(?:[IT]?Q\d|B?F\d\d|MXFP4).*", record["model_type"])
    size_gib = (_number(record, "model_size") or 0) / GIB
    stated.settings.update(
        logged(
            weights=kind and (format_in(kind[0]), record["model_type"]),
            weights_gib=(size_gib, f"{size_gib:.2f} GiB") if size_gib else None,
        )
    )
    return Measurement(
        path=path,
        tool="llama-bench",
        cells=cells,
        stack="llama.cpp",
        parameters=_number(record, "model_n_params"),
        server=replace(stated, is_log=True),
    )


_READERS = {"GuideLLM": _guidellm, "llama-bench": _llama_bench, "a serving benchmark": _serving}
