"""The result of DML: the estimate, how well the nuisances were learned, and the follow-ups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...debiasing.balanced import BalancedScore
from ...debiasing.cross_fitted import CrossFitted
from ...debiasing.estimand import count_clipped
from ...debiasing.plan import Plan
from ...debiasing.repeats import Repeat
from ...debiasing.scores import ATE, ATT, LATE
from ...errors import listing, plural
from ...inference.final_stage import Score
from ...inference.results import from_design, residual_pair
from ...inference.uncertainty import Uncertainty
from ...inference.variances.base import Variance
from ...inference.weak_instruments import FirstStage
from ...learning import learners
from ...learning.nuisance import Learned, nuisance_weights
from ...numerics.rows import Array, variances
from ...report.numbers import number
from ..heterogeneity.cate import cate
from ..heterogeneity.policy import policy
from .sensitivity import sensitivity

if TYPE_CHECKING:
    from matplotlib.axes import Axes

POOR_OVERLAP = 0.1  # the share of clipped rows at which the summary opens with a warning
WILD = -1  # the out-of-fold R² at which it does: twice the squared error of the mean


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DMLFit(CrossFitted):
    """An effect estimated by DML. `sensitivity`, `cate` and `policy` ask what follows from it.

    Attributes
    ----------
    splits
        Each split's estimates.
    nuisances
        How well each nuisance is predicted out of fold, in the first split.
    stacking_weights
        Each learner's weight in each nuisance's stack.
    n_clipped
        The rows with a clipped propensity, in the median split.
    bias_allowance
        The part of each standard error, in quadrature, that is not noise.
    """

    splits: pd.DataFrame
    nuisances: pd.DataFrame
    stacking_weights: pd.DataFrame
    n_clipped: int
    bias_allowance: pd.Series

    sensitivity = sensitivity
    cate = cate
    policy = policy

    @property
    def _learned(self) -> list[Learned]:
        return [_in_levels(self._plan, each) for each in self._repeats[0].learned]

    @property
    def tuned(self) -> pd.DataFrame:
        """What the learners chose by held-out error: the median over the first split's folds."""
        learned = [each for each in self._repeats[0].learned if each.tuned]
        return pd.DataFrame([e.tuned for e in learned], [e.nuisance.name for e in learned])

    def _balancing_weights(self) -> Array | None:
        """The first split's: the kernel's if it chose them, and otherwise inverse propensities."""
        first = self._repeats[0]
        score = first.solutions[0].score
        chances = [each for each in first.learned if each.nuisance.kind == "propensity"]
        if len(chances) != 1 or len(first.solutions) > 1:
            return None
        has, chance = chances[0].nuisance.target == 1, chances[0].clipped
        if isinstance(score, BalancedScore) and score.arm_weights is not None:
            return np.where(has, 1, -1) * score.arm_weights
        if self._plan.estimand is ATT:
            return np.where(has, 1, chance / (1 - chance))
        if self._plan.estimand in (ATE, LATE):
            return np.where(has, 1 / chance, 1 / (1 - chance))
        return None

    @property
    def predictions(self) -> pd.DataFrame:
        """The first split's folds and out-of-fold predictions, before any clipping."""
        first = self._repeats[0]
        columns = {each.nuisance.name: each.predictions for each in self._learned}
        return pd.DataFrame({"fold": first.split.row_fold} | columns, self._plan.design.index)

    def _plots(self) -> dict[str, Callable[["Axes | None"], "Axes"]]:
        from ...report.plots import estimates as plots

        kinds, learned = super()._plots(), self._learned
        chances = [each for each in learned if each.nuisance.kind == "propensity"]
        chances = chances or [e for e in learned[1:] if np.isin(e.nuisance.target, (0, 1)).all()]
        if chances:
            name, has = chances[-1].nuisance.name, chances[-1].nuisance.target == 1
            groups = {
                name: chances[-1].predictions[has],
                "the others": chances[-1].predictions[~has],
            }
            kinds["overlap"] = lambda ax: plots.overlap(groups, name, chances[-1].bounds or (), ax)
        return kinds


def describe_fit(
    plan: Plan,
    repeats: Sequence[Repeat],
    variance: Variance,
    estimates: Array,
    uncertainty: Uncertainty,
    notes: Sequence[str],
) -> DMLFit:
    """Set the pooled estimates beside the model in words and the learners' diagnostics."""
    design, first = plan.design, repeats[0]
    names, score = first.names or design.d.names, first.solutions[0].score
    if len(names) != len(estimates):
        names = [f"{plan.estimand.name}[{j + 1}]" for j in range(len(estimates))]
    numbers = pd.RangeIndex(1, len(repeats) + 1, name="split")
    splits = pd.DataFrame([repeat.coef for repeat in repeats], numbers, names)
    quality, shares = _quality(repeats, design.weights), _stacking_weights(repeats)
    n_clipped = int(np.median([count_clipped(repeat.learned) for repeat in repeats]))
    allowance = pd.Series(_bias_allowance(repeats), names, name="bias allowance")
    facts = _facts(plan, first, splits, n_clipped, variance)
    if first.bias_covariance is not None:
        facts["Allowance for bias"] = _widening(allowance.to_numpy(), uncertainty)
    first_stage = None
    if len(design.z) and score.instruments is not None:
        first_stage = FirstStage.of([_excluded(plan, r) for r in repeats], design.weights, variance)
    details = {
        "Out-of-fold fit": quality,
        "Stacking weights": shares.map("{:.3f}".format, na_action="ignore"),
    }
    return DMLFit(
        method="DML",
        names=names,
        estimates=estimates,
        instrument_strength=first_stage,
        partialled_out=residual_pair(design, score) if plan.estimand.partially_linear else None,
        details={title: frame for title, frame in details.items() if frame.size},
        warnings=_overlap_warning(plan, repeats) + _extrapolation_warning(plan, quality),
        splits=splits,
        nuisances=quality,
        stacking_weights=shares,
        n_clipped=n_clipped,
        bias_allowance=allowance,
        _plan=plan,
        _repeats=repeats,
        _variance=variance,
        **uncertainty.fields(),
        **from_design(design, facts, notes),
    )


