"""A Gaussian process's kernel: a prior for which functions of the controls are plausible.

It is a sum of lines, curves and staircases in single variables, of a few steps in several, and of a
smooth surface in all of them (Matérn 5/2). `kernel_tuning.py` sets how large each part may be.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from ..numerics.rows import Array, row_blocks, side_by_side
from .standardiser import Standardiser
from .steps import Step

LINE, CURVE, STAIR, STEP = SHAPES = range(4)
STAIRS = 7  # for each variable, at evenly spaced quantiles
FEW_CURVED = 40  # with more variables that are not 0/1, each gets only a line and a parabola


class Points(NamedTuple):
    """Rows as a kernel sees them."""

    columns: Array  # functions that enter with a coefficient of their own
    position: Array  # on the smooth surface

    def take(self, rows: Array | slice) -> "Points":
        return Points(self.columns[rows], self.position[rows])


@dataclass(frozen=True, eq=False)
class Shapes:
    """Turns variables in any units into `Points`."""

    units: Standardiser
    curved: Array  # the variables that take more than two values
    tamed: Standardiser  # of those, once their tails have been drawn in
    stairs: Array  # STAIRS x curved variables
    curve_units: Standardiser
    steps: Sequence[Step] = ()  # in the standardised variables

    @classmethod
    def of(cls, sample: Array) -> "Shapes":
        units = Standardiser.of(sample)
        z = units(sample)
        curved = np.flatnonzero(((z > z.min(axis=0)) & (z < z.max(axis=0))).any(axis=0))
        tamed = Standardiser.of(_tame(z[:, curved]))
        count = STAIRS if len(curved) <= FEW_CURVED else 0
        levels = np.arange(1, count + 1) / (count + 1)
        stairs = np.quantile(z[:, curved], levels, axis=0, method="lower").reshape(
            count, len(curved)
        )
        curve_units = Standardiser.of(_curves(tamed(_tame(z[:, curved]))))
        return cls(units, curved, tamed, stairs, curve_units)

    def with_steps(self, steps: Sequence[Step]) -> "Shapes":
        return replace(self, steps=steps)

    @property
    def n_variables(self) -> int:
        return len(self.units.centre)

    @property
    def layout(self) -> tuple[Array, Array]:
        """Each column's shape, and its variable. Each step counts as a further variable."""
        p, curves = self.n_variables, len(self.curve_units.centre) // max(len(self.curved), 1)
        variables = [
            np.arange(p),
            np.tile(self.curved, curves),
            np.tile(self.curved, len(self.stairs)),
            p + np.arange(len(self.steps)),
        ]
        return np.repeat(SHAPES, [len(each) for each in variables]), np.concatenate(variables)

    def __call__(self, x: Array) -> Points:
        z = self.units(x)
        own = z[:, self.curved]
        tame = self.tamed(_tame(own))
        position = z.copy()
        position[:, self.curved] = tame
        curves = self.curve_units(_curves(tame))
        curves[:, len(self.curved) :] /= 2  # waves are less likely than a parabola
        stairs = [(own > level) - 0.5 for level in self.stairs]
        steps = [2.0 * step(z) for step in self.steps]
        return Points(side_by_side(z, curves, *stairs, *steps), position)


def _tame(z: Array) -> Array:
    """Nearly linear within two standard deviations, and logarithmic beyond."""
    return np.arcsinh(z / 2)


def _curves(u: Array) -> Array:
    if u.shape[1] > FEW_CURVED:
        return u**2
    return np.hstack([u**2, np.sin(1.5 * u), np.cos(2 * u)])


def matern(left: Array, right: Array, slope: Array | None = None) -> Array:
    """The correlation of two sets of positions. Fills in its `slope` in squared distance."""
    correlation = left @ (-10 * right.T)
    own, others = (5 * np.einsum("ij,ij->i", each, each) for each in (left, right))
    for rows in row_blocks(len(left), len(right)):
        squares = correlation[rows]
        squares += own[rows, None]
        squares += others
        np.maximum(squares, 0, out=squares)
        distance = np.sqrt(squares)
        decay = np.exp(-distance)
        distance += 1
        distance *= decay
        squares *= decay
        squares /= 3
        squares += distance
        if slope is not None:
            np.multiply(distance, -5 / 6, out=slope[rows])
    return correlation


@dataclass(frozen=True, eq=False)
class Kernel:
    column_variances: Array
    surface_variance: float
    stretch: Array  # of each variable: the more it is stretched, the faster the surface changes

    def __call__(self, left: Points, right: Points) -> Array:
        covariance = matern(left.position * self.stretch, right.position * self.stretch)
        covariance *= self.surface_variance
        covariance += (left.columns * self.column_variances) @ right.columns.T
        return covariance

    def over(self, noise: float) -> "Kernel":
        """In units of a noise with this variance."""
        return Kernel(self.column_variances / noise, self.surface_variance / noise, self.stretch)


@dataclass(frozen=True, eq=False)
class LowRank:
    """A kernel as a few features, whose products reproduce it through some landmarks (Nyström)."""

    kernel: Kernel
    landmarks: Points
    whitening: Array  # the inverse of the upper Cholesky factor of their covariance

    @classmethod
    def of(cls, kernel: Kernel, candidates: Points, most: int, negligible: float) -> "LowRank":
        """The next landmark is the worst reproduced row, until what is missed is `negligible`."""
        covariance = kernel(candidates, candidates)
        # Rows that tie, as in a balanced design, must not be ordered by rounding errors.
        covariance[np.diag_indices_from(covariance)] *= 1 + np.linspace(1e-10, 0, len(covariance))
        root, order, rank, _ = lapack.dpstrf(covariance, tol=negligible, lower=1)
        rank = max(min(rank, most), 1)
        whitening = lapack.dtrtri(np.triu(root[:rank, :rank].T))[0]
        return cls(kernel, candidates.take(order[:rank] - 1), whitening)

    def __call__(self, points: Points) -> Array:
        covariance = self.kernel(self.landmarks, points).T
        return blas.dtrmm(1.0, self.whitening, covariance, side=1, overwrite_b=1)


def kernel_features(x: Array, shapes: Shapes, kernels: Sequence[LowRank]) -> list[Array]:
    """Each kernel's features of every row."""
    features = [np.empty((len(x), len(kernel.whitening)), order="F") for kernel in kernels]
    for rows in row_blocks(len(x), x.shape[1], least=512):
        points = shapes(x[rows])
        for values, kernel in zip(features, kernels, strict=True):
            values[rows] = kernel(points)
    return features
