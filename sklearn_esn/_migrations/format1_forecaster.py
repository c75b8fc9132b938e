"""Migration of format 1 forecasters, which all become closed-loop models."""

__lazy_modules__ = ["pandas"]

from typing import Any

import numpy as np
import pandas as pd

from .._data.series_index import InputFormat, SeriesIndex
from .._engine import Readout, RLSState
from .._forecasting.closed_loop import ClosedLoopModel, ClosedLoopStepper
from .._forecasting.closed_loop.intervals import IntervalModel
from .._forecasting.closed_loop.model import make_initial_state, record_rows
from .._forecasting.closed_loop.regression import BaselineReadout
from .._forecasting.fitted import FittedForecaster
from .._forecasting.protocol import SeriesState, concatenate_states
from .._io.panel_parser import KeyColumns
from .._io.panel_reader import TableReader
from .._io.schema import Schema
from .._linear_model.samples import TrainingSamples
from .._linear_model.statistics import RidgeStatistics
from .._persistence import State
from .._preprocessing.scaling import PowerScaler
from .._time.dates import serialize_offset, serialize_timezone
from .._time.frequency import Frequency, Timeline

_ADDED_PARAMETERS = {
    "id_column": None,
    "time_column": None,
    "past_columns": None,
    "static_columns": None,
    "point": "auto",
    "missing": "error",
    "n_jobs": None,
    "verbose": False,
}
_RETAINED_ATTRIBUTES = "n_features_in_", "feature_names_in_", "_sklearn_version"


def migrate_forecaster(old: State) -> State:
    """Convert the state of a `StreamForecaster`."""
    state = _ADDED_PARAMETERS | {
        name: value
        for name, value in old.items()
        if name in _RETAINED_ATTRIBUTES or not (name.startswith("_") or name.endswith("_"))
    }
    if "transformer_" not in old:
        return state
    if [len(series["rows"]) for series in old["_series"]] != old["_n_recent_rows"]:
        raise ValueError("The stored number of recent rows does not match the stored rows.")
    model = _migrate_model(old)
    states = [_migrate_series_state(model, series) for series in old["_series"]]
    formats = [series["form"] for series in old["_series"]]
    column_names = None if formats[0]["flat"] else formats[0].get("labels")
    schema = Schema(old["n_features_in_"], column_names, tuple(old["_future_channels"]))
    fitted = FittedForecaster(
        model=model,
        series_state=concatenate_states(states),
        reader=TableReader(KeyColumns(), schema),
        series_index=_migrate_series_index(formats, old["_is_list"]),
        horizon=old["_horizon"],
    )
    fitted.check_state()
    return state | {"_fitted": fitted}


def migrate_live_forecaster(old: State) -> State:
    """Convert the state of a `LiveForecaster`, whose forecaster has already been migrated."""
    fitted = old["_forecaster"]._fitted
    series_state = _migrate_series_state(fitted.model, old["_series"])
    series_state["network_state"] = old["cursor"][0]
    if old["_is_fresh"]:
        series_state["n_steps"] = np.zeros_like(series_state["n_steps"])
    rls = old["_learner"]
    stepper = ClosedLoopStepper(
        model=fitted.model,
        series_state=series_state,
        weights=old["_weights"],
        forgetting=old["forgetting"],
        rls_state=rls and RLSState.from_root(rls["root"], rls["inflation"], rls["variance"]),
        pending_examples=old["_pending_examples"],
        pending_target=old["_pending_target"],
    )
    series_format = old["_series"]["form"] | {"dtype": "float64"}
    return {
        "_stepper": stepper,
        "_reader": fitted.reader,
        "_series_index": _migrate_series_index([series_format], is_list=False),
        "_n_steps": 0,
        "_target_indices": None,
    }


def migrate_statistics(old: State) -> RidgeStatistics:
    """Convert and validate the ridge statistics of any predictor."""
    X, Y, weights = old["rows"]
    samples = TrainingSamples(X, Y, weights, np.zeros(len(X), np.int64), np.ones(len(X), np.int64))
    has_matrix = old["form"] != "rows"
    statistics = RidgeStatistics(
        form=old["form"],
        n_rows=old["n_rows"],
        samples=samples,
        subsample_size=old["sample_size"],
        use_float32_gram=False,
        total_weight=old["weight"] if has_matrix else 0.0,
        mean=old["mean"] if has_matrix else np.empty(0),
        matrix=old["matrix"] if has_matrix else np.empty((0, 0)),
    )
    samples.check_state()
    statistics.check_state()
    return statistics


