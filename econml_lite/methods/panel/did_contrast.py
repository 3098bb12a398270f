"""One cohort's effect in one period, from repeated cross-sections.

No one's change is seen, so a cell's effect is the gap between the cohort and its comparison in that
period, less the gap in the baseline. With controls, each gap is Sant'Anna and Zhao's (2020) locally
efficient one: regressions on both sides predict it for all the cohort's rows in those periods, and
the untreated rows' errors, weighted by the odds of being in the cohort, correct it.
"""

from typing import NamedTuple

import numpy as np

from ...errors import DataError
from ...numerics.least_squares import LeastSquares
from ...numerics.leave_out import LEVERAGE_OF_ONE
from ...numerics.matrix import Matrix
from ...numerics.rows import Array


class Wave(NamedTuple):
    """The rows of one period in a comparison, as slices of all its rows."""

    sign: float  # one for the period itself, and minus its share for a baseline period
    treated: slice
    untreated: slice


class Contrast(NamedTuple):
    """One cell's effect, and for each of its rows what the variance needs."""

    estimate: float
    influence: Array
    pull: Array  # how far a treated row's outcome moves the estimate
    is_exact: bool  # whether a mean or a regression fits its rows exactly


class _Regression:
    """Weighted least squares. `x` begins with a constant."""

    def __init__(self, x: Array, y: Array, weights: Array):
        self.x, self.weights = x, weights
        if x.shape[1] == 1:
            self.root = np.full((1, 1), weights.sum() ** -0.5)
        else:
            self.root = LeastSquares(Matrix(x), x[:, :0], weights).inverse_root
        self.basis = (self.root.T @ x.T).T  # stored by column
        self.coef = self.root @ (self.basis.T @ (weights * y))
        self.residual = y - x @ self.coef
        self.leverage = weights * np.einsum("ij,ij->i", self.basis, self.basis)

    def reaches(self, x: Array) -> bool:
        """Whether these rows' controls are combinations of those that it was fitted to."""
        if self.root.shape[1] == x.shape[1]:
            return True
        projected = x @ self.root @ (self.basis.T @ (self.weights[:, None] * self.x))
        return bool(np.abs(x - projected).max() < 1e-6)

    def pull(self, point: Array) -> Array:
        """How each row's outcome moves the prediction at `point`."""
        return self.weights * (self.basis @ (point @ self.root))

    def unshrunk(self, residual: Array) -> Array:
        return residual / np.sqrt(1 - np.minimum(self.leverage, LEVERAGE_OF_ONE))


class Mean(NamedTuple):
    """Of one side in one period. Without controls, a contrast is a sum of these with signs."""

    estimate: float
    influence: Array
    pull: Array
    exact: Array  # the rows that it fits exactly

    @classmethod
    def of(cls, y: Array, weights: Array, unshrink: bool) -> "Mean":
        fit = _Regression(np.ones((len(y), 1)), y, weights)
        errors, pull = fit.unshrunk(fit.residual) if unshrink else fit.residual, fit.leverage
        return cls(float(fit.coef[0]), pull * errors, pull, fit.leverage > LEVERAGE_OF_ONE)


def contrast(
    y: Array, x: Array, weights: Array, d: Array, odds: Array, waves: list[Wave], unshrink: bool
) -> tuple[Contrast, Array]:
    """The effect, and each row's term in the correction that the odds make."""
    treated = weights * d / (weights @ d)
    target, cohort = treated @ x, x[d == 1]
    influence, pull, terms = np.zeros((3, len(y)))
    slopes, is_exact = np.zeros(x.shape[1]), False
    for sign, ones, zeros in waves:
        without = _Regression(x[zeros], y[zeros], weights[zeros])
        if not without.reaches(cohort):
            raise DataError(
                "no untreated row has controls like some of theirs, so their trend is not "
                "identified. Use fewer controls, or merge or leave out the category that only "
                "treated rows are in."
            )
        surprise, point = y[ones] - x[ones] @ without.coef, target
        gap = _Regression(x[ones], surprise, weights[ones])
        if gap.reaches(cohort):
            slopes += sign * gap.coef
            pull[ones] = gap.pull(target)
        else:  # too few treated rows for slopes of their own, so they borrow the others'
            gap = _Regression(x[ones, :1], surprise, weights[ones])
            slopes[0] += sign * gap.coef[0]
            pull[ones] = gap.pull(target[:1])
            point = pull[ones] @ x[ones]
        stand_in = weights[zeros] * odds[zeros] / (weights[zeros] @ odds[zeros])
        correction = stand_in @ without.residual
        slopes[0] -= sign * correction
        excess = stand_in * (without.residual - correction)
        terms[zeros] = sign * excess
        # Whatever imbalance the odds leave in the controls, the regression closes.
        closing = without.pull(point - stand_in @ x[zeros])
        noise, errors = excess + closing * without.residual, gap.residual
        exact = gap.leverage > LEVERAGE_OF_ONE
        is_exact |= bool(exact.any() or (without.leverage > LEVERAGE_OF_ONE).all())
        if unshrink:  # a row that is fitted exactly hides its error, so it gets a typical one
            typical = np.sqrt(np.mean(without.residual**2)) * np.sign(surprise)
            noise, errors = without.unshrunk(noise), np.where(exact, typical, gap.unshrunk(errors))
        influence[ones], influence[zeros] = sign * pull[ones] * errors, -sign * noise
    estimate = float(target @ slopes)
    influence += treated * (x @ slopes - estimate)
    return Contrast(estimate, influence, np.abs(pull), is_exact), terms
