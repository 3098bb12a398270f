"""The first-stage F, and the Anderson-Rubin set, which stays valid however weak the instruments."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import linalg, special

from ..numerics.absorb import parameters
from ..numerics.rows import Array, sums_of_squares, weighted
from ..numerics.swept import declared
from ..report.numbers import cell
from .final_stage import Score, solve
from .influence import Influence
from .variances.base import Variance
from .variances.independent import Classical
from .wald import Test, chi_square_test, wald

WEAK_BELOW = 10
MANY_INSTRUMENTS = 30
WELL_CONDITIONED = 1e5  # in the 1-norm, for each row of the matrix


@dataclass(frozen=True)
class ConfidenceSet:
    """A union of closed intervals. Iterating gives its finite end points; `in` tests a value.

    Attributes
    ----------
    intervals
        Each piece's two ends, which may be infinite.
    bounds
        The finite ends.
    kind
        "interval", "two rays", "whole line", "empty" or "union".
    """

    intervals: tuple[tuple[float, float], ...]

    @property
    def bounds(self) -> tuple[float, ...]:
        return tuple(end for piece in self.intervals for end in piece if np.isfinite(end))

    @property
    def kind(self) -> str:
        shapes = {(0, 0): "empty", (1, 0): "whole line", (1, 2): "interval", (2, 2): "two rays"}
        return shapes.get((len(self.intervals), len(self.bounds)), "union")

    def __repr__(self) -> str:
        return f"{self.kind}: {cell(self.intervals)}"

    def __contains__(self, value: float) -> bool:
        return any(low <= value <= high for low, high in self.intervals)

    def __iter__(self) -> Iterator[float]:
        return iter(self.bounds)

    def __getitem__(self, position: int) -> float:
        return self.bounds[position]

    def __len__(self) -> int:
        return len(self.bounds)


@dataclass(frozen=True, eq=False)
class ReducedForm:
    """The outcome and one treatment, each regressed on the instruments, with their covariance."""

    outcome: Array
    treatment: Array
    covariance: Array
    df: float  # the second of the F distribution
    factor: float  # which turns Wald / k into that F
    gram: Array  # of the instruments
    hansen_j: Test | None  # if there are spare instruments

    @classmethod
    def of(cls, score: Score, weights: Array | None, variance: Variance) -> "ReducedForm":
        z = score.z_matrix
        k = z.n_columns
        both = [
            solve(replace(score, outcome=v, treatments=z, instruments=None), weights)
            for v in (score.outcome, score.d[:, 0])
        ]
        covariance, factor, df = variance.of_shared_regressors(*map(Influence.of, both))
        spare = hansen_j(score, weights, variance) if k > 1 else None
        return cls(both[0].coef, both[1].coef, covariance, df, factor, z.gram(weights), spare)

    @property
    def first_stage_f(self) -> float:
        k = len(self.treatment)
        return wald(self.treatment, self.covariance[k:, k:]) / k

    @property
    def effective_f(self) -> float:
        """The first stage's explained variation, over what chance alone would explain."""
        k = len(self.treatment)
        noise = np.trace(self.covariance[k:, k:] @ self.gram)
        return float(self.treatment @ self.gram @ self.treatment / noise) if noise else np.inf

    def statistic(self, effect: float) -> float:
        """The F of the instruments in explaining y - effect * d, which at the truth they cannot."""
        k = len(self.outcome)
        return wald(self.outcome - effect * self.treatment, self._covariance_at(effect)) / k

    def _covariance_at(self, effect: float) -> Array:
        """Of the instruments' coefficients for y - effect * d."""
        top, bottom = np.vsplit(self.covariance, 2)
        left, right = np.hsplit(top - effect * bottom, 2)
        return left - effect * right

    def critical_value(self, level: float = 0.95) -> float:
        k = len(self.outcome)
        if np.isinf(self.df):
            return special.chdtri(k, 1 - level) / k
        return special.fdtri(k, self.df, level) / self.factor

    def anderson_rubin(self, level: float = 0.95) -> ConfidenceSet:
        """Every effect that the test accepts."""
        k, variances = len(self.outcome), np.diag(self.covariance)
        guess = float(np.median(self.outcome / np.where(self.treatment, self.treatment, np.inf)))
        if (np.diag(self._covariance_at(guess)) <= 1e-14 * variances[:k]).all():
            return ConfidenceSet(((guess, guess),))  # the model fits exactly
        critical = self.critical_value(level)
        roots, unit = self._crossings(critical)
        margin = unit + np.abs(roots).max(initial=0)
        probes = np.r_[-2 * margin, roots, 2 * margin]
        pieces: list[tuple[float, float]] = []
        edges = pairwise([-np.inf, *map(float, roots), np.inf])
        for (low, high), probe in zip(edges, (probes[:-1] + probes[1:]) / 2, strict=True):
            if self.statistic(probe) <= critical:
                joins = pieces and pieces[-1][1] == low
                pieces.append((pieces.pop()[0] if joins else low, high))
        return ConfidenceSet(tuple(pieces))

    def _crossings(self, critical: float) -> tuple[Array, float]:
        """Where the statistic meets the critical value: the b with det(A - b B + b^2 C) = 0.

        With one instrument this is a quadratic; with more, a quadratic eigenvalue problem.
        """
        k = len(self.outcome)
        coef = np.r_[self.outcome, self.treatment]
        gap = k * critical * self.covariance - np.outer(coef, coef)
        of_outcome, of_treatment = np.split(np.sqrt(np.diag(self.covariance) + coef**2), 2)
        moves = of_treatment > 0  # beside one that explains the treatment exactly, none does
        unit = float(np.median(of_outcome[moves] / of_treatment[moves])) or 1.0
        own = np.maximum(np.hypot(of_treatment, of_outcome / unit), 1e-150)
        size = np.r_[own * unit, own]
        gap /= np.outer(size, size)
        a, b, c = gap[:k, :k], gap[:k, k:] + gap[k:, :k], gap[k:, k:]
        roots = _quadratic_roots(a, -b, c)
        return np.unique(roots[np.isfinite(roots) & (roots.imag == 0)].real) * unit, unit


