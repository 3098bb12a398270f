"""The Gram matrix of each of many groups of rows, in one pass."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import ceil

import numpy as np

from .matrix import Matrix
from .partitioned import summed
from .rows import NARROW, Array, Groups, group_sums, side_by_side, weighted
from .threads import in_threads

SHARES = 2  # of the blocks, each for a thread; a fixed number keeps the sums the same everywhere
BLOCK_CELLS = 2**21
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
    totals = np.hstack([_sums(part, weights, cells) for part in rest])
    means = Matrix(totals / mass[:, None])
    grams = _row_by_row([first.take(examples), means], mass, codes[examples], count)
    if not rest_is_known:
        grams[:, first.n_columns :, first.n_columns :] = _row_by_row(rest, weights, codes, count)
    return grams


def _sums(part: Matrix, weights: Array | None, cells: Groups) -> Array:
    if weights is None and part.index is None and isinstance(part.rows, np.ndarray):
        return group_sums(part.rows, cells.codes, cells.count)  # whole columns, in threads
    return part.group_sums(weights, cells.codes, cells.count)


def _row_by_row(parts: Sequence[Matrix], weights: Array | None, codes: Array, count: int) -> Array:
    width = sum(part.n_columns for part in parts)
    if width <= NARROW:
        grams = np.zeros((count, width, width))
        columns = side_by_side(*(part.to_array() for part in parts)).T
        for i, j in zip(*np.triu_indices(width), strict=True):
            products = weighted(columns[i] * columns[j], weights)
            grams[:, i, j] = grams[:, j, i] = np.bincount(codes, products, count + 1)[:count]
        return grams

    in_runs = np.count_nonzero(codes[1:] != codes[:-1]) <= 2 * count  # as in a sorted panel
    most = max(BLOCK_CELLS // width, 1 if in_runs else ROWS_PER_GROUP * count)
    size = ceil(len(codes) / (SHARES * ceil(len(codes) / most / SHARES)))

    def add_blocks(starts: Array) -> Array:
        totals, room = np.zeros((count + 1, width, width)), np.empty((width, size))
        for start in starts.tolist():
            rows = slice(start, start + size)
            order, groups, sizes = _runs(codes[rows]) if in_runs else _by_size(codes[rows], count)
            if not len(groups):
                continue
            block = room[:, : sizes.sum()]
            _fill(block, parts, weights, rows, order)
            for group, product in zip(groups.tolist(), _products(block, sizes), strict=True):
                totals[group] += product
        return totals[:count]

    shares = np.array_split(np.arange(0, len(codes), size), SHARES)
    return sum(in_threads(add_blocks, shares, len(codes)), start=np.zeros(1))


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


def _products(block: Array, sizes: Array) -> Array:
    """The Gram matrix of each run of the block's columns, with neighbours of one size at once.

    Few calls matter most in threads, which would otherwise queue for the interpreter.
    """
    products, start = np.empty((len(sizes), len(block), len(block))), 0
    edges = np.flatnonzero(np.diff(sizes, prepend=0, append=0))
    for first, last in pairwise(edges.tolist()):
        end = start + (last - first) * int(sizes[first])
        runs = block[:, start:end].reshape(len(block), last - first, -1).swapaxes(0, 1)
        np.matmul(runs, runs.mT, out=products[first:last])
        start = end
    return products


def _fill(
    block: Array, parts: Sequence[Matrix], weights: Array | None, rows: slice, order: Array | None
) -> None:
    """Write each column of these rows, in this order and times the root of their weights."""
    root = None if weights is None else np.sqrt(weights[rows])
    columns = (column for part in parts for column in _columns(part, rows))
    for out, column in zip(block, columns, strict=True):
        if order is None:
            out[:] = weighted(column, root)
        else:
            weighted(column, root).take(order, out=out, mode="wrap")  # "raise" would copy `out`


def _columns(part: Matrix, rows: slice) -> Iterator[Array]:
    """One at a time and freshly written, since jumping about is only cheap inside the cache."""
    if part.index is not None:
        return (column.take(part.index[rows]) for column in part.rows[:].T)
    if hasattr(part.rows, "select"):
        return (part.rows.select([j])[rows][:, 0] for j in range(part.n_columns))
    return (column.copy() for column in part.rows[rows].T)
