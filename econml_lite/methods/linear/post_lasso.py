"""Inference after the Lasso has chosen among many controls or instruments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...errors import DataError, FormulaError, check_choice, verb
from ...inference.final_stage import Solution, solve
from ...inference.influence import Influence
from ...inference.results import Fit, from_design, residual_pair
from ...inference.support import examine_treatments
from ...inference.variances.base import Variance
from ...inference.variances.choice import design_and_variance
from ...inference.variances.independent import Robust
from ...inference.weak_instruments import FirstStage
from ...learning.plugin_lasso import PluginPenalty
from ...model_frame import related
from ...model_frame.design import Design
from ...model_frame.requirements import require_intercept, require_treatment
from ...model_frame.small_categories import treatments_kept_together, with_whole_categories
from ...numerics.rows import Array
from ...numerics.threads import LONG, WIDE, our_threads
from ..fits import Fits
from .linear_fit import LinearFit
from .ols import least_squares
from .ols_fit import LeastSquaresFit
from .selection import Selection

SELECTIONS = {"partial_out": "partialling out", "double": "double selection"}
FEW_INSTRUMENTS = 5
HARMLESS_SHIFT = 0.5  # standard errors; even a bias of just this size leaves 92% coverage
POOLING_IS_SAFE = (
    "The Lasso chose among the levels of categories. Keeping every level would move the estimate "
    "by less than half a standard error."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PostLassoFit(LinearFit):
    """Effects after the Lasso has chosen the controls or the instruments.

    Fitted values and predictions refit the selected controls around the estimated effects.

    Attributes
    ----------
    selected
        The columns that each Lasso chose, by what it predicted.
    """

    selected: Mapping[str, list[str]]
    _refit: Callable[[Design], LeastSquaresFit]  # least squares, under the same variance
    _kept: Mapping[str, Sequence[int]]  # the positions of the controls and instruments in use

    @cached_property
    def _chosen(self) -> Design:
        design = self._model
        for role, positions in self._kept.items():
            design = related.keeping(design, role, positions)
        return replace(design, row_notes=[*design.row_notes, "The Lasso chose these columns."])

    @cached_property
    def _regression(self) -> LeastSquaresFit:
        return replace(self._refit(self._chosen), _after_selection=True)

    @cached_property
    def _remainder(self) -> LeastSquaresFit:
        """The regression on the selected controls of what the treatments leave of the outcome."""
        design = related.keeping(related.keeping(self._chosen, "instruments", []), "treatments", [])
        effect = self._model.d.matrix(intercept=False).matvec(self.estimates)
        with_bar = replace(design.model, parts=(design.model.parts * 2)[:2])
        recipe = replace(design.recipe, model=with_bar)
        return self._refit(replace(design, y=design.y - effect, recipe=recipe))

    @property
    def _errors(self) -> Array:
        return self._remainder._residual

    @property
    def first_stage(self) -> LeastSquaresFit | Fits:
        """Each treatment's regression on the instruments and controls that were kept."""
        self._instrumented()
        return self._regression.first_stage

    @property
    def reduced_form(self) -> LeastSquaresFit:
        """The outcome's regression on the instruments and controls that were kept."""
        self._instrumented()
        return self._regression.reduced_form

    def _stages(self) -> dict[str, Fit]:
        if not self.instrument_strength:
            return super()._stages()
        return super()._stages() | {"OLS": self._regression._stages()["OLS"]}

    def predict(self, new: Any, interval: None = None) -> pd.Series:
        """The fitted outcome for new rows, from the treatments and the selected controls.

        Parameters
        ----------
        new
            A frame with the model's columns. An incomplete row gets NaN.
        interval
            There is none, since the selected controls' coefficients have no valid errors.
        """
        if interval is not None:
            raise FormulaError(
                "After selection, only the treatments have valid standard errors, so a prediction "
                "has no interval. Use el.ols with the controls that you choose yourself."
            )
        rule = self._remainder._predictor
        slopes = {**rule.slopes, "treatments": self.estimates}
        return replace(rule, recipe=self._chosen.recipe, slopes=slopes)(new)


