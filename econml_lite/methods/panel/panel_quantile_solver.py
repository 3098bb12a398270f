"""Panel quantile regression with sparse slopes and a low-rank latent matrix.

Belloni, Chen, Madrid Padilla and Wang (2023) minimise

    sum check(y - x'b - latent) + sum_j slope_penalty_j |b_j| + latent_penalty * nuclear norm.

Here the latent matrix also holds unit and period effects, which are not penalised.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ...errors import DataError
from ...numerics.descent import Trial, descend
from ...numerics.low_rank import largest_singular_value, low_rank_part, shrink_by
from ...numerics.panel_stack import Stack, demean, remove_effects
from ...numerics.quantile import check_loss
from .factor_model import chance_improvement, most_factors, typical_depth

TOLERANCE = 0.005  # how far a typical parameter may stop from its best, in standard errors
WIDEST = 10  # units for each period, or periods for each unit
NOT_CONVERGED = "The panel quantile fit did not converge. Try fewer factors or a tau nearer 0.5."


class QuantilePanel(NamedTuple):
    y: np.ndarray  # units x periods
    x: Stack  # net of the effects, each has length one. Thin ones are never penalised
    observed: np.ndarray
    tau: float
    weights: np.ndarray | None = None  # of each cell's loss, with a mean of one

    @property
    def mass(self) -> np.ndarray:
        return self.observed if self.weights is None else self.weights

    def explained(self, slopes: np.ndarray) -> np.ndarray:
        """The regressors times the slopes, net of the effects and zero in empty cells."""
        dense, thin = self.x.dense, self.x.thin
        panel = (slopes[: len(dense)] @ dense.reshape(len(dense), -1)).reshape(self.y.shape)
        if thin is not None:
            panel += self._net((thin @ slopes[len(dense) :]).reshape(panel.shape))
        return panel

    def pull(self, score: np.ndarray) -> np.ndarray:
        """Each regressor's sum of products with the scores: the transpose of `explained`."""
        dense, thin = self.x.dense, self.x.thin
        totals = dense.reshape(len(dense), -1) @ score.ravel()
        return totals if thin is None else np.r_[totals, thin.T @ self._net(score).ravel()]

    def _net(self, panel: np.ndarray) -> np.ndarray:
        return remove_effects(panel, self.observed) * self.observed

    @property
    def stiffness(self) -> float:
        """The largest eigenvalue of the regressors' Gram matrix."""
        count = len(self.x)
        if self.x.thin is None:
            return largest_singular_value(self.x.dense.reshape(count, -1)) ** 2
        from scipy.sparse.linalg import LinearOperator, eigsh

        gram = LinearOperator((count, count), lambda b: self.pull(self.explained(b)), dtype=float)
        start = np.random.default_rng(0).normal(size=count)
        return float(eigsh(gram, 1, v0=start, tol=1e-6, return_eigenvectors=False)[0])

    @property
    def size(self) -> float:
        """Of a typical outcome, among those that are not zero."""
        sizes = np.abs(self.y[self.observed])
        sizes = sizes[sizes > 1e-9 * np.median(sizes)]
        return float(np.median(sizes)) if len(sizes) else 1.0


class QuantileFit(NamedTuple):
    slopes: np.ndarray
    latent: np.ndarray  # effects and low-rank part together
    rank: int
    residual: np.ndarray
    score: np.ndarray  # the derivative of the loss in each cell
    loss: float = np.nan  # of a refit, for choosing its rank
    converged: bool = True


def centred_on_quantiles(y: np.ndarray, tau: float) -> np.ndarray:
    """Remove rough unit and period effects, and put zero where `y` is NaN.

    Means would spread one wild value over its whole unit and period.
    """
    for axis in (0, 1, 0, 1):
        seen = (~np.isnan(y)).sum(axis=axis, keepdims=True)
        y = y - np.take_along_axis(np.sort(y, axis=axis), (tau * (seen - 1)).astype(int), axis)
    return np.nan_to_num(y)


def choose_penalties(panel: QuantilePanel, free: np.ndarray, seed: int) -> tuple[np.ndarray, float]:
    """Penalties set by how large the scores get by chance. The slopes that are `free` have none.

    At the truth a cell's score is tau - 1{U <= tau} with U uniform, whatever the distribution
    of the errors, so it can be simulated (Belloni and Chernozhukov 2011).
    """
    _, x, observed, tau, _ = panel
    rng = np.random.default_rng(seed)
    slopes, latent, taxed = [], [], x.dense[~free[: len(x.dense)]]
    for _ in range(10):
        scores = (tau - (rng.random((10, *observed.shape)) <= tau)) * panel.mass
        slopes.append(np.abs(np.tensordot(scores, taxed, ((1, 2), (1, 2)))).max(1, initial=0))
        latent.append(largest_singular_value(scores[0]))
    # Below the noise level on purpose: the refit can drop a false factor, but not find a lost one.
    latent_penalty = 0.7 * float(np.mean(latent))
    return 1.1 * np.quantile(slopes, 0.95) * ~free, latent_penalty


