"""The result of policy learning: the tree, its rules and its held-out value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...inference.valued import Valued
from ...learning.features import Features
from ...numerics.policy_tree import Fork, assign
from ...report import summary as summaries
from ...report.drawn import Drawn
from ...report.grid import Grid
from ...report.numbers import interval, number
from .policy_questions import Questions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ...report.plots.diagrams import Branch


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Policy(Valued, Drawn):
    """A tree from all the rows, and the held-out value of learning such a tree.

    That `value` is the gain per person over treating no one. `values` holds it beside that of
    treating everyone, and the differences. `plot()` draws the tree, with each leaf's share.

    Attributes
    ----------
    rules
        A row for each leaf.
    actions
        What a leaf can choose, with no treatment first.
    nobs
        The number of rows used.
    facts, notes, warnings
        The summary's rows, footnotes and warnings.
    """

    _title: str
    _tree: Fork | int
    _questions: Questions
    actions: Sequence[str]
    rules: pd.DataFrame
    nobs: int
    facts: Mapping[str, object]
    notes: Sequence[str]
    warnings: Sequence[str]

    def predict(self, new: Any) -> pd.Series:
        """1 to treat and 0 not to; with several arms, the name of the arm.

        Parameters
        ----------
        new
            A frame with the formula's variables.
        """
        rows = self._questions.recipe.apply(new, ["treatments"])
        arms = assign(self._tree, self._questions.bins(Features([rows.parts["treatments"]])))
        chosen = arms if len(self.actions) == 2 else np.array(self.actions)[arms]
        return rows.label({"treat": chosen})["treat"]

    def summary(self, digits: int | None = None) -> summaries.Summary:
        """The rules, and their value beside that of simpler ones.

        Parameters
        ----------
        digits
            How many decimals to show.
        """
        rules = [[rule, action, f"{share:.1%}"] for rule, action, share in self.rules.itertuples()]
        shown = self.tidy()[["estimate", "std_error", "ci_low", "ci_high"]]
        values = [
            [str(name), number(gain, digits), number(se, digits), interval(low, high, digits)]
            for name, gain, se, low, high in shown.itertuples()
        ]
        values.insert(len(values) // 2 + 1, ["Treat no one", "0", "", ""])
        return summaries.compose(
            self._title,
            summaries.Warnings(self.warnings),
            Grid([["If", "Then", "Share"]], [rules]),
            Grid(
                [["Held-out gain per person", "Estimate", "Std. error", "95% interval"]], [values]
            ),
            summaries.facts({**self.facts, "Observations": self.nobs}, digits),
            self.notes,
        )

    def _draw(self, ax: "Axes | None") -> "Axes":
        from ...report.plots import diagrams

        leaves = (f"{action}\n{share:.0%}" for _, action, share in self.rules.itertuples())

        def branch(node: Fork | int) -> "Branch":
            if not isinstance(node, Fork):
                return diagrams.Branch(next(leaves), arm=int(node))
            question = self._questions.answers(node)[0]
            return diagrams.Branch(question, branch(node.yes), branch(node.no))

        gain = f"Held-out gain per person: {number(self.value)} (std. error {number(self.se)})"
        return diagrams.tree(branch(self._tree), gain, ax)
