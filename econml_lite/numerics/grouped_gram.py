"""The Gram matrix of each of many groups of rows, in one pass."""

import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import pairwise
from math import ceil

import numpy as np
from scipy.sparse import csr_array

from .category import in_order
from .combined import Combined, are_lean, together
from .leave_out import alike
from .matrix import Matrix, check_memory
from .partitioned import summed
from .rows import (
    CACHED_CELLS,
    NARROW,
    Array,
    Groups,
    each_group,
    side_by_side,
    take_rows,
    weighted,
    weights_at,
)
from .sparse_matrix import SparseMatrix, scale_rows
from .threads import LONG, in_threads, work_of_products

SHARES = 2  # of the blocks, each for a thread; a fixed number keeps the sums the same everywhere
BLOCK_CELLS = 2**21
SORTED_ROWS = 40_000  # at a time; longer blocks leave the cache, and need fresh memory
ROWS_PER_GROUP = 250  # in a block, so that the loop over groups costs little beside the products


def grouped_gram(
    parts: Sequence[Matrix],
    weights: Array | None,
    codes: Array,
    count: int,
    known: Array | None = None,
) -> Array:
    """X'WX within each group, where X is `parts` side by side. Codes of `count` are left out.

    `known` has the result for all the parts, or for all but a first one that repeats its rows.
    """
    if known is not None and known.shape[1] == sum(part.n_columns for part in parts):
        return known
    pieces = (getattr(part, "parts", part) for part in parts)
    grams = _in_memory(weights, codes, count, known is not None, *pieces)
    if known is not None:
        grams[:, parts[0].n_columns :, parts[0].n_columns :] = known
    return grams


def moments_by(
    matrix: Matrix, codes: Array, count: int, targets: Array, weights: Array | None = None
) -> tuple[Array, Array]:
    """X'WX and X'WY in each of a few groups of rows, such as folds. Later codes are left out."""
    check_memory(count * matrix.n_columns, matrix.n_columns, "Cross-fitting")
    return _moments_by(getattr(matrix, "parts", matrix), codes, count, targets, weights)


@summed
def _moments_by(
    matrix: Matrix, codes: Array, count: int, targets: Array, weights: Array | None
) -> tuple[Array, Array]:
    k = matrix.n_columns
    if matrix.index is None and not isinstance(matrix, SparseMatrix):
        grams = _row_by_row([matrix, Matrix(targets)], weights, np.minimum(codes, count), count)
        return grams[:, :k, :k], grams[:, :k, k:]
    # Taking a group's rows then copies little, and keeps them distinct or sparse.
    grams, crosses = np.empty((count, k, k)), np.empty((count, k, targets.shape[1]))
    for group, rows in enumerate(each_group(codes, count)):
        own = take_rows(targets, rows), weights_at(weights, rows)
        grams[group], crosses[group] = matrix.take(rows).moments(*own)
    return grams, crosses


@summed
def _in_memory(
    weights: Array | None, codes: Array, count: int, rest_is_known: bool, *parts: Matrix
) -> Array:
    first, *rest = parts
    if first.index is None or (first.n_columns <= NARROW and not rest_is_known):
        return _row_by_row(parts, weights, codes, count)
    # Rows that agree in their group and in the first part count as one, with their total weight.
    cells = Groups(first.index, first.n_stored)
    if not (cells.sizes.all() and cells.hold_constant(codes)):
        cells = Groups.of(codes * first.n_stored + first.index)
    examples, mass = cells.examples(), cells.mass(weights)
    totals = np.hstack([part.group_sums(weights, cells.codes, cells.count) for part in rest])
    means = Matrix(totals / mass[:, None])
    grams = _row_by_row([first.take(examples), means], mass, codes[examples], count)
    if not rest_is_known:
        grams[:, first.n_columns :, first.n_columns :] = _row_by_row(rest, weights, codes, count)
    return grams


