"""The result of a method that imputes the treated units' untreated outcomes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...errors import FormulaError, check_count
from ...inference.results import Fit, from_design
from ...numerics.rows import Array
from .panel import Panel
from .placebos import Spread, average_effect, by_event_time, count_measured, misfit

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CounterfactualFit(Fit):
    """The mean gap between the treated units and their counterfactual, after adoption.

    Attributes
    ----------
    pre_rmse
        The root mean square of that gap before adoption, when it should be zero.
    placebo_pvalue
        The share of estimates, the placebos' and the real one, that are at least as large beside
        their own gap before adoption.
    """

    pre_rmse: float
    placebo_pvalue: float
    _path: pd.DataFrame
    _placebo_paths: Array
    _start: int  # the first treated row of the path

    @property
    def path(self) -> pd.DataFrame:
        """The treated units' mean outcome, counterfactual and gap, over time."""
        return self._path.copy()

    @property
    def placebos(self) -> pd.DataFrame:
        """The gap over time in each placebo, one to a column."""
        return pd.DataFrame(self._placebo_paths.T, self._path.index, copy=True)

    def _plots(self) -> dict[str, Callable[["Axes | None"], "Axes"]]:
        from ...report.plots import panel as panel_plots

        start, name = self._path.index[self._start], self.outcome
        return {
            "path": lambda ax: panel_plots.path(self.path, start, name, self.method, ax),
            "gap": lambda ax: panel_plots.gap(self.path["gap"], self.placebos, start, name, ax),
            **super()._plots(),
        }


def check_draws(draws: int, seed: int) -> None:
    check_count("seed", seed, 0)
    check_count("draws", draws, 0)
    if 0 < draws < 20:
        raise FormulaError("draws must be at least 20, or 0 for no standard error.")


def counterfactual_fields(
    panel: Panel,
    adoption: Array,
    gaps: Array,
    spread: Spread,
    facts: Mapping[str, object],
    notes: Sequence[str] = (),
) -> dict[str, Any]:
    """A fit's fields, from its units x periods `gaps`: the outcome less the counterfactual."""
    adopts = adoption < len(panel.periods)
    first, last = adoption[adopts].min(), adoption[adopts].max()
    timeline = panel.periods
    if first < last:
        timeline = pd.RangeIndex(-last, len(panel.periods) - first, name="periods since adoption")
    y = np.where(np.isnan(gaps), np.nan, panel.wide(panel.design.y))
    both, weights = np.array([y[adopts], gaps[adopts]]), panel.mass
    observed, gap = by_event_time(both, adoption[adopts], weights[adopts])
    path = {"observed": observed, "counterfactual": observed - gap, "gap": gap}
    pre_rmse = float(misfit(gap, last))

    facts = {**facts, **panel.facts(), "Treated units": count_measured(gaps, adoption)}
    facts |= {"RMSE before adoption": pre_rmse, "Standard errors": spread.kind}
    warnings = []
    if spread.too_few_units:
        warnings.append(
            f"{panel.design.d.names[0]} has no standard error: there are too few units for "
            "placebos or a bootstrap. Add untreated units."
        )
    return from_design(panel.design, facts, [*panel.notes, *notes, *spread.notes]) | {
        "nobs": int(np.count_nonzero(panel.observed)),
        "names": panel.design.d.names,
        "estimates": np.array([average_effect(gaps, adoption, weights)]),
        "covariance": np.array([[spread.variance]]),
        "df": spread.df,
        "warnings": warnings,
        "pre_rmse": pre_rmse,
        "placebo_pvalue": spread.placebo_pvalue,
        "_path": pd.DataFrame(path, timeline),
        "_placebo_paths": spread.placebo_paths,
        "_start": last,
    }
