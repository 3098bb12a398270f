"""A pandas or Arrow column of any type, as a number, a logical or a factor."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from ..errors import DataError
from .values import Days, Factor, Logical, Value, as_factor, numbers, spell

LARGEST_EXACT = 2**53


def from_arrow(column: Any) -> pd.Series:
    import pyarrow as pa

    polars_type = type(getattr(column, "dtype", None)).__name__
    if polars_type in ("Int128", "UInt128", "Object"):  # Arrow has no such types
        return pd.Series(column.to_list(), dtype=object)
    array = pa.chunked_array(column) if hasattr(column, "__arrow_c_stream__") else column
    if pa.types.is_dictionary(array.type):
        values = _without_views(array.type.value_type)
        if any(chunk.dictionary.null_count for chunk in array.chunks):
            return from_arrow(array.cast(values)).astype("category")
        series = array.cast(pa.dictionary(pa.int32(), values, array.type.ordered)).to_pandas()
        if polars_type == "Categorical":  # unlike an Enum, it has no order of its own
            return series.cat.reorder_categories(series.cat.categories.sort_values())
        return series
    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    if array.null_count and array.type in nullable:  # floats would round long identifiers
        return array.to_pandas(types_mapper=nullable.get)
    return array.cast(_without_views(array.type)).to_pandas(date_as_object=False)


def _without_views(kind: Any) -> Any:
    import pyarrow as pa

    return pa.large_string() if pa.types.is_string_view(kind) else kind


def convert(series: pd.Series, name: str) -> Value:
    """Whole numbers keep their type, so that long identifiers survive."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "iuf":
        values = series.to_numpy()
        return values if dtype.isnative and dtype.kind != "f" else values.astype(float, copy=False)
    if isinstance(dtype, pd.CategoricalDtype):
        levels = dtype.categories.tolist()
        if isinstance(dtype.categories, pd.DatetimeIndex):
            levels = Days.of(dtype.categories.to_series()).labels()
        return Factor(series.array.codes, levels, bool(dtype.ordered))
    if isinstance(dtype, pd.ArrowDtype):
        return convert(from_arrow(series.array.__arrow_array__()), name)
    if isinstance(dtype, pd.SparseDtype):
        return convert(series.sparse.to_dense(), name)
    kind = types.infer_dtype(series, skipna=True)
    if kind == "boolean":
        return Logical(series.to_numpy(dtype=float, na_value=np.nan))
    if kind == "integer" and series.dropna().abs().max() > LARGEST_EXACT:
        return _text(series.astype(object).map(str, na_action="ignore"), name)
    if kind.startswith("mixed") and all(
        isinstance(v, int | float | np.number) for v in series.dropna()
    ):
        kind = "floating"
    if kind in ("integer", "floating", "decimal", "empty"):
        return series.to_numpy(dtype=float, na_value=np.nan)
    if kind in ("datetime64", "datetime", "date"):
        return Days.of(series)
    if kind in ("timedelta64", "timedelta"):
        return pd.to_timedelta(series).to_numpy() / np.timedelta64(1, "D")
    if kind == "complex":
        raise DataError(f"Column {name!r} holds complex numbers. Use their real part or modulus.")
    if kind in ("period", "interval"):
        return convert(series.astype("category"), name)
    return _text(series if kind == "string" else series.map(str, na_action="ignore"), name)


def _text(series: pd.Series, name: str) -> Factor:
    codes, levels = pd.factorize(series)
    words = levels.tolist()
    order = sorted(range(len(words)), key=words.__getitem__)
    rank = np.full(len(words) + 1, -1, dtype=np.min_scalar_type(-len(words) - 1))
    rank[order] = np.arange(len(words))
    return Factor(rank[codes], [words[at] for at in order], text_column=name)


def template(value: Value) -> Factor | None:
    """What a fit must remember of a column's type. None stands for numbers."""
    if not isinstance(value, Factor):
        return None
    return replace(value, codes=np.empty(0), levels=() if value.text_column else value.levels)


def conform(value: Value, like: Factor | None) -> Value:
    """A column of new data in the type that it had in the fit, so that it means the same."""
    if like is None:
        if isinstance(value, Factor) and all(isinstance(v, int | float) for v in value.levels):
            return numbers(np.array([*value.levels, np.nan])[value.codes])
        return value
    factor = as_factor(value)
    if like.text_column:
        return replace(factor, levels=[*map(spell, factor.levels)], text_column=like.text_column)
    known = set(map(spell, like.levels))
    unseen = [
        factor.levels[at] for at in factor.used().tolist() if spell(factor.levels[at]) not in known
    ]
    if unseen and like.ordered:
        raise DataError(f"The level {unseen[0]!r} has no place in the order that the fit knew.")
    return replace(factor.with_levels([*like.levels, *unseen]), ordered=like.ordered)
