"""Cutting variables into a few bins, for trees."""

import numpy as np

from .rows import Array, row_blocks


def cut_points(values: Array, bins: int) -> Array:
    """Every value but the largest if there are few, and otherwise evenly spaced quantiles."""
    return _cuts_of_sorted(np.sort(values), bins)


def _cuts_of_sorted(ordered: Array, bins: int) -> Array:
    rises = ordered[1:] > ordered[:-1]
    if np.count_nonzero(rises) < bins:
        return ordered[:-1][rises]
    return np.unique(ordered[(len(ordered) - 1) * np.arange(1, bins + 1) // bins])[:-1]


def round_cut_points(values: Array, bins: int) -> Array:
    """Cuts that divide the values as `cut_points` does, in as few digits as possible."""
    ordered = np.sort(values)
    cuts = _cuts_of_sorted(ordered, bins)
    following = ordered[np.searchsorted(ordered, cuts, "right")]
    return np.array([*map(_roundest, cuts.tolist(), following.tolist())])


def _roundest(low: float, high: float) -> float:
    """A number of few digits that is at least `low` and less than `high`."""
    for digits in range(16):
        for value in (low, (low + high) / 2):
            if low <= (rounded := float(f"{value:.{digits}e}")) < high:
                return rounded
    return low


def binned(values: Array, cuts: list[Array]) -> Array:
    """For each value, how many of its column's cuts lie below it."""
    bins = np.zeros(values.shape[::-1], np.min_scalar_type(max(map(len, cuts), default=0)))
    for count, column, own in zip(bins, values.T, cuts, strict=True):
        # A binary search for many values in step. NumPy's own branches, and is thrice as slow.
        depth = len(own).bit_length()
        padded = np.r_[np.nan, own, np.full(2**depth - 1 - len(own), np.inf)]
        levels = (padded[2**below :: 2 ** (below + 1)] for below in reversed(range(depth)))
        tree = np.concatenate([[np.nan], *levels])  # the children of node j are 2j and 2j + 1
        for rows in row_blocks(len(column), 2):
            some = np.ascontiguousarray(column[rows])
            node = np.ones(len(some), dtype=np.intp)
            for _ in range(depth):
                node += node + (some > tree.take(node, mode="wrap"))
            count[rows] = node - 2**depth
    return bins.T
