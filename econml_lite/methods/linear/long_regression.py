"""The regression that partialling out stands for, in which the controls have coefficients too."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...inference.estimates import Estimates
from ...inference.final_stage import Score, Solution
from ...inference.partial_out import Within, effects_leverage
from ...inference.uncertainty import Caution, Uncertainty
from ...inference.variances.base import Variance
from ...model_frame.design import INTERCEPT
from ...numerics.least_squares import LeastSquares
from ...numerics.matrix import Matrix
from ...numerics.rows import Array, side_by_side


def every_coefficient(
    within: Within,
    short: Score,
    variance: Variance,
    estimator: Callable[..., tuple[Solution, Uncertainty]],
) -> Estimates:
    """The intercept, the controls that were kept and the treatments, with one covariance."""
    design, weights = within.design, within.design.weights
    assert short.controls is not None
    kept = short.controls.kept
    controls = short.controls.matrix.select(kept)
    offered = [INTERCEPT, *design.x.names] if design.intercept else design.x.names
    names = [*(offered[j] for j in kept), *design.d.names]

    leverage = effects_leverage(design) if variance.needs_leverage else None
    score = Score(
        design.y, None, None, short.partialled - short.controls.rank, leverage, None, short.effects
    )
    if short.instruments is None:
        d = design.d.matrix(design.intercept)
        if isinstance(short.treatments, Matrix) and (sparse := design.d.sparse_rows):
            d = sparse.after_intercept() if design.intercept else sparse
        score = replace(score, treatments=controls.joined(d))
    else:  # each control is its own instrument
        exogenous = controls.to_array()
        treatments = side_by_side(exogenous, design.d.array)
        score = replace(score, treatments=treatments, instruments=side_by_side(exogenous, short.z))
    nothing = side_by_side(short.outcome)[:, :0]
    solution, uncertainty = estimator(
        score, LeastSquares(Matrix.of(nothing), nothing, weights), variance
    )
    coef = solution.coef
    if short.instruments is not None and controls.shift is not None:
        coef, uncertainty = _unshifted(coef, uncertainty, controls.shift)
    names = [names[j] for j in solution.stage.kept]
    return Estimates(names=names, estimates=coef, **uncertainty.fields())


def _unshifted(coef: Array, found: Uncertainty, shift: Array) -> tuple[Array, Uncertainty]:
    """With the intercept where the controls are zero, and not where they are typical."""
    mix = np.eye(len(coef))
    mix[0, : len(shift)] -= shift
    moved = found.of(mix)
    added = [Caution(about & ~found.withheld, text) for about, text in moved.cautions]
    return mix @ coef, replace(moved, cautions=[*found.cautions, *added], remarks=found.remarks)
