"""Average effects when whole clusters are assigned to the arms, and an arm has few of them.

A fold then holds a large part of an arm, so the other folds misjudge both its share and its mean
outcome, and the propensity is learned from a handful of clusters, however many their rows. Dividing
by such propensities can make the estimate several times as noisy as least squares. So the learners
keep the shape of each nuisance, and its level is fitted on all the rows. `passed_on.py` has the
standard errors.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from ..inference.partial_out import absorb_effects
from ..learning.cross_fitting import CrossFitter
from ..learning.folds import Split
from ..learning.nuisance import Learned, Nuisance, nuisance_weights
from ..model_frame.design import Design
from ..numerics.logistic import logistic
from ..numerics.matrix import Matrix
from ..numerics.rows import (
    Array,
    extremes,
    group_sums,
    means,
    side_by_side,
    sums,
    sums_of_squares,
    take_rows,
    weighted,
)
from .groups import EDGE, assigned

CLUSTERED = 2  # the design effect from which a variable counts as varying by cluster
REACH = 0.25  # of the outcome's range: how far beyond it a prediction may lie
FEW = 50  # clusters of equal size in an arm


def arms_of_few_clusters(design: Design) -> Array | None:
    """A 0/1 column for each arm, if the assignment varies by cluster and some arm has few."""
    columns = assigned(design).array
    if not design.clusters or sums((columns != 0) & (columns != 1)).any():
        return None
    ones, weights = np.ones(columns.shape[1]), design.weights
    if sums(columns @ ones > 1):
        return None
    arms = side_by_side(1 - columns @ ones, columns)
    within = absorb_effects(replace(design, x=design.x.select([]))).targets
    left = within.d if within.z is None else within.z
    left = side_by_side(left @ ones, left)
    left = weighted(left - means(left, weights), weights)
    for clusters in design.clusters.values():
        squares = (group_sums(left, clusters.codes, clusters.count) ** 2).sum(axis=0)
        # If `count` equal clusters make up an arm, its share has this variance.
        is_few = FEW * squares > sums(arms, weights) ** 2 * (1 - means(arms, weights))
        if (is_few & (squares > CLUSTERED * sums_of_squares(left))).any():
            return arms
    return None


def learn_with_levels(fitter: CrossFitter, nuisances: Sequence[Nuisance]) -> list[Learned]:
    """The fitter's predictions, with each one's level fitted on all the rows."""
    found, split = [], fitter.split
    for learned in fitter(nuisances):
        nuisance, process = learned.nuisance, learned.by_process
        mass = nuisance_weights(nuisance, fitter.weights)
        if nuisance.kind == "propensity":
            predictions = _recalibrated(learned.predictions, nuisance.target, split, mass)
        else:
            within_reach = _within_reach(learned.predictions, nuisance.target)
            predictions = levelled(within_reach, nuisance.target, split, mass)
            if nuisance.probability:
                predictions = np.clip(predictions, 0, 1)
            if process is not None:
                process = levelled(process, nuisance.target, split, mass)
        found.append(replace(learned, predictions=predictions, by_process=process))
    return found


def _within_reach(predictions: Array, target: Array) -> Array:
    """A few clusters can teach a slope that is absurd for another. Levels would spread that."""
    low, high = extremes(target)
    return np.clip(predictions, low - REACH * (high - low), high + REACH * (high - low))


def _totals_by_cell(values: Array, split: Split, mass: Array | None) -> Array:
    """Each cell's sum of the values, and of the weights."""
    both = weighted(side_by_side(values, np.ones_like(values)), mass)
    return group_sums(both, split.cell, split.n_cells)


def levelled(predictions: Array, target: Array, split: Split, mass: Array | None) -> Array:
    """As if the rows that did not train a fold had joined in its intercept, and in nothing else."""
    missed, weight = _totals_by_cell(target - predictions, split, mass).T
    return predictions + take_rows(~split.training @ missed / weight.sum(), split.row_fold)


def _recalibrated(chances: Array, member: Array, split: Split, mass: Array | None) -> Array:
    """Log odds about the arm's share of all the rows, shrunk to what held-out clusters bear out."""
    from scipy.optimize import brentq

    members, weight = (split.training @ _totals_by_cell(member, split, mass)).T
    index = _log_odds(chances) - take_rows(_log_odds(members / weight), split.row_fold)
    share, slope = means(member, mass), 0.0
    if means(index**2, mass) > EDGE:
        slope = np.clip(logistic(Matrix.with_intercept(index[:, None]), member, mass)[1], 0, 1)
    if slope == 0:
        return share * np.ones_like(chances)
    reach = -3 * logit(EDGE)
    level = brentq(lambda level: means(expit(level + slope * index), mass) - share, -reach, reach)
    return expit(level + slope * index)


def _log_odds(chances: Array) -> Array:
    return logit(np.clip(chances, EDGE, 1 - EDGE))
