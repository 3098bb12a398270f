import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import econml_lite as el
from econml_lite.methods.decomposition.by_row import Contributions
from econml_lite.methods.decomposition.evidence import Evidence

REFERENCES = ["pooled", 0, 1, "average", "size_weighted", "pooled_without_dummy"]


def workers(n=600, seed=0):
    """The groups differ in their controls and in the returns to them."""
    random = np.random.default_rng(seed)
    d = 1 * (random.random(n) < 0.4)
    x = random.normal(size=n) + d / 2
    a, b = random.binomial(2, 0.4 + 0.2 * d), random.integers(0, 4, n)
    y = x * (1 + d / 2) + a**2 / 2 + b * (d - 0.3) + random.normal(size=n) * (1 + d)
    return pd.DataFrame(
        {
            "y": y,
            "d": d,
            "sex": np.where(d, "woman", "man"),
            "x": x,
            "a": np.array(list("pqr"))[a],
            "b": np.array(list("stuv"))[b],
            "firm": random.integers(0, 30, n),
            "w": random.uniform(0.5, 2, n),
        }
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"vcov": "iid"},
        {"weights": "w", "cluster": "firm"},
        {"cluster": "firm", "vcov": "CR1"},
        {"strata": "a", "weights": "w"},
    ],
)
@pytest.mark.parametrize("controls", ["x + a", "x + fe(firm) + fe(b)"])
def test_the_pooled_totals_are_the_short_and_long_regressions(controls, options):
    data = workers().assign(x=lambda frame: frame.x.mask(frame.index < 9))
    fit = el.decompose(f"y ~ d | {controls}", data, **options)
    long = el.ols(f"y ~ d | {controls}", data, **options)
    default = {"vcov": "HC1"} if "fe" in controls and not options else {}
    short = el.ols("y ~ d | 1", data.dropna(), **options, **default)

    for part, regression in {"gap": short, "unexplained": long}.items():
        assert fit.coef[part] == pytest.approx(regression.coef["d"])
        assert fit.se[part] == pytest.approx(regression.se["d"], rel=1e-3)
    assert fit.detail.sum()[["explained", "unexplained"]].tolist() == pytest.approx([*fit.coef[1:]])


def test_gelbachs_parts_are_the_formula_for_omitted_variables():
    data = workers()
    fit = el.decompose("y ~ x + a | d + w", data, weights="w")
    long = el.ols("y ~ x + a + d + w", data, weights="w").coef

    for control in ("d", "w"):
        auxiliary = el.ols(f"{control} ~ x + a", data, weights="w").coef.drop("(Intercept)")
        found = fit.detail["explained"].xs(control, level="term")
        assert found.to_dict() == pytest.approx((auxiliary * long[control]).to_dict())
    assert fit.coef["unexplained[a[q]]"] == pytest.approx(long["a[q]"])


@pytest.mark.parametrize("reference", REFERENCES)
def test_the_errors_are_those_of_the_delta_method(reference):
    """The derivative in a cluster's weight is its influence, which covers the means too."""
    data = workers(300).assign(block=np.arange(300) % 5)

    def everything(frame, **options):
        fit = el.decompose(
            "y ~ d | x * a + fe(b)", frame, reference=reference, weights="w", **options
        )
        return fit, np.r_[fit.coef, fit.by_term.coef]

    class Blocks(el.Variance):
        short_name = "HC0"

        def of_rows(self, influence):
            totals = pd.DataFrame(influence).groupby(data.block).sum().to_numpy()
            return totals.T @ totals

        def scores(self, influence):
            return influence.scores

    fit, at = everything(data, vcov=Blocks())
    nudged = (data.assign(w=data.w * (1 + 1e-6 * (data.block == j))) for j in range(5))
    slopes = np.array([(everything(frame)[1] - at) / 1e-6 for frame in nudged])

    np.testing.assert_allclose(np.r_[fit.se, fit.by_term.se], np.hypot.reduce(slopes), rtol=1e-4)


