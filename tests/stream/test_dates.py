"""Dated rows continue the training series only if they follow it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support.streams import U, Y, make_transformer

from sklearn_esn import StreamRegressor

pytestmark = pytest.mark.filterwarnings("error")


def make_table(dates):
    return pd.DataFrame({"u": U[: len(dates), 0]}, dates)


@pytest.mark.parametrize(
    "dates",
    [
        pd.date_range("2024-01-01", periods=300, freq="B"),
        pd.date_range("2024-01-01", periods=300, freq="h", tz="Europe/Paris", unit="s"),
        pd.date_range("2024-01-01", periods=100).repeat(3),
        pd.period_range("2000-01", periods=300, freq="M"),
        pd.timedelta_range(0, periods=300, freq="ns"),
    ],
    ids=["business days", "time zone", "duplicates", "periods", "timedeltas"],
)
def test_predict_continues_only_following_dates(dates):
    X = make_table(dates)
    model = StreamRegressor(make_transformer(), 0.01).fit(X[:200], Y[:200])
    expected = model.predict([X])[0]
    assert_allclose(model.predict(X[200:]), expected[200:])
    assert_allclose(model.predict(X), expected)
    assert_allclose(model.live().steps(X), expected)
    for start in (100, 220):
        with pytest.warns(UserWarning, match="does not directly follow"):
            assert_allclose(model.predict(X[start:]), model.predict([X[start:]])[0])


def test_predict_rejects_unknown_level_of_integrator():
    X = make_table(pd.date_range("2024-01-01", periods=300))
    y = np.cumsum(U[:300, 0])
    model = StreamRegressor(make_transformer(), output_feedback="changes").fit(X[:200], y[:200])
    with pytest.raises(ValueError, match="history and history_y"):
        model.predict(X[220:])
    assert_allclose(model.predict(X[220:], X[:220], y[:220]), y[220:], atol=0.05)


def test_partial_fit_and_history_reject_overlapping_dates():
    X = make_table(pd.date_range("2024-01-01", periods=300))
    model = StreamRegressor(make_transformer(), 0.01)
    for rows in (slice(50), slice(50, 150), slice(150, 200)):
        model.partial_fit(X[rows], Y[rows])
    assert_allclose(model.predict(X[200:]), model.predict([X])[0][200:])
    with pytest.raises(ValueError, match="not after the last date of the earlier training rows"):
        model.partial_fit(X[199:], Y[199:300])
    with pytest.raises(ValueError, match="not after the last date of history"):
        model.predict(X[100:], history=X[:101])
    with pytest.warns(UserWarning, match="Rows are missing between history and"):
        model.predict(X[100:], history=X[:99])
