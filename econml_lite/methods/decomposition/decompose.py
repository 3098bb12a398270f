"""The gap between two groups, split into what the controls explain and what they do not."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...errors import FormulaError, verb
from ...inference.combining import combined
from ...inference.uncertainty import Caution
from ...inference.variances.base import Variance
from ...inference.variances.choice import design_and_variance
from ...learning.folds import fold_columns
from ...model_frame.design import Design
from ...model_frame.redundant import dropped_controls_note
from ...model_frame.requirements import require_treatment
from ...numerics.rows import side_by_side
from ..quantile.regression import check_quantiles
from .coefficients import long_regression, short_regression, supported
from .comparison import POOLED, Comparison
from .decomposition_fit import Decomposition, DecompositionFit, describe_fit
from .detail import detail_of_means, detail_of_quantiles
from .evidence import Evidence
from .oaxaca import LONE_ROWS, Oaxaca
from .reweighting import Sample, by_logit, check_matched, positions_in, quantile_gaps

# The gap, the explained part and the unexplained part, from the first and the last.
TOTALS = np.array([[1.0, 0], [1, -1], [0, 1]])


@verb
def decompose(
    formula: str,
    data: Any,
    *,
    reference: Any = POOLED,
    learner: Any = None,
    tau: float | Sequence[float] | None = None,
    vcov: str | Variance = "robust",
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
    strata: str | None = None,
    folds: int | str | Sequence[str] | None = None,
    repeats: int | None = None,
    seed: int = 0,
    n_jobs: int = -1,
) -> DecompositionFit:
    """How much of the gap between two groups is due to their different characteristics?

    The gap is group 1 less group 0. Its explained part is what differences in the controls account
    for, and `fit.detail` splits it by term. The rest is unexplained, which need not mean caused by
    the group: it holds whatever the controls leave out.

    Parameters
    ----------
    formula
        "outcome ~ group | controls". Before the bar goes a 0/1 variable, or a category with two
        levels. With anything else there, the gap is each coefficient without the controls, and the
        unexplained part is that with them.
    data
        A data frame, or the path of a data file.
    reference
        Whose returns value the differences. "pooled" is one regression with a dummy for the group,
        whose coefficient is then the unexplained part. Or a level of the group, such as 0 or
        "male"; "average"; "size_weighted" (Cotton); or "pooled_without_dummy" (Neumark).
    learner
        As in `dml`, for a doubly robust decomposition that assumes no functional form.
    tau
        A quantile, or a list, at which to decompose the gap in place of the mean.
    vcov, cluster, strata
        As in `ols`; with a `learner`, as in `dml`.
    weights
        A column of sampling weights, for the means and the regressions alike.
    folds, repeats, seed, n_jobs
        With a `learner`, as in `dml`.

    References
    ----------
    Oaxaca (1973); Blinder (1973); DiNardo, Fortin and Lemieux (1996); Yun (2005); Gelbach (2016);
    Firpo, Fortin and Lemieux (2018).

    Examples
    --------
    >>> fit = el.decompose("log(wage) ~ female | educ + poly(exp, 2) + region", wages)
    >>> fit.coef.round(2).to_dict()
    {'gap': -0.21, 'explained': 0.03, 'unexplained': -0.23}
    """
    taus = None if tau is None else check_quantiles(tau)
    if learner is None and (folds is not None or repeats is not None):
        raise FormulaError("folds= and repeats= are for cross-fitting. Name a learner=.")
    folds = 5 if folds is None else folds
    sampling: dict[str, Any] = {
        "vcov": vcov,
        "cluster": cluster,
        "weights": weights,
        "strata": strata,
    }
    design, variance = design_and_variance(
        formula,
        data,
        robust=lambda design: "HC1" if design.effects or learner is not None else "HC3",
        labels=fold_columns(folds),
        adjust_groups=True,
        drop_singletons=False,  # they are part of the gap
        **sampling,
    )
    _check_model(design)
    comparison = Comparison.of(design, reference)

    if learner is not None:
        options = {"folds": folds, "repeats": repeats, "seed": seed, "n_jobs": n_jobs}
        found = _learned(formula, design, variance, comparison, taus, learner, sampling | options)
    elif taus is not None:
        found = _at_quantiles(design, variance, comparison, taus)
    else:
        with design.threads():
            found = _of_means(design, variance, comparison)
    return describe_fit(design, variance, comparison, taus, found)


def _of_means(design: Design, variance: Variance, comparison: Comparison) -> Decomposition:
    title = "Gelbach" if comparison.members is None else "Oaxaca-Blinder"
    oaxaca = Oaxaca(design, variance, comparison, side_by_side(design.y))
    if comparison.reference == POOLED:
        # By the formula for omitted variables, the controls explain the change in the coefficient.
        short, long = short_regression(design, variance), long_regression(design, variance)
        both, kept = variance.assess(short.influence, long.influence), long.kept
        evidence = Evidence(design, variance, comparison, both)
        mix = np.kron(TOTALS, np.eye(len(design.d)))
        estimates, uncertainty = mix @ np.r_[short.values, long.values], combined(both, mix)
    else:
        limits, kept = supported(design, variance, oaxaca.on_controls())
        evidence = Evidence(design, variance, comparison, limits)
        gap, unexplained = oaxaca.gap_and_unexplained()
        lone = Caution(np.r_[False, oaxaca.rests_on_lone_rows(unexplained)], LONE_ROWS)
        found = evidence.assess_parts(gap.rows, unexplained.rows).withholding(lone)
        estimates = TOTALS @ np.r_[gap.values, unexplained.values]
        uncertainty = combined(found, TOTALS)
    notes = dropped_controls_note(design, kept)
    detail = partial(detail_of_means, evidence, oaxaca)
    return Decomposition(title, estimates, uncertainty, detail, notes)


def _at_quantiles(
    design: Design, variance: Variance, comparison: Comparison, taus: Sequence[float]
) -> Decomposition:
    comparison.require_population("tau=")
    limits, kept = supported(design, variance)
    evidence, sample = Evidence(design, variance, comparison, limits), Sample(design, comparison)
    gaps = quantile_gaps(sample.quantiles(taus), by_logit(sample, comparison, taus), evidence)
    detail = partial(detail_of_quantiles, evidence, sample, taus, gaps)
    notes = dropped_controls_note(design, kept)
    return Decomposition("Reweighting", gaps.estimates, gaps.uncertainty, detail, notes)


def _learned(
    formula: str,
    design: Design,
    variance: Variance,
    comparison: Comparison,
    taus: Sequence[float] | None,
    learner: Any,
    options: dict[str, Any],
) -> Decomposition:
    from ..dml.dml import dml
    from . import learned

    comparison.require_population("learner=")
    if len(design.d) > 1:
        comparison.require_groups(design, "learner=")
    sample = Sample(design, comparison) if taus else None
    estimand = learned.estimand_of(comparison.reference, taus)
    fit = dml(formula, design.table, estimand=estimand, learner=learner, **options)
    check_matched(design, comparison, positions_in(design, fit._plan.design))
    evidence = Evidence(design, variance, comparison, fit._uncertainty)
    if sample and taus:
        estimates, uncertainty = learned.gaps_at_quantiles(fit, sample, taus, evidence)
    else:
        values, both = learned.gap_and_unexplained(
            fit, short_regression(design, variance), evidence
        )
        estimates, uncertainty = TOTALS @ values, combined(both, TOTALS)
    return Decomposition("Doubly robust", estimates, uncertainty, None, learned=fit)


def _check_model(design: Design) -> None:
    model = design.model
    if len(model.parts) > 2:
        raise model.parts[2].error("decompose takes no instruments. Leave out the third part.")
    if len(model.parts) < 2 or not (len(design.x) or design.effects):
        raise FormulaError("decompose needs controls that may explain the gap: y ~ group | x + z.")
    require_treatment(design)
    for term in model.terms["controls"]:
        if any(set(group) < set(term) for group in model.terms["treatments"]):
            raise FormulaError(
                f"The control {model.label(term)} contains what it is meant to explain. Remove it. "
                "For returns that differ by group, name a level with reference=."
            )
    if not model.intercept:
        raise FormulaError("decompose always fits an intercept. Remove the '0' or '- 1'.")
