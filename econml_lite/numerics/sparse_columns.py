"""Thousands of sparse columns, most of which lie within one group of rows each.

Those are swept out group by group, in time proportional to the rows. Only the others, which cross
the groups, are left with a matrix to factor (a Schur complement).
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy import sparse

from . import lapack
from .least_squares import independent_by_cholesky, negligible
from .matrix import check_memory
from .rows import Array, group_sums, row_blocks, take_rows, weighted
from .sparse_matrix import scale_rows

# Both are shares of a column's sum of squares.
JITTER = 1e-13
CANCELLED = 1e-8  # with less left, four digits are gone


@dataclass(frozen=True, eq=False)
class SparseColumns:
    """Each layer is `n_groups` columns: row i has its value in column `codes[i]`, and zero else.

    A layer of ones is the groups' dummies, and a layer of x gives each group a slope in x. The
    coefficients are those of one layer after another, and then of the `crossing` columns.
    """

    codes: Array
    n_groups: int
    layers: Sequence[Array]
    crossing: sparse.csr_array | None = None

    @property
    def n_local(self) -> int:
        return len(self.layers) * self.n_groups

    @property
    def count(self) -> int:
        return self.n_local + (0 if self.crossing is None else self.crossing.shape[1])

    def take(self, rows: Array) -> "SparseColumns":
        crossing = None if self.crossing is None else self.crossing[rows]
        layers = [layer[rows] for layer in self.layers]
        return SparseColumns(self.codes[rows], self.n_groups, layers, crossing)

    def mixed(self, shares: sparse.csr_array) -> "SparseColumns":
        """A new row for each row of `shares`, which combines some rows of one group."""
        crossing = None if self.crossing is None else shares @ self.crossing
        codes = self.codes[shares.indices[shares.indptr[:-1]]]
        return SparseColumns(codes, self.n_groups, [shares @ a for a in self.layers], crossing)

    def scaled(self, by: Array) -> "SparseColumns":
        """Each column times a number."""
        layers = [
            layer * take_rows(own, self.codes)
            for layer, own in zip(self.layers, self._by_layer(by), strict=True)
        ]
        if self.crossing is None:
            return replace(self, layers=layers)
        crossing = self.crossing @ sparse.diags_array(by[self.n_local :])
        return replace(self, layers=layers, crossing=crossing.tocsr())

    def matvec(self, coef: Array) -> Array:
        each = zip(self.layers, self._by_layer(coef), strict=True)
        fitted = reduce(operator.add, (weighted(take_rows(own, self.codes), a) for a, own in each))
        return fitted if self.crossing is None else fitted + self.crossing @ coef[self.n_local :]

    def crossprod(self, values: Array) -> Array:
        totals = [self._sums(weighted(values, layer)) for layer in self.layers]
        if self.crossing is not None:
            totals.append(self._transposed @ values)
        return np.concatenate(totals)

    def row_squares(self) -> Array:
        squares: Any = 0.0 if self.crossing is None else self.crossing.power(2).sum(axis=1)
        return squares + sum(layer**2 for layer in self.layers)

    def to_csr(self) -> sparse.csr_array:
        n, k = len(self.codes), len(self.layers)
        places = self.codes[:, None] + self.n_groups * np.arange(k)
        entries = np.transpose(self.layers).ravel(), places.ravel(), k * np.arange(n + 1)
        local = sparse.csr_array(entries, (n, self.n_local))
        if self.crossing is None:
            return local
        return sparse.hstack([local, self.crossing], format="csr")

    def factor(self, weights: Array, ridge: float | None = None) -> "Factored":
        """Ready to solve least squares, in which a column that repeats earlier ones gets zero.

        With a `ridge`, which may be zero, no column is judged: the diagonal is raised by that, and
        by just enough to factor it. That suits a search, whose weights grow very uneven.
        """
        layers: list[Array] = []
        steps: list[Array] = []
        masses, inverses = np.zeros((2, len(self.layers), self.n_groups))
        for k, left in enumerate(self.layers):  # Gram-Schmidt, in every group at once
            along = np.zeros((k, self.n_groups))
            for _ in range(2):  # a second round removes the rounding error of the first
                for j, earlier in enumerate(layers):
                    step = self._sums(weights * left * earlier) * inverses[j]
                    left = left - earlier * take_rows(step, self.codes)
                    along[j] += step
                squares, lost = self._sums(weights * left**2), along**2 * masses[:k]
                whole, spread = squares + lost.sum(axis=0), squares + lost[1:].sum(axis=0)
                is_kept = squares > negligible(np.sqrt(spread), np.sqrt(whole)) ** 2
                if ridge is not None or not (is_kept & (squares < CANCELLED * whole)).any():
                    break
            if ridge is None:
                masses[k] = squares * is_kept
            else:
                masses[k] = squares + ridge + (JITTER * whole if layers else 0)
            layers.append(left)
            steps.append(along)
            inverses[k] = 1 / np.where(masses[k] > 0, masses[k], np.inf)
        swept, inverse = replace(self, layers=layers), inverses.ravel()
        if self.crossing is None:
            return Factored(swept, weights, steps, inverse)
        local = replace(swept, crossing=None).to_csr()
        links = (scale_rows(local, weights).T @ self.crossing).tocsr()
        rest = _Crossing.of(self.crossing, weights, links, inverse, ridge)
        return Factored(swept, weights, steps, inverse, rest)

    @cached_property
    def _transposed(self) -> sparse.csc_array:
        assert self.crossing is not None
        return self.crossing.T

    def _sums(self, values: Array) -> Array:
        return group_sums(values, self.codes, self.n_groups)

    def _by_layer(self, coef: Array) -> Array:
        return coef[: self.n_local].reshape(len(self.layers), self.n_groups, *coef.shape[1:])


@dataclass(frozen=True, eq=False)
class _Crossing:
    """The Cholesky factor for what the layers leave of the crossing columns."""

    links: sparse.csr_array  # their weighted products with the layers' columns
    lengths: Array
    kept: Array
    root: Array  # of the kept columns, at a length of one

    @classmethod
    def of(
        cls,
        columns: sparse.csr_array,
        weights: Array,
        links: sparse.csr_array,
        inverse: Array,
        ridge: float | None,
    ) -> "_Crossing":
        lengths = np.sqrt(weights @ columns.power(2) + (ridge or 0))
        scale = sparse.diags_array(1 / np.where(lengths > 0, lengths, np.inf))
        rows = sparse.vstack([columns, links], format="csr") @ scale
        gram = _gram(rows, np.r_[weights, -inverse])
        if ridge is None:
            return cls(links, lengths, *independent_by_cholesky(gram))
        lengths = np.where(lengths > 0, lengths, np.inf)
        diagonal, jitter, failed = gram.diagonal() + ridge / lengths**2, JITTER, True
        while failed and jitter < 1:
            np.fill_diagonal(gram, diagonal + jitter)
            (root, failed), jitter = lapack.dpotrf(gram.T), 100 * jitter
        return cls(links, lengths, np.arange(len(gram)), root)

    @cached_property
    def back(self) -> sparse.csc_array:
        return self.links.T

    def solve(self, cross: Array) -> Array:
        coef, scale = np.zeros(cross.shape), 1 / self.lengths[self.kept]
        if len(self.kept) and coef.size:
            found = lapack.dpotrs(self.root, weighted(cross[self.kept], scale))[0]
            coef[self.kept] = weighted(found, scale)
        return coef


def _gram(rows: sparse.csr_array, weights: Array) -> Array:
    """X'WX, as an array. Rows with many entries are quicker to multiply as dense ones."""
    width, sizes = rows.shape[1], np.diff(rows.indptr)
    check_memory(3 * width, width, "Fitting groups that cross one another")
    is_full = sizes > max(width / 20, 8)
    thin = rows[~is_full] if is_full.any() else rows
    gram = (scale_rows(thin, weights[~is_full]).T @ thin).toarray(order="C")
    full = np.flatnonzero(is_full)
    for some in row_blocks(len(full), width, least=1024):
        block = rows[full[some]].toarray()
        gram += weighted(block, weights[full[some]]).T @ block
    return gram


