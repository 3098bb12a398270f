"""Omitted-variable bias for DML (Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis 2022).

The bias is at most |rho| sqrt(cf_y cf_d / (1 - cf_d)) sigma nu, where sigma^2 is the outcome's
unexplained variance and nu^2 the mean square of the estimand's Riesz representer.
"""

from dataclasses import dataclass

import numpy as np

from ...debiasing.estimand import BiasTerms
from ...debiasing.plan import Plan
from ...debiasing.repeats import Repeat
from ...debiasing.standard_errors import influences_in
from ...inference.influence import Influence
from ...inference.variances.base import Variance
from ...numerics.matrix import Matrix
from ...numerics.rows import Array, means, side_by_side, sums, weighted


@dataclass(frozen=True, eq=False)
class BiasScale:
    """One split's estimate, sigma^2 and nu^2, with the covariance of the estimate and sigma nu."""

    estimate: float
    sigma2: float
    nu2: float
    covariance: Array

    @classmethod
    def of(cls, plan: Plan, repeat: Repeat, terms: BiasTerms, variance: Variance) -> "BiasScale":
        (solution,), weights = repeat.solutions, plan.design.weights
        miss, nu2_signal = terms(repeat.learned, solution, weights)
        nu2 = float(means(nu2_signal, weights))
        sigma2 = float(means(miss**2, weights))
        scale = (sigma2 * (nu2_signal - nu2) + nu2 * (miss**2 - sigma2)) / (
            2 * np.sqrt(sigma2 * nu2) or 1
        )
        scale = weighted(scale, weights) / (len(miss) if weights is None else sums(weights))
        covariance = variance.of_sums(Matrix.of(side_by_side(Influence.of(solution).rows(), scale)))
        # The bounds get the same small-sample correction as the estimate.
        corrected = variance.covariance(*influences_in(repeat))[0, 0]
        covariance = covariance * (corrected / covariance[0, 0] if covariance[0, 0] else 1)
        if repeat.bias_covariance is not None:
            covariance[0, 0] += repeat.bias_covariance[0, 0]
        return cls(float(solution.coef[0]), sigma2, nu2, covariance)

    def bound(self, strength: float) -> tuple[Array, Array]:
        """The estimate plus `strength` sigma nu, and its variance. Negative is the lower bound."""
        mix = np.array([[1, strength]])
        return mix @ [self.estimate, np.sqrt(self.sigma2 * self.nu2)], mix @ self.covariance @ mix.T


def strength(cf_y: Array | float, cf_d: Array | float, rho: float) -> Array:
    return abs(rho) * np.sqrt(cf_y * cf_d / (1 - np.asarray(cf_d)))


def equal_shares(needed: float) -> float:
    """The cf_y = cf_d at which `strength(cf, cf, 1)` reaches `needed`."""
    return 1.0 if np.isinf(needed) else 2 * needed / (needed + np.sqrt(needed**2 + 4))


def raised_to(needed: float, cf_y: float, cf_d: float) -> tuple[float, float]:
    """The shares at which `strength` reaches `needed`, found by raising the smaller one first."""
    equal = float(equal_shares(needed))
    if cf_y > equal:
        return cf_y, needed**2 / (cf_y + needed**2)
    if cf_d > equal:
        return needed**2 * (1 - cf_d) / cf_d, cf_d
    return equal, equal
