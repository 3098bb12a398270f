"""A row of totals, means or other statistics, which would enter a regression as an observation."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from ..errors import DataError, listing
from .column_types import OWN_READER, in_threads

_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt):?")
_STATISTICS = {
    "mean": "mean|average|avg",
    "median": "median",
    "std": "sd|std|st(d|andard)?dev(iation)?",
    "var": "var(iance)?",
    "min": "min(imum)?",
    "max": "max(imum)?",
    "count": "n|count|rows|obs(ervations)?",
}


def ends_with_its_sums(table: pd.DataFrame) -> bool:
    """Whether the last row says that it is the total, and is."""
    says_so = any(_TOTAL.fullmatch(str(cell)) for cell in table.iloc[-1])
    return says_so and _sums_those_above(table.select_dtypes("number"))


def _sums_those_above(numbers: pd.DataFrame) -> bool:
    last = numbers.iloc[-1].dropna()
    above = numbers.iloc[:-1][last.index]
    if last.empty or not (above.gt(0).sum() > 2).all():  # fewer could add up by chance
        return False
    return np.allclose(last, above.sum(), rtol=1e-9, atol=0)


def refuse_summaries(table: pd.DataFrame, rows: pd.Index) -> None:
    numeric = {name: column for name, column in table.items() if column.dtype.kind in "if"}
    numbers = pd.DataFrame(numeric, table.index, copy=False)
    found = in_threads(_sum_of_the_rest, numeric.values())
    sums = [(at, total) for each in found for at, total in each.items()]
    # Small counts add up by chance, so there a second column must agree.
    agreeing = Counter(at for at, _ in sums)
    suspects = [at for at, total in sums if total >= 100 or total % 1 or agreeing[at] > 1]
    ends = sorted({0, *range(len(table))[-8:]})
    suspects += _rows_of_means(numbers, ends[1:])
    for name in table.columns[[dtype.kind == "O" for dtype in table.dtypes]]:
        labels = table[name]
        for at in ends:
            # A label that repeats is a category, and one in mid-table may be the oil company.
            label = str(labels[at])
            is_total = _TOTAL.fullmatch(label) and not 0 < at < len(table) - 5
            if (is_total or _holds_statistic(numbers, at, label)) and (labels == label).sum() == 1:
                suspects.append(at)
    if table.iloc[-1].hasnans and _sums_those_above(numbers):  # it has no label to go by
        suspects.append(len(table) - 1)
    if suspects:
        cells = listing(list(table.iloc[min(suspects)]), 3)
        raise DataError(
            f"row {rows[min(suspects)]} looks like a total or another summary ({cells}), not an "
            f"observation. Delete the row {OWN_READER}"
        )


def _sum_of_the_rest(column: pd.Series) -> dict[int, float]:
    """A value that, whatever its label, adds up many others, by its position."""
    values = column.to_numpy()
    if np.isnan(largest := values.max()):
        values = values[~np.isnan(values)]
        largest = values.max(initial=0)
    if not 0 < largest < np.inf or abs(values.sum() / largest - 2) > 1e-3:
        return {}
    others = np.sort(np.abs(values))[:-1]
    if (others > 0).sum() < 8 or others[-1] > largest / 2:
        return {}
    return {int(column.argmax()): largest}


def _holds_statistic(numbers: pd.DataFrame, at: int, label: str) -> bool:
    """Whether a row is what its label says. Max may be a person, and Average a grade."""
    word = re.sub(r"[\s.:]", "", label).lower()
    name = next((name for name, words in _STATISTICS.items() if re.fullmatch(words, word)), None)
    if name is None or (row := numbers.iloc[at].dropna()).empty:
        return False
    for others in numbers[row.index].drop(index=at), numbers[row.index][:at]:  # more may follow it
        statistic = others.agg(name).astype(float)
        slack = 0.02 * others.std() if name in ("mean", "std") else 0
        close = (row - statistic).abs() <= slack + 1e-9 * statistic.abs()
        for digits in range(4):
            close |= row == statistic.round(digits)
        if close.mean() > 0.5:
            return True
    return False


def _rows_of_means(numbers: pd.DataFrame, last_rows: list[int]) -> list[int]:
    """Rows that, whatever their label, match the means above them too closely for chance."""
    if len(numbers) < 20 or numbers.empty:
        return []
    chances = dict.fromkeys(last_rows, 1.0)
    for _, column in numbers.items():
        values = column.to_numpy()
        if np.isinf(values[last_rows]).any():
            continue
        total, count = column.sum(), column.count()
        for at in [at for at in chances if not np.isnan(values[at])]:
            rest = column.iloc[at:]
            mean = (total - rest.sum()) / max(count - rest.count(), 1)
            digits = next((d for d in range(9) if round(values[at], d) == values[at]), 9)
            if not abs(values[at] - mean) <= 0.51 * 10.0**-digits:
                del chances[at]
            else:  # a value this finely written hits the mean about so often
                chances[at] /= max(1, column.iloc[:at].std() * 10.0**digits)
        if not chances:
            break
    return [at for at, chance in chances.items() if chance < 1e-4]
