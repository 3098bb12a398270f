"""A short frame's many columns are read together."""

import numpy as np
import pandas as pd

import econml_lite as el


def test_columns_of_every_type_keep_their_places():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 30))).add_prefix("x")
    data.insert(3, "count", rng.integers(5, size=200))
    data.insert(9, "text", rng.choice(["a", "b"], 200))
    data.insert(12, "unused", np.nan)
    data["x7"] = data["x7"].astype("float32")
    data.loc[5, "x20"] = np.nan
    used = [name for name in data.columns[::-1] if name not in ("x0", "unused")]
    indexed = data.set_index("x4")
    fit = el.ols(f"x0 ~ {' + '.join(used)}", indexed)
    indexed["x1"] = 0.0  # the fit has its own copy

    rows = data.drop(5).assign(text=lambda each: each.text == "b")
    regressors = np.column_stack([np.ones(199), rows[used].astype(float)])
    expected = np.linalg.lstsq(regressors, rows["x0"])[0]
    np.testing.assert_allclose(fit.coef, expected, atol=1e-10)
    np.testing.assert_allclose(fit.fitted.dropna(), regressors @ expected, atol=1e-10)
