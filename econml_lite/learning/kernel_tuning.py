"""Setting a kernel by the marginal likelihood, with a weak prior on each setting.

Every setting is the logarithm of a variance. Each variable has one relevance, which all shapes and
all targets share: a control that predicts the treatment is thus taken seriously for the outcome
too, as in double selection. The search is Fisher scoring with the average information (Gilmour,
Thompson and Cullis 1995), which needs far fewer steps than a quasi-Newton method.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from ..numerics.rows import Array, Groups, side_by_side
from .kernel import CURVE, SHAPES, STEP, Kernel, Shapes, matern
from .steps import Step, find_steps

FLAT = 100.0  # the prior variance of a coefficient that is not to be shrunk
LEAST_NOISE = 1e-6
MOST_TRIALS, TRIALS_BEFORE_PRUNING = 8, 4
SETTLED = 0.5  # a smaller gain in the log likelihood ends the search
STRETCH_SD, SIZE_SD = 0.5, 3.0
AMPLE_ROWS_PER_VARIABLE = 8  # with fewer, the priors tighten, or the tuning would fit the noise
FEW_CLUSTERS = 100
TAIL = 3  # a relevance has a t prior on this many degrees of freedom, so a few may dwarf the rest


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows to tune on, in the order of their arms."""

    x: Array
    noisiness: Array  # above one for a row of negligible weight
    effects: Sequence[Array] = ()  # codes of groups that have free intercepts
    clusters: Sequence[Array] = ()


@dataclass(frozen=True, eq=False)
class Target:
    values: Array
    free: Array  # columns whose coefficients are not shrunk, with an intercept among them
    arms: Sequence[slice] = ()  # each has a function of its own, beside the shared one

    def residual(self) -> Array:
        return self.values - self.free @ np.linalg.lstsq(self.free, self.values)[0]


@dataclass(frozen=True, eq=False)
class Prior:
    """One target's kernels in units of its noise: the shared one, and then each arm's own."""

    kernels: Sequence[Kernel]
    noise: float  # a variance, in the target's units
    arm_noise: Array  # relative to that


def tune(sample: Sample, shapes: Shapes, targets: Sequence[Target]) -> tuple[Shapes, list[Prior]]:
    """The shapes with their steps, and each target's prior."""
    z, steps = shapes.units(sample.x), list[Step]()
    searched = z * ~_traits_of_few_clusters(z, sample.clusters)
    for target in targets:
        lines = _likely_lines(z, target.residual())
        found = (1.0 * step(z) for step in steps)
        steps += find_steps(
            searched, target.values, _independent(side_by_side(target.free, lines, *found))
        )
    likelihood = _Likelihood(sample, shapes.with_steps(steps), targets)
    settings, trials = likelihood.prior_mean, MOST_TRIALS
    if steps:
        # A tree also cuts a smooth curve into steps. Only those that the kernel needs are kept.
        settings, fit = _maximise(likelihood, settings, TRIALS_BEFORE_PRUNING)
        kept = fit.slopes().step_statistics > [step.price(z) for step in steps]
        settings = np.delete(settings, likelihood.relevance[z.shape[1] :][~kept])
        steps = [step for step, keep in zip(steps, kept, strict=True) if keep]
        likelihood = _Likelihood(sample, shapes.with_steps(steps), targets)
        trials -= TRIALS_BEFORE_PRUNING - 1
    settings, _ = _maximise(likelihood, settings, trials)
    return shapes.with_steps(steps), likelihood.priors(settings)


def _traits_of_few_clusters(z: Array, clusters: Sequence[Array]) -> Array:
    """Steps in these variables would single out clusters, and learn their errors by heart."""
    found = np.zeros(z.shape[1], dtype=bool)
    for groups in map(Groups.of, clusters):
        if groups.count <= FEW_CLUSTERS:
            found |= [groups.hold_constant(column) for column in z.T]
    return found


