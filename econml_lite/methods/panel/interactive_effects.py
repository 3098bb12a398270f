"""Regression with interactive fixed effects."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import DataError, listing, verb
from ...inference.results import from_design
from ...inference.uncertainty import Caution, Uncertainty
from ...inference.variances.choice import choose
from ...numerics.low_rank import LowRankProblem
from ...numerics.panel_stack import Stack
from ...numerics.rows import Array
from .factor_errors import TOO_SMALL, clusters_of_cells, is_too_small, slopes_uncertainty
from .factor_fit import FactorFit, check_room, labelled_components, rank_notes
from .factor_model import fit_factors, idiosyncratic_part, residual_response
from .panel import Panel, build_panel, check_vcov
from .within import within_variables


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
    within = within_variables(panel, thin_controls=True)
    y, x, names, notes = within.y, within.stack, within.names, within.notes
    check_room(panel, factors, len(x))
    sizes = panel.steady_weights("interactive_effects")
    mass = panel.cells(panel.mass)[:, None]

    # Step 1: least squares for the slopes, the loadings and the factors together.
    fit = fit_factors(y, x, observed, factors, sizes)
    residual, slopes = panel.cells(y - fit.fitted), fit.slopes.copy()

    # Step 2: the part of each treatment that the controls and the factors cannot mimic.
    controls = LowRankProblem(y, x.after(k), observed, sizes)  # factored once, for any outcome
    d, z = panel.cells(x.dense[:k]), residual_response(y, x.dense[:k], controls, observed, fit)
    _check_identified(d * mass**0.5, z * mass**0.5, names[:k])
    instruments, bread = z, np.linalg.inv((mass * z).T @ d)

    # Step 3: correct the slopes, with instruments that are free of the treatments' own factors.
    corrected: list[str] = []
    if debias:
        instruments, corrected = _safe_instruments(panel, x, controls, z)
    if corrected:
        bread = np.linalg.inv((mass * instruments).T @ z)
        step = bread @ ((mass * instruments).T @ residual)
        slopes[:k] += step
        residual -= z @ step
        notes.append(
            f"Corrected for bias, using only the idiosyncratic part of {listing(corrected)}."
        )

    # Step 4: add up the cells' influence on the slopes by cluster.
    variance = choose(vcov, clusters_of_cells(panel))
    uncertainty = slopes_uncertainty(panel, variance, instruments @ bread.T, residual, x, fit.rank)
    if factors != 0 and is_too_small(panel, fit.rank, len(x)):
        nothing = Uncertainty(np.zeros((k, k)), 1)
        uncertainty = nothing.withholding(Caution(np.ones(k, dtype=bool), TOO_SMALL))

    facts = {"Factors": fit.rank, **panel.facts()}
    facts["Standard errors"] = "none" if uncertainty.withheld.all() else str(variance)
    loadings, shocks = labelled_components(panel, fit.low_rank, fit.rank)
    return FactorFit(
        method="Interactive effects",
        names=names[:k],
        estimates=slopes[:k],
        loadings=loadings,
        factors=shocks,
        slopes=within.labelled(slopes),
        **uncertainty.fields(),
        **from_design(design, facts, notes + rank_notes(panel, factors, fit.rank)),
    )


def _safe_instruments(
    panel: Panel, x: Stack, controls: LowRankProblem, z: Array
) -> tuple[Array, list[str]]:
    """An instrument for each treatment, and the names of those for which it is no longer `z`.

    A policy that is switched on once is itself of low rank, and has no variation to spare.
    """
    treatments, instruments, changed = panel.design.d, z.copy(), []
    unweighted = controls
    if panel.weights is not None:
        unweighted = LowRankProblem(x.dense[0], x.after(len(treatments)), panel.observed)
    for j, name in enumerate(treatments.names):
        changes = np.abs(np.diff(panel.wide(treatments.array[:, j]))) > 0
        if changes.sum(axis=1).max() > 1:
            part = idiosyncratic_part(x.dense[j], controls, unweighted, panel.observed)
            if part is not None:
                instruments[:, j] = part
                changed.append(name)
    return instruments, changed


def _check_identified(d: Array, z: Array, treatments: list[str]) -> None:
    sizes = np.linalg.norm(d, axis=0)
    if np.linalg.eigvalsh(z.T @ d / np.outer(sizes, sizes))[0] < 1e-7:
        raise DataError(
            f"The factors can mimic {listing(treatments)} exactly, so the effect is not "
            "identified. Use fewer factors or, for a 0/1 treatment, matrix_completion."
        )
