"""The error of the learned CATE beside EconML's, all at their defaults.

    python -m benchmarks.cate_accuracy [--draws 5] [--rows 2000]

The designs are the four of Nie and Wager (2021), with six covariates and unit noise. The error is
the RMSE against the true effect on new rows. The time runs from the data to those predictions.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit
from tabulate import tabulate

import econml_lite as el

NAMES = [f"x{j}" for j in range(1, 7)]


def hard_nuisances(generator, n):
    x = generator.uniform(size=(6, n))
    wave = np.sin(np.pi * x[0] * x[1])
    baseline = wave + 2 * (x[2] - 0.5) ** 2 + x[3] + 0.5 * x[4]
    return x, baseline, np.clip(wave, 0.1, 0.9), (x[0] + x[1]) / 2


def trial(generator, n):
    x = generator.normal(size=(6, n))
    baseline = np.maximum(np.maximum(x[0] + x[1], x[2]), 0) + np.maximum(x[3] + x[4], 0)
    return x, baseline, 0.5, x[0] + np.logaddexp(0, x[1])


def constant_effect(generator, n):
    x = generator.normal(size=(6, n))
    return x, 2 * np.logaddexp(0, x[0] + x[1] + x[2]), expit(-x[1] - x[2]), np.ones(n)


def unrelated_arms(generator, n):
    x = generator.normal(size=(6, n))
    first, second = np.maximum(x[0] + x[1] + x[2], 0), np.maximum(x[3] + x[4], 0)
    return x, (first + second) / 2, 1 / (1 + np.exp(-x[0]) + np.exp(-x[1])), first - second


DESIGNS = {
    "A: hard nuisances": hard_nuisances,
    "B: randomised trial": trial,
    "C: constant effect": constant_effect,
    "D: unrelated arms": unrelated_arms,
}


def draw(design, generator, n):
    x, baseline, propensity, effect = design(generator, n)
    d = generator.binomial(1, propensity, n)
    y = baseline + (d - 0.5) * effect + generator.normal(size=n)
    return pd.DataFrame(x.T, columns=NAMES).assign(d=d, y=y), effect


def ours(data, new, **options):
    fit = el.dml("y ~ d | .", data, **options)
    return fit.cate("~ .", learner="stack").predict(new)["effect"]


def causal_forest(data, new):
    from econml.dml import CausalForestDML

    model = CausalForestDML(discrete_treatment=True, random_state=0)
    return model.fit(data.y, data.d, X=data[NAMES]).effect(new[NAMES])


def dr_learner(data, new):
    from econml.dr import DRLearner

    return DRLearner(random_state=0).fit(data.y, data.d, X=data[NAMES]).effect(new[NAMES])


METHODS = {
    "ours": ours,
    "CausalForestDML": causal_forest,
    "DRLearner": dr_learner,
}


def measure(method, data, new, truth):
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        effect = method(data, new)
    return np.sqrt(np.mean((effect - truth) ** 2)), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--rows", type=int, default=2000)
    options = parser.parse_args()
    few, truth = draw(trial, np.random.default_rng(0), 300)
    for method in METHODS.values():  # so that no one is timed on imports
        measure(method, few, few, truth)
    rows = []
    for at, (title, design) in enumerate(DESIGNS.items()):
        found = []
        for seed in range(options.draws):
            generator = np.random.default_rng([at, seed, options.rows])
            data, _ = draw(design, generator, options.rows)
            new, truth = draw(design, generator, 2000)
            found.append([measure(method, data, new, truth) for method in METHODS.values()])
        errors, times = np.mean(found, axis=0).T
        rows += [
            [title, name, f"{error:.3f}", f"{seconds:.1f}", f"{times[1:].min() / seconds:.1f}x"]
            for name, error, seconds in zip(METHODS, errors, times, strict=True)
        ]
    headers = ["Design", "Method", "RMSE", "Seconds", "Speed, over the faster peer"]
    print(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
