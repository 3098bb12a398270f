"""The Lasso and the elastic net, solved exactly from standardised moments."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ..errors import DataError
from . import lapack
from .grams import Gram, WholeGram
from .least_squares import independent_by_cholesky
from .matrix import Matrix
from .rows import Array, crossprod
from .standardised import Standardised, has_sparse_gram

JITTER = 1e-11  # lets the solver step along an exact collinearity, until one column leaves
SLACK = 1e-9  # rounding error allowed in the optimality conditions
CLEARLY_LEFT = 1e-4  # a share of a target's variance that the jitter cannot account for
STACKED_WIDTH = 128  # columns, up to which the Gram matrices are also kept as one array
STACKED_BLOCK = 24  # active columns, up to which a call to LAPACK costs more than its work
FEWEST_STACKED = 10  # such systems, for which one call repays the stacking


class Lassos:
    """Many Lassos, each on one of these Gram matrices, solved side by side.

    Cross-validation needs thousands of small ones, and singly their time would all go to Python.
    """

    def __init__(self, grams: Sequence[Gram]):
        self.grams, self.stacked = grams, None
        whole = [gram.values for gram in grams if isinstance(gram, WholeGram)]
        if len(whole) == len(grams) and grams[0].width <= STACKED_WIDTH:
            self.stacked = np.array(whole) if len(whole) > 1 else whole[0][None]

    def solve(
        self, sample: Array, cross: Array, penalty: Array, start: Array, ridge: Array
    ) -> Array:
        """Minimise b'Gb / 2 - c'b + sum(penalty * |b|) + sum(ridge * b^2) / 2 in each row.

        An active-set method: given the signs, the minimum solves a linear system. Unlike coordinate
        descent it ends at the exact solution, however correlated the columns are. An infinite
        penalty keeps a column out. `sample` has the position of each row's G, and never falls.
        """
        allowed = np.isfinite(penalty)
        bar = penalty + SLACK * np.abs(cross).max(axis=1, keepdims=True, initial=0)
        penalty, ridge = np.where(allowed, penalty, 0), np.full(cross.shape, ridge + JITTER)
        found, unsolved = np.zeros(cross.shape), np.arange(len(cross))

        # The start is the first trial, and is always accepted.
        coef = goal = trial = start * allowed
        lowest, at_minimum = np.full(len(cross), np.inf), ~coef.any(axis=1)
        signs = np.sign(coef)
        for step in range(200 + 50 * cross.shape[1]):
            gradient = cross - self._times(sample, trial)
            loss = np.vecdot(trial, penalty * signs + (ridge * trial - cross - gradient) / 2)
            (worse,) = (~at_minimum & (loss >= lowest)).nonzero()
            lowest = np.minimum(loss, lowest)
            entering = _entering(trial, np.abs(gradient) - bar, at_minimum | (step == 0))
            next_signs = np.sign(np.where(entering, gradient, trial))
            if len(worse):
                trial[worse], next_signs[worse] = _until_zero(
                    coef[worse], goal[worse], signs[worse]
                )
            coef, signs = trial, next_signs

            found[unsolved] = coef
            (going,) = (~at_minimum | entering.any(axis=1)).nonzero()
            if not len(going):
                return found
            if len(going) < len(unsolved):
                unsolved, sample, lowest = unsolved[going], sample[going], lowest[going]
                coef, signs, cross, penalty, bar, ridge = (
                    each.take(going, 0) for each in (coef, signs, cross, penalty, bar, ridge)
                )

            # Aim at the minimum for these signs, and try leaving out whatever would change sign.
            goal = self._minimum(sample, signs != 0, ridge, cross - signs * penalty)
            crossing = goal * signs < 0
            trial, at_minimum = np.where(crossing, 0, goal), ~crossing.any(axis=1)
        raise DataError(
            "The Lasso did not converge. Remove controls that nearly repeat one another."
        )

    def _times(self, sample: Array, coef: Array) -> Array:
        product = np.empty(coef.shape)
        ends = sample.searchsorted(np.arange(len(self.grams) + 1)).tolist()
        for gram, (start, end) in zip(self.grams, pairwise(ends), strict=True):
            if end > start:
                product[start:end] = gram.times(coef[start:end])
        return product

    def _minimum(self, sample: Array, active: Array, ridge: Array, right: Array) -> Array:
        """Solve each row's linear system in its active columns."""
        goal, sizes = np.zeros(right.shape), active.sum(axis=1)
        alone = sizes > 0
        if self.stacked is not None:
            (small,) = (alone & (sizes <= STACKED_BLOCK)).nonzero()
            if len(small) >= FEWEST_STACKED:
                alone[small] = False
                goal[small] = _solve_stacked(
                    self.stacked, sample[small], active[small], ridge[small], right[small]
                )
        for row in alone.nonzero()[0].tolist():
            (at,) = active[row].nonzero()
            goal[row][at] = self.grams[sample[row]].solve(at, ridge[row][at], right[row][at])
        return goal


