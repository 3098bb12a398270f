"""How noisy a clustered variance is itself, which sets its degrees of freedom.

The variance V is a sum over clusters of (m_g'e)(m_g'e)', where e holds the errors. Were these
independent with variance one, V's mean and spread would follow from the products m_g'm_h. Matching
them to a Wishart distribution gives degrees of freedom: Satterthwaite's for one estimate (Bell and
McCaffrey 2002), and Hotelling's for several (Pustejovsky and Tipton 2018).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..numerics.rows import Array
from .cluster_products import Products, spread_in_passing, spread_of
from .deletions import Deletions

UNSEEN = 1e-12
MOST_IN_PASSING = 512  # estimates, of which a batch of clusters holds every pair


@dataclass(frozen=True, eq=False)
class QuadraticForm:
    """V for some `combinations` of the estimates, whose m_g'm_h come from `terms`."""

    value: Array  # V, as observed
    target: Array  # their covariance, under those errors
    light: Array  # the mean of V's part from clusters that are too light to look at one by one
    n_light: int
    rescale: bool  # whether to undo V's bias, as Hansen (2025) does
    terms: Products | Deletions
    combinations: Array
    known: Array  # each one's moments, as `Tally` gives them, or NaN until they are needed

    def of(self, mix: Array) -> "QuadraticForm":
        """The same for the combinations in the rows of `mix`."""
        uses = mix != 0
        known = np.where(uses.sum(axis=1) == 1, self.known[:, uses.argmax(axis=1)], np.nan)
        some = self.take(used := np.flatnonzero(uses.any(axis=0)))
        mix = mix[:, used]
        return replace(
            self,
            value=mix @ some.value @ mix.T,
            target=mix @ some.target @ mix.T,
            light=mix @ some.light @ mix.T,
            combinations=mix @ some.combinations,
            known=known,
        )

    def take(self, positions: Array) -> "QuadraticForm":
        square = np.ix_(positions, positions)
        return replace(
            self,
            value=self.value[square],
            target=self.target[square],
            light=self.light[square],
            combinations=self.combinations[positions],
            known=self.known[:, positions],
        )

    @cached_property
    def _own_moments(self) -> tuple[Array, Array]:
        """V's mean and half its variance for each estimate alone, in units of its target."""
        variances, new = np.diag(self.target), np.isnan(self.known[0])
        if new.any():
            self.known[:, new] = self.terms.moments(self.combinations[new], variances[new])
        light = np.diag(self.light) / np.where(variances > 0, variances, 1)
        # The last term keeps it positive for an estimate that no residual says anything about.
        mean = np.maximum(self.known[0] + light, 0) + UNSEEN
        return mean, self.known[1] + light**2 / max(self.n_light, 1)

    def own_df(self) -> Array:
        """`df` for each estimate, taken alone."""
        mean, spread = self._own_moments
        return np.clip(mean**2 / np.maximum(spread, 1e-300), 1, self.terms.count + self.n_light)

    def own_scale(self) -> Array:
        """The factor that gives each standard error, taken alone, the right mean square."""
        return self._own_moments[0] ** -0.5 if self.rescale else np.ones(len(self.value))

    @property
    def has_joint_df(self) -> bool:
        """Whether the products of all the estimates are worth finding, and fit in memory."""
        k = len(self.value)
        fits = k <= MOST_IN_PASSING or self.terms.can_combine(k)
        return 1 < k < self.terms.count + self.n_light and fits

    @cached_property
    def _products(self) -> Products | None:
        """Those of every cluster, if they fit in memory together."""
        if not self.terms.can_combine(len(self.value)):
            return None
        return self.terms.combined(self.combinations)

    @cached_property
    def _mean(self) -> Array:
        batches = [self._products] if self._products else self.terms.in_batches(self.combinations)
        return (
            sum(each.blocks().sum(axis=0) for each in batches) + self.light + UNSEEN * self.target
        )

    def scaling(self) -> Array:
        """T such that T V T' has the right mean, whatever the estimates' units."""
        if not self.rescale:
            return np.eye(len(self.value))
        whiten = _whitener(self.target)
        spectrum, vectors = np.linalg.eigh(whiten @ self._mean @ whiten.T)
        shrink = (vectors * np.maximum(spectrum, 1e-12) ** -0.5) @ vectors.T
        return np.linalg.solve(whiten, shrink @ whiten)

    def covariance(self) -> Array:
        scaling = self.scaling()
        return scaling @ self.value @ scaling.T

    def df(self) -> float:
        k, whiten = len(self.value), _whitener(self._mean)
        if self._products:
            spread = self._products.combined(whiten).spread()
        else:
            spread = spread_in_passing(self.terms.in_batches(whiten @ self.combinations))
        spread += spread_of(whiten @ self.light @ whiten.T) / max(self.n_light, 1)
        return float(np.clip(k * (k + 1) / max(spread, 1e-300), 1, self.terms.count + self.n_light))


def _whitener(covariance: Array) -> Array:
    """W such that W covariance W' is the identity."""
    se = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    spectrum, vectors = np.linalg.eigh(covariance / np.outer(se, se))
    return (vectors * np.maximum(spectrum, 1e-14) ** -0.5).T / se
