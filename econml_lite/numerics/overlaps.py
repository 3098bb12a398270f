"""How the levels of fixed effects overlap: the weight of the rows in each pair of them."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate, combinations, pairwise, starmap
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .partitioned import summed
from .rows import Array, Groups, group_sums, row_blocks
from .threads import in_threads, shares

SINGULAR = 1e-11  # an eigenvalue or pivot of the scaled Gram matrix, below which it counts as zero
MAX_DENSE_CELLS = 2**26
LINKS_PER_LEVEL = 200  # below which more than two threads cost more than they save


def cell_mass(units: Groups, periods: Groups, weights: Array | None) -> Array:
    """The weight of the rows in each unit (row) and period (column)."""
    # Counts in the smallest type that holds them stay in the cache, which is three times as fast.
    kind = np.min_scalar_type(units.sizes.max()) if weights is None else np.dtype(float)
    return _dense_table(units.codes, periods.codes, (units.count, periods.count), weights, kind)


@summed
def _dense_table(
    first: Array, second: Array, shape: tuple[int, int], weights: Array | None, kind: np.dtype
) -> Array:
    mass = np.zeros(shape[0] * shape[1], kind)
    for rows in row_blocks(len(first)):
        cells = second[rows] * shape[0] + first[rows]
        np.add.at(mass, cells, kind.type(1) if weights is None else weights[rows])
    return mass.reshape(-1, shape[0]).T


class SweptGram:
    """The Gram matrix of the other effects' dummies, once the units' are swept out of them.

    It would be dense, so it is kept as the tables of how the levels overlap.
    """

    def __init__(self, effects: Sequence[Groups], weights: Array | None):
        (units, *others), self.n_rows = effects, len(effects[0].codes)
        tables = in_threads(partial(_overlap, weights), list(combinations(effects, 2)), self.n_rows)
        with_units, among_others = tables[: len(others)], tables[len(others) :]
        links = with_units[0] if len(others) == 1 else sparse.hstack(with_units, format="csr")
        self.unit_mass = units.mass(weights)[:, None]
        self.mass = np.hstack([groups.mass(weights) for groups in others])
        self.runs = in_threads(partial(self._run, links), self._runs_of_units(links), self.n_rows)
        places = starmap(slice, pairwise([0, *accumulate(groups.count for groups in others)]))
        self.blocks = []  # off the diagonal: rows, columns and entries
        for (first, second), table in zip(combinations(places, 2), among_others, strict=True):
            table = table.astype(float, copy=False)
            self.blocks += [(first, second, table), (second, first, table.T)]
        self.n_entries = links.nnz + len(self.mass) + sum(2 * each.nnz for each in among_others)

    def _runs_of_units(self, links: sparse.csr_array) -> list[slice]:
        """Each run makes its own sums for every level, so many levels call for few runs."""
        runs = shares(links.shape[0], self.n_rows)
        if len(runs) == 1 or links.nnz > LINKS_PER_LEVEL * links.shape[1]:
            return runs
        middle = int(links.indptr.searchsorted(links.nnz // 2))
        return [slice(0, middle), slice(middle, links.shape[0])]

    def _run(self, links: sparse.csr_array, units: slice) -> "_Run":
        starts = links.indptr[units.start : units.stop + 1]  # quicker than slicing the table
        entries, shape = slice(starts[0], starts[-1]), (len(starts) - 1, links.shape[1])
        root = np.sqrt(self.unit_mass[units])
        scaled = links.data[entries] / np.repeat(root, np.diff(starts))
        table = sparse.csr_array((scaled, links.indices[entries], starts - starts[0]), shape)
        return _Run(units, root, table, table.T)

    def _total(self, part: Callable[["_Run"], Array]) -> Array:
        return reduce(operator.iadd, in_threads(part, self.runs, self.n_rows))

    def diagonal(self) -> Array:
        """Infinite for a level that the units explain, which then keeps an effect of zero."""
        n = len(self.mass)
        left = self.mass - self._total(
            lambda run: np.bincount(run.links.indices, run.links.data**2, n)
        )
        return np.where(left > SINGULAR * self.mass, left, np.inf)

    def times(self, coef: Array) -> Array:
        found = self.mass[:, None] * coef
        found -= self._total(lambda run: run.back @ (run.links @ coef))
        parts = in_threads(lambda block: block[2] @ coef[block[1]], self.blocks, self.n_rows)
        for (rows, *_), part in zip(self.blocks, parts, strict=True):
            found[rows] += part
        return found

    def through_units(self, unit_sums: Array) -> Array:
        """Each level's sum of its rows' unit means."""
        return self._total(lambda run: run.back @ (unit_sums[run.units] / run.root))

    def unit_means(self, coef: Array) -> Array:
        """Each unit's mean of its rows' levels."""
        means = in_threads(lambda run: run.links @ coef / run.root, self.runs, self.n_rows)
        return np.vstack(means)


class _Run(NamedTuple):
    units: slice
    root: Array  # of each one's weight
    links: sparse.csr_array  # its weight in each level of the other effects, over that root
    back: sparse.csc_array  # transposed


def _overlap(weights: Array | None, pair: tuple[Groups, Groups]) -> sparse.csr_array:
    """The weight of the rows in each level of one effect and each level of another."""
    first, second = pair
    if first.count * second.count < min(len(first.codes) / 4, MAX_DENSE_CELLS):
        return sparse.csr_array(cell_mass(first, second, weights), dtype=float)
    return _sparse_table(first.codes, second.codes, (first.count, second.count), weights)


@summed
def _sparse_table(
    first: Array, second: Array, shape: tuple[int, int], weights: Array | None
) -> sparse.csr_array:
    """Rows in the same cell stay apart if that is rare, since adding them up takes a sort."""
    # One sort of short integers brings a level's rows together, and carries their other half along.
    carried = second if weights is None else np.arange(len(first))
    bits = (shape[1] if weights is None else len(first)).bit_length()
    kind = np.uint32 if shape[0] << bits < 2**32 else np.uint64
    keys = np.left_shift(first, bits, dtype=kind, casting="unsafe")
    np.bitwise_or(keys, carried, out=keys, dtype=kind, casting="unsafe")
    keys.sort()
    starts = np.r_[0, group_sums(None, first, shape[0]).cumsum()].astype(np.int32)
    carried = np.bitwise_and(keys, 2**bits - 1, out=keys).astype(np.int32)
    if weights is None:
        table = sparse.csr_array((np.ones(len(first), np.int32), carried, starts), shape)
    else:
        columns = second.astype(np.int32).take(carried)
        table = sparse.csr_array((weights.take(carried), columns, starts), shape)
    sample = table[::100]
    apart = sample.nnz
    sample.sum_duplicates()
    if sample.nnz <= 0.95 * apart:
        table.sum_duplicates()
    return table
