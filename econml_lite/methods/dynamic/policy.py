"""A rule for each period, and its value on held-out units beside never and always treating."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ...debiasing.repeats import clip_bounds
from ...debiasing.standard_errors import influence_of
from ...errors import DataError, FormulaError, check_number, listing, plural
from ...formula.table import Table
from ...inference.combining import combined, widened
from ...inference.estimates import Estimates
from ...inference.final_stage import Score, solve
from ...inference.influence import Influence
from ...inference.uncertainty import Caution, Uncertainty
from ...inference.valued import Valued
from ...learning import learners
from ...learning.features import Features
from ...learning.folds import Split
from ...numerics.progress import progress
from ...numerics.rows import Array, means, weighted
from ...numerics.workers import Workers
from ...report import summary as summaries
from ...report.grid import Grid
from ...report.numbers import interval, number
from .fitted_q import Course, Induction, Predictor, Study, doubly_robust
from .given_rules import GivenRule, actions_of
from .histories import Histories
from .new_histories import lay_out_new, records_of

LEARNED, NEVER, ALWAYS = "Learned rule", "Never treat", "Always treat"
FEWEST_IN_AN_ARM = 10
FEWEST_FOLLOWERS, FEWEST_CLUSTERS = 10, 3
MOST_UNSEEN = 0.05  # the share of units that a rule may send where the data hardly go


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DynamicPolicy(Valued):
    """`values` has each rule's mean final outcome, net of cost, and the differences between them.

    Attributes
    ----------
    rules
        The share of units that each rule treats in each period, given their actual pasts.
    facts, notes, warnings
        The summary's rows, footnotes and warnings.
    """

    rules: pd.DataFrame
    facts: Mapping[str, object]
    notes: Sequence[str]
    warnings: Sequence[str]
    _histories: Histories
    _cost: float
    _predictors: Sequence[dict[bool, Predictor]]  # of the rule that was learned from all the units

    def predict(self, new: Any) -> pd.Series:
        """The learned rule's choice in each row: 1 to treat, 0 not to, NaN if the past has a gap.

        Parameters
        ----------
        new
            A frame with the units' rows so far. A unit's latest row needs no treatment.
        """
        if not self._predictors:
            raise FormulaError("This policy values your own rule. To learn one, call fit.policy().")
        histories, table = self._histories, Table(new)
        place = lay_out_new(histories, table)
        records, chosen = records_of(histories, new, place), np.full(table.n_rows, np.nan)
        for period, by_arm in enumerate(self._predictors):
            past = histories.recall(period).past(records)
            known = (place[:, period] >= 0) & ~np.isnan(past.array).any(axis=1)
            if known.any():
                features = Features([past.take(known)])
                gain = by_arm[True].predict(features) - by_arm[False].predict(features)
                chosen[place[known, period]] = gain > self._cost
        return pd.Series(chosen, table.index.copy(), name="treat")

    def summary(self, digits: int | None = None) -> summaries.Summary:
        """The values, and how many units each rule treats.

        Parameters
        ----------
        digits
            How many decimals to show.
        """
        shown = self.tidy()[["estimate", "std_error", "ci_low", "ci_high"]]
        values = [
            [str(name), number(value, digits), number(se, digits), interval(low, high, digits)]
            for name, value, se, low, high in shown.itertuples()
        ]
        count = len(self.rules.columns) + 1  # the rules, with never and always
        return summaries.compose(
            f"Dynamic policy: {' '.join(self._histories.final.model.text.split())}",
            summaries.Warnings(self.warnings),
            Grid(
                [["Held-out value", "Estimate", "Std. error", "95% interval"]],
                [values[:count], values[count:]],
            ),
            Grid.of(self.rules, 2, "Share treated"),
            summaries.facts(self.facts, digits),
            self.notes,
        )


def learn_policy(
    study: Study, rule: GivenRule | Mapping[str, GivenRule] | None, cost: float
) -> DynamicPolicy:
    histories, split, weights = study.histories, study.split, study.histories.final.weights
    check_number("cost", cost, "a number", np.isfinite)
    _check_treatment(histories, split)
    histories = histories.with_dummies()
    study = replace(study, histories=histories)
    rules = _named_rules(rule, histories)
    units, fold = np.arange(histories.final.nobs), split.row_fold

    with progress("Valuing the rules", len(rules) * split.n_folds + 2) as task:
        induction = Induction(study, cost, Workers(study.n_jobs))
        treated, propensity = induction.treated, induction.propensities()
        task.advance()
        bounds = np.array([clip_bounds(None, float(means(1.0 * d, weights))) for d in treated])
        clipped = np.clip(propensity, bounds[:, :1], bounds[:, 1:])
        chance = np.where(treated, clipped, 1 - clipped)

        # Each fold is scored by a rule, and a Q, that the other folds have learned.
        scores, actions, instability = {}, {}, 0.0
        for name, given in rules.items():
            courses = []
            for cells in split.training:
                courses.append(induction.course(cells[split.cell], given))
                task.advance()
            by_fold = np.array(
                [doubly_robust(induction.y, treated, chance, each, cost) for each in courses]
            )
            scores[name] = by_fold[fold, units]
            actions[name] = np.array([each.actions for each in courses])[fold, :, units].T
            if given is None:
                instability = _instability(courses, by_fold, study)
        predictors = induction.course(units >= 0).predictors if rule is None else ()

    found = study.variance.assess(*(_mean_of(score, weights) for score in scores.values()))
    found = widened(found, np.diag([instability] + [0.0] * (len(rules) - 1)))
    found = _where_seen(found, list(actions.values()), treated, propensity, clipped, histories)
    names, mix = _comparisons(list(rules))
    found = combined(found, mix)
    estimates = mix @ [means(score, weights) for score in scores.values()]

    shown = {name: actions[name] for name in list(rules)[:-2]} | {"In the data": treated}
    shares = {name: means(1.0 * chosen.T, weights) for name, chosen in shown.items()}
    index = [f"{histories.periods.name} {label}" for label in histories.labels]
    notes = [f"A value is the mean final {histories.final.outcome_name}, less the cost."]
    if rule is None:
        notes.append(
            "Each fold is valued under the rule that the others learned, and the error allows for "
            "how much those rules differ. predict() uses a rule from all the units."
        )
    return DynamicPolicy(
        values=Estimates(names=names, estimates=estimates, **found.fields()),
        rules=pd.DataFrame(shares, index),
        facts={
            "Cost of a treatment": cost,
            "Learner": learners.label(study.learner),
            "Cross-fitting": plural(split.n_folds, "fold"),
            "Propensities clipped": int((clipped != propensity).sum()),
            "Standard errors": str(study.variance),
            "Units": len(units),
        },
        notes=[*notes, *histories.final.row_notes, *found.remarks],
        warnings=found.messages(names),
        _histories=histories,
        _cost=cost,
        _predictors=predictors,
    )


def _check_treatment(histories: Histories, split: Split) -> None:
    treatments = histories.records.treatments
    if len(treatments.names) > 1 or not np.isin(treatments.values, (0, 1)).all():
        raise DataError(
            f"policy() chooses whether to treat, so it needs one 0/1 treatment, not "
            f"{listing(treatments.names)}. Refit with one, such as I(dose > 0)."
        )
    for period, treated in enumerate(treatments.values[0]):
        if min(treated.sum(), (1 - treated).sum()) < FEWEST_IN_AN_ARM:
            raise DataError(
                f"policy() needs {FEWEST_IN_AN_ARM} treated and {FEWEST_IN_AN_ARM} untreated units "
                f"in each period, but {histories.periods.name} {histories.labels[period]} has "
                f"{treated.sum():,.0f} treated of {len(treated):,}."
            )
        for name, groups in histories.effects(period).items():
            cell, count = 2 * groups.codes + treated.astype(int), 2 * groups.count
            trained = (
                np.bincount(cell[cells[split.cell]], None, count) for cells in split.training
            )
            if not all(sizes.all() for sizes in trained):
                raise DataError(
                    f"Once a fold is held out, some group of {name} has no treated or no untreated "
                    "unit left, so a rule cannot be learned for it. Merge small groups or, if they "
                    "are the clusters, use controls that describe them instead."
                )


def _named_rules(
    rule: GivenRule | Mapping[str, GivenRule] | None, histories: Histories
) -> dict[str, Array | None]:
    """Each rule's actions, or None for the one to learn. Never and always treating come last."""
    own: dict[str, Array | None] = {LEARNED: None}
    if rule is not None:
        named = rule if isinstance(rule, Mapping) else {"Your rule": rule}
        own = {str(name): actions_of(each, histories) for name, each in named.items()}
    if not own or own.keys() & {NEVER, ALWAYS, "In the data"}:
        raise FormulaError(
            f"Name at least one rule, and none {NEVER!r}, {ALWAYS!r} or 'In the data'."
        )
    always = np.ones(histories.row.T.shape, dtype=bool)
    return own | {NEVER: ~always, ALWAYS: always}


