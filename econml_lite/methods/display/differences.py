"""The errors of each group's mean less the first group's."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ...inference import support
from ...inference.combining import combined
from ...inference.influence import Influence
from ...inference.uncertainty import Uncertainty
from ...inference.variances.jackknife import MANY_CLUSTERS, Jackknife
from ...inference.variances.sums_of_means import jackknife_of_means
from ...numerics.leave_out import LEVERAGE_OF_ONE
from ...numerics.matrix import Matrix
from ...numerics.rows import Array, Groups, weighted
from .groups import Grouped


def assessor(grouped: Grouped) -> Callable[[Array], Uncertainty]:
    """From a variable's deviations from its groups' means, to its differences' uncertainty."""
    variance, count = grouped.variance, len(grouped.labels)
    if isinstance(variance, Jackknife):
        clusters, *second = variance.clusters.values()
        if not second and clusters.count <= MANY_CLUSTERS:
            return partial(_in_closed_form, grouped, variance)
    dummies = Matrix.of(np.eye(count), grouped.codes)
    regression = Influence.of_regression(dummies, np.zeros(len(grouped.codes)), grouped.weights)
    contrasts = np.c_[-np.ones(count - 1), np.eye(count - 1)]

    def by_regression(deviations: Array) -> Uncertainty:
        return combined(variance.assess(replace(regression, residual=deviations)), contrasts)

    return by_regression


def _in_closed_form(grouped: Grouped, variance: Jackknife, deviations: Array) -> Uncertainty:
    """A group's rows in one cluster are left out together, so they can stand as a single row."""
    ((name, clusters),) = variance.clusters.items()
    cells, shape = grouped.codes * clusters.count + clusters.codes, (-1, clusters.count)
    mass, totals = (
        np.bincount(cells, values, len(grouped.labels) * clusters.count).reshape(shape)
        for values in (grouped.weights, weighted(deviations, grouped.weights))
    )
    sizes = mass.sum(axis=1, keepdims=True)
    moves, alone = totals / sizes, (mass >= LEVERAGE_OF_ONE * sizes).any(axis=1)

    # A difference has such a row for the first group in each cluster, and then for the other.
    influence = np.hstack(np.broadcast_arrays(-moves[:1], moves[1:]))
    nothing = np.zeros(mass.shape)
    sides = [np.hstack([mass[:1], nothing[:1]]), np.hstack([nothing[1:], mass[1:]])]
    homes = Groups(np.tile(np.arange(clusters.count), 2), clusters.count)
    found = jackknife_of_means(influence, sides, homes, variance.kind)
    return found.withholding(support.one_cluster(alone[0] | alone[1:], name))
