"""Saved plans: one JSON file with the whole question, its layout and the answer of the day."""

from dataclasses import dataclass
from typing import Annotated, Any, cast

from annotated_types import Ge, Gt, Le

from podwright.base.errors import InputError
from podwright.base.options import stated
from podwright.base.plans import PlanFile
from podwright.base.records import Count, Positive
from podwright.hardware.cluster import Cluster
from podwright.hardware.load import check_plannable
from podwright.model.adapters import Lora, stored_base
from podwright.model.counts import parameters
from podwright.model.inputs import fixed_length, inputs_kept
from podwright.model.load import MAX_PARAMETERS
from podwright.model.spec import ModelSpec
from podwright.profile.options import AttentionStyle, Loss, Optimizer, TrainingPrecision
from podwright.profile.profile import Calibration, Profile, profile_with
from podwright.profile.stack import find_stack
from podwright.training.data.lengths import Lengths
from podwright.training.job import MAX_EPOCHS, Job
from podwright.training.layout import Layout, Pins
from podwright.training.measured.machine import machine_profile
from podwright.training.methods import Teacher, Variant
from podwright.training.options import Method, Offload, Options
from podwright.training.question import MAX_TOKENS, pins_from


@dataclass(frozen=True, kw_only=True)
class SavedPlan(PlanFile):
    KIND = "plan"

    estimate: dict[str, Any]  # for people and other programs; reading a plan prices it afresh
    seq_len: Count
    batch: Count
    tokens: Annotated[int, Ge(1), Le(MAX_TOKENS)] | None
    precision: TrainingPrecision
    offload: tuple[Offload, ...]
    optimizer: Optimizer = "adamw"
    lora: Lora | None = None
    host_memory_gib: Positive | None = None
    method: Method = "sft"
    variant: Variant | None = None
    packing: bool = False
    epochs: Annotated[float, Gt(0), Le(MAX_EPOCHS)] | None = None
    encodes: bool = False
    stack: str
    loss: Loss | None = None  # None: the stack's own
    attention: AttentionStyle
    compile: bool
    tp_overlap: bool
    layout: Layout
    axis_order: str | None
    profile: Calibration | None = None
    cluster: Cluster
    model: ModelSpec
    teacher: Teacher | None = None
    data: Lengths | None = None

    def __post_init__(self) -> None:
        check_plannable(self.cluster.chip)
        models = (self.model, *([self.teacher.model] if self.teacher else []))
        if max(map(parameters, models)) > MAX_PARAMETERS:
            raise InputError(
                f"Its model has over {MAX_PARAMETERS:.0e} parameters. Check its sizes."
            )
        layout, chips = self.layout, self.cluster.chips
        if (product := layout.dp * layout.tp * layout.pp * layout.cp) != chips:
            raise InputError(
                f"dp {layout.dp} × tp {layout.tp} × pp {layout.pp} × cp {layout.cp} = {product} is "
                f"not the cluster's {chips} chips. Undo the edit, and give the change as a flag."
            )

    def constants(self) -> Profile:
        """Those that it was made with."""
        site = self.profile
        if site and site.machine:
            return machine_profile(site.machine, self.cluster, site)
        return profile_with(site)

    def options(
        self, overrides: Options, *, new_cluster: bool, new_model: ModelSpec | None = None
    ) -> Options:
        """The saved question with some options changed."""
        fixed = fixed_length(self.model) or fixed_length(new_model or self.model)
        saved: dict[str, Any] = {
            "seq_len": None if fixed else self.seq_len,
            **(inputs_kept(self.model, new_model) if new_model else {}),
            "mtp": (new_model and self.model.decoder.head.predictions - 1) or None,
            "tokens": None if "epochs" in overrides else self.tokens,
            "epochs": None if "tokens" in overrides else self.epochs,
            "method": None if self.method == "sft" else self.variant or self.method,
            "packing": self.packing or None,
            "encode": self.encodes or None,
            "lengths": self.data,
            "precision": self.precision,
            "offload": "+".join(self.offload) or "none",
            "optimizer": self.optimizer,
            "host_memory": self.host_memory_gib,
            "stack": self.stack,
            "axis_order": self.axis_order,
            **self.layout.pins(),
        }
        if self.model.pipeline and saved["tokens"] and "tokens" not in overrides:
            saved["samples"] = -(-saved.pop("tokens") // self.seq_len)  # whatever their new size
        elif "samples" in overrides:
            del saved["tokens"]
        if self.lora:
            saved |= {
                "lora": self.lora.rank,
                "lora_targets": "+".join(self.lora.targets),
                "lora_trains": "+".join(self.lora.trains) or None,
                "base_precision": self.lora.base_precision,
            }
            if new_model and self.lora.base_precision == stored_base(self.model):
                del saved["base_precision"]  # that of the old checkpoint
        if self.teacher and "teacher" not in overrides:
            saved |= {"teacher": self.teacher.model, "teacher_precision": self.teacher.precision}
        usual = find_stack(self.stack).for_method("distill" if self.teacher else self.method)
        if self.loss and self.loss != usual.loss:
            saved["loss"] = self.loss
        if "batch_tokens" not in overrides:
            saved["batch"] = self.batch
        if "stack" not in overrides:
            saved |= {name: getattr(self, name) for name in ("attention", "compile", "tp_overlap")}
        changed = {
            flag: value for flag, value in pins_from(overrides).items() if value != saved[flag]
        }
        for flag in _reopened(self.layout, changed, new_cluster=new_cluster):
            del saved[flag]
        return cast(Options, stated(saved | overrides))


def _reopened(layout: Layout, changed: Pins, *, new_cluster: bool) -> list[str]:
    """The saved flags that rest on a changed one, and so are chosen afresh."""
    regrouped = new_cluster or bool(changed.keys() & {"tp", "pp", "cp"})

    def switched(degree: str) -> bool:
        return degree in changed and 1 in (changed[degree], getattr(layout, degree))

    follows_vpp = layout.schedule in ("1f1b", "interleaved")
    reopened = {
        "axis_order": regrouped,
        "zero": regrouped and layout.dp * layout.cp == 1,
        "fsdp_group": regrouped or "zero" in changed,
        "sequence_parallel": switched("tp"),
        "vpp": switched("pp") or changed.get("schedule") in ("1f1b", "interleaved"),
        "schedule": switched("pp") or (switched("vpp") and follows_vpp),
    }
    return [flag for flag in reopened if reopened[flag]]


def plan_of(
    job: Job,
    layout: Layout,
    axis_order: str | None,
    tokens: int | None,
    profile: Calibration | None,
    estimate: dict[str, Any],
) -> SavedPlan:
    return SavedPlan(
        estimate=estimate,
        seq_len=job.seq_len,
        batch=job.batch,
        tokens=None if job.epochs else tokens,
        precision=job.precision,
        offload=job.offload,
        optimizer=job.optimizer,
        lora=job.lora,
        host_memory_gib=job.host_memory_gib,
        method=job.method,
        variant=job.variant,
        packing=job.packing,
        epochs=job.epochs,
        encodes=job.encodes,
        stack=str(job.stack),
        loss=job.stack.loss,
        attention=job.stack.attention,
        compile=job.stack.compile,
        tp_overlap="tp" in job.stack.overlaps,
        layout=layout,
        axis_order=axis_order,
        profile=profile,
        cluster=job.cluster,
        model=job.checkpoint or job.model,
        teacher=job.teacher,
        data=job.data,
    )
