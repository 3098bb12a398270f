"""Inside a learner: the branches that pruning cuts, and the layers of a neural net."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from ...errors import plural
from .style import GREY, canvas, colour, legend, literal

NAMED_SPLITS = 7
LABEL_WIDTH, LABEL_HEIGHT = 0.2, 0.06  # as shares of the plot
MOST_NEURONS = 16  # drawn in one layer


def pruning(splits: pd.DataFrame, chosen: float, title: str, ax: Axes | None = None) -> Axes:
    """A grown tree, with each split at the height of the pruning that removes it."""
    ax = canvas(ax, "", "Pruning: share of the variance per split", title, (7.2, 4.4))
    levels = splits["pruning"]
    floor = min(max(levels.min(), levels.max() / 1e4), chosen or np.inf) / 2
    height = levels.clip(lower=1.2 * floor).to_dict()
    place = _leaf_order(splits)
    kept = levels > (chosen or -np.inf)
    span = levels.max() / floor
    for node in splits.index[kept]:  # parents come first
        # A split that is cut along with its parent would hide in the parent's line.
        room = max(height[node] / span ** (1.2 * LABEL_HEIGHT), np.sqrt(height[node] * chosen))
        for child in {splits["yes"][node], splits["no"][node]} & set(splits.index):
            height[child] = min(height[child], room)
    lines: dict[bool, list[list[tuple[float, float]]]] = {True: [], False: []}
    for node, yes, no in zip(splits.index, splits["yes"], splits["no"], strict=True):
        for child in (yes, no):
            corner, foot = (place[child], height[node]), (place[child], height.get(child, floor))
            if kept[node] and foot[1] < chosen:  # the branch ends where the shears pass
                lines[False].append([(place[child], chosen), foot])
                foot = (place[child], chosen)
            lines[bool(kept[node])].append([(place[node], height[node]), corner, foot])
    cut = f"cut: {plural(int((~kept).sum()), 'split')}"
    ax.add_collection(LineCollection(lines[False], colors=GREY, lw=0.7, alpha=0.7, label=cut))
    left = f"kept: {plural(int(kept.sum()), 'split')}"
    ax.add_collection(LineCollection(lines[True], colors=colour(0), lw=2, label=left))
    if chosen:
        ax.axhline(chosen, color=colour(1), linestyle="--", label=f"pruning = {chosen:.3g}")
    named: list[tuple[float, float]] = []
    for node in levels[kept].sort_values(ascending=False, kind="stable").index[:NAMED_SPLITS]:
        x, own = place[node] / len(splits), np.log(height[node]) / np.log(span)
        for y in (own, own + LABEL_HEIGHT, own - LABEL_HEIGHT):
            if all(abs(x - a) > LABEL_WIDTH or abs(y - b) > 0.9 * LABEL_HEIGHT for a, b in named):
                named.append((x, y))
                box = {"boxstyle": "round,pad=0.25", "fc": "white", "ec": colour(0)}
                text = literal(splits["question"][node])
                ax.text(place[node], span**y, text, ha="center", va="center", size=8, bbox=box)
                break
    ax.set_yscale("log")
    margin = 0.5 + 0.03 * len(splits)
    ax.set(xlim=(-margin, len(splits) + margin), xticks=[])
    ax.set_ylim(floor, max(2, span ** (2 * LABEL_HEIGHT)) * max(levels.max(), chosen))
    ax.set_xlabel(f"The {len(splits) + 1:,} leaves of the grown tree")
    legend(ax, loc="upper left", bbox_to_anchor=(1, 1), reverse=True)
    return ax


def _leaf_order(splits: pd.DataFrame) -> dict[int, float]:
    """Leaves stand in a row, with "yes" to the left, and a split midway between its children."""
    children = dict(zip(splits.index, zip(splits["yes"], splits["no"], strict=True), strict=True))
    place: dict[int, float] = {}
    waiting = [0]
    while waiting:
        if (node := waiting.pop()) in children:
            waiting += reversed(children[node])
        else:
            place[node] = len(place)
    for node in sorted(children, reverse=True):
        place[node] = sum(place[child] for child in children[node]) / 2
    return place


def network(
    weights: Sequence[np.ndarray], inputs: Sequence[str], outcome: str, ax: Axes | None = None
) -> Axes:
    """A column of circles for each layer. `weights` has a matrix from each layer to the next."""
    # A large layer shows the members that weigh most in the next.
    shown = [np.sort(np.argsort(-np.abs(w).sum(axis=1))[:MOST_NEURONS]) for w in weights]
    shown.append(np.array([0]))
    tallest = max(map(len, shown))
    size = (3.4 + 1.7 * len(weights), 1.8 + 0.26 * tallest)
    ax = canvas(ax, title=f"A neural net for {outcome}", size=size)
    heights = [(len(members) - 1) / 2 - np.arange(len(members)) for members in shown]
    for layer, matrix in enumerate(weights):
        drawn = matrix[np.ix_(shown[layer], shown[layer + 1])].ravel()
        ends = [[(layer, a), (layer + 1, b)] for a in heights[layer] for b in heights[layer + 1]]
        shades = [colour(0 if weight > 0 else 1) for weight in drawn]
        widths = 2 * np.abs(drawn) / (np.abs(drawn).max() or 1)
        ax.add_collection(LineCollection(ends, colors=shades, linewidths=widths, alpha=0.5))
    for layer, ys in enumerate(heights):
        ax.scatter(np.full(len(ys), layer), ys, s=150, color="white", ec="0.3", zorder=3)
    for j, y in zip(shown[0], heights[0], strict=True):
        ax.text(-0.1, y, literal(inputs[j]), ha="right", va="center", size=9)
    ax.text(len(weights) + 0.1, 0, literal(outcome), va="center", size=9)
    captions = []
    for layer, matrix in enumerate(weights):
        count = plural(len(matrix), "neuron" if layer else "input")
        captions.append(count if len(matrix) <= MOST_NEURONS else f"{MOST_NEURONS} of {count}")
    ax.set_xticks(range(len(shown)), [*captions, "output"])
    ax.set(xlim=(-0.6, len(weights) + 0.5), ylim=(-tallest / 2 - 0.2, tallest / 2 + 0.2), yticks=[])
    ax.set_xlabel(
        "Blue weights are positive, orange ones negative, and thicker ones larger", size=9
    )
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    ax.grid(False)
    return ax
