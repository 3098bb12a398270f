"""Read a column of text cells as numbers, dates, logicals or words, without merging any values."""

import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import DataError
from .dates import Doubt, as_dates

# "None" and "-" are left out: they can be a category, or zero.
MISSING = [
    *["", ".", "..", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null"],
    *["0000-00-00", "0000-00-00 00:00:00"],  # a database's missing date
    *["#N/A", "#DIV/0!", "#NUM!", "#REF!", "#VALUE!", "#NAME?", "#NULL!"],  # spreadsheet errors
    *[f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"],  # Stata's
]
_UNITS = {"$": 1, "€": 1, "£": 1, "%": 100}  # and what to divide by
_GROUPING = " '’\u202f"
_BESIDE_A_REAL_NA = r"([A-Z]{2}|EMEA|APAC|LATAM|Europe|Asia|Africa)"
NUMBERED = r"\d+[.,][1-9]\d?"  # a year and a month, or a chapter and a section
_CODE_WITH_AN_E = r"^(\d{3,}[eE]\d+|\d+[eE]\d{3,})$"  # such as the CUSIP 88160E101
_SUBTOTAL = "[Ss](?:ub-?[Tt]otal|UB-?TOTAL)"
OWN_READER = "or, if it is an observation, read the file with pandas and pass the frame."
_PLAIN = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)} | {0xA0: ord(" ")}

Cells: TypeAlias = pa.Array  # of numbers, or a dictionary, so that each distinct text is read once


@dataclass(frozen=True)
class Conventions:
    """What the kind of file says about cells that could be read in two ways."""

    separator: str | None  # None for a spreadsheet
    text_cells: set[str]  # those in quotes near the top, or stored as text in a spreadsheet
    na_is_missing: bool = False  # NA is never Namibia
    decimal_mark: str | None = None  # of the columns that are numbers already


def is_text(cells: Cells) -> bool:
    return pa.types.is_dictionary(cells.type)


def in_threads(function: Callable[[Any], Any], columns: Iterable[Any]) -> list[Any]:
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(function, columns))


def tidied(cells: pa.ChunkedArray) -> Cells:
    """A column of plain numbers as such, so that it needs no more checks, and text trimmed."""
    if pa.types.is_floating(cells.type):
        return cells
    if is_text(cells):
        whole = cells.combine_chunks()
        return tidied(pa.chunked_array([whole.dictionary])).take(whole.indices)
    with suppress(pa.ArrowInvalid):
        _without_missing(cells[:100]).cast(pa.int64())  # most columns fail early
        if not _may_be_codes(cells):
            with suppress(pa.ArrowInvalid):
                return cells.cast(pa.int64())
            return _without_missing(cells).cast(pa.int64())
    cells.validate(full=True)  # as UTF-8
    return pc.utf8_trim_whitespace(cells).dictionary_encode().combine_chunks()


def _may_be_codes(cells: pa.ChunkedArray) -> bool:
    """Whether some cell is padded, as 002 is, or too long for a float to hold."""
    lengths = pc.binary_length(cells)
    is_padded = pc.and_(pc.starts_with(cells, "0"), pc.greater(lengths, 1))
    return pc.any(pc.or_(is_padded, pc.greater(lengths, 15))).as_py()


def typed_columns(
    cells: dict[str, Cells], rows: pd.Index, conventions: Conventions
) -> pd.DataFrame:
    """`rows` are the numbers by which the user knows the rows."""
    texts = {name: _plain_letters(each.dictionary) for name, each in cells.items() if is_text(each)}
    figures = {name: _figures(words) for name, words in texts.items()}
    readings = {name: _readings(column) for name, (column, _) in figures.items()}
    proven = {mark for found in readings.values() if len(found) == 1 for mark in found}
    if conventions.decimal_mark:
        proven.add(conventions.decimal_mark)

    def typed(name: str) -> Any:
        if name not in texts:
            return np.require(cells[name], requirements="W")
        (column, divisor), found = figures[name], readings[name]
        positions = cells[name].indices.to_numpy()
        # Among decimal points in a comma-separated file, "1,2" is more likely a list of answers.
        is_a_list = list(found) == [","] and "." in proven and conventions.separator == ","
        try:
            numbers = _choose(column, found, proven, conventions) if found else None
            if numbers is None or is_a_list or _merges_codes(column, numbers, conventions):
                return _words(texts[name], conventions).take(positions)
            return (numbers if divisor == 1 else numbers / divisor)[positions]
        except Doubt as doubt:
            cell, problem = doubt.args
            row = rows[np.asarray(pc.match_substring(texts[name], cell))[positions].argmax()]
            raise DataError(f"{cell!r} in column {name!r}, row {row}, {problem}") from None

    return pd.DataFrame(dict(zip(cells, in_threads(typed, cells), strict=True)), copy=False)


def _plain_letters(words: pa.Array) -> pa.Array:
    """One way to write each accent and space, and the full-width letters of East Asian input."""
    if pc.all(pc.string_is_ascii(words)).as_py():
        return words
    return pa.array([normalize("NFC", word).translate(_PLAIN) for word in words.to_pylist()])


def _without_missing(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)


