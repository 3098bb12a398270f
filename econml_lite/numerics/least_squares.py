"""Least squares against a `Matrix`: by its Gram matrix where that is accurate, otherwise by QR."""

from functools import cached_property

import numpy as np

from . import lapack
from .matrix import Matrix, PartitionedMatrix, upper_triangle
from .rows import Array, weighted

# A column is redundant when the columns before it leave less than this share of its spread, or no
# more than the rounding error in its level. NIST's Filip, which has full rank, leaves 5e-8.
SHARE_OF_SPREAD = 1e-9
SHARE_OF_LEVEL = 1e-13
GRAM_PIVOT = 1e-10  # a Gram matrix cannot tell a smaller squared share from zero
GRAM_CONDITION = 1e4  # past this, the normal equations keep fewer than eight digits
SPARSE_CONDITION = 1e5  # a sparse matrix would lose most by QR, and refines its solution instead
FEW_TARGETS = 10
SMALL_CELLS = 2000  # here QR's extra digits cost nothing


def negligible(spread: Array, level: Array) -> Array:
    """The length below which what is left of a column counts as nothing."""
    return np.maximum(SHARE_OF_SPREAD * spread, SHARE_OF_LEVEL * level)


class LeastSquares:
    """The regression of each column of `targets` on `matrix`.

    Redundant columns get a zero coefficient; as in R, the earlier of two equal columns is kept.
    `moments` passes in X'WX and X'WY when the caller has them.
    """

    def __init__(
        self,
        matrix: Matrix,
        targets: Array,
        weights: Array | None = None,
        moments: tuple[Array, Array] | None = None,
    ):
        self.matrix, self.targets, self.weights = matrix, targets, weights
        small = matrix.n_rows * matrix.n_columns <= SMALL_CELLS
        self.by_gram = matrix.n_columns <= matrix.n_stored and not small
        if self.by_gram:
            gram, cross = moments or matrix.moments(targets, weights)
            self.by_gram = self._factor_gram(gram)
        if self.by_gram:
            self.coef = self.solve(cross)
            rounds = 1 if matrix.is_lean else 0
        else:
            self._factor_rows()
            self.coef, rounds = (
                np.zeros((matrix.n_columns, targets.shape[1])),
                3 if self.rank else 0,
            )
        # Regressing the residual again wins back lost digits.
        for _ in range(rounds if targets.shape[1] else 0):
            self.coef += self.solve(
                self._unexplained(extended=small and targets.shape[1] <= FEW_TARGETS)
            )

    @property
    def rank(self) -> int:
        return len(self.kept)

    @cached_property
    def residuals(self) -> Array:
        return self.matrix.residuals(self.targets, self.coef)

    def leverage(self) -> Array:
        if "residuals" in vars(self):
            return weighted(self.matrix.row_squares(self.inverse_root), self.weights)
        both = self.matrix.residuals_and_squares(self.targets, self.coef, self.inverse_root)
        self.residuals, squares = both  # fills that cache on the way
        return weighted(squares, self.weights)

    def _unexplained(self, extended: bool) -> Array:
        """X'W times the residuals. Both steps cancel, so their rounding limits the refinement."""
        if extended and not isinstance(self.matrix, PartitionedMatrix):
            rows = self.matrix.to_array().astype(np.longdouble)
            return (rows.T @ weighted(self.targets - rows @ self.coef, self.weights)).astype(float)
        residuals = self.matrix.residuals(self.targets, self.coef)
        return self.matrix.crossprod(weighted(residuals, self.weights))

    def solve(self, cross: Array) -> Array:
        """The coefficients of any targets, from their X'WY."""
        return self.inverse_root @ (self.inverse_root.T @ cross)

    def _keep(self, kept: Array, root: Array, scale: Array) -> None:
        """Store R^-1, where R'R = X'WX, with a row of zeros for each redundant column."""
        self.kept = kept
        self.inverse_root = np.zeros((self.matrix.n_columns, len(kept)))
        if len(kept):
            self.inverse_root[kept] = lapack.dtrtri(root)[0] / scale[kept, None]

    def _floor(self, spread: Array) -> Array:
        shift = self.matrix.shift
        return negligible(spread, spread if shift is None else np.abs(shift) * spread[0])

    def _factor_gram(self, gram: Array) -> bool:
        """Factor by Cholesky, and say whether the result can be trusted."""
        spread = np.sqrt(np.diag(gram))
        floor = self._floor(spread)
        scale = np.where(spread > floor, spread, np.inf)
        kept, root = independent_by_cholesky(gram / scale / scale[:, None])
        if len(kept) and not self._is_well_conditioned(root):
            return False
        self._keep(kept, root, scale)
        if (spread[kept] * np.diag(root) <= floor[kept]).any():
            return False
        doubtful = np.flatnonzero((spread > floor) & ~self.inverse_root.any(axis=1))
        if not len(doubtful):
            return True
        # The Gram matrix only suggests that these columns are redundant; the rows can confirm it.
        leftovers = -self.solve(gram[:, doubtful])
        leftovers[doubtful, np.arange(len(doubtful))] = 1
        left = self.matrix.times(leftovers).column_squares(self.weights)
        return bool((np.sqrt(left) <= floor[doubtful]).all())

    def _is_well_conditioned(self, root: Array) -> bool:
        if not self.matrix.is_lean:
            return lapack.dtrcon(root)[0] * GRAM_CONDITION >= 1
        # LAPACK's estimate grows with the number of dummies. The smallest singular value does not.
        direction, growth = np.random.default_rng(0).normal(size=len(root)), 0.0
        for _ in range(4):
            direction = lapack.dpotrs(root, direction / np.linalg.norm(direction))[0]
            growth = float(np.linalg.norm(direction))
        return growth <= SPARSE_CONDITION**2

    def _factor_rows(self) -> None:
        triangle = self.matrix.triangle(self.weights)
        spread = np.linalg.norm(triangle, axis=0)
        scale = np.where(spread > 0, spread, 1)
        triangle = triangle / scale
        kept = _independent_by_qr(triangle, self._floor(spread) / scale)
        self._keep(kept, upper_triangle(triangle[:, kept]), scale)


