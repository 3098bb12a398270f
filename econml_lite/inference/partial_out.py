"""Removing fixed effects and controls, and refusing whatever they leave unidentified."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, starmap

import numpy as np

from ..errors import DataError, FormulaError, dropped_note, listing
from ..model_frame.design import Design
from ..model_frame.part import Part
from ..model_frame.sharing import is_sharing, once, once_each
from ..numerics import absorb
from ..numerics.combined import lean_or_array
from ..numerics.lasso import clear_residuals
from ..numerics.least_squares import LeastSquares, negligible
from ..numerics.matrix import Matrix
from ..numerics.partitioned import Partitioned
from ..numerics.rows import (
    Array,
    Groups,
    centred_squares,
    side_by_side,
    sums_of_squares,
    weighted,
    weights_at,
)
from ..numerics.standardised import Standardised
from .cluster_grams import ClusterGrams, regress


@dataclass(frozen=True, eq=False)
class Targets:
    """The outcome, the treatments and the instruments, side by side."""

    values: Array
    names: list[str]
    n_treatments: int
    weights: Array | None
    squares: Array  # about the mean, before anything was partialled out
    floor: Array  # what is left of a column counts as nothing below this length
    controls: Part | None = None  # of the design that they came from

    @classmethod
    def of(cls, design: Design, absorbed: absorb.Absorbed | None = None) -> "Targets":
        names, weights = [design.outcome_name, *design.d.names, *design.z.names], design.weights
        if absorbed:
            values = absorbed.left[:, : len(names)]
            squares, floor = (each[: len(names)] for each in (absorbed.squares, absorbed.floor))
        else:
            parts = design.y, design.d, design.z
            values = once((Targets, parts), lambda: _target_columns(design))
            squares, floor = once((spreads, values, weights), lambda: spreads(values, weights))
        return cls(values, names, len(design.d), weights, squares, floor, design.x)

    @property
    def y(self) -> Array:
        return self.columns(slice(1))[:, 0]

    @property
    def d(self) -> Array:
        return self.columns(slice(1, 1 + self.n_treatments))

    @property
    def z(self) -> Array | None:
        has_instruments = len(self.names) > 1 + self.n_treatments
        return self.columns(slice(1 + self.n_treatments, None)) if has_instruments else None

    def columns(self, positions: slice | Sequence[int] | Array) -> Array:
        return self.values[:, positions]

    def _squares_left(self) -> Array:
        return sums_of_squares(self.values, self.weights)

    def holding(self, values: Array) -> "Targets":
        return replace(self, values=values)

    def filled_in(self) -> "Targets":
        """With an array of values, however they were stored."""
        return self

    def regressed_on(self, controls: Matrix) -> LeastSquares:
        return LeastSquares(controls, self.values, self.weights)

    def less(self, controls: Matrix, coef: Array) -> "Targets":
        """What is left of each column by its own coefficients on the controls."""
        return self.holding(controls.residuals(self.values, coef))

    def explained(self) -> Array:
        return np.sqrt(self._squares_left()) <= self.floor

    def select(self, columns: Sequence[int] | Array) -> "Targets":
        """These columns, which start with the outcome and every treatment."""
        return replace(
            self,
            values=self.columns(columns),
            names=[self.names[j] for j in columns],
            squares=self.squares[columns],
            floor=self.floor[columns],
        )

    def check(self, explained: Array | None = None, by: str = "the controls") -> "Targets":
        """Raise if a column has no variation left."""
        for j in np.flatnonzero(self.explained() if explained is None else explained):
            role = "outcome" if j == 0 else "treatment" if j <= self.n_treatments else "instrument"
            if np.sqrt(self.squares[j]) <= self.floor[j]:
                raise DataError(f"The {role} {self.names[j]} is constant in the rows used.")
            if role == "treatment" and self.z is None and self._is_a_control(self.names[j]):
                raise DataError(
                    f"The treatment {self.names[j]} is explained exactly by the controls, which "
                    "repeat it. After one '|' come controls, not instruments: ivreg's y ~ d + x | "
                    "z + x is written y ~ d | x | z."
                )
            raise DataError(
                f"The {role} {self.names[j]} is explained exactly by {by}, so no effect is "
                "identified. Remove whatever repeats it."
            )
        return self

    def _is_a_control(self, name: str) -> bool:
        return self.controls is not None and name in self.controls.names


def _target_columns(design: Design) -> Array:
    return side_by_side(design.y, *design.d.blocks(), *design.z.blocks())


def spreads(values: Array, weights: Array | None) -> tuple[Array, Array]:
    """Each column's sum of squares about its mean, and the length that is negligible beside it."""
    squares, centre, mass = centred_squares(values, weights)
    return squares, negligible(np.sqrt(squares), np.abs(centre) * np.sqrt(mass))


