"""Who may use the cores: BLAS, or our own threads, but never both at once."""

import sys
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")
LONG = 2**17  # rows, below which starting threads costs more than they save
MOST_THREADS = 8


@cache
def _found_pools(with_sklearn: bool) -> ThreadpoolController:
    return ThreadpoolController()


def _thread_pools() -> ThreadpoolController:
    """Finding the native libraries is slow, so it is redone only once scikit-learn has loaded."""
    return _found_pools("sklearn" in sys.modules)


@contextmanager
def one_thread() -> Iterator[None]:
    with _thread_pools().limit(limits=1):
        yield


def in_threads(job: Callable[[Any], Result], items: Collection[Any], n_rows: int) -> list[Result]:
    """`job` on each item, on as many threads as BLAS may use, if each passes over many rows."""
    threads = 1
    if n_rows >= LONG and len(items) > 1:
        threads = min((pool["num_threads"] for pool in _thread_pools().info()), default=1)
    if threads == 1:
        return [job(item) for item in items]
    with one_thread(), ThreadPoolExecutor(min(threads, MOST_THREADS)) as pool:
        return list(pool.map(job, items))
