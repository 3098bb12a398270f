"""Each cluster's sums of products for large fixed effects, whose dummies are never written out.

The largest effect has a few orthonormal columns for each level: an intercept, and any slopes. A
cluster's share of a level is then a small matrix, and along that matrix's own axes the columns
behave as a plain category's do. The other effects' columns come from tables of weights.
"""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations_with_replacement, islice
from math import prod

import numpy as np
from scipy import sparse

from .category import Category, in_order, layers
from .leave_out import LEVERAGE_OF_ONE, alike, turned
from .leave_out_levels import ByLevels
from .matrix import Matrix
from .partitioned import summed
from .rows import Array, Groups, group_sums, weighted
from .threads import in_threads, work_of_products

LOT = 32  # directions at a time, since every cell holds a number for each
AT_ONCE = 4  # batches, which threads share
SINGULAR = 1e-9  # an eigenvalue of the columns' Gram matrix, below which it counts as zero


@dataclass(frozen=True, eq=False)
class LevelTables:
    """Q starts with the `swept` columns, level by level, and then what they leave of `others`."""

    swept: Sequence[Category]
    others: Sequence[Category]
    root: Array  # makes what is left of the others orthonormal
    means: Array  # the coordinates of the others times `root`: levels x swept x columns

    @classmethod
    def of(
        cls, swept: Sequence[Category], rest: Sequence[Groups], weights: Array | None
    ) -> "LevelTables":
        others, count = (
            [each for effect in rest for each in layers(effect, weights)],
            swept[0].count,
        )
        if not others:
            return cls(swept, others, np.empty((0, 0)), np.empty((count, len(swept), 0)))
        means = _links(swept, swept[0].codes, count, others, weights).toarray()
        spectrum, vectors = np.linalg.eigh(_grams(others, 0, 1, weights)[0] - means.T @ means)
        kept = spectrum > SINGULAR
        root = vectors[:, kept] / np.sqrt(spectrum[kept])
        return cls(swept, others, root, (means @ root).reshape(count, len(swept), -1))

    @property
    def count(self) -> int:
        """Of the swept columns."""
        return self.swept[0].count * len(self.swept)

    def batches(
        self,
        codes: Array,
        parts: Sequence[Matrix],
        root: Array,
        weights: Array | None,
        grams: Array,
        rank: int,
        power: float,
    ) -> Iterator[tuple[Array, ByLevels]]:
        """Clusters with about as many cells, some at a time. Later codes are never left out.

        The others, the rest of Q and the outcomes are the others and the `parts` times `root`.
        `grams` has the parts' own Gram matrix in each cluster.
        """
        (n_levels, depth, width), count = self.means.shape, len(grams)
        cells, keys = in_order(codes * n_levels + self.swept[0].codes)
        sizes = np.diff(np.searchsorted(keys, n_levels * np.arange(count + 1)))
        n_cells, of_parts = len(keys) + 1, root[len(self.root) :, width:]  # padding gets the last
        sums = [_sums(each, cells, n_cells, parts, weights) for each in self.swept]
        blocks = np.empty((n_cells, depth, depth))
        for i, j in combinations_with_replacement(range(depth), 2):
            products = weighted(self.swept[i].values * self.swept[j].values, weights)
            blocks[:, i, j] = blocks[:, j, i] = group_sums(products, cells, n_cells)
        if self.others:
            links = _links(self.swept, cells, n_cells, self.others, weights)
            grams = self._bordered(grams, codes, parts, weights)

        def prepared(lot: tuple[Array, Array, Array]) -> tuple[Array, ByLevels]:
            clusters, at, real = lot
            levels, at = keys[at] % n_levels, np.where(real, at, len(keys))
            own, gram = np.empty((*at.shape, depth, root.shape[1])), turned(grams[clusters], root)
            flat, shares, axes = own.reshape(len(at), -1, root.shape[1]), blocks[at], None
            for j, each in enumerate(sums):
                np.matmul(each.take(at, axis=0), of_parts, out=own[:, :, j, width:])
            if width:  # the other effects' columns lose what the swept ones explain of them
                means = self.means.take(levels, axis=0)
                table = (links[_by_layer(at, depth).ravel()] @ self.root).reshape(means.shape)
                flat_means = means.reshape(len(at), -1, width)
                gram[:, :width, :width] -= table.reshape(flat_means.shape).mT @ flat_means
                np.subtract(
                    table, shares * means if depth == 1 else shares @ means, own[..., :width]
                )
                gram[:, :width] -= flat_means.mT @ flat
                gram[:, width:, :width] = gram[:, :width, width:].mT
            if depth > 1:
                shares, axes = np.linalg.eigh(shares)
                flat = (axes.mT @ own).reshape(flat.shape)
            # A share of zero marks the padding.
            shares = np.maximum(shares.reshape(len(at), -1), 1e-300) * real.repeat(depth, axis=1)
            pieces = _by_layer(levels, depth), shares, flat, gram
            return clusters, ByLevels(*pieces, self.count, rank, power, axes)

        lots = alike(sizes, len(root), depth * max(len(root), LOT))
        while some := list(islice(lots, AT_ONCE)):
            yield from in_threads(prepared, some, work_of_products(len(keys), len(root)))

    def _bordered(
        self, grams: Array, codes: Array, parts: Sequence[Matrix], weights: Array | None
    ) -> Array:
        """The parts' Gram matrices, with the other effects' columns put first."""
        count = len(grams)
        border = sums_by_level(self.others, codes, count + 1, parts, weights)[:count]
        own = _grams(self.others, codes, count + 1, weights)[:count]
        return np.block([[own, border], [border.mT, grams]])


