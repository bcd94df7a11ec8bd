"""Axes hold their values, and their labels tell the truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from learnkit.reporting.plotting.drawings import Line
from learnkit.reporting.plotting.scales import Scale


def read(label):
    return float(label.replace("k", "e3").replace("M", "e6").replace("G", "e9"))


@given(
    st.lists(st.floats() | st.floats(0, 10), min_size=1, max_size=6),
    st.sampled_from(["auto", "linear", "log"]),
    st.integers(2, 10),
)
def test_each_tick_is_where_its_label_says(values, kind, most):
    scale = Scale.fit(values := np.array(values), kind)
    slack = (scale.high - scale.low) / 1e4
    places, ticks = scale.place(values), scale.find_ticks(most)
    assert np.isfinite(places).tolist() == np.isfinite(values).tolist()
    assert all(scale.low - slack <= place <= scale.high + slack for place in [*places[np.isfinite(places)], *ticks])
    assert len(set(ticks.values())) == len(ticks) > 0
    np.testing.assert_allclose(scale.place(np.array([*map(read, ticks.values())])), list(ticks), atol=slack)


@pytest.mark.parametrize(
    ("values", "is_log"),
    [([2.3, 0.1, 0.05, 0.04], True), ([0.9, 0.02, 0.01, 0], True), ([4, 3, 2, 1e-7], False), ([9, 0.1, -0.1], False)],
)
def test_auto_is_logarithmic_where_the_curve_would_lie_flat(values, is_log):
    assert Scale.fit(np.array(values), "auto").is_log == is_log


def test_thinning_keeps_spikes_gaps_and_ends():
    y = np.random.RandomState(0).rand(10_001)
    y[[17, 5000, 9999]] = 50, np.nan, -50
    thin = Line("", np.arange(len(y)), y).thin(100)
    assert len(thin.x) < 400
    assert {0, 17, 5000, 9999, 10_000} <= set(thin.x)
    np.testing.assert_array_equal(thin.y, y[thin.x])
