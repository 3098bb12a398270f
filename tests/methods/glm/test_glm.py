"""Separation, short panels, selection and partitions, against slow and obvious answers."""

import copy
import pickle
from functools import reduce
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog, minimize
from scipy.special import expit, logsumexp
from scipy.stats import norm

import econml_lite as el
from econml_lite.cli import main
from econml_lite.methods.glm import incidental
from econml_lite.numerics.rows import Groups
from econml_lite.reading import partitions

DRAWS = 12


def panel(units=150, periods=4, seed=0):
    generator = np.random.default_rng(seed)
    unit, time = np.divmod(np.arange(units * periods), periods)
    n, effect = len(unit), generator.normal(size=units)[unit]
    x, d = effect / 2 + generator.normal(size=n), generator.integers(0, 2, n)
    index = d + x / 2 + effect
    return pd.DataFrame(
        {
            "y": 1 * (generator.random(n) < expit(index)),
            "count": generator.poisson(np.exp(index / 2 - 1)),
            "d": d,
            "x": x,
            "g": generator.choice(list("abc"), n),
            "w": generator.uniform(0.5, 2, n),
            "unit": unit,
            "time": time,
        }
    )


def separated_by_linear_programming(x, y, top):
    """The rows that some direction moves towards their outcome, while it harms no row."""
    sign, n = np.where(y == 0, -1.0, 1.0), len(y)
    at_edge = (y == 0) | (y == top)
    found = linprog(
        np.r_[np.zeros(x.shape[1]), -np.ones(n)],
        A_ub=np.c_[-sign[:, None] * x, np.eye(n)][at_edge],
        b_ub=np.zeros(at_edge.sum()),
        A_eq=np.c_[x, np.eye(n)][~at_edge],
        b_eq=np.zeros((~at_edge).sum()),
        bounds=[(None, None)] * x.shape[1] + [(0, int(edge)) for edge in at_edge],
    )
    return found.x[x.shape[1] :] > 0.5


@pytest.mark.parametrize("verb", ["logit", "probit", "poisson"])
@pytest.mark.parametrize("groups", ["factor(g) + factor(h)", "fe(g) + fe(h)"])
def test_the_rows_dropped_are_those_that_a_linear_programme_finds(verb, groups):
    for seed in range(DRAWS):
        generator = np.random.default_rng(seed)
        data = pd.DataFrame(generator.integers(0, 3, (24, 4)), columns=["a", "b", "g", "h"])
        data["c"] = generator.normal(size=24) * (generator.random(24) < 0.3)
        mean = expit(data.a - data.b + data.c - 0.5)
        data["y"] = generator.poisson(mean) if verb == "poisson" else generator.binomial(1, mean)
        x = np.c_[data[["a", "b", "c"]], np.eye(3)[data.g], np.eye(3)[data.h]]
        gone = separated_by_linear_programming(
            x, data.y.to_numpy(), np.inf if verb == "poisson" else 1
        )
        rank = np.linalg.matrix_rank(x[~gone]) if not gone.all() else 0
        exists = [
            rank and np.linalg.matrix_rank(np.delete(x[~gone], j, 1)) < rank for j in range(3)
        ]
        call = f"y ~ a + b + c | {groups}", data, verb
        if not any(exists):
            with pytest.raises(el.DataError, match=r"separation|predicts it perfectly"):
                el.fit(*call, drop_singletons=False)
        elif (~gone).sum() > rank:
            fit = el.fit(*call, drop_singletons=False)
            assert fit.fitted.index.tolist() == np.flatnonzero(~gone).tolist(), seed
            assert fit.coef.index.tolist() == [n for n, e in zip("abc", exists, strict=True) if e]


def test_a_separated_base_level_leaves_no_contrast():
    data = panel()
    data.loc[data.g == "a", "y"] = 0
    fit = el.logit("y ~ g + x", data)
    assert fit.separated == ["(Intercept)", "g[b]", "g[c]"]
    assert fit.coef["x"] == pytest.approx(el.logit("y ~ g + x", data[data.g != "a"]).coef["x"])
    assert "No finite coefficient" in str(fit)
    with pytest.raises(el.DataError, match=r"g\[b\], g\[c\] \(separation\)"):
        el.logit("y ~ g | x", data)


def test_an_extreme_row_is_not_taken_for_separation():
    data = panel()
    data.loc[data.y.idxmax(), "x"] = 1e4
    assert el.probit("y ~ d + x", data).nobs == len(data)


