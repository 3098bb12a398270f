"""`did` with weights, on cross-sections and by imputation, and what follows a fit."""

import pickle

import numpy as np
import pandas as pd
import pytest

import econml_lite as el
from benchmarks.panel_data import adoption_panel, confounded_trends, few_states, individuals
from econml_lite.inference.influence import Influence
from econml_lite.inference.variances.jackknife import Jackknife
from econml_lite.inference.variances.sums_of_means import jackknife_of_means
from econml_lite.numerics.rows import Groups

PANEL = {"unit": "unit", "time": "time"}
PEOPLE = {"cohort": "first", "time": "time"}
ESTIMATORS = pytest.mark.parametrize("estimator", ["group_time", "imputation"])


def rng():
    return np.random.default_rng(0)


def staggered():
    data = adoption_panel(rng(), 40, 8, np.repeat([3, 4, 6], 7))
    return data.assign(w=rng().integers(1, 4, 40)[data.unit], x=rng().random(320) ** 2)


def copied(data):
    """Each unit as many times as its weight."""
    rows = data.loc[data.index.repeat(data.w)]
    return rows.assign(unit=rows.unit + 1000 * rows.groupby(level=0).cumcount())


@pytest.mark.parametrize("kind", ["jackknife", "CR2", "CR3"])
def test_the_closed_form_is_the_general_jackknife(kind):
    random = rng()
    clusters, treated = Groups.of(random.integers(12, size=90)), random.random((3, 90)) < 0.3
    mass, influence = random.uniform(0.2, 3, (3, 90)), random.normal(size=(3, 90))
    sides = [mass * treated, mass * ~treated]
    each = map(Influence.of_means, influence, np.stack(sides, axis=-1))

    slow = Jackknife({"g": clusters}, kind).assess(*each)
    fast = jackknife_of_means(influence, sides, clusters, kind)

    assert fast.covariance == pytest.approx(slow.covariance)
    assert fast.each_df == pytest.approx(slow.each_df)


@pytest.mark.parametrize(
    ("method", "formula", "options"),
    [
        ("did", "y ~ d", {"comparison": "not_yet"}),
        ("did", "y ~ d | x", {"estimator": "imputation"}),
        ("synthetic_control", "y ~ d | x", {"draws": 0}),
        ("matrix_completion", "y ~ d | x", {"draws": 0, "penalty": 0.02}),
        ("interactive_effects", "y ~ x | d", {"factors": 1}),
    ],
)
def test_a_weight_counts_as_copies_of_the_unit(method, formula, options):
    data = staggered()
    if method != "synthetic_control":
        data = data.drop([5, 77, 200])
    if method == "matrix_completion":  # the nuclear norm grows as the root of the number of units
        scaled = options | {"penalty": 0.02 * np.sqrt(data.groupby("unit").w.first().mean())}
    weighted = el.fit(
        formula, data, method, **PANEL, weights="w", **(scaled if "penalty" in options else options)
    )

    expected = el.fit(formula, copied(data), method, **PANEL, **options).coef
    assert weighted.coef.tolist() == pytest.approx(expected.tolist(), rel=1e-5)


def test_weights_reach_the_models_of_the_controls():
    data = confounded_trends(rng(), 200)
    data["w"] = rng().integers(1, 4, 200)[data.unit]
    weighted = el.did("y ~ d | x", data, **PANEL, weights="w")

    assert weighted.coef["d"] == pytest.approx(el.did("y ~ d | x", copied(data), **PANEL).coef["d"])


@pytest.mark.parametrize(
    "method", ["did", "synthetic_did", "matrix_completion", "interactive_effects", "panel_quantile"]
)
def test_equal_weights_of_any_size_change_nothing(method):
    data, options = staggered().assign(w=1e6), {"draws": 20} if method[0] in "sm" else {}
    plain = el.fit("y ~ d", data, method, **PANEL, **options)
    weighted = el.fit("y ~ d", data, method, **PANEL, weights="w", **options)

    assert weighted.coef["d"] == pytest.approx(
        plain.coef["d"], abs=0.01 * ("quant" in method) + 1e-5
    )
    assert weighted.se["d"] == pytest.approx(plain.se["d"], rel=1e-3, nan_ok=True)


def test_a_weighted_quantile_follows_the_heavy_units():
    data = adoption_panel(rng(), 40, 20, []).assign(d=rng().normal(size=(2, 800))[1])
    heavy = data.unit % 2
    data = data.assign(y=data.y / 5 + data.d * heavy, w=1 + 9 * heavy)

    assert el.panel_quantile("y ~ d", data, **PANEL, weights="w").coef["d"] > 0.9


