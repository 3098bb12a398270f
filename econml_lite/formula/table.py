"""The user's data, read one column at a time and by position."""

import os
import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import DataError, FormulaError, listing, suggestion
from ..numerics.partitioned import NEEDS_MEMORY
from ..numerics.rows import Array
from ..reading.arrow import from_arrow
from ..reading.datasets import load_data
from ..reading.labels import VALUE_LABELS, VARIABLE_LABELS, attrs_in
from ..reading.partitions import DaskFrame, Parquet, open_source
from .columns import conform, convert, with_codes
from .values import Factor, Value, take

# Fits keep the columns that they read. From pandas 3, the table's shallow copy is enough to shield
# them from later changes to the user's frame.
COPIES_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3
SHORT = 10_000  # rows, which take less time to copy than pandas takes to hand over a column
MANY = 20
_FLOAT = np.dtype(float)


class Subset(NamedTuple):
    """Some rows of a table. A lag and a survey's design look beyond them."""

    whole: "Table"
    rows: Array


class Table:
    """A pandas or Polars frame, an Arrow table or a file, behind one way of reading columns."""

    def __init__(self, data: Any, like: Mapping[str, Factor | None] | None = None):
        """`like` has the types that the columns had in a fit, if these are new rows for it.

        A table made from another shares its columns, but keeps its own record of those it reads.
        """
        self._used: set[str] = set()
        if isinstance(data, Table):
            vars(self).update(vars(data), _used=set())
            return
        self._unpickled = False
        self.subset: Subset | None = None
        self.title = ""  # of the sample, if it is one of several or a subset
        self.like = like or {}
        source = open_source(data)
        if isinstance(source, DaskFrame):
            raise DataError(f"This model {NEEDS_MEMORY}")
        if source is not None:
            data = source
        elif isinstance(data, str | os.PathLike):
            data = load_data(data)
        elif isinstance(data, dict):
            data = _from_dict(data)
        elif hasattr(data, "collect_schema") and hasattr(data, "collect"):
            data = data.collect()  # a Polars LazyFrame
        elif hasattr(data, "read_all"):
            data = data.read_all()  # an Arrow stream
        has_attrs = isinstance(data, pd.DataFrame | Parquet)
        attrs = data.attrs if has_attrs else attrs_in(getattr(data, "schema", None))
        self.variable_labels: dict[str, str] = dict(attrs.get(VARIABLE_LABELS, {}))
        self._codes: dict[str, dict[str, float]] = dict(attrs.get(VALUE_LABELS, {}))
        self.data: Any
        index_labels = []
        if isinstance(data, pd.DataFrame):
            self.data, labels = data.copy(deep=False), data.columns.tolist()
            self.data.attrs = {}  # pandas would copy them for every column
            index_labels = [n for n in data.index.names if n is not None and n not in labels]
        elif isinstance(data, Parquet):
            self.data, labels = data, data.names
        elif hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):
            self.data = data.clone() if hasattr(data, "clone") else data  # Polars can be edited
            labels = data.schema.names
            labels = labels() if callable(labels) else labels
        else:
            raise DataError(
                "The data must be a pandas or Polars frame, an Arrow table or a path, "
                f"not a {type(data).__name__}."
            )
        self.n_rows = len(data)
        self.labels: dict[str, Any] = {}
        self.repeated = set()
        self._in_index = set(map(_name, index_labels))
        for label in [*labels, *index_labels]:
            name = _name(label)
            if name in self.labels:
                self.repeated.add(name)
            self.labels[name] = label
        self._columns: dict[str, Value] = {}

    def take(self, rows: Array) -> "Table":
        """The rows at these positions, which then stand for the data."""
        part = Table(self)
        part.subset, part.n_rows, part._columns = Subset(self, rows), len(rows), {}
        return part

    def __contains__(self, name: str) -> bool:
        return name in self.labels

    @property
    def identity(self) -> object:
        """The same object for every table that has these very rows and columns."""
        return self._columns

    @property
    def names(self) -> list[str]:
        """The columns that '.' stands for. Those in the index must be named."""
        return [name for name in self.labels if name not in self._in_index]

    @property
    def index(self) -> pd.Index:
        if self.subset:
            return self.subset.whole.index[self.subset.rows]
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
            self.require_all_columns(name)
            hint = suggestion(name, self.labels)
            raise FormulaError(f"{option}={name!r} is not a column of the data. {hint}")
        return name

    def require_all_columns(self, wanted: str) -> None:
        if self._unpickled:
            raise DataError(
                f"{wanted!r} needs data that this fit no longer has: a pickled fit keeps only the "
                f"columns that its model used ({listing(list(self.labels))}). Fit the model again."
            )

    def prefetch(self, names: list[str]) -> None:
        """A Parquet file, or a short frame, gives up many columns faster together than singly."""
        self._used.update(names)
        if isinstance(self.data, Parquet):
            self.data.load([self.labels[name] for name in names])
        elif isinstance(self.data, pd.DataFrame) and self.n_rows <= SHORT and len(names) >= MANY:
            self._read_floats(names)

    def _read_floats(self, names: list[str]) -> None:
        if self.subset or self.like or self.repeated:
            return
        wanted = set(names) - self._columns.keys()
        columns = enumerate(zip(self.labels, self.data.dtypes.tolist(), strict=False))
        floats = {name: at for at, (name, kind) in columns if name in wanted and kind is _FLOAT}
        block = self.data.take(list(floats.values()), axis=1).to_numpy()
        self._columns.update(zip(floats, np.ascontiguousarray(block.T), strict=True))

    def series(self, name: str) -> pd.Series:
        if name in self.repeated:
            raise DataError(f"The data have more than one column named {name!r}. Rename one.")
        self._used.add(name)
        if self.subset:
            return self.subset.whole.series(name).iloc[self.subset.rows]
        if name in self._in_index:
            return pd.Series(self.index.get_level_values(self.labels[name]), self.index)
        column = self.data[self.labels[name]]
        if not isinstance(column, pd.Series):
            return from_arrow(column)
        return column if COPIES_ON_WRITE else column.copy()

    def column(self, name: str) -> Value:
        self._used.add(name)
        if name not in self._columns and self.subset:
            self._columns[name] = take(self.subset.whole.column(name), self.subset.rows)
        elif name not in self._columns:
            value = with_codes(convert(self.series(name), name), self._codes.get(name, {}))
            self._columns[name] = conform(value, self.like[name]) if name in self.like else value
        return self._columns[name]

    def __getstate__(self) -> dict[str, Any]:
        """Fits get shared, so a pickle leaves out the columns that were never read."""
        used = [name for name in self.labels if name in self._used]
        frame = pd.DataFrame({name: self.series(name).array for name in used}, self.index)
        for key, labels in (VARIABLE_LABELS, self.variable_labels), (VALUE_LABELS, self._codes):
            frame.attrs[key] = {name: labels[name] for name in used if name in labels}
        kept = {"_used": set(used), "_unpickled": True, "title": self.title}
        return vars(Table(frame, self.like)) | kept

    def __deepcopy__(self, memo: object) -> "Table":
        return Table(self)


def _name(label: object) -> str:
    return unicodedata.normalize("NFC", str(label))


def _from_dict(columns: dict[str, Any]) -> pd.DataFrame:
    try:
        return pd.DataFrame(columns if any(map(np.ndim, columns.values())) else [columns])
    except ValueError as error:
        raise DataError(f"This dict is not a table of columns ({error}).") from None
