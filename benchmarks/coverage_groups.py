"""A category that confounds the treatment, whose dummies a Lasso is tempted to drop.

Each group has a standard normal effect a, with d = a + v and y = d + 2a + x + e.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import econml_lite as el

from .coverage import covers

SELECTIONS = {"post_lasso": "partial_out", "post_lasso, double": "double"}


def draw(generator, groups, size):
    code = np.repeat(np.arange(groups), size)
    a = generator.normal(size=groups)[code]
    x, v, e = generator.normal(size=(3, len(code)))
    d = a + v
    return pd.DataFrame({"y": d + 2 * a + x + e, "d": d, "x": x, "g": pd.Categorical(code)})


def by_default(generator, groups, size):
    data, covered = draw(generator, groups, size), {}
    for errors, cluster in {"": None, ", clustered": "g"}.items():
        covered[f"ols{errors}"] = covers(el.ols("y ~ d | x + g", data, cluster=cluster), 1)
        for name, selection in SELECTIONS.items():
            fit = el.post_lasso("y ~ d | x + g", data, selection=selection, cluster=cluster)
            covered[name + errors] = covers(fit, 1)
    return covered


def few_levels(generator, groups, size):
    fit = partial(el.post_lasso, "y ~ d | x + g", draw(generator, groups, size))
    covered = {name: covers(fit(selection=how), 1) for name, how in SELECTIONS.items()}
    return covered | {"penalize_categories=True": covers(fit(penalize_categories=True), 1)}


def other_verbs(generator, groups, size):
    data, formula = draw(generator, groups, size), "y ~ d | x + g"
    median = el.quantile_regression(formula, data, selection="double")
    learned = el.dml(formula, data, learner="post_lasso", repeats=1, n_jobs=1)
    a = generator.normal(size=groups)[data.g.cat.codes]
    d = a + generator.normal(size=len(a))
    binary = data.assign(d=d, y=1 * (generator.random(len(a)) < expit(d / 2 + a)))
    return {
        "median, double": covers(median, 1),
        "dml, post_lasso": covers(learned, 1),
        "logit, double": covers(el.logit(formula, binary, selection="double"), 0.5),
    }


def uneven_levels(generator, n, levels, strength):
    """A 0/1 treatment, levels of very different sizes, and 30 numeric controls; two matter."""
    g = generator.choice(levels, n, p=generator.dirichlet(np.ones(levels)))
    a, x = generator.normal(size=levels)[g], generator.normal(size=(n, 30))
    d = 1.0 * (generator.random(n) < expit(2 * strength * a + x[:, 0]))
    y = d + strength * a + x[:, 0] + x[:, 1] + (1 + d / 2) * generator.normal(size=n)
    data = pd.DataFrame(x).add_prefix("x").assign(y=y, d=d, g=pd.Categorical(g))
    return {"post_lasso": covers(el.post_lasso("y ~ d | .", data), 1)}


def several_categories(generator, n, count):
    """Each has six levels, and the first three confound."""
    codes = generator.integers(6, size=(count, n))
    a = sum(generator.normal(size=6)[each] for each in codes[:3]) / 2
    d = a + generator.normal(size=n)
    data = pd.DataFrame(codes.T).add_prefix("g").astype("category")
    data = data.assign(d=d, y=d + a + generator.normal(size=n))
    return {"post_lasso": covers(el.post_lasso("y ~ d | .", data), 1)}


def confounding_cells(generator, n=600):
    """The cells of a 4 x 5 crossing confound a treatment, and an instrument."""
    first, second = generator.integers(4, size=n), generator.integers(5, size=n)
    a, (e, u, v) = generator.normal(size=(4, 5))[first, second] / 2, generator.normal(size=(3, n))
    data = pd.DataFrame({"f": first, "g": second}).astype("category")
    z = a + u
    data = data.assign(z=z, y=z + a + e, d=z + v, outcome=z + a + e + 1.5 * v)
    return {
        "f*g": covers(el.post_lasso("y ~ z | f*g", data), 1),
        "f:g": covers(el.post_lasso("y ~ z | f:g", data), 1),
        "instrumented": covers(el.post_lasso("outcome ~ d | f*g | z", data), 1),
    }


STUDIES = {
    **{
        f"Confounding groups, {groups} x {size}": partial(by_default, groups=groups, size=size)
        for groups, size in [(50, 40), (200, 10), (65, 90)]
    },
    **{
        f"A small category, {groups} x {size}": partial(few_levels, groups=groups, size=size)
        for size in (10, 40)
        for groups in (5, 10, 15, 20, 24)
    },
    **{
        f"A small category in other verbs, {groups} x {size}": partial(
            other_verbs, groups=groups, size=size
        )
        for groups, size in [(10, 10), (20, 40)]
    },
    **{
        f"A small category with uneven levels, strength {strength}": partial(
            uneven_levels, n=500, levels=12, strength=strength
        )
        for strength in (0.1, 0.2, 0.3, 0.5)
    },
    "Small categories, 5 on 300 rows": partial(several_categories, n=300, count=5),
    "Small categories, 40 on 300 rows": partial(several_categories, n=300, count=40),
    "Small categories, crossed": confounding_cells,
}
