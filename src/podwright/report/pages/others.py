"""The page of each result that is no training plan."""

from collections.abc import Callable
from importlib import import_module

from podwright.base.errors import InputError
from podwright.report.pages.page import Page

# By the result's class: the module and the function. One command then imports no other's code.
_PAGES = {
    "Comparison": ("comparison", "comparison_page"),
    "Campaign": ("campaign", "campaign_page"),
    "ServingPlan": ("serving", "serving_page"),
    "Validation": ("validation", "validation_page"),
    "Roofline": ("roofline", "roofline_page"),
    "ScaleBudget": ("scaling_budget", "budget_page"),
    "ScalingFits": ("scaling_fit", "fits_page"),
    "RecommenderEstimate": ("recommender", "recommender_page"),
    "Topology": ("topology", "topology_page"),
    "Wiring": ("wiring", "wiring_page"),
    "Goodput": ("goodput", "goodput_page"),
    "Simulation": ("simulation", "simulation_page"),
}


def other_page(result: object) -> Page:
    kind = type(result).__name__
    if kind not in _PAGES:
        raise InputError(
            f"There is no report of a {kind}. Give what plan, estimate, compare, plan_campaign, "
            "plan_serving, validate, roofline, scale_budget, fit_scaling_law, "
            "estimate_recommender or a pod function returns."
        )
    module, function = _PAGES[kind]
    page_of: Callable[[object], Page] = getattr(import_module(f"{__package__}.{module}"), function)
    return page_of(result)
