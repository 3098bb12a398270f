"""A data frame saved by R.

rdata parses the file. The columns are built here, by position, since its own conversion aligns
time series by date, drops labels, and fails on attributes that a table does not need.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ..errors import DataError
from .cells import choose_sheet
from .encoding import encoding_of
from .labels import with_labels


def read_r(content: bytes, suffix: str, sheet: str | None) -> pd.DataFrame:
    from rdata.parser import DEFAULT_ALTREP_MAP, parse_data

    def sequence(state: Any) -> tuple[Any, np.ndarray]:  # rdata cuts a descending one short
        length, start, step = map(int, state.value)
        return DEFAULT_ALTREP_MAP[b"compact_intseq"](state)[0], start + step * np.arange(length)

    if content.startswith(b"\x28\xb5\x2f\xfd"):  # zstd, the one compression that rdata lacks
        content = pa.input_stream(pa.py_buffer(content), "zstd").read()
    expanders = {**DEFAULT_ALTREP_MAP, b"compact_intseq": sequence}
    root = parse_data(content, altrep_constructor_dict=expanders, extension=suffix).object
    objects = dict(_pairs(root)) if root.info.type.name == "LIST" else {"data": root}
    frames = [name for name, each in objects.items() if "data.frame" in _attribute(each, "class")]
    return _frame(objects[choose_sheet(frames, sheet, "data frame")])


def _pairs(node: Any) -> Iterator[tuple[str, Any]]:
    """The names and values in one of R's linked lists."""
    while node is not None and node.info.type.name == "LIST":
        symbol = node.tag.referenced_object or node.tag
        value, node = node.value
        yield symbol.value.value.decode(errors="replace"), value


def _attribute(node: Any, name: str) -> Any:
    found = dict(_pairs(node.attributes)).get(name)
    return [] if found is None else _vector(found)


def _vector(node: Any) -> Any:
    if node.info.type.name != "STR":
        return node.value
    from rdata.parser import CharFlags

    known = CharFlags.UTF8 | CharFlags.ASCII
    unmarked = b" ".join({word.value or b"" for word in node.value if not word.info.gp & known})
    encoding = encoding_of(unmarked) if unmarked else "utf-8"
    return [
        None if w.value is None else w.value.decode("utf-8" if w.info.gp & known else encoding)
        for w in node.value
    ]


def _frame(node: Any) -> pd.DataFrame:
    nodes = dict(zip(_attribute(node, "names"), node.value, strict=True))
    if len(nodes) < len(node.value):
        raise DataError("two of its columns have the same name. Rename one in R.")
    columns = {name: _column(name, column) for name, column in nodes.items()}
    row_names = _attribute(node, "row.names")
    if isinstance(row_names, list) and not all(map(str.isdigit, row_names)):
        columns = {"rownames": row_names, **columns}
    variables, values = {}, {}
    for name, column in nodes.items():
        variables[name] = " ".join(filter(None, _attribute(column, "label")))
        labels = dict(_pairs(column.attributes)).get("labels")
        if labels is not None and labels.info.type.name in ("INT", "REAL"):
            pairs = zip(_floats(labels.value), _attribute(labels, "names"), strict=False)
            values[name] = {code: text for code, text in pairs if not np.isnan(code)}
    return with_labels(pd.DataFrame(columns), variables, values)


def _column(name: str, node: Any) -> Any:
    """An array, so that columns of unequal length are an error and are never padded."""
    kind, classes = node.info.type.name, _attribute(node, "class")
    if kind not in ("LGL", "INT", "REAL", "STR") or np.prod(_attribute(node, "dim")[1:]) > 1:
        raise DataError(f"column {name!r} is a list or a matrix. Flatten or drop it in R.")
    if kind == "STR":
        words = pd.Series(_vector(node))
        return words.mask(words.isin(_attribute(node, "na_values"))).array
    if "integer64" in classes:  # data.table's long integers, kept in the bits of doubles
        whole = np.asarray(node.value, dtype=float).view(np.int64)
        return pd.arrays.IntegerArray(whole, whole == np.iinfo(np.int64).min)
    values = _floats(node.value)
    if "factor" in classes:
        levels = ["<NA>" if level is None else level for level in _attribute(node, "levels")]
        codes = np.nan_to_num(values).astype(int) - 1
        return pd.Categorical.from_codes(codes, levels, ordered="ordered" in classes)
    if "Date" in classes:
        return pd.to_datetime(values, unit="D").array
    if "POSIXct" in classes:
        return pd.to_datetime(values, unit="s", utc=True).array
    values[np.isin(values, _attribute(node, "na_values"))] = np.nan  # declared missing in SPSS
    if len(span := _attribute(node, "na_range")):
        values[(values >= span[0]) & (values <= span[1])] = np.nan
    if np.isnan(values).any():
        return pd.array(values, "boolean") if kind == "LGL" else values
    return values.astype({"LGL": bool, "INT": np.int64, "REAL": float}[kind])


def _floats(values: Any) -> np.ndarray:
    return np.ma.filled(values.astype(float), np.nan)
