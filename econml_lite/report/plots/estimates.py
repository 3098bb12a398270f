"""Pictures of estimates and of the residuals behind them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..labels import Labels, checked_labels
from ..numbers import number
from .style import GREY, canvas, colour, legend, literal, reworded

MAX_POINTS = 2000
BINS = 40
TAIL = 0.005
DENSITY_STEPS = 6  # at most, between the ticks of an axis; each tick is slow to lay out
BALANCED = 0.1  # the usual limit for a standardised difference
MOST_VARIABLES = 40


def coefficients(fits: Mapping[str, pd.DataFrame], outcome: str, ax: Axes | None = None) -> Axes:
    """Estimates with their intervals, from one tidy frame for each fit."""
    terms = list(dict.fromkeys(term for tidy in fits.values() for term in tidy.index))
    height = 1.4 + 0.3 * min(sum(len(tidy) for tidy in fits.values()), 60)
    by_fit = len(terms) == 1 and len(fits) > 1  # one treatment: give each fit its own row
    # Row names and the legend get room of their own, so that long ones do not squeeze the plot.
    letters = max(map(len, fits)) + (0 if by_fit else max(map(len, terms), default=0))
    width = float(np.clip(4.6 + 0.08 * letters, 6.4, 14))
    has_errors = any(tidy["ci_low"].notna().any() for tidy in fits.values())
    label = f"{outcome}: estimate and 95% interval" if has_errors else f"{outcome}: estimate"
    ax = canvas(ax, label, size=(width, height))
    withheld: list[tuple[float, float]] = []
    for at, (title, tidy) in enumerate(fits.items()):
        rows = np.array([terms.index(term) for term in tidy.index], dtype=float)
        rows += at if by_fit else 0.7 * (at - (len(fits) - 1) / 2) / len(fits)
        shade = colour(0 if by_fit else at)
        ax.hlines(rows, tidy["ci_low"], tidy["ci_high"], color=shade)
        ax.plot(tidy["estimate"], rows, "o", color=shade, label=literal(title))
        alone = tidy["ci_low"].isna().to_numpy()
        withheld += zip(tidy["estimate"][alone], rows[alone], strict=True)
    if has_errors:  # beside others' intervals, a bare dot would look like a precise estimate
        for point in withheld:
            ax.annotate(
                "no interval", point, (0, 5), textcoords="offset points", ha="center", size=8
            )
    names = list(fits) if by_fit else terms
    ax.set_yticks(range(len(names)), [literal(name) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.axvline(0, color=GREY, linewidth=1)
    if by_fit:
        ax.set_title(literal(terms[0]), loc="left", fontsize=11)
    elif len(fits) > 1:
        legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def balance(
    differences: pd.DataFrame,
    ax: Axes | None = None,
    labels: Labels = None,
    title: str | None = None,
) -> Axes:
    """A Love plot: each variable's standardised difference, with the least balanced on top."""
    order = np.argsort(-differences.iloc[:, 0].abs().fillna(0).to_numpy(), kind="stable")
    if len(order) > MOST_VARIABLES:  # keep the worst in any column, so that none is hidden
        worst = np.argsort(-differences.abs().max(axis=1).fillna(0).to_numpy())[:MOST_VARIABLES]
        order = order[np.isin(order, worst)]
    shown, rows = differences.iloc[order], np.arange(len(order))
    heading = "Balance"
    if len(shown) < len(differences):
        heading += f": the {len(shown)} least balanced of {len(differences):,} variables"
    ax = canvas(ax, "Standardised difference", "", heading, (6.4, 1.6 + 0.24 * len(shown)))
    ax.axvline(0, color=GREY, linewidth=1)
    for guide in (-BALANCED, BALANCED):
        ax.axvline(guide, color=GREY, linewidth=1, linestyle=":")
    ax.hlines(rows, shown.min(axis=1), shown.max(axis=1), color=GREY, alpha=0.4, linewidth=1)
    for at, (name, values) in enumerate(shown.items()):
        is_last = at == shown.shape[1] - 1
        shade = colour(0) if is_last else colour(at + 1)
        face = shade if is_last else "white"
        ax.plot(values.to_numpy(), rows, "o", color=shade, mfc=face, label=literal(name))
    ax.set_yticks(rows, [literal(name) for name in shown.index])
    ax.set_ylim(len(shown) - 0.5, -0.5)
    if shown.shape[1] > 1:
        legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
    return reworded(ax, checked_labels(labels), title)