@pytest.mark.parametrize("reference", ["pooled", 1])
@pytest.mark.parametrize(
    "controls", ["x + a + b", "x * a + a * b", "a + a:x + a:b", "flexible(x + a + b)"]
)
def test_no_base_level_matters(controls, reference):
    data = workers()
    reordered = data.assign(
        a=pd.Categorical(data.a, list("rpq")), b=pd.Categorical(data.b, list("vuts"))
    )
    one, other = (
        el.decompose(f"y ~ d | {controls}", frame, reference=reference)
        for frame in (data, reordered)
    )

    pd.testing.assert_frame_equal(one.detail, other.detail, rtol=1e-7)
    assert one.detail.sum()[["explained", "unexplained"]].tolist() == pytest.approx([*one.coef[1:]])


@pytest.mark.parametrize("options", [{}, {"reference": 0}, {"tau": 0.4}])
def test_spelling_and_units_do_not_matter(options):
    data, options = workers(), options | {"vcov": "HC1", "weights": "w"}
    plain = el.decompose("y ~ d | x + a + b", data, **options)
    other_units = data.assign(x=1e6 * data.x, w=1e-4 * data.w)
    for controls in ("x + a + fe(b)", "x + fe(a) + fe(b)", "x + C(a, contr.sum) + i(b, ref='u')"):
        fit = el.decompose(f"y ~ sex | {controls}", other_units, **options)

        np.testing.assert_allclose(fit.tidy().iloc[:, :2], plain.tidy().iloc[:, :2], rtol=1e-5)
        np.testing.assert_allclose(fit.detail, plain.detail, rtol=1e-5)


def test_a_level_can_name_the_reference():
    data = workers().assign(code=lambda frame: frame.d + 1)
    expected = el.decompose("y ~ d | x", data, reference=0).coef.tolist()

    for group, level in [("sex", "man"), ("sex", 0), ("factor(code)", 1), ("I(d > 0)", False)]:
        fit = el.decompose(f"y ~ {group} | x", data, reference=level)
        assert fit.coef.tolist() == pytest.approx(expected)
    with pytest.raises(el.FormulaError, match="Did you mean 'woman'"):
        el.decompose("y ~ sex | x", data, reference="women")


def test_a_redundant_control_is_listed_but_a_clusters_category_is_not():
    fit = el.decompose("y ~ d | x + I(2 * x) + b", workers(), cluster="b")

    assert [note for note in fit.notes if "redundant" in note] == [
        "1 redundant control dropped: I(2*x)."
    ]


def test_terms_that_cannot_be_told_apart_share_a_row():
    data = workers().assign(region=lambda frame: np.where(frame.firm < 10, "east", "west"))
    detail = el.decompose("y ~ d | x + region + fe(firm)", data).detail["explained"].dropna()
    without = el.decompose("y ~ d | x + fe(firm)", data).detail["explained"].dropna()

    assert detail.to_dict() == pytest.approx(without.rename({"firm": "region + firm"}).to_dict())


@pytest.mark.parametrize("controls", ["x + b", "x + fe(b)"])
def test_a_level_without_the_reference_group_is_refused(controls):
    data, formula = workers().query("not (b == 's' and d == 0)"), f"y ~ d | {controls}"

    for options in ({}, {"tau": 0.5}):
        with pytest.raises(el.DataError, match="d = 1 have no counterpart with d = 0"):
            el.decompose(formula, data, reference=0, **options)
    for reference in (1, "pooled"):
        fit = el.decompose(formula, data, reference=reference)
        unexplained = fit.detail["unexplained"].dropna()
        assert list(unexplained.index) == ["x", "(Intercept) + b"]
        assert unexplained.sum() == pytest.approx(fit.coef["unexplained"])
        assert fit.se.notna().all()


def test_a_lone_row_in_the_reference_group_cannot_carry_the_estimate():
    data = workers()
    data = data.drop(data.query("b == 's' and d == 0").index[1:])
    fit = el.decompose("y ~ d | x + b", data, reference=0)

    assert fit.se.isna().tolist() == [False, True, True]
    assert "alone in their category" in fit.warnings[0]


def test_a_lone_row_cannot_show_its_groups_returns():
    data = workers()
    data = data.drop(data.query("b == 's' and d == 0").index[1:])
    fit = el.decompose("y ~ d | x + b", data)

    assert fit.se.notna().all()
    assert fit.detail["unexplained_se"].isna().tolist() == [False, True, True]
    assert "alone in their category" in " ".join(str(fit).split())


