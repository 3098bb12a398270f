"""The value of each level of some fixed effects, from the columns' sums in their groups.

One effect needs only means. Two are solved directly if one has few levels, and more by iteration.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from ..errors import DataError
from .partitioned import NEEDS_MEMORY, Partitioned, summed
from .rows import (
    Array,
    Groups,
    extremes,
    row_blocks,
    side_by_side,
    take_rows,
)
from .threads import in_shares, in_threads, shares

TOLERANCE = 1e-11  # as a share of a column's spread
MAX_STEPS = 10_000
MAX_SHORT_SIDE = 600
MAX_DENSE_CELLS = 2**26
SINGULAR = 1e-11  # an eigenvalue or pivot of the scaled Gram matrix, below which it counts as zero
UNEVEN = 1e8  # a ratio of weights, beyond which conjugate gradients may overlook the lightest rows
FOUND = 1e-7  # the error allowed in any row of a known column, however light the row
PASSES = 60  # over the rows, after which conjugate gradients have cost what `within` would


def effect_levels(
    columns: Sequence[Array],
    centre: Array,
    effects: Sequence[Groups],
    sums: Sequence[Array],
    weights: Array | None,
    spread: Array,
) -> list[Array]:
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
    if lightest == 0:
        return None
    (units, *others), n_rows = effects, len(effects[0].codes)
    pairs = list(combinations(effects, 2))
    overlap = dict(zip(pairs, in_threads(partial(_overlap, weights), pairs, n_rows), strict=True))
    overlap |= {(b, a): cells.T for (a, b), cells in overlap.items()}
    overlap |= {(a, a): sparse.diags_array(a.mass(weights), dtype=float) for a in others}
    # Once the units are swept out, the Gram matrix of the other dummies is gram - links'links.
    gram = sparse.block_array([[overlap[a, b] for b in others] for a in others], format="csr")
    tables = [overlap[units, groups] for groups in others]
    links = tables[0] if len(tables) == 1 else sparse.hstack(tables, format="csr")
    root = np.sqrt(units.mass(weights))[:, None]
    links.data /= np.repeat(root, np.diff(links.indptr))
    diagonal = gram.diagonal() - np.bincount(links.indices, links.data**2, links.shape[1])
    scale = np.where(diagonal > SINGULAR * gram.diagonal(), diagonal, np.inf)[:, None] ** -0.5
    runs = shares(units.count, n_rows)
    pieces = [_rows_of(links, run) for run in runs]

    def back(by_unit: Callable[[int], Array]) -> Array:
        """links'v, from each run of units' part of v."""
        parts = in_threads(lambda j: pieces[j].T @ by_unit(j), range(len(runs)), n_rows)
        return reduce(operator.iadd, parts)

    def times_gram(scaled: Array) -> Array:
        coef = scale * scaled.reshape(len(scale), -1)
        return (scale * (gram @ coef - back(lambda j: pieces[j] @ coef))).ravel()

    # All the columns make one system, so that each step reads the links once.
    unit_sums = np.divide(sums[0], root, order="C")
    cross = scale * (np.vstack(sums[1:]) - back(lambda j: unit_sums[runs[j]]))
    probe = None
    if heaviest > UNEVEN * lightest:  # a column with known levels shows whether any is overlooked
        size = np.linalg.norm(root) ** -1
        probe = size * np.random.default_rng(0).normal(size=(len(scale), 1))
        cross = np.hstack([cross, scale * (gram @ probe - links.T @ (links @ probe))])
    system = LinearOperator((cross.size, cross.size), times_gram, dtype=float)
    steps = 1 + PASSES * n_rows * len(others) // (links.nnz + gram.nnz)
    if isinstance(units.codes, Partitioned):  # `within` cannot take over
        steps = MAX_STEPS
    found, unfinished = cg(system, cross.ravel(), rtol=0, atol=TOLERANCE, maxiter=steps)
    if unfinished:
        return None
    coef = scale * found.reshape(cross.shape)
    if probe is not None:
        coef, error = coef[:, :-1], (coef[:, -1:] - probe) / size
        missed = [-(links @ error) / root, *_split(error, others)]
        if not _largest_in_a_row(effects, missed) < FOUND:
            return None
    explained = np.vstack(in_threads(lambda piece: piece @ coef, pieces, n_rows))
    return [(unit_sums - explained) / root, *_split(coef, others)]


def _largest_in_a_row(effects: Sequence[Groups], levels: Sequence[Array]) -> float:
    """The size of the largest sum of a row's levels."""
    parts = (take_rows(own[:, 0], g.codes) for own, g in zip(levels, effects, strict=True))
    return float(np.abs(extremes(reduce(operator.add, parts))).max())


def _rows_of(table: sparse.csr_array, rows: slice) -> sparse.csr_array:
    """A run of rows, without the copy that slicing makes."""
    starts = table.indptr[rows.start : rows.stop + 1]
    entries = slice(starts[0], starts[-1])
    parts = table.data[entries], table.indices[entries], starts - starts[0]
    return sparse.csr_array(parts, shape=(len(starts) - 1, table.shape[1]))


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
    """Rows in the same cell stay apart if that is rare, since adding them up takes a sort."""
    members = first.astype(np.int32), np.arange(len(first) + 1, dtype=np.int32)

    def by_first(values: Array) -> sparse.csc_array:
        return sparse.csr_array((values, *members), shape=(len(first), shape[0])).tocsc()

    cells = by_first(second.astype(np.int32))
    mass = np.ones(len(first)) if weights is None else by_first(weights).data
    table = sparse.csr_array((mass, cells.data, cells.indptr), shape=shape)
    sample = table[::100]
    apart = sample.nnz
    sample.sum_duplicates()
    if sample.nnz <= 0.95 * apart:
        table.sum_duplicates()
    return table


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
