"""Dates as people write them."""

import re

import pandas as pd

_CLOCK = r"(?:[ T]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?(?:Z|[-+]\d\d:\d\d)?)?"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*"
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?"
_MONTH_NAMED = rf"(?:\d\d?[- ]?{_MONTH}[- ]?|{_MONTH} \d\d?, )(?:\d\d)?\d\d"
_YEAR_LAST = r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"
_DATE = f"(?:{_YEAR_FIRST}|{_MONTH_NAMED}|{_YEAR_LAST}){_CLOCK}"
_REMEDY = "Write dates as 2020-01-31, or read the file with pandas and pass the frame."


class Doubt(Exception):
    """A cell that could be read in two ways, and what to do about it."""


def as_dates(words: pd.Series) -> pd.Series:
    """Dates by the local clock, if every word looks like one; otherwise the words."""
    starts_so = all(re.fullmatch(_DATE, word) for word in words.head(10))  # most fail early
    if not (starts_so and words.str.fullmatch(_DATE).all()):
        return words
    if words.str.fullmatch(r"\d\d\.\d\d\.\d\d").any():  # as product codes are also written
        days = pd.to_datetime(words, format="%d.%m.%y", errors="coerce")
        if days.hasnans or days.dt.day.max() <= 12:
            return words
    local = words.str.replace(r"(Z|[-+]\d\d:\d\d)$", "", regex=True)
    dates = pd.to_datetime(local, format="ISO8601", errors="coerce").dt.as_unit("us")
    year_last = words.str.match(f"(?:{_YEAR_LAST})")
    for group in year_last, dates.isna() & ~year_last:
        if group.any():
            day_first = group is year_last and _day_is_first(words[group])
            read = pd.to_datetime(local[group], format="mixed", dayfirst=day_first, errors="coerce")
            dates = dates.mask(group, read.dt.as_unit("us"))
    # pandas would read 2020/30/01 by swapping the day and the month, in that row alone.
    dates = dates.mask(words.str.match(r"\d{4}[-/.](?:1[3-9]|[2-9]\d)"))
    if dates.isna().mean() > 0.5:  # codes, such as the tariff line 8471.30.01
        return words
    if dates.hasnans:
        raise Doubt(words[dates.isna()].iloc[0], f"is not a possible date. {_REMEDY}")
    # A spreadsheet of the other convention swaps what it can, and leaves the other dates as text.
    past_twelve = dates.dt.day > 12
    swappable = words[~year_last & (dates.dt.day != dates.dt.month)]
    if year_last.any() and len(swappable) and (past_twelve == year_last).all():
        problem = "may have had its day and month swapped by a spreadsheet, since only the dates "
        raise Doubt(swappable.iloc[0], f"{problem}past the 12th are text. {_REMEDY}")
    no_century = words[(dates.dt.year >= 2030) & ~words.str.contains(r"\d{4}")]
    if len(no_century):
        raise Doubt(no_century.iloc[0], f"could be in either century. {_REMEDY}")
    return dates


def _day_is_first(words: pd.Series) -> bool:
    """A number above 12 shows where the day stands."""
    first, second = (words.str.split(r"\D", regex=True).str[j].astype(int) for j in (0, 1))
    if (first != second).any() and (first.max() > 12) == (second.max() > 12):
        problem = f"could have the day or the month first. {_REMEDY}"
        raise Doubt(words[first != second].iloc[0], problem)
    return bool(first.max() > 12)
