"""Frames that print like the package's other tables."""

from collections.abc import Mapping, Sequence

import pandas as pd

from .grid import Grid
from .labels import Labels, checked_labels, labelled, within
from .layout import Row, Section
from .numbers import column_decimals, row_cells

COUNTS, N, SD, ERROR = "Observations", "N", "SD", "Std. error"
_BENEATH = {SD: "standard deviations", ERROR: "the standard errors of differences"}


class ReportFrame(pd.DataFrame):
    """A DataFrame that prints rounded, with its notes. Any operation on it gives a plain one."""

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        notes: Sequence[str],
        variable_labels: Mapping[str, str] | None = None,
    ) -> "ReportFrame":
        report = cls(frame)
        report.attrs["notes"] = list(notes)
        if variable_labels:
            report.attrs["labels"] = dict(variable_labels)
        return report

    def table(
        self,
        digits: int | None = None,
        labels: Labels = None,
        *,
        title: str = "",
        notes: str | Sequence[str] = (),
    ) -> Grid:
        """The same, as a table with `to_latex()`, `save()` and the rest.

        Parameters
        ----------
        digits
            Decimals. The default is three, adapted for very small and large values.
        labels
            What to print for a row or a column, by its name. "data" takes the variable labels
            that came with the data.
        title
            Of the table. In LaTeX it is the caption.
        notes
            A note of your own, or several.
        """
        names = checked_labels(labels, self.attrs.get("labels"))
        kinds = list(self.columns.get_level_values(-1))
        header = [["", *(within(str(name), names) for name in level)] for level in _levels(self)]
        said = [*self.attrs.get("notes", ()), *([notes] if isinstance(notes, str) else notes)]
        # A mean with its standard deviation, or an estimate with its error, shares a column.
        is_paired = len(header) == 2 and set(kinds[1::2]) <= set(_BENEATH) and not len(kinds) % 2
        is_paired = is_paired and kinds[0] == "Mean" and header[0][1::2] == header[0][2::2]
        if is_paired:
            header = [["", *header[0][1::2]]]
            beneath = [text for kind, text in _BENEATH.items() if kind in kinds]
            said.insert(0, f"Means, with {' and '.join(beneath)} in parentheses.")
        sections = self._sections(digits, names, is_paired)
        align = "center" if is_paired else "right"
        return Grid(header[-1:], sections, said, align, title=str(title), spanners=header[:-1])

    def _sections(
        self, digits: int | None, labels: Mapping[str, str], is_paired: bool
    ) -> list[Section]:
        kinds = self.columns.get_level_values(-1)
        are_counts = kinds == N
        errors = [at for at, kind in enumerate(kinds) if str(kind).startswith(ERROR)]
        measured = pd.DataFrame(self).drop(index=[n for n in self.index if n == COUNTS])
        places = iter(column_decimals(measured.loc[:, ~are_counts], digits))
        decimals = [0 if is_count else next(places) for is_count in are_counts]
        sections: dict[object, list[Row]] = {}
        for name, values in zip(self.index, self.to_numpy(object).tolist(), strict=True):
            *group, title = name if isinstance(name, tuple) else (name,)
            # An error that rounds to zero would claim too much.
            fine = any(0 < values[at] < 0.001 for at in errors)
            cells = row_cells(
                values, [0] * len(values) if title == COUNTS else decimals, digits, fine
            )
            rows = sections.setdefault(title == COUNTS or tuple(group), [])
            if group and not rows:
                rows.append([str(group[0])] + [""] * len(values))
            label = "· " * len(group) + labelled(str(title), labels)
            rows.append([label, *(cells[::2] if is_paired else cells)])
            if is_paired and title != COUNTS:
                rows.append(["", *(f"({text})" if text else "" for text in cells[1::2])])
        return [Section(rows, counts=key is True) for key, rows in sections.items()]

    def __repr__(self) -> str:
        return self.table().to_text()

    def _repr_html_(self) -> str:
        return self.table().to_html()


def _levels(frame: pd.DataFrame) -> list[pd.Index]:
    return [frame.columns.get_level_values(at) for at in range(frame.columns.nlevels)]
