"""How each row's outcome moves many estimates, without an array of rows by estimates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ...inference.influence import Influence
from ...numerics.matrix import Matrix
from ...numerics.rows import Array, take_rows

CELLS_AT_ONCE = 2**21


def lots(n_rows: int, n_columns: int) -> list[slice]:
    """Runs of columns that are few enough to build for every row."""
    size = max(CELLS_AT_ONCE // n_rows, 1)
    return [slice(start, start + size) for start in range(0, n_columns, size)]


class Levels(NamedTuple):
    """The part of the directions that a row has from the groups that it is in."""

    members: sparse.csr_array  # rows x groups
    values: Array  # groups x estimates


@dataclass(frozen=True, eq=False)
class Directions:
    """`regressors` times `bread`, plus any `levels`."""

    regressors: Matrix
    bread: Array
    levels: Sequence[Levels] = ()

    @classmethod
    def of(cls, influence: Influence) -> "Directions":
        return cls(influence.regressors.matrix, influence.bread)

    @property
    def shape(self) -> tuple[int, int]:
        return self.regressors.n_rows, self.bread.shape[1]

    def plus(self, levels: Levels) -> "Directions":
        return replace(self, levels=[*self.levels, levels])

    def columns(self, lot: slice) -> Array:
        found = self.regressors.matvec(self.bread[:, lot])
        for members, values in self.levels:
            found += members @ values[:, lot]
        return found

    def __getitem__(self, rows: slice) -> Array:
        stored, index = self._stored, self.regressors.index
        block = stored.rows[rows] if index is None else take_rows(stored.rows[:], index[rows])
        block = np.array(block, order="F")
        for members, values in self.levels:
            block += members[rows] @ values
        return block

    @cached_property
    def _stored(self) -> Matrix:
        product = self.regressors.times(self.bread)
        return product if product.index is None else Matrix(product.rows[:])

    def as_product(self) -> tuple[Matrix, Array | None]:
        """The rows and the bread that `Variance.of_sums` takes, in the narrower of two ways."""
        if self.levels:
            return Matrix(self), None
        if self.shape[1] < self.regressors.n_columns:
            return self.regressors.times(self.bread), None
        return self.regressors, self.bread.T
