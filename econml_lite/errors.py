"""The two errors that users meet, and the wording that they share."""

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import SequenceMatcher, get_close_matches
from functools import wraps
from numbers import Integral, Real
from typing import Any, ParamSpec, TypeVar

Options = ParamSpec("Options")
Result = TypeVar("Result")


class FormulaError(ValueError):
    """The formula, or an option beside it, does not describe a model."""


class DataError(ValueError):
    """The data cannot support the model that was asked for."""


@contextmanager
def needs_extra(extra: str, package: str, purpose: str) -> Iterator[None]:
    """Surround the imports of an optional package, so that its absence comes with the remedy."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs {package}, which comes with econml_lite's extra [{extra}]. Run "
            f"`pip install {package}` in a terminal, or `%pip install {package}` in a notebook.",
            name=error.name,
        ) from error


def listing(items: Sequence[object], most: int = 6) -> str:
    """The first few items, and how many more there are."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def dropped_note(noun: str, names: Sequence[str], count: int | None = None) -> list[str]:
    if not names:
        return []
    return [f"{plural(count or len(names), f'redundant {noun}')} dropped: {listing(names)}."]


def suggestion(word: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known name, or else lists the names."""
    names = {str(name).lower(): str(name) for name in known}
    nearest = get_close_matches(str(word).lower()[:100], names, n=1)
    if nearest:
        return f"Did you mean {names[nearest[0]]!r}?"
    return f"Choose from: {listing(list(names.values()), most=12)}." if names else ""


def respelling(word: object, methods: Collection[str]) -> str:
    """Like `suggestion`, for names so alike that the nearest may be another method: ate, att."""
    typed = _letters(word)
    for name in methods:
        known = _letters(name)
        is_jumbled = sorted(typed) == sorted(known)
        is_slip = len(known) >= 5 and SequenceMatcher(None, typed, known).ratio() >= 0.85
        if typed[:1] == known[:1] and (is_jumbled or is_slip):
            return f"Did you mean {name!r}?"
    return f"Choose from: {listing(list(methods), most=20)}." if methods else ""


def _letters(word: object) -> str:
    return "".join(filter(str.isalnum, str(word).lower()[:100]))


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise FormulaError(f"{option}={value!r} is not available. {respelling(value, choices)}")


def check_count(option: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise FormulaError(f"{option} must be a whole number of at least {least}, not {value!r}.")


def check_number(option: str, value: Any, meaning: str, allowed: Callable[[Any], bool]) -> None:
    if not isinstance(value, Real) or not allowed(value):
        raise FormulaError(f"{option} must be {meaning}, not {value!r}.")


def check_positive(option: str, value: Any) -> None:
    check_number(option, value, "a positive number", lambda v: 0 < v < float("inf"))


def check_share(option: str, value: Any, top: float = 1) -> None:
    check_number(option, value, f"a number between 0 and {top}", lambda v: 0 < v < top)


def check_level(level: float) -> float:
    check_number("level", level, "between 0 and 1, such as 0.95", lambda v: 0 < v < 1)
    if level <= 0.2:  # other libraries ask for the test's size here
        raise FormulaError(
            f"level is the confidence, so {level:g} would give a {100 * level:g}% interval. For a "
            f"{100 - 100 * level:g}% interval, pass level={1 - level:g}."
        )
    return level


def check_correlation(option: str, value: Any) -> None:
    check_number(option, value, "a correlation, from -1 to 1", lambda v: -1 <= v <= 1)


def verb(function: Callable[Options, Result]) -> Callable[Options, Result]:
    """Make a public function answer a misspelt option with the nearest real one."""
    known = inspect.signature(function).parameters
    required = [
        name for name, p in known.items() if p.kind is p.KEYWORD_ONLY and p.default is p.empty
    ]

    @wraps(function)
    def checked(*args: Options.args, **options: Options.kwargs) -> Result:
        for option in options:
            if option not in known:
                hint = suggestion(
                    option, [name for name in known if name not in ("self", "formula", "data")]
                )
                raise FormulaError(f"{function.__name__}() has no option {option!r}. {hint}")
        if missing := [f"{name}=" for name in required if name not in options]:
            raise FormulaError(f"{function.__name__}() needs {' and '.join(missing)}.")
        return function(*args, **options)

    return checked
