"""Fixed effects: remove group means instead of estimating a dummy for each group.

The effects are found from sums over rows, so the same code serves data read in partitions.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .combined import Combined
from .effect_levels import by_within, effect_levels
from .least_squares import SHARE_OF_LEVEL, SHARE_OF_SPREAD, negligible
from .matrix import Matrix, check_memory
from .partitioned import by_row, example_rows, summed
from .rows import (
    THREADED_ROWS,
    Array,
    Groups,
    group_adder,
    group_sums,
    in_blocks,
    products,
    row_blocks,
    side_by_side,
    sums_of_squares,
    typical_row,
    weighted,
)
from .sparse_matrix import SparseMatrix, as_sparse, dummies, scale_rows
from .swept import declared, with_slopes
from .threads import in_threads

MOST_FILL = 10  # times as many entries as a sparse matrix had, once it is absorbed


class Absorbed(NamedTuple):
    left: Array  # each column, less its effects
    levels: list[Array]  # for each effect, levels x columns
    squares: Array  # of each column about its mean, beforehand
    floor: Array  # what is left of a column counts as nothing below this length


def absorb(
    blocks: Sequence[Array], effects: Sequence[Groups], weights: Array | None = None
) -> Absorbed:
    """Regress the columns of some vectors and matrices, side by side, on the effects."""
    columns = _columns(*blocks)
    codes = _together(*(groups.codes for groups in effects))
    totals, mass = _totals(columns, weights)
    centre = totals / mass  # a column's level must not hide its spread
    counts = [groups.count for groups in effects]
    squares, *by_group = _centred_sums(columns, centre, codes, counts, weights)
    swept = with_slopes(effects)
    if swept and len(effects) > 1:  # with slopes, only what is left is of use, and not the levels
        terms = [(each, True, getattr(each, "slopes", ())) for each in effects]
        left = by_within(side_by_side(*columns) - centre, terms, weights).demeaned
        levels = [np.full_like(each, np.nan) for each in by_group]
    else:
        levels = effect_levels(columns, centre, effects, by_group, weights, np.sqrt(squares))
        left = _less_effects(columns, centre, codes, levels)
        left = swept[0].less_slopes(left, weights) if swept else left
    floor = negligible(np.sqrt(squares), np.abs(centre) * np.sqrt(mass))
    left = without_remnants(left, floor, weights)
    return Absorbed(left, [levels[0] + centre, *levels[1:]], squares, floor)


def without_remnants(left: Array, floor: Array, weights: Array | None) -> Array:
    """An absorbed column must not live on as rounding error."""
    survives = np.sqrt(sums_of_squares(left, weights)) > 10 * floor
    return left if survives.all() else left * survives


def absorb_beside(
    blocks: Sequence[Array], matrix: Matrix, effects: Sequence[Groups], weights: Array | None
) -> tuple[Absorbed, Matrix]:
    """`absorb` of the blocks and then the matrix, whose columns come back apart from `left`.

    Sparse columns are never filled in. If each lies within a few groups of the only effect, they
    stay a `SparseMatrix`, and their levels are sparse too.
    """
    k = sum(1 if block.ndim == 1 else block.shape[1] for block in blocks)
    if not isinstance(matrix, SparseMatrix) or with_slopes(effects):
        left, levels, squares, floor = absorb([*blocks, matrix.to_array()], effects, weights)
        return Absorbed(left[:, :k], levels, squares[:k], floor[:k]), Matrix.of(left[:, k:])
    left, of_dense, squares, floor = absorb([*blocks, matrix.dense], effects, weights)
    in_order = np.argsort(np.argsort(np.r_[np.zeros(k, bool), matrix.is_sparse], kind="stable"))
    rest: Matrix = SparseMatrix(left[:, k:], matrix.thin, matrix.is_sparse)
    if found := _demeaned(matrix, effects, weights):
        rest = SparseMatrix(left[:, k:], found[0], matrix.is_sparse)
        levels = [sparse.hstack([sparse.csr_array(*of_dense), found[1]], format="csr")[:, in_order]]
    else:
        rest, of_thin = _less_levels(as_sparse(rest), effects, weights)
        levels = [np.hstack(both)[:, in_order] for both in zip(of_dense, of_thin, strict=True)]
    return Absorbed(left[:, :k], levels, squares[:k], floor[:k]), rest


def _less_levels(
    matrix: SparseMatrix, effects: Sequence[Groups], weights: Array | None
) -> tuple[Combined, list[Array]]:
    """With the sparse columns less the effects' dummies times their levels, and those levels."""
    thin, n_levels = matrix.thin, sum(groups.count for groups in effects)
    check_memory(3 * n_levels, matrix.n_columns, "Absorbing these effects")
    members = [dummies(groups.codes, groups.count) for groups in effects]
    sums = [(scale_rows(each, weights).T @ thin).toarray() for each in members]
    size = np.sqrt(matrix.column_squares(weights))
    columns = (each.toarray() for each in [thin])  # only poorly linked effects ask for them
    centre, spread = np.zeros(thin.shape[1]), size[matrix.is_sparse]
    levels = effect_levels(columns, centre, effects, sums, weights, spread)
    every = sparse.hstack([thin, *members], format="csr")
    source = SparseMatrix(matrix.dense, every, np.r_[matrix.is_sparse, np.ones(n_levels, bool)])
    mix = np.eye(source.n_columns, matrix.n_columns)
    mix[matrix.n_columns :, matrix.is_sparse] = -np.vstack(levels)
    return Combined(source, mix).keeping_digits(weights, 10 * SHARE_OF_SPREAD * size), levels


