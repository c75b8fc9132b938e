import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.plots import X, get_legend_labels

from sklearn_esn import (
    ReservoirClassifier,
    ReservoirTransformer,
    StreamTransformer,
    diagnostics,
    plotting,
)


def test_states_display_matches_transform(model):
    states = model.transform(X[100:])
    display = plotting.StatesDisplay.from_estimator(model, [X, X[100:]], index=1, n_units=2, lw=3)
    assert_allclose([line.get_ydata() for line in display.lines_], states[:, [0, -1]].T)
    assert display.lines_[0].get_linewidth() == 3
    with pytest.raises(ValueError, match="index == 1, must be <= 0"):
        plotting.StatesDisplay.from_estimator(model, X, index=1)


def test_state_norm_display_matches_transform(model):
    states = model.transform(X[100:])
    display = plotting.StateNormDisplay.from_estimator(model, X[100:], n_steps=50)
    assert_allclose(display.line_.get_ydata(), np.linalg.norm(states[:50], axis=1))


@pytest.mark.parametrize(
    ("window", "stride"), [("multiscale", 1), ("multiscale", 3), (7, 7), (7, 2)]
)
def test_states_display_mean_matches_pooled_features(window, stride):
    sequences = X.reshape(6, 50, 2)
    transformer = ReservoirTransformer(
        9, window=window, stride=stride, pooling="mean", n_layers=2, views="values"
    )
    model = ReservoirClassifier(transformer, random_state=0).fit(sequences, [0, 1] * 3)
    states = plotting.StatesDisplay.from_estimator(model, sequences, index=4, n_units=99).states
    assert_allclose(states.mean(axis=0), model.transformer_.transform(sequences)[4], atol=1e-12)


def test_eigenvalue_display_includes_leak(model):
    points = plotting.EigenvalueDisplay.from_estimator(model).points_.get_xydata() @ [1, 1j]
    expected = 0.5 + 0.5 * np.linalg.eigvals(model.recurrent_weights_.toarray())
    assert_allclose(np.sort(points.round(9)), np.sort(expected.round(9)), atol=1e-8)


def test_eigenvalue_display_rejects_large_layer():
    with pytest.raises(ValueError, match="too long"):
        plotting.EigenvalueDisplay.from_estimator(StreamTransformer(6000, topology="ring").fit(X))


def test_fading_display_matches_fading_curve(model):
    display = plotting.FadingDisplay.from_estimator(model, X, n_steps=20, name="leaky")
    plotted = np.transpose([line.get_ydata() for line in display.lines_])
    assert_array_equal(plotted, diagnostics.fading_curve(model, X, n_steps=20))
    assert get_legend_labels(display) == ["leaky"]


def test_attribution_display_shows_effects_and_channel_names():
    tables = [pd.DataFrame(values, columns=["$a$", "b$_$"]) for values in X.reshape(10, 30, 2)]
    model = ReservoirClassifier(ReservoirTransformer(16), random_state=0).fit(tables, [0, 1] * 5)
    display = plotting.AttributionDisplay.from_estimator(model, tables, index=3, lw=3)
    assert_allclose(display.image_.get_array().T, diagnostics.attribution(model, tables[3:4])[0])
    assert [label.get_text() for label in display.ax_.get_yticklabels()] == ["$a$", "b$_$"]
    assert np.corrcoef(display.lines_[1].get_ydata(), tables[3]["b$_$"])[0, 1] == pytest.approx(-1)


def test_attribution_display_rejects_shape_mismatch():
    with pytest.raises(ValueError, match="must have the same shape"):
        plotting.AttributionDisplay(X, X[:, 0])
