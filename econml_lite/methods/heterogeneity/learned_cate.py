"""Effects from a learner, and how well it ranks people that it has not seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...debiasing.cross_fitted import CrossFitted
from ...errors import DataError, FormulaError, check_count
from ...inference import joint
from ...inference.estimates import Estimates
from ...inference.final_stage import Score
from ...inference.results import Fit
from ...inference.uncertainty import Uncertainty
from ...inference.wald import Test
from ...learning import learners
from ...learning.features import Features
from ...learning.prediction_rules import FittedStack
from ...model_frame.recipe import Recipe
from ...numerics.rows import Array, means, weighted
from ...numerics.workers import Workers
from .cate_fit import described, final_stage, with_bands
from .effect_learning import EffectLearner, effect_learners
from .effect_signals import Modifiers, Signal
from .held_out import SHARES, Judge, sequential_folds, share_ahead

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FLOOR = 0.0025  # of the R-learner's weights; nearer zero, y / d swamps a learner's scaling
ROWS_PER_GROUP = 10
HEADINGS = {"predicted": "Predicted", "effect": "Effect", "std_error": "Std. error"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LearnedCATE(Fit):
    """`coef` is the best linear predictor of the effect from the held-out prediction.

    Attributes
    ----------
    groups
        The effect in groups sorted by predicted effect, the lowest first.
    toc
        The effect on each top share, less that on everyone.
    qini
        The TOC times the share: the gain over treating that share at random.
    areas
        Those under the two curves.
    heterogeneity
        The one-sided test that the area under the TOC curve is zero.
    treatment
        Its name.
    """

    groups: pd.DataFrame
    toc: pd.DataFrame
    qini: pd.DataFrame
    areas: pd.DataFrame
    heterogeneity: Test
    treatment: str
    _recipe: Recipe
    _rule: FittedStack
    _edges: Array  # the predictions that divide the groups

    def predict(self, new: Any) -> pd.DataFrame:
        """Each new row's predicted effect, then what held-out data say of its sorted group.

        No valid interval exists for one person's prediction from an arbitrary learner. So the
        error and the uniform band are those of `group_effect`, the group's average.

        Parameters
        ----------
        new
            A frame with the formula's variables.
        """
        rows = self._recipe.apply(new, ["treatments"])
        features = Features([rows.parts["treatments"]])
        effect = self._rule.predict(features) if features.matrix.n_rows else np.empty(0)
        group = self.groups.iloc[np.searchsorted(self._edges, effect)]
        shown = ("std_error", "band_low", "band_high", "effect")
        return rows.label(
            {"effect": effect}
            | {f"group_{name}": group[name].to_numpy() for name in shown}
            | {"group": group.index.to_numpy()}
        )

    def _plots(self) -> dict[str, Callable[["Axes | None"], "Axes"]]:
        from ...report.plots import effects as draw

        label = f"Effect of {self.treatment} on {self.outcome}"
        toc, qini = "Effect on them, less the average", "Gain per person over random choice"
        return {
            "groups": partial(draw.groups, self.groups, "Group, by predicted effect", label),
            "calibration": partial(draw.calibration, self.groups, label),
            "toc": partial(draw.targeting, self.toc, toc, "TOC curve"),
            "qini": partial(draw.targeting, self.qini, qini, "Qini curve"),
        } | super()._plots()


def learned_cate(
    fit: CrossFitted,
    at: int,
    modifiers: Modifiers,
    scores: Sequence[Score],
    learner: Any,
    n_groups: int | None,
) -> LearnedCATE:
    n_groups = 5 if n_groups is None else n_groups
    _check(fit, modifiers, n_groups)
    part, seed = modifiers.design.d, fit._plan.seed
    signal = Signal.of(scores, modifiers.weights, FLOOR)
    members = effect_learners(learner, part, signal)
    trainer = EffectLearner(part, signal, modifiers.clusters, members, seed)
    rule, predicted, centred, ahead = _learn(fit, modifiers, trainer)

    judge = Judge(signal, modifiers.variance, scores[0].partialled)
    groups = _sorted_groups(judge, predicted, ahead, n_groups, seed)
    (toc, qini, areas), df = _curves(judge, ahead, seed)
    test = _one_sided(areas.loc["TOC"], df)
    estimates, uncertainty = judge.best_linear_predictor(centred)
    facts = {
        "Final stage": f"{final_stage(fit)}, with {learners.label(learner)}",
        "Held-out rows": f"{np.isfinite(ahead).sum():,}",
        "Same effect for all": f"{test} (one-sided, by the area under the TOC curve)",
    }
    note = (
        "Each fold is predicted from the folds before it. The slope is 1 if the predictions "
        "are calibrated, and 0 if they are noise."
    )
    if np.isnan(estimates[1]):
        note = "The learner predicts the same effect for everyone, so there is no slope."
    fitted, shares = rule.predict(Features([part])), np.arange(1, n_groups) / n_groups
    tables = {"Sorted groups": groups[list(HEADINGS)], "Area under": areas.iloc[:, :2]}
    return LearnedCATE(
        names=["average effect", "slope on prediction"],
        estimates=estimates,
        **uncertainty.fields(),
        details={title: frame.rename(columns=HEADINGS) for title, frame in tables.items()},
        groups=groups,
        toc=toc,
        qini=qini,
        areas=areas,
        heterogeneity=test,
        treatment=fit.names[at],
        _recipe=modifiers.design.recipe,
        _rule=rule,
        _edges=np.quantile(fitted, shares, weights=modifiers.weights, method="inverted_cdf"),
        **described(fit, at, modifiers, facts, [note]),
    )


def _check(fit: CrossFitted, modifiers: Modifiers, n_groups: int) -> None:
    if fit.instrument_strength or final_stage(fit) is None:
        raise FormulaError(
            "learner= needs a slope or an ATE without instruments. Refit with estimand='ate', or "
            "drop learner= and give the shape in the formula, as in '~ bs(inc, df=5)'."
        )
    if not len(modifiers.design.d):
        raise FormulaError("Name what the effect may vary with, as in '~ age + inc'.")
    effect = modifiers.blurring_effect(fit._plan.design)
    if effect and fit._plan.estimand.partially_linear:
        raise DataError(
            f"The formula varies within the small groups of {effect}, whose demeaning blurs the "
            "differences in the effect that a learner would see. Drop learner= and give the shape "
            "in the formula or, for a 0/1 treatment, refit with estimand='ate'."
        )
    check_count("groups", n_groups, 2)
    if n_groups > len(SHARES):
        raise FormulaError(f"groups can be at most {len(SHARES)}, not {n_groups:,}.")


def _learn(
    fit: CrossFitted, modifiers: Modifiers, trainer: EffectLearner
) -> tuple[FittedStack, Array, Array, Array]:
    """The rule from all the rows; and the held-out predictions, raw, centred and ranked by fold."""
    n = len(modifiers.rows)
    folds = sequential_folds(fit._repeats[0].split, modifiers.rows, modifiers.clusters)
    jobs = [partial(trainer.fit, rows) for rows in (*(each for each, _ in folds), np.arange(n))]
    in_turn = all(learners.is_mostly_python(each, n, len(trainer.part)) for each in trainer.members)
    with Workers(fit._plan.n_jobs, 1, "Learning the effect") as workers:
        *earlier_rules, rule = workers.run(jobs, in_turn=in_turn)
    predicted, centred, ahead = np.zeros(n), np.zeros(n), np.full(n, np.nan)
    generator = np.random.default_rng(fit._plan.seed)
    for earlier_rule, (_, rows) in zip(earlier_rules, folds, strict=True):
        predicted[rows] = values = earlier_rule.predict(trainer.features(rows))
        if not np.isfinite(values).all():
            raise DataError("The learner's predictions of the effect are not all finite.")
        if np.ptp(values) > 1e-9 * np.abs(values).max():
            centred[rows] = values - means(values, trainer.signal.take(rows).weights)
        mass = weighted(np.ones(n), modifiers.weights)[rows]
        ahead[rows] = share_ahead(centred[rows], mass, generator)
    return rule, predicted, centred, ahead


def _table(index: pd.Index, found: tuple[Array, Uncertainty], seed: int) -> pd.DataFrame:
    estimates = Estimates(names=list(index), estimates=found[0], **found[1].fields())
    return with_bands(estimates, seed).set_axis(index)


def _sorted_groups(
    judge: Judge, predicted: Array, ahead: Array, count: int, seed: int
) -> pd.DataFrame:
    labels = pd.RangeIndex(1, count + 1, name="group")
    members = count - np.floor(ahead * count + 1e-9) == labels.to_numpy()[:, None]
    if (smallest := members.sum(axis=1).min()) < ROWS_PER_GROUP:
        raise DataError(
            f"One of the {count} groups has only {smallest} held-out rows. Pass a smaller "
            "groups=, or drop learner= and give the shape in the formula."
        )
    table = _table(labels, judge.group_effects(members), seed)
    return table.assign(predicted=judge.group_means(predicted, members))


def _curves(judge: Judge, ahead: Array, seed: int) -> tuple[list[pd.DataFrame], float]:
    """The TOC and Qini curves and their areas, and the degrees of freedom of the first area."""
    toc, uncertainty = judge.toc(ahead)
    shares, k = pd.Index(SHARES, name="share"), len(SHARES)
    areas = pd.Index(["TOC", "Qini"]), np.array([np.ones(k), SHARES]) / k
    tables = [
        _table(index, (mix @ toc, uncertainty.of(mix)), seed)
        for index, mix in ((shares, np.eye(k)), (shares, np.diag(SHARES)), areas)
    ]
    return tables, float(uncertainty.of(areas[1]).each_df[0])


def _one_sided(area: pd.Series, df: float) -> Test:
    statistic = float(area["effect"] / area["std_error"]) if area["std_error"] != 0 else 0.0
    tail = float(joint.t_pvalue(np.array(statistic), df)) / 2
    name = "z" if np.isinf(df) else f"t({df:,.0f})"
    return Test(statistic, tail if statistic > 0 else 1 - tail, name)
