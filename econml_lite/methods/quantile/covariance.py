"""The uncertainty of the reported coefficients, at one quantile or across several."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...inference import support
from ...inference.estimates import Estimates
from ...inference.influence import Influence, Orthonormal
from ...inference.sparse_influence import beside_sparse_columns
from ...inference.uncertainty import Uncertainty
from ...inference.variances.base import Variance
from ...inference.variances.clustered import Clustered
from ...numerics.matrix import Matrix, check_memory
from ...numerics.quantile import QuantileProblem
from ...numerics.rows import Array, crossprod, side_by_side, weighted
from .density import broad_kernel
from .estimators import POOLED, QuantileEstimate
from .model import QuantileModel
from .reliability import without_errors
from .small_groups import allowing_for_bias


def joint_uncertainty(
    model: QuantileModel, estimates: Sequence[QuantileEstimate], variance: Variance, density: str
) -> Uncertainty:
    """Of the coefficients at the first quantile, then the second, and so on."""
    n, size = model.design.nobs, sum(len(each.reported) for each in estimates)
    df = n - max(each.n_parameters for each in estimates)
    if all(each.problem is None for each in estimates):  # penalised fits have no errors
        return Uncertainty(np.full((size, size), np.nan), df)
    check_memory(n, size, "The covariance across quantiles")
    if density == POOLED:
        found = variance.assess(*(_influence(each, variance) for each in estimates))
    elif isinstance(variance, Clustered):
        rows = [weighted(each.known_directions(), each.fit.scores) for each in estimates]
        count = variance.n_clusters
        covariance = variance.of_sums(Matrix.of(side_by_side(*rows))) * count / (count - 1)
        found = _where_supported(Uncertainty(covariance, count - 1), estimates, variance)
    else:
        found = Uncertainty(_between_independent_rows(model, estimates), df)
        if density not in ("robust", "iid"):  # the default has its own, stricter, rule
            found = _where_supported(found, estimates, variance)
    # The wild bootstrap flips whole clusters' scores, in the least-squares approximation.
    source = found.source if variance.clusters else None
    found = replace(found, source=source).withholding(*without_errors(estimates))
    return allowing_for_bias(found, estimates)


def _influence(estimate: QuantileEstimate, variance: Variance) -> Influence:
    """To first order the estimate is a regression of score / f on x, with weights w f."""
    problem = estimate.problem
    assert problem is not None
    if not estimate.has_error.any():
        return _unweighted_influence(estimate, variance)
    f = broad_kernel(problem, estimate.fit)
    mass, leverage = problem.w * f, None
    if problem.groups is not None and variance.needs_leverage:
        leverage = problem.groups.leverage(mass)
    regressors = Orthonormal.spanning(problem.within(mass), mass)
    mix = regressors.coordinates(weighted(estimate.known_directions(), f))
    mix[0, ~estimate.has_error] = 1  # a stand-in, since these errors are withheld afterwards
    influence = Influence(regressors, mix, estimate.fit.scores / f, mass, earlier_leverage=leverage)
    return _beside_swept(influence, problem, variance)


def _unweighted_influence(estimate: QuantileEstimate, variance: Variance) -> Influence:
    """The influence if every row had the same density, which shows what identifies an estimate."""
    problem, to_reported = estimate.problem, estimate.to_reported
    assert problem is not None
    assert to_reported is not None
    return _least_squares_influence(problem, to_reported, estimate.fit.scores, variance)


def _least_squares_influence(
    problem: QuantileProblem, to_reported: Array, residual: Array, variance: Variance
) -> Influence:
    scale = 1 / np.sqrt(len(residual))
    regressors = Orthonormal(problem.x, scale * np.eye(problem.x.n_columns))
    influence = Influence(regressors, scale * to_reported.T, residual, problem.w)
    return _beside_swept(influence, problem, variance)


def _beside_swept(influence: Influence, problem: QuantileProblem, variance: Variance) -> Influence:
    """With the effects and the sparse columns that were swept out of the problem's own."""
    if problem.regression is None:
        return influence
    partialled = problem.rank - len(problem.kept)
    influence = replace(influence, effects=problem.effects, partialled=partialled)
    return beside_sparse_columns(influence, problem.regression, variance)


def _where_supported(
    found: Uncertainty, estimates: Sequence[QuantileEstimate], variance: Variance
) -> Uncertainty:
    influences = [_unweighted_influence(each, variance) for each in estimates]
    reasons, fragile = support.examine(influences, variance.clusters)
    return found.withholding(*reasons).warning(fragile)


def _between_independent_rows(model: QuantileModel, estimates: Sequence[QuantileEstimate]) -> Array:
    parts = [(each, each.known_directions()) for each in estimates]
    blocks = [
        [crossprod(left, right, _score_covariance(model, first, second)) for second, right in parts]
        for first, left in parts
    ]
    return np.block(blocks)


def _score_covariance(
    model: QuantileModel, first: QuantileEstimate, second: QuantileEstimate
) -> Array:
    """For each row, the covariance of its scores at two quantiles s and t.

    That is min(s, t) - s t, except in small groups: no tenth of five rows can lie above a fit.
    There the group's own scores are used.
    """
    groups, n = model.groups, model.design.nobs
    if groups is None or not first.errors == second.errors == POOLED:
        return np.full(n, min(first.tau, second.tau) - first.tau * second.tau)
    squares = model.weights**2
    mean = groups.mass(squares * first.fit.scores * second.fit.scores) / groups.mass(squares)
    unbiased = mean * groups.sizes / np.maximum(groups.sizes - 1, 1)
    spare = np.sqrt((n - first.n_parameters) * (n - second.n_parameters))
    return unbiased[groups.codes] * (n - groups.count) / spare


def mean_effect(
    model: QuantileModel, estimates: Sequence[QuantileEstimate], variance: Variance
) -> Estimates | None:
    """Least squares on the columns that any quantile used, which the plot shows for comparison."""
    columns = np.unique(np.concatenate([[0], *(each.columns for each in estimates)]))
    problem = model.problem(columns)
    reported = model.reported(columns[problem.kept])
    if problem.rank >= model.design.nobs or not set(reported) <= set(columns[problem.kept]):
        return None
    coef, residuals = problem.least_squares()
    to_reported = model.to_reported(problem, columns, reported)
    return Estimates(
        names=list(reported.values()),
        estimates=model.x.select(columns).unshift(coef)[np.searchsorted(columns, list(reported))],
        **replace(
            variance.assess(_least_squares_influence(problem, to_reported, residuals, variance)),
            source=None,
        ).fields(),
    )