def _quadratic_roots(a: Array, b: Array, c: Array) -> Array:
    """The x at which a + b x + c x² is a singular matrix."""
    zero, one = np.zeros_like(a), np.eye(len(a))
    if len(a) >= MANY_INSTRUMENTS:
        # In 1 / (x - origin) it is an ordinary eigenvalue problem, which is ten times as fast.
        for origin in (0.0, 1.0, -1.0):
            leading = a + origin * b + origin**2 * c
            if np.linalg.cond(leading, 1) < WELL_CONDITIONED * len(a):
                lower = np.linalg.solve(leading, -np.hstack([c, b + 2 * origin * c]))
                inverses = np.linalg.eigvals(np.vstack([np.hstack([zero, one]), lower]))
                return origin + 1 / inverses[np.abs(inverses) > 1e-10]
    return linalg.eigvals(np.block([[zero, one], [-a, -b]]), np.block([[one, zero], [zero, c]]))


@dataclass(frozen=True, eq=False)
class FirstStage:
    """An F for each treatment and, if there is only one, its reduced form."""

    f: Sequence[float]
    variance: str  # its name
    reduced_form: ReducedForm | None = None
    weak_below: float = WEAK_BELOW
    effective_f: float = np.nan

    @classmethod
    def of(cls, scores: Sequence[Score], weights: Array | None, variance: Variance) -> "FirstStage":
        """From one score, or from one for each repeat of the cross-fitting."""
        if scores[0].d.shape[1] > 1:
            f = np.median([_conditional_f(score, weights, variance) for score in scores], axis=0)
            return cls(f.tolist(), variance.short_name)
        forms = [ReducedForm.of(score, weights, variance) for score in scores]
        coefs = np.array([np.r_[form.outcome, form.treatment] for form in forms])
        covariance = np.mean([form.covariance for form in forms], axis=0)
        covariance += np.cov(coefs.T, bias=True)
        outcome, treatment = np.split(coefs.mean(axis=0), 2)
        pooled = replace(forms[0], outcome=outcome, treatment=treatment, covariance=covariance)
        return cls(
            [pooled.first_stage_f], variance.short_name, pooled, WEAK_BELOW, pooled.effective_f
        )

    @property
    def is_weak(self) -> bool:
        """The effective F decides where there are too few clusters for the other."""
        return not np.fmin(np.min(self.f), self.effective_f) >= self.weak_below

    @property
    def hansen_j(self) -> Test | None:
        return self.reduced_form.hansen_j if self.reduced_form else None

    @cached_property
    def anderson_rubin(self) -> ConfidenceSet | None:
        form = self.reduced_form
        if form is None or np.isnan(form.first_stage_f * form.factor):
            return None
        return form.anderson_rubin()


def hansen_j(score: Score, weights: Array | None, variance: Variance) -> Test | None:
    """How far the instruments' moments are from zero at two-step GMM. None if they cannot say."""
    z, errors, n = score.z_matrix, solve(score, weights).residual, len(score.outcome)
    if sums_of_squares(errors, weights) <= 1e-14 * sums_of_squares(score.outcome, weights):
        return None
    if isinstance(variance, Classical):
        spread = z.gram(weights) * sums_of_squares(errors, weights) / n
    else:
        spread = variance.of_sums(z, weighted(errors, weights))
    if not variance.clusters:  # demeaning shrinks the residuals, which would inflate the test
        spread = spread / (1 - parameters(declared(score.effects)) / n)
    size = np.sqrt(np.maximum(np.diag(spread), 1e-300))
    spectrum, vectors = np.linalg.eigh(spread / np.outer(size, size))
    if spectrum[0] < 1e-12:
        return None
    whiten = (vectors / np.sqrt(spectrum)).T / size
    moments, slopes = (whiten @ z.crossprod(weighted(each, weights)) for each in (errors, score.d))
    basis = np.linalg.qr(slopes)[0]
    left = moments - basis @ (basis.T @ moments)
    return chi_square_test(float(left @ left), z.shape[1] - score.d.shape[1])


def _conditional_f(score: Score, weights: Array | None, variance: Variance) -> list[float]:
    """Each treatment's F given the other treatments (Sanderson and Windmeijer 2016)."""
    d, z = score.d, score.z_matrix
    k, squares, statistics = d.shape[1], z.column_squares(None), []
    for j in range(k):
        others = replace(score, outcome=d[:, j], treatments=d[:, np.arange(k) != j])
        own = solve(others, weights).residual
        first = solve(replace(score, outcome=own, treatments=z, instruments=None), weights)
        covariance = variance.covariance(Influence.of(first))
        # An instrument that acts only in other rows, as in z:group, has neither effect nor error.
        size = (first.coef**2 + np.diag(covariance)) * squares
        acts = size > 1e-20 * size.max()
        statistics.append(
            wald(first.coef[acts], covariance[np.ix_(acts, acts)]) / (z.shape[1] - k + 1)
        )
    return statistics
