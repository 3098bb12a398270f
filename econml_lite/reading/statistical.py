"""The files of Stata, SPSS and SAS."""

import io
import re
from typing import Any

import pandas as pd
from pandas.api.types import infer_dtype

from ..numerics.progress import Task, progress
from .labels import with_labels


class _Counted(io.BytesIO):
    """pyreadstat holds the interpreter, so progress can be drawn only when it asks for bytes."""

    def __init__(self, content: bytes, task: Task):
        super().__init__(content)
        self.task = task

    def readinto(self, buffer: Any) -> int:
        self.task.done = self.tell()
        return super().readinto(buffer)


def read_statistical(content: bytes, suffix: str) -> pd.DataFrame:
    """Declared missing values are missing. Years, quarters and months stay Stata's numbers."""
    import pyreadstat

    readers: dict[str, Any] = {
        ".dta": pyreadstat.read_dta,
        ".sav": pyreadstat.read_sav,
        ".zsav": pyreadstat.read_sav,
        ".por": pyreadstat.read_por,
        ".sas7bdat": pyreadstat.read_sas7bdat,
        ".xpt": pyreadstat.read_xport,
    }
    with progress("Reading", len(content)) as task:
        file = io.BufferedReader(_Counted(content, task), 2**18)
        frame, about = readers[suffix](file, dates_as_pandas_datetime=True)
    formats = about.original_variable_types
    columns = {name: _column(values, formats[name] or "") for name, values in frame.items()}
    return with_labels(
        pd.DataFrame(columns), about.column_names_to_labels, about.variable_value_labels
    )


def _column(values: pd.Series, display_format: str) -> pd.Series:
    kind = infer_dtype(values, skipna=True)
    if kind == "string":
        return values.mask(values == "")
    if kind in ("integer", "floating", "mixed-integer-float", "empty"):
        values = pd.to_numeric(values)
        # pyreadstat knows only the commonest of Stata's ways to display a date.
        if clock := re.match(r"%-?(t?d|t[cC])", display_format):
            unit = "D" if clock[1].endswith("d") else "ms"
            return pd.to_datetime(values, unit=unit, origin="1960-01-01")
    return values
