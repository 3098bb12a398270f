"""The outcome's density at its conditional quantile, on which a quantile's precision depends.

Each estimator returns one density for each row. Zero means that the row says nothing about it.
"""

import numpy as np
from scipy.special import ndtri

from ...numerics.matrix import Matrix
from ...numerics.quantile import QuantileProblem
from ...numerics.quantile_lp import QuantileFit
from ...numerics.rows import Array, Groups


def hall_sheather(n: int, tau: float, widen: float = 1.0) -> float:
    """The half-width of a window of quantiles around tau, tuned for 95% intervals."""
    z = ndtri(tau)
    h = widen * (ndtri(0.975) ** 2 * 1.5 * _normal(z) ** 2 / (2 * z**2 + 1) / n) ** (1 / 3)
    while h >= min(tau, 1 - tau):
        h /= 2
    return float(h)


def hendricks_koenker(problem: QuantileProblem, fit: QuantileFit, tau: float) -> Array:
    """The probability between the fits at tau - h and tau + h, over the distance between them."""
    gap = _gap(problem, fit, tau)
    return 2 * hall_sheather(len(gap), tau) / np.where(gap > 0, gap, np.inf)


def powell(problem: QuantileProblem, fit: QuantileFit, tau: float) -> Array:
    """A Gaussian kernel on the residuals."""
    h = hall_sheather(len(fit.residuals), tau)
    shares = {} if np.ptp(problem.w) == 0 else {"weights": problem.w, "method": "inverted_cdf"}
    low, high = np.quantile(fit.residuals, [0.25, 0.75], **shares)  # type: ignore[arg-type]
    sd = np.sqrt(np.cov(fit.residuals, aweights=problem.w))
    width = (ndtri(tau + h) - ndtri(tau - h)) * min(sd, (high - low) / 1.34)
    return _normal(fit.residuals / width) / width if width else np.zeros(len(fit.residuals))


def constant_density(problem: QuantileProblem, fit: QuantileFit, tau: float) -> Array:
    """For iid errors: one over the slope of the smallest residuals against their ranks."""
    n, p = len(fit.residuals), problem.rank
    count = max(p + 1, int(np.ceil(n * hall_sheather(n, tau)))) + 1
    off_fit = fit.residuals[fit.residuals != 0]
    smallest = np.sort(off_fit[np.argsort(np.abs(off_fit))[:count]])
    if len(smallest) < 2:
        return np.zeros(n)
    ranks = Matrix.with_intercept(np.arange(len(smallest))[:, None] / (n - p))
    slope = QuantileProblem(ranks, smallest).solve(0.5).coef[1]
    return np.full(n, 1 / slope if slope > 1e-9 * problem.unit else 0.0)


def density_weights(problem: QuantileProblem, fit: QuantileFit, tau: float) -> Array:
    """Hendricks-Koenker densities relative to the median one, capped so that none dominates."""
    gap = _gap(problem, fit, tau)
    if groups := problem.groups:  # a group's own gap is mostly the luck of its few rows
        gap = gap - (groups.mass(gap) / groups.sizes)[groups.codes] + gap.mean()
    typical = np.median(gap)
    return typical / np.maximum(gap, typical / 3) if typical > 0 else np.ones(len(gap))


def window_density(residuals: Array, weights: Array, tau: float) -> Array:
    """A flat kernel between two quantiles of the residuals, which needs no model at other taus.

    Rows on the fit are there by construction, so they are left out. The window is a third wider
    than Hall and Sheather's, because a noisy density shortens too many intervals in the tails.
    """
    h, off_fit = hall_sheather(len(residuals), tau, widen=4 / 3), residuals != 0
    if not off_fit.any():
        return np.zeros(len(residuals))
    mass = weights * off_fit
    low, high = np.quantile(residuals, [tau - h, tau + h], weights=mass, method="inverted_cdf")
    inside = off_fit & (low <= residuals) & (residuals <= high)
    return inside * weights.sum() / mass.sum() / (high - low or np.inf)


