"""The catalogue of data sets: where each comes from, what it means, and how to load it."""

import os
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import DataError, listing, plural, suggestion
from . import downloads
from .catalogue import DATA_FOLDER, entries, is_catalogued
from .files import read_file
from .labels import VALUE_LABELS, VARIABLE_LABELS


def load_data(source: str | os.PathLike[str], sheet: str | None = None) -> pd.DataFrame:
    """Load a classic data set by name, or a file of your own.

    `wages`, `card` and `mroz` are installed with the package. The others are downloaded on first
    use and kept, unless the environment variable ECONML_LITE_DATA names a folder that holds them.
    The command `econml-lite --download FOLDER` fills such a folder.

    Parameters
    ----------
    source
        A name from `catalogue()`, or the path of a text, Excel, Stata, SPSS, SAS, R, Parquet or
        Feather file, or of a folder of Parquet files.
    sheet
        The name of a workbook's sheet, or of a frame in an .RData file. It is needed only where
        several hold a table.

    Examples
    --------
    >>> load_data("wages").shape
    (61395, 7)
    """
    if not isinstance(source, str | os.PathLike):
        raise DataError(
            "load_data takes the name of a data set or the path of a file, "
            f"not a {type(source).__name__}."
        )
    if isinstance(source, str) and "://" in source:
        raise DataError(f"{source} is a web address. Download the file and pass its path.")
    if isinstance(source, str) and (source in entries() or not _is_path(source)):
        if sheet is not None:
            raise DataError("Only a workbook or an .RData file has sheets. Leave out sheet=.")
        return _PREPARE.get(source, read_file)(_locate(_entry(source)))
    return read_file(source, sheet)


def data_path(source: str | os.PathLike[str]) -> Path:
    """The file or folder that a data set's name, or a path, stands for."""
    return _locate(_entry(source)) if is_catalogued(source) else Path(os.path.expanduser(source))


def catalogue() -> pd.DataFrame:
    """The data sets that `load_data` knows by name, one a row.

    Examples
    --------
    >>> int(catalogue().set_index("name").loc["wages", "rows"])
    61395
    """
    return pd.DataFrame(
        {
            "name": name,
            "rows": entry["shape"][0],
            "columns": entry["shape"][1],
            "download": "package" not in entry,
            "title": entry["title"],
        }
        for name, entry in entries().items()
    )


@dataclass(frozen=True, repr=False)
class Codebook:
    """What a data set's columns mean, and whose work it is.

    Attributes
    ----------
    name, title
        The name that `load_data` takes, and the subject in a line.
    description
        Who or what the rows are.
    columns
        The meaning of each column. Similar columns share a key, such as "x1 to x80".
    credit
        The work to cite.
    source, licence
        Where the file comes from, and the terms of that place.
    """

    name: str
    title: str
    description: str
    columns: dict[str, str]
    credit: str = ""
    source: str = ""
    licence: str = ""

    def _provenance(self) -> list[str]:
        facts = {"Credit": self.credit, "Source": self.source, "Licence": self.licence}
        return [f"{name}: {text}" for name, text in facts.items() if text]

    def __repr__(self) -> str:
        from tabulate import tabulate

        rows = tabulate(
            self.columns.items(),
            ["Column", "Meaning"],
            maxcolwidths=[24, 60],
            disable_numparse=True,
        )
        heading = f"{self.name}: {self.title}"
        parts = [heading, textwrap.fill(self.description, 86), rows, "\n".join(self._provenance())]
        return "\n\n".join(filter(None, parts))

    def _repr_html_(self) -> str:
        from tabulate import tabulate

        rows = tabulate(self.columns.items(), ["Column", "Meaning"], tablefmt="html")
        for cell in ("th", "td"):  # Jupyter aligns cells to the right
            rows = rows.replace(f"<{cell}>", f'<{cell} style="text-align: left">')
        return (
            f"<p><b>{escape(self.name)}: {escape(self.title)}</b></p>"
            f"<p>{escape(self.description)}</p>{rows}"
            f"<p>{'<br>'.join(map(escape, self._provenance()))}</p>"
        )


