"""Slopes within groups, as in g:x, which are adjusted for in full like the groups' intercepts.

A fold that holds a group whole leaves no training row with its slope, and a penalty shrinks the
slopes of small groups. Either way they would be left to confound the effect. So they are absorbed,
and as they never become columns, their number costs nothing.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import DataError, listing
from ..learning.folds import WHOLE_GROUPS, Split
from ..model_frame.coding import Column
from ..model_frame.group_controls import MANY_LEVELS, ROWS_PER_CELL, ROWS_TO_SPARE
from ..model_frame.part import Part
from ..numerics.absorb import without_remnants
from ..numerics.effect_levels import by_within
from ..numerics.least_squares import negligible
from ..numerics.rows import Array, Groups, centred_squares

Dummies = dict[tuple[tuple[str, ...], Column], list[Column]]  # by categories and what they multiply


@dataclass(frozen=True, eq=False)
class GroupSlopes:
    terms: Sequence[tuple[Groups, Sequence[Array]]]  # groups, and the columns with a slope in each

    def parameters(self, clusters: Sequence[Groups] = ()) -> int:
        """The degrees of freedom that the slopes use: none in groups that a cluster holds whole."""
        return sum(
            groups.count * len(columns)
            for groups, columns in self.terms
            if not any(groups.nested_in(cluster) for cluster in clusters)
        )

    def absorb(
        self, values: Array, effects: Sequence[Groups], weights: Array | None
    ) -> tuple[Array, Array]:
        """What the effects and the slopes leave of each column, and what they explain."""
        terms: list[tuple[Groups, bool, Sequence[Array]]] = [(each, True, ()) for each in effects]
        for groups, columns in self.terms:
            # An intercept that the effects imply changes nothing, but it centres the columns.
            terms.append((groups, any(effect.nested_in(groups) for effect in effects), columns))
        squares, centre, mass = centred_squares(values, weights)
        left = by_within(values - centre, terms, weights).demeaned
        floor = negligible(np.sqrt(squares), np.abs(centre) * np.sqrt(mass))
        return without_remnants(left, floor, weights), values - left


def separate_slopes(x: Part, split: Split) -> tuple[Part, GroupSlopes | None]:
    """The controls that are left to the learners, with x in place of g:x, and those slopes."""
    if not isinstance(split.cell, np.ndarray):
        return x, None
    interacted = {atom.key for column in x.columns if len(column) > 1 for atom in column}
    levels = {key: len(x.layouts[key].levels or ()) for key in interacted}
    hidden = {
        key
        for key, count in levels.items()
        if count >= split.n_folds
        and x.variables.per_row(key).groups().hold_constant(split.row_fold)
    }
    # Without rows to spare, the learners choose among the slopes that they are able to see.
    for fewest, rows in (MANY_LEVELS, ROWS_TO_SPARE), (WHOLE_GROUPS, ROWS_PER_CELL), (np.inf, 0):
        left, dummies = _taken_apart(x, hidden | {key for key in levels if levels[key] >= fewest})
        if rows * _count(dummies) <= len(split.cell):
            break
    if not dummies:
        return x, None
    if ROWS_PER_CELL * _count(dummies) > len(split.cell):
        raise DataError(
            f"The controls give {listing(sorted(hidden))} {_count(dummies):,} slopes of its own, "
            f"which is too many for {len(split.cell):,} rows. Interact it with fewer variables."
        )
    terms: list[tuple[Groups, list[Array]]] = []
    for (keys, rest), own in dummies.items():
        groups, values = _groups_of(x, keys, own), replace(x, columns=[rest]).array[:, 0]
        for other, columns in terms:
            if other.same_as(groups):
                columns.append(values)
                break
        else:
            terms.append((groups, [values]))
    return replace(x, columns=left), GroupSlopes(terms)


def _taken_apart(x: Part, categories: Collection[str]) -> tuple[list[Column], Dummies]:
    """The columns without these categories' dummies, and the dummies that multiplied each."""
    left: list[Column] = []
    dummies: Dummies = {}
    for column in x.columns:
        rest = tuple(atom for atom in column if atom.key not in categories)
        if 0 < len(rest) < len(column):
            dummy = tuple(atom for atom in column if atom.key in categories)
            dummies.setdefault((tuple(atom.key for atom in dummy), rest), []).append(dummy)
        left.append(rest or column)
    return list(dict.fromkeys(left)), dummies


def _count(dummies: Dummies) -> int:
    return sum(map(len, dummies.values()))


def _groups_of(x: Part, keys: Sequence[str], dummies: Sequence[Column]) -> Groups:
    """A group for each of the dummies, and one for the rows that have none of them."""
    sizes = [len(x.layouts[key].levels or ()) for key in keys]
    cells = np.ravel_multi_index([x.variables.per_row(key).codes for key in keys], sizes)
    if any(atom.kind == "contrast" for atom in dummies[0]):  # contrasts tell every level apart
        return Groups.of(cells)
    positions = np.array([[atom.position for atom in dummy] for dummy in dummies])
    has_dummy = np.isin(cells, np.ravel_multi_index(tuple(positions.T), sizes))
    return Groups.of(np.where(has_dummy, cells, -1))
