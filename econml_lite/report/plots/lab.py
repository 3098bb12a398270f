"""Pictures of simulations."""

from collections.abc import Sequence
from math import ceil

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from ...errors import FormulaError
from .style import GREY, canvas, colour, legend, literal

BINS = 44
MOST_NAMED_FOLDS = 10
WIDEST_SHARED = 12  # a panel that needs a longer axis gets its own


def sampling_distributions(draws: pd.DataFrame, ax: Axes | Sequence[Axes] | None) -> np.ndarray:
    """A histogram of each estimator's scaled errors, with the standard normal drawn over it."""
    groups = list(draws.dropna(subset="estimate").groupby("estimator", sort=False))
    axes = _panels(len(groups)) if ax is None else np.ravel(np.array(ax, dtype=object))
    if len(axes) != len(groups):
        raise FormulaError(f"ax must hold one axes for each of the {len(groups)} estimators.")
    scaled = [_scaled_errors(own) for _, own in groups]
    reaches = [max(5, 1.1 * values.abs().quantile(0.99)) for values in scaled]
    shared = max((reach for reach in reaches if reach <= WIDEST_SHARED), default=0)
    for at, ((name, own), values) in enumerate(zip(groups, scaled, strict=True)):
        coverage = own["covers"].mean()
        title = f"{name}\n" + ("" if np.isnan(coverage) else f"coverage {coverage:.0%}")
        panel = canvas(axes[at], f"(estimate − truth) / {values.name}", title=title)
        _against_normal(panel, values.to_numpy(), max(shared, reaches[at]), colour(at))
    legend(axes[0], loc="upper left", handlelength=1)
    return axes


def _scaled_errors(draws: pd.DataFrame) -> pd.Series:
    """In units of the reported standard error or, failing that, of the estimates' own spread."""
    errors = draws["estimate"] - draws["truth"]
    if (draws["std_error"] > 0).all():
        return (errors / draws["std_error"]).rename("SE")
    return (errors / (errors.std() or 1)).rename("SD")


def _panels(count: int) -> np.ndarray:
    across = count if count <= 4 else 4 if count % 4 == 0 else 3
    down = ceil(count / across)
    figure = plt.figure(figsize=(max(3.1 * across, 5), 3 * down), layout="constrained")
    return np.array([figure.add_subplot(down, across, at + 1) for at in range(count)])


def _against_normal(ax: Axes, values: np.ndarray, reach: float, shade: str) -> None:
    counts, edges = np.histogram(values, BINS * (1 + int(reach > WIDEST_SHARED)), (-reach, reach))
    heights = counts / len(values) / np.diff(edges)
    ax.stairs(heights, edges, fill=True, color=shade, alpha=0.6)
    grid = np.linspace(-5, 5, 200)
    ax.plot(grid, np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), color="0.3", lw=1.3, label="N(0, 1)")
    ax.set(xlim=(-reach, reach), ylim=(0, max(0.55, 1.1 * heights.max())), yticks=[])
    ax.locator_params(axis="x", nbins=6, integer=True)
    ax.spines["left"].set_visible(False)


def curves(
    table: pd.DataFrame,
    measure: str,
    title: str,
    benchmark: tuple[str, float],
    ax: Axes | None,
    theory: str | None = None,
) -> Axes:
    ax = canvas(ax, str(table.index.name), measure, title)
    for at, name in enumerate(table):
        if name == theory:
            ax.plot(table[name], ":", color="black", label=literal(name))
        else:
            ax.plot(table[name], "o-", color=colour(at), markersize=4, label=literal(name))
    ax.axhline(benchmark[1], color=GREY, linestyle="--", label=benchmark[0], zorder=1)
    legend(ax)
    return ax


def folds(sizes: np.ndarray, title: str, ax: Axes | None = None) -> Axes:
    """A row for each round of cross-fitting, and a last one that gathers the predicted folds."""
    count = len(sizes)
    across = f"The {sizes.sum():,} rows, sorted by fold"
    ax = canvas(ax, across, "", title, (6.8, 2 + 0.36 * min(count, 16)))
    starts, last = sizes.cumsum() - sizes, count + 0.6
    learn, predict = "#CCE3F0", colour(1)
    for turn in range(count):
        shades = [predict if fold == turn else learn for fold in range(count)]
        ax.broken_barh(np.c_[starts, sizes].tolist(), (turn - 0.4, 0.8), fc=shades, ec="white")
    ax.broken_barh(np.c_[starts, sizes].tolist(), (last - 0.4, 0.8), fc=predict, ec="white")
    named = range(0, count, ceil(count / MOST_NAMED_FOLDS))
    middles = starts + sizes / 2
    for fold in named:
        arrow = {"arrowstyle": "-|>", "color": predict, "linewidth": 1}
        ax.annotate("", (middles[fold], last - 0.4), (middles[fold], fold + 0.3), arrowprops=arrow)
    ax.set_xticks(middles[named], [str(fold + 1) for fold in named])
    ax.set_yticks([*named, last], [*(f"Round {turn + 1}" for turn in named), "All residuals"])
    ax.set(xlim=(0, sizes.sum()), ylim=(last + 0.6, -0.6))
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    ax.grid(False)
    key = [Patch(color=learn, label="learned from"), Patch(color=predict, label="predicted")]
    legend(ax, handles=key, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
