"""Fitting a site's few runs, while staying near the defaults wherever they say nothing."""

from collections.abc import Callable
from typing import Any

import numpy as np

from podwright.base.columns import Flags, Floats
from podwright.base.ranges import Range
from podwright.profile.constants import Constants
from podwright.profile.machine import LOCAL
from podwright.profile.profile import Profile, with_values
from podwright.training.measured.fit import log_errors, predict_unseen
from podwright.training.measured.pool import Pool, Predictions
from podwright.training.measured.ranges import TAIL
from podwright.training.measured.scores import Measured

Values = dict[str, dict[str, float]]
Scopes = dict[str, tuple[str, ...]]  # each with the keys under which its defaults are found

MOST_FOLDS = 8
MIN_RUNS_FOR_RANGE = 12  # fewer cannot place a 10% tail
_NARROWEST = (0.97, 1.03)  # runs that repeat each other say little about another layout
# Runs of one site scatter by this share of their group's 80% range, in logarithms.
NOISE_OF_RANGE = 0.25
# A site's value is expected within this share of the span of a constant's bounds, in logarithms.
_SPREAD_OF_BOUNDS = 0.08
_TAIL_DEGREES = 3  # of Student's t, so that one odd run in five does not decide the fit
_UNMOVED = 0.002
_LOCAL_ROOM = 3


def scope_of(keys: tuple[str, ...]) -> str:
    """A chip's architecture, or else the chip."""
    return keys[1] or keys[0]


def calibrated_values(pool: Pool, truth: Measured, base: Profile, used: Flags) -> Values:
    used_keys = (pool.keys[index] for index in np.unique(pool.keys_of_row[used[pool.run_of_row]]))
    noise = NOISE_OF_RANGE * _range_widths(base, truth)
    return most_probable(
        base.training,
        {scope_of(keys): keys for keys in used_keys},
        lambda table: (log_errors(pool.predict(table), truth) / noise)[:, used].ravel(),
    )


def most_probable(
    defaults: Constants, scopes: Scopes, scaled_errors: Callable[[Constants], Floats]
) -> Values:
    """One factor on each default, in these scopes only. Errors come in units of their noise."""
    from scipy.optimize import least_squares

    names = [name for name, constant in defaults.items() if constant.start]
    low, high = np.array([defaults[name].bounds for name in names]).T
    spread = _SPREAD_OF_BOUNDS * np.log(high / low)
    start = np.array(
        [[defaults[name].value_for(*keys) for name in names] for keys in scopes.values()]
    )
    if LOCAL in scopes:  # its constants may lie outside what data centres' chips need
        own, is_local = start[list(scopes).index(LOCAL)], np.array(list(scopes))[:, None] == LOCAL
        low = np.where(is_local, np.minimum(low, own / _LOCAL_ROOM), low)
        high = np.where(is_local & (own >= high), own * _LOCAL_ROOM, high)

    def values(steps: Floats) -> Values:
        table = np.clip(start * np.exp(steps * spread), low, high)
        return {
            name: dict(zip(scopes, column, strict=True))
            for name, column in zip(names, table.T.tolist(), strict=True)
        }

    def residuals(steps: Floats) -> Floats:
        errors = scaled_errors(with_values(defaults, values(steps)))
        cost = (_TAIL_DEGREES + 1) * np.log1p(errors**2 / _TAIL_DEGREES)
        return np.concatenate([np.sign(errors) * np.sqrt(cost), steps])

    bounds = np.log([(low / start).min(axis=0), (high / start).max(axis=0)]) / spread
    # SciPy sizes its first step by the starting point, so that must not be zero.
    origin = np.ones(len(names))
    fit = least_squares(lambda x: residuals(x - origin), origin, bounds=bounds + origin, ftol=1e-4)
    steps = fit.x - origin
    return {
        name: {scope: float(f"{value:.4g}") for scope, value in by.items()}
        for (name, by), move in zip(values(steps).items(), steps * spread, strict=True)
        if abs(move) > _UNMOVED
    }


def predict_left_out(pool: Pool, truth: Measured, base: Profile) -> Predictions:
    """Each run under a calibration on the others; in a long table, on the other folds."""
    folds = (np.arange(len(pool.runs)) % MOST_FOLDS).astype(np.str_)
    fits = {
        fold: with_values(base.training, calibrated_values(pool, truth, base, folds != fold))
        for fold in np.unique(folds).tolist()
    }
    return predict_unseen(pool, fits, folds)


def own_ranges(truth: Measured, unseen: Predictions, base: Profile) -> dict[str, Range]:
    ratios, ranges = truth.step_time_s / unseen.step_time_s, {}
    for group in np.unique(truth.group[~np.isnan(ratios)]).tolist():
        own = ratios[(truth.group == group) & ~np.isnan(ratios)]
        usual = base.step_time_range(group)
        if base.calibration and base.calibration.machine:
            usual = base.calibration.machine.step_time_range
        ranges[group] = own_range(own, usual)
    return ranges


def own_range(ratios: Floats, usual: Range) -> Range:
    """Many runs set a range. A few can only widen the usual one, to hold their own misses."""
    low, high = np.quantile(ratios, (TAIL, 1 - TAIL), method="weibull").tolist()
    least = usual if len(ratios) < MIN_RUNS_FOR_RANGE else _NARROWEST
    return float(f"{min(low, least[0]):.3g}"), float(f"{max(high, least[1]):.3g}")


def changes(defaults: Constants, scopes: Scopes, values: Values) -> list[dict[str, Any]]:
    """What moved, the largest step against a constant's bounds first."""
    found = []
    for name, by in values.items():
        constant = defaults[name]
        low, high = constant.bounds or (1, np.e)
        for scope, value in by.items():
            default = constant.value_for(*scopes[scope])
            change = {"constant": name, "scope": scope, "default": default, "value": value}
            found.append((abs(np.log(value / default)) / np.log(high / low), change))
    return [change for _, change in sorted(found, key=lambda entry: -entry[0])]


def _range_widths(base: Profile, truth: Measured) -> Floats:
    """[kind, run], as `log_errors` has them."""

    def widths(figure: str) -> Floats:
        low, high = base.ranges[f"{figure}_low"], base.ranges[f"{figure}_high"]
        return np.log([high.value_for(group) / low.value_for(group) for group in truth.group])

    return np.stack([widths("step_time"), widths("memory"), widths("memory")])
