"""Functions that reduce a column to constants. Each is learned once and reused on new data."""

from collections.abc import Callable

import numpy as np

from ..numerics.rows import Array, means
from .operators import aligned
from .values import Memory, Misuse, Value, constants, flag, is_column, numbers

Rule = Callable[[Array, Array], Array | float]


def variance(x: Array, counts: Array) -> float:
    return counts @ (x - means(x, counts)) ** 2 / (counts.sum() - 1)


def quantiles(x: Array, counts: Array, probs: Array) -> Array:
    """R's default quantiles of a sample in which x[i] occurs counts[i] times."""
    if counts.max() == 1:
        return np.quantile(np.sort(x), probs, overwrite_input=True)  # faster than on shuffled x
    order = np.argsort(x)
    ends = np.cumsum(counts[order])
    position = probs * (ends[-1] - 1)
    low, high = (
        x[order[np.searchsorted(ends, rank, side="right")]]
        for rank in (np.floor(position), np.ceil(position))
    )
    return low + (position % 1) * (high - low)


def _summarise(rule: Rule, memory: Memory, x: Value, na_rm: Value) -> Array:
    skip_missing = flag(na_rm, "na.rm")

    def checked(values: Array, counts: Array) -> Array:
        if np.isnan(values).any():
            raise Misuse("This has missing values, so its summary is too. Add na.rm = TRUE.")
        result = np.asarray(rule(values, counts), dtype=float)
        return result.reshape(-1, 1) if result.size > 1 else result.reshape(())

    if not is_column(x):
        values = constants(x, "x")
        if not len(values):
            raise Misuse("There is nothing to summarise here.")
        return checked(values, np.ones(len(values)))
    return memory.learn(checked, numbers(x), missing=not skip_missing)


def _summary(rule: Rule) -> Callable[..., Array]:
    def function(memory: Memory, x: Value, *, na_rm: Value = False) -> Array:
        return _summarise(rule, memory, x, na_rm)

    return function


def _extreme(reduce: np.ufunc) -> Callable[..., Array]:
    def function(memory: Memory, x: Value, *more: Value, na_rm: Value = False) -> Array:
        each = [
            _summarise(lambda values, _: reduce.reduce(values), memory.part(at), value, na_rm)
            for at, value in enumerate((x, *more))
        ]
        return reduce.reduce(aligned(*each))

    return function


def quantile(
    memory: Memory,
    x: Value,
    probs: Value = (0, 0.25, 0.5, 0.75, 1),
    na_rm: Value = False,
    names: Value = True,
) -> Array:
    levels = constants(probs, "probs")
    if not len(levels) or levels.min() < 0 or levels.max() > 1 + 1e-12:
        raise Misuse("probs must lie between 0 and 1.")
    return _summarise(lambda v, n: quantiles(v, n, np.minimum(levels, 1)), memory, x, na_rm)


SUMMARIES: dict[str, Callable[..., Array]] = {
    "mean": _summary(means),
    "sum": _summary(lambda x, counts: x @ counts),
    "var": _summary(variance),
    "sd": _summary(lambda x, counts: np.sqrt(variance(x, counts))),
    "median": _summary(lambda x, counts: quantiles(x, counts, np.array([0.5]))),
    "IQR": _summary(lambda x, counts: np.diff(quantiles(x, counts, np.array([0.25, 0.75])))),
    "range": _summary(lambda x, _: np.array([x.min(), x.max()])),
    "min": _extreme(np.minimum),
    "max": _extreme(np.maximum),
    "quantile": quantile,
}
