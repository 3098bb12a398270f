"""Least squares by partialling out (Frisch-Waugh-Lovell), and 2SLS."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ...errors import DataError, FormulaError, check_choice, listing, verb
from ...inference.final_stage import Score, solve
from ...inference.influence import check_spare_rows
from ...inference.partial_out import (
    Within,
    absorb_effects,
    controls_leverage,
    drop_redundant_instruments,
    effects_leverage,
)
from ...inference.sparse_targets import SparseWithin
from ...inference.variances.base import Variance
from ...inference.variances.choice import design_and_variance
from ...model_frame.design import Design
from ...model_frame.redundancy import with_redundant_columns_last
from ...model_frame.requirements import require_treatment
from . import instrumental
from .large_category import LargeCategory
from .ols_fit import LeastSquaresFit


@verb
def ols(
    formula: str,
    data: Any,
    *,
    vcov: str | Variance = "robust",
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
    strata: str | None = None,
    estimator: str = "2sls",
    drop_singletons: bool = True,
) -> LeastSquaresFit:
    """How much does the outcome change with the treatment, holding the controls fixed?

    Removes the controls from the outcome and from the treatment, then regresses residual on
    residual. With a third part in the formula, the treatments are instrumented.

    Parameters
    ----------
    formula
        "outcome ~ treatments | controls | instruments". With no "|", every term is reported.
    data
        A pandas or Polars frame, an Arrow table, or a path.
    vcov
        "robust" is HC3, or HC1 with fe() or instruments; with `cluster`, the adjusted jackknife.
        Also "iid", "HC0" to "HC3", "CR1" (Stata's and fixest's), "CR2", "CR3", or one of
        `el.NeweyWest`, `el.DriscollKraay` and `el.Conley`.
    cluster
        A column, or a list of two, within whose groups the errors may be correlated. An expression
        such as "state:year" works too.
    weights
        A column of precision or sampling weights, or an expression such as "1/p".
    strata
        In a survey, the column of strata. `cluster` then names the sampling units.
    estimator
        With instruments: "2sls", "liml", "fuller" or "gmm".
    drop_singletons
        Whether to drop the rows that are alone in a fixed effect.

    References
    ----------
    Frisch and Waugh (1933); Lovell (1963).

    Examples
    --------
    >>> fit = el.ols("wage ~ female | poly(exp, 3) * educ * region", wages)
    >>> fit.coef.round(2).to_dict()
    {'female': -4.17}
    """
    check_choice("estimator", estimator, instrumental.ESTIMATORS)
    design, variance = design_and_variance(
        formula,
        data,
        vcov=vcov,
        strata=strata,
        robust=lambda design: "HC1" if design.effects or len(design.z) else "HC3",
        weights=weights,
        cluster=cluster,
        drop_singletons=drop_singletons,
        in_partitions=estimator == "2sls",
        offset=True,
        order_columns=False,  # only if one turns out to be redundant, which saves a pass
    )
    if estimator != "2sls" and not len(design.z):
        raise FormulaError(f"estimator={estimator!r} needs instruments: y ~ d | controls | z.")
    is_mean = len(design.model.parts) == 1 and design.intercept
    if len(design.d) or len(design.z) or not (design.effects or is_mean):
        require_treatment(design)
    return least_squares(design, variance, estimator)


def least_squares(
    design: Design, variance: Variance, estimator: str = "2sls", sweep: bool = True
) -> LeastSquaresFit:
    """Without `sweep`, even a large category's dummies get their coefficients."""
    with design.threads():
        if len(design.model.parts) == 1:
            return _long_regression(design, variance)
        large = LargeCategory.of(design, variance) if sweep else None
        with (large.reduced if large else design).threads():
            return _partialling_out(design, large, variance, estimator)


def _partialling_out(
    design: Design, large: LargeCategory | None, variance: Variance, estimator: str
) -> LeastSquaresFit:
    within = _absorb_effects(large.reduced if large else design)
    targets = within.targets
    # Steps 1 and 2: regress the outcome, the treatments and any instruments on the controls.
    controls, grams = within.regress_on_controls(variance.left_out)
    leverage = controls_leverage(controls, within.design) if variance.needs_leverage else None
    used = controls.rank + (large or within).rank
    check_spare_rows(design.nobs, used + len(design.d))
    by = "the controls and fixed effects" if design.effects else "the controls"
    left, notes = drop_redundant_instruments(targets.holding(controls.residuals).check(by=by))

    # Step 3: regress residual on residual.
    effects = list(within.design.effects.values())
    score = Score(left.y, left.d, left.z, used, leverage, controls, effects)
    if grams:
        score = replace(score, cluster_grams=grams.of(controls, score.outcome, score.treatments))
    solution, uncertainty = instrumental.ESTIMATORS[estimator](score, controls, variance)
    instruments = [j for j, name in enumerate(design.z.names) if name in left.names]
    refit = partial(least_squares, variance=variance)
    details = score, estimator, instruments, notes, large
    return LeastSquaresFit.of(design, within, variance, solution, uncertainty, refit, *details)


def _absorb_effects(design: Design) -> Within:
    design = design.less_offset()
    return SparseWithin.of(design) or absorb_effects(design)


def _long_regression(design: Design, variance: Variance) -> LeastSquaresFit:
    """Every term is reported. As in R, one that repeats earlier terms is dropped."""
    within = _absorb_effects(design) if design.effects else Within(design.less_offset())
    leverage = effects_leverage(design) if variance.needs_leverage else None
    regressors = within.design.d.matrix(design.intercept)
    effects = list(design.effects.values())
    score = Score(within.design.y, regressors, None, within.rank, leverage, None, effects)
    solution = solve(score, design.weights, variance.left_out)
    if solution.stage.rank < regressors.n_columns:
        reordered = with_redundant_columns_last(design)
        if reordered.d.columns != design.d.columns:
            design, within = reordered, _absorb_effects(reordered)
            score = replace(score, treatments=within.design.d.matrix(design.intercept))
            solution = solve(score, design.weights)
    if len(design.d) and solution.stage.rank <= design.intercept:
        where = "within the fixed effects" if design.effects else "in the rows used"
        raise DataError(f"{listing(design.d.names)} must vary {where}, or no slope is identified.")
    uncertainty = instrumental.assess(solution, variance)
    refit = partial(least_squares, variance=variance)
    return LeastSquaresFit.of(design, within, variance, solution, uncertainty, refit)