def test_the_corrected_logit_is_the_conditional_logit():
    data = panel(60, 5).sample(frac=0.85, random_state=0)
    groups = [(rows[["d", "x"]].to_numpy(), rows.y.to_numpy()) for _, rows in data.groupby("unit")]
    rivals = [
        np.array([x[list(ones)].sum(axis=0) for ones in combinations(range(len(y)), y.sum())])
        - y @ x
        for x, y in groups
    ]
    slow = minimize(lambda b: sum(logsumexp(each @ b) for each in rivals), [0, 0], tol=1e-9)

    fit = el.logit("y ~ d + x | fe(unit)", data, vcov="iid")
    np.testing.assert_allclose(fit.coef, slow.x, rtol=1e-5)
    assert fit.facts["Bias correction"] == "conditional (unit)"


def test_chances_given_the_total_hold_in_long_groups_beside_short_ones():
    generator, codes = np.random.default_rng(0), np.repeat(np.arange(5), [2, 7, 40, 300, 300])
    yes = generator.uniform(size=len(codes)) ** np.where(codes == 4, 40, 1)
    y = 1.0 * (generator.uniform(size=len(codes)) < yes)
    y[:2] = 0, 1
    found = incidental._chances_given_totals(yes, 1 - yes, y, Groups.of(codes))[0]
    for row in [0, 3, 20, 100, 400, 600]:
        own = np.flatnonzero(codes == codes[row])
        others = reduce(np.convolve, ([1 - p, p] for p in yes[own[own != row]]))
        total = int(y[own].sum())
        one, zero = yes[row] * others[total - 1], (1 - yes[row]) * others[total]
        assert found[row] == pytest.approx(one / (one + zero), rel=1e-7)


def test_with_pairs_the_plain_logit_is_twice_the_corrected_one():
    data = panel(200, 2)
    plain = el.logit("y ~ d + x | fe(unit)", data, bias_correction=False)
    np.testing.assert_allclose(plain.coef, 2 * el.logit("y ~ d + x | fe(unit)", data).coef, 1e-6)


@pytest.mark.parametrize(
    ("verb", "weights"), [("probit", None), ("logit", "w"), ("probit", "I(w^4)")]
)
def test_the_correction_removes_most_of_the_bias(verb, weights):
    generator = np.random.default_rng(0)
    data = panel(2000, 5)
    noise = getattr(generator, "logistic" if verb == "logit" else "normal")(size=len(data))
    data["y"] = 1 * (0.7 * data.x + generator.normal(size=2000)[data.unit] / 2 + noise > 0)
    call = "y ~ x | fe(unit)", data, verb
    assert el.fit(*call, weights=weights, bias_correction=False).coef["x"] > 0.7 * 1.2
    fit = el.fit(*call, weights=weights)
    assert fit.coef["x"] == pytest.approx(0.7, rel=0.12)
    assert fit.facts["Bias correction"] == "conditional (unit)"


@pytest.mark.parametrize(
    ("verb", "controls", "weights"),
    [("logit", "factor(unit) * x", None), ("probit", "fe(unit) + factor(unit):x", "w")],
)
def test_the_correction_allows_for_slopes_by_group(verb, controls, weights):
    generator = np.random.default_rng(0)
    data = panel(600, 8).assign(d=generator.normal(size=4800))
    noise = getattr(generator, "logistic" if verb == "logit" else "normal")(size=len(data))
    own = generator.normal(size=(2, 600))[:, data.unit] / 3
    data["y"] = 1 * (0.7 * data.d + own[0] + own[1] * data.x + noise > 0)
    fit = el.fit(f"y ~ d | {controls}", data, verb, weights=weights)
    assert fit._maximum.coef[-1] > 0.7 * 1.3
    assert fit.coef["d"] == pytest.approx(0.7, rel=0.08)
    assert "slopes by" in fit.facts["Bias correction"]


def test_a_row_with_next_to_no_weight_has_no_say_through_its_groups_total():
    data = panel(300, 4)
    light = (data.time == 0) & (data.unit % 3 == 0)
    fit = el.logit("y ~ d + x | fe(unit)", data.assign(w=np.where(light, 1e-7, 1)), weights="w")
    np.testing.assert_allclose(fit.coef, el.logit("y ~ d + x | fe(unit)", data[~light]).coef, 1e-5)


