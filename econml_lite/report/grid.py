"""A grid of text, written for a terminal, Jupyter, LaTeX, Word, Markdown or a spreadsheet."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from ..errors import FormulaError
from ..numerics.progress import with_clocks
from . import escape
from .formats import plain, sheets, tex, web
from .layout import Layout, Row, Section
from .numbers import column_decimals, row_cells


@with_clocks
class Grid:
    """A table, which prints in a terminal and in Jupyter, and can be saved for a paper."""

    def __init__(
        self,
        header: Sequence[Row],
        sections: Sequence[Section | Sequence[Row]],
        notes: Sequence[str] = (),
        align: str = "right",
        *,
        title: str = "",
        spanners: Sequence[Row] = (),
        warnings: Sequence[str] = (),
    ):
        given = [each if isinstance(each, Section) else Section(each) for each in sections]
        filled = [section for section in given if section.rows or section.heading]
        layout = Layout(title, spanners, header, filled, notes, warnings, align)
        self._layout = layout.mapped(escape.one_line)

    @classmethod
    def of(cls, frame: pd.DataFrame, digits: int | None = None, corner: str = "") -> "Grid":
        places = column_decimals(frame, digits)
        rows = [[str(name), *row_cells(row, places, digits)] for name, *row in frame.itertuples()]
        return cls([[corner, *map(str, frame.columns)]], [rows])

    def to_text(self) -> str:
        """The table as it prints in a terminal."""
        return plain.terminal(self._layout)

    def to_markdown(self) -> str:
        """A pipe table, followed by the notes."""
        return plain.markdown(self._layout)

    def to_latex(self, caption: str | None = None, label: str | None = None) -> str:
        """A tabular, which needs the booktabs package.

        Parameters
        ----------
        caption
            With one, the tabular floats as a table. By default, the table's title.
        label
            The name by which the paper refers to a captioned table, such as "tab:gap".
        """
        return tex.latex(self._layout, caption, label)

    def to_html(self) -> str:
        """The table as Jupyter shows it."""
        return web.html(self._layout)

    def to_frame(self) -> pd.DataFrame:
        """The cells as printed. Spanning headers are rows, after the estimates."""
        layout = self._layout
        rows: list[Row] = []
        spanners = list(layout.spanners)
        for section in layout.sections:
            if section.counts and section is layout.sections[-1]:
                rows, spanners = rows + spanners, []
            if section.heading:
                rows.append([section.heading] + [""] * (layout.n_columns - 1))
            rows += section.rows
        rows += spanners
        titles = [" ".join(filter(None, words)) for words in zip(*layout.header, strict=True)]
        return pd.DataFrame([row[1:] for row in rows], [row[0] for row in rows], titles[1:])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table to a file.

        Parameters
        ----------
        path
            Its ending chooses the format: .tex, .docx, .md, .html, .txt, .csv or .xlsx.
        """
        path = Path(path).expanduser()
        texts: dict[str, Callable[[], str]] = {
            ".tex": self.to_latex,
            ".md": self.to_markdown,
            ".html": lambda: f'<!DOCTYPE html>\n<meta charset="utf-8">\n{self.to_html()}',
            ".txt": self.to_text,
        }
        if (suffix := check_ending(path)) in texts:
            path.write_text(texts[suffix]() + "\n", encoding="utf-8")
        elif suffix == ".csv":
            sheets.save_csv(self._layout, path)
        elif suffix == ".xlsx":
            sheets.save_workbook(self._layout, path)
        else:
            from .formats import word

            word.save(self._layout, path)

    def __repr__(self) -> str:
        return self.to_text()

    def __contains__(self, text: str) -> bool:
        return escape.terminal(text) in self.to_text()

    def _repr_html_(self) -> str:
        return self.to_html()


ENDINGS = (".tex", ".docx", ".md", ".html", ".txt", ".csv", ".xlsx")


def check_ending(path: Path) -> str:
    if path.suffix.lower() not in ENDINGS:
        raise FormulaError(
            f"Cannot save as {path.name!r}. End the name in one of {', '.join(ENDINGS)}."
        )
    return path.suffix.lower()
