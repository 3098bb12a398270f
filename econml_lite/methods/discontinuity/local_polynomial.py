"""One side of a cut-off, and the kernel-weighted polynomials that are fitted to it.

A side's rows are sorted by their distance from the cut-off, so any window is a slice of them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...numerics.rows import Array, weights_at

TIE = 1 + 1e-8  # distances within this ratio are equal, so that rounding cannot break a tie


class Kernel(NamedTuple):
    weight: Callable[[Array], Array]  # of a distance between zero and one bandwidth
    rule_of_thumb: float  # Silverman's constant
    closed: bool = False  # whether a row at exactly one bandwidth counts


def _triangle(u: Array) -> Array:
    return 1 - u


def _parabola(u: Array) -> Array:
    return 1 - u**2


KERNELS = {
    "triangular": Kernel(_triangle, 2.576),
    "epanechnikov": Kernel(_parabola, 2.34),
    "uniform": Kernel(np.ones_like, 1.843, closed=True),
}


class Pair(NamedTuple):
    """A number for each side of the cut-off."""

    left: float
    right: float


@dataclass(frozen=True, eq=False)
class Side:
    sign: int  # -1 on the left
    rows: Array  # positions in the sample, nearest first
    distance: Array
    weights: Array | None
    kernel: Kernel

    @classmethod
    def both(
        cls, centred: Array, on_right: Array, weights: Array | None, kernel: Kernel
    ) -> tuple["Side", "Side"]:
        def side(sign: int, members: Array) -> "Side":
            rows, distance = _nearest_first(np.flatnonzero(members), centred)
            return cls(sign, rows, distance, weights_at(weights, rows), kernel)

        return side(-1, ~on_right), side(1, on_right)

    @property
    def name(self) -> str:
        return "left" if self.sign < 0 else "right"

    @cached_property
    def distinct(self) -> Array:
        """The distances that occur."""
        is_new = np.r_[True, self.distance[1:] > self.distance[:-1]]
        return self.distance if is_new.all() else self.distance[is_new]

    def count(self, bandwidth: float) -> int:
        """How many rows the kernel gives weight to."""
        return self._inside(self.distance, bandwidth)

    def count_distinct(self, bandwidth: float) -> int:
        return self._inside(self.distinct, bandwidth)

    def _inside(self, distances: Array, bandwidth: float) -> int:
        if self.kernel.closed:
            return int(np.searchsorted(distances, bandwidth * (1 + 1e-12), "right"))
        return int(np.searchsorted(distances, bandwidth * (1 - 1e-12), "left"))

    def reaching(self, n_values: int) -> float:
        """The bandwidth that just holds this many distinct values, or all if there are fewer."""
        return float(self.distinct[min(n_values, len(self.distinct)) - 1] * TIE)

    def kernel_weights(self, bandwidth: float) -> Array:
        """Of the rows within the bandwidth, times the user's weights."""
        n = self.count(bandwidth)
        weights = self.kernel.weight(self.distance[:n] / bandwidth)
        return weights if self.weights is None else weights * self.weights[:n]

    def scaled(self, unit: float, n_rows: int) -> Array:
        """The nearest rows' running variable, less the cut-off, in this unit."""
        return self.distance[:n_rows] * (self.sign / unit)


def _nearest_first(rows: Array, centred: Array) -> tuple[Array, Array]:
    """The rows in order of their distance from zero, and those distances."""
    # Sorting numbers is three times as fast as finding their order, and positive floats sort as
    # their bits do. So each row's number rides along in the last bits of its distance.
    last_bits = (1 << len(centred).bit_length()) - 1
    keys = np.abs(centred[rows]).view(np.int64)
    keys &= ~last_bits
    keys |= rows
    keys.sort()
    rows = keys & last_bits
    distance = np.abs(centred[rows])
    if (distance[1:] < distance[:-1]).any():  # some differ in those bits alone
        order = np.argsort(distance, kind="stable")
        return rows[order], distance[order]
    return rows, distance


class LocalPolynomial:
    """Weighted least squares on powers of (running variable / bandwidth), on one side.

    Values are given for the side's rows, nearest first, as one vector or as variables by rows.
    """

    def __init__(self, side: Side, bandwidth: float, degree: int):
        self.side, self.bandwidth, self.degree = side, bandwidth, degree
        self.weights = side.kernel_weights(bandwidth)
        self.n_rows = len(self.weights)
        self.scaled = side.scaled(bandwidth, self.n_rows)
        moments = self._power_sums(self.weights.copy(), 2 * degree + 1)
        gram = moments[np.add.outer(range(degree + 1), range(degree + 1))]
        scale = np.outer(*[np.sqrt(np.diag(gram))] * 2)
        # Beside a far outlier, the other rows can look like one point. The ridge keeps this finite.
        self.inverse = np.linalg.inv(gram / scale + 1e-15 * np.eye(degree + 1)) / scale
        # How much each coefficient would pick up of the first power that is left out.
        self.leaks = self.inverse @ moments[degree + 1 :]

    def _power_sums(self, terms: Array, top: int) -> Array:
        """The terms' sums, times each power up to `top`. Overwrites them."""
        sums = [terms.sum(axis=-1)]
        for power in range(1, top + 1):
            sums.append(terms @ self.scaled)
            if power < top:
                terms *= self.scaled
        return np.array(sums)

    def smoother(self, power: int) -> Array:
        """The coefficient on this power is the sum of the values times these weights."""
        smoother = _polynomial(self.inverse[power], self.scaled)
        smoother *= self.weights
        return smoother

    def coefficients(self, values: Array) -> Array:
        """Lowest power first."""
        return self.inverse @ self._power_sums(
            values[..., : self.n_rows] * self.weights, self.degree
        )

    def residuals(self, values: Array) -> Array:
        """For as many rows as there are values, which may go beyond the bandwidth."""
        scaled = self.side.scaled(self.bandwidth, values.shape[-1])
        return values - _polynomial(self.coefficients(values), scaled)

    def errors(self, values: Array, kind: str) -> Array:
        """The residuals, enlarged by the rule "HC0" to "HC3" because fitting has shrunk them."""
        residuals, n = self.residuals(values), len(values)
        if kind == "HC0":
            return residuals
        if kind == "HC1":
            return residuals * np.sqrt(n / max(n - self.degree - 1, 1))
        room = np.ones(n)
        for power in range(self.degree + 1):
            room[: self.n_rows] -= self.smoother(power) * self.scaled**power
        room[room < 1e-8] = np.inf  # a row of leverage one adds nothing
        return residuals / (room if kind == "HC3" else np.sqrt(room))


def _polynomial(coefficients: Array, x: Array) -> Array:
    """Horner's rule, in place. Columns of coefficients give variables by rows."""
    values = np.repeat(coefficients[-1, ..., None], len(x), axis=-1)
    for coefficient in coefficients[-2::-1]:
        values *= x
        values += np.asarray(coefficient)[..., None]
    return values
