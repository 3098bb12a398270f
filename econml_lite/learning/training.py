"""What linear learners train on: each cell's moments, from one pass over the rows.

After that pass, least squares, with or without a penalty, is fitted and cross-validated on any set
of cells without another look at the rows.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np

from ..numerics.grouped_gram import moments_by
from ..numerics.matrix import Matrix
from ..numerics.rows import Array, Groups, group_sums, means, sums_of_squares, take_rows, weighted
from ..numerics.standardised import Standardised, has_sparse_gram, is_wide
from .folds import Split

REMEMBERED_CELLS, FEWEST_REMEMBERED = 2**25, 12


class Training:
    """Some targets on one matrix, ready to be fitted on any set of cells.

    Only the rows in `among` train, as when each arm of a trial has its own regression. The
    columns at the positions `free` carry no penalty, and a Lasso of each target leaves out those
    that are `barred` to it.
    """

    def __init__(
        self,
        matrix: Matrix,
        targets: Array,
        split: Split,
        weights: Array | None = None,
        among: Array | None = None,
        clusters: Sequence[Groups] = (),
        free: Sequence[int] | Array = (),
        barred: Sequence[list[int]] = (),
    ):
        self.matrix, self.targets, self.weights, self.clusters = matrix, targets, weights, clusters
        self.free = np.asarray(free, dtype=np.intp)
        self.split = split
        self.n_cells, self.wide = split.n_cells, is_wide(matrix)
        self.by_rows = self.wide or has_sparse_gram(matrix)  # which then beats whole Gram matrices
        self.cell = split.cell_among(among)
        self.counts = group_sums(None, self.cell, self.n_cells + 1)[:-1]
        self.centre = means(targets, weights)
        self.allowed = np.ones((targets.shape[1], matrix.n_columns), dtype=bool)
        for target, columns in enumerate(barred):
            self.allowed[target, columns] = False
        size = matrix.n_columns * (matrix.n_rows if self.wide else matrix.n_columns)
        self.capacity = max(REMEMBERED_CELLS // size, FEWEST_REMEMBERED)  # sets of moments
        self._remembered: dict[Hashable, Any] = {}

    @cached_property
    def _by_cell(self) -> tuple[Array, Array, Array]:
        targets = self.targets - self.centre
        squares = group_sums(weighted(targets**2, self.weights), self.cell, self.n_cells + 1)
        grams, crosses = moments_by(self.matrix, self.cell, self.n_cells, targets, self.weights)
        return grams, crosses, squares[:-1]

    def moments(self, cells: Array) -> tuple[Array, Array, Array]:
        chosen = np.flatnonzero(cells).tolist()
        gram, cross, squares = (reduce(np.add, [each[j] for j in chosen]) for each in self._by_cell)
        return gram, cross, squares

    def row_weights(self, cells: Array) -> Array:
        return weighted(take_rows(np.append(cells, False).astype(float), self.cell), self.weights)

    def remember(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        """Neighbouring folds tune on the same cells, so recent work is worth keeping."""
        if key not in self._remembered:
            if len(self._remembered) > self.capacity:
                del self._remembered[next(iter(self._remembered))]
            self._remembered[key] = compute()
        return self._remembered[key]

    def standardised(self, cells: Array) -> Standardised:
        def compute() -> Standardised:
            if self.by_rows:
                return Standardised.of(self.matrix, self.targets, self.row_weights(cells))
            return Standardised.from_moments(self.matrix, *self.moments(cells), self.centre)

        return self.remember(cells.tobytes(), compute)

    def scorer(self, cells: Array) -> Callable[[Array, Array], Array]:
        """The squared errors on these cells, given targets and a row of coefficients for each."""
        if self.by_rows:
            weights = self.row_weights(cells)
            rows = np.flatnonzero(weights)
            matrix, values, weights = self.matrix.take(rows), self.targets[rows], weights[rows]
            return lambda at, coef: sums_of_squares(values[:, at] - matrix.matvec(coef.T), weights)
        gram, cross, squares = self.moments(cells)
        pull = 2 * cross.T

        def errors(targets: Array, coef: Array) -> Array:
            coef = coef.copy()
            coef[:, 0] -= self.centre[targets]
            return squares[targets] + np.vecdot(coef, coef @ gram - pull[targets])

        return errors

    def held_out_error(self, fit: Callable[[Array], Array], target: int) -> float:
        """The cross-fitted mean squared error of `fit`, which takes the cells to train on."""
        total = sum(
            self.scorer(self.split.fold == fold)(np.array([target]), fit(cells)[None])[0]
            for fold, cells in enumerate(self.split.training)
        )
        if self.by_rows:
            return float(total) / self.row_weights(np.ones(self.n_cells, dtype=bool)).sum()
        return max(float(total), 0) / self._by_cell[0][:, 0, 0].sum()
