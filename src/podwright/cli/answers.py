"""How a command calls its function and gives the answer. All but a few do that alike."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import typer

import podwright
from podwright.base.errors import InputError
from podwright.base.options import Option, flag
from podwright.base.results import Result
from podwright.base.words import plural
from podwright.cli.output import print_json, reported_errors, tell
from podwright.cli.reporting import check_folder, check_name, reports_for

FLAGS = {
    "details": Option(None, "Print the whole answer, not just one screen.", kind=bool),
    "report": Option("FILE.html", "Write a page with charts; opens offline."),
    "csv": Option("FILE", "Write the main table, for a spreadsheet."),
    "json": Option(None, "Print one JSON object and nothing else.", kind=bool),
}
# Control characters, which would drive a terminal, are shown as Python spells them.
_HARMLESS = {
    code: repr(chr(code))[1:-1]
    for code in (*range(0x20), *range(0x7F, 0xA0))
    if chr(code) not in "\n\t"
}


@dataclass(frozen=True)
class Call:
    context: typer.Context
    function: Callable[..., Any]
    given: dict[str, Any]  # by name, what the command line held
    saves: str
    asks_more: bool  # than the short answer holds

    @property
    def as_json(self) -> bool:
        return bool(self.given.get("json"))

    @property
    def result_saves(self) -> bool:
        return "out" not in inspect.signature(self.function).parameters

    def result(self, **more: Any) -> Any:
        not_passed = (*FLAGS, "local", *(["out"] if self.result_saves else []))
        keywords = {name: value for name, value in self.given.items() if name not in not_passed}
        return self.function(*keywords.pop("shapes", ()), **keywords, **more)

    def show(self, result: Result, told: int = 0) -> None:
        if self.as_json:
            print_json(result.to_dict())
            return
        from podwright.report.document import document_of
        from podwright.report.terminal import show

        details = self.asks_more or bool(self.given.get("details"))
        show(document_of(result), details=details, saved=self.given.get("out"), told=told)


def answer(call: Call) -> None:
    out = call.given.get("out")
    with reported_errors(call.as_json) as ledger:
        save_reports = reports_for(
            call.context, call.given.get("report"), call.given.get("csv"), out
        )
        result = call.result()
        if out is not None:
            if call.result_saves:
                result.save(out)
            tell(f"Saved the {call.saves} to {out}.")
        save_reports(result)
    saved = sum(call.given.get(name) is not None for name in ("out", "report", "csv"))
    call.show(result, told=saved + len(ledger.replaced))


def buy(call: Call) -> None:
    from podwright.cli.progress import progress_bar

    folder, report, csv = (call.given.get(name) for name in ("out", "report", "csv"))
    with reported_errors(call.as_json) as ledger:
        save_reports = reports_for(call.context, report, csv)
        if folder is not None:
            check_folder(folder)
        with progress_bar("Planning") as hear:
            result = call.result(on_progress=hear)
        save_reports(result)
        if folder is not None:
            if not isinstance(result, podwright.BuyPlan):
                raise InputError("--out saves the workloads' plans, and there are no workloads.")
            first, *others = result.save(folder)
            tell(f"Saved {plural(1 + len(others), 'plan')} to export, such as {first}.")
    told = sum(each is not None for each in (folder, report, csv)) + len(ledger.replaced)
    call.show(result, told=told)


def model(call: Call) -> None:
    from podwright.model.load import all_presets

    if "model" in call.given:
        return answer(call)
    with reported_errors(call.as_json):
        if others := [name for name in call.given if name != "json" and call.given[name]]:
            raise InputError(f"{flag(others[0])} needs a model. Give MODEL as well.")
    if call.as_json:
        return print_json({"presets": all_presets()})
    return print(*sorted(all_presets()), sep="\n")


def hardware(call: Call) -> None:
    from podwright.hardware.summary import Catalog

    def catalog(names: str | None = None) -> Catalog:
        return Catalog(chips=podwright.chips() if names is None else podwright.chips(names))

    answer(replace(call, function=catalog))
    if "names" in call.given and call.given.get("details") and not call.as_json:
        print("", *catalog(call.given["names"]).chips[0].sources, sep="\n")  # unwrapped, as links


def calibrate(call: Call) -> None:
    runs, out = call.given.get("runs"), call.given.get("out")
    with reported_errors(call.as_json):
        if call.given.get("local"):
            if unread := [n for n in call.given if n not in (*FLAGS, "local", "out")]:
                raise InputError(
                    f"--local measures this machine, and reads no {unread[0].replace('_', ' ')}. "
                    "Run it alone first; `podwright calibrate RUNS.csv` then starts from it."
                )
            call = replace(call, function=lambda: podwright.calibrate_local(on_progress=tell))
        elif runs is None:
            raise InputError("There is nothing to fit. Give RUNS.csv, or --local.")
        elif out is not None and Path(out).resolve() in (Path(each).resolve() for each in runs):
            raise InputError("--out would overwrite the runs. Give another name.")
    answer(call)
    if runs and out is None:
        tell("Nothing was saved: give --out FILE.")


def attention(call: Call) -> None:
    from podwright.engine.inference.attention_result import page_path

    with reported_errors(call.as_json):
        if "out" in call.given:
            page_path(call.given["out"])
    answer(call)


def history(call: Call) -> None:
    run, page, csv = (call.given.get(name) for name in ("run", "out", "csv"))
    with reported_errors(call.as_json):
        result = call.result()
        if page is None and csv is None:
            page = str(Path(str(run), "report.html"))
        reports_for(call.context, page, csv)(result)
    call.show(result)


def export(call: Call) -> None:
    out = call.given.get("out")
    with reported_errors(call.as_json):
        check_name(out)
        result = call.result()
        if out is not None:
            result.save(out)
    if call.as_json:
        print_json(result.to_dict())
    elif out is None:
        print(result.text, end="")
    for note in result.notes:
        tell(f"Note: {note}")
    if out is not None:
        tell(f"Wrote {out}, for {result.written_for}.")


def train(call: Call) -> None:
    from podwright.engine.launch.joined import place_in_job
    from podwright.report.engine.progress import watching

    with reported_errors(call.as_json):
        place = place_in_job()
    speaks = place is None or place.rank == 0
    watcher = watching() if speaks else nullcontext()
    with reported_errors(call.as_json, speaks=speaks), watcher as hear:
        run = call.result(on_event=hear)
    if speaks:
        call.show(run)


def generate(call: Call) -> None:
    from podwright.report.terminal import show_rows

    prompt, image = call.given.get("prompt"), call.given.get("image")
    with reported_errors(call.as_json):
        result = call.result()
        if call.as_json:
            print_json(
                ({"prompt": prompt} if image is None else {"image": image}) | result.to_dict()
            )
            return
        if prompt and result.kind == "continuation":
            print(prompt.translate(_HARMLESS), end="", flush=True)
        try:
            for piece in result:
                print(piece.translate(_HARMLESS), end="", flush=True)
        finally:
            print()
    for number, choices in enumerate(result.choices, 1):
        lines = [f"{each.probability:6.1%}  {each.text}" for each in choices]
        show_rows("Classes" if result.kind == "label" else f"Mask {number}", lines)
