"""Descriptive statistics and scatter plots, against pandas, SciPy and regressions."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_ind
from support import simulated

import econml_lite as el
from econml_lite.cli import main
from econml_lite.report.plots.estimates import balance


@pytest.fixture
def data():
    frame = simulated().assign(t=lambda frame: 1 * (frame.z > 0.5))
    frame.loc[:49, "x"] = np.nan
    yield frame
    plt.close("all")


def test_a_frame_alone_is_described_column_by_column(data):
    data = data.assign(name=data.index.astype(str) + "a", empty=np.nan).rename(columns={"d": "a b"})
    found = el.describe(data)
    names = ["y", "a b", "x"]
    expected = data[names].describe().loc[["count", "mean", "std", "min", "50%", "max"]].T
    np.testing.assert_allclose(found.loc[names], expected)
    assert found.loc["g[q]", "Mean"] == pytest.approx((data.g == "q").mean())
    assert "name, empty" in str(found)


def test_a_difference_has_welchs_error(data):
    found = el.describe("y + x ~ t", data, difference=True, common_sample=False)
    for name in ("y", "x"):
        treated, others = (data[name][data.t == t].dropna() for t in (1, 0))
        gap, error = found.loc[name, ["Difference", "Std. error"]]
        assert gap == pytest.approx(treated.mean() - others.mean())
        assert gap / error == pytest.approx(ttest_ind(treated, others, equal_var=False).statistic)


@pytest.mark.parametrize(
    "options",
    [{"cluster": "firm"}, {"vcov": "HC1"}, {"cluster": "firm", "vcov": "CR1"}, {"strata": "t"}],
)
def test_differences_are_those_of_a_regression(data, options):
    options = {"weights": "w", "subset": "a > 30", **options}
    found = el.describe("x ~ g", data, statistics=["mean", "sd"], difference=True, **options)
    fit = el.ols("x ~ g", data, **options)
    expected = [fit.coef["g[q]"], fit.se["g[q]"]]
    assert found.loc["x", "Difference, g = q"].tolist() == pytest.approx(expected)
    assert found.table().to_frame()["Difference, g = q"].iloc[1] == f"({expected[1]:.3f})"


def test_whole_weights_repeat_rows(data):
    data["k"] = 1 + data.index % 3
    found = el.describe("~ y", data, statistics=["mean", 0.3, "sd"], weights="k").loc["y"]
    y = data.y.repeat(data.k)
    sd = y.std(ddof=0) * np.sqrt(1000 / 999)
    assert found.tolist() == pytest.approx(
        [y.mean(), np.quantile(y, 0.3, method="inverted_cdf"), sd]
    )


def test_subsets_may_overlap(data):
    found = el.describe("~ x", data, subset={"All": None, "Old": "a > 40"}, statistics="median")
    assert found.loc["x"].tolist() == [data.x.median(), data.x[data.a > 40].median()]
    assert found.loc["Observations", "Old"] == data.x[data.a > 40].count()


@pytest.mark.parametrize("controls", ["", " | x + fe(firm)"])
@pytest.mark.parametrize("bins", [0, 10])
def test_a_scatters_lines_are_the_regressions(data, controls, bins):
    formula = f"y ~ d{controls}"
    ax = el.scatter(
        formula, data, by="t", weights="w", bins=bins, labels={"d": "Dose", "t = 0": "Off"}
    )
    fits = el.ols(formula, data, split="t", weights="w")
    for line, points, fit in zip(ax.lines, ax.collections, fits, strict=True):
        (x0, x1), (y0, y1) = line.get_data()
        assert (y1 - y0) / (x1 - x0) == pytest.approx(fit.coef["d"])
        assert len(points.get_offsets()) == (bins or fit.nobs)
    assert ax.get_xlabel().startswith("Dose")
    assert ax.get_legend().get_texts()[0].get_text().startswith("Off: slope")


def test_labels_and_titles_reach_every_text(data):
    options = {"labels": {"y": "Pay in $", "d": "Dose", "t": "Arm"}, "title": "$1 or $2"}
    density, diagram = el.density("y ~ t", data, **options), el.diagram("y ~ d", data, **options)
    assert density.get_xlabel() == r"Pay in \$"
    assert density.get_legend().get_texts()[1].get_text() == "Arm = 1"
    assert "Treatments\nDose" in [text.get_text() for text in diagram.texts]
    assert density.get_title("left") == diagram.get_title("left") == r"\$1 or \$2"


def test_a_balance_plot_leads_with_the_worst_and_hides_none_that_weighting_spoilt():
    before = np.linspace(0.01, 1, 50)
    frame = pd.DataFrame({"Before": before, "After": np.r_[2, np.zeros(49)]}).rename("v{}".format)
    ax = balance(frame, labels={"v49": "Worst"})
    names = [tick.get_text() for tick in ax.get_yticklabels()]
    plt.close(ax.figure)
    assert (names[0], names[-1], len(names)) == ("Worst", "v0", 40)


def test_the_command_prints_many_fits_as_their_table(data, tmp_path, capsys):
    data.to_parquet(path := tmp_path / "data.parquet")

    def printed(formula, *options):
        assert main([formula, str(path), *options]) == 0
        return capsys.readouterr().out.rstrip()

    many = el.ols("y ~ d | sw0(x)", data, split="t", subset="a > 30", cluster="firm", vcov="CR2")
    options = ["--split", "t", "--subset", "a > 30", "--cluster", "firm", "--vcov", "CR2"]
    assert printed("y ~ d | sw0(x)", *options) == str(many)
    assert printed("y ~ d | sw0(x)", *options, "--stars") == str(el.table(many, stars=True))
    assert printed("y ~ d", "--strata", "g") == str(el.ols("y ~ d", data, strata="g"))
    quantiles = el.quantile_regression("y ~ d | x", data, tau=[0.25, 0.5, 0.75])
    options = ["--method", "quantile_regression", "--tau", "0.25,0.5", "--tau", "0.75"]
    assert printed("y ~ d | x", *options) == str(quantiles)


@pytest.mark.parametrize("vcov", ["robust", "CR2", "CR3"])
def test_many_groups_differences_are_a_regressions_and_one_cluster_gives_no_error(data, vcov):
    data["h"] = pd.Categorical(np.where(data.firm == data.firm[0], 12, data.index % 12))
    options = {"cluster": "firm", "weights": "w", "vcov": vcov}
    found = el.describe("x ~ h", data, difference=True, **options)
    errors = found.loc["x"].filter(like="Std. error")

    np.testing.assert_allclose(errors, el.ols("x ~ h", data, **options).se[1:])
    assert errors.isna().tolist() == [False] * 11 + [True]
    assert "difference for h = 12: it would not be identified" in " ".join(found.attrs["notes"])
