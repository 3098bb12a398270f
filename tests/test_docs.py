"""Every Python example in the README and the manual runs, and every link leads somewhere."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from support import skip_without_downloads

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@every_page
def test_examples_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    pattern = r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?"
    for code, shown in re.findall(pattern, page.read_text("utf-8"), re.DOTALL):
        skip_without_downloads(code)
        exec(compile(code, page.name, "exec"), names)
        printed = capsys.readouterr().out
        assert not shown or printed.split() == shown.split()
    plt.close("all")


@every_page
def test_links_lead_to_files(page):
    text = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target
