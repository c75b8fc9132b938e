"""Displays of a forecast with its prediction interval, of its components, and of a backtest."""

__lazy_modules__ = ["pandas"]

from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._forecasting.components import get_component_names
from .._io.panel_parser import KeyColumns, ParsedTable, parse_table
from .._time.dates import parse_dates
from .._time.inference import infer_time_format
from .._utils.arrays import compute_offsets
from ._base import BaseDisplay

_HISTORY_RATIO = 3  # plotted history steps per forecast step
_MIN_HISTORY_STEPS = 50
_OBSERVED_STYLE = {"color": "0.2", "linewidth": 1}
_BAND_STYLE = {"alpha": 0.2, "linewidth": 0}


class ForecastDisplay(BaseDisplay):
    """Plot of one channel's forecast, prediction interval, history and observed values.

    A pandas Series is plotted against its dates. Otherwise the last history value is at step 0.

    Parameters
    ----------
    forecast : array-like of shape (n_steps,)
        The point forecast.
    interval : (lower, upper) or None, default=None
        The bounds of the prediction interval, each like `forecast`.
    coverage : float or None, default=None
        The coverage of the interval, for the legend.
    history : array-like of shape (n_history_steps,) or None, default=None
        The values before the forecast.
    actual : array-like or None, default=None
        The observed values of up to ``n_steps`` forecast steps.

    Attributes
    ----------
    line_, band_ : matplotlib Line2D and PolyCollection
        The forecast, and its interval or None.
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> from sklearn_esn import plotting
    >>> display = plotting.ForecastDisplay([3, 4], interval=([2, 2], [4, 6]), history=[1, 2]).plot()
    >>> display.line_.get_xdata()
    array([1, 2])
    """

    def __init__(
        self,
        forecast: ArrayLike,
        *,
        interval: tuple[ArrayLike, ArrayLike] | None = None,
        coverage: float | None = None,
        history: ArrayLike | None = None,
        actual: ArrayLike | None = None,
    ) -> None:
        self.forecast = forecast
        self.interval = interval
        self.coverage = coverage
        self.history = history
        self.actual = actual

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        n_steps: int,
        *,
        history: Any = None,
        future: Any = None,
        actual: Any = None,
        coverage: float | None = 0.9,
        series: Any = None,
        channel: int | str = 0,
        **options: Any,
    ) -> Self:
        """Forecast one series, and plot one of its channels.

        Parameters
        ----------
        estimator : StreamForecaster
            A fitted forecaster.
        n_steps : int
            The number of steps to forecast.
        history : array-like or None, default=None
            The series to continue, whose end is also plotted. None continues the training series,
            and plots no history.
        future : array-like or None, default=None
            The values of the future covariates, as in `forecast`.
        actual : array-like or None, default=None
            The observed values, with the columns of the forecast or of `history`.
        coverage : float or None, default=0.9
            The coverage of the prediction interval. None plots no interval.
        series : id, int or None, default=None
            If there are several series, the id of one, or its position in a list.
        channel : int or str, default=0
            The position or name of a column of the forecast.
        **options
            `ax`, `name` and line properties, as in `plot`.

        Returns
        -------
        display : ForecastDisplay
            The plotted display.
        """
        key_columns = KeyColumns.from_params(estimator.get_params(deep=False))
        forecast = estimator.forecast(n_steps, history=history, future=future)
        forecast_table = parse_table(forecast, key_columns, "forecast")
        if series is None and len(forecast_table.ids) > 1:
            raise ValueError("ForecastDisplay plots one series. Pass its id or position as series.")
        names = forecast_table.column_names or list(range(len(forecast_table.columns)))
        channel = _find_channel(channel, names)
        has_names = bool(forecast_table.column_names)
        name = names[int(channel)] if has_names else forecast_table.input_format.series_name

        def extract_curve(data: Any, input_name: str, steps: slice = slice(None)) -> Any:
            """Return `steps` of the selected series and channel of `data`."""
            table = parse_table(data, key_columns, input_name)
            n_columns = len(table.columns)
            position = int(channel)
            if has_names and table.column_names and name in table.column_names:
                position = table.column_names.index(name)
            elif n_columns > len(names):  # `data` also has the covariates
                covariates = [i for i in key_columns.covariate_columns if isinstance(i, int)]
                others = np.delete(range(n_columns), [i % n_columns for i in covariates])
                targets = [i for i in key_columns.target_columns if isinstance(i, int)]
                position = (targets or others)[position]
            curve = _extract_series(table, position, series, name)
            return getattr(curve, "iloc", curve)[steps]

        interval = None
        if coverage is not None:
            lower, upper = estimator.forecast_interval(n_steps, coverage, history, future)
            interval = extract_curve(lower, "forecast"), extract_curve(upper, "forecast")
        forecast = extract_curve(forecast, "forecast")
        if history is not None:
            n_history_steps = max(_HISTORY_RATIO * n_steps, _MIN_HISTORY_STEPS)
            history = extract_curve(history, "history", slice(-n_history_steps, None))
        if actual is not None:
            actual = extract_curve(actual, "actual", slice(n_steps))
        return cls(
            forecast, interval=interval, coverage=coverage, history=history, actual=actual
        ).plot(**options)

    def _add_artists(self, ax: Any, name: str | None, style: dict[str, Any]) -> None:
        forecast = np.asarray(self.forecast)
        dates = _get_index_values(self.forecast)
        history_dates = _get_index_values(self.history)
        if self.history is not None and history_dates is None:
            dates = None
        times = np.arange(len(forecast)) + 1 if dates is None else dates
        is_first = not ax.lines  # displays on the same axes share one legend entry for the data
        if self.history is not None:
            history = np.asarray(self.history)
            history_times = np.arange(-len(history), 0) + 1 if dates is None else history_dates
            label = "History" if is_first else None
            ax.plot(history_times, history, label=label, **_OBSERVED_STYLE)
        if self.actual is not None:
            actual = np.asarray(self.actual)
            label = "Actual" if is_first else None
            ax.plot(times[: len(actual)], actual, "--", label=label, **_OBSERVED_STYLE)
        (self.line_,) = ax.plot(times, forecast, label=name or "Forecast", **style)
        self.band_ = None
        if self.interval is not None:
            label = "Interval" if self.coverage is None else f"{100 * self.coverage:g}% interval"
            band_style = _BAND_STYLE | {"color": self.line_.get_color()}
            self.band_ = ax.fill_between(times, *self.interval, label=label, **band_style)
        _use_concise_dates(ax)
        xlabel = "Steps ahead" if dates is None else None
        ax.set(xlabel=xlabel, ylabel=getattr(self.forecast, "name", None))