def penalised_fit(
    panel: QuantilePanel, slope_penalty: np.ndarray, latent_penalty: float, tolerance: float = 1e-3
) -> QuantileFit:
    """Solve the convex problem by linearised ADMM (Chambolle and Pock 2011).

    Each round soft-thresholds the slopes, soft-thresholds the singular values, and moves every
    cell's score, within [tau - 1, tau] times its weight, in the direction of its residual.
    """
    y, x, observed, tau, _ = panel
    stiffness = panel.stiffness
    slopes, latent, score = np.zeros(len(x)), np.zeros(y.shape), np.zeros(y.shape)
    residual, cap = y * observed, 1.0 if panel.weights is None else panel.weights
    lowest, highest = (tau - 1) * cap, tau * cap
    for iteration in range(50_000):
        if iteration % 20 == 0 and iteration <= 200:  # the best step is the size of the noise
            step = max(_spread(residual, panel), _spread(y, panel) / 30)
        last_latent, last_residual, last_score = latent, residual, score
        slopes = slopes + step / stiffness * panel.pull(score)
        slopes = np.sign(slopes) * np.maximum(np.abs(slopes) - step / stiffness * slope_penalty, 0)
        moved = latent + step * score
        centred = demean(moved)
        left, right, _ = low_rank_part(centred, shrink_by(step * latent_penalty))
        latent = moved - centred + left @ right.T
        residual = (y - latent - panel.explained(slopes)) * observed
        score = np.clip(score + (residual - last_residual / 2) / step, lowest, highest)
        moves = (latent - last_latent, residual - last_residual, step * (score - last_score))
        if max(map(np.linalg.norm, moves)) <= tolerance * step * np.sqrt(observed.sum()) / 4:
            return QuantileFit(slopes, latent, left.shape[1], residual, score)
    raise DataError(NOT_CONVERGED)


def _spread(residual: np.ndarray, panel: QuantilePanel) -> float:
    """The interquartile range, kept above zero when most residuals are tied or fitted exactly."""
    cells = residual[panel.observed]
    q10, q25, q75, q90 = np.quantile(cells, [0.1, 0.25, 0.75, 0.9])
    size = panel.size
    typical = np.minimum(np.abs(cells), 10 * size).mean()  # capped against wild values
    return float(max(q75 - q25, (q90 - q10) / 4, 0.01 * typical, 1e-4 * size))


def refit(
    panel: QuantilePanel, start: QuantileFit, kept: np.ndarray, rank: int, rough: bool = False
) -> QuantileFit:
    """Minimise the unpenalised loss over the kept slopes, the effects, loadings and factors.

    The kink in the check loss is rounded off: with it, a search in which loadings and factors
    multiply each other sticks at corners that are not minima.
    """
    y, x, observed, tau, _ = panel
    (units, periods), mass = y.shape, panel.mass
    fewer = panel._replace(x=Stack(x.dense[kept[: len(x.dense)]], x.thin))
    spread = _spread(start.residual, panel)
    # More units do not sharpen what a few periods say about each, so they stop narrowing it.
    bandwidth = spread * min(observed.sum(), WIDEST * typical_depth(observed) ** 2) ** -0.25
    # A quantile sees only which side an outlier is on. Pulled in, it cannot attract a factor.
    pulled_in = np.clip(start.residual, -2.5 * spread, 2.5 * spread)
    excess = start.residual - pulled_in
    y = y - start.residual + pulled_in
    centred = demean(start.latent)
    left, values, right = np.linalg.svd(centred, full_matrices=False)
    left, right, values = left[:, :rank], right[:rank].T, np.maximum(values[:rank], bandwidth)
    cuts = np.cumsum([len(fewer.x), units, periods, units * rank])

    def evaluate(point: np.ndarray) -> Trial:
        # Every block is scaled so that a step of length one moves the fit by about one.
        slopes, unit, period, loadings, factors = np.split(point, cuts)
        loadings = left * values + loadings.reshape(units, rank)
        factors = right + factors.reshape(periods, rank) / values
        effects = unit[:, None] / periods**0.5 + period / units**0.5
        latent = start.latent - centred + effects + loadings @ factors.T
        residual = y - latent - fewer.explained(slopes)
        tail = np.exp(-np.minimum(np.abs(residual) / bandwidth, 40))
        loss = check_loss(residual, tau) + bandwidth * np.log1p(tail)
        score = (tau - np.where(residual > 0, tail, 1.0) / (1 + tail)) * mass
        blocks = (
            fewer.pull(score),
            score.sum(axis=1) / periods**0.5,
            score.sum(axis=0) / units**0.5,
            score @ factors,
            score.T @ loadings / values,
        )
        gradient = -np.concatenate(blocks, axis=None)
        done = np.linalg.norm(gradient) <= close_enough
        details = (
            slopes,
            latent,
            rank,
            residual * observed + excess,
            score,
            np.vdot(loss, mass),
        )
        return Trial(bandwidth * np.vdot(loss, mass), bandwidth * gradient, done, details)

    point = np.append(start.slopes[kept], np.zeros((units + periods) * (rank + 1)))
    close_enough = TOLERANCE * np.sqrt(tau * (1 - tau) * max(len(point), 400))
    if rough:  # enough to compare ranks, except in a small panel, which may pause at a saddle
        close_enough *= np.clip(len(point) / 400, 1, 4)
    trial = descend(evaluate, point)[1]
    slopes = np.zeros(len(x))
    slopes[kept] = trial.details[0]
    return QuantileFit(*trial.details)._replace(slopes=slopes, converged=trial.done)


