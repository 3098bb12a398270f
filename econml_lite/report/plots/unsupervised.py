"""Pictures of principal components, clusters and topics."""

from collections.abc import Mapping
from math import ceil

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from .style import COLOURS, GREY, canvas, colour, legend, literal

MOST_COMPONENTS = 20  # in a scree plot, unless more were kept
MOST_VARIABLES = 20
MOST_TOPICS = 20
TOPICS_ACROSS = 4
MARKERS = "os^Dv"


def scree(shares: np.ndarray, kept: int, ax: Axes | None = None) -> Axes:
    """Each component's share of the variance, and their running total."""
    shown = shares[: max(MOST_COMPONENTS, kept + 5)]
    title = "Scree plot"
    if len(shown) < len(shares):
        title += f": the first {len(shown)} of {len(shares):,} components"
    ax = canvas(ax, "Component", "Share of the variance", title)
    numbers = np.arange(1, len(shown) + 1)
    ax.bar(numbers[:kept], shown[:kept], color=colour(0), label=f"kept: {shares[:kept].sum():.0%}")
    if kept < len(shown):
        ax.bar(numbers[kept:], shown[kept:], color=GREY, alpha=0.5, label="left out")
    ax.plot(numbers, shown.cumsum(), "o-", color=colour(1), markersize=3, label="running total")
    ax.set(xlim=(0.4, len(shown) + 0.6), ylim=(0, 1.03))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def profiles(values: pd.DataFrame, measure: str, ax: Axes | None = None) -> Axes:
    """A row for each variable, with a dot for each column: a component, or a cluster."""
    kind, left_out = str(values.columns.name), []
    if values.shape[1] > len(COLOURS):
        left_out.append(f"the first {len(COLOURS)} of {values.shape[1]:,} {kind}s")
        values = values.iloc[:, : len(COLOURS)]
    if len(values) > MOST_VARIABLES:
        left_out.append(f"the {MOST_VARIABLES} largest of {len(values):,} variables")
        largest = np.argsort(-values.abs().max(axis=1).to_numpy())[:MOST_VARIABLES]
        values = values.iloc[np.sort(largest)]
    title = ", and ".join(left_out).capitalize()
    ax = canvas(ax, measure, "", title, (6.4, max(1.5 + 0.28 * len(values), 2.6)))
    rows = np.arange(len(values))
    ax.axvline(0, color=GREY, linewidth=1)
    for at, (name, own) in enumerate(values.items()):
        beside = rows + 0.5 * (at - (values.shape[1] - 1) / 2) / values.shape[1]
        ax.plot(own.to_numpy(), beside, "o", color=colour(at), label=f"{kind} {name}")
    ax.set_yticks(rows, [literal(name) for name in values.index])
    ax.set_ylim(len(values) - 0.5, -0.5)
    legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def clusters(
    points: pd.DataFrame, members: np.ndarray, centres: np.ndarray, note: str, ax: Axes | None
) -> Axes:
    """Rows in two dimensions, coloured by cluster, with each cluster's number at its centre."""
    across, up = points.columns
    ax = canvas(ax, across, up, note)
    opacity = 0.8 if len(points) < 300 else 0.35
    for at, (left, top) in enumerate(centres):
        marker = MARKERS[at // len(COLOURS) % len(MARKERS)]
        x, y = points.to_numpy()[members == at].T
        ax.scatter(x, y, s=18, color=colour(at), marker=marker, alpha=opacity, lw=0)
        ring = {"boxstyle": "circle,pad=0.25", "fc": "white", "ec": colour(at), "lw": 1.5}
        ax.text(left, top, str(at + 1), ha="center", va="center", size=9, c="black", bbox=ring)
    return ax


def elbow(within: pd.Series, chosen: int, ax: Axes | None = None) -> Axes:
    ax = canvas(ax, "Number of clusters", "Share of the variance within clusters", "Elbow plot")
    ax.plot(within, "o-", color=colour(0), markersize=4)
    ax.axvline(chosen, color=GREY, linestyle="--", label=f"k = {chosen}")
    ax.set_ylim(0, 1.03)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    legend(ax)
    return ax


def top_words(topics: Mapping[int, pd.Series], ax: Axes | None = None) -> Axes:
    """A block of bars for each topic: its heaviest words, against the heaviest of all."""
    shown = dict(list(topics.items())[:MOST_TOPICS])
    title = "Each topic's heaviest words"
    if len(shown) < len(topics):
        title += f": the first {len(shown)} of {len(topics):,} topics"
    across, lines = min(len(shown), TOPICS_ACROSS), 2 + max(map(len, shown.values()))
    down = ceil(len(shown) / across)
    ax = canvas(ax, title=title, size=(max(2.1 * across, 5), 0.5 + 0.22 * lines * down))
    heaviest = max(words.max() for words in shown.values())
    for at, (topic, words) in enumerate(shown.items()):
        left, top = at % across, lines * (at // across)
        rows = top + 1 + np.arange(len(words))
        ax.text(left, top, f"Topic {topic}", va="center", size=10, weight="bold")
        ax.barh(rows, 0.9 * words / heaviest, 0.85, left, color=colour(at), alpha=0.3)
        for row, word in zip(rows.tolist(), words.index, strict=True):
            ax.text(left + 0.02, row, literal(word), va="center", size=9, clip_on=True)
    ax.set(xlim=(0, across), ylim=(lines * down - 1, -1))
    ax.set_axis_off()
    return ax
