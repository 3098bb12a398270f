"""Regression with interactive fixed effects."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ...errors import DataError, listing, verb
from ...inference.influence import Influence
from ...inference.results import from_design
from ...inference.uncertainty import Caution, Uncertainty
from ...inference.variances.base import Variance
from ...inference.variances.choice import choose
from ...numerics.least_squares import LeastSquares
from ...numerics.low_rank import observed_cells, remove_effects
from ...numerics.matrix import Matrix
from ...numerics.rows import Array, Groups, group_sums
from .factor_fit import FactorFit, check_room, labelled_components, rank_notes
from .factor_model import fit_factors, idiosyncratic_part, residual_response
from .panel import Panel, build_panel, check_vcov, within_variables

FEWEST_SPARE_CELLS = 10  # with fewer, the factors fit the noise, and residuals do not show its size


@verb
def interactive_effects(
    formula: str,
    data: Any,
    *,
    unit: str,
    time: str,
    weights: str | None = None,
    factors: int | None = None,
    vcov: str = "robust",
    cluster: str | Sequence[str] | None = None,
    debias: bool | None = None,
) -> FactorFit:
    """Estimate slopes when common shocks hit units unequally, and move the treatment too.

    Two-way fixed effects assume that a shock hits every unit alike. Here each unit has its own
    loading on each of a few unobserved factors, beside the unit and period effects. It needs
    many units and many periods.

    Parameters
    ----------
    formula
        "outcome ~ treatments | controls". Treatments may be continuous.
    data
        A frame or a path, with one row for each unit and period. It may have gaps.
    unit, time
        The columns that identify them.
    weights
        A column that is constant within units, such as population in the first period.
    factors
        How many. By default, an information criterion chooses up to eight.
    vcov
        "robust" is the adjusted cluster jackknife, which holds with few or uneven clusters. Also
        "CR1", the plain sandwich, "CR2" and "CR3".
    cluster
        A column, or a list of two, within whose groups the errors may be correlated. The default
        is the unit.
    debias
        Whether to correct the bias that weak factors, or uneven or persistent errors, leave in
        least squares. The default is to correct it, unless `factors` is given.

    References
    ----------
    Bai (2009); Moon and Weidner (2015); Armstrong, Weidner and Zeleneev (2022).

    Examples
    --------
    >>> import numpy as np
    >>> rng, (i, t) = np.random.default_rng(0), np.indices((60, 30)).reshape(2, -1)
    >>> shock = rng.normal(size=60)[i] * rng.normal(size=30)[t]
    >>> d = shock + rng.normal(size=1800)
    >>> panel = {"i": i, "t": t, "d": d, "y": d + 2 * shock + rng.normal(size=1800)}
    >>> fit = el.interactive_effects("y ~ d", panel, unit="i", time="t")
    >>> fit.rank, fit.coef.round(1).tolist()
    (1, [1.0])
    """
    check_vcov("interactive_effects", vcov)
    if debias is None:
        debias = factors is None
    panel = build_panel(
        "interactive_effects", formula, data, unit, time, cluster=cluster, weights=weights
    )
    design, observed, k = panel.design, panel.observed, len(panel.design.d)
    y, x, names, _, notes = within_variables(panel)
    check_room(panel, factors, len(x))
    sizes = panel.steady_weights("interactive_effects")
    mass = panel.cells(panel.mass)[:, None]

    # Step 1: least squares for the slopes, the loadings and the factors together.
    fit = fit_factors(y, x, observed, factors, sizes)
    residual, slopes = panel.cells(y - fit.fitted), fit.slopes.copy()

    # Step 2: the part of each treatment that the controls and the factors cannot mimic.
    d, z = panel.cells(x[:k]), residual_response(y, x, observed, fit, k, sizes)
    _check_identified(d * mass**0.5, z * mass**0.5, names[:k])
    instruments, bread = z, np.linalg.inv((mass * z).T @ d)

    # Step 3: correct the slopes, with instruments that are free of the treatments' own factors.
    corrected: list[str] = []
    if debias:
        instruments, corrected = _safe_instruments(panel, x, z)
    if corrected:
        bread = np.linalg.inv((mass * instruments).T @ z)
        step = bread @ ((mass * instruments).T @ residual)
        slopes[:k] += step
        residual -= z @ step
        notes.append(
            f"Corrected for bias, using only the idiosyncratic part of {listing(corrected)}."
        )

    # Step 4: add up the cells' influence on the slopes by cluster.
    variance = choose(vcov, _clusters_of_cells(panel))
    uncertainty = _uncertainty(panel, variance, instruments @ bread.T, residual, x, fit.rank)
    if factors != 0 and _spare_cells(panel, fit.rank, len(x)) < FEWEST_SPARE_CELLS:
        nothing = Uncertainty(np.zeros((k, k)), 1)
        uncertainty = nothing.withholding(Caution(np.ones(k, dtype=bool), _TOO_SMALL))

    facts = {"Factors": fit.rank, **panel.facts()}
    facts["Standard errors"] = "none" if uncertainty.withheld.all() else str(variance)
    loadings, shocks = labelled_components(panel, fit.low_rank, fit.rank)
    return FactorFit(
        method="Interactive effects",
        names=names[:k],
        estimates=slopes[:k],
        loadings=loadings,
        factors=shocks,
        slopes=pd.Series(slopes, names, name="slope"),
        **uncertainty.fields(),
        **from_design(design, facts, notes + rank_notes(panel, factors, fit.rank)),
    )


_ONE_CLUSTER = (
    "No standard error for {}: too few clusters carry its variation. For one treated unit, use "
    "synthetic_did or matrix_completion."
)
_TOO_SMALL = (
    "No standard error for {}: the panel is so small that factors can fit its noise. Use "
    "factors=0, or more units or periods."
)


def _safe_instruments(panel: Panel, x: Array, z: Array) -> tuple[Array, list[str]]:
    """An instrument for each treatment, and the names of those for which it is no longer `z`.

    A policy that is switched on once is itself of low rank, and has no variation to spare.
    """
    treatments, instruments, changed = panel.design.d, z.copy(), []
    for j, name in enumerate(treatments.names):
        changes = np.abs(np.diff(panel.wide(treatments.array[:, j]))) > 0
        if changes.sum(axis=1).max() > 1:
            part = idiosyncratic_part(
                x[j], x[len(treatments) :], panel.observed, panel.unit_weights
            )
            if part is not None:
                instruments[:, j] = part
                changed.append(name)
    return instruments, changed


def _clusters_of_cells(panel: Panel) -> dict[str, Groups]:
    rows = panel.cells(panel.row)
    clusters = {name: Groups(g.codes[rows], g.count) for name, g in panel.design.clusters.items()}
    count = len(panel.units)
    units = Groups(np.repeat(np.arange(count), panel.observed.sum(axis=1)), count)
    return clusters or {str(panel.units.name): units}


def _spare_cells(panel: Panel, rank: int, n_slopes: int) -> int:
    return panel.design.nobs - (rank + 1) * (sum(panel.row.shape) - rank - 1) - n_slopes


def _uncertainty(
    panel: Panel, variance: Variance, directions: Array, residual: Array, x: Array, rank: int
) -> Uncertainty:
    """`directions` say how each cell's outcome moves the treatments' slopes, per unit of weight."""
    n, k = directions.shape
    mass = panel.cells(panel.mass)[:, None]
    regressors = np.linalg.solve((mass * directions).T @ directions, directions.T).T
    # Whatever is fitted within a cluster, as loadings are within units, costs it no freedom.
    spent = (rank + 1) * (len(panel.periods) - rank - 1) + 1 + len(x)
    enlarged = residual * np.sqrt((n - k) / max(n - spent, 1))
    weights = None if panel.weights is None else mass[:, 0]
    found = variance.estimate(Influence.of_regression(Matrix.of(regressors), enlarged, weights))

    # Factors spread a treatment's variation over other units, so it is also counted without them.
    most, ways = len(panel.units) - rank - 2, variance.clusters.values()
    refitted = np.min([_effective_count(regressors * mass**0.5, groups) for groups in ways], axis=0)
    df = np.minimum(refitted - 1, most)
    own_df = np.minimum(df, _informative_clusters(x, k, panel.observed, variance) - 1)
    valid = own_df > 0
    if variance.needs_regression:
        found = replace(found, own_df=np.clip(found.each_df, 1, np.maximum(own_df, 1)), form=None)
    else:
        found = replace(found, df=int(min(df[valid], default=1)))
    return found.withholding(Caution(~valid, _ONE_CLUSTER))


def _effective_count(columns: Array, clusters: Groups) -> Array:
    """How many equal clusters would carry each column's variation as evenly as these do."""
    shares = group_sums(columns**2, clusters.codes, clusters.count)
    return np.round(shares.sum(axis=0) ** 2 / (shares**2).sum(axis=0))


