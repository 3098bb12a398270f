"""Identities, known truths and refusals of el.quantile_regression."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri
from support import simulated

import econml_lite as el
from econml_lite.methods.quantile import estimators
from econml_lite.methods.quantile.model import QuantileModel
from econml_lite.methods.quantile.penalty import L1Quantile
from econml_lite.model_frame.build import build_design

every_selection = pytest.mark.parametrize("selection", [None, "double", "l1", "post_l1"])


def wide(seed, n=150, p=200):
    """More controls than rows; x0 and x1 confound an effect of 1."""
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.normal(size=(n, p))).add_prefix("x")
    d = data.x0 + data.x1 + random.normal(size=n)
    return data.assign(d=d, y=d + data.x0 + 0.3 * data.x1 + random.standard_t(5, n))


def test_with_no_regressors_it_is_the_sample_quantile():
    data = simulated(101)
    assert el.quantile_regression("y ~ 1", data).coef.item() == pytest.approx(data.y.median())


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"cluster": ["firm", "a"]}])
@pytest.mark.parametrize("intercept", ["", "0 +"])
def test_the_bar_and_redundant_controls_change_nothing(options, intercept):
    data = simulated()
    long = el.quantile_regression(f"y ~ {intercept} d + x + z", data, tau=0.3, **options)
    short = el.quantile_regression(
        f"y ~ {intercept} d | x + z + I(x - z)", data, tau=0.3, **options
    )
    np.testing.assert_allclose(short.tidy().loc["d"], long.tidy().loc["d"], rtol=1e-7)
    assert "1 redundant control dropped" in str(short)


@every_selection
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_units_and_origins_do_not_matter(selection, unit):
    data, options = simulated(), {"selection": selection, "weights": "w", "tau": 0.7}
    moved = data.assign(y=(data.y + 1e4) * unit, x=(data.x + 1e4) / unit, w=data.w * unit)
    fit, other = (
        el.quantile_regression("y ~ d | x + z", each, **options) for each in (data, moved)
    )
    np.testing.assert_allclose([other.coef, other.se], [fit.coef * unit, fit.se * unit], rtol=1e-6)


def test_errors_follow_the_weighted_and_clustered_sandwich():
    data, tau = simulated(), 0.4
    options = {"tau": tau, "weights": "w"}
    fit = el.quantile_regression("y ~ d + x", data, **options)
    clustered = el.quantile_regression("y ~ d + x", data, cluster="firm", vcov="CR1", **options)
    z = ndtri(tau)
    h = (1.959964**2 * 1.5 * np.exp(-z * z) / (2 * np.pi) / (2 * z * z + 1) / 1000) ** (1 / 3)
    ends = el.quantile_regression("y ~ d + x", data, tau=[tau - h, tau + h], weights="w")
    f = 2 * h / np.diff(ends.predict(data))
    x = np.column_stack([np.ones(1000), data.d, data.x])
    wx = x * data[["w"]].to_numpy()
    directions = wx @ np.linalg.inv((wx * f).T @ x)
    np.testing.assert_allclose(fit.vcov, tau * (1 - tau) * directions.T @ directions, rtol=1e-5)
    residuals = fit.residuals.to_numpy()
    on_fit, scores = residuals == 0, tau - (residuals < 0)
    scores[on_fit] -= np.linalg.solve(wx[on_fit].T, scores @ wx)
    totals = pd.DataFrame(directions * scores[:, None]).groupby(data.firm).sum()
    np.testing.assert_allclose(clustered.vcov, totals.T @ totals * 50 / 49, rtol=1e-5)
    assert clustered.df == 49


def test_several_quantiles_share_one_covariance():
    data = simulated(20_000)
    fit = el.quantile_regression("y ~ d + x", data, tau=[0.75, 0.25])
    alone = el.quantile_regression("y ~ d + x", data, tau=0.75)
    assert list(fit.coef.index[2:4]) == ["d[0.25]", "d[0.75]"]
    np.testing.assert_allclose(fit.tidy().loc["d[0.75]"], alone.tidy().loc["d"])
    np.testing.assert_allclose(fit.by_tau[0.75].tidy(), alone.tidy())
    # With iid errors, the two quartiles' estimates have correlation 1/3.
    correlation = fit.vcov.loc["d[0.25]", "d[0.75]"] / fit.se["d[0.25]"] / fit.se["d[0.75]"]
    assert correlation == pytest.approx(1 / 3, abs=0.01)
    assert fit.test("d[0.25] = d[0.75]").pvalue > 0.01


@every_selection
def test_predictions_leave_a_share_tau_below(selection):
    data = simulated()
    fit = el.quantile_regression("y ~ d | poly(x, 2) + fe(g)", data, tau=0.2, selection=selection)
    predicted = pickle.loads(pickle.dumps(fit)).predict(data)
    np.testing.assert_allclose(data.y - predicted, fit.residuals, atol=1e-9)
    assert (data.y < predicted).mean() == pytest.approx(0.2, abs=0.015)


def test_a_category_of_one_is_a_harmless_control_but_has_no_error_of_its_own():
    data = simulated().assign(first=lambda frame: frame.index == 0)
    fit = el.quantile_regression("y ~ d | x + first", data, tau=0.33)
    without = el.quantile_regression("y ~ d | x", data[1:], tau=0.33)
    assert fit.coef["d"] == pytest.approx(without.coef["d"])
    assert fit.se["d"] == pytest.approx(without.se["d"], rel=0.01)
    long = el.quantile_regression("y ~ d + x + first", data, tau=0.33)
    assert long.se.isna().tolist() == [False, False, False, True]
    assert long.se["d"] == pytest.approx(fit.se["d"])
    assert "first" in long.warnings[0]


def test_the_pivotal_penalty_keeps_signal_and_leaves_noise():
    fits = [
        el.quantile_regression("d ~ . - y", wide(seed, 250), selection="l1") for seed in range(8)
    ]
    assert all({"x0", "x1"} <= set(fit.selected) for fit in fits)
    assert sum(len(fit.selected) - 2 for fit in fits) <= 1
    assert fits[0].se.isna().all()


def test_clusters_raise_the_penalty():
    data = wide(0, 60, 40).drop(columns="d").assign(y=np.random.default_rng(1).normal(size=60))
    copies = data.loc[data.index.repeat(10)].reset_index(names="person")
    naive = el.quantile_regression("y ~ . - person", copies, selection="l1")
    clustered = el.quantile_regression("y ~ .", copies, selection="l1", cluster="person")
    assert len(naive.selected) > 5
    assert len(clustered.selected) <= 1


def test_the_refit_is_a_plain_regression_on_what_was_selected():
    data = wide(0)
    refit = el.quantile_regression("y ~ d | .", data, selection="post_l1")
    plain = el.quantile_regression("y ~ " + " + ".join(refit.selected), data)
    assert refit.coef["d"] == pytest.approx(plain.coef["d"])


@pytest.mark.parametrize("efficient", [True, False])
def test_the_debiased_estimate_solves_the_orthogonal_score(efficient):
    data = wide(0)
    model = QuantileModel.of(build_design("y ~ d | .", data))
    x, y, last = model.x, data.y.to_numpy(), model.treatments[0]
    l1 = L1Quantile(x, np.ones(len(y)))
    *_, f = estimators.outcome_model(l1, y, 0.4, [last])
    w = f if efficient else 1
    v = x.to_array()[:, last] - x.matvec(estimators.treatment_models(l1, w * f, [last])[:, 0])
    estimate = estimators.debiased(model, l1, efficient, "robust", 0.4)
    assert abs(estimate.fit.scores @ (w * v)) < 1e-8
    assert np.ptp(f) > 0.1


def test_selection_keeps_the_estimand_when_the_effect_grows_with_the_spread():
    data = simulated(5000).assign(rich=lambda frame: frame.a >= 40, d=lambda frame: frame.z)
    data["y"] = (1 + 4 * data.rich) * (2 + data.d + data.x)
    plain = el.quantile_regression("y ~ d | rich + b", data)
    double = el.quantile_regression("y ~ d | rich + b", data, selection="double")
    efficient = el.quantile_regression("y ~ d | rich + b", data, selection="double", efficient=True)
    assert abs(double.coef["d"] - plain.coef["d"]) < plain.se["d"]
    assert efficient.coef["d"] < plain.coef["d"] - 3 * plain.se["d"]


def test_the_default_errors_survive_many_small_categories():
    data, options = simulated(), {"tau": 0.9}
    truth = np.sqrt(0.09 / 1000 / 2) * np.sqrt(2 * np.pi) * np.exp(ndtri(0.9) ** 2 / 2)
    default = el.quantile_regression("y ~ d | x + fe(firm)", data, **options)
    nid = el.quantile_regression("y ~ d | x + fe(firm)", data, vcov="nid", **options)
    assert nid.se["d"] < 0.7 * truth
    assert default.se["d"] == pytest.approx(truth, rel=0.2)
    assert "pooled density" in str(default)


def test_double_selection_covers_with_more_controls_than_rows():
    fits = [
        el.quantile_regression("y ~ d | .", wide(seed), selection="double") for seed in range(60)
    ]
    errors = np.array([(fit.coef["d"] - 1) / fit.se["d"] for fit in fits])
    assert abs(errors.mean()) < 0.35
    assert 0.7 < errors.std() < 1.25


def test_double_selection_takes_several_treatments():
    fit = el.quantile_regression("y ~ d + x0 + x5 | .", wide(0, 400), selection="double")
    assert (np.abs(fit.coef - [1, 1, 0]) < 3 * fit.se).all()
    assert (fit.se < 0.2).all()


def test_table_and_plot():
    data = simulated().rename(columns={"d": "$d_1$"})
    fit = el.quantile_regression("y ~ `$d_1$` | x", data, tau=np.arange(0.1, 0.4, 0.1)[:3])
    assert list(el.table(fit.by_tau).to_frame()) == ["0.1", "0.2", "0.3"]
    ax = fit.plot()
    ax.figure.canvas.draw()
    np.testing.assert_allclose(ax.lines[0].get_ydata(), fit.coef)
    assert ax.lines[1].get_ydata()[0] == pytest.approx(el.ols("y ~ `$d_1$` | x", data).coef.item())
    plt.close(ax.figure)


def test_a_thin_tail_is_pointed_out():
    assert "Only about 10 rows" in str(el.quantile_regression("y ~ d | x", simulated(), tau=0.01))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        *(("y ~ d", {"tau": tau}, "tau must lie") for tau in (0, 50, [], "0.5", np.nan, None)),
        ("y ~ d", {"quantile": 0.5}, "no option"),
        ("y ~ d", {"vcov": "HC3"}, "not available"),
        ("y ~ d", {"vcov": "iid", "cluster": "firm"}, "independent rows"),
        ("y ~ d", {"penalty": 3}, "needs a selection"),
        ("y ~ d", {"penalty": -3, "selection": "l1"}, "positive"),
        ("y ~ d", {"selection": "double"}, "two parts"),
        ("y ~ d | x", {"selection": "doubel"}, "'double'"),
        ("y ~ d | x", {"selection": "double", "vcov": "kernel"}, "without selection"),
        ("y ~ 0 + d | x", {"selection": "l1"}, "intercept"),
        ("y ~ d | x", {"efficient": True}, "goes with"),
        ("y ~ d | x | z", {}, "no instruments"),
        ("y ~ d | x + I(2 * d)", {}, "treatment d is explained"),
        ("y ~ d | x + I(2 * d)", {"selection": "double"}, "treatment d is explained"),
        ("y ~ I(0 * d)", {}, "must vary"),
        ("I(0 * y) ~ d", {}, "constant"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises((el.FormulaError, el.DataError), match=message):
        el.quantile_regression(formula, simulated(), **options)


def test_too_many_controls_points_to_selection():
    with pytest.raises(el.DataError, match="selection='double'"):
        el.quantile_regression("y ~ d | .", wide(0))


@pytest.mark.parametrize("selection", [None, "double"])
def test_a_count_gets_its_median_but_no_standard_error(selection):
    # The median flips between 2 and 3, so a normal test rejected this true null half the time.
    for seed in range(5):
        random = np.random.default_rng(seed)
        y, d = random.poisson(2.7, 1001), random.integers(0, 2, 1001)
        fit = el.quantile_regression("y ~ d | 1", {"y": y, "d": d}, selection=selection)

        assert fit.coef["d"] == pytest.approx(np.median(y[d == 1]) - np.median(y[d == 0]), abs=0.5)
        assert np.isnan(fit.se["d"])
        assert "exactly on the fit" in fit.warnings[0]


@pytest.mark.parametrize("selection", [None, "double"])
def test_a_censored_outcome_keeps_its_errors_above_the_censoring(selection):
    d, x, e = np.random.default_rng(0).normal(size=(3, 600))
    model = "y ~ d | x", {"y": np.maximum(0.2 * d + e, 0), "d": d, "x": x}
    fit, above = (
        el.quantile_regression(*model, tau=tau, selection=selection)
        for tau in ([0.1, 0.8, 0.9], [0.8, 0.9])
    )

    assert np.isnan(fit.se["d[0.1]"])
    assert fit.confint(joint=True).to_numpy()[1:] == pytest.approx(above.confint(joint=True).values)


def test_an_outcome_without_a_density_gets_no_error_from_any_choice():
    fit = el.quantile_regression("I(y > 3) ~ g", simulated(), vcov="nid")
    assert fit.se.isna().any()
    assert "repeats one value" in fit.warnings[0]


def test_a_line_through_the_origin_has_the_error_of_a_bootstrap():
    random = np.random.default_rng(0)
    d, e = random.normal(size=(2, 1000))
    samples = [np.arange(1000), *random.integers(0, 1000, (40, 1000))]
    fit, *draws = (
        el.quantile_regression("y ~ 0 + d", {"d": d[rows], "y": (d + e)[rows]}, tau=0.3)
        for rows in samples
    )
    assert fit.se["d"] == pytest.approx(np.std([draw.coef["d"] for draw in draws]), rel=0.35)


def test_the_pooled_density_gives_the_asymptotic_error_when_the_spread_differs():
    random = np.random.default_rng(0)
    g, d = np.arange(40_000) // 400, 1.0 * (random.random(40_000) < 0.5)
    data = {"g": g, "d": d, "y": g + (1 + 2 * d) * random.normal(size=40_000)}
    truth = np.sqrt(np.pi / 2 * (1 + 9) / 20_000)
    assert el.quantile_regression("y ~ d | fe(g)", data).se["d"] == pytest.approx(truth, rel=0.07)


@pytest.mark.parametrize("selection", [None, "double"])
def test_a_rare_treatment_has_a_wider_error_and_a_rarer_one_none(selection):
    def fit(treated, seed):
        y, d = np.random.default_rng(seed).normal(size=600), np.arange(600) < treated
        return el.quantile_regression("y ~ d | 1", {"y": y, "d": d}, selection=selection)

    assert np.isnan(fit(6, 0).se.item())
    assert "merge rare categories" in fit(6, 0).warnings[0]
    fits = [fit(12, seed) for seed in range(40)]
    spread = np.std([each.coef.item() for each in fits])
    assert 1 < np.mean([each.se.item() for each in fits]) / spread < 1.7


@pytest.mark.parametrize("spread", [1 / 4, 4])
@pytest.mark.parametrize("controls", ["x", "x + fe(g)"])
def test_a_rare_treatments_error_follows_its_own_spread(spread, controls):
    def error(scale, seed):
        d, (x, e) = 1.0 * (np.arange(900) < 25), np.random.default_rng(seed).normal(size=(2, 900))
        data = {"d": d, "x": x, "g": np.arange(900) % 30, "y": x + np.where(d, scale, 1) * e}
        return el.quantile_regression(f"y ~ d | {controls}", data).se.item()

    ratio = np.mean([error(spread, seed) / error(1, seed) for seed in range(4)])
    assert ratio == pytest.approx(spread, rel=0.5)
