"""Trees, forests, boosting and neural nets, set up to work untuned on data in any units."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import RandomState

from ..numerics.bins import binned, cut_points
from ..numerics.rows import Array, means, weights_at
from .boosted_trees import BoostedTrees
from .features import Features
from .folds import inner_folds, is_two_valued
from .forest import Forest
from .level_means import LevelMeans
from .process import ProcessRule
from .standardiser import Standardiser
from .tuning import Tuning

BINS, TREES = 250, 100
AS_IT_IS = Standardiser(np.zeros(()), np.ones(()))  # for a classifier's zeros and ones


@dataclass(frozen=True, eq=False)
class Examples:
    """Rows to learn from. Tuning leaves out whole cells, which keeps clusters together."""

    x: Array
    y: Array
    weights: Array | None
    cell: Array
    probability: bool
    seed: int
    n_coded: int = 0  # the last columns of `x`, which hold categories' codes

    def take(self, rows: Array) -> "Examples":
        weights = weights_at(self.weights, rows)
        return replace(self, x=self.x[rows], y=self.y[rows], weights=weights, cell=self.cell[rows])

    def validation_splits(self) -> Iterator[tuple["Examples", "Examples"]]:
        return (
            (self.take(fitted[self.cell]), self.take(scored[self.cell]))
            for fitted, scored in inner_folds(np.bincount(self.cell) > 0)
            if fitted.any()
        )


@dataclass(frozen=True, eq=False)
class PresetRule:
    model: Any
    x: Standardiser
    y: Standardiser
    tuning: Tuning | None = None
    levels: LevelMeans | None = None

    def predict(self, x: Array) -> Array:
        x = self.levels(x) if self.levels else x
        if hasattr(self.model, "predict_proba"):
            return self.model.predict_proba(self.x(x))[:, 1]
        return self.y.centre + self.y.spread * self.model.predict(self.x(x))


class Trained(NamedTuple):
    """What a preset's `train` returns, in place of the model alone, if it tuned a setting."""

    model: Any
    tuning: Tuning


@dataclass(frozen=True)
class Preset:
    name: str
    train: Callable[[Examples], Any]
    has_classifier: bool = False
    takes_codes: bool = False  # of large categories, in place of their dummies

    def variables(self, features: Features) -> tuple[Array, int]:
        """What it predicts from, and how many of those columns are codes."""
        if self.takes_codes:
            return features.coded, len(features.large_categories)
        return features.variables, 0

    def fit(self, examples: Examples) -> PresetRule:
        if count := examples.n_coded:
            levels, numbers = LevelMeans.fit(
                examples.x, count, examples.y, examples.weights, examples.cell
            )
            return replace(self.fit(replace(examples, x=numbers, n_coded=0)), levels=levels)
        classify = examples.probability and self.has_classifier and examples.y.std() > 0
        x, y = Standardiser.of(examples.x), AS_IT_IS if classify else Standardiser.of(examples.y)
        weights = examples.weights
        if weights is not None:
            weights = (weights / weights.mean()).astype(np.float32).astype(float)
        ready = Examples(
            x(examples.x), y(examples.y), weights, examples.cell, classify, examples.seed
        )
        trained = self.train(ready)
        if not isinstance(trained, Trained):
            return PresetRule(trained, x, y)
        errors = trained.tuning.errors * y.spread**2
        return PresetRule(trained.model, x, y, trained.tuning._replace(errors=errors))


