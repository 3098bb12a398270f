"""Coverage of the panel methods' intervals. The true effect is 1 throughout."""

import numpy as np

import econml_lite as el

from . import panel_data
from .coverage import covers
from .panel_data import adoption_panel, confounded_trends, factor_panel, noise

PANEL = {"unit": "unit", "time": "time"}
COUNTERFACTUALS = ("did", "synthetic_control", "synthetic_did", "matrix_completion")


def each(methods, formula, data):
    return {method: covers(el.fit(formula, data, method, **PANEL), 1) for method in methods}


def staggered(rng, units, treated):
    data = adoption_panel(rng, units, 8, rng.integers(2, 7, treated), persistence=0.5)
    fit = el.did("y ~ d", data, **PANEL)
    study = fit.event_study.dropna()
    truth = 1.0 * (study.index >= 0)
    band = ((study.band_low <= truth) & (truth <= study.band_high)).all()
    return {"did": covers(fit, 1), "did, uniform band": band}


def factors(rng, persistence):
    errors = noise(rng, 100, 30, persistence) * rng.uniform(0.5, 1.5, (100, 1))
    data = factor_panel(rng, 100, 30, errors=errors)
    two_way = el.ols("y ~ d | x0 + fe(unit) + fe(time)", data, cluster="unit")
    return each(["interactive_effects"], "y ~ d | x0", data) | {"two-way ols": covers(two_way, 1)}


def groups(rng, count, size):
    data, formula = panel_data.grouped_trends(rng, count, size), "y ~ d | x + g"
    lasso = el.did(formula, data, **PANEL, cluster="g", learner="lasso", repeats=1, n_jobs=1)
    return each(["did"], formula, data) | {
        "did, clustered by group": covers(el.did(formula, data, **PANEL, cluster="g"), 1),
        "did, clustered, one split of the Lasso": covers(lasso, 1),
    }


def missing_baseline(rng):
    """The first cohort's outcome is unknown in the period before it adopts, and in that period."""
    data = adoption_panel(rng, 90, 8, np.repeat([3, 5], 30), persistence=0.5)
    data["y"] = data.y.mask((data.unit < 30) & data.time.isin([2, 3]))
    return each(["did"], "y ~ d", data)


def states(rng, *counts, **design):
    data, options = panel_data.few_states(rng, *counts, **design), PANEL | {"cluster": "state"}
    return {
        "did": covers(el.did("y ~ d", data, **options), 1),
        "did, CR1": covers(el.did("y ~ d", data, **options, vcov="CR1"), 1),
    }


def estimators(data, formula="y ~ d", **options):
    fits = {
        name: el.did(formula, data, **options, estimator=name)
        for name in ("group_time", "imputation")
    }
    return {f"did, {name}": covers(fit, 1) for name, fit in fits.items()}


def weighted(rng, units, treated, spread=1.0):
    data = adoption_panel(rng, units, 8, rng.integers(2, 7, treated), persistence=0.5)
    return estimators(panel_data.with_populations(rng, data, spread), **PANEL, weights="w")


def weighted_each(rng, methods, formula, data):
    data = panel_data.with_populations(rng, data)
    return {m: covers(el.fit(formula, data, m, **PANEL, weights="w"), 1) for m in methods}


def people_in_states(rng, states, starts):
    sizes = np.maximum(2, 8 * np.exp(rng.normal(0, 0.8, states))).astype(int)
    data = panel_data.individuals(rng, states, starts, sizes, shocks=0.4)
    return estimators(data, cohort="state", time="time")


def people_with_a_control(rng, size):
    """Those who adopt have a higher x, whose return grows."""
    data = panel_data.individuals(rng, 3, [2], size, periods=3)
    data["y"] += data.x * data.time
    return {"did": covers(el.did("y ~ d | x", data, cohort="first", time="time", weights="w"), 1)}


def checks_on_trends(rng, units, treated):
    """Trends are parallel, or else part by 0.3 a period, as each cohort's did at an earlier date.

    Pooled by event time those moves are half as large, so the truth is a little beyond the bounds.
    """
    data = adoption_panel(rng, units, 7, np.resize([4, 5], treated), persistence=0.5)
    drifting = data.assign(y=data.y + 0.3 * (data.unit < treated) * np.maximum(data.time - 3, 0))
    drifting["y"] += 0.3 * (data.unit < treated) * (data.time >= 2)
    low, high = el.did("y ~ d", drifting, **PANEL).sensitivity(1).sets.loc[1]
    passes = el.did("y ~ d", data, **PANEL).pretrends().pvalue > 0.05
    return {"pretrends() passes": passes, "sensitivity(1)": low <= 1 <= high}


def one_clear_move(rng, units, treated):
    """Trends part by 3 once before adoption, and then in each period: the truth is on a bound."""
    data = adoption_panel(rng, units, 7, [4] * treated, persistence=0.5)
    data["y"] += 3 * (data.unit < treated) * (np.maximum(data.time - 3, 0) + (data.time >= 2))
    low, high = el.did("y ~ d", data, **PANEL).sensitivity(1).sets.loc[1]
    return {"sensitivity(1)": low <= 1 <= high}


def larger_and_growing(rng):
    """All grow by 3% a period, so the treated unit's gap from the largest donor widens."""
    data = adoption_panel(rng, 30, 20, [15])
    size = np.r_[30, rng.uniform(5, 20, 29)][data.unit]
    return data.assign(y=data.y + size * 1.03**data.time)


def moving_control(rng, treated):
    data = adoption_panel(rng, 30, 14, [10] * treated, 2, 0.5)
    x = rng.normal(size=len(data)) + data.d
    return each(COUNTERFACTUALS[1:3], "y ~ d | x", data.assign(x=x, y=data.y + 2 * x))


