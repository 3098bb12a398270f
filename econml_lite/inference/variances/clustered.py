"""The clustered sandwich, with Stata's and fixest's small-sample factor (CR1)."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ...model_frame.design import Design
from ...numerics.combined import squared_totals
from ...numerics.matrix import Matrix
from ...numerics.rows import Array, Groups
from ..influence import Influence
from .base import Variance


@dataclass(frozen=True, eq=False)
class Clustered(Variance):
    clusters: Mapping[str, Groups] = field()
    short_name = "CR1"
    independent_units = True

    def __str__(self) -> str:
        counts = (f"{name} ({groups.count:,})" for name, groups in self.clusters.items())
        return f"clustered by {' and '.join(counts)}, {self.short_name}"

    @property
    def n_clusters(self) -> int:
        return min(groups.count for groups in self.clusters.values())

    def fitted_to(self, design: Design) -> "Clustered":
        return replace(self, clusters=design.clusters)

    def df(self, influence: Influence) -> float:
        return self.n_clusters - 1

    def scores(self, influence: Influence) -> Array:
        influence = influence.less_nested(self.clusters.values())
        if influence.asymptotic:
            return super().scores(influence)
        factor = np.sqrt(self.n_clusters / (self.n_clusters - 1))
        if influence.earlier_leverage is not None:  # the post-Lasso measures each cluster's own
            return influence.scores * factor / (1 - influence.earlier_leverage)
        return influence.scores * (factor * np.sqrt((influence.n_rows - 1) / influence.spare_rows))

    def of_sums(
        self, rows: Matrix, errors: Array | None = None, bread: Array | None = None
    ) -> Array:
        def one_way(groups: Groups) -> Array:
            meat = squared_totals(rows, errors, groups)
            return meat if bread is None else bread @ meat @ bread.T

        first, *second = self.clusters.values()
        if not second:
            return one_way(first)
        return two_way(one_way(first) + one_way(*second), one_way(first.crossed(*second)))


def two_way(total: Array, shared: Array) -> Array:
    """V1 + V2 - V12, given V1 + V2 and V12 (Cameron, Gelbach and Miller 2011)."""
    exact = total - shared
    own, safe = np.diag(exact), np.diag(total)
    unit = np.sqrt(np.where(safe > 0, safe, 1))
    if np.linalg.eigvalsh(exact / np.outer(unit, unit))[0] > -1e-10:
        return exact
    # With few clusters the difference is no covariance matrix. V1 + V2 is, so it lends its
    # correlations, and its variance wherever the exact one is negative.
    ratio = np.sqrt(np.where(own > 0, own, safe)) / unit
    return total * np.outer(ratio, ratio)
