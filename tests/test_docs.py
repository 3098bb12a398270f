"""Every example in the README and the manual runs, and gives what the page shows."""

import ast
import inspect
import re
from typing import get_args

import pytest

import econml_lite as el
from docs.site import reference
from docs.site.examples import EXAMPLE, PAGES, ROOT, run
from econml_lite.methods.verbs import VERBS

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@every_page
def test_examples_run_and_give_what_the_page_shows(page):
    examples = list(run(page))

    for example in examples:
        if example.found["shown"] is not None:
            assert example.printed.split() == example.found["shown"].split()
        if example.pictures:
            assert len(example.figures) == len(example.pictures)
    if len(examples) < len(EXAMPLE.findall(page.read_text("utf-8"))):
        pytest.skip("needs a downloaded data set; set ECONML_LITE_DATA to a folder that holds it")


@every_page
def test_links_lead_to_files(page):
    text = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target


def test_every_picture_is_drawn_by_an_example():
    shown = {
        (page.parent / path).resolve()
        for page in PAGES
        for example in EXAMPLE.finditer(page.read_text("utf-8"))
        for path in re.findall(r"\]\((.*)\)", example["pictures"])
    }
    assert shown == set((ROOT / "docs" / "pictures").resolve().glob("*"))


def test_the_home_page_and_the_readme_list_every_page():
    pages = {page.name for page in PAGES} - {"README.md", "index.md"}
    home, readme = ((ROOT / name).read_text("utf-8") for name in ("docs/index.md", "README.md"))

    assert pages <= set(re.findall(r"^\| \[.*?\]\((.*?)\)", home, re.MULTILINE))
    assert pages <= set(re.findall(r"\(docs/(.*?)\)", readme))


def test_editors_see_every_verb_where_it_lives():
    source = (ROOT / "econml_lite" / "__init__.py").read_text("utf-8")
    imports = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom)]
    seen = {(node.module, alias.name) for node in imports for alias in node.names}

    assert {(f"methods.{verb.module}", name) for name, verb in VERBS.items()} <= seen


def test_the_reference_has_every_public_name_and_every_class_that_a_verb_returns():
    pages = {name: thing for group in reference.public().values() for name, thing in group.items()}

    assert {f"el.{name}" for name in el.__all__} - set(pages) == {"el.lab"}
    assert {f"el.lab.{name}" for name in el.lab.__all__} <= set(pages)
    for group in reference.public().values():  # or two pages would be one file on a Mac
        assert len({name.lower() for name in group}) == len(group)
    for name in VERBS:
        returned = inspect.signature(getattr(el, name)).return_annotation
        if returned != "Axes":
            assert set(get_args(returned) or [returned]) <= set(pages.values()), name


def test_without_the_data_a_page_stops_and_nothing_is_downloaded(tmp_path, monkeypatch):
    monkeypatch.delenv("ECONML_LITE_DATA", raising=False)
    page = tmp_path / "page.md"
    blocks = ["print(1)\n1 + 1", "el.load_data('prop99')", "print(3)"]
    page.write_text("\n\n".join(f"```python\n{code}\n```" for code in blocks))

    assert [(example.printed, example.value) for example in run(page)] == [("1\n", 2)]
