"""el.learn and el.compare_learners."""

import pickle
import re

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from support import dataset, simulated

import econml_lite as el
from econml_lite.learning.learners import PRESETS


@pytest.mark.parametrize("learner", [*PRESETS, "stack", LinearRegression()])
def test_a_rule_predicts_new_rows_as_well_as_it_claims(learner):
    data, new = simulated(1000), simulated(4000, seed=1)
    rule = el.learn("y ~ d + poly(x, 2) + g", data, learner)
    predicted = rule.predict(new.drop(columns="y"))
    assert ((new.y - predicted) ** 2).mean() == pytest.approx(rule.mse, rel=0.2)
    assert rule.r2 > 0.75
    assert rule.predict(new.iloc[[17]])[17] == pytest.approx(predicted[17], rel=1e-9)
    assert np.isnan(rule.predict(new[:1].assign(x=np.nan))).all()


def test_the_linear_rule_is_ols(wages):
    formula = "wage ~ female + poly(exp, 2) + educ"
    rule, fit = el.learn(formula, wages, "linear"), el.ols(formula, wages)
    np.testing.assert_allclose(rule.coef, fit.coef, rtol=1e-9)


def test_a_tree_is_pruned_to_the_splits_that_matter():
    data = simulated(2000)
    data["y"] = 5 * (data.a > 39) + 3 * (data.g == "q") + (data.y - data.d - data.x)
    rule = el.learn("y ~ x + z + a + g", data, "tree")
    assert rule.selected == ["a", "g[q]"]
    assert {"a ≤ 39.5", "g = q"} <= {text.get_text() for text in rule.plot().texts}


def test_a_binary_outcome_gets_probabilities():
    data = simulated()
    predicted = el.learn("I(y > 0) ~ d + x", data, "lasso").predict(data)
    assert predicted.between(0, 1).all()
    assert predicted.mean() == pytest.approx((data.y > 0).mean(), abs=1e-6)


def test_the_lectures_table_of_predictive_performance():
    basic = "poly(exp, 3) + educ + region"
    formulas = {
        "basic": f"wage ~ female + {basic}",
        "flexible": f"wage ~ female + flexible({basic})",
    }
    table = el.compare_learners(formulas, dataset("cps2012"), "linear")
    assert table["p"].tolist() == [10, 33]
    assert table["Adjusted MSE"].tolist() == pytest.approx([165.6802, 165.1189], abs=1e-4)
    assert table["Adjusted R²"].tolist() == pytest.approx([0.09335974, 0.0964313], abs=1e-7)


def test_learners_are_compared_on_the_same_rows_and_folds():
    data = simulated(300)
    data.loc[:49, "z"] = np.nan
    table = el.compare_learners(["y ~ d", "y ~ d + z + poly(x, 9)*g"], data, ["linear", "lasso"])
    assert "250 of 300 rows used" in repr(table)
    assert table.loc[("y ~ d", "linear"), "Out-of-sample MSE"] == pytest.approx(
        el.learn("y ~ d", data[50:], "linear").mse
    )
    rich = table.loc["y ~ d + z + poly(x, 9)*g"]
    assert list(rich.index) == ["linear", "lasso", "ensemble"]
    assert rich["R²"].idxmax() == "linear" == rich["Out-of-sample R²"].idxmin()


def test_a_stack_does_not_keep_its_members_gram_matrices():
    data = simulated()
    rule = el.learn("y ~ x + C(firm) * g", data, ["lasso", "post_lasso"])
    assert len(pickle.dumps(rule._rule)) < 8 * len(rule._columns) ** 2 / 10


def test_the_lectures_tree_has_four_leaves():
    cps = dataset("cps2012")
    rule = el.learn("wage ~ female + exp + educ + region", cps, el.preset("tree", depth=2))
    assert rule.leaves["prediction"].round().to_dict() == {
        "educ = cg and exp ≤ 9.5": 17,
        "educ = cg and exp > 9.5": 24,
        "educ ≠ cg and exp ≤ 14.25": 12,
        "educ ≠ cg and exp > 14.25": 14,
    }
    assert "23.701" in repr(rule)


@pytest.fixture(scope="module")
def patchy():
    data = simulated(800).assign(t=lambda data: (data.z > 0).astype(int))
    data["y"] += 3 * (data.g == "q") + 2 * data.t
    data.loc[::9, "x"] = np.nan
    return data


def test_each_leaf_predicts_the_weighted_mean_of_the_rows_that_it_names(patchy):
    rule = el.learn("y ~ x + t + g", patchy, el.preset("tree", depth=4), weights="w")
    assert rule.leaves["rows"].sum() == rule.nobs
    for condition, leaf in rule.leaves.iterrows():
        query = condition.replace(" = ", " == ").replace("≠", "!=").replace("≤", "<=")
        rows = patchy.dropna().query(re.sub(r"(g [=!]= )(\w)", r"\1'\2'", query))
        assert len(rows) == leaf["rows"]
        assert np.average(rows.y, weights=rows.w) == pytest.approx(leaf["prediction"], abs=1e-5)


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"cluster": "firm"}])
def test_the_pruning_picture_predicts_the_tree_at_every_height(patchy, options):
    rule = el.learn("y ~ x + t + g", patchy, "tree", **options)
    levels = rule._grown.splits()["pruning"]
    key = [text.get_text() for text in rule.plot_pruning().get_legend().get_texts()]
    assert f"kept: {len(rule.leaves) - 1} splits" in key
    assert len(levels) > len(rule.leaves)
    for pruning in (0.001, 0.004, 0.02, 0.9):
        cut = el.learn("y ~ x + t + g", patchy, el.preset("tree", pruning=pruning), **options)
        assert len(cut.leaves) == 1 + (levels > pruning).sum()
    assert cut.leaves.index.tolist() == ["everyone"]
    assert cut.plot_pruning().has_data()


def test_a_network_is_drawn_with_a_line_for_each_weight(patchy):
    rule = el.learn("I(y > 2) ~ x + t", patchy[:200], el.preset("neural_net", layers=[3]), folds=2)
    ax = rule.plot_network(labels={"x": "Price"})
    assert [len(lines.get_segments()) for lines in ax.collections[:2]] == [2 * 3, 3]
    assert [text.get_text() for text in ax.texts[:2]] == ["Price", "t"]


def test_a_picture_of_another_learner_is_refused(patchy):
    rule = el.learn("y ~ x", patchy, "linear")
    with pytest.raises(el.FormulaError, match="learner='tree'"):
        rule.plot_pruning()
    with pytest.raises(el.FormulaError, match="learner='neural_net'"):
        rule.plot_network()
    assert not hasattr(rule, "leaves")
    with pytest.raises(el.DataError, match="no split"):
        el.learn("y ~ z", patchy[:8], "tree", folds=2).plot_pruning()


def test_a_leaf_names_a_level_where_it_can():
    data = simulated(400).assign(sex=lambda data: np.where(data.z > 0, "man", "woman"))
    data["y"] = data.g.map({"p": 9, "q": 3, "r": 0, "s": 0}) + (data.g == "p") * (data.z > 0)
    leaves = el.learn("y ~ g + sex", data, el.preset("tree", depth=2)).leaves
    assert leaves["prediction"].round(4).to_dict() == {
        "g = p and sex = man": 10,
        "g = p and sex = woman": 9,
        "g = q": 3,
        "g ≠ p and g ≠ q": 0,
    }
