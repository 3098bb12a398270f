"""A confounding category is adjusted for, however few levels it has."""

import numpy as np
import pandas as pd
import pytest

import econml_lite as el
from econml_lite.model_frame.small_categories import with_whole_categories


@pytest.fixture(scope="module")
def data():
    """Twenty levels confound the treatment, and few of them stand out alone."""
    random = np.random.default_rng(0)
    g = np.arange(400) % 20
    a, (x, z, v, e) = random.permutation(np.linspace(-1, 1, 20))[g], random.normal(size=(4, 400))
    d = a + z + v
    frame = pd.DataFrame({"g": g, "row": g // 5, "column": g % 5, "noise": np.arange(400) // 100})
    frame = frame.astype("category").assign(y=d + 2 * a + 2 * x + e, d=d, x=x, z=z + a)
    frame.loc[3, "x"] = np.nan
    return frame.assign(w=random.uniform(1, 3, 400), firm=random.integers(40, size=400))


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"cluster": "firm"}])
@pytest.mark.parametrize("controls", ["g", "row:column", "row*column", "g + fe(firm)", "g | z"])
def test_double_selection_stays_near_the_long_regression(data, controls, options):
    formula = f"y ~ d | x + {controls}"
    fit = el.post_lasso(formula, data, selection="double", **options)
    is_whole = "Every level of" in " ".join(fit.notes)
    allowed = 1e-8 if is_whole else fit.se["d"] / 2
    assert fit.coef["d"] == pytest.approx(el.ols(formula, data, **options).coef["d"], abs=allowed)


def test_the_option_treats_dummies_as_any_other_columns(data):
    dummies = pd.get_dummies(data[["y", "d", "x", "g"]], drop_first=True, dtype=float)
    pooled = el.post_lasso("y ~ d | x + g", data, penalize_categories=True)
    assert pooled.coef["d"] == pytest.approx(el.post_lasso("y ~ d | .", dummies).coef["d"])
    whole, always = (el.post_lasso(f"y ~ d | x + {g}", data) for g in ("g", "always(g)"))
    assert whole.coef["d"] == pytest.approx(always.coef["d"])
    assert whole.se["d"] == pytest.approx(always.se["d"])
    assert abs(pooled.coef["d"] - whole.coef["d"]) > pooled.se["d"]
    assert "Every level of g is kept" in " ".join(whole.notes)


def test_a_harmless_category_is_left_to_the_lasso(data):
    fit = el.post_lasso("y ~ d | x + noise + fe(g)", data)
    assert fit.selected == {"y": ["x"], "d": []}
    assert "less than half a standard error" in " ".join(fit.notes)


def test_quantile_double_selection_keeps_every_level(data):
    fit = el.quantile_regression("y ~ d | x + g", data, selection="double")
    plain = el.quantile_regression("y ~ d | x + g", data)
    assert fit.coef["d"] == pytest.approx(plain.coef["d"], abs=1e-6)


def test_of_too_many_categories_only_the_telling_ones_are_kept(data):
    idle = pd.DataFrame(np.random.default_rng(1).integers(6, size=(400, 40))).add_prefix("idle")
    frame = data[["y", "d", "g"]].join(idle.astype("category"))
    controls = with_whole_categories(el.design("y ~ d | .", frame)).x
    assert [controls.names[j] for j in controls.always] == [f"g[{j}]" for j in range(1, 20)]
