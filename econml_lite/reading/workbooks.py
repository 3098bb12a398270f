"""A sheet of an Excel or OpenDocument workbook as a grid of cells."""

import io
import re
import zipfile
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ..errors import DataError
from .cells import FIRST_ROWS, choose_sheet, find_header, table_from_cells
from .column_types import Conventions, tidied


def read_workbook(content: bytes, sheet: str | None) -> pd.DataFrame:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    if sheet is None:
        names = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
    else:
        names = [choose_sheet([each.name for each in sheets], sheet, "sheet")]
    is_open_document = b"opendocument" in content[:100]  # whose merged cells cannot be read
    grids = {
        name: _cells(book.get_sheet_by_name(name, load_merged_cells=not is_open_document))
        for name in names
    }
    tables = [name for name, grid in grids.items() if ((grid != "").sum(axis=1) > 1).sum() > 1]
    name = choose_sheet(tables or names[:1], sheet, "sheet")
    _refuse_uncomputed(content, book.sheet_names.index(name) + 1)
    cells = grids[name]
    text_cells = {cell.strip() for cell in cells.ravel() if isinstance(cell, str)}
    texts = np.frompyfunc(_text, 1, 1)(cells)
    top = find_header(texts[:FIRST_ROWS].tolist())
    heading, body = texts[: top + 1].tolist(), texts[top + 1 :]
    columns = [tidied(pa.chunked_array([column], pa.string())) for column in body.T]
    lengths = np.full(len(body), len(columns))
    return table_from_cells(heading, columns, lengths, Conventions(None, text_cells))


def _cells(sheet: Any) -> np.ndarray:
    """A cell that is merged down a column belongs to each of its rows."""
    cells = np.array(sheet.to_python(skip_empty_area=False) or [[""]], dtype=object)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        if left == right and top < len(cells) and left < cells.shape[1]:
            cells[top : bottom + 1, left] = cells[top, left]
    return cells


def _text(cell: object) -> str:
    is_exact = isinstance(cell, float) and abs(cell) < 2**53
    return str(cell).removesuffix(".0") if is_exact else str(cell)


def _refuse_uncomputed(content: bytes, number: int) -> None:
    """Programs other than spreadsheets save a formula with no value, or with 0 in its place."""
    if not content.startswith(b"PK"):
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        part = f"xl/worksheets/sheet{number}.xml"
        if part not in archive.namelist():
            return
        never_opened = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
        stand_in = "0?" if never_opened else ""
        formula = r'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*(/>|>[^<]*</f>)'
        no_value = rf"(<v ?/>|<v>{stand_in}</v>)?</c>"
        found = re.search((formula + no_value).encode(), archive.read(part))
    if found:
        raise DataError(
            f"cell {found[1].decode()} holds a formula that was never computed. "
            "Open the workbook in a spreadsheet program and save it."
        )
