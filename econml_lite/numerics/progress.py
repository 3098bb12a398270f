"""One line that shows the progress of a slow call, and never appears for a quick one.

    for draw in tracked(range(draws), "Bootstrap"): ...

    with progress("Placebos", steps=len(units)) as task:
        task.advance()

Every verb, and every public method and property of a result, is `clocked`: until some task inside
it counts steps, the line shows the time so far. Tasks may nest, also across threads, and the line
shows the outermost one that counts.
"""

import multiprocessing
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from types import FunctionType
from typing import Any, TextIO, TypeVar

Item = TypeVar("Item")
Kind = TypeVar("Kind", bound=type)
PATIENCE = 1.5  # seconds before the line appears
REDRAW = 0.25  # seconds
COUNTED, UNCOUNTED = "{desc}: {percentage:3.0f}%|{bar}|", "{desc}:"


@dataclass(eq=False)
class Task:
    title: str
    steps: float = 0
    done: float = 0
    started: float = field(default_factory=time.monotonic)

    def advance(self, steps: float = 1) -> None:
        self.done += steps


class _Line(threading.Thread):
    """Draws from a thread of its own, so that it appears and ticks even during one long step."""

    def __init__(self, stream: TextIO):
        super().__init__(daemon=True)
        self.stream, self.finished = stream, threading.Event()
        self.tasks: list[Task] = []
        self.started = time.monotonic()

    def run(self) -> None:
        if self.finished.wait(PATIENCE):
            return
        from tqdm import tqdm

        with tqdm(total=1, file=self.stream, leave=False, bar_format=" ") as bar:
            while not self.finished.is_set() and (tasks := self.tasks.copy()):
                task = next((each for each in tasks if each.done < each.steps), tasks[0])
                counted = task.done < task.steps  # past its steps, a task has only the clock
                share = task.done / task.steps if counted else 0
                clock = tqdm.format_interval(time.monotonic() - self.started)
                if share:
                    left = (time.monotonic() - task.started) * (1 - share) / share
                    clock += f"<{tqdm.format_interval(left)}"
                bar.bar_format = f"{COUNTED if counted else UNCOUNTED} {clock}"
                bar.n, bar.desc = share, task.title
                bar.refresh()
                self.finished.wait(REDRAW)


_lock = threading.Lock()
_line: _Line | None = None


def _watched_stream() -> TextIO | None:
    if multiprocessing.parent_process() is not None:  # a worker leaves the line to its parent
        return None
    if "ipykernel" in sys.modules:  # a notebook shows standard error in red
        return sys.stdout
    return sys.stderr if sys.stderr is not None and sys.stderr.isatty() else None


@contextmanager
def progress(title: str, steps: float = 0) -> Iterator[Task]:
    """A task to `advance` as its steps are done. It is shown only in a terminal or a notebook."""
    global _line
    task, stream = Task(title, steps), _watched_stream()
    if stream is None:
        yield task
        return
    with _lock:
        line = _line = _line or _Line(stream)
        line.tasks.append(task)
        if len(line.tasks) == 1:
            line.start()
    try:
        yield task
    finally:
        with _lock:
            line.tasks.remove(task)
            if not line.tasks:
                _line = None
                line.finished.set()
                line.join()  # so that the line is wiped before anything else is printed


def tracked(items: Collection[Item], title: str) -> Iterator[Item]:
    """The items, each of which is one step."""
    with progress(title, len(items)) as task:
        for item in items:
            yield item
            task.advance()


def clocked(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, which shows its name and the time so far if a call proves slow."""
    return progress(function.__name__)(function)


def with_clocks(kind: Kind) -> Kind:
    """Make `clocked` the public methods and properties that a class itself defines."""
    if "_has_clocks" in vars(kind):
        return kind
    members: dict[str, Any] = {"_has_clocks": True}
    for name, member in vars(kind).items():
        if name.startswith("_"):
            continue
        if isinstance(member, FunctionType):
            members[name] = clocked(member)
        elif isinstance(member, property) and member.fget:
            members[name] = member.getter(clocked(member.fget))
        elif isinstance(member, cached_property):
            member.func = clocked(member.func)
    for name, member in members.items():
        setattr(kind, name, member)
    return kind