def _best_rank(panel: QuantilePanel, losses: list[float]) -> int:
    """The criterion of least squares, with a penalty that the surplus factors calibrate.

    A quantile is noisier than a mean, so a factor fitted to noise can gain more than it would in
    least squares: up to their ratio of variances, which is pi / 2 at the median of normal errors.
    """
    fits = 2 * np.log(losses)  # the check loss grows as the square root of a sum of squares
    chance = np.array([chance_improvement(panel.observed, r) for r in range(len(losses))])
    surplus = (-np.diff(fits) / np.diff(chance))[max(len(losses) // 2, 2) :]
    most = 2 * np.pi * panel.tau * (1 - panel.tau) * np.exp(ndtri(panel.tau) ** 2)
    typical = np.median(surplus) if len(surplus) else 0
    noisier = min(1.25 * typical, most) if typical > 1 else 1
    return int(np.argmin(fits + noisier * chance))


def post_selection_fit(
    panel: QuantilePanel, pilot: QuantileFit, slope_penalty: np.ndarray, rank: int | None
) -> QuantileFit:
    """Choose the rank, and undo the shrinkage of the penalised `pilot`."""
    kept = (pilot.slopes != 0) | (slope_penalty == 0)
    ranks = range(min(pilot.rank, most_factors(panel.observed)) + 1) if rank is None else [rank]
    fits = [refit(panel, pilot, kept, r, rough=True) for r in ranks]
    fit = fits[_best_rank(panel, [each.loss for each in fits]) if len(fits) > 1 else 0]
    # Shrinkage left signal in the pilot's residuals, which hid controls and widened the bandwidth.
    while True:
        missed = ~kept & (np.abs(panel.pull(fit.score)) > slope_penalty)
        kept = kept | missed
        fit, last = refit(panel, fit, kept, fit.rank), fit
        if not missed.any() and _spread(fit.residual, panel) > 0.7 * _spread(last.residual, panel):
            break
    if not fit.converged:
        raise DataError(NOT_CONVERGED)
    return fit


def select_and_refit(
    panel: QuantilePanel, free: np.ndarray, rank: int | None, seed: int
) -> QuantileFit:
    slope_penalty, latent_penalty = choose_penalties(panel, free, seed)
    pilot = penalised_fit(panel, slope_penalty, latent_penalty)
    return post_selection_fit(panel, pilot, slope_penalty, rank)


def half_panel_jackknife(panel: QuantilePanel, fit: QuantileFit) -> np.ndarray:
    """The slopes, less the bias from estimating each unit's quantile from few rows.

    That bias is twice as large on half the periods (Dhaene and Jochmans 2015), or on half the
    units if they are fewer. The halves alternate, so that a trend does not tell them apart.
    """
    y, x, observed, tau, _ = panel
    halves = []
    for first in (0, 1):
        every_other = slice(first, None, 2)
        cells = (slice(None), every_other) if y.shape[1] <= len(y) else (every_other, slice(None))
        weights = None if panel.weights is None else panel.weights[cells]
        half = QuantilePanel(y[cells], x.at(*cells), observed[cells], tau, weights)
        start = fit._replace(latent=fit.latent[cells], residual=fit.residual[cells])
        kept = (fit.slopes != 0) | (np.arange(len(x)) >= len(x.dense))
        halves.append(refit(half, start, kept, fit.rank).slopes)
    return 2 * fit.slopes - np.mean(halves, axis=0)
