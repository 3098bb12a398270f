"""Numbers as they appear in tables."""

import math
from numbers import Integral, Real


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


def decimals(estimate: float, error: float, digits: int | None) -> int | None:
    """One number of decimals for an estimate, its error and its interval, set by the error."""
    if digits is not None or not error >= 1e-4 or abs(estimate) + error >= 1e10:
        return digits
    return 0 if error >= 100 else 3 if error >= 0.01 else 4 if error >= 0.001 else 5


def pvalue(value: float) -> str:
    return "<0.001" if value < 0.001 else number(value, 3)


def interval(low: float, high: float, digits: int | None = None) -> str:
    if math.isnan(low) or math.isnan(high):
        return ""
    opening, closing = "(" if math.isinf(low) else "[", ")" if math.isinf(high) else "]"
    return f"{opening}{number(low, digits)}, {number(high, digits)}{closing}"


def cell(value: object, digits: int | None = None) -> str:
    """A count, a number, a tuple of (low, high) intervals, or text."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        return f"{int(value):,}"
    if isinstance(value, Real) and not isinstance(value, bool):
        return number(float(value), digits)
    if isinstance(value, tuple):
        return " ∪ ".join(interval(low, high, digits) for low, high in value) or "empty"
    return "" if value is None else str(value)
