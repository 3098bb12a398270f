"""Absorption where cells are large, or levels many."""

import numpy as np
import pytest

from econml_lite.numerics import effect_levels
from econml_lite.numerics.absorb import absorb
from econml_lite.numerics.rows import Groups


def test_a_cell_may_hold_more_rows_than_a_byte_counts():
    rng = np.random.default_rng(0)
    effects = [Groups.of(rng.integers(count, size=5000)) for count in (3, 2)]
    left = absorb([rng.normal(size=5000)], effects).left[:, 0]
    for groups in effects:
        np.testing.assert_allclose(np.bincount(groups.codes, left), 0, atol=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("copies", [1, 3])
def test_two_large_effects_leave_nothing_in_any_group(weighted, copies):
    """With one copy, the few rows that share a cell are never added up."""
    rng, n_rows = np.random.default_rng(1), 140_000
    codes = [np.tile(rng.integers(count, size=n_rows), copies) for count in (20_000, 900)]
    codes[1][codes[0] == 7] = 900  # a level that lies within one unit
    effects, n_rows = [Groups.of(each) for each in codes], n_rows * copies
    weights = rng.uniform(0.5, 2, n_rows) if weighted else None
    noise = rng.normal(size=n_rows)
    of_effects = sum(rng.normal(size=groups.count)[groups.codes] for groups in effects)
    left = absorb([noise, noise + of_effects, of_effects], effects, weights).left
    np.testing.assert_allclose(left[:, 0], left[:, 1], atol=1e-7)
    assert not left[:, 2].any()
    for groups in effects:
        totals = np.bincount(groups.codes, left[:, 0] * (1 if weights is None else weights))
        np.testing.assert_allclose(totals, 0, atol=1e-6)


@pytest.mark.parametrize("light", ["scattered", "a whole level", "the only links"])
def test_light_rows_need_the_slow_solver_only_if_the_quick_one_misses_them(light, monkeypatch):
    rng, n_rows = np.random.default_rng(2), 6000
    codes = [rng.integers(count, size=n_rows) for count in (200, 30, 20)]
    is_light = {
        "scattered": rng.random(n_rows) < 0.05,
        "a whole level": codes[1] == 0,
        "the only links": (codes[0] < 100) != (codes[1] < 15),
    }[light]
    weights = np.where(is_light, 1e-13, rng.uniform(0.5, 2, n_rows))
    of_effects = sum(rng.normal(size=200)[each] for each in codes)
    calls, slow = [], effect_levels.by_within
    monkeypatch.setattr(effect_levels, "by_within", lambda *args: calls.append(1) or slow(*args))
    levels = absorb([of_effects], [Groups(each, each.max() + 1) for each in codes], weights).levels

    assert bool(calls) == (light == "the only links")
    found = sum(own[each, 0] for own, each in zip(levels, codes, strict=True))
    checked = ~is_light if calls else slice(None)
    np.testing.assert_allclose(found[checked], of_effects[checked], atol=1e-7)