def bin_means(x: np.ndarray, y: np.ndarray, mass: np.ndarray, bins: int) -> list[np.ndarray]:
    """The means of x and y in bins that hold about as many rows each."""
    # Equal values share a bin, or the order of the rows would show as a pattern.
    _, value, counts = np.unique(x, return_inverse=True, return_counts=True)
    if len(counts) > bins:
        middle_rank = counts.cumsum() - counts / 2
        value = np.unique(middle_rank * bins // len(x), return_inverse=True)[1][value]
    return [np.bincount(value, mass * v) / np.bincount(value, mass) for v in (x, y)]


@dataclass(frozen=True, eq=False)
class Cloud:
    """One group's points, and the slope of the line through their mean."""

    x: np.ndarray
    y: np.ndarray
    mass: np.ndarray
    slope: float
    names: Sequence[str] = ()  # to write in place of the dots


def clouds(
    groups: Mapping[str, Cloud], x: str, y: str, note: str, bins: int, ax: Axes | None = None
) -> Axes:
    """Each group's points, or with `bins` their means, and its fitted line."""
    has_legend_aside = len(groups) > 1
    ax = canvas(ax, x, y, note, (8.6 if has_legend_aside else 6.4, 4))
    typical = np.concatenate([cloud.mass for cloud in groups.values()]).mean()
    is_crowded = sum(len(cloud.x) for cloud in groups.values()) >= 300
    for at, (group, cloud) in enumerate(groups.items()):
        across, up = bin_means(cloud.x, cloud.y, cloud.mass, bins) if bins else (cloud.x, cloud.y)
        opacity = 0 if cloud.names else 0.3 if is_crowded and not bins else 0.8
        area = 22 if bins else 16 * np.clip(cloud.mass / typical, 0.25, 40)
        ax.scatter(across, up, s=area, color=colour(at), alpha=opacity, lw=0)
        for name, left, top in zip(cloud.names, across, up, strict=False):
            ax.text(left, top, literal(name), color=colour(at), size=7, ha="center", va="center")
        centre = np.average([cloud.x, cloud.y], axis=1, weights=cloud.mass)
        ends = np.array([across.min(), across.max()])
        slope = f"slope {number(cloud.slope)}"
        ax.plot(
            ends,
            centre[1] + cloud.slope * (ends - centre[0]),
            color=colour(at if len(groups) > 1 else 1),
            label=literal(f"{group}: {slope}" if group else slope),
        )
    legend(ax, **({"loc": "upper left", "bbox_to_anchor": (1, 1)} if has_legend_aside else {}))
    return ax


def _scatter(ax: Axes, x: np.ndarray, y: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Draw the points, or bin means when there are many, and return the ends of their range."""
    if len(x) > MAX_POINTS:
        x, y = bin_means(x, y, mass, BINS)
        ax.scatter(x, y, s=22, color=colour(0), label=f"means of {len(x)} bins")
    else:
        ax.scatter(x, y, s=16, color=colour(0), alpha=0.7 if len(x) < 300 else 0.3, lw=0)
    return np.array([x.min(), x.max()])


def residuals(
    x: pd.Series, y: pd.Series, weights: np.ndarray | None, title: str, ax: Axes | None = None
) -> Axes:
    """One residual against another, with the fitted line."""
    ax = canvas(ax, f"Residual of {x.name}", f"Residual of {y.name}", title)
    across, up = x.to_numpy(), y.to_numpy()
    mass = np.ones(len(x)) if weights is None else weights
    slope = (mass * across) @ up / ((mass * across) @ across)
    ends = _scatter(ax, across, up, mass)
    ax.plot(ends, slope * ends, color=colour(1), label=f"slope {number(slope)}")
    legend(ax)
    return ax


def calibration(predicted: pd.Series, observed: pd.Series, ax: Axes | None = None) -> Axes:
    ax = canvas(ax, "Out-of-fold prediction", str(observed.name))
    ends = _scatter(ax, predicted.to_numpy(), observed.to_numpy(), np.ones(len(observed)))
    ax.plot(ends, ends, color=colour(1), label="perfect calibration")
    legend(ax)
    return ax


def anderson_rubin(
    curve: pd.Series, critical: float, wald: Sequence[float], ax: Axes | None = None
) -> Axes:
    """The test statistic at each effect, shaded where the effect is accepted."""
    ax = canvas(ax, f"Effect of {curve.name}", "Anderson-Rubin F")
    ax.plot(curve.index, curve, color=colour(0))
    ax.axhline(critical, color=GREY, linestyle="--", label="5% critical value")
    top = min(curve.max() * 1.05, 5 * critical) if curve.max() > critical else 1.3 * critical
    accepted = (curve <= critical).tolist()
    ax.fill_between(curve.index, 0, top, accepted, color=colour(0), alpha=0.12, label="95% set")
    ax.plot(wald, [0.02 * top] * 2, color=colour(1), linewidth=3, label="usual 95% interval")
    ax.set_ylim(0, 1.25 * top)
    legend(ax, loc="upper center", ncols=3)
    return ax


def overlap(
    propensities: Mapping[str, np.ndarray],
    name: str,
    bounds: Sequence[float],
    ax: Axes | None = None,
) -> Axes:
    ax = canvas(ax, f"Out-of-fold probability of {name}", "Share of the group", "Overlap")
    for at, (group, values) in enumerate(propensities.items()):
        counts, edges = np.histogram(np.clip(values, 0, 1), BINS, (0, 1))
        ax.stairs(counts / len(values), edges, fill=True, color=colour(at), alpha=0.25)
        ax.stairs(counts / len(values), edges, color=colour(at), label=literal(group))
    for bound, label in zip(bounds, ("clipping bounds", None), strict=False):
        ax.axvline(bound, color=GREY, linestyle=":", label=label)
    ax.set_ylim(0, 1.15 * ax.get_ylim()[1])
    legend(ax, loc="upper center", ncols=3)
    return ax


def sensitivity(
    bound: pd.DataFrame, marks: Mapping[str, Sequence[float]], title: str, ax: Axes | None = None
) -> Axes:
    """Contours of a bound, whose columns are shares of the treatment and rows of the outcome."""
    labels = ("cf_d: confounder's share of the treatment", "cf_y: its share of the outcome")
    ax = canvas(ax, *labels, title, size=(6.4, 4.8))
    grid = bound.columns.to_numpy(), bound.index.to_numpy(), bound.to_numpy()
    lines = ax.contour(*grid, levels=8, colors=GREY, linewidths=0.8, linestyles="solid")
    ax.clabel(lines, [level for level in np.asarray(lines.levels) if level], fmt="%g", fontsize=8)
    ax.clabel(ax.contour(*grid, levels=[0], colors=colour(1), linewidths=2), fmt="%g")
    for at, (name, point) in enumerate(marks.items()):
        shade = colour(at + (at > 0))
        ax.plot(*point, "D", color=shade, label=literal(name), clip_on=False, zorder=5)
    legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def densities(curves: Mapping[str, pd.Series], note: str, ax: Axes | None = None) -> Axes:
    """One density for each group, over the evenly spaced grid in its index."""
    has_legend_aside = len(curves) > 3
    name = str(next(iter(curves.values())).index.name)
    is_new = ax is None
    ax = canvas(ax, name, "Density", note, (8.6 if has_legend_aside else 6.4, 4))
    if is_new:
        ax.locator_params(nbins=DENSITY_STEPS)
    ends: list[float] = []
    for at, (group, curve) in enumerate(curves.items()):
        grid, height = curve.index.to_numpy(), curve.to_numpy()
        ax.plot(grid, height, color=colour(at), label=literal(group))
        ax.fill_between(grid, height, color=colour(at), alpha=0.12)
        ends.extend(grid[np.searchsorted(height.cumsum() / height.sum(), [TAIL, 1 - TAIL])])
    # A few outliers should not squeeze everyone else into a spike.
    margin = 0.15 * np.ptp(ends)
    ax.set_xlim(min(ends) - margin, max(ends) + margin)
    ax.set_ylim(bottom=0)
    if has_legend_aside:
        legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
    elif any(curves):
        legend(ax)
    return ax


def lasso_path(path: pd.DataFrame, chosen: float | None, ax: Axes | None = None) -> Axes:
    """Standardised coefficients (columns) as the penalty (index) falls. The largest are named."""
    ax = canvas(ax, "Penalty, as a share of the largest", "Standardised coefficient", "Lasso path")
    path = path.loc[:, path.any()]
    order = np.argsort(-path.abs().sum().to_numpy())
    for rank, j in reversed(list(enumerate(order))):
        if rank < 8:
            ax.plot(path.iloc[:, j], color=colour(rank), label=literal(path.columns[j]))
        else:
            ax.plot(path.iloc[:, j], color=GREY, alpha=0.35, linewidth=0.7)
    if chosen:
        ax.axvline(chosen, color=GREY, linestyle="--", label="chosen")
    ax.set_xscale("log")
    ax.invert_xaxis()
    legend(ax, loc="upper left", bbox_to_anchor=(1, 1), reverse=True)
    return ax
