import io
import sys
import threading
import time
from functools import partialmethod

import pytest
import tqdm

from econml_lite.numerics import progress as module
from econml_lite.numerics.progress import progress, tracked

SHOWN = partialmethod(tqdm.tqdm.__init__, disable=False)  # the other tests run with bars off


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def wait_for(self, text):
        give_up = time.monotonic() + 20
        while text not in self.getvalue():
            assert time.monotonic() < give_up, self.getvalue()
            time.sleep(0.005)


@pytest.fixture
def watch(monkeypatch):
    """Call it inside the test, since pytest replaces standard error after the fixtures."""

    def start(patience=0, kind=Terminal):
        monkeypatch.setattr(tqdm, "tqdm", type("Shown", (tqdm.tqdm,), {"__init__": SHOWN}))
        monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
        monkeypatch.setattr(module.multiprocessing, "parent_process", lambda: None)
        monkeypatch.setattr(module, "PATIENCE", patience)
        monkeypatch.setattr(module, "REDRAW", 0.005)
        monkeypatch.setattr(sys, "stderr", kind())
        return sys.stderr

    return start


def test_a_quick_call_prints_nothing(watch):
    terminal = watch(patience=60)
    assert list(tracked("abc", "Letters")) == ["a", "b", "c"]
    assert terminal.getvalue() == ""


def test_a_log_file_gets_nothing(watch):
    log = watch(kind=io.StringIO)
    with progress("Slow"):
        time.sleep(0.05)
    assert log.getvalue() == ""


def test_the_line_appears_during_one_long_step_and_is_wiped(watch):
    terminal = watch()
    with progress("Slow"):
        terminal.wait_for("Slow: 00:0")
    assert terminal.getvalue().endswith(" \r")


def test_the_outermost_task_that_counts_is_shown(watch):
    terminal = watch()
    with progress("Call"), progress("Splits", 4) as splits:
        splits.advance()
        for _ in tracked([1], "Folds"):
            terminal.wait_for("Splits:  25%")
    assert "Folds" not in terminal.getvalue()


def test_an_error_in_a_loop_ends_the_line(watch):
    watch(patience=60)
    before = threading.active_count()

    def divide():
        for number in tracked([1, 0], "Dividing"):
            _ = 1 / number

    with pytest.raises(ZeroDivisionError):
        divide()
    assert threading.active_count() == before
