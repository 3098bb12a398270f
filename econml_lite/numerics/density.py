"""Kernel density estimates."""

import numpy as np

from .distribution import silverman
from .rows import Array, variances

BINS_PER_WIDTH = 16
QUARTILES = (0.25, 0.5, 0.75)
KERNEL_REACH = 4  # in bandwidths
FARTHEST = 2000  # bandwidths from the median, beyond which values are left out


def rule_of_thumb(values: Array, mass: Array) -> tuple[float, float]:
    """Silverman's bandwidth for weighted values, and the median that comes with it."""
    effective_rows = mass.sum() ** 2 / (mass @ mass)
    sd = np.sqrt(variances(values, mass) * len(values) / (len(values) - 1))
    if np.ptp(mass):
        low, median, high = np.quantile(values, QUARTILES, weights=mass, method="inverted_cdf")
    else:
        low, median, high = np.quantile(values, QUARTILES)
    return silverman(float(sd), high - low, effective_rows), float(median)


def kernel_density(
    values: Array, mass: Array, width: float, median: float, farthest: float
) -> tuple[Array, Array, float]:
    """Gaussian kernels of standard deviation `width`, summed over a fine histogram.

    Returns the grid, the heights, and the share of the mass that was left out for lying more than
    `farthest` from the median.
    """
    step = width / BINS_PER_WIDTH
    near = np.abs(values - median) <= farthest
    bins = np.rint((values[near] - median) / step).astype(int)
    shares = np.bincount(bins - bins.min(), mass[near]) / mass.sum()
    reach = np.arange(-KERNEL_REACH * BINS_PER_WIDTH, KERNEL_REACH * BINS_PER_WIDTH + 1)
    kernel = np.exp(-((reach / BINS_PER_WIDTH) ** 2) / 2) / (width * np.sqrt(2 * np.pi))
    height = np.convolve(shares, kernel)
    grid = median + step * (bins.min() + reach[0] + np.arange(len(height)))
    return grid[::2], height[::2], 1 - shares.sum()
