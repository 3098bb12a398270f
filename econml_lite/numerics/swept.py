"""Groups that each have their own intercept, and perhaps their own slopes, as in county trends.

No row is in two groups, so the regression on all those columns is one small regression per group.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .least_squares import negligible
from .rows import Array, Groups, group_sums, side_by_side, take_rows, weighted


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
        """By Gram-Schmidt, in every group at once."""

        def lengths(values: Array) -> Array:
            return np.sqrt(group_sums(weighted(values**2, weights), groups.codes, groups.count))

        slopes: list[Array] = []
        lost = []
        for variable in variables:
            constant = groups.mass(weights).take(groups.codes) ** -0.5
            centred = _without(variable, [constant], groups, weights)
            left = _without(centred, slopes, groups, weights)
            left = _without(left, [constant, *slopes], groups, weights)  # removes rounding error
            size = lengths(left)
            lost.append(size <= negligible(lengths(centred), lengths(variable)))
            slopes.append(left / np.where(lost[-1], np.inf, size).take(groups.codes))
        swept = cls(groups.codes, groups.count, slopes, lost, replaced)
        vars(swept)["sizes"] = groups.sizes
        return swept

    @property
    def n_slopes(self) -> int:
        return sum(self.count - int(lost.sum()) for lost in self.lost)

    def less_slopes(self, centred: Array, weights: Array | None) -> Array:
        """Columns whose group means are zero, less each group's own slopes."""
        return side_by_side(*(_without(each, self.slopes, self, weights) for each in centred.T))

    def leverage(self, weights: Array | None) -> Array:
        return super().leverage(weights) + sum(weighted(each**2, weights) for each in self.slopes)


def declared(effects: Sequence[Groups]) -> list[Groups]:
    """Those written as fe(). Small-sample factors treat the others as the dummies that they are."""
    found = (each.replaced if isinstance(each, Swept) else [each] for each in effects)
    return [groups for each in found for groups in each]


def with_slopes(effects: Sequence[Groups]) -> list[Swept]:
    return [each for each in effects if isinstance(each, Swept) and each.slopes]


def _without(values: Array, basis: Sequence[Array], groups: Groups, weights: Array | None) -> Array:
    for direction in basis:
        along = group_sums(weighted(values * direction, weights), groups.codes, groups.count)
        values = values - direction * take_rows(along, groups.codes)
    return values
