"""k-means: sorting rows into a few types, each gathered round its own mean."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...errors import verb
from ...formula.unsupervised import Clusters, principal_directions
from ...formula.values import Misuse
from ...inference.printed import Printed
from ...numerics.rows import Array
from ...report import summary as summaries
from ...report.drawn import Painter
from .rows import Rows, as_data_error, check_request

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ELBOW = 10  # the most clusters that the elbow plot tries, beside the k that was asked for
MOST_POINTS = 3000


@dataclass(frozen=True, eq=False, repr=False)
class Clustering(Printed, Clusters):
    """The clusters of a formula's rows. `plot()` draws "rows", "centres" or "elbow".

    Attributes
    ----------
    clusters
        Each complete row's cluster, numbered from 1.
    within
        The share of the variance that is left within clusters, which k-means minimises.
    """

    _rows: Rows
    _members: Array

    @property
    def clusters(self) -> pd.Series:
        return pd.Series(self._members + 1, self._rows.design.index, name="cluster")

    @cached_property
    def within(self) -> float:
        return _within(self, self._rows)

    def predict(self, new: Any) -> pd.Series:
        """The cluster of each new row: the one with the nearest centre.

        Parameters
        ----------
        new
            A frame with the formula's variables.
        """
        found = self._rows.applied(new, lambda x: pd.DataFrame({"cluster": self._assign(x) + 1}))
        return found["cluster"].astype("Int64")

    def summary(self) -> summaries.Summary:
        facts = {
            "Rows in each": ", ".join(f"{size:,}" for size in self.sizes),
            "Variance within clusters": f"{self.within:.1%}",
        }
        return self._rows.summary("k-means", self.centres.T.add_prefix("Cluster "), "Means", facts)

    def _plots(self) -> dict[str, Painter]:
        return {"rows": self._plot_rows, **super()._plots(), "elbow": self._plot_elbow}

    def _plot_rows(self, ax: "Axes | None") -> "Axes":
        from ...report.plots import unsupervised as plots

        x, names, centres = self._rows.x, list(self._scaling.names), self.centres.to_numpy()
        total, note = len(x), "Clusters and their centres"
        drawn = np.arange(total)
        if total > MOST_POINTS:
            drawn = np.random.default_rng(0).choice(total, MOST_POINTS, replace=False)
            note += f", for {MOST_POINTS:,} of {total:,} rows"
        points, members = x[drawn], self._members[drawn]
        if len(names) == 1:
            points, names = np.c_[points, members + 1], [*names, "Cluster"]
            centres = np.c_[centres, np.arange(len(centres)) + 1]
        elif len(names) > 2:  # the plane in which the rows spread most
            directions, shares = principal_directions(self._scaling(x), self._rows.mass)
            points, centres = (self._scaling(v) @ directions[:, :2] for v in (points, centres))
            names = [f"Component {j + 1} ({shares[j]:.0%} of the variance)" for j in (0, 1)]
        return plots.clusters(pd.DataFrame(points, columns=names), members, centres, note, ax)

    def _plot_elbow(self, ax: "Axes | None") -> "Axes":
        from ...report.plots import unsupervised as plots

        chosen = len(self._points)
        within = {1: 1.0, chosen: self.within}
        for k in sorted(set(range(2, ELBOW + 1)) - {chosen}):
            try:
                found = Clusters._of(self._scaling, self._rows.x, self._rows.mass, k)
            except Misuse:  # more clusters than distinct rows
                break
            within[k] = _within(found, self._rows)
        return plots.elbow(pd.Series(within).sort_index(), chosen, ax)


def _within(found: Clusters, rows: Rows) -> float:
    z = found._scaling(rows.x)
    left = z - found._points[found._assign(rows.x)]
    return float((rows.mass @ left**2).sum() / (rows.mass @ z**2).sum())


@verb
def kmeans(
    formula: str, data: Any, k: int = 5, *, scale: bool = True, weights: str | None = None
) -> Clustering:
    """Do the rows fall into a few types?

    Each row joins the nearest of k centres, and each centre is the mean of its rows. There are
    always k clusters, whether or not the data have gaps between them.

    Parameters
    ----------
    formula
        "~ variables". A category counts as a dummy for each level, and "~ ." is every column.
    data
        A data frame, a file's path, or a name from `el.catalogue()`.
    k
        The number of clusters.
    scale
        Whether to standardise the variables. False suits variables that share one unit.
    weights
        The column of sampling weights.

    Examples
    --------
    >>> el.kmeans("~ age", wages, k=2).centres["age"].round().tolist()
    [32.0, 50.0]
    """
    check_request(formula, k, 2)
    rows = Rows.of(formula, data, weights)
    scaling = rows.scaling(scale)
    with as_data_error():
        found = Clusters._of(scaling, rows.x, rows.mass, k)
    members = found._assign(rows.x)
    return Clustering(scaling, found._points, np.bincount(members, minlength=k), rows, members)