def codebook(name: str | os.PathLike[str] | pd.DataFrame) -> Codebook:
    """Say what each column of a data set means.

    Parameters
    ----------
    name
        A name from `catalogue()`, which needs no download. Or a frame or the path of a file, for
        the variable labels and value labels that it had in Stata, SPSS, SAS or R.

    Examples
    --------
    >>> codebook("wages").columns["female"]
    '1 for a woman, 0 for a man'
    """
    if isinstance(name, os.PathLike) or (isinstance(name, str) and "." in name):
        name = load_data(name)
    if isinstance(name, pd.DataFrame):
        size = f"{plural(len(name), 'row')}, {plural(name.shape[1], 'column')}"
        return Codebook("Data", size, "", {str(each): _meaning(name, each) for each in name})
    entry = _entry(name)
    return Codebook(
        name=name,
        title=entry["title"],
        description=entry["description"],
        columns=dict(entry["columns"]),
        credit=entry["credit"],
        source=entry.get("source") or downloads.sources(entry)[0].address,
        licence=entry["licence"],
    )


def _meaning(data: pd.DataFrame, column: str) -> str:
    codes = data.attrs.get(VALUE_LABELS, {}).get(column, {})
    values = listing([f"{code:.15g} = {label}" for label, code in codes.items()], most=20)
    return "; ".join(filter(None, [data.attrs.get(VARIABLE_LABELS, {}).get(column), values]))


def _entry(name: object) -> dict[str, Any]:
    if not isinstance(name, str) or name not in entries():
        raise DataError(
            f"There is no data set named {name!r}. {suggestion(name, entries())} "
            "catalogue() lists them all; the path of a file needs its extension."
        )
    return entries()[name]


def _is_path(source: str) -> bool:
    return any(mark in source for mark in "./\\") or os.path.isdir(source)


def _locate(entry: dict[str, Any]) -> Path:
    """The data set's file on this computer, downloaded if need be."""
    if entry.get("package") == "econml_lite":
        return DATA_FOLDER / entry["path"]
    if "package" in entry:
        package = find_spec(entry["package"])  # without the second that importing it takes
        if package is None or package.origin is None:
            raise DataError(f"This data set comes with {entry['package']}. Install it with pip.")
        return Path(package.origin).parents[1] / entry["path"]
    return downloads.locate(entry)


def _cps2012(path: Path) -> pd.DataFrame:
    data = read_file(path).astype(float)  # as in the R file, also when read from its text copy

    def category(*dummies: str) -> pd.Categorical:
        return pd.Categorical(data[list(dummies)].idxmax(axis=1), categories=dummies)

    return data.assign(
        exp=data["exp1"], educ=category("hsg", "sc", "cg"), region=category("ne", "mw", "so", "we")
    )


def _pension(path: Path) -> pd.DataFrame:
    return read_file(path).astype({"inc": float})  # its fourth power overflows an integer


def _minwage(path: Path) -> pd.DataFrame:
    data = read_file(path)
    data.insert(0, "row", data.index + 1)  # the file's unnamed first column
    return data


def _r_objects(path: Path) -> dict[str, Any]:
    import rdata

    return rdata.read_rda(path, default_encoding="utf-8")


def _numbered(prefix: str, matrix: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(matrix).rename(columns=lambda j: f"{prefix}{j + 1}")


def _eminent_domain(path: Path) -> pd.DataFrame:
    gdp = _r_objects(path)["EminentDomain"]["logGDP"]
    main = pd.DataFrame({"y": gdp["y"][:, 0], "d": gdp["d"][:, 0]})
    return pd.concat([main, _numbered("x", gdp["x"]), _numbered("z", gdp["z"])], axis=1)


def _blp(path: Path) -> pd.DataFrame:
    parts = _r_objects(path)["BLP"]
    sums = parts["Z"].to_pandas().rename(columns=lambda name: name.replace(".", "_"))
    cars = parts["BLP"].reset_index(drop=True).rename(columns=str)
    cars = cars.astype(dict.fromkeys(cars.select_dtypes("Int32"), "int64"))
    return pd.concat([cars, sums, _numbered("z", parts["augZ"])], axis=1)


_PREPARE: dict[str, Callable[[Path], pd.DataFrame]] = {
    "cps2012": _cps2012,
    "pension": _pension,
    "minwage": _minwage,
    "eminent_domain": _eminent_domain,
    "blp": _blp,
}
