"""Is there a jump in the running variable's density? If so, units may have chosen their side.

As in McCrary (2008), the rows are counted in fine bins, and the counts are smoothed from each side.
The bandwidth and the bias correction are those of the effect itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...errors import DataError
from ...inference.printed import Printed
from ...inference.wald import chi_square_test
from ...numerics.rows import Array
from ...report import summary as summaries
from .bandwidth import Pilot, choose, spread
from .local_polynomial import KERNELS, LocalPolynomial, Pair, Side
from .neighbours import Neighbours

BINS_PER_SPREAD = 100
SPREADS = 5  # how far from the cut-off the bins go
FEWEST_BINS = 6


@dataclass(frozen=True, eq=False, repr=False)
class Manipulation(Printed):
    """The test that the running variable's density is continuous at the cut-off.

    Attributes
    ----------
    statistic, pvalue
        The chi-squared statistic, on one degree of freedom, and its p-value.
    density
        Its limit from the left, and from the right.
    bandwidth
        Of the fit to the bins' counts, on the left and on the right.
    """

    statistic: float
    pvalue: float
    density: Pair
    bandwidth: Pair
    _histograms: Sequence[tuple[Side, Array]]  # each side's bins, and their heights

    def summary(self) -> summaries.Summary:
        """The test, and the two limits."""
        facts = {
            "Density on the left": self.density.left,
            "Density on the right": self.density.right,
            "Bandwidth": self.bandwidth.left,
        }
        test = chi_square_test(self.statistic, 1)
        return summaries.compose(
            f"Test for a jump in the density: {test}", summaries.facts(facts, None)
        )


def manipulation_test(sides: Sequence[Side]) -> Manipulation:
    width, starts = _bins(sides)
    masses = [np.ones(len(side.rows)) if side.weights is None else side.weights for side in sides]
    unit = width * sum(mass.sum() for mass in masses)
    histograms, noise = [], []
    for side, start, mass in zip(sides, starts, masses, strict=True):
        place = ((side.distance - start) / width).clip(max=BINS_PER_SPREAD * SPREADS).astype(int)
        count = place[-1]  # the last bin is only partly covered, so it is left out
        if count < FEWEST_BINS:
            raise DataError(
                f"The running variable has too few values on the {side.name} of the cut-off to "
                "estimate its density there. Compare the counts at each value instead."
            )
        middles = start + width * (np.arange(count) + 0.5)
        bins = Side(side.sign, np.arange(count), middles, None, KERNELS["triangular"])
        histograms.append((bins, np.bincount(place, mass)[:count] / unit))
        noise.append(np.bincount(place, mass**2)[:count] / unit**2)

    pilots = [
        Pilot(bins, Neighbours(bins.distance, heights[None]), 1, "neighbours", None)
        for bins, heights in histograms
    ]
    main, bias = choose(pilots, 1, "mserd")
    limits, by_counts, by_neighbours = [], 0.0, 0.0
    for pilot, variances, near, wide in zip(pilots, noise, main, bias, strict=True):
        bins, (heights,) = pilot.side, pilot.data.columns
        n = bins.count(max(near, wide))
        smoother, top = np.zeros((2, n))
        smoother[: bins.count(near)] = LocalPolynomial(bins, near, 1).smoother(0)
        top[: bins.count(wide)] = LocalPolynomial(bins, wide, 2).smoother(-1)
        smoother -= (smoother @ bins.scaled(wide, n) ** 2) * top
        limits.append(max(float(smoother @ heights[:n]), 0.0))  # a steep line may overshoot zero
        by_counts += float(smoother**2 @ variances[:n])
        by_neighbours += float(smoother**2 @ pilot.data.errors(np.ones(1), n) ** 2)
    # Heaps, or rows that share a value, make the counts noisier than independent rows would.
    variance = max(by_counts, by_neighbours)
    if variance == 0:
        raise DataError("No rows lie near the cut-off, so the density there cannot be tested.")
    test = chi_square_test((limits[1] - limits[0]) ** 2 / variance, 1)
    return Manipulation(test.statistic, test.pvalue, Pair(*limits), main, histograms)


def _bins(sides: Sequence[Side]) -> tuple[float, list[float]]:
    """The bins' width, and each side's first edge. On a grid, each bin gets as many points."""
    width = spread(sides) / BINS_PER_SPREAD
    gaps = np.concatenate([np.diff(side.distinct) for side in sides])
    step = gaps[gaps > 1e-6 * width].min(initial=np.inf)
    steps = gaps / step
    if np.isinf(step) or np.abs(steps - np.rint(steps)).max() > 0.01:
        return width, [0.0, 0.0]
    step = gaps.sum() / np.rint(steps).sum()  # the mean gap has less rounding error than the least
    # A side's first point is the grid's nearest to the cut-off, even if no row is there.
    firsts = [side.distance[0] - step * np.floor(side.distance[0] / step + 1e-3) for side in sides]
    if max(np.abs(firsts)) < 1e-3 * step:  # the cut-off is on the grid, and belongs to one side
        firsts[0 if sides[0].distance[0] > 0 else 1] += step
    return step * np.ceil(width / step), [first - step / 2 for first in firsts]
