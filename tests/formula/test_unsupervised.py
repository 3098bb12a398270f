"""pca(), kmeans() and topics(), against plain NumPy and against data with known structure."""

import pickle

import numpy as np
import pandas as pd
import pytest

import econml_lite as el

THEMES = [
    ["loan", "bank", "credit", "mortgage", "deposit", "lender"],
    ["wheat", "harvest", "tractor", "soil", "barley", "cattle"],
    ["nurse", "clinic", "patient", "surgery", "ward", "doctor"],
]
CENTRES = np.array([[-6.0, 0], [0, 8], [7, -2]])
TERMS = ["pca(a, b, c, k=2)", "kmeans(a, b, c, k=4)", "topics(text, k=3)"]
every_term = pytest.mark.parametrize("term", TERMS)


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 400
    mix, group = rng.dirichlet([0.3] * 3, n), rng.integers(3, size=n)
    frame = pd.DataFrame(rng.normal(size=(n, 3)) @ rng.normal(size=(3, 3)), columns=list("abc"))
    frame[["lat", "lon"]] = CENTRES[group] + 0.5 * rng.normal(size=(n, 2))
    frame[["mix0", "mix1", "mix2"]] = mix
    text = [" the ".join(rng.choice(np.ravel(THEMES), 60, p=np.repeat(m, 6) / 6)) for m in mix]
    d = 2 * mix[:, 0] + rng.normal(size=n)
    return frame.assign(text=text, group=group, d=d, y=d + 4 * mix[:, 0] + rng.normal(size=n))


def columns(term, data):
    return el.design(f"y ~ d | {term}", data).controls.iloc[:, 1:]


def learned(term, data):
    return el.design(f"y ~ d | {term}", data).learned_terms[term]


@pytest.mark.parametrize("scale", [True, False])
def test_components_are_the_leading_eigenvectors(data, scale):
    x, term = data[list("abc")], f"pca(a, b, c, k=2, scale={scale})"
    standard = (x - x.mean()) / (x.std() if scale else 1)
    values, vectors = np.linalg.eigh(standard.cov())
    result = learned(term, data)

    assert list(result.loadings.index) == list("abc")
    np.testing.assert_allclose(result.loadings.abs(), np.abs(vectors[:, :0:-1]))
    np.testing.assert_allclose(result.explained, values[:0:-1] / values.sum())
    np.testing.assert_allclose(columns(term, data), standard @ result.loadings)


def test_all_the_components_control_for_as_much_as_the_columns(data):
    rotated = el.ols("y ~ d | pca(poly(a, 2), b, c > 0, k=4)", data)
    plain = el.ols("y ~ d | poly(a, 2) + b + I(c > 0)", data)
    assert rotated.coef["d"] == pytest.approx(plain.coef["d"], rel=1e-10)


def test_kmeans_finds_separate_groups(data):
    term = "kmeans(lat, lon, k=3)"
    result = learned(term, data)

    np.testing.assert_allclose(result.centres, data.groupby("group")[["lat", "lon"]].mean())
    np.testing.assert_array_equal(result.sizes, np.bincount(data.group))
    np.testing.assert_array_equal(columns(term, data), np.eye(3)[data.group, 1:])


def test_topics_recover_the_themes_and_their_shares(data):
    term = "topics(text, k=3)"
    top, shares = learned(term, data).top_words(6), columns(term, data).to_numpy()
    themes = [[set(theme) for theme in THEMES].index(set(top[topic])) for topic in top]

    assert sorted(themes) == [0, 1, 2]
    assert np.abs(shares - data[[f"mix{j}" for j in themes]].to_numpy()).mean() < 0.04
    np.testing.assert_allclose(shares.sum(axis=1), 1)


def test_topics_remove_the_confounding_in_a_text(data):
    assert el.ols("y ~ d | 1", data).coef["d"] > 1.4
    low, high = el.ols("y ~ d | topics(text, k=3)", data).confint().loc["d"]
    assert low < 1 < high


