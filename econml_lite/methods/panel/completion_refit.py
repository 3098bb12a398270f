"""Undo the shrinkage in a completed matrix, by least squares on its strongest factors.

Each period's factors are regressed on the loadings, and each unit's loadings on the factors, in
turn (Choi, Kwon and Liao 2024). Only the `known` cells take part.
"""

from typing import NamedTuple

import numpy as np

from ...numerics.low_rank import DenseBasis, LowRankFit, LowRankProblem, SparseBasis, keep_largest
from ...numerics.panel_stack import Stack, cell_weights
from ...numerics.rows import Array
from .adoption import treated_cells
from .completion_solver import FOLDS, linked
from .factor_model import most_factors

MOST_SWEEPS = 50
# Where the known cells say nothing of a loading, least squares sends it to infinity. A prior with
# this many times the loadings' own variance prevents that, and barely moves any other.
VAGUE = 25
DAMPING = 1e-2  # a control of which the factors leave a smaller share barely moves


class Refit(NamedTuple):
    slopes: Array
    fitted: Array  # in every cell, known or not


class Start(NamedTuple):
    """The penalised fit, from which a refit sets out."""

    slopes: Array
    loadings: Array  # units x factors, strongest first
    strengths: Array  # the factors' singular values

    @classmethod
    def of(cls, fit: LowRankFit) -> "Start":
        left, values, _ = np.linalg.svd(fit.low_rank, full_matrices=False)
        return cls(fit.slopes, (left * np.sqrt(values))[:, : fit.rank], values[: fit.rank])

    def take(self, units: Array) -> "Start":
        return self._replace(loadings=self.loadings[units])


def refit(
    y: Array,
    x: Stack,
    known: Array,
    start: Start,
    rank: int,
    weights: Array | None = None,
    tolerance: float = 1e-3,
) -> Refit:
    """Sweep until the fit changes by less than `tolerance` times the noise."""
    problem = LowRankProblem(y, x, known, weights)
    two_way = problem.solve(keep_largest(0))
    if rank == 0:
        return Refit(two_way.slopes, two_way.fitted)
    mask, (units, periods) = 1.0 * known, y.shape
    mass = cell_weights(mask, weights)
    slopes, loadings = start.slopes, start.loadings[:, :rank]
    # Without the two-way fit's effects, a unit's own effect can start at zero.
    y, basis = y - problem.effects, problem.basis
    fitted, unit_effects = two_way.fitted - problem.effects, np.zeros((units, 1))
    for _ in range(MOST_SWEEPS):
        noise = np.mean((y - fitted)[known] ** 2)
        ridge = noise / (VAGUE * start.strengths[:rank])
        net = y - basis.explained(slopes)
        by_period = _Regressions(loadings, mass.T, ridge * periods)
        period_effects, factors = by_period.coef((net - unit_effects).T)
        by_unit = _Regressions(factors, mask, ridge * units)
        unit_effects, loadings = by_unit.coef(net - period_effects.T)
        latent = unit_effects + period_effects.T + loadings @ factors.T
        last, fitted = fitted, y - net + latent
        if np.mean((fitted - last) ** 2) <= tolerance**2 * noise:
            break
        if len(x):  # only the part of a control that the factors cannot mimic moves its slope
            step = _slopes_step(basis, by_period, by_unit, mass, y - fitted)
            slopes = slopes + basis.slopes(step)
    return Refit(slopes, fitted + problem.effects)


def _slopes_step(
    basis: DenseBasis | SparseBasis,
    by_period: "_Regressions",
    by_unit: "_Regressions",
    mass: Array,
    residual: Array,
) -> Array:
    """The coordinates of the residual's regression on what the factors leave of the controls."""
    known = mass > 0
    if isinstance(basis, DenseBasis):
        own = by_unit.residuals(by_period.residuals(basis.x.mT).mT)[:, known].T @ basis.to_slopes
        pull = own.T * mass[known]
        return np.linalg.solve(pull @ own + DAMPING**2 * np.eye(basis.size), pull @ residual[known])
    from scipy.sparse.linalg import LinearOperator, lsqr

    root = np.sqrt(mass)
    inverse_root = 1 / np.where(known, root, np.inf)

    def forwards(flat: Array) -> Array:
        panel = flat.reshape(mass.shape) * inverse_root
        return (root * by_unit.residuals(by_period.residuals(panel.T).T)).ravel()

    def backwards(flat: Array) -> Array:
        panel = by_period.transposed(by_unit.transposed(flat.reshape(mass.shape) * root).T).T
        return basis.project((panel * inverse_root).ravel())

    left = LinearOperator((mass.size, mass.size), forwards, backwards, dtype=float)
    return lsqr(left, (root * residual).ravel(), DAMPING, atol=1e-4, btol=1e-4)[0]


class _Regressions:
    """One regression for each row of a panel, on a constant and the same regressors."""

    def __init__(self, regressors: Array, mask: Array, ridge: Array):
        self.terms, self.mask = np.c_[np.ones(len(regressors)), regressors], mask
        size = self.terms.shape[1]
        products = (self.terms[:, :, None] * self.terms[:, None]).reshape(len(regressors), -1)
        floor = 1e-12 * (self.terms**2).sum(axis=0) + 1e-300  # for a row with no known cell
        self.grams = (mask @ products).reshape(-1, size, size) + np.diag(np.r_[0, ridge] + floor)

    def _solve(self, panels: Array) -> Array:
        return np.linalg.solve(self.grams, (panels * self.mask @ self.terms)[..., None])[..., 0]

    def coef(self, panel: Array) -> tuple[Array, Array]:
        """The constants, as a column, and the slopes."""
        coef = self._solve(panel)
        return coef[:, :1], coef[:, 1:]

    def residuals(self, panels: Array) -> Array:
        return panels - self._solve(panels) @ self.terms.T

    def transposed(self, panel: Array) -> Array:
        """The transpose of the linear map that `residuals` is."""
        coef = np.linalg.solve(self.grams, (panel @ self.terms)[..., None])[..., 0]
        return panel - self.mask * (coef @ self.terms.T)


def choose_rank(
    y: Array,
    x: Stack,
    known: Array,
    adoption: Array,
    start: Start,
    seed: int,
    weights: Array | None = None,
) -> int:
    """The number of factors that best forecasts untreated units from the real adoption dates on.

    The penalised fit keeps many more. They fill in scattered cells well enough, but unshrunk they
    extrapolate wildly over a whole stretch.
    """
    rng, (units, periods) = np.random.default_rng(seed), y.shape
    dates = rng.choice(adoption[adoption < periods], units)
    fold = np.empty(units, dtype=int)
    order = np.argsort(adoption + rng.random(units))  # shuffled within each cohort
    fold[order] = np.arange(units) % FOLDS
    hidden = [
        known & treated_cells(np.where(fold == k, dates, periods), periods) for k in range(FOLDS)
    ]
    splits = [(known & ~cells, cells & linked(known & ~cells)) for cells in hidden]
    root = 1.0 if weights is None else np.sqrt(weights)[:, None]
    errors: list[float] = []
    for rank in range(min(len(start.strengths), most_factors(known)) + 1):
        misses = [
            (root * (y - refit(y, x, train, start, rank, weights, 0.01).fitted))[test]
            for train, test in splits
        ]
        errors.append(sum(miss @ miss for miss in misses))
        if rank >= np.argmin(errors) + 2:
            break
    return int(np.argmin(errors))
