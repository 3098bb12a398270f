"""The controls matrix: stored rows plus an index into them, read in blocks.

Survey data has few distinct rows, so sums over people become sums over cells. Dense data has no
index, and its rows are built a block at a time. Least squares and the Lasso see no difference.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import starmap
from math import ceil
from typing import Any, Protocol

import numpy as np
from scipy.sparse import coo_array, csc_array

from ..errors import DataError
from .partitioned import Partitioned, by_row, example_rows, summed
from .rows import (
    GIL_CELLS,
    Array,
    crossprod,
    distinct_rows,
    group_sums,
    in_blocks,
    products,
    side_by_side,
    take_rows,
    typical_row,
    weighted,
    weights_at,
)
from .threads import in_shares, work_of_products

BLOCK_CELLS = 2**20  # a block of this many numbers stays in the processor's cache
BLOCK_ROWS = 2048  # the fewest in a block, however wide, so that BLAS has work to do
KEPT_CELLS = 2**24  # rows up to this size are built once and kept
MAX_BYTES = 8 * 2**30


def check_memory(n_rows: int, n_columns: int, purpose: str) -> None:
    needed = 8 * n_rows * n_columns
    if needed > MAX_BYTES:
        raise DataError(
            f"{purpose} needs a {n_rows:,} x {n_columns:,} array ({needed / 2**30:,.0f} GB), and "
            f"the limit is {MAX_BYTES // 2**30} GB. Use fewer interactions, or absorb large "
            "factors with fe()."
        )


class Rows(Protocol):
    """An array, or anything that builds a slice of its rows on request."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice, /) -> Array: ...


