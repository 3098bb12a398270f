"""How results draw themselves."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from ..errors import check_choice
from .labels import Labels, checked_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Painter = Callable[["Axes | None"], "Axes"]


def worded(ax: "Axes", labels: Labels, title: str | None) -> "Axes":
    """A finished plot, with the user's labels and title. Only now is matplotlib imported."""
    from .plots.style import reworded

    return reworded(ax, checked_labels(labels), title)


class Drawn:
    """A result with one picture, which `_draw` makes."""

    def _draw(self, ax: "Axes | None") -> "Axes":
        raise NotImplementedError

    def plot(
        self, ax: "Axes | None" = None, *, labels: Labels = None, title: str | None = None
    ) -> "Axes":
        """Draw the picture that the result's own help describes, and return the axes.

        Parameters
        ----------
        ax
            The matplotlib axes to draw on; new ones by default.
        labels
            What to print for a variable, by its name.
        title
            Above the plot.
        """
        return worded(self._draw(ax), labels, title)


class DrawnByKind:
    """A result with several pictures, which `_plots` names. The first is the default."""

    def _plots(self) -> dict[str, Painter]:
        raise NotImplementedError

    def plot(
        self,
        kind: str | None = None,
        ax: "Axes | None" = None,
        *,
        labels: Labels = None,
        title: str | None = None,
    ) -> "Axes":
        """Draw one of the pictures that the result's own help lists, and return the axes.

        Parameters
        ----------
        kind
            The picture's name; by default, the first.
        ax
            The matplotlib axes to draw on; new ones by default.
        labels
            What to print for a variable, by its name.
        title
            Above the plot.
        """
        kinds = self._plots()
        if kind is not None:
            check_choice("kind", kind, kinds)
        return worded(kinds[kind or next(iter(kinds))](ax), labels, title)
