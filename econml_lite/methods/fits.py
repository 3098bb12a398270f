"""Several fits, which print as their table."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..errors import FormulaError, suggestion
from ..inference.results import Fit
from ..numerics.progress import with_clocks
from ..report.grid import Grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@with_clocks
class Fits(tuple[Fit, ...]):
    """Fits in order. Pick one by its position or its title, and join sequences with `+`."""

    _titles: Sequence[str]

    def __new__(cls, fits: Iterable[Fit] = (), titles: Iterable[str] | None = None) -> "Fits":
        self = super().__new__(cls, fits)
        self._titles = [""] * len(self) if titles is None else list(titles)
        return self

    @property
    def titles(self) -> list[str]:
        """What tells each fit from the others or, failing that, its number."""
        own = self._titles
        if all(own) and len(set(own)) == len(own):
            return list(own)
        return [f"({at}) {title}".rstrip() for at, title in enumerate(own, 1)]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return Fits(super().__getitem__(key), self._titles[key])
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self.titles:
            raise FormulaError(f"No fit has the title {key!r}. {suggestion(key, self.titles)}")
        return self[self.titles.index(key)]

    def __add__(self, other: Any) -> "Fits":
        other = _as_fits(other)
        return Fits([*self, *other], [*self._titles, *other._titles])

    def __radd__(self, other: Any) -> "Fits":
        return _as_fits(other) + self

    @property
    def coef(self) -> pd.DataFrame:
        """The estimates, with a column for each fit."""
        return pd.concat([fit.coef for fit in self], axis=1, keys=self.titles)

    @property
    def se(self) -> pd.DataFrame:
        """The standard errors, with a column for each fit."""
        return pd.concat([fit.se for fit in self], axis=1, keys=self.titles)

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """One row for each coefficient of each fit.

        Parameters
        ----------
        level
            The confidence of the intervals.
        """
        return pd.concat([fit.tidy(level) for fit in self], keys=self.titles, names=["fit", "term"])

    def table(self, **options: Any) -> Grid:
        """The fits side by side.

        Parameters
        ----------
        **options
            Those of `el.table`.
        """
        from .display.table import table

        return table(self, **options)

    def plot(self, **options: Any) -> "Axes":
        """The estimates and their intervals.

        Parameters
        ----------
        **options
            Those of `el.coefplot`.
        """
        from .display.table import coefplot

        return coefplot(dict(zip(self.titles, self, strict=True)), **options)

    def __repr__(self) -> str:
        return repr(self.table()) if self else "No fits."

    def _repr_html_(self) -> str | None:
        return self.table().to_html() if self else None

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and self and name in dir(self[0]):
            raise AttributeError(f"These are {len(self)} fits. Pick one, as in fits[0].{name}.")
        raise AttributeError(f"A sequence of fits has no {name!r}.")


def _as_fits(other: Any) -> Fits:
    if isinstance(other, Fits):
        return other
    fits = list(other) if isinstance(other, list | tuple) else [other]
    if not all(isinstance(fit, Fit) for fit in fits):
        raise TypeError("Only fits can be added to a sequence of fits.")
    return Fits(fits)
