"""A density's bandwidth, and the rows of a table for controls that enter as curves."""

import numpy as np
import pytest
from scipy.stats import norm
from support import simulated

import econml_lite as el


def test_each_bandwidth_gives_the_weighted_sum_of_its_kernels():
    data = simulated(300)
    data.loc[::7, "y"] = np.nan
    ax = el.density("y ~ I(a > 40)", data, bandwidth=[0.1, 2], weights="w")
    curves = [(own, h) for _, own in data.dropna().groupby(data.a > 40) for h in (0.1, 2)]
    for line, (own, width) in zip(ax.lines, curves, strict=True):
        grid, height = line.get_data()
        exact = np.average(norm.pdf(grid[:, None], own.y, width), 1, own.w)
        np.testing.assert_allclose(height, exact, atol=0.01 * exact.max())
        assert line.get_label().endswith(f", bandwidth {width}")


def test_the_default_bandwidth_is_stated():
    y = simulated(12).y
    rule = 0.9 * min(y.std(), (y.quantile(0.75) - y.quantile(0.25)) / 1.34) * 12**-0.2
    title = el.density("~ y", {"y": y}).get_title("left")
    assert float(title.split()[1].rstrip(",")) == pytest.approx(rule, rel=0.005)


@pytest.mark.parametrize("bandwidth", [0, -1, np.nan, "silverman", [], [1, None], 1e-9])
def test_a_bandwidth_that_cannot_be_drawn_is_refused(bandwidth):
    with pytest.raises((el.FormulaError, el.DataError), match="bandwidth"):
        el.density("~ y", simulated(50), bandwidth=bandwidth)


@pytest.mark.parametrize(
    ("simple", "rich", "holds"),
    [
        ("x", "poly(x, 3) * g", True),
        ("x * g", "poly(x, 3) * g", True),
        ("x * g", "poly(x, 3) + g", False),
        ("poly(x, 2)", "poly(x, degree=3, raw=TRUE)", True),
        ("poly(x, 3)", "poly(x, 2)", False),
        ("log(a)", "bs(log(a), df=5)", True),
        ("x", "ns(x, 4)", True),
        ("a", "poly(log(a), 2)", False),
        ("x", "poly(x, 2):z", False),
    ],
)
def test_a_curve_ticks_the_simpler_controls_that_it_spans(simple, rich, holds):
    data = simulated(200)
    small, large, both = (el.ols(f"y ~ d | {x}", data) for x in (simple, rich, f"{simple}+{rich}"))
    assert (abs(large.coef.item() - both.coef.item()) < 1e-9) == holds
    rows = [line.split() for line in str(el.table(small, large)).splitlines()]
    assert next(row[-1] for row in rows if row[-2:-1] == ["Yes"]) == ("Yes" if holds else "No")