@dataclass(frozen=True, eq=False)
class Within:
    """A design once its fixed effects are absorbed."""

    design: Design
    absorbed: absorb.Absorbed | None = None  # its levels are those of y, d, z and x
    parameters: int = 0  # as counted for the design's clusters

    @property
    def rank(self) -> int:
        return absorb.parameters(list(self.design.effects.values()))

    @cached_property
    def targets(self) -> Targets:
        """Still judged against their size before absorption."""
        return Targets.of(self.design, self.absorbed)

    def regress_on_controls(
        self, left_out: Groups | None
    ) -> tuple[LeastSquares, ClusterGrams | None]:
        """The targets' regression on the controls, with what a jackknife can use of it."""
        design, values = self.design, self.targets.values
        matrix, weights = design.x.matrix(design.intercept), design.weights
        if is_sharing() and matrix.n_columns <= matrix.n_stored:  # other outcomes have this Gram
            gram = once((Matrix.gram, matrix, weights), lambda: matrix.gram(weights))
            moments = gram, matrix.crossprod(weighted(values, weights))
            return LeastSquares(matrix, values, weights, moments), None
        controls, grams = regress(matrix, values, weights, None if len(design.z) else left_out)
        if not matrix.n_columns:  # then they need no copy
            controls.residuals = values
        return controls, grams


def absorb_effects(design: Design) -> Within:
    """Replace every variable by its deviation from the fixed effects."""
    if not design.effects:
        return Within(design)
    effects, clusters = list(design.effects.values()), list(design.clusters.values())
    blocks = [design.y, *design.d.blocks(), *design.z.blocks()]
    if design.x.sparse:
        absorbed, matrix = absorb.absorb_beside(blocks, design.x.sparse, effects, design.weights)
        x = replace(design.x, absorbed=lean_or_array(matrix))
    elif is_sharing() and len(design.x):  # then other fits may have absorbed some of these already
        absorbed, x = _absorb_new_blocks(blocks, design.x, effects, design.weights)
    else:
        absorbed = absorb.absorb([*blocks, *design.x.blocks()], effects, design.weights)
        x = replace(design.x, absorbed=absorbed.left[:, 1 + len(design.d) + len(design.z) :])
    ends = np.cumsum([0, 1, len(design.d), len(design.z)]).tolist()
    y, d, z = (absorbed.left[:, start:end] for start, end in pairwise(ends))
    within = replace(
        design, y=y[:, 0], d=replace(design.d, absorbed=d), z=replace(design.z, absorbed=z), x=x
    )
    counted = once(
        (absorb.parameters, effects, clusters), lambda: absorb.parameters(effects, clusters)
    )
    return Within(within, absorbed, counted)


def _absorb_new_blocks(
    targets: list[Array], controls: Part, effects: list[Groups], weights: Array | None
) -> tuple[absorb.Absorbed, Part]:
    """What `absorb` gives, but with the controls' columns in their own part and not in `left`."""

    def together(blocks: list[Array]) -> list[absorb.Absorbed]:
        left, levels, squares, floor = absorb.absorb(blocks, effects, weights)
        ends = np.cumsum([0, *(np.atleast_2d(block.T).shape[0] for block in blocks)])
        return [
            absorb.Absorbed(left[:, at], [each[:, at] for each in levels], squares[at], floor[at])
            for at in starmap(slice, pairwise(ends))
        ]

    pieces = once_each((absorb, effects, weights), [*targets, *controls.blocks()], together)
    left, levels, squares, floor = zip(*pieces, strict=True)
    of_targets, of_controls = left[: len(targets)], left[len(targets) :]
    absorbed = absorb.Absorbed(
        once((side_by_side, of_targets), lambda: side_by_side(*of_targets)),
        [np.hstack(each) for each in zip(*levels, strict=True)],
        np.concatenate(squares),
        np.concatenate(floor),
    )
    return absorbed, once(
        (controls, of_controls), lambda: replace(controls, absorbed=side_by_side(*of_controls))
    )


