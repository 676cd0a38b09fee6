"""`podwright serving`."""

from typing import Annotated, Any

import typer

from podwright.cli import completion
from podwright.cli.costing import with_cost_options
from podwright.cli.options import (
    Command,
    Json,
    OptionTable,
    ProfileFile,
    model_argument,
    on_option,
    with_options,
)
from podwright.cli.output import print_json, reported_errors, show, tell
from podwright.cli.reporting import CsvFile, ReportFile, reports_for

_ON_HELP = "A cluster like 8xh100, or a bare chip to have the count chosen. Repeat it to compare."

_SERVING: OptionTable = {
    "Traffic": {
        "rate": (str, "RATE", "Requests: 20, 20/s or 600/min. With --trace, its new mean."),
        "concurrency": (str, "N", "Or users, who each ask again as soon as they are answered."),
        "trace": (str, "FILE", "Or a log of requests: Azure's CSV or Mooncake's JSON Lines."),
        "time_unit": (
            str,
            "UNIT",
            "Of the log's times, where they do not show it: s, ms, us or ns.",
        ),
        "requests": (str, "SIZE", "Or a job of so many requests; 1M is a million."),
        "input_tokens": (str, "SIZE", "Of the mean prompt; 8k is 8,192."),
        "output_tokens": (str, "SIZE", "Of the mean answer."),
        "images": (str, "N", "In each prompt of a vision-language model, beside its text."),
        "image_size": (str, "PIXELS", "The side of an image, if not the model's own."),
        "length_spread": (str, "SHARE", "Lengths vary by this either side; 10% by default."),
        "prefix_tokens": (str, "SIZE", "Of the input, a system prompt that all requests share."),
        "seed": (int, "N", "Of the arrivals and lengths; 0 by default."),
    },
    "Targets": {
        "ttft": (str, "TIME", "Time to the first token, like 1s."),
        "tpot": (str, "TIME", "Time for each later token, like 50ms."),
        "percentile": (str, "P", "At which each target must hold; 90 by default."),
        "deadline": (str, "TIME", "For a job, like 12h."),
        "headroom": (str, "SHARE", "Targets hold at this much more traffic; 20% by default."),
    },
    "Engine": {
        "stack": (str, "NAME[:YEAR]", "vllm (the default), sglang or tensorrt-llm."),
        "precision": (str, "NAME", "bf16, fp16, fp32, fp8, int8, fp4 or int4; else the config's."),
        "kv_precision": (str, "NAME", "Of the cache: bf16, fp16, fp32, fp8 or int8."),
        "gpu_memory_utilization": (str, "SHARE", "That the engine takes; else the stack's own."),
        "draft_tokens": (int, "N", "Speculative decoding: tokens proposed for a step."),
        "acceptance": (str, "SHARE", "The chance that each of them is accepted."),
        "draft": (str, "MODEL", "That proposes them; else one more layer, as in EAGLE or MTP."),
    },
    "Layout": {
        "tp": (int, "N", "Tensor-parallel degree."),
        "pp": (int, "N", "Pipeline-parallel degree."),
        "ep": (int, "N", "Expert-parallel degree. Above tp, attention is data-parallel."),
        "max_batch": (str, "N", "Requests that run at once."),
        "max_batch_tokens": (str, "SIZE", "Tokens in a step."),
        "disaggregate": (bool, None, "Separate pools for prefill and decode."),
        "prefill_chips": (int, "N", "Pins the size of the prefill pool."),
        "decode_chips": (int, "N", "Pins the size of the decode pool."),
        "prefill_tp": (int, "N", "The prefill pool's own tensor-parallel degree."),
    },
    "Cluster": {
        "chips_per_node": (int, "N", "Chips in a node."),
        "network": (str, "GBIT/S", "Gbit/s a chip, between nodes, slices or pools."),
        "memory": (str, "GIB", "Of a chip. A CPU needs it."),
    },
    "Where to run it": {
        "busy_hours": (str, "HOURS", "Hours a day with this traffic; 24 by default."),
        "private": (bool, None, "Data may not leave, which rules out an API."),
        "api_input_price": (str, "USD", "An API's price for a million input tokens."),
        "api_output_price": (str, "USD", "And for a million output tokens."),
    },
}


def _with_serving_options(command: Command) -> Command:
    return with_options(command, _SERVING, stacks=completion.serving_stacks)


@with_cost_options
@_with_serving_options
def serving(
    context: typer.Context,
    model: Annotated[str | None, model_argument()] = None,
    on: Annotated[list[str] | None, on_option(_ON_HELP)] = None,
    plan: Annotated[
        str | None, typer.Option(metavar="FILE", help="A saved plan; other options change it.")
    ] = None,
    profile: ProfileFile = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="Save the plan, for `export` and --plan.")
    ] = None,
    report: ReportFile = None,
    csv: CsvFile = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Size and price a serving fleet. Without traffic, say whether the model fits.

    podwright serving llama-3-8b --on l4 --rate 2 --input-tokens 1k --output-tokens 256 --tpot 0.1s
    """
    from podwright.api.serving import plan_serving

    with reported_errors(as_json):
        save_reports = reports_for(context, report, csv, out)
        answer = plan_serving(model, on, plan=plan, profile=profile, **options)
        if out is not None:
            answer.save(out)
            tell(f"Saved the plan to {out}.")
        save_reports(answer)
    if as_json:
        print_json(answer.to_dict())
    else:
        from podwright.report.serving import serving_report

        show(serving_report(answer))
