"""The prediction question: how can the other variables best predict the outcome?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...errors import DataError, FormulaError, check_choice, listing, verb
from ...formula.values import spell
from ...inference.printed import Printed
from ...learning import learners
from ...learning.cross_fitting import CrossFitter
from ...learning.features import Features
from ...learning.folds import fold_columns, make_splits
from ...learning.nuisance import Nuisance
from ...learning.prediction_rules import FittedStack, LinearMember, RowMember, fit_member, fit_stack
from ...learning.settings import preset
from ...learning.tuning import Tuning
from ...model_frame.build import build_design
from ...model_frame.design import INTERCEPT, Design
from ...model_frame.recipe import Recipe
from ...model_frame.requirements import require_intercept, require_varying_outcome
from ...numerics.rows import Array, variances
from ...numerics.workers import Workers
from ...report import summary as summaries
from ...report.drawn import Drawn, worded
from ...report.grid import Grid
from ...report.labels import Labels
from .trees import Tree

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DRAWN_DEPTH = 3
PRINTED_LEAVES = 16


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PredictionRule(Printed, Drawn):
    """A fitted prediction rule.

    `plot()` draws a tree, a Lasso's path, or else the outcome against its out-of-fold prediction.

    Attributes
    ----------
    formula, outcome, learner
        The formula, the name of what it predicts, and the learner's name.
    mse, r2
        The mean squared error and the R², out of sample by cross-validation.
    out_of_fold
        The cross-validated predictions behind them.
    nobs
        The number of rows used.
    notes
        Which rows were dropped, and why.
    """

    formula: str
    learner: str
    outcome: str
    nobs: int
    mse: float
    r2: float
    notes: Sequence[str]
    _columns: Sequence[str]
    _variables: Sequence[str]  # the inputs of a neural net
    _tree: Tree | None
    _grown: Tree | None  # the tree before it was pruned
    _recipe: Recipe
    _rule: FittedStack
    out_of_fold: pd.Series
    _observed: Array

    def predict(self, new: Any) -> pd.Series:
        """The predicted outcome for new rows; for a 0/1 outcome, its probability.

        Parameters
        ----------
        new
            A frame with the formula's variables.
        """
        rows = self._recipe.apply(new)
        features = Features(
            [part for part in rows.parts.values() if len(part)] or [rows.parts["controls"]]
        )
        complete = rows.rows is None or len(rows.rows)
        values = self._rule.predict(features) if complete and len(rows.index) else np.empty(0)
        return rows.label({"prediction": values})["prediction"]

    @property
    def learned_terms(self) -> dict[str, Any]:
        """The loadings, centres and top words of any pca(), kmeans() and topics()."""
        return self._recipe.learned_terms

    @property
    def _only(self) -> LinearMember | RowMember | None:
        return next(iter(self._rule.members.values())) if len(self._rule.members) == 1 else None

    @property
    def coef(self) -> pd.Series:
        """A linear learner's non-zero coefficients; for a 0/1 outcome, those of a logit."""
        if not isinstance(self._only, LinearMember) or self._only.basis:
            raise AttributeError(f"learner={self.learner!r} has no coefficients to show.")
        coef = pd.Series(self._only.coef, [INTERCEPT, *self._columns], name="estimate")
        return coef[np.r_[True, coef.iloc[1:] != 0]]

    @property
    def selected(self) -> list[str]:
        """The columns that a linear learner kept, or the variables that a tree splits on."""
        if self._tree is not None:
            return self._tree.used()
        return list(self.coef.index[1:])

    @property
    def leaves(self) -> pd.DataFrame:
        """A tree's final groups: who is in each, its prediction, and its number of rows."""
        if self._tree is None:
            raise AttributeError(f"learner={self.learner!r} has no leaves. Try learner='tree'.")
        return self._tree.leaves()

    @property
    def stacking_weights(self) -> pd.Series:
        """Each learner's weight in the rule."""
        return pd.Series(self._rule.shares, list(self._rule.members), name="weight")

    @property
    def tuned(self) -> pd.Series:
        """The settings that were chosen by held-out error, by learner and setting."""
        chosen = {f"{name}: {each.setting}": each.chosen for name, each in self._tunings.items()}
        return pd.Series(chosen, name="chosen", dtype=float)

    @property
    def _tunings(self) -> dict[str, Tuning]:
        return {name: each.tuning for name, each in self._rule.members.items() if each.tuning}

    def plot_tuning(self, learner: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the cross-validation curve: held-out error against the setting that was tuned.

        Parameters
        ----------
        learner
            Which member of a stack; by default, the first that tuned anything.
        ax
            The matplotlib axes to draw on; new ones by default.
        """
        from ...report.plots.tuning import cross_validation

        if not (tunings := self._tunings):
            raise FormulaError(
                f"{self.learner} tuned nothing, so it has no curve. Try learner='lasso' or 'tree'."
            )
        name = next(iter(tunings)) if learner is None else learner
        check_choice("learner", name, tunings)
        setting, chosen, tried, errors, loss = tunings[name]
        curve = pd.Series(errors, pd.Index(tried, name=setting), name=loss)
        return cross_validation(curve, chosen, f"Tuning the {name} for {self.outcome}", ax)

    def plot_pruning(
        self, ax: "Axes | None" = None, *, labels: Labels = None, title: str | None = None
    ) -> "Axes":
        """Draw the tree as it was grown, and the line at which it was cut back.

        Each split stands at the height of the `pruning` that would remove it.

        Parameters
        ----------
        ax
            The matplotlib axes to draw on; new ones by default.
        labels
            What to print for a variable, by its name.
        title
            Above the plot.
        """
        from ...report.plots.learners import pruning

        if self._grown is None:
            raise FormulaError(f"{self.learner} is not one tree to prune. Try learner='tree'.")
        if (splits := self._grown.splits()).empty:
            raise DataError(f"With these {self.nobs:,} rows the tree found no split to prune.")
        heading = f"Pruning the tree for {self.outcome}"
        return worded(pruning(splits, _model(self._rule).ccp_alpha, heading, ax), labels, title)

    def plot_network(
        self, ax: "Axes | None" = None, *, labels: Labels = None, title: str | None = None
    ) -> "Axes":
        """Draw a neural net's inputs, its layers of neurons, and the weights between them.

        Parameters
        ----------
        ax
            The matplotlib axes to draw on; new ones by default.
        labels
            What to print for a variable, by its name.
        title
            Above the plot.
        """
        from ...report.plots.learners import network

        if not hasattr(model := _model(self._rule), "coefs_"):
            raise FormulaError(f"{self.learner} has no layers to draw. Try learner='neural_net'.")
        return worded(network(model.coefs_, self._variables, self.outcome, ax), labels, title)

    def summary(self) -> summaries.Summary:
        learner = self.learner
        if any(
            isinstance(each, LinearMember) and each.logit for each in self._rule.members.values()
        ):
            learner += " (a logit)" if self._only else " (its linear members are logits)"
        facts: dict[str, object] = {"Learner": learner, "Columns offered": len(self._columns)}
        if hasattr(self, "selected"):
            facts[f"Selected ({len(self.selected)})"] = listing(self.selected) or "nothing"
        if len(tuned := self.tuned):
            facts["Tuned"] = "; ".join(f"{name} {value:.3g}" for name, value in tuned.items())
        facts |= {"Out-of-sample MSE": self.mse, "Out-of-sample R²": self.r2}
        blocks = [summaries.facts(facts | {"Observations": self.nobs})]
        if self._tree is not None and len(leaves := self.leaves) <= PRINTED_LEAVES:
            blocks.append(Grid.of(leaves.rename(columns=str.capitalize), None, "Leaf"))
        if self._only is None:
            blocks.append(Grid.of(self.stacking_weights.to_frame(), 3, "Stacked"))
        return summaries.compose(f"Prediction rule: {self.formula}", *blocks, self.notes)

    def _draw(self, ax: "Axes | None") -> "Axes":
        from ...report.plots import diagrams
        from ...report.plots import estimates as plots

        if self._tree is not None:
            return diagrams.tree(self._tree.branch(DRAWN_DEPTH), f"Predicted {self.outcome}", ax)
        if isinstance(self._only, LinearMember) and self._only.path:
            path, chosen = self._only.path, self._only.depth
            depths = np.linspace(0, max(7, (chosen or 0) + 1), 60)
            coefs = path.trace(depths)[:, 1:] / np.sqrt(path.target_squares[0])
            frame = pd.DataFrame(coefs, 2.0**-depths, list(self._columns))
            return plots.lasso_path(frame, None if chosen is None else 2.0**-chosen, ax)
        return plots.calibration(self.out_of_fold, pd.Series(self._observed, name=self.outcome), ax)


def prediction_design(
    formula: str, data: Any, folds: int | str, within: Array | None = None, **options: Any
) -> tuple[Design, Features, Nuisance]:
    """Treatments and controls are all predictors here, and fe(g) is an ordinary factor."""
    design = build_design(
        formula,
        data,
        labels=fold_columns(folds, repeats=False),
        absorb=False,
        order_columns=False,
        within=within,
        **options,
    )
    require_intercept(design, "A learner")
    if len(design.z):
        raise FormulaError("Prediction has no use for instruments. Remove the third part.")
    require_varying_outcome(design)
    kind = "probability" if np.isin(design.y, (0, 1)).all() else "mean"
    parts = [part for part in (design.d, design.x) if len(part)]
    features = Features.of(design, parts or [design.x])
    return design, features, Nuisance(design.outcome_name, design.y, kind=kind)


def _model(rule: FittedStack) -> Any:
    """The scikit-learn model behind a rule that is one named tree, forest, booster or net."""
    first, *others = rule.members.values()
    is_preset = isinstance(first, RowMember) and first.preset and not others
    return first.fitted.model if is_preset else None  # type: ignore[union-attr]


def _trees(
    rule: FittedStack, fitter: CrossFitter, nuisance: Nuisance, recipe: Recipe
) -> tuple[Tree, Tree] | tuple[None, None]:
    """If the rule is one tree: that tree, and the one that it was cut back from."""
    if not hasattr(model := _model(rule), "tree_"):
        return None, None
    pruned: Any = next(iter(rule.members.values()))
    grown = pruned
    if model.ccp_alpha:
        grown = fit_member(fitter, preset("tree", depth=model.max_depth, pruning=0), nuisance)
    pairs = {
        recipe.model.variables[key].label: [spell(level) for level in layout.levels]
        for key, layout in recipe.layouts.items()
        if layout.levels and len(layout.levels) == 2
    }
    names = fitter.features.variable_names, fitter.features.dummies, pairs
    return Tree(pruned.fitted, *names), Tree(grown.fitted, *names)


@verb
def learn(
    formula: str,
    data: Any,
    learner: Any = "lasso",
    *,
    folds: int | str = 5,
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
    seed: int = 0,
    n_jobs: int = -1,
) -> PredictionRule:
    """Learn a rule that predicts the outcome. Its coefficients are not effects.

    A 0/1 outcome gets a probability, for which the linear learners fit a logit. The folds tune the
    learner and measure its out-of-sample error; the rule itself uses every row.

    Parameters
    ----------
    formula
        "outcome ~ predictors".
    data
        A data frame, or the path of a data file.
    learner
        As in `dml`, but not a dict; or an `el.PluginPenalty`.
    folds
        A number of folds, or a column of fold labels.
    cluster
        The column, or two columns, whose groups stay whole in the folds.
    weights
        A column of sampling weights.
    seed
        Fixes the folds and the learners.
    n_jobs
        How many learners to fit at once; -1 uses every core.

    Examples
    --------
    >>> rule = el.learn("wage ~ female + exp + educ", wages, learner="post_lasso")
    >>> rule.selected[:2], len(rule.predict(wages.head(3)))
    (['female', 'exp'], 3)
    """
    design, features, nuisance = prediction_design(
        formula, data, folds, cluster=cluster, weights=weights
    )
    split, *_ = make_splits(design, folds, 1, seed, design.y[:, None])
    chosen = learners.members(learner, design.nobs, len(features.names))
    with Workers(n_jobs, 2, "Learning") as workers:
        fitter = CrossFitter.of(features, chosen, split, seed, workers)
        rule, learned = fit_stack(fitter, nuisance, with_path=len(chosen) == 1)
        tree, grown = _trees(rule, fitter, nuisance, design.recipe)
    mse = learned.errors["(final)"]
    total = float(variances(design.y, design.weights))
    is_net = hasattr(_model(rule), "coefs_")
    return PredictionRule(
        formula=formula,
        learner=learners.label(learner),
        outcome=design.outcome_name,
        nobs=design.nobs,
        mse=mse,
        r2=1 - mse / total,
        notes=design.row_notes,
        _columns=features.names,
        _variables=features.variable_names if is_net else [],
        _tree=tree,
        _grown=grown,
        _recipe=design.recipe,
        _rule=rule,
        out_of_fold=pd.Series(learned.predictions, design.index, name="prediction"),
        _observed=design.y.copy(),
    )
