"""The coefficients without and with the controls, exactly as `ols` would report them."""

from dataclasses import dataclass

import numpy as np

from ...inference.final_stage import Score, solve
from ...inference.influence import Influence, check_spare_rows
from ...inference.partial_out import (
    Targets,
    absorb_effects,
    drop_redundant_instruments,
    effects_leverage,
)
from ...inference.variances.base import Variance
from ...model_frame.design import Design
from ...numerics.least_squares import LeastSquares
from ...numerics.matrix import Matrix
from ...numerics.rows import Array


@dataclass(frozen=True, eq=False)
class Coefficients:
    values: Array
    influence: Influence
    kept: Array  # the positions of the controls that are not redundant


def short_regression(design: Design, variance: Variance) -> Coefficients:
    intercept = Matrix(np.ones((design.nobs, 1)))
    return _partialled(design, Targets.of(design), intercept, variance, with_effects=False)


def long_regression(design: Design, variance: Variance, reported: bool = True) -> Coefficients:
    """Unless it is `reported`, it only shows what the data support, which needs no leverages."""
    within = absorb_effects(design)
    controls = within.design.x.matrix(design.intercept)
    return _partialled(design, within.targets, controls, variance, within.rank, reported=reported)


def _partialled(
    design: Design,
    targets: Targets,
    matrix: Matrix,
    variance: Variance,
    absorbed: int = 0,
    with_effects: bool = True,
    reported: bool = True,
) -> Coefficients:
    controls = LeastSquares(matrix, targets.values, design.weights)
    used = controls.rank + absorbed
    check_spare_rows(design.nobs, used + len(design.d))
    left, _ = drop_redundant_instruments(targets.holding(controls.residuals).check())
    leverage = None
    if variance.needs_leverage:
        leverage = effects_leverage(design) if with_effects else 0.0
        if reported:
            leverage = leverage + controls.leverage()
    effects = list(design.effects.values()) if with_effects else []
    solution = solve(Score(left.y, left.d, None, used, leverage, controls, effects), design.weights)
    return Coefficients(solution.coef, Influence.of(solution), controls.kept)
