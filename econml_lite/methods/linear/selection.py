"""From Lasso selections to a score: partialling out, double selection, and chosen instruments."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from ...errors import DataError, listing, plural
from ...inference.final_stage import Score
from ...inference.influence import check_spare_rows
from ...inference.partial_out import (
    Targets,
    absorb_effects,
    check_identified,
    drop_redundant_instruments,
    effects_leverage,
)
from ...inference.sparse_targets import SparseWithin
from ...inference.variances.base import Variance
from ...inference.variances.independent import Classical
from ...inference.weak_instruments import WEAK_BELOW, FirstStage, ReducedForm
from ...learning.plugin_lasso import PluginLasso, PluginPenalty
from ...model_frame.design import Design
from ...numerics.least_squares import LeastSquares
from ...numerics.matrix import Matrix
from ...numerics.rows import Array, group_sums, side_by_side, sums, take_rows, weighted

_WEAK = (
    " so the instruments are weak. Pass select='controls' to keep them all; the Anderson-Rubin set "
    "then stays valid."
)


def _with_treatments(targets: Targets, positions: list[int]) -> Targets:
    """The outcome, and these treatments."""
    return replace(targets.select([0, *(1 + j for j in positions)]), n_treatments=len(positions))


class Selection:
    """Runs the Lassos of one model, and records what each selects."""

    def __init__(
        self,
        design: Design,
        penalty: PluginPenalty,
        variance: Variance,
        double: bool,
        blocks: list[list[int]],  # the positions of the treatments that are estimated together
    ):
        # Each treatment is the target of a Lasso, which needs its rows. Instruments need not be.
        sparse = SparseWithin.of(design) if len(design.z) else None
        within = sparse or absorb_effects(design)
        self.design, self.penalty, self.variance, self.double = (
            within.design,
            penalty,
            variance,
            double,
        )
        self.instruments_as_given = design.z
        self.rank, self.blocks = within.rank, blocks
        self.targets = within.targets
        self.controls = within.design.x.matrix()
        self.selected: dict[str, list[str]] = {}
        self.notes: list[str] = []
        self.effects = list(design.effects.values())
        self.always = 1 + design.x.always  # after the intercept
        # The regressions on all that was selected, which the jackknife works from.
        self.regressions: list[Callable[[], Score]] = []

    def keeping(self, always: Array) -> "Selection":
        """A fresh start on the same columns, with no penalty on the controls at these positions."""
        other = copy(self)
        other.always, other.selected, other.notes, other.regressions = 1 + always, {}, [], []
        return other

    def scores(self, select: str, penalize_controls: bool) -> tuple[list[Score], FirstStage | None]:
        """One for each equation and, if there are instruments, their strength."""
        if not len(self.design.z):
            return self.each_treatment(), None
        if select == "controls":
            scores = [self.instruments_given()]
            return scores, self.strength(self.for_errors(scores)[0])
        score, first_stage = self.instruments_chosen(select == "both", penalize_controls)
        return [score], first_stage

    def each_treatment(self) -> list[Score]:
        """A score for each of the `blocks`, with the other treatments as candidate controls."""
        design, (targets, _) = self.design, check_identified(self.controls, self.targets, self.rank)
        matrix, names, blocks = self.controls, design.x.names, self.blocks
        if len(blocks) > 1:
            matrix, names = matrix.joined(design.d.matrix()), names + design.d.names
        wanted: list[tuple[int, str]] = []
        is_own = np.zeros((len(blocks), matrix.n_columns), dtype=bool)
        for block, own in zip(blocks, is_own, strict=True):
            which = f" (for {design.d.names[block[0]]})" if len(blocks) > 1 else ""
            wanted += [
                (0, design.outcome_name + which),
                *((1 + j, design.d.names[j]) for j in block),
            ]
            if len(blocks) > 1:
                own[self.controls.n_columns + np.array(block)] = True
        n_lassos = [1 + len(block) for block in blocks]
        allowed = np.repeat(~is_own, n_lassos, axis=0)
        coefs = self.fit(self.lasso(matrix, targets.values), wanted, names, allowed)
        by_block = np.hsplit(coefs, np.cumsum(n_lassos)[:-1])
        scores = [
            self.score_of(matrix, coef, _with_treatments(targets, block))
            for block, coef in zip(blocks, by_block, strict=True)
        ]

        # Neighbours that, with their own columns, use the same columns are one regression.
        in_use = is_own | [coef.any(axis=1) for coef in by_block]
        for _, run in groupby(range(len(blocks)), key=lambda at: in_use[at].tobytes()):
            together = list(run)
            kept = side_by_side(in_use[together[0]] & ~is_own[together].any(axis=0))
            joint = _with_treatments(targets, [j for at in together for j in blocks[at]])
            self.regressions.append(partial(self.refit, matrix, kept, joint))
        return scores

    def score_of(self, matrix: Matrix, coef: Array, targets: Targets) -> Score:
        """From the Lassos of the outcome and of one block's treatments."""
        if targets.n_treatments > 1:  # with different controls, the dummies would not add up
            return self.refit(matrix, coef, targets)
        if self.double:
            score = self.refit(matrix, coef, targets)
            # Belloni, Chernozhukov and Hansen's robust factor is n / (n - selected - 1).
            if not isinstance(self.variance, Classical):
                score = replace(score, partialled=score.partialled - 1)
        else:
            score = self.residuals(targets.less(matrix, coef), intercept=1)
        if self.variance.short_name == "CR1" and len(self.design.clusters) == 1:
            score = replace(score, leverage=self.cluster_leverage(matrix, coef, score.d[:, 0]))
        return score

    def instruments_given(self) -> Score:
        """Select controls for the outcome, the treatments and the instruments alike."""
        usable, notes = check_identified(self.controls, self.targets.filled_in(), self.rank)
        self.notes += notes
        targets, lasso = self.targets, self.lasso(self.controls, usable.values)
        if notes:
            targets = targets.select([targets.names.index(name) for name in usable.names])
        coef = self.fit(lasso, list(enumerate(targets.names)), self.design.x.names)
        self.regressions.append(partial(self.refit, self.controls, coef, targets))
        if self.double:
            return self.refit(self.controls, coef, targets)
        return self.residuals(targets.less(self.controls, coef), intercept=0)

    def instruments_chosen(
        self, controls_too: bool, penalize_controls: bool
    ) -> tuple[Score, FirstStage]:
        """The score, whose instrument is the Lasso's first stage, and that stage's strength."""
        design, k = self.design, len(self.design.d)
        model = self.targets.select(range(1 + k)).filled_in()
        check_identified(self.controls, model, self.rank)
        fitted, first = self.first_stage(penalize_controls)
        chosen = np.flatnonzero(first[self.controls.n_columns :].any(axis=1))
        if len(chosen) < k:
            raise DataError(
                f"The Lasso selects {plural(len(chosen), 'instrument')}, fewer than the treatments,"
                + _WEAK
            )
        of_each = first[self.controls.n_columns :].any(axis=0)
        if lacking := [design.d.names[j] for j in np.flatnonzero(~of_each)]:
            raise DataError(f"The Lasso selects no instrument for {listing(lacking)},{_WEAK}")
        with_fitted = model.select([*range(1 + k), *range(1, 1 + k)])
        with_fitted = with_fitted.holding(side_by_side(model.values, fitted))
        kept = np.ones((self.controls.n_columns, 1))
        if controls_too:
            titles = [design.outcome_name, *(f"fitted {name}" for name in design.d.names)]
            lasso = self.lasso(self.controls, side_by_side(model.y, fitted))
            coef = self.fit(lasso, list(enumerate(titles)), design.x.names)
            kept = side_by_side(coef, first[: self.controls.n_columns])
        self.regressions.append(partial(self.refit, self.controls, kept, with_fitted))
        if controls_too and not self.double:
            # The controls predict the treatment exactly as they predict its fitted value.
            score = self.residuals(
                with_fitted.less(self.controls, side_by_side(coef, coef[:, 1:])), 0
            )
        else:
            score = self.refit(self.controls, kept, with_fitted)
        instruments = self.targets.select([*range(1 + k), *(1 + k + chosen)])
        strength = self.strength(self.refit(self.controls, kept, instruments))
        # Even among useless instruments, the best has an F of about this size.
        luck = 2 * np.log(len(design.z) / 0.025)
        return score, replace(
            strength, reduced_form=self.unselected_reduced_form(), weak_below=WEAK_BELOW + luck
        )

    def for_errors(self, scores: list[Score]) -> list[Score]:
        """The jackknife needs residuals that are orthogonal to every selected control."""
        if not self.variance.needs_regression or (self.double and len(scores) == 1):
            return scores
        return [regression() for regression in self.regressions]

    def strength(self, score: Score) -> FirstStage:
        return FirstStage.of([score], self.design.weights, self.variance)

    def unselected_reduced_form(self) -> ReducedForm | None:
        """Anderson-Rubin is valid only with every instrument, which needs many more rows."""
        design, k = self.design, len(self.design.d)
        units = min((groups.count for groups in design.clusters.values()), default=design.nobs)
        if k > 1 or 20 * len(design.z) > units or 4 * len(design.x) > design.nobs - self.rank:
            return None
        varies = ~self.left_by_controls().explained()
        usable = self.targets if varies.all() else self.targets.select(np.flatnonzero(varies))
        everything = self.refit(self.controls, np.ones((self.controls.n_columns, 1)), usable)
        return self.strength(everything).reduced_form

    def left_by_controls(self) -> Targets:
        return self.targets.holding(self.targets.regressed_on(self.controls).residuals)

    @property
    def dummy_instruments(self) -> Array:
        """The positions of those that are 0 or 1.

        A judge who by chance treats nobody shows no noise, and would look like a sure instrument.
        """
        z = self.instruments_as_given.matrix(intercept=False)
        return np.flatnonzero(
            np.abs(z.column_squares(None, np.full(z.n_columns, 0.5)) / z.n_rows - 0.25) < 1e-12
        )

    def first_stage(self, penalize_controls: bool) -> tuple[Array, Array]:
        """The fitted treatments, and their coefficients on the controls, then the instruments."""
        design, targets, width = self.design, self.targets, self.controls.n_columns
        titles = list(enumerate(f"first stage of {name}" for name in design.d.names))
        if penalize_controls:
            z = design.z.sparse_rows if isinstance(targets.values, Matrix) else None
            matrix = self.controls.joined(z.after_intercept() if z else design.z.matrix())
            lasso = self.lasso(matrix, targets.d, floored=width + self.dummy_instruments)
            coef = self.fit(lasso, titles, design.x.names + design.z.names)
            return matrix.matvec(coef), coef
        left = self.left_by_controls()
        z = left.columns(slice(1 + len(design.d), None))
        matrix = z.after_intercept() if isinstance(z, Matrix) else Matrix.with_intercept(z)
        varies = np.r_[False, ~left.explained()[1 + len(design.d) :]]
        lasso = self.lasso(matrix, left.d, free=False, floored=1 + self.dummy_instruments)
        coef = self.fit(lasso, titles, design.z.names, varies)
        return matrix.matvec(coef), np.vstack([np.zeros((width, len(design.d))), coef[1:]])

    def lasso(
        self, matrix: Matrix, targets: Array, free: bool = True, floored: Sequence[int] | Array = ()
    ) -> PluginLasso:
        """With `free`, the matrix starts with the controls, and always() applies to them."""
        clusters = list(self.design.clusters.values())
        weights, always = self.design.weights, self.always if free else ()
        return PluginLasso(
            matrix, targets, self.penalty, weights, clusters, free=always, floored=floored
        )

    def fit(
        self,
        lasso: PluginLasso,
        wanted: list[tuple[int, str]],
        names: list[str],
        allowed: Array | None = None,
    ) -> Array:
        """One column of coefficients for each target that is `wanted`, with its title."""
        coefs = lasso.fit_each([target for target, _ in wanted], allowed)
        for (_, title), coef in zip(wanted, coefs.T, strict=True):
            self.selected[title] = [names[j] for j in np.flatnonzero(coef[1:])]
        return coefs

    def residuals(self, left: Targets, intercept: int) -> Score:
        """Partialling out, given what each Lasso has left of its own target."""
        left.check(by="the selected controls")
        leverage = self.group_leverage() if self.variance.needs_leverage else None
        used = (self.rank or intercept) + len(self.always)
        return Score(left.y, left.d, left.z, used, leverage, None, self.effects)

    def refit(self, matrix: Matrix, coef: Array, targets: Targets) -> Score:
        """Double selection: least squares on every column that some Lasso kept."""
        union = np.union1d([0], np.flatnonzero(coef.any(axis=1)))
        controls = targets.regressed_on(matrix.select(union))
        used = controls.rank + max(self.rank - 1, 0)  # fixed effects include the intercept
        check_spare_rows(self.design.nobs, used + targets.n_treatments)
        left, _ = drop_redundant_instruments(targets.holding(controls.residuals).check())
        leverage = None
        if self.variance.needs_leverage:
            leverage = controls.leverage() + self.group_leverage() - self.mean_leverage()
        if self.effects:  # which hold the intercept
            chosen = self.within_effects(controls.matrix)
            controls = LeastSquares(chosen, left.d[:, :0], self.design.weights)
        return Score(left.y, left.d, left.z, used, leverage, controls, self.effects)

    @staticmethod
    def within_effects(chosen: Matrix) -> Matrix:
        """The columns without the intercept or its shift, so that their group means stay zero."""
        return chosen.times(chosen.reshift(np.eye(chosen.n_columns)[:, 1:]))

    def cluster_leverage(self, matrix: Matrix, coef: Array, d: Array) -> Array:
        """The share of each cluster's score that fitting the selected columns has absorbed.

        A few dozen clusters lose enough of it to make the usual interval too short. For clusters
        of one row, this is the ordinary leverage.
        """
        (groups,), weights = self.design.clusters.values(), self.design.weights
        chosen = matrix.select(np.union1d([0], np.flatnonzero(coef.any(axis=1))))
        basis = chosen.times(LeastSquares(chosen, side_by_side(d), weights).inverse_root)
        along = basis.group_sums(weighted(d, weights), groups.codes, groups.count)
        own = group_sums(weighted(d**2, weights), groups.codes, groups.count)
        share = (along**2).sum(axis=1) / np.where(own > 0, own, 1) + own / own.sum()
        return take_rows(np.minimum(share, 0.9), groups.codes)

    def mean_leverage(self) -> Array | float:
        weights = self.design.weights
        return 1 / self.design.nobs if weights is None else weights / sums(weights)

    def group_leverage(self) -> Array | float:
        """The leverage of the fixed effects or, if there are none, of the intercept."""
        return effects_leverage(self.design) if self.rank else self.mean_leverage()

    def kept(self, select: str) -> dict[str, list[int]]:
        """The positions of the controls and of the instruments that some Lasso chose."""
        chosen = {name for names in self.selected.values() for name in names}
        parts = {"controls": self.design.x, "instruments": self.design.z}
        return {
            role: [j for j, name in enumerate(part.names) if name in chosen]
            for role, part in parts.items()
            if select in (role, "both")
        }

    def counts(self, select: str) -> dict[str, object]:
        chosen = {name for names in self.selected.values() for name in names}
        if self.design.model.implied_effects:  # their dummies are absorbed, and so kept
            absorbed = self.design.x.matrix(intercept=False).column_squares(None) == 0
            chosen.update(self.design.x.names[j] for j in np.flatnonzero(absorbed))
        parts = {"Controls kept": self.design.x, "Instruments kept": self.design.z}
        counts: dict[str, object] = {}
        for (title, part), all_kept in zip(parts.items(), ("instruments", "controls"), strict=True):
            kept = len(part) if select == all_kept else len(chosen.intersection(part.names))
            counts[title] = f"{kept} of {len(part)}" if len(part) else ""
        return counts

    def report(self) -> list[str]:
        if len(self.selected) > 6:
            return [*self.notes, "fit.selected lists what each Lasso chose."]
        forced = {self.design.x.names[j - 1] for j in self.always}
        lines = []
        for title, names in self.selected.items():
            chosen = listing([name for name in names if name not in forced]) or "nothing"
            lines.append(f"{'Also selected' if forced else 'Selected'} for {title}: {chosen}.")
        return [*self.notes, *lines]
