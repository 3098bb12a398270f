"""Value labels and variable labels, as Stata, SPSS and R's haven keep them."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

# Keys of a frame's `attrs`, which pandas also saves in Parquet files.
VARIABLE_LABELS = "variable_labels"  # column -> description
VALUE_LABELS = "value_labels"  # column -> label -> code


class Label(str):
    """A category's name that knows its code, and so keeps it through filters, joins and renaming.

    The code is NaN where it has been lost.
    """

    code: float

    def __new__(cls, text: str, code: float = np.nan) -> "Label":
        label = super().__new__(cls, text)
        label.code = code
        return label


def attrs_in(schema: Any) -> dict[str, Any]:
    """The `attrs` that pandas left in an Arrow schema."""
    saved = (getattr(schema, "metadata", None) or {}).get(b"PANDAS_ATTRS")
    if saved:
        return json.loads(saved)
    return (getattr(schema, "pandas_metadata", None) or {}).get("attributes", {})


def carrying(table: Any, attrs: Mapping[str, Any]) -> Any:
    """An Arrow table that remembers labels, which its columns alone cannot."""
    return table.replace_schema_metadata({"PANDAS_ATTRS": json.dumps(attrs)})


def codes_in(dtypes: pd.Series) -> dict[str, dict[str, float]]:
    """The value labels of the categories that know their codes."""
    codes = {}
    for name, dtype in dtypes.items():
        levels = getattr(dtype, "categories", ())
        if len(levels) and all(isinstance(level, Label) for level in levels):
            codes[name] = {str(level): level.code for level in levels}
    return codes


def restore_codes(frame: pd.DataFrame) -> pd.DataFrame:
    """Move the codes in `attrs`, which a join would drop, back into the categories."""
    for name, codes in frame.attrs.get(VALUE_LABELS, {}).items():
        levels = getattr(frame.dtypes.get(name), "categories", ())
        if len(levels) and set(levels) <= set(codes):
            labels = pd.Index([Label(text, codes[text]) for text in levels], dtype=object)
            frame[name] = frame[name].cat.rename_categories(labels)
    return frame


def with_labels(
    frame: pd.DataFrame,
    variables: Mapping[str, str | None],
    values: Mapping[str, Mapping[float | str, str]],
) -> pd.DataFrame:
    """Make each fully labelled column a category. One label, such as "90+", leaves age a number."""
    codes_by_column = {}
    for name, labels in values.items():
        if frame[name].dtype.kind not in "iuf":
            continue
        numbered = {float(code): text for code, text in labels.items() if not isinstance(code, str)}
        if len(set(numbered.values())) < len(numbered):
            texts = list(numbered.values())
            repeated = {code: text for code, text in numbered.items() if texts.count(text) > 1}
            numbered |= {code: f"{text} ({code:g})" for code, text in repeated.items()}
        codes_by_column[name] = {text: code for code, text in numbered.items()}
        positions, used = pd.factorize(frame[name], sort=True)
        if len(used) and all(numbered.get(code, f"{code:g}") != f"{code:g}" for code in used):
            levels = pd.Index([Label(numbered[code], float(code)) for code in used], dtype=object)
            frame[name] = pd.Categorical.from_codes(positions, levels)
    described = {name: text for name, text in variables.items() if text}
    found = {VARIABLE_LABELS: described, VALUE_LABELS: codes_by_column}
    frame.attrs = {key: labels for key, labels in found.items() if labels}
    return frame
