import numpy as np
import pytest
from support.direct import compute_mae, fit_forecaster


@pytest.mark.parametrize(("name", "max_mase"), [("m3_quarterly", 1.103), ("nn5_weekly", 0.9)])
def test_fit_mase_on_competition_data(data_dir, name, max_mase):
    data = np.load(data_dir / f"competitions/{name}.npz")
    horizon = int(data["horizon"])
    period = int(data["season"])
    series = np.split(data["values"], data["lengths"].cumsum()[:-1])
    train = [y[:-horizon] for y in series]
    test = [y[-horizon:] for y in series]
    forecast = fit_forecaster(train, horizon, season=period).forecast(horizon)
    errors = np.abs(np.subtract(forecast, test))
    naive_errors = [np.abs(y[period:] - y[:-period]).mean() for y in train]
    assert np.mean(errors.mean(axis=1) / naive_errors) < max_mase


def test_fit_transfers_shared_trend_to_short_series():
    rng = np.random.default_rng(0)
    model = fit_forecaster(list(100 - rng.normal(1, 1, (300, 16)).cumsum(axis=1)), 4)
    histories = 100 - rng.normal(1, 1, (300, 6)).cumsum(axis=1)
    declines = histories[:, -1] - np.array(model.forecast(4, history=list(histories)))[:, -1]
    assert declines.mean() == pytest.approx(4, abs=0.8)


def test_fit_selects_leading_indicator_among_past_covariates():
    rng = np.random.default_rng(0)
    covariates = rng.normal(size=(700, 8))
    y = 50 + 10 * np.roll(covariates[:, 6], 3) + rng.normal(size=700)
    X = np.c_[y, covariates]
    model = fit_forecaster(X[:600], 3, past_columns=list(range(1, 9)))
    assert -model.score(X[600:]) < 0.3 * compute_mae(y, 50)


def test_partial_fit_with_lag_readout_accepts_series_without_origins():
    rng = np.random.default_rng(0)
    covariate = rng.normal(size=600)
    X = np.c_[50 + 10 * np.roll(covariate, 3) + rng.normal(size=600), covariate]
    model = fit_forecaster({"long": X}, 3, past_columns=[1])
    assert model._fitted.model.candidates.smoothing.lag_readouts
    expected = model.forecast(3)["long"]
    np.testing.assert_allclose(model.partial_fit({"short": X[:2]}).forecast(3)["long"], expected)