def _migrate_model(old: State) -> ClosedLoopModel:
    """Build the model. The stored readout becomes the baseline that `partial_fit` corrects.

    It was an average of several regressions, so it cannot be recomputed from the statistics.
    """
    *scaler_fields, lower_bound = old["_scaling"]
    model = ClosedLoopModel(
        transformer=old["transformer_"],
        best_params=old["best_params_"],
        future_channels=tuple(old["_future_channels"]),
        season=old["season_"],
        lags=old["lags_"],
        detrend=old["detrend_"],
        strategy=old["strategy_"],
        n_lead_times=old["_n_lead_times"],
        washout=old["washout_"],
        uses_steady_state=bool(old["best_params_"]),
        power=old["power_"],
        scaler=PowerScaler(*scaler_fields),
        per_series_channels=tuple(old["_per_series_channels"].tolist()),
        is_nonnegative=lower_bound == 0,
        attractor_quantiles=None,
        baseline=BaselineReadout(Readout(old["coef_"], old["intercept_"]), is_relative=False),
        statistics=migrate_statistics(_zero_targets(old["_statistics"])),
        alpha=old["alpha_"],
        coef=old["coef_"],
        intercept=old["intercept_"],
        interval_model=_migrate_interval_model(old["_interval_model"]),
        # Format 1 did not measure the correlation, so that of a random walk is assumed.
        error_correlation=np.array([[1, 0.5**0.5], [0.5**0.5, 1]]),
        validation_score=None,
    )
    model.check_state()
    return model


def _zero_targets(statistics: State) -> State:
    """Return the statistics of the same rows, as if the baseline had no residual on them."""
    X, Y, weights = statistics["rows"]
    zeroed: State = statistics | {"rows": (X, np.zeros_like(Y), weights)}
    if statistics["form"] != "rows":
        for name in ("matrix", "mean"):
            zeroed[name] = np.array(statistics[name])
            zeroed[name][..., statistics["n_features"] :] = 0
    return zeroed


def _migrate_interval_model(old: State) -> IntervalModel:
    """Extrapolate each target's error scales by a power law to a common number of lead times."""
    n_lead_times = max(map(len, old["scales"]))
    error_scales = []
    exponents = []
    for scales in old["scales"]:
        last_lead = len(scales)
        early_lead = max(last_lead // 4, 1)
        log_growth = np.log(scales[-1]) - np.log(scales[early_lead - 1])
        exponent = min(log_growth / np.log(last_lead / early_lead), 1) if last_lead > 1 else 0.5
        relative_leads = np.arange(last_lead + 1, n_lead_times + 1) / last_lead
        error_scales.append(np.append(scales, scales[-1] * relative_leads**exponent))
        exponents.append(exponent)
    interval_model = IntervalModel(
        error_scales=np.transpose(error_scales),
        error_quantiles=old["quantiles"],
        growth_exponent=np.array(exponents, float),
        growth_rate=np.zeros(len(exponents)),
        volatility_window=old["window"],
        mean_volatility=old["usual"],
    )
    interval_model.check_state()
    return interval_model


def _migrate_series_state(model: ClosedLoopModel, old: State) -> SeriesState:
    """Rebuild the state of one series from its latest rows and the network state before them."""
    *scaler_fields, lower_bound = old["scaling"]
    network = model.network
    inputs = network.make_inputs(old["rows"])[: -model.n_lead_times]
    network_state = network.advance_states([inputs], old["state"][None])
    scalers = [PowerScaler(*scaler_fields)]
    state = make_initial_state(network, scalers, list(network_state), model.n_recent_rows)
    state = record_rows(state, [old["rows"]], [old["rows"]])
    # Format 1 stored only the largest magnitude, and whether the series was nonnegative.
    minimum = np.where(lower_bound == 0, 0, -old["size"])
    return state | {"value_range": np.array([[minimum, old["size"]]])}


def _migrate_series_index(formats: list[State], is_list: bool) -> SeriesIndex:
    """Build the series index from the names, dtype and dates that were stored for each series."""
    ids = [old["labels"][0] if old["flat"] and "labels" in old else None for old in formats]
    ends = [_migrate_time_index(old.get("clock")) for old in formats]
    frequencies, last_ordinals = zip(*ends, strict=True)
    if len(set(map(repr, frequencies))) == 1:
        frequencies = frequencies[:1]
    library = "pandas" if "clock" in formats[0] else "numpy"
    return SeriesIndex(
        ids=ids,
        has_ids=is_list and None not in ids and len(set(ids)) == len(ids),
        timeline=Timeline(frequencies, np.array(last_ordinals, np.int64)),
        input_format=InputFormat("list" if is_list else "single", library, formats[0]["flat"]),
        output_dtype=np.result_type(*{old["dtype"] for old in formats}).name,
    )


def _migrate_time_index(old: State | None) -> tuple[Frequency, int]:
    """Return the frequency of a series and the time ordinal of its last row."""
    if old is None:
        return Frequency(), -1
    step: Any = old["step"]
    name = old["name"]
    if old["kind"] == "count":
        return Frequency(step=step, name=name), old["last"]
    if old["kind"] == "PeriodIndex":
        return Frequency("period", pd.PeriodDtype(step).freq.n, step, name=name), old["last"]
    if "calendar" in old:
        step = pd.offsets.CustomBusinessDay(int(step[:-1] or 1), **old["calendar"])
    elif "offset" in old:
        step = pd.DateOffset(**old["offset"])
    end = pd.Index([old["last"]]).astype(old["dtype"])
    kind = "datetime" if old["kind"] == "DatetimeIndex" else "timedelta"
    offset = serialize_offset(pd.tseries.frequencies.to_offset(step))
    timezone = serialize_timezone(getattr(end, "tz", None))
    return Frequency(kind, offset, end.unit, timezone=timezone, name=name), int(end.asi8[0])