def pruned_tree(data: Examples, depth: int | None = None, pruning: float | None = None) -> Any:
    """Grow a large tree, then cut it back by the complexity penalty that cross-validates best."""
    from sklearn.tree import DecisionTreeRegressor

    def grow(rows: Examples, penalty: float = 0.0) -> Any:
        leaf = max(5, min(20, len(data.y) // 25), len(data.y) // 500)
        tree = DecisionTreeRegressor(
            max_depth=depth, min_samples_leaf=leaf, ccp_alpha=penalty, random_state=data.seed
        )
        return tree.fit(rows.x, rows.y, sample_weight=rows.weights)

    if depth is not None or pruning is not None:
        return grow(data, pruning or 0.0)
    penalties = np.geomspace(1, 1e-5, 26)
    errors = np.zeros(len(penalties))
    for fitted, scored in data.validation_splits():
        errors += _pruned_errors(grow(fitted), scored, penalties)
    best = penalties[np.argmin(errors)]
    return Trained(grow(data, best), Tuning("pruning", best, penalties, errors / len(data.y)))


def _pruned_errors(model: Any, scored: Examples, penalties: Array) -> Array:
    """The held-out error of the best subtree at each penalty, working up from the leaves."""
    tree, passes = model.tree_, model.decision_path(scored.x).T
    mass = np.ones(len(scored.y)) if scored.weights is None else scored.weights
    value, size = tree.value[:, 0, 0], tree.weighted_n_node_samples
    as_leaf = passes @ (mass * scored.y**2) + value * (
        value * (passes @ mass) - 2 * (passes @ (mass * scored.y))
    )
    cost = (tree.impurity * size / size[0])[:, None] + penalties
    error = np.repeat(as_leaf[:, None], len(penalties), axis=1)
    for node in np.flatnonzero(tree.children_left >= 0)[::-1]:
        left, right = tree.children_left[node], tree.children_right[node]
        split = cost[left] + cost[right] < cost[node]
        cost[node, split] = (cost[left] + cost[right])[split]
        error[node, split] = (error[left] + error[right])[split]
    return error[0]


def random_forest(
    data: Examples, leaf: int, draws: int, trees: int = TREES, depth: int | None = None
) -> Any:
    """The mean of trees, each grown on `draws` rows with a random half of the variables."""
    share = 0.5 if data.x.shape[1] > 3 else 1.0
    options = {"max_depth": depth, "min_samples_leaf": leaf, "max_features": share}
    return Forest.grow(data.x, data.y, data.weights, data.seed, trees, draws, **options)


def forest(data: Examples, trees: int = TREES, depth: int | None = None) -> Any:
    n = len(data.y)
    leaf = (10 if is_two_valued(data.y) else 5) if n > 500 else 3
    return random_forest(data, leaf, n // 2 if n > 2000 else n, trees, depth)


def boosting(
    data: Examples,
    leaf: int = 5,
    trees: int | None = None,
    depth: int | None = None,
    rate: float = 0.15,
) -> Any:
    """Shallow trees, added until the error on one held-out cell stops falling."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    n = len(data.y)
    kind = HistGradientBoostingClassifier if data.probability else HistGradientBoostingRegressor
    model = kind(
        learning_rate=rate,
        max_iter=500,
        max_leaf_nodes=4 if n < 300 else 8 if n < 20_000 else 24,
        min_samples_leaf=int(np.clip(n // 20, 3, 20 if is_two_valued(data.y) else leaf)),
        l2_regularization=1.0,
        early_stopping=True,
        n_iter_no_change=6,
        random_state=data.seed,
    )
    if depth is not None:
        model.set_params(max_depth=depth, max_leaf_nodes=None)
    # With weights, scikit-learn takes far longer to bin than to boost, so the bins are made here.
    boosted = BoostedTrees(model, [cut_points(column, BINS) for column in data.x.T])
    data = replace(data, x=binned(data.x, boosted.cuts))
    for fitted, scored in data.validation_splits() if trees is None else ():
        if not data.probability or np.ptp(fitted.y):
            return Trained(boosted, _boost_until_no_gain(model, fitted, scored))
    # Unless the user set the trees, there were too few rows to hold any out.
    model.set_params(early_stopping=False, max_iter=trees or 10).fit(data.x, data.y, data.weights)
    return boosted


def _boost_until_no_gain(model: Any, fitted: Examples, scored: Examples) -> Tuning:
    from sklearn.utils.validation import has_fit_parameter

    if has_fit_parameter(model, "X_val"):
        held_out = {"X_val": scored.x, "y_val": scored.y, "sample_weight_val": scored.weights}
        model.fit(fitted.x, fitted.y, sample_weight=fitted.weights, **held_out)
        tried, losses = np.arange(model.n_iter_ + 1), -model.validation_score_
        if fitted.probability:
            return Tuning("trees", model.n_iter_, tried, losses, "log loss")
        return Tuning("trees", model.n_iter_, tried, 2 * losses)  # its loss is half the square
    # scikit-learn 1.6 would hold out rows at random, which splits clusters.
    step, errors = model.n_iter_no_change, list[float]()
    for trees in range(step, model.max_iter, step):
        model.set_params(early_stopping=False, warm_start=True, max_iter=trees)
        errors.append(_held_out_error(model.fit(fitted.x, fitted.y, fitted.weights), scored))
        if len(errors) > 1 and errors[-1] >= errors[-2]:
            break
    return Tuning("trees", trees, step * np.arange(1, len(errors) + 1), np.array(errors))


def _held_out_error(model: Any, scored: Examples) -> float:
    guess = model.predict_proba(scored.x)[:, 1] if scored.probability else model.predict(scored.x)
    return float(means((scored.y - guess) ** 2, scored.weights))


def neural_net(data: Examples, layers: Sequence[int] = (32, 16), penalty: float = 0.01) -> Trained:
    """Hidden layers of ReLUs, stopped at the epoch that does best on one held-out cell."""
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.utils.validation import has_fit_parameter

    fitted, scored = next(data.validation_splits(), (data, data))
    batch = int(min(np.clip(len(fitted.y) // 16, 16, 512), len(fitted.y)))
    kind = MLPClassifier if data.probability else MLPRegressor
    model = kind(
        hidden_layer_sizes=tuple(layers), alpha=penalty, batch_size=batch, learning_rate_init=0.005
    )
    model.set_params(random_state=RandomState(data.seed))
    options: dict[str, Any] = {"classes": [0, 1]} if data.probability else {}
    if fitted.weights is not None:
        if has_fit_parameter(model, "sample_weight"):
            options["sample_weight"] = fitted.weights
        else:  # scikit-learn 1.6: draw the rows in proportion to their weights
            n, chance = len(fitted.y), fitted.weights / fitted.weights.sum()
            fitted = fitted.take(RandomState(data.seed).choice(n, n, p=chance))
    best, least, best_epoch, errors = model, np.inf, 0, []
    for epoch in range(300):
        model.partial_fit(fitted.x, fitted.y, **options)
        error = _held_out_error(model, scored)
        errors.append(error)
        if error < least:
            best, least, best_epoch = deepcopy(model), error, epoch
        elif epoch - best_epoch == 10:
            break
    epochs = np.arange(1, len(errors) + 1)
    return Trained(best, Tuning("epochs", best_epoch + 1, epochs, np.array(errors)))


def gaussian_process(data: Examples) -> ProcessRule:
    return ProcessRule.of(data.x, data.y, data.weights)
