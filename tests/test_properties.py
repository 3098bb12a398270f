"""Seeded property tests: invariances, and what arbitrary text may do."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import simulated

import econml_lite as el
from econml_lite.formula.functions import CONSTANTS, FUNCTIONS

DATA = simulated(120).assign(flag=lambda f: f.a > 40, hole=lambda f: f.x.where(f.index % 9 > 0))
TERMS = ["x", "poly(a, 3)", "g", "x:g", "I(b^2)", "bs(z, df = 4)", "flag*b", "hole", "fe(firm)"]
models = st.lists(st.sampled_from(TERMS), min_size=1, max_size=4, unique=True).map(" + ".join)
seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)
verbs = st.sampled_from(["ols", "post_lasso", "dml"])


def estimate(controls, data, method="ols"):
    options = {"learner": "lasso", "repeats": 1} if method == "dml" else {}
    fit = el.fit(f"y ~ d | {controls}", data, method, **options)
    return [fit.coef["d"], fit.se["d"], fit.nobs]


@seeded
@given(models, verbs, st.lists(st.integers(-8, 8), min_size=5, max_size=5))
def test_units_do_not_matter(controls, method, powers):
    columns = ["x", "z", "a", "b", "hole"]
    scaled = DATA.assign(**{c: DATA[c] * 10.0**k for c, k in zip(columns, powers, strict=True)})
    assert estimate(controls, scaled, method) == pytest.approx(
        estimate(controls, DATA, method), rel=1e-6
    )


@seeded
@given(
    models,
    verbs,
    st.sampled_from(["int8", "UInt8", "float32", "int64[pyarrow]"]),
    st.integers(0, 2),
)
def test_dtype_and_index_do_not_matter(controls, method, dtype, kind):
    index = [[0] * 120, pd.MultiIndex.from_frame(DATA[["g", "a"]]), DATA.index[::-1].astype(str)][
        kind
    ]
    recast = DATA.astype({"a": dtype, "b": dtype, "flag": "boolean"}).set_axis(index)
    assert estimate(controls, recast, method) == pytest.approx(
        estimate(controls, DATA, method), rel=1e-10
    )


@seeded
@given(models, st.integers(0, 1000))
def test_row_order_does_not_matter_to_ols(controls, seed):
    shuffled = DATA.sample(frac=1, random_state=seed)
    assert estimate(controls, shuffled) == pytest.approx(estimate(controls, DATA), rel=1e-8)


ATOMS = [
    *DATA,
    *CONSTANTS,
    ".",
    "0",
    "1",
    "2",
    "3",
    "-1",
    "0.5",
    "1e308",
    "'q'",
    "''",
    "c()",
    "c(1, 2)",
]
SYMBOLS = ["+", "-", "*", "/", ":", "^", "%in%", "%%", "==", "<", "&", "|", "~", ","]
KEYWORDS = [
    "",
    "",
    "",
    "",
    "df = ",
    "degree = ",
    "knots = ",
    "labels = ",
    "levels = ",
    "na.rm = ",
    "k = ",
]


def grow(inner):
    arguments = st.lists(st.tuples(st.sampled_from(KEYWORDS), inner).map("".join), max_size=3)
    names = st.sampled_from([*FUNCTIONS, "fe", "flexible", "", "!", "-"])
    return st.one_of(
        st.tuples(inner, st.sampled_from(SYMBOLS), inner).map(" ".join),
        st.tuples(names, arguments).map(lambda call: f"{call[0]}({', '.join(call[1])})"),
    )


expressions = st.recursive(st.sampled_from([*DATA] * 3 + ATOMS), grow, max_leaves=6)
texts = st.one_of(
    expressions.map("y ~ d | {}".format),
    expressions.map("y ~ {}".format),
    expressions.map("{} ~ d | x".format),
    expressions.map("y ~ d | x | {}".format),
    st.text().map("y ~ {}".format),
    st.text("xyzd~|+-*:^()[],.=`'1 "),
)


@settings(seeded, max_examples=1500)
@given(texts, st.sampled_from(["ols", "ols", "post_lasso"]))
@example("y ~ d | x | x:z + d", "post_lasso")  # a first stage with no error
def test_any_text_gives_a_fit_or_one_of_our_errors(formula, method):
    with contextlib.suppress(el.FormulaError, el.DataError):
        fit = el.fit(formula, DATA, method)
        assert np.isfinite(fit.coef).all()
        assert "Observations" in fit.summary()
