"""Post-Lasso when a category's dummies are the treatments, or the instruments."""

import numpy as np
import pandas as pd
import pytest

import econml_lite as el


@pytest.fixture(scope="module")
def rare_base():
    """Every level but the rare base adds one to the intercept and to the slope of t."""
    rng, level = np.random.default_rng(0), np.repeat(np.arange(14), [12] + [8] * 10 + [300] * 3)
    data = pd.DataFrame(rng.normal(size=(len(level), 5)), columns=["x", "t", "other", "q", "e"])
    data["y"] = (level > 0) * (1 + data.t) + data.x + data.other + data.e / 4
    data.loc[5::40, "x"] = np.nan
    groups = {"firm": rng.integers(30, size=len(level)), "w": rng.uniform(1, 3, len(level))}
    return data.assign(g=pd.Categorical(level), **groups)


@pytest.mark.parametrize("selection", ["partial_out", "double"])
@pytest.mark.parametrize("options", [{}, {"cluster": "firm", "weights": "w"}])
@pytest.mark.parametrize("effects", ["", " + fe(firm)"])
@pytest.mark.parametrize("treatments", ["t * g", "other + g + g:t"])
def test_levels_are_contrasts_with_the_base(rare_base, treatments, effects, options, selection):
    other = "" if "other" in treatments else " + other"
    formula = f"y ~ {treatments} | x{other}{effects}"
    fit = el.post_lasso(formula, rare_base, selection=selection, **options)
    expected = el.ols(formula, rare_base, vcov="robust" if options else "HC1", **options)
    of_levels = [name for name in fit.names if "g[" in name]
    np.testing.assert_allclose(fit.coef[of_levels], expected.coef[of_levels])
    np.testing.assert_allclose(fit.se[of_levels], expected.se[of_levels], rtol=1e-6)
    assert fit.coef["g[3]"] == pytest.approx(1, abs=0.35)


def judges(seed, lenient=0.0):
    """One case in twenty is treated, so a fifth of the judges treat nobody by chance."""
    rng, n = np.random.default_rng(seed), 3000
    judge, (u, e, x) = rng.integers(100, size=n), rng.normal(size=(3, n))
    treated = u + lenient * (judge % 10 == 1) > 1.64
    groups = {"court": rng.integers(30, size=n), "w": rng.uniform(1, 3, n)}
    return pd.DataFrame({"judge": judge, "t": 1 * treated, "y": u + e, "x": x, **groups})


@pytest.mark.parametrize(
    ("controls", "options"),
    [
        ("1", {}),
        ("x + fe(court)", {"weights": "w"}),
        ("x", {"cluster": "court"}),
        ("x", {"select": "instruments", "penalize_controls": False}),
    ],
)
def test_judges_who_treat_nobody_by_chance_are_no_instruments(controls, options):
    formula = f"y ~ t | {controls} | factor(judge)"
    with pytest.raises(el.DataError, match="selects 0 instruments"):
        el.post_lasso(formula, judges(0), **options)
    fit = el.post_lasso(formula, judges(0, lenient=2.5), **options)
    chosen = {name for name in fit.selected["first stage of t"] if "judge" in name}
    assert chosen == {f"judge[{j}]" for j in range(1, 100, 10)}


def test_nor_are_they_as_columns_of_your_own():
    data = judges(1)
    dummies = pd.get_dummies(data.judge, prefix="j", drop_first=True, dtype=float)
    with pytest.raises(el.DataError, match="selects 0 instruments"):
        el.post_lasso(f"y ~ t | x | {' + '.join(dummies)}", data.join(dummies))


def test_a_treatment_that_no_instrument_moves_is_named():
    with pytest.raises(el.DataError, match="no instrument for x,"):
        el.post_lasso("y ~ t + x | 1 | factor(judge)", judges(0, lenient=2.5))