def _demeaned(
    matrix: SparseMatrix, effects: Sequence[Groups], weights: Array | None
) -> tuple[sparse.csr_array, sparse.csr_array] | None:
    """The sparse columns less their group means, and those means, unless that would fill them."""
    if len(effects) > 1:
        return None
    (groups,) = effects
    members = dummies(groups.codes, groups.count)
    totals = scale_rows(members, weights).T @ matrix.thin
    means = scale_rows(totals.tocsr(), 1 / groups.mass(weights))
    if groups.sizes @ np.diff(means.indptr) > MOST_FILL * matrix.thin.nnz:
        return None
    left, mass = matrix.thin - members @ means, weighted(np.ones(matrix.n_rows), weights)
    before, after = (np.sqrt(mass @ each.power(2)) for each in (matrix.thin, left))
    left.data *= (after > 10 * SHARE_OF_LEVEL * before)[left.indices]  # as in `absorb`
    return left, means


def absorbed_gram(
    blocks: Sequence[Array], effects: Sequence[Groups], weights: Array | None
) -> tuple[Array, Array, list[Array]]:
    """The Gram matrix of what `absorb` would leave, its diagonal beforehand, and the levels.

    This takes one pass over the rows, but keeps few digits of a column that is mostly absorbed.
    """
    columns = _columns(*blocks)
    centre = np.array([typical_row(column[:, None])[0] for column in example_rows(columns)])
    codes = _together(*(groups.codes for groups in effects))
    counts = [groups.count for groups in effects]
    gram, *by_group = _centred_products(columns, centre, codes, counts, weights)
    levels = effect_levels(columns, centre, effects, by_group, weights, np.sqrt(np.diag(gram)))
    explained = sum(total.T @ level for total, level in zip(by_group, levels, strict=True))
    return gram - explained, np.diag(gram), [levels[0] + centre, *levels[1:]]


@by_row
def _columns(*blocks: Array) -> list[Array]:
    return [column for block in blocks for column in np.atleast_2d(block.T)]


@by_row
def _together(*arrays: Array) -> Sequence[Array]:
    """Several arrays as one argument, so that each partition gets its own rows of them all."""
    return arrays


@summed
def _totals(columns: Sequence[Array], weights: Array | None) -> tuple[Array, float]:
    totals = [
        column.sum(dtype=float) if weights is None else weights @ column for column in columns
    ]
    return np.array(totals), len(columns[0]) if weights is None else weights.sum()


