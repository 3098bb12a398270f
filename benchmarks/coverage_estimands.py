"""Quantile effects, arms' means, the overlap-weighted effect and doses, with the linear learner.

Run with --draws 250. An interval that is withheld is left out of the count, and reported apart.
"""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

import econml_lite as el

fit = partial(el.dml, learner="linear", folds=2, repeats=1, n_jobs=1)
TAUS = np.array([0.1, 0.5, 0.9])
POPULATION = 1_000_000


def judged(title, result, truth):
    """Whether each interval covers, and the band over all of them."""
    found = {}
    for joint in (False, True):
        ends = result.confint(joint=joint)
        inside = ((ends.ci_low <= truth + 1e-12) & (truth - 1e-12 <= ends.ci_high)).astype(float)
        inside = inside.where(ends.ci_low.notna())
        if not joint:
            found |= {f"{title}: {name}": value for name, value in inside.items()}
        elif len(inside) > 1:
            found[f"{title}: band"] = inside.min()
    return found | {f"{title}: not withheld": result.se.notna().mean()}


def arms(generator, n, pull=0.8, size=1, heap=0.0, offset=0.0):
    """Treatment shifts and spreads the outcome. Clusters of `size` rows share shocks."""
    g = np.arange(n) // size
    x, other = generator.normal(size=(2, n))
    shock, taste = generator.normal(size=(2, n))[:, g] * (size > 1)
    p = expit(pull * x + 0.5 * taste)
    u = 0.7 * shock + generator.normal(size=n)
    y0, y1 = x + u, 1 + 1.5 * x + 1.3 * u
    if heap:
        y0, y1 = heap * np.round(y0 / heap + offset), heap * np.round(y1 / heap - offset)
    d = 1.0 * (generator.random(n) < p)
    data = pd.DataFrame({"x": x, "other": other, "g": g, "d": d, "p": p, "y0": y0, "y1": y1})
    return data.assign(y=np.where(d == 1, y1, y0), w=generator.uniform(0.5, 2, n))


def quantile_gaps(y1, y0):
    return np.quantile(y1, TAUS, method="lower") - np.quantile(y0, TAUS, method="lower")


@cache
def true_quantile_effects(**design):
    everyone = arms(np.random.default_rng(0), POPULATION, **design)
    return quantile_gaps(everyone.y1, everyone.y0)


def quantiles(generator, options=None, **design):
    data = arms(generator, 1000, **design)
    result = fit("y ~ d | x + other", data, estimand="qte", tau=TAUS, **(options or {}))
    return judged("qte", result, true_quantile_effects(**design))


def wages(generator, n=2000):
    """The embedded wages are the population, heaps and all. Treatment is a raise of a tenth."""
    everyone = _wages()
    data = everyone.iloc[generator.integers(0, len(everyone), n)]
    d = 1.0 * (generator.random(n) < expit((data.exp - 15) / 20))
    data = data.assign(d=d, y=np.log(data.wage) + 0.1 * d)
    return judged("qte", fit("y ~ d | exp", data, estimand="qte", tau=TAUS), 0.1)


@cache
def _wages():
    return el.load_data("wages")[["wage", "exp"]]


def compliers(generator, n=2000):
    x, u = generator.normal(size=(2, n))
    z, kind = 1.0 * (generator.random(n) < expit(x / 2)), generator.choice([-1, 0, 0, 0, 1], n)
    d = np.where(kind == 0, z, kind > 0)
    data = pd.DataFrame({"x": x, "z": z, "d": d, "y": kind + x + u + d * (1 + u)})
    truth = 1 + ndtri(TAUS[1] + np.array([-0.25, 0, 0.25])) * (5**0.5 - 2**0.5)
    return judged("qte", fit("y ~ d | x | z", data, estimand="qte", tau=[0.25, 0.5, 0.75]), truth)


def in_groups(generator, groups=70, size=15):
    """Fixed effects confound, and the effect is one for every row."""
    g = np.repeat(np.arange(groups), size)
    a, (x, u, v) = generator.normal(size=groups)[g], generator.normal(size=(3, len(g)))
    d, dose = 1.0 * (generator.random(len(g)) < expit((a + x) / 2)), (a + x) / 2 + v
    data = pd.DataFrame({"g": g, "x": x, "d": d, "dose": dose})
    data = data.assign(y=d + a + x + u, response=dose + a + x + u)
    run = partial(fit, data=data, cluster="g")
    curve = run("response ~ dose | x + fe(g)", estimand="dose", doses=[-1, 0, 1])
    return (
        judged("qte", run("y ~ d | x + fe(g)", estimand="qte", tau=TAUS), 1)
        | judged("overlap", run("y ~ d | x + fe(g)", estimand="overlap"), 1)
        | judged("dose", curve, np.array([-1, 0, 1]))
    )


