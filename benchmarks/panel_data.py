"""Simulated panels with known effects, for the benchmarks and the tests."""

import numpy as np
import pandas as pd


def long_frame(**panels):
    """Columns `unit` and `time`, and one for each units x periods array."""
    shape = np.broadcast_shapes(*(np.shape(panel) for panel in panels.values()))
    unit, time = np.indices(shape)
    columns = {"unit": unit, "time": time, **panels}
    return pd.DataFrame({k: np.broadcast_to(v, shape).ravel() for k, v in columns.items()})


def noise(rng, units, periods, persistence=0.0):
    """Errors of variance one that follow an AR(1)."""
    errors = rng.normal(size=(units, periods))
    for t in range(1, periods):
        errors[:, t] = persistence * errors[:, t - 1] + np.sqrt(1 - persistence**2) * errors[:, t]
    return errors


def adoption_panel(rng, units, periods, starts, factors=0, persistence=0.0):
    """The first units adopt at `starts`, and the effect is 1."""
    d = np.zeros((units, periods), dtype=int)
    d[: len(starts)] = np.arange(periods) >= np.array(starts)[:, None]
    common = rng.normal(size=(units, factors)) @ rng.normal(size=(factors, periods))
    effects = rng.normal(size=(units, 1)) + rng.normal(size=periods)
    return long_frame(y=d + common + effects + noise(rng, units, periods, persistence), d=d)


def confounded_trends(rng, units, periods=5):
    """Units with high x adopt more often and grow faster. The effect is 1."""
    x = rng.normal(size=(units, 1))
    adopts = rng.random((units, 1)) < 1 / (1 + np.exp(0.5 - x / 2))
    d = adopts * (np.arange(periods) >= rng.integers(2, periods - 1, (units, 1)))
    return long_frame(y=d + x * np.arange(periods) + noise(rng, units, periods), d=1 * d, x=x)


def factor_panel(rng, units, periods, controls=1, errors=None):
    """Two factors move both d and y. The slope of d is 1, and of the controls only x0 matters."""
    common = rng.normal(size=(units, 2)) @ rng.normal(size=(2, periods))
    x = rng.normal(size=(controls, units, periods))
    d = 0.7 * common + x[0] / 2 + rng.normal(size=(units, periods))
    errors = noise(rng, units, periods) if errors is None else errors
    y = d + x[0] + common + rng.normal(size=(units, 1)) + rng.normal(size=periods) + errors
    return long_frame(y=y, d=d, **{f"x{j}": panel for j, panel in enumerate(x)})
