"""Sums over rows, and the search for rows that repeat."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

Array: TypeAlias = np.ndarray


def weighted(values: Array, weights: Array | None) -> Array:
    """Each row times its weight; `None` stands for equal weights throughout the package."""
    if weights is None:
        return values
    return values * (weights if values.ndim == 1 else weights[:, None])


def crossprod(left: Array, right: Array, weights: Array | None = None) -> Array:
    return weighted(left, weights).T @ right


def sums(values: Array, weights: Array | None = None) -> Array:
    return values.sum(axis=0) if weights is None else weights @ values


def sums_of_squares(values: Array, weights: Array | None = None) -> Array:
    return np.einsum("i...,i...->...", weighted(values, weights), values)


def means(values: Array, weights: Array | None = None) -> Array:
    return sums(values, weights) / (len(values) if weights is None else sums(weights))


def side_by_side(*arrays: Array) -> Array:
    """Vectors and matrices as one matrix whose columns are each contiguous."""
    return np.concatenate([np.atleast_2d(array.T) for array in arrays]).T


def group_sums(values: Array | None, codes: Array, count: int) -> Array:
    """The sum of the rows in each of `count` groups; without values, their number."""
    if values is None or values.ndim == 1:
        return np.bincount(codes, values, count)
    totals = np.empty((count, values.shape[1]), order="F")
    for j in range(values.shape[1]):
        totals[:, j] = np.bincount(codes, values[:, j], count)
    return totals


def take_rows(values: Array, index: Array) -> Array:
    return np.take(values.T, index, axis=-1).T


@dataclass(frozen=True, eq=False)
class Groups:
    """A group for each row, numbered from 0 to `count - 1` with no gaps."""

    codes: Array
    count: int

    @classmethod
    def of(cls, values: Array) -> "Groups":
        """Group equal values; whole numbers in a narrow range need no hashing."""
        if values.dtype.kind in "iub" and len(values):
            low, high = int(values.min()), int(values.max())
            if high - low < 2 * len(values) and high < 2**62:
                return _renumber(np.subtract(values, low, dtype=np.intp), high - low + 1)
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
        return cls(codes, len(distinct))

    def sizes(self) -> Array:
        return np.bincount(self.codes, minlength=self.count)

    def examples(self) -> Array:
        """The position of one row from each group."""
        rows = np.empty(self.count, dtype=np.intp)
        rows[self.codes] = np.arange(len(self.codes))
        return rows

    def crossed(self, other: "Groups") -> "Groups":
        return Groups.of(self.codes * other.count + other.codes)

    def nested_in(self, other: "Groups") -> bool:
        """Whether each of these groups lies inside one group of `other`."""
        home = np.empty(self.count, dtype=np.intp)
        home[self.codes] = other.codes
        return bool((home[self.codes] == other.codes).all())


def _renumber(codes: Array, span: int) -> Groups:
    present = np.zeros(span, dtype=bool)
    present[codes] = True
    count = int(present.sum())
    return Groups(codes if count == span else (np.cumsum(present) - 1)[codes], count)


def distinct_rows(columns: Iterable[Array], n_rows: int) -> Groups | None:
    """Group the rows that agree in every column, or give up if fewer than half repeat."""
    columns = list(columns)
    # By the birthday problem, a small sample holds repeats whenever grouping would pay.
    step = max(int(np.sqrt(n_rows)) // 6, 1)
    if step > 8:
        probed = len(range(0, n_rows, step))
        if _group_rows((column[::step] for column in columns), probed, probed - 12) is None:
            return None
    return _group_rows(columns, n_rows, n_rows // 2)


def _group_rows(columns: Iterable[Array], n_rows: int, most: int) -> Groups | None:
    key, span = np.zeros(n_rows, dtype=np.intp), 1
    for column in columns:
        if column.dtype.kind in "iub" and column.dtype.itemsize == 1 and span * 256 <= most:
            codes, count = column.view(np.uint8), 256
        else:
            groups = Groups.of(column)
            codes, count = groups.codes, groups.count
        key *= count
        key += codes
        span *= count
        if span > most:
            groups = Groups.of(key)
            key, span = groups.codes, groups.count
            if span > most:
                return None
    return _renumber(key, span)
