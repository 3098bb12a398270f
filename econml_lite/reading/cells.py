"""Find the table in the cells of a text file or a spreadsheet: its header and its rows of data."""

import re
from collections.abc import Mapping, Sequence
from itertools import compress, zip_longest
from statistics import multimode

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import DataError, listing, suggestion
from .column_types import MISSING, OWN_READER, Cells, Conventions, is_text, tidied, typed_columns
from .summary_rows import ends_with_its_sums, refuse_summaries

FIRST_ROWS = 1000  # from which the layout is judged
NUMBER = re.compile(r"[-+−$€£]*[.,]?\d[\d.,\s]*([eE][-+]?\d+)?%?")
_NOTE = re.compile(r"#|```|.*[^\W\d_].*[\s:]")
_SOURCE = re.compile(r"(?i)(data )?(sources?|notes?|quelle) ?:")
_DASHES = re.compile(r"[-\u2013\u2014=]+")
_CODES_ROW = re.compile(r"(?i)transform:?|factors")  # as in the FRED-MD and FRED-QD databases
_NO_VALUE = {*MISSING, "None", "-", "--", "\u2013", "\u2014", "n.a.", "?"}


def choose_sheet(names: Sequence[str], sheet: str | None, noun: str) -> str:
    if not names:
        raise DataError(f"it holds no {noun}.")
    if sheet is None and len(names) > 1:
        raise DataError(
            f"it holds several {noun}s ({listing(names, 20)}). "
            f"Choose one, as in load_data(path, sheet={names[-1]!r})."
        )
    if sheet is not None and sheet not in names:
        raise DataError(f"it has no {noun} named {sheet!r}. {suggestion(sheet, names)}")
    return sheet or names[0]


def find_header(rows: Sequence[Sequence[str]]) -> int:
    """The position of the first row that is nearly full and is no comment."""
    filled = {at: row for at, row in enumerate(rows) if "".join(row).strip()}
    if len(filled) < 2:
        raise DataError("it needs a row of column names and, below it, rows of data.")
    usual = max(multimode(map(len, filled.values())))
    columns = zip_longest(*filled.values(), fillvalue="")
    margin = next(j for j, cells in enumerate(columns) if "".join(cells).strip())
    widths = {
        at: 1 + _count_filled(row[margin + 1 :])  # the first column's name is often blank
        for at, row in filled.items()
        if not row[0].startswith("#") or len(row) == usual
    }
    full = max(widths.values())
    return next(at for at, width in widths.items() if width > 2 / 3 * full)


def _count_filled(row: Sequence[str]) -> int:
    return len(list(filter(str.strip, row)))


def table_from_cells(
    heading: Sequence[Sequence[str]],
    columns: Sequence[Cells],
    lengths: np.ndarray,
    conventions: Conventions,
) -> pd.DataFrame:
    """The table, without the blank rows, repeated headers and notes in it.

    `heading` has the rows down to the header. `columns` hold what lies below, once `tidied`,
    and `lengths` the number of cells that each of those rows had.
    """
    header = [cell.strip() for cell in heading[-1]]
    filled = _filled(columns)
    # R's write.table gives its row names no heading, not even an empty one.
    by_r = conventions.na_is_missing or (conventions.separator != "," and len(header) > 1)
    if by_r and all(header) and ((lengths == 0) | (lengths == len(header) + 1)).all():
        header = ["", *header] if filled[-1].any() else header
    header += [""] * (len(columns) - len(header))
    rows = _rows_of_data(header, columns, filled, lengths)
    if (longest := lengths.max(initial=0)) > len(columns):
        raise DataError(
            f"row {lengths.argmax() + len(heading) + 1} has {longest} cells, which is too many. "
            "Put quotes around any value that holds the separator."
        )
    if not len(rows):
        raise DataError(f"it has no data below the column names in row {len(heading)}.")
    row_numbers = rows + (len(heading) + 1)
    body: dict[str, Cells] = {}
    for j, name in enumerate(header):
        if not name and not filled[j, rows].any():
            continue
        cells = _at_rows(columns[j], rows)
        if not name and body:
            at = filled[j, rows].argmax()
            cell = str(cells[at]).removesuffix(".0")
            raise DataError(
                f"row {row_numbers[at]} has {cell!r} in column {j + 1}, which has no name in "
                f"row {len(heading)}. Name every column, and put quotes around any value that "
                "holds the separator."
            )
        if name in body:
            raise DataError(f"row {len(heading)} names two columns {name!r}. Rename one.")
        body[name], width = cells, j + 1
    _check_header(list(body), heading)
    if lengths.min() < width and len(short := np.flatnonzero(lengths[rows] < width)):
        raise DataError(
            f"row {row_numbers[short[0]]} has {lengths[rows[short[0]]]} of the {width} cells, so "
            "it is unclear which are missing. Write NA for each missing value, or delete the row."
        )
    _refuse_units(body, row_numbers[0])
    table = typed_columns(body, row_numbers, conventions)
    if ends_with_its_sums(table):  # without which a column may be of another type
        body = {name: _at_rows(cells, pd.RangeIndex(len(rows) - 1)) for name, cells in body.items()}
        table = typed_columns(body, row_numbers, conventions)
    refuse_summaries(table, row_numbers)
    if table.columns[0] != "":
        return table
    # R and pandas write their row numbers under a blank name. They are not a variable.
    is_counter = any(np.array_equal(table[""], np.arange(len(table)) + k) for k in (0, 1))
    return table.drop(columns="") if is_counter else table.rename(columns={"": "rownames"})


