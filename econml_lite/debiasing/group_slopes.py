"""Slopes within groups, as in g:x, where no learner could know them.

A fold that holds a group whole leaves no training row with that group's slope. Such slopes are
absorbed with the groups' intercepts. They never become columns, so their number costs nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import DataError, listing
from ..learning.folds import Split
from ..model_frame.coding import Column
from ..model_frame.part import Part
from ..numerics.absorb import MAX_STEPS, TOLERANCE
from ..numerics.least_squares import negligible
from ..numerics.rows import Array, Groups, centred_squares, sums_of_squares


@dataclass(frozen=True, eq=False)
class GroupSlopes:
    terms: Sequence[tuple[Groups, Sequence[Array]]]  # groups, and the columns with a slope in each
    count: int  # of the parameters

    def absorb(
        self, values: Array, effects: Sequence[Groups], weights: Array | None
    ) -> tuple[Array, Array]:
        """What the effects and the slopes leave of each column, and what they explain."""
        import within

        terms = [within.Effect(groups.codes.astype(np.uint32), True) for groups in effects]
        for groups, columns in self.terms:
            # An intercept that the effects imply changes nothing, but it centres the columns.
            implied = any(effect.nested_in(groups) for effect in effects)
            terms.append(within.Effect(groups.codes.astype(np.uint32), implied, list(columns)))
        squares, centre, mass = centred_squares(values, weights)
        solution = within.solve_batch(
            terms,
            np.asfortranarray(values - centre),
            weights=None if weights is None else weights / weights.mean(),
            options=within.LsmrOptions(tol=TOLERANCE / 10, maxiter=MAX_STEPS),
        )
        if not all(solution.converged):
            raise DataError("The groups' slopes did not converge. Interact fewer variables.")
        left = solution.demeaned
        floor = negligible(np.sqrt(squares), np.abs(centre) * np.sqrt(mass))
        # An absorbed column must not live on as rounding error.
        return left * (np.sqrt(sums_of_squares(left, weights)) > 10 * floor), values - left


def separate_slopes(x: Part, split: Split) -> tuple[Part, GroupSlopes | None]:
    """The controls that are left to the learners, with x in place of g:x, and those slopes."""
    hidden = _hidden_categories(x, split)
    if not hidden:
        return x, None
    left: list[Column] = []
    dummies: dict[tuple[tuple[str, ...], Column], list[Column]] = {}
    for column in x.columns:
        rest = tuple(atom for atom in column if atom.key not in hidden)
        if 0 < len(rest) < len(column):
            dummy = tuple(atom for atom in column if atom.key in hidden)
            dummies.setdefault((tuple(atom.key for atom in dummy), rest), []).append(dummy)
        left.append(rest or column)
    count = sum(map(len, dummies.values()))
    if not count:
        return x, None
    if 2 * count > len(split.cell):
        raise DataError(
            f"The controls give {listing(sorted(hidden))} {count:,} slopes of its own, which "
            f"is too many for {len(split.cell):,} rows. Interact it with fewer variables."
        )
    terms: list[tuple[Groups, list[Array]]] = []
    for (keys, rest), own in dummies.items():
        groups, values = _groups_of(x, keys, own), replace(x, columns=[rest]).array[:, 0]
        for other, columns in terms:
            if other.count == groups.count and other.nested_in(groups):
                columns.append(values)
                break
        else:
            terms.append((groups, [values]))
    shared = len({rest for _, rest in dummies})
    return replace(x, columns=list(dict.fromkeys(left))), GroupSlopes(terms, count + shared)


def _hidden_categories(x: Part, split: Split) -> set[str]:
    """The interacted categories of which each level lies inside one fold."""
    if not isinstance(split.cell, np.ndarray):
        return set()
    interacted = {atom.key for column in x.columns if len(column) > 1 for atom in column}
    return {
        key
        for key in interacted
        if len(x.layouts[key].levels or ()) >= split.n_folds
        and x.variables.per_row(key).groups().hold_constant(split.row_fold)
    }


def _groups_of(x: Part, keys: Sequence[str], dummies: Sequence[Column]) -> Groups:
    """A group for each of the dummies, and one for the rows that have none of them."""
    sizes = [len(x.layouts[key].full) for key in keys]
    cells = np.ravel_multi_index([x.variables.per_row(key).codes for key in keys], sizes)
    if any(atom.kind == "contrast" for atom in dummies[0]):  # contrasts tell every level apart
        return Groups.of(cells)
    positions = np.array([[atom.position for atom in dummy] for dummy in dummies])
    has_dummy = np.isin(cells, np.ravel_multi_index(tuple(positions.T), sizes))
    return Groups.of(np.where(has_dummy, cells, -1))
