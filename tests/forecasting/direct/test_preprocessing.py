import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sklearn_esn._data.panel import PanelData
from sklearn_esn._forecasting.windows import make_empty_state, slide_windows


def make_panel(series):
    """Return a panel of one channel, whose calendar column repeats the values."""
    values = np.concatenate(series)[:, None]
    lengths = np.array([len(y) for y in series])
    return PanelData(values, lengths, np.empty((len(series), 0)), values.astype(np.float32))


@given(st.lists(st.tuples(st.integers(1, 12), st.integers(1, 12)), min_size=1, max_size=4))
def test_slide_windows_twice_keeps_latest_rows(chunk_lengths):
    series = [np.arange(float(sum(pair))) - index for index, pair in enumerate(chunk_lengths)]
    splits = [first_length for first_length, _ in chunk_lengths]
    first = make_panel([y[:split] for y, split in zip(series, splits, strict=True)])
    second = make_panel([y[split:] for y, split in zip(series, splits, strict=True)])
    state = make_empty_state(first, calendar_columns=(0,))
    for panel in (first, second):
        state = slide_windows(state, panel, calendar_columns=(0,), width=8)
    expected = [np.r_[np.full(8, np.nan), y][-8:] for y in series]
    np.testing.assert_array_equal(state["values"][:, :, 0], expected)
    np.testing.assert_array_equal(state["calendar"][:, :, 0], expected)
    assert state["is_signed"][:, 0].tolist() == [y.min() < 0 for y in series]


def test_slide_windows_retains_last_observation_if_window_is_all_missing():
    panel = make_panel([np.r_[5, 7, np.full(20, np.nan)]])
    state = slide_windows(make_empty_state(panel, ()), panel, (), width=8)
    state = slide_windows(state, make_panel([np.full(3, np.nan)]), (), width=8)
    assert state["values"][0, 0, 0] == 7
