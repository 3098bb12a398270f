"""A file means what it meant in the program that saved it. The figures are R's."""

import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import rdata
from support import simulated

import econml_lite as el
from econml_lite.formula.table import Table

FILES = Path(__file__).parent / "files"
LABELLED = ["labelled.dta", "labelled.sav", "labelled.rds"]


@pytest.fixture
def data():
    return simulated()


def load(name, **options):
    return el.load_data(FILES / name, **options)


@pytest.mark.parametrize(
    ("name", "formula", "slope", "rows"),
    [
        ("ts_shift.rds", "y ~ x", 1.9769, 200),
        ("spss_user_na.rds", "y ~ inc + x", 0.0981, 380),
        ("survey.sav", "y ~ inc + x", 0.0981, 380),
        ("yearly.dta", "y ~ year", 0.5083, 80),
        ("codes.csv", "y ~ d | fe(code)", 1.0566, 400),
        ("codes.xlsx", "y ~ d | fe(code)", 1.0566, 400),
        *[(name, "y ~ as.numeric(educ)", 0.0950, 400) for name in LABELLED],
    ],
)
def test_the_slope_is_the_one_that_r_gives(name, formula, slope, rows):
    fit = el.ols(formula, FILES / name)
    assert fit.coef.drop("(Intercept)", errors="ignore").iloc[0] == pytest.approx(slope, abs=5e-5)
    assert fit.nobs == rows


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("pwt.xlsx", r"\(Legend, Data\).*sheet="),
        ("two_frames.RData", r"\(a, b\).*sheet="),
        ("formula.xlsx", "cell B2"),
        ("total_us.csv", "row 52.*United States"),
        ("fredmd.csv", "row 2.*Transform:"),
        ("de_thousand.tsv", "column 'einwohner'"),
    ],
)
def test_a_doubtful_file_is_refused_by_name(name, cause):
    with pytest.raises(el.DataError, match=cause):
        load(name)


@pytest.mark.parametrize(
    "name",
    [
        *["grouped.rds", "data_table.rds", "zstd.rds", "with_a_model.RData"],
        *["transport.xpt", "sas.sas7bdat", "old_excel.xls"],
    ],
)
def test_one_table_from_many_programs(name):
    table = pd.DataFrame({"g": ["a", "a", "b", "b"], "x": [1.5, 2, 4, np.nan], "n": [4, 3, 2, 1]})
    pd.testing.assert_frame_equal(load(name), table, check_dtype=False)


def test_values_are_not_lost_or_invented():
    assert load("descending.rds")["year"].tolist() == list(range(2019, 2009, -1))
    assert load("unmarked.rds")["city"].tolist() == ["Zürich", "Genève"]
    assert (load("na_level.rds")["fna"] == "<NA>").sum() == load("write_table.txt")[
        "f"
    ].isna().sum()
    assert load("ext_missing.csv")["t"].isna().sum() == 7
    assert load("wdi.csv")["1961"].tolist() == [1.5, 1.5]
    assert load("trend.csv")["date"].equals(load("trend.xlsx")["date"])


def test_sheets_and_merged_cells():
    table = {"g": ["A", "A", "B", "B"], "y": [1, 2, 3, 4], "x": [2, 3, 5, 4]}
    for data in load("hidden_sheet.xlsx"), load("merged.xlsx"), load("pwt.xlsx", sheet="Data"):
        assert data.to_dict("list") == table
    assert load("two_frames.RData", sheet="b").to_dict("list") == {"z": [4, 5]}
    with pytest.raises(el.DataError, match="Did you mean 'Data'"):
        load("pwt.xlsx", sheet="data")


