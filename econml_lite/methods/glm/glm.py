"""Logit, probit and Poisson regression: the outcome's mean is a known function of an index."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...errors import DataError, FormulaError, check_choice, verb
from ...inference.influence import check_spare_rows
from ...inference.variances.base import Variance
from ...inference.variances.choice import choose, design_and_variance
from ...inference.variances.clustered import Clustered
from ...inference.variances.information import InverseInformation
from ...learning.plugin_lasso import PluginPenalty
from ...model_frame.design import Design, check_clusters
from ...model_frame.requirements import require_intercept, require_treatment
from ...model_frame.small_categories import with_whole_categories
from ...numerics.absorb import parameters
from ...numerics.families import LOGIT, POISSON, PROBIT, Family
from ...numerics.rows import extremes
from .estimation import Remaining, column_names, estimate
from .existence import Columns
from .glm_fit import LikelihoodFit
from .groups import short_groups, short_slopes
from .incidental import Correction, corrected
from .selection import double_selection


@verb
def logit(
    formula: str,
    data: Any,
    *,
    vcov: str | Variance = "robust",
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
    strata: str | None = None,
    selection: str | None = None,
    penalty: PluginPenalty | None = None,
    bias_correction: bool = True,
    drop_singletons: bool = True,
) -> LikelihoodFit:
    """How does the treatment change the chance of a 0/1 outcome, or the mean of a share?

    A coefficient is a change in the log odds. The summary puts the change in the probability beside
    it, and `fit.margins()` has more.

    Parameters
    ----------
    formula
        "outcome ~ treatments | controls". With no "|", every term is reported. `fe(g)` absorbs
        groups, and `offset(v)` adds v to the index with a coefficient of one.
    data, cluster, strata, drop_singletons
        As in `ols`.
    vcov
        As in `ols`, except that "iid" is the inverse information: it trusts the model's variance.
    weights
        A column, or an expression, that multiplies each row's log-likelihood.
    selection
        "double" keeps only the controls that a Lasso chooses for the outcome or a treatment. Those
        in `always()`, and groups, are never penalised.
    penalty
        With `selection`, an `el.PluginPenalty` that holds the Lasso's constants.
    bias_correction
        Whether to remove the bias that an effect for each of many small groups gives the slopes.
        False gives the plain maximum of the likelihood, as fixest does.

    References
    ----------
    Chamberlain (1980); Papke and Wooldridge (1996); Belloni, Chernozhukov and Wei (2016).

    Examples
    --------
    >>> fit = el.logit("I(wage > 25) ~ female | educ + poly(exp, 2)", wages)
    >>> fit.margins().coef.round(2).to_dict()
    {'female': -0.12}
    """
    sample = {"cluster": cluster, "weights": weights, "strata": strata}
    return _fit(
        LOGIT, formula, data, vcov, sample, selection, penalty, bias_correction, drop_singletons
    )


@verb
def probit(
    formula: str,
    data: Any,
    *,
    vcov: str | Variance = "robust",
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
    strata: str | None = None,
    selection: str | None = None,
    penalty: PluginPenalty | None = None,
    bias_correction: bool = True,
    drop_singletons: bool = True,
) -> LikelihoodFit:
    """The logit's question, when the unobserved part of the choice is normal.

    A coefficient is in standard deviations of that part. Marginal effects are close to the logit's.

    Parameters
    ----------
    formula, data, vcov, cluster, weights, strata, selection, penalty, drop_singletons
        As in `logit`. The errors use the expected information, as R's do.
    bias_correction
        As in `logit`.

    References
    ----------
    Bliss (1934); Fernández-Val (2009).

    Examples
    --------
    >>> fit = el.probit("I(wage > 25) ~ female | educ + poly(exp, 2)", wages)
    >>> fit.margins().coef.round(2).to_dict()
    {'female': -0.12}
    """
    sample = {"cluster": cluster, "weights": weights, "strata": strata}
    return _fit(
        PROBIT, formula, data, vcov, sample, selection, penalty, bias_correction, drop_singletons
    )


@verb
def poisson(
    formula: str,
    data: Any,
    *,
    vcov: str | Variance = "robust",
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
    strata: str | None = None,
    selection: str | None = None,
    penalty: PluginPenalty | None = None,
    drop_singletons: bool = True,
) -> LikelihoodFit:
    """By what factor does the treatment change the mean of a count, or of any amount with zeros?

    A coefficient b multiplies the mean by exp(b). Only the mean has to be right: the outcome need
    not be Poisson, or even whole, and fixed effects bring no bias in short panels.

    Parameters
    ----------
    formula
        As in `logit`. For a rate, add the exposure to the controls: `offset(log(population))`.
    data, vcov, cluster, weights, strata, selection, penalty, drop_singletons
        As in `logit`.

    References
    ----------
    Santos Silva and Tenreyro (2006); Correia, Guimarães and Zylkin (2020).

    Examples
    --------
    >>> el.poisson("wage ~ female | educ + poly(exp, 2)", wages).coef.round(2).to_dict()
    {'female': -0.23}
    """
    sample = {"cluster": cluster, "weights": weights, "strata": strata}
    return _fit(POISSON, formula, data, vcov, sample, selection, penalty, False, drop_singletons)


def _fit(
    family: Family,
    formula: str,
    data: Any,
    vcov: str | Variance,
    sample: dict[str, Any],
    selection: str | None,
    penalty: PluginPenalty | None,
    bias_correction: bool,
    drop_singletons: bool,
) -> LikelihoodFit:
    _check_options(selection, penalty, bias_correction)
    read = partial(design_and_variance, formula, data, vcov=vcov, in_partitions=True, offset=True)
    design, variance = read(adjust_groups=True, drop_singletons=drop_singletons, **sample)
    if selection is None and design.model.implied_effects and not design.model.absorbed:
        # With no penalty a few categories are safe as dummies, which have marginal effects.
        design, variance = read(drop_singletons=drop_singletons, **sample)
    _check_model(design, family, selection)

    offered, selected = len(design.x), None
    if selection is not None:
        design, selected = double_selection(
            with_whole_categories(design), family, penalty or PluginPenalty()
        )

    # Maximise the likelihood, on the rows that no coefficient can predict perfectly.
    with design.threads():
        rows, maximum = estimate(Remaining.of(design), family, drop_singletons)
    columns = Columns.of(rows, maximum)
    n_parameters = maximum.regression.rank + parameters(list(rows.design.effects.values()))
    check_spare_rows(rows.design.nobs, n_parameters)

    # An effect for each of many small groups biases a logit or a probit, but not a Poisson.
    slopes = {} if family is POISSON else short_slopes(rows.design)
    short = short_groups(rows.design, rows.whole, slopes)
    correction = Correction({} if family is POISSON else short, slopes)
    if bias_correction:
        correction = Correction.choose(maximum, short, slopes)
    found = corrected(maximum, correction) if correction.method else maximum

    variance = _for_remaining_rows(variance, vcov, rows, bool(short))
    influence = found.influence(np.flatnonzero(columns.reported), variance)
    uncertainty = variance.assess(influence)
    return LikelihoodFit.of(
        rows, columns, found, maximum, variance, uncertainty, correction, offered, selected
    )


def _check_options(selection: str | None, penalty: object, bias_correction: object) -> None:
    if selection is not None:
        check_choice("selection", selection, ["double"])
    if penalty is not None and (selection is None or not isinstance(penalty, PluginPenalty)):
        raise FormulaError("penalty is an el.PluginPenalty, and goes with selection='double'.")
    if not isinstance(bias_correction, bool | np.bool_):
        raise FormulaError(f"bias_correction is True or False, not {bias_correction!r}.")


def _check_model(design: Design, family: Family, selection: str | None) -> None:
    model, name = design.model, design.outcome_name
    if len(model.parts) > 2:
        raise model.parts[2].error(
            f"{family.name} takes no instruments. Fixed effects are controls, fe(firm); to "
            "instrument a treatment, use el.ols or el.dml."
        )
    if len(model.parts) > 1 or not design.intercept:
        require_treatment(design)
    if selection is not None:
        require_intercept(design, "selection='double'")
        if len(model.parts) == 1:
            raise FormulaError("selection='double' chooses among controls: write y ~ d | controls.")
    elif len(column_names(design)) >= design.nobs:
        raise DataError(
            f"The model has {len(column_names(design)):,} columns and only {design.nobs:,} rows. "
            "Use fewer controls, or let selection='double' choose among them."
        )
    low, high = extremes(design.y)
    if low == high:
        raise DataError(f"The outcome {name} is constant in the rows used.")
    if family is POISSON and low < 0:
        raise DataError(
            f"Poisson needs an outcome that is never negative, but {name} goes down to {low:g}. "
            "It models the mean in levels, so take no log; for a signed outcome, use el.ols."
        )
    if low < 0 or high > family.top:
        raise DataError(
            f"{family.name} needs a 0/1 outcome or a share, but {name} runs from {low:g} to "
            f"{high:g}. Write I({name} == {high:g}) for one value, or I({name} / 100) for a "
            "percentage. For a count, use el.poisson."
        )


def _for_remaining_rows(
    variance: Variance, vcov: str | Variance, rows: Remaining, is_short: bool
) -> Variance:
    design = rows.design
    if isinstance(variance, Clustered):
        check_clusters(design)
        return replace(variance, clusters=design.clusters)
    if vcov == "iid":
        return InverseInformation()
    if vcov == "robust" and variance.independent_units:  # as in ols, however groups are spelled
        return choose("HC1" if design.effects or is_short else "HC3", {})
    if variance.needs_leverage and len(design.effects) > 1:
        raise FormulaError(
            "HC2 and HC3 are not available with several fixed effects. Use vcov='HC1' or cluster=."
        )
    return variance.fitted_to(design) if rows.reasons else variance
