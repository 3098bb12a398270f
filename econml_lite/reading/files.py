"""Read a data file into a frame, or say why it cannot be read safely."""

import lzma
import os
import tempfile
import zipfile
from pathlib import Path

import pandas as pd
import pyarrow as pa

from ..errors import DataError, listing
from ..numerics.progress import progress
from .partitions import Parquet
from .r_files import read_r
from .statistical import read_statistical
from .text import read_text
from .workbooks import read_workbook

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_STATISTICAL = (".dta", ".sav", ".zsav", ".por", ".sas7bdat", ".xpt")
_R = (".rda", ".rdata", ".rds")
_ARROW = (".parquet", ".feather", ".arrow")


def read_file(path: str | os.PathLike[str], sheet: str | None = None) -> pd.DataFrame:
    """Read a file, going by its extension, or a folder of Parquet files.

    The frame has a default index and distinct text column names. A file that could be
    understood in two ways raises a DataError that names the place and the remedy.
    """
    path = Path(os.path.expanduser(path))
    if not os.path.exists(path):
        raise DataError(f"There is no file at {path.absolute()}. Check the name and the folder.")
    with progress(f"Reading {path.name}"):
        return _read_or_explain(path, sheet)


def _read_or_explain(path: Path, sheet: str | None) -> pd.DataFrame:
    if sheet is None and (path.is_dir() or path.suffix.lower() == ".parquet"):
        return Parquet(path).whole()
    try:
        frame = _read(*_unpack(path), sheet)
        if frame.empty:
            raise DataError("it holds no rows of data. Check that it is the right file.")
        return frame
    except DataError as error:
        raise DataError(f"Cannot read {path.name}: {error}") from None
    except UnicodeDecodeError as error:
        raise DataError(
            f"Cannot read {path.name}: its text is not in one encoding throughout. "
            "Save it as UTF-8."
        ) from error
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # each library has its own exceptions for a damaged file
        raise DataError(
            f"Cannot read {path.name} ({type(error).__name__}: {error}). Check that the file is "
            "complete and is in the format that its extension says, or save it again."
        ) from error


def _unpack(path: Path) -> tuple[str, pa.Buffer]:
    """The extension and the bytes of the file, or of the one file compressed inside it."""
    suffix, inner = path.suffix.lower(), Path(path.stem).suffix.lower()
    if suffix == ".xz":
        return inner, pa.py_buffer(lzma.decompress(path.read_bytes()))
    if suffix != ".zip":
        with pa.input_stream(path, _CODECS.get(suffix)) as file:
            return inner if suffix in _CODECS else suffix, file.read_buffer()
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not (n.endswith("/") or "__MACOSX" in n)]
        if len(names) != 1:
            raise DataError(f"it holds {len(names)} files ({listing(names)}). Unzip one of them.")
        return Path(names[0]).suffix.lower(), pa.py_buffer(archive.read(names[0]))


def _read(suffix: str, content: pa.Buffer, sheet: str | None) -> pd.DataFrame:
    if suffix in _WORKBOOKS:
        return read_workbook(bytes(content), sheet)
    if suffix in _R:
        return read_r(bytes(content), suffix, sheet)
    if sheet is not None:
        raise DataError("only a workbook or an .RData file has sheets. Leave out sheet=.")
    if suffix in _TEXT:
        return read_text(content)
    if suffix in _STATISTICAL:
        return read_statistical(bytes(content), suffix)
    if suffix in _ARROW:
        return _read_arrow(content, suffix)
    known = ", ".join(_TEXT + _WORKBOOKS + _STATISTICAL + _R + _ARROW)
    raise DataError(
        f"the extension {suffix!r} is not one of {known}. Save it in one of those formats, or "
        "read it with pandas and pass the frame."
    )


def _read_arrow(content: pa.Buffer, suffix: str) -> pd.DataFrame:
    """Feather, or Parquet from an archive, goes through the one reader of Arrow's files."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data" + suffix)
        path.write_bytes(content)
        return Parquet(path, "parquet" if suffix == ".parquet" else "feather").whole()
