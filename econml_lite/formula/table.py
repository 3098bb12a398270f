"""The user's data, read one column at a time and by position."""

import os
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from ..datasets import load_data
from ..errors import DataError, FormulaError, suggestion
from ..numerics.partitioned import NEEDS_MEMORY
from .sources import DaskFrame, Parquet, open_source
from .values import Factor, Logical, Value


class Table:
    """A pandas or Polars frame, an Arrow table or a file, behind one way of reading columns."""

    def __init__(self, data: Any):
        source = open_source(data)
        if isinstance(source, DaskFrame):
            raise DataError(f"This model {NEEDS_MEMORY}")
        if source is not None:
            data = source
        elif isinstance(data, str | os.PathLike):
            data = load_data(data)
        elif isinstance(data, dict):
            data = pd.DataFrame(data)
        elif hasattr(data, "collect_schema") and hasattr(data, "collect"):
            data = data.collect()  # a Polars LazyFrame
        self.data: Any
        if isinstance(data, pd.DataFrame):
            self.data, labels = data.copy(deep=False), list(data.columns)
        elif isinstance(data, Parquet):
            self.data, labels = data, data.names
        elif hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):
            self.data, labels = data, data.schema.names
            labels = labels() if callable(labels) else labels
        else:
            raise DataError(
                "The data must be a pandas or Polars frame, an Arrow table or a path, "
                f"not a {type(data).__name__}."
            )
        self.n_rows = len(data)
        self.labels: dict[str, Any] = {}
        self.repeated = set()
        for label in labels:
            name = unicodedata.normalize("NFC", str(label))
            if name in self.labels:
                self.repeated.add(name)
            self.labels[name] = label
        self._columns: dict[str, Value] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.labels

    @property
    def names(self) -> list[str]:
        return list(self.labels)

    @property
    def index(self) -> pd.Index:
        is_pandas = isinstance(self.data, pd.DataFrame)
        return self.data.index if is_pandas else pd.RangeIndex(self.n_rows)

    def check_option(self, option: str, name: object) -> str:
        """The column that an option such as `cluster=` names."""
        if not isinstance(name, str):
            raise FormulaError(
                f"{option} must be the name of a column, not a {type(name).__name__}. "
                "Add the values to the data, and pass their name."
            )
        if name not in self:
            hint = suggestion(name, self.names)
            raise FormulaError(f"{option}={name!r} is not a column of the data. {hint}")
        return name

    def prefetch(self, names: list[str]) -> None:
        """A Parquet file gives up several columns faster together than one by one."""
        if isinstance(self.data, Parquet):
            self.data.load([self.labels[name] for name in names])

    def series(self, name: str) -> pd.Series:
        if name in self.repeated:
            raise DataError(f"The data have more than one column named {name!r}. Rename one.")
        column = self.data[self.labels[name]]
        return column if isinstance(column, pd.Series) else _from_arrow(column)

    def column(self, name: str) -> Value:
        """The column as a value. Whole numbers keep their type, so long identifiers survive."""
        if name not in self._columns:
            self._columns[name] = _convert(self.series(name), name)
        return self._columns[name]


def _from_arrow(column: Any) -> pd.Series:
    import pyarrow as pa

    # A Polars Categorical has no order of its own, so it counts as text; an Enum has one.
    unordered = type(getattr(column, "dtype", None)).__name__ == "Categorical"
    array = pa.chunked_array(column) if hasattr(column, "__arrow_c_stream__") else column
    if pa.types.is_string_view(array.type):
        array = array.cast(pa.large_string())
    if not pa.types.is_dictionary(array.type):
        return array.to_pandas(date_as_object=False)
    series = array.cast(pa.dictionary(pa.int32(), _plain(array.type), array.type.ordered))
    series = series.to_pandas()
    return (
        series.cat.reorder_categories(series.cat.categories.sort_values()) if unordered else series
    )


def _plain(dictionary: Any) -> Any:
    import pyarrow as pa

    is_view = pa.types.is_string_view(dictionary.value_type)
    return pa.large_string() if is_view else dictionary.value_type


def _convert(series: pd.Series, name: str) -> Value:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "iuf":
        values = series.to_numpy()
        if not dtype.isnative or dtype.kind == "f":
            return values.astype(float, copy=False)
        return values
    if isinstance(dtype, pd.CategoricalDtype):
        return Factor(series.array.codes, dtype.categories.tolist(), bool(dtype.ordered))
    if isinstance(dtype, pd.ArrowDtype):
        return _convert(_from_arrow(series.array.__arrow_array__()), name)
    if isinstance(dtype, pd.SparseDtype):
        return _convert(series.sparse.to_dense(), name)
    kind = types.infer_dtype(series, skipna=True)
    if kind == "boolean":
        return Logical(series.to_numpy(dtype=float, na_value=np.nan))
    if kind == "integer" and not types.is_object_dtype(dtype) and not series.hasnans:
        return series.to_numpy(dtype=dtype.numpy_dtype)
    if kind in ("integer", "floating", "mixed-integer-float", "decimal", "empty"):
        return series.to_numpy(dtype=float, na_value=np.nan)
    if kind in ("datetime64", "datetime", "date"):  # days since 1970, as in R
        series = pd.to_datetime(series, utc=True) - pd.Timestamp(0, tz="UTC")
    if kind in ("datetime64", "datetime", "date", "timedelta64", "timedelta"):
        return (pd.to_timedelta(series) / pd.Timedelta(days=1)).to_numpy(dtype=float)
    if kind == "complex":
        raise DataError(f"Column {name!r} holds complex numbers. Use their real part or modulus.")
    if kind in ("period", "interval"):
        return _convert(series.astype("category"), name)
    if kind != "string":
        series = series.map(str, na_action="ignore")
    codes, levels = pd.factorize(series)
    words = levels.tolist()
    order = sorted(range(len(words)), key=words.__getitem__)
    rank = np.full(len(words) + 1, -1, dtype=np.min_scalar_type(-len(words) - 1))
    rank[order] = np.arange(len(words))
    return Factor(rank[codes], [words[at] for at in order], text_column=name)
