"""Several fits side by side, with each coefficient on a shared row, in one panel or several."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..errors import FormulaError, listing
from .labels import labelled
from .layout import Row
from .numbers import decimals, interval, number

NOT_APPLICABLE = "n/a"


class Entry(NamedTuple):
    """One coefficient of one fit. All but the estimate are NaN if its error is withheld."""

    estimate: float
    std_error: float
    pvalue: float
    ci_low: float
    ci_high: float


@dataclass(frozen=True, eq=False)
class Column:
    """What a table can say about one fit."""

    entries: Mapping[str, Entry]
    facts: Mapping[str, object]  # by their names in the summary
    roles: Mapping[str, str] = field(default_factory=dict)
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of controls, by term
    terms: Sequence[str] = ()  # on either side of the bar; "g[]" stands for the levels of g
    listed: Sequence[str] = ()  # those of them whose coefficients are among the entries
    always: Sequence[str] = ()  # those inside always()
    effects: Sequence[str] = ()
    terms_are_known: bool = True  # False if it may adjust for more than `terms`
    effects_are_known: bool = True  # False if it removes effects of its own, as DiD does
    weak: bool = False
    warnings: Sequence[str] = ()
    variable_labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Panel:
    title: str
    columns: Sequence[Column | None]  # None leaves a column of this panel empty

    @property
    def filled(self) -> list[Column]:
        return [column for column in self.columns if column]


@dataclass(frozen=True)
class Style:
    labels: Mapping[str, str]
    digits: int | None = None
    intervals: bool = False
    stars: Sequence[float] = ()  # the p-values below which to give one star, two, and so on


def estimates(panel: Panel, terms: Sequence[str], style: Style) -> list[Row]:
    """For each term that the panel has, a row of estimates, and beneath it their errors."""
    shared: dict[str, list[str]] = {}
    for term in terms:
        if any(term in column.entries for column in panel.filled):
            shared.setdefault(labelled(term, style.labels), []).append(term)
    found = [[_entry(column, names) for column in panel.columns] for names in shared.values()]
    pairs = [[(entry.estimate, entry.std_error) for entry in row if entry] for row in found]
    rows: list[Row] = []
    for label, entries, places in zip(shared, found, decimals(pairs, style.digits), strict=True):
        cells = [_cells(entry, places, style) if entry else ("", "") for entry in entries]
        rows.append([label, *(estimate for estimate, _ in cells)])
        if any(spread for _, spread in cells):
            rows.append(["", *(spread for _, spread in cells)])
    return rows


def _entry(column: Column | None, names: Sequence[str]) -> Entry | None:
    if column is None:
        return None
    found = [name for name in names if name in column.entries]
    if len(found) > 1:
        raise FormulaError(f"{listing(found)} would share a row. Label them apart.")
    return column.entries[found[0]] if found else None


def _cells(entry: Entry, places: int | None, style: Style) -> tuple[str, str]:
    estimate = number(entry.estimate, places)
    if math.isnan(entry.std_error):
        return estimate, ""
    estimate += "*" * sum(entry.pvalue < level for level in style.stars)
    if style.intervals:
        return estimate, interval(entry.ci_low, entry.ci_high, places)
    return estimate, f"({number(entry.std_error, places)})"


def key_to_stars(levels: Sequence[float]) -> str:
    marks = [f"{'*' * count} p < {level:g}" for count, level in enumerate(levels, 1)]
    return ", ".join(reversed(marks)) + "."