def _comparisons(names: list[str]) -> tuple[list[str], Array]:
    """The values, then each rule's gain over never and always treating."""
    each = dict(zip(names, np.eye(len(names)), strict=True))
    pairs = [(name, other) for name in names[:-2] for other in (NEVER, ALWAYS)] + [(ALWAYS, NEVER)]
    rows = each | {f"{a} - {b.split()[0].lower()}": each[a] - each[b] for a, b in pairs}
    return list(rows), np.array(list(rows.values()))


def _mean_of(score: Array, weights: Array | None) -> Influence:
    return influence_of(solve(Score(score, cross_fitted=True), weights))


def _instability(courses: Sequence[Course], by_fold: Array, study: Study) -> float:
    """The variance that comes from each fold helping to choose the other folds' rules.

    Where treating hardly matters, the same noise picks a rule and flatters it, so the folds' errors
    are correlated. By Efron and Stein's inequality, that adds no more than the jackknife variance
    of a unit's score over the folds' rules. It vanishes as they come to agree.
    """
    actions = np.array([each.actions for each in courses])
    disputed = (actions != actions[0]).any(axis=(0, 1))
    changes = (by_fold - by_fold.mean(axis=0)) * disputed
    weights = study.histories.final.weights
    return float(np.trace(study.variance.covariance(*(_mean_of(c, weights) for c in changes))))


