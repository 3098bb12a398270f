"""DML and prediction."""

from functools import partial

import numpy as np
from sklearn.ensemble import (
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegression, RidgeCV
from sklearn.model_selection import KFold, cross_val_score

import econml_lite as el

from .harness import Race
from .inputs import HEADLINE, PENSION_CONTROLS, answer, dense, names, terms


def both_ways(name, peer):
    """The peer with its folds on every core, and with them in turn, which leaves BLAS the cores."""
    return {f"{name}, parallel folds": partial(peer, -1), name: partial(peer, None)}


def lasso(smallest=1e-3):
    """Like ours, which tries up to about 20 penalties on four inner folds."""
    return LassoCV(alphas=20, eps=smallest, cv=4)


def forest_of(kind, leaf, share_of_rows=None):
    """As many trees as our preset grows, and as large."""
    return kind(
        100, min_samples_leaf=leaf, max_features=0.5, max_samples=share_of_rows, random_state=0
    )


def with_folds(model, data, n_jobs):
    rows = [(np.flatnonzero(data.fold != k), np.flatnonzero(data.fold == k)) for k in range(5)]
    return model(draw_sample_splitting=False).set_sample_splitting(rows).fit(n_jobs_cv=n_jobs)


def doubleml(data, y, d, controls, model, *learners, n_jobs=None):
    import doubleml

    roles = doubleml.DoubleMLData(data, y, d, controls)
    return with_folds(partial(getattr(doubleml, model), roles, *learners), data, n_jobs)


def slope(n, p, ours, theirs, target=2):
    data = dense(n, p).assign(fold=np.arange(n) % 5)

    def peer(n_jobs):
        fit = doubleml(data, "y", "d", names(p), "DoubleMLPLR", theirs, theirs, n_jobs=n_jobs)
        return fit.coef[0], fit.se[0]

    fit = partial(el.dml, f"y ~ d | {terms(p)}", data, learner=ours)
    return Race(
        lambda: answer(fit(folds="fold")),
        both_ways("DoubleML", peer),
        target,
        rtol=0.01 if n > 1000 else 0.1,
        default=("its own splits", fit),
    )


def own(n, p, learner):
    return slope(n, p, learner, learner, target=1)


def forest():
    """The forests differ only in their draws, so the answers are their held-out RMSEs."""
    data = el.load_data("pension")[["net_tfa", "e401", *PENSION_CONTROLS]].astype(float)
    data["fold"] = np.random.default_rng(0).permutation(len(data)) % 5
    forests = forest_of(RandomForestRegressor, 5, 0.5), forest_of(RandomForestClassifier, 10, 0.5)

    def peer(n_jobs):
        roles = "net_tfa", "e401", PENSION_CONTROLS
        fit = doubleml(data, *roles, "DoubleMLIRM", *forests, n_jobs=n_jobs)
        brier = np.mean((data.e401 - fit.predictions["ml_m"].ravel()) ** 2)
        return [fit.nuisance_loss["ml_g0"].item(), fit.nuisance_loss["ml_g1"].item(), brier**0.5]

    formula = "net_tfa ~ e401 | " + " + ".join(PENSION_CONTROLS)
    fit = partial(el.dml, formula, data, estimand="ate", learner="forest")
    return Race(
        lambda: fit(folds="fold").nuisances["RMSE"],
        both_ways("DoubleML", peer),
        target=1,
        rtol=0.01,
        default=("its own splits", fit),
    )


def binary(estimand, n, p):
    """Linear learners on both sides, which leaves the cost of everything around them."""
    import doubleml as dm

    data = dense(n, p).assign(fold=np.arange(n) % 5)
    data["z1"], data["d"] = 1 * (data.z1 > 0), 1 * (data.d + data.z1 > 0)
    late, logit = estimand == "late", LogisticRegression(C=np.inf, solver="newton-cholesky")
    model = dm.DoubleMLIIVM if late else partial(dm.DoubleMLIRM, score="ATTE")

    learners = [LinearRegression(), logit, logit] if late else [LinearRegression(), logit]

    def peer(n_jobs):
        roles = dm.DoubleMLData(data, "y", "d", names(p), "z1" if late else None)
        return with_folds(partial(model, roles, *learners), data, n_jobs).coef[0]

    formula = f"y ~ d | {terms(p)} | z1" if late else f"y ~ d | {terms(p)}"
    options = {"learner": "linear", "folds": "fold"}
    return Race(
        lambda: answer(el.dml(formula, data, estimand=estimand, **options))[0],
        both_ways("DoubleML", peer),
        rtol=0.01,
    )


def sensitivity(n):
    data = dense(n, 5).assign(fold=np.arange(n) % 5)
    ours = el.dml(f"y ~ d | {terms(5)}", data, learner="linear", folds="fold")
    theirs = doubleml(data, "y", "d", names(5), "DoubleMLPLR", *[LinearRegression()] * 2)

    def run():
        found = ours.sensitivity()
        _ = found.confidence_bounds, found.robustness_value_alpha
        return *found.bounds, found.robustness_value

    def peer():
        found = theirs.sensitivity_analysis().sensitivity_params
        return *found["theta"]["lower"], *found["theta"]["upper"], *found["rv"]

    return Race(run, {"DoubleML": peer}, rtol=1e-3)


def comparison(n, p):
    data = dense(n, p)
    models = {"linear": LinearRegression(), "lasso": lasso(), "ridge": RidgeCV()}

    def peer(n_jobs):
        x, folds = data[names(p)].to_numpy(), KFold(5, shuffle=True, random_state=0)
        _ = [model.fit(x, data.y).score(x, data.y) for model in models.values()]
        return [
            cross_val_score(model, x, data.y, cv=folds, n_jobs=n_jobs).mean()
            for model in models.values()
        ]

    def ours():
        return el.compare_learners(f"y ~ {terms(p)}", data, list(models))["Out-of-sample R²"][:3]

    return Race(ours, both_ways("scikit-learn", peer), rtol=0.01)


def prediction(n, p):
    data = dense(n, p)

    def peer(n_jobs):
        x = data[names(p)].to_numpy()
        lasso().fit(x, data.y)
        folds = KFold(5, shuffle=True, random_state=0)
        return -cross_val_score(
            lasso(), x, data.y, cv=folds, n_jobs=n_jobs, scoring="neg_mean_squared_error"
        ).mean()

    return Race(
        lambda: el.learn(f"y ~ {terms(p)}", data).mse, both_ways("scikit-learn", peer), rtol=0.02
    )


def default(formula, load, target):
    """Beside the textbook stack, whose estimate should be close to the default's."""
    data = load()
    return Race(
        lambda: el.dml(formula, data).coef.iloc[0],
        {"its own stack": lambda: el.dml(formula, data, learner="stack").coef.iloc[0]},
        target,
        rtol=0.1,
    )


def curved(n, p=10):
    """A confounder with a wave, a product and a step, for which boosting earns its place."""
    data = dense(n, p)
    bend = np.sin(2 * data.x0) + data.x1 * data.x2 / 2 + (data.x3 > 0.5) * data.x4
    return data.assign(d=data.d + bend, y=data.y + 2 * bend)


def category(controls, n=20_000, levels=2000):
    """Beside the same groups as plain fixed effects, which should take at least half as long."""
    data = dense(n, 5)
    data["g"] = np.random.default_rng(1).integers(0, levels, n)
    data["g"] = data.g.astype("category")

    def fit(groups):
        return el.dml(f"y ~ d | {terms(5)} + {groups}", data).coef.iloc[0]

    return Race(partial(fit, controls), {"our fe()": partial(fit, "fe(g)")}, 0.5, rtol=0.01)


def treatments(learner, n=5000):
    """Beside three of the thirty, which should take at least a tenth as long."""
    data, generator = dense(n, 10), np.random.default_rng(1)
    for j in range(30):
        data[f"t{j}"] = data[f"x{j % 10}"] / 2 + generator.normal(size=n)
    data["y"] += data.t0

    def fit(count):
        formula = f"y ~ {' + '.join(f't{j}' for j in range(count))} | {terms(10)}"
        return el.dml(formula, data, learner=learner).coef.iloc[0]

    return Race(partial(fit, 30), {"our 3 treatments": partial(fit, 3)}, 0.1, rtol=0.02)


AJR = "GDP ~ Exprop | Latitude + Africa + Asia + Namer + Samer | logMort"
RACES = {
    "Default DML, ajr": partial(default, AJR, partial(el.load_data, "ajr"), 2),
    "Default DML, wages": partial(default, HEADLINE, partial(el.load_data, "wages"), 1),
    "Default DML, a million rows": partial(
        default, f"y ~ d | {terms(10)}", partial(dense, 10**6, 10), 2
    ),
    "Default DML, a million rows, curved": partial(
        default, f"y ~ d | {terms(10)}", partial(curved, 10**6), 2
    ),
    "Default DML, a 2,000-level category, 20,000 rows": partial(category, "g"),
    "Default DML, a 500-level category times a number": partial(category, "g * x0", levels=500),
    "Default DML, 30 treatments, 5,000 rows": partial(treatments, "auto"),
    "DML Lasso, 30 treatments, 5,000 rows": partial(treatments, "lasso"),
    "DML, cross-validated Lasso, 50,000 x 200": partial(slope, 50_000, 200, "lasso", lasso(), 25),
    "DML, cross-validated Lasso, 300 x 900": partial(slope, 300, 900, "lasso", lasso(2**-7)),
    "DML, linear, 2,000 x 12": partial(slope, 2000, 12, "linear", LinearRegression()),
    "DML, forest, 700 x 8": partial(
        slope, 700, 8, "forest", forest_of(RandomForestRegressor, 5), 1
    ),
    "DML ATT, linear, 30,000 x 25": partial(binary, "att", 30_000, 25),
    "DML LATE, linear, 4,000 x 10": partial(binary, "late", 4000, 10),
    "DML ATE, forest, 401(k)": forest,
    "DML, own boosting, 20,000 x 20": partial(
        own, 20_000, 20, HistGradientBoostingRegressor(random_state=0)
    ),
    "DML, own LinearRegression, 2,000 x 12": partial(own, 2000, 12, LinearRegression()),
    "Sensitivity, 3,000 rows": partial(sensitivity, 3000),
    "Sensitivity, 300,000 rows": partial(sensitivity, 300_000),
    "compare_learners, three linear, 6,000 x 60": partial(comparison, 6000, 60),
    "learn, Lasso, 8,000 x 120": partial(prediction, 8000, 120),
}
