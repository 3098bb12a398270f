"""From each row's contribution to the error in some estimates, to their uncertainty."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from ...inference.influence import Influence
from ...inference.uncertainty import Caution, Uncertainty
from ...inference.variances.base import Variance
from ...inference.variances.jackknife import MANY_CLUSTERS, Jackknife
from ...inference.variances.sums_of_means import jackknife_of_means
from ...model_frame.design import Design
from ...numerics.rows import Array, Groups, group_sums, side_by_side, weighted
from .by_row import ByRow, Contributions
from .comparison import Comparison


@dataclass(frozen=True, eq=False)
class Evidence:
    """No part of a gap is trusted further than the coefficients that `limits` is about.

    Contributions alone do not show how few rows or clusters tell the groups apart.
    """

    design: Design
    variance: Variance
    comparison: Comparison
    limits: Uncertainty

    def assess(self, rows: Array) -> Uncertainty:
        if self._rows_are_independent:
            return self._limited(Uncertainty(rows.T @ rows))
        variance, sides = self.variance, self._sides
        if isinstance(variance, Jackknife) and self._has_closed_form:
            (clusters,), mass = variance.clusters.values(), weighted(sides, self.design.weights)
            found = jackknife_of_means(rows.T, list(mass.T[:, None]), clusters, variance.kind)
            return self._limited(found)
        mean = Influence.of_means(np.ones(len(rows)), sides, self.design.weights)
        each = (replace(mean, residual=mean.residual * row, asymptotic=False) for row in rows.T)
        return self._limited(variance.assess(*each))

    def assess_parts(self, *parts: ByRow) -> Uncertainty:
        rows, variance = Contributions(*parts), self.variance
        if self._rows_are_independent:
            return self._limited(Uncertainty(rows.gram()))
        if not (isinstance(variance, Jackknife) and self._has_closed_form):
            return self.assess(rows.array())
        # A group's rows in one cluster are left out together, so they can stand as a single row.
        (clusters,), sides = variance.clusters.values(), weighted(self._sides, self.design.weights)
        mass = block_diag(*group_sums(sides, clusters.codes, clusters.count).T)
        cells = Groups(np.tile(np.arange(clusters.count), len(mass)), clusters.count)
        totals = np.concatenate(rows.totals(clusters)).T
        return self._limited(jackknife_of_means(totals, list(mass[:, None]), cells, variance.kind))

    @property
    def _sides(self) -> Array:
        """A dummy for each group."""
        members = self.comparison.members
        return 1.0 * side_by_side(*members) if members else side_by_side(np.ones(self.design.nobs))

    @property
    def _rows_are_independent(self) -> bool:
        """Contributions allow for leverage already, and have no classical error: so square them."""
        return self.variance.independent_units and not self.variance.clusters

    @property
    def _has_closed_form(self) -> bool:
        """Whether the jackknife needs none of its approximations, and has no error to withhold."""
        first, *second = self.variance.clusters.values()
        return not second and first.count <= MANY_CLUSTERS and not self.limits.withheld.any()

    def _limited(self, found: Uncertainty) -> Uncertainty:
        limits, count = self.limits, len(found.covariance)
        found = replace(found, df=min(found.df, limits.df), form=None, source=None)
        if limits.own_df is not None:
            found = replace(found, own_df=np.minimum(found.each_df, limits.own_df.min()))
        for about, text in limits.cautions:
            if (about & limits.withheld).any():
                found = found.withholding(Caution(np.ones(count, dtype=bool), text))
        return found
