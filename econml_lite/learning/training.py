"""What linear learners train on: each cell's moments, from one pass over the rows.

After that pass, least squares, with or without a penalty, is fitted and cross-validated on any set
of cells without another look at the rows.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np

from ..numerics.matrix import Matrix
from ..numerics.rows import Array, Groups, group_sums, means, sums_of_squares, take_rows, weighted
from ..numerics.standardised import Standardised, is_wide
from .folds import Split

REMEMBERED_CELLS = 2**25


class Training:
    """Some targets on one matrix, ready to be fitted on any set of cells.

    Only the rows in `among` train, as when each arm of a trial has its own regression. The
    columns at the positions `free` carry no penalty.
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
    ):
        self.matrix, self.targets, self.weights, self.clusters = matrix, targets, weights, clusters
        self.free = np.asarray(free, dtype=np.intp)
        self.split = split
        self.n_cells, self.wide = split.n_cells, is_wide(matrix)
        self.cell = split.cell_among(among)
        self.counts = group_sums(None, self.cell, self.n_cells + 1)[:-1]
        self.centre = means(targets, weights)
        self.last_logit: dict[Hashable, Array] = {}
        self._remembered: dict[Hashable, Any] = {}

    @cached_property
    def _by_cell(self) -> tuple[Array, Array, Array]:
        targets = self.targets - self.centre
        squares = group_sums(weighted(targets**2, self.weights), self.cell, self.n_cells + 1)
        return *self.matrix.moments_by(self.cell, self.n_cells, targets, self.weights), squares[:-1]

    def moments(self, cells: Array) -> tuple[Array, Array, Array]:
        chosen = np.flatnonzero(cells).tolist()
        gram, cross, squares = (reduce(np.add, [each[j] for j in chosen]) for each in self._by_cell)
        return gram, cross, squares

    def row_weights(self, cells: Array) -> Array:
        return weighted(take_rows(np.append(cells, False).astype(float), self.cell), self.weights)

    def remember(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        """Neighbouring folds tune on the same cells, so recent work is worth keeping."""
        if key not in self._remembered:
            size = self.matrix.n_columns * (
                self.matrix.n_rows if self.wide else self.matrix.n_columns
            )
            if len(self._remembered) > max(REMEMBERED_CELLS // size, 12):
                del self._remembered[next(iter(self._remembered))]
            self._remembered[key] = compute()
        return self._remembered[key]

    def standardised(self, cells: Array) -> Standardised:
        def compute() -> Standardised:
            if self.wide:
                return Standardised.of(self.matrix, self.targets, self.row_weights(cells))
            return Standardised.from_moments(self.matrix, *self.moments(cells), self.centre)

        return self.remember(cells.tobytes(), compute)

    def scorer(self, cells: Array, target: int) -> Callable[[Array], float]:
        """The squared error on these cells, as a function of the coefficients."""
        if self.wide:
            weights, y = self.row_weights(cells), self.targets[:, target]
            rows = np.flatnonzero(weights)
            matrix = self.matrix.take(rows)
            return lambda coef: float(sums_of_squares(y[rows] - matrix.matvec(coef), weights[rows]))
        gram, cross, squares = self.moments(cells)
        centre, total = self.centre[target], float(squares[target])
        pull = 2 * cross[:, target]

        def error(coef: Array) -> float:
            coef = coef.copy()
            coef[0] -= centre
            return total + coef @ (gram @ coef - pull)

        return error

    def held_out_error(self, fit: Callable[[Array], Array], target: int) -> float:
        """The cross-fitted mean squared error of `fit`, which takes the cells to train on."""
        total = sum(
            self.scorer(self.split.fold == fold, target)(fit(cells))
            for fold, cells in enumerate(self.split.training)
        )
        return max(float(total), 0) / self._by_cell[0][:, 0, 0].sum()
