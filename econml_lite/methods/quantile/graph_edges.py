"""The tests behind a quantile graph: Algorithm 1 of Belloni, Chen and Chernozhukov (2016)."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ...errors import DataError
from ...numerics.least_squares import LeastSquares
from ...numerics.matrix import Matrix
from ...numerics.rows import Array, Groups, group_sums, side_by_side, sums_of_squares, weighted
from .density import density_weights
from .estimators import treatment_models
from .graph_curves import CurvedControls
from .penalty import L1Quantile

DRAWS = 1_000
BLOCK_ROWS = 2_000


class NodeTests(NamedTuple):
    estimates: Array  # quantiles x columns
    statistics: Array  # likewise
    largest: Array  # the largest statistic in each bootstrap draw


def spread_term(values: Array, weights: Array) -> Array:
    """The distance from the median, less its linear trend, so that a slope keeps its meaning."""
    distance = np.abs(values - np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
    line = Matrix.with_intercept(side_by_side(values))
    return LeastSquares(line, side_by_side(distance), weights).residuals[:, 0]


def node_tests(
    y: Array,
    columns: Array,
    sources: dict[int, str],
    curves: Mapping[str, Array],
    levels: Mapping[float, float],
    weights: Array,
    cluster: Groups | None,
    seed: int,
) -> NodeTests:
    """Test whether each of the `sources` columns moves each quantile of y, given the others.

    `levels` has the penalty's level at each quantile.

    The other variables' `curves` are adjusted for too. Otherwise, what a line misses of one
    neighbour would show up as an edge to that neighbour's neighbour.
    """
    matrix = Matrix.with_intercept(columns[:, list(sources)])
    l1 = L1Quantile(matrix, weights, [cluster] if cluster else [], seed)
    x, names = matrix.to_array()[:, 1:], np.array(list(sources.values()))
    curved = CurvedControls.of(x, list(sources.values()), curves, weights, l1.clusters)
    is_random_sample = cluster is None and bool(np.ptp(weights) == 0)
    estimates, statistics, terms = [], [], []
    for tau, level in levels.items():
        # Step 1: post-l1 quantile regression of y on every column, and any curves it missed.
        picked = np.flatnonzero(l1.fit(y, tau, pivotal=level)[0].coef)
        problem, first, used = curved.outcome_model(y, picked, tau)
        coef = np.zeros(curved.matrix.n_columns)
        coef[used], f = first.coef, density_weights(problem, first, tau)
        b, residuals = coef[1 : matrix.n_columns], first.residuals[:, None]
        # Step 2: post-Lasso of each column on the others, weighted by the density.
        lassos = treatment_models(l1, weights * f**2, range(1, matrix.n_columns))
        v = x - curved.fitted(lassos, used, weights * f**2)
        refuse_explained(names[v.std(axis=0) <= 1e-6 * x.std(axis=0)])
        # Step 3: the orthogonal score. Its root is the estimate, and its size at zero the test.
        instruments = weighted(v, weights * f)
        estimates.append(b + score_root(residuals, v, instruments, tau))
        # Rows on the fit are there by construction. Taking a slope away would move every one of
        # them to the side that favours it, so they keep their scores.
        unmoved = (b == 0) | (residuals == 0)
        signs = np.where(unmoved, first.scores[:, None], tau - (residuals + b * v < 0))
        scores = signs * instruments
        terms.append(group_sums(scores, cluster.codes, cluster.count) if cluster else scores)
        variance = score_variance(terms[-1], instruments, tau, is_random_sample)
        statistics.append(scores.sum(axis=0) / np.sqrt(variance))
    return NodeTests(np.array(estimates), np.array(statistics), _bootstrap(np.hstack(terms), seed))


def score_variance(terms: Array, instruments: Array, tau: float, is_random_sample: bool) -> Array:
    """With heavy tails, the observed variance or the expected one is sometimes far too small.

    In a random sample the expected one is right. But the rows of a tail that make a score large
    raise the observed one too, so that it would hide a true edge. Half of that excess is enough to
    allow for the score's skewness. With clusters or weights, all of it may be real.
    """
    observed, expected = sums_of_squares(terms), tau * (1 - tau) * sums_of_squares(instruments)
    excess = np.maximum(observed - expected, 0)
    return expected + (excess / 2 if is_random_sample else excess)


def score_root(residuals: Array, v: Array, instruments: Array, tau: float) -> Array:
    """For each column, the a at which sum (tau - 1[residual <= a v]) instrument changes sign.

    The sum falls by |instrument| as a passes residual / v, so the root is a weighted quantile.
    """
    jumps = residuals / np.where(v, v, np.inf)
    order = np.argsort(jumps, axis=0)
    fallen = np.take_along_axis(np.abs(instruments), order, axis=0).cumsum(axis=0)
    start = (np.abs(instruments) * np.where(v > 0, tau, 1 - tau)).sum(axis=0)
    each = np.arange(v.shape[1])
    return jumps[order[(fallen >= start).argmax(axis=0), each], each]


def refuse_explained(names: Array) -> None:
    if len(names):
        raise DataError(
            f"{names[0]} is explained exactly by the other variables, so its edges are "
            "not identified. Remove it, or whatever repeats it."
        )


def _bootstrap(terms: Array, seed: int) -> Array:
    """Gaussian multipliers on each row's terms. Every node draws the same ones from the seed.

    So the covariance of all the tests, which can number a million, is never formed.
    """
    terms = terms - terms.mean(axis=0)
    random, draws = np.random.default_rng([seed, 1]), np.zeros((DRAWS, terms.shape[1]))
    for start in range(0, len(terms), BLOCK_ROWS):
        block = terms[start : start + BLOCK_ROWS]
        draws += random.standard_normal((DRAWS, len(block))) @ block
    length = np.linalg.norm(terms, axis=0)
    return np.abs(draws / np.where(length, length, 1)).max(axis=1)


def family_wise_pvalues(statistics: Array, largest: Array) -> Array:
    """The chance that any test would be this large if there were no edges.

    It lies between the single test's p-value and Bonferroni's, which resolves the smallest ones.
    """
    beyond = len(largest) - np.searchsorted(np.sort(largest), np.abs(statistics))
    alone = 2 * ndtr(-np.abs(statistics))
    return np.clip((beyond + 1) / (len(largest) + 1), alone, alone * len(statistics))
