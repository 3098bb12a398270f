"""A sample's quantiles, and how each row moves them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from .rows import Array, side_by_side

ROUNDING = 1e-12
KERNEL_REACH = 9  # bandwidths, beyond which the kernel is lost in rounding
TIED = 0.25  # the share of repeated values from which a sample counts as heaped
# A quantile has no usable density with fewer rows beyond it, or a larger share exactly on it.
FEWEST_BEYOND = 5
LARGEST_HEAP = 0.1
CRITICAL_VALUES = np.linspace(1.959, 2.575, 8)  # of intervals from 95% to 99%, and of most bands


def kernel(distance: Array, width: float) -> Array:
    heights = np.square(distance / width)
    heights *= -0.5
    return np.exp(heights, out=heights) / (width * np.sqrt(2 * np.pi))


def silverman(sd: float, between_quartiles: float, n_rows: float) -> float:
    """The rule of thumb for a Gaussian kernel's bandwidth, as R's bw.nrd0 has it."""
    return float(0.9 * (min(sd, between_quartiles / 1.34) or sd) * n_rows**-0.2)


def interpolated(ordered: Array, level: float) -> float:
    """The usual quantile of values that are sorted already, which `np.quantile` would search."""
    at, beyond = divmod(level * (len(ordered) - 1), 1)
    return float(np.quantile(ordered[int(at) : int(at) + 2], beyond))


@dataclass(frozen=True, eq=False)
class Distribution:
    """Rows with no share, such as those of another group, stay in place but count for nothing."""

    values: Array
    shares: Array  # which sum to one
    ordered: Array  # the values that have a share, sorted
    _ordered_shares: Array
    _cumulative: Array

    @classmethod
    def of(cls, values: Array, weights: Array | None, order: Array | None = None) -> "Distribution":
        """`order` sorts the values, for a caller that weights them in several ways."""
        if weights is None:  # sorting is several times faster than finding the order
            n = len(values)
            shares = np.broadcast_to(1 / n, n)
            return cls(values, shares, np.sort(values), shares, np.linspace(1 / n, 1, n))
        shares = weights / weights.sum()
        order = np.argsort(values) if order is None else order
        order = order[shares[order] > 0]
        # Rounding builds up over many rows, and would move a quantile on to the next value.
        totals = np.cumsum(weights[order], dtype=np.longdouble).astype(float)
        return cls(values, shares, values[order], shares[order], totals / totals[-1])

    @property
    def bandwidth(self) -> float:
        """Silverman's, which takes no account of the weights."""
        low, high = (interpolated(self.ordered, level) for level in (0.25, 0.75))
        return silverman(self.ordered.std(ddof=1), high - low, len(self.ordered))

    def _position(self, level: float) -> int:
        at = int(np.searchsorted(self._cumulative, level - ROUNDING))
        return min(at, len(self.ordered) - 1)

    def quantile(self, level: float) -> float:
        """The smallest value with at least this share at or below it."""
        return float(self.ordered[self._position(level)])

    def quantiles(self, levels: Array) -> Array:
        return self.ordered.take(np.searchsorted(self._cumulative, levels - ROUNDING), mode="clip")

    def _near(self, at: float, reach: float) -> slice:
        ordered = self.ordered
        return slice(ordered.searchsorted(at - reach), ordered.searchsorted(at + reach, "right"))

    def density(self, at: float, width: float) -> float:
        near = self._near(at, KERNEL_REACH * width)
        return float(np.sum(self._ordered_shares[near] * kernel(self.ordered[near] - at, width)))

    def heap(self, at: float) -> float:
        """The share that has this very value."""
        return float(self._ordered_shares[self._near(at, 0)].sum())

    def _window(self, level: float, margin: float) -> Array:
        return self.ordered[self._position(level - margin) : self._position(level + margin) + 1]

    def is_heaped(self, level: float, margin: float, density: float) -> bool:
        """Whether values often repeat, or leave a long gap, within a margin of this level."""
        steps = np.diff(self._window(level, margin))
        return bool(len(steps)) and (
            np.mean(steps == 0) > TIED or steps.max() * density > margin / 2
        )

    def jump(self, level: float, margin: float, density: float) -> float:
        """How far heaps may move a quantile, beside the margin / density of a smooth sample.

        Between heaps it jumps, and crosses ground that is emptier than the smoothed density says.
        """
        if not self.is_heaped(level, margin, density):
            return 0.0
        window = self._window(level, margin)
        reach = np.abs(window[[0, -1]] - self.quantile(level)).max()
        return float(np.sqrt(max(np.diff(window).max() ** 2, reach**2 - (margin / density) ** 2)))

    def below(self, level: float) -> Array:
        """Which rows lie below a quantile. A heap on it goes to the side that suits the level."""
        at = self.quantile(level)
        strictly, or_at = self.values < at, self.values <= at
        less, more = self.shares @ strictly, self.shares @ or_at
        if more > 1 - 1e-9 or (less > 0 and level - less < more - level):
            return 1.0 * strictly
        return 1.0 * or_at

    def rows_beyond(self, level: float) -> float:
        """How many equally weighted rows the shorter tail is worth."""
        return min(level, 1 - level) / float(np.square(self.shares).sum())


