"""Fixed effects: remove group means instead of estimating a dummy for each group.

The effects are found from sums over rows, so the same code serves data read in partitions.
"""

from collections.abc import Sequence
from functools import partial
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..errors import DataError
from .least_squares import SHARE_OF_LEVEL, negligible
from .matrix import Matrix, check_memory
from .partitioned import NEEDS_MEMORY, Partitioned, by_row, example_rows, summed
from .rows import (
    THREADED_ROWS,
    Array,
    Groups,
    extremes,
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
from .sparse_matrix import SparseMatrix, dummies, scale_rows
from .swept import declared, with_slopes
from .threads import in_shares, in_threads

TOLERANCE = 1e-11  # as a share of a column's spread
MAX_STEPS = 10_000
MAX_SHORT_SIDE = 600
MAX_DENSE_CELLS = 2**26
SINGULAR = 1e-11  # an eigenvalue or pivot of the scaled Gram matrix, below which it counts as zero
UNEVEN = 1e8  # a ratio of weights, beyond which conjugate gradients overlook the lightest rows
MOST_FILL = 10  # times as many entries as a sparse matrix had, once it is absorbed
PASSES = 60  # over the rows, after which conjugate gradients have cost what `within` would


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
        levels = _effects(columns, centre, effects, by_group, weights, np.sqrt(squares))
        left = _less_effects(columns, centre, codes, levels)
        left = swept[0].less_slopes(left, weights) if swept else left
    floor = negligible(np.sqrt(squares), np.abs(centre) * np.sqrt(mass))
    survives = np.sqrt(sums_of_squares(left, weights)) > 10 * floor
    if not survives.all():  # an absorbed column must not live on as rounding error
        left = left * survives
    return Absorbed(left, [levels[0] + centre, *levels[1:]], squares, floor)


def absorb_beside(
    blocks: Sequence[Array], matrix: Matrix, effects: Sequence[Groups], weights: Array | None
) -> tuple[Absorbed, Matrix]:
    """`absorb` of the blocks and then the matrix, whose columns come back apart from `left`.

    Sparse columns stay sparse if each lies within a few groups of the only effect.
    """
    k = sum(1 if block.ndim == 1 else block.shape[1] for block in blocks)
    if not isinstance(matrix, SparseMatrix) or not (found := _demeaned(matrix, effects, weights)):
        left, levels, squares, floor = absorb([*blocks, matrix.to_array()], effects, weights)
        return Absorbed(left[:, :k], levels, squares[:k], floor[:k]), Matrix.of(left[:, k:])
    (thin, means), is_sparse = found, np.r_[np.zeros(k, dtype=bool), matrix.is_sparse]
    left, (of_dense,), squares, floor = absorb([*blocks, matrix.dense], effects, weights)
    every = np.empty((len(means), len(is_sparse)))
    every[:, ~is_sparse], every[:, is_sparse] = of_dense, means
    absorbed = Absorbed(left[:, :k], [every], squares[:k], floor[:k])
    return absorbed, SparseMatrix(left[:, k:], thin, matrix.is_sparse)


def _demeaned(
    matrix: SparseMatrix, effects: Sequence[Groups], weights: Array | None
) -> tuple[sparse.csr_array, Array] | None:
    """The sparse columns less their group means, and those means, unless that would fill them."""
    if len(effects) > 1:
        return None
    (groups,) = effects
    members = dummies(groups.codes, groups.count)
    totals = scale_rows(members, weights).T @ matrix.thin
    means = scale_rows(totals.tocsr(), 1 / groups.mass(weights))
    if groups.sizes @ np.diff(means.indptr) > MOST_FILL * matrix.thin.nnz:
        return None
    check_memory(groups.count, matrix.n_columns, "Absorbing these effects")
    left, mass = matrix.thin - members @ means, weighted(np.ones(matrix.n_rows), weights)
    before, after = (np.sqrt(mass @ each.power(2)) for each in (matrix.thin, left))
    left.data *= (after > 10 * SHARE_OF_LEVEL * before)[left.indices]  # as in `absorb`
    return left, means.toarray()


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
    levels = _effects(columns, centre, effects, by_group, weights, np.sqrt(np.diag(gram)))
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


def _effects(
    columns: Sequence[Array],
    centre: Array,
    effects: Sequence[Groups],
    sums: Sequence[Array],
    weights: Array | None,
    spread: Array,
) -> Sequence[Array]:
    """The levels of each effect, from the centred columns' `sums` in its groups."""
    order = np.argsort([-groups.count for groups in effects], kind="stable")
    by_size = [effects[j] for j in order], [sums[j] for j in order]
    found = _largest_first(columns, centre, *by_size, weights, spread)
    return [found[j] for j in np.argsort(order)]


def _largest_first(
    columns: Sequence[Array],
    centre: Array,
    effects: Sequence[Groups],
    sums: Sequence[Array],
    weights: Array | None,
    spread: Array,
) -> Sequence[Array]:
    """`effects` start with the one that has the most levels, whose groups are called units."""
    units, *others = effects
    if not others:
        return [sums[0] / units.mass(weights)[:, None]]
    periods, cells = others[0].count, units.count * others[0].count
    affordable = min(8 * len(units.codes) + 100_000, MAX_DENSE_CELLS)
    if len(others) == 1 and periods <= MAX_SHORT_SIDE and cells <= affordable:
        return two_way_effects(_cell_mass(units, others[0], weights), *sums)
    spread = np.where(spread > 0, spread, 1)
    found = _by_conjugate_gradients(effects, [each / spread for each in sums], weights)
    if found is None and isinstance(columns, Partitioned):
        raise DataError(f"Absorbing such poorly linked or unevenly weighted effects {NEEDS_MEMORY}")
    if found is None:
        values, terms = (side_by_side(*columns) - centre) / spread, [(e, True, ()) for e in effects]
        found = _split(by_within(values, terms, weights).x, effects)
    return [each * spread for each in found]


def _cell_mass(units: Groups, periods: Groups, weights: Array | None) -> Array:
    """The weight of the rows in each unit (row) and period (column)."""
    # Counts in the smallest type that holds them stay in the cache, which is three times as fast.
    kind = np.min_scalar_type(units.sizes.max()) if weights is None else np.dtype(float)
    return _dense_table(units.codes, periods.codes, (units.count, periods.count), weights, kind)


@summed
def _dense_table(
    first: Array, second: Array, shape: tuple[int, int], weights: Array | None, kind: np.dtype
) -> Array:
    mass = np.zeros(shape[0] * shape[1], kind)
    for rows in row_blocks(len(first)):
        cells = second[rows] * shape[0] + first[rows]
        np.add.at(mass, cells, kind.type(1) if weights is None else weights[rows])
    return mass.reshape(-1, shape[0]).T


def two_way_effects(mass: Array, unit_sums: Array, period_sums: Array) -> tuple[Array, Array]:
    """By FWL: sweep out the units, which leaves a small regression on the period dummies.

    `mass` is the weight in each unit (row) and period (column). The sums have a column for each
    variable. A unit or period with no weight gets an effect of zero.
    """
    if (each := float(mass.min())) == mass.max() > 0:  # a balanced panel: two sets of means
        period_means = period_sums / (each * len(mass))
        return unit_sums / (each * mass.shape[1]), period_means - period_means.mean(axis=0)
    blocks = list(row_blocks(len(mass), mass.shape[1], least=1024))
    unit_mass = mass.sum(axis=1, keepdims=True, dtype=float)
    unit_mass[unit_mass == 0] = 1

    def sweep(share: Sequence[slice]) -> Array:
        found = np.zeros((mass.shape[1], mass.shape[1] + unit_sums.shape[1]))
        for units in share:
            scale = unit_mass[units] ** -0.5
            block = mass[units] * scale
            found += np.hstack([block.T @ block, block.T @ (unit_sums[units] * scale)])
        return found

    gram, swept = np.hsplit(np.sum(in_shares(sweep, blocks, mass.size), axis=0), [mass.shape[1]])
    cross = period_sums - swept
    period_mass = gram.sum(axis=1, keepdims=True)  # since each unit's shares sum to one
    root = np.sqrt(np.where(period_mass > 0, period_mass, 1))
    spectrum, vectors = np.linalg.eigh(np.eye(len(root)) - gram / root / root.T)
    vectors = vectors[:, spectrum > SINGULAR] / root  # one zero for each connected set of units
    by_period = vectors / spectrum[spectrum > SINGULAR] @ (vectors.T @ cross)
    explained = np.hstack([by_period.T @ mass[units].T for units in blocks]).T
    return (unit_sums - explained) / unit_mass, by_period


def _by_conjugate_gradients(
    effects: Sequence[Groups], sums: Sequence[Array], weights: Array | None
) -> list[Array] | None:
    """The same FWL step when the other dummies are many. None if the levels are poorly linked."""
    from scipy.sparse.linalg import LinearOperator, cg

    lightest, heaviest = (1, 1) if weights is None else extremes(weights)
    if heaviest > UNEVEN * lightest:
        return None
    (units, *others), n_rows = effects, len(effects[0].codes)
    pairs = list(combinations(effects, 2))
    overlap = dict(zip(pairs, in_threads(partial(_overlap, weights), pairs, n_rows), strict=True))
    overlap |= {(b, a): cells.T for (a, b), cells in overlap.items()}
    overlap |= {(a, a): sparse.diags_array(a.mass(weights), dtype=float) for a in others}
    # Once the units are swept out, the Gram matrix of the other dummies is gram - links'links.
    gram = sparse.block_array([[overlap[a, b] for b in others] for a in others], format="csr")
    links = sparse.hstack([overlap[units, groups] for groups in others], format="csr")
    root = np.sqrt(units.mass(weights))[:, None]
    links.data /= np.repeat(root, np.diff(links.indptr))
    back = links.T
    diagonal = gram.diagonal() - np.bincount(links.indices, links.data**2, links.shape[1])
    scale = np.where(diagonal > SINGULAR * gram.diagonal(), diagonal, np.inf) ** -0.5

    def times_gram(scaled: Array) -> Array:
        coef = scale * scaled
        return scale * (gram @ coef - back @ (links @ coef))

    system = LinearOperator(gram.shape, times_gram, dtype=float)
    steps = 1 + PASSES * n_rows * len(others) // (links.nnz + gram.nnz)
    if isinstance(units.codes, Partitioned):  # `within` cannot take over
        steps = MAX_STEPS
    solve = partial(cg, system, rtol=0, atol=TOLERANCE, maxiter=steps)
    cross = np.vstack(sums[1:]) - back @ (sums[0] / root)
    found, unfinished = zip(*in_threads(solve, scale * cross.T, n_rows), strict=True)
    if any(unfinished):
        return None
    coef = (scale * found).T
    return [(sums[0] / root - links @ coef) / root, *_split(coef, others)]


def _overlap(weights: Array | None, pair: tuple[Groups, Groups]) -> sparse.csr_array:
    """The weight of the rows in each level of one effect and each level of another."""
    first, second = pair
    if first.count * second.count < min(len(first.codes) / 4, MAX_DENSE_CELLS):
        return sparse.csr_array(_cell_mass(first, second, weights), dtype=float)
    return _sparse_table(first.codes, second.codes, (first.count, second.count), weights)


@summed
def _sparse_table(
    first: Array, second: Array, shape: tuple[int, int], weights: Array | None
) -> sparse.csr_array:
    mass = np.ones(len(first)) if weights is None else weights
    return sparse.csr_array((mass, (first.astype(np.int32), second.astype(np.int32))), shape=shape)


def by_within(
    values: Array, terms: Sequence[tuple[Groups, bool, Sequence[Array]]], weights: Array | None
) -> Any:
    """Slower to set up, but its preconditioner copes with long chains of levels, and with slopes.

    Each term has some groups, whether they have intercepts, and the variables with slopes in them.
    """
    import within

    solution = within.solve_batch(
        [within.Effect(g.codes.astype(np.uint32), own, list(slopes)) for g, own, slopes in terms],
        np.asfortranarray(values),
        weights=None if weights is None else weights / weights.mean(),
        options=within.LsmrOptions(tol=TOLERANCE / 10, maxiter=MAX_STEPS),
    )
    if not all(solution.converged):
        raise DataError("The fixed effects did not converge. Absorb fewer, or coarser, effects.")
    return solution


def _split(coef: Array, effects: Sequence[Groups]) -> list[Array]:
    return np.split(coef, np.cumsum([groups.count for groups in effects[:-1]], dtype=int))


def singletons(effects: Sequence[Groups]) -> Array:
    """Rows alone in a group, and rows left alone once those go. They carry no information."""
    alone = np.zeros(len(effects[0].codes), dtype=bool)
    if not any(1 in groups.sizes for groups in effects):
        return alone
    # Once a group has one row left, the sum of its rows' positions says which.
    positions = np.arange(len(alone))
    left = [np.array([g.sizes, group_sums(positions, g.codes, g.count)], int) for g in effects]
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
