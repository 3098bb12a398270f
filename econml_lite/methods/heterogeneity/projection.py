"""The best linear predictor of the effect (Semenova and Chernozhukov 2021).

Replace theta in a DML score by b(X)'theta, and solve it in the same final stage. The work is done
on orthonormal columns, so that the median over splits does not depend on where X has its origin.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space

from ...errors import DataError
from ...inference.final_stage import Score, Solution, solve
from ...model_frame.part import Part
from ...numerics.absorb import absorb
from ...numerics.least_squares import LeastSquares
from ...numerics.matrix import Matrix
from ...numerics.rows import Array, Groups, means, side_by_side, weighted, weights_at
from .effect_signals import Signal

BAND_POINTS, MOST_POINTS = 30, 1000  # for each coefficient, and in all


@dataclass(frozen=True, eq=False)
class OrthonormalColumns:
    """A formula's columns, made orthonormal."""

    matrix: Matrix
    intercept: bool
    kept: Array  # the columns that earlier ones do not explain
    transform: Array  # from the formula's columns to the orthonormal ones
    relations: Array  # combinations of the formula's columns that are zero in every row
    constant: Array | None  # the coefficients of a constant effect, if the columns allow one

    @classmethod
    def of(cls, part: Part, intercept: bool, weights: Array | None) -> "OrthonormalColumns":
        matrix = part.matrix(intercept)
        ones = np.ones((matrix.n_rows, 1))
        gram, cross = matrix.moments(ones, weights)
        fit = LeastSquares(matrix, ones, weights, (gram, cross))
        root, dropped = fit.inverse_root, np.delete(np.arange(len(gram)), fit.kept)
        left = (np.eye(len(gram)) - root @ (root.T @ gram))[:, dropped]
        size = np.sqrt(matrix.column_squares(None)[dropped] / len(ones)) if len(dropped) else 1
        relations = matrix.unshift(left / np.where(size > 0, size, 1))
        has_constant = intercept or np.abs(fit.residuals).max() < 1e-6
        constant = root.T @ gram @ fit.coef[:, 0] if has_constant else None
        return cls(
            matrix.times(root), intercept, fit.kept, matrix.unshift(root), relations, constant
        )

    def at(self, part: Part) -> Array:
        """The orthonormal columns for new rows."""
        matrix = part.matrix(self.intercept)
        if (np.abs(matrix.matvec(matrix.reshift(self.relations))) > 1e-5).any():
            raise DataError(
                "Some new rows combine values in a way that the fit's data never do, so their "
                "effect is not identified. Leave them out, or simplify the formula."
            )
        return matrix.matvec(matrix.reshift(self.transform))

    def support(self) -> Array:
        """Rows that stand for the whole sample in a uniform band, from typical to extreme."""
        stored = Matrix(self.matrix.rows)
        order = np.argsort(stored.row_squares())
        count = min(BAND_POINTS * len(self.kept), MOST_POINTS)
        spaced = np.linspace(0, len(order) - 1, count).astype(int)
        return stored.take(np.union1d(order[spaced], order[-count // 5 :])).to_array()

    def departures(self) -> Array:
        """The combinations of the coefficients that are zero if the effect is the same for all."""
        if self.constant is None:
            return np.eye(len(self.kept))
        return null_space(self.constant[None, :]).T

    def lacking_variation(self, values: Array, weights: Array | None) -> Sequence[int]:
        """The columns on which `values` do not vary, such as a group with no one treated."""
        k, centred = len(self.kept), values - means(values, weights)
        # What varies in a few of the rows varies in all, so those few settle most cases.
        for step in dict.fromkeys([len(values) // (200 * k) + 1, 1]):
            columns = self.matrix.every(step).to_array()
            both = side_by_side(columns, weighted(columns, centred[::step]))
            mass = weights_at(weights, slice(None, None, step))
            kept = LeastSquares(Matrix(both), both[:, :0], mass).kept
            if len(kept) == 2 * k:
                return []
        return self.kept[np.unique(np.setdiff1d(np.arange(2 * k), kept) % k)].tolist()


def project(
    score: Score, basis: Matrix, weights: Array | None, effects: Sequence[Groups] = ()
) -> Solution:
    """Solve E[b z (y - d b'theta)] = 0: the R-learner for a slope, the DR-learner for an ATE.

    The products d b are demeaned within any `effects`, as the outcome was.
    """
    if effects:
        (d, z), columns = _instrumented(score, weights), basis.to_array()
        left = absorb([score.outcome, d * columns, z * columns], effects, weights).left
        y, d, z = np.split(left, [1, 1 + columns.shape[1]], axis=1)
        return solve(Score(y[:, 0], d, z, score.partialled), weights)
    if score.instruments is None:
        signal = Signal.of([score], weights)
        return solve(Score(signal.values, basis, None, score.partialled), signal.weights)
    (d, z), columns = _instrumented(score, weights), basis.to_array()
    return solve(Score(score.outcome, d * columns, z * columns, score.partialled), weights)


def first_stage(score: Score, basis: Matrix, weights: Array | None) -> Solution:
    """The effect of the instrument on the treatment, on the same basis."""
    d, z = _instrumented(score, weights)
    return project(Score(d[:, 0], z, None, score.partialled), basis, weights)


def _instrumented(score: Score, weights: Array | None) -> tuple[Array, Array]:
    """The treatment, and one instrument for it: of several, their best combination."""
    d, z = score.d, score.z
    return d, z if z.shape[1] == 1 else z @ LeastSquares(Matrix(z), d, weights).coef