@cache
def _true_averages(pull):
    everyone = arms(np.random.default_rng(0), POPULATION, pull)
    mass = everyone.p * (1 - everyone.p)
    risks = np.array([(everyone.y0 > 1).mean(), (everyone.y1 > 1).mean()])
    return risks, np.average(everyone.y1 - everyone.y0, weights=mass)


def risks(generator):
    data, truth = arms(generator, 1000), _true_averages(0.8)[0]
    means = fit("I(y > 1) ~ d | x + other", data, estimand="means")
    ratio = means.transform({"ratio": "d[1] / d[0]"})
    return judged("means", means, truth) | judged("means", ratio, truth[1] / truth[0])


def poor_overlap(generator):
    result = fit("y ~ d | x + other", arms(generator, 1000, pull=4), estimand="overlap")
    return judged("overlap", result, _true_averages(4)[1])


def doses(generator, n=1000, uneven=False):
    """The response bends, and its slope varies with what drives the dose, or else its spread."""
    x, other, u, v = generator.normal(size=(4, n))
    d = 0.7 * x + v * (np.exp(0.3 * other) if uneven else 1)
    y = np.sin(d) + d**2 / 4 + d * (other if uneven else x) / 2 + x + u
    data, grid = pd.DataFrame({"x": x, "other": other, "d": d, "y": y}), np.linspace(-1.5, 1.5, 7)
    spread = np.exp(0.3 * np.random.default_rng(0).normal(size=100_000)) if uneven else 1
    slope = np.mean(np.exp(-(0.49 + spread**2) / 2))  # the mean of cos(d)
    curve = fit("y ~ d | x + other", data, estimand="dose", doses=grid)
    return judged("dose", curve, np.sin(grid) + grid**2 / 4) | judged(
        "derivative", fit("y ~ d | x + other", data, estimand="derivative"), slope
    )


def broken_doses(generator, response, n=1000):
    """A response that no smooth curve follows."""
    x, u, v = generator.normal(size=(3, n))
    d, grid = 0.7 * x + v, np.linspace(-1.5, 1.5, 7)
    data = pd.DataFrame({"x": x, "d": d, "y": response(d) + d * x / 2 + x + u})
    return judged("dose", fit("y ~ d | x", data, estimand="dose", doses=grid), response(grid))


def exponential_mean(data, learn):
    """The log of the ratio of means in a multiplicative model, as a user would write it."""
    y, d = data.y, data.d[:, 0]
    untreated, chance = learn(
        el.Nuisance("untreated", y, among=d == 0),
        el.Nuisance("chance", d, "treatment", kind="propensity"),
    )
    return data.solve(lambda theta: (y * np.exp(-theta * d) - untreated) * (d - chance))


def own_moment(generator):
    data = arms(generator, 1000)
    data["y"] = generator.poisson(np.exp(0.5 * data.d + 0.3 * data.x))
    return judged("own moment", fit("y ~ d | x", data, estimand=exponential_mean), 0.5)


STUDIES = {
    "Doses, with a kink at one": partial(broken_doses, response=lambda d: 3 * np.abs(d - 0.5)),
    "Doses, with a jump between two": partial(broken_doses, response=lambda d: 1.0 * (d > 0.25)),
    "Quantile effects, smooth outcome": quantiles,
    "Quantile effects, clusters and weights": partial(
        quantiles, options={"cluster": "g", "weights": "w"}, size=20
    ),
    "Quantile effects, outcome rounded to 0.25": partial(quantiles, heap=0.25),
    "Quantile effects, rounded, with both medians at the edge of a heap": partial(
        quantiles, heap=0.25, offset=0.45
    ),
    "Quantile effects, heaped wages": wages,
    "Quantile effects, compliers": compliers,
    "Estimands with fixed effects": in_groups,
    "Risks and their ratio": risks,
    "Poor overlap": poor_overlap,
    "Doses, effects vary with the dose's mean": doses,
    "Doses, effects vary with the dose's spread": partial(doses, uneven=True),
    "A nonlinear moment": own_moment,
}
