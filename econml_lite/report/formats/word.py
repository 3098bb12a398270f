"""Tables for Word, ruled as a journal rules them."""

import re
from pathlib import Path
from typing import Any

from ...errors import needs_extra
from ..layout import Layout

with needs_extra("word", "python-docx", "Saving a table for Word"):
    from docx import Document
    from docx.enum.section import WD_ORIENT
    from docx.enum.table import WD_CELL_VERTICAL_ALIGNMENT, WD_TABLE_ALIGNMENT
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn
    from docx.shared import Inches, Pt

_POINTS, _LEAST_POINTS = 10, 7
_PAGE_EMS = 46  # of a portrait page; in a wider table, words wrap
_PAGE_LINES = 44
_GAP = 1.6  # between columns, in ems
_ALIGN = {
    "left": WD_ALIGN_PARAGRAPH.LEFT,
    "center": WD_ALIGN_PARAGRAPH.CENTER,
    "right": WD_ALIGN_PARAGRAPH.RIGHT,
}
_FIGURE_EMS = {".": 0.25, ",": 0.25, "(": 0.333, ")": 0.333, "-": 0.564, "<": 0.564}  # in Times
_MINUS = re.compile(r"(?<![^\s(\[])-(?=[\d∞])")
_THIN, _HEAVY = 4, 10  # eighths of a point


def save(layout: Layout, path: Path) -> None:
    room = _PAGE_EMS - _GAP * layout.n_columns
    widths = [width + _GAP for width in layout.column_ems(room)]
    document = Document()
    points, spare = _fit_page(document, sum(widths), layout.n_lines)
    if layout.title:
        title = _paragraph(document, layout.title, points + 1, spare)
        title.runs[0].bold = title.paragraph_format.keep_with_next = True
        title.paragraph_format.space_after = Pt(6)
    table = document.add_table(0, layout.n_columns)
    table.alignment, table.autofit = WD_TABLE_ALIGNMENT.CENTER, False
    for column, width in zip(table.columns, widths, strict=True):
        column.width = Pt(width * points)
    _fill(table, layout, points)
    _rule(document.element.body.find(qn("w:tbl")), layout)
    for note in (*layout.notes, *layout.warnings):
        _paragraph(document, note, points - 1, spare).paragraph_format.space_before = Pt(3)
    document.core_properties.author = document.core_properties.comments = ""
    document.save(str(path))


def _fit_page(document: Any, ems: float, lines: int) -> tuple[float, float]:
    """The size of type at which the table fits, and the points to spare on each side of it."""
    page = document.sections[0]
    page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = Inches(1)
    if Pt(ems * (_POINTS - 1)) > page.page_width - Inches(2):
        page.orientation = WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width
    room = (page.page_width - Inches(2)) / Pt(1)
    points = min(_POINTS, max(_LEAST_POINTS, int(room / ems)))
    if lines > _PAGE_LINES:
        points = min(points, _POINTS - 1)
    style = document.styles["Normal"]
    style.font.name, style.font.size = "Times New Roman", Pt(points)
    style.paragraph_format.space_before = style.paragraph_format.space_after = Pt(1)
    style.paragraph_format.line_spacing = 1
    return points, max(room - ems * points, 0) / 2


def _paragraph(document: Any, text: str, points: float, indent: float) -> Any:
    paragraph = document.add_paragraph()
    paragraph.add_run(text).font.size = Pt(points)
    paragraph.paragraph_format.left_indent = paragraph.paragraph_format.right_indent = Pt(indent)
    return paragraph


def _write(cell: Any, text: str, align: str) -> Any:
    cell.vertical_alignment = WD_CELL_VERTICAL_ALIGNMENT.BOTTOM
    paragraph = cell.paragraphs[0]
    paragraph.alignment = _ALIGN[align]
    paragraph.add_run(text)
    return paragraph


def _fill(table: Any, layout: Layout, points: float) -> None:
    for name, spans in layout.spans():
        cells = table.add_row().cells
        _write(cells[0], name, "left")
        for text, start, stop in spans:
            _write(cells[start].merge(cells[stop - 1]), text, "center")
    for row in layout.header:
        for at, (cell, text) in enumerate(zip(table.add_row().cells, row, strict=True)):
            _write(cell, text, layout.align if at else "left")
    for section, padding in zip(layout.sections, layout.padding(_figure_ems), strict=True):
        if section.heading:
            cells = table.add_row().cells
            heading = _write(cells[0].merge(cells[-1]), section.heading, "left")
            heading.runs[0].italic = heading.paragraph_format.keep_with_next = True
        for row, pads in zip(section.rows, padding, strict=True):
            first, *cells = table.add_row().cells
            _write(first, row[0], "left")
            for cell, text, (left, right) in zip(cells, row[1:], pads[1:], strict=True):
                signed = _MINUS.sub("−", text)
                indents = _write(cell, signed, layout.align).paragraph_format
                shift = points * (right - left if layout.align == "center" else right)
                indents.left_indent, indents.right_indent = Pt(max(-shift, 0)), Pt(max(shift, 0))


def _figure_ems(text: str) -> float:
    return sum(_FIGURE_EMS.get(letter, 0.5) for letter in text)


def _rule(table: Any, layout: Layout) -> None:
    """python-docx has no borders, so they are written into the table's XML."""
    rows = table.findall(qn("w:tr"))
    at = len(layout.spanners) + len(layout.header)
    for row in rows[:at]:
        row.get_or_add_trPr().append(OxmlElement("w:tblHeader"))  # repeated on each page
    above = {0: _HEAVY}
    for section in layout.sections:
        if section.ruled:
            above.setdefault(at, _THIN)
        at += len(section.rows) + bool(section.heading)
    for at, row in enumerate(rows):
        for cell in row.findall(qn("w:tc")):
            if at in above:
                _border(cell, "top", above[at])
            if at == len(rows) - 1:
                _border(cell, "bottom", _HEAVY)
    for row, (_, spans) in zip(rows, layout.spans(), strict=False):
        for cell, span in zip(row.findall(qn("w:tc"))[1:], spans, strict=True):
            if span.text:  # under the paragraph, so that a gap parts it from its neighbours
                borders = OxmlElement("w:pBdr")
                borders.append(_line("bottom", _THIN))
                cell.find(qn("w:p")).find(qn("w:pPr")).insert(0, borders)


def _border(cell: Any, side: str, size: int) -> None:
    properties = cell.find(qn("w:tcPr"))
    borders = properties.find(qn("w:tcBorders"))
    if borders is None:
        borders = OxmlElement("w:tcBorders")
        properties.find(qn("w:vAlign")).addprevious(borders)  # Word insists on this order
    borders.append(_line(side, size))


def _line(side: str, size: int) -> Any:
    return OxmlElement(f"w:{side}", {qn("w:val"): "single", qn("w:sz"): str(size)})
