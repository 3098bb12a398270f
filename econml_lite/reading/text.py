"""A delimited text file. Its first rows show the layout, and Arrow reads the rest."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise, zip_longest

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from ..errors import DataError
from .cells import FIRST_ROWS, NUMBER, find_header, table_from_cells
from .column_types import MISSING, NUMBERED, Cells, Conventions, in_threads, is_text, tidied
from .encoding import blocks, encoding_of

_QUOTED = re.compile(r'(?<![^\s,;|])("[^"]*("|$))+')
_END = 2**13  # bytes
_REMARK = re.compile(r"# |[^\W\d_][\w ]*: ")


def read_text(content: pa.Buffer) -> pd.DataFrame:
    if not (encoding := encoding_of(content)).startswith("utf-8"):
        content = pa.py_buffer(str(content, encoding).encode())
    head = "".join(islice(_lines(content), FIRST_ROWS))
    separator = _separator(head)
    first_rows = list(islice(_rows(content, separator), FIRST_ROWS))
    heading = first_rows[: find_header(first_rows) + 1]
    width = max(map(len, first_rows[len(heading) - 1 :]))
    quoted = set(re.findall(r'"([^"]*)"', head))
    types, mark = _types(first_rows[len(heading) :], width, quoted, separator)

    block = np.clip(len(head), 2**20, 2**28)  # which must hold a row, however wide
    rows = ReadOptions(column_names=types, skip_rows_after_names=len(heading), block_size=block)
    cells = ParseOptions(delimiter=separator, ignore_empty_lines=False)
    cells.newlines_in_values = any(b'"' in each for each in blocks(content))  # which is slower
    values = ConvertOptions(column_types=types, null_values=MISSING, decimal_point=mark or ".")
    values.check_utf8 = False  # until the numbers are out of the way
    columns, lengths = [], np.empty(0, int)
    if separator != " " and not re.search(f'[{separator}] +"', head):  # Arrow skips no spaces
        with suppress(pa.ArrowInvalid, DataError):
            evened, lengths = _with_even_end(content, separator, width)
            columns = _columns(evened, rows, cells, values)
    # Arrow stops at a row of another length, and lets a stray quotation mark swallow lines.
    if columns and not any(map(_spans_lines, columns)):
        last = lengths[max(len(lengths) - len(columns[0]), 0) :]
        lengths = np.full(len(columns[0]), width, np.min_scalar_type(last.max(initial=width)))
        lengths[len(lengths) - len(last) :] = last
    else:
        evened, lengths = _evened(content, separator, width)
        columns, lengths = _columns(evened, rows, cells, values), lengths[len(heading) :]
    # R quotes all text, the header included, and leaves only a missing value bare.
    by_r = head.startswith('"') and not re.search(b'"NA"', content)
    return table_from_cells(heading, columns, lengths, Conventions(separator, quoted, by_r, mark))


def _lines(content: pa.Buffer) -> Iterator[str]:
    return io.TextIOWrapper(pa.BufferReader(content), "utf-8-sig", newline="")


def _separator(head: str) -> str:
    """The character that most often splits a line and the next into as many cells."""
    lines = (_QUOTED.sub("0", head) if '"' in head else head).splitlines()[:100]
    lines = [line.strip(" ") for line in lines if not _REMARK.match(line)]

    def agreement(separator: str) -> int:
        rows = [
            re.split(" +", line) if separator == " " else line.split(separator) for line in lines
        ]
        alike = [row for above, row in pairwise(rows) if len(row) == len(above) > 1]
        if separator == " ":  # which also splits a name such as New York
            return sum(any(map(NUMBER.fullmatch, row)) for row in alike)
        return len(alike)

    best = max("\t;|, ", key=agreement)  # a tie goes to the one that is rarer within cells
    return best if agreement(best) else max(",\t;|", key="".join(lines[:1]).count)


def _rows(content: pa.Buffer, separator: str) -> Iterator[list[str]]:
    lines = _lines(content)
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        yield from rows
    except csv.Error as error:
        raise DataError(
            f"a quotation mark is stray or never closed, at or above line {rows.line_num} "
            f'({error}). Close it, or write a mark inside quoted text as "".'
        ) from error


def _types(
    rows: list[list[str]], width: int, quoted: set[str], separator: str
) -> tuple[dict[str, pa.DataType], str | None]:
    """Floats for the fractions in which no cell is in doubt, and their mark. The rest is text."""
    columns = zip_longest(*rows, [""] * width, fillvalue="")
    distinct = {str(j): set(cells) - set(MISSING) for j, cells in enumerate(columns)}
    types = dict.fromkeys(distinct, pa.string())
    for j, cells in distinct.items():
        if len(cells) < len(rows) / 2 and not "".join(cells).isdecimal():
            types[j] = pa.dictionary(pa.int32(), pa.string())
    bare = {j: ";".join(cells) + ";" for j, cells in distinct.items() if not cells & quoted}
    bare = {j: cells for j, cells in bare.items() if not re.fullmatch(f"({NUMBERED};)+", cells)}
    for mark in "." if separator == "," else ".,":
        if found := [j for j in bare if mark in bare[j] and _are_fractions(bare[j], mark)]:
            return types | dict.fromkeys(found, pa.float64()), mark
    return types, None


def _are_fractions(cells: str, mark: str) -> bool:
    plain = rf"(-?(0|[1-9]\d{{0,14}})([{mark}]\d+)?([eE][-+]?\d+)?;)+"
    not_thousands = rf"[{mark}](\d\d?;|\d{{4}})|\b0[{mark}]"
    return bool(re.search(not_thousands, cells) and re.fullmatch(plain, cells))


def _columns(
    content: pa.Buffer, rows: ReadOptions, cells: ParseOptions, values: ConvertOptions
) -> list[Cells]:
    try:
        table = read_csv(content, rows, cells, values)
    except pa.ArrowInvalid:  # a later cell among the fractions may be no plain number
        as_text = ConvertOptions(column_types=dict.fromkeys(rows.column_names, pa.string()))
        table = read_csv(content, rows, cells, as_text)
    return in_threads(tidied, table.columns)


def _spans_lines(cells: Cells) -> bool:
    return is_text(cells) and pc.any(pc.match_substring_regex(cells.dictionary, "[\r\n]")).as_py()


def _with_even_end(content: pa.Buffer, separator: str, width: int) -> tuple[pa.Buffer, np.ndarray]:
    """`_evened` for the last lines alone, where a long file has its notes."""
    lines = bytes(content[max(len(content) - _END, 0) :]).partition(b"\n")[2]
    if lines.count(b'"') % 2:  # they start inside a cell
        return content, np.empty(0, int)
    end, lengths = _evened(pa.py_buffer(lines), separator, width)
    if (lengths != width).any():
        content = pa.py_buffer(b"".join([content[: len(content) - len(lines)], end]))
    return content, lengths


def _evened(content: pa.Buffer, separator: str, width: int) -> tuple[pa.Buffer, np.ndarray]:
    """The file with `width` cells in every row, and the number that each row had."""
    text, lengths = io.StringIO(), []
    writer = csv.writer(text, delimiter=separator)
    for row in _rows(content, separator):
        lengths.append(len(row))
        writer.writerow(row if len(row) == width else (row + [""] * width)[:width])
    return pa.py_buffer(text.getvalue().encode()), np.array(lengths, int)
