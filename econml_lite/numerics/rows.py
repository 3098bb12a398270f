"""Sums over rows, and the search for rows that repeat."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from .partitioned import by_row, example_rows, summed
from .threads import in_shares

Array: TypeAlias = np.ndarray
CACHED_CELLS = 2**15


def row_blocks(n_rows: int, width: int = 1, least: int = 1) -> Iterator[slice]:
    """Runs of rows so short that what is computed from them stays in the processor's cache."""
    size = max(CACHED_CELLS // max(width, 1), least)
    return (slice(start, start + size) for start in range(0, n_rows, size))


def in_blocks(job: Callable[[slice], Any], n_rows: int) -> list[Any]:
    """`job` on each run of rows that fits in the cache, with the cores sharing the runs."""
    done = in_shares(lambda share: list(map(job, share)), list(row_blocks(n_rows)), n_rows)
    return [result for share in done for result in share]


def weighted(values: Array, weights: Array | None) -> Array:
    """Each row times its weight; `None` stands for equal weights throughout the package."""
    if weights is None:
        return values
    return values * (weights if values.ndim == 1 else weights[:, None])


@summed
def crossprod(left: Array, right: Array, weights: Array | None = None) -> Array:
    return weighted(left, weights).T @ right


@summed
def sums(values: Array, weights: Array | None = None) -> Array:
    return values.sum(axis=0) if weights is None else weights @ values


@summed
def sums_of_squares(values: Array, weights: Array | None = None) -> Array:
    if weights is None:
        return np.einsum("i...,i...->...", values, values)
    return np.einsum("i,i...,i...->...", weights, values, values)


def means(values: Array, weights: Array | None = None) -> Array:
    total, mass = _total_and_mass(values, weights)
    return total / mass


def variances(values: Array, weights: Array | None = None) -> Array:
    """The mean squared distance from the mean."""
    return means((values - means(values, weights)) ** 2, weights)


@summed
def _total_and_mass(values: Array, weights: Array | None) -> tuple[Array, Array | int]:
    return sums(values, weights), len(values) if weights is None else weights.sum()


def centred_squares(values: Array, weights: Array | None = None) -> tuple[Array, Array, float]:
    """Each column's sum of squares about its mean, its mean, and the total weight, in one pass."""
    origin = typical_row(example_rows(values))
    squares, total, mass = _shifted_sums(values, origin, weights)
    return np.maximum(squares - total**2 / mass, 0), origin + total / mass, mass


@summed
def _shifted_sums(
    values: Array, origin: Array, weights: Array | None
) -> tuple[Array, Array, float]:
    squares, total = np.zeros((2, values.shape[1]))
    for rows in row_blocks(len(values)):
        block, mass = values[rows] - origin, None if weights is None else weights[rows]
        squares += sums_of_squares(block, mass)
        total += sums(block, mass)
    return squares, total, len(values) if weights is None else weights.sum()


def extremes(values: Array) -> Array:
    return summed(_reach, np.maximum)(values) * [-1, 1]


def _reach(values: Array) -> Array:
    return np.array([-values.min(), values.max()])


def typical_row(rows: Any) -> Array:
    """Each column's median in a small sample: a value in the data, so taking it off is exact."""
    if not rows.shape[0]:
        return np.zeros(rows.shape[1])
    sample = rows[:: max(rows.shape[0] // 63, 1)]
    return np.sort(sample, axis=0)[len(sample) // 2]


@by_row
def side_by_side(*arrays: Array) -> Array:
    """Vectors and matrices as one matrix whose columns are each contiguous."""
    columns = [np.atleast_2d(array.T) for array in arrays]
    return (columns[0] if len(columns) == 1 else np.concatenate(columns)).T


@summed
def group_sums(values: Array | None, codes: Array, count: int) -> Array:
    """The sum of the rows in each of `count` groups; without values, their number."""
    if values is None or values.ndim == 1:
        return np.bincount(codes, values, count)
    totals = np.empty((count, values.shape[1]), order="F")
    for j in range(values.shape[1]):
        totals[:, j] = np.bincount(codes, values[:, j], count)
    return totals


@by_row
def take_rows(values: Array, index: Array) -> Array:
    return np.take(values.T, index, axis=-1).T


@dataclass(frozen=True, eq=False)
class Groups:
    """A group for each row, numbered from 0 to `count - 1` with no gaps."""

    codes: Array
    count: int

    @classmethod
    def of(cls, values: Array) -> "Groups":
        return group_values(values)[0]

    @classmethod
    def among(cls, codes: Array, span: int) -> "Groups":
        """A group for each of the codes below `span` that occurs, in the same order."""
        codes = codes.astype(np.intp, copy=False)
        sizes = np.bincount(codes, minlength=span)
        groups = cls(_renumbered(codes, sizes > 0), int(np.count_nonzero(sizes)))
        vars(groups)["sizes"] = sizes[sizes > 0]  # fills the cache, which saves a second count
        return groups

    @cached_property
    def sizes(self) -> Array:
        return group_sums(None, self.codes, self.count)

    def mass(self, weights: Array | None) -> Array:
        return self.sizes if weights is None else group_sums(weights, self.codes, self.count)

    def take(self, rows: Array) -> "Groups":
        """The groups that occur in these rows."""
        return Groups.of(self.codes[rows])

    def examples(self) -> Array:
        """The position of one row from each group."""
        rows = np.empty(self.count, dtype=np.intp)
        rows[self.codes] = np.arange(len(self.codes))
        return rows

    def hold_constant(self, values: Array) -> bool:
        """Whether the rows of each group all have the same values."""
        return bool((values == values[self.examples()[self.codes]]).all())

    def crossed(self, other: "Groups") -> "Groups":
        codes, span = self.codes * other.count + other.codes, self.count * other.count
        # Codes in partitions cannot be renumbered, so there some groups stay empty.
        return Groups.of(codes) if isinstance(codes, np.ndarray) else Groups(codes, span)

    def nested_in(self, other: "Groups") -> bool:
        """Whether each of these groups lies inside one group of `other`."""
        if self.count < other.count:
            return False
        return not sums(take_rows(self.homes(other.codes), self.codes) != other.codes)

    def homes(self, labels: Array) -> Array:
        """Each group's mean label, which is its label if its rows share one."""
        return group_sums(labels, self.codes, self.count) / np.maximum(self.sizes, 1)


def group_values(values: Array) -> tuple[Groups, Array]:
    """Group equal values, and say what each group's value is. Narrow integers need no hashing."""
    if values.dtype.kind in "iub" and len(values):
        low, high = int(values.min()), int(values.max())
        if high - low < 2 * len(values) and high < 2**62:
            codes = np.subtract(values, low, dtype=np.intp)
            present = np.zeros(high - low + 1, dtype=bool)
            present[codes] = True
            distinct = (np.flatnonzero(present) + low).astype(values.dtype)
            return Groups(_renumbered(codes, present), len(distinct)), distinct
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    return Groups(codes, len(distinct)), distinct


def _renumbered(codes: Array, present: Array) -> Array:
    return codes if present.all() else (np.cumsum(present) - 1)[codes]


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
    return Groups.among(key, span)
