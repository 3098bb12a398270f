"""Build the site into build/site. Any warning, such as a broken link, fails the build."""

import argparse
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
from matplotlib.artist import Artist
from sphinx.cmd.build import main as sphinx

from . import reference
from .examples import EXAMPLE, PAGES, ROOT, Example, rewritten, run, text_block

SOURCE = ROOT / "build" / "site-source"
SITE = ROOT / "build" / "site"
NOT_RUN = """\
```{note}
This example needs a data set that was not at hand when the site was built. From here on, the page
shows only the output that is stored with it.
```

"""


def with_results(page: Path) -> str:
    """The page, with what each example gave beneath it."""
    examples = list(run(page))
    text = rewritten(page, [(example, shown(example, page)) for example in examples])
    if not_run := list(EXAMPLE.finditer(text))[len(examples) :]:
        print(f"{page.name}: {len(not_run)} examples not run, as ECONML_LITE_DATA is not set")
        text = text[: not_run[0].start()] + NOT_RUN + text[not_run[0].start() :]
    title, rest = text.split("\n", 1)
    return f"{title}\n{keywords(page)}{rest}"


def shown(example: Example, page: Path) -> str:
    """An example as a notebook would show it: code, printed text, last value and figures."""
    parts = [example.source]
    if example.printed:
        parts.append(text_block(example.printed))
    if hasattr(example.value, "_repr_html_"):
        html = example.value._repr_html_()
        parts.append(f'```{{raw}} html\n<div class="result">{html}</div>\n```')
    elif example.value is not None and not _is_plot(example.value):
        parts.append(text_block(repr(example.value)))
    descriptions = [description for description, _ in example.pictures]
    for number, figure in enumerate(example.figures):
        path = f"drawn/{page.stem}-{example.found.start()}-{number}.png"
        (SOURCE / path).write_bytes(figure)
        description = descriptions[number] if descriptions else "The plot that this code draws"
        parts.append(f"![{description}](/{path})")
    return "\n\n".join(parts)


def _is_plot(value: object) -> bool:
    return isinstance(value.flat[0] if isinstance(value, np.ndarray) else value, Artist)


def keywords(page: Path) -> str:
    """A page's topics on the home page, as index entries, which the search ranks first."""
    home = (ROOT / "docs" / "index.md").read_text("utf-8")
    row = re.search(rf"\({page.name}\) \| (.*) \|", home)
    if not row:
        return ""
    topics = re.split(r",? and |[,:] ", row[1])
    return "\n```{index} " + ", ".join(f"!{topic}" for topic in topics) + "\n```\n"


def menu(entries: list[str], caption: str = "") -> str:
    options = [":hidden:", f":caption: {caption}"] if caption else [":hidden:"]
    return "\n".join(["\n```{toctree}", *options, *entries, "```\n"])


def add_menus() -> None:
    """The menu follows the home page's tables, and the links of the vignettes' index."""
    home = (ROOT / "docs" / "index.md").read_text("utf-8")
    menus = ""
    for section in home.split("\n## ")[1:]:
        rows = re.findall(r"^\| \[(.*?)\]\((.*?)\)", section, re.MULTILINE)
        if rows:
            menus += menu([f"{title} <{path}>" for title, path in rows], section.splitlines()[0])
    names = menu(
        [f"{title} </reference/{group}>" for group, title in reference.GROUPS.items()], "Reference"
    )
    append(SOURCE / "docs" / "index.md", menus + names)

    folder = ROOT / "vignettes"
    index = (folder / "README.md").read_text("utf-8")
    linked = re.findall(r"\]\((\w[\w/]*\.(?:ipynb|md))", index)
    present = [path.relative_to(folder).as_posix() for path in sorted(folder.rglob("[!.]*"))]
    present = [name for name in present if re.fullmatch(r"[\w/]+\.(ipynb|md)", name)]
    entries = [name for name in dict.fromkeys(linked + present) if name != "README.md"]
    entries.sort(key=lambda name: "/" in name)  # solutions come last
    (SOURCE / "vignettes" / "README.md").write_text(index + menu(entries), "utf-8")


def append(path: Path, text: str) -> None:
    path.write_text(path.read_text("utf-8") + text, "utf-8")


def gather(only: list[str]) -> None:
    """Sphinx's source: the repository's pages with their results, and the reference."""
    if not (only and SOURCE.exists()):
        only = [page.stem for page in PAGES]
        for folder in SOURCE, SITE:
            shutil.rmtree(folder, ignore_errors=True)
    (SOURCE / "drawn").mkdir(parents=True, exist_ok=True)
    hidden = shutil.ignore_patterns(".*")
    for folder in "vignettes", "docs/pictures":
        shutil.copytree(ROOT / folder, SOURCE / folder, ignore=hidden, dirs_exist_ok=True)
    shutil.copy2(ROOT / "CHANGELOG.md", SOURCE)
    for page in PAGES:
        if page.stem in (*only, "index"):
            print(f"Running {page.name}", flush=True)
            (SOURCE / page.relative_to(ROOT)).write_text(with_results(page), "utf-8")
    add_menus()
    reference.write(SOURCE / "reference")


if __name__ == "__main__":
    os.environ["TQDM_DISABLE"] = "1"
    parser = argparse.ArgumentParser(prog="python -m docs.site", description=__doc__)
    parser.add_argument("pages", nargs="*", help="run only these, and keep the last build's others")
    gather(parser.parse_args().pages)
    options = ["--fail-on-warning", "--quiet", "--conf-dir", str(Path(__file__).parent)]
    failed = sphinx([*options, "--doctree-dir", str(SOURCE / ".doctrees"), str(SOURCE), str(SITE)])
    if not failed:
        print(f"Open {SITE / 'index.html'}")
    sys.exit(failed)
