"""Groups in el.quantile_regression: adjusted for in full, however they are spelled."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import econml_lite as el

every_selection = pytest.mark.parametrize("selection", [None, "double", "l1", "post_l1"])


def grouped(count, size, seed=0):
    """Each group's effect confounds a treatment effect of 1."""
    random, n = np.random.default_rng(seed), count * size
    g, t = np.divmod(np.arange(n), size)
    a, (x, e, v) = random.normal(size=count)[g], random.normal(size=(3, n))
    data = pd.DataFrame({"g": g, "t": t, "x": x, "d": a + v, "w": random.uniform(0.5, 2, n)})
    return data.assign(name=data.g.map("group {}".format), y=data.d + 2 * a + x + e)


@every_selection
@pytest.mark.parametrize(("count", "cluster"), [(50, None), (50, "g"), (12, "g")])
def test_every_spelling_of_a_group_gives_one_answer(selection, count, cluster):
    data, options = grouped(count, 15), {"selection": selection, "cluster": cluster, "weights": "w"}
    first, *others = (
        el.quantile_regression(f"y ~ d | x + {spelling}", data, **options)
        for spelling in ("fe(g)", "factor(g)", "name")
    )
    assert first.coef["d"] == pytest.approx(1, abs=0.25)
    for other in others:
        np.testing.assert_allclose(other.tidy(), first.tidy(), rtol=1e-5)
        assert "redundant" not in str(other)


@pytest.mark.parametrize("vcov", ["nid", "kernel", "iid"])
def test_effects_equal_their_dummies(vcov):
    data, options = grouped(30, 31), {"tau": 0.37, "weights": "w", "vcov": vcov}
    short = el.quantile_regression("y ~ d | x + fe(g) + fe(t)", data, **options)
    long = el.quantile_regression("y ~ d + x + factor(g) + factor(t)", data, **options)
    np.testing.assert_allclose(short.tidy().loc["d"], long.tidy().loc["d"], rtol=1e-5)
    np.testing.assert_allclose(short.predict(data), long.predict(data), atol=1e-8)


@every_selection
def test_predictions_include_every_effect(selection):
    data = grouped(40, 7).assign(x=lambda frame: frame.x + 2000)
    fit = el.quantile_regression("y ~ d | x + name + fe(t)", data, tau=0.3, selection=selection)
    np.testing.assert_allclose(data.y - fit.predict(data), fit.residuals, atol=1e-8)


