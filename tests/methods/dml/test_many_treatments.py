"""With many treatments, the default removes the controls once from every variable."""

import numpy as np
import pandas as pd
import pytest

import econml_lite as el

NAMES = [f"t{j}" for j in range(6)]
FORMULA = f"y ~ {' + '.join(NAMES)} | a + b"
QUICK = {"repeats": 1, "n_jobs": 1}


@pytest.fixture(scope="module")
def data():
    """The treatments are correlated, and a curve confounds them. t0's effect is 1 + b."""
    random = np.random.default_rng(0)
    a, b, shared, noise = random.normal(size=(4, 290))
    d = np.outer(a**2, np.linspace(-1, 1, 6)) + shared[:, None] + random.normal(size=(290, 6))
    frame = pd.DataFrame(d, columns=NAMES).assign(a=a, b=b, g=np.arange(290) % 29)
    y = d.sum(axis=1) + b * d[:, 0] + 2 * a**2 + noise
    return frame.assign(y=y, w=random.uniform(0.5, 2, 290), b=frame.b.mask(frame.index == 7))


@pytest.mark.parametrize(
    ("more", "options"),
    [("", {}), ("", {"cluster": "g", "weights": "w"}), (" + fe(g)", {}), (" + fe(g) + g:b", {})],
)
def test_each_variable_is_learned_once(data, more, options):
    fit = el.dml(FORMULA + more, data.astype({"g": "category"}), **options, **QUICK)
    assert list(fit.nuisances.index) == ["y", *NAMES]
    assert "estimated together" in str(fit)
    assert (np.abs(fit.coef - 1) < 3 * fit.se).all()
    assert fit.se.max() < 0.25


def test_one_of_the_effects_can_still_vary(data):
    fit = el.dml(FORMULA, data, weights="w", **QUICK)
    for name, slope in (("t0", 1), ("t3", 0)):
        line = fit.cate("~ b", treatment=name)
        assert line.coef["b"] == pytest.approx(slope, abs=3 * line.se["b"])
        assert line.se["b"] < 0.2
    assert fit.cate("~ 1", treatment="t3").coef.iloc[0] == pytest.approx(fit.coef["t3"])


def test_any_other_learner_takes_the_other_treatments_as_controls(data):
    fit = el.dml(FORMULA, data, learner="linear", **QUICK)
    assert "y (for t5)" in fit.nuisances.index
