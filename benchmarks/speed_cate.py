"""The follow-ups to a DML fit. Beside DoubleML's, both start from the same fitted nuisances."""

from functools import partial

import numpy as np
import pandas as pd

import econml_lite as el

from .cate_accuracy import METHODS, draw, trial
from .harness import Race

NAMES = ["x1", "x2", "x3", "x4"]


def fits(n):
    from doubleml import DoubleMLData, DoubleMLIRM
    from sklearn.linear_model import LinearRegression, LogisticRegression

    generator = np.random.default_rng(0)
    data = pd.DataFrame(generator.normal(size=(n, 4)), columns=NAMES)
    data["d"] = generator.binomial(1, 0.5, n)
    data["y"] = data.x2 + 3 * data.d * np.sign(data.x1) + generator.normal(size=n)
    data["group"] = pd.Categorical(generator.integers(0, 10, n))
    data["fold"] = fold = np.arange(n) % 5
    controls = " + ".join(NAMES)
    ours = el.dml(f"y ~ d | {controls}", data, estimand="ate", learner="linear", folds="fold")
    logit = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-13)
    theirs = DoubleMLIRM(DoubleMLData(data, "y", "d", NAMES), LinearRegression(), logit)
    rows = np.arange(n)
    theirs.set_sample_splitting([(rows[fold != k], rows[fold == k]) for k in range(5)])
    return data, ours, theirs.fit()


def group_effects():
    data, ours, theirs = fits(200_000)
    return Race(
        lambda: ours.cate("~ group").tidy().iloc[:, :2],
        {"DoubleML": lambda: theirs.gate(pd.get_dummies(data.group)).summary.iloc[:, :2]},
    )


def curve_with_band():
    from formulaic import model_matrix

    data, ours, theirs = fits(50_000)
    grid = pd.DataFrame({"x1": np.linspace(-2, 2, 100)})

    def by_hand():
        basis = model_matrix("bs(x1, df=5)", data)
        new = basis.model_spec.get_model_matrix(grid)
        return theirs.cate(pd.DataFrame(basis)).confint(pd.DataFrame(new), joint=True)["effect"]

    return Race(lambda: ours.cate("~ bs(x1, df=5)").predict(grid)["effect"], {"DoubleML": by_hand})


def policy_tree():
    """DoubleML grows one greedy tree and gives no value, so only the share treated is compared."""
    data, ours, theirs = fits(50_000)
    x = data[NAMES]
    return Race(
        lambda: ours.policy("~ .").predict(x).mean(),
        {"DoubleML": lambda: theirs.policy_tree(x).predict(x)["pred_treatment"].mean()},
        rtol=0.02,
    )


def learned(n):
    """From the data on, with one split, as the peers make. cate_accuracy compares their errors."""
    data, _ = draw(trial, np.random.default_rng(0), n)
    runners = {name: partial(mean_effect, method, data) for name, method in METHODS.items()}
    default = "its own splits", runners.pop("ours")
    one_split = partial(mean_effect, partial(METHODS["ours"], repeats=1), data)
    return Race(one_split, runners, rtol=0.2, default=default)


def mean_effect(method, data):
    return method(data, data).mean()


RACES = {
    "CATE in 10 groups, 200,000 rows": group_effects,
    "CATE spline with a uniform band, 50,000 rows": curve_with_band,
    "Policy tree of depth 2, 50,000 x 4": policy_tree,
    "Learned CATE, 2,000 x 6": partial(learned, 2000),
    "Learned CATE, 13,000 x 6": partial(learned, 13_000),
}
