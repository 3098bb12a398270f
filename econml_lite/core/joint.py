"""Inference on many estimates at once, by the Gaussian multiplier bootstrap.

Given the data, multiplying each row's (or cluster's) influence by a standard normal gives a normal
vector with the estimated covariance. So the draws come from that covariance, at no cost in rows.
"""

import numpy as np
from scipy import special

from ..numerics.rows import Array

DRAWS = 10_000


def t_quantile(level: float, df: float) -> float:
    """The critical value of a two-sided interval."""
    return float(special.stdtrit(df, (1 + level) / 2))


def t_pvalue(statistic: Array, df: float) -> Array:
    return 2 * special.stdtr(df, -np.abs(statistic))


def null_draws(covariance: Array, df: float, seed: int, basis: Array | None = None) -> Array:
    """Draws x estimates of |t| under the null, for the coefficients or for `basis` times them."""
    se = np.sqrt(np.diag(covariance))
    se = np.where(se > 0, se, 1)
    spectrum, vectors = np.linalg.eigh(covariance / np.outer(se, se))
    root = se[:, None] * (vectors * np.sqrt(np.maximum(spectrum, 0))) @ vectors.T
    root = root if basis is None else basis @ root
    length = np.linalg.norm(root, axis=1, keepdims=True)
    generator = np.random.default_rng(seed)
    draws = generator.standard_normal((DRAWS, len(se))) @ (root / np.where(length, length, 1)).T
    if np.isfinite(df):
        draws /= np.sqrt(generator.chisquare(df, (DRAWS, 1)) / df)
    return np.abs(draws, out=draws)


def joint_quantile(
    covariance: Array, level: float, df: float = np.inf, seed: int = 0, basis: Array | None = None
) -> float:
    """The critical value at which all the intervals cover at once."""
    if len(covariance) == 1:
        return t_quantile(level, df)
    largest = null_draws(covariance, df, seed, basis).max(axis=1)
    return max(float(np.quantile(largest, level)), t_quantile(level, df))


def romano_wolf(statistics: Array, covariance: Array, df: float, seed: int = 0) -> Array:
    """Step-down p-values that control the chance of any false rejection (Romano and Wolf 2005)."""
    order = np.argsort(np.abs(statistics))
    largest_so_far = np.maximum.accumulate(null_draws(covariance, df, seed)[:, order], axis=1)
    pvalues = (largest_so_far >= np.abs(statistics[order])).mean(axis=0)
    pvalues = np.maximum(pvalues, t_pvalue(statistics[order], df))
    return np.maximum.accumulate(pvalues[::-1])[::-1][np.argsort(order)]
