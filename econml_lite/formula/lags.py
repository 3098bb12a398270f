"""`lag` and `diff`: another period's value in the same unit, found by the value of time."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from ..numerics.rows import Array
from .syntax import Node
from .values import (
    Days,
    Factor,
    Logical,
    Misuse,
    Value,
    as_factor,
    is_column,
    numbers,
    spell,
    whole,
)

LONGEST = 10**9
_WRITTEN_PERIOD = re.compile(r"(\d{4})([hqmw])(\d\d?)")  # as Stata writes them: 2020m1
_PER_YEAR = {"h": 2, "q": 4, "m": 12, "w": 52}


def looks_across_rows(node: Node) -> bool:
    return node.calls("lag", "diff") or any(map(looks_across_rows, node.args))


def lag(x: Value, k: Value = 1, *, time: Value = None, by: Value = None) -> Value:
    """x in the period k before. A negative k is a lead."""
    if not is_column(x) or not isinstance(x, np.ndarray | Factor | Logical):
        raise Misuse("This needs one column. Put the lag inside, as in poly(lag(x, ...), 2).")
    earlier = _rows_before(whole(k, "k", -LONGEST, LONGEST), time, by)
    if isinstance(x, Factor):
        return replace(x, codes=np.append(x.codes.astype(np.intp), -1)[earlier])
    values = np.append(numbers(x), np.nan)[earlier]
    if isinstance(x, Days):
        return values.view(Days)
    return Logical(values) if isinstance(x, Logical) else values


def diff(x: Value, k: Value = 1, *, time: Value = None, by: Value = None) -> Array:
    """x less its value k periods before."""
    return numbers(x) - numbers(lag(x, k, time=time, by=by))


def _rows_before(k: int, time: Value, by: Value) -> Array:
    """The position of each row's unit k periods earlier, or -1."""
    periods = _periods(time)
    units = Factor(np.zeros(len(periods), dtype=np.intp), [""]) if by is None else as_factor(by)
    known = np.flatnonzero(~np.isnan(periods) & (units.codes >= 0))
    distinct, period = np.unique(periods[known], return_inverse=True)
    first_cell = units.codes[known].astype(np.int64) * len(distinct)
    cells = pd.Index(first_cell + period)
    if not cells.is_unique:
        row = known[cells.duplicated().argmax()]
        when = spell(time.levels[time.codes[row]] if isinstance(time, Factor) else periods[row])
        if by is None:
            raise Misuse(f"More than one row has the time {when}. In a panel, add by=firm.")
        raise Misuse(
            f"The unit {spell(units.levels[units.codes[row]])} has more than one row at the time "
            f"{when}. Drop or average the repeats, or name finer units: by=interaction(a, b)."
        )
    wanted = pd.Index(distinct).get_indexer(distinct - k)[period]
    found = np.where(wanted < 0, -1, cells.get_indexer(first_cell + wanted))
    earlier = np.full(len(periods), -1)
    earlier[known] = np.append(known, -1)[found]
    return earlier


def _periods(time: Value) -> Array:
    """Time as whole numbers that rise by one from each period to the next."""
    if not is_column(time):
        raise Misuse("Name the column of periods, and any units: lag(x, 1, time=year, by=firm).")
    if isinstance(time, Days):
        raise Misuse(
            "Dates do not say how long a period is. Convert them with .dt.to_period('M') or the "
            "like or, to count days, write time=as.numeric(date)."
        )
    if isinstance(time, Factor) and not time.labelled:
        return np.array([*map(_period_number, time.levels), np.nan])[time.codes]
    periods = numbers(time)
    present = periods[~np.isnan(periods)]
    if not np.isfinite(present).all() or (present % 1).any():
        raise Misuse("time must count the periods in whole numbers, such as 4*year + quarter.")
    return periods


def _period_number(level: object) -> float:
    if isinstance(level, pd.Period):
        return level.ordinal
    if match := _WRITTEN_PERIOD.fullmatch(spell(level).lower()):
        return int(match[1]) * _PER_YEAR[match[2]] + int(match[3])
    if re.fullmatch(r"-?\d+", spell(level)):
        return int(spell(level))
    raise Misuse(f"time must count the periods, but has values such as {level!r}. Number them.")