def _filled(columns: Sequence[Cells]) -> np.ndarray:
    """Columns x rows."""
    filled = np.ones((len(columns), len(columns[0])), bool)
    for j, cells in enumerate(columns):
        if is_text(cells) and (blank := cells.dictionary.index("").as_py()) >= 0:
            filled[j] = cells.indices.to_numpy() != blank
        elif cells.null_count:
            filled[j] = cells.is_valid()
    return filled


def _at_rows(cells: Cells, rows: pd.Index) -> Cells:
    """The words of the other rows must leave the dictionary too."""
    if len(rows) == len(cells):
        return cells
    if not is_text(cells):
        return cells.take(rows.to_numpy())
    return tidied(pa.chunked_array([cells.take(rows.to_numpy()).dictionary_decode()]))


def _rows_of_data(
    header: list[str], columns: Sequence[Cells], filled: np.ndarray, lengths: np.ndarray
) -> pd.Index:
    is_data = np.asarray(filled.any(axis=0))
    named = [(cells, name) for cells, name in zip(columns, header, strict=True) if name]
    if all(is_text(cells) or name.isdecimal() for cells, name in named):  # else it never recurs
        same = [pc.equal(cells.cast("string"), name).fill_null(False) for cells, name in named]
        is_data &= ~np.all(same, axis=0)
    rows = pd.RangeIndex(len(is_data)) if is_data.all() else pd.Index(np.flatnonzero(is_data))
    first = int(filled.any(axis=1).argmax())
    if len(rows) and len(columns) > 1:
        top = "".join(
            str(cells[rows[0]].as_py()) for cells in compress(columns, filled[:, rows[0]])
        )
        rows = rows[1:] if _DASHES.fullmatch(top) else rows  # a line under the header
    while len(rows) and _count_filled(header) > 1:
        last = rows[-1]
        start, n_filled = str(columns[first][last]), filled[:, last].sum()
        is_comment = start.startswith("#") and lengths[last] != lengths[rows[0]]
        # A note may spill over several cells, as it does at each comma in a CSV file.
        stands_apart = n_filled < _count_filled(header) or not filled[:, last - 1].any()
        is_source = stands_apart and _SOURCE.match(start)
        if not (is_comment or is_source or (n_filled == 1 and _NOTE.match(start))):
            break
        rows = rows[:-1]
    return rows


def _check_header(names: list[str], heading: Sequence[Sequence[str]]) -> None:
    numeric = [name for name in names if NUMBER.fullmatch(name)]
    years = [name for name in numeric if re.fullmatch(r"(19|20)\d\d", name)]
    below_a_table_row = len(heading) > 1 and _count_filled(heading[-2]) > 1
    if len(numeric) == _count_filled(names) or (numeric and below_a_table_row and len(years) < 2):
        raise DataError(
            f"row {len(heading)} holds numbers where the column names should be. "
            "Put one row that names every column directly above the data."
        )


def _refuse_units(body: Mapping[str, Cells], row_number: int) -> None:
    """A first row that has words above the numbers, and no number itself, describes the columns."""
    tops = [[str(cell) for cell in cells[:20].to_pylist()] for cells in body.values()]
    first = [top[0] for top in tops]
    above_numbers = {top[0] for top in tops if top[1:] and all(map(NUMBER.fullmatch, top[1:]))}
    holds_units = above_numbers - _NO_VALUE and not any(map(NUMBER.fullmatch, first))
    if holds_units or _CODES_ROW.fullmatch(first[0]):
        raise DataError(
            f"row {row_number} ({listing(first, 4)}) looks like units, codes or a second header. "
            f"Delete the row {OWN_READER}"
        )