def _solve_stacked(grams: Array, sample: Array, active: Array, ridge: Array, right: Array) -> Array:
    """Small systems in one call. Each is filled up to the largest with a part of the identity."""
    width, size = active.shape[1], active.sum(axis=1).max()
    at = np.argsort(~active, axis=1, kind="stable")[:, :size]
    rows = np.arange(len(at))[:, None]
    is_real = active[rows, at]
    blocks = grams.take(((sample[:, None] * width + at) * width)[:, :, None] + at[:, None])
    blocks *= is_real[:, :, None] & is_real[:, None]
    blocks.reshape(len(at), -1)[:, :: size + 1] += np.where(is_real, ridge[rows, at], 1)
    goal = np.zeros(right.shape)
    goal[rows, at] = np.linalg.solve(blocks, (right[rows, at] * is_real)[:, :, None])[:, :, 0]
    return goal


def _entering(coef: Array, excess: Array, is_settled: Array) -> Array:
    """The columns whose gradient exceeds their penalty: if there are many, those with the most.

    Until the active columns are settled, many would only be making up for those, and so all wait.
    """
    is_active = coef != 0
    entering = (excess > 0) & ~is_active
    n_active, n_entering = is_active.sum(axis=1), entering.sum(axis=1)
    entering &= (is_settled | (2 * n_entering <= n_active))[:, None]
    most = 12 + n_active
    for row in (is_settled & (n_entering > most)).nonzero()[0]:
        (wanting,) = entering[row].nonzero()
        strongest_first = wanting[np.argsort(-excess[row, wanting], kind="stable")]
        entering[row, strongest_first[most[row] :]] = False
    return entering


def _until_zero(coef: Array, goal: Array, signs: Array) -> tuple[Array, Array]:
    """Move towards the goal until a coefficient reaches zero, which cannot raise the loss."""
    steps = np.divide(coef, coef - goal, out=np.full(coef.shape, np.inf), where=goal * signs < 0)
    step = steps.min(axis=1, keepdims=True)
    stays = steps > step
    return (coef + step * (goal - coef)) * stays, signs * stays


def solve_lasso(
    gram: Gram,
    cross: Array,
    penalty: Array,
    start: Array | None = None,
    ridge: float | Array = 0.0,
) -> Array:
    """One Lasso, as in `Lassos.solve`."""
    start = np.zeros(len(cross)) if start is None else start
    problem = cross[None], penalty[None], start[None], np.asarray(ridge)
    return Lassos([gram]).solve(np.zeros(1, dtype=np.intp), *problem)[0]


def clear_residuals(matrix: Matrix, targets: Array, weights: Array | None) -> Array | None:
    """Nearly those of least squares on a sparse matrix, if it is far from explaining any target.

    That also goes for each combination of them. It takes no dense factor, whose cost is cubic.
    """
    if not has_sparse_gram(matrix):
        return None
    moments = Standardised.of(matrix, targets, weights)
    every = np.arange(matrix.n_columns)
    rows = moments.gram.solve(every, np.full(len(every), JITTER), moments.cross).T
    coef = np.transpose([moments.matrix_coef(row, target) for target, row in enumerate(rows)])
    left, spread = matrix.residuals(targets, coef), np.sqrt(moments.target_squares)
    if not spread.all():
        return None
    shares = crossprod(left, left, weights) / np.outer(spread, spread)
    return left if np.linalg.eigvalsh(shares)[0] > CLEARLY_LEFT else None


def refit(moments: Standardised, cross: Array, selected: Array) -> Array:
    """Least squares on the selected columns, less any that the others explain."""
    kept, root = independent_by_cholesky(moments.gram.block(selected))
    coef = np.zeros(cross.shape)
    if len(kept):
        coef[selected[kept]] = lapack.dpotrs(root, cross[selected[kept]])[0]
    return coef
