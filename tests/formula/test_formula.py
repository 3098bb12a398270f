"""The formula language: names, base levels, R's logic, errors and limits."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import simulated

import econml_lite as el


@pytest.fixture(scope="module")
def data():
    return simulated(200).assign(flag=lambda frame: frame.a > 40)


@pytest.mark.parametrize(
    ("terms", "names", "base"),
    [
        ("g", ["g[q]", "g[r]", "g[s]"], "g = p"),
        ("relevel(g, 'r')", ["g[p]", "g[q]", "g[s]"], "g = r"),
        ("C(g, Treatment(reference='s'))", ["g[p]", "g[q]", "g[r]"], "g = s"),
        ("factor(g, levels = c('s', 'p'))", ["g[p]"], "g = s"),
        ("flag", ["flag"], "flag = FALSE"),
        ("d + d:g", ["d", "d:g[q]", "d:g[r]", "d:g[s]"], "g = p"),
        ("d:g", ["d:g[p]", "d:g[q]", "d:g[r]", "d:g[s]"], None),
        ("cut(a, c(0, 30, Inf))", ["cut(a, c(0, 30, Inf))[(30,Inf]]"], "= (0,30]"),
        ("log( w )+poly(d,2)", ["log(w)", "poly(d, 2)[1]", "poly(d, 2)[2]"], None),
    ],
)
def test_coefficient_names_and_base_levels(data, terms, names, base):
    fit = el.ols(f"y ~ {terms} | x", data)
    assert list(fit.coef.index) == names
    assert base in fit.summary() if base else "Base level" not in fit.summary()


def test_a_category_keeps_its_order_and_loses_its_empty_levels(data):
    ordered = data.assign(g=pd.Categorical(data.g, ["empty", "s", "r", "q", "p"]))
    assert list(el.ols("y ~ g | x", ordered).coef.index) == ["g[r]", "g[q]", "g[p]"]
    enum = pl.from_pandas(data).with_columns(pl.col("g").cast(pl.Enum(list("srqp"))))
    assert list(el.ols("y ~ g | x", enum).coef.index) == ["g[r]", "g[q]", "g[p]"]
    holed = data.assign(y=data.y.where(data.g != "p"))
    assert list(el.ols("y ~ g | x", holed).coef.index) == ["g[r]", "g[s]"]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("u > 0 & v > 0", [1, np.nan, 0, 0]),
        ("u > 0 | v > 0", [1, 1, np.nan, 0]),
        ("!(v > 0)", [0, np.nan, np.nan, 1]),
        ("v %in% c(2, 3)", [1, 0, 0, 0]),
        ("is.na(v)", [0, 1, 1, 0]),
        ("-u^2", [-1, -4, -9, -16]),
        ("2^-1^2 + 0*u", [0.5] * 4),
        ("u %% 3", [1, 2, 0, 2]),
        ("u %/% 3", [0, 0, -1, -2]),
        ("u %in% -3:1", [1, 0, 1, 0]),
        ("pmax(u, v, na.rm = T)", [2, 2, -3, -1]),
        ("ifelse(v > 0, u, 7)", [1, np.nan, np.nan, 7]),
        ("np.abs(u)**2 // 2", [0, 2, 4, 8]),
        ("u - quantile(u, 0.25)", [4.25, 5.25, 0.25, -0.75]),
        ("2020 - 18 - u", [2001, 2000, 2005, 2006]),
        ("u %in% TRUE", [1, 0, 0, 0]),
        ("v %in% c(NA, -1)", [0, 1, 1, 1]),
        ("signif(u * 1234, 2)", [1200, 2500, -3700, -4900]),
        ("addNA(v)", [2, 3, 3, 1]),
        ("round(u / 2)", [0, 1, -2, -2]),
    ],
)
def test_expressions_follow_r(expression, expected):
    data = pd.DataFrame({"u": [1, 2, -3, -4], "v": [2, np.nan, np.nan, -1]})
    found = el.design(f"~ as.numeric({expression})", data).treatments.iloc[:, 0]
    np.testing.assert_allclose(found.reindex(range(4)), expected)


def test_summaries_weigh_repeated_rows(wages):
    terms = "I(exp - quantile(exp, 0.37)) + scale(exp) + I(exp / IQR(exp)) + poly(exp, 2)"
    found, exp = el.design(f"wage ~ female | {terms}", wages).controls.to_numpy(), wages.exp
    np.testing.assert_allclose(found[:, 1], exp - exp.quantile(0.37))
    np.testing.assert_allclose(found[:, 2], (exp - exp.mean()) / exp.std())
    np.testing.assert_allclose(found[:, 3], exp / (exp.quantile(0.75) - exp.quantile(0.25)))
    np.testing.assert_allclose(found[:, 4:].T @ found[:, 4:], np.eye(2), atol=1e-10)


@pytest.mark.parametrize(
    ("terms", "rank"),
    [
        ("d + x - 1 + 1", 3),
        ("d + 1 + x + 0", 2),
        ("factor(g, labels = c('a', 'a', 'b', 'b')) + factor(g):flag", 8),
        ("0 + x + z:flag + x:g", 6),
    ],
)
def test_intercepts_and_coding_give_rs_rank(data, terms, rank):
    assert el.ols(f"y ~ {terms}", data).rank == rank


@pytest.mark.parametrize(
    ("test", "count"),
    [
        ("day %in% c('2020-01-01', '2020-01-02')", 2),
        ("day %in% as.Date(c('2020-01-01', '2020-01-02'))", 2),
        ("day >= '2020'", 29),
        ("berlin >= '2020-01-01'", 29),
        ("as.Date(text) >= as.Date('2020-01-01')", 29),
        ("category == '2020-01-01'", 1),
        ("hour >= '2020-03-31 12:00'", 24),
        ("as.Date(hour) == '2020-03-31'", 24),
        ("never > day", 60),
    ],
)
def test_dates_compare_by_the_local_calendar(test, count):
    day = pd.Series(pd.date_range("2019-12-01", periods=60))
    data = pd.DataFrame({"day": day, "text": day.astype(str), "category": day.astype("category")})
    data["berlin"], data["never"] = day.dt.tz_localize("Europe/Berlin"), datetime.date(9999, 1, 1)
    data["hour"] = pd.date_range("2020-03-30", periods=60, freq="h")
    assert el.design(f"~ as.numeric({test})", data).treatments.sum().item() == count
    assert el.design("~ factor(day)", data).treatments.columns[0] == "day[2019-12-02]"


def test_date_objects_keep_their_own_clocks_and_their_gaps():
    noon = datetime.datetime(1970, 1, 2, 12, tzinfo=datetime.UTC)
    same_instant = noon.astimezone(datetime.timezone(datetime.timedelta(hours=6)))
    days = [datetime.date(1970, 1, 9), None, datetime.date(1970, 1, 3)]
    data = pd.DataFrame({"zoned": [noon, noon, same_instant] * 2, "day": days * 2}, dtype=object)
    columns = el.design("~ as.numeric(zoned) + as.numeric(day)", data).treatments
    assert columns.to_numpy().tolist() == [[1.5, 8], [1.75, 2]] * 2


@pytest.mark.parametrize(
    "term", ["as.numeric(level)", "I(level >= 30)", "as.numeric(text)", "log(a)"]
)
def test_prediction_ignores_how_new_rows_are_typed(data, term):
    level = pd.Categorical(data.a // 10 * 10, [50, 40, 30, 20], ordered=True)
    data = data.assign(level=level, text=data.a.astype(str))
    fit = el.ols(f"y ~ {term}", data)
    retyped = data[:5].astype({"level": int, "text": "category", "a": "category"})
    pd.testing.assert_series_equal(fit.predict(retyped), fit.predict(data[:5]))
    assert fit.predict(data.iloc[0].to_dict())[0] == pytest.approx(fit.predict(data)[0])


@pytest.mark.parametrize("treatments", ["d + d:g", "d/g", "(d + g %in% d)", "d*g - g"])
def test_the_dot_leaves_out_every_other_role(data, treatments):
    design = el.design(
        f"y ~ {treatments} | . - flag + fe(b) | z", data, weights="w", cluster="firm"
    )
    assert list(design.controls) == ["x", "a", "g[q]", "g[r]", "g[s]"]


def test_flexible_multiplies_every_pair_of_columns(data):
    found = el.design("y ~ d | flexible(x + z + g)", data).controls
    assert found.shape[1] == 1 + 5 + 1 + 2 * 3
    np.testing.assert_array_equal(found["z:g[r]"], data.z * (data.g == "r"))


@pytest.mark.parametrize(
    "convert",
    [
        lambda a: a.astype("Int16"),
        lambda a: a.astype("uint8"),
        lambda a: a.astype("float16"),
        lambda a: a.astype("Float32"),
        lambda a: a.astype(object),
        lambda a: a.astype("int64[pyarrow]"),
        lambda a: a.astype(pd.SparseDtype(float)),
        lambda a: a.map(decimal.Decimal),
        lambda a: pd.to_datetime(a, unit="D"),
        lambda a: pd.to_timedelta(a, unit="D"),
        lambda a: a.map(lambda days: datetime.date(1970, 1, 1) + datetime.timedelta(days)),
    ],
)
def test_every_kind_of_number_gives_one_answer(data, convert):
    formula = "y ~ d + a + I(a^3) + a:b"
    found = el.ols(formula, data.assign(a=convert(data.a)))
    np.testing.assert_allclose(found.coef, el.ols(formula, data).coef, rtol=1e-10)


def test_long_identifiers_stay_distinct(data):
    renamed = data.assign(firm=data.firm + 2**60)
    holed = renamed.astype({"firm": "Int64"}).mask(data.index.to_series() == 0, axis=0)
    expected = el.ols("y ~ d | fe(firm)", data[1:], cluster="firm").se["d"]
    for frame in (renamed[1:], holed, holed.astype({"firm": object}), pl.from_pandas(holed)):
        assert el.ols("y ~ d | fe(firm)", frame, cluster="firm").se["d"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ d | frim", r"no column 'frim'. Did you mean 'firm'\?\n.*frim\n {12}\^\^\^\^$"),
        ("y ~ d | ploy(x, 2)", "Did you mean 'poly'"),
        ("y ~ d | poly(x, dgree = 2)", "Did you mean 'degree'"),
        ("y ~ x | firm | d ~ z", "third part"),
        ("y ~ x + [d ~ z]", "third part"),
        ("y ~ d | i.g", r"factor\(g\)"),
        ("y ~ d | a#b", "a:b"),
        ("y ~ d | i(g, keep = 1)", "cannot take"),
        ("y ~ d + (1 | g)", r"fe\(g\)"),
        ("y d x", "needs a '~'"),
        ("y ~ d x", "operator is missing"),
        ("y ~ d | (x + z", r"'\)' is missing"),
        ("y ~ d | | z", "write 1"),
        ("y ~ d | x/100", r"I\(x / 100\)"),
        ("y ~ d | x + a > 40", "brackets"),
        ("y ~ d | log(g)", "finds categories"),
        ("y ~ d | 'x'", "no quotes"),
        ("y ~ d | poly(flag, 2)", "distinct values"),
        ("y ~ d | I(a == c(1, 2))", "%in%"),
        ("y ~ d | x:fe(firm)", "slope in each group"),
        ("y ~ d | __import__('os')", "no function"),
        ("y ~ d | x | z | w", "three parts"),
        ("y ~ d | I(30 <= a <= 40)", "do not chain"),
        ("y ~ d | I(x > 0 and z > 0)", "write '&'"),
        ("y ~ d | (a - 1)^2", r"I\(\(a - 1\)\^2\)"),
        ("y ~ d | 0 | z", "write 1"),
        ("~ d", "needs an outcome"),
    ],
)
def test_errors_teach(data, formula, message):
    with pytest.raises(el.FormulaError, match=message):
        el.ols(formula, data)


def test_a_text_outcome_and_bad_data_get_a_remedy(data):
    with pytest.raises(el.DataError, match=r'I\(g == "s"\)'):
        el.ols("g ~ d", data)
    with pytest.raises(el.DataError, match="more than one column named 'x'"):
        el.ols("y ~ d | x", pd.concat([data, data.x], axis=1))
    with pytest.raises(el.DataError, match=r"0 usable rows.*x is missing in 200"):
        el.ols("y ~ d | x", data.assign(x=np.nan))
    with pytest.raises(el.FormulaError, match="comes first"):
        el.ols(data, "y ~ d")
    with pytest.raises(el.DataError, match="not a list"):
        el.ols("y ~ d", [1, 2])
    with pytest.raises(el.DataError, match="negative"):
        el.ols("y ~ d", data, weights="x")


@pytest.mark.parametrize(
    "controls",
    [
        "(" + " + ".join(f"x{j}" for j in range(50)) + ")^6",
        ".^6",
        "*".join(f"x{j}" for j in range(50)),
        "flexible(.^2)",
        "poly(x0, 20):poly(x1, 20):poly(x2, 20):poly(x3, 20)",
        "(" * 500 + "x0" + ")" * 500,
        "I(" + "-" * 500 + "x0)",
        "poly(x0, 1e9)",
        "bs(x0, df = 1e9)",
    ],
    ids=lambda controls: controls[:20],
)
def test_what_would_explode_is_refused(controls):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 52)))
    data.columns = [*(f"x{j}" for j in range(50)), "y", "d"]
    with pytest.raises(el.FormulaError, match=r"more than|whole number from"):
        el.ols(f"y ~ d | {controls}", data)


def test_a_factor_with_very_many_levels_is_told_about_fe():
    data = simulated(100_000).assign(person=[f"p{i // 2}" for i in range(100_000)])
    with pytest.raises(el.DataError, match=r"50,000 levels.*fe\(person\)"):
        el.ols("y ~ d | person", data)
    assert el.ols("y ~ d | x + fe(person)", data).coef["d"] == pytest.approx(1, abs=0.02)


def test_a_wide_frame_of_mixed_types_gives_each_name_its_own_column():
    values = np.random.default_rng(0).integers(0, 99, (50, 30))
    kinds = ["float64", "int8", "float64", "float32", "Float64"] * 6
    frame = pd.DataFrame(values).add_prefix("x").astype({f"x{j}": k for j, k in enumerate(kinds)})
    frame.insert(3, "unused", 0.5)
    frame.insert(9, "unused", 1.5, allow_duplicates=True)
    formula = "x0 ~ " + " + ".join(f"x{j}" for j in range(29, 0, -1))
    np.testing.assert_array_equal(el.design(formula, frame).treatments, values[:, :0:-1])
    with pytest.raises(el.DataError, match="more than one column named 'unused'"):
        el.design(f"{formula} + unused", frame)
