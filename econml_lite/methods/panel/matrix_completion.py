"""Matrix completion: treat the treated cells as missing, and fill them in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...errors import DataError, check_positive, verb
from ...numerics.low_rank import LowRankProblem
from ...numerics.panel_stack import cell_weights
from ...numerics.rows import Array, weights_at
from .adoption import adoption_dates, keep_periods, treated_cells
from .completion_refit import Start, choose_rank, refit
from .completion_solver import complete, cross_validate, linked
from .counterfactual_fit import CounterfactualFit, check_draws, counterfactual_fields
from .panel import build_panel
from .placebos import uncertainty
from .within import check_overlap, within_variables

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CompletionFit(CounterfactualFit):
    """A counterfactual from a low-rank model of the untreated cells.

    Attributes
    ----------
    penalty, objective
        The weight on the nuclear norm, and the minimum of the penalised problem.
    rank
        The number of factors in the counterfactual.
    slopes
        Of the controls.
    cross_validation
        The held-out mean squared error at each penalty that was tried.
    """

    penalty: float
    rank: int
    objective: float
    slopes: pd.Series
    cross_validation: pd.Series

    def _plots(self) -> dict[str, Callable[["Axes | None"], "Axes"]]:
        from ...report.plots import panel as panel_plots

        kinds = super()._plots()
        if len(self.cross_validation):
            kinds["penalty"] = lambda ax: panel_plots.penalty(self.cross_validation, ax)
        return kinds


@verb
def matrix_completion(
    formula: str,
    data: Any,
    *,
    unit: str,
    time: str,
    weights: str | None = None,
    penalty: float | None = None,
    debias: bool | None = None,
    draws: int = 100,
    seed: int = 0,
) -> CompletionFit:
    """Predict the treated cells from patterns that units share over time, and average the gaps.

    Untreated outcomes are unit effects, period effects, the controls and a low-rank matrix. A
    nuclear-norm penalty, which is the Lasso on singular values, finds the factors, and least
    squares refits them, because shrinking them would leave some of the bias of `did`.

    Parameters
    ----------
    formula
        "outcome ~ treatment | controls". The treatment is 0 before a unit adopts it, and 1 from
        then on. The controls enter linearly, period by period.
    data
        A frame or a path, with one row for each unit and period. It may have gaps.
    unit, time
        The columns that identify them.
    weights
        A column, such as population. It weights the units in the fit, and the average of the gaps.
    penalty
        The weight on the nuclear norm, beside the mean squared error. By default, cross-validated.
    debias
        Whether to refit without the penalty. False gives the estimator of Athey et al. The default
        is to refit, unless `penalty` is given.
    draws
        The most placebos, and bootstrap samples, to run; 0 for no standard error.
    seed
        Fixes the folds and those draws.

    References
    ----------
    Athey, Bayati, Doudchenko, Imbens and Khosravi (2021).

    Examples
    --------
    >>> towns = {"town": list("aaabbbccc"), "year": [1, 2, 3] * 3, "law": [0, 0, 1] + [0] * 6}
    >>> towns["rent"] = [20, 21, 27, 1, 2, 3, 5, 6, 7]
    >>> el.matrix_completion("rent ~ law", towns, unit="town", time="year").coef.round(2).tolist()
    [5.0]
    """
    check_draws(draws, seed)
    if penalty is not None:
        check_positive("penalty", penalty)
    if debias is None:
        debias = penalty is None
    panel = build_panel("matrix_completion", formula, data, unit, time, weights=weights)
    panel, adoption = adoption_dates(panel, "matrix_completion")
    panel, adoption = keep_periods(panel, adoption, np.any(panel.observed, axis=0))
    treated = treated_cells(adoption, len(panel.periods)) & panel.observed
    untreated = panel.observed & ~treated
    lost = treated & ~linked(untreated)
    if (lost == treated).all():
        raise DataError(
            f"There is nothing to compare {panel.named(lost.any(axis=1))} with. Some other units "
            "must be observed untreated, both before and after they adopt."
        )
    within = within_variables(panel, thin_controls=True)
    y, x, sizes = within.y, within.stack.after(1), panel.unit_weights
    check_overlap(panel, LowRankProblem(y, x, untreated), treated & ~lost)

    # Step 1: the penalised fit to the untreated cells.
    penalties = errors = np.zeros(0)
    if penalty is None:
        penalties, errors = cross_validate(y, x, untreated, seed, sizes)
    chosen = float(penalties[errors.argmin()] if penalty is None else penalty)
    penalised = complete(y, x, untreated, chosen, sizes)

    # Step 2: refit its strong factors by least squares.
    slopes, fitted, rank = penalised.slopes, penalised.fitted, penalised.rank
    if debias:
        start = Start.of(penalised)
        rank = choose_rank(y, x, untreated, adoption, start, seed, sizes)
        slopes, fitted = refit(y, x, untreated, start, rank, sizes)

    # Step 3: average the treated cells' gaps, and do it all again on placebos or resampled units.
    def gaps_among(units: Array, dates: Array) -> Array:
        known, own = panel.observed[units], weights_at(sizes, units)
        train = known & ~treated_cells(dates, y.shape[1])
        if debias:
            imputed = refit(y[units], x.at(units), train, start.take(units), rank, own).fitted
        else:
            imputed = complete(y[units], x.at(units), train, chosen, own, tolerance=3e-4).fitted
        return np.where(known & linked(train), y[units] - imputed, np.nan)

    def estimator(samples: Array, parts: Array) -> Array:
        return np.array([gaps_among(units, adoption[parts]) for units in samples])

    gaps = np.where(panel.observed & ~lost, y - fitted, np.nan)
    spread = uncertainty(estimator, adoption, gaps, panel.mass, draws, seed)

    facts = {"Penalty": chosen, "Rank": rank, "Shrinkage": "removed" if debias else "kept"}
    notes = within.notes + panel.dropped_note(lost, "no untreated unit to compare with,")
    if panel.changing_weights().any():
        notes.append("The fit gives each unit its mean weight; the average gives each row its own.")
    fields = counterfactual_fields(panel, adoption, gaps, spread, facts, notes)
    fields["nobs"] -= int(lost.sum())
    return CompletionFit(
        method="Matrix completion",
        penalty=chosen,
        rank=rank,
        objective=2 * penalised.objective / cell_weights(untreated, sizes).sum(),
        slopes=within.labelled(slopes),
        cross_validation=pd.Series(errors, pd.Index(penalties, name="penalty"), name="error"),
        **fields,
    )
