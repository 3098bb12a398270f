"""What an expression can be worth, and the conversions between those types.

Numbers are float64 arrays with NaN for missing: one for each row, or 0-dimensional for a constant.
`c(...)` gives a tuple, and a quoted word a `str`.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from ..errors import DataError, listing
from ..numerics.partitioned import Partitioned
from ..numerics.rows import Array, Groups, group_values, take_rows
from ..reading.labels import Label

LARGEST_EXACT = 2**53
LARGEST_EXACT_SINGLE = 2**24
FEW_LEVELS = 12
_NUMERAL = re.compile(r"\s*[-+−(]?[$€£]?\s*[-+]?[.,]?\d[\d.,\s']*([eE][-+]?\d+)?[%)€]?\s*")


class Misuse(Exception):
    """A fault in an expression. The evaluator adds its place in the formula."""


@dataclass(frozen=True, eq=False)
class Logical:
    """1 for TRUE, 0 for FALSE and NaN for NA."""

    values: Array


class Days(np.ndarray):
    """Dates as days since 1970, as in R, by the local clock. Arithmetic gives plain numbers."""

    @classmethod
    def of(cls, dates: pd.Series) -> "Days":
        if dates.dtype.kind == "M":
            return _days(dates.dt.tz_localize(None)).view(cls)
        codes, distinct = pd.factorize(dates.to_numpy(), use_na_sentinel=False)
        if any(getattr(date, "tzinfo", None) for date in distinct):
            # One instant may show on several clocks, and would count as one value.
            return _days(dates.map(_wall_clock)).view(cls)
        return _days(pd.Series(distinct, dtype=object))[codes].view(cls)

    @classmethod
    def read(cls, texts: Sequence[str]) -> "Days":
        parsed = pd.to_datetime(pd.Series(texts, dtype=object), format="ISO8601", errors="coerce")
        if parsed.hasnans:
            raise Misuse(f"{texts[parsed.isna().argmax()]!r} is not a date such as '2020-03-31'.")
        return cls.of(parsed)

    def labels(self) -> list[str]:
        stamps = np.round(np.asarray(self) * 86_400_000).astype("datetime64[ms]")
        return [text.replace("T", " ") for text in np.datetime_as_string(stamps, "auto").tolist()]


def _days(local: pd.Series) -> Array:
    stamps = local.to_numpy(dtype="datetime64[us]", na_value=np.datetime64("NaT", "us"))
    return (stamps - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def _wall_clock(date: Any) -> Any:
    return date.replace(tzinfo=None) if getattr(date, "tzinfo", None) else date


@dataclass(frozen=True, eq=False)
class Factor:
    """Positions in `levels`, with -1 for missing. The first level is the base."""

    codes: Array
    levels: Sequence[Any]
    ordered: bool = False
    text_column: str | None = None  # set for text; a name, while no one has vouched for the column
    contrasts: Any = None  # a formulaic Contrasts, if the user chose one
    from_formula: bool = False  # made by a call such as factor(), which numbers the levels

    @property
    def labelled(self) -> bool:
        """Whether the levels are value labels, which stand for numbers."""
        return len(self.levels) > 0 and all(isinstance(level, Label) for level in self.levels)

    def positions(self, levels: Sequence[Any]) -> Array:
        """Each row's position in other `levels`, or -1."""
        known = {spell(level): at for at, level in enumerate(levels)}
        return np.array([known.get(spell(level), -1) for level in self.levels] + [-1])[self.codes]

    def with_levels(self, levels: Sequence[Any]) -> "Factor":
        return replace(self, codes=self.positions(levels), levels=levels, text_column=None)

    def groups(self) -> Groups:
        """One group for each level that occurs, in their order. No row may be missing."""
        whole = isinstance(self.codes, Partitioned)  # its levels were counted over all partitions
        return (Groups if whole else Groups.among)(self.codes, len(self.levels))

    def used(self) -> Array:
        """The positions of the levels that occur."""
        present = np.zeros(len(self.levels) + 1, dtype=bool)
        present[self.codes] = True
        return np.flatnonzero(present[:-1])


@dataclass(frozen=True, eq=False)
class Basis:
    """Several columns from one call, such as `poly(x, 3)`, and the variables that they expand."""

    columns: Array
    labels: Sequence[str]
    inputs: Sequence[Array] = ()


Value: TypeAlias = Any
Learned = TypeVar("Learned")


class State(dict[str, Any]):
    """What the calls in a formula have learned, by their text."""

    def evidence(self, key: str, x: Array | None, counts: Array | None) -> tuple[Any, Any]:
        """The values to learn from, and how often each occurs. In memory, those are at hand."""
        return x, counts


