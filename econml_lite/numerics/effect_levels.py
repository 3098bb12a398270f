"""The value of each level of some fixed effects, from the columns' sums in their groups.

One effect needs only means. Two are solved directly if one has few levels, and more by iteration.
"""

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ..errors import DataError
from .overlaps import MAX_DENSE_CELLS, SINGULAR, SweptGram, cell_mass
from .partitioned import NEEDS_MEMORY, Partitioned
from .rows import Array, Groups, extremes, row_blocks, side_by_side, take_rows
from .threads import in_shares

TOLERANCE = 1e-11  # as a share of a column's spread
MAX_STEPS = 10_000
MAX_SHORT_SIDE = 600
UNEVEN = 1e8  # a ratio of weights, beyond which conjugate gradients may overlook the lightest rows
FOUND = 1e-7  # the error allowed in any row of a known column, however light the row
PASSES = 60  # over the rows, after which conjugate gradients have cost what `within` would


def effect_levels(
    columns: Iterable[Array],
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
    columns: Iterable[Array],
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
        return two_way_effects(cell_mass(units, others[0], weights), *sums)
    spread = np.where(spread > 0, spread, 1)
    found = _by_conjugate_gradients(effects, [each / spread for each in sums], weights)
    if found is None and isinstance(columns, Partitioned):
        raise DataError(f"Absorbing such poorly linked or unevenly weighted effects {NEEDS_MEMORY}")
    if found is None:
        values, terms = (side_by_side(*columns) - centre) / spread, [(e, True, ()) for e in effects]
        found = _split(by_within(values, terms, weights).x, effects)
    return [each * spread for each in found]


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
    (units, *others), gram = effects, SweptGram(effects, weights)
    scale = gram.diagonal()[:, None] ** -0.5

    def times_gram(scaled: Array) -> Array:
        return (scale * gram.times(scale * scaled.reshape(len(scale), -1))).ravel()

    # All the columns make one system, so that each step reads the links once.
    cross = scale * (np.vstack(sums[1:]) - gram.through_units(sums[0]))
    probe = None
    if heaviest > UNEVEN * lightest:  # a column with known levels shows whether any is overlooked
        size = gram.unit_mass.sum() ** -0.5
        probe = size * np.random.default_rng(0).normal(size=(len(scale), 1))
        cross = np.hstack([cross, scale * gram.times(probe)])
    system = LinearOperator((cross.size, cross.size), times_gram, dtype=float)
    steps = 1 + PASSES * gram.n_rows * len(others) // gram.n_entries
    if isinstance(units.codes, Partitioned):  # `within` cannot take over
        steps = MAX_STEPS
    found, unfinished = cg(system, cross.ravel(), rtol=0, atol=TOLERANCE, maxiter=steps)
    if unfinished:
        return None
    coef = scale * found.reshape(cross.shape)
    if probe is not None:
        coef, error = coef[:, :-1], (coef[:, -1:] - probe) / size
        missed = [-gram.unit_means(error), *_split(error, others)]
        if not _largest_in_a_row(effects, missed) < FOUND:
            return None
    return [sums[0] / gram.unit_mass - gram.unit_means(coef), *_split(coef, others)]


def _largest_in_a_row(effects: Sequence[Groups], levels: Sequence[Array]) -> float:
    """The size of the largest sum of a row's levels."""
    parts = (take_rows(own[:, 0], g.codes) for own, g in zip(levels, effects, strict=True))
    return float(np.abs(extremes(reduce(operator.add, parts))).max())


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
