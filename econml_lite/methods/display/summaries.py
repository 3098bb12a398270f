"""Descriptive statistics by group, and the differences between groups' means."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ...errors import DataError, FormulaError, check_choice, listing
from ...formula.syntax import quoted
from ...formula.table import Table
from ...formula.terms import Model
from ...model_frame.subsets import rows_where
from ...numerics.progress import tracked
from ...numerics.rows import Array, means, variances, weights_at
from ...report.frames import COUNTS, ERROR, SD, N, ReportFrame
from .differences import assessor
from .groups import Grouped, by_group

NAMES = {"n": N, "mean": "Mean", "sd": SD, "min": "Min", "median": "Median", "max": "Max"}
MOST_LEVELS = 12  # text with more is taken for a name, when the data are described as a whole
_SHARES = {"min": 0.0, "median": 0.5, "max": 1.0}

Statistic = str | float
Results = dict[tuple[str, str], Array]  # by group and statistic, a value for each variable


@dataclass(frozen=True)
class Request:
    statistics: Mapping[str, Statistic]  # by title
    difference: bool
    subset: str | Mapping[str, str | None] | None
    notes: Sequence[str]


def checked(statistics: Any) -> dict[str, Statistic]:
    titled: dict[str, Statistic] = {}
    for each in statistics if isinstance(statistics, list | tuple) and statistics else [statistics]:
        if isinstance(each, Real) and 0 <= float(each) <= 1:
            titled[f"{100 * float(each):g}%"] = float(each)
        elif isinstance(each, Real):
            raise FormulaError(f"A quantile lies between 0 and 1, such as 0.25; not {each!r}.")
        else:
            check_choice("statistics", each, NAMES)
            titled[NAMES[each]] = each
    return titled


def every_column(table: Table, reserved: Sequence[Any]) -> tuple[str, list[str]]:
    """A formula for the columns that have means, and a note on the others."""
    names: list[str] = []
    others: list[str] = []
    for name in table.names:
        if name not in reserved:
            can_be_named = "`" not in name
            (names if can_be_named and _has_a_mean(table.series(name)) else others).append(name)
    if not names:
        raise DataError("These data have no numbers or categories to describe.")
    notes = [f"Left out: {listing(others)}."] if others else []
    return "~ " + " + ".join(map(quoted, names)), notes


def _has_a_mean(column: pd.Series) -> bool:
    if column.dtype.kind in "mM" or not column.count():
        return False
    if pd.api.types.is_numeric_dtype(column):
        return True
    if not isinstance(column.dtype, pd.CategoricalDtype):  # it may hold lists, which have no hash
        column = column.dropna().astype(str)
    return column.nunique() <= MOST_LEVELS


def described(
    model: Model, table: Table, request: Request, common_sample: bool, **options: Any
) -> ReportFrame:
    if not isinstance(request.subset, Mapping | None):
        table = table.take(rows_where(request.subset, table))
    notes = list(request.notes)
    if common_sample or not model.terms["treatments"]:
        everyone = by_group(model, table, **options)
        samples = [everyone]
    else:
        everyone = by_group(_with_terms(model, []), table, **options)
        terms = model.terms["treatments"]
        samples = [by_group(_with_terms(model, [term]), table, **options) for term in terms]
        if any(each.design.nobs < everyone.design.nobs for each in samples):
            notes.append("Each variable uses the rows that have it.")
    notes += everyone.design.row_notes
    counts = _counts(everyone, table, request)
    keys = [(title, statistic) for title in counts for statistic in request.statistics]
    names: list[str] = []
    blocks = []
    for grouped in samples:
        results = _statistics(grouped, table, request)
        if request.difference:
            differences, said = _differences(grouped, everyone.labels)
            results |= differences
            keys, notes = [*dict.fromkeys([*keys, *differences])], [*notes, *said]
        blank = np.full(len(grouped.variables), np.nan)  # for a group in which they are missing
        blocks.append(np.column_stack([results.get(key, blank) for key in keys]))
        names += grouped.variables.names
    if N not in request.statistics:
        blocks.append(np.array([[counts.get(title, np.nan) for title, _ in keys]]))
        names.append(COUNTS)
    if request.difference:
        errors = f"Standard errors: {everyone.variance}."
        notes.append(f"Differences are from the mean of the first group. {errors}")
    if len(request.statistics) == 1 and "Mean" not in request.statistics:
        notes.insert(0, f"Statistic: {next(iter(request.statistics))}.")
    if everyone.design.weights_name:
        notes.append(f"Weights: {everyone.design.weights_name}.")
    titles = _titles(keys, len(counts), len(request.statistics))
    frame = pd.DataFrame(np.vstack(blocks), names, titles)
    return ReportFrame.of(frame, list(dict.fromkeys(notes)), table.variable_labels)


def _with_terms(model: Model, terms: list[Any]) -> Model:
    return replace(model, terms=model.terms | {"treatments": terms})


def _titles(keys: Sequence[tuple[str, str]], n_groups: int, n_statistics: int) -> pd.Index:
    if n_groups == 1 and n_statistics > 1:
        return pd.Index([statistic for _, statistic in keys])
    if n_statistics > 1:
        return pd.MultiIndex.from_tuples(keys)
    # Each error is named after its difference, if there are several.
    return pd.Index(
        [title.replace("Difference", ERROR, 1) if kind == ERROR else title for title, kind in keys]
    )


def _counts(grouped: Grouped, table: Table, request: Request) -> dict[str, int]:
    if isinstance(request.subset, Mapping):
        return {title: len(rows) for title, rows in _members(grouped, table, request)}
    sizes = zip(grouped.labels, np.bincount(grouped.codes).tolist(), strict=True)
    return {"All": grouped.design.nobs, **{label: size for label, size in sizes if label}}


def _members(grouped: Grouped, table: Table, request: Request) -> Iterator[tuple[str, Array]]:
    """Each column's title, and its positions among the rows used."""
    everyone = np.arange(grouped.design.nobs)
    if isinstance(request.subset, Mapping):
        used = everyone if grouped.design.rows is None else grouped.design.rows
        for title, condition in request.subset.items():
            if condition is None:
                yield str(title), everyone
            else:
                yield str(title), np.flatnonzero(np.isin(used, rows_where(condition, table)))
        return
    yield "All", everyone
    for code, label in enumerate(grouped.labels):
        if label:
            yield label, np.flatnonzero(grouped.codes == code)