def _row_by_row(parts: Sequence[Matrix], weights: Array | None, codes: Array, count: int) -> Array:
    width = sum(part.n_columns for part in parts)
    if width <= NARROW or not len(codes):
        grams = np.zeros((count, width, width))
        columns = side_by_side(*(part.to_array() for part in parts)).T
        for i, j in zip(*np.triu_indices(width), strict=True):
            products = weighted(columns[i] * columns[j], weights)
            grams[:, i, j] = grams[:, j, i] = np.bincount(codes, products, count + 1)[:count]
        return grams

    if are_lean(parts) and 0 < count * width <= len(codes):
        grams = np.empty((count, width, width))
        for groups, left, right in _factors(together(parts), weights, codes, count):
            grams[groups] = left.mT @ right
        return grams

    in_runs = _one_run_each(codes, count)  # as in a sorted panel
    most = max(BLOCK_CELLS // width, 1)
    if not in_runs:
        most = max(min(most, SORTED_ROWS), ROWS_PER_GROUP * count)
    work = work_of_products(len(codes), width)
    n_shares = SHARES if work >= LONG else 1
    size = ceil(len(codes) / (n_shares * ceil(len(codes) / most / n_shares)))

    def add_blocks(starts: Array) -> Array:
        totals, room = np.zeros((count + 1, width, width)), np.empty(width * size)
        for start in starts.tolist():
            rows = slice(start, start + size)
            order, groups, sizes = _runs(codes[rows]) if in_runs else _by_size(codes[rows], count)
            if not len(groups):
                continue
            block = room[: width * sizes.sum()].reshape(width, -1)
            _fill(block, parts, weights, rows, order)
            for runs, products in _products(block, sizes):
                totals[groups[runs]] += products
        return totals[:count]

    shares = np.array_split(np.arange(0, len(codes), size), n_shares)
    return reduce(operator.iadd, in_threads(add_blocks, shares, work))


def grouped_squares(matrix: Combined, weights: Array | None, groups: Groups) -> Array:
    """The diagonal of each group's Gram matrix."""
    squares = np.empty((groups.count, matrix.n_columns))
    for some, left, right in _factors(matrix, weights, groups.codes, groups.count):
        squares[some] = np.einsum("gij,gij->gj", left, right)
    return squares


def _factors(
    matrix: Combined, weights: Array | None, codes: Array, count: int
) -> Iterator[tuple[Array, Array, Array]]:
    """Some groups at a time, with two arrays A and B such that each one's Gram matrix is A'B.

    They have a row for each of the source's dense columns, and for the sparse ones in the group.
    """
    dense, thin, (of_dense, of_thin) = matrix.source.dense, matrix.source.thin, matrix.split_mix
    # Each group starts with an empty cell, which also serves as its padding.
    width, n_dense = thin.shape[1] + 1, dense.shape[1]
    starts = width * np.arange(count + 1)
    entries = codes.astype(np.intp).repeat(np.diff(thin.indptr)) * width + thin.indices + 1
    cells, keys = in_order(np.r_[entries, starts])
    apart = csr_array((thin.data, cells[: len(entries)], thin.indptr), (len(codes), len(keys)))
    apart = scale_rows(apart, weights).T.tocsr()
    with_thin, with_dense = apart @ thin, apart @ dense
    own = (
        _row_by_row([Matrix(dense)], weights, codes, count) if n_dense else np.empty((count, 0, 0))
    )
    by_column = np.insert(of_thin, 0, 0, axis=0)
    for groups, at, _ in alike(np.diff(np.searchsorted(keys, starts)), n_dense, matrix.n_columns):
        left, right = np.empty((2, len(groups), n_dense + at.shape[1], matrix.n_columns))
        left[:, :n_dense], left[:, n_dense:] = of_dense, by_column[keys[at] % width]
        mixed = with_dense[at]
        np.matmul(np.concatenate([own[groups], mixed.mT], axis=2), left, out=right[:, :n_dense])
        np.matmul(mixed, of_dense, out=right[:, n_dense:])
        right[:, n_dense:] += (with_thin[at.ravel()] @ of_thin).reshape(*at.shape, -1)
        yield groups, left, right


def _one_run_each(codes: Array, count: int) -> bool:
    """Whether each group's rows are neighbours. Those that are left out may lie anywhere."""
    changes = codes[1:] != codes[:-1]
    if np.count_nonzero(changes) > 2 * count:
        return False
    return bool(np.bincount(np.r_[codes[0], codes[1:][changes]])[:count].max(initial=0) <= 1)


def _runs(codes: Array) -> tuple[None, Array, Array]:
    """The rows stay in order. Each run of them has a group and a size."""
    edges = np.flatnonzero(np.r_[True, codes[1:] != codes[:-1], True])
    return None, codes[edges[:-1]], np.diff(edges)


def _by_size(codes: Array, count: int) -> tuple[Array, Array, Array]:
    """An order of the rows that makes each group a run, and the runs of one size neighbours."""
    sizes = np.bincount(codes, minlength=count)[:count]
    groups = np.argsort(sizes)
    rank = np.full(count + 1, count, np.min_scalar_type(count))  # short integers sort in one pass
    rank[groups] = np.arange(count)
    order, groups = np.argsort(rank.take(codes), kind="stable"), groups[sizes[groups] > 0]
    return order[: sizes.sum()], groups, sizes[groups]


def _products(block: Array, sizes: Array) -> Iterator[tuple[slice, Array]]:
    """The Gram matrix of each run of the block's columns, with neighbours of one size at once.

    Few calls matter most in threads, which would otherwise queue for the interpreter.
    """
    start = 0
    edges = np.flatnonzero(np.diff(sizes, prepend=0, append=0))
    for first, last in pairwise(edges.tolist()):
        end = start + (last - first) * int(sizes[first])
        runs = block[:, start:end].reshape(len(block), last - first, -1).swapaxes(0, 1)
        yield slice(first, last), runs @ runs.mT
        start = end


def _fill(
    block: Array, parts: Sequence[Matrix], weights: Array | None, rows: slice, order: Array | None
) -> None:
    """Write each column of these rows, in this order and times the root of their weights."""
    root, start = None if weights is None else np.sqrt(weights[rows]), 0
    at_once = max(CACHED_CELLS // block.shape[1], 1)
    for columns in (each for part in parts for each in _columns(part, rows, at_once)):
        out, start = block[start : start + len(columns)], start + len(columns)
        scaled = columns if root is None else columns * root
        if order is None:
            out[:] = scaled
        else:
            scaled.take(order, axis=1, out=out, mode="wrap")  # "raise" would copy `out`


def _columns(part: Matrix, rows: slice, at_once: int) -> Iterator[Array]:
    """A few at a time and freshly written, since jumping about is only cheap inside the cache."""
    runs = [slice(start, start + at_once) for start in range(0, part.n_columns, at_once)]
    if part.index is not None:
        stored = part.rows[:].T
        return (stored[run].take(part.index[rows], axis=1) for run in runs)
    if hasattr(part.rows, "select"):
        return (part.rows.select(range(part.n_columns)[run])[rows].T for run in runs)
    block = part.rows[rows].T
    return (block[run].copy() for run in runs)