@summed
def _centred_sums(
    columns: Sequence[Array],
    centre: Array,
    codes: Sequence[Array],
    counts: Sequence[int],
    weights: Array | None,
) -> tuple[Array, ...]:
    """The centred columns' sums of squares, and then their sums in each effect's groups."""

    adders = list(map(group_adder, codes, counts))

    def summarise(j: int) -> tuple[Array, ...]:
        column = columns[j] - centre[j]
        values = weighted(column, weights)
        return np.einsum("i,i", column, values), *(add_up(values) for add_up in adders)

    each = in_threads(summarise, range(len(columns)), len(columns[0]))
    return tuple(np.array(found).T for found in zip(*each, strict=True))


@summed
def _centred_products(
    columns: Sequence[Array],
    centre: Array,
    codes: Sequence[Array],
    counts: Sequence[int],
    weights: Array | None,
) -> tuple[Array, ...]:
    """The same, with all their products in place of the squares."""
    n_rows = len(columns[0])
    values = np.empty((len(columns), n_rows))

    def weigh(rows: slice) -> Array:
        block = np.array([column[rows] for column in columns], dtype=float)
        block -= centre[:, None]
        np.multiply(block, 1 if weights is None else weights[rows], out=values[:, rows])
        return products(block.T, values[:, rows].T)

    gram = np.sum(in_blocks(weigh, n_rows), axis=0)
    jobs = list(product(map(group_adder, codes, counts), values))
    totals = in_threads(lambda job: job[0](job[1]), jobs, n_rows)
    starts = range(0, len(jobs), len(values))
    return gram, *(np.array(totals[start : start + len(values)]).T for start in starts)


@by_row
def _less_effects(
    columns: Sequence[Array], centre: Array, codes: Sequence[Array], levels: Sequence[Array]
) -> Array:
    n_rows = len(columns[0])
    left = np.empty((len(columns), n_rows))

    def subtract(j: int) -> None:
        effects = [np.ascontiguousarray(level[:, j]) for level in levels]
        for rows in row_blocks(n_rows, least=THREADED_ROWS):
            block = np.subtract(columns[j][rows], centre[j], out=left[j, rows])
            for own, effect in zip(codes, effects, strict=True):
                block -= effect.take(own[rows])

    in_threads(subtract, range(len(left)), n_rows)
    return left.T


def singletons(effects: Sequence[Groups]) -> Array:
    """Rows alone in a group, and rows left alone once those go. They carry no information."""
    alone = np.zeros(len(effects[0].codes), dtype=bool)
    for groups in effects:
        if 1 in groups.sizes:
            alone |= (groups.sizes == 1).take(groups.codes)
    rows = np.flatnonzero(alone)
    if not any(1 in g.sizes - np.bincount(g.codes[rows], minlength=g.count) for g in effects):
        return alone
    # Once a group has one row left, the sum of its rows' positions says which.
    positions = np.arange(len(alone), dtype=float)
    totals = in_threads(lambda g: group_sums(positions, g.codes, g.count), effects, len(alone))
    left = [np.array([g.sizes, total], int) for g, total in zip(effects, totals, strict=True)]
    changed = [np.arange(groups.count) for groups in effects]
    while True:
        found = [total[at[size[at] == 1]] for (size, total), at in zip(left, changed, strict=True)]
        if not len(rows := np.unique(np.concatenate(found))):
            return alone
        alone[rows] = True
        changed = [groups.codes[rows] for groups in effects]
        for (size, total), at in zip(left, changed, strict=True):
            np.subtract.at(size, at, 1)
            np.subtract.at(total, at, rows)


def parameters(effects: Sequence[Groups], clusters: Sequence[Groups] = ()) -> int:
    """The degrees of freedom that the effects use, as in fixest: none if nested in a cluster."""
    if not effects:
        return 0
    nested = (
        groups
        for groups in declared(effects)
        if any(groups is cluster or groups.nested_in(cluster) for cluster in clusters)
    )
    total = 1 + sum(groups.count - 1 for groups in effects)
    total += sum(each.n_slopes for each in with_slopes(effects))
    return total - sum(groups.count - 1 for groups in nested)
