"""OLS, post-Lasso and IV under heteroskedasticity, clustering, p > n and weak instruments."""

from functools import partial

import numpy as np
import pandas as pd

import econml_lite as el

from .coverage import covers


def frame(x, **columns):
    return pd.DataFrame(
        np.column_stack([x, *columns.values()]),
        columns=[*(f"x{j}" for j in range(x.shape[1])), *columns],
    )


def confounding(x):
    """Three controls matter a lot, and the rest ever less."""
    j = np.arange(1, x.shape[1] + 1)
    return x @ np.where(j <= 3, 1, 1 / j**2)


def after_selection(formula, data, **options):
    return {
        "post_lasso": covers(el.post_lasso(formula, data, **options), 1),
        "post_lasso, double": covers(
            el.post_lasso(formula, data, selection="double", **options), 1
        ),
    }


def heteroskedastic(generator):
    x, (v, e) = generator.normal(size=(400, 60)), generator.normal(size=(2, 400))
    d = confounding(x) / 2 + v
    data = frame(x, d=d, y=d + confounding(x) / 2 + e * np.abs(v))
    return {"ols": covers(el.ols("y ~ d | .", data), 1), **after_selection("y ~ d | .", data)}


def clustered(generator, groups=50, size=20):
    firm = np.arange(groups * size) // size
    shocks = (
        generator.normal(size=(len(firm), 32)) + generator.normal(size=(groups, 32))[firm]
    ) / 2**0.5
    x, v, e = shocks[:, :30], shocks[:, 30], shocks[:, 31]
    d = confounding(x) / 2 + v
    data = frame(x, d=d, y=d + confounding(x) / 2 + e, firm=firm)
    return {
        "ols": covers(el.ols("y ~ d | x0 + x1 + x2 + x3 + x4", data, cluster="firm"), 1),
        "ols with fe()": covers(el.ols("y ~ d | . + fe(firm)", data, cluster="firm"), 1),
        **after_selection("y ~ d | .", data, cluster="firm"),
    }


def two_way(generator, side=30):
    firm, year = np.divmod(np.arange(side**2), side)
    x, v, e = sum(
        generator.normal(size=(3, side))[:, way] for way in (firm, year)
    ) + 2 * generator.normal(size=(3, side**2))
    data = pd.DataFrame({"x": x, "d": x + v, "y": 2 * x + v + e, "firm": firm, "year": year})
    return {"ols": covers(el.ols("y ~ d | x", data, cluster=["firm", "year"]), 1)}


def wide(generator):
    x, (v, e) = generator.normal(size=(200, 500)), generator.normal(size=(2, 200))
    d = confounding(x) + v
    return after_selection("y ~ d | .", frame(x, d=d, y=d + confounding(x) + e))


def instrumented(generator, strength, n=500):
    x, (z, v, e) = generator.normal(size=(n, 20)), generator.normal(size=(3, n))
    z += x[:, 0]
    d = strength * z + confounding(x) + v
    data = frame(x, z=z, d=d, y=d + confounding(x) + (0.8 * v + 0.6 * e) * np.sqrt(0.5 + z**2 / 4))
    formula = "y ~ d | . | z"
    return {
        "2SLS": el.ols(formula, data),
        "post_lasso": el.post_lasso(formula, data),
        "dml, linear": el.dml(formula, data, learner="linear"),
    }


def strong(generator):
    return {name: covers(fit, 1) for name, fit in instrumented(generator, 0.6).items()}


def weak(generator):
    fits = instrumented(generator, 0.06)
    return {f"{name}: Anderson-Rubin": 1 in fit.anderson_rubin for name, fit in fits.items()}


STUDIES = {
    "Error sd = |v|, 400 rows, 60 controls": heteroskedastic,
    "50 clusters of 20, 30 controls": clustered,
    "150 clusters of 10, 30 controls": partial(clustered, groups=150, size=10),
    "Two-way clusters, 30 x 30": two_way,
    "Two-way clusters, 60 x 60": partial(two_way, side=60),
    "200 rows, 500 controls": wide,
    "Strong instrument, 500 rows": strong,
    "Weak instrument (mean F near 3), 500 rows": weak,
}
