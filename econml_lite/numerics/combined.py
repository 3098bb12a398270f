"""Combinations of a sparse matrix's columns: what fixed effects or controls leave of dummies.

They have no zeros, so they are never stored. Every sum over rows is taken of the sparse columns,
and combined afterwards.
"""

from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse import csc_array

from .matrix import Matrix, check_memory, joined_shift
from .rows import Array, Groups, row_blocks, sums_of_squares, weighted
from .sparse_matrix import SparseMatrix, as_sparse, dummies, join_sparse, scale_rows

FEWEST_UNSTORED = 16  # columns; fewer are as quick dense
ROWS_PER_TOTAL = 4  # with fewer, the groups' totals are nearly as sparse as the rows
SMALLEST_SHARE = 1e-4  # of the squares that cancel in a column; with less, it is stored after all


def combined(matrix: Matrix, mix: Array, shift: Array | None = None) -> Matrix:
    """The matrix times `mix`, which is stored only if it is narrow or has nothing sparse in it."""
    if matrix.is_lean and mix.shape[1] >= FEWEST_UNSTORED:
        if isinstance(matrix, Combined):
            return combined(matrix.source, matrix.mix @ mix, shift)
        if isinstance(matrix, SparseMatrix) and mix[matrix.is_sparse].any():
            return Combined(matrix, mix, shift)
    return Matrix.of(matrix.matvec(mix), None, shift)


def lean_or_array(matrix: Matrix) -> Matrix | Array:
    return matrix if matrix.is_lean else matrix.to_array()


