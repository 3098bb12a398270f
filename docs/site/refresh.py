"""Rewrite the output and the pictures that pages show: `python -m docs.site.refresh did README`."""

import argparse
import os
from pathlib import Path

from .examples import PAGES, rewritten, run, text_block


def refresh(page: Path) -> None:
    replacements = []
    for example in run(page):
        text = example.source
        if example.found["shown"] is not None:
            text += "\n\n" + text_block(example.printed)
        replacements.append((example, text + example.found["pictures"]))
        if example.pictures:
            for (_, path), figure in zip(example.pictures, example.figures, strict=True):
                (page.parent / path).write_bytes(figure)
    page.write_text(rewritten(page, replacements), "utf-8")


if __name__ == "__main__":
    os.environ["TQDM_DISABLE"] = "1"
    pages = {page.stem: page for page in PAGES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="+", choices=pages, metavar="PAGE")
    for name in parser.parse_args().pages:
        refresh(pages[name])
