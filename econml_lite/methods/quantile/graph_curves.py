"""Curves in the variables that a quantile graph adjusts for, where a line would not be enough."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from ...numerics.least_squares import LeastSquares
from ...numerics.matrix import Matrix
from ...numerics.quantile import QuantileProblem
from ...numerics.quantile_lp import QuantileFit
from ...numerics.rows import Array, Groups, side_by_side
from .penalty import design_effect

MOST_KNOTS = 7
ROWS_PER_KNOT = 60
OUTER_KNOT = 0.025  # the share of the rows beyond it
ROWS_PAST_KNOT = 15
ROWS_PER_COLUMN = 10
NO_VARIABLE = -1
SIGNIFICANCE = 0.05  # of the test for any curve that a fit has missed


def bends(values: Array, tested: Array, weights: Array) -> Array:
    """Columns that let a variable enter by a curve, less what its `tested` columns already span."""
    n = len(values)
    if n < 2 * ROWS_PAST_KNOT:
        return np.empty((n, 0))
    # A cubic spline. Even steps in normal scores leave no long stretch of a tail without a knot.
    reach = -ndtri(max(ROWS_PAST_KNOT / n, OUTER_KNOT))
    count = min(max(n // ROWS_PER_KNOT, 2), MOST_KNOTS)
    shares = ndtr(np.linspace(-reach, reach, count))
    *knots, median = np.quantile(values, [*shares, 0.5], weights=weights, method="inverted_cdf")
    outwards = np.where(np.less(knots, median), -1, 1)
    beyond = np.maximum(outwards * (values[:, None] - knots), 0)
    pieces = side_by_side((values - median) ** 2, (values - median) ** 3, beyond**3)
    line = Matrix.with_intercept(tested)
    kept = LeastSquares(line.joined(Matrix.with_intercept(pieces)), pieces[:, :0], weights).kept
    new = pieces[:, kept[kept >= line.n_columns] - line.n_columns]
    return np.linalg.qr(LeastSquares(line, new, weights).residuals)[0] if new.size else new


@dataclass(frozen=True, eq=False)
class CurvedControls:
    """An intercept, the tested columns, and then every variable's bends."""

    matrix: Matrix
    owners: Array  # the variable that each column belongs to
    n_tested: int
    weights: Array  # with a mean of one
    clusters: Sequence[Groups]

    @classmethod
    def of(
        cls,
        tested: Array,
        names: Sequence[str],
        curves: Mapping[str, Array],
        weights: Array,
        clusters: Sequence[Groups],
    ) -> "CurvedControls":
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        of_bends = [name for name in numbers for _ in range(curves[name].shape[1])]
        matrix = Matrix.with_intercept(side_by_side(tested, *(curves[name] for name in numbers)))
        owners = [NO_VARIABLE, *(numbers[name] for name in [*names, *of_bends])]
        return cls(matrix, np.array(owners), len(names), weights, clusters)

    def outcome_model(
        self, y: Array, picked: Array, tau: float
    ) -> tuple[QuantileProblem, QuantileFit, Array]:
        """The fit on the picked columns and on every curve that it needs, and its columns.

        Curves that are not needed would use up the few rows in a tail.
        """
        used = np.union1d([0], picked)
        while True:
            problem = QuantileProblem(self.matrix.select(used), y, self.weights)
            fit = problem.solve(tau)
            more = self._with_missed_curves(used, fit.scores / np.sqrt(tau * (1 - tau)))
            if len(more) == len(used):
                return problem, fit, used
            used = more

    def _with_missed_curves(self, used: Array, scores: Array) -> Array:
        """Extend each variable that predicts the scores: by its line first, then its bends."""
        gram, size = self._score_moments
        pull = self.matrix.crossprod(self.weights * scores) / size
        if self.clusters:
            pull /= design_effect(self.matrix, self.weights * scores, self._means, self.clusters)
        explained = np.linalg.solve(_steadied(gram, used), gram[used])
        unused = np.setdiff1d(np.arange(len(size)), used)
        missed = [unused[self.owners[unused] == each] for each in np.unique(self.owners[unused])]
        pvalues = np.ones(len(missed))
        for at, own in enumerate(missed):
            left = _steadied(gram, own) - gram[own][:, used] @ explained[:, own]
            pvalues[at] = chdtrc(len(own), pull[own] @ np.linalg.solve(left, pull[own]))
        for at in np.argsort(pvalues)[: np.sum(pvalues * len(pvalues) < SIGNIFICANCE)]:
            line = missed[at][missed[at] <= self.n_tested]
            more = np.union1d(used, line if len(line) else missed[at])
            if ROWS_PER_COLUMN * (len(more) - 1) <= self.matrix.n_rows:
                used = more
        return used

    @cached_property
    def _means(self) -> Array:
        return self.matrix.crossprod(self.weights) / len(self.weights)

    @cached_property
    def _score_moments(self) -> tuple[Array, Array]:
        return self._moments(self.weights**2)

    def _moments(self, weights: Array) -> tuple[Array, Array]:
        """The Gram matrix of the columns at unit length, and their lengths."""
        gram = self.matrix.gram(weights)
        size = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
        return gram / np.outer(size, size), size

    def _completed(self, picked: Array, but: int) -> Array:
        """Marks these columns and, with rows enough, the others of the same variables `but` one."""
        is_picked = np.zeros(self.owners.max() + 2, dtype=bool)  # the last is NO_VARIABLE's
        is_picked[self.owners[picked]] = True
        is_picked[[but, NO_VARIABLE]] = False
        wanted = is_picked[self.owners]
        if ROWS_PER_COLUMN * np.count_nonzero(wanted) > self.matrix.n_rows:
            wanted[:] = False
        wanted[0] = wanted[picked] = True
        return wanted

    def fitted(self, lassos: Array, for_outcome: Array, weights: Array) -> Array:
        """Each tested column's regression on what its own Lasso picked, and the outcome's."""
        gram, size = self._moments(weights)
        coef = np.zeros((len(gram), lassos.shape[1]))
        for column, lasso in enumerate(lassos.T, start=1):
            wanted = self._completed(np.flatnonzero(lasso), but=self.owners[column])
            wanted |= self._completed(for_outcome, but=self.owners[column])
            wanted[column] = False
            others = np.flatnonzero(wanted)
            coef[others, column - 1] = (
                np.linalg.solve(_steadied(gram, others), gram[others, column]) * size[column]
            )
        return self.matrix.matvec(coef / size[:, None])


def _steadied(gram: Array, columns: Array) -> Array:
    """The block of these columns, which can be inverted even if one repeats the others."""
    return gram.take(columns, 0).take(columns, 1) + 1e-12 * np.eye(len(columns))