def test_weighted_interactive_effects_without_factors_are_two_way_least_squares():
    data = staggered()
    ours = el.interactive_effects("y ~ x", data, **PANEL, factors=0, weights="w")
    two_way = el.ols("y ~ x | fe(unit) + fe(time)", data, weights="w", cluster="unit")

    assert ours.coef["x"] == pytest.approx(two_way.coef["x"])
    assert ours.se["x"] == pytest.approx(two_way.se["x"], rel=0.03)


def test_weights_that_change_over_time_weight_each_treated_row():
    data = staggered().assign(w=rng().uniform(0.2, 3, 320))
    data["y"] = data.unit + data.time**2 + data.d * data.x
    expected = np.average(data.x, weights=data.w * data.d)

    for options in [{}, {"estimator": "imputation"}]:
        found = el.did("y ~ d", data, **PANEL, weights="w", **options)
        assert found.coef["d"] == pytest.approx(expected)
    assert "its mean" in str(el.synthetic_did("y ~ d", data, **PANEL, weights="w", draws=0))
    with pytest.raises(el.DataError, match="w changes over time"):
        el.interactive_effects("y ~ d", data, **PANEL, weights="w")


@pytest.mark.parametrize("method", ["synthetic_control", "synthetic_did"])
def test_synthetic_controls_are_removed_at_their_slope_among_the_untreated(method):
    data = staggered().assign(x=lambda rows: rows.x + rows.d, y=lambda rows: rows.y + 3 * rows.x)
    slope = el.ols("y ~ x | fe(unit) + fe(time)", data[data.d == 0]).coef["x"]
    found = el.fit("y ~ d | x", data, method, **PANEL, draws=0)
    net = el.fit("y ~ d", data.assign(y=data.y - slope * data.x), method, **PANEL, draws=0)

    assert found.slopes["x"] == pytest.approx(slope)
    assert found.coef["d"] == pytest.approx(net.coef["d"])


def test_weighted_imputation_follows_the_papers_formulas():
    data = staggered().drop([5, 77, 200]).assign(w=lambda rows: rows.w + rows.time / 3)
    z = np.c_[pd.get_dummies(data.unit), pd.get_dummies(data.time, drop_first=True), data.x]
    y, w, d = (data[name].to_numpy() for name in "ywd")
    z, share = z.astype(float), w * d / (w @ d)
    solve = np.linalg.solve(z.T * (w * (1 - d)) @ z, z.T * (w * (1 - d)))
    v, gap = share - share @ z @ solve, y - z @ solve @ y
    cell = data.groupby(
        [data.time.where(d == 1).groupby(data.unit).transform("min").fillna(0), "time"]
    ).ngroup()
    typical = (np.bincount(cell, w**2 * gap) / np.bincount(cell, w**2))[cell]

    found = el.did("y ~ d | x", data, **PANEL, weights="w", estimator="imputation", vcov="CR1")

    assert found.coef["d"] == pytest.approx(v @ y)
    assert found.se["d"] == pytest.approx(
        np.linalg.norm(np.bincount(data.unit, v * (gap - d * typical)))
    )


def test_imputations_leads_are_a_regression_among_the_untreated():
    data = staggered()
    since = data.time - data.time.where(data.d == 1).groupby(data.unit).transform("min")
    untreated = data.assign(since=since.fillna(-1).astype(int))[data.d == 0]
    leads = el.ols("y ~ i(since, ref=-1) | x + fe(unit) + fe(time)", untreated, weights="w")

    found = el.did("y ~ d | x", data, **PANEL, weights="w", estimator="imputation").pretrends()

    assert found.restrictions.coef.tolist() == pytest.approx(leads.coef.tolist())


@pytest.mark.parametrize("baseline", ["last", "mean"])
@pytest.mark.parametrize("comparison", ["never", "not_yet"])
def test_a_balanced_panel_read_as_cross_sections_gives_the_same_answer(comparison, baseline):
    options = {"comparison": comparison, "baseline": baseline, "anticipation": 1, "weights": "w"}
    panel = el.did("y ~ d", staggered(), **PANEL, **options, vcov="CR1")
    rows = el.did("y ~ d", staggered(), cohort="unit", time="time", **options, vcov="CR1")

    assert rows.facts["Standard errors"] == panel.facts["Standard errors"]
    for kind in ("event", "cohort"):
        pd.testing.assert_frame_equal(rows.by(kind).tidy(), panel.by(kind).tidy())


