"""The files of Stata, SPSS and SAS."""

import io
import re
from typing import Any

import pandas as pd
from pandas.api.types import infer_dtype

from .encoding import encoding_of
from .labels import with_labels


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
    options: dict[str, Any] = {"dates_as_pandas_datetime": True}
    if suffix == ".dta" and not re.match(b"<stata_dta><header><release>1(1[89]|2)", content):
        options["encoding"] = _encoding_before_stata_14(content)
    frame, about = readers[suffix](io.BytesIO(content), **options)
    formats = about.original_variable_types
    columns = {name: _column(values, formats[name] or "") for name, values in frame.items()}
    return with_labels(
        pd.DataFrame(columns), about.column_names_to_labels, about.variable_value_labels
    )


def _encoding_before_stata_14(content: bytes) -> str:
    """Such a file does not say. Read as Latin-1, its text gives back its bytes."""
    import pyreadstat

    frame, about = pyreadstat.read_dta(io.BytesIO(content), encoding="latin1", row_limit=10_000)
    groups = [about.column_labels, *(labels.values() for labels in about.value_labels.values())]
    groups += [values.unique() for _, values in frame.select_dtypes(exclude="number").items()]
    text = "\n".join(word for group in groups for word in group if isinstance(word, str))
    return "cp1252" if text.isascii() else encoding_of(text.encode("latin-1"))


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
