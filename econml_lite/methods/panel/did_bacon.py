"""What a two-way fixed effects regression averages (Goodman-Bacon 2021).

Take two cohorts, in the stretch of time over which one adopts and the other does not change. Their
difference in differences counts as the product of four sizes: both cohorts', and the numbers of
periods before and after adoption.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...errors import DataError
from ...inference.printed import Printed
from ...numerics.rows import Array
from ...report import summary as summaries
from ...report.grid import Grid
from ...report.numbers import number
from .did_sample import Sample
from .panel import Panel, lay_out

if TYPE_CHECKING:
    from matplotlib.axes import Axes

KINDS = ("treated vs never", "earlier vs later", "later vs earlier", "later vs always")


@dataclass(frozen=True, eq=False, repr=False)
class Bacon(Printed):
    """A two-way fixed effects regression, as a weighted average of two-by-two comparisons.

    Attributes
    ----------
    estimate
        The regression's coefficient, which is that average.
    """

    estimate: float
    _pairs: pd.DataFrame
    _outcome: str
    _notes: Sequence[str]

    @property
    def pairs(self) -> pd.DataFrame:
        """A row for each cohort and its comparison, which is missing for the never treated."""
        return self._pairs.copy()

    @property
    def by_kind(self) -> pd.DataFrame:
        """Each kind of comparison's total weight, and its mean estimate."""
        pairs = self._pairs
        kinds = pairs.assign(estimate=pairs.estimate * pairs.weight).groupby("kind", observed=True)
        totals = kinds[["estimate", "weight"]].sum()
        return totals.assign(estimate=totals.estimate / totals.weight)

    def summary(self) -> summaries.Summary:
        """The estimate, and the kinds of comparison behind it."""
        title = f"Two-way fixed effects: {number(self.estimate)}, from {len(self._pairs)} pairs"
        return summaries.compose(title, Grid.of(self.by_kind), self._notes)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each comparison's estimate against its weight, and return the matplotlib axes.

        Parameters
        ----------
        ax
            The axes to draw on; by default, new ones.
        """
        from ...report.plots import panel as panel_plots

        return panel_plots.bacon(self._pairs, self.estimate, self._outcome, ax)


def two_by_twos(means: Array, starts: Array, sizes: Array) -> list[tuple[int, int, float, float]]:
    """From cohorts x periods means: each treated cohort, comparison, estimate and weight."""
    periods, pairs = means.shape[1], []
    for k, start in enumerate(starts.tolist()):
        for j, other in enumerate(starts.tolist()):
            first, end = (0, other) if other > start else (other, periods)
            if first < start < end:
                gap = means[k] - means[j]
                weight = sizes[k] * sizes[j] * (start - first) * (end - start)
                pairs.append((k, j, gap[start:end].mean() - gap[first:start].mean(), weight))
    return pairs


def decompose(data: Panel | Sample) -> Bacon:
    design, notes = data.design, []
    if isinstance(data, Panel):
        means, starts, sizes, periods = _of_panel(data)
    else:
        means, starts, sizes, periods = _of_cross_sections(data)
        notes.append(
            "The regression is of each cohort's mean in each period, weighted by the cohort's size."
        )
    if len(design.x) or design.effects:
        notes.append("The regression leaves out the controls.")
    k, j, estimates, weights = map(np.array, zip(*two_by_twos(means, starts, sizes), strict=True))
    never = starts[j] == len(periods)
    kind = np.select([never, starts[j] > starts[k], starts[j] > 0], [0, 1, 2], 3)
    comparison = pd.Series(periods[starts[j] * ~never]).convert_dtypes().mask(never)
    columns = {"cohort": periods[starts[k]], "comparison": comparison}
    columns |= {"kind": pd.Categorical.from_codes(kind, KINDS), "estimate": estimates}
    pairs = pd.DataFrame(columns | {"weight": weights / weights.sum()})
    if (share := pairs.weight[kind >= 2].sum()) > 0:
        notes.append(
            f"{share:.1%} of the weight is on comparisons with units that are already treated, "
            "which are biased if effects change over time."
        )
    return Bacon(float(pairs.estimate @ pairs.weight), pairs, design.outcome_name, notes)


def _of_panel(used: Panel) -> tuple[Array, Array, Array, pd.Index]:
    """The regression would keep the units that are always treated, so these come back."""
    panel = lay_out(used.design, str(used.units.name), str(used.periods.name))
    if not panel.observed.all():
        raise DataError(
            "The decomposition is exact only in a balanced panel, but there are gaps for "
            f"{panel.named(np.any(~panel.observed, axis=1))}. Fit again without those units."
        )
    weights = panel.steady_weights("The decomposition")
    y, d = panel.wide(panel.design.y), panel.wide(panel.design.d.array[:, 0])
    starts, cohort = np.unique((d == 0).sum(axis=1), return_inverse=True)
    members = (cohort == np.arange(len(starts))[:, None]) * (1.0 if weights is None else weights)
    sizes = members.sum(axis=1)
    return members @ y / sizes[:, None], starts, sizes, panel.periods


def _of_cross_sections(sample: Sample) -> tuple[Array, Array, Array, pd.Index]:
    starts, cohort = np.unique(sample.adoption[sample.group], return_inverse=True)
    shape = len(starts), len(sample.periods)
    mass, totals = (
        np.bincount(cohort * shape[1] + sample.period, each, shape[0] * shape[1]).reshape(shape)
        for each in (sample.weights, sample.weights * sample.y)
    )
    if not mass.all():
        raise DataError("The decomposition needs every cohort to be sampled in every period.")
    return totals / mass, starts, mass.sum(axis=1), sample.periods
