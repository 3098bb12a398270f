"""Double machine learning: an orthogonal score, good learners, and cross-fitting."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...debiasing.determined import check_not_determined
from ...debiasing.estimand import Estimand, ScoreFunction
from ...debiasing.group_slopes import separate_slopes
from ...debiasing.groups import comparable_rows, on_comparable_rows
from ...debiasing.known_propensities import known_propensities, propensity_columns
from ...debiasing.plan import Plan
from ...debiasing.standard_errors import check_suits_cross_fitting, pool
from ...errors import DataError, FormulaError, verb
from ...inference.variances.base import Variance
from ...inference.variances.choice import design_and_variance
from ...learning.folds import fold_columns, make_splits
from ...learning.learners import has_plugin_lasso, works_from_sums
from ...model_frame.design import Design
from ...model_frame.requirements import require_intercept, require_treatment
from ...model_frame.small_categories import with_whole_categories
from ...numerics.rows import side_by_side
from .dml_fit import DMLFit, describe_fit
from .estimands import choose_estimand


@verb
def dml(
    formula: str,
    data: Any,
    *,
    estimand: str | Estimand | ScoreFunction = "slope",
    tau: float | Sequence[float] | None = None,
    doses: float | Sequence[float] | None = None,
    learner: Any = "auto",
    folds: int | str | Sequence[str] = 5,
    repeats: int | None = None,
    vcov: str | Variance = "robust",
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
    strata: str | None = None,
    propensity: float | str | Mapping[Any, float | str] | None = None,
    clip: float | None = None,
    normalize: bool = False,
    seed: int = 0,
    n_jobs: int = -1,
) -> DMLFit:
    """Estimate a treatment effect when the controls confound it in ways that you cannot write down.

    Machine learning predicts the outcome and the treatment from the controls, always for rows that
    it has not seen. The effect solves a score that small prediction errors hardly move. It is
    causal only if the controls capture all confounding; `fit.sensitivity()` probes that.

    Parameters
    ----------
    formula
        "outcome ~ treatments | controls", with instruments after a second bar.
    data
        A data frame, or the path of a data file.
    estimand
        "slope" (partially linear, with instruments if given), "ate", "att", "late", "overlap",
        "means" (each arm's) or "qte" (quantile effects); for a continuous treatment, "derivative"
        or "dose" (the dose-response curve); or a score function of your own.
    tau
        For "qte", the quantiles. The default is 0.1, 0.25, 0.5, 0.75 and 0.9.
    doses
        For "dose", the values of the treatment. The default spans its 5th to 95th percentile.
    learner
        "auto" stacks a Gaussian process with other learners, balances the score with its kernel,
        and widens the interval by the bias that may remain. Any other gives the textbook estimator:
        "stack", "linear", "lasso", "post_lasso", "ridge", "elastic_net", "spline_lasso", "tree",
        "forest", "boosting", "neural_net" or "gaussian_process"; an `el.preset`; a scikit-learn
        estimator; a list to stack; or a dict with the keys "outcome", "treatment" and "instrument".
    folds
        A number, a column of fold labels, or a list of such columns.
    repeats
        How many random splits to take the median of. The default falls from 15 to 1 as n grows.
    vcov
        With `cluster`, "robust" is the adjusted jackknife; "CR1", "CR2" and "CR3" are as in `ols`.
        Also `el.NeweyWest`, `el.DriscollKraay` or `el.Conley`, whose neighbours share a fold.
    cluster
        The column, or two columns, within whose groups errors may be correlated. Clusters stay
        whole in the folds.
    weights
        A column of sampling weights. They reach the learners too.
    strata
        In a survey, the column of strata. `cluster` then names the sampling units.
    propensity
        In an experiment, the known chance of treatment (or of the instrument): a number, a column,
        or a dict by level.
    clip
        Learned propensities are kept within [clip, 1 - clip]. The default is 0.01, or a quarter
        of an arm's share of the sample if that is less.
    normalize
        Whether to scale the inverse-propensity weights so that they sum as they should. This,
        `clip` and `propensity` each make "auto" use such weights, in place of balancing ones.
    seed
        Fixes the folds and the learners, and so the result, whatever `n_jobs` is.
    n_jobs
        How many learners to fit at once; -1 uses every core.

    References
    ----------
    Chernozhukov, Chetverikov, Demirer, Duflo, Hansen, Newey and Robins (2018).

    Examples
    --------
    >>> el.dml("wage ~ female | poly(exp, 3) * educ", wages, learner="lasso").coef.round(1).tolist()
    [-4.2]
    """
    target = choose_estimand(estimand, tau=tau, doses=doses, clip=clip, normalize=normalize or None)
    design, variance = design_and_variance(
        formula,
        data,
        vcov=vcov,
        strata=strata,
        robust=lambda design: "robust",
        weights=weights,
        cluster=cluster,
        labels=fold_columns(folds),
        quantities=propensity_columns(propensity),
        in_partitions=works_from_sums(learner),
        adjust_groups=True,
    )
    check_suits_cross_fitting(vcov, variance)
    _check_model(design, target, learner)
    if design.effects and not target.partially_linear:
        design = on_comparable_rows(design, comparable_rows(design))
        variance = variance.fitted_to(design)
    if has_plugin_lasso(learner):  # its penalty would drop the levels of a category one by one
        design = with_whole_categories(design)
    known = known_propensities(design, propensity, target)

    # Split the sample, several times over.
    balanced = side_by_side(design.d.array, design.z.array, design.y)
    splits = make_splits(design, folds, repeats, seed, balanced)
    check_not_determined(replace(design, x=separate_slopes(design.x, splits[0])[0]))

    plan = Plan(design, target, learner, splits, seed, n_jobs, clip, normalize, known)
    plan = replace(plan, own_folds=bool(fold_columns(folds)), jackknifed=variance.needs_regression)
    with plan.threads():
        # On each split, learn the nuisances out of fold, put them in the score, and solve it.
        solved, notes = plan.cross_fit()

        # Pool the splits.
        estimates, uncertainty = pool(plan, solved, variance)
        fit = describe_fit(plan, solved, variance, estimates, uncertainty, notes)
    return target.result(fit) if target.result else fit


def _check_model(design: Design, estimand: Estimand, learner: Any) -> None:
    require_treatment(design)
    require_intercept(design, "dml")
    model = design.model
    # Groups that were absorbed are out of the learners' sight.
    seen = model.terms["controls"]
    controls = set(design.columns_of("controls", seen) if seen else ())
    for role, noun in (("treatments", "treatment"), ("instruments", "instrument")):
        for term, label in zip(model.terms[role], model.labels(role), strict=True):
            if set(design.columns_of(role, [term])) <= controls:
                raise DataError(
                    f"The {noun} {label} is made from columns among the controls, "
                    "so a learner could reconstruct it. Remove it from the controls."
                )
    estimand.accepts(design, estimand.name)
    if isinstance(learner, Mapping) and "instrument" in learner and not len(design.z):
        raise FormulaError("learner has an entry for 'instrument', but the formula has none.")