@ESTIMATORS
def test_missing_rows_and_the_order_of_rows_do_not_matter_in_cross_sections(estimator):
    data = individuals(rng(), 12, [2, 2, 3, 3], 15)
    data["g"] = rng().choice(list("abc"), len(data))
    holes = data.assign(x=data.x.mask(data.index % 9 == 0)).sample(frac=1, random_state=0)
    options = PEOPLE | {"estimator": estimator, "weights": "w", "cluster": "state"}

    found, clean = (
        el.did("y ~ d | x + g", each, **options) for each in (holes, holes.dropna().sort_index())
    )

    pd.testing.assert_frame_equal(found.tidy(), clean.tidy())
    assert found.nobs == holes.x.count()


def test_a_cohort_that_is_not_sampled_as_it_adopts_keeps_its_date():
    data = individuals(rng(), 12, [2, 2, 3, 3], 5).query("not (first == 2 and time == 2)")

    assert el.did("y ~ d", data, **PEOPLE).by("cohort").names == ["cohort[2]", "cohort[3]"]


@ESTIMATORS
def test_the_parts_average_to_the_whole_within_the_window(estimator):
    fit = el.did("y ~ d", staggered(), **PANEL, weights="w", window=(-2, 2), estimator=estimator)
    cells = fit.group_time.reset_index().query("time >= cohort")

    assert fit.event_study.index.tolist() == [-2, -1, 0, 1, 2]
    assert fit.coef["d"] == pytest.approx(cells.estimate @ cells.weight)
    for kind, column in [("cohort", "cohort"), ("period", "time")]:
        shares = cells.groupby(column).weight.sum().to_numpy()
        assert fit.by(kind).coef @ shares == pytest.approx(fit.coef["d"])


def test_the_parts_are_fits_to_test_table_plot_and_pickle():
    fit = pickle.loads(pickle.dumps(el.did("y ~ d", staggered(), **PANEL)))
    events = fit.by("event")
    gap = events.transform("event[1] - event[-2]")

    assert events.test("event[1] = event[-2]").pvalue == pytest.approx(gap.pvalue.iloc[0])
    assert events.se.tolist() == fit.event_study.std_error.dropna().tolist()
    assert "cohort[6]" in str(el.table([fit.by("cohort"), events]))
    for result in (events, fit.by("period"), fit.bacon(), fit.sensitivity()):
        assert result.plot().get_ylabel() == "Effect on y"


def test_pretrends_do_not_depend_on_the_baseline_and_find_a_trend():
    data = adoption_panel(rng(), 100, 7, [4] * 40)
    mean, last = (el.did("y ~ d", data, **PANEL, baseline=each) for each in ("mean", "last"))
    drifting = data.assign(y=data.y + data.time * (data.unit < 40) / 2)
    by_hand = last.by("event").test("event[-4] = event[-3] = event[-2] = 0")

    assert mean.pretrends().pvalue == last.pretrends().pvalue == pytest.approx(by_hand.pvalue)
    assert el.did("y ~ d", drifting, **PANEL).pretrends().pvalue < 0.001


def test_pretrends_are_tested_with_few_clusters_too():
    data = few_states(rng(), 20, 3, starts=(5,))
    found = el.did("y ~ d", data, **PANEL, cluster="state").pretrends()

    assert "largest |t|" in str(found)
    assert found.restrictions.pvalue.min() <= found.pvalue <= 1


@pytest.mark.parametrize("anticipation", [0, 1])
def test_the_sets_reach_as_far_as_a_trend_could_have_moved_the_effect(anticipation):
    data = staggered()
    data["y"] = data.y / 1e4 + 5 * data.d + 0.3 * data.time * (data.unit < 21)
    found = el.did("y ~ d", data, **PANEL, anticipation=anticipation).sensitivity(1)
    bias = found.estimate - 5

    assert found.sets.loc[1].tolist() == pytest.approx([5, 5 + 2 * bias], rel=0.02)
    assert found.breakdown == pytest.approx(found.estimate / bias, rel=0.02)


def test_the_set_starts_as_the_interval_and_touches_zero_at_the_breakdown_value():
    fit = el.did("y ~ d", adoption_panel(rng(), 200, 6, [3, 4] * 40), **PANEL)
    sets = fit.sensitivity(fit.sensitivity().breakdown).sets

    assert sets.iloc[0].tolist() == pytest.approx(fit.confint().iloc[0].tolist())
    assert sets.ci_low.iloc[1] == pytest.approx(0, abs=1e-8)


def test_bacons_pairs_average_to_the_weighted_regression_with_units_always_treated():
    data = staggered().assign(d=lambda rows: rows.d | (rows.unit > 36))
    found = el.did("y ~ d", data, **PANEL, weights="w").bacon()
    two_way = el.ols("y ~ d | fe(unit) + fe(time)", data, weights="w")

    assert found.estimate == pytest.approx(two_way.coef["d"])
    assert len(found.by_kind) == 4


