"""Forecasting time for many daily series with an exogenous variable, in each input format."""

import argparse
import resource
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from timing import format_duration, measure_min_time, print_row

from sklearn_esn import StreamForecaster

N_DAYS = 200
HORIZON = 14


def make_sales_tables(n_series):
    """Return two tables in long format: the history, and the following `HORIZON` days."""
    rng = np.random.default_rng(0)
    n_days = N_DAYS + HORIZON
    offer = 1.0 * (rng.random((n_series, n_days)) < 0.1)
    weekday_effect = np.resize([0.9, 0.9, 1, 1, 1.2, 1.5, 0.5], n_days)
    sales = 1.0 * rng.poisson(rng.lognormal(2, 1, (n_series, 1)) * weekday_effect * (1 + offer / 2))
    days = pd.date_range("2024-01-01", periods=n_days)
    items = pd.Index([f"item {index:06}" for index in range(n_series)])
    return [
        pd.DataFrame(
            {
                "item": items.repeat(len(days[span])),
                "day": np.tile(days[span], n_series),
                "sales": sales[:, span].ravel(),
                "offer": offer[:, span].ravel(),
            }
        )
        for span in (slice(N_DAYS), slice(N_DAYS, None))
    ]


def to_text_dates(table):
    days = table["day"].astype("category").cat.rename_categories(lambda day: str(day.date()))
    return table.assign(day=days.astype(str))


def to_table_dict(table):
    n_days = table["day"].nunique()
    indexed = table.set_index("day")[["sales", "offer"]]
    items = table["item"][::n_days]
    return {item: indexed[i * n_days : (i + 1) * n_days] for i, item in enumerate(items)}


def to_array_list(table):
    return list(table[["sales", "offer"]].to_numpy().reshape(-1, table["day"].nunique(), 2))


CONVERTERS = {
    "pandas": lambda table: table,
    "pandas, shuffled": lambda table: table.sample(frac=1, random_state=0),
    "pandas, text dates": to_text_dates,
    "pandas, MultiIndex": lambda table: table.set_index(["item", "day"]),
    "polars": pl.from_pandas,
    "pyarrow": lambda table: pa.Table.from_pandas(table, preserve_index=False),
    "dict of pandas tables": to_table_dict,
    "list of arrays": to_array_list,
    "Dask, 8 partitions": lambda table: dd.from_pandas(table, 8),
}


def measure_cpu_time(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def benchmark_format(name, history_table, future_table):
    convert = CONVERTERS[name]
    is_array_list = name == "list of arrays"
    is_dask = "Dask" in name
    X = convert(history_table)
    future = convert(future_table)
    single_series_future = convert(future_table[:HORIZON])
    if is_array_list:
        future = [values[:, 1] for values in future]
    model = StreamForecaster(
        horizon=HORIZON,
        id_column=None if is_array_list or "dict" in name else "item",
        exog_columns=[1 if is_array_list else "offer"],
        n_jobs=1,
        random_state=0,
    )

    def compute_forecast(future):
        forecast = model.forecast(HORIZON, future=future)
        return forecast.compute() if is_dask else forecast

    times = [measure_cpu_time(lambda: model.fit(X))]
    times.append(measure_cpu_time(lambda: compute_forecast(future)))
    if not is_array_list and not is_dask:
        times.append(measure_min_time(lambda: compute_forecast(single_series_future), 0.1))
    print_row(name, *map(format_duration, times), label_width=24)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=20_000)
    parser.add_argument("--forms", nargs="+", default=list(CONVERTERS), choices=list(CONVERTERS))
    args = parser.parse_args()
    StreamForecaster().fit(np.arange(30.0) % 7).forecast(1)  # loads the compiled kernels
    history_table, future_table = make_sales_tables(args.series)
    print_row("CPU time", "fit", "forecast all", "forecast one", label_width=24)
    for name in args.forms:
        benchmark_format(name, history_table, future_table)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    main()
