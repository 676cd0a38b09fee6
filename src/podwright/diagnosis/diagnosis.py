"""`Diagnosis`: why a run that someone already has is slow, or out of memory."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, cast

from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.notes import code_of
from podwright.base.paths import expanded
from podwright.base.results import Result
from podwright.base.units import GIB, parse_duration_s, parse_size
from podwright.diagnosis.findings import (
    Finding,
    Overflow,
    Timing,
    findings,
    overflow_of,
    timing_of,
)
from podwright.diagnosis.options import DiagnosisOptions
from podwright.diagnosis.verdict import (
    NO_VERDICT,
    Diagnosed,
    Withheld,
    known_anyway,
    why_withheld,
    withheld,
)
from podwright.engine.measure.local import setting_for
from podwright.frameworks.logs.join import disagreement, framework_of, with_log
from podwright.frameworks.logs.log import Log
from podwright.frameworks.logs.read import LOGS, logs_in, read_log_text
from podwright.frameworks.read.formats import read_setup
from podwright.frameworks.read.settle import Settings, job_of, options_of, settled, stated
from podwright.frameworks.read.setup import Doubt, Setup
from podwright.frameworks.read.values import MAX_WHOLE, Setting
from podwright.frameworks.read.wording import options_changed, said
from podwright.hardware.cluster import Cluster
from podwright.model.spec import ModelSpec
from podwright.profile.profile import Profile, ProfileSource, load_profile
from podwright.training.advice.changes import Change
from podwright.training.advice.tuning import (
    FUSIONS,
    Tweak,
    cures,
    one_a_knob,
    speedups,
    switched,
    tweaks,
)
from podwright.training.cost.breakdown import break_down
from podwright.training.cost.pricing import Pricer
from podwright.training.data.lengths import Lengths
from podwright.training.estimate import Estimate, estimates
from podwright.training.job import training_precisions
from podwright.training.layout import Layouts
from podwright.training.options import TuningOptions
from podwright.training.question import pins_from, tokens_from
from podwright.training.search.ranking import complete
from podwright.training.search.space import NoLayoutError
from podwright.training.trust import Fit

_OTHER_MEMORY = 1.5  # a factor by which an older release differs, and is then worth a note
_YEARS_BACK = 2
_IMPLIED = ("widens_weights", "lists_linears")  # by the tool, and so no setting of the file


@dataclass(frozen=True, kw_only=True)
class Suggestion:
    """One change, priced on its own."""

    words: str  # in the framework's own
    options: dict[str, int | str]  # in ours
    purpose: str  # memory or speed
    step_time_s: float
    speedup: float  # below 1, it is slower
    least_speedup: float  # if a fused kernel saves the host no time, which no run has tested
    peak_memory_gib: float
    host_memory_gib: float  # that a node needs for what is offloaded
    fit: Fit
    learning: str | None  # how it changes what is learned; None if it does not


@dataclass(frozen=True, kw_only=True)
class Diagnosis(Diagnosed, Result, shown_by="diagnosis.training"):
    findings: tuple[Finding, ...]  # the gravest first
    suggestions: tuple[Suggestion, ...]  # best first, and cures for memory before those for speed
    overflow: Overflow | None  # unless the fit is safe
    measured_s: float | None
    measured: Timing | None  # against the expected range
    estimate: Estimate | None  # None where the verdict is withheld


def diagnosis_of(
    name: str,
    on: Source,
    spec: ModelSpec | None,
    measured: str | float | None,
    log: Source | None,
    profile: ProfileSource | None,
    options: DiagnosisOptions,
    with_data: Callable[[TuningOptions, ModelSpec], TuningOptions],
) -> Diagnosis:
    """`with_data` adds a data set's lengths, which depend on the file's model and method."""
    asked = {"model": spec, "measured": seconds_measured(measured), **options}
    flags = {flag: value for flag, value in asked.items() if value is not None}
    cluster, constants = setting_for(on, options, load_profile(profile).calibration)
    launcher, size = flags.pop("accelerate", None), flags.pop("vocab_size", None)
    setup = read_setup(
        name,
        spec,
        cluster=cluster,
        accelerate=None if launcher is None else expanded(cast(Source, launcher)),
        vocab_size=None if size is None else parse_size(str(size), "--vocab-size", most=MAX_WHOLE),
    )
    doubts = [doubt for doubt in setup.unmodelled if doubt.settled_by not in flags]
    if any(doubt.needs == "unknown" for doubt in doubts):
        return _unpriced(name, setup, flags, cluster, doubts)
    logged = None
    if log is not None:
        setup, logged = _logged(setup, log, cluster)
    if "model" in (known := stated(setup, flags)):
        tuning = with_data(cast(TuningOptions, options_of(known)), known["model"].value)
        if "lengths" in tuning:
            flags["lengths"], setup = tuning["lengths"], replace(setup, longest_only=False)
    settings = settled(setup, flags, cluster.chips, name)
    job = job_of(settings, cluster, constants)
    if logged and measured is None and (differs := disagreement(logged, settings, job)):
        settings.pop("measured", None)
        note = f"The time in {logged.path.name} is not judged, as {differs}."
        setup = replace(setup, notes=(*setup.notes, note))
    try:
        pricer, row = complete(job, pins_from(options_of(settings)), constants)
    except NoLayoutError as error:
        raise InputError(f"{name} cannot run on {cluster}{_wanted(settings)}: {error}") from None
    (estimate,) = estimates(pricer, row, tokens_from(options), constants)
    doubts += _unmodelled(setup, settings, estimate)
    understood = tuple(_understood(settings, estimate))
    read = _as_read(name, setup, estimate.cluster, understood, doubts)
    if unknown := withheld(doubts, estimate):
        return _without_verdict(read, unknown)

    narrower = []
    if job.precision == "fp32" and (usual := training_precisions(cluster.chip)[0]) != "fp32":
        in_16_bits = settled(setup, flags | {"precision": usual}, cluster.chips, name)
        narrow = job_of(in_16_bits, cluster, constants)
        narrower.append(Change("precision", {"precision": usual}, narrow, None))
    if job.experts and not job.quantizes_experts:
        all_narrow = replace(job, stack=switched(job.stack, "quantizes_experts", True))
        learning = "the experts are rounded as the other weights are"
        narrower.append(Change("experts", {"quantizes_experts": True}, all_narrow, learning))
    suggestions = tuple(_suggestions(setup, settings, pricer, row, estimate, constants, narrower))
    return replace(
        read,
        fit=estimate.fit,
        findings=tuple(findings(setup, settings, estimate, pricer, row, constants)),
        suggestions=suggestions,
        overflow=overflow_of(estimate),
        measured=timing_of(read.measured_s, estimate),
        notes=(*setup.notes, *_notes(settings, estimate), *_older(settings, estimate, constants)),
        estimate=estimate,
    )


def _as_read(
    name: str, setup: Setup, cluster: str, understood: tuple[Setting, ...], doubts: list[Doubt]
) -> Diagnosis:
    values = {setting.name: setting.value for setting in understood}
    return Diagnosis(
        file=name,
        framework=setup.framework,
        model=values.get("model", "its model"),
        cluster=cluster,
        fit=None,
        withheld=None,
        findings=tuple(Finding("caution", text) for text in setup.cautions),
        suggestions=(),
        understood=understood,
        unmodelled=tuple(doubt.text for doubt in doubts),
        overflow=None,
        measured_s=values.get("measured"),
        measured=None,
        notes=setup.notes,
        estimate=None,
    )


def _without_verdict(read: Diagnosis, unknown: Withheld) -> Diagnosis:
    said = (NO_VERDICT, *why_withheld(unknown), *known_anyway(unknown))
    known = (Finding("unpriced", text) for text in said)
    return replace(read, withheld=unknown, findings=(*known, *read.findings))


def _unpriced(
    name: str, setup: Setup, flags: Mapping[str, Any], cluster: Cluster, doubts: list[Doubt]
) -> Diagnosis:
    """Other work than any that is priced, of which no value is worth asking for."""
    try:
        settings = settled(setup, flags, cluster.chips, name)
    except InputError:
        settings = stated(setup, flags)
    understood = tuple(_shown(settings))
    read = _as_read(name, setup, str(cluster), understood, doubts)
    reasons = tuple(doubt.text for doubt in doubts if doubt.needs)
    capacity_gib = cluster.chip.memory_gib or 0
    unknown = Withheld(
        reasons=reasons, at_least_gib=None, at_most_gib=None, capacity_gib=capacity_gib
    )
    return _without_verdict(read, unknown)


def seconds_measured(measured: str | float | None) -> float | None:
    if measured is None:
        return None
    text = f"{measured:f}s" if isinstance(measured, int | float) else measured
    return parse_duration_s(text, "--measured", least_s=1e-4, most_days=1)


def _wanted(settings: Settings) -> str:
    return f" (it asks for {settings['chips'].value:,} chips)" if "chips" in settings else ""


def _logged(setup: Setup, path: Source, cluster: Cluster) -> tuple[Setup, Log]:
    """With the last start in the log."""
    if expanded(path).is_dir():  # the Trainer's output_dir
        path = expanded(path) / "trainer_state.json"
    if not (logs := logs_in(expanded(path), read_log_text(expanded(path)))):
        raise InputError(f"{path} holds no training steps. Give --log {LOGS}.")
    if logs[-1].framework != framework_of(setup):
        raise InputError(
            f"{path} is a log of {logs[-1].framework}, and the launch file is for "
            f"{setup.framework}. Give --log that run's own."
        )
    if (chips := logs[-1].facts.get("chips", cluster.chips)) != cluster.chips:
        raise InputError(f"{path} ran on {chips:,} chips. Give --on those, or leave --log out.")
    return with_log(setup, logs[-1]), logs[-1]


def _suggestions(
    setup: Setup,
    settings: Settings,
    pricer: Pricer,
    row: Layouts,
    estimate: Estimate,
    profile: Profile,
    narrower: list[Change],
) -> Iterator[Suggestion]:
    job, layout, (now,) = pricer.job, estimate.layout, break_down(pricer, row)

    def words(tweak: Tweak) -> str | None:
        return said(tweak, job, layout, setup, settings)

    found = list(filter(words, _tweaks(setup, pricer, row, profile, narrower)))
    safe_bytes = job.capacity_bytes * now.peak_bytes / GIB / estimate.peak_memory_gib_range[1]
    for_memory = cures(found, job, now, safe_bytes) if estimate.fit != "safe" else []
    first = [tweak for tweak in found if tweak.change in narrower]
    # Speed is no use to a run that cannot start, and a measured one has started.
    faster = [
        tweak
        for tweak in speedups(found, job, now)
        if estimate.fits or "measured" in settings or tweak.parts.fits(job)
    ]

    def at_worst_s(tweak: Tweak) -> float:
        """With as long a wait for the host as before, if it fuses kernels."""
        saved_s = max(now.time_s["launches"] - tweak.parts.time_s["launches"], 0)
        return tweak.parts.step_s + (saved_s if tweak.change.knob in FUSIONS else 0)

    for tweak in one_a_knob([*first, *for_memory, *sorted(faster, key=at_worst_s)]):
        (after,) = estimates(tweak.pricer, tweak.row, None, profile)
        yield Suggestion(
            words=words(tweak) or "",
            options=options_changed(tweak, layout),
            purpose="memory" if any(tweak is cure for cure in for_memory) else "speed",
            step_time_s=after.step_time_s,
            speedup=estimate.step_time_s / after.step_time_s,
            least_speedup=estimate.step_time_s / at_worst_s(tweak),
            peak_memory_gib=after.peak_memory_gib,
            host_memory_gib=after.host_memory_gib or 0,
            fit=after.fit,
            learning=tweak.change.learning,
        )


def _tweaks(
    setup: Setup, pricer: Pricer, row: Layouts, profile: Profile, more: list[Change]
) -> list[Tweak]:
    """A higher ZeRO stage may bring along an overlap that the file leaves off."""
    job, least = pricer.job, setup.overlaps_from_zero
    if least is None or "dp" in job.stack.overlaps:
        return tweaks(pricer, row, profile, more)
    hiding = Change("zero", {}, replace(job, stack=switched(job.stack, "dp_overlap", True)), None)
    return [
        tweak
        for tweak in tweaks(pricer, row, profile, [*more, hiding])
        if tweak.change.knob != "zero" or (tweak.change is hiding) == (tweak.row.zero[0] >= least)
    ]


def _notes(settings: Settings, estimate: Estimate) -> Iterator[str]:
    yield from (note for note in estimate.notes if code_of(note) != "cannot_launch")
    asks_all = "lists_linears" in settings and settings["lora_targets"].value == "all"
    if asks_all and "all" not in estimate.lora_targets:
        yield (
            "Its search for all linear modules misses the joined experts of transformers 5, so "
            "only attention gets adapters."
        )


def _older(settings: Settings, estimate: Estimate, profile: Profile) -> Iterator[str]:
    """A recipe does not say which release runs it, and the tools for fine-tuning change fast."""
    stack, now_gib = estimate.job.stack, estimate.peak_memory_gib
    if not stack.plain_loop or settings["stack"].origin == "flag":
        return
    for year in range(stack.year - 1, stack.year - 1 - _YEARS_BACK, -1):
        name = f"{stack.name}:{year}"
        then = settings | {"stack": replace(settings["stack"], value=name)}
        with suppress(InputError):  # it is older than the tool
            job = job_of(then, estimate.job.cluster, profile)
            (parts,) = break_down(*complete(job, estimate.layout.pins(), profile))
            then_gib = parts.peak_bytes / GIB
            if max(then_gib, now_gib) > _OTHER_MEMORY * min(then_gib, now_gib):
                yield (
                    f"This is for the newest release. That of {year} needs {then_gib:,.1f} GiB: "
                    f"give --stack {name}."
                )
                return


def _understood(settings: Settings, estimate: Estimate) -> Iterator[Setting]:
    """With each value as it was priced: 8192 for 8k."""
    priced: Mapping[str, Any] = asdict(estimate.layout) | {
        name: getattr(estimate, name)
        for name in ("model", "stack", "seq_len", "batch", "precision")
    }
    if "lists_linears" in settings:
        priced = {**priced, "lora_targets": "+".join(estimate.lora_targets)}
    if "precision" not in settings:
        yield Setting("precision", estimate.precision, "default", "")
    for setting in _shown(settings):
        yield replace(setting, value=priced.get(setting.name, setting.value))


def _shown(settings: Settings) -> Iterator[Setting]:
    for name, setting in settings.items():
        if isinstance(setting.value, ModelSpec | Lengths):
            yield replace(setting, value=setting.value.name)
        elif name not in _IMPLIED:
            yield setting


def _unmodelled(setup: Setup, settings: Settings, estimate: Estimate) -> Iterator[Doubt]:
    if setup.longest_only:
        yield Doubt(f"examples of under {estimate.seq_len:,} tokens, whose lengths --data gives")
    if "lora_targets" in settings and settings["lora_targets"].origin == "assumed":
        # One on the head makes a second set of logits.
        text = f"priced {settings['lora_targets'].words}"
        yield Doubt(text, adds={"logits": 1, "activations": 0.1})
    if "lora_trains" in settings and settings["lora_trains"].origin == "assumed":
        yield Doubt(f"priced {settings['lora_trains'].words}", "more")
    if "grouped_experts" in settings and estimate.expert_tp:  # Megatron-LM, where it is tp unasked
        stated = settings["expert_tp"].value if "expert_tp" in settings else estimate.layout.tp
        if stated != estimate.expert_tp:
            yield Doubt(
                f"each expert split {stated} ways (--expert-tensor-parallel-size): priced as "
                f"split {estimate.expert_tp}"
            )
    if "pipeline_round" in settings and settings["pipeline_round"].value < estimate.micro_batches:
        yield Doubt("the pipeline fills and drains several times a step: priced with one bubble")
    if estimate.precision == "fp32":
        yield Doubt("TF32 matmuls, which some containers and kernels turn on: they would be faster")
