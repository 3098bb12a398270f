"""Dynamic DML (Lewis and Syrgkanis 2021): peel the periods' effects off the outcome, last first.

Take the later treatments' effects out of the outcome, and what is left is a partially linear model
in period t's treatment, with the past as its controls. With ~ for "less its prediction from the
past at t",

    E[ d~_t (y~ - theta_t d~_t - sum over j > t of theta_j d~_j) ] = 0.

The learners predict y and each d_j as they were observed, never a target that holds an estimate.
So nothing about a held-out unit reaches the learner that predicts it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from scipy.linalg import solve_triangular

from ...debiasing.determined import check_not_determined
from ...debiasing.standard_errors import influence_of
from ...errors import DataError
from ...inference.combining import combined
from ...inference.final_stage import Score, solve
from ...inference.influence import Influence
from ...inference.partial_out import Targets, check_identified
from ...inference.support import without_controls
from ...inference.uncertainty import Caution, Uncertainty
from ...inference.variances.base import Variance
from ...learning.cross_fitting import CrossFitter
from ...learning.features import Features
from ...learning.folds import Split
from ...learning.nuisance import Nuisance
from ...model_frame.design import Design
from ...model_frame.part import Part
from ...numerics.absorb import parameters
from ...numerics.least_squares import LeastSquares
from ...numerics.matrix import Matrix
from ...numerics.rows import Array, side_by_side, variances
from ...numerics.workers import Workers
from .histories import Histories

LEAST_LEFT = 1e-6  # of a treatment's variance, once it has been predicted


@dataclass(frozen=True, eq=False)
class Period:
    """One period's cross-section, with what its past leaves unexplained."""

    design: Design
    treatments: Array  # less any fixed effects
    residuals: list[Array]  # for each split: of y, then of this period's and later treatments
    explained: Array  # the held-out R² of y and of this period's treatments


def residualise(
    histories: Histories,
    period: int,
    learner: Any,
    splits: Sequence[Split],
    seed: int,
    workers: Workers,
) -> Period:
    """Predict the outcome, and the treatments from this period on, from the period's past."""
    final, rows = histories.final, histories.row[:, period]
    d, x = histories.long.d.take(rows), histories.long.x.take(rows)
    design = replace(final, d=d, x=x, effects=histories.effects(period))
    effects, weights, k = list(design.effects.values()), design.weights, len(d)
    past = histories.past(period).within(effects, weights)
    features = Features([past], weights, list(design.clusters.values()), effects)

    onwards = range(period, len(histories.periods))
    observed = features.within(side_by_side(final.y, *map(histories.treatments, onwards)))
    labels = histories.labels
    names = [final.outcome_name, *(f"{name}[{labels[t]}]" for t in onwards for name in d.names)]
    nuisances = [
        Nuisance(name, target, "treatment" if at else "outcome")
        for at, (name, target) in enumerate(zip(names, observed.T, strict=True))
    ]
    own = observed[:, : 1 + k]
    try:
        check_identified(features.matrix, Targets.of(design).holding(own), parameters(effects))
        check_not_determined(replace(design, x=cast(Part, past)))
        residuals = []
        for split in splits:
            learned = CrossFitter.of(features, learner, split, seed, workers)(nuisances)
            residuals.append(observed - side_by_side(*(each.predictions for each in learned)))
        left = variances(residuals[0][:, : 1 + k], weights) / variances(own, weights)
        if (left[1:] < LEAST_LEFT).any():
            raise DataError("The learner predicts the treatment perfectly from the past.")
    except DataError as error:
        raise DataError(
            f"In {histories.periods.name} {labels[period]}, where the controls include the unit's "
            f"past: {error}"
        ) from None
    return Period(design, own[:, 1:], residuals, 1 - left)


def peel(periods: Sequence[Period], split: int, variance: Variance) -> tuple[Array, Uncertainty]:
    """The effects by period, on one split."""
    k = periods[0].treatments.shape[1]
    effects, links = np.zeros(k * len(periods)), np.eye(k * len(periods))
    influences: list[Influence] = []
    for at in reversed(range(len(periods))):
        own, later = slice(k * at, k * at + k), slice(k * at + k, None)
        design = periods[at].design
        y, d, d_later = np.split(periods[at].residuals[split], [1, 1 + k], axis=1)
        groups = list(design.effects.values())
        peeled = y[:, 0] - d_later @ effects[later]
        score = Score(peeled, d, partialled=parameters(groups), effects=groups, cross_fitted=True)
        solution = solve(score, design.weights)
        effects[own] = solution.coef
        influences.insert(0, influence_of(solution))
        links[own, later] = LeastSquares(Matrix.of(d), d_later, design.weights).coef

    # An error in a later effect passes to this one, as far as this treatment predicts that one.
    passed_on = solve_triangular(links, np.eye(len(links)), unit_diagonal=True)
    found = _as_supported(variance.assess(*influences), periods, variance)
    return effects, combined(found, passed_on)


def _as_supported(found: Uncertainty, periods: Sequence[Period], variance: Variance) -> Uncertainty:
    """A learner's residuals do not show how few units or clusters are treated."""
    bare = variance.assess(*(without_controls(p.treatments, None, p.design) for p in periods))
    found = found.withholding(*(Caution(at & bare.withheld, text) for at, text in bare.cautions))
    if bare.own_df is None:
        return found
    return replace(found, own_df=np.minimum(found.each_df, bare.own_df), form=None)
