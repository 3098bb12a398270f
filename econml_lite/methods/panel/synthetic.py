"""Synthetic control and synthetic difference-in-differences."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...errors import DataError, verb
from ...numerics.low_rank import LowRankProblem
from ...numerics.rows import Array
from .adoption import adoption_dates, keep_periods, treated_cells
from .counterfactual_fit import CounterfactualFit, check_draws, counterfactual_fields
from .panel import Panel, build_panel
from .placebos import uncertainty
from .synthetic_weights import (
    Weighting,
    Weights,
    synthesise,
    synthetic_control_weights,
    synthetic_did_weights,
)
from .within import check_overlap, within_variables

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SyntheticFit(CounterfactualFit):
    """A counterfactual that is a weighted average of untreated units.

    Attributes
    ----------
    slopes
        Of the controls.
    """

    slopes: pd.Series
    _weights: pd.Series
    _time_weights: pd.Series

    @property
    def weights(self) -> pd.Series:
        """Every donor's weight, largest first."""
        return self._weights.sort_values(ascending=False, kind="stable")

    @property
    def time_weights(self) -> pd.Series:
        """The weight of each period before adoption. Synthetic control's are all zero."""
        return self._time_weights.copy()

    def _plots(self) -> dict[str, Callable[["Axes | None"], "Axes"]]:
        from ...report.plots import panel as panel_plots

        return super()._plots() | {"weights": lambda ax: panel_plots.weights(self.weights, ax)}


@verb
def synthetic_control(
    formula: str,
    data: Any,
    *,
    unit: str,
    time: str,
    weights: str | None = None,
    draws: int = 200,
    seed: int = 0,
) -> SyntheticFit:
    """Compare treated units with the mix of untreated ones that tracked them before treatment.

    The weights are non-negative and sum to one, so nothing is extrapolated. A poor match before
    adoption, which `fit.plot()` shows, widens the interval.

    Parameters
    ----------
    formula
        "outcome ~ treatment | controls". The treatment is 0 before a unit adopts it, and 1 from
        then on. The controls' part of the outcome, as fitted to untreated rows, is removed first.
    data
        A frame or a path, with one row for every unit in every period.
    unit, time
        The columns that identify them.
    weights
        A column, such as population. It weights the treated units' mean that the donors must match,
        and the average of the effects.
    draws
        The most placebos, and bootstrap samples, to run; 0 for no standard error.
    seed
        Fixes those draws.

    References
    ----------
    Abadie, Diamond and Hainmueller (2010), matching on every earlier outcome.

    Examples
    --------
    >>> towns = {"town": list("aaabbbccc"), "year": [1, 2, 3] * 3, "law": [0, 0, 1] + [0] * 6}
    >>> towns["rent"] = [2, 3, 9, 1, 2, 3, 5, 6, 7]
    >>> fit = el.synthetic_control("rent ~ law", towns, unit="town", time="year")
    >>> fit.weights.round(2).to_dict(), fit.coef.round(2).tolist()
    ({'b': 0.75, 'c': 0.25}, [5.0])
    """
    names = "synthetic_control", "Synthetic control"
    return _fit(*names, synthetic_control_weights, formula, data, unit, time, weights, draws, seed)


@verb
def synthetic_did(
    formula: str,
    data: Any,
    *,
    unit: str,
    time: str,
    weights: str | None = None,
    draws: int = 200,
    seed: int = 0,
) -> SyntheticFit:
    """Difference-in-differences, after reweighting units and periods to make trends parallel.

    Donors need match only the treated units' trend, not their level. The baseline leans on the
    early periods that most resemble the later ones.

    Parameters
    ----------
    formula
        "outcome ~ treatment | controls". The treatment is 0 before a unit adopts it, and 1 from
        then on. The controls' part of the outcome, as fitted to untreated rows, is removed first.
    data
        A frame or a path, with one row for every unit in every period.
    unit, time
        The columns that identify them.
    weights
        A column, such as population. It weights the treated units' mean that the donors must match,
        and the average of the effects.
    draws
        The most placebos, and bootstrap samples, to run; 0 for no standard error.
    seed
        Fixes those draws.

    References
    ----------
    Arkhangelsky, Athey, Hirshberg, Imbens and Wager (2021).

    Examples
    --------
    >>> towns = {"town": list("aaabbbccc"), "year": [1, 2, 3] * 3, "law": [0, 0, 1] + [0] * 6}
    >>> towns["rent"] = [20, 21, 27, 1, 2, 3, 5, 6, 7]
    >>> el.synthetic_did("rent ~ law", towns, unit="town", time="year").coef.round(2).tolist()
    [5.0]
    """
    names = "synthetic_did", "Synthetic DiD"
    return _fit(*names, synthetic_did_weights, formula, data, unit, time, weights, draws, seed)