def reaching_error(
    quantiles: Sequence[Callable[[Array], Array]], tau: float, covariance: Array, signs: Array
) -> float:
    """The least standard error at which a signed sum of quantiles reaches all that it might be.

    `covariance` is that of the shares below the quantiles. Moving those within their confidence
    ellipse shows which jumps between heaps can happen together, and which cannot.
    """
    if not np.isfinite(covariance).all():
        return np.inf
    steps = range(-8, 9) if len(quantiles) <= 2 else range(-3, 4)
    directions = np.array([each for each in product(steps, repeat=len(quantiles)) if any(each)])
    directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    spectrum, axes = np.linalg.eigh(covariance)
    moves = axes * np.sqrt(np.maximum(spectrum, 0)) @ directions.T
    changes = sum(
        sign * (quantile(tau + np.outer(move, CRITICAL_VALUES)) - quantile(np.array(tau)))
        for sign, quantile, move in zip(signs, quantiles, moves, strict=True)
    )
    return float(np.max(np.abs(changes) / CRITICAL_VALUES))


class Allowance(NamedTuple):
    """What estimating a quantile and its density adds to the error in sums of its RIF."""

    by_quantile: Array  # each sum's derivative
    by_density: Array
    unseen: Array  # a covariance, for what no derivative shows


class Recentred:
    """A quantile's recentred influence function (RIF): q + (tau - 1[y <= q]) / f(q)."""

    def __init__(self, distribution: Distribution, tau: float, width: float):
        self.distribution, self.tau, self.width = distribution, tau, width
        self.quantile = distribution.quantile(tau)
        self.density = distribution.density(self.quantile, width)
        self.values = self._at(self.quantile, self.density)

    def _at(self, quantile: float, density: float) -> Array:
        is_below = self.distribution.values <= quantile
        return quantile + (self.tau - is_below) / density

    @cached_property
    def _kernel(self) -> Array:
        return kernel(self.distribution.values - self.quantile, self.width)

    def deviations(self) -> tuple[Array, Array]:
        """The errors in the quantile, and in the density at a point, are the means of these."""
        mean = np.sum(self.distribution.shares * self.values)
        return self.values - mean, self._kernel - self.density

    def allowance(self, sums: Callable[[Array], Array], margin: float) -> Allowance:
        """For some weighted sums of the RIF. `sums` makes them of each column that it is given.

        `margin` is that of a 95% interval for the share below the quantile.
        """
        distribution, q, f = self.distribution, self.quantile, self.density
        of_rif, of_kernel = sums(side_by_side(self.values - q, 1 - self._kernel / f)).T
        slope = np.einsum("i,i,i", distribution.shares, self._kernel, distribution.values - q)
        by_density = -of_rif / f
        by_quantile = of_kernel + slope / self.width**2 * by_density

        # A kernel's bias grows with the square of its width, so doubling that square reveals it.
        bias = by_density * (distribution.density(q, np.sqrt(2) * self.width) - f)
        unseen = np.outer(bias, bias)

        # On heaped values the quantile jumps, and takes a whole heap across the threshold.
        if distribution.is_heaped(self.tau, margin, f):
            ends = [distribution.quantile(self.tau + side * margin) for side in (-1, 1)]
            others = (self._at(end, distribution.density(end, self.width)) for end in ends)
            moves = sums(side_by_side(*(other - self.values for other in others)))
            # At worst it is on the wrong heap half of the time.
            unseen += np.diag(np.square(moves).max(axis=1) / 2)
        return Allowance(by_quantile, by_density, unseen)
