"""Logit, probit and Poisson, with their marginal effects, in short panels and few clusters."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit, ndtr

import econml_lite as el

from .coverage import covers

MEANS = {"logit": expit, "probit": ndtr, "poisson": np.exp}
SCALES = {"logit": 1, "probit": 0.6, "poisson": 0.4}  # of the index, for means of a like spread


def draw(verb, mean, generator):
    if verb == "poisson":  # overdispersed
        return generator.poisson(mean * generator.gamma(2, 0.5, len(mean)))
    return 1 * (generator.random(len(mean)) < mean)


def each_verb(generator, formula, data, rest, verbs=MEANS, shock=None, **options):
    """The index is d + rest, times the verb's scale. The marginal effect is the sample's own."""
    found = {}
    for verb in verbs:
        mean, scale = MEANS[verb], SCALES[verb]
        index = scale * (data.d.to_numpy() + rest)
        y = draw(verb, mean(index), generator) if shock is None else shock(verb, mean(index))
        fit = el.fit(formula, data.assign(y=y), verb, **options)
        if data.d.isin([0, 1]).all():
            effect = mean(scale * (1 + rest)) - mean(scale * rest)
        else:
            effect = scale * (mean(index + 1e-6) - mean(index - 1e-6)) / 2e-6
        found[verb] = covers(fit, scale)
        found[f"{verb}: marginal effect"] = covers(fit.margins("d"), effect.mean())
    return found


def cross_section(generator, n=200):
    x, v = generator.normal(size=(2, n))
    data = pd.DataFrame({"x": x, "d": 1.0 * (x / 2 + v > 0)})
    return each_verb(generator, "y ~ d | x", data, x - 1)


def panel(generator, units, periods, formula="y ~ d | fe(unit)", weights=None, verbs=MEANS):
    unit, time = np.divmod(np.arange(units * periods), periods)
    effect = 0.7 * generator.normal(size=units)[unit]
    if "time" in formula:
        effect += 0.4 * generator.normal(size=periods)[time]
    d = effect / 2 + generator.normal(size=len(unit))
    data = pd.DataFrame({"unit": unit, "time": time, "d": d})
    if weights:
        data["w"] = generator.uniform(0.5, 2, len(data))
        data["uneven"] = data.w.mask(generator.random(len(data)) < 0.02, 0.01)
    return each_verb(generator, formula, data, effect, verbs, cluster="unit", weights=weights)


def own_slopes(generator, units, periods):
    """Each unit has its own trend, with which the treatment is confounded."""
    unit, time = np.divmod(np.arange(units * periods), periods)
    level, slope = generator.normal(size=(2, units))[:, unit]
    effect = 0.7 * level + 0.5 * slope * (time - time.mean()) / time.std()
    d = effect / 2 + generator.normal(size=len(unit))
    data = pd.DataFrame({"unit": pd.Categorical(unit), "time": time, "d": d})
    verbs = ["logit", "probit"]
    return each_verb(generator, "y ~ d | unit * time", data, effect, verbs, cluster="unit")


def few_clusters(generator, groups=12):
    """Clusters of uneven size are treated whole, and share a shock that leaves the mean alone."""
    firm = np.repeat(np.arange(groups), np.linspace(20, 100, groups).astype(int))
    x = generator.normal(size=len(firm))
    data = pd.DataFrame({"firm": firm, "x": x, "d": generator.permutation(groups)[firm] % 2})

    def shock(verb, mean):
        if verb == "poisson":
            return generator.poisson(mean * generator.gamma(10, 0.1, groups)[firm])
        latent = 0.3 * generator.normal(size=groups)[firm] + 0.91**0.5 * generator.normal(
            size=len(x)
        )
        return 1 * (ndtr(latent) < mean)

    return each_verb(generator, "y ~ d | x", data, x - 0.5, shock=shock, cluster="firm")


def many_controls(generator, n=500, p=100):
    x = generator.normal(size=(n, p))
    signal = x @ (1 / np.arange(1, p + 1) ** 2)
    data = pd.DataFrame(x).add_prefix("x").assign(d=signal / 2 + generator.normal(size=n))
    verbs = ["logit", "poisson"]
    return each_verb(generator, "y ~ d | .", data, signal / 2, verbs, selection="double")


def correlated_controls(generator, n=400, p=200):
    """A 0/1 treatment, and three confounders that each Lasso only just sees."""
    x = lfilter([0.75**0.5], [1, -0.5], generator.normal(size=(n, p)))
    signal = x[:, [0, 5, 10]] @ [0.8, 0.6, 0.6]
    d = 1.0 * (signal + generator.normal(size=n) > 0)
    data = pd.DataFrame(x).add_prefix("x").assign(d=d)
    return each_verb(generator, "y ~ d | .", data, signal / 2 - 0.5, selection="double")


TWO_WAYS = "y ~ d | fe(unit) + fe(time)"
STUDIES = {
    "Binary and counts: 200 rows": cross_section,
    "Binary and counts: 500 units, 2 periods": partial(panel, units=500, periods=2),
    "Binary and counts: 500 units, 4 periods": partial(panel, units=500, periods=4),
    "Binary: 40 units, 30 periods, two-way effects": partial(
        panel, units=40, periods=30, formula=TWO_WAYS, verbs=["logit"]
    ),
    "Binary: 500 units, 4 periods, weights that vary within units": partial(
        panel, units=500, periods=4, weights="w", verbs=["logit"]
    ),
    "Binary: 500 units, 4 periods, some rows with next to no weight": partial(
        panel, units=500, periods=4, weights="uneven", verbs=["logit"]
    ),
    "Binary: 200 units with trends of their own, 6 periods": partial(
        own_slopes, units=200, periods=6
    ),
    "Binary: 200 units with trends of their own, 12 periods": partial(
        own_slopes, units=200, periods=12
    ),
    "Binary and counts: 12 uneven clusters, 6 treated": few_clusters,
    "Binary and counts: 500 rows, 100 controls, double selection": many_controls,
    "Binary and counts: 400 rows, 200 correlated controls, double selection": correlated_controls,
}
