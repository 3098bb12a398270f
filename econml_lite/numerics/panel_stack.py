"""A panel's regressors, each as a units x periods array, and the unit and period effects."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .effect_levels import two_way_effects
from .matrix import Matrix
from .rows import Array, Groups
from .sparse_matrix import SparseMatrix
from .sparse_regression import SparseRegression, SparseRegressors


def demean(panels: Array, root: Array | None = None) -> Array:
    """Remove unit and period means from a full panel, or from a stack of them.

    With weights, each unit's row has been multiplied by its entry in the column `root`.
    """
    units, periods = panels.shape[-2:]
    panels = panels - (panels @ np.full(periods, 1 / periods))[..., None]
    if root is None:
        panels -= (np.full(units, 1 / units) @ panels)[..., None, :]
    else:
        panels -= root * (root.T @ panels / np.vdot(root, root))
    return panels


def remove_effects(panels: Array, mass: Array) -> Array:
    """Subtract, from every cell, the unit and period effects fitted to the observed cells.

    `mass` is a mask of those, or every cell's weight.
    """
    if mass.dtype == bool and mass.all():
        return demean(panels)
    if mass.shape[0] < mass.shape[1]:
        return remove_effects(panels.mT, mass.T).mT
    mass = mass.astype(float)
    stack = (panels * mass).reshape(-1, *mass.shape)
    by_unit, by_period = two_way_effects(mass, stack.sum(axis=2).T, stack.sum(axis=1).T)
    return panels - (by_unit.T[:, :, None] + by_period.T[:, None, :]).reshape(panels.shape)


def observed_cells(panels: Array, observed: Array) -> Array:
    """Those of a panel, unit by unit; or a column of them for each of a stack. It may be a view."""
    flat = panels.reshape(*panels.shape[:-2], observed.size)
    return (flat if observed.all() else flat.compress(observed.ravel(), axis=-1)).T


def cell_weights(observed: Array, weights: Array | None) -> Array:
    """Each observed cell gets its unit's weight. Without weights, this is just the mask."""
    return observed if weights is None else observed * weights[:, None]


def units_and_periods(observed: Array) -> list[Groups]:
    """Of the observed cells, unit by unit."""
    return list(map(Groups, np.nonzero(observed), observed.shape))


@dataclass(frozen=True, eq=False)
class Stack:
    """The `dense` regressors, and then any `thin` ones, such as a large category's dummies.

    The effects would fill those in, so they are taken out only of combinations of them.
    """

    dense: Array  # regressors x units x periods
    thin: sparse.csr_array | None = None  # cells x regressors

    def __len__(self) -> int:
        return len(self.dense) + (0 if self.thin is None else self.thin.shape[1])

    def after(self, count: int) -> "Stack":
        """Without the first few, which must be dense."""
        return Stack(self.dense[count:], self.thin)

    def at(self, units: Array | slice, periods: slice = slice(None)) -> "Stack":
        dense, shape = self.dense[:, units, periods], self.dense.shape[1:]
        if self.thin is None:
            return Stack(dense)
        cells = np.arange(self.thin.shape[0]).reshape(shape)[units, periods]
        return Stack(dense, self.thin[cells.ravel()])

    def over(self, divisors: Array) -> "Stack":
        k = len(self.dense)
        thin = None if self.thin is None else self.thin @ sparse.diags_array(1 / divisors[k:])
        return Stack(self.dense / divisors[:k, None, None], thin)

    def times(self, slopes: Array) -> Array:
        k = len(self.dense)
        panel = np.tensordot(slopes[:k], self.dense, 1)
        return panel if self.thin is None else panel + (self.thin @ slopes[k:]).reshape(panel.shape)

    def lengths(self) -> Array:
        lengths = np.sqrt(np.einsum("kit,kit->k", self.dense, self.dense))
        return (
            lengths if self.thin is None else np.r_[lengths, self.thin.power(2).sum(axis=0) ** 0.5]
        )

    def to_array(self) -> Array:
        if self.thin is None:
            return self.dense
        return np.concatenate(
            [self.dense, self.thin.T.toarray().reshape(-1, *self.dense.shape[1:])]
        )

    def regression(self, mass: Array) -> SparseRegression | None:
        """On these and the effects, in the cells that have a weight. None if none is thin."""
        if self.thin is None:
            return None
        observed, is_sparse = mass > 0, np.arange(len(self)) >= len(self.dense)
        dense, thin = observed_cells(self.dense, observed), self.thin[observed.ravel()]
        regressors = SparseRegressors.of(
            SparseMatrix(dense, thin, is_sparse), units_and_periods(observed)
        )
        return regressors.regression(1.0 * mass[observed])

    def net_of_thin(self, observed: Array) -> Array:
        """The dense regressors' observed cells, less the effects and the thin regressors."""
        if self.thin is None:
            return observed_cells(remove_effects(self.dense, observed), observed)
        cells = observed_cells(self.dense, observed)
        thin = SparseMatrix(
            cells[:, :0], self.thin[observed.ravel()], np.ones(self.thin.shape[1], bool)
        )
        columns = SparseRegressors.of(thin, units_and_periods(observed)).columns
        return columns.factor(np.ones(len(cells))).split(cells)[1]

    def net_lengths(self, observed: Array) -> Array:
        """With the effects taken out of the thin regressors, as they are out of the dense ones."""
        lengths = self.lengths()
        if self.thin is not None:
            thin = self.thin[observed.ravel()]
            effects = SparseRegressors.of(
                Matrix(np.empty((thin.shape[0], 0))), units_and_periods(observed)
            )
            explained = effects.columns.factor(np.ones(thin.shape[0])).explained_squares(thin)
            lengths[len(self.dense) :] = np.sqrt(lengths[len(self.dense) :] ** 2 - explained)
        return lengths