def concentration(effect: Groups, clusters: Groups, weights: Array | None) -> tuple[Array, Array]:
    """Each row's cell, and the share of each cell's level that leaves with its cluster.

    Slopes add their shares. A level inside one cluster counts as zero: no other row misses it.
    """
    cells, keys = in_order(clusters.codes * effect.count + effect.codes)
    shares = [
        group_sums(weighted(each.values**2, weights), cells, len(keys))
        for each in layers(effect, weights)
    ]
    return cells, np.where(shares[0] < LEVERAGE_OF_ONE, np.sum(shares, axis=0), 0)


def sums_by_level(
    columns: Sequence[Category],
    codes: Array,
    count: int,
    parts: Sequence[Matrix],
    weights: Array | None,
) -> Array:
    """Within each group, these categories' products with the parts: groups x levels x columns."""
    found = []
    for each in columns:
        sums = _sums(each, codes * each.count + each.codes, count * each.count, parts, weights)
        found.append(sums.reshape(count, each.count, -1))
    return np.concatenate(found, axis=1)


def _sums(
    category: Category, cells: Array, count: int, parts: Sequence[Matrix], weights: Array | None
) -> Array:
    """In cells that each lie in one level: its products with the parts."""
    own = weighted(category.values, weights)
    return np.hstack([part.group_sums(own, cells, count) for part in parts])


def _links(
    swept: Sequence[Category],
    cells: Array,
    count: int,
    others: Sequence[Category],
    weights: Array | None,
) -> sparse.csr_array:
    """In such cells: each swept column's products with the others, a row for each."""
    tables, depth = [], len(swept)
    for other in others:
        own, shape = weighted(other.values, weights), (count * depth, other.count)
        each = (
            _table(own * layer.values, cells * depth + j, other.codes, shape)
            for j, layer in enumerate(swept)
        )
        tables.append(reduce(operator.add, each))
    return sparse.hstack(tables, format="csr")


@summed
def _table(values: Array, rows: Array, columns: Array, shape: tuple[int, int]) -> sparse.csr_array:
    """The values summed in their places, by way of a sort only if there is no quicker way."""
    if prod(shape) <= len(rows):
        return sparse.csr_array(
            np.bincount(rows * shape[1] + columns, values, prod(shape)).reshape(shape)
        )
    only = np.zeros(shape[0], dtype=np.min_scalar_type(shape[1]))
    only[rows] = columns
    if (only.take(rows) == columns).all():  # as for an effect of the clusters themselves
        totals = np.bincount(rows, values, shape[0])
        return sparse.csr_array((totals, only, np.arange(shape[0] + 1)), shape)
    return sparse.csr_array((values, (rows, columns)), shape)


def _by_layer(positions: Array, depth: int) -> Array:
    """From the positions of cells or levels to those of their columns."""
    return (positions[:, :, None] * depth + np.arange(depth)).reshape(len(positions), -1)


def _grams(
    columns: Sequence[Category], codes: Array | int, count: int, weights: Array | None
) -> Array:
    """Within each group, these categories' products with one another."""
    edges = np.cumsum([0, *(each.count for each in columns)])
    grams = np.zeros((count, edges[-1], edges[-1]))
    for i, j in combinations_with_replacement(range(len(columns)), 2):
        first, second, shape = columns[i], columns[j], (count, columns[i].count, columns[j].count)
        places = (first.codes + codes * first.count) * second.count + second.codes
        products = weighted(first.values * second.values, weights)
        table = group_sums(products, places, prod(shape)).reshape(shape)
        rows, across = slice(*edges[i : i + 2]), slice(*edges[j : j + 2])
        grams[:, rows, across], grams[:, across, rows] = table, table.mT
    return grams
