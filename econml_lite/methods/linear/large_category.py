"""A control with many levels, swept out group by group instead of being fitted dummy by dummy.

The estimates and errors are those of the dummies. Only their own coefficients are not found.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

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
from ...numerics.swept import Swept

FEWEST_LEVELS = 100
FEWEST_PRODUCTS = 1e8  # in the dummies' Gram matrix; fewer take no time
MOST_DUMMIES = 60  # of the fixed effects beside some slopes, which keeps the jackknife exact


class _Category(NamedTuple):
    """One category, or a crossing of some."""

    label: str
    groups: Groups
    columns: list[int]  # the positions of the controls that it stands for
    slopes: dict[Column, Array]  # the variables in which each group has its own slope


@dataclass(frozen=True, eq=False)
class LargeCategory:
    """`reduced` is the design with the columns of one such category, or more, among its effects."""

    whole: Design
    reduced: Design
    label: str
    others: list[int]  # the positions of the controls that are left, which end `reduced.x`
    repeated: int  # how many of the categories' parameters the other effects explain

    @classmethod
    def of(cls, design: Design, variance: Variance) -> "LargeCategory | None":
        x, in_memory = design.x, isinstance(design.y, np.ndarray)
        if len(x) < FEWEST_LEVELS or design.nobs * len(x) ** 2 < FEWEST_PRODUCTS or not in_memory:
            return None
        found = _large_categories(design)
        if variance.needs_leverage:  # which is known only for a single set of groups
            found = found[:1]
        inside = {j for each in found for j in each.columns}
        others = [j for j in range(len(x)) if j not in inside]
        rest = x.select(others)
        if not found or rest.sparse:  # sweeping would fill those in
            return None

        effects = {
            name: groups
            for name, groups in design.effects.items()
            if not any(groups.same_as(each.groups) for each in found)
        }
        is_single_with_slopes = len(found) == 1 and found[0].slopes
        if is_single_with_slopes and 0 < parameters(list(effects.values())) <= MOST_DUMMIES:
            rest, effects = _after_dummies(effects, rest), {}
        if effects and variance.needs_leverage:
            return None

        replaced = [groups for name, groups in design.effects.items() if name not in effects]
        repeated = 0
        for j, each in enumerate(found):
            swept = Swept.along(each.groups, list(each.slopes.values()), design.weights, replaced)
            repeated += _explained(each, swept, list(effects.values()), found[:j], found[j + 1 :])
            effects[f"dummies of {each.label}"], replaced = swept, []
        label = " and ".join(each.label for each in found)
        return cls(design, replace(design, x=rest, effects=effects), label, others, repeated)

    @property
    def rank(self) -> int:
        """Of the fixed effects that remain such, and of the categories' columns."""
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
    x, sets, found = design.x, dummy_sets(design.x.columns), []
    taken: set[int] = set()
    large = (each.keys for each in sets if len(each.positions) >= FEWEST_LEVELS)
    for keys in sorted(dict.fromkeys(large), key=len, reverse=True):
        margins = [x.variables.per_row(key).groups() for key in keys]
        groups = reduce(Groups.crossed, margins)
        covered = _covered(design, sets, dict(zip(keys, margins, strict=True)))
        if () not in covered and not any(groups.same_as(e) for e in design.effects.values()):
            continue
        # A crossing holds its margins, which are left only with the slopes that it lacks.
        covered = {partner: own for partner, own in covered.items() if not taken.issuperset(own)}
        if columns := [j for own in covered.values() for j in own]:
            partners = [partner for partner in covered if partner]
            values = Matrix(Products(partners, x.variables, x.layouts), x.variables.index)
            slopes = dict(zip(partners, values.to_array().T, strict=True))
            label = ":".join(x.layouts[key].node.label for key in keys)
            found.append(_Category(label, groups, columns, slopes))
            taken.update(columns)
    return sorted(found, key=lambda each: -len(each.columns))


def _covered(
    design: Design, sets: list[DummySet], margins: dict[str, Groups]
) -> dict[Column, list[int]]:
    """By partner, the columns that together give each cell of these categories its own."""
    x = design.x

    def n_cells(keys: Iterable[str]) -> int:
        return prod(len(x.layouts[key].levels or ()) for key in keys)

    apart = [each for each in sets if not set(each.keys) <= set(margins)]
    spanned = {each.partner for each in apart if len(each.positions) == n_cells(each.keys)}
    if design.intercept or design.effects:
        spanned.add(())
    sets = [each for each in sets if set(each.keys) <= set(margins)]
    position, found = {column: j for j, column in enumerate(x.columns)}, {}
    for partner in dict.fromkeys(each.partner for each in sets):
        own = [each for each in sets if each.partner == partner]
        columns = [j for each in own for j in each.positions]
        # The base level's column is the partner itself, unless other columns span that.
        columns += [position[partner]] if partner in position else []
        implied = int(partner in spanned and partner not in position)
        for key, groups in margins.items():
            is_effect = any(groups.same_as(effect) for effect in design.effects.values())
            if is_effect and not partner and all(each.keys != (key,) for each in own):
                implied += groups.count - 1
        if len(columns) + implied >= n_cells(margins):
            found[partner] = columns
    return found


def _after_dummies(effects: dict[str, Groups], part: Part) -> Part:
    """The effects' dummies, and then the part's columns, as plain variables."""
    arrays = [each.codes == level for each in effects.values() for level in range(1, each.count)]
    names = [*(f"effect {j}" for j in range(len(arrays))), *part.names]
    values = {str(j): array for j, array in enumerate([*arrays, *part.array.T])}
    columns = [(Atom(key, "number", 0, name),) for key, name in zip(values, names, strict=True)]
    return Part(columns, Variables(values, None, len(part.array)), {})


def _explained(
    category: _Category,
    swept: Swept,
    effects: Sequence[Groups],
    earlier: Sequence[_Category],
    later: Sequence[_Category],
) -> int:
    """How many of a category's parameters the `effects` explain, each taken alone.

    A set of groups that shares no level of an effect with other groups loses one intercept. It
    loses one slope too if the effect explains that variable, as years' effects explain a trend.
    """
    count = max((_linked_sets(swept, each).max() for each in effects), default=0)
    for (partner, values), lost in zip(category.slopes.items(), swept.lost, strict=True):
        others = [*effects, *(each.groups for each in later)]
        explain = [each for each in others if each.hold_constant(values)]
        explain += [each.groups for each in earlier if partner in each.slopes]
        count += max((len(set(_linked_sets(swept, each)[~lost])) for each in explain), default=0)
    return int(count)


def _linked_sets(groups: Groups, effect: Groups) -> Array:
    """A number for each group, from zero, that it shares with those that the effect links it to."""
    from scipy.sparse.csgraph import connected_components

    size, links = groups.count + effect.count, (groups.codes, groups.count + effect.codes)
    graph = csr_array((np.ones(len(groups.codes), dtype=bool), links), (size, size))
    return connected_components(graph, directed=False)[1][: groups.count]
