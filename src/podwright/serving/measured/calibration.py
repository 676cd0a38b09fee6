"""Fitting a site's few serving runs, near the defaults wherever they say nothing."""

import numpy as np

from podwright.base.columns import Flags, Floats
from podwright.base.ranges import Range
from podwright.profile.constants import Constants
from podwright.profile.profile import with_values
from podwright.profile.serving import Figure, figure_range
from podwright.serving.measured.fit import SCORED, ServingTruth
from podwright.serving.measured.pool import ServingPool
from podwright.training.measured.calibration import (
    MOST_FOLDS,
    NOISE_OF_RANGE,
    Scopes,
    Values,
    most_probable,
    own_range,
)


def scopes_of(pool: ServingPool, used: Flags) -> Scopes:
    return {pool.keys[index][0]: pool.keys[index] for index in np.unique(pool.keys_of_run[used])}


def calibrated_values(
    pool: ServingPool, truth: ServingTruth, defaults: Constants, used: Flags
) -> Values:
    low, high = np.array([figure_range(defaults, figure) for figure in SCORED]).T
    noise = NOISE_OF_RANGE * np.log(high / low)[:, None]
    counted = used & ~np.isnan(truth.figures)
    return most_probable(
        defaults,
        scopes_of(pool, used),
        lambda table: np.nan_to_num(np.log(pool.predict(table) / truth.figures) / noise)[counted],
    )


def predict_left_out(pool: ServingPool, truth: ServingTruth, defaults: Constants) -> Floats:
    """Each run under a calibration on the others; in a long table, on the other folds."""
    folds, predicted = np.arange(len(truth.source)) % MOST_FOLDS, np.empty(truth.figures.shape)
    for fold in np.unique(folds):
        table = with_values(defaults, calibrated_values(pool, truth, defaults, folds != fold))
        predicted[:, folds == fold] = pool.predict(table)[:, folds == fold]
    return predicted


def own_ranges(truth: ServingTruth, unseen: Floats, defaults: Constants) -> dict[Figure, Range]:
    return {
        figure: own_range(ratios[known], figure_range(defaults, figure))
        for figure, ratios in zip(SCORED, truth.figures / unseen, strict=True)
        if (known := ~np.isnan(ratios)).any()
    }
