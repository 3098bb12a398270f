"""Controls, which in a discontinuity only take noise out of the outcome."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import FormulaError
from ...learning.cross_fitting import CrossFitter
from ...learning.features import Features
from ...learning.folds import make_splits
from ...learning.nuisance import Nuisance
from ...numerics.absorb import absorb
from ...numerics.rows import Array, means, side_by_side, weights_at
from ...numerics.workers import Workers
from .bandwidth import Pilot
from .jump import Discontinuity
from .local_polynomial import TIE, Pair
from .window import Window

PILOT_ROWS_PER_CONTROL = 40  # in the sample; a side's pilot window holds about a fifth of its rows


def pilots(problem: Discontinuity) -> list[Pilot]:
    """Each side's data, for choosing the bandwidths."""
    if problem.effects or len(problem.control_names) * PILOT_ROWS_PER_CONTROL > problem.design.nobs:
        problem = replace(problem.without_controls(), targets=_less_controls(problem))
    coarsest = min(problem.variance.clusters.values(), key=lambda g: g.count, default=None)
    return [
        Pilot(side, data, problem.targets.shape[1], problem.row_errors, coarsest)
        for side, data in zip(problem.sides, problem.by_side, strict=True)
    ]


def _less_controls(problem: Discontinuity) -> Array:
    """The targets, less what the controls and groups explain in the whole sample."""
    weights = problem.design.weights
    window = Window(problem.sides, Pair(*(side.distance[-1] * TIE for side in problem.sides)))
    regression = window.regression(
        problem.degree + 3,
        window.of(problem.targets),
        weights_at(weights, window.rows),
        window.of(problem.controls),
        problem.effects,
    )
    if regression.n_adjusted * 2 > len(window.rows) and not problem.effects:
        return problem.targets  # so many controls would explain the noise too
    trend = regression.fit.coef
    bare = window.regression(regression.degree, window.of(problem.targets)[:, :0], None).fit.matrix
    kept = np.r_[: 1 + 2 * regression.degree, -1]
    adjusted = np.empty_like(problem.targets)
    adjusted[window.rows] = regression.fit.residuals + bare.matvec(trend[kept])
    return adjusted - means(adjusted, weights) + means(problem.targets, weights)


def with_learned_controls(
    problem: Discontinuity,
    bandwidth: Pair,
    learner: Any,
    folds: int | str,
    seed: int,
    n_jobs: int,
) -> Discontinuity:
    """The controls become out-of-fold predictions of the targets (Noack, Olma and Rothe 2021).

    One prediction serves both sides, so however poor it is, it cannot jump at the cut-off.
    """
    design, window = problem.design, Window(problem.sides, bandwidth)
    if not len(design.x):
        raise FormulaError("learner= predicts from controls, and there are none: y ~ d | controls.")
    linear = [j for j, column in enumerate(design.x.columns) if _is_category(column)]
    linear = sorted({*linear, *design.x.always.tolist()})

    # The learner need not explain the trend, the jump or the groups, which are fitted anyway.
    weights = weights_at(design.weights, window.rows)
    left, is_near = np.zeros_like(problem.targets), np.zeros(design.nobs, dtype=bool)
    left[window.rows] = window.regression(
        problem.degree, window.of(problem.targets), weights, None, problem.effects
    ).fit.residuals
    is_near[window.rows] = True
    names = [design.outcome_name, *design.d.names][: left.shape[1]]
    nuisances = [
        Nuisance(name, target, role, is_near)
        for name, target, role in zip(names, left.T, ("outcome", "treatment"), strict=False)
    ]

    part = design.x
    if problem.effects:
        part = replace(part, absorbed=absorb(part.blocks(), problem.effects, design.weights).left)
    (split,) = make_splits(design, folds, 1, seed, side_by_side(1.0 * is_near))
    with Workers(n_jobs, 1, "Cross-fitting") as workers:
        learned = CrossFitter.of(Features.of(design, [part]), learner, split, seed, workers)(
            nuisances
        )
    return replace(
        problem,
        controls=side_by_side(design.x.array[:, linear], *(each.predictions for each in learned)),
        control_names=[*(design.x.names[j] for j in linear), *(f"predicted {n}" for n in names)],
    )


def _is_category(column: Sequence[Any]) -> bool:
    return all(atom.kind in ("level", "contrast") for atom in column)
