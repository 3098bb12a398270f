"""Leaving a cluster out of both stages of 2SLS.

Without the cluster, the first stage combines the instruments in a new way. The estimate is that
combination of the reduced form's coefficients, whose changes `leave_out` gives. The combination is
Z'd in the other clusters, with their own controls partialled out, so it takes one direction for
each treatment however many instruments there are.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .leave_out import Batch, LeftOut
from .rows import Array

UNMOVED = 1e-12


@dataclass(frozen=True, eq=False)
class TwoStages:
    """The estimates are those of any exogenous regressors, and then those of the treatments.

    Q ends with the former and then the instruments. The outcomes are the residual and then the
    treatments, less what the exogenous regressors explain.
    """

    totals: Array  # instruments x outcomes
    exogenous: Array  # the regression on those alone has this mix for its coefficients
    explained: Array  # its coefficients for the treatments

    @cached_property
    def _unit(self) -> Array:
        return np.linalg.norm(self.totals[:, 1:], axis=0)

    @cached_property
    def _whole(self) -> Array:
        """How the whole sample combines the instruments."""
        return np.linalg.pinv(self.totals[:, 1:] / self._unit).T / self._unit

    def leave_out(self, batch: Batch, combinations: Array) -> LeftOut:
        """For the combinations of estimates in these columns.

        The `reach` ends with how far each cluster's absence moves the mix of instruments.
        """
        q, count, k = len(self.totals), len(self.exogenous), combinations.shape[1]
        wanted = combinations[count:] - self.explained.T @ combinations[:count]
        controls, sums = batch.shortened(q)
        n_clusters, n_controls = len(sums), sums.shape[1] - q

        # First without the instruments: any exogenous regressors' coefficients, then each d's fit.
        n_own = k if count else 0
        own = np.zeros((n_clusters, n_controls, n_own))
        own[:, n_controls - count :] = self.exogenous @ combinations[:count, :n_own]
        short = controls.of(np.concatenate([own, sums[:, :n_controls, 1:]], axis=2))
        mix = np.zeros((n_clusters, n_controls + q, short.reach.shape[2]))
        mix[:, :n_controls, :n_own], mix[:, n_controls:] = own, -short.products[:, :, :q].mT
        mix[:, n_controls:, n_own:] += self.totals[:, 1:] - sums[:, n_controls:, 1:]

        left = batch.of(mix)
        # Each direction's estimate in the other clusters, for each outcome.
        estimates = (mix[:, -q:] + left.reach[:, -q:]).mT @ self.totals - left.products
        missed = estimates[:, :n_own, 1:].mT if count else 0
        weights, unidentified = self._weights(estimates[:, n_own:, 1:], wanted - missed)
        identity = np.broadcast_to(np.eye(n_own, k), (n_clusters, n_own, k))
        weights = np.concatenate([identity, weights], axis=1)
        left = left._replace(products=-estimates).times(weights)

        whole = self._whole @ wanted
        size = np.linalg.norm(np.vstack([whole, self.exogenous @ combinations[:count]]), axis=0)
        alone = size * unidentified[:, None]
        if count:
            alone = np.concatenate([alone, short.alone[:, :, :k]], axis=1)
        reach = np.concatenate([left.reach, whole - mix[:, -q:] @ weights], axis=1)
        return left._replace(reach=reach, alone=alone)

    def _weights(self, fitted: Array, wanted: Array) -> tuple[Array, Array]:
        """The inverse of the fitted treatments' Gram matrix times `wanted`, and where it fails."""
        unit = self._unit[:, None]
        strength, vectors = np.linalg.eigh(fitted / unit / unit.T)
        strength = np.where(strength > UNMOVED, strength, np.inf)[:, :, None]
        along = vectors.mT @ (wanted / unit)
        lacking = (along**2 * np.isinf(strength)).sum(axis=1)
        return vectors @ (along / strength) / unit, lacking > 1e-6 * (along**2).sum(axis=1)
