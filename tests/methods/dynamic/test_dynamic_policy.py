"""Rules over time, against the g-formula and known optima."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import econml_lite as el
from econml_lite.methods.dynamic.fitted_q import Course, Induction, doubly_robust
from econml_lite.numerics.workers import Workers

OPTIONS = {"unit": "id", "time": "period", "learner": "linear", "folds": 2, "n_jobs": 1}


@pytest.fixture(scope="module")
def data():
    return el.lab.feedback(3000, varying=1, seed=2)


@pytest.fixture(scope="module")
def fit(data):
    return el.dynamic("y ~ d | x", data, **OPTIONS)


@pytest.fixture(scope="module")
def policy(data):
    """The first treatment's effect varies with the first state, which calls for products."""
    return el.dynamic("y ~ d | x", data, **OPTIONS | {"learner": "spline_lasso"}).policy(cost=1)


def test_the_learned_rule_beats_never_and_always_treating(policy, data):
    values, last = policy.values, data[data.period == 2]

    # The last treatment is worth its cost if 0.5 - x > 1.
    assert (policy.predict(data)[last.index] == (last.x < -0.5)).mean() > 0.95
    assert abs(values.coef["Never treat"]) < 3 * values.se["Never treat"]
    assert abs(values.coef["Always treat"] + 1) < 3 * values.se["Always treat"]
    assert policy.confint().loc["Learned rule - never"].min() > 0


def test_a_rule_looks_ahead():
    """The first treatment pays for itself only through the next state."""
    fit = el.dynamic("y ~ d | x", el.lab.feedback(2000), **OPTIONS)

    assert fit.policy(cost=1).rules["Learned rule"].tolist() == pytest.approx([1, 0], abs=0.02)


def test_predict_needs_only_the_past(policy, data):
    new = data[:6].drop(columns="y").assign(d=data.d[:6].where(data.period == 1))
    new.loc[2, "x"] = np.nan

    chosen = policy.predict(new)

    assert chosen.isna().tolist() == [False, False, True, True, False, False]
    assert chosen.dropna().equals(policy.predict(data)[[0, 1, 4, 5]])
    assert policy.predict(new.loc[[0], ["id", "period", "x"]])[0] == chosen[0]


def test_a_given_rule_has_one_value_however_it_is_written(fit):
    rules = {"text": "x < 0", "function": lambda rows: rows.x < 0, "list": [1, "x < Inf"]}

    values = fit.policy(rules).values

    assert values.coef["text"] == values.coef["function"]
    assert values.coef["list"] == values.coef["Always treat"]
    x, v = np.random.default_rng(0).normal(size=(2, 200_000))
    later = x / 2 + (x < 0) + v
    truth = np.mean(later + (0.5 - x) * (x < 0) + (0.5 - later) * (later < 0))
    assert abs(values.coef["text"] - truth) < 3 * values.se["text"]


def test_the_score_is_the_inverse_probability_one_when_q_is_zero():
    generator = np.random.default_rng(0)
    treated, actions = generator.random((2, 3, 50)) < 0.5
    y, chance = generator.normal(size=50), generator.uniform(0.2, 0.8, (3, 50))

    score = doubly_robust(y, treated, chance, Course(actions, np.zeros((3, 50)), []), 0)

    assert score == pytest.approx(y * (treated == actions).all(axis=0) / chance.prod(axis=0))


def test_held_out_outcomes_reach_no_stage(fit):
    study = replace(fit._study, learner=["linear", "lasso"])
    induction, training = Induction(study, 1.0, Workers(1)), study.split.row_fold == 0
    before = induction.course(training)

    induction.y = np.where(training, induction.y, 1e6)

    assert np.array_equal(induction.course(training).q, before.q)


def test_weights_clusters_categories_and_gaps_reach_the_value(data):
    """One kind of unit has an outcome 4 higher, and three times the weight."""
    rich = data.id % 2 == 0
    mixed = data.assign(y=data.y + 4 * rich, w=1 + 2 * rich, g=data.id % 41)
    mixed = mixed.assign(kind=pd.Categorical(np.where(rich, "a", "b"))).drop(index=[5, 50])

    policy = el.dynamic("y ~ d | x + kind", mixed, weights="w", cluster="g", **OPTIONS).policy()

    assert abs(policy.values.coef["Never treat"] - 3) < 3 * policy.values.se["Never treat"]
    assert policy.values.df == 40
    assert policy.predict(mixed[:2]).notna().all()


def test_fixed_effects_give_the_rule_that_their_dummies_do(data):
    grouped = data.assign(g=data.id % 4, y=data.y + (data.id % 4) * data.d)
    absorbed, dummies = (
        el.dynamic(f"y ~ d | x + {term}", grouped, **OPTIONS).policy(cost=1)
        for term in ("fe(g) + fe(period)", "factor(g)")
    )

    assert absorbed.values.coef.to_numpy() == pytest.approx(dummies.values.coef, abs=1e-4)
    assert absorbed.predict(grouped[2:90]).equals(dummies.predict(grouped[2:90]))
    with pytest.raises(el.DataError, match="no treated or no untreated"):
        el.dynamic("y ~ d | x + fe(g)", grouped, cluster="g", **OPTIONS).policy()


def test_a_rule_that_nobody_followed_gets_no_error(data):
    lasting = data.assign(d=data.groupby("id").d.cummax())

    policy = el.dynamic("y ~ d | x", lasting, **OPTIONS).policy([1, 0])

    assert np.isnan(policy.se)
    assert policy.values.se["Always treat"] > 0


@pytest.mark.parametrize(
    ("rule", "message"), [("y > 0", "known before"), ([1], "1 steps"), ("x", "a 0 or a 1")]
)
def test_a_bad_rule_is_refused(fit, rule, message):
    with pytest.raises(el.FormulaError, match=message):
        fit.policy(rule)


def test_a_linear_rule_sees_that_an_earlier_effect_depends_on_the_earlier_state():
    people = el.lab.feedback(n=5000, varying=1, seed=1)
    fit = el.dynamic("y ~ d | x", people, unit="id", time="period", learner="linear", repeats=1)
    first = pd.DataFrame({"id": [1, 2], "period": 1, "x": [-0.5, 1.0]})
    assert fit.policy(cost=1).predict(first).tolist() == [1, 0]