@every_term
def test_units_and_row_order_do_not_matter(data, term):
    other = data.assign(a=data.a * 1e8, b=data.b * 1e-8, c=data.c + 50).sample(
        frac=1, random_state=1
    )
    np.testing.assert_allclose(columns(term, other).sort_index(), columns(term, data), atol=1e-9)


@every_term
def test_repeated_rows_count_as_often_as_they_occur(data, term):
    repeated = data.iloc[np.random.default_rng(1).geometric(0.05, 6000) % 60].reset_index()
    repeated["unique"] = np.random.default_rng(2).normal(size=len(repeated))
    collapsed = el.design(f"y ~ d | {term}", repeated)
    whole = el.design(f"y ~ d | {term} + unique", repeated)

    assert collapsed.x.variables.index is not None
    assert whole.x.variables.index is None
    np.testing.assert_allclose(collapsed.controls, whole.controls.iloc[:, :-1], atol=1e-9)


@every_term
def test_missing_inputs_drop_their_rows_and_teach_nothing(data, term):
    holed = data.assign(a=data.a.mask(data.index < 3), text=data.text.mask(data.index < 3))
    pd.testing.assert_frame_equal(columns(term, holed), columns(term, data.iloc[3:]))
    assert "is missing in 3" in el.ols(f"y ~ d | {term}", holed).summary()


@every_term
def test_new_rows_replay_what_was_learned(data, term):
    fit = pickle.loads(pickle.dumps(el.ols(f"y ~ d | {term}", data)))
    fitted = data.y - fit.residuals

    assert repr(fit.learned_terms[term]) == repr(learned(term, data))
    np.testing.assert_allclose(fit.predict(data.iloc[:100]), fitted[:100])
    np.testing.assert_allclose(fit.predict(data.iloc[[7]]), fitted[[7]])
    assert fit.predict(data.iloc[[7]].assign(a=np.nan, text=None)).isna().all()


def test_a_text_with_no_known_word_gets_equal_shares(data):
    np.testing.assert_allclose(learned("topics(text, k=3)", data)._shares_of(["", "zebra"]), 1 / 3)


def test_the_type_of_the_text_column_does_not_matter(data):
    levels = ["an unused level", *data.text.unique()]
    stored = data.assign(text=pd.Categorical(data.text, levels))
    np.testing.assert_allclose(columns(TERMS[2], stored), columns(TERMS[2], data))


@every_term
def test_the_terms_reach_learners(data, term):
    rule = el.learn(f"y ~ d + {term}", data, "tree")
    assert list(rule.learned_terms) == [term.replace("=", " = ")]
    assert rule.predict(data.iloc[[7]]).iloc[0] == rule.predict(data).iloc[7]


def test_names_stay_text_in_html(data):
    html = learned("pca(`<b>`, b)", data.rename(columns={"a": "<b>"}))._repr_html_()
    assert "&lt;b&gt;" in html
    assert "<b>" not in html


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("pca(a + b + c, k=2)", "commas"),
        ("pca(a, b, k=3)", "at least 3 columns"),
        ("pca(a, b, a + b, k=3)", "only 2 directions"),
        ("pca(a, b, 2)", "name k"),
        ("pca(a, text)", "needs numbers"),
        ("pca(a, log(group))", r"log\(group\) is infinite"),
        ("pca(0 * a, 0 * b)", "varies"),
        ("pca(a, b + NA)", "No row"),
        ("kmeans(group, k=4)", "only 3 distinct rows"),
        ("kmeans(a, k=1.5)", "whole number"),
        ("kmeans()", "List columns"),
        ("topics(a)", "column of text"),
        ("topics(text, k=30)", "Lower k"),
        ("topics(ifelse(a > 0, 'the', 'and'), k=2)", "Lower k"),
    ],
)
def test_misuse_is_explained(data, term, message):
    with pytest.raises(el.FormulaError, match=message):
        columns(term, data)
