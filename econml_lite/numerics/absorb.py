"""Fixed effects: remove group means instead of estimating a dummy for each group."""

from collections.abc import Sequence

import numpy as np

from ..errors import DataError
from .rows import Array, Groups, group_sums, weighted

TOLERANCE = 1e-12
MAX_SHORT_SIDE = 600


def absorb(
    values: Array, effects: Sequence[Groups], weights: Array | None = None
) -> tuple[Array, list[Array]]:
    """What is left of each column after the effects, and the effects (levels x columns)."""
    if len(effects) == 1:
        (groups,) = effects
        mass = np.bincount(groups.codes, weights, groups.count)
        levels = [group_sums(weighted(values, weights), groups.codes, groups.count) / mass[:, None]]
    elif len(effects) == 2 and _is_short_panel(*effects):
        levels = _two_way(values, effects, weights)
    else:
        levels = _many_way(values, effects, weights)
    left = np.array(values, order="F")
    for groups, level in zip(effects, levels, strict=True):
        for j in range(left.shape[1]):
            left[:, j] -= np.take(level[:, j], groups.codes)
    return left, levels


def _is_short_panel(first: Groups, second: Groups) -> bool:
    short, cells = min(first.count, second.count), first.count * second.count
    return short <= MAX_SHORT_SIDE and cells <= 8 * len(first.codes) + 100_000


def two_way_effects(mass: Array, unit_sums: Array, period_sums: Array) -> tuple[Array, Array]:
    """By FWL: sweep out the units, which leaves a small regression on the period dummies.

    `mass` is the weight in each unit (row) and period (column). The sums have a column for each
    variable. A unit or period with no weight gets an effect of zero.
    """
    unit_mass, period_mass = (np.where(s > 0, s, 1.0)[:, None] for s in (mass.sum(1), mass.sum(0)))
    shares, unit_means, root = mass / unit_mass, unit_sums / unit_mass, np.sqrt(period_mass)
    spectrum, vectors = np.linalg.eigh(np.eye(len(root)) - mass.T @ shares / root / root.T)
    vectors = vectors[:, spectrum > 1e-11] / root  # one zero for each connected set of units
    cross = period_sums - mass.T @ unit_means
    by_period = vectors / spectrum[spectrum > 1e-11] @ (vectors.T @ cross)
    return unit_means - shares @ by_period, by_period


def _two_way(values: Array, effects: Sequence[Groups], weights: Array | None) -> list[Array]:
    units, periods = sorted(effects, key=lambda groups: -groups.count)
    cells = units.codes * periods.count + periods.codes
    mass = np.bincount(cells, weights, units.count * periods.count).reshape(units.count, -1)
    values = weighted(values, weights)
    sums = (group_sums(values, groups.codes, groups.count) for groups in (units, periods))
    by_unit, by_period = two_way_effects(mass.astype(float, copy=False), *sums)
    return [by_unit, by_period] if units is effects[0] else [by_period, by_unit]


def _many_way(values: Array, effects: Sequence[Groups], weights: Array | None) -> list[Array]:
    import within

    codes = np.array([groups.codes for groups in effects], dtype=np.uint32).T
    # The solver's tolerance is relative to each column, so its level must not hide its spread.
    centre = values.mean(axis=0)
    scale = np.abs(values - centre).max(axis=0) + np.finfo(float).tiny
    solution = within.solve_batch(
        codes,
        np.asfortranarray((values - centre) / scale),
        weights=None if weights is None else weights / weights.mean(),
        options=within.LsmrOptions(tol=TOLERANCE, maxiter=10_000),
    )
    if not all(solution.converged):
        raise DataError("The fixed effects did not converge. Absorb fewer, or coarser, effects.")
    ends = np.cumsum([groups.count for groups in effects])
    levels = np.split(solution.x * scale, ends[:-1])
    levels[0] = levels[0] + centre
    return levels


def singletons(effects: Sequence[Groups]) -> Array:
    """Rows alone in a group, and rows left alone once those go. They carry no information."""
    alone = np.zeros(len(effects[0].codes), dtype=bool)
    while True:
        before = alone.sum()
        for groups in effects:
            sizes = np.bincount(groups.codes[~alone] if alone.any() else groups.codes)
            if (sizes == 1).any():
                alone |= np.isin(groups.codes, np.flatnonzero(sizes == 1))
        if alone.sum() == before:
            return alone


def parameters(effects: Sequence[Groups], clusters: Sequence[Groups] = ()) -> int:
    """The degrees of freedom that the effects use, as in fixest: none if nested in a cluster."""
    if not effects:
        return 0
    counted = (
        groups
        for groups in effects
        if not any(groups is cluster or groups.nested_in(cluster) for cluster in clusters)
    )
    return 1 + sum(groups.count - 1 for groups in counted)