def test_with_one_category_reweighting_matches_its_cells():
    data = workers()
    odds = data.groupby("b").d.transform(lambda d: d.mean() / (1 - d.mean()))
    matched = np.quantile(data.y, 0.3, weights=odds * (1 - data.d), method="inverted_cdf")
    own = np.quantile(data.y[data.d == 0], 0.3, method="inverted_cdf")

    for controls in ("b", "fe(b)"):
        fit = el.decompose(f"y ~ d | {controls}", data, reference=0, tau=0.3)
        assert fit.coef["explained"] == pytest.approx(matched - own)


def test_two_large_effects_leave_the_pooled_totals():
    random = np.random.default_rng(0)
    data = workers(60_000).assign(firm=random.integers(0, 1200, 60_000), id=np.arange(60_000) // 9)
    fit = el.decompose("y ~ d | x + fe(firm) + fe(id)", data)

    assert fit.se.notna().all()
    assert "only the largest fixed effect" in " ".join(str(fit).split())
    with pytest.raises(el.DataError, match="only the largest fixed effect"):
        fit.by_term.tidy()


@pytest.mark.parametrize("options", [{}, {"cluster": "firm", "weights": "w"}])
def test_with_a_learner_the_unexplained_part_is_dmls(options):
    data = workers().assign(men=lambda frame: 1 - frame.d, fold=lambda frame: frame.firm % 4)
    options = options | {"learner": "linear", "folds": "fold"}
    effects = [("pooled", "d", "slope", 1), (0, "d", "att", 1), (1, "men", "att", -1)]
    for reference, treated, estimand, sign in effects:
        fit = el.decompose("y ~ d | x + a + b", data, reference=reference, **options)
        effect = el.dml(f"y ~ {treated} | x + a + b", data, estimand=estimand, **options)

        assert fit.coef["unexplained"] == pytest.approx(sign * effect.coef.iloc[0], rel=1e-6)
        assert fit.se["unexplained"] == pytest.approx(effect.se.iloc[0], rel=1e-6)


def test_a_learner_keeps_singletons_in_the_gap():
    data = workers().assign(
        firm=lambda frame: frame.firm.mask(frame.index < 40, np.arange(len(frame)) + 99)
    )
    fit = el.decompose("y ~ d | x + fe(firm)", data, learner="linear", repeats=1)

    assert fit.coef["gap"] == pytest.approx(data.groupby("d").y.mean().diff().iloc[1])
    assert fit.se.notna().all()


def test_at_quantiles_the_parts_add_up_and_follow_the_outcome():
    data, taus = workers(), [0.25, 0.75]
    fit = el.decompose("y ~ d | x + a", data, tau=taus, reference=1)
    scaled = el.decompose("I(5 - 100 * y) ~ d | x + a", data, tau=0.75 - 1e-9, reference=1)

    for tau, one in fit.by_tau.items():
        zero, first = (np.quantile(data.y[data.d == g], tau, method="inverted_cdf") for g in (0, 1))
        assert one.coef["gap"] == pytest.approx(first - zero)
        assert one.detail["explained"].sum() == pytest.approx(one.coef["explained"])
        pd.testing.assert_frame_equal(one.detail, fit.detail.loc[tau])
    np.testing.assert_allclose(scaled.coef, -100 * fit.by_tau[0.25].coef)
    np.testing.assert_allclose(scaled.se, 100 * fit.by_tau[0.25].se, rtol=0.02)


def test_an_interval_reaches_the_next_heap():
    """Each median is on a knife's edge between two values."""
    data = workers(4000).assign(y=np.random.default_rng(1).integers(0, 4, 4000))
    fit = el.decompose("y ~ d | x", data, tau=0.5)

    assert (1.96 * fit.se >= 1).all()
    assert fit.detail["explained_se"].isna().all()


def test_a_far_tail_has_no_error():
    fit = el.decompose("y ~ d | x", workers(), tau=[0.5, 0.995])

    assert fit.se.isna().tolist() == [False, True] * 3
    assert fit.by_tau[0.5].warnings == []
    assert "rows beyond" in fit.by_tau[0.995].warnings[0]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ d + x", {}, "needs controls"),
        ("y ~ d | x | w", {}, "no instruments"),
        ("y ~ d | x + d:x", {}, "contains what it is meant to explain"),
        ("y ~ d - 1 | x", {}, "intercept"),
        ("y ~ a | x", {"reference": "p"}, "compares two groups"),
        ("y ~ w | x", {"tau": 0.5}, "compares two groups"),
        ("y ~ d | x", {"tau": 50}, "between 0 and 1"),
        ("y ~ d | x", {"tau": 0.5, "reference": "average"}, "blends linear coefficients"),
        ("y ~ d | x", {"folds": 3}, "Name a learner"),
    ],
)
def test_what_has_no_meaning_is_refused(formula, options, message):
    with pytest.raises(el.FormulaError, match=message):
        el.decompose(formula, workers(), **options)


