"""What a table says about its fits, and where."""

import re

import docx
import numpy as np
import pytest
from support import simulated

import econml_lite as el


@pytest.fixture(scope="module")
def data():
    return simulated()


def row(table, name):
    return table.to_frame().loc[name].tolist()


def test_ticks_follow_the_terms_however_they_were_written(data):
    formulas = ["d | 1", "d | (x + g)", "d | g + x + fe(firm)", "d + x | g", "d | x*g"]
    table = el.table([el.ols(f"y ~ {each}", data) for each in formulas], keep="d")
    for name in ("x + g", "x", "g"):
        assert row(table, name) == ["No", "Yes", "Yes", "Yes", "Yes"]
    assert row(table, "x*g") == ["No", "No", "No", "No", "Yes"]
    assert row(table, "firm fixed effects") == ["No", "No", "Yes", "No", "No"]


def test_many_controls_that_come_and_go_together_share_a_row(data):
    noise = np.random.default_rng(7).normal(size=(30, len(data)))
    wide = data.assign(**{f"c{j}": column for j, column in enumerate(noise)})
    fits = el.ols(f"y ~ d | {' + '.join(wide.columns[-30:])} + sw0(x)", wide)
    frame = el.table(fits).to_frame()
    assert frame.loc["c0, c1, c2, c3, c4, c5, c6, c7 and 22 more"].tolist() == ["Yes", "Yes"]
    assert frame.loc["x"].tolist() == ["No", "Yes"]


def test_no_row_beneath_the_estimates_has_a_gap(data):
    fits = [
        el.ols("y ~ d | x", data, weights="w"),
        el.ols("y ~ d | x + fe(firm) | z", data),
        el.post_lasso("y ~ d | x + g", data, selection="double"),
        el.dml("y ~ d | x", data, learner="linear", repeats=1),
        el.quantile_regression("y ~ d | x", data, tau=0.25),
        el.quantile_regression("y ~ d | x", data, tau=0.75),
    ]
    table = el.table(fits)
    assert (table.to_frame() != "").all().all()
    methods = row(table, "Method")
    assert "double" in methods[2]
    assert "linear" in methods[3]
    assert ["0.25" in methods[4], "0.75" in methods[5]] == [True, True]
    assert row(table, "Weights")[:2] == ["w", "none"]
    assert "Instruments: z in (2)." in table


def test_outcomes_and_samples_head_their_columns(data):
    fits = el.ols("c(y, x) ~ d | 1", data, subset={"Everyone": None, "Old": "a > 40"})
    table = el.table(fits, outcome_mean=True, spanners={"": 2, "Rest": 2})
    assert row(table, "Sample") == ["Everyone", "Everyone", "Old", "Old"]
    assert row(table, "Outcome") == ["y", "x", "y", "x"]
    assert row(table, "Outcome mean")[3] == f"{data.x[data.a > 40].mean():.3f}"
    assert r"Sample & \multicolumn{2}{c}{Everyone} & \multicolumn{2}{c}{Old}" in table.to_latex()
    assert r"\cmidrule(lr){4-5}" in table.to_latex()
    assert "Sample: a > 40." in el.table(el.ols("y ~ d", data, subset="a > 40"))


def test_panels_hold_their_own_figures_and_share_the_rest(data):
    fits = el.ols("c(y, x) ~ d | sw0(g)", data)
    frame = el.table(fits, panels="outcome").to_frame()
    assert frame.equals(el.table(panels={"y": fits[:2], "x": fits[2:]}).to_frame())
    assert [name for name in frame.index if name] == [
        *("Panel A. y", "d", "R²", "Panel B. x", "d", "R²"),
        *("g", "Method", "Observations"),
    ]
    assert frame.loc["d"].to_numpy().ravel().tolist() == [f"{fit.coef['d']:.3f}" for fit in fits]
    with pytest.raises(el.FormulaError, match="A has 1, B has 2"):
        el.table(panels={"A": fits[0], "B": fits[2:]})


def test_rows_go_by_their_names_in_the_summary(data):
    fit = el.ols("y ~ d | x | z", data, cluster="firm")
    (long,) = re.findall(r"First-stage F \(.*\)", str(fit))
    for name in (long, "First-stage F"):
        assert row(el.table(fit, rows=[name]), name) == [f"{fit.first_stage_f:,.1f}"]
    table = el.table(fit, rows=[..., "Anderson-Rubin 95%"])
    assert list(table.to_frame().index[-3:]) == [
        "First-stage F",
        "Anderson-Rubin 95%",
        "Observations",
    ]


