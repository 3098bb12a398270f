"""The printed summary of one fit."""

import html
import textwrap
from collections.abc import Mapping, Sequence

import pandas as pd

from .escape import one_line
from .grid import WIDTH, Grid, html_block, html_notes
from .numbers import cell, decimals, interval, number, pvalue


class Summary(str):
    """Text that shows as itself in a terminal, and as HTML in Jupyter."""

    html: str

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


def compose(title: str, *blocks: Grid | Sequence[str]) -> Summary:
    """A title, then tables and paragraphs."""
    title = one_line(title if len(title) <= 160 else f"{title[:157]}...")
    texts, markup = [title], [f'<p style="margin:8px 10px"><b>{html.escape(title)}</b></p>']
    for block in blocks:
        if isinstance(block, Grid):
            texts.append(block.to_text())
            markup.append(block.to_html())
        elif block:
            texts.append("\n".join(textwrap.fill(one_line(note), WIDTH) for note in block))
            markup.append(html_notes(block))
    summary = Summary("\n\n".join(filter(None, texts)))
    summary.html = html_block("".join(markup))
    return summary


def coefficients(tidy: pd.DataFrame, statistic: str, digits: int | None) -> Grid:
    header = ["", "Estimate", "Std. error", statistic, "p-value", "95% interval"]
    rows = [
        [
            str(row.Index),
            number(row.estimate, places),
            number(row.std_error, places),
            number(row.statistic, 2) if abs(row.statistic) < 1e6 else number(row.statistic),
            pvalue(row.pvalue),
            interval(row.ci_low, row.ci_high, places),
        ]
        for row in tidy.itertuples()
        for places in [decimals(row.estimate, row.std_error, digits)]
    ]
    width = len(header) if tidy["std_error"].notna().any() else 2
    return Grid([header[:width]], [[row[:width] for row in rows]])


def facts(values: Mapping[str, object], digits: int | None = None) -> Grid:
    return Grid([], [[[name, cell(v, digits)] for name, v in values.items()]], align="left")
