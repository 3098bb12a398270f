"""Logistic regression for prediction: with a penalty if wanted, and finite under separation."""

from collections.abc import Sequence

import numpy as np

from ..errors import DataError
from .families import LOGIT
from .iterated import Likelihood, Point, Regressors, newton_steps
from .lasso import solve_lasso
from .least_squares import LeastSquares
from .matrix import Matrix
from .rows import Array, means
from .standardised import Standardised

LEAST_CURVATURE = 1e-9  # for an even target; a rare one has a smaller loss, and needs less
LAST_MOVE = 1e-3  # of any row's index; Newton's next would be less than its square
SEPARATED = 1e-5  # of the loss; with less left, every row is predicted, and steps only crawl
WORTH_TAKING = 0.6  # the share of rows in use, below which a copy of them saves time


def logistic(
    matrix: Matrix,
    target: Array,
    weights: Array | None = None,
    lasso: float = 0.0,
    ridge: float = 0.0,
    scale: Array | None = None,
    free: Sequence[int] | Array = (),
    near: Array | None = None,
) -> Array:
    """Minimise minus the log-likelihood + lasso * |scale * b|_1 + ridge * |scale * b|^2 / 2.

    The matrix has an intercept. It and the columns at the positions `free` are not penalised.
    The search starts from coefficients that are `near` the answer, if those fit better than a mean.
    """
    if isinstance(weights, np.ndarray) and 0 < np.mean(weights > 0) < WORTH_TAKING:
        rows = np.flatnonzero(weights)
        matrix, target, weights = matrix.take(rows), target[rows], weights[rows]
    size = np.zeros(matrix.n_columns) if scale is None else np.where(np.isfinite(scale), scale, 0)
    penalised = ~np.isin(np.arange(matrix.n_columns), free)
    likelihood = Likelihood(LOGIT, target, Regressors(matrix), weights)

    def penalty(point: Point) -> float:
        scaled = size * point.coef * penalised
        return lasso * np.abs(scaled).sum() + ridge * scaled @ scaled / 2

    def solve(point: Point, index: Array) -> Point:
        residual, curvature = likelihood.working(index, LEAST_CURVATURE * 4 * share * (1 - share))
        working = (index + residual)[:, None]
        if scale is None:
            goal = LeastSquares(matrix, working, curvature).coef[:, 0]
        else:
            goal = _penalised_step(
                matrix, working, curvature, point.coef, lasso * penalised, ridge * penalised, scale
            )
        return Point(goal - point.coef)

    share = np.clip(means(target, weights), 1e-9, 1 - 1e-9)
    start = Point(np.r_[LOGIT.link(share), np.zeros(matrix.n_columns - 1)])
    if not 1e-9 < share < 1 - 1e-9:  # a single class leaves nothing to explain
        return start.coef
    # The loss converges even where a cell holds one class and its coefficient cannot.
    index = np.ones_like(target) * start.coef[0]
    loss_of_mean = likelihood.loss(index)
    tolerance = 1e-10 * loss_of_mean
    if near is not None:
        at_near = likelihood.index(Point(near))
        if likelihood.loss(at_near) + penalty(Point(near)) < loss_of_mean:
            start, index = Point(near), at_near
    for step in newton_steps(likelihood, start, solve, penalty, tolerance, index):
        if step.gain <= tolerance or max(step.outward, step.other) < LAST_MOVE:
            return step.point.coef
        if step.loss < SEPARATED * loss_of_mean:
            return step.point.coef
    raise DataError("The logistic regression did not converge. Try learner='lasso'.")


def _penalised_step(
    matrix: Matrix,
    working: Array,
    curvature: Array,
    coef: Array,
    lasso: Array,
    ridge: Array,
    scale: Array,
) -> Array:
    moments = Standardised.of(matrix, working, curvature).rescaled(scale)
    cross = moments.cross[:, 0]
    if ridge.all() and not lasso.any():  # both are zero where no column moves with the target
        return moments.matrix_coef(moments.gram.ridge(cross[None], ridge[:1])[0], 0)
    penalty = np.where(moments.varies, lasso, np.inf)
    solution = solve_lasso(moments.gram, cross, penalty, moments.standard_coef(coef), ridge)
    return moments.matrix_coef(solution, 0)