def test_points_line_up_and_rows_share_their_decimals(data):
    fits = [el.ols("y ~ d + x", data.assign(y=data.y * k)) for k in (30_000, 100)]
    table = el.table(fits, stars=[0.05, 0.001], rows=[])
    cells = table.to_frame().to_numpy().ravel()
    assert {len(re.search(r"\.(\d+)", cell)[1]) for cell in cells} == {3}
    lines = table.to_text().splitlines()[2:8]
    assert len({tuple(found.start() for found in re.finditer(r"\.", s)) for s in lines}) == 1
    assert "** p < 0.001, * p < 0.05." in table


def test_a_weak_fit_is_warned_of_with_its_valid_set(data):
    strong, weak = el.ols("y ~ d | x | z", data), el.ols("y ~ d | x | a", data)
    (warning,) = re.findall('<p class="warning".*?</p>', el.table(strong, weak).to_html())
    assert "(2): weak instruments" in warning
    assert "Anderson-Rubin 95% set: (-∞" in warning


def test_other_libraries_results_share_our_rows(data):
    smf = pytest.importorskip("statsmodels.formula.api")
    from linearmodels import IV2SLS, PanelOLS

    panel = data.assign(t=data.groupby("firm").cumcount()).set_index(["firm", "t"])
    pairs = [
        (el.ols("y ~ d + g", data), smf.ols("y ~ d + C(g)", data).fit(cov_type="HC3", use_t=True)),
        (
            el.ols("y ~ d | x | z", data, vcov="HC0"),
            IV2SLS.from_formula("y ~ 1 + x + [d ~ z]", data).fit(),
        ),
        (
            el.ols("y ~ d + fe(firm)", data, vcov="iid"),
            PanelOLS.from_formula("y ~ d + EntityEffects", panel).fit(),
        ),
    ]
    for pair, keep in zip(pairs, ["*", "d", "d"], strict=True):
        frame = el.table(pair, keep=keep).to_frame()
        same = frame.drop(["Method", "Standard errors", "First-stage F"], errors="ignore")
        assert same["(1)"].tolist() == same["(2)"].tolist()
    assert frame.loc["firm fixed effects"].tolist() == ["Yes", "Yes"]


def test_labels_can_come_from_the_data(data):
    data = data.copy()
    with pytest.raises(el.FormulaError, match="have none"):
        el.table(el.ols("y ~ d", data), labels="data")
    data.attrs["variable_labels"] = {"y": " Pay", "d": "Dose", "x": "Size", "firm": "Firm"}
    frame = el.table(el.ols("y ~ d | x + fe(firm)", data), labels="data").to_frame()
    assert {"Dose", "Size", "Firm fixed effects"} <= set(frame.index)
    assert frame.loc["Outcome", "(1)"] == "Pay"


def test_titles_panels_spanners_and_notes_stay_text(data, tmp_path):
    text = r"=<i>&_%$\x{|*"
    fits = el.ols("y ~ d | sw0(x)", data)
    table = el.table(panels={text: fits}, spanners={text: 2}, title=text, notes=text)
    assert table.to_html().count("&lt;i&gt;&amp;") == 4
    assert table.to_markdown().count(r"&lt;i&gt;&amp;\_") == 5
    assert table.to_latex().count(r"\&\_\%\$\textbackslash{}x\{") == 4
    table.save(tmp_path / "t.csv")
    assert not re.search('(^|,)"?=', (tmp_path / "t.csv").read_text("utf-8-sig"), re.MULTILINE)
    table.save(tmp_path / "t.docx")
    document = docx.Document(tmp_path / "t.docx")
    assert [document.paragraphs[at].text for at in (0, -1)] == [text, text]
    cells = [[cell.text for cell in each.cells] for each in document.tables[0].rows]
    assert cells[0] == ["", text, text]
    assert ["d", *(f"{fit.coef['d']:.3f}" for fit in fits)] in cells


@pytest.mark.parametrize(
    "options",
    [{"stars": [5]}, {"spanners": {"A": 2}}, {"panels": "x"}, {"stages": True}, {"notes": 1}],
)
def test_bad_options_are_named(data, options):
    with pytest.raises(el.FormulaError, match=next(iter(options))):
        el.table(el.ols("y ~ d", data), **options)


def test_ticks_tell_categories_from_numbers_and_products_from_other_products(data):
    controls = ["factor(a)", "a", "fe(a)", "flexible(x + z) + b", "flexible(x + z + b)"]
    table = el.table([el.ols(f"y ~ d | {each}", data) for each in controls])
    assert row(table, "factor(a)") == ["Yes", "No", "Yes", "No", "No"]
    assert row(table, "a") == ["No", "Yes", "No", "No", "No"]
    assert row(table, "flexible(x + z + b)") == ["No", "No", "No", "No", "Yes"]


