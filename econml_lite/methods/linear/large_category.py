"""A control with many levels, swept out group by group instead of being fitted dummy by dummy.

The estimates and errors are those of the dummies. Only their own coefficients are not found.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from ...errors import plural
from ...inference.variances.base import Variance
from ...model_frame.coding import Atom, Column, Products
from ...model_frame.design import Design
from ...model_frame.dummy_sets import DummySet, dummy_sets
from ...model_frame.part import Part
from ...model_frame.sample import Variables
from ...numerics.absorb import parameters
from ...numerics.matrix import Matrix
from ...numerics.rows import Array, Groups
from ...numerics.sparse_matrix import FEWEST_COLUMNS
from ...numerics.swept import Swept

FEWEST_LEVELS = 100
FEWEST_PRODUCTS = 1e8  # in the dummies' Gram matrix; fewer take no time


class _Category(NamedTuple):
    label: str
    groups: Groups
    covered: dict[Column, list[int]]  # by partner, the controls that give each group its own
    effects: list[str]  # those of the formula's that have the same groups

    @property
    def partners(self) -> list[Column]:
        return [partner for partner in self.covered if partner]


@dataclass(frozen=True, eq=False)
class LargeCategory:
    """`reduced` is the design with the columns of one such category, or more, among its effects."""

    whole: Design
    reduced: Design
    label: str
    others: list[int]  # the positions of the controls that are left, which end `reduced.x`
    repeated: int  # how many of the dummies the other effects explain

    @classmethod
    def of(cls, design: Design, variance: Variance) -> "LargeCategory | None":
        x, in_memory = design.x, isinstance(design.y, np.ndarray)
        if len(x) < FEWEST_LEVELS or design.nobs * len(x) ** 2 < FEWEST_PRODUCTS or not in_memory:
            return None
        found = _large_categories(design)
        # Slopes, and each row's leverage, are known only for a single set of groups.
        if variance.needs_leverage or any(each.partners for each in found):
            found = found[:1]
        inside = {j for each in found for columns in each.covered.values() for j in columns}
        others = [j for j in range(len(x)) if j not in inside]
        rest = x.select(others)
        if not found or rest.sparse:  # sweeping would fill those in
            return None

        first, effects, repeated = found[0], dict(design.effects), 0
        if first.partners:
            apart = {name: each for name, each in effects.items() if name not in first.effects}
            if parameters(list(apart.values())) >= FEWEST_COLUMNS:
                return None
            slopes = Matrix(Products(first.partners, x.variables, x.layouts), x.variables.index)
            columns, replaced = list(slopes.to_array().T), list(effects.values())
            swept = Swept.along(first.groups, columns, design.weights, replaced)
            rest, effects = _after_dummies(apart, rest) if apart else rest, {first.label: swept}
        elif effects and variance.needs_leverage:
            return None
        else:
            for label, groups, _, _ in found:
                linked = (_linked_sets(groups, each) for each in effects.values())
                repeated += max(linked, default=1) - 1
                effects[f"dummies of {label}"] = Swept.along(groups, [], design.weights, [])
        label = " and ".join(each.label for each in found)
        return cls(design, replace(design, x=rest, effects=effects), label, others, repeated)

    @property
    def rank(self) -> int:
        """Of the fixed effects that remain such, and of the category's columns."""
        return parameters(list(self.reduced.effects.values())) - self.repeated

    def redundant(self, kept: Array) -> list[int]:
        """The positions of the other controls that the reduced design's regression did not keep."""
        first = len(self.reduced.x) - len(self.others)
        return [j for at, j in enumerate(self.others, first) if at not in kept]

    def dropped(self, kept: Array) -> tuple[list[str], int]:
        """What was redundant, by name as far as possible, and how many columns that is."""
        design = self.whole
        names = [design.x.names[j] for j in self.redundant(kept)]
        offered = len(design.x) + design.intercept + parameters(list(design.effects.values()))
        own = min(offered - self.rank - len(kept), len(design.x)) - len(names)
        if own <= 0:
            return names, len(names)
        return [*names, f"{plural(own, 'column')} of {self.label}"], len(names) + own


def _large_categories(design: Design) -> list[_Category]:
    """Those that give each of many groups an intercept, with the one of most columns first."""
    x, found = design.x, []
    sets = [each for each in dummy_sets(x.columns) if len(each.positions) >= FEWEST_LEVELS]
    for key in dict.fromkeys(each.keys[0] for each in sets if len(each.keys) == 1):
        factor = x.variables.per_row(key)
        groups = factor.groups()
        same = [
            name
            for name, effect in design.effects.items()
            if effect.count == groups.count and effect.nested_in(groups)
        ]
        covered = _covered(design, [each for each in sets if each.keys == (key,)], groups.count)
        if groups.count == len(factor.levels) and (() in covered or (same and covered)):
            found.append(_Category(x.layouts[key].node.label, groups, covered, same))
    return sorted(found, key=lambda each: -sum(map(len, each.covered.values())))


def _covered(design: Design, sets: list[DummySet], n_levels: int) -> dict[Column, list[int]]:
    """Each partner that has a column for every level, or itself stands in for the base level."""
    position = {column: j for j, column in enumerate(design.x.columns)}
    found = {}
    for each in sets:
        itself = [position[each.partner]] if each.partner in position else []
        has_base = itself or (not each.partner and (design.intercept or design.effects))
        if len(each.positions) + bool(has_base) >= n_levels:
            found[each.partner] = [*itself, *each.positions]
    return found


def _after_dummies(effects: dict[str, Groups], part: Part) -> Part:
    """The effects' dummies, and then the part's columns, as plain variables."""
    arrays = [each.codes == level for each in effects.values() for level in range(1, each.count)]
    names = [*[""] * len(arrays), *part.names]
    values = {str(j): array for j, array in enumerate([*arrays, *part.array.T])}
    columns = [(Atom(key, "number", 0, name),) for key, name in zip(values, names, strict=True)]
    return Part(columns, Variables(values, None, len(part.array)), {})


def _linked_sets(groups: Groups, effect: Groups) -> int:
    """The number of sets of groups that share no level of the effect with another set."""
    size, links = groups.count + effect.count, (groups.codes, groups.count + effect.codes)
    graph = csr_array((np.ones(len(groups.codes), dtype=bool), links), (size, size))
    return int(connected_components(graph, directed=False, return_labels=False))
