"""Columns that share no row, as a category's dummies do, and so are orthogonal already."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .matrix import Matrix, PartitionedMatrix
from .partitioned import Partitioned, by_row, summed
from .rows import Array, Groups, group_sums, group_values, take_rows, weighted
from .sparse_matrix import FEWEST_COLUMNS, SparseMatrix

SAMPLE_ROWS = 256
THIN = 1 / 4  # the share of the rows that such a column may fill


@dataclass(frozen=True, eq=False)
class Category:
    """Row i has `values[i]` in column `codes[i]`. The columns had `lengths`, and now have one."""

    codes: Array
    values: Array
    lengths: Array

    @classmethod
    def of(cls, levels: Groups, weights: Array | None, values: Array | None = None) -> "Category":
        """The dummies of `levels`, times any `values`."""
        lengths = np.sqrt(levels.mass(weights if values is None else weighted(values**2, weights)))
        unit = take_rows(1 / np.where(lengths > 0, lengths, np.inf), levels.codes)
        return cls(levels.codes, weighted(unit, values), lengths)

    @property
    def count(self) -> int:
        return len(self.lengths)

    def coordinates(self, columns: Array, weights: Array | None) -> Array:
        return group_sums(weighted(columns, weighted(self.values, weights)), self.codes, self.count)


def layers(effect: Groups, weights: Array | None) -> list[Category]:
    """An effect's columns: its levels' intercepts, and then each of their slopes."""
    return [Category.of(effect, weights, each) for each in (None, *getattr(effect, "slopes", ()))]


def n_columns(effect: Groups) -> int:
    return effect.count * (1 + len(getattr(effect, "slopes", ())))


def in_order(keys: Array) -> tuple[Array, Array]:
    """Each key's position among those that occur, and those, from the lowest."""
    if isinstance(keys, Partitioned):
        present = summed(np.unique, np.union1d)(keys)
        return by_row(np.searchsorted)(present, keys), present
    groups, present = group_values(keys)
    if (present[1:] > present[:-1]).all():
        return groups.codes, present
    order, position = np.argsort(present), np.empty(len(present), dtype=np.intp)
    position[order] = np.arange(len(order))
    return position[groups.codes], present[order]


class Disjoint(NamedTuple):
    """Some `columns` of a matrix. Row i has `values[i]`, maybe zero, in the `codes[i]`th alone."""

    columns: Array
    others: Array
    codes: Array
    values: Array

    @property
    def n_columns(self) -> int:
        return len(self.columns)


def thin_columns(matrix: Matrix) -> Array:
    """The columns that seem to be mostly zero, or none if they are few."""
    thin = np.zeros(matrix.n_columns, dtype=bool)
    if isinstance(matrix, SparseMatrix):
        thin = matrix.is_sparse
    elif matrix.n_columns >= FEWEST_COLUMNS and not isinstance(matrix, PartitionedMatrix):
        sample = Matrix(matrix.rows[:: max(matrix.n_stored // SAMPLE_ROWS, 1) | 1]).to_array()
        thin = np.count_nonzero(sample, axis=0) <= THIN * len(sample)
    return thin & (thin.sum() >= FEWEST_COLUMNS)


def disjoint_columns(matrix: Matrix, usable: Array) -> Disjoint | None:
    """Many of the `usable` columns that share no row, and at least one other, if there are such."""
    thin = np.flatnonzero(thin_columns(matrix) & usable)
    if len(thin) < FEWEST_COLUMNS:
        return None
    if isinstance(matrix, SparseMatrix):
        entries = matrix.thin[:, usable[matrix.is_sparse]]
    else:
        entries = _entries(matrix, thin)
    sizes = np.diff(entries.indptr)
    if sizes @ sizes.astype(float) > len(sizes) * len(thin):  # they overlap too much
        return None
    filled = entries[sizes > 1].astype(bool)  # only these rows can tie two columns
    clashes, is_free = (filled.T @ filled).tocsr(), np.ones(len(thin), dtype=bool)
    chosen = []
    for j in np.argsort(np.diff(clashes.indptr), kind="stable").tolist():  # the least tied first
        if is_free[j]:
            chosen.append(j)
            is_free[clashes.indices[clashes.indptr[j] : clashes.indptr[j + 1]]] = False
    chosen = sorted(chosen)[: usable.sum() - 1]
    if len(chosen) < max(FEWEST_COLUMNS, usable.sum() / 3):
        return None
    found = entries[:, chosen].tocoo()
    real = found.data != 0
    codes, values = np.zeros(matrix.n_stored, dtype=np.intp), np.zeros(matrix.n_stored)
    codes[found.row[real]], values[found.row[real]] = found.col[real], found.data[real]
    if matrix.index is not None:
        codes, values = codes[matrix.index], values[matrix.index]
    others = np.setdiff1d(np.flatnonzero(usable), thin[chosen])
    return Disjoint(thin[chosen], others, codes, values)


def _entries(matrix: Matrix, columns: Array) -> sparse.csr_array:
    """These columns of the stored rows."""
    blocks, size = [], max(2**22 // matrix.n_columns, 1)
    for start in range(0, matrix.n_stored, size):
        block = matrix.rows[start : start + size].T
        at, rows = np.divmod(np.flatnonzero((block != 0)[columns]), block.shape[1])
        shape = block.shape[1], len(columns)
        blocks.append(sparse.csr_array((block[columns[at], rows], (rows, at)), shape))
    return sparse.vstack(blocks, format="csr")