def _where_seen(
    found: Uncertainty,
    rules: Sequence[Array],
    treated: Array,
    propensity: Array,
    clipped: Array,
    histories: Histories,
) -> Uncertainty:
    """Withhold the error of a value that rests on Q's extrapolation, which no residual shows."""
    final, few, unseen = histories.final, [], []
    for actions in rules:
        follows = np.cumprod(actions == treated, axis=0) > 0
        clusters = [groups.take(np.flatnonzero(follows[-1])) for groups in final.clusters.values()]
        few.append(
            follows[-1].sum() < FEWEST_FOLLOWERS
            or any(groups.count < FEWEST_CLUSTERS for groups in clusters)
        )
        # Those who have followed the rule so far, reweighted, stand for everyone under it.
        mass = np.cumprod((actions == treated) / np.where(treated, clipped, 1 - clipped), axis=0)
        mass = weighted(np.vstack([np.ones(final.nobs), mass[:-1]]).T, final.weights)
        rare = np.where(actions, propensity < clipped, propensity > clipped).T
        shares = (mass * rare).sum(axis=0) / np.maximum(mass.sum(axis=0), 1e-300)
        unseen.append(shares.sum() > MOST_UNSEEN)
    return found.withholding(
        Caution(
            np.array(few),
            "No standard error for {}: too few units, or clusters, kept to that rule in every "
            "period. Merge periods, or value a rule that is nearer to what was done.",
        ),
        Caution(
            np.array(unseen),
            f"No standard error for {{}}: for over {MOST_UNSEEN:.0%} of units the rule asks for "
            "what was almost never done after such a past, so its value is an extrapolation.",
        ),
    )
