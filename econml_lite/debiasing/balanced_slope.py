"""The balanced score of the partially linear model. `balanced.py` gives the idea."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..learning.features import Features
from ..learning.process import Process, Question, TunedKernels
from ..learning.standardiser import Standardiser
from ..numerics.rows import Array, Groups, crossprod, means, side_by_side, sums, weighted
from .balanced import BalancedScore, regression_slopes
from .estimand import Observed
from .repeats import Recorder
from .scores import slope_nuisances

# A kernel that predicts best smooths too much for inference, where bias costs more than noise. So
# the weights guard against functions with this many times the variance.
SLOPE_CAUTION = 1.5
TREATMENT_KERNEL_SHARE = 0.2  # they also guard against functions like the treatment's
FEW_TREATMENTS = 4


class BalancedSlope:
    """The partially linear score, with what the kernel leaves of D - m, or Z - r, as instrument."""

    def __init__(self, data: Observed, controls: Features, effects: Sequence[Groups]):
        self.data = data
        # Treatments share one kernel, and so do instruments.
        questions = [Question(data.y, data.d), Question(_typical(data.d))]
        if data.z_names:
            questions.append(Question(data.z[:, 0]))
        self.kernels = TunedKernels.of(controls, questions, effects=controls.effects)
        stored = [shared for (shared,) in self.kernels.features(controls)]
        self.processes = [Process.of(controls, each) for each in stored]
        self.n_outcome_features = stored[0].shape[1]
        stored[1] *= np.sqrt(TREATMENT_KERNEL_SHARE)
        self.balance = Process.of(controls, *stored[:2])
        self.factor = self.balance.factor(self.balance.gram, SLOPE_CAUTION)
        self.within = controls.within

    @cached_property
    def pilot(self) -> Array:
        """The process's own slopes. Y - D t has next to no effect for a learner to absorb."""
        data, process = self.data, self.processes[0]
        d = data.d - means(data.d, data.weights)
        own = slice(process.matrix.n_columns)  # its columns are the first that are balanced
        left = process.residuals(process.factor(self.balance.gram[own, own]), d)
        y = data.y - means(data.y, data.weights)
        size = np.sqrt(sums(d**2, data.weights))
        slopes = crossprod(left / size, d / size, data.weights)
        return np.linalg.lstsq(slopes, crossprod(left / size, y, data.weights))[0] / size

    def __call__(self, data: Observed, learn: Recorder) -> BalancedScore:
        outcome, *others = slope_nuisances(data)
        rest = data.y - data.d @ self.pilot
        blocks = [side_by_side(rest), data.d, data.z][: len(self.processes)]
        split = learn.fitter.split
        by_process = side_by_side(
            *(p.held_out(split, b) for p, b in zip(self.processes, blocks, strict=True))
        )
        nuisances = [replace(outcome, target=rest), *others]
        stacked = side_by_side(
            *learn(
                *(replace(n, by_process=p) for n, p in zip(nuisances, by_process.T, strict=True))
            )
        )
        k = 1 + len(data.d_names)
        held = side_by_side(*(each.process_part for each in learn.learned[:k]))
        expected_outcome = stacked[:, 0] + stacked[:, 1:k] @ self.pilot
        learn.learned[0] = learn.fitter.rescored(learn.learned[0], outcome, expected_outcome)

        left = self.within(side_by_side(*blocks) - stacked)
        assigned = left[:, k:] if data.z_names else left[:, 1:]
        instruments = self.balance.residuals(self.factor, assigned)
        # The instruments already cancel the process's part of the predictions. Taking it off too
        # would only add its noise, so as much of it as they can see is put back.
        kept = left[:, :k] + _projection(held, instruments, data.weights)
        y, d = kept[:, 0], kept[:, 1:]
        moved = _projection(d, instruments, data.weights)
        gap = regression_slopes(y, moved, data.weights)  # between the estimate and the pilot
        errors = y - d @ gap
        if not data.z_names:  # the same estimate and errors, written as a regression
            imbalance = self._imbalance(moved, d @ gap)
            return BalancedScore(errors + moved @ (self.pilot + gap), moved, imbalance=imbalance)
        if len(data.z_names) > len(data.d_names):  # a first stage combines them, with an intercept
            instruments = side_by_side(instruments, np.ones_like(y))
        imbalance = self._imbalance(instruments, d @ gap)
        imbalance[:, len(data.z_names) :] = 0
        return BalancedScore(y + d @ self.pilot, d, instruments, imbalance=imbalance)

    def _imbalance(self, instruments: Array, pilot_error: Array) -> Array:
        """Y - D theta is Y less the pilot's effect, which has one kernel, and the pilot's error."""
        weights = self.data.weights
        imbalance = self.balance.matrix.crossprod(weighted(instruments, weights))
        outcome, treatment = np.split(imbalance[self.balance.n_free :], [self.n_outcome_features])
        treatment_noise = means(pilot_error**2, weights) / TREATMENT_KERNEL_SHARE
        return np.vstack(
            [np.sqrt(self.kernels.priors[0].noise) * outcome, np.sqrt(treatment_noise) * treatment]
        )


def _typical(treatments: Array) -> Array:
    """The first of a few treatments. Of many, their leading component, as any one may be noise."""
    if treatments.shape[1] <= FEW_TREATMENTS:
        return treatments[:, 0]
    z = Standardiser.of(treatments)(treatments)
    # Unlike an eigenvector, a power does not hang on rounding errors when components tie.
    loadings = np.linalg.matrix_power(z.T @ z / len(z), 16) @ np.linspace(2, 1, z.shape[1])
    return z @ (loadings / np.linalg.norm(loadings))


def _projection(values: Array, columns: Array, weights: Array | None) -> Array:
    return columns @ regression_slopes(values, columns, weights)
