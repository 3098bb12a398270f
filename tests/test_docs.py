"""Every example in the README and the manual runs, and gives what the page shows."""

import re

import pytest

from docs.site.examples import EXAMPLE, PAGES, ROOT, run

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
