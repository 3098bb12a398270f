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


def binned(values: Array, cuts: list[Array]) -> Array:
    return side_by_side(*(np.searchsorted(c, v) for c, v in zip(cuts, values.T, strict=True)))
