"""What effects that cross the clusters take out of a clustered variance, if they are not refitted.

A level's estimate fits part of each cluster's shock, so the residuals show too little of it: half,
for a worker seen in two firms. With H_g a cluster's block of the effects' hat matrix, the variance
should be the sum of (r_g'e_g) r_g'(I + H_g + H_g² + ...)e_g, and not of its first terms alone.

Flip the signs of whole clusters' residuals, fit the effects to those, and flip the fit back. What
other clusters contribute then averages out, which leaves H_g e_g. Doing so twice gives the next
term, and the rest are taken to shrink at the same rate. A count of parameters would not do, since
it misses shocks that the rows of a level and a cluster share. With only one effect, sums within its
cells give H_g e_g exactly, and no signs are drawn.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from math import ceil

import numpy as np

from ..numerics.absorb import absorb
from ..numerics.category import Category, in_order, layers, n_columns
from ..numerics.rows import Array, Groups, group_sums, side_by_side, take_rows, weighted
from .influence import Influence

HARMLESS_LEVERAGE = 0.01  # levels for each cluster, which bounds the clusters' mean leverage
SMALL_TERM = 0.015  # as a share of the variance; the next is then not worth a fit
SLOWEST_RATE = 0.8
FLIPS = 1000  # of clusters that carry weight, over all the draws
MOST_DRAWS = 8
NO_RESIDUAL = 1e-12
SEED = 5_190_337_264_801


def shortfall(influence: Influence, clusters: Groups, held: Sequence[Groups]) -> Array:
    """For each estimate, how many times too small the `held` effects make its variance."""
    if sum(map(n_columns, held)) <= HARMLESS_LEVERAGE * clusters.count:
        return np.ones(influence.n_estimates)
    weights, bread = influence.weights, influence.bread

    def scores(residual: Array) -> Array:
        sums = weighted(residual, weights), clusters.codes, clusters.count
        return influence.regressors.matrix.group_sums(*sums) @ bread

    observed = scores(influence.residual)
    variances = (observed**2).sum(axis=0)
    parts = observed / np.where(variances > 0, variances, 1)
    if len(influence.effects) == 1:
        own_fit = _by_cells(influence.effects[0], clusters, weights)
    else:
        own_fit = _by_flipping(influence, clusters, held, parts * observed)

    def next_term(columns: Array) -> tuple[Array, Array]:
        """H_g times each draw's column, and what that adds as a share of the variance."""
        fitted = own_fit(columns)
        mean = fitted @ np.full(fitted.shape[1], 1 / fitted.shape[1])
        return fitted, (parts * scores(mean)).sum(axis=0)

    fitted, first = next_term(side_by_side(influence.residual))
    missing = np.maximum(first, 0)
    if first.max() > SMALL_TERM:
        rate = next_term(fitted)[1] / np.maximum(first, SMALL_TERM)
        missing /= 1 - np.clip(rate, 0, SLOWEST_RATE)
    # Ratios of a few clusters' sums run low. This factor offsets that in simulations.
    return 1 + missing * clusters.count / max(clusters.count - 2, 1)


def _by_cells(effect: Groups, clusters: Groups, weights: Array | None) -> Callable[[Array], Array]:
    """Multiplies each cluster's rows by its H_g."""
    cells, keys = in_order(clusters.codes * effect.count + effect.codes)
    each = layers(effect, weights)

    def fit(layer: Category, columns: Array) -> Array:
        own = weighted(columns, weighted(layer.values, weights))
        totals = group_sums(own, cells, len(keys))
        return weighted(take_rows(totals, cells), layer.values)

    return lambda columns: reduce(operator.add, (fit(layer, columns) for layer in each))


def _by_flipping(
    influence: Influence, clusters: Groups, held: Sequence[Groups], shares: Array
) -> Callable[[Array], Array]:
    """The same on average over some draws, each of which gets a column."""
    generator = np.random.default_rng(SEED)
    kept = [each for each in influence.effects if each not in held]
    if all(each is clusters or each.nested_in(clusters) for each in kept):
        kept = []  # flipping whole clusters gives these nothing to fit
    n_draws = np.clip(ceil(FLIPS * (shares**2).sum(axis=0).max()), 1, MOST_DRAWS)
    # Signs are dealt by the size of the residuals, so that the clusters' names do not matter.
    sizes = group_sums(influence.scores * influence.residual, clusters.codes, clusters.count)
    order = np.argsort(sizes * (1 + np.sqrt(shares).sum(axis=1)))
    order = order[sizes[order] > NO_RESIDUAL * sizes.mean()]

    def fit(columns: Array) -> Array:
        signs = np.zeros((clusters.count, n_draws))
        signs[order] = generator.choice([-1.0, 1.0], (len(order), n_draws))
        signs = take_rows(signs, clusters.codes)
        return signs * _fit_beyond(kept, signs * columns, influence)

    return fit


def spillovers(
    influence: Influence, clusters: Groups, held: Sequence[Groups], direction: Array, values: Array
) -> Array:
    """What the `held` effects' fit to cluster h's values takes from g's score: columns x h x g."""
    kept, found = [each for each in influence.effects if each not in held], []
    values = weighted(values, influence.weights)
    for some in np.array_split(np.arange(clusters.count), ceil(clusters.count / MOST_DRAWS)):
        fitted = _fit_beyond(kept, weighted(some == clusters.codes[:, None], direction), influence)
        found.append(
            [group_sums(weighted(fitted, v), clusters.codes, clusters.count) for v in values.T]
        )
    return np.concatenate(found, axis=2)


def _fit_beyond(kept: Sequence[Groups], columns: Array, influence: Influence) -> Array:
    """The part of the columns that all the effects explain, and the `kept` ones do not."""
    if kept:
        columns = absorb([columns], kept, influence.weights).left
    return columns - absorb([columns], influence.effects, influence.weights).left
