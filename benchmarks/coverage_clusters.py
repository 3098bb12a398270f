"""Few, uneven and rarely treated clusters, where the usual clustered interval is far too short."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import econml_lite as el

from .coverage import covers


def state_policy(generator, clusters, treated, uneven=False, noisier=1.0):
    """`d` is set cluster by cluster, and has no effect. Nor has `dose`, which `d` instruments."""
    sizes = np.full(clusters, 20)
    if uneven:
        sizes = np.maximum(3, 20 * generator.lognormal(0, 1.1, clusters)).astype(int)
    g = np.repeat(np.arange(clusters), sizes)
    own, shared = generator.normal(size=(3, len(g))), generator.normal(size=(3, clusters))[:, g]
    d, x = 1.0 * (g < treated), own[0] + shared[0]
    error = np.where(d, noisier, 1) * (own[1] + 0.6 * shared[1])
    dose = 3 * d + x / 2 + error / 2 + own[2] + 0.3 * shared[2]
    return pd.DataFrame({"y": x + error, "d": d, "dose": dose, "x": x, "g": g})


DESIGNS = {
    "5 of 50 uneven clusters": (50, 5, True),
    "3 of 30 clusters": (30, 3),
    "4 of 12 clusters": (12, 4),
    "25 of 50 uneven clusters": (50, 25, True),
    "6 of 20 uneven clusters, twice as noisy": (20, 6, True, 2),
    "4 of 10 uneven clusters": (10, 4, True),
}


def linear(design, generator):
    data = state_policy(generator, *design)
    fit, with_instrument = (el.ols(f, data, cluster="g") for f in ("y ~ d | x", "y ~ dose | x | d"))
    return {
        "ols": covers(fit, 0),
        "ols, CR1": covers(el.ols("y ~ d | x", data, cluster="g", vcov="CR1"), 0),
        "2SLS": covers(with_instrument, 0),
        "post_lasso": covers(el.post_lasso("y ~ d | x", data, cluster="g"), 0),
    }


def cross_fitted(design, generator):
    data, options = state_policy(generator, *design), {"learner": "linear", "repeats": 1}
    return {
        estimand: covers(el.dml("y ~ d | x", data, estimand=estimand, cluster="g", **options), 0)
        for estimand in ("slope", "ate", "att")
    }


def state_traits(generator, learner):
    """Four more controls that are constant within 20 uneven clusters, of which 10 are treated."""
    data = state_policy(generator, 20, 10, uneven=True)
    data[list("abce")] = generator.normal(size=(20, 4))[data.g]
    return _beside_ols("y ~ d | x + a + b + c + e", data, ("slope", "ate"), learner=learner)


def capital_city(generator):
    """Of 40 uneven clusters, 10 are treated, and one has a control far beyond the others'."""
    data, density = state_policy(generator, 40, 10, uneven=True), generator.lognormal(size=40)
    density[generator.integers(40)] = 200
    return _beside_ols("y ~ d | x + a", data.assign(a=density[data.g]), ("slope", "ate", "att"))


def selected_states(generator, learner):
    """Of 30 uneven clusters, a trait chooses the treated, and raises the outcome along a curve."""
    data, trait, treated = state_policy(generator, 30, 0, uneven=True), None, np.zeros(30)
    while not 3 <= treated.sum() <= 27:
        trait = generator.normal(size=30)
        treated = 1.0 * (generator.random(30) < expit(trait - 0.5))
    a = trait[data.g]
    data = data.assign(a=a, d=treated[data.g], y=data.y + a + a**2 / 4)
    return _beside_ols("y ~ d | x + a", data, ("slope", "ate", "att"), learner=learner)


def counties(generator, within):
    """45 counties of 20 rows, weighted by their population. Treatment may vary `within` them."""
    g = np.repeat(np.arange(45), 20)
    own, shared = generator.normal(size=(3, len(g))), generator.normal(size=(3, 45))[:, g]
    x, population = own[0] + shared[0], generator.lognormal(0, 1.2, 45)[g]
    d = 1.0 * (shared[2] + (x / 2 + own[2] if within else 0) > 0)
    data = pd.DataFrame(
        {"y": x + own[1] + 0.6 * shared[1], "d": d, "x": x, "g": g, "w": population}
    )
    return _beside_ols("y ~ d | x", data, ("slope", "ate"), weights="w")


def movers(generator, clusters, workers):
    """Two large effects cross the clusters. Each worker has two jobs, whose rows share a shock."""
    job = np.arange(6 * workers) // 3
    d, y = generator.normal(size=(2, 2 * workers))[:, job] + generator.normal(size=(2, len(job)))
    g, firm = (generator.integers(0, size, 2 * workers)[job] for size in (clusters, workers // 4))
    data = pd.DataFrame({"y": y, "d": d, "worker": job // 2, "firm": firm, "g": g})
    fit = partial(el.ols, "y ~ d | fe(worker) + fe(firm)", data, cluster="g")
    return {"ols": covers(fit(), 0), "ols, CR1": covers(fit(vcov="CR1"), 0)}


def _beside_ols(formula, data, estimands, learner="linear", weights=None):
    shared = {"cluster": "g", "weights": weights}
    fits = {"ols": el.ols(formula, data, **shared)}
    for name in estimands:
        fits[name] = el.dml(formula, data, estimand=name, learner=learner, repeats=1, **shared)
    return {name: covers(fit, 0) for name, fit in fits.items()}


STUDIES = {
    f"Treated: {title}, {kind}": partial(study, design)
    for kind, study in (("linear", linear), ("dml", cross_fitted))
    for title, design in DESIGNS.items()
} | {
    "Few clusters with traits of their own, linear": partial(state_traits, learner="linear"),
    "Few clusters with traits of their own, Lasso": partial(state_traits, learner="lasso"),
    "Few clusters, one with an extreme control": capital_city,
    "Few clusters chosen by a trait, linear": partial(selected_states, learner="linear"),
    "45 weighted counties, treated whole": partial(counties, within=False),
    "45 weighted counties, treated in part": partial(counties, within=True),
    "Two large effects across 5 clusters": partial(movers, clusters=5, workers=5000),
    "Two large effects across 3,000 clusters": partial(movers, clusters=3000, workers=5000),
}
