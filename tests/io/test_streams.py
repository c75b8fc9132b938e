import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support.inputs import TABLE, replace_value, transform_streams

from sklearn_esn._io.streams import parse_sample


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (replace_value(TABLE, 11, np.nan), "step 11 of X, channel 0 is NaN.*missing='carry'"),
        ([TABLE, replace_value(TABLE, (2, 1), np.inf)], "step 2 of series 1 of X, channel 1.*inf"),
        ([TABLE, TABLE[:0]], "Series 1 of X is empty"),
        ([TABLE, TABLE[:, :2]], "Series 1 of X has 2 channels"),
        (TABLE[0], "1-D.*reshape"),
        (list(TABLE), "Series 0 of X is 1-D"),
        (np.ones((2, 3, 4)), "3 dimensions.*list"),
        (pd.DataFrame({"day": pd.date_range("2020", periods=2)}), "dates"),
    ],
)
def test_fit_transform_rejects_invalid_streams(X, message):
    with pytest.raises(ValueError, match=message):
        transform_streams(X)


@pytest.mark.parametrize(
    "sample",
    [
        {"b": 2, "a": 1},
        pd.Series({"b": 2, "a": 1}),
        pd.Series([1, 2]),
        pl.DataFrame({"b": [2], "when": [datetime.date(2024, 1, 5)], "a": [1]}),
        pa.table({"b": [2], "a": [1]}),
    ],
)
def test_parse_sample_matches_channels_by_name(sample):
    assert parse_sample(sample, ["a", "b"], "The sample").ravel().tolist() == [1, 2]
