"""Boxes and arrows: the causal diagram that a formula assumes, and decision trees."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.text import Text

from ...errors import listing
from .style import GREY, canvas, colour, literal

_PLACES = {
    "instruments": (0.0, 0.5),
    "treatments": (1.0, 0.5),
    "outcome": (2.0, 0.5),
    "controls": (1.5, 1.0),
    "unobserved": (1.5, 0.0),
}
_ARROWS = (
    ("controls", "treatments"),
    ("controls", "outcome"),
    ("controls", "instruments"),
    ("instruments", "treatments"),
    ("unobserved", "treatments"),
    ("unobserved", "outcome"),
    ("treatments", "outcome"),
)


def _box(
    ax: Axes,
    place: tuple[float, float],
    text: str,
    edge: str,
    dashed: bool = False,
    filled: bool = False,
) -> Text:
    face = tuple(0.7 + 0.3 * part for part in to_rgb(edge)) if filled else "white"
    box = {"boxstyle": "round,pad=0.5", "fc": face, "ec": edge, "ls": "--" if dashed else "-"}
    return ax.text(*place, literal(text), ha="center", va="center", bbox=box, size=9, c="black")


def causal_diagram(
    roles: Mapping[str, Sequence[str]], ax: Axes | None = None, randomised: bool = False
) -> Axes:
    """The assumptions are the missing arrows. `roles` lists the variables in each role."""
    ax = canvas(ax, size=(6.4, 3.4))
    texts = {
        role: f"{role.title()}\n{textwrap.fill(listing(names), 24)}"
        for role, names in roles.items()
        if names
    }
    if "instruments" in texts:
        texts["unobserved"] = "Unobserved\nconfounders"
        title = "Assumed: the instruments reach the outcome only through the treatment"
    elif randomised:
        title = "By design: nothing but chance moves the treatment"
    else:
        title = "Assumed: nothing else moves both the treatment and the outcome"
    boxes = {
        role: _box(ax, _PLACES[role], text, colour(0), dashed=role == "unobserved")
        for role, text in texts.items()
    }
    drawn_by_lot = "instruments" if "instruments" in boxes else "treatments"
    for source, target in _ARROWS:
        if source in boxes and target in boxes and not (randomised and target == drawn_by_lot):
            arrow = {
                "arrowstyle": "-|>,head_width=0.3,head_length=0.6",
                "color": colour(1) if source == "treatments" else GREY,
                "patchA": boxes[source].get_bbox_patch(),
                "patchB": boxes[target].get_bbox_patch(),
            }
            ax.annotate("", _PLACES[target], _PLACES[source], arrowprops=arrow, zorder=4)
    xs, ys = zip(*(_PLACES[role] for role in boxes), strict=True)
    ax.set(xlim=(min(xs) - 0.4, max(xs) + 0.4), ylim=(min(ys) - 0.2, 1.2))
    ax.set_title(title, loc="left", fontsize=11)
    ax.set_axis_off()
    return ax


@dataclass(frozen=True)
class Branch:
    """A question with its `yes` and `no` branches, or a leaf if it has neither."""

    text: str
    yes: "Branch | None" = None
    no: "Branch | None" = None
    arm: int | None = None  # of a policy's leaf, which takes that arm's colour; 0 is no treatment


def tree(root: Branch, title: str, ax: Axes | None = None) -> Axes:
    places: dict[int, tuple[float, float]] = {}
    nodes: list[Branch] = []

    def place(node: Branch, depth: int) -> float:
        if node.yes and node.no:
            x = (place(node.yes, depth + 1) + place(node.no, depth + 1)) / 2
        else:
            x = sum(each.yes is None for each in nodes)
        places[id(node)] = (x, -depth)
        nodes.append(node)
        return x

    place(root, 0)
    right, bottom = max(x for x, _ in places.values()), min(y for _, y in places.values())
    ax = canvas(ax, title=title, size=(max(5, 1.25 * (right + 1)), 1.6 - 1.0 * bottom))
    for node in nodes:
        x, y = places[id(node)]
        if node.arm is None:
            _box(ax, (x, y), node.text, colour(0) if node.yes else colour(1))
        else:
            _box(ax, (x, y), node.text, colour(node.arm + 1) if node.arm else GREY, filled=True)
        for answer, child in (("yes", node.yes), ("no", node.no)):
            if child:
                there = places[id(child)]
                ax.plot([x, there[0]], [y, there[1]], color=GREY, linewidth=1, zorder=1)
                side = "right" if answer == "yes" else "left"
                ax.text((x + there[0]) / 2, y - 0.46, f" {answer} ", ha=side, size=8, color=GREY)
    ax.set(xlim=(-0.6, right + 0.6), ylim=(bottom - 0.5, 0.4))
    ax.set_axis_off()
    return ax