@verb
def post_lasso(
    formula: str,
    data: Any,
    *,
    selection: str = "partial_out",
    vcov: str | Variance = "robust",
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
    strata: str | None = None,
    penalty: PluginPenalty = PluginPenalty(),  # noqa: B008 (it is frozen)
    select: str | None = None,
    penalize_controls: bool = True,
    penalize_categories: bool = False,
) -> PostLassoFit:
    """Estimate a treatment effect when only a few of many controls matter.

    Predicts the outcome and the treatment from Lasso-selected controls, then regresses residual on
    residual. The estimate is causal only if the controls capture all confounding. Several
    treatments are taken in turn, each with the others among its candidate controls. A category's
    dummies, and the terms that share their variables, are estimated together.

    Parameters
    ----------
    formula, data, cluster, weights, strata
        As in `ols`. Clusters and weights also set the penalty loadings. Controls in `always()`,
        and categories that have many levels or that the clusters determine, are never penalised.
    selection
        "partial_out" uses each Lasso's own residual. "double" controls for all that any selected.
    vcov
        As in `ols`, except that "robust" without clusters is HC1.
    penalty
        The constants of the plug-in penalty.
    select
        With instruments, what the Lasso chooses among: "controls", "instruments" or "both".
        The default is "controls", or "both" if there are more than five spare instruments.
    penalize_controls
        With select="instruments", False keeps every control in the first stage too.
    penalize_categories
        By default, small categories keep every level if that moves the estimate by over half a
        standard error. True always lets the Lasso take or leave each dummy, as hdm does, even
        among the treatments.

    References
    ----------
    Belloni, Chernozhukov and Hansen (2014); Chernozhukov, Hansen and Spindler (2015).

    Examples
    --------
    >>> fit = el.post_lasso("wage ~ female | poly(exp, 3) * educ", wages)
    >>> list(fit.selected)
    ['wage', 'female']
    """
    check_choice("selection", selection, SELECTIONS)
    if not isinstance(penalty, PluginPenalty):
        raise FormulaError("penalty must be an el.PluginPenalty, such as el.PluginPenalty(c=1.1).")
    design, variance = design_and_variance(
        formula,
        data,
        vcov=vcov,
        cluster=cluster,
        strata=strata,
        weights=weights,
        adjust_groups=True,
        in_partitions=True,
        offset=True,
    )
    require_treatment(design)
    require_intercept(design, "post_lasso")
    select = _what_to_select(design, select, penalize_controls)
    if select == "instruments" and selection == "double":
        raise FormulaError("select='instruments' keeps every control, so drop selection='double'.")
    if not isinstance(penalize_categories, bool | np.bool_):
        raise FormulaError(f"penalize_categories is True or False, not {penalize_categories!r}.")
    run = partial(_run, select=select, penalize_controls=penalize_controls)
    alone = [[j] for j in range(len(design.d))]
    blocks = alone if penalize_categories else treatments_kept_together(design)
    is_narrow = len(design.d) + len(design.x) + len(design.z) < WIDE - 1
    with our_threads(LONG if is_narrow and isinstance(design.y, np.ndarray) else 0):
        steps = Selection(design.less_offset(), penalty, variance, selection == "double", blocks)
        if penalize_categories or not penalize_controls:
            found = run(steps)
        else:
            design, found = _minding_categories(design, steps, run)
        return _inference(design, found, variance, select, examine=vcov != "iid")


def _inference(
    design: Design, found: "_Run", variance: Variance, select: str, examine: bool
) -> PostLassoFit:
    """With `examine`, errors are withheld where too few rows or clusters are treated."""
    steps, solutions, first_stage = found
    scores = [solution.score for solution in solutions]

    for_errors = solutions
    if variance.needs_regression:
        for_errors = [solve(score, design.weights) for score in steps.for_errors(scores)]
    uncertainty = variance.assess(*map(Influence.of, for_errors))
    if not variance.needs_regression and examine:
        d, z = steps.targets.d, steps.targets.filled_in().z if select == "controls" else None
        uncertainty = uncertainty.withholding(*examine_treatments(d, z, design, variance.clusters))
    facts = steps.counts(select) | {"Standard errors": str(variance)}
    if select != "instruments":
        facts = {"Selection": SELECTIONS["double" if steps.double else "partial_out"]} | facts
    return PostLassoFit(
        method="Post-Lasso IV" if first_stage else "Post-Lasso",
        names=design.d.names,
        estimates=found.estimates,
        instrument_strength=first_stage,
        partialled_out=residual_pair(design, scores[0]),
        selected=steps.selected,
        _kept=steps.kept(select),
        _refit=partial(least_squares, variance=variance),
        **uncertainty.fields(),
        **from_design(design, facts, steps.report()),
    )


class _Run(NamedTuple):
    steps: Selection
    solutions: list[Solution]
    first_stage: FirstStage | None

    @property
    def estimates(self) -> Array:
        return np.concatenate([solution.coef for solution in self.solutions])


def _run(steps: Selection, select: str, penalize_controls: bool) -> _Run:
    scores, first_stage = steps.scores(select, penalize_controls)
    return _Run(steps, [solve(score, steps.design.weights) for score in scores], first_stage)


def _minding_categories(
    design: Design, steps: Selection, run: Callable[[Selection], _Run]
) -> tuple[Design, _Run]:
    """Let the Lasso choose, unless pooling the levels of a category would bias the estimate."""
    whole = with_whole_categories(design)
    found = run(steps.keeping(whole.x.always))
    if whole is design or (pooled := _if_close(partial(run, steps), found)) is None:
        return whole, found
    return replace(design, row_notes=[*design.row_notes, POOLING_IS_SAFE]), pooled


def _if_close(run: Callable[[], _Run], whole: _Run) -> _Run | None:
    """The run that penalises every dummy, as hdm does, if it agrees with keeping them all.

    The yardstick is always the HC0 error, so that `vcov` cannot change the estimate.
    """
    try:
        pooled = run()
    except DataError:  # the categories may be what reveals an instrument
        return None
    variances = np.diag(Robust("HC0").assess(*map(Influence.of, pooled.solutions)).covariance)
    is_close = np.abs(pooled.estimates - whole.estimates) <= HARMLESS_SHIFT * np.sqrt(variances)
    return pooled if is_close.all() else None


def _what_to_select(design: Design, select: str | None, penalize_controls: bool) -> str:
    if select is None:
        select = "both" if len(design.z) - len(design.d) > FEW_INSTRUMENTS else "controls"
    check_choice("select", select, ("controls", "instruments", "both"))
    if select != "controls" and not len(design.z):
        raise FormulaError(f"select={select!r} needs instruments: y ~ d | controls | instruments.")
    if not penalize_controls and select != "instruments":
        raise FormulaError("penalize_controls=False goes with select='instruments'.")
    return select
