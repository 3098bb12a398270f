"""The coefficients without and with the controls, exactly as `ols` would report them."""

from dataclasses import dataclass, replace

import numpy as np

from ...inference.final_stage import Score, solve
from ...inference.influence import Influence, check_spare_rows
from ...inference.partial_out import (
    Targets,
    absorb_effects,
    controls_leverage,
    drop_redundant_instruments,
    effects_leverage,
)
from ...inference.uncertainty import Uncertainty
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
    targets = Targets.of(design)
    intercept = LeastSquares(Matrix(np.ones((design.nobs, 1))), targets.values, design.weights)
    leverage = intercept.leverage() if variance.needs_leverage else None
    return _partialled(replace(design, effects={}), targets, intercept, 0, leverage)


def long_regression(design: Design, variance: Variance) -> Coefficients:
    within = absorb_effects(design)
    controls, leverage = within.regress_on_controls(None)[0], None
    if variance.needs_leverage:
        leverage = controls_leverage(controls, design)
    return _partialled(design, within.targets, controls, within.rank, leverage)


def supported(
    design: Design, variance: Variance, controls: LeastSquares | None = None
) -> tuple[Uncertainty, Array]:
    """What the data support, where neither coefficient is reported; and the controls that are kept.

    That needs no leverage in the controls. `controls` passes in the regression on them.
    """
    within = absorb_effects(design)
    controls = controls or within.regress_on_controls(None)[0]
    leverage = effects_leverage(design) if variance.needs_leverage else None
    long = _partialled(design, within.targets, controls, within.rank, leverage)
    if variance.independent_units and not variance.needs_regression:
        return variance.assess(long.influence), long.kept  # the controls can only weaken it
    return variance.assess(short_regression(design, variance).influence, long.influence), long.kept


def _partialled(
    design: Design,
    targets: Targets,
    controls: LeastSquares,
    absorbed: int,
    leverage: Array | float | None,
) -> Coefficients:
    used = controls.rank + absorbed
    check_spare_rows(design.nobs, used + len(design.d))
    left, _ = drop_redundant_instruments(targets.holding(controls.residuals).check())
    effects = list(design.effects.values())
    solution = solve(Score(left.y, left.d, None, used, leverage, controls, effects), design.weights)
    return Coefficients(solution.coef, Influence.of(solution), controls.kept)