@pytest.mark.parametrize("name", LABELLED)
def test_codes_compute_and_labels_print(name):
    data = load(name)
    codes = pd.read_stata(FILES / "labelled.dta", convert_categoricals=False)
    for term in ["I(tag == 1)", "I(educ >= 12)", "I(educ %in% c(0, 6))", "log(kids + 1)"]:
        formula = f"y ~ {term} + ifelse(x > 0, educ, 0)"
        np.testing.assert_allclose(el.ols(formula, data).coef, el.ols(formula, codes).coef)
    by_label, by_code = (el.ols(f"y ~ I(educ > {v})", data).coef for v in ('"Middle"', 9))
    np.testing.assert_allclose(by_label, by_code)
    fit = el.ols("y ~ educ", data)
    assert fit.coef.index[1] == "educ[Primary]"
    np.testing.assert_allclose(fit.predict(codes), fit.predict(data))
    assert el.codebook(data).columns["x"] == Table(data).variable_labels["x"] == "An x"
    assert "16 = BA" in el.codebook(data).columns["educ"]


def test_codes_survive_ordinary_work_or_are_missed(tmp_path, monkeypatch):
    monkeypatch.setattr("econml_lite.reading.partitions.LARGE_CELLS", 0)
    data, formula = load("labelled.dta"), "y ~ as.numeric(educ)"
    data.to_parquet(tmp_path / "a.parquet")
    changed = [
        pd.concat([data[data.x > 0], data[data.x <= 0]]),
        data.merge(pd.DataFrame({"one": [1]}), how="cross"),
        data.drop(columns="educ").assign(educ=data["educ"].rename("other")),
        data.astype({"educ": str}),
        pickle.loads(pickle.dumps(data)),
        tmp_path / "a.parquet",
        el.load_data(tmp_path / "a.parquet").merge(pd.DataFrame({"one": [1]}), how="cross"),
        dd.from_pandas(data, 2),
    ]
    for each in changed:
        assert el.ols(formula, each).coef.iloc[1] == pytest.approx(0.0950, abs=5e-5)
    with pytest.raises(el.FormulaError, match=r"codes behind .* were lost"):
        el.ols(formula, data.assign(educ=data["educ"].cat.rename_categories(str.upper)))


@pytest.mark.parametrize("large", [False, True])
def test_lost_codes_are_never_replaced_by_positions(tmp_path, monkeypatch, large):
    monkeypatch.setattr("econml_lite.reading.partitions.LARGE_CELLS", 0 if large else 10**9)
    data = load("labelled.dta")
    data.merge(pd.DataFrame({"one": [1]}), how="cross").to_parquet(tmp_path / "joined.parquet")
    data.to_csv(tmp_path / "a.csv")
    without_codes = [
        pl.from_pandas(data),
        pd.read_stata(FILES / "labelled.dta"),
        tmp_path / "joined.parquet",
        dd.read_parquet(tmp_path / "joined.parquet"),
        tmp_path / "a.csv",
    ]
    for each in without_codes:
        for term in "as.numeric(educ)", "as.integer(droplevels(educ))":
            with pytest.raises(el.FormulaError, match="no known codes"):
                el.ols(f"y ~ {term}", each)
        for term in "I(educ >= 12)", "I(educ == 2)", "I(educ %in% c(1, 2))", "relevel(educ, 2)":
            with pytest.raises(el.FormulaError):
                el.ols(f"y ~ {term}", each)
    for each in data, *without_codes[1:3]:
        ranks = el.ols("y ~ as.numeric(factor(educ))", each)
        assert ranks.coef.iloc[1] == pytest.approx(0.352, abs=5e-4)


def test_a_category_of_numbers_is_not_taken_for_its_positions(data):
    data["year"] = np.resize([1990, 1991, 2020], len(data))
    slope = el.ols("y ~ year", data).coef.iloc[1]
    data["year"] = data["year"].astype("category")
    with pytest.raises(el.FormulaError, match=r"as.numeric\(as.character"):
        el.ols("y ~ as.numeric(year)", data)
    assert el.ols("y ~ as.numeric(as.character(year))", data).coef.iloc[1] == pytest.approx(slope)


def test_new_rows_of_text_may_all_be_missing(data):
    fit = el.ols("y ~ as.numeric(t)", data.assign(t=data["a"].astype(str)))
    assert fit.predict({"t": "unknown"}).isna().all()


def test_float_identifiers_that_may_have_merged_are_refused(data, tmp_path):
    data["firm"] += 1e17
    data.to_csv(tmp_path / "a.csv")
    for source in data, tmp_path / "a.csv":
        with pytest.raises(el.FormulaError, match="may have merged"):
            el.ols("y ~ d | fe(firm)", source)


