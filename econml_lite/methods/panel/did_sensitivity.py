"""Effects when trends are only nearly parallel (Rambachan and Roth 2023).

Suppose that after the baseline the gap in trends moves, in each period, by at most M times its
largest move before it. An effect that lies `horizon` periods from the baseline is then within
M * horizon * (that largest move) of its estimand.

Which move is the largest is unknown. For each one, the two bounds are linear in the estimates, and
so have the interval of Imbens and Manski (2004). The union of those intervals holds the effect with
at least their confidence, since the one for the truly largest move does.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from ...errors import DataError, FormulaError, listing
from ...inference import joint
from ...inference.printed import Printed
from ...numerics.rows import Array
from ...report import summary as summaries
from ...report.grid import Grid
from ...report.numbers import number
from .did_cells import Averages
from .did_study import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes

HALVINGS = 40  # of the gap between a one-sided and a two-sided critical value


def critical_values(level: float, df: Array, widths: Array) -> Array:
    """For bounds that lie `widths` standard errors apart.

    An effect cannot be near both of two distant bounds, so each then needs only a one-sided margin.
    """
    low, high = stdtrit(df, level), joint.t_quantiles(level, df)
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        is_enough = stdtr(df, middle + widths) - stdtr(df, -middle) >= level
        low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
    return high


class Bounds(NamedTuple):
    """The effect comes first in these arrays, and then each move times the horizon."""

    estimates: Array
    covariance: Array
    df: Array
    level: float

    def at(self, magnitude: float) -> tuple[float, float]:
        tilt = magnitude * np.array([[-1], [1]])
        centres = self.estimates[0] + tilt * self.estimates[1:]
        own, moves = self.covariance[0, 0], magnitude**2 * np.diag(self.covariance)[1:]
        errors = np.sqrt(np.maximum(own + 2 * tilt * self.covariance[0, 1:] + moves, 0))
        widths = np.ptp(centres, axis=0) / np.maximum(errors.max(axis=0), 1e-300)
        # Each part brings its own t quantile, in proportion to its share of the variance.
        of_own, of_moves = (
            critical_values(self.level, df, widths) for df in np.split(self.df, [1])
        )
        share = moves / (own + moves + 1e-300)
        margins = ((1 - share) * of_own + share * of_moves) * errors
        # Allowing for more must not rule out what parallel trends allow.
        usual = joint.t_quantiles(self.level, self.df[0]) * np.sqrt(own)
        low = min((centres - margins).min(), self.estimates[0] - usual)
        high = max((centres + margins).max(), self.estimates[0] + usual)
        return float(low), float(high)

    def breakdown(self) -> float:
        """The smallest magnitude at which the set holds zero."""
        from scipy.optimize import brentq

        def distance(magnitude: float) -> float:
            low, high = self.at(magnitude)
            return max(low, -high)

        if distance(0) <= 0:
            return 0.0
        for top in 2.0 ** np.arange(40):
            if distance(top) <= 0:
                return float(brentq(distance, 0, top))
        return np.inf


@dataclass(frozen=True, eq=False, repr=False)
class TrendSensitivity(Printed):
    """How far trends would have to part to explain the effect away.

    Attributes
    ----------
    estimate
        The effect under parallel trends, measured from the last period before adoption.
    breakdown
        The magnitude at which zero enters the set; 0 if it is in the usual interval.
    """

    estimate: float
    breakdown: float
    _bounds: Bounds
    _magnitudes: Array
    _name: str
    _outcome: str
    _notes: Sequence[str]

    @property
    def sets(self) -> pd.DataFrame:
        """The confidence set at each magnitude. At 0 it is the usual interval."""
        return self._sets(self._magnitudes)

    def _sets(self, magnitudes: Array) -> pd.DataFrame:
        ends = [self._bounds.at(each) for each in magnitudes]
        return pd.DataFrame(ends, pd.Index(magnitudes, name="magnitude"), ["ci_low", "ci_high"])

    def summary(self) -> summaries.Summary:
        """The sets, and the breakdown value in words."""
        verdict = "The interval holds zero even under parallel trends."
        if self.breakdown > 0:
            verdict = (
                f"Breakdown value: {number(self.breakdown, 2)}. The set holds zero once trends may "
                "part, in each period, by that many times the most that they did before adoption."
            )
        title = f"Sensitivity of {self._name} to trends: {100 * self._bounds.level:g}% sets"
        sets = Grid.of(self.sets.rename("{:g}".format), None, "Relative magnitude")
        estimate = f"Measured from the last baseline period, the effect is {number(self.estimate)}."
        return summaries.compose(title, sets, [estimate, verdict, *self._notes])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the set against the magnitude, and return the matplotlib axes.

        Parameters
        ----------
        ax
            The axes to draw on; by default, new ones.
        """
        from ...report.plots import panel as panel_plots

        curve = self._sets(np.linspace(0, self._magnitudes.max() or 1, 101))
        return panel_plots.sensitivity(curve, self.estimate, self.breakdown, self._outcome, ax)


def relative_magnitudes(
    study: Study,
    anticipation: int,
    event: int | None,
    magnitudes: Any,
    level: float,
    name: str,
    outcome: str,
) -> TrendSensitivity:
    cells, magnitudes = study.cells, _checked(magnitudes)
    since, exists = cells.since, cells.sizes > 0
    target = since >= 0
    if event is not None:
        seen = np.unique(since[exists & target]).tolist()
        if not isinstance(event, Integral) or event not in seen:
            raise FormulaError(f"event is one of the periods since adoption: {listing(seen)}.")
        target = since == event
    # The effect's key is zero, and so it comes after the event times before adoption.
    averages = cells.by(np.where(target, 0, since), target | (since < -anticipation))
    estimates, found = study.average(averages)
    if found.withheld[-1]:
        raise DataError(f"{name} has no standard error, and so no confidence set.")
    is_baseline = _only_baselines(study, averages)
    known = np.flatnonzero(~found.withheld | is_baseline)
    if len(known) < 3:
        raise DataError(
            "There is no earlier trend to judge by: that takes two periods before adoption, with "
            "standard errors, within the window and ahead of any anticipation."
        )

    distance = np.arange(since.shape[1]) - cells.baselines[:, None]
    horizon = averages.total(cells.shares(averages) * distance)[-1]
    each = np.eye(len(estimates))[known] * ~is_baseline
    mix = np.vstack([each[-1], horizon * np.diff(each[:-1], axis=0)])
    combined = found.of(mix)
    bounds = Bounds(mix @ estimates, combined.covariance, combined.each_df, level)
    lacking = [f"event[{key}]" for key in np.delete(averages.keys, known)]
    notes = [f"Left out for want of a standard error: {listing(lacking)}."] if lacking else []
    estimate = float(estimates[-1])
    return TrendSensitivity(estimate, bounds.breakdown(), bounds, magnitudes, name, outcome, notes)


def _only_baselines(study: Study, averages: Averages) -> Array:
    """The averages that are zero by construction."""
    periods = np.arange(averages.labels.shape[1])
    return averages.total(periods != study.cells.baselines[:, None]) == 0


def _checked(magnitudes: Any) -> Array:
    given = np.ravel(np.array(magnitudes, dtype=object)).tolist()
    if not given or not all(isinstance(each, Real) and 0 <= float(each) < np.inf for each in given):
        raise FormulaError(
            f"magnitudes are numbers of 0 or more, such as [1, 2], not {magnitudes!r}."
        )
    return np.unique(np.array([0, *given], dtype=float))
