"""Numbers for each row and each estimate, kept as a few small matrices of coefficients.

How a row moves a term's share is always a number of the row's own, such as its residual, times a
combination of its controls. Adding up estimates then touches the coefficients alone, and a
variance needs only sums over the rows of those numbers times the controls.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy.sparse import coo_array

from ...model_frame.design import Design
from ...numerics.matrix import BLOCK_ROWS, Matrix, check_memory
from ...numerics.rows import (
    Array,
    Groups,
    crossprod,
    side_by_side,
    take_rows,
    typical_row,
    weights_at,
)
from ...numerics.threads import in_shares, in_threads
from .comparison import Comparison
from .terms import Terms

BLOCK_CELLS = 2**17
SMALLEST_SHARE = 1e-6  # of the squares that cancel in a variance; with less, too few digits remain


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
        return cls(order, groups, matrix, swept, weights)

    @property
    def everyone(self) -> slice:
        return slice(0, len(self.order))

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

    def combine_by(self, coef: Array, rows: slice, values: Array, clusters: Groups) -> Array:
        """The sum within each cluster of `combine` times `values`. `clusters` are arranged too."""
        codes, k = clusters.codes[rows], self.matrix.n_columns
        totals = self.corner(rows).group_sums(values, codes, clusters.count) @ coef[:k]
        if self.swept is not None:
            shape = clusters.count, self.swept.count
            totals += coo_array((values, (codes, self.swept.codes[rows])), shape) @ coef[k:]
        return totals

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

        return self.gram_of(multiplied, group)

    def gram_of(self, columns: Callable[[slice], Array], group: slice) -> Array:
        """The Gram matrix of some columns, which are made a block of a group's rows at a time."""

        def in_blocks(blocks: Sequence[slice]) -> Array:
            # Unlike @, np.dot lets other threads run however few the columns are.
            return reduce(np.add, (np.dot(block.T, block) for block in map(columns, blocks)))

        return np.sum(in_shares(in_blocks, self.blocks(group), len(self.order)), axis=0)

    def blocks(self, group: slice) -> list[slice]:
        """Short runs of a group's rows."""
        size = max(BLOCK_CELLS // self.matrix.n_columns, BLOCK_ROWS)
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
        np.subtract(columns[j - 1].take(order), shift[j], out=stored[j])

    in_threads(fill, range(1, len(shift)), len(order))
    return Matrix(stored.T, None, shift)


@dataclass(frozen=True, eq=False)
class Multiplier:
    """A number for each of some arranged rows, which are a group or everyone. Elsewhere, zero."""

    rows: slice
    values: Array

    def at(self, rows: slice) -> Array:
        return self.values[rows.start - self.rows.start : rows.stop - self.rows.start]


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

    @classmethod
    def beside(cls, parts: Sequence["ByRow"]) -> "ByRow":
        """The estimates of each part in turn."""
        sample, ends = parts[0].sample, np.cumsum([each.n_estimates for each in parts]).tolist()
        multipliers = dict.fromkeys(key for each in parts for key in each.coefficients)
        coefficients = {key: np.zeros((sample.n_features, ends[-1])) for key in multipliers}
        for each, end in zip(parts, ends, strict=True):
            for multiplier, coef in each.coefficients.items():
                coefficients[multiplier][:, end - each.n_estimates : end] = coef
        return cls(sample, coefficients, ends[-1])

    def plus(self, other: "ByRow", times: float = 1.0) -> "ByRow":
        total = dict(self.coefficients)
        for multiplier, coef in other.coefficients.items():
            total[multiplier] = total.get(multiplier, 0) + times * coef
        return ByRow(self.sample, total, self.n_estimates)

    def mapped(self, linear: Callable[[Array], Array], n_estimates: int) -> "ByRow":
        """For other estimates, which a linear function makes from the columns of these."""
        coefficients = {multiplier: linear(coef) for multiplier, coef in self.coefficients.items()}
        return ByRow(self.sample, coefficients, n_estimates)

    def _covering(self, rows: slice) -> dict[Multiplier, Array]:
        """What applies to some rows of one group."""
        return {
            multiplier: coef
            for multiplier, coef in self.coefficients.items()
            if multiplier.rows.start <= rows.start < multiplier.rows.stop
        }

    def _block(self, rows: slice) -> Array:
        covering = self._covering(rows)
        if not covering:
            return np.zeros((rows.stop - rows.start, self.n_estimates))
        values = np.array([multiplier.at(rows) for multiplier in covering])
        combined = self.sample.combine(np.hstack(list(covering.values())), rows).T
        return np.einsum(
            "mei,mi->ei", combined.reshape(len(values), self.n_estimates, -1), values
        ).T

    def _blocks(self) -> list[slice]:
        return [rows for group in self.sample.groups for rows in self.sample.blocks(group)]

    def squares(self, chosen: Array) -> Array:
        """Each estimate's sum of squares over a mask of the arranged rows."""
        total = np.zeros(self.n_estimates)
        for rows in self._blocks():
            if chosen[rows].any():
                total += chosen[rows] @ self._block(rows) ** 2
        return total

    def array(self) -> Array:
        """In full, with the rows in the design's order."""
        order = self.sample.order
        check_memory(len(order), 4 * self.n_estimates, "The decomposition by term")
        arranged = np.empty((len(order), self.n_estimates), order="F")
        for rows in self._blocks():
            arranged[rows] = self._block(rows)
        position = np.empty_like(order)
        position[order] = np.arange(len(order))
        return take_rows(arranged, position)

    def totals(self, clusters: Groups) -> Array:
        """Groups x clusters x estimates: the sum of each group's rows in each cluster."""
        sample = self.sample
        clusters = Groups(clusters.codes[sample.order], clusters.count)
        totals = np.zeros((len(sample.groups), clusters.count, self.n_estimates))
        for own, rows in zip(totals, sample.groups, strict=True):
            for multiplier, coef in self._covering(rows).items():
                own += sample.combine_by(coef, rows, multiplier.at(rows), clusters)
        return totals

    def gram(self) -> Array:
        """The sums of products of the estimates' columns."""
        return np.sum([self._gram_in(group) for group in self.sample.groups], axis=0)

    def _gram_in(self, group: slice) -> Array:
        """If estimates are many or rows repeat, it is quicker to sum first and combine after."""
        sample, covering = self.sample, self._covering(group)
        n_rows, width = group.stop - group.start, len(covering) * sample.n_features
        cells = min(sample.matrix.n_stored, n_rows) * width
        if sample.swept is None and 0 < cells < 2 * n_rows * self.n_estimates:
            coef = np.vstack(list(covering.values()))
            products = sample.products(np.array([each.at(group) for each in covering]), group)
            gram, lengths = coef.T @ products @ coef, np.sqrt(np.diag(products))
            if (np.diag(gram) >= SMALLEST_SHARE * (lengths @ np.abs(coef)) ** 2).all():
                return gram
        return sample.gram_of(self._block, group)