def relative_densities(residuals: Array, w: Array, own: Array, rows: Array, tau: float) -> Array:
    """The density among the few `rows` that each column of `own` weighs, over that among all.

    Both are measured between the same two quantiles, which are set far enough apart for the few.
    """
    (off_fit,) = residuals.nonzero()
    in_order = off_fit[np.argsort(residuals[off_fit])]
    values = residuals[in_order]

    def width(mass: Array, h: float) -> float:
        shares = (np.cumsum(mass) - mass / 2) / mass.sum()
        return np.ptp(np.interp([tau - h, tau + h], shares, values))

    ratios = np.ones(len(rows))
    for j, count in enumerate(rows):
        h, mass = hall_sheather(count, tau, widen=3 / 4), (w * own[:, j])[in_order]
        if mass.any() and (own_width := width(mass, h)):
            ratios[j] = width(w[in_order], h) / own_width or 1
    return ratios


def broad_kernel(problem: QuantileProblem, fit: QuantileFit) -> Array:
    """A steady guide to which rows have the higher density, with no meaningful scale.

    The fewer rows there are to a parameter, the flatter it is.
    """
    off_fit = np.abs(fit.residuals[fit.residuals != 0])
    if not len(off_fit):
        return np.zeros(len(fit.residuals))
    width = 4.5 * np.median(off_fit) * (problem.rank / len(fit.residuals)) ** (1 / 3)
    kernel = _normal(fit.residuals / width) + 1e-4
    on_fit = fit.residuals == 0  # by construction, so they are no sign of a high density
    return np.where(on_fit, kernel[~on_fit].mean() / 2, kernel)


def density_within_groups(problem: QuantileProblem, fit: QuantileFit, tau: float) -> Array:
    """How fast each row's score rises with its outcome, when its group's effect moves too.

    In a small group the effect follows each row, so residuals crowd around zero and a kernel would
    overstate the density. Instead each outcome is moved up and down, and placed among the others.
    """
    residuals, groups, w = fit.residuals, problem.groups, problem.w
    assert groups is not None
    off_fit = np.abs(residuals[residuals != 0])
    if not len(off_fit):
        return np.zeros(len(residuals))
    target = tau * groups.mass(w)[groups.codes]

    def rise_over(step: float) -> Array:
        """A score goes from tau - 1 to tau as the weight beneath its row passes the target."""
        lowered = _weight_below(residuals - step, residuals, w, groups) + w
        raised = _weight_below(residuals + step, residuals, w, groups)
        rise = ((raised - target) / w).clip(0, 1) - ((lowered - target) / w).clip(0, 1)
        return np.where(rise > 1e-6, rise, 0.0)

    # Aim for a window that holds this share of the rows. Two rows that swap places are one event,
    # so it is wider than Hall and Sheather's.
    share = min(4 * hall_sheather(len(residuals), tau), 1.5 * min(tau, 1 - tau))
    pilot = 1.001 * np.quantile(off_fit, share)  # so that no row is exactly at the edge
    step = pilot * share / max(rise_over(pilot).mean(), share / 4)
    rise = rise_over(step)
    # Each slope puts one more row on the fit, which is there by construction.
    by_chance = max(1 - (problem.rank - groups.count) / max(rise.sum(), 1), 0)
    return rise * by_chance / (2 * step)


def _weight_below(limits: Array, values: Array, w: Array, groups: Groups) -> Array:
    """For each row, the weight of the rows in its group whose values are below its limit."""
    in_order, start = np.sort(values), groups.codes * (len(values) + 1)
    keys = start + np.searchsorted(in_order, values)  # these sort by group, and then by value
    order = np.argsort(keys)
    keys, total = keys[order], np.r_[0, np.cumsum(w[order])]
    ends = np.searchsorted(keys, start + np.searchsorted(in_order, limits))
    return total[ends] - total[np.searchsorted(keys, start)]


def _gap(problem: QuantileProblem, fit: QuantileFit, tau: float) -> Array:
    """How far the fit at tau + h lies above that at tau - h; zero if they touch or cross."""
    h = hall_sheather(len(fit.residuals), tau)
    gap = problem.solve(tau - h, fit).residuals - problem.solve(tau + h, fit).residuals
    return np.where(gap > 1e-9 * problem.unit, gap, 0.0)


def _normal(z: Array) -> Array:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
