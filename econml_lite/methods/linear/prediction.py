"""A linear fit's predictions: the rule, its intervals, and the fixed effects in it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ...errors import DataError
from ...inference.estimates import Estimates
from ...inference.final_stage import Solution
from ...inference.joint import t_quantiles
from ...inference.partial_out import Within
from ...inference.uncertainty import Uncertainty
from ...model_frame.design import INTERCEPT, Design
from ...model_frame.linear_predictor import Combination, LinearPredictor, Span
from ...model_frame.recipe import NewRows
from ...numerics.least_squares import LeastSquares
from ...numerics.matrix import Matrix
from ...numerics.progress import tracked
from ...numerics.rows import Array, side_by_side
from ...numerics.sparse_regression import SparseRegressors

ROWS_AT_ONCE = 64


def predictor(design: Design, within: Within, solution: Solution, moved: bool) -> LinearPredictor:
    """With `moved`, as in GMM, the controls' coefficients are not those of least squares."""
    score, controls = solution.score, solution.score.controls
    theta = solution.stage.matrix.unshift(solution.stage.coef[:, 0])
    beta = np.empty(0)
    if controls:  # FWL backwards: the outcome's coefficients less theta times the treatments'
        beta = controls.coef[:, : 1 + len(theta)] @ np.r_[1, -theta]
        if moved:
            extra = side_by_side(score.outcome - score.d @ theta - solution.residual)
            beta = beta + LeastSquares(controls.matrix, extra, design.weights).coef[:, 0]
        beta = controls.matrix.unshift(beta)
    intercept = 0.0
    if design.intercept and controls:
        intercept, beta = beta[0], beta[1:]
    elif design.intercept:
        intercept, theta = theta[0], theta[1:]
    mix = np.r_[1, -theta, np.zeros(len(design.z)), -beta]
    levels = within.absorbed.levels if within.absorbed else ()
    slopes, effects = {"treatments": theta, "controls": beta}, [each @ mix for each in levels]
    span = Span.of(design, controls or solution.stage, levels)
    return LinearPredictor(design.recipe, intercept, slopes, effects, span)


def sparse_predictor(design: Design, theta: Array, residual: Array) -> LinearPredictor | None:
    """For a fit that swept its dummies out. None if they are few, or too nearly collinear.

    What the treatments and the residuals leave of the outcome is exactly the controls' part, so one
    regression, group by group, gives their coefficients.
    """
    if (controls := design.x.sparse_rows) is None:
        return None
    matrix = controls.after_intercept() if design.intercept else controls
    regressors = SparseRegressors.of(matrix, list(design.effects.values()))
    if regressors.n_crossing > len(design.x):  # a second large effect is absorbed more quickly
        return None
    if (regression := regressors.regression(design.weights)) is None:
        return None

    def combination(coef: Array, levels: Sequence[Array]) -> Combination:
        coef = matrix.unshift(coef)
        intercept, slopes = (coef[0], coef[1:]) if design.intercept else (0.0, coef)
        return Combination(intercept, {"controls": slopes}, levels)

    explained = design.less_offset().y - design.d.matrix(intercept=False).matvec(theta) - residual
    rule = combination(*regression.regress(explained))
    slopes, span = (
        {"treatments": theta, **rule.slopes},
        Span.of_sparse(design, regression, combination),
    )
    return LinearPredictor(design.recipe, rule.intercept, slopes, rule.effects, span)


def with_intervals(
    predicted: pd.Series, new: NewRows, every: Estimates, noise: float, level: float
) -> pd.DataFrame:
    """`every` holds all the coefficients, and `noise` is the variance of a new row's own error."""
    treatments, controls = new.parts["treatments"], new.parts["controls"]
    rows = treatments.matrix(intercept=False).joined(controls.matrix(intercept=False))
    position = {name: j for j, name in enumerate([*treatments.names, *controls.names])}
    rows = rows.select(np.array([position[name] for name in every.names if name != INTERCEPT], int))
    uncertainty = every._uncertainty
    if uncertainty.own_df is None:
        variance, df = _variances(rows, uncertainty), np.array(uncertainty.df)
    else:
        variance, df = _variances_and_df(rows, uncertainty)

    se = np.sqrt(np.maximum(variance, 0) + noise)
    centre = predicted.to_numpy() if new.rows is None else predicted.to_numpy()[new.rows]
    margin = t_quantiles(level, df) * se
    ends = {"ci_low": centre - margin, "ci_high": centre + margin}
    return new.label({"prediction": centre, "std_error": se, **ends})


def _variances(rows: Matrix, uncertainty: Uncertainty) -> Array:
    """x'Vx for each row x. The `rows` lack the intercept's column."""
    covariance, withheld = np.nan_to_num(uncertainty.covariance), uncertainty.withheld
    first = len(covariance) - rows.n_columns
    variance = rows.row_forms(covariance[first:, first:])
    if first:
        variance += covariance[0, 0] + 2 * rows.matvec(covariance[0, 1:])
    lacking = rows.select(np.flatnonzero(withheld[first:])).row_squares() > 0
    return np.where(lacking | withheld[:first].any(), np.nan, variance)


def _variances_and_df(rows: Matrix, uncertainty: Uncertainty) -> Array:
    """Where each distinct row's prediction has a correction and degrees of freedom of its own."""
    found, first = np.empty((2, rows.n_stored)), len(uncertainty.covariance) - rows.n_columns
    for start in tracked(range(0, rows.n_stored, ROWS_AT_ONCE), "Intervals"):
        some = slice(start, start + ROWS_AT_ONCE)
        block = rows.rows[some]
        own = uncertainty.of(np.hstack([np.ones((len(block), first)), block]))
        found[:, some] = np.diag(own.covariance), own.each_df
    return found if rows.index is None else found[:, rows.index]


def fixed_effects(rule: LinearPredictor) -> dict[str, pd.Series]:
    """The first effect holds the intercept, and each other one is zero at its first level."""
    if not rule.span.links_every_level():
        raise DataError(
            "The fixed effects are not identified one by one: one is nested in another, or their "
            "levels fall into sets that no row links. Keep one connected set, or fewer effects."
        )
    found = {}
    for (name, factors), values in zip(
        rule.recipe.effect_levels.items(), rule.effects, strict=True
    ):
        levels = [pd.Index(factor.levels)[factor.codes] for factor in factors]
        index = levels[0].rename(name) if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
        order = np.lexsort([factor.codes for factor in reversed(factors)])
        found[name] = pd.Series(values, index, name="effect").iloc[order]
    first, *others = found
    for name in others:
        base = found[name].iloc[0]
        found[first], found[name] = found[first] + base, found[name] - base
    return found
