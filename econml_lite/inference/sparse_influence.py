"""The influence on dense columns' coefficients, when thousands of sparse ones were swept out."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ..numerics.absorb import absorb_beside
from ..numerics.least_squares import LeastSquares
from ..numerics.matrix import Matrix
from ..numerics.rows import Array, weighted
from ..numerics.sparse_columns import Factored
from ..numerics.sparse_matrix import SparseMatrix
from ..numerics.sparse_regression import SparseRegression, homes
from ..numerics.swept import Swept
from .influence import Influence, Orthonormal
from .variances.base import Variance

MANY_GROUPS = 400  # with so many slopes, the jackknife holds the effects that cross the clusters


def beside_sparse_columns(
    influence: Influence, regression: SparseRegression, variance: Variance
) -> Influence:
    """`influence` allows for the regression's effects already. This adds its sparse columns."""
    regressors, controls = regression.regressors, _SparseControls(regression, influence.weights)
    if not controls.rank:
        return influence
    influence = replace(influence, partialled=influence.partialled + controls.rank)
    if variance.needs_leverage:
        influence = replace(influence, earlier_leverage=_leverage(influence, controls))

    # What lies within a cluster leaves with it, and is never fitted afresh.
    matrix, groups, ways = regressors.matrix, regressors.groups, variance.clusters.values()
    assert isinstance(matrix, SparseMatrix)
    if ways and not any(homes(matrix.thin, clusters)[1].any() for clusters in ways):
        nested = [e for e in influence.effects if all(map(e.nested_in, ways))]
        if len(nested) == len(influence.effects):
            return influence
        is_local = regressors.sparse_places.max() < regressors.columns.n_local
        if is_local and groups in nested and groups.count >= MANY_GROUPS:
            swept = Swept.from_factored(groups, controls.factored, [groups])
            return replace(
                influence, effects=[swept if e is groups else e for e in influence.effects]
            )
    return replace(influence, controls=controls)


def _leverage(influence: Influence, controls: "_SparseControls") -> Array:
    factored = controls.factored
    if factored.rest is None:
        return factored.weights * factored.orthonormal.row_squares()
    own = factored.weights * controls.matrix.row_squares(controls.root)
    return own if influence.earlier_leverage is None else own + influence.earlier_leverage


class _SparseControls(Orthonormal):
    """The sparse columns less the effects. Their root is dense, so it is found only on demand."""

    regression: SparseRegression
    weights: Array

    def __init__(self, regression: SparseRegression, weights: Array | None):
        weights = regression.factored.weights if weights is None else weights
        vars(self).update(regression=regression, weights=weights)

    @cached_property
    def factored(self) -> Factored:
        return self.regression.factored_at(self.weights)

    @cached_property
    def _columns(self) -> Array:
        kept = self.regression.kept
        return kept[self.regression.regressors.is_sparse[kept]]

    @cached_property
    def _explicit(self) -> Orthonormal:
        regressors, weights = self.regression.regressors, self.weights
        matrix, ones = regressors.matrix.select(self._columns), np.ones((len(weights), 1))
        if regressors.effects:
            matrix = absorb_beside([ones], matrix, regressors.effects, weights)[1]
        return Orthonormal.of(LeastSquares(matrix, ones[:, :0], weights))

    @property
    def matrix(self) -> Matrix:
        return self._explicit.matrix

    @property
    def root(self) -> Array:
        return self._explicit.root

    @property
    def rank(self) -> int:
        return len(self._columns)

    def projection(self, weighted_values: Array) -> Array:
        """Of values that the effects have been taken out of."""
        values = weighted(weighted_values, 1 / self.weights)
        return values - self.factored.split(values)[1]
