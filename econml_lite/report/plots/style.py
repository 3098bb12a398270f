"""The look that every plot shares. It changes no global matplotlib setting."""

import textwrap
from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator

from ..labels import labelled, within

# The Okabe-Ito colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C6D31")
GREY = "#888888"


def colour(position: int) -> str:
    return COLOURS[position % len(COLOURS)]


def literal(text: object) -> str:
    """Users' text, which matplotlib must neither typeset as mathematics nor hide from legends."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def canvas(
    ax: Axes | None, x: str = "", y: str = "", title: str = "", size: tuple[float, float] = (6.4, 4)
) -> Axes:
    """The user's axes, or new ones, labelled and styled."""
    if ax is None:
        ax = plt.subplots(figsize=size, layout="constrained")[1]
        # The ticks' labels reach further anyhow, and measuring a spine lays its ticks out again.
        ax.spines[:].set_in_layout(False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_xlabel(literal(x))
    ax.set_ylabel(literal(y))
    ax.set_title(literal(title), loc="left", fontsize=11)
    ax.grid(color=GREY, alpha=0.15)
    ax.set_axisbelow(True)
    return ax


def legend(ax: Axes, **options: Any) -> None:
    ax.legend(frameon=False, fontsize=9, **options)


def reworded(ax: Axes, labels: Mapping[str, str], title: str | None) -> Axes:
    """Any finished plot, with the user's labels in place of names, and the user's title."""
    if labels:
        _relabel(ax, {literal(name).strip(): literal(label) for name, label in labels.items()})
    if title is not None:
        ax.set_title(literal(title), loc="left", fontsize=11)
    return ax


def _relabel(ax: Axes, labels: Mapping[str, str]) -> None:
    def reword(text: str) -> str:
        as_coefficient = labelled(text, labels)
        return as_coefficient if as_coefficient != text else within(text, labels)

    ax.set_title(reword(ax.get_title("left")), loc="left", fontsize=11)
    texts = [ax.xaxis.label, ax.yaxis.label]
    if key := ax.get_legend():
        texts += [key.get_title(), *key.get_texts()]
    for text in texts:
        text.set_text(reword(text.get_text()))
    for box in ax.texts:  # a label is longer than a name, and must not run into the next box
        lines = box.get_text().splitlines()
        changed = [textwrap.fill(new, 26) if (new := reword(old)) != old else old for old in lines]
        box.set_text("\n".join(changed))
    for axis in (ax.xaxis, ax.yaxis):
        if isinstance(axis.get_major_locator(), FixedLocator):  # its ticks are names
            axis.set_ticklabels([reword(tick.get_text()) for tick in axis.get_ticklabels()])
