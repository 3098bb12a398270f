"""From solved scores to their uncertainty, under any variance."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..errors import FormulaError
from ..inference.final_stage import Solution
from ..inference.influence import Influence
from ..inference.partial_out import absorb_effects
from ..inference.support import without_controls
from ..inference.uncertainty import Caution, Uncertainty, median_rule
from ..inference.variances.base import Variance
from ..numerics.rows import Array
from .plan import Plan
from .repeats import Repeat


def check_suits_cross_fitting(vcov: str | Variance, variance: Variance) -> None:
    if isinstance(vcov, str) and not variance.clusters and vcov != "robust":
        raise FormulaError(
            f"vcov={vcov!r} is for least squares. Cross-fitted residuals are held out already, so "
            "leave vcov='robust', or name clusters with cluster=."
        )


def influence_of(solution: Solution) -> Influence:
    """Of a cross-fitted score. Like the learners, the mix of several instruments is held fixed."""
    influence = replace(Influence.of(solution), asymptotic=True)
    if influence.instrumented is None:
        return influence
    return replace(influence, instrumented=(solution.stage.matrix, solution.score.d))


def influences_in(repeat: Repeat) -> list[Influence]:
    """Of each of a split's solutions, with what few clusters add to them."""
    pairs = zip(repeat.influences, repeat.solutions, strict=True)
    return [influence or influence_of(solution) for influence, solution in pairs]


def widening(repeat: Repeat, variance: Variance) -> Array:
    """The factor by which that changes each standard error, for follow-ups on the same scores."""
    if not any(repeat.influences):
        return np.ones(len(repeat.coef))
    whole = np.diag(variance.covariance(*influences_in(repeat)))
    plain = np.diag(variance.covariance(*map(influence_of, repeat.solutions)))
    return np.sqrt(np.divide(whole, plain, out=np.ones(len(plain)), where=plain > 0))


def _assess(repeat: Repeat, variance: Variance) -> Uncertainty:
    found = variance.assess(*influences_in(repeat))
    if repeat.bias_covariance is None:
        return found
    return replace(found, covariance=found.covariance + repeat.bias_covariance, form=None)


def pool(plan: Plan, repeats: Sequence[Repeat], variance: Variance) -> tuple[Array, Uncertainty]:
    """The median over the splits, trusted no further than the treatments' variation allows."""
    own = plan.estimand.assess
    found = [own(r.solutions, variance) if own else _assess(r, variance) for r in repeats]
    estimates, uncertainty = median_rule([each.coef for each in repeats], found)

    # A learner's residuals and signals do not show how few rows or clusters are treated.
    targets = absorb_effects(replace(plan.design, x=plan.design.x.select([]))).targets
    bare = variance.assess(without_controls(targets.d, targets.z, plan.design))
    k, one_each = len(estimates), len(estimates) == len(plan.design.d)
    for about, text in bare.cautions:
        about = about & bare.withheld
        reason = Caution(about if one_each else np.full(k, about.any()), text)
        uncertainty = uncertainty.withholding(reason)
    if bare.own_df is not None:
        own_df = np.minimum(uncertainty.each_df, bare.own_df if one_each else bare.own_df.min())
        uncertainty = replace(uncertainty, own_df=own_df, form=None)
    return estimates, uncertainty
