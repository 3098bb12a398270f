"""Who may use the cores: BLAS, or our own threads, but never both at once."""

import os
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import pairwise, starmap
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")
LONG = 2**17  # rows, below which starting threads costs more than they save
MOST_THREADS = 8
WIDE = 400  # columns


@cache
def _found_pools(with_sklearn: bool) -> ThreadpoolController:
    return ThreadpoolController()


def _thread_pools() -> ThreadpoolController:
    """Finding the native libraries is slow, so it is redone only once scikit-learn has loaded."""
    return _found_pools("sklearn" in sys.modules)


class _Shared:
    """A setting of the whole process, which fits in a user's threads may hold at the same time.

    A fit that starts while another has changed it would take that for the user's choice. So the
    first to arrive notes the setting, and the last to leave puts it back.
    """

    def __init__(self, note_and_restore: Callable[[], AbstractContextManager]) -> None:
        self.note_and_restore = note_and_restore
        self.lock, self.holders, self.noted = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if self.holders == 0:
                self.noted.enter_context(self.note_and_restore())
            self.holders += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.holders -= 1
            if self.holders == 0:
                self.noted.close()


@contextmanager
def _warning_filters() -> Iterator[None]:
    """scikit-learn's forests reset the filters. In threads they lose them, and then complain."""
    show = warnings.showwarning

    def show_others(message: Warning | str, *details: Any, **more: Any) -> None:
        if "sklearn.utils.parallel.delayed" not in str(message):
            show(message, *details, **more)

    with warnings.catch_warnings():
        warnings.showwarning = show_others
        yield


_SHARED_BLAS = _Shared(lambda: _thread_pools().select(user_api="blas").limit(limits=None))
USERS_WARNINGS = _Shared(_warning_filters)


_OURS: ContextVar[int | None] = ContextVar("threads that BLAS has lent us", default=None)
BLAS_IS_HELD = ContextVar("whether BLAS is kept to one thread", default=False)


def _allowed() -> int:
    return _OURS.get() or min((pool["num_threads"] for pool in _thread_pools().info()), default=1)


@contextmanager
def _lent(threads: int | None) -> Iterator[None]:
    earlier = _OURS.set(threads)
    try:
        yield
    finally:
        _OURS.reset(earlier)


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep BLAS and OpenMP to one thread, and leave them as they were."""
    earlier = BLAS_IS_HELD.set(True)
    try:
        with _SHARED_BLAS, _thread_pools().limit(limits=1), _lent(None):
            yield
    finally:
        BLAS_IS_HELD.reset(earlier)


@contextmanager
def our_threads(n_rows: int) -> Iterator[None]:
    """Leave the cores to `in_threads`. After even a small product, BLAS keeps them spinning."""
    if n_rows < LONG or _OURS.get():
        yield
        return
    threads = _allowed()
    with one_thread(), _lent(threads):
        yield


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """Kept between calls, since starting threads takes a millisecond. A fork needs its own."""
    return ThreadPoolExecutor(MOST_THREADS - 1, "econml_lite")


def in_threads(job: Callable[[Any], Result], items: Collection[Any], n_rows: int) -> list[Result]:
    """`job` on each item, on as many threads as BLAS may use, if each passes over many rows."""
    threads = _allowed() if n_rows >= LONG and len(items) > 1 else 1
    if threads == 1:
        return [job(item) for item in items]
    waiting, results = deque(enumerate(items)), {}

    def work() -> None:
        try:
            while True:
                try:
                    position, item = waiting.popleft()
                except IndexError:
                    return
                results[position] = job(item)
        finally:
            waiting.clear()  # after an error, nobody goes on

    with our_threads(n_rows), _lent(1):
        pool, count = _helpers(os.getpid()), min(threads, MOST_THREADS, len(items)) - 1
        helpers = [pool.submit(copy_context().run, work) for _ in range(count)]
        try:
            work()  # the caller works too, so it never waits for a helper that is busy elsewhere
        finally:
            started = wait([helper for helper in helpers if not helper.cancel()]).done
    for helper in started:
        helper.result()
    return [results[position] for position in range(len(items))]


def as_long_as(n_rows: int, n_columns: int) -> int:
    """The rows that a job on each of many columns is worth. Short ones gain nothing."""
    return n_rows * max(n_columns // 16, 1) if n_rows >= LONG // 8 else n_rows


def work_of_products(n_rows: int, n_columns: int) -> int:
    """The rows that multiplying blocks is worth. BLAS shares wide blocks better than we do."""
    return 0 if n_columns >= WIDE else n_rows * max(n_columns // 8, 1)


def shares(n_items: int, n_rows: int) -> list[slice]:
    """A few runs of the items. They do not depend on the machine, nor then does any rounding."""
    count = min(n_items, MOST_THREADS) if n_rows >= LONG else 1
    size, longer = divmod(n_items, max(count, 1))  # the longer go first, so threads end together
    ends = (share * size + min(share, longer) for share in range(count + 1))
    return list(starmap(slice, pairwise(ends)))


def in_shares(job: Callable[[Any], Result], items: Sequence[Any], n_rows: int) -> list[Result]:
    """`job` on each of a few runs of the items, in threads."""
    return in_threads(job, [items[run] for run in shares(len(items), n_rows)], n_rows)
