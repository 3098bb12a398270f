"""A panel's variables net of unit and period effects, and what those leave identified."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...errors import DataError, dropped_note
from ...inference.partial_out import Targets, check_identified, spreads
from ...numerics.least_squares import LeastSquares
from ...numerics.low_rank import LowRankProblem, remove_effects
from ...numerics.matrix import Matrix, check_memory
from ...numerics.rows import Array, side_by_side
from .panel import Panel


class WithinPanel(NamedTuple):
    """The outcome and the regressors, net of unit and period effects."""

    y: Array  # units x periods
    x: Array  # regressors x units x periods, the treatments first
    names: list[str]
    protected: Array  # for each regressor, whether it must be kept out of any penalty
    notes: list[str]


def within_variables(panel: Panel) -> WithinPanel:
    """A treatment that is not identified is an error, and such a control is dropped."""
    design, observed = panel.design, panel.observed
    targets, first = Targets.of(replace(design, weights=None)), 1 + len(design.d)
    levels, dummies = _group_dummies(panel)
    names = levels + design.x.names
    check_memory(observed.size, 3 * (first + len(names)), "This panel")
    values = side_by_side(targets.values, *dummies, design.x.array) if names else targets.values
    within = remove_effects(panel.wide(values, 0.0), observed)
    if not observed.all():
        within *= observed
    cells = within.reshape(len(within), -1).T
    targets = targets.holding(cells[:, :first]).check(by="the unit and period effects")
    if len(within) == 2:
        return WithinPanel(within[0], within[1:], design.d.names, np.ones(1, dtype=bool), [])

    floor = spreads(values[:, first:], None)[1]
    kept = np.flatnonzero(np.linalg.norm(cells[:, first:], axis=0) > floor)
    protected = np.isin(kept, np.r_[: len(levels), len(levels) + design.x.always])
    kept = np.r_[kept[protected], kept[~protected]]  # of two equal columns, the first stays
    always = kept[: np.count_nonzero(protected)]
    controls = Matrix.with_intercept(cells[:, first + kept])
    check_identified(controls, targets)
    if controls.n_columns < design.nobs - sum(observed.shape):
        kept = kept[LeastSquares(controls, cells[:, :0]).kept[1:] - 1]
    kept = np.sort(kept)
    dropped = np.setdiff1d(np.arange(len(levels), len(names)), kept)
    return WithinPanel(
        within[0],
        within[np.r_[1:first, first + kept]],
        design.d.names + [names[j] for j in kept],
        np.r_[np.ones(len(design.d), dtype=bool), np.isin(kept, always)],
        dropped_note("control", [names[j] for j in dropped]),
    )


def _group_dummies(panel: Panel) -> tuple[list[str], list[Array]]:
    """Names and columns for the groups that the unit and period effects do not already hold."""
    design, names, dummies = panel.design, [], []
    sides = [design.extra[side].groups() for side in ("unit", "time")] if design.effects else []
    for name, groups in design.effects.items():
        if not any(side.nested_in(groups) for side in sides):
            check_memory(panel.row.size, 3 * groups.count, f"A dummy for each level of {name}")
            names += [f"{name} (group {level + 1})" for level in range(1, groups.count)]
            dummies.append(groups.codes[:, None] == np.arange(1, groups.count))
    return names, dummies


def check_overlap(panel: Panel, problem: LowRankProblem, treated: Array) -> None:
    alone = problem.out_of_reach() & treated
    if alone.any():
        raise DataError(
            f"No untreated row has controls like those of {panel.named(alone.any(axis=1))} once "
            "treated, so their outcome cannot be predicted. Drop those units, or merge or leave "
            "out the category that only treated rows are in."
        )