class Memory:
    """What one call learned from the estimation data, such as knots, kept for new data."""

    def __init__(self, state: State, key: str, counts: Array | None):
        self.state, self.key, self.counts = state, key, counts

    def once(self, compute: Callable[[], Learned]) -> Learned:
        if self.key not in self.state:
            self.state.evidence(self.key, None, None)
            self.state[self.key] = compute()
        return self.state[self.key]

    def learn(
        self, rule: Callable[[Array, Array], Learned], x: Array, missing: bool = False
    ) -> Learned:
        """`rule(values, how often each occurs)`, without the missing values unless asked."""
        if x.ndim != 1:
            raise Misuse("This needs a column, not a constant.")
        if self.key not in self.state:
            values, counts = self.state.evidence(self.key, x, self.counts)
            self.state[self.key] = _apply_rule(rule, values, counts, missing)
        return self.state[self.key]

    def part(self, label: object) -> "Memory":
        return Memory(self.state, f"{self.key}[{label}]", self.counts)


def _apply_rule(
    rule: Callable[[Array, Array], Learned], x: Array, counts: Array | None, missing: bool
) -> Learned:
    counts = np.ones(len(x)) if counts is None else counts
    finite = np.isfinite(x)
    if not finite.all():
        if np.isinf(x).any():
            raise Infinite(int(counts[np.isinf(x)].sum()))
        if not missing:
            x, counts = x[finite], counts[finite]
    if not len(x):
        raise Misuse("Every value here is missing.")
    return rule(x, counts)


class Infinite(Exception):
    """A variable is infinite in this many rows."""


def spell(level: Any) -> str:
    """A level as R would print it, so that 2010, 2010.0 and '2010' are the same level."""
    if isinstance(level, str):
        return str(level)
    if isinstance(level, bool | np.bool_):
        return "TRUE" if level else "FALSE"
    if isinstance(level, float | np.floating):
        level = float(level)
        return str(int(level)) if abs(level) < 1e18 and level == int(level) else repr(level)
    return str(level)


def numbers(value: Value) -> Array:
    """The value for arithmetic. A `c(...)` list becomes 2-D, to tell it from the rows."""
    if isinstance(value, np.ndarray):
        return np.asarray(value, dtype=float)
    if isinstance(value, Logical):
        return value.values
    if isinstance(value, tuple) and not any(isinstance(item, str) for item in value):
        return np.array(value, dtype=float).reshape(-1, 1)
    if isinstance(value, Factor) and value.labelled:
        return _codes_behind_labels(value)
    if isinstance(value, Factor):
        refuse_numeric_text(value)
        raise Misuse(
            f"This needs numbers, but finds categories ({listing(value.levels, 3)}). "
            'Compare with a level, as in (x == "a"), or use the variable as a term by itself.'
        )
    if isinstance(value, Basis):
        raise Misuse("This needs one column of numbers, but finds several.")
    raise Misuse(f"This needs numbers, but finds {value!r}. Column names take no quotes.")


def _codes_behind_labels(factor: Factor) -> Array:
    lost = [repr(level) for level in factor.levels if np.isnan(level.code)]
    if lost:
        raise Misuse(
            f"The codes behind the labels {listing(lost, 3)} were lost when the column was "
            "changed. Compare with a label, or use the column as it was loaded."
        )
    return np.array([*(level.code for level in factor.levels), np.nan])[factor.codes]


def truth(value: Value) -> Array:
    return value.values if isinstance(value, Logical) else np.abs(np.sign(numbers(value)))


def constants(value: Value, name: str) -> Array:
    values = numbers(value)
    if values.ndim == 1 or np.isnan(values).any():
        raise Misuse(f"{name} must be a number, or several in c(...).")
    return values.ravel()


def number(value: Value, name: str) -> float:
    values = constants(value, name)
    if len(values) != 1:
        raise Misuse(f"{name} must be one number.")
    return float(values[0])


def whole(value: Value, name: str, least: int, most: int) -> int:
    count = value if isinstance(value, int | float) else number(value, name)
    if not least <= count <= most or count != int(count):
        raise Misuse(f"{name} must be a whole number from {least} to {most:,}.")
    return int(count)


def flag(value: Value, name: str) -> bool:
    return value if isinstance(value, bool) else bool(number(value, name))


def items(value: Value) -> tuple[Any, ...]:
    """A constant, or a list of them, as a tuple."""
    if isinstance(value, tuple):
        return value
    if isinstance(value, str):
        return (value,)
    values = numbers(value)
    if values.ndim:
        raise Misuse("This needs constants, such as c(1, 2), not a column.")
    known = isinstance(value, Logical) and not np.isnan(values)
    return (bool(values) if known else float(values),)


