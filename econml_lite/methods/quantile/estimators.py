"""Estimates at one quantile: plain, penalised or debiased."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri, stdtrit

from ...learning.plugin_lasso import PluginLasso, PluginPenalty
from ...numerics.least_squares import LeastSquares
from ...numerics.matrix import Matrix
from ...numerics.quantile import QuantileProblem
from ...numerics.quantile_lp import QuantileFit
from ...numerics.rows import Array, Groups
from .density import (
    constant_density,
    density_weights,
    hall_sheather,
    hendricks_koenker,
    powell,
    window_density,
)
from .directions import RARE, informative_rows, pooled_directions, sandwich_directions
from .model import QuantileModel
from .penalty import L1Quantile

DENSITIES = {
    "nid": ("Hendricks-Koenker", hendricks_koenker),
    "kernel": ("Powell kernel", powell),
    "iid": ("classical (iid)", constant_density),
}
POOLED = "pooled density"
ROWS_PER_PARAMETER = 15  # in the bandwidth; with fewer, Hendricks-Koenker errors run short
ROWS_PER_COEFFICIENT = 8  # in the bandwidth, among the rows that a coefficient rests on
# With fewer of those rows beyond the quantile, an error is withheld. A rare category needs more,
# since the other rows do not show its density.
ROWS_BEYOND = 1.5
ROWS_BEYOND_IF_RARE = 5
HEAPED = 0.1  # a share of rows that, lying on the fit, marks the outcome as discrete there


@dataclass(frozen=True, eq=False)
class QuantileEstimate:
    """The error in the reported coefficients is about `fit.scores @ directions`."""

    tau: float
    fit: QuantileFit
    columns: Array  # those in the model
    effects: Sequence[Groups]
    reported: dict[int, str]
    problem: QuantileProblem | None = None  # that the fit solves, unless it is only for prediction
    to_reported: Array | None = None  # from that problem's coefficients
    directions: Array | None = None  # with a column of NaN for each error that is withheld
    errors: str = "none"
    penalty: float = 0.0  # its value at the solution

    @property
    def n_parameters(self) -> int:
        return self.n_columns + (self.effects[0].count if self.effects else 0)

    @property
    def n_columns(self) -> int:
        """The parameters beside those of the largest effect."""
        if self.problem is not None:
            return len(self.columns) + self.problem.n_dummies
        return len(self.columns) + sum(each.count - 1 for each in self.effects[1:])

    @property
    def has_error(self) -> Array:
        if self.directions is None:
            return np.zeros(len(self.reported), dtype=bool)
        return ~np.isnan(self.directions[0])

    def known_directions(self) -> Array:
        """With zeros for the coefficients that have no error."""
        if self.directions is None:
            return np.zeros((len(self.fit.scores), len(self.reported)))
        return self.directions if self.has_error.all() else np.nan_to_num(self.directions)

    @property
    def heap(self) -> float:
        """The share of rows on the fit, beyond those that any fit passes through; 0 if small.

        A discrete outcome's quantile jumps between values, so its estimate is far from normal.
        """
        on_fit, expected = self.fit.residuals == 0, self.n_columns
        if self.effects:
            expected += len(np.unique(self.effects[0].codes[on_fit]))
        share = (np.count_nonzero(on_fit) - expected) / len(on_fit)
        return share if share > min(HEAPED, self.tau, 1 - self.tau) else 0.0


def plain(
    model: QuantileModel, problem: QuantileProblem, density: str, tau: float
) -> QuantileEstimate:
    """Koenker and Bassett's estimator, whose directions are w x (X'WFX)^-1.

    `density` is one of `DENSITIES`, `POOLED`, or a rule that chooses: "robust" or "CR1".
    """
    fit, reported = problem.solve(tau), model.reported(problem.kept)
    to_reported = model.to_reported(problem, np.arange(model.x.n_columns), reported)
    estimate = QuantileEstimate(
        tau, fit, problem.kept, problem.effects, reported, problem, to_reported
    )

    def using(name: str) -> QuantileEstimate:
        label, estimator = DENSITIES[name]
        f = estimator(problem, fit, tau)
        directions = sandwich_directions(problem.within, problem.w, f, to_reported)
        return replace(estimate, directions=directions, errors=label)

    if density in DENSITIES:
        return using(density)
    if estimate.heap:
        return estimate
    # With few rows to a parameter, the fits at tau - h and tau + h nearly touch by chance. That
    # inflates some densities, and can cut a 95% interval's coverage to 55%.
    n, p = len(problem.y), problem.rank
    rows_per_parameter = 2 * hall_sheather(n, tau) * n / p
    if density == "CR1":
        if p <= 10 or rows_per_parameter >= 10:
            return using("nid")
        return _unless_far_shorter(using("nid"), using("kernel"))
    crowded = p > 2 and rows_per_parameter < ROWS_PER_PARAMETER
    if density == "robust" and not crowded and not problem.groups and problem.spans_constant:
        return _with_pooled_errors(using("nid"))
    return _with_pooled_errors(estimate)


def _unless_far_shorter(usual: QuantileEstimate, other: QuantileEstimate) -> QuantileEstimate:
    both = usual.has_error & other.has_error
    first, second = (np.linalg.norm(e.known_directions()[:, both], axis=0) for e in (usual, other))
    return usual if both.any() and np.median(first / second) > 0.8 else other


def penalised(model: QuantileModel, l1: L1Quantile, tau: float) -> QuantileEstimate:
    """Treatments before a '|' have no penalty."""
    free = model.treatments if model.has_bar else ()
    fit, penalty = l1.fit(model.design.y, tau, free)
    columns = np.union1d([0, *l1.always, *free], np.flatnonzero(fit.coef))
    model.require_treatments(columns[model.problem(columns).kept])
    paid = penalty[columns] @ np.abs(fit.coef[columns])
    return QuantileEstimate(tau, fit, columns, l1.effects, model.reported(), penalty=paid)


def post_penalised(model: QuantileModel, l1: L1Quantile, tau: float) -> QuantileEstimate:
    """Refit the selected columns without the penalty, which undoes the shrinkage."""
    columns = penalised(model, l1, tau).columns
    fit, problem = _refit(l1, model.design.y, tau, l1.weights, columns)
    return QuantileEstimate(tau, fit, columns[problem.kept], l1.effects, model.reported())


def outcome_model(
    l1: L1Quantile, y: Array, tau: float, keep: Sequence[int] = ()
) -> tuple[QuantileFit, Array, Array]:
    """Step 1 of the debiased estimator: the post-l1 fit, its columns, and relative densities.

    The columns to `keep` are penalised too, or they would hide the controls that they resemble.
    """
    columns = np.union1d([0, *l1.always, *keep], np.flatnonzero(l1.fit(y, tau)[0].coef))
    fit, problem = _refit(l1, y, tau, l1.weights, columns)
    return fit, columns[problem.kept], density_weights(problem, fit, tau)


def treatment_models(l1: L1Quantile, weights: Array, targets: Sequence[int]) -> Array:
    """Step 2: the weighted post-Lasso of each target column on the other columns."""
    x = l1.adjusted(weights)
    values = x.select(np.asarray(targets)).to_array()
    lasso = PluginLasso(x, values, PluginPenalty(), weights, l1.clusters)
    others = np.arange(x.n_columns) != np.asarray(targets)[:, None]
    return lasso.fit_each(range(len(targets)), others)


def debiased(
    model: QuantileModel, l1: L1Quantile, efficient: bool, density: str, tau: float
) -> QuantileEstimate:
    """Solve E[(tau - 1[y <= d a + x b]) w v] = 0, where v is what x leaves of d under weights w f.

    The score is orthogonal: small mistakes in b or in v do not move it. It is also a first-order
    condition of the w-weighted quantile regression on every control that step 1 or 2 selected, so
    that regression solves it exactly (Belloni, Chernozhukov and Kato 2019). Treatments come last.

    The `efficient` score has w = f. If the effect differs between rows, it also averages them
    differently from the regression on all the controls, which w = 1 does not.
    """
    y, treatments, reported = model.design.y, model.treatments, model.reported()
    _, for_outcome, f = outcome_model(l1, y, tau, treatments)
    w = l1.weights * f if efficient else l1.weights
    for_treatments = np.flatnonzero(treatment_models(l1, w * f, treatments).any(axis=1))
    columns = np.unique(np.r_[0, for_outcome, for_treatments, treatments])
    fit, problem = _refit(l1, y, tau, w, columns)
    kept, to_reported = columns[problem.kept], model.to_reported(problem, columns, reported)
    model.require_treatments(kept)
    estimate = QuantileEstimate(tau, fit, kept, l1.effects, reported, problem, to_reported)
    if estimate.heap:
        return estimate
    if problem.groups or density == POOLED:
        return _with_pooled_errors(estimate)
    controls, d = (l1.x.select(part) for part in np.split(columns, [-len(treatments)]))
    v = LeastSquares(controls, d.to_array(), w * f).residuals
    size = np.linalg.norm(v, axis=0)
    # f is only a rough guide, so the score's slope is measured afresh.
    slope = window_density(fit.residuals, w, tau)
    directions = sandwich_directions(lambda _: Matrix(v / size), w, slope, np.diag(1 / size))
    estimate = replace(estimate, directions=directions, errors="robust")
    return estimate if density == "CR1" else _with_pooled_errors(estimate)


def _with_pooled_errors(estimate: QuantileEstimate) -> QuantileEstimate:
    """Pool the density for the coefficients that have no error yet, or too few rows for theirs."""
    problem, to_reported = estimate.problem, estimate.to_reported
    assert problem is not None
    assert to_reported is not None
    tau, n = estimate.tau, len(problem.y)
    rows = informative_rows(problem, to_reported)
    stands = estimate.has_error & (2 * hall_sheather(n, tau) * rows >= ROWS_PER_COEFFICIENT)
    if stands.all():
        return estimate
    directions, errors = pooled_directions(problem, estimate.fit, tau, to_reported), POOLED
    rare, beyond = rows < RARE * n, rows * min(tau, 1 - tau)
    # A density from so few rows is noisy, which calls for a t interval and not a normal one.
    directions[:, rare] *= stdtrit(np.maximum(beyond[rare], 1), 0.975) / ndtri(0.975)
    directions[:, beyond < np.where(rare, ROWS_BEYOND_IF_RARE, ROWS_BEYOND)] = np.nan
    if estimate.directions is not None and stands.any():
        directions[:, stands] = estimate.directions[:, stands]
        errors = f"{estimate.errors}; {POOLED} for rare columns"
    return replace(estimate, directions=directions, errors=errors)


def _refit(
    l1: L1Quantile, y: Array, tau: float, weights: Array, columns: Array
) -> tuple[QuantileFit, QuantileProblem]:
    """The unpenalised fit on these columns, with a zero for each of the others."""
    problem = QuantileProblem(l1.x.select(columns), y, weights, l1.effects)
    fit, coef = problem.solve(tau), np.zeros(l1.x.n_columns)
    coef[columns] = fit.coef
    return fit._replace(coef=coef), problem