@pytest.mark.parametrize("verb", ["logit", "probit", "poisson"])
@pytest.mark.parametrize("units", [12, 40])
def test_the_spelling_of_groups_does_not_matter(verb, units):
    data = panel(units, 6).assign(name=lambda rows: "u" + rows.unit.astype(str))
    spellings = ["d | x + fe(unit)", "d | x + name", "d + x + factor(unit)", "d + x + fe(name)"]
    first, *others = (el.fit(f"y ~ {each}", data, verb) for each in spellings)
    for fit in others:
        assert fit.nobs == first.nobs
        assert fit.coef["d"] == pytest.approx(first.coef["d"], rel=1e-6)
        assert fit.se["d"] == pytest.approx(first.se["d"], rel=1e-6)
        assert fit.margins("d").coef["d"] == pytest.approx(first.margins("d").coef["d"], rel=1e-6)


def test_a_table_of_counts_is_corrected_as_its_rows_would_be():
    data = panel(30, 40)
    table = data.groupby(["unit", "d", "y"]).size().reset_index(name="n")
    expected = el.logit("y ~ d | fe(unit)", data).coef["d"]
    assert el.logit("y ~ d | fe(unit)", table, weights="n").coef["d"] == pytest.approx(
        expected, 5e-3
    )


def test_units_do_not_matter():
    data = panel()
    other = data.assign(x=1e9 + 1e5 * data.x, count=1e-9 * data["count"], w=1e7 * data.w)
    for formula in ("count ~ d | x", "count ~ d | x + fe(unit) + fe(time)"):
        fits = [el.poisson(formula, each, weights="w", cluster="unit") for each in (data, other)]
        pd.testing.assert_frame_equal(fits[0].tidy(), fits[1].tidy(), rtol=1e-6)


def test_fitted_values_and_predictions_carry_the_index():
    data = panel().set_axis([f"row {j}" for j in range(600)])
    data.loc["row 7", "x"] = np.nan
    fit = el.poisson("count ~ d | poly(x, 2) + offset(log(w)) + fe(unit) + fe(time)", data)
    predicted = pickle.loads(pickle.dumps(fit)).predict(data)

    np.testing.assert_allclose(predicted[fit.fitted.index], fit.fitted)
    np.testing.assert_allclose(
        fit.fitted + fit.residuals, data["count"][fit.fitted.index], atol=1e-12
    )
    np.testing.assert_allclose(fit.residuals.groupby(data.unit).sum(), 0, atol=1e-6)
    assert np.isnan(predicted["row 7"])
    assert (predicted.drop([*fit.fitted.index, "row 7"]) == 0).all()  # units with no count at all


def test_the_controls_are_those_of_the_long_formula():
    data = panel()
    long, short = (el.probit(f"y ~ d {bar} x + g", data, cluster="unit") for bar in "+|")
    pd.testing.assert_frame_equal(short.controls.tidy(), long.tidy().drop("d"), rtol=1e-6)


@pytest.mark.parametrize("verb", ["logit", "poisson"])
def test_double_selection_finds_a_confounder_that_barely_moves_the_outcome(verb):
    generator = np.random.default_rng(0)
    data = pd.DataFrame(generator.normal(size=(400, 450))).add_prefix("x")
    data["d"] = data.x0 + generator.normal(size=400) / 2
    data["y"] = generator.binomial(1, expit(data.d / 2 + 0.1 * data.x0 + 1.5 * data.x1))
    fit = el.fit("y ~ d | . + always(x9)", data, verb, selection="double")

    assert fit.selected == {"y": ["x1", "x9"], "d": ["x0", "x9"]}
    refit = el.fit("y ~ d | x0 + x1 + x9", data, verb)
    pd.testing.assert_frame_equal(fit.tidy(), refit.tidy(), rtol=1e-6)
    with pytest.raises(el.FormulaError, match="only the treatments"):
        fit.margins("x1")
    with pytest.raises(el.DataError, match="selection='double'"):
        el.fit("y ~ d | .", data, verb)


@pytest.mark.parametrize(
    ("verb", "formula", "options"),
    [
        ("probit", "y ~ d + leak + x", {"weights": "w", "cluster": "time"}),
        ("poisson", "count ~ d | x + offset(log(w)) + fe(unit) + fe(time)", {"cluster": "unit"}),
        ("logit", "y ~ d | x + fe(unit)", {}),
        ("logit", "y ~ d | factor(unit %% 14):x", {"weights": "w"}),
        ("logit", "y ~ d | x + g + w", {"selection": "double"}),
    ],
)
def test_partitions_give_the_answers_of_memory(verb, formula, options, tmp_path, monkeypatch):
    data = panel(90).assign(leak=lambda rows: 1 * (rows.y * rows.x > 1))
    data.loc[120:239, ["y", "count"]] = 0  # so that a whole partition is dropped
    expected = el.fit(formula, data, verb, **options)
    data.to_parquet(tmp_path / "rows.parquet", row_group_size=120)
    for name, value in {"LARGE_CELLS": 0, "MAX_LOADED_CELLS": 0, "PARTITION_ROWS": 120}.items():
        monkeypatch.setattr(partitions, name, value)
    fit = el.fit(formula, tmp_path, verb, **options)

    pd.testing.assert_frame_equal(fit.tidy(), expected.tidy(), rtol=1e-6)
    assert (fit.nobs, fit.separated) == (expected.nobs, expected.separated)
    assert fit.deviance == pytest.approx(expected.deviance)
    with pytest.raises(el.DataError, match="every row in memory"):
        fit.margins()