def _informative_clusters(x: Array, k: int, observed: Array, variance: Variance) -> Array:
    """For each of `k` treatments, about how many equal clusters carry its own variation.

    The period effects spread it a little, so a cluster that may hold it all is checked exactly.
    """
    counts = np.full(k, np.inf)
    for j, own in enumerate(_own_variation(observed_cells(x, observed), k).T):
        for groups in variance.clusters.values():
            counts[j] = min(counts[j], _effective_count(own[:, None], groups)[0])
            shares = group_sums(own**2, groups.codes, groups.count) / (own @ own)
            if shares.max() > 0.25:
                others = observed.copy()
                others[observed] = groups.codes != shares.argmax()
                left = _less_the_others(observed_cells(remove_effects(x, others), others), j)
                if np.linalg.norm(left) < 1e-7 * np.linalg.norm(own):
                    counts[j] = 1
    return counts


def _own_variation(regressors: Array, k: int) -> Array:
    """Each of the first `k` columns, less what the others explain. None may be redundant."""
    root = LeastSquares(Matrix.of(regressors), regressors[:, :0]).inverse_root
    inverse = root @ root[:k].T
    return Matrix.of(regressors).matvec(inverse / np.diag(inverse))


def _less_the_others(regressors: Array, j: int) -> Array:
    if regressors.shape[1] == 1:
        return regressors[:, 0]
    others = Matrix.with_intercept(np.delete(regressors, j, axis=1))
    return LeastSquares(others, regressors[:, [j]]).residuals[:, 0]


def _check_identified(d: Array, z: Array, treatments: list[str]) -> None:
    sizes = np.linalg.norm(d, axis=0)
    if np.linalg.eigvalsh(z.T @ d / np.outer(sizes, sizes))[0] < 1e-7:
        raise DataError(
            f"The factors can mimic {listing(treatments)} exactly, so the effect is not "
            "identified. Use fewer factors or, for a 0/1 treatment, matrix_completion."
        )
