"""Hausman's test as a regression (Mundlak 1978): do deviations from units' means add anything?"""

from dataclasses import replace

import numpy as np

from ...errors import DataError
from ...inference.final_stage import Score, solve
from ...inference.influence import Influence
from ...inference.variances.base import Variance
from ...inference.wald import Test, wald_test
from ...model_frame.design import Design
from ...model_frame.group_controls import MANY_LEVELS
from ...model_frame.part import Part
from ...numerics.rows import Array, Groups
from .components import ByUnit


def mundlak_test(design: Design, y: Array, x: ByUnit, theta: Array, variance: Variance) -> Test:
    """`y` has lost the share `theta` of its units' means already."""
    periods = np.r_[False, _periods(design.d, x.units), _periods(design.x, x.units)]
    compared = x.varies_within & (periods | ~_groups(design))
    tested = np.r_[np.zeros_like(periods), ~periods[compared]]
    added = np.zeros(0, dtype=int)
    if tested.any():
        regressors = x.less_share(theta).joined(x.deviations(compared))
        solution = solve(Score(y, regressors), design.weights)
        added = np.flatnonzero(tested[solution.stage.kept])
    if not len(added):
        raise DataError(
            "No regressor varies both within and between units, so fixed and random effects have "
            "no slope to disagree on."
        )
    influence = Influence.of(solution)
    uncertainty = variance.assess(replace(influence, mix=influence.mix[:, added]))
    # One missing row is enough to make a trend's mean differ in a single unit.
    testable = np.flatnonzero(~uncertainty.withheld)
    if not len(testable):
        raise DataError(
            "Every slope rests on one row or cluster, so none has a standard error to be tested "
            "with. Merge rare categories, or pass vcov='iid'."
        )
    if len(testable) < len(added):
        uncertainty = uncertainty.take(testable)
    return wald_test(solution.coef[added][testable], uncertainty)


def _periods(part: Part, units: Groups) -> Array:
    """Which columns code a category that no unit has twice.

    Their units' means differ only through missing rows, which is too little to test.
    """
    found = np.zeros(len(part), dtype=bool)
    for keys, own in part.categories().items():
        if len(keys) == 1:
            levels = Groups.of(part.variables.per_row(*keys).codes)
            found[own] = units.crossed(levels).count == len(units.codes)
    return found


def _groups(design: Design) -> Array:
    """Which columns code a control with many levels. They would drown what the slopes say."""
    found = np.zeros(1 + len(design.d) + len(design.x), dtype=bool)
    for own in design.x.categories().values():
        found[1 + len(design.d) :][own] = len(own) + 1 >= MANY_LEVELS
    return found
