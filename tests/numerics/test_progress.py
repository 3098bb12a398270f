import io
import pickle
import sys
import threading
import time
from functools import cached_property, partialmethod

import pytest
import tqdm

import econml_lite as el
from econml_lite.methods.verbs import VERBS
from econml_lite.numerics import progress as module
from econml_lite.numerics.progress import progress, tracked, with_clocks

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


def test_methods_and_properties_show_their_names(watch):
    terminal = watch()

    @with_clocks
    class Result:
        def asked(self):
            terminal.wait_for("asked: 00:0")

        @property
        def looked_up(self):
            terminal.wait_for("looked_up: 00:0")

        @cached_property
        def kept(self):
            terminal.wait_for("kept: 00:0")
            return object()

    result = Result()
    assert result.asked() is result.looked_up is None
    assert result.kept is result.kept


def test_every_way_in_has_a_clock(monkeypatch, tmp_path):
    titles, start = [], module.Task
    monkeypatch.setattr(
        module, "Task", lambda title, steps: titles.append(title) or start(title, steps)
    )

    def first_title(call):
        titles.clear()
        call()
        return titles[0]

    for name in VERBS:
        verb = getattr(el, name)
        assert pickle.loads(pickle.dumps(verb)) is verb
        titles.clear()
        with pytest.raises((TypeError, el.FormulaError)):
            verb(no_such_option=1)
        assert titles == [name]

    path = tmp_path / "few.csv"
    el.lab.sparse(n=50, p=5).to_csv(path, index=False)
    assert first_title(lambda: el.load_data(path)) == "Reading few.csv"
    fits = el.ols("y ~ d | sw(x1, x2)", path)
    table = fits.table()
    assert first_title(lambda: fits[0].controls) == "controls"
    assert first_title(fits[0].margins) == "margins"  # which a class beside `Fit` defines
    assert first_title(fits.tidy) == "tidy"
    assert first_title(lambda: table.save(tmp_path / "table.md")) == "save"
