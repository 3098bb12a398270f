"""DML and prediction."""

from functools import partial

import numpy as np
from sklearn.ensemble import (
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LassoCV, LinearRegression
from sklearn.model_selection import KFold, cross_val_score

import econml_lite as el

from .harness import Race
from .inputs import PENSION_CONTROLS, answer, dense, names, terms


def doubleml(data, y, d, controls, model, *learners, folds=None):
    import doubleml

    fit = getattr(doubleml, model)(doubleml.DoubleMLData(data, y, d, controls), *learners)
    if folds:
        fit.set_sample_splitting(
            [(np.flatnonzero(data[folds] != k), np.flatnonzero(data[folds] == k)) for k in range(5)]
        )
    return fit.fit()


def slope(n, p, ours, theirs, target=2):
    data = dense(n, p).assign(fold=np.arange(n) % 5)

    def peer():
        fit = doubleml(data, "y", "d", names(p), "DoubleMLPLR", theirs, theirs, folds="fold")
        return fit.coef[0], fit.se[0]

    formula = f"y ~ d | {terms(p)}"
    return Race(
        lambda: answer(el.dml(formula, data, learner=ours, folds="fold")),
        {"DoubleML": peer},
        target,
        rtol=0.01 if n > 1000 else 0.1,
    )


def own(n, p, learner):
    return slope(n, p, learner, learner, target=1)


def forest():
    """Ours must predict no worse: the answers are held-out RMSEs, floored at the peer's."""
    data = el.load_data("pension")[["net_tfa", "e401", *PENSION_CONTROLS]].astype(float)
    data["fold"] = np.random.default_rng(0).permutation(len(data)) % 5
    settings = {
        "n_estimators": 200,
        "min_samples_leaf": 5,
        "max_features": "sqrt",
        "random_state": 0,
    }
    forests = RandomForestRegressor(**settings), RandomForestClassifier(**settings)

    def peer():
        fit = doubleml(
            data, "net_tfa", "e401", PENSION_CONTROLS, "DoubleMLIRM", *forests, folds="fold"
        )
        brier = np.mean((data.e401 - fit.predictions["ml_m"].ravel()) ** 2)
        return [fit.nuisance_loss["ml_g0"].item(), fit.nuisance_loss["ml_g1"].item(), brier**0.5]

    formula, losses = "net_tfa ~ e401 | " + " + ".join(PENSION_CONTROLS), peer()

    def ours():
        fit = el.dml(formula, data, estimand="ate", learner="forest", folds="fold")
        return np.maximum(fit.nuisances["RMSE"], losses)

    return Race(ours, {"DoubleML": peer}, rtol=0.01)


def prediction(n, p):
    data = dense(n, p)

    def peer():
        LassoCV().fit(data[names(p)], data.y)
        folds = KFold(5, shuffle=True, random_state=0)
        return -cross_val_score(
            LassoCV(), data[names(p)], data.y, cv=folds, scoring="neg_mean_squared_error"
        ).mean()

    return Race(lambda: el.learn(f"y ~ {terms(p)}", data).mse, {"scikit-learn": peer}, rtol=0.02)


RACES = {
    "DML, cross-validated Lasso, 50,000 x 200": partial(slope, 50_000, 200, "lasso", LassoCV(), 10),
    "DML, cross-validated Lasso, 300 x 900": partial(slope, 300, 900, "lasso", LassoCV()),
    "DML, linear, 2,000 x 12": partial(slope, 2000, 12, "linear", LinearRegression()),
    "DML ATE, forest, 401(k)": forest,
    "DML, own boosting, 20,000 x 20": partial(
        own, 20_000, 20, HistGradientBoostingRegressor(random_state=0)
    ),
    "DML, own LinearRegression, 2,000 x 12": partial(own, 2000, 12, LinearRegression()),
    "learn, Lasso, 8,000 x 120": partial(prediction, 8000, 120),
}
