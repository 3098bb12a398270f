"""Cutting variables into a few bins, for trees."""

import numpy as np

from .rows import Array, side_by_side


def cut_points(values: Array, bins: int) -> Array:
    """Every value but the largest if there are few, and otherwise evenly spaced quantiles."""
    ordered = np.sort(values)
    cuts = ordered[np.r_[True, ordered[1:] > ordered[:-1]]]
    if len(cuts) > bins:
        cuts = np.unique(ordered[(len(values) - 1) * np.arange(1, bins + 1) // bins])
    return cuts[:-1]


def round_cut_points(values: Array, bins: int) -> Array:
    """Cuts that divide the values as `cut_points` does, in as few digits as possible."""
    cuts, ordered = cut_points(values, bins), np.sort(values)
    return np.array([*map(_roundest, cuts, ordered[np.searchsorted(ordered, cuts, "right")])])


def _roundest(low: float, high: float) -> float:
    """A number of few digits that is at least `low` and less than `high`."""
    rounded = (float(f"{v:.{digits}e}") for digits in range(17) for v in (low, (low + high) / 2))
    return next(each for each in rounded if low <= each < high)


def binned(values: Array, cuts: list[Array]) -> Array:
    return side_by_side(*(np.searchsorted(c, v) for c, v in zip(cuts, values.T, strict=True)))
