"""Hausman's test as a regression (Mundlak 1978): do deviations from units' means add anything?"""

from dataclasses import replace

import numpy as np

from ...errors import DataError
from ...inference.final_stage import Score, Solution, solve
from ...inference.influence import Influence
from ...inference.variances.base import Variance
from ...inference.wald import Test, wald_test
from ...model_frame.design import Design
from ...model_frame.dummy_sets import dummy_sets
from ...model_frame.group_controls import MANY_LEVELS
from ...model_frame.part import Part
from ...numerics.absorb import without_remnants
from ...numerics.least_squares import negligible
from ...numerics.rows import Array, Groups, side_by_side, sums_of_squares, weighted
from .components import ByUnit


def mundlak_test(design: Design, fit: Solution, x: ByUnit, variance: Variance) -> Test:
    """`fit` is the regression on the columns of `x`, less a share of their units' means."""
    periods = np.r_[False, _periods(design.d, x.units), _periods(design.x, x.units)]
    compared = x.varies_within & (periods | ~_groups(design))
    tested = ~periods[compared]
    if tested.any():
        solution = _with_more(fit, x.deviations(compared).to_array(), variance.needs_leverage)
        tested = np.r_[np.zeros(solution.stage.matrix.n_columns - len(tested), bool), tested]
        tested = tested[solution.stage.kept]
    if not tested.any():
        raise DataError(
            "No regressor varies both within and between units, so fixed and random effects have "
            "no slope to disagree on."
        )
    influence, added = Influence.of(solution), np.flatnonzero(tested)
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


def _with_more(fit: Solution, columns: Array, needs_leverage: bool) -> Solution:
    """The regression with these columns last. Its many other columns are not factored again."""
    score, weights = fit.score, fit.stage.weights
    controls, treatments = (score.controls, [score.d]) if score.controls else (fit.stage, [])
    lengths = np.sqrt(sums_of_squares(columns, weights))
    for earlier in filter(None, [score.controls, fit.stage]):
        for _ in range(1 if earlier.by_gram and not earlier.matrix.is_lean else 2):  # as it did
            coef = earlier.solve(earlier.matrix.crossprod(weighted(columns, weights)))
            columns = earlier.matrix.residuals(columns, coef)
    columns = side_by_side(
        *treatments, without_remnants(columns, negligible(lengths, lengths), weights)
    )
    leverage = score.leverage
    if score.controls is None and needs_leverage:
        leverage = controls.leverage()
    return solve(Score(fit.residual, columns, None, controls.rank, leverage, controls), weights)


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
    """Which columns give a category with many levels its intercepts or slopes.

    They would drown what the other slopes say, so they count only as the sole treatment.
    """

    def has_many(part: Part) -> Array:
        found = np.zeros(len(part), dtype=bool)
        for own in [*part.categories().values(), *(s.positions for s in dummy_sets(part.columns))]:
            found[own] |= len(own) + 1 >= MANY_LEVELS
        return found

    treatments = has_many(design.d)
    if treatments.all():
        treatments[:] = False
    return np.r_[False, treatments, has_many(design.x)]