def test_months_as_stata_writes_them_are_in_order():
    months = Table({"t": ["2020m10", "2020m2", "2019m12"]}).column("t")
    assert (months.levels, months.ordered) == (["2019m12", "2020m2", "2020m10"], True)


def test_a_named_index_holds_columns(data, tmp_path):
    data = data[["y", "x", "firm"]].assign(t=range(5, 5 + len(data)))
    expected = el.ols("y ~ x + t", data, cluster="firm").se
    for index in "t", ["firm", "t"]:
        data.set_index(index).to_parquet(path := tmp_path / "a.parquet")
        for source in data.set_index(index), path, el.load_data(path):
            np.testing.assert_allclose(el.ols("y ~ x + t", source, cluster="firm").se, expected)
    lazy = dd.from_pandas(data.set_index("t"), 2)
    np.testing.assert_allclose(el.ols("y ~ x + t", lazy, cluster="firm").se, expected)
    assert "t" not in el.ols("y ~ .", data.set_index("t")).coef


def test_folders_written_by_dask_and_polars(data, tmp_path):
    data = data[["y", "x", "a"]]
    dd.from_pandas(data, 2).to_parquet(tmp_path / "dask")
    pl.from_pandas(data).write_parquet(tmp_path / "polars", partition_by="a")
    for folder in tmp_path / "dask", tmp_path / "polars":
        for source in folder, el.load_data(folder):
            np.testing.assert_allclose(el.ols("y ~ .", source).coef, el.ols("y ~ .", data).coef)


def write_rds(frame, path):
    days = frame["day"].astype("int64") / 86_400e6  # rdata writes no dates
    rdata.write_rds(path, frame.assign(day=days).astype({"g": object, "firm": object}))


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "csv.gz": lambda frame, path: frame.to_csv(path, sep=";", decimal=","),
    "txt": lambda frame, path: frame.to_csv(path, sep=" ", na_rep=".", index=False),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, engine="openpyxl"),
    "dta": lambda frame, path: frame.to_stata(path, version=118, convert_dates={"day": "td"}),
    "sav": pyreadstat.write_sav,
    "xpt": pyreadstat.write_xport,
    "rds": write_rds,
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("suffix", WRITERS)
def test_the_fit_on_the_file_equals_the_fit_on_the_frame(tmp_path, suffix, seed):
    random, n = np.random.default_rng(seed), 60
    frame = pd.DataFrame(
        {
            "y": random.normal(size=n),
            "x": np.where(random.random(n) < 0.1, np.nan, random.normal(size=n) * 1000.0**seed),
            "w": random.integers(1, 5, n),
            "g": random.choice(["São Paulo", "a, b", "None"], n),
            "firm": random.choice([f"{'0' * (j % 2)}{j // 2}" for j in range(12)], n),
            "day": random.integers(-5000, 20_000, n).astype("M8[D]").astype("M8[us]"),
        }
    )
    WRITERS[suffix](frame, path := tmp_path / f"data.{suffix}")
    on_frame, on_file = (
        el.ols("y ~ x + g + day + fe(firm)", source, weights="w", cluster="firm")
        for source in (frame, path)
    )
    pd.testing.assert_series_equal(on_file.coef, on_frame.coef, rtol=1e-9, atol=0)
    pd.testing.assert_series_equal(on_file.se, on_frame.se, rtol=1e-9, atol=0)


@pytest.mark.parametrize("source", ["~ x + z", "~$locked.xlsx"])
def test_a_tilde_that_is_no_home_folder_gives_our_own_message(source):
    with pytest.raises(el.DataError):
        el.ols("y ~ x", source)


def test_two_spellings_of_a_number_are_named():
    data = pd.DataFrame({"x": ["650.5", "650.50", "651.5", "652.5"], "y": [1, 2, 4, 3]})
    with pytest.raises(el.DataError, match=r"both '650.5' and '650.50'. Write as.numeric"):
        el.ols("y ~ x", data)
