"""Reading a fitted regression tree: its questions, its leaves, and the order of pruning."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...learning.presets import PresetRule
from ...numerics.rows import Array
from ...report.numbers import number

if TYPE_CHECKING:
    from ...report.plots.diagrams import Branch


@dataclass(frozen=True)
class Question:
    """A split, as the condition on each side and the node that it leads to."""

    if_yes: str
    if_no: str
    yes: int
    no: int


@dataclass(frozen=True, eq=False)
class Tree:
    """A fitted tree, in the data's names and units. Node 0 is the root."""

    fitted: PresetRule
    variables: Sequence[str]
    dummies: Sequence[str]
    pairs: Mapping[str, Sequence[str]]  # the levels of each category that has just two

    @property
    def nodes(self) -> Any:
        return self.fitted.model.tree_

    def used(self) -> list[str]:
        return [self.variables[j] for j in np.unique(self.nodes.feature) if j >= 0]

    def mean(self, node: int) -> float:
        return float(self.fitted.y.centre + self.fitted.y.spread * self.nodes.value[node, 0, 0])

    def question(self, node: int) -> Question | None:
        """None for a leaf."""
        if (j := self.nodes.feature[node]) < 0:
            return None
        low, high = self.nodes.children_left[node], self.nodes.children_right[node]
        if (name := self.variables[j]) not in self.dummies:
            cut = self.fitted.x.centre[j] + self.fitted.x.spread[j] * self.nodes.threshold[node]
            return Question(f"{name} ≤ {cut:,.6g}", f"{name} > {cut:,.6g}", low, high)
        if category := re.fullmatch(r"(.+?)\[(.*)\]", name):
            variable, level = category.groups()
            others = [each for each in self.pairs.get(variable, ()) if each != level]
            if_no = f"{variable} = {others[0]}" if len(others) == 1 else f"{variable} ≠ {level}"
            return Question(f"{variable} = {level}", if_no, high, low)
        return Question(f"{name} = 1", f"{name} = 0", high, low)

    def leaves(self) -> pd.DataFrame:
        conditions, nodes = zip(*self._paths(), strict=True)
        columns = {
            "prediction": [self.mean(node) for node in nodes],
            "rows": self.nodes.n_node_samples[list(nodes)],
        }
        return pd.DataFrame(columns, pd.Index(conditions, name="leaf"))

    def _paths(self) -> Iterator[tuple[str, int]]:
        waiting: list[tuple[int, list[str]]] = [(0, [])]
        while waiting:
            node, answers = waiting.pop()
            if asked := self.question(node):
                waiting.append((asked.no, _narrowed(answers, asked.if_no)))
                waiting.append((asked.yes, _narrowed(answers, asked.if_yes)))
            else:
                yield " and ".join(answers) or "everyone", node

    def branch(self, depth: int, node: int = 0) -> "Branch":
        from ...report.plots.diagrams import Branch

        asked = self.question(node)
        if asked and depth:
            yes, no = self.branch(depth - 1, asked.yes), self.branch(depth - 1, asked.no)
            return Branch(asked.if_yes, yes, no)
        more = "\n(splits further)" if asked else ""
        return Branch(f"{number(self.mean(node))}\nn = {self.nodes.n_node_samples[node]:,}{more}")

    def splits(self) -> pd.DataFrame:
        """By node: its question, its two children, and the pruning at which it goes."""
        asked = {node: q for node in range(self.nodes.node_count) if (q := self.question(node))}
        rows = [(q.if_yes, q.yes, q.no) for q in asked.values()]
        frame = pd.DataFrame(rows, list(asked), ["question", "yes", "no"])
        size = self.nodes.weighted_n_node_samples
        # The outcome was standardised, so these errors are shares of its variance.
        errors = self.nodes.impurity * size / size[0]
        levels = weakest_links(self.nodes.children_left, self.nodes.children_right, errors)
        return frame.assign(pruning=levels[list(asked)])


def _narrowed(answers: list[str], answer: str) -> list[str]:
    """A later bound on a variable is the tighter one, so it replaces an earlier one.

    Likewise, a category's level replaces the levels that were ruled out before it.
    """
    bound = answer.rpartition(" ")[0]
    if bound.endswith((" ≤", " >")):
        answers = [each for each in answers if each.rpartition(" ")[0] != bound]
    elif " = " in answer:
        ruled_out = answer.partition(" = ")[0] + " ≠ "
        answers = [each for each in answers if not each.startswith(ruled_out)]
    return [*answers, answer]


def weakest_links(left: Array, right: Array, error: Array) -> Array:
    """The penalty per leaf at which each split is cut (Breiman et al. 1984).

    `error` is each node's, were it a leaf. Children come after their parents, and a leaf's are -1.
    """
    splits = np.flatnonzero(left >= 0)
    below = np.eye(len(error), dtype=bool)  # whether the column's node is in the row's branch
    for node in splits[::-1]:
        below[node] |= below[left[node]] | below[right[node]]
    below = below[np.ix_(splits, splits)]
    gain = error[splits] - error[left[splits]] - error[right[splits]]
    branch_gain, branch_splits = below @ gain, below.sum(axis=1)
    levels, standing = np.zeros(len(error)), np.ones(len(splits), dtype=bool)
    while standing.any():
        worth = np.where(standing, branch_gain / np.maximum(branch_splits, 1), np.inf)
        weakest = worth.argmin()
        levels[splits[below[weakest] & standing]] = worth[weakest]
        standing &= ~below[weakest]
        above = below[:, weakest]
        branch_gain[above] -= branch_gain[weakest]
        branch_splits[above] -= branch_splits[weakest]
    return levels