def _excluded(plan: Plan, repeat: Repeat) -> Score:
    """The score without the first stage's intercept, which is no test of the instruments."""
    score = repeat.solutions[0].score
    has_intercept = plan.estimand.partially_linear and score.z.shape[1] > len(plan.design.d)
    return replace(score, instruments=score.z[:, :-1]) if has_intercept else score


def _facts(
    plan: Plan, first: Repeat, splits: pd.DataFrame, n_clipped: int, variance: Variance
) -> dict[str, object]:
    ends = [end for each in first.learned for end in each.bounds or ()]
    clipping = f"{n_clipped:,} clipped to [{min(ends):.2g}, {max(ends):.4g}]" if ends else ""
    spread = "sd " + ", ".join(map(number, splits.std())) if len(splits) > 1 else ""
    return {
        "Estimand": plan.estimand.label or plan.estimand.name,
        "Learner": learners.label(plan.learner),
        "Score": _score(plan, first),
        "Controls offered": len(plan.design.x),
        "Cross-fitting": f"{plural(first.split.n_folds, 'fold')}, {plural(len(splits), 'split')}",
        "Spread across splits": spread,
        "Propensities": "known" if plan.known else clipping,
        "Standard errors": str(variance),
    }


def _score(plan: Plan, first: Repeat) -> str:
    """What the automatic learner did. Any other has the textbook score."""
    if not learners.is_automatic(plan.learner):
        return ""
    if first.bias_covariance is not None:
        return "balanced by a Gaussian process, tuned once"
    return "textbook, with no allowance for bias"


def _bias_allowance(repeats: Sequence[Repeat]) -> Array:
    variances = [np.diag(r.bias_covariance) for r in repeats if r.bias_covariance is not None]
    return np.sqrt(np.median(variances, axis=0)) if variances else np.zeros(len(repeats[0].coef))


def _widening(allowance: Array, uncertainty: Uncertainty) -> str:
    total = np.diag(uncertainty.covariance)
    given = total > 0
    if not given.any():
        return ""
    shares = 1 - np.sqrt(np.maximum(1 - allowance[given] ** 2 / total[given], 0))
    if len(total) == 1:
        return f"{shares[0]:.1%} of the interval's width"
    return f"at most {shares.max():.1%} of an interval's width"


def _quality(repeats: Sequence[Repeat], weights: Array | None) -> pd.DataFrame:
    """The first split's fit beside that of OLS on the same folds."""
    rows = {}
    for learned in repeats[0].learned:
        if learned.errors:
            target, mass = learned.nuisance.target, nuisance_weights(learned.nuisance, weights)
            total = float(variances(target, mass)) or np.nan
            error, linear = learned.errors["(final)"], learned.errors.get("(linear)", np.nan)
            rows[learned.nuisance.name] = (
                error**0.5,
                linear**0.5,
                1 - error / total,
                1 - linear / total,
            )
    return pd.DataFrame(rows.values(), list(rows), ["RMSE", "OLS RMSE", "R²", "OLS R²"])


def _stacking_weights(repeats: Sequence[Repeat]) -> pd.DataFrame:
    stacked = [each for repeat in repeats for each in repeat.learned if each.weights]
    shares = pd.DataFrame(
        [each.weights for each in stacked], [each.nuisance.name for each in stacked]
    )
    return shares.groupby(level=0, sort=False).mean()


def _overlap_warning(plan: Plan, repeats: Sequence[Repeat]) -> list[str]:
    share = np.median([plan.estimand.without_overlap(repeat.learned) for repeat in repeats])
    if share <= POOR_OVERLAP:
        return []
    return [
        f"Overlap is poor: {share:.0%} of the propensities that matter were clipped, so the "
        "estimate leans on extrapolation. See fit.plot('overlap'), or use estimand='overlap'."
    ]


def _extrapolation_warning(plan: Plan, quality: pd.DataFrame) -> list[str]:
    """A held-out row or cluster that lies far from the others can dominate the scores."""
    wild = quality.index[quality["R²"] < WILD].tolist()
    if not wild or not (plan.estimand.partially_linear or plan.estimand.compares_means):
        return []
    return [
        f"The learner predicts {listing(wild)} far worse than a mean would, so a few extrapolated "
        "rows may decide the estimate. Use the default learner, or take logs of skewed controls."
    ]


def _in_levels(plan: Plan, learned: Learned) -> Learned:
    """A nuisance with any fixed effects that were removed from it put back."""
    design, nuisance = plan.design, learned.nuisance
    if not plan.estimand.partially_linear or not isinstance(design.y, np.ndarray):
        return learned
    target = design.y
    if nuisance.role != "outcome":
        part = design.d if nuisance.role == "treatment" else design.z
        target = part.array[:, part.names.index(nuisance.name)]
    predictions = learned.predictions + (target - nuisance.target)
    return replace(learned, nuisance=replace(nuisance, target=target), predictions=predictions)
