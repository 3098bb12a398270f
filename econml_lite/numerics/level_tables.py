"""Each cluster's sums of products for large fixed effects, whose dummies are never written out.

The largest effect has a few orthonormal columns for each level: an intercept, and any slopes. A
cluster's share of a level is then a small matrix, and along that matrix's own axes the columns
behave as a plain category's do. The other effects' columns come from tables of weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise

import numpy as np

from .category import Category, in_order, layers
from .leave_out import LEVERAGE_OF_ONE, Cells
from .matrix import Matrix
from .rows import Array, Groups, group_sums, weighted

SINGULAR = 1e-9  # an eigenvalue of the columns' Gram matrix, below which it counts as zero


@dataclass(frozen=True, eq=False)
class LevelTables:
    """Q starts with the `swept` columns, level by level, and then what they leave of `others`."""

    swept: Sequence[Category]
    others: Sequence[Category]
    means: Array  # the others' coordinates: levels x swept x their columns
    root: Array  # makes what is left of the others orthonormal

    @classmethod
    def of(
        cls, swept: Sequence[Category], rest: Sequence[Groups], weights: Array | None
    ) -> "LevelTables":
        others = [each for effect in rest for each in layers(effect, weights)]
        means = _sums(swept, swept[0].codes, swept[0].count, others, [], weights)
        flat = means.reshape(len(means) * len(swept), -1)
        gram = _grams(others, 0, 1, weights)[0] - flat.T @ flat
        spectrum, vectors = np.linalg.eigh(gram)
        kept = spectrum > SINGULAR
        return cls(swept, others, means, vectors[:, kept] / np.sqrt(spectrum[kept]))

    @property
    def count(self) -> int:
        """Of the swept columns."""
        return self.swept[0].count * len(self.swept)

    def in_groups(
        self, codes: Array, count: int, parts: Sequence[Matrix], weights: Array | None, grams: Array
    ) -> tuple[Cells, Array, Array, Array]:
        """Each cell's products and shares along its axes, those axes, and each group's Gram matrix.

        The products are with the other effects and then the `parts`, whose own `grams` are given.
        Codes of `count` are left out.
        """
        n_levels, depth, width = self.means.shape
        cells, keys = in_order(codes * n_levels + self.swept[0].codes)
        groups, levels = np.divmod(keys[keys < count * n_levels], n_levels)
        sizes, end = np.bincount(groups, minlength=count), len(groups)
        sums = _sums(self.swept, cells, len(keys), self.others, parts, weights)[:end]
        blocks = np.empty((end, depth, depth))
        for i, j in combinations_with_replacement(range(depth), 2):
            products = weighted(self.swept[i].values * self.swept[j].values, weights)
            blocks[:, i, j] = blocks[:, j, i] = group_sums(products, cells, len(keys))[:end]

        if self.others:
            grams = self._bordered(grams, codes, parts, weights)
            for gram, (first, last) in zip(grams, pairwise([0, *np.cumsum(sizes)]), strict=True):
                # The other effects' columns lose what the swept ones explain of them.
                own, means = sums[first:last], self.means[levels[first:last]]
                flat = means.reshape(-1, width)
                gram[:, :width] -= own.reshape(-1, len(gram)).T @ flat
                own[:, :, :width] -= blocks[first:last] @ means
                gram[:width] -= flat.T @ own.reshape(-1, len(gram))
        if depth == 1:
            shares, axes = blocks[:, 0], np.ones_like(blocks)
        else:
            shares, axes = np.linalg.eigh(blocks)
            sums = axes.mT @ sums
        columns = (levels[:, None] * depth + np.arange(depth)).ravel()
        found = Cells(sizes * depth, columns, sums.reshape(end * depth, -1), self.count)
        # A share of zero would mark an axis as padding.
        return found, np.maximum(shares.ravel(), 1e-300), axes, grams

    def _bordered(
        self, grams: Array, codes: Array, parts: Sequence[Matrix], weights: Array | None
    ) -> Array:
        """The parts' Gram matrices, with the other effects' columns put first."""
        count, cross = len(grams), []
        for each in self.others:
            cells, n_cells = codes * each.count + each.codes, (count + 1) * each.count
            sums = _sums([each], cells, n_cells, [], parts, weights)
            cross.append(sums.reshape(count + 1, each.count, -1)[:count])
        border, own = np.hstack(cross), _grams(self.others, codes, count + 1, weights)[:count]
        return np.block([[own, border], [border.mT, grams]])


def concentration(
    effect: Groups, clusters: Groups, weights: Array | None, importance: Array
) -> tuple[float, int]:
    """The mean share of a row's level that leaves with its cluster, and the number of cells.

    Slopes add their shares. A level inside one cluster counts as zero: no other row misses it.
    """
    cells, keys = in_order(clusters.codes * effect.count + effect.codes)
    shares = [
        group_sums(weighted(each.values**2, weights), cells, len(keys))
        for each in layers(effect, weights)
    ]
    shared = np.where(shares[0] < LEVERAGE_OF_ONE, np.sum(shares, axis=0), 0)
    mass = group_sums(importance, cells, len(keys))
    return float(shared @ mass / mass.sum()), len(keys)


def _sums(
    swept: Sequence[Category],
    cells: Array,
    count: int,
    others: Sequence[Category],
    parts: Sequence[Matrix],
    weights: Array | None,
) -> Array:
    """In cells that each lie in one level: its columns' products with the others and the parts."""
    found = []
    for layer in swept:
        own = weighted(layer.values, weights)
        tables = [_table(own, cells, count, each) for each in others]
        tables += [part.group_sums(own, cells, count) for part in parts]
        found.append(np.hstack([np.zeros((count, 0)), *tables]))
    return np.stack(found, axis=1)


def _grams(
    columns: Sequence[Category], codes: Array | int, count: int, weights: Array | None
) -> Array:
    """Within each group, these categories' products with one another."""
    edges = np.cumsum([0, *(each.count for each in columns)])
    grams = np.zeros((count, edges[-1], edges[-1]))
    for i, j in combinations_with_replacement(range(len(columns)), 2):
        first, rows, across = columns[i], slice(*edges[i : i + 2]), slice(*edges[j : j + 2])
        cells, own = first.codes + codes * first.count, weighted(first.values, weights)
        table = _table(own, cells, count * first.count, columns[j]).reshape(count, first.count, -1)
        grams[:, rows, across], grams[:, across, rows] = table, table.mT
    return grams


def _table(values: Array, cells: Array, count: int, category: Category) -> Array:
    """Within each cell, the values' products with the category's columns."""
    places = cells * category.count + category.codes
    return group_sums(values * category.values, places, count * category.count).reshape(count, -1)
