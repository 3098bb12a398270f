"""One pass over the rows for both a regression and its jackknife.

The jackknife needs each cluster's Gram matrix, and the regression needs their sum. Residuals are
combinations of the columns, so their products follow without another look at the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..numerics.category import thin_columns
from ..numerics.grouped_gram import grouped_gram
from ..numerics.least_squares import LeastSquares
from ..numerics.matrix import Matrix
from ..numerics.partitioned import example_rows
from ..numerics.rows import NARROW, Array, Groups, typical_row

MOST_CELLS = 2**24
SMALLEST_SHARE = 1e-5  # of the squares that cancel in a residual; with less, too few digits remain


@dataclass(frozen=True, eq=False)
class ClusterGrams:
    """Each cluster's X'WX, where X is the arrays and matrices in `columns`, side by side."""

    clusters: Groups
    grams: Array
    columns: Sequence[object] = ()

    def of(self, *columns: object) -> "ClusterGrams":
        return replace(self, columns=columns)

    def holds(self, *columns: object) -> bool:
        """Whether these are the very columns that were summed."""
        return list(map(id, columns)) == list(map(id, self.columns))

    def combined(self, mix: Array) -> "ClusterGrams | None":
        """With the last columns replaced by X times `mix`, unless too much would cancel."""
        width, count = mix.shape
        cross = (self.grams.reshape(-1, width) @ mix).reshape(-1, width, count)
        own = mix.T @ cross
        lengths = np.sqrt(np.einsum("gii->i", self.grams))
        if (np.einsum("gii->i", own) < SMALLEST_SHARE * (lengths @ np.abs(mix)) ** 2).any():
            return None
        grams = self.grams.copy()
        grams[:, :, -count:], grams[:, -count:], grams[:, -count:, -count:] = cross, cross.mT, own
        return ClusterGrams(self.clusters, grams)

    def moments(self, k: int) -> tuple[Array, Array] | None:
        """d'Wd and d'Wy, if the columns are only y and k treatments, so no digits were lost."""
        if self.grams.shape[1] > k + 1:
            return None
        total = self.grams.sum(axis=0)
        return total[1:, 1:], total[1:, :1]

    def after(self, coef: Array) -> "ClusterGrams | None":
        """From columns that end with y and d, to ones that end with d and y - d coef."""
        k = len(coef)
        mix = np.zeros((self.grams.shape[1], k + 1))
        mix[-k - 1 :] = np.c_[np.eye(k + 1, k, -1), np.r_[1, -coef]]
        return self.combined(mix)


def regress(
    matrix: Matrix, targets: Array, weights: Array | None, clusters: Groups | None
) -> tuple[LeastSquares, ClusterGrams | None]:
    """The regression and, where that saves a pass, the clusters' Grams of it and its residuals."""
    k, width = matrix.n_columns, matrix.n_columns + targets.shape[1]
    if (
        clusters is None
        or width <= NARROW
        or matrix.n_stored < matrix.n_rows  # the regression needs only the distinct rows
        or clusters.count * width > min(matrix.n_rows, MOST_CELLS // width)
        or 2 * thin_columns(matrix).sum() > k  # a category's dummies are left out cell by cell
    ):
        return LeastSquares(matrix, targets, weights), None

    # A target's level must not drown its spread, so the intercept takes that first.
    level, centred = np.zeros((k, targets.shape[1])), targets
    if matrix.shift is not None:
        level[0] = typical_row(example_rows(targets))
        centred = targets - level[0]
    grams = grouped_gram([matrix, Matrix.of(centred)], weights, clusters.codes, clusters.count)
    gram, cross = np.hsplit(grams.sum(axis=0)[:k], [k])
    fit = LeastSquares(matrix, targets, weights, (gram, cross + gram @ level))
    if not k:
        return fit, ClusterGrams(clusters, grams)
    if not fit.by_gram:
        return fit, None
    to_residuals = np.vstack([level - fit.coef, np.eye(width - k)])
    return fit, ClusterGrams(clusters, grams).combined(to_residuals)
