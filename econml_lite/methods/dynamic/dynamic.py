"""The effect of each period's treatment, when the controls respond to earlier treatment."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from ...debiasing.standard_errors import check_suits_cross_fitting
from ...errors import FormulaError, check_count, plural, verb
from ...inference.results import from_design
from ...inference.uncertainty import median_rule
from ...inference.variances.base import Variance
from ...inference.variances.choice import design_and_variance
from ...inference.variances.time_series import DriscollKraay, NeweyWest
from ...learning import learners
from ...learning.folds import fold_columns, make_splits
from ...model_frame.design import Design
from ...model_frame.requirements import (
    require_intercept,
    require_treatment,
    require_varying_outcome,
)
from ...numerics.rows import side_by_side
from ...numerics.workers import Workers
from .dynamic_fit import DynamicFit
from .fitted_q import Study
from .histories import trace_histories
from .peeling import peel, residualise


@verb
def dynamic(
    formula: str,
    data: Any,
    *,
    unit: str,
    time: str,
    memory: int | None = None,
    learner: Any = "stack",
    folds: int | str | Sequence[str] = 5,
    repeats: int | None = None,
    vcov: str | Variance = "robust",
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
    strata: str | None = None,
    seed: int = 0,
    n_jobs: int = -1,
) -> DynamicFit:
    """Estimate what each period's treatment does to the final outcome.

    Today's treatment changes tomorrow's state, which in turn guides tomorrow's treatment. One
    regression cannot both control for that state and leave it free to respond, so the effects are
    found one period at a time, from the last. Each holds later treatments fixed and lets later
    states respond. They are causal if, in every period, the past captures all confounding.

    Parameters
    ----------
    formula
        "outcome ~ treatments | controls". A row's controls are measured before its treatment. Only
        the last period's outcome is used, and it may be missing in the others.
    data
        A data frame with a row for each unit and period, or the path of a data file.
    unit, time
        The columns that name the unit and the period.
    memory
        How many earlier periods' controls and treatments to adjust for. The default is all of them.
    learner
        As in `dml`: a name such as "linear", "lasso" or "forest", a scikit-learn estimator, a list
        to stack, or a dict with the keys "outcome" and "treatment".
    folds
        A number, a column of fold labels, or a list of such columns. Units stay whole.
    repeats
        How many random splits to take the median of. The default is one.
    vcov
        "robust" allows any dependence within a unit. With `cluster` it is the adjusted jackknife,
        and "CR1", "CR2" and "CR3" are as in `ols`. Also `el.Conley`.
    cluster
        The column, or two columns, of groups of units whose errors may be correlated.
    weights
        A column of sampling weights, the same in all of a unit's rows.
    strata
        In a survey, the column of strata. `cluster` then names the sampling units.
    seed
        Fixes the folds and the learners, and so the result, whatever `n_jobs` is.
    n_jobs
        How many learners to fit at once; -1 uses every core.

    References
    ----------
    Lewis and Syrgkanis (2021); Robins (1994).

    Examples
    --------
    >>> data = el.lab.feedback(n=4000)
    >>> fit = el.dynamic("y ~ d | x", data, unit="id", time="period", learner="linear")
    >>> list(fit.coef.index)
    ['d[1]', 'd[2]']
    """
    if memory is not None:
        check_count("memory", memory, 0)
    if isinstance(vcov, NeweyWest | DriscollKraay):
        raise FormulaError(
            f"{type(vcov).__name__} is for a series of outcomes, but each unit has one final "
            "outcome. The default errors already allow any dependence within a unit."
        )
    design, variance = design_and_variance(
        formula,
        data,
        vcov=vcov,
        strata=strata,
        robust=lambda design: "robust",
        weights=weights,
        cluster=unit if strata is not None and cluster is None else cluster,
        labels={"unit": unit, "time": time, **fold_columns(folds)},
        adjust_groups=True,
        drop_singletons=False,
    )
    check_suits_cross_fitting(vcov, variance)
    _check_model(design)

    # Each unit's history becomes one observation.
    histories = trace_histories(design, unit, time, memory)
    require_varying_outcome(histories.final)
    variance = variance.fitted_to(histories.final)
    final = replace(histories.final, clusters=dict(variance.blocks))
    histories, times = replace(histories, final=final), range(len(histories.periods))
    if repeats is None and not fold_columns(folds):
        repeats = 1
    splits = make_splits(
        final, folds, repeats, seed, side_by_side(*map(histories.treatments, times))
    )

    # Remove what each period's past predicts, then solve from the last period to the first.
    with Workers(n_jobs, len(times) * len(splits), "Cross-fitting") as workers:
        periods = [residualise(histories, t, learner, splits, seed, workers) for t in times]
    solved = [peel(periods, split, variance) for split in range(len(splits))]
    estimates, uncertainty = median_rule(*zip(*solved, strict=True))

    treatments = histories.long.d.names
    explained = pd.DataFrame(
        [period.explained for period in periods],
        [f"{time} {label}" for label in histories.labels],
        [final.outcome_name, *treatments],
    )
    facts = {
        "Past adjusted for": "all" if memory is None else plural(memory, "earlier period"),
        "Learner": learners.label(learner),
        "Cross-fitting": f"{plural(splits[0].n_folds, 'fold')}, {plural(len(splits), 'split')}",
        "Standard errors": str(variance),
        "Units": final.nobs,
        "Periods": len(times),
    }
    note = f"Each effect is on the final {final.outcome_name}, with later treatments held fixed."
    described = from_design(final, facts, [note])
    described["nobs"] = histories.row.size
    return DynamicFit(
        method="Dynamic DML",
        names=[f"{name}[{label}]" for label in histories.labels for name in treatments],
        estimates=estimates,
        details={"Held-out R² from the past": explained},
        _study=Study(histories, learner, splits[0], variance, seed, n_jobs),
        **uncertainty.fields(),
        **described,
    )


def _check_model(design: Design) -> None:
    require_treatment(design)
    require_intercept(design, "dynamic")
    model = design.model
    if len(design.z):
        raise FormulaError("dynamic takes no instruments. Write outcome ~ treatment | controls.")
    if len(model.parts) == 1 and len(model.terms["treatments"]) > 1:
        raise FormulaError(
            "A control that is taken for a treatment would be held fixed in later periods. Put "
            "the controls after a bar, as in 'y ~ d | x'; if there are none, end with '| 1'."
        )
