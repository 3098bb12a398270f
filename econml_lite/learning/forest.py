"""A random forest of scikit-learn's trees (Breiman 2001).

It draws the rows and the seeds as `RandomForestRegressor` does, and so is the same forest. That
class clones an estimator for each tree, which in a small sample takes longer than growing it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import RandomState
from scipy.sparse import csc_array

from ..numerics.rows import Array

WORTH_SPARSE, SPARSE_SHARE = 100, 0.1  # the fewest columns, and the most entries that are not zero


@dataclass(frozen=True, eq=False)
class Forest:
    trees: Sequence[Any]
    zero: Array | None  # if the trees take sparse columns, the value that each leaves out

    @classmethod
    def grow(
        cls,
        x: Array,
        y: Array,
        weights: Array | None,
        seed: int,
        n_trees: int,
        draws: int,
        **options: Any,
    ) -> "Forest":
        """Each tree gets `draws` rows, in proportion to their weights, and these `options`."""
        from sklearn import config_context
        from sklearn.tree import DecisionTreeRegressor

        zero, random, trees = _zeros(x), RandomState(seed), []
        columns, chance = _for_trees(x, zero), None if weights is None else weights / weights.sum()
        with config_context(skip_parameter_validation=True):  # or every tree checks its options
            for own_seed in random.randint(np.iinfo(np.int32).max, size=n_trees).tolist():
                random.seed(own_seed)  # far quicker than making a new generator
                counts = np.bincount(random.choice(len(y), draws, p=chance), minlength=len(y))
                random.seed(own_seed)
                tree = DecisionTreeRegressor(random_state=random, **options)
                trees.append(tree.fit(columns, y, counts.astype(float), check_input=False))
        return cls(trees, zero)

    def predict(self, x: Array) -> Array:
        columns = _for_trees(x, self.zero)
        rows = columns if self.zero is None else columns.tocsr()
        total = np.zeros(rows.shape[0])
        for tree in self.trees:
            total += tree.predict(rows, check_input=False)
        return total / len(self.trees)


def _zeros(x: Array) -> Array | None:
    """Each dummy's lower value, if those fill most of many columns. Trees then grow far faster."""
    if x.shape[1] < WORTH_SPARSE:
        return None
    low, high = x.min(axis=0), x.max(axis=0)
    zero = np.where(((x == low) | (x == high)).all(axis=0), low, 0)
    return zero if (x != zero).mean() <= SPARSE_SHARE else None


def _for_trees(x: Array, zero: Array | None) -> Any:
    # A new row may lie beyond what single precision holds, and goes where the largest would.
    largest = np.finfo(np.float32).max
    values = np.clip(x if zero is None else x - zero, -largest, largest).astype(np.float32)
    return values if zero is None else csc_array(values)
