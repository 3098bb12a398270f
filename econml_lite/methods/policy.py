"""Policy learning: whom to treat, as a tree small enough to read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..core import scores
from ..core.features import Features
from ..core.final_stage import Score, solve
from ..core.repeats import Repeat, median_rule
from ..core.signals import Modifiers
from ..core.validation import sequential_folds
from ..errors import DataError, FormulaError, check_count, listing, plural, verb
from ..formula.part import MAX_ONE_HOT
from ..formula.recipe import Recipe
from ..formula.values import spell
from ..numerics.bins import binned, cut_points
from ..numerics.policy_tree import Split, assign, best_tree
from ..numerics.rows import Array, means, side_by_side, weighted
from ..report import summary as summaries
from ..report.grid import Grid
from ..report.numbers import interval, number
from ..results import Estimates, Printed
from .dml_fit import DMLFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..report.diagrams import Branch

MAX_DEPTH, MAX_QUESTIONS = 4, 1500


@dataclass(frozen=True, eq=False)
class Questions:
    """The splits that a tree may make: at the cuts of a number, or on one level of a category."""

    recipe: Recipe
    names: Sequence[str]
    cuts: list[Array]

    def bins(self, features: Features) -> Array:
        return binned(features.variables, self.cuts)

    def answers(self, split: Split) -> tuple[str, str]:
        """In words, what sends a row to `split.yes`, and what sends it to `split.no`."""
        name, cuts = self.names[split.variable], self.cuts[split.variable]
        for layout in self.recipe.layouts.values():
            for atom in [*layout.full, *layout.reduced] if layout.levels else ():
                if atom.name == name:
                    label, levels = layout.node.label, [spell(v) for v in layout.levels or ()]
                    level = levels[atom.position]
                    other = f"= {levels[0]}" if len(levels) == 2 else f"≠ {level}"
                    return f"{label} {other}", f"{label} = {level}"
        cut = cuts[split.cut]
        # Enough decimals to tell this cut from its neighbours.
        decimals = max(2 - int(np.floor(np.log10(np.ptp(cuts) / len(cuts) or abs(cut) or 1))), 0)
        text = np.format_float_positional(cut, decimals, trim="-")
        return f"{name} ≤ {text}", f"{name} > {text}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Policy(Printed):
    """A tree from all the rows, and the held-out value of learning such a tree.

    `values` holds that value beside those of treating everyone, and the differences.
    """

    title: str
    tree: Split | int
    questions: Questions
    actions: Sequence[str]  # no treatment first
    rules: pd.DataFrame  # a row for each leaf
    values: Estimates
    nobs: int
    facts: Mapping[str, object]
    notes: Sequence[str]
    warnings: Sequence[str]

    @property
    def value(self) -> float:
        """The gain per person over treating no one, net of cost."""
        return float(self.values.coef.iloc[0])

    @property
    def se(self) -> float:
        return float(self.values.se.iloc[0])

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        return self.values.confint(level)

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        return self.values.tidy(level)

    def predict(self, new: Any) -> pd.Series:
        """1 to treat and 0 not to; with several arms, the name of the arm."""
        rows = self.questions.recipe.apply(new, ["treatments"])
        arms = assign(self.tree, self.questions.bins(Features([rows.parts["treatments"]])))
        chosen = arms if len(self.actions) == 2 else np.array(self.actions)[arms]
        return rows.label({"treat": chosen})["treat"]

    def summary(self, digits: int | None = None) -> summaries.Summary:
        rules = [[rule, action, f"{share:.1%}"] for rule, action, share in self.rules.itertuples()]
        values = [
            [str(name), number(gain, digits), number(se, digits), interval(low, high, digits)]
            for name, gain, se, _, _, low, high in self.tidy().itertuples()
        ]
        values.insert(len(values) // 2 + 1, ["Treat no one", "0", "", ""])
        return summaries.compose(
            self.title,
            self.warnings,
            Grid([["If", "Then", "Share"]], [rules]),
            Grid(
                [["Held-out gain per person", "Estimate", "Std. error", "95% interval"]], [values]
            ),
            summaries.facts({**self.facts, "Observations": self.nobs}, digits),
            self.notes,
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the tree, with each leaf's share of the people."""
        from ..report import diagrams

        leaves = (f"{action}\n{share:.0%}" for _, action, share in self.rules.itertuples())

        def branch(node: Split | int) -> "Branch":
            if not isinstance(node, Split):
                return diagrams.Branch(next(leaves))
            question = self.questions.answers(node)[0]
            return diagrams.Branch(question, branch(node.yes), branch(node.no))

        title = f"Held-out gain per person: {number(self.value)} (std. error {number(self.se)})"
        return diagrams.tree(branch(self.tree), title, ax)


