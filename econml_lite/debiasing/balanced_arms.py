"""The balanced scores of the ATE, the ATT and the LATE. `balanced.py` gives the idea."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_solve

from ..learning.features import Features
from ..learning.nuisance import Nuisance
from ..learning.process import Process, Question, TunedKernels, always_columns, row_precision
from ..numerics.absorb import absorb
from ..numerics.matrix import Matrix
from ..numerics.rows import Array, Groups, means, side_by_side, sums, weighted
from .balanced import BalancedScore
from .estimand import Observed
from .repeats import Recorder
from .scores import arms, late_nuisances

ARM_CAUTION = 3.0  # as for a slope, the weights guard against functions with more variance
# How much of the outcome may vary with the inverse propensity, in units of its noise. The weights
# balance that function ever more exactly as the rows grow, which makes them doubly robust.
INVERSE_PROPENSITY_SD = 0.1


@dataclass(frozen=True, eq=False)
class Contrast:
    """Weights that compare arms, scaled like inverse propensities, and what they leave over."""

    weights: Array
    imbalance: Array

    def score(
        self, outcome: Array, d: Array | None = None, z: Array | None = None
    ) -> BalancedScore:
        return BalancedScore(outcome, d, z, imbalance=self.imbalance, arm_weights=self.weights)


class ArmProcess:
    """The outcome in each arm: one surface that the arms share, and one that is each arm's own."""

    def __init__(self, y: Array, assigned: Array, controls: Features, effects: Sequence[Groups]):
        self.y, self.weights, self.effects = y - y.mean(), controls.weights, effects
        self.arm = np.rint(assigned @ np.arange(1, assigned.shape[1] + 1)).astype(np.intp)
        self.n_arms = assigned.shape[1] + 1
        self.kernels = TunedKernels.of(
            controls,
            [
                Question(self._within(self.y), self._within(assigned), by_arm=True),
                Question(self._within(assigned[:, 0])),
            ],
            arm=self.arm,
            effects=effects,
        )
        self.prior = self.kernels.priors[0]
        (shared, *own), (of_assignment,) = self.kernels.features(controls)
        self.assignment = Process.of(controls, of_assignment)
        index, always = controls.stored_variables[1], always_columns(controls)
        if index is not None and (effects or always.size):
            shared, own, index = shared[index], [each[index] for each in own], None
        if always.size:
            shared = side_by_side(always, shared)
        # Each row's features are an intercept, the shared ones, and those of every arm in turn.
        self.features = Matrix(side_by_side(np.ones(len(shared)), shared, *own), index)
        ends = np.cumsum([1, shared.shape[1], *(each.shape[1] for each in own)])
        self.own = [slice(*ends[a + 1 : a + 3]) for a in range(self.n_arms)]
        self.columns = [np.r_[: ends[1], each] for each in self.own]  # those that apply in an arm
        # The process has an intercept for each arm, so there they stand further on.
        self.places = [np.r_[a, own[1:] + self.n_arms - 1] for a, own in enumerate(self.columns)]
        precision = row_precision(self.weights)
        if not effects:  # least squares removes groups, and takes the arms as equally noisy
            precision = weighted(1 / self.prior.arm_noise[self.arm], precision)
        self.process = Process(self._observed(), self.n_arms + always.shape[1], precision)
        self.factor = self.process.factor(self.process.gram, ARM_CAUTION)

    def _within(self, values: Array) -> Array:
        if not self.effects:
            return values
        return absorb([side_by_side(values)], self.effects, self.weights).left.reshape(values.shape)

    def _observed(self) -> Matrix:
        """Each row's features in the arm that it is in."""
        stored, arm, cells = self.features.rows[:], self.arm, None
        if (index := self.features.index) is not None:
            cells = Groups.of(index.astype(np.intp) * self.n_arms + self.arm)
            stored, arm = stored[index[cells.examples()]], self.arm[cells.examples()]
        rows = side_by_side(*(arm == a for a in range(self.n_arms)), stored[:, 1:])
        for a, own in enumerate(self.own):
            rows[:, self.n_arms - 1 :][:, own] *= rows[:, [a]]
        return Matrix(self._within(rows), cells.codes if cells else None)

    def learner(self, learn: Recorder) -> "_WithProcess":
        """A `learn` that adds this process to the stack of each arm's outcome, in their order."""
        split = learn.fitter.split
        coef = self.process.coef_by_fold(split, side_by_side(self._within(self.y)))[:, :, 0].T
        predictions = []
        for columns, places in zip(self.columns, self.places, strict=True):
            in_arm = np.zeros((self.features.n_columns, split.n_folds))
            in_arm[columns] = coef[places]
            predictions.append(self.features.matvec_by(split.row_fold, in_arm))
        return _WithProcess(learn, predictions, self.assignment)

    def contrast(self, signs: Array, target: Array, chances: Sequence[Array]) -> Contrast:
        """For the sum, with these `signs`, of the arms' mean outcomes among the `target` rows.

        `target` has two columns: each row's chance of being one of those, and whether it is.
        """
        process, mass = self.process, weighted(target[:, 1], self.weights)
        precision = np.ones(len(mass)) if process.precision is None else process.precision
        wanted, in_target = np.zeros(process.matrix.n_columns), self.features.crossprod(mass)
        for sign, applying, places in zip(signs, self.columns, self.places, strict=True):
            wanted[places] += sign * in_target[applying]
        shares = precision * process.matrix.matvec(cho_solve(self.factor, wanted))

        # Now also balance the propensity, which the arms share, and its inverse in each arm.
        compared = np.flatnonzero(signs).tolist()
        columns, totals = [chances[compared[-1]]], [signs.sum() * (mass @ chances[compared[-1]])]
        for a in compared:
            inverse = target[:, 0] / chances[a]
            inverse = inverse / np.sqrt(means(inverse**2, mass))
            columns.append(inverse * (self.arm == a))
            totals.append(signs[a] * (mass @ inverse))
        extra = self._within(side_by_side(*columns))
        left = weighted(process.residuals(self.factor, extra), precision)
        # The kernel cannot be trusted as far with groups, between which effects may differ, nor for
        # the treated, since it was tuned on untreated rows of which many may be nothing like them.
        sd = 1.0 if self.effects or not target[:, 1].all() else INVERSE_PROPENSITY_SD
        penalty = np.diag([1e-2, *[sd**-2] * len(compared)])
        shares += left @ np.linalg.solve(extra.T @ left + penalty, totals - shares @ extra)

        imbalance = (process.matrix.crossprod(shares) - wanted)[process.n_free :]
        weights = shares if self.weights is None else shares / self.weights
        return Contrast(weights, np.sqrt(self.prior.noise) * imbalance[:, None])

    def signal(
        self, contrast: Contrast, signs: Array, counted: Array, y: Array, expected: Sequence[Array]
    ) -> Array:
        """The doubly robust signal, given the outcome that is `expected` in each arm."""
        surprise = y - np.choose(self.arm, expected)
        return counted * (side_by_side(*expected) @ signs) + contrast.weights * surprise

    def outcome_signal(
        self, contrast: Contrast, signs: Array, counted: Array, y: Array, learn: "_WithProcess"
    ) -> Array:
        """The same for the outcome that the process was fitted to.

        The weights and the process's predictions each remove most of the same bias. Using both
        removes more, and using the weights alone is less noisy, so the two estimates are averaged.
        """
        signal = self.signal(contrast, signs, counted, y, learn.stacked)
        by_process = self.signal(contrast, signs, counted, np.zeros(len(y)), learn.as_stacked)
        return signal - counted * sums(by_process, self.weights) / sums(counted, self.weights) / 2


