"""Tuning many targets and folds side by side gives what each would get alone."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso

import econml_lite as el
from econml_lite.learning import linear_learners, training
from econml_lite.learning.folds import Split
from econml_lite.learning.learners import PRESETS
from econml_lite.learning.training import Training
from econml_lite.numerics import standardised
from econml_lite.numerics.matrix import Matrix

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(200, 12)) + GENERATOR.normal(size=(200, 1))
Y = X[:, :3] * [0.1, 1, 3] + GENERATOR.normal(size=(200, 3))
W = GENERATOR.uniform(0.5, 2, 200)
SPLIT = Split.one_way(np.arange(200) % 5, 5)


def rules(learner, x=X, y=Y, **options):
    data = Training(Matrix.with_intercept(x), y, SPLIT, W, **options)
    targets = np.arange(y.shape[1])
    return PRESETS[learner].fit_each(data, targets, list(SPLIT.training), targets < 0)


def test_the_errors_are_those_of_scikit_learn_on_the_inner_folds():
    tuning, y = rules("lasso")[1][0].tuning, Y[:, 1]
    errors = np.zeros(len(tuning.tried))
    for cell in range(1, 5):
        scored, fitted = SPLIT.cell == cell, ~np.isin(SPLIT.cell, [0, cell])
        w = W[fitted] / W[fitted].sum()
        x = X - w @ X[fitted]
        x /= np.sqrt(w @ x[fitted] ** 2)
        largest = np.abs((w * y[fitted]) @ x[fitted]).max()
        for at, share in enumerate(tuning.tried / tuning.tried[0]):
            model = Lasso(largest * share, tol=1e-12).fit(x[fitted], y[fitted], w)
            errors[at] += W[scored] @ (y[scored] - model.predict(x[scored])) ** 2
    np.testing.assert_allclose(tuning.errors, errors / W[SPLIT.cell > 0].sum(), rtol=1e-7)
    assert tuning.chosen == tuning.tried[errors.argmin()]


@pytest.mark.parametrize("learner", ["lasso", "elastic_net", "post_lasso"])
def test_barring_a_column_is_leaving_it_out(learner):
    together = rules(learner, free=[1], barred=[[2], [2], [3]])
    for target, column in enumerate([2, 2, 3]):
        (alone,) = rules(learner, np.delete(X, column - 1, 1), Y[:, [target]], free=[1])
        for found, expected in zip(together[target], alone, strict=True):
            np.testing.assert_allclose(found.coef, np.insert(expected.coef, column, 0), atol=1e-9)


@pytest.mark.parametrize("learner", ["lasso", "ridge"])
def test_batches_of_folds_and_targets_change_nothing(learner, monkeypatch):
    expected = [[rule.coef for rule in own] for own in rules(learner)]
    monkeypatch.setattr(linear_learners, "MOST_TARGETS", 2)
    monkeypatch.setattr(training, "REMEMBERED_CELLS", 0)
    monkeypatch.setattr(training, "FEWEST_REMEMBERED", 7)
    found = [[rule.coef for rule in own] for own in rules(learner)]
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("learner", ["lasso", "ridge", "post_lasso"])
def test_a_large_category_is_learned_as_if_its_dummies_were_dense(learner, monkeypatch):
    generator = np.random.default_rng(1)
    g, x = generator.integers(0, 410, 2700), generator.normal(size=2700)
    y = generator.normal(size=410)[g] + x + generator.normal(size=2700)
    data = pd.DataFrame({"y": y, "x": x, "g": pd.Categorical(g), "w": 1 + x**2})

    def predictions():
        return el.learn("y ~ always(x) + g", data, learner, weights="w").out_of_fold

    found = predictions()
    monkeypatch.setattr(standardised, "SPARSE_COLUMNS", np.inf)
    np.testing.assert_allclose(found, predictions(), atol=1e-7)


@pytest.mark.parametrize("learner", ["lasso", "post_lasso"])
def test_several_slopes_are_each_fitted_with_the_others_as_controls(learner):
    data = pd.DataFrame(X).add_prefix("x").assign(y=Y.sum(axis=1), w=W, fold=SPLIT.cell)
    data["g"] = np.arange(200) % 7
    options = {"learner": learner, "folds": "fold", "weights": "w"}
    controls = "always(x3) + x4 + x5 + fe(g)"
    together = el.dml(f"y ~ x0 + x1 + x2 | {controls}", data, **options)
    for name, others in [("x0", "x1 + x2"), ("x1", "x0 + x2"), ("x2", "x0 + x1")]:
        alone = el.dml(f"y ~ {name} | {controls} + {others}", data, **options)
        assert together.coef[name] == pytest.approx(alone.coef[name], rel=1e-8)
        np.testing.assert_allclose(together.nuisances.loc[name], alone.nuisances.loc[name])
