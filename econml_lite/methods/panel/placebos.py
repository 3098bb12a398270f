"""The spread of a panel estimate, from placebos or from resampled units.

`adoption` is each unit's first treated period, or the number of periods if there is none.
`weights` is units x periods: what each cell counts for in an average.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...numerics.progress import tracked
from .adoption import treated_cells

# From a stack of lists of units, and the units whose parts they play, to a stack of panels of gaps.
# A unit takes its part's date of adoption and, if that is treated, its weight in the cohort.
Estimator = Callable[[np.ndarray, np.ndarray], np.ndarray]

BATCH_CELLS = 100_000  # panels are solved together for as long as they fit in the cache
FEWEST_TO_RESAMPLE = 5


def known_mean(values: np.ndarray, axis: int, weights: np.ndarray | None = None) -> np.ndarray:
    """The mean of the values that are not NaN; NaN, with no warning, if there are none."""
    known = ~np.isnan(values)
    if weights is not None:
        known, values = known * weights, values * weights
    count = known.sum(axis=axis)
    return np.nansum(values, axis=axis) / np.where(count > 0, count, np.nan)


def average_effect(gaps: np.ndarray, adoption: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean gap over treated cells, for one panel or for each of a stack."""
    treated = treated_cells(adoption, gaps.shape[-1])
    return known_mean(gaps[..., treated], -1, weights[treated])


