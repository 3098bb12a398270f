"""The incidental-parameter bias of a quantile regression with an effect for each small group.

Ten rows cannot place their group's 90th percentile, so the fit answers for a quantile nearer the
median. That biases the coefficient of any regressor that changes the outcome's spread. Halving the
groups, as a split-panel jackknife would, is no cure: five rows reach even less far, and unevenly.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import betainc, logit

from ...inference.uncertainty import Caution, Uncertainty
from ...numerics.rows import Array
from .directions import less_group_means
from .estimators import POOLED, QuantileEstimate

LEAST_REACH = 0.25  # with less, a tail's coefficient is little more than the median's
ENOUGH_BEYOND = 50  # rows of a group; the bias is then under 1% of the distance from the median
BINS = 50
NOTICEABLE = 0.5  # a bias, in standard errors


def reach(sizes: Array, tau: float, quantile: Callable[[Array], Array]) -> float:
    """The share of the way from the median's fit to the quantile tau that groups this small go.

    `quantile` is the errors' quantile function, which matters only through its shape.
    """
    edges = np.linspace(0, 1, BINS + 1)
    values = quantile(edges.clip(0.5 / BINS**2, 1 - 0.5 / BINS**2))
    middles, density = quantile((edges[1:] + edges[:-1]) / 2), 1 / np.diff(values)
    at_tau, at_median = (
        np.average(middles, weights=density * np.diff(_crossings(sizes, each, edges)))
        for each in (tau, 0.5)
    )
    return float((at_tau - at_median) / (quantile(np.array(tau)) - at_median))


def _crossings(sizes: Array, tau: float, shares: Array) -> Array:
    """How much of the change in the rows' scores happens below each of these quantiles.

    A row's score changes as it passes the k-th of the others in its group, for the two k beside
    tau * size. That one's place in the distribution is a beta variable.
    """
    total = np.zeros(len(shares))
    for size, count in zip(*np.unique(sizes, return_counts=True), strict=True):
        for k in range(max(int(tau * size), 1), min(int(tau * size) + 2, size)):
            total += count * (size - 1) * (1 - abs(tau * size - k)) * betainc(k, size - k, shares)
    return total


def allowing_for_bias(found: Uncertainty, estimates: Sequence[QuantileEstimate]) -> Uncertainty:
    """With each coefficient's squared bias added to its variance."""
    bias = np.concatenate([_bias(each) for each in estimates])
    if not bias.any():
        return found
    taus = np.repeat([each.tau for each in estimates], len(estimates[0].reported))
    is_noticeable = bias**2 > NOTICEABLE**2 * np.diag(found.covariance)
    known = np.nan_to_num(bias)
    found = replace(found, covariance=found.covariance + np.outer(known, known), form=None)
    for tau in np.unique(taus):
        found = found.withholding(Caution((taus == tau) & np.isnan(bias), _out_of_reach(tau)))
        found = found.warning(Caution((taus == tau) & is_noticeable, _pulled(tau)))
    return found


def _bias(estimate: QuantileEstimate) -> Array:
    """Each coefficient's distance from the median's, extended over the part that is not reached."""
    problem, to_reported = estimate.problem, estimate.to_reported
    none = np.zeros(len(estimate.reported))
    if problem is None or to_reported is None or problem.groups is None:
        return none
    tau, groups = estimate.tau, problem.groups
    if tau == 0.5 or estimate.errors != POOLED or not estimate.has_error.any():
        return none
    if np.average(groups.sizes, weights=groups.sizes) * min(tau, 1 - tau) > ENOUGH_BEYOND:
        return none
    share = reach(groups.sizes, tau, logit)
    if share < LEAST_REACH:
        return none + np.nan
    median = problem.solve(0.5).residuals
    # Long tails are reached less. Group means blur them, so they count as logistic at the least.
    errors = less_group_means(median[:, None], problem.w, groups)[:, 0]
    observed = partial(np.quantile, errors)
    if np.diff(observed(np.linspace(0, 1, BINS + 1))).all():
        share = min(share, max(reach(groups.sizes, tau, observed), LEAST_REACH))
    rise = median - estimate.fit.residuals
    beyond_median = to_reported @ problem.x.crossprod(problem.w * rise) / len(rise)
    return beyond_median * (1 - 1 / share)


def _pulled(tau: float) -> str:
    return (
        f"The groups are too small to place their quantile at tau = {tau:g}, so the coefficient of "
        "{} is pulled towards the median's. Its standard error includes that bias."
    )


def _out_of_reach(tau: float) -> str:
    return (
        f"No standard error for {{}} at tau = {tau:g}: the groups have too few rows to tell that "
        "quantile from the median. Use tau=0.5, larger groups, or unconditional=True."
    )
