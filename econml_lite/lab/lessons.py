"""Ready lessons. Each design is fixed, so that the lesson shows whatever the seed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import linalg

from ..errors import verb
from ..inference.results import Fit
from ..learning.plugin_lasso import PluginLasso, PluginPenalty
from ..methods.linear.ols import ols
from ..methods.linear.post_lasso import post_lasso
from ..numerics.matrix import Matrix
from ..numerics.rows import Array
from .generators import instrumented, partially_linear, sparse, true_g, true_m
from .ingredients import solve_score
from .monte_carlo import Curves, Simulation, repeat, simulate

RATIOS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
SMALL_RATIOS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)
SIZES = (100, 200, 400)
PERTURBATIONS = (-0.3, -0.2, -0.1, -0.05, 0.0, 0.05, 0.1, 0.2, 0.3)


def _lasso_columns(x: Array, y: Array) -> Array:
    """The positions of the columns that the plug-in Lasso keeps."""
    lasso = PluginLasso(Matrix.with_intercept(x), y[:, None], PluginPenalty())
    return np.flatnonzero(lasso.fit(0)[1:])


def _single_selection(data: pd.DataFrame) -> Fit:
    """One Lasso of y on d and the controls. Partialling out d first leaves it unpenalised."""
    values = data.to_numpy() - data.to_numpy().mean(axis=0)
    d = values[:, 1]
    left = values - np.outer(d, d @ values / (d @ d))
    kept = data.columns[2:][_lasso_columns(left[:, 2:], left[:, 0])]
    return ols("y ~ d | " + " + ".join(["1", *kept]), data)


@verb
def double_selection(draws: int = 300, *, seed: int = 0, n_jobs: int = -1) -> Simulation:
    """Choosing controls by how well they predict the outcome drops a confounder.

    Parameters
    ----------
    draws
        The number of samples.
    seed, n_jobs
        The seed fixes the result, whatever the number of workers (-1 for every core).
    """
    estimators: dict[str, Callable[[pd.DataFrame], Fit]] = {
        "Single selection": _single_selection,
        "Double selection": partial(post_lasso, "y ~ d | .", selection="double"),
    }
    study = simulate(sparse, estimators, draws, seed=seed, n_jobs=n_jobs)
    note = (
        "Once d is in the outcome's Lasso, the confounder x1 adds little, so it is often dropped. "
        "A second Lasso, of d on the controls, finds it."
    )
    return replace(study, title="Single against double selection", notes=[note])


def _prediction_errors(seed: int, n: int = 100) -> list[list[float]]:
    values = sparse(n + 1000, round(max(RATIOS) * n), seed=seed).to_numpy()
    y, everything = values[:, 0], np.c_[np.ones(len(values)), values[:, 1:]]

    def errors(x: Array) -> tuple[float, float]:
        squares = (y - x @ np.linalg.lstsq(x[:n], y[:n])[0]) ** 2
        return squares[:n].mean(), squares[n:].mean()

    rows = []
    for p in (round(ratio * n) for ratio in RATIOS):
        inside, outside = errors(everything[:, :p])
        kept = np.r_[0, 1 + _lasso_columns(everything[:n, 1:p], y[:n])]
        rows.append([inside, inside * n / (n - p), outside, errors(everything[:, kept])[1]])
    return rows


@verb
def overfitting(draws: int = 200, *, seed: int = 0, n_jobs: int = -1) -> Curves:
    """As useless regressors are added, least squares looks better and predicts worse.

    Parameters
    ----------
    draws
        The number of samples.
    seed, n_jobs
        The seed fixes the result, whatever the number of workers (-1 for every core).
    """
    table = pd.DataFrame(
        np.mean(repeat(_prediction_errors, draws, seed, n_jobs), axis=0),
        pd.Index(RATIOS, name="p / n"),
        ["OLS, in sample", "OLS, adjusted", "OLS, new data", "Post-Lasso, new data"],
    )
    note = (
        "With 100 rows, three regressors matter and the noise has variance 1. The adjusted MSE "
        "estimates that variance, which is the error on new data only while p / n is small."
    )
    return Curves(table, "Overfitting", "Mean squared error", ("best possible", 1.0), [note])


def _squared_distances(seed: int) -> Array:
    """The regressors are independent N(0, 1), so the distance between two rules' predictions is
    that between their coefficients. It does not depend on the true ones, which we take as zero.
    """
    rng, distances = np.random.default_rng(seed), np.empty((len(SMALL_RATIOS), len(SIZES)))
    for column, n in enumerate(SIZES):
        x, y = rng.normal(size=(n, round(max(SMALL_RATIOS) * n))), rng.normal(size=n)
        gram, moments = x.T @ x, x.T @ y
        for row, p in enumerate(round(ratio * n) for ratio in SMALL_RATIOS):
            coef = linalg.cho_solve(linalg.cho_factor(gram[:p, :p]), moments[:p])
            distances[row, column] = coef @ coef
    return distances


@verb
def prediction_rate(draws: int = 200, *, seed: int = 0, n_jobs: int = -1) -> Curves:
    """How far is the sample regression from the population's? About sqrt(p / n) times the noise.

    Parameters
    ----------
    draws
        The number of samples of each size.
    seed, n_jobs
        The seed fixes the result, whatever the number of workers (-1 for every core).
    """
    table = pd.DataFrame(
        np.sqrt(np.mean(repeat(_squared_distances, draws, seed, n_jobs), axis=0)),
        pd.Index(SMALL_RATIOS, name="p / n"),
        [f"n = {n}" for n in SIZES],
    )
    rate = "√(p / n)"
    table[rate] = np.sqrt(SMALL_RATIOS)
    note = (
        "Each entry is the root mean square gap between the sample regression's predictions and "
        "the population's, when the noise has variance 1. It depends on p and n through their "
        "ratio: with normal regressors it is √(p / (n − p − 1))."
    )
    measure, best = "Distance from the best linear rule", ("population regression", 0.0)
    return Curves(table, "The p / n rate", measure, best, [note], rate)


@verb
def weak_instruments(draws: int = 300, *, seed: int = 0, n_jobs: int = -1) -> Simulation:
    """Weak instruments pull 2SLS towards OLS. Only the Anderson-Rubin set keeps its coverage.

    Parameters
    ----------
    draws
        The number of samples.
    seed, n_jobs
        The seed fixes the result, whatever the number of workers (-1 for every core).
    """
    two_stage = partial(ols, "y ~ d | x | z1 + z2 + z3 + z4")
    strong = {"OLS": partial(ols, "y ~ d | x"), "2SLS, strong": two_stage}
    studies = [
        simulate(partial(instrumented, 500, 4, strength=f), each, draws, seed=seed, n_jobs=n_jobs)
        for f, each in ((50, strong), (1, {"2SLS, weak": two_stage}))
    ]
    note = (
        "With a first-stage F near 2, 2SLS is biased towards OLS and its usual interval misleads. "
        "The Anderson-Rubin (AR) set covers the truth however weak the instruments are."
    )
    both = pd.concat([study.draws for study in studies], ignore_index=True)
    return Simulation(both, "Weak instruments", [note])


def _perturbed_errors(seed: int) -> list[list[float]]:
    data = partially_linear(2000, 2, seed=seed)
    y, d, x = data["y"].to_numpy(), data["d"].to_numpy(), data[["x1", "x2"]].to_numpy()
    g, m = true_g(x), true_m(x)

    def error(t: float, z: Array) -> float:
        return solve_score(y, d, (1 - t) * g, z)[0] - data.attrs["truth"]

    return [[error(t, d), error(t, d - m), error(t, d - (1 - t) * m)] for t in PERTURBATIONS]


@verb
def orthogonality(draws: int = 500, *, seed: int = 0, n_jobs: int = -1) -> Curves:
    """Shrink the true nuisances by a share t. An orthogonal score's bias is flat at t = 0.

    Parameters
    ----------
    draws
        The number of samples.
    seed, n_jobs
        The seed fixes the result, whatever the number of workers (-1 for every core).
    """
    table = pd.DataFrame(
        np.mean(repeat(_perturbed_errors, draws, seed, n_jobs), axis=0),
        pd.Index(PERTURBATIONS, name="Shrinkage t"),
        ["Naive, g wrong", "Orthogonal, g wrong", "Orthogonal, g and m wrong"],
    )
    note = (
        "The naive score's bias is proportional to the error in g. The orthogonal score's is "
        "proportional to the product of the errors in g and m: zero if either is right, and of "
        "order t^2 if both are wrong."
    )
    return Curves(table, "Neyman orthogonality", "Bias", ("no bias", 0.0), [note])
