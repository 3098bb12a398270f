"""The other factor of a decomposition: how the controls differ with what is before the bar.

A *contrast* weighs the coefficients of a regression on an intercept and those columns. For two
groups, (1, 0) is the mean in group 0, (1, 1) that in group 1, and (0, 1) their gap.
"""

import numpy as np

from ...inference.variances.base import Variance
from ...numerics.least_squares import LeastSquares
from ...numerics.leave_out import LEVERAGE_OF_ONE
from ...numerics.rows import Array, weighted
from .arranged import Arranged
from .by_row import ByRow, Multiplier

MEAN_0, MEAN_1, GAP = np.array([[1.0, 0], [1, 1], [0, 1]])


def enlargement(leverage: Array, variance: Variance) -> Array:
    """Fitting shrinks the residuals. HC2's factor undoes that, unless HC0 or HC3 was chosen."""
    power = {"HC0": 0, "HC3": 1}.get(variance.short_name, 0.5)
    return np.where(leverage < LEVERAGE_OF_ONE, 1 - leverage, np.inf) ** -power


class GroupMeans:
    """Each feature's mean in the two groups."""

    def __init__(self, sample: Arranged, variance: Variance):
        self._sample, self._means, self._shares, self._enlarged = sample, [], [], []
        for rows in sample.groups:
            (totals,), size = sample.products_with(np.array([0]), rows), rows.stop - rows.start
            shares = (np.ones(1) if sample.weights is None else sample.weights[rows]) / totals[0]
            enlarged = shares * enlargement(shares, variance)  # a row's share is its leverage
            self._means.append(totals / totals[0])
            self._shares.append(Multiplier(rows, np.broadcast_to(shares, size)))
            self._enlarged.append(Multiplier(rows, np.broadcast_to(enlarged, size)))

    def of_features(self, contrast: Array) -> Array:
        return _of_each_group(contrast) @ self._means

    def size_of(self, contrast: Array) -> float:
        """The sum of the sizes of the rows' weights in the contrast."""
        return float(np.abs(_of_each_group(contrast)).sum())

    def errors(self, coef: Array, contrast: Array) -> ByRow:
        """Each row's contribution to the error in that contrast of features @ coef."""
        pieces = {}
        for times, mean, multiplier in zip(
            _of_each_group(contrast), self._means, self._enlarged, strict=True
        ):
            if times:
                pieces[multiplier] = times * coef
                pieces[multiplier][0] -= times * mean @ coef
        return ByRow(self._sample, pieces, coef.shape[1])

    def gap_in(self, outcome: Array) -> tuple[Array, ByRow, ByRow]:
        """The gap, each row's contribution to its error, and the weight of each row's outcome."""
        gap, errors, weights = np.zeros(1), {}, {}
        for sign, shares, enlarged in zip((-1, 1), self._shares, self._enlarged, strict=True):
            own = outcome[shares.rows]
            mean = np.einsum("i,i", shares.values, own)
            gap += sign * mean
            errors[Multiplier(shares.rows, enlarged.values * (own - mean))] = np.array([sign])
            weights[shares] = np.array([sign])
        return gap, ByRow.outer(self._sample, errors), ByRow.outer(self._sample, weights)


def _of_each_group(contrast: Array) -> Array:
    return np.array([contrast[0] - contrast[1], contrast[1]])


class Slopes:
    """Each feature's regression on the columns before the bar, where those make no two groups."""

    def __init__(self, sample: Arranged, variance: Variance, n_columns: int):
        self._own = np.r_[0, sample.matrix.n_columns - np.arange(n_columns, 0, -1)]
        self._sample, self._matrix = sample, sample.matrix.select(self._own)
        fit = LeastSquares(self._matrix, sample.outcomes[:, :0], sample.weights)
        self._unshifted = fit.inverse_root @ self._matrix.unshift(fit.inverse_root).T
        self._enlargement = enlargement(fit.leverage(), variance)
        self._cross = sample.products_with(self._own, sample.everyone)
        self._slopes = fit.inverse_root @ (fit.inverse_root.T @ self._cross)

    def of_features(self, contrast: Array) -> Array:
        return self._unshifted @ contrast @ self._cross

    def _weights_of(self, contrast: Array) -> Array:
        """The contrast, as a weighted sum of the rows."""
        return weighted(self._matrix.matvec(self._unshifted @ contrast), self._sample.weights)

    def size_of(self, contrast: Array) -> float:
        return float(np.abs(self._weights_of(contrast)).sum())

    def errors(self, coef: Array, contrast: Array) -> ByRow:
        residual = coef.copy()
        residual[self._own] -= self._slopes @ coef
        values = self._weights_of(contrast) * self._enlargement
        multiplier = Multiplier(self._sample.everyone, values)
        return ByRow(self._sample, {multiplier: residual}, coef.shape[1])
