"""What every variance is."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from types import MappingProxyType
from typing import Self

import numpy as np

from ...model_frame.design import Design
from ...numerics.matrix import Matrix
from ...numerics.rows import Array, Groups, weighted
from .. import support
from ..influence import Influence, joint_rows
from ..uncertainty import Caution, Source, Uncertainty

NO_GROUPS = Groups(np.empty(0, dtype=np.intp), 0)  # until a variance is fitted to a design


class Variance:
    """A rule for how the rows' influences on the estimates add up. Pass one as `vcov=`.

    A new variance defines `of_rows`. If it needs columns of the data, it names them in `labels` or
    `quantities`, and finds them in `design.extra` when `fitted_to` is called.

    Attributes
    ----------
    labels, quantities
        The columns of categories, and of numbers, that it needs, by option.
    clusters
        The groups within which the rows' influences are summed.
    independent_units
        Whether the rows, or the clusters, are independent of one another.
    needs_leverage
        Whether it needs each row's leverage.
    needs_regression
        Whether it needs the controls that were partialled out, cluster by cluster.
    short_name
        Its name where there is little room.
    """

    labels: Mapping[str, str] = MappingProxyType({})
    quantities: Mapping[str, str] = MappingProxyType({})
    clusters: Mapping[str, Groups] = MappingProxyType({})
    independent_units = False
    needs_leverage = False
    needs_regression = False

    def __str__(self) -> str:
        return type(self).__name__

    @property
    def short_name(self) -> str:
        return str(self)

    @property
    def blocks(self) -> Mapping[str, Groups]:
        """Groups of rows that depend on one another, which a fold must keep whole."""
        return self.clusters

    @property
    def left_out(self) -> Groups | None:
        """Clusters that are each left out in turn, which needs their own Gram matrices."""
        return None

    def fitted_to(self, design: Design) -> "Variance":
        """This variance, ready for the rows of `design`. The object itself is left as it is."""
        return self

    def _with(self, **fields: object) -> Self:
        """A copy that has these fields, which need not be parameters of the class."""
        fitted = copy(self)
        vars(fitted).update(fields)
        return fitted

    def of_rows(self, influence: Array) -> Array:
        """The covariance of the column sums of `influence`, which is rows by estimates."""
        raise NotImplementedError

    def of_sums(
        self, rows: Matrix, errors: Array | None = None, bread: Array | None = None
    ) -> Array:
        """The covariance of bread @ sum_i(rows_i * errors_i)."""
        return self.of_rows(
            weighted(rows.to_array() if bread is None else rows.matvec(bread.T), errors)
        )

    def scores(self, influence: Influence) -> Array:
        """Weighted residuals, enlarged because fitting has shrunk them."""
        n = influence.n_rows
        spare = n - influence.partialled if influence.asymptotic else influence.spare_rows
        return influence.scores * np.sqrt(n / spare)

    def df(self, influence: Influence) -> float:
        """The degrees of freedom of the t distribution."""
        return np.inf if influence.asymptotic else influence.spare_rows

    def covariance(self, *influences: Influence) -> Array:
        """The joint covariance of the estimates of one or more equations."""
        if len(influences) > 1:
            return self.of_sums(joint_rows(influences, map(self.scores, influences)))
        (influence,) = influences
        return self.of_sums(influence.regressors.matrix, self.scores(influence), influence.bread.T)

    def estimate(self, *influences: Influence) -> Uncertainty:
        """The covariance with its degrees of freedom, whether or not the data support them."""
        return Uncertainty(self.covariance(*influences), min(map(self.df, influences)))

    def of_shared_regressors(self, *influences: Influence) -> tuple[Array, float, float]:
        """`Uncertainty.joint_test` for any mix of some outcomes that have the same regressors."""
        found = self.estimate(*influences)
        if found.own_df is None:
            return found.joint_test()
        return found.covariance, *self.estimate(influences[0]).joint_test()[1:]

    def assess(self, *influences: Influence) -> Uncertainty:
        """The same, without the standard errors that the data cannot support."""
        found = self._supported(*influences)
        if self.independent_units and len(self.clusters) < 2:
            lean = [replace(each, cluster_grams=None) for each in influences]  # and with no caches
            source = Source(lean, next(iter(self.clusters.values()), None))
            return replace(found, source=source)
        return found

    def _supported(self, *influences: Influence) -> Uncertainty:
        found = self.estimate(*influences)
        reasons, fragile = support.examine(influences, self.clusters)
        negative = Caution(
            np.diag(found.covariance) < 0,
            f"No standard error for {{}}: its variance, {self}, is negative. Allow for less "
            "dependence, or use a kernel that fades.",
        )
        return found.withholding(*reasons, negative).warning(fragile)
