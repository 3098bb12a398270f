"""Numbers for each row and each estimate, kept as a few small matrices of coefficients.

How a row moves a term's share is always a number of the row's own, such as its residual, times a
combination of its controls. Adding up estimates then touches the coefficients alone, and a
variance needs only sums over the rows of those numbers times the controls.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...numerics.matrix import check_memory
from ...numerics.rows import Array, Groups, take_rows
from .arranged import Arranged

SMALLEST_SHARE = 1e-6  # of the squares that cancel in a variance; with less, too few digits remain


@dataclass(frozen=True, eq=False)
class Multiplier:
    """A number for each of some arranged rows, which are a group or everyone. Elsewhere, zero."""

    rows: slice
    values: Array

    def at(self, rows: slice) -> Array:
        return self.values[rows.start - self.rows.start : rows.stop - self.rows.start]


@dataclass(frozen=True, eq=False)
class ByRow:
    """Rows x estimates: the sum of each multiplier times (features @ its coefficients)."""

    sample: Arranged
    coefficients: Mapping[Multiplier, Array]
    n_estimates: int

    @classmethod
    def outer(cls, sample: Arranged, multiples: Mapping[Multiplier, Array]) -> "ByRow":
        """Each estimate gets each multiplier, scaled by its entry in that one's `multiples`."""
        intercept = np.eye(sample.n_features, 1)
        coefficients = {multiplier: intercept * each for multiplier, each in multiples.items()}
        return cls(sample, coefficients, len(next(iter(multiples.values()))))

    def plus(self, other: "ByRow", times: float = 1.0) -> "ByRow":
        total = dict(self.coefficients)
        for multiplier, coef in other.coefficients.items():
            total[multiplier] = total.get(multiplier, 0) + times * coef
        return ByRow(self.sample, total, self.n_estimates)

    def mapped(self, linear: Callable[[Array], Array], n_estimates: int) -> "ByRow":
        """For other estimates, which a linear function makes from the columns of these."""
        coefficients = {multiplier: linear(coef) for multiplier, coef in self.coefficients.items()}
        return ByRow(self.sample, coefficients, n_estimates)


class _Piece(NamedTuple):
    multiplier: Multiplier
    estimates: slice
    coef: Array


class Contributions:
    """The estimates of some parts in turn. A multiplier costs only the parts that have it."""

    def __init__(self, *parts: ByRow):
        self._sample, self._pieces, self.n_estimates = parts[0].sample, [], 0
        for part in parts:
            own = slice(self.n_estimates, self.n_estimates + part.n_estimates)
            self._pieces += [_Piece(each, own, coef) for each, coef in part.coefficients.items()]
            self.n_estimates = own.stop

    def _covering(self, rows: slice) -> list[_Piece]:
        """What applies to some rows of one group."""
        return [
            piece
            for piece in self._pieces
            if piece.multiplier.rows.start <= rows.start < piece.multiplier.rows.stop
        ]

    def _block(self, rows: slice) -> Array:
        block = np.zeros((self.n_estimates, rows.stop - rows.start))
        for multiplier, estimates, coef in self._covering(rows):
            combined = self._sample.combine(coef, rows).T if coef[1:].any() else coef[:1].T
            block[estimates] += combined * multiplier.at(rows)
        return block.T

    def _blocks(self) -> list[slice]:
        sample = self._sample
        return [rows for group in sample.groups for rows in sample.blocks(group, self.n_estimates)]

    def squares(self, chosen: Array) -> Array:
        """Each estimate's sum of squares over a mask of the arranged rows."""
        total = np.zeros(self.n_estimates)
        for rows in self._blocks():
            if chosen[rows].any():
                total += chosen[rows] @ self._block(rows) ** 2
        return total

    def array(self) -> Array:
        """In full, with the rows in the design's order."""
        sample = self._sample
        check_memory(len(sample.order), 4 * self.n_estimates, "The decomposition by term")
        arranged = np.empty((len(sample.order), self.n_estimates), order="F")
        for rows in self._blocks():
            arranged[rows] = self._block(rows)
        return take_rows(arranged, sample.positions)

    def totals(self, clusters: Groups) -> Array:
        """Groups x clusters x estimates: the sum of each group's rows in each cluster."""
        sample = self._sample
        clusters = Groups(clusters.codes[sample.order], clusters.count)
        totals = np.zeros((len(sample.groups), clusters.count, self.n_estimates))
        for own, rows in zip(totals, sample.groups, strict=True):
            pieces = self._covering(rows)
            for multiplier in dict.fromkeys(piece.multiplier for piece in pieces):
                combine = sample.combiner_by(clusters, rows, multiplier.at(rows))
                for piece in pieces:
                    if piece.multiplier is multiplier:
                        own[:, piece.estimates] += combine(piece.coef)
        return totals

    def _by_multiplier(self, group: slice) -> dict[Multiplier, Array]:
        """The coefficients of all the estimates."""
        found = {}
        for multiplier, estimates, coef in self._covering(group):
            if multiplier not in found:
                found[multiplier] = np.zeros((len(coef), self.n_estimates))
            found[multiplier][:, estimates] = coef
        return found

    def gram(self) -> Array:
        """The sums of products of the estimates' columns."""
        return np.sum([self._gram_in(group) for group in self._sample.groups], axis=0)

    def _gram_in(self, group: slice) -> Array:
        """If estimates are many or rows repeat, it is quicker to sum first and combine after."""
        sample, multipliers = self._sample, {piece.multiplier for piece in self._covering(group)}
        n_rows, width = group.stop - group.start, len(multipliers) * sample.n_features
        cells = min(sample.matrix.n_stored, n_rows) * width
        if sample.swept is None and 0 < cells < 2 * n_rows * self.n_estimates:
            covering = self._by_multiplier(group)
            coef = np.vstack(list(covering.values()))
            products = sample.products(np.array([each.at(group) for each in covering]), group)
            gram, lengths = coef.T @ products @ coef, np.sqrt(np.diag(products))
            if (np.diag(gram) >= SMALLEST_SHARE * (lengths @ np.abs(coef)) ** 2).all():
                return gram
        return sample.gram_of(self._block, self.n_estimates, group)