def _likely_lines(z: Array, left: Array) -> Array:
    """Every variable or, if there are too many to regress on, the most correlated."""
    if 4 * z.shape[1] < len(z):
        return z
    return z[:, np.argsort(-np.abs(left @ z).round(6), kind="stable")[: len(z) // 10]]


def _independent(columns: Array) -> Array:
    vectors, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, sizes > 1e-7 * sizes[0]]


class _Slopes(NamedTuple):
    gradient: Array
    information_root: Array  # J, such that J'J approximates the likelihood's curvature
    step_statistics: Array  # each step's largest squared t statistic


class _Fit(NamedTuple):
    loss: float  # minus the log posterior
    slopes: Callable[[], _Slopes]  # they take most of the time, and the last trial needs none


class _Places(NamedTuple):
    """Where one target's settings are in the vector of all."""

    sizes: list[Array]  # for each kernel: the variance of each shape, and last of the surface
    noise: int
    arm_noise: Array
    clusters: Array


class _Likelihood:
    def __init__(self, sample: Sample, shapes: Shapes, targets: Sequence[Target]):
        self.sample, self.points = sample, shapes(sample.x)
        self.shape, self.variable = shapes.layout
        self.prior_mean, self.prior_sd = np.empty(0), np.empty(0)
        p = shapes.n_variables
        self.room = min(len(sample.x) / (AMPLE_ROWS_PER_VARIABLE * p), 1)
        self.relevance = self._add(np.zeros(p + len(shapes.steps)), self._by_room(1.0, 1.5))
        self.stretch = self._add(np.zeros(p), STRETCH_SD)
        (self.scale,) = self._add(np.log([0.3 / p]), 1.5)
        self.places = [self._add_target(len(target.arms), p) for target in targets]
        self.spreads = [float(target.residual().std()) or 1.0 for target in targets]
        self.targets = [
            replace(target, values=target.residual() / spread)
            for target, spread in zip(targets, self.spreads, strict=True)
        ]
        same_group = sum(FLAT * (codes[:, None] == codes) for codes in sample.effects)
        bases = [_independent(target.free) for target in targets]
        self.flat = [FLAT * len(basis) * basis @ basis.T + same_group for basis in bases]
        self.same_cluster = [1.0 * (codes[:, None] == codes) for codes in sample.clusters]

    def _by_room(self, crowded: float, ample: float) -> float:
        return crowded + self.room * (ample - crowded)

    def _add(self, means: Array, sd: Array | float) -> Array:
        start = len(self.prior_mean)
        self.prior_mean = np.r_[self.prior_mean, means]
        self.prior_sd = np.r_[self.prior_sd, np.full(len(means), sd)]
        return np.arange(start, len(self.prior_mean))

    def _add_target(self, n_arms: int, p: int) -> _Places:
        shared = np.log([0.3 / p, 0.03 / p, 0.01 / p, 0.05, 0.2])
        sds = np.full(len(shared), SIZE_SD)
        # Among many variables some curve fits the noise, and the likelihood cannot tell them apart.
        shared[[CURVE, -1]] -= self._by_room(2.0, 0.0)
        sds[[CURVE, -1]] = self._by_room(1.0, SIZE_SD)
        sizes = [self._add(shared, sds), *(self._add(shared - 2, sds) for _ in range(n_arms))]
        (noise,) = self._add(np.log([0.3]), self._by_room(0.2, 4.0))
        arm_noise = self._add(np.zeros(n_arms), 0.35)
        clusters = self._add(np.log([0.1] * len(self.sample.clusters)), SIZE_SD)
        return _Places(sizes, noise, arm_noise, clusters)

    def _stretch(self, settings: Array) -> Array:
        relevance = settings[self.relevance[: len(self.stretch)]]
        return np.exp((relevance + settings[self.stretch] + settings[self.scale]) / 2)

    def _kernel(self, settings: Array, sizes: Array) -> Kernel:
        variances = np.exp(settings[sizes[self.shape]] + settings[self.relevance[self.variable]])
        return Kernel(variances, float(np.exp(settings[sizes[-1]])), self._stretch(settings))

    def priors(self, settings: Array) -> list[Prior]:
        found = []
        for places, spread in zip(self.places, self.spreads, strict=True):
            own = np.exp(settings[places.noise]) + LEAST_NOISE
            noise = own + np.exp(settings[places.clusters]).sum()
            kernels = [self._kernel(settings, sizes).over(noise) for sizes in places.sizes]
            found.append(Prior(kernels, noise * spread**2, np.exp(settings[places.arm_noise])))
        return found

    def prior_curvature(self, settings: Array) -> Array:
        """The prior's gradient is this times the distance from its mean."""
        curvature, relevance = self.prior_sd**-2, settings[self.relevance]
        curvature[self.relevance] = (TAIL + 1) / (
            TAIL * self.prior_sd[self.relevance] ** 2 + relevance**2
        )
        return curvature

    def __call__(self, settings: Array) -> _Fit | None:
        """None where the covariance is too near singular to factor."""
        position = self.points.position * self._stretch(settings)
        slope = np.empty((len(position),) * 2)
        surface = _Surface(position, matern(position, position, slope), slope)
        fits = []
        for at in range(len(self.targets)):
            if (fit := self._of_target(at, settings, surface)) is None:
                return None
            fits.append(fit)
        away = settings - self.prior_mean
        penalty = (away / self.prior_sd) ** 2
        penalty[self.relevance] = (TAIL + 1) * np.log1p(penalty[self.relevance] / TAIL)

        @cache
        def slopes() -> _Slopes:
            gradients, roots, statistics = zip(*(fit.slopes() for fit in fits), strict=True)
            gradient = away * self.prior_curvature(settings) + sum(gradients)
            return _Slopes(gradient, np.vstack(roots), np.max(statistics, axis=0))

        return _Fit(penalty.sum() / 2 + sum(fit.loss for fit in fits), slopes)

    def _of_target(self, at: int, settings: Array, surface: "_Surface") -> _Fit | None:
        target, places, n = self.targets[at], self.places[at], len(self.sample.x)
        parts = []
        covariance = self.flat[at].copy()
        for rows, sizes in zip([slice(None), *target.arms], places.sizes, strict=True):
            kernel = self._kernel(settings, sizes)
            columns = self.points.columns[rows] * np.sqrt(kernel.column_variances)
            covariance[rows, rows] += columns @ columns.T
            covariance[rows, rows] += kernel.surface_variance * surface.correlation[rows, rows]
            parts.append((rows, sizes, columns, kernel))
        noise = np.exp(settings[places.noise]) * self.sample.noisiness
        for rows, place in zip(target.arms, places.arm_noise, strict=True):
            noise[rows] *= np.exp(settings[place])
        covariance[np.diag_indices(n)] += noise + LEAST_NOISE
        for same, place in zip(self.same_cluster, places.clusters, strict=True):
            covariance += np.exp(settings[place]) * same

        root, failed = lapack.dpotrf(covariance.T, lower=1, overwrite_a=1)
        if failed:
            return None
        log_determinant = 2 * np.log(np.diag(root)).sum()
        a = lapack.dpotrs(root, target.values, lower=1)[0]
        slopes = partial(self._slopes, at, settings, surface, parts, noise, root, a)
        return _Fit((log_determinant + a @ target.values) / 2, slopes)

    def _slopes(
        self,
        at: int,
        settings: Array,
        surface: "_Surface",
        parts: Sequence[tuple[slice, Array, Array, Kernel]],
        noise: Array,
        root: Array,
        a: Array,
    ) -> _Slopes:
        """With covariance S and a = inv(S) y, a setting's gradient is tr((inv(S) - aa') dS) / 2.

        Its column of `moves` is dS a, from which the average information follows.
        """
        target, places, n = self.targets[at], self.places[at], len(self.sample.x)
        whiten = lapack.dtrtri(root, lower=1, overwrite_c=1)[0]
        lower = lapack.dlauum(whiten, lower=1)[0]
        precision = lower + lower.T
        precision[np.diag_indices(n)] /= 2
        statistics = self._step_statistics(precision, a, parts[0][3])
        pull = blas.dger(-1.0, a, a, a=precision.T, overwrite_a=1).T

        gradient, moves = np.zeros(len(settings)), np.zeros((len(settings), n))

        def add(where: Array | int, rows: slice, traces: Array | float, moved: Array) -> None:
            gradient[where] += traces / 2
            moves[where, rows] += moved

        for rows, sizes, columns, kernel in parts:
            traces = np.einsum("ij,ij->j", pull[rows, rows] @ columns, columns)
            moved = (columns * (a[rows] @ columns)).T
            for shape in SHAPES:
                own = self.shape == shape
                add(sizes[shape], rows, traces[own].sum(), moved[own].sum(axis=0))
                if own.any():  # a shape has the same number of columns for each of its variables
                    variables = np.unique(self.variable[own])
                    add(
                        self.relevance[variables],
                        rows,
                        traces[own].reshape(-1, len(variables)).sum(axis=0),
                        moved[own].reshape(-1, len(variables), moved.shape[1]).sum(axis=0),
                    )
            size, correlation = kernel.surface_variance, surface.correlation[rows, rows]
            trace = np.einsum("ij,ij", pull[rows, rows], correlation)
            add(sizes[-1], rows, size * trace, size * (correlation @ a[rows]))
            traces, moved = (size * each for each in surface.by_stretch(rows, pull, a))
            add(self.relevance[: len(self.stretch)], rows, traces, moved)
            add(self.stretch, rows, traces, moved)
            add(self.scale, rows, traces.sum(), moved.sum(axis=0))
        for rows, place in zip(
            [slice(None), *target.arms], [places.noise, *places.arm_noise], strict=True
        ):
            add(place, rows, np.diag(pull)[rows] @ noise[rows], (noise * a)[rows])
        for same, place in zip(self.same_cluster, places.clusters, strict=True):
            size = np.exp(settings[place])
            add(place, slice(None), size * np.einsum("ij,ij", pull, same), size * (same @ a))
        whitened = blas.dtrmm(0.5**0.5, whiten, moves.T, lower=1, overwrite_b=1)
        return _Slopes(gradient, whitened, statistics)

    def _step_statistics(self, precision: Array, a: Array, shared: Kernel) -> Array:
        """Each step's squared t statistic, against a kernel that lacks that step alone."""
        steps = self.points.columns[:, self.shape == STEP]
        information = np.einsum("ij,ij->j", precision @ steps, steps)
        shrinkage = 1 - shared.column_variances[self.shape == STEP] * information
        return (a @ steps) ** 2 / np.maximum(information * shrinkage, 1e-12)


class _Surface(NamedTuple):
    position: Array
    correlation: Array
    slope: Array  # in the squared distance

    def by_stretch(self, rows: slice, pull: Array, a: Array) -> tuple[Array, Array]:
        """tr(pull dS) and dS a for each variable, whose dS is the slope times its squared gaps."""
        u, slope, a = self.position[rows], self.slope[rows, rows], a[rows, None]
        pulled = pull[rows, rows] * slope
        traces = 2 * (pulled.sum(axis=1) @ u**2 - np.einsum("ij,ij->j", pulled @ u, u))
        moved = u**2 * (slope @ a) - 2 * u * (slope @ (u * a)) + slope @ (u**2 * a)
        return traces, moved.T


def _maximise(likelihood: _Likelihood, settings: Array, trials: int) -> tuple[Array, _Fit]:
    best, damping = likelihood(settings), 0.5
    if best is None:
        raise np.linalg.LinAlgError("The kernel's covariance is singular at its first settings.")
    for _ in range(trials - 1):
        # Damping by the gradient holds a step to about one where the likelihood is nearly straight.
        gradient, information_root, _ = best.slopes()
        curvature = likelihood.prior_curvature(settings) + damping * np.abs(gradient)
        step = np.clip(_newton(curvature, information_root, gradient), -2.5, 2.5)
        trial = likelihood(settings - step)
        if trial is None or not trial.loss <= best.loss:
            damping = 4 * damping + 0.5
            continue
        gain, best, settings = best.loss - trial.loss, trial, settings - step
        damping /= 1.5
        if gain < SETTLED:
            break
    return settings, best


def _newton(diagonal: Array, root: Array, gradient: Array) -> Array:
    """Solve (diag + J'J) step = gradient, through whichever of J'J and JJ' is smaller."""
    scale = diagonal**-0.5
    root, gradient = root * scale, gradient * scale
    if root.shape[1] <= len(root):
        return scale * np.linalg.solve(np.eye(len(scale)) + root.T @ root, gradient)
    inner = np.linalg.solve(np.eye(len(root)) + root @ root.T, root @ gradient)
    return scale * (gradient - inner @ root)
