"""Numbers as they appear in tables."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real

import pandas as pd

_DECIMALS = {100: 0, 10: 1, 0.01: 3, 0.001: 4, 0: 5}  # for an error of at least each size


def number(value: float, digits: int | None = None) -> str:
    """`digits` decimals; by default three, with more for small values and none for large."""
    if math.isnan(value):
        return ""
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    size = abs(value)
    if digits is None:
        if size >= 1e10 or 0 < size < 1e-4:
            return f"{value:.2e}"
        digits = 0 if size >= 999.9995 else 3 if size >= 0.01 or not size else 5
    return f"{value:z,.{digits}f}"


def decimals(rows: Sequence[Sequence[tuple[float, float]]], digits: int | None) -> list[int | None]:
    """The decimals of each row of (estimate, error) pairs, set by the errors.

    All rows share one number, up to three. A row of very small values takes more, and None
    stands for scientific notation.
    """
    if digits is not None:
        return [digits] * len(rows)
    needs = [[_needed(estimate, error) for estimate, error in row] for row in rows]
    shared = max((3 if need is None else min(need, 3) for row in needs for need in row), default=3)
    return [None if None in row else max([shared, *(need or 0 for need in row)]) for row in needs]


def _needed(estimate: float, error: float) -> int | None:
    size = error if 0 < error < math.inf else abs(estimate)  # an error may be withheld
    if size == 0 or not math.isfinite(size):
        return 3
    if size < 1e-4 or max(abs(estimate), size) >= 1e10:
        return None
    return next(places for least, places in _DECIMALS.items() if size >= least)


def shared_decimals(values: Iterable[object], digits: int | None) -> int | None:
    """One number of decimals for values that are read together: the most that any needs."""
    if digits is not None:
        return digits
    sizes = [abs(value) for value in values if isinstance(value, float) and math.isfinite(value)]
    largest, smallest = max(sizes, default=0), min(filter(None, sizes), default=0)
    if largest >= 1e10 or 0 < largest < 1e-4:
        return None
    if 0 < largest < 0.01:
        return 5
    return 0 if smallest >= 999.9995 else 3


def column_decimals(frame: pd.DataFrame, digits: int | None) -> list[int | None]:
    """The columns share their decimals, except that one of shares keeps its own."""
    columns = [column.tolist() for _, column in frame.items()]
    are_shares = [not any(isinstance(v, float) and abs(v) > 1 for v in c) for c in columns]
    others = [v for c, shares in zip(columns, are_shares, strict=True) if not shares for v in c]
    shared = shared_decimals(others, digits)
    return [
        shared_decimals(column, digits) if shares else shared
        for column, shares in zip(columns, are_shares, strict=True)
    ]


def row_cells(
    values: Sequence[object], places: Sequence[int | None], digits: int | None, fine: bool = False
) -> list[str]:
    """Cells with their columns' decimals. A row of small values, or a `fine` one, takes more."""
    floats = [v for v, own in zip(values, places, strict=True) if isinstance(v, float) and own != 0]
    largest = max((abs(v) for v in floats if not math.isnan(v)), default=0)
    if digits is None and (fine or 0 < largest < 0.01):
        more = 5 if fine else shared_decimals(floats, None)
        places = [0 if own == 0 else more for own in places]
    return [
        "" if pd.isna(v) is True else cell(v, own) for v, own in zip(values, places, strict=True)
    ]


def pvalue(value: float) -> str:
    return "<0.001" if value < 0.001 else number(value, 3)


def interval(low: float, high: float, digits: int | None = None) -> str:
    if math.isnan(low) or math.isnan(high):
        return ""
    opening, closing = "(" if math.isinf(low) else "[", ")" if math.isinf(high) else "]"
    return f"{opening}{number(low, digits)}, {number(high, digits)}{closing}"


def cell(value: object, digits: int | None = None) -> str:
    """A count, a number, a tuple of (low, high) intervals, or text."""
    if isinstance(value, float):  # the usual case, and far quicker to recognise than a Real
        return number(value, digits)
    if isinstance(value, Integral) and not isinstance(value, bool):
        return f"{int(value):,}"
    if isinstance(value, Real) and not isinstance(value, bool):
        return number(float(value), digits)
    if isinstance(value, tuple):
        return " ∪ ".join(interval(low, high, digits) for low, high in value) or "empty"
    return "" if value is None else str(value)
