"""High-dimensional latent panel quantile regression."""

from typing import Any

import numpy as np

from ...errors import DataError, check_count, check_share, verb
from ...inference.results import from_design
from ...numerics.panel_stack import demean
from .factor_fit import FactorFit, check_room, labelled_components, rank_notes
from .factor_model import typical_depth
from .panel import build_panel
from .panel_quantile_solver import (
    QuantilePanel,
    centred_on_quantiles,
    half_panel_jackknife,
    select_and_refit,
)
from .within import within_variables

FEWEST_ROWS = 5  # of a typical unit, and of a typical period
THIN_TAIL = 10  # such rows beyond the quantile, below which its estimate needs correcting


@verb
def panel_quantile(
    formula: str,
    data: Any,
    *,
    unit: str,
    time: str,
    weights: str | None = None,
    tau: float = 0.5,
    factors: int | None = None,
    seed: int = 0,
) -> FactorFit:
    """Estimate effects on a quantile, with many controls and unobserved common shocks.

    The quantile is sparse in the controls and low-rank in what is unobserved. An l1 penalty picks
    the controls, a nuclear norm finds the latent matrix, and a refit removes the shrinkage of
    both. The theory gives rates of convergence but no distribution, so no error is printed.

    Parameters
    ----------
    formula
        "outcome ~ treatments | controls". Controls are selected, except for those inside always()
        and categories with many levels.
    data
        A frame or a path, with one row for each unit and period. It may have gaps.
    unit, time
        The columns that identify them.
    weights
        A column, such as population, that multiplies each row's loss.
    tau
        The quantile, between 0 and 1.
    factors
        The latent matrix's rank. By default, an information criterion chooses up to eight.
    seed
        Fixes the simulation that sets the penalties.

    References
    ----------
    Belloni, Chen, Madrid Padilla and Wang (2023).

    Examples
    --------
    >>> import numpy as np
    >>> rng, (i, t) = np.random.default_rng(0), np.indices((60, 30)).reshape(2, -1)
    >>> shock = rng.normal(size=60)[i] * rng.normal(size=30)[t]
    >>> d = shock + rng.normal(size=1800)
    >>> panel = {"i": i, "t": t, "d": d, "y": d + 2 * shock + rng.standard_t(3, size=1800)}
    >>> el.panel_quantile("y ~ d", panel, unit="i", time="t").coef.round(1).tolist()
    [1.0]
    """
    check_share("tau", tau)
    check_count("seed", seed, 0)
    panel = build_panel(
        "panel_quantile", formula, data, unit, time, weights=weights, adjust_groups=True
    )
    design, k = panel.design, len(panel.design.d)
    check_room(panel, factors, k)
    depth, tail = typical_depth(panel.observed), round(min(tau, 1 - tau), 12)
    if depth < FEWEST_ROWS:
        raise DataError(
            f"A typical unit or period has {depth:g} rows, too few to estimate its own quantile. "
            f"panel_quantile needs at least {FEWEST_ROWS}, and works best with dozens."
        )
    if depth * tail < 1:
        raise DataError(
            f"A typical unit or period has {depth:g} rows, so not one lies beyond its quantile "
            f"{tau}. Use a tau between {1 / depth:.2g} and {1 - 1 / depth:.2g}."
        )
    within = within_variables(panel)
    names, protected, notes = within.names, within.protected, within.notes
    y = centred_on_quantiles(panel.wide(design.y), tau)
    lengths = within.stack.net_lengths(panel.observed)
    problem = QuantilePanel(y, within.stack.over(lengths), panel.observed, float(tau))

    # In a thin tail, a surplus factor can pass for signal, and every unit's quantile is biased.
    rank, is_thin = factors, tail < 0.3 and depth * tail < THIN_TAIL
    if is_thin and factors is None:
        rank = select_and_refit(problem._replace(tau=0.5), protected, None, seed).rank
        notes.append("The tail has few rows, so the number of factors was chosen at the median.")
    if panel.weights is not None:
        if rank is None:  # with weights, a heavy unit's noise would pass for a factor
            rank = select_and_refit(problem, protected, None, seed).rank
        problem = problem._replace(weights=panel.weights)
    fit = select_and_refit(problem, protected, rank, seed)
    estimates = fit.slopes
    if is_thin and depth / 2 >= max(FEWEST_ROWS, 2 * (fit.rank + 1)):
        estimates = half_panel_jackknife(problem, fit)
        notes.append("The slopes are corrected for bias by the half-panel jackknife.")
    warnings = []
    if is_thin and depth * tail < 3:
        warnings.append(
            f"A typical unit or period has only {depth * tail:.2g} rows beyond this quantile, so "
            "the slopes are pulled towards the median's. Use a tau nearer 0.5."
        )

    slopes = within.labelled(estimates / lengths)
    controls = set(design.x.names)
    selected = [name for name, slope in slopes.iloc[k:].items() if slope and name in controls]
    kept = f"{len(selected):,} of {len(design.x):,}" if len(design.x) else None
    facts = {"Quantile": float(tau), "Controls kept": kept, "Factors": fit.rank, **panel.facts()}
    notes += rank_notes(panel, factors, fit.rank)
    fields = from_design(design, facts | {"Standard errors": "none"}, notes)
    loadings, shocks = labelled_components(panel, demean(fit.latent), fit.rank)
    return FactorFit(
        method="Panel quantile",
        names=names[:k],
        estimates=slopes.to_numpy()[:k],
        covariance=np.full((k, k), np.nan),
        warnings=warnings,
        loadings=loadings,
        factors=shocks,
        slopes=slopes,
        **fields | {"roles": fields["roles"] | {"Selected": selected}},
    )