class Combined(Matrix):
    """`source` times `mix`."""

    is_lean = True

    def __init__(self, source: SparseMatrix, mix: Array, shift: Array | None = None):
        self.source, self.mix, self.shift = source, mix, shift
        self.n_rows = self.n_stored = source.n_rows
        self.n_columns, self.index, self.rows = mix.shape[1], None, source.rows_times(mix)
        self._last_gram: tuple[Array | None, Array] | None = None  # with its weights

    def keeping_digits(self, weights: Array | None, floor: Array | None = None) -> "Combined":
        """With the columns stored in which nearly all cancels, as zeros if shorter than `floor`."""
        before = self.source.column_squares(weights) @ self.mix**2
        faint = np.flatnonzero(self.column_squares(weights) < SMALLEST_SHARE * before)
        if not len(faint):
            return self
        check_memory(self.n_rows, len(faint), "Partialling out")
        stored = self.source.matvec(self.mix[:, faint])
        if floor is not None:
            stored *= np.sqrt(sums_of_squares(stored, weights)) > floor[faint]
        mix = np.vstack([self.mix, np.zeros((len(faint), self.n_columns))])
        mix[:, faint] = np.eye(len(mix), len(faint), -len(self.mix))
        return Combined(join_sparse(self.source, as_sparse(Matrix(stored))), mix, self.shift)

    def crossprod(self, values: Array) -> Array:
        return self.mix.T @ self.source.crossprod(values)

    def moments(self, targets: Array, weights: Array | None = None) -> tuple[Array, Array]:
        if self._last_gram is None or self._last_gram[0] is not weights:
            gram = self.mix.T @ self.source.gram_times(self.mix, weights)
            self._last_gram = weights, (gram + gram.T) / 2
        return self._last_gram[1].copy(), self.crossprod(weighted(targets, weights))

    def matvec(self, coef: Array) -> Array:
        return self.source.matvec(self.mix @ coef)

    def times(self, transform: Array) -> Matrix:
        return self.source.times(self.mix @ transform)

    def _fitted_and_squares(self, coef: Array, transform: Array | None) -> tuple[Array, Array]:
        mix = self.mix if transform is None else self.mix @ transform
        if len(mix) ** 2 < self.n_rows * mix.shape[1]:
            return self.matvec(coef), self.source.row_squares(mix)
        rows = self.source.rows_times(mix)
        blocks = (rows[at] for at in row_blocks(self.n_rows, least=max(len(mix), 4096)))
        return self.matvec(coef), np.concatenate([np.einsum("ij,ij->i", b, b) for b in blocks])

    def column_squares(self, weights: Array | None, centre: Array | None = None) -> Array:
        if weights is not None and weights.ndim > 1:
            if weights.shape[1] * FEWEST_UNSTORED > self.n_columns:  # then they share dense rows
                return super().column_squares(weights, centre)
            return np.transpose([self.column_squares(each, centre) for each in weights.T])
        if centre is None:
            return np.maximum(np.diag(self.gram(weights)), 0)
        mass = np.ones(self.n_rows) if weights is None else weights
        squares = np.einsum("ij,ij->j", self.mix, self.source.gram_times(self.mix, weights))
        return np.maximum(squares - centre * (2 * self.crossprod(mass) - centre * mass.sum()), 0)

    def _premultiplied(self, left: csc_array) -> Array:
        return self.source.row_mixes(left).matvec(self.mix)

    def scaled(self, by: Array | None) -> Matrix:
        return Combined(self.source.scaled(by), self.mix)

    def take(self, rows: Array) -> Matrix:
        source, columns = self.source.take(rows).without_zeros()
        return Combined(source, self.mix[columns], self.shift)

    @cached_property
    def split_mix(self) -> tuple[Array, Array]:
        """Its rows for the source's dense columns, and for the sparse ones."""
        is_sparse = self.source.is_sparse
        return self.mix[~is_sparse], np.ascontiguousarray(self.mix[is_sparse])

    def written_out(self, rows: Array, scale: Array) -> Array:
        """These rows, each in one piece and times its scale."""
        some, (of_dense, of_thin) = self.source.take(rows).scaled(scale), self.split_mix
        found = some.thin @ of_thin
        found += some.dense @ of_dense
        return found

    def every(self, step: int) -> Matrix:
        return self.take(np.arange(0, self.n_rows, step))

    def select(self, columns: Array) -> Matrix:
        shift = None if self.shift is None else self.shift[columns]
        fewer = combined(self.source, self.mix[:, columns], shift)
        if self._last_gram and isinstance(fewer, Combined):
            fewer._last_gram = self._last_gram[0], self._last_gram[1][np.ix_(columns, columns)]
        return fewer

    def after_intercept(self) -> Matrix:
        ones = Matrix(np.ones((self.n_rows, 1)))
        both = self._join(ones, self)
        return Combined(both.source, both.mix, np.zeros(both.n_columns))

    @staticmethod
    def _join(first: Matrix, second: Matrix) -> "Combined":
        (one, one_mix), (other, other_mix) = map(_source_and_mix, (first, second))
        shift = joined_shift(first, second)
        other_mix = other_mix[:, int(shift is not None) :]
        if one is other:
            return Combined(one, np.hstack([one_mix, other_mix]), shift)
        return Combined(join_sparse(one, other), block_diag(one_mix, other_mix), shift)


def are_lean(parts: Sequence[Matrix]) -> bool:
    """Whether most of their columns are."""
    return 2 * sum(p.n_columns for p in parts if p.is_lean) > sum(p.n_columns for p in parts)


def together(parts: Sequence[Matrix]) -> Combined:
    """The parts side by side, with every intercept."""
    return reduce(Combined._join, parts[1:], Combined(*_source_and_mix(parts[0])))


def squared_totals(matrix: Matrix, values: Array | None, groups: Groups) -> Array:
    """T'T, where T has a row for each group's X'v. With very many groups it stays sparse."""
    if matrix.is_lean and groups.count * ROWS_PER_TOTAL > matrix.n_rows:
        source, mix = _source_and_mix(matrix)
        adding = scale_rows(dummies(groups.codes, groups.count), values).T
        return Combined(source.row_mixes(adding), mix).gram()
    totals = matrix.group_sums(values, groups.codes, groups.count)
    return totals.T @ totals


def _source_and_mix(matrix: Matrix) -> tuple[SparseMatrix, Array]:
    if isinstance(matrix, Combined):
        return matrix.source, matrix.mix
    plain = as_sparse(matrix)  # any intercept is a column like the others
    return SparseMatrix(plain.dense, plain.thin, plain.is_sparse), np.eye(matrix.n_columns)