@dataclass(frozen=True, eq=False)
class Factored:
    """`swept` are the columns, with each layer made orthogonal to those before it."""

    swept: SparseColumns
    weights: Array
    steps: Sequence[Array]  # how much of each earlier layer was taken off each layer
    inverse: Array  # of the sum of squares of each column of those layers, or zero
    rest: _Crossing | None = None

    @property
    def lengths(self) -> Array:
        """Of the swept columns; zero for one that is redundant."""
        lengths = np.where(self.inverse > 0, self.inverse, np.inf) ** -0.5
        if self.rest is None:
            return lengths
        is_kept = np.isin(np.arange(len(self.rest.lengths)), self.rest.kept)
        return np.r_[lengths, self.rest.lengths * is_kept]

    @property
    def orthonormal(self) -> SparseColumns:
        """The swept layers alone, with each column at a length of one, or zero."""
        return replace(self.swept, crossing=None).scaled(np.sqrt(self.inverse))

    @property
    def least_left(self) -> float:
        """The least share of a kept crossing column's length that those before it leave."""
        return 1.0 if self.rest is None else float(self.rest.root.diagonal().min(initial=1))

    def solve(self, cross: Array) -> Array:
        """The inverse of the columns' Gram matrix, times `cross`."""
        cross = np.array(cross, order="C")
        by_layer = self.swept._by_layer(cross)
        for j, along in enumerate(self.steps):
            for i, step in enumerate(along):
                by_layer[j] -= weighted(by_layer[i], step)
        return self.unswept(self._solve_swept(cross))

    def regress(self, values: Array) -> Array:
        """The coefficients of a vector, or of each column of an array, on the columns."""
        return self.unswept(self.regress_swept(values))

    def regress_swept(self, values: Array) -> Array:
        return self._solve_swept(self.swept.crossprod(weighted(values, self.weights)))

    def split(self, values: Array, refine: bool = True) -> tuple[Array, Array]:
        """`regress`, and the residuals."""
        coef = self.regress_swept(values)
        left = values - self.swept.matvec(coef)
        if refine and self.rest is not None:  # a second round wins back what the Gram matrix lost
            more = self.regress_swept(left)
            coef, left = coef + more, left - self.swept.matvec(more)
        return self.unswept(coef), left

    def explained_squares(self, others: sparse.csr_array) -> Array:
        """The weighted sum of squares of each of some other columns' fitted values."""
        cross = (self.swept.to_csr().T @ scale_rows(others, self.weights)).tocsr()
        local = cross[: len(self.inverse)]
        squares = self.inverse @ local.power(2)
        if self.rest is None:
            return squares
        left = cross[len(self.inverse) :] - self.rest.back @ scale_rows(local, self.inverse)
        return squares + (left.toarray() * self.rest.solve(left.toarray())).sum(axis=0)

    def relations(self) -> Array:
        """For each redundant crossing column, coefficients that make zero in every row."""
        if self.rest is None:
            return np.zeros((self.swept.count, 0))
        lost = np.setdiff1d(np.flatnonzero(self.rest.lengths), self.rest.kept)
        at, columns = self.swept.n_local + lost, self.swept.to_csr()
        cross = (columns.T @ scale_rows(columns[:, at], self.weights)).toarray()
        relations = -self._solve_swept(cross)
        relations[at, np.arange(len(at))] = 1
        return self.unswept(relations / self.rest.lengths[lost])

    def unswept(self, coef: Array) -> Array:
        """Coefficients of the swept columns, as those of the columns themselves."""
        coef = np.array(coef, order="C")
        by_layer = self.swept._by_layer(coef)
        for j in reversed(range(len(self.steps))):
            for i, step in enumerate(self.steps[j]):
                by_layer[i] -= weighted(by_layer[j], step)
        return coef

    def _solve_swept(self, cross: Array) -> Array:
        local = weighted(cross[: len(self.inverse)], self.inverse)
        if self.rest is None:
            return local
        crossing = self.rest.solve(cross[len(local) :] - self.rest.back @ local)
        return np.concatenate(
            [local - weighted(self.rest.links @ crossing, self.inverse), crossing]
        )
