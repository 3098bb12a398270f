"""How each row's outcome moves many estimates, without an array of rows by estimates."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ...inference.influence import Influence
from ...numerics.combined import combined
from ...numerics.effect_levels import effect_levels
from ...numerics.matrix import Matrix
from ...numerics.rows import Array, Groups
from ...numerics.sparse_matrix import SparseMatrix, dummies


def thin_matrix(columns: sparse.csr_array) -> SparseMatrix:
    n_rows, count = columns.shape
    return SparseMatrix(np.empty((n_rows, 0)), columns, np.ones(count, dtype=bool))


def members(effects: Sequence[Groups]) -> SparseMatrix:
    """Every level's dummy."""
    each = [dummies(groups.codes, groups.count) for groups in effects]
    return thin_matrix(sparse.hstack(each, format="csr"))


def fitted_levels(
    columns: Iterable[Array], sums: Array, squares: Array, effects: Sequence[Groups], weights: Array
) -> Array:
    """Some columns' coefficients on the effects' `members`, from their weighted sums with those.

    Only poorly linked effects read the columns themselves.
    """
    by_effect = np.split(sums, np.cumsum([groups.count for groups in effects[:-1]], dtype=int))
    centre, spread = np.zeros(len(squares)), np.sqrt(squares)
    return np.vstack(effect_levels(columns, centre, effects, by_effect, weights, spread))


@dataclass(frozen=True, eq=False)
class Directions:
    """`columns` times `bread`."""

    columns: Matrix
    bread: Array

    @classmethod
    def of(cls, influence: Influence) -> "Directions":
        return cls(influence.regressors.matrix, influence.bread)

    def plus(self, columns: Matrix, bread: Array) -> "Directions":
        return Directions(self.columns.joined(columns), np.vstack([self.bread, bread]))

    def within(self, effects: Sequence[Groups], weights: Array) -> "Directions":
        """Less what the effects explain of them."""
        rows = combined(self.columns, self.bread)
        sums = np.vstack([rows.group_sums(weights, each.codes, each.count) for each in effects])
        columns, squares = (each.to_array() for each in [rows]), rows.column_squares(weights)
        return self.plus(members(effects), -fitted_levels(columns, sums, squares, effects, weights))

    def as_product(self) -> tuple[Matrix, Array | None]:
        """The rows and the bread that `Variance.of_sums` takes, in the narrower of two ways."""
        if self.columns.is_lean:
            return combined(self.columns, self.bread), None
        if self.bread.shape[1] < self.columns.n_columns:
            return self.columns.times(self.bread), None
        return self.columns, self.bread.T
