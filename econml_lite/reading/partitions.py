"""Data that is read in partitions: Parquet files and folders, and Dask DataFrames."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import DataError
from ..numerics.partitioned import NEEDS_MEMORY
from ..numerics.progress import progress
from ..numerics.threads import one_thread
from .arrow import from_arrow
from .catalogue import is_catalogued
from .labels import VALUE_LABELS, attrs_in, carrying, codes_in, restore_codes

LARGE_CELLS = 2**26  # a model whose columns hold more values than this is fitted in partitions
MAX_LOADED_CELLS = 2**28
PARTITION_ROWS = 2**20
PARTITION_CELLS = 2**23
MAX_THREADS = 4  # each holds a partition, so this bounds memory too
HEAD_ROWS = 2000


def open_source(data: Any) -> "Parquet | DaskFrame | None":
    """The source behind `data`, unless it is a frame or a file to read whole."""
    if hasattr(data, "npartitions") and hasattr(data, "to_delayed"):
        return DaskFrame(data)
    if not isinstance(data, str | os.PathLike):
        return data if isinstance(data, Parquet | DaskFrame) else None
    path = Path(os.path.expanduser(data))
    if os.path.isdir(path) and data != "" and not is_catalogued(data):
        return Parquet(path)
    if path.suffix.lower() == ".parquet" and os.path.isfile(path):
        return Parquet(path)
    return None


class Parquet:
    """Only the columns that a model uses are ever read."""

    def __init__(self, path: Path, kind: str = "parquet"):
        import pyarrow as pa
        from pyarrow import dataset

        pa.array(pd.array([], "period[D]"))  # until it meets one, Arrow reads periods as integers
        try:
            files = sorted(path.rglob("*.parquet")) if path.is_dir() else [path]
            hidden = (".", "_")  # such as a writer's unfinished _temporary folder
            files = [
                f for f in files if not any(p.startswith(hidden) for p in f.relative_to(path).parts)
            ]
            if not files:
                raise DataError(f"{path} is a folder with no .parquet files. Name a file in it.")
            paths = [str(file) for file in files]
            # One file may hold whole numbers where another has decimals or nothing at all.
            pieces = dataset.dataset(paths, format=kind).get_fragments()
            schemas = [piece.physical_schema for piece in pieces]
            schema = pa.unify_schemas(schemas, promote_options="permissive")
            # Folders such as year=2020 add a column, unless the files hold it too, as Polars' do.
            keys = {p.split("=")[0] for p in files[0].relative_to(path).parent.parts if "=" in p}
            options = {}
            if not keys <= set(schema.names):
                options = {"partitioning": "hive", "partition_base_dir": str(path)}
                with_keys = dataset.dataset(paths, **options).schema
                schema = pa.unify_schemas([schema, with_keys], promote_options="permissive")
            self.dataset = dataset.dataset(paths, schema, kind, **options)
            self.n_rows = self.dataset.count_rows()
        except (pa.ArrowException, OSError) as error:
            raise DataError(
                f"Cannot read {path.name} ({error}). Check that each file is complete and in the "
                "format that its extension says, and that the files agree on each column's type."
            ) from error
        self.attrs = attrs_in(schema)
        self.loaded: dict[str, Any] = {}
        self.stored = {name: dataset.field(name) for name in schema.names}
        index = []
        for level in (schema.pandas_metadata or {}).get("index_columns", []):
            if isinstance(level, dict):  # pandas saves consecutive numbers as a range
                values = range(level["start"], level["stop"], level["step"])
                name = level["name"]
                if name and name not in self.stored and len(values) == self.n_rows:
                    self.loaded[name] = pa.array(np.arange(values.start, values.stop, values.step))
                    index.append(name)
            elif level in self.stored and not level.startswith("__"):
                index.append(level)
            elif level in self.stored:  # it has no name, so it is kept only if it is no row number
                field = self.stored.pop(level)
                if not pa.types.is_integer(schema.field(level).type) and "index" not in self.stored:
                    self.stored["index"] = field
                    index.append("index")
        self.names = list(dict.fromkeys([*index, *self.stored]))

    def __len__(self) -> int:
        return self.n_rows

    def __getitem__(self, name: str) -> Any:
        self.load([name])
        return self.loaded[name]

    def load(self, names: Sequence[str]) -> None:
        if new := [name for name in names if name not in self.loaded]:
            if self.n_rows * (len(self.loaded) + len(new)) > MAX_LOADED_CELLS:
                raise DataError(f"This model {NEEDS_MEMORY}")
            table = self.dataset.to_table(columns=self._fields(new))
            self.loaded |= zip(new, table.columns, strict=True)

    def _fields(self, names: Sequence[str]) -> dict[str, Any]:
        return {name: self.stored[name] for name in names}

    def whole(self) -> pd.DataFrame:
        table = self.dataset.to_table(columns=self.stored)
        columns = dict(zip(self.stored, table.columns, strict=True)) | self.loaded
        frame = pd.DataFrame({name: from_arrow(columns[name]) for name in self.names})
        frame.attrs = self.attrs
        return restore_codes(frame)

    def head(self) -> Any:
        options = {"columns": self.stored, "batch_size": HEAD_ROWS, "use_threads": False}
        return carrying(self.dataset.head(HEAD_ROWS, **options), self.attrs)

    def is_large(self, columns: Sequence[str]) -> bool:
        return self.n_rows * len(columns) > LARGE_CELLS

    def map(self, function: Callable[[int, Any], Any], columns: Sequence[str]) -> Iterator[Any]:
        import pyarrow as pa

        size = min(PARTITION_ROWS, PARTITION_CELLS // len(columns))
        fields = self._fields(columns)
        options = {"schema": self.dataset.schema, "columns": fields, "use_threads": False}

        def run(number: int, piece: Any) -> list[Any]:
            parts: Iterable[Any]
            if sum(group.num_rows for group in piece.row_groups) <= 2 * size:
                parts = [piece.to_table(batch_size=2 * size, **options)]
            else:
                batches = piece.to_batches(batch_size=size, batch_readahead=0, **options)
                # After pa.table(batch), a few rows' categories would keep the whole batch alive.
                parts = (pa.Table.from_batches([batch]) for batch in batches)
            tables = (carrying(part, self.attrs) for part in parts)
            return [function((number << 20) + at, table) for at, table in enumerate(tables)]

        pieces = list(self._pieces(size))
        threads = min(MAX_THREADS, pa.cpu_count())
        with (
            one_thread(),
            ThreadPoolExecutor(threads) as pool,
            progress("Reading", len(pieces)) as task,
        ):
            for results in pool.map(run, range(len(pieces)), pieces):
                task.advance()
                yield from results

    def _pieces(self, size: int) -> Iterator[Any]:
        """Runs of row groups with about `size` rows."""
        for file in self.dataset.get_fragments():
            run, rows = [], 0
            for group in file.row_groups:
                run.append(group.id)
                rows += group.num_rows
                if rows >= 0.9 * size or group.id == file.num_row_groups - 1:
                    yield file.subset(row_group_ids=run)
                    run, rows = [], 0


class DaskFrame:
    """Each pass runs on Dask's current scheduler, which also retries the work of a lost worker."""

    def __init__(self, frame: Any):
        self.frame = frame

    def head(self) -> Any:
        return self.frame.partitions[0].compute().head(HEAD_ROWS)

    def is_large(self, columns: Sequence[str]) -> bool:
        return True

    def map(self, function: Callable[[int, Any], Any], columns: Sequence[str]) -> Iterator[Any]:
        import dask

        job = dask.delayed(_Opaque(function, codes_in(self.frame.dtypes)), traverse=False)
        in_index = not set(columns) <= set(self.frame.columns)
        frame = self.frame.reset_index() if in_index else self.frame
        parts = frame[list(columns)].to_delayed()
        return iter(dask.compute(*(job(number, part) for number, part in enumerate(parts))))


class _Opaque:
    """Keeps Dask from looking inside a job, or mistaking it for an earlier one."""

    def __init__(self, function: Callable[[int, Any], Any], codes: dict[str, Any]):
        self.function, self.codes = function, codes

    def __call__(self, number: int, partition: Any) -> Any:
        if self.codes.keys() & set(partition.columns):
            import pyarrow as pa

            table = pa.Table.from_pandas(partition, preserve_index=False)
            partition = carrying(table, {VALUE_LABELS: self.codes})
        return self.function(number, partition)
