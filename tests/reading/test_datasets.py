import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import dataset

from econml_lite.errors import DataError
from econml_lite.reading.datasets import catalogue, codebook, load_data

ROOT = Path(__file__).parents[2]
CATALOGUE = catalogue().set_index("name")
JUICE = b"sales,price\n10,1.5\n20,2.5\n"


def least_squares(outcome, *regressors):
    columns = np.column_stack([*regressors, np.ones(len(outcome))]).astype(float)
    return np.linalg.lstsq(columns, outcome)[0][0]


def documented_columns(name):
    for key in codebook(name).columns:
        if span := re.fullmatch(r"(\D+)(\d+) to \1(\d+)", key):
            yield from (f"{span[1]}{j}" for j in range(int(span[2]), int(span[3]) + 1))
        else:
            yield from key.split(", ")


@pytest.mark.parametrize("name", CATALOGUE.index)
def test_each_data_set_is_as_the_catalogue_describes_it(name):
    data = dataset(name)
    assert data.shape == tuple(CATALOGUE.loc[name, ["rows", "columns"]])
    assert sorted(data.columns) == sorted(documented_columns(name))
    assert {type(column) for column in data.columns} == {str}
    pd.testing.assert_index_equal(data.index, pd.RangeIndex(len(data)), exact=True)


def test_the_manual_lists_each_data_set_with_its_credit():
    manual = (ROOT / "docs" / "data.md").read_text(encoding="utf-8")
    for name, rows in CATALOGUE["rows"].items():
        book = codebook(name)
        assert f"| `{name}` | {book.title} | {rows:,} | {book.credit} | {book.licence} |" in manual


def test_wages_gives_the_known_gender_gap():
    wages = load_data("wages")
    assert list(wages["educ"].cat.categories) == ["lhs", "hsg", "sc", "cg", "ad"]
    cells = pd.get_dummies(wages.groupby(["educ", "region"], observed=True).ngroup())
    controls = [cells.mul((wages["exp"] / 20 - 1) ** power, axis=0) for power in range(4)]
    gap = least_squares(wages["wage"], wages["female"], *controls)
    assert gap == pytest.approx(-4.170435199, abs=1e-9)


def test_cps2012_gives_the_lecture_estimate_from_its_added_columns():
    cps = dataset("cps2012")
    dummies = pd.get_dummies(cps[["educ", "region"]], drop_first=True, prefix="", prefix_sep="")
    assert list(dummies) == ["sc", "cg", "mw", "so", "we"]
    assert (dummies == cps[list(dummies)]).all(axis=None)
    powers = [cps["exp"] ** power for power in (1, 2, 3)]
    assert round(least_squares(cps["wage"], cps["female"], dummies, *powers), 2) == -1.83


def test_the_parts_of_blp_line_up():
    cars = dataset("blp")
    controls = cars[["hpwt", "air", "mpd", "space"]].assign(constant=1.0)
    exogenous = cars.filter(like="sum_").join(controls)
    price = exogenous @ np.linalg.lstsq(exogenous, cars["price"])[0]
    assert least_squares(cars["y"], price, controls) == pytest.approx(-0.135710280351, rel=1e-9)


def test_the_other_rules_from_file_to_data_set():
    assert (dataset("eminent_domain")["x50"] == 1).all()
    assert dataset("pension")["inc"].dtype == float
    assert dataset("minwage").isna().any().loc[lambda missing: missing].index.tolist() == [
        "state_mw"
    ]
    assert dataset("ajr_table4")["baseco"].count() == 64


def test_installed_data_sets_load_without_slow_imports():
    script = (
        "import sys; from econml_lite.reading.datasets import load_data;"
        "load_data('wages'); load_data('card');"
        "print({'linearmodels', 'pooch', 'rdata'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert printed.strip() == "set()"


def test_changing_a_frame_does_not_change_the_next_one():
    wages = load_data("wages")
    wages.loc[0, "wage"] = -1
    assert load_data("wages").loc[0, "wage"] == pytest.approx(20.67307663)


@pytest.mark.parametrize("function", [load_data, codebook])
def test_a_misspelt_name_gets_a_suggestion(function):
    with pytest.raises(DataError, match="Did you mean 'pension'"):
        function("pensoin")


@pytest.mark.parametrize(
    ("source", "cause"),
    [(None, "not a NoneType"), ("https://example.org/a.csv", "web address"), ("a.csv", "no file")],
)
def test_other_sources_are_refused(source, cause):
    with pytest.raises(DataError, match=cause):
        load_data(source)


def test_a_path_is_read(tmp_path):
    (tmp_path / "juice.csv").write_bytes(JUICE)
    for path in (tmp_path / "juice.csv", str(tmp_path / "juice.csv")):
        assert load_data(path)["price"].tolist() == [1.5, 2.5]


def test_a_codebook_prints_its_columns_and_credit():
    book = codebook("prop99")
    for shown in (repr(book), book._repr_html_()):
        assert "PacksPerCapita" in shown
        assert "Abadie, Diamond and Hainmueller (2010)" in shown
    assert "GPL (&gt;= 2)" in book._repr_html_()