@pytest.mark.parametrize(
    ("verb", "formula", "options", "message"),
    [
        ("logit", "count ~ d", {}, "0/1 outcome or a share"),
        ("poisson", "x ~ d", {}, "never negative"),
        ("probit", "I(0 * y) ~ d", {}, "constant"),
        ("logit", "y ~ d | x | w", {}, "no instruments"),
        ("logit", "y ~ d | I(2 * d)", {}, "explained exactly"),
        ("logit", "y ~ I(unit > 9) + fe(unit)", {}, "must vary"),
        ("logit", "I(unit > 9) ~ d | fe(name)", {}, "No row is left"),
        ("logit", "I(x + 0 * y > 0) ~ d | x", {}, "x predicts"),
        ("logit", "y ~ d + x", {"selection": "double"}, "chooses among controls"),
        ("logit", "y ~ d | x", {"bias_correction": "no"}, "True or False"),
    ],
)
def test_bad_models_are_refused(verb, formula, options, message):
    data = panel().assign(name=lambda rows: rows.unit)
    with pytest.raises((el.DataError, el.FormulaError), match=message):
        el.fit(formula, data, verb, **options)


def test_the_summary_the_table_and_the_command_show_the_fit(capsys):
    wages, formula = el.load_data("wages"), "I(wage > 25) ~ female | educ"
    fit = el.logit(formula, wages)
    row = next(line for line in str(fit).splitlines() if line.startswith("female"))
    assert f"{fit.coef['female']:.3f}" in row
    assert f"{fit.margins().coef['female']:.4f} (" in row
    assert f"{fit.margins().coef['female']:.3f}" in str(el.table(fit, fit.margins(), digits=3))
    assert main([formula, "wages", "--method", "logit"]) == 0
    assert row in capsys.readouterr().out