STUDIES = {
    "Panel: 5 of 50 uneven states adopt": lambda rng: states(rng, 50, 5),
    "Panel: 3 of 30 even states adopt": lambda rng: states(rng, 30, 3, uneven=False),
    "Panel: 4 of 12 even states adopt": lambda rng: states(rng, 12, 4, uneven=False),
    "Panel: 25 of 50 uneven states adopt": lambda rng: states(rng, 50, 25),
    "Panel: 6 of 20 uneven states adopt, twice as noisy": lambda rng: states(rng, 20, 6, noisier=2),
    "Panel: 9 of 30 uneven states adopt at 3 dates": lambda rng: states(
        rng, 30, 9, starts=(2, 3, 5)
    ),
    "Panel: 150 of 300 units adopt at 5 dates": lambda rng: staggered(rng, 300, 150),
    "Panel: 8 of 50 units adopt at 5 dates": lambda rng: staggered(rng, 50, 8),
    "Panel: 500 units, trends confounded by a control": lambda rng: each(
        ["did"], "y ~ d | x", confounded_trends(rng, 500)
    ),
    "Panel: 1 of 30 units treated, 2 factors": lambda rng: each(
        COUNTERFACTUALS, "y ~ d", adoption_panel(rng, 30, 20, [15], 2, 0.5)
    ),
    "Panel: 21 of 41 units treated, 2 factors": lambda rng: each(
        [*COUNTERFACTUALS, "interactive_effects"],
        "y ~ d",
        adoption_panel(rng, 41, 16, np.repeat([8, 12], [10, 11]), 2, 0.5),
    ),
    "Panel: 100 x 30, factors move the treatment": lambda rng: factors(rng, 0),
    "Panel: the same with AR(1) errors": lambda rng: factors(rng, 0.5),
    "Panel: 100 x 30, a weak factor": lambda rng: each(
        ["interactive_effects"], "y ~ d", panel_data.weak_factor(rng)
    ),
    "Panel: 300 x 12, a lagged factor and AR(1) errors": lambda rng: each(
        ["interactive_effects"], "y ~ d", panel_data.lagged_factor(rng)
    ),
    "Panel: 10 of 60 units have steeper trends": lambda rng: each(
        ["matrix_completion"], "y ~ d", panel_data.steeper_trends(rng)
    ),
    "Panel: 1 of 30 units lies outside the donors' range": lambda rng: each(
        ["synthetic_control"], "y ~ d", panel_data.outside_the_donors(rng)
    ),
    "Panel: 1 of 30 units is larger than every donor, and all grow": lambda rng: each(
        ["synthetic_control"], "y ~ d", larger_and_growing(rng)
    ),
    "Panel: 1 of 30 units treated, and three times as noisy": lambda rng: each(
        COUNTERFACTUALS, "y ~ d", panel_data.noisier_treated(rng, 30, 1)
    ),
    "Panel: 6 of 40 units treated, and three times as noisy": lambda rng: each(
        ["synthetic_did"], "y ~ d", panel_data.noisier_treated(rng, 40, 6)
    ),
    "Panel: 60 units, trends confounded by a control": lambda rng: each(
        ["did"], "y ~ d | x", confounded_trends(rng, 60)
    ),
    "Panel: trends differ among 50 groups of 40": lambda rng: groups(rng, 50, 40),
    "Panel: trends differ among 200 groups of 10": lambda rng: groups(rng, 200, 10),
    "Panel: a cohort's outcome is missing around adoption": missing_baseline,
    "DiD: 20 of 50 units adopt, with lognormal weights": lambda rng: weighted(rng, 50, 20),
    "DiD: 5 of 50 units adopt, with lognormal weights": lambda rng: weighted(rng, 50, 5),
    "DiD: 4 of 30 uneven states adopt at 3 dates": lambda rng: estimators(
        panel_data.few_states(rng, 30, 4, starts=(2, 3, 5)), **PANEL, cluster="state"
    ),
    "DiD: all adopt, and the last cohort is one unit": lambda rng: estimators(
        adoption_panel(rng, 41, 8, [2] * 20 + [5] * 20 + [7]), **PANEL
    ),
    "DiD: 200 weighted units, trends confounded by a control": lambda rng: estimators(
        panel_data.with_populations(rng, confounded_trends(rng, 200)),
        "y ~ d | x",
        **PANEL,
        weights="w",
    ),
    "DiD: people in 30 uneven states, of which 12 adopt": lambda rng: people_in_states(
        rng, 30, [2, 3] * 6
    ),
    "DiD: people in 30 uneven states, of which 3 adopt": lambda rng: people_in_states(
        rng, 30, [2, 3, 3]
    ),
    "DiD: cross-sections of 120 people, with a control": lambda rng: people_with_a_control(rng, 40),
    "DiD: checks on trends, 200 of 400 units adopt": lambda rng: checks_on_trends(rng, 400, 200),
    "DiD: checks on trends, 6 of 40 units adopt": lambda rng: checks_on_trends(rng, 40, 6),
    "DiD: one clear move in trends, 200 of 400 adopt": lambda rng: one_clear_move(rng, 400, 200),
    "DiD: one clear move in trends, 6 of 40 adopt": lambda rng: one_clear_move(rng, 40, 6),
    "Synthetic: 1 of 30 units treated, with a control": lambda rng: moving_control(rng, 1),
    "Synthetic: 6 of 40 units treated, with lognormal weights": lambda rng: weighted_each(
        rng, COUNTERFACTUALS[1:], "y ~ d", adoption_panel(rng, 40, 14, [10] * 6, 2, 0.5)
    ),
    "Factors: 100 x 30, with lognormal weights": lambda rng: weighted_each(
        rng, ["interactive_effects"], "y ~ d | x0", factor_panel(rng, 100, 30)
    ),
}
