"""Columns that differ only in the levels of some categories, so that no row is in two of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from ..numerics.matrix import Matrix
from ..numerics.rows import Array, take_rows
from ..numerics.sparse_matrix import FEWEST_COLUMNS, MANY_COLUMNS, SparseMatrix
from .coding import Column, Layout, Products
from .sample import Variables

FEWEST_IN_A_SET = 25
COLUMNS_PER_SET = 8  # dense ones, that cost as much as a sparse set
FEWEST_CELLS = 2**20  # in the dense matrix; a smaller one is quick, and can be factored by QR


@dataclass(frozen=True, eq=False)
class DummySet:
    """The dummies of one category or crossing, each times the same `partner`, if there is one."""

    keys: tuple[str, ...]
    partner: Column
    positions: list[int]  # among the part's columns
    levels: Array  # keys x columns

    def column_of_each_row(self, variables: Variables) -> Array:
        """Which of the set's columns each row is in, or -1 for none."""
        factors = [variables.values[key] for key in self.keys]
        shape = [len(factor.levels) + 1 for factor in factors]
        cells = np.ravel_multi_index([factor.codes for factor in factors], shape)
        return pd.Index(np.ravel_multi_index(self.levels, shape)).get_indexer(cells)


def dummy_sets(columns: Sequence[Column]) -> list[DummySet]:
    members: dict[tuple[tuple[str, ...], Column], dict[tuple[int, ...], int]] = {}
    for j, column in enumerate(columns):
        keys: tuple[str, ...] = ()
        cell: tuple[int, ...] = ()
        partner: Column = ()
        for atom in column:
            if atom.kind == "level":
                keys, cell = (*keys, atom.key), (*cell, atom.position)
            else:
                partner = (*partner, atom)
        if keys:
            members.setdefault((keys, partner), {}).setdefault(cell, j)
    return [
        DummySet(keys, partner, list(found.values()), np.array(list(found)).T)
        for (keys, partner), found in members.items()
    ]


def _large_sets(columns: Sequence[Column]) -> tuple[list[DummySet], Array]:
    """Those that are kept sparse, and which columns they hold."""
    sets = dummy_sets(columns) if len(columns) >= FEWEST_IN_A_SET else []
    large = [each for each in sets if len(each.positions) >= FEWEST_IN_A_SET]
    is_sparse = np.zeros(len(columns), dtype=bool)
    for each in large:
        is_sparse[each.positions] = True
    return large, is_sparse


def _n_rows(variables: Variables) -> int:
    return variables.n_stored if variables.index is None else len(variables.index)


def sparse_matrix(
    columns: Sequence[Column], variables: Variables, layouts: Mapping[str, Layout]
) -> SparseMatrix | None:
    """The columns as a sparse matrix, if some are in large sets and they are not few in all."""
    if _n_rows(variables) * len(columns) < FEWEST_CELLS / 8:
        return None
    large, is_sparse = _large_sets(columns)
    if not large:
        return None

    place, entries = np.cumsum(is_sparse) - 1, []
    for each in large:
        found = each.column_of_each_row(variables)
        values = Products([each.partner], variables, layouts)[:][:, 0]
        rows = np.flatnonzero((found >= 0) & (values != 0))
        entries.append((values[rows], rows, place[each.positions][found[rows]]))
    values, rows, places = map(np.concatenate, zip(*entries, strict=True))
    thin = sparse.csr_array((values, (rows, places)), (variables.n_stored, is_sparse.sum()))
    others = [column for column, is_thin in zip(columns, is_sparse, strict=True) if not is_thin]
    dense = Matrix(Products(others, variables, layouts)).to_array()
    if variables.index is not None:
        dense, thin = take_rows(dense, variables.index), thin[variables.index]
    return SparseMatrix(dense, thin, is_sparse)


def saves_products(columns: Sequence[Column], variables: Variables) -> bool:
    """Whether sparsity halves the work in a Gram matrix. Dense rows that repeat count once."""
    if len(columns) < FEWEST_COLUMNS or variables.n_stored * len(columns) < FEWEST_CELLS:
        return False
    large, is_sparse = _large_sets(columns)
    n_sparse = int(is_sparse.sum())
    if not FEWEST_COLUMNS <= n_sparse < MANY_COLUMNS:
        return n_sparse >= MANY_COLUMNS
    as_wide_as = len(columns) - n_sparse + COLUMNS_PER_SET * len(large)
    return 2 * _n_rows(variables) * as_wide_as**2 < variables.n_stored * len(columns) ** 2