def test_imputations_plain_sandwich_says_when_it_misses_a_cohorts_noise():
    data, options = adoption_panel(rng(), 30, 8, [2, 4, 6]), PANEL | {"estimator": "imputation"}
    plain = el.did("y ~ d", data, **options, vcov="CR1")

    assert "single cluster" in str(plain)
    assert plain.se["d"] < el.did("y ~ d", data, **options).se["d"]


def test_the_error_allows_for_a_comparison_of_one_unit():
    data = adoption_panel(rng(), 201, 8, [2] * 100 + [5] * 100 + [7])
    fit = el.did("y ~ d", data, **PANEL)

    assert fit.se["d"] > 0.4  # that unit's own noise, with a weight of four sevenths
    assert fit.by("period").se.isna().tolist() == [False] * 3 + [True] * 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: el.did("y ~ d", data, time="time"), "unit= for a panel"),
        (lambda data: el.did("y ~ d", data, unit="state", time="time"), "cohort='state'"),
        (lambda data: el.did("y ~ d", data.replace({"first": {0: np.nan}}), **PEOPLE), "such as 0"),
        (lambda data: el.did("y ~ d", data.assign(first=data.state % 2), **PEOPLE), "all of a"),
        (lambda data: el.did("y ~ d", data, **PEOPLE, anticipation=3), "leaves no cohort"),
        (lambda data: el.did("y ~ d", data, **PEOPLE, window=(-3, -1)), "at least 0"),
        (lambda data: el.did("y ~ d", data, **PEOPLE, window=(8, 9)), "No effect lies"),
        (lambda data: el.did("y ~ d | x", data, **PEOPLE, learner="lasso"), "Leave out learner"),
        (lambda data: el.did("y ~ d | factor(state)", data, **PEOPLE), "no untreated row"),
        (lambda data: el.did("y ~ d", data, **PEOPLE).by("state"), "event, cohort"),
        (lambda data: el.did("y ~ d", data, **PEOPLE).sensitivity(event=-1), "event is one of"),
        (lambda data: el.did("y ~ d", data, **PEOPLE).sensitivity(-1), "0 or more"),
        (lambda data: el.did("y ~ d", data, **PEOPLE, window=(0, 1)).pretrends(), "no trend"),
        (lambda data: el.did("y ~ d", staggered()[1:], **PANEL).bacon(), "balanced"),
    ],
)
def test_what_cannot_be_done_says_why(call, message):
    with pytest.raises((el.DataError, el.FormulaError), match=message):
        call(individuals(rng(), 12, [2, 2, 3, 3], 5))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_effects_without_an_error_stay_out_of_the_jackknife():
    data = adoption_panel(rng(), 30, 8, [2, 3, 4, 4, 4, 4, 6, 7])
    data["y"] *= 100
    data["w"] = np.random.default_rng(4).uniform(1, 1e4, 30)[data.unit]
    fit = el.did("y ~ d", data, cohort="unit", time="time", weights="w")

    assert fit.by("cohort").se.isna().tolist() == [True, True, False, True, True]
    assert fit.group_time.std_error.notna().any()
    assert 0 < fit.pretrends().pvalue <= 1


@pytest.mark.parametrize("controls", ["x + kind", "x + region", "region * kind"])
def test_imputation_gives_a_category_the_same_fit_as_its_dummies(controls):
    """A unit's kind changes from period to period, and its region never does."""
    data = staggered().assign(kind=rng().choice(list("abc"), 320))
    data = data.assign(region=np.array(list("pqr"))[data.unit % 3]).sample(frac=0.9, random_state=0)
    dummies = el.design(f"y ~ d | {controls}", data).controls.iloc[:, 1:]
    dummies.columns = [f"v{j}" for j in range(dummies.shape[1])]
    options = PANEL | {"weights": "w", "estimator": "imputation"}
    found = el.did(f"y ~ d | {controls}", data, **options)
    slow = el.did(f"y ~ d | {' + '.join(dummies)}", data.join(dummies), **options)

    np.testing.assert_allclose(found.tidy(), slow.tidy(), rtol=1e-7)
    np.testing.assert_allclose(found.by("event").tidy(), slow.by("event").tidy(), rtol=1e-6)


@pytest.mark.parametrize("kind", ["event", "cohort"])
def test_imputations_errors_do_not_depend_on_rounding(kind):
    """When everyone adopts, many units have no influence on an effect, or a few bits of it."""
    data = adoption_panel(rng(), 36, 9, np.repeat(range(2, 8), 6))
    first, second = (
        el.did("y ~ d", rows, **PANEL, estimator="imputation").by(kind).tidy()
        for rows in (data, data.assign(y=data.y + 1 / 3, unit=-data.unit))
    )
    np.testing.assert_allclose(first, second, rtol=1e-7)