@pytest.mark.parametrize(
    ("size", "tau", "cluster"), [(10, 0.5, None), (3, 0.7, None), (5, 0.25, "g"), (2, 0.5, "t2")]
)
def test_errors_match_the_spread_of_the_estimates_in_small_groups(size, tau, cluster):
    samples = (grouped(600 // size, size, seed) for seed in range(40))
    fits = [
        el.quantile_regression(
            "y ~ d | x + fe(g)", data.assign(t2=data.index % 59), tau=tau, cluster=cluster
        )
        for data in samples
    ]
    errors = np.array([(fit.coef["d"] - 1) / fit.se["d"] for fit in fits])
    assert 0.75 < np.sqrt(np.mean(errors**2)) < 1.25


@pytest.mark.parametrize("options", [{}, {"cluster": "g", "weights": "w"}, {"selection": "double"}])
def test_the_error_in_a_tail_of_small_groups_includes_the_bias(options):
    """The treatment doubles the spread, and five rows reach only halfway to the highest decile."""
    data = grouped(400, 5).assign(d=lambda frame: 1.0 * (frame.d > 0))
    data["y"] = data.g / 100 + data.x + (1 + data.d) * np.random.default_rng(1).normal(size=2000)
    fit = el.quantile_regression("y ~ d | x + fe(g)", data, tau=[0.5, 0.9], **options)
    bias = 1.2816 - fit.coef["d[0.9]"]
    assert bias > 0.4
    assert fit.se["d[0.9]"] == pytest.approx(bias, rel=0.5)
    assert not fit.by_tau[0.5].warnings
    assert "pulled towards the median" in fit.by_tau[0.9].warnings[0]


def test_pairs_cannot_tell_a_tail_from_the_median():
    fit = el.quantile_regression("y ~ d | fe(g)", grouped(200, 2), tau=[0.5, 0.8])
    assert fit.se.isna().tolist() == [False, True]
    assert "too few rows to tell that quantile from the median" in fit.warnings[0]


@pytest.mark.parametrize("selection", ["double", "l1", "post_l1"])
def test_always_keeps_a_control_out_of_the_penalty(selection):
    data = grouped(10, 20)
    assert "w" not in el.quantile_regression("y ~ d | x + w", data, selection=selection).selected
    assert (
        "w" in el.quantile_regression("y ~ d | x + always(w)", data, selection=selection).selected
    )


def test_selection_sees_a_control_that_varies_little_within_groups():
    data = grouped(40, 15)
    fits = [
        el.quantile_regression("y ~ d | x + fe(g)", each, selection="post_l1")
        for each in (data, data.assign(x=data.x + 100 * data.g))
    ]
    assert fits[1].selected == ["x", "d"]
    assert fits[1].coef["d"] == pytest.approx(fits[0].coef["d"])


@pytest.mark.parametrize("options", [{}, {"cluster": "g", "weights": "w"}])
def test_the_plotted_mean_effect_is_that_of_ols(options):
    model = "y ~ d | x + fe(g)", grouped(30, 8)
    mean = el.quantile_regression(*model, tau=[0.4, 0.6], **options)._mean_effect
    ols = el.ols(*model, **options)
    assert mean.coef["d"] == pytest.approx(ols.coef["d"])
    assert mean.se["d"] == pytest.approx(ols.se["d"], rel=0.01)


def cells(levels):
    """Two crossed factors with empty cells, and a treatment that is constant within cells."""
    random = np.random.default_rng(0)
    a = random.integers(0, levels, 600)
    b = (a + random.integers(0, 3, 600)) % levels
    d = random.normal(size=(levels, levels))[a, b]
    return pd.DataFrame({"a": a, "b": b, "d": d, "y": d + random.normal(size=600)})


@every_selection
@pytest.mark.parametrize("levels", [5, 8, 12])
def test_a_treatment_that_the_cells_determine_is_refused(selection, levels):
    with pytest.raises(el.DataError, match="treatment d is explained exactly"):
        el.quantile_regression("y ~ d | factor(a)*factor(b)", cells(levels), selection=selection)


def test_an_empty_cell_has_no_prediction():
    fit = el.quantile_regression("y ~ factor(a)*factor(b)", cells(5))
    assert fit.predict({"a": [0], "b": [1]}).notna().all()
    with pytest.raises(el.DataError):
        fit.predict({"a": [0], "b": [4]})


@pytest.mark.parametrize("tau", [0.5, 0.2])
def test_raw_powers_of_the_year_fit_as_well_as_centred_ones(tau):
    data = pd.read_csv(Path(__file__).with_name("qr_year3.csv"))
    raw = el.quantile_regression("y ~ tr | x + year + I(year^2) + I(year^3)", data, tau=tau)
    centred = el.quantile_regression("y ~ tr | x + poly(year, 3)", data, tau=tau)
    assert raw.objective == pytest.approx(centred.objective, rel=1e-8)
    if tau == 0.5:  # where every value from 0.657 to 0.786 fits equally well
        assert 0.657 <= raw.coef["tr"] <= 0.786


def test_double_selection_keeps_a_control_that_moves_only_the_treatment_within_groups():
    data = grouped(40, 15).assign(z=np.random.default_rng(1).normal(size=600))
    data = data.assign(d=data.d + 0.5 * data.z + 30 * (data.g % 2), y=data.y - data.d)
    assert "z" in el.quantile_regression("y ~ d | x + z + fe(g)", data, selection="double").selected


@pytest.mark.parametrize("cluster", [None, "g", "across"])
def test_in_groups_of_two_the_median_has_the_error_of_first_differences(cluster):
    data = grouped(3000, 2).assign(across=lambda frame: frame.index % 1001)
    fit = el.quantile_regression("y ~ d | x + fe(g)", data, cluster=cluster)
    changes = el.quantile_regression("y ~ 0 + d | x", data[["y", "d", "x"]].diff()[1::2])
    assert fit.coef["d"] == pytest.approx(changes.coef["d"])
    assert fit.se["d"] == pytest.approx(np.sqrt(np.pi / 2 / 3000), rel=0.15)
