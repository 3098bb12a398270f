"""The uncertainty of the reported coefficients, at one quantile or across several."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...inference import support
from ...inference.estimates import Estimates
from ...inference.influence import Influence, Orthonormal
from ...inference.uncertainty import Uncertainty
from ...inference.variances.base import Variance
from ...inference.variances.clustered import Clustered
from ...numerics.matrix import Matrix, check_memory
from ...numerics.quantile import QuantileProblem
from ...numerics.rows import Array, crossprod, side_by_side, weighted
from .density import broad_kernel
from .directions import less_group_means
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
        return _unweighted_influence(estimate)
    f, groups, x = broad_kernel(problem, estimate.fit), problem.groups, problem.x
    mass, leverage = problem.w * f, None
    if groups is not None:
        x = Matrix.of(less_group_means(x.to_array(), mass, groups))
        if variance.needs_leverage:
            leverage = mass / groups.mass(mass)[groups.codes]
    regressors = Orthonormal.spanning(x, mass)
    mix = regressors.coordinates(weighted(estimate.known_directions(), f))
    mix[0, ~estimate.has_error] = 1  # a stand-in, since these errors are withheld afterwards
    return replace(
        _unweighted_influence(estimate),
        regressors=regressors,
        mix=mix,
        residual=estimate.fit.scores / f,
        weights=mass,
        earlier_leverage=leverage,
    )


def _unweighted_influence(estimate: QuantileEstimate) -> Influence:
    """The influence if every row had the same density, which shows what identifies an estimate."""
    assert estimate.problem is not None
    assert estimate.to_reported is not None
    return _least_squares_influence(estimate.problem, estimate.to_reported, estimate.fit.scores)


def _least_squares_influence(
    problem: QuantileProblem, to_reported: Array, residual: Array
) -> Influence:
    scale, groups = 1 / np.sqrt(len(residual)), problem.groups
    return Influence(
        Orthonormal(problem.x, scale * np.eye(problem.x.n_columns)),
        scale * to_reported.T,
        residual,
        problem.w,
        effects=[groups] if groups else [],
        partialled=groups.count if groups else 0,
    )


def _where_supported(
    found: Uncertainty, estimates: Sequence[QuantileEstimate], variance: Variance
) -> Uncertainty:
    reasons, fragile = support.examine([*map(_unweighted_influence, estimates)], variance.clusters)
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
            variance.assess(_least_squares_influence(problem, to_reported, residuals)), source=None
        ).fields(),
    )
