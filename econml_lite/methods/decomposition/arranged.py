"""The sample, arranged so that each group's rows are together, and sums over those rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce

import numpy as np
from scipy.sparse import coo_array

from ...model_frame.design import Design
from ...numerics.matrix import BLOCK_ROWS, Matrix, check_memory
from ...numerics.rows import (
    Array,
    Groups,
    crossprod,
    group_sums,
    take_rows,
    typical_row,
    weighted,
    weights_at,
)
from ...numerics.threads import in_shares, in_threads
from .comparison import Comparison
from .terms import Terms

BLOCK_CELLS = 2**18


@dataclass(frozen=True, eq=False)
class Arranged:
    """The sample with group 0's rows first, so that each group is a slice.

    Its *features* are the columns of `matrix`, and then a dummy for each level of `swept`.
    """

    order: Array
    groups: Sequence[slice]  # or one for all the rows, if there are no groups
    matrix: Matrix  # the terms' columns, and then those before the bar
    swept: Groups | None
    weights: Array | None
    outcomes: Array
    _moments: dict[int, tuple[Array, Array]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, design: Design, comparison: Comparison, terms: Terms, outcomes: Array
    ) -> "Arranged":
        order, groups = np.arange(design.nobs), [slice(0, design.nobs)]
        if comparison.members is not None:
            first, second = map(np.flatnonzero, comparison.members)
            order = np.r_[first, second]
            groups = [slice(0, len(first)), slice(len(first), design.nobs)]
        part = terms.part
        if terms.dummied or (part.variables.index is None and not part.sparse):
            matrix = _gathered([*terms.blocks(), *design.d.blocks()], order)
        else:  # repeated rows and sparse columns stay as they are
            matrix = part.matrix().joined(design.d.matrix()).take(order)
        swept = terms.swept and Groups(terms.swept.codes[order], terms.swept.count)
        weights = weights_at(design.weights, order)
        return cls(order, groups, matrix, swept, weights, take_rows(outcomes, order))

    @property
    def everyone(self) -> slice:
        return slice(0, len(self.order))

    @cached_property
    def positions(self) -> Array:
        """Where each of the design's rows has gone."""
        positions = np.empty_like(self.order)
        positions[self.order] = np.arange(len(positions))
        return positions

    @property
    def n_features(self) -> int:
        return self.matrix.n_columns + (self.swept.count if self.swept else 0)

    @cached_property
    def sizes(self) -> Array:
        """Each column's root mean square."""
        return np.sqrt(self.matrix.column_squares(None) / self.matrix.n_rows)

    def corner(self, rows: slice, n_columns: int | None = None) -> Matrix:
        """The matrix's first columns in these rows, without a copy if it is stored in full."""
        matrix, shift, columns = self.matrix, self.matrix.shift, slice(n_columns)
        assert shift is not None
        if matrix.index is None and not isinstance(matrix.rows, np.ndarray):
            if rows != self.everyone:
                matrix = matrix.take(np.arange(rows.start, rows.stop))
            return matrix if n_columns is None else matrix.select(np.arange(n_columns))
        if matrix.index is None:
            return Matrix(matrix.rows[rows][:, columns], None, shift[columns])
        return Matrix(matrix.rows[:][:, columns], matrix.index[rows], shift[columns])

    def moments(self, rows: slice) -> tuple[Array, Array]:
        """X'WX and X'WY of the matrix and the outcomes, in a group or in everyone."""
        within = [
            self._moments_of(at)
            for at, group in enumerate(self.groups)
            if rows in (group, self.everyone)
        ]
        gram, cross = (np.sum(each, axis=0) for each in zip(*within, strict=True))
        return gram, cross

    def _moments_of(self, group: int) -> tuple[Array, Array]:
        if group not in self._moments:
            rows = self.groups[group]
            weights = weights_at(self.weights, rows)
            self._moments[group] = self.corner(rows).moments(self.outcomes[rows], weights)
        return self._moments[group]

    def products_with(self, columns: Array, rows: slice) -> Array:
        """The weighted products of some of the matrix's columns with every feature."""
        if self.swept is None:
            return self.moments(rows)[0][columns]
        matrix, codes = self.corner(rows), self.swept.codes[rows]
        values = weighted(matrix.select(columns).to_array(), weights_at(self.weights, rows))
        return np.vstack([matrix.crossprod(values), group_sums(values, codes, self.swept.count)]).T

    def combine(self, coef: Array, rows: slice) -> Array:
        """The features times some coefficients, in these rows."""
        matrix, k = self.matrix, self.matrix.n_columns
        if matrix.index is None:
            values = (coef[:k].T @ matrix.rows[rows].T).T  # so that each column is contiguous
        else:
            values = self.corner(rows).matvec(coef[:k])
        if self.swept is not None:
            values += coef[k:][self.swept.codes[rows]]
        return values

    def combiner_by(self, clusters: Groups, rows: slice, values: Array) -> Callable[[Array], Array]:
        """For the sum in each cluster of `combine` times `values`. `clusters` are arranged too."""
        codes, k = clusters.codes[rows], self.matrix.n_columns
        of_columns = self.corner(rows).group_sums(values, codes, clusters.count)
        if self.swept is None:
            return lambda coef: of_columns @ coef
        shape = clusters.count, self.swept.count
        of_levels = coo_array((values, (codes, self.swept.codes[rows])), shape)
        return lambda coef: of_columns @ coef[:k] + of_levels @ coef[k:]

    def products(self, values: Array, group: slice) -> Array:
        """The Gram matrix of a group's `matrix` times each row of `values`, side by side."""
        matrix = self.corner(group)
        if matrix.index is not None:
            stored, index = matrix.rows[:], matrix.index
            masses = [[np.bincount(index, a * b, len(stored)) for b in values] for a in values]
            return np.block([[crossprod(stored, stored, mass) for mass in row] for row in masses])

        def multiplied(rows: slice) -> Array:
            own = slice(rows.start - group.start, rows.stop - group.start)
            block = np.multiply(values[:, None, own], matrix.rows[own].T, order="C")
            return block.reshape(-1, block.shape[2]).T

        return self.gram_of(multiplied, matrix.n_columns * len(values), group)

    def gram_of(self, columns: Callable[[slice], Array], width: int, group: slice) -> Array:
        """The Gram matrix of some columns, which are made a block of a group's rows at a time."""

        def in_blocks(blocks: Sequence[slice]) -> Array:
            # Unlike @, np.dot lets other threads run however few the columns are.
            return reduce(np.add, (np.dot(block.T, block) for block in map(columns, blocks)))

        return np.sum(in_shares(in_blocks, self.blocks(group, width), len(self.order)), axis=0)

    def blocks(self, group: slice, width: int) -> list[slice]:
        """Short runs of a group's rows, from which to make this many columns."""
        size = max(BLOCK_CELLS // max(width, self.matrix.n_columns // 4), BLOCK_ROWS)
        if self.matrix.index is not None:  # every block would work through all the distinct rows
            size = max(4 * size, self.matrix.n_stored)
        starts = range(group.start, group.stop, size)
        return [slice(start, min(start + size, group.stop)) for start in starts]


def _gathered(blocks: Sequence[Array], order: Array) -> Matrix:
    """An intercept and these columns, with their rows in this order, in a single copy."""
    columns = [column for block in blocks for column in np.atleast_2d(block.T)]
    check_memory(len(order), 1 + len(columns), "The decomposition")
    shift = np.r_[0.0, [typical_row(column) for column in columns]]
    stored = np.empty((len(shift), len(order)))
    stored[0] = 1

    def fill(j: int) -> None:
        np.subtract(columns[j - 1].take(order, mode="clip"), shift[j], out=stored[j])

    in_threads(fill, range(1, len(shift)), len(order))
    return Matrix(stored.T, None, shift)
