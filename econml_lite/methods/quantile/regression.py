"""Quantile regression: exact, l1-penalised, and debiased after selection."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from ...errors import (
    DataError,
    FormulaError,
    check_choice,
    check_count,
    check_positive,
    listing,
    verb,
)
from ...inference.partial_out import (
    Targets,
    absorb_effects,
    check_identified,
    drop_redundant_instruments,
)
from ...inference.variances.base import Variance
from ...inference.variances.choice import design_and_variance
from ...model_frame.design import Design
from ...model_frame.linear_predictor import Span
from ...model_frame.requirements import (
    require_intercept,
    require_treatment,
    require_varying_outcome,
)
from ...model_frame.small_categories import with_whole_categories
from ...numerics.absorb import parameters
from ...numerics.quantile import swept_out
from ...numerics.workers import Workers
from . import estimators
from .covariance import joint_uncertainty, mean_effect
from .estimators import DENSITIES, POOLED, QuantileEstimate
from .model import QuantileModel, controls_of
from .penalty import L1Quantile
from .regression_fit import QuantileProcessFit, QuantileRegressionFit, describe, describe_process
from .reliability import warnings_on
from .unconditional import UnconditionalFit, unconditional_regression

SELECTIONS = {"double": "double selection", "l1": "l1 penalty", "post_l1": "l1, then refit"}


@verb
def quantile_regression(
    formula: str,
    data: Any,
    *,
    tau: float | Sequence[float] = 0.5,
    unconditional: bool = False,
    selection: str | None = None,
    vcov: str | Variance = "robust",
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
    strata: str | None = None,
    penalty: float | None = None,
    efficient: bool = False,
    seed: int = 0,
    n_jobs: int = -1,
) -> QuantileRegressionFit | UnconditionalFit | QuantileProcessFit:
    """How does the treatment shift the bottom, the middle or the top of the outcome's distribution?

    Fits the line that leaves a share tau of the outcomes below it, among rows with the same
    regressors. The coefficient compares quantiles; it does not follow any one person.

    Parameters
    ----------
    formula
        "outcome ~ treatments | controls", or "outcome ~ regressors" to report every coefficient.
        `fe(g)` gives each group its own effect at each quantile.
    data
        A data frame, a dict of columns, or the path of a file.
    tau
        A quantile between 0 and 1, or a list. With a list, coefficients are named like
        "female[0.25]", and `fit.by_tau` holds the fit at each quantile.
    unconditional
        Whether to ask how the quantile of the whole population would move, if everyone's treatment
        rose a little. The errors allow for the estimated quantile and density, unless
        vcov="iid" asks for the classical ones of least squares.
    selection
        None keeps every control. "double" chooses among many, even more than there are rows, and
        keeps the intervals valid. "l1" and its refit "post_l1" predict, and give no errors.
        Groups, and the terms inside `always()`, are never penalised. Nor, with "double", are
        the levels of a category.
    vcov
        "robust" picks a density estimate that the rows can support and, with `cluster`, uses the
        adjusted jackknife. Without selection, a density may be named: "nid" (Hendricks-Koenker),
        "kernel" (Powell) or "iid". Also "CR1" (the plain clustered sandwich), "CR2", "CR3", or one
        of `el.NeweyWest`, `el.DriscollKraay` and `el.Conley`.
    cluster
        A column, or two, within whose groups the rows may be dependent.
    weights
        A column of sampling weights.
    strata
        In a survey, the column of strata. `cluster` then names the sampling units.
    penalty
        A fixed lambda, to multiply sum_j sd(x_j) |b_j|. By default it is simulated from the data.
    efficient
        With "double", whether rows with a higher density count more. That is more precise if the
        effect is the same for all rows, and a different average if it is not.
    seed
        The seed of the penalty's simulation.
    n_jobs
        The number of quantiles to fit at once; -1 is one for each core.

    References
    ----------
    Koenker and Bassett (1978); Belloni and Chernozhukov (2011); Belloni, Chernozhukov and Kato
    (2019); Firpo, Fortin and Lemieux (2009).

    Examples
    --------
    >>> fit = el.quantile_regression("wage ~ female | educ + poly(exp, 2)", wages, tau=[0.1, 0.9])
    >>> fit.coef.round(1).to_dict()
    {'female[0.1]': -1.7, 'female[0.9]': -6.6}
    """
    taus = check_quantiles(tau)
    _check_options(selection, vcov, cluster, penalty, seed)
    if efficient not in (False, selection == "double"):
        raise FormulaError("efficient=True goes with selection='double'.")
    _check_unconditional(unconditional, selection, vcov)
    density, between_rows = _split_vcov(vcov, cluster, strata)
    if unconditional and vcov == "iid":
        between_rows = "iid"
    design, variance = design_and_variance(
        formula,
        data,
        vcov=between_rows,
        cluster=cluster,
        strata=strata,
        robust=lambda design: "HC3" if unconditional and not design.effects else "HC1",
        weights=weights,
        adjust_groups=True,
        drop_singletons=not unconditional,  # they belong to the population that has the quantile
    )
    _check_design(design, selection)
    if unconditional:
        return unconditional_regression(design, variance, taus)
    _check_identified(design, selection)
    if selection == "double":
        design = with_whole_categories(design)
    model = QuantileModel.of(design, variance.needs_leverage)

    # Minimise the check loss at each quantile.
    if selection is None:
        estimator = _unpenalised(model, density)
    else:
        estimator = _selecting(model, selection, efficient, density, penalty, seed)
    with Workers(n_jobs if len(taus) > 1 else 1, title="Quantiles") as workers:
        estimates = workers.run([partial(estimator, each) for each in taus])

    # One covariance serves every quantile, and the comparisons between them.
    joint = joint_uncertainty(model, estimates, variance, density)
    independent = density != POOLED and not variance.clusters
    problem = estimates[0].problem
    span = Span() if selection or problem is None else model.span(problem)
    title, fits = SELECTIONS.get(selection or ""), []
    positions = np.split(np.arange(len(joint.covariance)), len(taus))
    for at, estimate in enumerate(estimates):
        uncertainty, errors = joint.take(positions[at]), estimate.errors
        if joint.source and selection is None:
            source = joint.source._replace(influences=[joint.source.influences[at]])
            uncertainty = replace(uncertainty, source=source)
        if independent:
            uncertainty = replace(uncertainty, df=design.nobs - estimate.n_parameters)
        elif estimate.has_error.any():
            errors = str(variance)
        fit = describe(
            model,
            estimate,
            uncertainty,
            predictor=model.predictor(estimate.fit, span),
            errors=errors,
            selection=f"{title}, efficient" if efficient else title,
            warnings=warnings_on(model, estimate),
        )
        fits.append(fit)
    if len(taus) == 1:
        return fits[0]
    mean = mean_effect(model, estimates, variance) if selection in (None, "double") else None
    return describe_process(design, fits, joint, mean)


def _split_vcov(vcov: str | Variance, cluster: Any, strata: Any) -> tuple[str, str | Variance]:
    """`vcov` says both how the density is estimated and how the rows depend on each other."""
    if isinstance(vcov, str) and vcov in DENSITIES:
        if strata is not None:
            raise FormulaError(
                "strata= describes a survey, which has its own variance. Drop vcov=."
            )
        return vcov, "robust" if cluster is None else "CR1"
    if vcov == "CR1":
        return "CR1", "CR1"
    if vcov == "robust" and cluster is None and strata is None:
        return "robust", "robust"
    return POOLED, vcov


def _unpenalised(model: QuantileModel, density: str) -> Callable[[float], QuantileEstimate]:
    design, problem = model.design, model.problem()
    if problem.rank >= design.nobs:
        raise DataError(
            f"The model has as many free parameters as rows ({design.nobs:,}). Use fewer controls, "
            "or put them after the '|' and pass selection='double'."
        )
    model.require_treatments(problem.kept)
    if len(design.d) and not np.isin(model.treatments, problem.kept).any():
        where = "within the fixed effects" if design.effects else "in the rows used"
        raise DataError(f"{listing(design.d.names)} must vary {where}, or no slope is identified.")
    return partial(estimators.plain, model, problem, density)


def _selecting(
    model: QuantileModel,
    selection: str,
    efficient: bool,
    density: str,
    penalty: float | None,
    seed: int,
) -> Callable[[float], QuantileEstimate]:
    clusters = list(model.design.clusters.values())
    always = model.unpenalised
    l1 = L1Quantile(model.x, model.weights, clusters, seed, penalty, model.effects, always)
    if selection == "double":
        return partial(estimators.debiased, model, l1, efficient, density)
    estimator = estimators.penalised if selection == "l1" else estimators.post_penalised
    return partial(estimator, model, l1)


def check_quantiles(tau: Any) -> list[float]:
    """The distinct quantiles, in increasing order."""
    taus = np.ravel(np.array(tau, dtype=object)).tolist()
    if not taus or not all(isinstance(each, Real) and 0 < float(each) < 1 for each in taus):
        raise FormulaError(
            f"tau must lie strictly between 0 and 1, such as 0.5 or [0.1, 0.5, 0.9], not {tau!r}."
        )
    return sorted({float(f"{each:.12g}") for each in taus})  # arange's 0.30000000000000004 is 0.3


def _check_options(selection: Any, vcov: Any, cluster: Any, penalty: Any, seed: int) -> None:
    if not isinstance(vcov, Variance):
        check_choice("vcov", vcov, ["robust", *DENSITIES, "CR1", "CR2", "CR3"])
    check_count("seed", seed, 0)
    if vcov == "iid" and cluster is not None:
        raise FormulaError("vcov='iid' assumes independent rows, which cluster= denies. Drop one.")
    if selection is not None:
        check_choice("selection", selection, SELECTIONS)
        if isinstance(vcov, str) and vcov in DENSITIES:
            raise FormulaError(f"vcov={vcov!r} is only available without selection. Drop one.")
        if selection != "double" and vcov != "robust":
            raise FormulaError(f"selection={selection!r} gives no standard errors. Drop vcov=.")
    if penalty is not None and selection is None:
        raise FormulaError("penalty= needs a selection, such as selection='l1'.")
    if penalty is not None:
        check_positive("penalty", penalty)


def _check_unconditional(unconditional: Any, selection: Any, vcov: Any) -> None:
    if not isinstance(unconditional, bool | np.bool_):
        raise FormulaError(f"unconditional is True or False, not {unconditional!r}.")
    if unconditional and selection is not None:
        raise FormulaError("unconditional=True keeps every control. Drop selection=.")
    if unconditional and isinstance(vcov, str) and vcov in DENSITIES and vcov != "iid":
        raise FormulaError(
            f"vcov={vcov!r} names a conditional density, which unconditional=True does not use. "
            "Leave vcov='robust'."
        )


def _check_design(design: Design, selection: str | None) -> None:
    parts = design.model.parts
    if len(parts) > 2:
        raise parts[2].error("quantile_regression takes no instruments. Leave out the third part.")
    if selection:
        require_intercept(design, f"selection={selection!r}")
    if selection == "double" and len(parts) == 1:
        raise FormulaError("selection='double' needs two parts: outcome ~ treatment | controls.")
    if len(parts) == 2 or selection or not design.intercept:
        require_treatment(design)
    require_varying_outcome(design)


def _check_identified(design: Design, selection: str | None) -> None:
    if len(design.model.parts) != 2:
        return
    intercept, effects = design.intercept or bool(design.effects), list(design.effects.values())
    has_room = len(design.x) + parameters(effects) < design.nobs
    if selection is None and design.sparse_controls and has_room:
        weights = np.ones(design.nobs) if design.weights is None else design.weights
        if swept := swept_out(controls_of(design), effects, weights):
            targets = Targets.of(design)
            drop_redundant_instruments(targets.holding(swept.residuals(targets.values)).check())
            return
    within = absorb_effects(design)
    check_identified(within.design.x.matrix(intercept), within.targets, within.rank)
