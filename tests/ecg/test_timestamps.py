"""Detection of dropped rows from the time column of a CSV recording."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sklearn_esn.datasets import _csv
from sklearn_esn.ecg import read_recording

ROW_INDICES = np.arange(6000)
SIGNAL = np.random.default_rng(0).normal(size=len(ROW_INDICES)).round(3)
DATES = pd.Timestamp("2024-01-01 23:59:55") + pd.to_timedelta(ROW_INDICES / 360, "s")
TIMES = {
    "seconds": {"t": ROW_INDICES / 360},
    "rounded milliseconds": {"ms": np.rint(ROW_INDICES / 0.36)},
    "a clock that is 1% off": {"t": ROW_INDICES / 363.6},
    "counter": {"sample": ROW_INDICES},
    "counter that wraps": {"sample": (ROW_INDICES + 60_000) % 2**16},
    "dates": {"when": DATES},
    "day first, over midnight": {"when": DATES.strftime("%d.%m.%Y %H:%M:%S.%f")},
}


@pytest.fixture
def assert_dropped_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(_csv, "_CELLS_PER_CHUNK", 7000)

    def write_and_compare(columns, is_dropped, write_index=False):
        table = pd.DataFrame({**columns, "ecg": SIGNAL})[~is_dropped].reset_index(drop=True)
        table.to_csv(tmp_path / "ecg.csv", index=write_index)
        signal = read_recording(tmp_path / "ecg.csv", 360).signal
        assert_allclose(signal, np.where(is_dropped, np.nan, SIGNAL), atol=1e-6)

    return write_and_compare


@pytest.mark.parametrize(("period", "length"), [(100, 1), (360, 10), (3000, 1500)])
@pytest.mark.parametrize("time_format", TIMES)
def test_read_recording_dropped_rows_become_nan(assert_dropped_rows, time_format, period, length):
    assert_dropped_rows(TIMES[time_format], (ROW_INDICES - 50) % period < length)


@pytest.mark.parametrize("time_format", ["seconds", "dates"])
def test_read_recording_prefers_times_to_pandas_index(assert_dropped_rows, time_format):
    assert_dropped_rows(TIMES[time_format], ROW_INDICES // 500 == 3, write_index=True)


def test_read_recording_dropped_packet_with_shared_timestamps(assert_dropped_rows):
    assert_dropped_rows({"time": ROW_INDICES // 20 / 18}, ROW_INDICES // 20 == 200)


def test_read_recording_jitter_is_not_dropout(assert_dropped_rows):
    assert_dropped_rows(
        {"t": ROW_INDICES / 360 + (0.08 - ROW_INDICES % 500 * 0.0027).clip(0)}, ROW_INDICES < 0
    )
    assert_dropped_rows(
        {"time": (ROW_INDICES + np.random.default_rng(0).uniform(0, 0.99, len(ROW_INDICES))) / 360},
        ROW_INDICES < 0,
    )
