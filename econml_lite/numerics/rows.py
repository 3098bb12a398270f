"""Sums over rows, and the search for rows that repeat."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from .partitioned import by_row, example_rows, summed
from .threads import LONG, in_shares, in_threads

Array: TypeAlias = np.ndarray
CACHED_CELLS = 2**15
NARROW = 3  # columns, whose few products are quicker one by one than as a matrix
GIL_CELLS = 500  # for a smaller result, @ keeps other threads waiting, which np.dot never does
SHORTEST_RUN = 8
THREADED_ROWS = 2**16  # on shorter runs, threads spend their time waiting for the interpreter


def row_blocks(n_rows: int, width: int = 1, least: int = 1) -> Iterator[slice]:
    """Runs of rows so short that what is computed from them stays in the processor's cache."""
    size = max(CACHED_CELLS // max(width, 1), least)
    return (slice(start, start + size) for start in range(0, n_rows, size))


def in_blocks(job: Callable[[slice], Any], n_rows: int, least: int = 1) -> list[Any]:
    """`job` on each run of rows that fits in the cache, with the cores sharing the runs."""
    blocks = list(row_blocks(n_rows, least=max(least, THREADED_ROWS)))
    done = in_shares(lambda share: list(map(job, share)), blocks, n_rows)
    return [result for share in done for result in share]


def weighted(values: Array, weights: Array | None) -> Array:
    """Each row times its weight; `None` stands for equal weights throughout the package."""
    if weights is None:
        return values
    return values * (weights if values.ndim == 1 else weights[:, None])


def weights_at(weights: Array | None, rows: Array | slice) -> Array | None:
    return None if weights is None else weights[rows]


def products(left: Array, right: Array) -> Array:
    """left'right."""
    cells = left.shape[1] * right.shape[1]
    if cells > GIL_CELLS:
        return left.T @ right
    if cells > NARROW**2:
        return np.dot(left.T, right)
    return np.vecdot(left.T[:, None], right.T)


@summed
def crossprod(left: Array, right: Array, weights: Array | None = None) -> Array:
    return weighted(left, weights).T @ right


@summed
def sums(values: Array, weights: Array | None = None) -> Array:
    return values.sum(axis=0) if weights is None else weights @ values


@summed
def sums_of_squares(values: Array, weights: Array | None = None) -> Array:
    def in_block(rows: slice) -> Array:
        block = values[rows]
        if weights is None:
            return np.einsum("i...,i...->...", block, block)
        return np.einsum("i,i...,i...->...", weights[rows], block, block)

    if len(values) < LONG:
        return in_block(slice(None))
    return np.sum(in_blocks(in_block, len(values)), axis=0)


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
    def in_block(rows: slice) -> tuple[Array, Array]:
        block, mass = values[rows] - origin, weights_at(weights, rows)
        return sums_of_squares(block, mass), sums(block, mass)

    squares, total = sum(in_blocks(in_block, len(values)), np.zeros((2, values.shape[1])))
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
    add_up = group_adder(codes, count)
    if values is None or values.ndim == 1:
        return add_up(values)
    return np.reshape(in_threads(add_up, values.T, len(codes)), (values.shape[1], count)).T


def group_adder(codes: Array, count: int) -> Callable[[Array | None], Array]:
    """`group_sums` for one column after another."""
    if len(codes) < LONG or np.count_nonzero(np.diff(codes[:512])) > 512 // SHORTEST_RUN:
        return lambda values: np.bincount(codes, values, count)
    # In a sorted panel a group's rows are neighbours, and those add up three times as fast.
    starts = np.flatnonzero(np.r_[True, codes[1:] != codes[:-1]])

    def add_runs(values: Array | None) -> Array:
        if values is None:
            return np.bincount(codes[starts], np.diff(starts, append=len(codes)), count).astype(int)
        return np.bincount(codes[starts], np.add.reduceat(values, starts, dtype=float), count)

    return add_runs


def each_group(codes: Array, count: int) -> list[Array]:
    """The rows in each group. Later codes are left out."""
    short = np.minimum(codes, count).astype(np.min_scalar_type(count))  # sorts in one pass
    ends = np.cumsum(np.bincount(short, minlength=count)[:count])
    return np.split(np.argsort(short, kind="stable"), ends)[:count]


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
        sizes = group_sums(None, codes, span)
        groups = cls(_renumbered(codes, sizes > 0), int(np.count_nonzero(sizes)))
        vars(groups)["sizes"] = sizes[sizes > 0]  # fills the cache, which saves a second count
        return groups

    @cached_property
    def sizes(self) -> Array:
        return group_sums(None, self.codes, self.count)

    def mass(self, weights: Array | None) -> Array:
        return self.sizes if weights is None else group_sums(weights, self.codes, self.count)

    def leverage(self, weights: Array | None) -> Array:
        """Each row's, in the regression on the groups' dummies."""
        return weighted(take_rows(1 / self.mass(weights), self.codes), weights)

    def take(self, rows: Array) -> "Groups":
        """The groups that occur in these rows."""
        return Groups.of(self.codes[rows])

    def examples(self) -> Array:
        """The position of one row from each group."""
        rows = np.full(self.count, -1, dtype=np.intp)
        # The last row of each, which for a few large groups is found near the end.
        end, size = len(self.codes), 8 * self.count + CACHED_CELLS
        while end > 0 and rows.min(initial=0) < 0:
            start, earlier = max(end - size, 0), np.full(self.count, -1, dtype=np.intp)
            earlier[self.codes[start:end]] = np.arange(start, end)
            rows, end, size = np.maximum(rows, earlier), start, 2 * size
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
        if isinstance(self.codes, np.ndarray):  # the first rows usually show that they cross
            own, theirs = self.codes[:CACHED_CELLS], other.codes[:CACHED_CELLS]
            homes = np.empty(self.count, dtype=theirs.dtype)
            homes[own] = theirs
            if (homes[own] != theirs).any():
                return False
        return not sums(take_rows(self.homes(other.codes), self.codes) != other.codes)

    def same_as(self, other: "Groups") -> bool:
        """Whether the two put the same rows together, however they number them."""
        return self.count == other.count and self.nested_in(other)

    def homes(self, labels: Array) -> Array:
        """Each group's mean label, which is its label if its rows share one."""
        return group_sums(labels, self.codes, self.count) / np.maximum(self.sizes, 1)


def group_values(values: Array) -> tuple[Groups, Array]:
    """Group equal values, and say what each group's value is. Narrow integers need no hashing."""
    if whole := _whole_range(values, 2 * len(values)):
        low, span = whole
        codes = np.subtract(values, low, dtype=np.intp)
        present = np.zeros(span, dtype=bool)
        present[codes] = True
        distinct = (np.flatnonzero(present) + low).astype(values.dtype)
        return Groups(_renumbered(codes, present), len(distinct)), distinct
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    return Groups(codes, len(distinct)), distinct


def _whole_range(values: Array, most: int) -> tuple[int, int] | None:
    """For integers with few possible values: the lowest, and how many there can be."""
    if values.dtype.kind not in "iub" or not len(values):
        return None
    low, high = int(values.min()), int(values.max())
    return (low, high - low + 1) if high - low < most and high < 2**62 else None


def _renumbered(codes: Array, present: Array) -> Array:
    return codes if present.all() else (np.cumsum(present) - 1).take(codes)


def distinct_rows(columns: Iterable[Array], n_rows: int) -> Groups | None:
    """Group the rows that agree in every column, or give up if fewer than half repeat."""
    if not n_rows:
        return None
    columns = list(columns)
    # By the birthday problem, a small sample holds repeats whenever grouping would pay.
    step = max(int(np.sqrt(n_rows)) // 6, 1)
    if step > 8:
        probed = len(range(0, n_rows, step))
        if _group_rows((column[::step] for column in columns), probed, probed - 12) is None:
            return None
    return _group_rows(columns, n_rows, n_rows // 2)


def _as_integers(values: Array) -> Array:
    """Floats that are all small whole numbers, as dummies often are, need no hashing either."""
    if values.dtype.kind != "f" or (values[:100] != np.rint(values[:100])).any():
        return values
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.int16)
    return whole if (whole == values).all() else values


def _group_rows(columns: Iterable[Array], n_rows: int, most: int) -> Groups | None:
    """Each row gets a number, whose digits are its columns. Short integers keep that quick."""
    key, span = np.zeros(n_rows, dtype=np.uint8), 1
    for column in columns:
        column = _as_integers(column)
        if whole := _whole_range(column, most // span):
            low, count = whole
        else:
            groups = Groups.of(column)
            column, low, count = groups.codes, 0, groups.count
        span *= count
        kind = np.min_scalar_type(span) if span < 2**32 else np.dtype(np.intp)
        digits = column.astype(kind)  # what wraps round here wraps back on the next line
        digits -= np.array(low).astype(kind)
        digits += np.multiply(key, count, dtype=kind)
        key = digits
        if span > most:
            groups = Groups.of(key)
            key, span = groups.codes.astype(np.min_scalar_type(groups.count)), groups.count
            if span > most:
                return None
    return Groups.among(key, span)
