"""l1-penalised quantile regression with a penalty from theory (Belloni and Chernozhukov 2011)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...learning.plugin_lasso import score_squares
from ...numerics.absorb import absorb
from ...numerics.least_squares import LeastSquares, negligible
from ...numerics.matrix import Matrix
from ...numerics.quantile import l1_quantile
from ...numerics.quantile_lp import QuantileFit
from ...numerics.rows import Array, Groups, sums_of_squares

SLACK = 1.1
CONFIDENCE = 0.9
DRAWS = 500
SIMULATED_ROWS = 4_000  # with more, the distribution of a standardised score hardly changes


@dataclass(frozen=True, eq=False)
class L1Quantile:
    """Penalised fits on a matrix with an intercept. `level` is a fixed lambda, if there is one.

    The fixed `effects` and the columns that are `always` in the model have no penalty.
    """

    x: Matrix
    weights: Array  # with a mean of one
    clusters: Sequence[Groups] = ()
    seed: int = 0
    level: float | None = None
    effects: Sequence[Groups] = ()
    always: Sequence[int] = ()

    def adjusted(self, weights: Array) -> Matrix:
        """What the groups and the columns that are always in the model leave of each column."""
        if not self.effects and not self.always:
            return self.x
        columns = self.x.to_array()
        floor = negligible(np.sqrt(sums_of_squares(columns, weights)), np.zeros(1))
        if self.effects:
            columns = absorb([columns], self.effects, weights).left
            columns[:, 0] = 1
        left = LeastSquares(Matrix(columns[:, [0, *self.always]]), columns, weights).residuals
        left[:, np.sqrt(sums_of_squares(left, weights)) <= floor] = 0
        return Matrix.with_intercept(left[:, 1:])

    @cached_property
    def _competing(self) -> Matrix:
        """Only this part of a column can add to the fit, so it sets the column's penalty."""
        return self.adjusted(self.weights)

    def fit(
        self, y: Array, tau: float, free: Sequence[int] = (), pivotal: float | None = None
    ) -> tuple[QuantileFit, Array]:
        """The fit, and each column's penalty. The intercept and the `free` columns have none.

        `pivotal` passes in the `pivotal_level`, if the caller has it.
        """
        x, w = self._competing, self.weights
        mean = x.crossprod(w) / len(w)
        if self.level is None:
            pivotal = pivotal or pivotal_level(simulated_scores(x, w, tau, self.seed))
            penalty = pivotal * np.sqrt(x.column_squares(w**2, mean))
        else:
            penalty = self.level * np.sqrt(x.column_squares(w, mean) / len(w))
        penalty[penalty == 0] = np.inf  # constants stay out
        penalty[[0, *self.always, *free]] = 0
        fit = l1_quantile(self.x, y, tau, penalty, w, self.effects)
        if self.clusters and self.level is None:
            penalty *= design_effect(x, w * fit.scores, mean, self.clusters)
            fit = l1_quantile(self.x, y, tau, penalty, w, self.effects)
        return fit, penalty


def simulated_scores(x: Matrix, weights: Array, tau: float, seed: int) -> Array:
    """Draws x columns after the intercept: the size of each standardised score, under noise alone.

    At the true coefficients a row falls below the fit with probability tau, whatever the outcome's
    distribution. So the scores can be simulated without estimating anything.
    """
    random, n = np.random.default_rng(seed), x.n_rows
    rows = np.sort(random.choice(n, min(n, SIMULATED_ROWS), replace=False))
    mean = x.crossprod(weights) / n
    columns = (x.take(rows).to_array() - mean)[:, 1:] * weights[rows, None]
    length = np.linalg.norm(columns, axis=0)
    signs = tau - (random.random((DRAWS, len(rows))) < tau)
    return np.abs(signs @ columns / np.where(length, length, 1))


def pivotal_level(scores: Array) -> float:
    """A little more than the largest of the simulated scores is likely to be."""
    return SLACK * float(np.quantile(scores.max(axis=1, initial=0), CONFIDENCE))


def design_effect(x: Matrix, scores: Array, mean: Array, clusters: Sequence[Groups]) -> Array:
    """How much noisier the clusters make each column's score than independent rows would."""
    independent = score_squares(x, scores, mean)
    clustered = score_squares(x, scores, mean, clusters)
    return np.sqrt(clustered / np.where(independent, independent, 1)).clip(1)
