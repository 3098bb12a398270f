"""A linear fit's predictions: the rule, its intervals, and the fixed effects in it."""

import numpy as np
import pandas as pd

from ...errors import DataError
from ...inference.estimates import Estimates
from ...inference.final_stage import Solution
from ...inference.joint import t_quantiles
from ...inference.partial_out import Within
from ...model_frame.design import INTERCEPT, Design
from ...model_frame.linear_predictor import LinearPredictor, Span
from ...model_frame.recipe import NewRows
from ...numerics.least_squares import LeastSquares
from ...numerics.rows import side_by_side

ROWS_AT_ONCE = 64  # where each prediction has degrees of freedom of its own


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


def with_intervals(
    predicted: pd.Series, new: NewRows, every: Estimates, noise: float, level: float
) -> pd.DataFrame:
    """`every` holds all the coefficients, and `noise` is the variance of a new row's own error."""
    complete = len(new.index if new.rows is None else new.rows)
    columns = {INTERCEPT: np.ones(complete)}
    for part in new.parts.values():
        columns = dict(zip(part.names, part.array.T, strict=True)) | columns
    rows = side_by_side(*(columns[name] for name in every.names))

    uncertainty = every._uncertainty
    if uncertainty.own_df is None:
        variance = np.einsum("ij,ij->i", rows @ np.nan_to_num(uncertainty.covariance), rows)
        variance[(rows[:, uncertainty.withheld] != 0).any(axis=1)] = np.nan
        df = np.full(complete, float(uncertainty.df))
    else:
        distinct, position = np.unique(rows, axis=0, return_inverse=True)
        variance, df = np.empty((2, len(distinct)))
        for start in range(0, len(distinct), ROWS_AT_ONCE):
            some = slice(start, start + ROWS_AT_ONCE)
            found = uncertainty.of(distinct[some])
            variance[some], df[some] = np.diag(found.covariance), found.each_df
        variance, df = variance[position.ravel()], df[position.ravel()]

    se = np.sqrt(np.maximum(variance, 0) + noise)
    centre = predicted.to_numpy() if new.rows is None else predicted.to_numpy()[new.rows]
    margin = t_quantiles(level, df) * se
    ends = {"ci_low": centre - margin, "ci_high": centre + margin}
    return new.label({"prediction": centre, "std_error": se, **ends})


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