def _statistics(grouped: Grouped, table: Table, request: Request) -> Results:
    wanted = list(request.statistics.values())
    if wanted == ["mean"] and not isinstance(request.subset, Mapping):
        return _means(grouped)
    members = dict(_members(grouped, table, request))
    found = np.empty((len(members), len(wanted), len(grouped.variables)))
    for at in tracked(range(len(grouped.variables)), "Describing"):
        column = grouped.column(at)
        for own, rows in zip(found, members.values(), strict=True):
            values = column[rows]
            weights = weights_at(grouped.weights, rows)
            own[:, at] = [_statistic(each, values, weights) for each in wanted]
    return dict(
        zip(product(members, request.statistics), found.reshape(-1, found.shape[2]), strict=True)
    )


def _means(grouped: Grouped) -> Results:
    """The usual request, in one pass for each variable."""
    sums, mass = grouped.sums(), np.bincount(grouped.codes, grouped.weights)
    each = {(label, "Mean"): sums[at] / mass[at] for at, label in enumerate(grouped.labels)}
    return {("All", "Mean"): sums.sum(axis=0) / mass.sum(), **each}


def _statistic(statistic: Statistic, values: Array, weights: Array | None) -> float:
    n = len(values)
    if statistic == "n":
        return n
    if n <= (statistic == "sd"):
        return np.nan
    if statistic == "mean":
        return float(means(values, weights))
    if statistic == "sd":
        return np.sqrt(variances(values, weights) * n / (n - 1))
    share = _SHARES[statistic] if isinstance(statistic, str) else statistic
    if share in (0, 1):
        return values.max() if share else values.min()
    if weights is None:
        return np.quantile(np.sort(values), share)  # selecting is slow where values repeat
    return np.quantile(values, share, weights=weights, method="inverted_cdf")


def _differences(grouped: Grouped, labels: Sequence[str]) -> tuple[Results, list[str]]:
    """Each group's mean less the first's, with its error. Also any warnings."""
    if len(labels) < 2:
        raise DataError(f"A difference needs two groups, but every row has {labels[0]}.")
    titles = {
        label: "Difference" if len(labels) == 2 else f"Difference, {label}" for label in labels[1:]
    }
    blank = np.full(len(grouped.variables), np.nan)
    results = {
        (title, kind): blank.copy() for title in titles.values() for kind in ("Estimate", ERROR)
    }
    others = grouped.labels[1:]
    if grouped.labels[0] != labels[0] or not others:  # these variables miss a whole group
        return results, []
    by_label = _means(grouped)
    centres = np.array([by_label[label, "Mean"] for label in grouped.labels])
    assess, warnings = assessor(grouped), []
    for at in tracked(range(len(grouped.variables)), "Differences"):
        uncertainty = assess(grouped.column(at) - centres[:, at][grouped.codes])
        errors = np.sqrt(np.maximum(np.diag(uncertainty.covariance), 0))
        warnings += uncertainty.messages([f"the difference for {label}" for label in others])
        for label, gap, error in zip(others, centres[1:, at] - centres[0, at], errors, strict=True):
            results[titles[label], "Estimate"][at], results[titles[label], ERROR][at] = gap, error
    return results, warnings