def controls_leverage(controls: LeastSquares, design: Design) -> Array:
    """Each row's leverage in the controls and the fixed effects."""
    inputs = effects_leverage, controls.matrix, design.weights, list(design.effects.values())
    if not design.effects:
        return once(inputs, controls.leverage)
    return once(inputs, lambda: controls.leverage() + effects_leverage(design))


def effects_leverage(design: Design) -> Array | float:
    if not design.effects:
        return 0.0
    if len(design.effects) > 1:
        raise FormulaError(
            "HC2 and HC3 are not available with several fixed effects. Use vcov='HC1' or cluster=."
        )
    (groups,) = design.effects.values()
    return groups.leverage(design.weights)


def drop_redundant_instruments(left: Targets) -> tuple[Targets, list[str]]:
    """Check that the treatments differ from one another, and keep the instruments that do."""
    k = left.n_treatments
    if k > 1 and (repeats := _redundant(left.d, left.names[1:], left.weights)):
        raise DataError(
            f"The treatment {listing(list(repeats.values()))} is explained exactly by the other "
            "treatments and the controls, so its effect is not identified. Remove it."
        )
    if len(left.names) <= 2 + k:
        return left, []
    repeats = _redundant(left.columns(slice(1 + k, None)), left.names[1 + k :], left.weights)
    if not repeats:
        return left, []
    kept = [j for j in range(len(left.names)) if j - 1 - k not in repeats]
    return left.select(kept), dropped_note("instrument", list(repeats.values()))


def check_identified(
    controls: Matrix, targets: Targets, absorbed: int = 0
) -> tuple[Targets, list[str]]:
    """Refuse what all the controls together explain, for methods that never fit that regression."""
    targets.check(by="the fixed effects")
    if controls.n_columns >= min(controls.n_rows - absorbed, controls.n_stored + 10):
        # So many columns explain anything. Each is looked at alone, and so is each set of cells.
        for cells in targets.controls.cell_dummies() if targets.controls else ():
            left = LeastSquares(cells.matrix(), targets.values, targets.weights).residuals
            targets.holding(left).check()
        moments = Standardised.of(controls, targets.values, targets.weights)
        targets.check((moments.cross**2).max(axis=0) >= (1 - 1e-12) * moments.target_squares)
        return drop_redundant_instruments(targets)
    if (clear := clear_residuals(controls, targets.values, targets.weights)) is not None:
        targets.holding(clear).check()
        return targets, []
    # An exact relation holds in any subset of the rows, so a small one settles most cases.
    step = controls.n_rows // (3 * controls.n_columns + 500)
    if step > 1 and not isinstance(targets.values, Partitioned):
        weights = weights_at(targets.weights, slice(None, None, step))
        few = replace(targets, values=targets.values[::step], weights=weights)
        with suppress(DataError):
            if not _check_residuals(controls.every(step), few)[1]:
                return targets, []
    kept, notes = _check_residuals(controls, targets)
    return targets.select(
        [targets.names.index(name) for name in kept.names]
    ) if notes else targets, notes


def _check_residuals(controls: Matrix, targets: Targets) -> tuple[Targets, list[str]]:
    left = targets.holding(LeastSquares(controls, targets.values, targets.weights).residuals)
    return drop_redundant_instruments(left.check())


def _redundant(values: Array, names: Sequence[str], weights: Array | None) -> dict[int, str]:
    matrix = Matrix.of(values)
    kept = set(LeastSquares(matrix, matrix.matvec(np.zeros((matrix.n_columns, 0))), weights).kept)
    return {j: names[j] for j in range(values.shape[1]) if j not in kept}
