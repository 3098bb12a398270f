"""The functions that a formula may call. There are no others, and none runs user code.

A function whose first parameter is `memory` learns from the data. R's `na.rm` is `na_rm` here.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce, wraps
from itertools import chain

import numpy as np
import pandas as pd
from scipy import special

from ..errors import listing
from ..numerics.rows import Array
from . import bases, factors, lags, unsupervised
from .operators import OPERATORS, aligned, as_date, sequence
from .summaries import SUMMARIES
from .values import (
    Factor,
    Logical,
    Memory,
    Misuse,
    Value,
    as_factor,
    constants,
    flag,
    is_column,
    is_missing,
    items,
    number,
    numbers,
    refuse_numeric_text,
    spell,
    truth,
    whole,
)

_MATHEMATICS: dict[str, Callable[[Array], Array]] = {
    **{name: getattr(np, name) for name in ("log2", "log10", "log1p", "exp", "expm1", "sqrt")},
    **{name: getattr(np, name) for name in ("abs", "sign", "floor", "trunc", "square", "cbrt")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    "ceiling": np.ceil,
    "gamma": special.gamma,
    "lgamma": special.gammaln,
    "pnorm": special.ndtr,
    "qnorm": special.ndtri,
    "dnorm": lambda x: np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi),
    "plogis": special.expit,
    "qlogis": special.logit,
}


def _of_one_number(function: Callable[[Array], Array]) -> Callable[..., Array]:
    return lambda x: function(numbers(x))


def log(x: Value, base: Value = None) -> Array:
    return np.log(numbers(x)) / (1 if base is None else np.log(number(base, "base")))


def rounded(x: Value, digits: Value = 0) -> Array:
    return np.round(numbers(x), whole(digits, "digits", -30, 30))


def significant(x: Value, digits: Value = 6) -> Array:
    values = numbers(x)
    power = np.floor(np.log10(np.abs(np.where(values == 0, 1, values))))
    unit = 10 ** (whole(digits, "digits", 1, 22) - 1 - power)
    return np.round(values * unit) / unit


def _parallel(strict: np.ufunc, lenient: np.ufunc) -> Callable[..., Array]:
    def function(x: Value, *more: Value, na_rm: Value = False) -> Array:
        operands = aligned(*map(numbers, (x, *more)))
        return reduce(lenient if flag(na_rm, "na.rm") else strict, operands)

    return function


def ifelse(test: Value, yes: Value, no: Value) -> Value:
    condition = truth(test)
    words = [branch for branch in (yes, no) if isinstance(branch, str | Factor)]
    codes_and_numbers = len(words) == 1 and isinstance(words[0], Factor) and words[0].labelled
    if words and not codes_and_numbers:
        return _choose_category(condition, yes, no)
    _, a, b = aligned(condition, numbers(yes), numbers(no))
    chosen = np.where(np.isnan(condition), np.nan, np.where(condition == 1, a, b))
    return Logical(chosen) if isinstance(yes, Logical) and isinstance(no, Logical) else chosen


def _choose_category(condition: Array, *branches: Value) -> Factor:
    if condition.ndim != 1:
        raise Misuse("The test must be about a column.")
    sides = []
    for branch in branches:
        if isinstance(branch, Factor):
            refuse_numeric_text(branch)
        if is_column(branch):
            sides.append(as_factor(branch))
        else:
            levels = [level for level in items(branch)[:1] if level == level]
            sides.append(Factor(np.array(len(levels) - 1), levels))
    words = sorted({spell(level) for side in sides for level in side.levels})
    yes, no = (side.positions(words) for side in sides)
    return Factor(np.where(np.isnan(condition), -1, np.where(condition == 1, yes, no)), words)


def is_na(x: Value) -> Logical:
    return Logical(np.asarray(is_missing(x if is_column(x) else numbers(x)), dtype=float))


def as_numeric(memory: Memory, x: Value) -> Array:
    """Labels give their codes and text its numbers. As in R, `factor(x)` gives positions."""
    if not isinstance(x, Factor) or (x.labelled and not x.from_formula):
        return numbers(x)
    if x.text_column is not None:
        return _read_numbers(x)
    if not x.from_formula:
        memory.part("codes").once(lambda: _refuse_unknown_codes(x))
    positions = x.positions(factors.learn_levels(memory, x))
    return np.where(positions < 0, np.nan, positions + 1.0)


def _read_numbers(text: Factor) -> Array:
    parsed = pd.to_numeric(pd.Series(text.levels, dtype=object), errors="coerce").to_numpy(float)
    for at in np.flatnonzero(np.isnan(parsed)).tolist():
        if any(map(str.isdigit, text.levels[at])):
            raise Misuse(f"{text.levels[at]!r} cannot be read as a number. Clean the column first.")
    if len(parsed) > 1 and np.isnan(parsed).all():  # one word alone may stand for missing
        _refuse_unknown_codes(text)
    return np.append(parsed, np.nan)[text.codes]


def _refuse_unknown_codes(x: Factor) -> None:
    """A column whose codes were lost looks like any other category, so positions could be wrong."""
    words = [spell(level) for level in x.levels]
    counts_from_one = words == [str(position + 1) for position in range(len(words))]
    is_ranking = x.ordered and not any(isinstance(level, str) for level in x.levels)
    if counts_from_one or is_ranking:
        return
    if pd.to_numeric(pd.Series(words), errors="coerce").notna().all():
        remedy = "For those numbers, write as.numeric(as.character(x))."
    else:
        remedy = (
            "If they are value labels, use the frame from el.load_data: Polars, "
            "pandas.read_stata and saving to another file can lose the codes."
        )
    raise Misuse(
        f"These categories ({listing(words, 3)}) have no known codes. {remedy} "
        "For their positions 1, 2, 3, write as.numeric(factor(x))."
    )


def _numbering(function: Callable[..., Value]) -> Callable[..., Value]:
    """A function that makes categories, marked so that `as.numeric` gives their positions."""

    @wraps(function)
    def marked(*args: Value, **named: Value) -> Value:
        result = function(*args, **named)
        return replace(result, from_formula=True) if isinstance(result, Factor) else result

    return marked


def as_integer(memory: Memory, x: Value) -> Array:
    return np.trunc(as_numeric(memory, x))


def as_character(x: Value) -> Factor:
    result = as_factor(x)
    words = result.with_levels(sorted(spell(level) for level in result.levels))
    return Factor(words.codes, words.levels, text_column="")


def seq(start: Value, to: Value, by: Value = None, length_out: Value = None) -> tuple[float, ...]:
    first, last = number(start, "from"), number(to, "to")
    if length_out is not None:
        return tuple(np.linspace(first, last, whole(length_out, "length.out", 1, 100_000)))
    return sequence(first, last, (1 if last >= first else -1) if by is None else number(by, "by"))


def find_interval(x: Value, vec: Value) -> Array:
    values = numbers(x)
    position = np.searchsorted(np.sort(constants(vec, "vec")), values, side="right")
    return np.where(np.isnan(values), np.nan, position)


def between(x: Value, left: Value, right: Value) -> Logical:
    return OPERATORS["&", 2](OPERATORS[">=", 2](x, left), OPERATORS["<=", 2](x, right))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: _of_one_number(function) for name, function in _MATHEMATICS.items()},
    **SUMMARIES,
    "I": lambda x: x,
    "c": lambda *values: tuple(chain.from_iterable(map(items, values))),
    "unique": lambda x: tuple(dict.fromkeys(items(x))),
    "seq": seq,
    "log": log,
    "round": rounded,
    "pmin": _parallel(np.minimum, np.fmin),
    "pmax": _parallel(np.maximum, np.fmax),
    "ifelse": ifelse,
    "between": between,
    "findInterval": find_interval,
    "xor": lambda x, y: OPERATORS["!=", 2](truth(x), truth(y)),
    "is.na": is_na,
    "is.finite": lambda x: Logical(np.asarray(np.isfinite(numbers(x)), dtype=float)),
    "as.numeric": as_numeric,
    "as.double": as_numeric,
    "as.integer": as_integer,
    "as.logical": lambda x: Logical(np.asarray(truth(x))),
    "as.character": as_character,
    "as.Date": as_date,
    "lag": lags.lag,
    "diff": lags.diff,
    "poly": bases.poly,
    "bs": bases.bs,
    "ns": bases.ns,
    "scale": bases.scale,
    "center": bases.center,
    "pca": unsupervised.pca,
    "kmeans": unsupervised.kmeans,
    "topics": unsupervised.topics,
    "factor": _numbering(factors.factor),
    "as.factor": _numbering(factors.factor),
    "droplevels": lambda x: as_factor(x),
    "ordered": _numbering(factors.ordered),
    "as.ordered": _numbering(factors.ordered),
    "addNA": _numbering(factors.add_missing_level),
    "signif": significant,
    "relevel": factors.relevel,
    "interaction": _numbering(factors.interaction),
    "cut": _numbering(factors.cut),
    "C": _numbering(factors.categorical),
    "Treatment": factors.treatment,
    "contr.treatment": factors.treatment,
}

# Other spellings, after any "np." or "numpy." has been taken off.
SYNONYMS: dict[str, Callable[..., Value]] = {
    **{f"arc{name}": FUNCTIONS[f"a{name}"] for name in ("sin", "cos", "tan", "sinh", "cosh")},
    "arctanh": FUNCTIONS["atanh"],
    "ceil": FUNCTIONS["ceiling"],
    "absolute": FUNCTIONS["abs"],
    "minimum": FUNCTIONS["pmin"],
    "maximum": FUNCTIONS["pmax"],
    "where": ifelse,
    "if_else": ifelse,
    "isnan": is_na,
    "standardize": bases.scale,
    "power": lambda x, y: OPERATORS["^", 2](x, y),
    "clip": lambda x, low, high: FUNCTIONS["pmin"](FUNCTIONS["pmax"](x, low), high),
}

CONSTANTS: dict[str, Value] = {
    **dict.fromkeys(("TRUE", "T", "True"), Logical(np.array(1.0))),
    **dict.fromkeys(("FALSE", "F", "False"), Logical(np.array(0.0))),
    **dict.fromkeys(("NA", "NaN", "np.nan"), Logical(np.array(np.nan))),
    **dict.fromkeys(("Inf", "np.inf"), np.array(np.inf)),
    **dict.fromkeys(("pi", "np.pi"), np.array(np.pi)),
    **dict.fromkeys(("NULL", "None")),
    **factors.CONTRASTS,
}

# What to write instead of a function from another tool.
HABITS = {
    "ln": "Write log(x).",
    "cbind": "For several outcomes, write c(y1, y2). Join controls with '+'.",
    "s": "For a smooth term, write ns(x, df = 4).",
    "cr": "For a natural cubic spline, write ns(x, df = 4).",
    "paste": "For combinations of categories, write interaction(a, b).",
    **dict.fromkeys(("absorb", "feols"), "Write fe(firm) among the controls."),
    **dict.fromkeys(("l", "L", "shift"), "Write lag(x, 1, time=year, by=firm)."),
    **dict.fromkeys(("lead", "f", "F"), "For a lead, write lag(x, -1, time=year, by=firm)."),
    **dict.fromkeys(("d", "D"), "Write diff(x, time=year, by=firm)."),
    **dict.fromkeys(("cumsum", "rank", "ave"), "Compute this as a column of the data first."),
    **dict.fromkeys(
        ("sw", "sw0", "csw", "csw0"), "Steps are for the verbs that estimate, such as el.ols."
    ),
}
