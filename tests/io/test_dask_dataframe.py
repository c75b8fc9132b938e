import pickle

import pandas as pd
import pytest
from support.forecasts import make_sales_forecaster, make_sales_table, split_by_day

from sklearn_esn._io import dask_dataframe

cloudpickle = pytest.importorskip("cloudpickle")
dd = pytest.importorskip("dask.dataframe")
PAST, FUTURE = split_by_day(make_sales_table(47, "abcdef"), 40)


def partition_by_store(table, n_partitions=4):
    dask_table = dd.from_pandas(table, 2)
    return dask_table.shuffle(on="store", npartitions=n_partitions, shuffle_method="tasks")


def assert_computes_to(dask_table, expected):
    dask_table = cloudpickle.loads(cloudpickle.dumps(dask_table))  # as when sent to a worker
    actual = dask_table.compute(scheduler="sync").sort_values(["store", "day"], ignore_index=True)
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False)


def test_map_forecast_matches_in_memory_forecast():
    past = PAST.drop(PAST.index[[5, 38, 39]])
    local_model = make_sales_forecaster(missing="unknown").fit(past)
    dask_model = make_sales_forecaster(missing="unknown").fit(partition_by_store(past))
    expected = local_model.forecast(7, future=FUTURE[7:21])
    for future in (FUTURE[7:21], partition_by_store(FUTURE[7:21], 3)):
        assert_computes_to(dask_model.forecast(7, future=future), expected)

    dask_bounds = local_model.forecast_interval(
        7, history=partition_by_store(past, 9), future=partition_by_store(FUTURE)
    )
    local_bounds = local_model.forecast_interval(7, future=FUTURE)
    for dask_bound, local_bound in zip(dask_bounds, local_bounds, strict=True):
        assert_computes_to(dask_bound, local_bound)

    actual = pickle.loads(pickle.dumps(dask_model)).forecast(7, future=FUTURE)
    pd.testing.assert_frame_equal(actual, local_model.forecast(7, future=FUTURE), check_dtype=False)


def test_sample_series_is_independent_of_partitioning(monkeypatch):
    monkeypatch.setattr(dask_dataframe, "MAX_SAMPLE_ROWS", 130)
    model = make_sales_forecaster().fit(partition_by_store(PAST, 2))
    other_model = make_sales_forecaster().fit(partition_by_store(PAST, 5))
    assert_computes_to(model.forecast(7, future=FUTURE), other_model.forecast(7, PAST, FUTURE))
    with pytest.raises(ValueError, match="only a sample.*as history"):
        pickle.loads(pickle.dumps(model)).forecast(7, future=FUTURE)
    with pytest.raises(ValueError, match="only a sample.*Call fit again"):
        model.partial_fit(FUTURE)


def test_dask_input_rejects_unsupported_cases():
    with pytest.raises(ValueError, match=r"'b' of X spans 2 partitions.*shuffle\(on=\['store'\]\)"):
        make_sales_forecaster().fit(dd.from_pandas(PAST[:120], 2))
    with pytest.raises(ValueError, match="id_column must name its column of series ids"):
        make_sales_forecaster(id_column=None).fit(partition_by_store(PAST))
    model = make_sales_forecaster().fit(PAST)
    with pytest.raises(ValueError, match="series 'f' of future, which has no observations"):
        model.forecast(7, partition_by_store(PAST[:200]), FUTURE)
    with pytest.raises(TypeError, match=r"Call its compute\(\) first"):
        model.score(partition_by_store(FUTURE))


def test_dask_input_requires_times():
    undated = PAST.drop(columns="day")
    with pytest.raises(ValueError, match="does not preserve the order.*time_column"):
        make_sales_forecaster().fit(partition_by_store(undated))


def test_map_forecast_on_worker_processes_matches_in_memory_forecast():
    distributed = pytest.importorskip("distributed")
    new_series = FUTURE[:7].assign(store="g")
    future = pd.concat([FUTURE, new_series]).astype({"offer": bool}).astype({"offer": object})
    expected = make_sales_forecaster().fit(PAST).forecast(7, future=future)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(processes=True, **options) as cluster, cluster.get_client():
        past = partition_by_store(PAST).astype({"store": "category"})
        model = make_sales_forecaster().fit(past)
        forecast = model.forecast(7, future=future.set_index(["store", "day"]))
        assert not forecast["store"].cat.known  # each partition has its own categories
        actual = forecast.compute().astype({"store": str})
    actual = actual.sort_values(["store", "day"], ignore_index=True)
    pd.testing.assert_frame_equal(actual, expected)
