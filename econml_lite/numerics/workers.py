"""Running jobs side by side, with a progress bar once they prove slow."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from ..errors import FormulaError
from .progress import Task, progress
from .threads import USERS_WARNINGS, one_thread


def _on_one_thread(job: Callable[[], Any]) -> Any:
    # One thread for each job avoids oversubscription, and makes its sums independent of n_jobs.
    with one_thread():
        return job()


class Workers:
    """Runs `batches` batches of jobs through joblib, so that its backends, such as Dask, apply.

    The jobs share threads, unless `processes` says that they are mostly Python. Their progress is
    shown inside a `with` block.
    """

    def __init__(self, n_jobs: int, batches: int = 1, title: str = "", processes: bool = False):
        if not isinstance(n_jobs, int | np.integer) or n_jobs == 0:
            raise FormulaError(f"n_jobs is a number of workers, or -1 for all, not {n_jobs!r}.")
        self.n_jobs = n_jobs
        self.prefer = "processes" if processes else "threads"
        self.task, self._shown = Task(title, batches), ExitStack()

    def run(
        self, jobs: Sequence[Callable[[], Any]], batches: float = 1, in_turn: bool = False
    ) -> list[Any]:
        """The results, in order. The jobs count as this many `batches`."""
        if not jobs:
            self.task.advance(batches)
            return []
        n_jobs = 1 if in_turn or len(jobs) == 1 else self.n_jobs
        parallel = Parallel(n_jobs, prefer=self.prefer, return_as="generator")
        results = []
        # Threads share BLAS's setting, so it is held here while they come and go.
        with one_thread(), USERS_WARNINGS:
            for result in parallel([delayed(_on_one_thread)(job) for job in jobs]):
                results.append(result)
                self.task.advance(batches / len(jobs))
        return results

    def __enter__(self) -> "Workers":
        self.task = self._shown.enter_context(progress(self.task.title, self.task.steps))
        return self

    def __exit__(self, *error: object) -> None:
        self._shown.close()
