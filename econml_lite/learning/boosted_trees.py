"""Predicting from scikit-learn's boosted trees, for all the rows at once.

It walks each row down each tree, and the processor guesses the wrong branch half of the time.
Asking every question of every row, a byte each, gives the same numbers several times as fast.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from ..numerics.bins import binned
from ..numerics.rows import Array, row_blocks

MOST_NODES = 127  # in a tree; more are quicker to walk, and might not be numbered in a byte


@dataclass(frozen=True, eq=False)
class BoostedTrees:
    model: Any  # fitted to the numbers of the bins
    cuts: list[Array]

    def predict(self, x: Array) -> Array:
        """A mean or, from a classifier, a probability."""
        bins, classifies = binned(x, self.cuts), hasattr(self.model, "predict_proba")
        trees = [tree.nodes for (tree,) in self.model._predictors]
        if max(map(len, trees)) > MOST_NODES:
            return self.model.predict_proba(bins)[:, 1] if classifies else self.model.predict(bins)
        total = np.full(len(x), self.model._baseline_prediction.item())
        for rows in row_blocks(len(x)):
            columns = list(bins[rows].T)
            for nodes in trees:
                total[rows] += nodes["value"].take(_leaves(nodes, columns))
        return expit(total) if classifies else total


def _leaves(nodes: Array, columns: list[Array]) -> Array:
    """Each row's leaf. Nodes are numbered depth first, so a node's branches come after it."""
    reached: list[Any] = list(np.arange(len(nodes), dtype=np.uint8))
    splits = nodes[["is_leaf", "feature_idx", "num_threshold", "left", "right"]].tolist()
    for node, (is_leaf, column, threshold, left, right) in reversed(list(enumerate(splits))):
        if not is_leaf:
            goes_right = (columns[column] > int(threshold)).view(np.uint8)
            reached[node] = reached[left] + goes_right * (reached[right] - reached[left])
    return reached[0]
