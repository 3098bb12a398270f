"""Prediction rules: a learner, or a stack, fitted once on all the rows and kept for new ones."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from ..numerics.rows import Array, extremes, side_by_side
from .cross_fitting import CrossFitter
from .features import Features, SmoothBasis
from .learners import Learner, distinct_names
from .linear_learners import FIRST, LinearLearner
from .nuisance import Learned, Nuisance
from .penalty_path import Paths
from .presets import Preset
from .tuning import Tuning


@dataclass(frozen=True, eq=False)
class LinearMember:
    coef: Array  # the intercept, then the columns in their own units
    logit: bool
    basis: SmoothBasis | None
    path: Paths | None  # holds a Gram matrix, so it is kept only where it can be drawn
    depth: float | None  # on the path
    tuning: Tuning | None

    def predict(self, features: Features) -> Array:
        matrix = features.smooth(self.basis) if self.basis else features.matrix
        index = matrix.matvec(matrix.reshift(self.coef))
        return expit(index) if self.logit else index


@dataclass(frozen=True, eq=False)
class RowMember:
    fitted: Any
    preset: Preset | None  # None for a user's estimator

    @property
    def tuning(self) -> Tuning | None:
        return self.fitted.tuning if self.preset else None

    def predict(self, features: Features) -> Array:
        x = self.preset.variables(features)[0] if self.preset else features.columns
        return self.fitted.predict(x)


@dataclass(frozen=True, eq=False)
class FittedStack:
    members: dict[str, LinearMember | RowMember]
    shares: Array
    probability: bool
    ends: Array  # of the target, within which a stack holds its members

    def each(self, features: Features) -> Array:
        """One column of predictions for each member."""
        columns = side_by_side(*(rule.predict(features) for rule in self.members.values()))
        return np.clip(columns, 0, 1) if self.probability else columns

    def predict(self, features: Features) -> Array:
        return self.combine(self.each(features))

    def combine(self, each: Array) -> Array:
        return each[:, 0] if len(self.members) == 1 else np.clip(each, *self.ends) @ self.shares


def fit_stack(
    fitter: CrossFitter, nuisance: Nuisance, with_path: bool = False
) -> tuple[FittedStack, Learned]:
    """The rule from all the rows, and the out-of-fold predictions that judge and weigh it."""
    (learned,) = fitter([nuisance])
    learners = fitter.learners_for(nuisance)
    names = distinct_names(learners)
    members = {
        name: fit_member(fitter, e, nuisance, with_path)
        for name, e in zip(names, learners, strict=True)
    }
    shares = np.array([learned.weights.get(name, 1.0) for name in names])
    return FittedStack(members, shares, nuisance.probability, extremes(nuisance.target)), learned


def fit_member(
    fitter: CrossFitter, learner: Learner, nuisance: Nuisance, with_path: bool = False
) -> LinearMember | RowMember:
    if isinstance(learner, LinearLearner):
        data = fitter.training([replace(nuisance, among=None)], learner.smooth)
        cells = np.ones(fitter.split.n_cells, dtype=bool)
        logit = nuisance.probability and bool(fitter.features.names)
        ((rule,),) = learner.fit_each(data, FIRST, [cells], np.array([logit]))
        coef = data.matrix.unshift(rule.coef)
        basis = fitter.features.smooth_basis if learner.smooth else None
        drawable = with_path and not (logit or basis)
        path = learner.lasso_path(data, cells) if drawable else None
        return LinearMember(coef, logit, basis, path, rule.depth, rule.tuning)
    fit, examples = fitter.row_learner(learner, nuisance, fitter.seed % 2**31)
    # A copy of the rows, since an estimator may overwrite its input.
    (fitted,) = fitter.workers.run([partial(fit, examples.take(np.arange(len(examples.y))))])
    return RowMember(fitted, learner if isinstance(learner, Preset) else None)