@verb
def policy(
    fit: DMLFit,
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
    min_leaf, bins
        The fewest rows in a leaf, and the most bins that a variable is cut into.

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
    costs, modifiers = _costs(cost, fit.names), Modifiers.of(formula, fit.plan.design)
    questions = _questions(modifiers, bins)
    repeats, notes = _doubly_robust(fit)
    x = questions.bins(Features([modifiers.design.d]))
    mass = weighted(np.ones(len(x)), modifiers.weights)
    gains = [
        side_by_side(*(each.score.outcome for each in repeat.solutions))[modifiers.rows] - costs
        for repeat in repeats
    ]
    rivals, found = _rivals(fit.names, budget), []
    for repeat, gain in zip(repeats, gains, strict=True):
        arms = np.full(len(x), -1)
        for earlier, rows in sequential_folds(repeat.split, modifiers.rows, modifiers.clusters):
            tree = best_tree(x[earlier], gain[earlier], mass[earlier], depth, min_leaf, budget)
            arms[rows] = assign(tree, x[rows])
        found.append(_held_out_values(arms, gain, rivals, modifiers))
    estimates, covariance = median_rule(*zip(*found, strict=True))

    tree = best_tree(x, np.mean(gains, axis=0), mass, depth, min_leaf, budget)
    actions = ["base level", *fit.names] if len(fit.names) > 1 else ["do not treat", "treat"]
    names = ["Policy", *(f"{start} {who}" for start in ("Treat", "Policy less") for who in rivals)]
    leaves = {
        " and ".join(path) or "anyone": (actions[arm], means(1.0 * member, mass))
        for path, arm, member in _leaves(tree, questions, x)
    }
    facts = {
        "Outcome": fit.outcome,
        "Treatment": listing(fit.names),
        "Cost": ", ".join(f"{each:,g}" for each in costs),
        "Treated": f"{means(assign(tree, x) > 0, mass):.1%}"
        + f", with a budget of {budget:.1%}" * (budget < 1),
        "Tree": f"depth {depth}, up to {bins} bins, at least {plural(min_leaf, 'row')} in a leaf",
        **{k: v for k, v in fit.facts.items() if k in ("Weights", "Learner", "Cross-fitting")},
        "Standard errors": str(modifiers.variance),
        "Held-out rows": int((arms >= 0).sum()),
    }
    note = "The rules use every row. Their value is that of trees learned on earlier folds."
    note += " Each line is a median over the splits, so they need not add up." * (len(repeats) > 1)
    return Policy(
        title=f"Policy: {listing(fit.names)} {' '.join(formula.split())}",
        tree=tree,
        questions=questions,
        actions=actions,
        rules=pd.DataFrame(leaves.values(), pd.Index(leaves, name="rule"), ["action", "share"]),
        values=Estimates(
            names=names, estimates=estimates, covariance=covariance, df=modifiers.variance.df()
        ),
        nobs=len(x),
        facts=facts,
        notes=[note, *notes, *modifiers.notes],
        warnings=fit.warnings,
    )


def _rivals(names: Sequence[str], budget: float) -> dict[str, Array]:
    """Rules that need no learning, with the chance that each gives of each arm."""
    shares = {"everyone": 1.0} | ({f"{100 * budget:.3g}% at random": budget} if budget < 1 else {})
    return {
        who + f" with {name}" * (len(names) > 1): share * chance
        for who, share in shares.items()
        for name, chance in zip(names, np.eye(len(names)), strict=True)
    }


def _held_out_values(
    arms: Array, gains: Array, rivals: Mapping[str, Array], modifiers: Modifiers
) -> tuple[Array, Array]:
    """The mean gain from these arms, from each rival, and the differences. Arm -1 is left out."""
    earned = side_by_side(np.zeros(len(arms)), gains)[np.arange(len(arms)), arms]
    others = gains @ side_by_side(*rivals.values())
    columns = side_by_side(earned, others, earned[:, None] - others)
    weights = weighted(1.0 * (arms >= 0), modifiers.weights)
    found = [solve(Score(column), weights) for column in columns.T]
    return np.concatenate([each.coef for each in found]), modifiers.variance.covariance(*found)


def _leaves(
    tree: Split | int, questions: Questions, x: Array
) -> Iterator[tuple[list[str], int, Array]]:
    """Each leaf's conditions, its arm, and who is in it."""
    if not isinstance(tree, Split):
        yield [], tree, np.ones(len(x), dtype=bool)
        return
    yes = x[:, tree.variable] <= tree.cut
    sides = zip(questions.answers(tree), (tree.yes, tree.no), (yes, ~yes), strict=True)
    for answer, branch, side in sides:
        for path, arm, member in _leaves(branch, questions, x):
            yield [answer, *path], arm, member & side


def _doubly_robust(fit: DMLFit) -> tuple[Sequence[Repeat], list[str]]:
    """Welfare needs the ATE's score, which a slope or an ATT can get on the same folds."""
    plan, design = fit.plan, fit.plan.design
    if plan.estimand is scores.ate:
        return fit.repeats, []
    if len(design.z):
        raise FormulaError(
            "An instrument reveals effects on compliers only, so it cannot value treating anyone "
            "else. To target the offer, fit the instrument as the treatment, with estimand='ate'."
        )
    binary = len(design.d) == 1 and np.isin(design.d.array, (0, 1)).all()
    if plan.estimand is not scores.att and (not binary or design.effects):
        raise FormulaError(
            "policy() chooses between treating and not, or among the arms of one treatment. "
            "Refit with estimand='ate', and a treatment that is 0/1 or a factor."
        )
    note = "The doubly robust scores come from refitting with estimand='ate' on the same folds."
    return replace(plan, estimand=scores.ate).run()[0], [note]


def _questions(modifiers: Modifiers, bins: int) -> Questions:
    design = modifiers.design
    if not len(design.d):
        raise FormulaError("Name the variables that the rule may use, as in '~ age + inc'.")
    for layout in design.recipe.layouts.values():
        if len(layout.levels or ()) > MAX_ONE_HOT:
            raise DataError(
                f"{layout.node.label} has more than {MAX_ONE_HOT} levels, which is too many for a "
                "tree to choose among. Merge them, or leave it out."
            )
    features = Features([design.d])
    cuts = [cut_points(column, bins) for column in features.variables.T]
    if (count := sum(map(len, cuts))) > MAX_QUESTIONS:
        raise DataError(
            f"These variables allow {count:,} splits, and the limit is {MAX_QUESTIONS:,}. "
            f"Use fewer variables, or lower bins={bins}."
        )
    return Questions(design.recipe, features.variable_names, cuts)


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
    if not isinstance(budget, Real) or not 0 < budget <= 1:
        raise FormulaError(
            f"budget is the largest share to treat, above 0 and at most 1, not {budget!r}."
        )
    if budget < 1 and depth > 2:
        raise FormulaError("A budget needs the exact search, so use depth=1 or depth=2.")