@dataclass(eq=False)
class _WithProcess:
    learn: Recorder
    predictions: Sequence[Array]  # in each arm, up to a constant
    assignment: Process
    stacked: Sequence[Array] = ()  # once called: each arm's outcome as the stack predicts it
    as_stacked: Sequence[Array] = ()  # and the process's predictions, as they entered the stack

    def __call__(self, *nuisances: Nuisance) -> list[Array]:
        k, first = len(self.predictions), len(self.learn.learned)
        offered = [
            replace(n, by_process=p) for n, p in zip(nuisances, self.predictions, strict=False)
        ]
        for nuisance in nuisances[k:]:
            if nuisance.kind == "propensity":
                chance = self.assignment.held_out(self.learn.fitter.split, nuisance.target[:, None])
                nuisance = replace(nuisance, by_process=chance[:, 0])
            offered.append(nuisance)
        learned = self.learn(*offered)
        self.stacked = learned[:k]
        self.as_stacked = [each.process_part for each in self.learn.learned[first : first + k]]
        return learned


class BalancedAverage:
    """The ATE or the ATT of each arm against the base level."""

    def __init__(
        self,
        data: Observed,
        controls: Features,
        effects: Sequence[Groups],
        on_treated: bool = False,
    ):
        self.outcome, self.on_treated = ArmProcess(data.y, data.d, controls, effects), on_treated

    def __call__(self, data: Observed, recorder: Recorder) -> list[BalancedScore]:
        learn = self.outcome.learner(recorder)
        found, ones, scores = arms(data, learn), np.ones(len(data.y)), []
        for a, arm in enumerate(found[1:], 1):
            signs = np.zeros(len(found))
            signs[[0, a]] = -1, 1
            target = side_by_side(
                *((arm.propensity, arm.member) if self.on_treated else (ones, ones))
            )
            contrast = self.outcome.contrast(signs, target, [each.propensity for each in found])
            signal = self.outcome.outcome_signal(contrast, signs, target[:, 1], data.y, learn)
            if self.on_treated:
                scores.append(contrast.score(signal, arm.member, ones))
            else:
                scores.append(contrast.score(signal))
        return scores


class BalancedLate:
    """The instrument's effect on Y over its effect on D, with the same weights in both."""

    def __init__(self, data: Observed, controls: Features, effects: Sequence[Groups]):
        self.outcome = ArmProcess(data.y, data.z, controls, effects)

    def __call__(self, data: Observed, recorder: Recorder) -> BalancedScore:
        learn, ones, signs = self.outcome.learner(recorder), np.ones(len(data.y)), np.array([-1, 1])
        _, _, d0, d1, chance = learn(*late_nuisances(data))
        contrast = self.outcome.contrast(signs, side_by_side(ones, ones), [1 - chance, chance])
        on_outcome = self.outcome.outcome_signal(contrast, signs, ones, data.y, learn)
        on_treatment = self.outcome.signal(contrast, signs, ones, data.d[:, 0], [d0, d1])
        return contrast.score(on_outcome, on_treatment, ones)
