"""How `learner="auto"` saves time: it tunes once, and boosts only as far as that pays."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..numerics.rows import Array, Groups, group_sums, weighted, weights_at
from .presets import Examples
from .process import TunedKernels
from .tuning import Tuning

CONVINCING = 1.5  # the t statistic at which a learner has shown that it adds to the others
ALL_ROWS_UP_TO = 100_000
FEWEST_FOR_ONE_FOLD = 20_000  # rows with effects; a gain that a fold misses is then negligible


@dataclass(frozen=True, eq=False)
class Settled:
    """What the first split decides for the others, by the name of the nuisance."""

    kernels: dict[str, TunedKernels] = field(default_factory=dict)
    boosted: dict[str, bool] = field(default_factory=dict)


def adds_to(others: Array, newcomer: Array, target: Array, weights: Array | None) -> bool:
    """Whether held-out errors of the others are smaller after a step towards the newcomer."""
    gains = weighted((target - others) * (newcomer - others), weights)
    return bool(gains.sum() > CONVINCING * np.sqrt(gains @ gains))


def fit_on_fewer_rows(
    fit: Callable[[Examples], Any],
    everyone: Examples,
    training: Array,
    held_out: Array,
    index: Array | None,
) -> tuple[Array, Tuning | None]:
    """Predictions for the held-out rows. `everyone.x` has the distinct rows that `index` points to.

    Rows that repeat are merged. Beyond `ALL_ROWS_UP_TO`, the rows used grow as the root of all.
    """
    rows = np.flatnonzero(training)
    y, cell = everyone.y[rows], everyone.cell[rows]
    weights = weights_at(everyone.weights, rows)
    if np.ptp(y) == 0:  # classifiers refuse a single class
        return np.full(held_out.sum(), y[0]), None
    if index is not None:
        key = index[rows].astype(np.intp) * (cell.max() + 1) + cell
        alike = Groups.of(2 * key + (y == 1) if everyone.probability else key)
        mass, examples = alike.mass(weights).astype(float), alike.examples()
        y = group_sums(weighted(y, weights), alike.codes, alike.count) / mass
        rows, cell, weights = index[rows[examples]], cell[examples], mass
    kept = np.random.default_rng(everyone.seed).random(len(y)) < np.sqrt(ALL_ROWS_UP_TO / len(y))
    weights = weights_at(weights, kept)
    rule = fit(
        replace(everyone, x=everyone.x[rows[kept]], y=y[kept], weights=weights, cell=cell[kept])
    )
    if index is None:
        return rule.predict(everyone.x[held_out]), rule.tuning
    return rule.predict(everyone.x)[index[held_out]], rule.tuning