class ForecastComponentsDisplay(BaseDisplay):
    """Plot of one forecast as its level, with its seasonality and covariate effects as bars.

    Parameters
    ----------
    components : pandas.DataFrame of shape (n_steps, n_components)
        The level in the first column, and the terms that are added to it in the others.

    Attributes
    ----------
    line_, level_line_ : matplotlib Line2D
        The forecast, which is the sum of the components, and the level.
    bars_ : list of matplotlib BarContainer
        The other components, stacked above the level where positive and below it where negative.
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_esn import plotting
    >>> components = pd.DataFrame({"level": [10, 11], "seasonality": [2, -2], "offer": [0, 5]})
    >>> plotting.ForecastComponentsDisplay(components).plot().line_.get_ydata()
    array([12., 14.])
    """

    def __init__(self, components: pd.DataFrame) -> None:
        self.components = components

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        n_steps: int,
        *,
        history: Any = None,
        future: Any = None,
        series: Any = None,
        channel: int | str = 0,
        **options: Any,
    ) -> Self:
        """Plot the result of `StreamForecaster.forecast_components` for one series and target.

        Parameters
        ----------
        estimator : StreamForecaster
            A fitted forecaster.
        n_steps : int
            The number of steps to forecast.
        history, future : array-like or None, default=None
            As in `StreamForecaster.forecast`.
        series : id, int or None, default=None
            If there are several series, the id of one, or its position in a list.
        channel : int or str, default=0
            The position or name of a column of the forecast.
        **options
            `ax`, `name` and line properties, as in `plot`.

        Returns
        -------
        display : ForecastComponentsDisplay
            The plotted display.
        """
        result = estimator.forecast_components(n_steps, history=history, future=future)
        reader = estimator._fitted.reader
        key_columns = reader.key_columns._replace(target_columns=())
        table = parse_table(_flatten_arrays(result), key_columns, "forecast")
        if series is None and len(table.ids) > 1:
            raise ValueError("The display plots one series. Pass its id or position as series.")
        labels = get_component_names(reader.schema)
        start = len(labels) * _find_channel(channel, reader.schema.target_names)
        curves = {
            label: _extract_series(table, start + index, series, label)
            for index, label in enumerate(labels)
        }
        steps = range(1, n_steps + 1) if table.times is None else None
        return cls(pd.DataFrame(curves, steps)).plot(**options)

    def _add_artists(self, ax: Any, name: str | None, style: dict[str, Any]) -> None:
        times: Any = _get_index_values(self.components)
        level, *terms = self.components.to_numpy(np.float64).T
        width = 0.8 * np.diff(times).min() if len(times) > 1 else 0.8
        upper = level.copy()
        lower = level.copy()
        self.bars_ = []
        for label, term in zip(self.components.columns[1:], terms, strict=True):
            bottom = np.where(term < 0, lower, upper)
            self.bars_.append(ax.bar(times, term, width, bottom, label=str(label), alpha=0.6))
            upper += np.maximum(term, 0)
            lower += np.minimum(term, 0)
        label = str(self.components.columns[0])
        (self.level_line_,) = ax.plot(times, level, "--", label=label, **_OBSERVED_STYLE)
        style = {"color": "black", "marker": "."} | style
        (self.line_,) = ax.plot(times, upper + lower - level, label=name or "Forecast", **style)
        ax.use_sticky_edges = False  # the bars do not start at an edge of the plot
        _use_concise_dates(ax)


