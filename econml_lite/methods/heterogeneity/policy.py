"""Policy learning: whom to treat, as a tree small enough to read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ...debiasing.cross_fitted import CrossFitted
from ...debiasing.groups import comparable_rows, on_comparable_rows
from ...debiasing.repeats import Repeat
from ...debiasing.scores import ATE
from ...errors import FormulaError, check_count, check_number, listing, plural, verb
from ...inference.estimates import Estimates
from ...inference.final_stage import Score, solve
from ...inference.uncertainty import Uncertainty, median_rule
from ...model_frame.design import Design
from ...numerics.policy_tree import TreeSearch, assign
from ...numerics.rows import Array, means, side_by_side, take_rows, weighted
from .effect_signals import THIN, Modifiers, uncertainty_of
from .held_out import sequential_folds
from .policy_fit import Policy
from .policy_questions import Questions

MAX_DEPTH = 4


@verb
def policy(
    fit: CrossFitted,
    formula: str,
    *,
    depth: int = 2,
    cost: float | Mapping[str, float] = 0,
    budget: float = 1.0,
    min_leaf: int = 20,
    bins: int = 32,
) -> Policy:
    """Whom should we treat? Find the shallow tree with the highest doubly robust welfare.

    A tree always looks good on the rows that chose it. So its value comes from other rows: each
    fold is assigned by a tree that was learned on the folds before it.

    Parameters
    ----------
    formula
        The variables that the rule may use, such as "~ age + inc".
    depth
        From 1 to 4. Up to 2, the search is exact over the binned splits.
    cost
        Of treating one person, in the outcome's units; with several arms, one cost or a dict.
    budget
        The largest share of the people that may be treated.
    min_leaf
        The fewest rows in a leaf.
    bins
        The most bins that a variable is cut into.

    References
    ----------
    Athey and Wager (2021), "Policy learning with observational data".

    Examples
    --------
    >>> college = wages.assign(college=wages.education >= 16)
    >>> fit = el.dml("wage ~ college | age + female", college, estimand="ate", learner="linear")
    >>> fit.policy("~ age", depth=1, cost=8).rules["action"].tolist()
    ['do not treat', 'treat']
    """
    _check_options(depth, budget, min_leaf, bins)
    costs = _costs(cost, fit.names)
    modifiers = Modifiers.of(formula, fit._plan.design, fit._variance)
    design, repeats, notes = _doubly_robust(fit)
    if design.nobs < fit.nobs:
        modifiers = Modifiers.of(formula, design, fit._variance)
    questions, x = Questions.of(modifiers.design, bins)
    mass = weighted(np.ones(len(x)), modifiers.weights)
    gains = [
        side_by_side(*(modifiers.restrict(each.score).outcome for each in repeat.solutions)) - costs
        for repeat in repeats
    ]
    rivals, found = _rivals(fit.names, budget), []
    for repeat, gain in zip(repeats, gains, strict=True):
        arms, search = np.full(len(x), -1), TreeSearch(x, gain, mass, min_leaf)
        for earlier, rows in sequential_folds(repeat.split, modifiers.rows, modifiers.clusters):
            arms[rows] = assign(search.best(earlier, depth, budget), take_rows(x, rows))
        found.append(_held_out_values(arms, gain, rivals, modifiers))
    estimates, uncertainty = median_rule(*zip(*found, strict=True))

    if len(gains) > 1:
        search = TreeSearch(x, np.mean(gains, axis=0), mass, min_leaf)
    tree = search.best(slice(None), depth, budget)
    actions = ["base level", *fit.names] if len(fit.names) > 1 else ["do not treat", "treat"]
    names = ["Policy", *(f"{start} {who}" for start in ("Treat", "Policy less") for who in rivals)]
    grown = list(questions.leaves(tree, x))
    leaves = {rule: (actions[arm], means(1.0 * member, mass)) for rule, arm, member in grown}
    treated = sum(leaves[rule][1] for rule, arm, _ in grown if arm)
    limit = f", with a budget of {budget:.1%}" if budget < 1 else ""
    facts = {
        "Outcome": fit.outcome,
        "Treatment": listing(fit.names),
        "Cost": ", ".join(f"{each:,g}" for each in costs),
        "Treated": f"{treated:.1%}{limit}",
        "Tree": f"depth {depth}, up to {bins} bins, at least {plural(min_leaf, 'row')} in a leaf",
        **{k: v for k, v in fit.facts.items() if k in ("Weights", "Learner", "Cross-fitting")},
        "Standard errors": str(modifiers.variance),
        "Held-out rows": int((arms >= 0).sum()),
    }
    note = "The rules use every row. Their value is that of trees learned on earlier folds."
    if len(repeats) > 1:
        note += " Each line is a median over the splits, so they need not add up."
    return Policy(
        _title=f"Policy: {listing(fit.names)} {' '.join(formula.split())}",
        _tree=tree,
        _questions=questions,
        actions=actions,
        rules=pd.DataFrame(leaves.values(), pd.Index(leaves, name="rule"), ["action", "share"]),
        values=Estimates(names=names, estimates=estimates, **uncertainty.fields()),
        nobs=len(x),
        facts=facts,
        notes=[note, *notes, *modifiers.notes],
        warnings=[*fit.warnings, *_thin_leaves(grown, design.d.array[modifiers.rows])],
    )


def _thin_leaves(leaves: Sequence[tuple[str, int, Array]], d: Array) -> list[str]:
    """Where next to no one was treated, or left untreated, the gain is an extrapolation."""
    took = np.einsum("ij,j", d, np.arange(1.0, d.shape[1] + 1))
    thin = [
        rule
        for rule, arm, member in leaves
        if min((member & (took == 0)).sum(), (member & (took == arm if arm else took > 0)).sum())
        < THIN
    ]
    return [
        f"Fewer than {THIN} treated or untreated rows stand behind the rule for {rule}, so it "
        "rests on the learner's extrapolation. Raise min_leaf, or leave these people out."
        for rule in thin
    ]


def _rivals(names: Sequence[str], budget: float) -> dict[str, Array]:
    """Rules that need no learning, with the chance that each gives of each arm."""
    shares = {"everyone": 1.0} | ({f"{100 * budget:.3g}% at random": budget} if budget < 1 else {})
    return {
        (f"{who} with {name}" if len(names) > 1 else who): share * chance
        for who, share in shares.items()
        for name, chance in zip(names, np.eye(len(names)), strict=True)
    }


def _held_out_values(
    arms: Array, gains: Array, rivals: Mapping[str, Array], modifiers: Modifiers
) -> tuple[Array, Uncertainty]:
    """The mean gain from these arms, from each rival, and the differences. Arm -1 is left out."""
    earned = side_by_side(np.zeros(len(arms)), gains)[np.arange(len(arms)), arms]
    others = gains @ side_by_side(*rivals.values())
    columns = side_by_side(earned, others, earned[:, None] - others)
    weights = weighted(1.0 * (arms >= 0), modifiers.weights)
    found = [solve(Score(column), weights) for column in columns.T]
    return np.concatenate([each.coef for each in found]), uncertainty_of(modifiers.variance, *found)


def _doubly_robust(fit: CrossFitted) -> tuple[Design, Sequence[Repeat], list[str]]:
    """Welfare needs the ATE's score, which a slope or an ATT can get on the same folds."""
    plan, design = fit._plan, fit._plan.design
    if plan.estimand.heterogeneity and plan.estimand.heterogeneity.gives_welfare:
        return design, fit._repeats, []
    if len(design.z):
        raise FormulaError(
            "An instrument reveals effects on compliers only, so it cannot value treating anyone "
            "else. To target the offer, fit the instrument as the treatment, with estimand='ate'."
        )
    d = design.d.array
    arms = np.isin(d, (0, 1)).all() and set(d.sum(axis=1)) == {0, 1}
    if not arms or (len(design.d) > 1 and plan.estimand.partially_linear):
        raise FormulaError(
            "policy() chooses between treating and not, or among the arms of one treatment. "
            "Refit with estimand='ate', and a treatment that is 0/1 or a factor."
        )
    rows = comparable_rows(design)
    smaller = on_comparable_rows(design, rows)
    splits = [replace(split, cell=split.cell[rows]) for split in plan.splits]
    repeats, _ = replace(plan, design=smaller, estimand=ATE, splits=splits).cross_fit()
    note = "The doubly robust scores come from refitting with estimand='ate' on the same folds."
    return smaller, repeats, [note, *smaller.row_notes[len(design.row_notes) :]]


def _costs(cost: Any, names: Sequence[str]) -> Array:
    costs = cost if isinstance(cost, Mapping) else dict.fromkeys(names, cost)
    if set(costs) != set(names) or not all(
        isinstance(each, Real) and np.isfinite(float(each)) for each in costs.values()
    ):
        raise FormulaError(
            f"cost is a number in the outcome's units, or a dict with one for each of "
            f"{listing(names)}; not {cost!r}."
        )
    return np.array([costs[name] for name in names], dtype=float)


def _check_options(depth: int, budget: float, min_leaf: int, bins: int) -> None:
    check_count("depth", depth, 1)
    check_count("min_leaf", min_leaf, 1)
    check_count("bins", bins, 2)
    if depth > MAX_DEPTH:
        raise FormulaError(
            f"depth can be at most {MAX_DEPTH}. For a richer rule, treat those whose effect in "
            "fit.cate(..., learner='stack') exceeds the cost."
        )
    check_number("budget", budget, "a share to treat, above 0 and at most 1", lambda v: 0 < v <= 1)
    if budget < 1 and depth > 2:
        raise FormulaError("A budget needs the exact search, so use depth=1 or depth=2.")