def independent_by_cholesky(gram: Array) -> tuple[Array, Array]:
    """The columns that earlier ones do not explain, and the Cholesky factor of their Gram matrix.

    `gram` has a diagonal of at most one. Halving the problem keeps the work inside LAPACK.
    """
    live = np.flatnonzero(np.diag(gram) > GRAM_PIVOT)
    if not len(live):
        return live, np.empty((0, 0))
    if len(live) < len(gram):
        gram = gram[np.ix_(live, live)]
    root, failed = lapack.dpotrf(gram)
    if not failed and np.diag(root).min() ** 2 > GRAM_PIVOT:
        return live, root
    half = (len(gram) + 1) // 2
    first, top = independent_by_cholesky(gram[:half, :half])
    reach = lapack.dtrtrs(top, gram[first, half:], trans=1)[0]
    second, bottom = independent_by_cholesky(gram[half:, half:] - reach.T @ reach)
    root = np.block([[top, reach[:, second]], [np.zeros((len(second), len(first))), bottom]])
    return live[np.r_[first, half + second]], root


def _independent_by_qr(columns: Array, floor: Array) -> Array:
    """The columns of which earlier ones leave more than `floor`."""
    live = np.flatnonzero(np.linalg.norm(columns, axis=0) > floor)
    columns, floor = columns[:, live], floor[live]
    if len(live) <= 1 or (
        len(live) <= len(columns) and (np.abs(np.diag(upper_triangle(columns))) > floor).all()
    ):
        return live
    half = min(len(live) // 2, len(columns))
    first = _independent_by_qr(columns[:, :half], floor[:half])
    basis, rest = np.linalg.qr(columns[:, first])[0], columns[:, half:]
    for _ in range(2):  # the second projection removes the rounding error of the first
        rest = rest - basis @ (basis.T @ rest)
    return live[np.r_[first, half + _independent_by_qr(rest, floor[half:])]]
