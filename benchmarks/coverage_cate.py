"""Bands for heterogeneous effects, and the held-out tests when there is nothing to find."""

import numpy as np
import pandas as pd
from scipy.special import expit

import econml_lite as el

GRID = pd.DataFrame({"x": np.linspace(-1, 1, 101)})


def curve(x):
    return 1 + x - 2 * x**3


def sample(generator, effect, n=2000, firms=None):
    """The controls confound, the noise grows with x, and with `firms` each has its own effect."""
    x, a, b = generator.uniform(-1, 1, (3, n))
    d = generator.binomial(1, expit(0.5 * x + 0.5 * a))
    firm = generator.integers(0, firms or n, n)
    shared = generator.normal(size=firms)[firm] * (d - 0.5) if firms else 0
    y = x + a + effect(x) * d + shared + (1 + 0.3 * x) * generator.normal(size=n)
    return pd.DataFrame({"y": y, "d": d, "x": x, "a": a, "b": b, "firm": firm})


def fitted(data, **options):
    return el.dml("y ~ d | poly(x, 3) + a + b", data, learner="linear", repeats=1, **options)


def band_covers(fit):
    band, truth = fit.cate("~ bs(x, df=5)").predict(GRID), curve(GRID.x)
    return bool(truth.between(band.band_low, band.band_high).all())


def smooth_effect(generator):
    data = sample(generator, curve)
    return {
        "R-learner, uniform band": band_covers(fitted(data)),
        "DR-learner, uniform band": band_covers(fitted(data, estimand="ate")),
    }


def clustered(generator):
    data = sample(generator, curve, firms=200)
    return {"R-learner, uniform band": band_covers(fitted(data, cluster="firm"))}


def no_effect(generator):
    fit = fitted(sample(generator, np.zeros_like), estimand="ate")
    low, high = fit.policy("~ x + a + b").confint().iloc[0]
    learned = fit.cate("~ x + a + b", learner="linear")
    return {
        "policy, interval holds zero": low <= 0 <= high,
        "policy, interval not above zero": low <= 0,
        "F test of one effect for all, accepts": fit.cate("~ x + a").heterogeneity.pvalue > 0.05,
        "held-out TOC test, accepts": learned.heterogeneity.pvalue > 0.05,
    }


STUDIES = {
    "Cubic effect curve, 2,000 rows": smooth_effect,
    "Cubic effect curve, 200 clusters": clustered,
    "No effect on anyone, 2,000 rows": no_effect,
}