def _fit(
    method: str,
    title: str,
    weighting: Weighting,
    formula: str,
    data: Any,
    unit: str,
    time: str,
    weights: str | None,
    draws: int,
    seed: int,
) -> SyntheticFit:
    check_draws(draws, seed)
    panel = build_panel(method, formula, data, unit, time, weights=weights)
    panel, adoption = adoption_dates(panel, method)
    panel, adoption = keep_periods(panel, adoption, np.any(panel.observed, axis=0))
    _check_panel(panel, adoption, method)
    if panel.changing_weights().any():  # the donors can match only one mix of treated units
        note = f"{panel.design.weights_name} changes over time, so each unit gets its mean."
        panel = replace(panel, by_unit=True, notes=[*panel.notes, note])
    y, (x, names, notes) = panel.wide(panel.design.y), _controls(panel, adoption)
    sizes = np.ones(len(y)) if panel.unit_weights is None else panel.unit_weights

    def estimate(samples: Array, parts: Array) -> tuple[Array, dict[int, Weights], Array]:
        dates, net, slopes = adoption[parts], y[samples], np.zeros((len(samples), len(x)))
        if len(x):  # two-way fixed effects, among the untreated cells alone (Kranz 2022)
            untreated = ~treated_cells(dates, y.shape[1])
            for k, units in enumerate(samples):
                problem = LowRankProblem(y[units], x[:, units], untreated, sizes[units])
                slopes[k] = problem.two_way_slopes()
                net[k] -= np.tensordot(slopes[k], x[:, units], 1)
        in_play = np.where(dates < y.shape[1], sizes[parts], sizes[samples])
        return *synthesise(net, in_play, dates, weighting), slopes

    everyone = np.arange(len(y))
    (gaps,), by_cohort, slopes = estimate(everyone[None], everyone)
    spread = uncertainty(lambda *draw: estimate(*draw)[0], adoption, gaps, panel.mass, draws, seed)

    donors, periods = _average_weights(panel, adoption, by_cohort)
    details = _largest("Donors", donors.sort_values(ascending=False, kind="stable"))
    return SyntheticFit(
        method=title,
        details=details | _largest("Periods", periods),
        slopes=pd.Series(slopes[0], names, name="slope"),
        _weights=donors,
        _time_weights=periods,
        **counterfactual_fields(panel, adoption, gaps, spread, {}, notes),
    )


def _controls(panel: Panel, adoption: Array) -> tuple[Array, list[str], list[str]]:
    """A panel for each control that the unit and period effects leave, its name, and notes."""
    part = panel.design.x
    if not len(part):
        return np.zeros((0, *panel.row.shape)), [], []
    within, treated = within_variables(panel), treated_cells(adoption, len(panel.periods))
    check_overlap(panel, LowRankProblem(within.y, within.x[1:], ~treated), treated)
    kept = [part.names.index(name) for name in within.names[1:]]
    x = panel.wide(part.array[:, kept])
    return x - x.mean(axis=(1, 2), keepdims=True), within.names[1:], within.notes


def _check_panel(panel: Panel, adoption: Array, method: str) -> None:
    if not panel.observed.all():
        raise DataError(
            f"{method} needs every unit in every period, but there are gaps for "
            f"{panel.named((~panel.observed).sum(axis=1) > 0)}. Drop those units, or use "
            f"matrix_completion. {' '.join(panel.design.notes)}".strip()
        )
    if adoption.max() < len(panel.periods):
        raise DataError(
            f"{method} needs donors that are never treated. Keep only the periods before "
            f"{panel.named(adoption == adoption.max())} adopt, or use did."
        )


def _average_weights(
    panel: Panel, adoption: Array, by_cohort: dict[int, Weights]
) -> tuple[pd.Series, pd.Series]:
    """Of the donors and of the periods, with each cohort counting as it does in the estimate."""
    n_periods, last = len(panel.periods), max(by_cohort)
    cells = [panel.mass[adoption == start, start:].sum() for start in by_cohort]
    units = [weights.units[0] for weights in by_cohort.values()]
    periods = [np.pad(w.periods[0], (0, last - start)) for start, w in by_cohort.items()]
    return (
        pd.Series(np.average(units, 0, cells), panel.units[adoption == n_periods], name="weight"),
        pd.Series(np.average(periods, 0, cells), panel.periods[:last], name="weight"),
    )


def _largest(title: str, weights: pd.Series) -> dict[str, pd.DataFrame]:
    """A table for the summary, if any of the weights matters."""
    used = weights[weights > 5e-4]
    if len(used) > 10:
        title += f" (largest 10 of {len(used):,})"
        used = used[used.index.isin(used.nlargest(10).index)]
    return {title: used.to_frame()} if len(used) else {}
