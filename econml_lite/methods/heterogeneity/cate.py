"""Heterogeneous effects: how the effect in a DML fit varies with the variables in a formula."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...debiasing.cross_fitted import CrossFitted
from ...debiasing.equations import estimated_together
from ...debiasing.repeats import Repeat
from ...errors import FormulaError, check_choice, listing, verb
from ...inference.final_stage import Score
from ...numerics.least_squares import LeastSquares
from ...numerics.matrix import Matrix
from .effect_signals import Modifiers
from .learned_cate import LearnedCATE, learned_cate
from .linear_cate import LinearCATE, linear_cate


@verb
def cate(
    fit: CrossFitted,
    formula: str,
    *,
    learner: Any = None,
    treatment: str | None = None,
    groups: int | None = None,
) -> LinearCATE | LearnedCATE:
    """For whom is the effect large? This is the third stage of triple ML.

    It reuses the fit's cross-fitted nuisances, weights, clusters and seed. A slope gets the
    R-learner, and an ATE the doubly robust learner.

    Parameters
    ----------
    formula
        What the effect may vary with. "~ educ" gives each category's effect, "~ bs(inc, df=5)" a
        curve, and "~ ." uses all the controls.
    learner
        Lets a learner find the shape, in place of the formula's columns: "stack" is a good default,
        and any learner of `dml` will do. It is judged on held-out folds.
    treatment
        Which treatment or arm, if the fit has several.
    groups
        With a learner, how many groups to sort people into by predicted effect. The default is 5.

    References
    ----------
    Nie and Wager (2021); Semenova and Chernozhukov (2021); Chernozhukov, Demirer, Duflo and
    Fernández-Val (2018).

    Examples
    --------
    >>> fit = el.dml("wage ~ female | poly(exp, 3) * educ", wages, learner="linear")
    >>> gaps = fit.cate("~ educ")
    >>> len(gaps.coef), bool(gaps.heterogeneity.pvalue < 0.01)
    (5, True)
    """
    at = _which_treatment(fit, treatment)
    modifiers = Modifiers.of(formula, fit._plan.design, fit._variance)
    each_split = [modifiers.restrict(_score_of(repeat, at, fit)) for repeat in fit._repeats]
    if learner is not None:
        return learned_cate(fit, at, modifiers, each_split, learner, groups)
    if groups is not None:
        raise FormulaError(
            "groups= sorts people by a learner's prediction, so it needs learner=. For groups of "
            "your own, write them in the formula, as in '~ educ' or '~ cut(inc, 4)'."
        )
    return linear_cate(fit, at, modifiers, each_split)


def _score_of(repeat: Repeat, at: int, fit: CrossFitted) -> Score:
    """One treatment's score. Of slopes estimated together, by Frisch, Waugh and Lovell."""
    if len(repeat.solutions) == len(fit.names):
        return repeat.solutions[at].score
    (together,) = repeat.solutions
    score, d = together.score, together.score.d
    others = Matrix.of(np.delete(d, at, axis=1))
    own = LeastSquares(others, d[:, [at]], fit._plan.design.weights).residuals
    return replace(score, outcome=together.residual + together.coef[at] * own[:, 0], treatments=own)


def _which_treatment(fit: CrossFitted, treatment: str | None) -> int:
    if fit._plan.estimand.heterogeneity is None:
        raise FormulaError("cate() needs a fit whose estimand is 'slope', 'ate', 'att' or 'late'.")
    separable = len(estimated_together(fit._plan.design, fit._plan.estimand.partially_linear))
    if max(separable, len(fit._repeats[0].solutions)) < len(fit.names):
        raise FormulaError(
            f"The effects of {listing(fit.names)} were estimated together, so cate() cannot vary "
            "one alone. Fit a single treatment or, for the arms of one, use estimand='ate'."
        )
    if treatment is None and len(fit.names) > 1:
        raise FormulaError(
            f"This fit has several effects: {listing(fit.names)}. "
            f"Choose one, as in treatment={fit.names[0]!r}."
        )
    if treatment is None:
        return 0
    check_choice("treatment", treatment, fit.names)
    return list(fit.names).index(treatment)