def test_a_term_has_either_its_coefficients_or_a_tick(data):
    short, long = el.ols("y ~ d", data), el.ols("y ~ d + factor(g)", data)
    assert row(el.table(short, long, drop="g"), "g") == ["No", "Yes"]
    fits = el.ols("y ~ d | factor(g) + x", data), el.post_lasso("y ~ d | x", data)
    frame = el.table(fits, controls=True).to_frame()
    assert "factor(g)" not in frame.index
    assert frame.loc["g[q]", "(1)"] == f"{el.ols('y ~ d + g + x', data).coef['g[q]']:.3f}"
    assert frame.loc["x"].iloc[1].tolist() == ["Yes", "Yes"]


def test_the_stages_are_the_separate_regressions(data):
    options = {"cluster": "firm", "weights": "w"}
    fits = el.ols("y ~ d | x | z", data, **options), el.ols("y ~ d | x", data, **options)
    frame = el.table(fits, stages=True, controls=True, keep=["d", "z", "x"]).to_frame()
    first, plain = el.ols("d ~ z + x", data, **options), el.ols("y ~ d + x", data, **options)
    for heading, fit in [("Panel B. First stage: d", first), ("Panel C. OLS", plain)]:
        start = list(frame.index).index(heading) + 1
        expected = [[f"{b:.3f}", f"({se:.3f})"] for b, se in zip(fit.coef, fit.se, strict=True)]
        assert frame["(1)"].iloc[start : start + 4].tolist() == [*expected[1], *expected[2]]
        assert not frame["(2)"].iloc[start : start + 4].any()


def test_no_tick_denies_what_a_method_does_by_itself(data):
    panel = data.assign(u=data.index // 5, p=data.index % 5)
    panel["t"] = 1 * ((panel.u < 80) & (panel.p > 2))
    did, two_way = el.did("y ~ t", panel, unit="u", time="p"), el.ols("y ~ t | fe(u)", panel)
    assert row(el.table(did, two_way), "u fixed effects") == ["n/a", "Yes"]
    ate = el.dml("y ~ t | x", panel, estimand="ate", learner="linear", repeats=1)
    assert row(el.table(ate, ate.cate("~ g")), "x") == ["Yes", "n/a"]


def test_effects_that_enter_as_dummies_are_ticked(data):
    fits = el.random_effects("y ~ d | sw0(fe(g))", data, unit="firm")
    assert row(el.table(fits), "g fixed effects") == ["No", "Yes"]


def test_a_dot_is_spelt_out(data):
    assert row(el.table(el.ols("y ~ d | .", data[["y", "d", "x", "g"]])), "x + g") == ["Yes"]


def test_other_libraries_weights_and_spellings_are_recognised(data):
    smf = pytest.importorskip("statsmodels.formula.api")
    data = data.assign(size=np.exp(data.z))
    ours = el.ols("y ~ log(size) + I(x^2)", data, weights="size")
    theirs = "y ~ np.log(size) + I(x**2)"
    weighted, plain = smf.wls(theirs, data, weights=data["size"]), smf.ols(theirs, data)
    table = el.table(ours, weighted.fit(), plain.fit(), smf.rlm(theirs, data).fit())
    assert row(table, "Weights") == ["size", "yes", "none", "none"]
    for name in ("log(size)", "I(x^2)"):
        assert row(table, name)[0] == row(table, name)[1]


def test_a_note_opens_no_list_in_markdown(data):
    text = el.table(el.ols("y ~ d", data), notes=["1. One", "- two", "1.5 m"]).to_markdown()
    assert text.splitlines()[-5::2] == ["1\\. One", "\\- two", "1.5 m"]


def test_labels_reach_the_legend_of_a_ladder(data):
    figure = el.coefplot(el.ols("y ~ d | csw0(x)", data), labels={"x": "Age"}).figure
    texts = figure.findobj(lambda artist: hasattr(artist, "get_text"))
    assert any("Age" in each.get_text() for each in texts)


def test_a_row_for_always_ticks_only_the_fits_that_have_it(data):
    controls = ["always(g) + x", "fe(g) + x", "g + x", "always(g + x)"]
    rows = el.table([el.post_lasso(f"y ~ d | {each}", data) for each in controls]).to_frame()

    assert rows.loc["always(g)"].tolist() == ["Yes", "No", "No", "Yes"]
    assert rows.loc["g fixed effects"].tolist() == ["No", "Yes", "No", "No"]
    assert rows.loc["g"].tolist() == ["Yes"] * 4
