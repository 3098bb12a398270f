"""Backward induction, and the doubly robust value of a sequence of decisions.

Q_t(past, action) is the mean final outcome, net of later costs, if the rule is followed after t.
It is learned by regressing the next period's Q, at the rule's action, on the past in each arm.
While a rule is being learned, that target also keeps the next period's residual.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...inference.variances.base import Variance
from ...learning.cross_fitting import CrossFitter
from ...learning.features import Features
from ...learning.folds import Split, random_split
from ...learning.nuisance import Nuisance
from ...learning.prediction_rules import FittedStack, LinearMember, RowMember, fit_member, fit_stack
from ...numerics.rows import Array, weights_at
from ...numerics.workers import Workers
from .histories import Histories
from .past import Past

Predictor = FittedStack | LinearMember | RowMember


@dataclass(frozen=True, eq=False)
class Study:
    """What a fit keeps, so that a policy uses the same units, learner, folds and variance."""

    histories: Histories
    learner: Any
    split: Split
    variance: Variance
    seed: int
    n_jobs: int


@dataclass(frozen=True, eq=False)
class Course:
    """A rule's actions, and their Q before the period's own cost. Both are periods x units."""

    actions: Array
    q: Array
    predictors: Sequence[dict[bool, Predictor]]  # of Q, by period and action


class Induction:
    """Fits Q on some of the units, and applies it to all."""

    def __init__(self, study: Study, cost: float, workers: Workers):
        histories = study.histories
        self.study, self.cost, self.workers = study, cost, workers
        self.y, self.weights = histories.final.y, histories.final.weights
        self.clusters = list(histories.final.clusters.values())
        self.treated = histories.records.treatments.values[0] == 1
        self.pasts: list[Past] = [histories.past(t) for t in range(len(self.treated))]
        self.features = [Features([past], self.weights, self.clusters) for past in self.pasts]

    def course(self, training: Array, given: Array | None = None) -> Course:
        """Follow the `given` actions or, without any, the best ones.

        Every period's target is built from the training units alone.
        """
        actions, q = np.empty_like(self.treated), np.empty(self.treated.shape)
        predictors: list[dict[bool, Predictor]] = []
        target = self.y
        for t in reversed(range(len(actions))):
            arms = [False, True] if given is None else np.unique(given[t]).tolist()
            fitted = {arm: self._fit(t, arm, training, target) for arm in arms}
            by_arm = [fitted[arm].predict(self.features[t]) for arm in arms]
            untreated, treated = by_arm[0], by_arm[-1]
            actions[t] = treated - self.cost > untreated if given is None else given[t]
            q[t] = np.where(actions[t], treated, untreated)
            if given is None:
                # Q alone would lose what its model misses, such as a product of an earlier
                # treatment and state, and with it the reason to treat earlier (Murphy 2003).
                target = q[t] + (target - np.where(self.treated[t], treated, untreated))
            else:
                target = q[t]
            target = target - self.cost * actions[t]
            predictors.insert(0, fitted)
        return Course(actions, q, predictors)

    def _fit(self, period: int, arm: bool, training: Array, target: Array) -> Predictor:
        study, units = self.study, np.flatnonzero(training & (self.treated[period] == arm))
        weights = weights_at(self.weights, units)
        clusters = [groups.take(units) for groups in self.clusters]
        features = Features([self.pasts[period].take(units)], weights, clusters)
        # These halves serve only to tune and stack the learners.
        coarsest = sorted(clusters, key=lambda groups: groups.count)[:1]
        halves = random_split(2, np.zeros(len(units)), coarsest, (study.seed, period))
        fitter = CrossFitter.of(features, study.learner, halves, study.seed, self.workers)
        nuisance = Nuisance(study.histories.final.outcome_name, target[units])
        learners = fitter.learners_for(nuisance)
        if len(learners) == 1:
            return fit_member(fitter, learners[0], nuisance)
        return fit_stack(fitter, nuisance)[0]

    def propensities(self) -> Array:
        """Each unit's held-out chance of treatment in each period, given its past."""
        study, chances = self.study, []
        name = study.histories.long.d.names[0]
        for features, treated in zip(self.features, self.treated, strict=True):
            fitter = CrossFitter.of(features, study.learner, study.split, study.seed, self.workers)
            (learned,) = fitter([Nuisance(name, 1.0 * treated, "treatment", kind="propensity")])
            chances.append(learned.predictions)
        return np.array(chances)


def doubly_robust(y: Array, treated: Array, chance: Array, course: Course, cost: float) -> Array:
    """A score for each unit, whose mean is the rule's value (Jiang and Li 2016).

    Start from Q. Where the unit did as the rule says, add the surprise in what came next, divided
    by its `chance` of doing what it did.
    """
    value = y
    for t in reversed(range(len(treated))):
        action, q = course.actions[t], course.q[t]
        value = q + (treated[t] == action) / chance[t] * (value - q) - cost * action
    return value