def _were_rounded(levels: Array) -> bool:
    """Whether identifiers are too long for doubles, or for the singles that they passed through.

    Files lose the type, so singles are known by their values: each is one, and two are adjacent.
    """
    if (np.abs(levels) >= LARGEST_EXACT).any():
        return True
    long = np.sort(levels[np.abs(levels) > LARGEST_EXACT_SINGLE])
    single = long.astype(np.float32)
    if len(long) < 20 or (single != long).any():  # fewer could all be singles by chance
        return False
    return bool((np.nextafter(single[:-1], np.float32("inf")) == single[1:]).any())


def as_factor(value: Value) -> Factor:
    """Any column as categories, with levels in sorted order."""
    if isinstance(value, Factor):
        return replace(value, text_column=None)
    values = value.values if isinstance(value, Logical) else value
    if not isinstance(values, np.ndarray) or values.ndim != 1:
        raise Misuse("This needs one column.")
    if isinstance(value, Logical):
        return Factor(np.nan_to_num(values, nan=-1).astype(np.int8), (False, True))
    groups, levels = group_values(np.asarray(values))
    codes = groups.codes
    if values.dtype.kind == "f" and _were_rounded(levels[np.isfinite(levels)]):
        raise Misuse(
            f"Identifiers as long as {np.nanmax(np.abs(levels)):.0f} are rounded when stored as "
            "floats, so different ones may have merged. Read them as text or as integers."
        )
    if not (levels[1:] > levels[:-1]).all() or np.isnan(levels).any():
        order = np.argsort(levels)[: np.count_nonzero(~np.isnan(levels))]
        rank = np.full(len(levels), -1)
        rank[order] = np.arange(len(order))
        levels, codes = levels[order], rank[codes]
    return Factor(codes, levels.view(Days).labels() if isinstance(value, Days) else levels.tolist())


def raw(value: Value) -> Array:
    """The array behind a value."""
    if isinstance(value, Factor):
        return value.codes
    if isinstance(value, Basis):
        return value.columns
    return value.values if isinstance(value, Logical) else value


def is_column(value: Value) -> bool:
    return isinstance(raw(value), np.ndarray) and raw(value).ndim > 0


def is_missing(value: Value) -> Array:
    if isinstance(value, Factor):
        return value.codes < 0
    missing = np.isnan(raw(value))
    return missing.any(axis=1) if isinstance(value, Basis) else missing


def take(value: Value, rows: Array) -> Value:
    if isinstance(value, Factor):
        return replace(value, codes=value.codes[rows])
    if isinstance(value, Basis):
        inputs = [column[rows] for column in value.inputs]
        return Basis(take_rows(value.columns, rows), value.labels, inputs)
    return Logical(value.values[rows]) if isinstance(value, Logical) else value[rows]


def refuse_respelt_text(factor: Factor) -> None:
    """'male', 'Male' and 'male.' would silently become three categories.

    In a long list, such as of villages, names that differ so little may well be different.
    """
    if not factor.text_column or len(factor.levels) > FEW_LEVELS:
        return
    seen: dict[str, str] = {}
    for level in factor.levels:
        word = unicodedata.normalize("NFKC", level).casefold().rstrip(". ")
        is_code = len(word) < 3 or not word.replace(" ", "").isalpha()
        if not is_code and seen.setdefault(word, level) != level:
            raise DataError(
                f"Column {factor.text_column!r} has both {seen[word]!r} and {level!r}. Spell them "
                f"alike or, if they are different categories, write factor({factor.text_column})."
            )


def refuse_numeric_text(factor: Factor) -> None:
    """Numbers that were read as text would silently become one dummy for each value."""
    if not factor.text_column:
        return
    refuse_respelt_text(factor)
    sample = factor.levels[:: max(len(factor.levels) // 1000, 1)]
    if 2 * sum(bool(_NUMERAL.fullmatch(level)) for level in sample) <= len(sample):
        return
    name = factor.text_column
    parsed = pd.to_numeric(pd.Series(factor.levels, dtype=object), errors="coerce")
    if not parsed.hasnans and not parsed.is_unique:
        same = np.flatnonzero(parsed == parsed[parsed.duplicated()].iloc[0])
        raise DataError(
            f"Column {name!r} is stored as text, and has both {factor.levels[same[0]]!r} and "
            f"{factor.levels[same[1]]!r}. Write as.numeric({name}) if they are one number, or "
            f"factor({name}) if they are different codes."
        )
    unreadable = [repr(factor.levels[at]) for at in np.flatnonzero(parsed.isna())[:100]]
    found = listing(unreadable or [repr(level) for level in factor.levels[:3]], 3)
    raise DataError(
        f"Column {name!r} is stored as text but mostly holds numbers; it has values such as "
        f"{found}. Convert it to numbers, with NaN for missing and a point for decimals, or write "
        f"factor({name}) if its values are categories."
    )