def _all_match(cells: pa.Array, pattern: str) -> bool:
    parts = cells[:100], cells  # most columns fail early
    matches = (pc.match_substring_regex(part, f"^({pattern})$") for part in parts)
    return all(pc.all(each, min_count=0).as_py() for each in matches)


def _figures(cells: pa.Array) -> tuple[pa.Array, int]:
    """Cells without missing-value codes or a unit that all of them carry, and its divisor."""
    cells = _without_missing(cells)
    for unit, divisor in _UNITS.items():
        if _all_match(cells, f".*[{unit}].*"):
            return pc.utf8_trim_whitespace(pc.replace_substring(cells, unit, "")), divisor
    return cells, 1


def _readings(cells: pa.Array) -> dict[str, np.ndarray]:
    """The column's numbers under each decimal mark for which every cell is a number."""
    readings = {}
    for mark, thousands in (".,", ",."):
        whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands}{_GROUPING}]\d{{3}})+)"
        pattern = rf"[-+−]?(({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?|[Ii]nf(inity)?)"
        if _all_match(cells, pattern):
            plain = pc.replace_substring_regex(cells, f"^\\+|[{thousands}{_GROUPING}]", "")
            readings[mark] = _numbers(pc.replace_substring(plain, "−", "-"), mark)
    return readings


def _numbers(cells: pa.Array, mark: str) -> np.ndarray:
    cells = pc.replace_substring(cells, ",", ".") if mark == "," else cells
    floats = np.array(cells.cast(pa.float64()))
    if not cells.null_count and _all_match(cells, r"-?\d+"):
        with suppress(pa.ArrowInvalid):
            return np.array(cells.cast(pa.int64()))
    return floats


def _choose(
    cells: pa.Array, readings: dict[str, np.ndarray], proven: set[str], conventions: Conventions
) -> np.ndarray:
    """Settle 1,234 and 1.234 by the file's other columns, or refuse."""
    numbers, *other = readings.values()
    if not other or np.array_equal(numbers, other[0], equal_nan=True):
        return numbers
    distinct, separator = cells.drop_null().unique().to_pylist(), conventions.separator
    doubtful = [cell for cell in distinct if "." in cell or "," in cell]
    if separator is None:  # only a spreadsheet's text is in doubt, and need not follow its numbers
        doubtful, proven = [cell for cell in doubtful if cell in conventions.text_cells], set()
    if not doubtful or proven == {"."}:
        return readings["."]
    if proven == {","} and separator != ",":  # where quoted cells need not follow their neighbours
        return readings[","]
    # Whatever writes 987 with no decimals would not keep the zeros of a fraction, as in 12.500.
    grouped = len(doubtful) < len(distinct) and any(cell.endswith("0") for cell in doubtful)
    if separator in (",", " ", "|") and not (proven or grouped or "," in "".join(doubtful)):
        return readings["."]
    raise Doubt(
        doubtful[0],
        "could have a decimal mark or a thousands separator. Save plain numbers (in a CSV file, "
        "with decimal points and commas between columns), or read the file with pandas, giving "
        "decimal= and thousands=, and pass the frame.",
    )


def _merges_codes(cells: pa.Array, numbers: np.ndarray, conventions: Conventions) -> bool:
    """Whether identifiers that differ, such as "1.1" and "1.10" or 2 and 002, would become one."""
    if pc.any(pc.match_substring_regex(cells, _CODE_WITH_AN_E)).as_py():
        return True
    if numbers.dtype.kind == "f" and (np.abs(numbers) >= 2**53).any():
        return _all_match(cells, r"-?\d+")
    distinct = cells.drop_null().unique()
    if len(distinct) == pd.Series(numbers).nunique():
        return False
    if _all_match(distinct, NUMBERED):  # and a count runs on to ten, as from 2019.1 to 2019.10
        counts = {re.split("[.,]", cell)[1] for cell in distinct.to_pylist()}
        if counts >= set(map(str, range(1, 11))):
            return True
    return _all_match(distinct, r"\d+") or bool(conventions.text_cells & set(distinct.to_pylist()))


def _words(cells: pa.Array, conventions: Conventions) -> pd.api.extensions.ExtensionArray:
    """Logicals, dates or text."""
    labels = cells.to_pandas()
    known = labels[~labels.isin(MISSING)]
    if len(subtotals := known[known.str.match(_SUBTOTAL)]):
        raise Doubt(subtotals.iloc[0], f"looks like a total. Delete the row {OWN_READER}")
    doubtful = (labels == "NA").any() and not conventions.na_is_missing
    if doubtful and known.str.fullmatch(_BESIDE_A_REAL_NA).any():
        raise Doubt(
            "NA",
            "could be a missing value or a place, such as Namibia or North America. Leave missing "
            "cells empty and spell the place out, or read the file with pandas (for a place, give "
            "keep_default_na=False and na_values='') and pass the frame.",
        )
    if known.str.lower().isin(["true", "false"]).all():
        has_missing = len(known) < len(labels)
        known = (known.str.lower() == "true").astype("boolean" if has_missing else bool)
    else:
        known = as_dates(known)
    return known.reindex(labels.index).array
