"""Groups that each have their own intercept, and perhaps their own slopes, as in county trends.

No row is in two groups, so the regression on all those columns is one small regression per group.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .rows import Array, Groups, side_by_side, weighted
from .sparse_columns import Factored, SparseColumns


@dataclass(frozen=True, eq=False)
class Swept(Groups):
    """Stands among the fixed effects for a category's dummies and their products with variables.

    `slopes` are those variables made orthonormal within each group, where they have mean zero.
    """

    slopes: Sequence[Array] = ()
    lost: Sequence[Array] = ()  # for each slope, the groups in which it repeats earlier columns
    replaced: Sequence[Groups] = ()  # the formula's fixed effects that are absorbed no longer

    @classmethod
    def along(
        cls,
        groups: Groups,
        variables: Sequence[Array],
        weights: Array | None,
        replaced: Sequence[Groups],
    ) -> "Swept":
        """With a slope in each of the `variables`."""
        if not variables:
            return cls._of(groups, [], [], replaced)
        ones = np.ones(len(groups.codes))
        columns = SparseColumns(groups.codes, groups.count, [ones, *variables])
        factored = columns.factor(ones if weights is None else weights)
        return cls.from_factored(groups, factored, replaced)

    @classmethod
    def from_factored(
        cls, groups: Groups, factored: Factored, replaced: Sequence[Groups]
    ) -> "Swept":
        """From layers of which the first is the groups' dummies."""
        lost = factored.inverse.reshape(-1, groups.count) == 0
        return cls._of(groups, factored.orthonormal.layers[1:], list(lost[1:]), replaced)

    @classmethod
    def _of(cls, groups: Groups, *more: Sequence[Any]) -> "Swept":
        swept = cls(groups.codes, groups.count, *more)
        vars(swept)["sizes"] = groups.sizes  # fills the cache
        return swept

    @property
    def n_slopes(self) -> int:
        return sum(self.count - int(lost.sum()) for lost in self.lost)

    def less_slopes(self, centred: Array, weights: Array | None) -> Array:
        """Columns whose group means are zero, less each group's own slopes."""
        slopes = SparseColumns(self.codes, self.count, self.slopes)
        left = (
            each - slopes.matvec(slopes.crossprod(weighted(each, weights))) for each in centred.T
        )
        return side_by_side(*left)

    def leverage(self, weights: Array | None) -> Array:
        return super().leverage(weights) + sum(weighted(each**2, weights) for each in self.slopes)


def declared(effects: Sequence[Groups]) -> list[Groups]:
    """Those written as fe(). Small-sample factors treat the others as the dummies that they are."""
    found = (each.replaced if isinstance(each, Swept) else [each] for each in effects)
    return [groups for each in found for groups in each]


def with_slopes(effects: Sequence[Groups]) -> list[Swept]:
    return [each for each in effects if isinstance(each, Swept) and each.slopes]
