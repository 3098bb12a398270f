"""Every notebook runs and is stored clean, its exercises are solved, and the index is complete."""

import os
import re
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient
from support import skip_without_downloads

ROOT = Path(__file__).parent.parent
# Figures from the literature, which a run must print.
PUBLISHED = {
    "predicting_wages": ["wage 15.53", "165.680", "165.119"],
    "gender_gap": ["16.12 14.72", "[-2.66, -0.99] [-2.71, -1.05]", "-1.83 -1.88 -1.83 -1.88"],
    "ajr": ["0.94 1.00 1.28 1.21 0.58 0.58 0.98 1.11 0.98", "[0.70, 1.43]", "(0.21) (0.80)"],
}
every_notebook = pytest.mark.parametrize(
    "path", sorted((ROOT / "vignettes").glob("*.ipynb")), ids=lambda path: path.stem
)
VIGNETTES = ROOT / "vignettes"
INDEX = (VIGNETTES / "README.md").read_text("utf-8")
every_name = pytest.mark.parametrize("name", sorted(p.stem for p in VIGNETTES.glob("*.ipynb")))


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def shown(notebook):
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    return "\n".join(o.get("text") or o.get("data", {}).get("text/plain", "") for o in outputs)


@pytest.mark.notebooks
@every_notebook
def test_the_notebook_runs(path, tmp_path):
    notebook = nbformat.read(path, 4)
    code = "\n".join(cell.source for cell in code_cells(notebook))
    environment = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    environment["PYTHONPATH"] = str(ROOT)
    skip_without_downloads(code)
    # With no folders to search, the only kernel is that of the Python running the tests.
    kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))

    client = NotebookClient(notebook, kernel, timeout=600)
    client.execute(cwd=str(tmp_path), env=environment, cleanup_kc=True)

    assert "Warning:" not in shown(notebook)
    for figure in PUBLISHED.get(path.stem, ()):
        assert figure in " ".join(shown(notebook).split())


@every_notebook
def test_the_stored_notebook_is_ready_to_read(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    cells = code_cells(notebook)

    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not any(output.output_type == "error" for cell in cells for output in cell.outputs)
    assert not re.search(r"site-packages|/(home|tmp|Users)/|%\|", shown(notebook))
    assert f"({path.name})" in (path.parent / "README.md").read_text("utf-8")


def sources(name, kind):
    cells = nbformat.read(VIGNETTES / f"{name}.ipynb", 4).cells
    return "\n".join(cell.source for cell in cells if cell.cell_type == kind)


def solutions(name):
    return (VIGNETTES / "solutions" / f"{name}.md").read_text("utf-8")


def blocks(page):
    return re.findall(r"```python\n(.*?)```", page, re.DOTALL)


def section(heading):
    return INDEX.split(f"\n## {heading}\n")[1].split("\n## ")[0]


@pytest.mark.notebooks
@every_name
def test_the_solutions_give_the_answers_that_they_state(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    setup, *answers = blocks(solutions(name))
    skip_without_downloads("".join([setup, *answers]))
    names = {}
    with joblib.parallel_config("sequential"):  # starting workers would cost more than they save
        for number, code in enumerate([setup, *answers]):
            exec(compile(code, f"{name}, exercise {number}", "exec"), names)
    plt.close("all")


@every_name
def test_every_exercise_has_a_solution_that_checks_itself(name):
    exercises = sources(name, "markdown").split("## Exercises")[1]
    _, *answers = re.split(r"^## ", solutions(name), flags=re.MULTILINE)

    asked = re.findall(r"^(\d+)\. ", exercises, re.MULTILINE)
    assert asked == [answer.split(".")[0] for answer in answers] != []
    assert all("assert " in "".join(blocks(answer)) for answer in answers)
    assert f"(solutions/{name}.md)" in INDEX


@every_name
def test_the_syllabus_has_a_week_for_every_notebook(name):
    assert f"({name}.ipynb)" in section("A syllabus")


def test_each_call_in_the_map_of_the_lectures_is_run_by_its_notebook():
    rows = re.findall(r"^\|(?! Slide|---)(.*)\|$", section("From the lectures"), re.MULTILINE)
    assert len(rows) > 40
    for row in rows:
        item, calls, notebook = re.split(r"(?<!\\)\|", row)[:3]
        (name,) = re.findall(r"\((\w+)\.ipynb\)", notebook)
        code = "".join(sources(name, "code").split())
        written = re.findall(r"`(.+?)`", calls.replace(r"\|", "|"))
        assert written, item
        for call in written:
            pieces = map(re.escape, "".join(call.split()).split("..."))
            assert re.search(".{0,200}?".join(pieces), code), f"{call} is not in {name}"
