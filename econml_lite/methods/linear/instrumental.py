"""Alternatives to 2SLS and its specification tests, on partialled-out columns.

linearmodels supplies GMM's weighting. The variance stays our own, because only
we know how many controls were partialled out.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import eigvalsh

from ...errors import DataError, FormulaError
from ...inference.final_stage import Score, Solution, solve
from ...inference.influence import Influence
from ...inference.uncertainty import Uncertainty
from ...inference.variances.base import Variance
from ...inference.variances.independent import Classical
from ...inference.wald import Test, wald_test
from ...numerics.least_squares import LeastSquares
from ...numerics.rows import Array, crossprod, group_sums, side_by_side, sums_of_squares, weighted

TITLES = {"2sls": "2SLS", "liml": "LIML", "fuller": "Fuller", "gmm": "GMM"}


def _errors(score: Score, weights: Array | None) -> Array:
    """The 2SLS residual."""
    errors = solve(score, weights).residual
    if sums_of_squares(errors, weights) <= 1e-14 * sums_of_squares(score.outcome, weights):
        raise DataError(
            "The model fits exactly, so there are no errors to weigh or test. Use 2SLS."
        )
    return errors


def _for_linearmodels(weights: Array | None, *parts: Array) -> list[Array]:
    """Columns with the weights folded in, in units that keep its rank checks quiet."""
    root = None if weights is None else np.sqrt(weights)
    columns = [np.asarray(weighted(part, root)) for part in parts]
    return [column / np.sqrt(sums_of_squares(column) / len(column)) for column in columns]


def _unweighted(values: Array, weights: Array | None) -> Array:
    return weighted(values, None if weights is None else weights**-0.5)


def least_squares(
    score: Score, controls: LeastSquares, variance: Variance
) -> tuple[Solution, Uncertainty]:
    """OLS, or 2SLS if the score has instruments."""
    solution = solve(score, controls.weights)
    return solution, assess(solution, variance)


def assess(solution: Solution, variance: Variance) -> Uncertainty:
    if not solution.stage.rank:  # as on fixed effects alone
        return Uncertainty(np.empty((0, 0)))
    return variance.assess(Influence.of(solution))


def liml(
    score: Score, controls: LeastSquares, variance: Variance, fuller: float = 0.0
) -> tuple[Solution, Uncertainty]:
    """The k-class estimator instruments d with d less kappa times its first-stage residual.

    1 / kappa is the largest share of any mix of y and d that the instruments leave unexplained.
    linearmodels inverts that share, which fails when the instruments span some mix of treatments.
    """
    weights, treatments = controls.weights, score.d
    mixed = side_by_side(_errors(score, weights), treatments)
    noise = LeastSquares(score.z_matrix, mixed, weights).residuals
    shares = eigvalsh(crossprod(noise, noise, weights), crossprod(mixed, mixed, weights))
    if shares[-1] <= 1e-14:
        raise DataError("The instruments explain the outcome and treatments exactly. Use 2SLS.")
    kappa = 1 / shares[-1] - fuller / (len(mixed) - score.partialled - score.z_matrix.n_columns)
    instruments = treatments - kappa * noise[:, 1:]
    solution = solve(replace(score, instruments=instruments), weights)
    if not isinstance(variance, Classical):
        return solution, variance.assess(Influence.of(solution))
    mse = sums_of_squares(solution.residual, weights) / (len(mixed) - solution.n_parameters)
    covariance = mse * np.linalg.inv(crossprod(instruments, treatments, weights))
    return solution, Uncertainty(covariance, len(mixed) - solution.n_parameters)


def _two_step(
    score: Score, weights: Array | None, variance: Variance
) -> tuple[Solution, Array, Array, Array]:
    """The GMM solution, the 2SLS residual, and the instruments with their weighting matrix."""
    from linearmodels.iv import gmm as moments

    if not variance.independent_units or len(variance.clusters) > 1:
        raise FormulaError(
            "GMM's weighting is for independent rows or one way of clustering. Use 2SLS or LIML."
        )
    first = _errors(score, weights)
    d, z = _for_linearmodels(weights, score.d, score.z)
    kind: Any = moments.HeteroskedasticWeightMatrix()
    if isinstance(variance, Classical):
        kind = moments.HomoskedasticWeightMatrix()
    for groups in variance.clusters.values():
        if groups.count <= z.shape[1]:
            raise FormulaError("GMM needs more clusters than instruments. Use 2SLS or LIML.")
        kind = moments.OneWayClusteredWeightMatrix(groups.codes)
    errors = weighted(first[:, None], None if weights is None else np.sqrt(weights))
    weighting = np.linalg.inv(len(z) * kind.weight_matrix(d, z, errors))
    z, moved = _unweighted(z, weights), z.T @ d
    return solve(replace(score, instruments=z @ (weighting @ moved)), weights), first, z, weighting


def gmm(score: Score, controls: LeastSquares, variance: Variance) -> tuple[Solution, Uncertainty]:
    """Two-step GMM combines the instruments by the inverse of their moments' covariance."""
    weights = controls.weights
    solution, first, z, weighting = _two_step(score, weights, variance)
    if not isinstance(variance, Classical):
        # GMM also moves the controls' coefficients off least squares, which the residual must show.
        pull = z @ (weighting @ crossprod(z, solution.residual, weights))
        pull *= weighted(first, weights)
        for groups in variance.clusters.values():
            pull = group_sums(pull, groups.codes, groups.count)[groups.codes]
        moved = LeastSquares(controls.matrix, side_by_side(first * pull), weights).coef[:, 0]
        solution = replace(solution, residual=solution.residual + controls.matrix.matvec(moved))
    return solution, variance.assess(Influence.of(solution))


ESTIMATORS: dict[str, Callable[..., tuple[Solution, Uncertainty]]] = {
    "2sls": least_squares,
    "liml": liml,
    "fuller": partial(liml, fuller=1.0),
    "gmm": gmm,
}


def sargan(score: Score, weights: Array | None) -> float:
    """n times the R² of the 2SLS residual on the instruments."""
    errors = _errors(score, weights)
    left = LeastSquares(score.z_matrix, errors[:, None], weights).residuals[:, 0]
    return float(
        len(errors) * (1 - sums_of_squares(left, weights) / sums_of_squares(errors, weights))
    )


def wu_hausman(score: Score, weights: Array | None, variance: Variance) -> Test:
    """The F of the first-stage residuals when added to OLS.

    This form honours the fit's variance, which linearmodels' classical statistic cannot.
    """
    d = score.d
    noise = LeastSquares(score.z_matrix, d, weights).residuals
    noise = noise[:, sums_of_squares(noise, weights) > 1e-18 * sums_of_squares(d, weights)]
    if not noise.shape[1]:
        raise DataError("The instruments explain the treatments exactly, so 2SLS is OLS.")
    solution = solve(replace(score, treatments=side_by_side(d, noise), instruments=None), weights)
    tested = np.arange(d.shape[1], len(solution.coef))
    return wald_test(solution.coef[tested], variance.estimate(Influence.of(solution)).take(tested))