class BacktestDisplay(BaseDisplay):
    """Plot of one series' forecasts from each origin of a backtest, over the observed values.

    Parameters
    ----------
    table : table of pandas, polars or pyarrow
        The result of `StreamForecaster.backtest`.
    series : id or None, default=None
        The series to plot. None is the first.
    target : str, int or None, default=None
        The target to plot, if there are several. None is the first.

    Attributes
    ----------
    lines_, bands_ : list of matplotlib Line2D and PolyCollection
        The forecast from each origin, and its prediction interval.
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_esn import StreamForecaster, plotting
    >>> series = np.random.default_rng(0).normal(size=60).cumsum()
    >>> table = StreamForecaster(horizon=5, random_state=0).backtest(series, n_origins=3)
    >>> len(plotting.BacktestDisplay(table).plot().lines_)
    3
    """

    def __init__(self, table: Any, *, series: Any = None, target: Any = None) -> None:
        self.table = table
        self.series = series
        self.target = target

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        n_origins: int = 3,
        step: int | None = None,
        series: Any = None,
        target: Any = None,
        **options: Any,
    ) -> Self:
        """Backtest a forecaster, and plot one series.

        Parameters
        ----------
        estimator : StreamForecaster
            A forecaster, which need not be fitted.
        X : array-like, list, dict or long table
            As in `StreamForecaster.backtest`.
        n_origins : int, default=3
            The number of forecast origins.
        step : int or None, default=None
            The number of steps between origins. None is the horizon.
        series : id or None, default=None
            The series to plot. None is the first.
        target : str, int or None, default=None
            The target to plot. None is the first.
        **options
            `ax`, `name` and line properties, as in `plot`.

        Returns
        -------
        display : BacktestDisplay
            The plotted display.
        """
        table = estimator.backtest(X, n_origins, step)
        return cls(table, series=series, target=target).plot(**options)

    def _select_rows(self) -> pd.DataFrame:
        """Return the rows of `series` and `target`."""
        table = nw.from_native(self.table, eager_only=True)
        id_columns = table.columns[: table.columns.index("origin")]
        filters = dict.fromkeys(id_columns)  # None selects the first value
        if self.series is not None:
            series_id = self.series if len(id_columns) > 1 else [self.series]
            filters.update(zip(id_columns, series_id, strict=True))
        if "target" in table.columns:
            filters["target"] = self.target
        for column, value in filters.items():
            is_match = table[column] == (table[column][0] if value is None else value)
            if not is_match.any():
                raise ValueError(f"The backtest table has no row whose {column} is {value!r}.")
            table = table.filter(is_match)
        return pd.DataFrame(table.to_dict(as_series=False))

    def _add_artists(self, ax: Any, name: str | None, style: dict[str, Any]) -> None:
        table = self._select_rows()
        if (dates := parse_dates(table["time"])) is not None:
            table["time"] = _get_index_values(table.set_axis(dates))
        if not ax.lines:  # displays on the same axes share the observed values
            observed = table.drop_duplicates("time").sort_values("time")
            ax.plot(observed["time"], observed["truth"], label="Actual", **_OBSERVED_STYLE)
        self.lines_: list[Any] = []
        self.bands_: list[Any] = []
        style = {"marker": "o", "markersize": 4, "markevery": [0]} | style  # marks the first step
        for _, rows in table.groupby("origin", sort=False):
            label = None if self.lines_ else name or "Forecast"
            self.lines_ += ax.plot(rows["time"], rows["forecast"], label=label, **style)
            style["color"] = color = self.lines_[0].get_color()
            bounds = rows["lower"], rows["upper"]
            self.bands_.append(ax.fill_between(rows["time"], *bounds, color=color, **_BAND_STYLE))
        _use_concise_dates(ax)


