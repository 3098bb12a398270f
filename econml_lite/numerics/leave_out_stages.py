"""Leaving a cluster out of both stages of 2SLS.

Without the cluster, the first stage combines the instruments in a new way. The estimate is that
combination of the reduced form's coefficients, whose changes `leave_out` gives.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .leave_out import LeftOut
from .rows import Array

LOST = 1e-7  # the share of an instrument that only one cluster has, from which it counts
UNMOVED = 1e-12


@dataclass(frozen=True, eq=False)
class TwoStages:
    """The estimates are those of any exogenous regressors, and then those of the treatments.

    Q ends with the former and then the instruments. The outcomes are the residual and then the
    treatments, less what the exogenous regressors explain.
    """

    totals: Array  # instruments x outcomes
    exogenous: Array  # the regression on those alone has this mix for its coefficients
    explained: Array  # its coefficients for the treatments

    def directions(self, combinations: Array) -> Array:
        """What to leave clusters out of, for the combinations of estimates in these columns."""
        count, q = len(self.exogenous), len(self.totals)
        instruments = np.eye(count + q, q, -count)
        if not count:
            return instruments
        own = np.vstack(
            [self.exogenous @ combinations[:count], np.zeros((q, combinations.shape[1]))]
        )
        return np.hstack([own, instruments])

    @cached_property
    def _unit(self) -> Array:
        return np.linalg.norm(self.totals[:, 1:], axis=0)

    @cached_property
    def _whole(self) -> Array:
        """How the whole sample combines the instruments."""
        return np.linalg.pinv(self.totals[:, 1:] / self._unit).T / self._unit

    def refit(self, left: LeftOut, combinations: Array) -> tuple[LeftOut, Array]:
        """From what leaving out does to the `directions`, to what it does to the combinations.

        The second result is how far each cluster's absence moves the mix of instruments.
        """
        q, count = len(self.totals), len(self.exogenous)
        wanted = combinations[count:] - self.explained.T @ combinations[:count]
        spread = np.eye(q) + left.reach[:, -q:, -q:]  # the other clusters' inverse Gram matrix
        moved = left.reach[:, -q:].mT @ self.totals - left.products
        slopes = moved[:, -q:] + self.totals
        gram, of_lost = _other_clusters(spread, left.alone[:, -q:, -q:])
        undo = missed = np.zeros((1, 1))
        if count:
            # These instruments turn each direction into that of the exogenous regressors alone.
            undo = of_lost @ left.alone[:, -q:, :-q]
            undo += gram @ (left.reach[:, -q:, :-q] - spread @ undo)
            missed = moved[:, :-q, 1:].mT - slopes[:, :, 1:].mT @ undo
        combined, unidentified = self._combined(gram, slopes[:, :, 1:], wanted - missed)
        mix = combined = combined - undo
        shift, identity = combined.mT @ slopes[:, :, :1], np.eye(combinations.shape[1])
        size = ((self._whole @ wanted) ** 2).sum(axis=0)
        size += ((self.exogenous @ combinations[:count]) ** 2).sum(axis=0)
        alone = np.diag(size) * unidentified[:, None, :]
        if count:
            mix = np.concatenate([np.broadcast_to(identity, alone.shape), combined], axis=1)
            shift += moved[:, :-q, :1]
            alone += mix.mT @ left.alone @ mix
        cells = left.cells and left.cells.times(mix)
        found = LeftOut(-shift, mix.mT @ left.squares @ mix, left.reach @ mix, alone, cells)
        return found, self._whole @ wanted - combined

    def _combined(self, gram: Array, first_stage: Array, wanted: Array) -> tuple[Array, Array]:
        """2SLS's mix of instruments for these combinations, and which of them it cannot find."""
        first_stage, wanted = first_stage / self._unit, wanted / self._unit[:, None]
        fitted = gram @ first_stage
        strength, vectors = np.linalg.eigh(first_stage.mT @ fitted)
        strength, along = np.where(strength > UNMOVED, strength, np.inf), vectors.mT @ wanted
        lacking = (along**2 * np.isinf(strength)[:, :, None]).sum(axis=1)
        combined = fitted @ (vectors @ (along / strength[:, :, None]))
        return combined, lacking > 1e-6 * (along**2).sum(axis=1)


def _other_clusters(spread: Array, alone: Array) -> tuple[Array, Array]:
    """Their Gram matrix of the instruments, and the inverse of `alone` for any that they lack."""
    lacking = np.flatnonzero(np.einsum("gii->g", alone) >= LOST)
    lost, vectors = np.linalg.eigh(alone[lacking])
    usable = (vectors * (lost < LOST)[:, None, :]) @ vectors.mT
    spread, of_lost = spread.copy(), np.zeros(alone.shape)
    spread[lacking] = usable @ spread[lacking] @ usable + np.eye(alone.shape[1]) - usable
    gram = np.linalg.inv(spread)
    gram[lacking] = usable @ gram[lacking] @ usable
    of_lost[lacking] = (vectors / np.where(lost < LOST, np.inf, lost)[:, None, :]) @ vectors.mT
    return gram, of_lost
