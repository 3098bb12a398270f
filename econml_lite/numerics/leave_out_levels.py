"""Leaving clusters out of a regression that has a category with many levels.

No row is in two levels, so the category's corner of Q_g'Q_g is diagonal: it holds the cluster's
share of each level. Sweeping that corner out leaves a system as small as the other columns, and
the work grows only with the cells, which are the pairs of a cluster and a level that occur.
"""

from math import ceil

import numpy as np
from scipy import special

from .leave_out import LEVERAGE_OF_ONE, Batch, ByGrams, Cells, LeftOut
from .rows import Array

DIGITS = 14  # of the quadrature for a square root


class ByLevels:
    """Q is the category's `n_levels` columns, and then `rank` others.

    Each cluster has a row of its `levels` and of its `shares` of them, padded with shares of zero.
    `sums` has those columns' products with the others and the outcomes, and `grams` has the rest.
    Where a level has several columns, they come turned to each cell's `axes`, and no direction may
    involve them.
    """

    def __init__(
        self,
        levels: Array,
        shares: Array,
        sums: Array,
        grams: Array,
        n_levels: int,
        rank: int,
        power: float,
        axes: Array | None = None,
    ):
        self.axes = axes
        self.levels, self.shares, self.n_levels, self.rank = levels, shares, n_levels, rank
        self.sums, self.grams, self.cross = sums, grams[:, :rank], sums[:, :, :rank]
        self.lone = shares >= LEVERAGE_OF_ONE  # a level inside one cluster leaves with it
        self.room = np.where(self.lone, np.inf, 1 - shares)[:, :, None]
        self.rest = ByGrams(self._swept(self.room), rank, 1, reused=True)
        self.stretch = self.rest.stretch
        self.may_be_singular = self.stretch.may_be_singular or bool(self.lone.any())
        self.nodes = [] if power == 1 else self._nodes()

    def _swept(self, room: Array) -> Array:
        """The `grams`, once the levels are estimated without the cluster."""
        return self.grams + self.cross.mT @ (self.sums / room)

    def _nodes(self) -> list[tuple[float, Array, Array]]:
        """A square root cannot be swept, but it is a weighted sum of inverses that can."""
        identity, slopes = np.eye(self.rank), self.cross / self.room
        of_rest = 1 + np.linalg.norm(self.stretch.matrix - identity, axis=(1, 2))
        bound = (1 / self.room).max() + (of_rest * (1 + (slopes**2).sum(axis=(1, 2)))).max()
        nodes = []
        for shift, weight in zip(*inverse_root_rule(1 / max(bound, 2)), strict=True):
            room = self.room + shift
            hat = self._swept(room)[:, :, : self.rank]
            nodes.append((weight, room, np.linalg.inv((1 + shift) * identity - hat)))
        return nodes

    def of(self, mix: Array) -> LeftOut:
        on_rest, on_levels = mix[..., -self.rank :, :], None
        if mix.shape[-2] > self.rank:
            on_levels = mix[self.levels]
        of_rest, alone = self.stretch(self._start(on_levels, on_rest, self.room))
        if on_levels is not None and self.lone.any():
            alone = np.concatenate([alone, on_levels * self.lone[:, :, None]], axis=1)
        if self.nodes:
            of_levels, of_rest = np.zeros((*self.levels.shape, mix.shape[-1])), 0 * of_rest
        else:
            of_levels = self._of_levels(on_levels, of_rest, self.room)
        for weight, room, inverse in self.nodes:
            part = inverse @ self._start(on_levels, on_rest, room)
            of_levels += weight * self._of_levels(on_levels, part, room)
            of_rest += weight * part

        # So u is Q_g times these coefficients.
        moments = self.sums.mT @ of_levels + self.grams.mT @ of_rest
        reach, products = moments[:, : self.rank], moments[:, self.rank :].mT
        in_cells = self.cross @ of_rest
        in_cells += self.shares[:, :, None] * of_levels
        of_levels -= in_cells
        factors = [(of_levels, in_cells), (of_rest, reach)]
        if self.axes is not None:  # clusters are compared in the levels' own columns
            by_cell = in_cells.reshape(*self.axes.shape[:3], -1)
            in_cells = (self.axes @ by_cell).reshape(in_cells.shape)
        real = self.shares > 0
        cells = Cells(real.sum(axis=1), self.levels[real], in_cells[real], self.n_levels)
        return LeftOut(products, factors, reach, alone, cells)

    def shortened(self, count: int) -> tuple[Batch, Array]:
        return self.rest.shortened(count)

    def _start(self, on_levels: Array | None, on_rest: Array, room: Array) -> Array:
        return on_rest if on_levels is None else on_rest + (self.cross / room).mT @ on_levels

    def _of_levels(self, on_levels: Array | None, of_rest: Array, room: Array) -> Array:
        found = self.cross @ of_rest
        if on_levels is not None:
            found += on_levels
        found /= room
        return found


def inverse_root_rule(least: float, digits: int = DIGITS) -> tuple[Array, Array]:
    """Shifts and weights such that x^-1/2 = sum(weights / (x + shifts)) for x from `least` to 1.

    x^-1/2 is 2 / pi times the integral of 1 / (x + t²) over positive t. With t an elliptic
    function, the midpoint rule converges geometrically (Hale, Higham and Trefethen 2008).
    """
    parameter = 1 - max(least, 1 - LEVERAGE_OF_ONE)
    least, length = 1 - parameter, special.ellipk(parameter)
    count = ceil(digits * np.log(10) * length / (2 * np.pi * special.ellipk(least)))
    sn, cn, dn, _ = special.ellipj((np.arange(count) + 0.5) * length / count, parameter)
    return least * (sn / cn) ** 2, 2 * length * np.sqrt(least) / (np.pi * count) * dn / cn**2
