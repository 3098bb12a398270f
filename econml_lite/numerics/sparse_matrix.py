"""A `Matrix` most of whose columns are nearly all zero, as a large category's dummies are."""

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from scipy import sparse

from .matrix import Matrix, Rows, check_memory, joined_shift
from .rows import Array, in_blocks, row_blocks, side_by_side, take_rows, weighted, weights_at

FEWEST_COLUMNS = 40  # sparse ones; with fewer, dense products are as quick
MANY_COLUMNS = 200  # from which keeping them sparse pays in any method
TURNED_CELLS = 2**17


class SparseMatrix(Matrix):
    """The columns where `is_sparse` are those of `thin`, and the others are those of `dense`.

    Sums over rows cost only the entries that are not zero. `rows` builds dense ones on request.
    """

    is_lean = True

    def __init__(
        self, dense: Array, thin: sparse.csr_array, is_sparse: Array, shift: Array | None = None
    ):
        self.dense, self.thin, self.is_sparse = dense, thin, is_sparse
        self.n_rows = self.n_stored = len(dense)
        self.n_columns, self.index, self.shift = len(is_sparse), None, shift
        self.rows = _DenseRows(dense, thin, is_sparse)

    def crossprod(self, values: Array) -> Array:
        return self._in_order(self.dense.T @ values, self.thin.T @ values)

    def moments(self, targets: Array, weights: Array | None = None) -> tuple[Array, Array]:
        check_memory(self.n_columns, self.n_columns, "The Gram matrix")
        (of_dense, mixed, of_thin), dense = self._products(weights), ~self.is_sparse
        gram = np.zeros((self.n_columns,) * 2)
        gram[dense] = self._in_order(of_dense, mixed).T
        gram[:, dense] = gram[dense].T
        products, at = of_thin.tocoo(), np.flatnonzero(self.is_sparse)
        gram[at[products.row], at[products.col]] = products.data
        return gram, self.crossprod(weighted(targets, weights))

    def gram_times(self, mix: Array, weights: Array | None) -> Array:
        """X'WXA, without X'WX, which may be too large."""
        of_dense, mixed, of_thin = self._products(weights)
        dense, thin = mix[~self.is_sparse], np.ascontiguousarray(mix[self.is_sparse])
        return self._in_order(of_dense @ dense + mixed.T @ thin, mixed @ dense + of_thin @ thin)

    def _products(self, weights: Array | None) -> tuple[Array, Array, sparse.csc_array]:
        """Of the dense columns, of the sparse with the dense, and of the sparse."""

        def in_block(rows: slice) -> tuple[Array, sparse.csc_array]:
            thin = run_of_rows(self.thin, rows)
            scaled = scale_rows(thin, weights_at(weights, rows)).T
            return scaled @ self.dense[rows], scaled @ thin

        # A block has as many rows as the products have entries, so adding them up costs little.
        blocks = in_blocks(in_block, max(self.n_rows, 1), self.thin.shape[1] * self.n_columns)
        mixed, of_thin = (reduce(add, parts) for parts in zip(*blocks, strict=True))
        return Matrix(self.dense).gram(weights), mixed, of_thin

    def matvec(self, coef: Array) -> Array:
        dense, thin = coef[~self.is_sparse], np.ascontiguousarray(coef[self.is_sparse])
        fitted = np.zeros((self.n_rows, *coef.shape[1:]), order="F")
        if dense.any():
            np.matmul(dense.T, self.dense.T, out=fitted.T)
        size = max(TURNED_CELLS // max(fitted[:1].size, 1), 1024)
        for rows in row_blocks(self.n_rows, least=size):
            fitted[rows] += run_of_rows(self.thin, rows) @ thin  # turned within the cache
        return fitted

    def times(self, transform: Array) -> Matrix:
        return Matrix(self.rows_times(transform))

    def rows_times(self, transform: Array) -> Rows:
        return _Times(self, transform)

    def _fitted_and_squares(self, coef: Array, transform: Array | None) -> tuple[Array, Array]:
        if transform is None:
            return self.matvec(coef), (self.dense**2).sum(axis=1) + self.thin.power(2).sum(axis=1)
        return self.matvec(coef), self.row_forms(transform @ transform.T)

    def row_forms(self, form: Array) -> Array:
        """Each needs only the pairs of the row's own entries."""
        is_dense, at = ~self.is_sparse, np.flatnonzero(self.is_sparse)
        of_dense, mixed = form[np.ix_(is_dense, is_dense)], 2 * form[np.ix_(at, is_dense)]
        squares = np.empty(self.n_rows)

        def fill(rows: slice) -> None:
            dense, thin = self.dense[rows], run_of_rows(self.thin, rows)
            squares[rows] = np.einsum("ij,ij->i", dense @ of_dense + thin @ mixed, dense)
            columns, values = _padded(thin)
            columns = at[columns]
            for own, value in zip(columns, values, strict=True):
                squares[rows] += value * np.einsum("ij,ij->j", form[own, columns], values)

        in_blocks(fill, self.n_rows)
        return squares

    def column_squares(self, weights: Array | None, centre: Array | None = None) -> Array:
        centre = np.zeros(self.n_columns) if centre is None else centre
        mass, own = np.ones(self.n_rows) if weights is None else weights, centre[self.is_sparse]
        squares = mass.T @ self.thin.power(2) - 2 * own * (mass.T @ self.thin)
        squares += np.multiply.outer(mass.sum(axis=0), own**2)
        dense = Matrix(self.dense).column_squares(weights, centre[~self.is_sparse])
        return self._in_order(dense, np.maximum(squares.T, 0))

    def _premultiplied(self, left: sparse.csc_array) -> Array:
        return self.row_mixes(left).rows[:]

    def row_mixes(self, left: sparse.csc_array) -> "SparseMatrix":
        """`left` times this matrix, still sparse."""
        return SparseMatrix(left @ self.dense, left.tocsr() @ self.thin, self.is_sparse)

    def scaled(self, by: Array | None) -> "SparseMatrix":
        return SparseMatrix(weighted(self.dense, by), scale_rows(self.thin, by), self.is_sparse)

    def without_zeros(self) -> tuple["SparseMatrix", Array]:
        """Less the sparse columns that have no entry, and which columns remain."""
        is_used = np.bincount(self.thin.indices, minlength=self.thin.shape[1]) > 0
        entries = self.thin.data, (np.cumsum(is_used) - 1)[self.thin.indices], self.thin.indptr
        thin, remains = sparse.csr_array(entries, (self.n_rows, is_used.sum())), ~self.is_sparse
        remains[self.is_sparse] = is_used
        return SparseMatrix(self.dense, thin, self.is_sparse[remains]), remains

    def take(self, rows: Array) -> "SparseMatrix":
        dense, thin = take_rows(self.dense, rows), self.thin[rows]
        return SparseMatrix(dense, thin, self.is_sparse, self.shift)

    def every(self, step: int) -> Matrix:
        return self.take(np.arange(0, self.n_rows, step))

    def select(self, columns: Array) -> Matrix:
        rows = _DenseRows(self.dense, self.thin, self.is_sparse).select(columns)
        shift = None if self.shift is None else self.shift[columns]
        if rows.thin.shape[1] < FEWEST_COLUMNS:
            return Matrix(rows, None, shift)
        return SparseMatrix(rows.dense, rows.thin, rows.is_sparse, shift)

    @staticmethod
    def _join(first: Matrix, second: Matrix) -> Matrix:
        if first.is_lean and not isinstance(first, SparseMatrix):
            return first._join(first, second)
        return join_sparse(as_sparse(first), as_sparse(second))

    def after_intercept(self) -> "SparseMatrix":
        ours, is_sparse = Matrix.with_intercept(self.dense), np.r_[False, self.is_sparse]
        shift = np.zeros(len(is_sparse))
        shift[~is_sparse] = ours.shift
        return SparseMatrix(ours.to_array(), self.thin, is_sparse, shift)

    def _in_order(self, of_dense: Array, of_thin: Array) -> Array:
        """One entry, or row, for each column."""
        both = np.empty((self.n_columns, *of_dense.shape[1:]))
        both[~self.is_sparse], both[self.is_sparse] = of_dense, of_thin
        return both


def as_sparse(matrix: Matrix) -> SparseMatrix:
    """A dense matrix has no sparse columns."""
    if isinstance(matrix, SparseMatrix):
        return matrix
    thin, is_sparse = sparse.csr_array((matrix.n_rows, 0)), np.zeros(matrix.n_columns, dtype=bool)
    return SparseMatrix(matrix.to_array(), thin, is_sparse, matrix.shift)


def join_sparse(first: SparseMatrix, second: SparseMatrix) -> SparseMatrix:
    shift = joined_shift(first, second)
    start, thin = int(shift is not None), first.thin if first.thin.shape[1] else second.thin
    if first.thin.shape[1] and second.thin.shape[1]:
        thin = sparse.hstack([first.thin, second.thin], format="csr")
    dense = side_by_side(first.dense, second.dense[:, start:])
    return SparseMatrix(dense, thin, np.r_[first.is_sparse, second.is_sparse[start:]], shift)


def dummies(codes: Array, count: int) -> sparse.csr_array:
    n_rows = len(codes)
    return sparse.csr_array((np.ones(n_rows), codes, np.arange(n_rows + 1)), (n_rows, count))


def scale_rows(values: sparse.csr_array, by: Array | None) -> sparse.csr_array:
    if by is None:
        return values
    data = values.data * np.repeat(by, np.diff(values.indptr))
    return sparse.csr_array((data, values.indices, values.indptr), values.shape)


def run_of_rows(table: sparse.csr_array, rows: slice) -> sparse.csr_array:
    """Without the copy that slicing makes."""
    starts = table.indptr[rows.start : rows.stop + 1]
    entries = slice(starts[0], starts[-1])
    parts = table.data[entries], table.indices[entries], starts - starts[0]
    return sparse.csr_array(parts, shape=(len(starts) - 1, table.shape[1]))


def _padded(values: sparse.csr_array) -> tuple[Array, Array]:
    """The column and the value of each row's first entry, of its second, and so on, or zeros."""
    sizes = np.diff(values.indptr)
    steps = np.arange(sizes.max(initial=0))[:, None]
    at = np.where(steps < sizes, values.indptr[:-1] + steps, 0)
    return values.indices[at], values.data[at] * (steps < sizes)


@dataclass(frozen=True, eq=False)
class _DenseRows:
    dense: Array
    thin: sparse.csr_array
    is_sparse: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.dense), len(self.is_sparse)

    def __getitem__(self, rows: slice) -> Array:
        dense, thin = self.dense[rows], self.thin[rows].tocoo()
        block = np.zeros((len(dense), len(self.is_sparse)), order="F")
        block[:, ~self.is_sparse] = dense
        block[thin.row, np.flatnonzero(self.is_sparse)[thin.col]] = thin.data
        return block

    def select(self, columns: Array) -> "_DenseRows":
        columns, is_sparse = np.asarray(columns, dtype=np.intp), self.is_sparse[columns]
        in_dense, in_thin = np.cumsum(~self.is_sparse) - 1, np.cumsum(self.is_sparse) - 1
        dense, thin = in_dense[columns[~is_sparse]], in_thin[columns[is_sparse]]
        return _DenseRows(self.dense[:, dense], self.thin[:, thin], is_sparse)


@dataclass(frozen=True, eq=False)
class _Times:
    matrix: SparseMatrix
    transform: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.n_rows, self.transform.shape[1]

    def __getitem__(self, rows: slice) -> Array:
        return self.matrix.take(np.arange(*rows.indices(self.matrix.n_rows))).matvec(self.transform)