def _find_channel(channel: int | str, names: list[Any]) -> int:
    if isinstance(channel, str) and channel in names:
        return names.index(channel)
    if channel not in range(len(names)):
        raise ValueError(
            f"channel must be the name or position of one of the forecast's {len(names)} "
            f"column(s), got {channel!r}."
        )
    return int(channel)


def _flatten_arrays(data: Any) -> Any:
    """Merge the axes of targets and components in each array, as in the columns of a table."""
    if isinstance(data, dict):
        return {key: _flatten_arrays(item) for key, item in data.items()}
    if isinstance(data, list):
        return list(map(_flatten_arrays, data))
    return data.reshape(len(data), -1) if isinstance(data, np.ndarray) else data


def _extract_series(table: ParsedTable, column: int, series_id: Any, name: Any) -> Any:
    """Return one column of one series: a Series sorted by time if it has times, else an array."""
    ids = table.ids if table.has_ids else list(range(len(table.ids)))
    if len(ids) > 1 and series_id not in ids:
        raise ValueError(
            f"{table.input_name} has no series {series_id!r}, expected an id such as {ids[0]!r}."
        )
    index = ids.index(series_id) if len(ids) > 1 else 0
    rows = compute_offsets(table.lengths)[index] + np.arange(table.lengths[index])
    if table.times is None:
        return table.columns[column][rows]
    times = table.times[index] if isinstance(table.times, list) else table.times[rows]
    time_format = infer_time_format(times, is_time=table.input_format.has_explicit_times)
    if time_format.is_temporal:
        ordinals = np.asarray(time_format.to_ordinals(times))
        rows = rows[ordinals.argsort()]
        times = time_format.to_times(np.sort(ordinals))
    name = table.ids[index] if name is None else name
    return pd.Series(table.columns[column][rows], times, name=name)


def _get_index_values(data: Any) -> np.ndarray | None:
    """Return the index of a pandas object, with periods as timestamps, or None for other data."""
    if not hasattr(data, "iloc"):
        return None
    index = data.index
    return np.asarray(index.to_timestamp() if hasattr(index, "to_timestamp") else index)


def _use_concise_dates(ax: Any) -> None:
    from matplotlib.dates import ConciseDateFormatter, DateLocator

    if isinstance(locator := ax.xaxis.get_major_locator(), DateLocator):
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, locator.tz))
