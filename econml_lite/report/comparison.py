"""Several fits side by side, with each treatment on a shared row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from ..errors import FormulaError, listing
from .grid import Grid
from .labels import labelled
from .numbers import cell, decimals, interval, number

STARS = {"***": 0.01, "**": 0.05, "*": 0.1}


@dataclass(frozen=True, eq=False)
class Column:
    title: str
    tidy: pd.DataFrame
    facts: Mapping[str, object]
    warnings: Sequence[str]


def side_by_side(
    columns: Sequence[Column],
    terms: Sequence[str],
    facts: Sequence[str],
    labels: Mapping[str, str],
    digits: int | None,
    intervals: bool,
    stars: bool,
) -> Grid:
    shared: dict[str, list[str]] = {}
    for term in terms:
        shared.setdefault(labelled(term, labels), []).append(term)
    estimates = []
    for label, names in shared.items():
        pairs = [_entry(column.tidy, names, digits, intervals, stars) for column in columns]
        estimates.append([label, *(estimate for estimate, _ in pairs)])
        if any(spread for _, spread in pairs):
            estimates.append(["", *(spread for _, spread in pairs)])
    about = [
        [name, *(cell(column.facts.get(name), digits) for column in columns)] for name in facts
    ]
    about = [[labels.get(text, text) for text in row] for row in about]
    notes = ["95% intervals in brackets." if intervals else "Standard errors in parentheses."]
    if stars:
        notes[0] += " " + ", ".join(f"{mark} p < {size}" for mark, size in STARS.items()) + "."
    warned: dict[str, list[str]] = {}
    for column in columns:
        for warning in column.warnings:
            warned.setdefault(warning, []).append(column.title)
    notes += [f"{', '.join(titles)}: {warning}" for warning, titles in warned.items()]
    return Grid([["", *(column.title for column in columns)]], [estimates, about], notes, "center")


def _entry(
    tidy: pd.DataFrame, names: list[str], digits: int | None, intervals: bool, stars: bool
) -> tuple[str, str]:
    found = tidy[tidy.index.isin(names)]
    if len(found) > 1:
        raise FormulaError(f"{listing(list(found.index))} would share a row. Label them apart.")
    if found.empty:
        return "", ""
    row = found.iloc[0]
    digits = decimals(row["estimate"], row["std_error"], digits)
    marks = next((mark for mark, size in STARS.items() if stars and row["pvalue"] < size), "")
    error = number(row["std_error"], digits)
    spread = interval(row["ci_low"], row["ci_high"], digits) if intervals else f"({error})"
    return number(row["estimate"], digits) + marks, spread if error else ""