@pytest.mark.parametrize("groups", ["| fe(unit)", "+ factor(unit)"])
def test_a_panel_is_corrected_when_few_of_its_groups_vary(groups):
    generator = np.random.default_rng(0)
    x = generator.normal(size=60)
    y = np.zeros(60)
    y[:16] = np.tile([1, 0], 8)
    pairs = pd.DataFrame({"y": y, "x": x, "unit": np.arange(60) // 2})
    plain = el.logit(f"y ~ x {groups}", pairs, bias_correction=False).coef["x"]
    # In pairs, the plain maximum is exactly twice the conditional one.
    assert el.logit(f"y ~ x {groups}", pairs).coef["x"] == pytest.approx(plain / 2, rel=1e-5)


def test_a_variable_in_the_offset_has_no_partial_marginal_effect():
    data = panel().assign(size=lambda frame: np.exp(frame.x))
    fit = el.poisson("count ~ d + log(size) + offset(log(size))", data)
    assert fit.margins().coef.index.tolist() == ["d"]
    for options in ({"variables": "size"}, {"variables": "d", "at": {"size": 2}}):
        with pytest.raises(el.FormulaError, match="in the offset"):
            fit.margins(**options)


def test_the_fixed_effects_complete_the_index():
    data = panel()
    data.loc[data.time == 0, "count"] = 0
    fit = el.poisson("count ~ d + x + fe(unit) + fe(time)", data)
    rows, effects = data.loc[fit.fitted.index], fit.fixed_effects
    index = rows[["d", "x"]] @ fit.coef + sum(rows[name].map(effects[name]) for name in effects)

    np.testing.assert_allclose(np.exp(index), fit.fitted)
    assert effects["time"].index[0] == 1
    assert effects["time"].iloc[0] == 0
    assert not hasattr(el.poisson("count ~ d", data), "fixed_effects")


def test_a_chosen_confounder_is_not_lost_when_it_changes_the_weights():
    """In this sample, once x0 is in the weights, each Lasso falls just short of choosing it."""
    generator = np.random.default_rng(75)
    data = pd.DataFrame(generator.normal(size=(500, 100))).add_prefix("x")
    data["d"] = data.x0 / 2 + generator.normal(size=500)
    data["y"] = generator.binomial(1, expit(data.d + data.x0 / 2))
    assert "x0" in el.logit("y ~ d | .", data, selection="double").selected["y"]


@pytest.mark.parametrize("verb", ["logit", "probit", "poisson"])
@pytest.mark.parametrize("controls", ["x + g", "x * g + fe(unit)", "factor(unit) * x"])
def test_a_pickled_fit_gives_the_same_answers(verb, controls):
    fit = el.fit(f"y ~ d | {controls}", panel(30, 40), verb, cluster="time", weights="w")
    fresh, summary = pickle.loads(pickle.dumps(fit)), str(fit)
    margins = fit.margins().tidy()
    for other in (fresh, pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit), fit):
        assert str(other) == summary
        pd.testing.assert_frame_equal(other.margins().tidy(), margins)
    pd.testing.assert_frame_equal(fresh.controls.tidy(), fit.controls.tidy())
    assert str(fresh.wild_bootstrap(seed=1)) == str(fit.wild_bootstrap(seed=1))


def test_absorbed_controls_say_where_their_values_are():
    data = panel().assign(name=lambda rows: "u" + rows.unit.astype(str))
    fit = el.poisson("count ~ d | name", data)
    with pytest.raises(AttributeError, match=r"absorbs name .* fit\.fixed_effects"):
        _ = fit.controls
    assert list(fit.fixed_effects) == ["name"]
    assert el.poisson("count ~ d + name", data).coef["d"] == pytest.approx(fit.coef["d"])


def steep_panel(seed):
    """Small groups with slopes of their own, in which most outcomes are all but certain."""
    generator = np.random.default_rng(seed)
    unit = np.repeat(np.arange(30), generator.integers(8, 25, 30))
    n = len(unit)
    d = generator.exponential(1, n) ** 2 / 3
    columns = {
        "y": 1 * (7 * d - 3 + generator.logistic(size=n) > 0),
        "hour": generator.integers(6, 20, (30, 3))[unit, generator.integers(0, 3, n)],
        "day": generator.integers(0, 25, n),
        "w": generator.lognormal(0, 0.5, n),
    }
    return pd.DataFrame({"d": d, "unit": unit, **columns})


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("days", ["", "+ fe(day)"])
@pytest.mark.parametrize("verb", ["logit", "probit"])
def test_the_correction_copes_with_groups_that_are_almost_separated(verb, days, seed):
    call = f"y ~ d | factor(unit) * hour {days}", steep_panel(seed), verb
    plain = el.fit(*call, weights="w", bias_correction=False).coef["d"]
    assert 0.3 * plain < el.fit(*call, weights="w").coef["d"] < plain


def test_a_maximum_that_rounding_hides_costs_only_its_own_coefficient():
    data = steep_panel(0)
    fit = el.probit("y ~ d | factor(unit) * hour", data, weights="w", bias_correction=False)
    dummies, sign = np.eye(30)[data.unit], 2 * data.y.to_numpy() - 1
    x = sign[:, None] * np.c_[data.d, dummies, dummies * (data[["hour"]].to_numpy() - 12) / 5]

    def loss(coef):
        index, w = x @ coef, data.w.to_numpy()
        return -w @ norm.logcdf(index), -(w * np.exp(norm.logpdf(index) - norm.logcdf(index))) @ x

    slow = minimize(loss, np.zeros(61), jac=True, tol=1e-7)
    assert fit.coef["d"] == pytest.approx(slow.x[0], rel=1e-5)


@pytest.mark.parametrize("controls", ["factor(g) * hour", "factor(h) * hour + fe(g)"])
def test_a_pickle_holds_no_dense_design(controls):
    generator, n = np.random.default_rng(0), 20_000
    data = pd.DataFrame(generator.integers(0, [100, 20, 5], (n, 3)), columns=["g", "h", "hour"])
    data["d"] = generator.normal(size=n)
    data["count"] = generator.poisson(np.exp(data.d / 2))
    fit = el.poisson(f"count ~ d | {controls}", data)
    fit.margins()

    assert len(pickle.dumps(fit)) < 20 * data["d"].nbytes
    if "fe" not in controls:  # the rows of the controls repeat, which must not hide their sparsity
        assert fit._found.likelihood.regressors.sparse
