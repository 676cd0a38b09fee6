"""`podwright train`."""

from contextlib import nullcontext
from typing import Annotated, Any

import typer

import podwright
from podwright.cli.options import Json, ProfileFile, model_argument, with_engine_options
from podwright.cli.output import print_json, reported_errors, show


def _learning(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Learning")


@with_engine_options
def train(
    model: Annotated[str | None, model_argument()] = None,
    *,
    data: Annotated[
        str,
        typer.Option(
            metavar="PATH",
            help="Text, conversations, sentence pairs, or images in a folder a class.",
        ),
    ],
    steps: Annotated[str, typer.Option(metavar="N", help="Steps in the whole run.")],
    out: Annotated[
        str, typer.Option(metavar="DIR", help="The run's folder. The same run resumes.")
    ],
    ranks: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Processes to start here; by default what the layout needs."
        ),
    ] = None,
    auto: Annotated[
        bool, typer.Option("--auto", help="Plan for this machine, and run the best layout.")
    ] = False,
    plan: Annotated[
        str | None, typer.Option(metavar="FILE", help="A saved plan; other options change it.")
    ] = None,
    profile: ProfileFile = None,
    tokenizer: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="bytes, a file, a folder or a hub id; else the model's."),
    ] = None,
    languages: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="The columns or keys of the pairs: source, then target."),
    ] = None,
    save_every: Annotated[
        int | None, typer.Option(metavar="N", help="Steps between checkpoints.")
    ] = None,
    as_json: Json = False,
    seed: Annotated[int, _learning("N", "For the weights, the batches and dropout.")] = 0,
    lr: Annotated[
        float | None, _learning("RATE", "The peak rate; by default from the width.")
    ] = None,
    warmup: Annotated[int | None, _learning("N", "Steps to the peak; by default a tenth.")] = None,
    lr_schedule: Annotated[
        str | None, _learning("NAME", "cosine, or inverse-sqrt (an encoder-decoder's default).")
    ] = None,
    beta1: Annotated[float | None, _learning("X", "AdamW's; 0.9 by default.")] = None,
    beta2: Annotated[float | None, _learning("X", "0.95, or 0.98 for an encoder-decoder.")] = None,
    label_smoothing: Annotated[
        float | None, _learning("X", "0, or 0.1 for an encoder-decoder.")
    ] = None,
    weight_decay: Annotated[float, _learning("X", "AdamW's, on the matrices.")] = 0.1,
    clip: Annotated[float, _learning("X", "The largest gradient norm; 0 for any.")] = 1.0,
    validation: Annotated[str, _learning("SHARE", "Of the data, held out from its end.")] = "5%",
    validate_every: Annotated[int | None, _learning("N", "Steps between validations.")] = None,
    lora_alpha: Annotated[
        float | None,
        typer.Option(
            metavar="X",
            help="Adapters are scaled by this over the rank; by default twice the rank.",
            rich_help_panel="LoRA",
        ),
    ] = None,
    merge: Annotated[
        bool,
        typer.Option(
            "--merge", help="Write plain weights, with the adapters added.", rich_help_panel="LoRA"
        ),
    ] = False,
    **options: Any,
) -> None:
    """Train a model on PyTorch, here or as part of a torchrun or Slurm job.

    podwright train nano-llama --data book.txt --steps 300 --seq-len 256 --batch 16 --out run

    podwright train nano-translator --data pairs.tsv --steps 2000 --out translator

    podwright train MODEL --data chats.jsonl --lora 8 --steps 50 --seq-len 256 --batch 4 --out tuned
    """
    from podwright.engine.launch.joined import place_in_job
    from podwright.report.running import trained_report, watching

    with reported_errors(as_json):
        place = place_in_job()
    speaks = place is None or place.rank == 0
    with reported_errors(as_json, speaks=speaks), watching() if speaks else nullcontext() as hear:
        run = podwright.train(
            model,
            data=data,
            out=out,
            steps=steps,
            plan=plan,
            ranks=ranks,
            auto=auto,
            profile=profile,
            tokenizer=tokenizer,
            languages=languages,
            seed=seed,
            lr=lr,
            warmup=warmup,
            lr_schedule=lr_schedule,
            beta1=beta1,
            beta2=beta2,
            label_smoothing=label_smoothing,
            lora_alpha=lora_alpha,
            merge=merge,
            weight_decay=weight_decay,
            clip=clip,
            validation=validation,
            validate_every=validate_every,
            save_every=save_every,
            on_event=hear,
            **options,
        )
    if speaks:
        print_json(run.to_dict()) if as_json else show(trained_report(run))
