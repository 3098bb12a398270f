"""The groups that have an intercept or slopes of their own, as fe(g) or as a category."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from ...formula.evaluate import columns_in
from ...model_frame.coding import Column
from ...model_frame.design import Design
from ...model_frame.group_controls import MANY_LEVELS
from ...model_frame.part import Part
from ...numerics.partitioned import by_row
from ...numerics.rows import Array, Groups, group_sums, take_rows

FEWEST_GROUPS = 10


def has_few_rows(n_groups: int, n_rows: int, n_slopes: int = 0) -> bool:
    """Whether estimating the groups' own parameters biases the others by much of a standard error.

    The bias is of order parameters / rows, and the standard error of order 1 / sqrt(rows). Slopes
    in a few cells, as in educ * region * exp, make an ordinary model, and do not count.
    """
    n_parameters = n_groups * (1 + n_slopes) if n_groups >= MANY_LEVELS else n_groups
    return n_rows < 2 * n_parameters**2


class OwnSlopes(NamedTuple):
    """Groups, and the variables in which each of them has a slope of its own."""

    groups: Groups
    variables: list[Array]


def slopes_of(groups: Groups, slopes: Mapping[str, OwnSlopes]) -> list[Array]:
    return [each for own in slopes.values() if own.groups.same_as(groups) for each in own.variables]


def is_short(groups: Groups, slopes: Mapping[str, OwnSlopes], n_rows: int) -> bool:
    return has_few_rows(groups.count, n_rows, len(slopes_of(groups, slopes)))


def short_slopes(design: Design) -> dict[str, OwnSlopes]:
    """The slopes by group, as in id:x, that are each estimated from few rows."""
    found: dict[str, OwnSlopes] = {}
    for term in _short_terms(design):
        if term.partner:
            if term.label not in found:
                found[term.label] = OwnSlopes(term.groups(), [])
            found[term.label].variables.append(_column(_by_partition(term.part), term.partner))
    return {name: own for name, own in found.items() if is_short(own.groups, found, design.nobs)}


def short_groups(
    design: Design, whole: Design, slopes: Mapping[str, OwnSlopes]
) -> dict[str, Groups]:
    """The ways of grouping that make a short panel, less any that a finer one makes redundant.

    `design` is what separation left of `whole`. A panel is still one if few of its groups are left.
    """
    many = {name for name, groups in intercepts(whole).items() if groups.count >= FEWEST_GROUPS}
    short: dict[str, Groups] = {}
    for name, groups in sorted(intercepts(design).items(), key=lambda item: -item[1].count):
        is_biased = name in many and is_short(groups, slopes, design.nobs)
        if is_biased and not any(finer.nested_in(groups) for finer in short.values()):
            short[name] = groups
    return short


def intercepts(design: Design) -> dict[str, Groups]:
    """The fixed effects, and the categories that may be short."""
    return _categories(design) | design.effects


def lagged_outcome(design: Design, whole: Design) -> list[str]:
    """A warning, if the past outcome is a regressor in a short panel."""
    model = design.model
    terms = model.used_by([*model.terms["treatments"], *model.terms["controls"]]).values()
    lags = [part for node in terms for part in node.walk() if part.calls("lag", "diff")]
    outcome = set(columns_in(model.outcome, design.table)) if model.outcome else set()
    if not any(outcome & set(columns_in(lag.args[0], design.table)) for lag in lags):
        return []
    return [
        f"The outcome's own past is a regressor, beside an effect for each of {name}'s small "
        "groups. That biases every slope, and no correction here allows for it."
        for name in list(short_groups(design, whole, {}))[:1]
    ]


def short_categories(design: Design) -> dict[str, Groups]:
    """The short groups that enter as dummies, such as factor(id) in a formula with no bar."""
    return {
        name: groups
        for name, groups in _categories(design).items()
        if groups.count >= FEWEST_GROUPS and has_few_rows(groups.count, design.nobs)
    }


def _categories(design: Design) -> dict[str, Groups]:
    return {term.label: term.groups() for term in _short_terms(design) if not term.partner}


class _Term(NamedTuple):
    """The dummies of a category or a crossing, each times any `partner`."""

    part: Part
    keys: tuple[str, ...]
    partner: Column

    @property
    def label(self) -> str:
        return ":".join(self.part.layouts[key].node.label for key in self.keys)

    @property
    def n_levels(self) -> list[int]:
        return [len(self.part.layouts[key].levels or ()) for key in self.keys]

    def groups(self) -> Groups:
        cells = _cells(_by_partition(self.part), self.keys, self.n_levels)
        occurs = group_sums(None, cells, prod(self.n_levels)) > 0
        return Groups(take_rows(np.cumsum(occurs) - 1, cells), int(occurs.sum()))


def _short_terms(design: Design) -> list[_Term]:
    """Those with a column for every cell, that would be short if all their cells occurred."""
    terms = []
    for part in (design.d, design.x):
        for (keys, partner), width in Counter(map(_taken_apart, part.columns)).items():
            term = _Term(part, keys, partner)
            counts = term.n_levels
            if prod(counts) >= FEWEST_GROUPS and width >= prod(count - 1 for count in counts):
                terms.append(term)
    n_slopes = Counter(term.keys for term in terms if term.partner)
    return [t for t in terms if has_few_rows(prod(t.n_levels), design.nobs, n_slopes[t.keys])]


def _taken_apart(column: Column) -> tuple[tuple[str, ...], Column]:
    """The categories in a column, and what multiplies them."""
    keys = tuple(atom.key for atom in column if atom.kind in ("level", "contrast"))
    return keys, tuple(atom for atom in column if atom.key not in keys)


def _by_partition(part: Part) -> Part:
    return getattr(part, "parts", part)


@by_row
def _cells(part: Part, keys: Sequence[str], counts: Sequence[int]) -> Array:
    return np.ravel_multi_index([part.variables.per_row(key).codes for key in keys], counts)


@by_row
def _column(part: Part, column: Column) -> Array:
    return replace(part, columns=[column]).array[:, 0]