def by_event_time(values: np.ndarray, dates: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For a stack of treated units' rows, the mean once their adoption dates are lined up."""
    stack, units, periods = values.shape
    aligned = np.full((stack + 1, units, periods + np.ptp(dates)), np.nan)
    columns = np.arange(periods) + (dates.max() - dates)[:, None]
    aligned[:, np.arange(units)[:, None], columns] = np.concatenate([values, weights[None]])
    return known_mean(aligned[:-1], 1, np.nan_to_num(aligned[-1]))


def effective_count(weights: np.ndarray) -> float:
    """How many equal weights would give a mean as precise as these do (Kish)."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def misfit(paths: np.ndarray, start: int, window: int = 1) -> np.ndarray:
    """The root mean square of the gaps before `start`, once averaged over `window` periods."""
    means = known_mean(sliding_window_view(paths[..., :start], window, axis=-1), axis=-1)
    return np.sqrt(np.nan_to_num(known_mean(means**2, axis=-1)))


def lasting_misfit(paths: np.ndarray, start: int) -> np.ndarray:
    """The typical "effect" in a stretch before adoption that is as long as the treated one."""
    return misfit(paths, start, max(min(paths.shape[-1] - start, start // 2), 1))


def misfit_ratio(path: np.ndarray, placebos: np.ndarray, start: int) -> float:
    """How many times worse than the placebos' the real fit is before adoption; at least one.

    Placebos stand in for units that are as easy to predict as they are. Single periods show a
    noisier unit best, and longer stretches show a gap that lasts.
    """
    placebos = placebos[~np.isnan(placebos[:, :start]).all(axis=1)]
    ratios = [1.0]
    if len(placebos):
        rounding = 1e-6 * np.nanmax(np.abs(placebos))
        for measure in (misfit, lasting_misfit):
            typical = np.sqrt(np.mean(measure(placebos, start) ** 2))
            if typical > rounding:
                ratios.append(float(measure(path, start) / typical))
    return max(ratios)


def widening_note(ratio: float) -> list[str]:
    if ratio < 1.05:
        return []
    return [
        f"The fit before adoption is {ratio:,.1f} times worse than the placebos', and the "
        "standard error is wider by as much."
    ]


def placebo_gaps(
    estimator: Estimator, adoption: np.ndarray, weights: np.ndarray, draws: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Drop the treated units and give their adoption dates to never-treated ones.

    With one treated unit, each of the others takes its turn, up to `draws` of them.
    The cells get the treated units' weights, so that a placebo averages as few, as unevenly.
    Returns each placebo's average effect, and its gaps by event time.
    """
    rng, periods = np.random.default_rng(seed), weights.shape[1]
    never, dates = np.flatnonzero(adoption == periods), adoption[adoption < periods]
    if len(dates) == 1:
        turns = np.sort(rng.permutation(len(never))[:draws])
        orders = never[(turns[:, None] + np.arange(len(never))) % len(never)]
    else:
        orders = rng.permuted(np.tile(never, (draws, 1)), axis=1)
    parts = np.append(np.flatnonzero(adoption < periods), never[len(dates) :])
    batch = max(BATCH_CELLS // (periods * max(len(never), periods)), 1)
    effects, paths, weights = [], [], weights[adoption < periods]
    for first in tracked(range(0, len(orders), batch), "Placebos"):
        gaps = estimator(orders[first : first + batch], parts)[:, : len(dates)]
        effects.append(average_effect(gaps, dates, weights))
        paths.append(by_event_time(gaps, dates, weights))
    return np.concatenate(effects), np.concatenate(paths)


def bootstrap_effects(
    estimator: Estimator, adoption: np.ndarray, weights: np.ndarray, draws: int, seed: int
) -> np.ndarray:
    """Average effects on panels of whole units, treated and never treated drawn apart."""
    rng, periods = np.random.default_rng(seed), weights.shape[1]
    groups = [np.flatnonzero(adoption < periods), np.flatnonzero(adoption == periods)]
    effects = []
    for _ in tracked(range(draws), "Bootstrap"):
        rows = np.concatenate([rng.choice(group, len(group)) for group in groups])
        gaps = estimator(rows[None], rows)[0]
        effects.append(average_effect(gaps, adoption[rows], weights[rows]))
    return np.array(effects)


class Spread(NamedTuple):
    variance: float  # NaN if there is none
    df: int
    kind: str
    placebo_pvalue: float
    placebo_paths: np.ndarray
    notes: list[str]
    too_few_units: bool = False


def uncertainty(
    estimator: Estimator,
    adoption: np.ndarray,
    gaps: np.ndarray,
    weights: np.ndarray,
    draws: int,
    seed: int,
) -> Spread:
    """Resample the treated units if there are enough to show their own noise; else use placebos."""
    periods = gaps.shape[1]
    adopts = adoption < periods
    never = int(np.count_nonzero(~adopts))
    measured = count_measured(gaps, adoption)
    compared = never or int(np.count_nonzero(adoption > adoption.min()))
    # Uneven weights leave the effect to fewer units, whose own noise a bootstrap cannot show.
    counted = treated_cells(adoption, periods) & ~np.isnan(gaps)
    worth = effective_count((weights * counted).sum(axis=1) / np.maximum(counted.sum(axis=1), 1))
    many = worth >= FEWEST_TO_RESAMPLE or (measured >= FEWEST_TO_RESAMPLE and never <= adopts.sum())
    path = by_event_time(gaps[None, adopts], adoption[adopts], weights[adopts])[0]
    start = adoption[adopts].max()

    placebos, paths, pvalue = np.zeros(0), np.zeros((0, len(path))), np.nan
    if draws and never >= (4 * adopts.sum() if many else adopts.sum() + 1):
        placebos, paths = placebo_gaps(estimator, adoption, weights * ~np.isnan(gaps), draws, seed)
        placebos, paths = placebos[~np.isnan(placebos)], paths[~np.isnan(placebos)]
        effects = np.r_[average_effect(gaps, adoption, weights), placebos]
        pvalue = rank_pvalue(effects, lasting_misfit(np.vstack([path, paths]), start))

    if draws and many and compared > 1:
        effects = bootstrap_effects(estimator, adoption, weights, draws, seed)
        effects, df = effects[~np.isnan(effects)], min(round(worth), compared) - 1
        # Resampling n units understates their variance by (n - 1) / n.
        kind, scale, notes = "bootstrap", worth / max(worth - 1, 1e-9), []
    else:
        effects, df = placebos, min(never, len(placebos)) - 1
        ratio = misfit_ratio(path, paths, start)
        kind, scale, notes = "placebo", ratio**2, widening_note(ratio)
    if len(effects) < 2:
        return Spread(np.nan, 1, "none", pvalue, paths, [], too_few_units=draws > 0)

    # A gap that was there before adoption is no evidence of an effect.
    variance, lasting = scale * effects.var(), float(lasting_misfit(path, start))
    if lasting > max(np.sqrt(variance), 1e-6 * np.nanmax(np.abs(path))):
        variance = lasting**2
        notes = ["The standard error is raised to the size of the lasting gap before adoption."]
    return Spread(variance, max(df, 1), f"{kind} ({len(effects):,})", pvalue, paths, notes)


def count_measured(gaps: np.ndarray, adoption: np.ndarray) -> int:
    """With no one left to compare it with, a unit that adopts last only serves the earlier ones."""
    return int((treated_cells(adoption, gaps.shape[1]) & ~np.isnan(gaps)).any(axis=1).sum())


def rank_pvalue(effects: np.ndarray, misfits: np.ndarray) -> float:
    """The share of effects that, beside their misfit before adoption, are as large as the first.

    This is the ratio of Abadie, Diamond and Hainmueller (2010). The median effect joins each
    misfit, or a placebo that happened to fit exactly would outrank any effect.
    """
    if len(effects) < 2:
        return np.nan
    scale = np.hypot(misfits, np.median(np.abs(effects)))
    return float(np.mean(np.abs(effects) * scale[0] >= abs(effects[0]) * scale))
