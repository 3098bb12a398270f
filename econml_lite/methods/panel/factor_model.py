"""Least squares with interactive fixed effects (Bai 2009)."""

import numpy as np

from ...numerics.low_rank import LowRankFit, LowRankProblem, keep_largest, shrink_by
from ...numerics.panel_stack import Stack, observed_cells
from ...numerics.progress import tracked


def typical_depth(observed: np.ndarray) -> float:
    """The median number of cells behind a unit's parameters, or a period's if that is fewer."""
    return min(np.median(observed.sum(axis=0)), np.median(observed.sum(axis=1)))


def most_factors(observed: np.ndarray) -> int:
    """The largest number of factors worth trying on a panel of this shape."""
    return int(min(8, typical_depth(observed) // 3))


def fit_factors(
    y: np.ndarray,
    x: Stack,
    observed: np.ndarray,
    rank: int | None,
    weights: np.ndarray | None = None,
) -> LowRankFit:
    """The fit at a given rank or, if that is None, at the best by an information criterion.

    The sum of squares has local minima, so the search starts from a convex problem whose answer
    is already consistent: the nuclear-norm estimate (Moon and Weidner).
    """
    if rank is None and weights is not None:  # or a heavy unit's noise would pass for a factor
        rank = fit_factors(y, x, observed, None).rank
    problem = LowRankProblem(y, x, observed, weights)
    largest = problem.largest_singular_value()
    pilot = problem.solve(shrink_by(0.05 * largest), tolerance=0.1)
    if rank is not None:
        return problem.solve(keep_largest(rank), pilot).checked()
    ranks = range(most_factors(observed) + 1)
    fits = [
        problem.solve(keep_largest(r), pilot, tolerance=3e-3)
        for r in tracked(ranks, "Counting factors")
    ]
    rounding = (1e-7 * np.linalg.norm(y)) ** 2 + 1e-300  # which no factor should be chosen to fit
    squares = np.maximum([2 * fit.objective for fit in fits], rounding)
    prices = [chance_improvement(observed, r) for r in ranks]
    best = int(np.argmin(np.log(squares / observed.sum()) + prices))
    return problem.solve(keep_largest(best), fits[best]).checked()


def chance_improvement(observed: np.ndarray, rank: int) -> float:
    """A bound on how far `rank` factors fitted to pure noise lower the log sum of squares.

    The first principal component of an N x T noise matrix explains a share near
    (sqrt N + sqrt T)^2 / NT. This replaces the larger penalties of Bai and Ng (2002), because a
    factor too few biases the slopes and a factor too many does not (Moon and Weidner 2015).
    """
    units, periods = (size - 1 - np.arange(rank) for size in observed.shape)
    freedom = np.maximum(units * periods - (~observed).sum(), 1)
    return 1.3 * ((np.sqrt(units) + np.sqrt(periods)) ** 2 / freedom).sum()


def residual_response(
    y: np.ndarray,
    treatments: np.ndarray,
    controls: LowRankProblem,
    observed: np.ndarray,
    fit: LowRankFit,
) -> np.ndarray:
    """How fast the residuals fall as each treatment's slope rises and all else is refitted.

    This is the part of the treatment that the controls and factors cannot mimic, and it tends to
    Bai's M_loadings X M_factors. Unlike that limit, it knows that a weak factor turns easily, so
    errors built on it are those of the infinitesimal jackknife.
    """
    residual, k = y - fit.fitted, len(treatments)
    rest = y - np.tensordot(fit.slopes[:k], treatments, 1)
    size = max(np.linalg.norm(observed_cells(residual, observed)), 1e-6 * np.linalg.norm(y)) or 1.0
    responses = []
    for d in tracked(treatments, "Standard errors"):
        step = 1e-3 * size / np.linalg.norm(d)
        moved = rest - step * d
        start = fit._replace(slopes=fit.slopes[k:], fitted=moved - residual)
        refitted = controls.of(moved).solve(keep_largest(fit.rank), start).checked().fitted
        responses.append(observed_cells(residual - (moved - refitted), observed) / step)
    return np.transpose(responses)


def idiosyncratic_part(
    d: np.ndarray, controls: LowRankProblem, unweighted: LowRankProblem, observed: np.ndarray
) -> np.ndarray | None:
    """A treatment net of the controls and of its own factors, or None if none stands out.

    The outcome's factors are estimated with error, above all when they are weak or the noise is
    uneven or persistent. That error biases least squares only through the treatment's low-rank
    part, so what is left makes a safe instrument (compare Armstrong, Weidner and Zeleneev 2022).
    """
    net = (d - unweighted.of(d).solve(keep_largest(0)).fitted) * observed
    values = np.linalg.svd(net, compute_uv=False)[:-1]  # the effects have used up the last
    bulk = np.median(values)
    # The singular values of pure noise reach about 1 + sqrt(T / N) times their median.
    edge = 1.15 * bulk * (1 + np.sqrt(min(d.shape) / max(d.shape)))
    most = min(most_factors(observed), len(values) - 1)
    stands_out = (values[:most] > edge) & (values[:most] > 1.15 * values[1 : most + 1])
    if bulk < 1e-6 * values[0] or not stands_out.any():
        return None
    rank, problem = int(np.flatnonzero(stands_out)[-1]) + 1, controls.of(d)
    pilot = problem.solve(shrink_by(0.05 * values[0]), tolerance=0.1)
    return (d - problem.solve(keep_largest(rank), pilot).fitted)[observed]
