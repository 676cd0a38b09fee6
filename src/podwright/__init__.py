"""Plan, price and run Transformers on GPU and TPU pods. These names are the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from podwright.api.architectures import compare_architectures
    from podwright.api.attention import attention_weights
    from podwright.api.campaign import plan_campaign
    from podwright.api.codesign import codesign
    from podwright.api.comparison import Comparison, compare
    from podwright.api.diagnosis import Diagnosis, diagnose
    from podwright.api.export import Export, export
    from podwright.api.generation import generate
    from podwright.api.goodput import Goodput, pod_goodput
    from podwright.api.hardware import ChipSummary, chips
    from podwright.api.model import ModelSummary, describe_model
    from podwright.api.prices import Prices, prices
    from podwright.api.recommender import RecommenderEstimate, estimate_recommender
    from podwright.api.roofline import Roofline, roofline
    from podwright.api.running import train
    from podwright.api.scaling_budget import scale_budget
    from podwright.api.scaling_fit import ScalingFit, ScalingFits, fit_scaling_law
    from podwright.api.serving import plan_serving
    from podwright.api.simulation import Simulation, pod_simulate
    from podwright.api.systolic import Systolic, systolic
    from podwright.api.topology import Topology, pod_topology
    from podwright.api.training import estimate, plan
    from podwright.api.validation import calibrate, validate
    from podwright.api.wiring import Wiring, pod_wire
    from podwright.base.errors import InputError, NoPlanError, PodwrightError, RunError
    from podwright.campaign.result import Campaign
    from podwright.campaign.scenario import CampaignOptions
    from podwright.economics.options import CostOptions
    from podwright.engine.inference.answers import Generated
    from podwright.engine.inference.attention_result import AttentionWeights
    from podwright.engine.measure.calibrate import LocalCalibration, calibrate_local
    from podwright.engine.run.history import RunHistory, run_history
    from podwright.engine.run.trained import Trained
    from podwright.report.pages.write import write_csv, write_report
    from podwright.scaling.result import ScaleBudget
    from podwright.serving.answer.result import ServingPlan
    from podwright.serving.question.options import ServingOptions
    from podwright.studies.architectures.result import Architectures
    from podwright.studies.codesign.balance_result import RecommenderCodesign
    from podwright.studies.codesign.transformer_result import TransformerCodesign
    from podwright.training.estimate import Estimate
    from podwright.training.layout import Layout
    from podwright.training.measured.nearby import MeasuredRun
    from podwright.training.measured.validated import Calibrated, Validation
    from podwright.training.options import Options
    from podwright.training.search.plans import Search

__all__ = [
    "Architectures",
    "AttentionWeights",
    "Calibrated",
    "Campaign",
    "CampaignOptions",
    "ChipSummary",
    "Comparison",
    "CostOptions",
    "Diagnosis",
    "Estimate",
    "Export",
    "Generated",
    "Goodput",
    "InputError",
    "Layout",
    "LocalCalibration",
    "MeasuredRun",
    "ModelSummary",
    "NoPlanError",
    "Options",
    "PodwrightError",
    "Prices",
    "RecommenderCodesign",
    "RecommenderEstimate",
    "Roofline",
    "RunError",
    "RunHistory",
    "ScaleBudget",
    "ScalingFit",
    "ScalingFits",
    "Search",
    "ServingOptions",
    "ServingPlan",
    "Simulation",
    "Systolic",
    "Topology",
    "Trained",
    "TransformerCodesign",
    "Validation",
    "Wiring",
    "attention_weights",
    "calibrate",
    "calibrate_local",
    "chips",
    "codesign",
    "compare",
    "compare_architectures",
    "describe_model",
    "diagnose",
    "estimate",
    "estimate_recommender",
    "export",
    "fit_scaling_law",
    "generate",
    "plan",
    "plan_campaign",
    "plan_serving",
    "pod_goodput",
    "pod_simulate",
    "pod_topology",
    "pod_wire",
    "prices",
    "roofline",
    "run_history",
    "scale_budget",
    "systolic",
    "train",
    "validate",
    "write_csv",
    "write_report",
]

# Loaded on first use, so that `podwright --help` does not wait for NumPy.
_MODULES = {
    "training.estimate": ("Estimate",),
    "api.generation": ("generate",),
    "api.running": ("train",),
    "engine.run.trained": ("Trained",),
    "api.hardware": ("ChipSummary", "chips"),
    "engine.measure.calibrate": ("LocalCalibration", "calibrate_local"),
    "api.model": ("ModelSummary", "describe_model"),
    "training.options": ("Options",),
    "api.training": ("estimate", "plan"),
    "training.search.plans": ("Search",),
    "training.measured.validated": ("Calibrated", "Validation"),
    "api.validation": ("calibrate", "validate"),
    "api.topology": ("Topology", "pod_topology"),
    "api.wiring": ("Wiring", "pod_wire"),
    "api.goodput": ("Goodput", "pod_goodput"),
    "api.simulation": ("Simulation", "pod_simulate"),
    "api.roofline": ("Roofline", "roofline"),
    "api.systolic": ("Systolic", "systolic"),
    "api.recommender": ("RecommenderEstimate", "estimate_recommender"),
    "studies.codesign.balance_result": ("RecommenderCodesign",),
    "studies.codesign.transformer_result": ("TransformerCodesign",),
    "api.codesign": ("codesign",),
    "api.campaign": ("plan_campaign",),
    "campaign.result": ("Campaign",),
    "api.comparison": ("Comparison", "compare"),
    "campaign.scenario": ("CampaignOptions",),
    "economics.options": ("CostOptions",),
    "api.prices": ("Prices", "prices"),
    "api.scaling_fit": ("ScalingFit", "ScalingFits", "fit_scaling_law"),
    "api.scaling_budget": ("scale_budget",),
    "scaling.result": ("ScaleBudget",),
    "api.serving": ("plan_serving",),
    "serving.answer.result": ("ServingPlan",),
    "serving.question.options": ("ServingOptions",),
    "api.architectures": ("compare_architectures",),
    "studies.architectures.result": ("Architectures",),
    "api.attention": ("attention_weights",),
    "engine.inference.attention_result": ("AttentionWeights",),
    "engine.inference.answers": ("Generated",),
    "api.export": ("Export", "export"),
    "report.pages.write": ("write_csv", "write_report"),
    "api.diagnosis": ("Diagnosis", "diagnose"),
    "engine.run.history": ("RunHistory", "run_history"),
    "training.measured.nearby": ("MeasuredRun",),
    "base.errors": ("InputError", "NoPlanError", "PodwrightError", "RunError"),
    "training.layout": ("Layout",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"podwright.{module}"), name)
        raise AttributeError(f"module 'podwright' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
