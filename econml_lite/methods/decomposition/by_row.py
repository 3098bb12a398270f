"""Numbers for each row and each estimate, kept as a few small matrices of coefficients.

How a row moves a term's share is always a number of the row's own, such as its residual, times a
combination of its controls. Adding up estimates then touches the coefficients alone, and the rows
are spelled out once, a block at a time.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...model_frame.design import Design
from ...numerics.matrix import BLOCK_ROWS, Matrix, check_memory
from ...numerics.rows import Array, Groups, side_by_side, take_rows
from ...numerics.threads import in_shares
from .comparison import Comparison
from .terms import Terms

BLOCK_CELLS = 2**17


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

    @classmethod
    def of(cls, design: Design, comparison: Comparison, terms: Terms) -> "Arranged":
        order, groups = np.arange(design.nobs), [slice(0, design.nobs)]
        matrix, swept = terms.matrix.joined(design.d.matrix()), terms.swept
        if comparison.members is None:
            return cls(order, groups, matrix, swept, design.weights)
        first, second = map(np.flatnonzero, comparison.members)
        order, groups = np.r_[first, second], [slice(0, len(first)), slice(len(first), design.nobs)]
        swept = swept and Groups(swept.codes[order], swept.count)
        weights = None if design.weights is None else design.weights[order]
        return cls(order, groups, matrix.take(order), swept, weights)

    @property
    def everyone(self) -> slice:
        return slice(0, len(self.order))

    @property
    def n_features(self) -> int:
        return self.matrix.n_columns + (self.swept.count if self.swept else 0)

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

    def totals(self, values: Array) -> Array:
        """Each feature's sum over the rows, weighted by each column of `values`."""
        totals = self.matrix.crossprod(values)
        if self.swept is None:
            return totals
        return np.vstack([totals, side_by_side(*map(self.swept.mass, values.T))])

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

    def blocks(self) -> Iterator[slice]:
        """Short runs of rows, each within one group."""
        size = max(BLOCK_CELLS // self.matrix.n_columns, BLOCK_ROWS)
        if self.matrix.index is not None:  # every block would work through all the distinct rows
            size = max(4 * size, self.matrix.n_stored)
        for group in self.groups:
            for start in range(group.start, group.stop, size):
                yield slice(start, min(start + size, group.stop))


@dataclass(frozen=True, eq=False)
class Multiplier:
    """A number for each of some arranged rows, which are a group or everyone. Elsewhere, zero."""

    rows: slice
    values: Array


@dataclass(frozen=True, eq=False)
class ByRow:
    """Rows x estimates: the sum of each multiplier times (features @ its coefficients)."""

    sample: Arranged
    coefficients: Mapping[Multiplier, Array]
    n_estimates: int

    @classmethod
    def outer(cls, sample: Arranged, multiplier: Multiplier, multiples: Array) -> "ByRow":
        """Each estimate gets the multiplier, scaled by its entry in `multiples`."""
        coef = np.zeros((sample.n_features, len(multiples)))
        coef[0] = multiples  # on the intercept
        return cls(sample, {multiplier: coef}, len(multiples))

    def plus(self, other: "ByRow", times: float = 1.0) -> "ByRow":
        total = dict(self.coefficients)
        for multiplier, coef in other.coefficients.items():
            total[multiplier] = total.get(multiplier, 0) + times * coef
        return ByRow(self.sample, total, self.n_estimates)

    def mapped(self, linear: Callable[[Array], Array], n_estimates: int) -> "ByRow":
        """For other estimates, which a linear function makes from the columns of these."""
        coefficients = {multiplier: linear(coef) for multiplier, coef in self.coefficients.items()}
        return ByRow(self.sample, coefficients, n_estimates)

    def block(self, rows: slice) -> Array:
        total = None
        for multiplier, coef in self.coefficients.items():
            if multiplier.rows.start <= rows.start < multiplier.rows.stop:
                values = self.sample.combine(coef, rows)
                values *= multiplier.values[rows.start - multiplier.rows.start :][
                    : len(values), None
                ]
                total = values if total is None else np.add(total, values, out=total)
        return np.zeros((rows.stop - rows.start, self.n_estimates)) if total is None else total

    def squares(self, chosen: Array) -> Array:
        """Each estimate's sum of squares over a mask of the arranged rows."""
        total = np.zeros(self.n_estimates)
        for rows in self.sample.blocks():
            if chosen[rows].any():
                total += chosen[rows] @ self.block(rows) ** 2
        return total

    def array(self) -> Array:
        """In full, with the rows in the design's order."""
        order = self.sample.order
        check_memory(len(order), 4 * self.n_estimates, "The decomposition by term")
        arranged = np.empty((len(order), self.n_estimates), order="F")
        for rows in self.sample.blocks():
            arranged[rows] = self.block(rows)
        position = np.empty_like(order)
        position[order] = np.arange(len(order))
        return take_rows(arranged, position)


def cross_products(*parts: ByRow) -> Array:
    """The Gram matrix of these estimates side by side."""
    count, sample = sum(each.n_estimates for each in parts), parts[0].sample

    def in_blocks(blocks: Sequence[slice]) -> Array:
        total = np.zeros((count, count))
        for rows in blocks:
            block = side_by_side(*(each.block(rows) for each in parts))
            total += block.T @ block
        return total

    return np.sum(in_shares(in_blocks, list(sample.blocks()), len(sample.order)), axis=0)
