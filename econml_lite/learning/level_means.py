"""A category of many levels as one column for boosting: each level's mean target.

A tree can split off only one dummy at a time, and must search them all at every split. Along the
levels' means, one split divides the high levels from the low.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..numerics.rows import Array, means, side_by_side, weighted


@dataclass(frozen=True, eq=False)
class LevelMeans:
    """Replaces the codes in the last columns of an array. A level never seen gets zero."""

    tables: Sequence[Array]  # of each category: its levels' means less that of all, shrunk

    @classmethod
    def fit(
        cls, x: Array, count: int, y: Array, weights: Array | None, cell: Array
    ) -> tuple["LevelMeans", Array]:
        """Also gives `x` to train on. There each row's mean leaves out the cell that it is in."""
        mass = np.ones(len(y)) if weights is None else weights * weights.sum() / (weights @ weights)
        y, tables, columns = y - means(y, mass), [], []
        for codes in x[:, -count:].T.astype(np.intp):
            shape = codes.max() + 1, cell.max() + 1
            place = codes * shape[1] + cell
            totals, sizes = (
                np.bincount(place, each, shape[0] * shape[1]).reshape(shape)
                for each in (weighted(y, mass), mass)
            )
            total, size = totals.sum(axis=1), sizes.sum(axis=1)
            prior = _prior_rows(total, size, float(means(y**2, mass)))
            tables.append(total / (size + prior))
            others = (total[:, None] - totals) / (size[:, None] - sizes + prior)
            columns.append(others[codes, cell])
        return cls(tables), side_by_side(x[:, :-count], *columns)

    def __call__(self, x: Array) -> Array:
        count = len(self.tables)
        columns = [
            np.append(table, 0)[np.minimum(codes, len(table))]
            for table, codes in zip(self.tables, x[:, -count:].T.astype(np.intp), strict=True)
        ]
        return side_by_side(x[:, :-count], *columns)


def _prior_rows(total: Array, size: Array, variance: float) -> float:
    """How many rows the mean of all counts for: the variance within levels over that between."""
    seen = size > 0
    explained = (total[seen] ** 2 / size[seen]).sum()
    between = (explained - (seen.sum() - 1) * variance) / max(size.sum() - seen.sum(), 1)
    return max(variance / between - 1, 0.1) if between > 0 else np.inf
