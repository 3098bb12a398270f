"""Runs a page's examples, for the site, for the tests and to refresh what the page shows."""

import ast
import os
import re
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass
from io import BytesIO, StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from PIL import Image

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
INSTALLED = {"wages", "card", "mroz"}

# A Python block; then, if the page shows them, what it prints and the pictures that it draws.
EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```$"
    r"(?:\n\n```text\n(?P<shown>.*?)^```$)?"
    r"(?P<pictures>(?:\n\n?!\[[^\n]*\))*)",
    re.DOTALL | re.MULTILINE,
)


@dataclass
class Example:
    """A block as the page has it, and what running it gave."""

    found: re.Match[str]
    printed: str
    value: object  # of the last line, as in a notebook
    figures: list[bytes]

    @property
    def source(self) -> str:
        return f"```python\n{self.found['code']}```"

    @property
    def pictures(self) -> list[tuple[str, str]]:
        """The description and the path of each picture that the page shows."""
        return re.findall(r"!\[(.*)\]\((.*)\)", self.found["pictures"])


def lacks_data(code: str) -> bool:
    """Whether the code would download a data set, which no test and no build may do."""
    wanted = set(re.findall(r"load_data\(\s*[\"'](\w+)[\"']", code))
    return bool(wanted - INSTALLED) and "ECONML_LITE_DATA" not in os.environ


def run(page: Path) -> Iterator[Example]:
    """The page's blocks in order, in a scratch folder, up to the first that lacks its data."""
    text = page.read_text("utf-8")
    names: dict[str, object] = {}
    with TemporaryDirectory() as scratch:
        for found in EXAMPLE.finditer(text):
            if lacks_data(found["code"]):
                return
            lines_above = "\n" * text.count("\n", 0, found.start("code"))  # for tracebacks
            plt.close("all")
            with chdir(scratch), redirect_stdout(StringIO()) as printed:
                value = _execute(lines_above + found["code"], str(page), names)
            figures = [_png(plt.figure(number)) for number in plt.get_fignums()]
            plt.close("all")
            yield Example(found, printed.getvalue(), value, figures)


def rewritten(page: Path, replacements: list[tuple[Example, str]]) -> str:
    """The page's text, with new text in place of these examples."""
    new = {example.found.start(): text for example, text in replacements}
    return EXAMPLE.sub(lambda found: new.get(found.start(), found[0]), page.read_text("utf-8"))


def text_block(text: str) -> str:
    lines = [line.rstrip() for line in text.rstrip().splitlines()]
    return "\n".join(["```text", *lines, "```"])


def _execute(code: str, path: str, names: dict[str, object]) -> object:
    tree = ast.parse(code, path)
    last = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, path, "exec"), names)
    if isinstance(last, ast.Expr):
        return eval(compile(ast.Expression(last.value), path, "eval"), names)
    return None


def _png(figure: Figure) -> bytes:
    full, small = BytesIO(), BytesIO()
    figure.savefig(full, format="png", dpi=120, bbox_inches="tight")
    # A palette makes the file a third of the size, and some of these are committed.
    Image.open(full).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(
        small, "png", optimize=True
    )
    return small.getvalue()
