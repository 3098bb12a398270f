"""The catalogue of data sets."""

import os
from pathlib import Path

import pandas as pd

_PACKAGE = Path(__file__).parent
_DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent / "data"


def load_data(source: str | os.PathLike[str]) -> pd.DataFrame:
    """Load a data set from the catalogue, or a file."""
    return pd.read_parquet(_DATA / "wages.parquet") if source == "wages" else pd.read_csv(source)
