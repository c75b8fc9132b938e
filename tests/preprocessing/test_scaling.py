import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_esn import StreamForecaster, StreamTransformer
from sklearn_esn._preprocessing.scaling import fit_power_scaler

NOISE = np.random.default_rng(0).normal(size=(400, 2))[:, 0]
WAVE = 5 + np.sin(np.arange(400) * np.pi / 6) + 0.1 * NOISE


def make_closed_loop_forecaster(**params):
    transformer = StreamTransformer(
        20, spectral_radius=0.8, leak_rate=0.9, input_scaling=0.3, bias_scaling=0.5, random_state=0
    )
    return StreamForecaster(transformer, random_state=0, **params)


@pytest.mark.parametrize("power", [0.0, 0.5, 1.0])
def test_power_scaler_round_trips_any_real_value(power):
    scaler = fit_power_scaler([WAVE[:, None]], np.array([power]), standardize=True)
    values = np.array([[-1e3], [0], [1e-3], [5], [1e6]])
    assert_allclose(scaler.inverse_transform(scaler.transform(values)), values, atol=1e-10)
    assert scaler.transform(WAVE[:, None]).std() == pytest.approx(1)


@pytest.mark.parametrize(("scale", "offset"), [(1e9, 0), (1e-9, 0), (1, 1e9)])
def test_closed_loop_forecast_is_affine_equivariant(scale, offset):
    model = make_closed_loop_forecaster(
        horizon=3, alpha=0.1, lags=13, detrend=True, power=1, season=12
    )
    expected = model.fit(WAVE).forecast(6)
    actual = model.fit(WAVE * scale + offset).forecast(6)
    assert_allclose((actual - offset) / scale, expected, atol=1e-5)


def test_closed_loop_scales_heterogeneous_series_separately():
    model = make_closed_loop_forecaster(horizon=6)
    small, medium, _ = model.fit([1e-3 * WAVE[:100], WAVE[:131], 1e6 * WAVE[:8]]).forecast(6)
    assert_allclose([1e3 * small, medium], [WAVE[100:106], WAVE[131:137]], atol=0.4)
    assert_allclose(model.forecast(6, history=50 * WAVE[:90]), 50 * WAVE[90:96], atol=20)