class Matrix:
    """A matrix whose row i is `rows[index[i]]`, or `rows[i]` when there is no index.

    With a `shift`, the first column is the intercept and the others have had `shift` taken off,
    which keeps the Gram matrix accurate for variables such as the calendar year.
    Build one with `Matrix.of` wherever the rows may be in partitions.
    """

    is_lean = False  # whether sums over rows cost only the entries of some sparse columns

    def __init__(
        self,
        rows: Rows,
        index: Array | None = None,
        shift: Array | None = None,
        counts: Array | None = None,
    ):
        """`counts` says how often the index holds each stored row, if that is known already."""
        self._counts = counts
        self.n_stored, self.n_columns = rows.shape
        self.rows = rows[:] if self.n_stored * self.n_columns <= KEPT_CELLS else rows
        self.index = index
        self.shift = shift
        self.n_rows = self.n_stored if index is None else len(index)

    @staticmethod
    def of(rows: Any, index: Array | None = None, shift: Array | None = None) -> "Matrix":
        """The matrix of these rows, whether they are in memory or in partitions."""
        if isinstance(rows, Matrix):
            return rows
        if isinstance(rows, Partitioned):
            return PartitionedMatrix(by_row(Matrix)(rows, index, shift))
        return Matrix(rows, index, shift)

    @staticmethod
    def with_intercept(values: Array) -> "Matrix":
        shift = np.r_[0.0, typical_row(example_rows(values))]
        return Matrix.of(_shifted_with_ones(values, shift), None, shift)

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, self.n_columns

    def after_intercept(self) -> "Matrix":
        """These columns, which have no shift yet, with an intercept before them."""
        return Matrix.with_intercept(self.to_array())

    def gram(self, weights: Array | None = None) -> Array:
        """X'WX."""
        return self.moments(np.empty((self.n_rows, 0)), weights)[0]

    def crossprod(self, values: Array) -> Array:
        """X'v."""
        values = self._per_stored_row(values)
        return self._total(lambda rows, block: (_cross(block, values[rows]),))[0]

    def moments(self, targets: Array, weights: Array | None = None) -> tuple[Array, Array]:
        """X'WX and X'WY, in one pass."""
        check_memory(self.n_columns, self.n_columns, "The Gram matrix")
        mass, targets = self._mass(weights), self._per_stored_row(weighted(targets, weights))
        gram, cross = self._total(
            lambda at, block: _moments(block, targets[at], weights_at(mass, at))
        )
        return gram, cross

    def triangle(self, weights: Array | None = None) -> Array:
        """The R of a QR decomposition, which avoids squaring the condition number."""
        mass = self._mass(weights)
        triangle = np.empty((0, self.n_columns))
        for rows, block in self._blocks(least=4 * self.n_columns):
            block = weighted(block, None if mass is None else np.sqrt(mass[rows]))
            triangle = upper_triangle(np.vstack([triangle, block]))
        return triangle

    def matvec(self, coef: Array) -> Array:
        """Xb, for one coefficient vector or several."""
        used = np.flatnonzero(coef.reshape(len(coef), -1).any(axis=1)) if coef.size else ()
        few = self.n_columns / (2 if hasattr(self.rows, "select") else 8)
        if 0 < len(used) < few:  # as after a Lasso
            return self.select(np.asarray(used)).matvec(coef[used])
        fitted = np.empty((self.n_stored, *coef.shape[1:]), order="F")
        self._each(lambda rows, block: _product(coef.T, block.T, fitted[rows].T))
        return self._per_row(fitted)

    def residuals(self, targets: Array, coef: Array) -> Array:
        """Y - Xb."""
        return self._less(targets, self._stored().matvec(coef))

    def residuals_and_squares(self, targets: Array, coef: Array, transform: Array) -> list[Array]:
        """`residuals` and `row_squares`, for which the rows are then built only once."""
        fitted, squares = self._fitted_and_squares(coef, transform)
        return [self._less(targets, fitted), self._per_row(squares)]

    def _less(self, targets: Array, fitted: Array) -> Array:
        """The targets less the stored rows' `fitted` values, which may be overwritten."""
        left = fitted if self.index is None else np.empty(targets.shape, order="F")

        def subtract(rows: slice) -> None:
            own = fitted[rows] if self.index is None else take_rows(fitted, self.index[rows])
            np.subtract(targets[rows], own, out=left[rows])

        in_blocks(subtract, len(targets))
        return left

    def matvec_by(self, codes: Array, coef: Array) -> Array:
        """Xb, where row i uses the coefficients in column `codes[i]`.

        A third axis of `coef` gives several such products, from one pass over the rows.
        """
        fitted = self._stored().matvec(coef.reshape(len(coef), -1, order="F"))
        fitted = fitted.reshape(self.n_stored, *coef.shape[1:], order="F")
        return fitted[np.arange(self.n_rows) if self.index is None else self.index, codes]

    def times(self, transform: Array) -> "Matrix":
        """XA as a matrix that shares this one's index."""
        return Matrix(_Transformed(self.rows, transform), self.index)

    def row_squares(self, transform: Array | None = None) -> Array:
        """The squared length of each row of X, or of XA."""
        return self._per_row(self._fitted_and_squares(np.empty((self.n_columns, 0)), transform)[1])

    def row_forms(self, form: Array) -> Array:
        """x'Ax for each row x, where A is symmetric."""
        forms = [np.vecdot(block @ form, block) for _, block in self._blocks()]
        return self._per_row(np.concatenate(forms))

    def _fitted_and_squares(self, coef: Array, transform: Array | None) -> tuple[Array, Array]:
        fitted, squares = np.empty((coef.shape[1], self.n_stored)), np.empty(self.n_stored)
        panels = None if transform is None else _panels(transform)

        def fill(rows: slice, block: Array) -> None:
            np.matmul(coef.T, block.T, out=fitted[:, rows])
            pieces: Iterable[Array] = [block.T]
            if panels:
                pieces = (_product(panel, block.T[: panel.shape[1]]) for panel in panels)
            squares[rows] = reduce(operator.iadd, map(_squared_lengths, pieces))

        self._each(fill)
        return fitted.T, squares

    def column_squares(self, weights: Array | None, centre: Array | None = None) -> Array:
        """The weighted sum of squares of each column about `centre`, for each column of weights."""
        mass = self._mass(weights)
        centre = np.zeros(self.n_columns) if centre is None else centre

        def in_block(rows: slice, block: Array) -> tuple[Array]:
            total = np.empty((self.n_columns, *(() if mass is None else mass.shape[1:])))
            width = max(BLOCK_CELLS // 8 // max(len(block), 1), 1)
            for start in range(0, self.n_columns, width):  # a few columns stay in the cache
                some = slice(start, start + width)
                squares = block[:, some] - centre[some]
                squares *= squares
                total[some] = squares.sum(axis=0) if mass is None else np.dot(squares.T, mass[rows])
            return (total,)

        return self._total(in_block)[0]

    def group_sums(self, values: Array | None, codes: Array, count: int) -> Array:
        """X'v within each of `count` groups of rows; without v, the sum of the rows."""
        check_memory(count, self.n_columns, "Clustering")
        if self.index is not None or self.is_lean:
            values = np.ones(self.n_rows) if values is None else values
            return self._premultiplied(_spread_by_group(values[:, None], codes, count))
        if values is None and isinstance(self.rows, np.ndarray):
            return group_sums(self.rows, codes, count)  # whole columns, in threads
        totals = np.zeros((count, self.n_columns))
        for rows, block in self._blocks(least=4 * count):
            own = None if values is None else values[rows]
            totals += group_sums(weighted(block, own), codes[rows], count)
        return totals

    def scaled(self, by: Array | None) -> "Matrix":
        """Each row times a number."""
        return Matrix.of(weighted(self.to_array(), by))

    def group_crossprods(self, values: Array, codes: Array, count: int) -> Array:
        """`group_sums` for several columns of values at once: groups x values x columns."""
        check_memory(count * values.shape[1], self.n_columns, "Clustering")
        totals = self._premultiplied(_spread_by_group(values, codes, count))
        return totals.reshape(count, values.shape[1], self.n_columns)

    def _premultiplied(self, left: csc_array) -> Array:
        if self.index is not None:
            each = left.nnz // max(self.n_rows, 1)  # every row has as many
            stored = self.index if each == 1 else self.index.repeat(each)
            shape = left.shape[0], self.n_stored
            members = coo_array((left.data, (left.indices, stored)), shape=shape)
            return (members @ self.rows[:]).reshape(shape[0], self.n_columns)
        blocks = self._blocks(least=left.shape[0])
        return reduce(operator.iadd, (left[:, rows] @ block for rows, block in blocks))

    def take(self, rows: Array) -> "Matrix":
        """The rows at these positions."""
        if self.index is not None:
            return Matrix(self.rows, self.index[rows], self.shift)
        return Matrix(take_rows(self.to_array(), rows), None, self.shift)

    def every(self, step: int) -> "Matrix":
        """One row in `step`."""
        if self.index is not None:
            return Matrix(self.rows, self.index[::step], self.shift)
        return Matrix(np.asfortranarray(self.rows[::step]), None, self.shift)

    def select(self, columns: Array) -> "Matrix":
        """These columns; with an intercept, it must stay the first."""
        shift = None if self.shift is None else self.shift[columns]
        if hasattr(self.rows, "select"):  # it can build these columns alone
            return Matrix(self.rows.select(columns), self.index, shift)
        stored = np.concatenate([block.T[columns] for _, block in self._blocks()], axis=1).T
        return Matrix(stored, self.index, shift)

    def joined(self, other: "Matrix") -> "Matrix":
        """These columns, then those of `other` less its intercept."""
        if other.is_lean and (self.is_lean or other.n_columns > self.n_columns):
            return other._join(self, other)
        return self._join(self, other)

    @staticmethod
    def _join(first: "Matrix", second: "Matrix") -> "Matrix":
        shift = joined_shift(first, second)
        # Any block may draw on any of an indexed matrix's stored rows, so they are built once.
        parts = [(m.rows if m.index is None else m.rows[:], m.index) for m in (first, second)]
        cells = None
        if first.index is not None and (second.index is not None or second.n_columns <= 2):
            start = 0 if second.shift is None else 1  # the intercept tells no rows apart
            keys = second.to_array().T[start:] if second.index is None else [second.index]
            cells = distinct_rows([first.index, *keys], first.n_rows)
        if cells is None:
            return Matrix(_Joined(parts, first.n_rows, shift is not None), None, shift)
        examples = cells.examples()
        parts = [(rows, examples if index is None else index[examples]) for rows, index in parts]
        return Matrix(_Joined(parts, cells.count, shift is not None), cells.codes, shift)

    def to_array(self) -> Array:
        """Every row, as stored: with the intercept and the shift, if it has them."""
        check_memory(self.n_rows, self.n_columns, "The full design")
        return self._per_row(self.rows[:])

    def unshift(self, coef: Array) -> Array:
        """Coefficients for the columns as the user knows them."""
        if self.shift is None:
            return coef
        coef = coef.copy()
        coef[0] -= self.shift @ coef
        return coef

    def reshift(self, coef: Array) -> Array:
        """The reverse of `unshift`."""
        if self.shift is None:
            return coef
        coef = coef.copy()
        coef[0] += self.shift @ coef
        return coef

    def _stored(self) -> "Matrix":
        return self if self.index is None else Matrix(self.rows)

    def _slices(self, least: int = 0) -> list[slice]:
        size = max(BLOCK_CELLS // max(self.n_columns, 8), BLOCK_ROWS, least)
        if self.n_stored > size:  # an even number of equal blocks keeps two cores equally busy
            size = ceil(self.n_stored / (2 * ceil(self.n_stored / size / 2)))
        return [slice(start, start + size) for start in range(0, max(self.n_stored, 1), size)]

    def _blocks(self, least: int = 0) -> Iterator[tuple[slice, Array]]:
        return ((rows, self.rows[rows]) for rows in self._slices(least))

    def _in_shares(self, job: Callable[[Iterator[tuple[slice, Array]]], Any]) -> list[Any]:
        """`job` on some of the blocks in each thread, which also builds them."""
        work = work_of_products(self.n_stored, self.n_columns)
        return in_shares(lambda own: job((at, self.rows[at]) for at in own), self._slices(), work)

    def _each(self, job: Callable[[slice, Array], object]) -> None:
        self._in_shares(lambda blocks: list(starmap(job, blocks)))

    def _total(self, job: Callable[[slice, Array], tuple[Array, ...]]) -> tuple[Array, ...]:
        """The sums over the blocks of the new arrays that `job` makes."""
        return reduce(_add_to, self._in_shares(lambda own: reduce(_add_to, starmap(job, own))))

    def _mass(self, weights: Array | None) -> Array | None:
        """The total weight that rests on each stored row."""
        if self.index is None:
            return weights
        if weights is None and self._counts is not None:
            return self._counts
        return group_sums(weights, self.index, self.n_stored)

    def _per_stored_row(self, values: Array) -> Array:
        return values if self.index is None else group_sums(values, self.index, self.n_stored)

    def _per_row(self, values: Array) -> Array:
        return values if self.index is None else take_rows(values, self.index)


def joined_shift(first: Matrix, second: Matrix) -> Array | None:
    """None unless both have an intercept, of which they then keep one."""
    if first.shift is None or second.shift is None:
        return None
    return np.r_[first.shift, second.shift[1:]]


def _product(left: Array, right: Array, out: Array | None = None) -> Array:
    if len(right) == 1:  # BLAS is slow at this shape
        return np.multiply.outer(left[..., 0], right[0], out=out)
    return np.matmul(left, right, out=out)


def _squared_lengths(columns: Array) -> Array:
    return columns[0] ** 2 if len(columns) == 1 else np.einsum("ji,ji->i", columns, columns)


def _moments(block: Array, targets: Array, mass: Array | None) -> tuple[Array, Array]:
    """X'WX and X'Y."""
    if block.shape[1] == 1:  # which is symmetric anyhow, and so needs no roots
        return products(weighted(block, mass), block), products(block, targets)
    if mass is None and block.shape[1] ** 2 <= GIL_CELLS and not block.flags.forc:
        block = np.asfortranarray(block)  # once, or np.dot would copy it for each factor
    scaled = block if mass is None else block * np.sqrt(mass)[:, None]
    return products(scaled, scaled), _cross(block, targets)


def _cross(block: Array, values: Array) -> Array:
    """`products` lets other threads run, but would copy a block that is not contiguous."""
    return products(block, values) if block.flags.forc and values.ndim > 1 else block.T @ values


def _spread_by_group(values: Array, codes: Array, count: int) -> csc_array:
    """Each group's dummy times each column of values, as rows."""
    n, k = values.shape
    places = codes if k == 1 else (k * codes.astype(np.intp)[:, None] + np.arange(k)).ravel()
    return csc_array((values.ravel(), places, k * np.arange(n + 1)), shape=(count * k, n))


def _add_to(totals: tuple[Array, ...], more: tuple[Array, ...]) -> tuple[Array, ...]:
    return tuple(map(operator.iadd, totals, more))


def _panels(transform: Array) -> list[Array]:
    """A few columns at a time, as rows, without the zeros that end those of a triangle."""
    panels = np.array_split(transform.T, min(transform.shape[1] // 24 + 1, 8))
    return [each[:, : np.flatnonzero(each.any(axis=0)).max(initial=0) + 1] for each in panels]


def _stacked_triangle(first: Array, second: Array) -> Array:
    return upper_triangle(np.vstack([first, second]))


def _sum_of(method: Callable[..., Any], add: Callable[..., Any] = operator.add) -> Any:
    return lambda self, *args: summed(method, add)(self.parts, *args)


def _rows_of(method: Callable[..., Any]) -> Any:
    return lambda self, *args: by_row(method)(self.parts, *args)


def _matrix_of(method: Callable[..., Any]) -> Any:
    def call(self: "PartitionedMatrix", *args: Any) -> "PartitionedMatrix":
        args = tuple(getattr(arg, "parts", arg) for arg in args)
        return PartitionedMatrix(by_row(method)(self.parts, *args))

    return call


class PartitionedMatrix(Matrix):
    """The matrix of data read in partitions: each operation is `Matrix`'s own, added up.

    `parts` is a `Matrix` in each partition, with that partition's distinct rows and index.
    """

    def __init__(self, parts: Any):
        self.parts, self.shift, self.n_columns = parts, parts.example.shift, parts.example.n_columns
        self.n_rows = self.n_stored = len(parts)

    gram = _sum_of(Matrix.gram)
    crossprod = _sum_of(Matrix.crossprod)
    moments = _sum_of(Matrix.moments)
    column_squares = _sum_of(Matrix.column_squares)
    group_sums = _sum_of(Matrix.group_sums)
    group_crossprods = _sum_of(Matrix.group_crossprods)
    triangle = _sum_of(Matrix.triangle, _stacked_triangle)
    matvec = _rows_of(Matrix.matvec)
    matvec_by = _rows_of(Matrix.matvec_by)
    row_squares = _rows_of(Matrix.row_squares)
    residuals = _rows_of(Matrix.residuals)
    to_array = _rows_of(Matrix.to_array)
    times = _matrix_of(Matrix.times)
    select = _matrix_of(Matrix.select)
    joined = _matrix_of(Matrix.joined)

    def residuals_and_squares(self, targets: Array, coef: Array, transform: Array) -> list[Array]:
        return [self.residuals(targets, coef), self.row_squares(transform)]


@by_row
def _shifted_with_ones(values: Array, shift: Array) -> Array:
    rows = side_by_side(np.ones(len(values)), values)
    rows -= shift
    return rows


def upper_triangle(values: Array) -> Array:
    return np.asarray(np.linalg.qr(values, mode="r"))


@dataclass(frozen=True)
class _Transformed:
    rows: Rows
    transform: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape[0], self.transform.shape[1]

    def __getitem__(self, rows: slice) -> Array:
        if rows == slice(None):  # in blocks, since the source may be far wider than the result
            return Matrix(self.rows).matvec(self.transform)
        return crossprod(self.transform, self.rows[rows].T).T


@dataclass(frozen=True)
class _Joined:
    parts: Sequence[tuple[Rows, Array | None]]
    n_rows: int
    shares_intercept: bool

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, sum(rows.shape[1] for rows, _ in self.parts) - self.shares_intercept

    def __getitem__(self, rows: slice) -> Array:
        left, right = (
            stored[rows] if index is None else take_rows(stored[:], index[rows])
            for stored, index in self.parts
        )
        return side_by_side(left, right[:, int(self.shares_intercept) :])