@pytest.mark.parametrize(
    "options", [{}, {"tau": [0.3, 0.6]}, {"learner": "linear", "repeats": 1, "tau": [0.3, 0.6]}]
)
def test_a_fit_pickles_prints_and_makes_a_table(options):
    fit = pickle.loads(pickle.dumps(el.decompose("y ~ sex | x + a", workers(), **options)))

    assert "sex = woman less sex = man" in str(fit)
    assert "unexplained" in el.table(fit.by_tau if options else fit).to_text()
    assert fit.plot().get_title("left") == "sex = woman less sex = man"
    plt.close("all")


def test_the_waterfall_ends_at_the_gap():
    fit = el.decompose("y ~ d | x + a + b", workers())
    *steps, gap = fit.plot().patches
    plt.close("all")

    ends = [bar.get_x() + bar.get_width() for bar in steps]
    assert [bar.get_x() for bar in steps] == pytest.approx([0, *ends[:-1]])
    assert ends[-1] == pytest.approx(gap.get_width()) == pytest.approx(fit.coef["gap"])


@pytest.mark.parametrize("tau", [None, 0.5])
def test_poor_overlap_is_met_with_a_reference_that_avoids_it(tau):
    data = workers().assign(x=lambda frame: frame.x + 3.5 * frame.d)
    for reference in (0, 1, "pooled"):
        fit = el.decompose("y ~ d | x", data, reference=reference, tau=tau, learner="linear")
        advised = any("reference='pooled'" in warning for warning in fit.warnings)
        assert advised == (reference != "pooled")


def test_the_summary_says_what_the_learner_did_and_says_it_once():
    data = workers(200).assign(x=lambda frame: frame.x.mask(frame.index < 5))
    fit = el.decompose("y ~ d | x + fe(firm)", data, learner="auto", repeats=1)
    assert "balanced" in fit.facts["Score"]
    assert "unexplained" in fit.facts["Allowance for bias"]
    assert str(fit).count("5 rows dropped") == 1

    at_median = el.decompose("y ~ d | x + fe(firm)", data, learner="linear", tau=0.5, repeats=1)
    assert any("lacks an arm" in note for note in at_median.notes)


@pytest.mark.parametrize("options", [{}, {"cluster": "firm"}])
@pytest.mark.parametrize("controls", ["x + w + I(x^2)", "a + b", "x + fe(a) + fe(b)", "x + near"])
def test_sums_over_rows_give_the_covariance_of_the_rows_in_full(controls, options, monkeypatch):
    data = workers().assign(near=lambda frame: 1e5 * frame.d + frame.w)
    model = {"formula": f"y ~ sex | {controls}", "reference": 0, "weights": "w", **options}
    quick = el.decompose(data=data, **model).by_term
    monkeypatch.setattr(Evidence, "_has_closed_form", False)
    monkeypatch.setattr(Contributions, "gram", lambda rows: rows.array().T @ rows.array())
    slow = el.decompose(data=data, **model).by_term

    scale = np.outer(slow.se, slow.se)
    np.testing.assert_allclose(quick.covariance / scale, slow.covariance / scale, atol=1e-7)
    np.testing.assert_allclose(quick.pvalue, slow.pvalue, atol=1e-7)
