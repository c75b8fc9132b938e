"""The `StreamForecaster` estimator."""

__lazy_modules__ = ["pandas"]

import warnings
from collections.abc import Callable
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._base import BaseESNPredictor, atomic_fit, fitted_property
from .._data.panel import PanelData
from .._data.ragged import RaggedArray
from .._data.series_index import SeriesIndex
from .._io.dask_dataframe import PartitionedTable, is_dask_dataframe
from .._io.future import parse_future
from .._io.panel_parser import KeyColumns, ParsedTable, parse_table
from .._io.panel_reader import MISSING_OPTIONS, TableReader, fit_reader
from .._io.schema import Schema
from .._io.tables import check_feature_names
from .._stream.transformer import StreamTransformer
from .._time.frequency import Timeline
from .._utils.progress import track_fractional_progress
from .._utils.sklearn_compat import Interval, StrOptions
from .._utils.validation import check_integers, check_positive_int
from .closed_loop import ClosedLoopModel
from .evaluation import compute_mean_absolute_error, run_backtest
from .fitted import FittedForecaster, check_quantiles, get_interval_levels
from .fitting import DEFAULT_RESERVOIR_SIZE, FitResult, draw_seed, fit_forecast_model
from .live import LiveForecaster
from .protocol import select_series

_AUTO = StrOptions({"auto"})
_NONNEGATIVE_INT = Interval(Integral, 0, None, closed="left")
_POSITIVE_INT = Interval(Integral, 1, None, closed="left")
_COLUMNS = ["array-like", str, Integral, None]
_CLOSED_LOOP_HINT = (
    "Only the closed-loop model has it, but the direct model was fitted. To get the closed-loop "
    "model, fit with transformer=StreamTransformer()."
)
# `partial_fit` stops refitting once it has fitted a series of this length, or this many rows.
_MAX_REFIT_STEPS = 1000
_MAX_REFIT_ROWS = 200_000


class StreamForecaster(BaseESNPredictor):
    """Forecast one time series, or thousands of related ones with one global model.

    The input is an array, a series or a table; a list or a dict of those; or a long table with ids,
    of pandas, polars, pyarrow or Dask. Forecasts have the same format, with the same ids and with
    the dates continued. NaN is a missing value.

    Noisy series get an ensemble of direct multi-step models, weighted by backtests: a nonlinear
    reservoir, a smoothing model and naive forecasts. Nearly noise-free dynamics and plants get the
    closed-loop model: a reservoir that reads its own forecasts. So does any series if
    `transformer`, `alpha`, `lags`, `detrend`, `power`, `washout` or ``strategy="recursive"`` is
    set.

    Parameters
    ----------
    transformer : StreamTransformer, NVARTransformer or None, default=None
        The reservoir of the closed-loop model. It is cloned, unless it is a `FrozenEstimator`. None
        is a `StreamTransformer` of up to 1,000 units.
    alpha : float or "auto", default="auto"
        The ridge penalty of the closed-loop model, as in `Ridge`, on the standardized series.
    horizon : int, default=1
        The number of steps ahead for which the model is fitted and scored. Forecasts may be longer.
    strategy : {"auto", "recursive", "direct"}, default="auto"
        "recursive" feeds each forecast back as the next input. "direct" has a readout for each
        step of the horizon.
    exog_columns : list of str or int, default=None
        The exogenous variables that are known in advance (future covariates). Their row t is used
        to predict row t of the targets.
    target_columns : list of str or int, default=None
        The columns to forecast. If it is set, columns without a role are ignored. None selects all
        columns without another role.
    id_column : str, list of str or None, default=None
        The column of a long table that identifies the series. An ``(id, time)`` MultiIndex, a dict
        and a list of named series need none.
    time_column : str or None, default=None
        The column of dates or evenly spaced numbers, by which the rows are sorted. None selects the
        only column of dates, or else the index.
    past_columns : list of str or int, default=None
        The covariates that are known only up to the forecast origin. They are not forecast.
    static_columns : list of str or int, default=None
        The covariates that are constant within a series. Any covariate may be categorical.
    season : int, tuple of int or "auto", default="auto"
        The seasonal periods, in steps; 1 for no seasonality. "auto" infers them from the dates, or
        else from the values.
    point : {"auto", "median", "mean"}, default="auto"
        The statistic that `forecast` returns. "auto" is the mean for sparse series, such as counts
        with many zeros, and otherwise the median.
    missing : {"error", "zero", "unknown"}, default="error"
        How to treat a date without a row. In a long table, that includes the dates between the last
        row of a series and the last date of the table.
    lags : int or "auto", default="auto"
        The number of latest rows that are features of the closed-loop readout.
    detrend : bool or "auto", default="auto"
        Whether the closed-loop model subtracts the recent level, in order to extrapolate a trend.
    power : float in [0, 1] or "auto", default="auto"
        The Box-Cox exponent that the closed-loop model applies to nonnegative targets: 1 is no
        transform, 0.5 the square root and 0 the logarithm.
    washout : int or "auto", default="auto"
        The number of warm-up steps of each series that are excluded from the closed-loop fit.
    n_jobs : int or None, default=None
        The number of threads. None is that of the transformer, or else all cores.
    random_state : int, RandomState or None, default=None
        Seeds the model. If set, it overrides that of the transformer.
    verbose : bool, default=False
        Whether to show a progress bar in `fit` and `backtest`.

    Attributes
    ----------
    strategy_, season_, point_
        The values in use. ``season_`` is a tuple if there are several seasonal periods.
    candidate_weights_ : pandas.DataFrame of shape (targets, candidates)
        The weight of each candidate model in the forecast of each target. Each row sums to 1.
    alpha_, lags_
        The ridge penalty in use, and the number of latest rows that the readout reads.
    validation_score_ : float
        The negative mean absolute error of backtests within the training data, as in `score`.
    best_params_ : dict
        The hyperparameters of the transformer that were tuned, if any.
    transformer_ : StreamTransformer or NVARTransformer
        Closed loop only. The fitted transformer, with the tuned hyperparameters. Its input is power
        transformed, standardized and, if ``detrend_``, relative to the moving level.
    detrend_, power_, washout_
        Closed loop only. The values in use.
    coef_ : ndarray of shape (outputs, features)
        Closed loop only. The readout, on scaled values. Its features are the transformer's, then
        the lags, newest first. Its outputs are the targets, for each step of the horizon if direct.
    intercept_ : ndarray of shape (outputs,)
        Closed loop only. The intercept of the readout.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        The column names of `X` in `fit`, if it had any.

    See Also
    --------
    StreamRegressor : Predict one series from another.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_esn import StreamForecaster
    >>> series = np.arange(100) % 4 + 0.5 * np.arange(100)
    >>> model = StreamForecaster(horizon=4, random_state=0).fit(series)
    >>> model.forecast(6).round(1)
    array([50. , 51.5, 53. , 54.5, 52. , 53.5])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseESNPredictor._parameter_constraints,
        "horizon": [_POSITIVE_INT],
        "strategy": [StrOptions({"auto", "recursive", "direct"})],
        **dict.fromkeys(("exog_columns", "id_column", "past_columns", "static_columns"), _COLUMNS),
        "target_columns": _COLUMNS,
        "time_column": [str, Integral, None],
        "season": [_POSITIVE_INT, "array-like", _AUTO],
        "point": [StrOptions({"auto", "median", "mean"})],
        "missing": [StrOptions(set(MISSING_OPTIONS))],
        "lags": [_NONNEGATIVE_INT, _AUTO],
        "detrend": ["boolean", _AUTO],
        "power": [Interval(Real, 0, 1, closed="both"), _AUTO],
        "washout": [_NONNEGATIVE_INT, _AUTO],
        "n_jobs": [_POSITIVE_INT, Interval(Integral, None, -1, closed="right"), None],
        "verbose": ["verbose"],
    }
    _parameter_constraints.pop("fit_intercept")

    _fitted: FittedForecaster
    _partitions: PartitionedTable | None = None  # of a fitted Dask table; not serialized

    strategy_ = fitted_property("_fitted.model.strategy")
    season_ = fitted_property("_fitted.model.season")
    point_ = fitted_property("_fitted.model.point")
    alpha_ = fitted_property("_fitted.model.alpha")
    lags_ = fitted_property("_fitted.model.lags")
    validation_score_ = fitted_property("_fitted.model.validation_score")
    best_params_ = fitted_property("_fitted.model.best_params")
    transformer_ = fitted_property("_fitted.model.transformer", _CLOSED_LOOP_HINT)
    detrend_ = fitted_property("_fitted.model.detrend", _CLOSED_LOOP_HINT)
    power_ = fitted_property("_fitted.model.power", _CLOSED_LOOP_HINT)
    washout_ = fitted_property("_fitted.model.washout", _CLOSED_LOOP_HINT)
    coef_ = fitted_property("_fitted.model.coef", _CLOSED_LOOP_HINT)
    intercept_ = fitted_property("_fitted.model.intercept", _CLOSED_LOOP_HINT)

    def __init__(
        self,
        transformer: Any = None,
        alpha: float | str = "auto",
        horizon: int = 1,
        strategy: str = "auto",
        exog_columns: Any = None,
        *,
        target_columns: Any = None,
        id_column: Any = None,
        time_column: Any = None,
        past_columns: Any = None,
        static_columns: Any = None,
        season: int | tuple[int, ...] | str = "auto",
        point: str = "auto",
        missing: str = "error",
        lags: int | str = "auto",
        detrend: bool | str = "auto",
        power: float | str = "auto",
        washout: int | str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.transformer = transformer
        self.alpha = alpha
        self.horizon = horizon
        self.strategy = strategy
        self.exog_columns = exog_columns
        self.target_columns = target_columns
        self.id_column = id_column
        self.time_column = time_column
        self.past_columns = past_columns
        self.static_columns = static_columns
        self.season = season
        self.point = point
        self.missing = missing
        self.lags = lags
        self.detrend = detrend
        self.power = power
        self.washout = washout
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @property
    def candidate_weights_(self) -> Any:
        """The weight of each candidate model (column) in the forecast of each target (row)."""
        model = self._fitted.model
        weights = getattr(model, "candidate_weights", None) or {self.strategy_: 1.0}
        names = self._fitted.reader.schema.target_names
        if (indices := self._fitted.target_indices) is not None:
            weights = {key: w[list(indices)] if np.ndim(w) else w for key, w in weights.items()}
        return pd.DataFrame(weights, pd.Index(names, name="target"))

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit one model to all series.

        Parameters
        ----------
        X : array-like of shape (steps,) or (steps, channels), list or dict of them, or long table
            The targets and covariates. Of a Dask table that is partitioned by id, a sample of whole
            series with at most a million rows in total is fitted.
        y : array-like or None, default=None
            Not used, because the targets are in `X`. scikit-learn's scorers need them here too.
            Any other values cause a warning.

        Returns
        -------
        self : StreamForecaster
            The fitted forecaster.
        """
        self._fit_data(X, None if y is X else y, allow_refit=False)
        return self

    def _fit_data(self, X: Any, y: Any, *, allow_refit: bool) -> None:
        """Run the steps of `fit`, or of the first call to `partial_fit`."""
        params = self.get_params(deep=False)
        key_columns = KeyColumns.from_params(params)

        # 1. Replace a Dask table by a sample of its series.
        self._partitions = None
        is_subsample = False
        end_times = None
        if is_dask_dataframe(X):
            self._partitions = PartitionedTable.from_dask(X, key_columns, "X")
            X, is_subsample = self._partitions.sample_series()
            end_times = self._partitions.end_times

        # 2. Infer the column roles and the frequency, and convert the input to arrays.
        table = parse_table(X, key_columns, "X")
        reader, panel, series_index, _ = fit_reader(table, params, end_times)
        check_feature_names(self, table.all_column_names, table.n_input_columns, reset=True)
        _warn_unless_targets(y, table, reader.schema)
        del table  # it may hold a copy of all of X

        # 3. Choose and fit the model.
        fitted = self._fit_panel(panel, reader, series_index, allow_refit=allow_refit)
        self._fitted = replace(fitted, is_subsample=is_subsample)

    def _fit_panel(
        self, panel: PanelData, reader: TableReader, index: SeriesIndex, *, allow_refit: bool
    ) -> FittedForecaster:
        """Fit a new model. With `allow_refit`, retain a small `panel` for `partial_fit`."""
        with self._track_progress("Fitting") as callback:
            model, state, targets = self._fit_model(panel, reader.schema, index.timeline, callback)
        fitted = FittedForecaster(model, state, reader, index, int(self.horizon), targets)
        n_rows = len(panel.values)
        allow_refit = allow_refit and panel.lengths.max() < _MAX_REFIT_STEPS
        if (allow_refit or hasattr(model, "refit_growth")) and n_rows < _MAX_REFIT_ROWS:
            # Copy, because the values may be a view of the user's array.
            return replace(fitted, retained_panel=deepcopy(panel), n_rows_at_fit=n_rows)
        return fitted

    def _fit_model(
        self, panel: PanelData, schema: Schema, timeline: Timeline, on_progress: Callable[..., Any]
    ) -> FitResult:
        """Fit a model without modifying the estimator. `backtest` calls this at each origin."""
        transformer = self._make_transformer()
        if self.n_jobs is not None and "n_jobs" in transformer.get_params(deep=False):
            transformer.set_params(n_jobs=self.n_jobs)
        params = self.get_params(deep=False)
        return fit_forecast_model(panel, schema, timeline, params, transformer, on_progress)

    @atomic_fit
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Append new observations, and update the readout with them.

        The ensemble also updates its weights and intervals. It is refitted whenever the number of
        rows has grown by a quarter, until a fit has seen 200,000 rows. The closed loop is refitted
        only if `partial_fit` was called first: whenever the rows have doubled, until a fit has seen
        a series of 1,000 steps. The rows are retained only until then.

        Parameters
        ----------
        X : array-like, list, dict or long table
            The next steps. With ids, they may belong to any of the fitted series and to new ones.
            A row with a date that was already seen corrects that observation.
        y : array-like or None, default=None
            As in `fit`.

        Returns
        -------
        self : StreamForecaster
            The updated forecaster.
        """
        if not hasattr(self, "_fitted"):
            self._fit_data(X, None if y is X else y, allow_refit=True)
            return self
        self._fitted.check_not_subsample("Call fit again, or pass the longer table as history.")
        fitted = self._fitted.partial_fit(self._parse_new_rows(X, y))
        panel = fitted.retained_panel
        growth = getattr(fitted.model, "refit_growth", 2)
        if panel is not None and len(panel.values) >= growth * fitted.n_rows_at_fit:
            fitted = self._fit_panel(panel, fitted.reader, fitted.series_index, allow_refit=True)
        self._fitted = fitted
        self._partitions = None
        return self

    def forecast(self, n_steps: int, history: Any = None, future: Any = None) -> Any:
        """Return point forecasts of the steps after the last observation.

        The series to forecast are those in `future`, or else in `history`, or else all fitted ones.

        Parameters
        ----------
        n_steps : int
            The number of steps. It may exceed `horizon`.
        history : like `X`, default=None
            The series to continue instead of the training series. It does not update the model.
        future : like `X`, default=None
            The next rows of `exog_columns`, matched by name or else by order. NaN is an unknown
            value, and rows with other dates are ignored. Without such columns, a table of ids
            selects the series. A new id, with its `static_columns`, is a series without history.

        Returns
        -------
        forecast : array of shape (n_steps,) or (n_steps, targets), list, dict or table
            The targets, in the format of `history` or else of `X`.
        """
        return self._dispatch_forecast(FittedForecaster.forecast, n_steps, (), history, future)

    def forecast_interval(
        self, n_steps: int, coverage: float = 0.9, history: Any = None, future: Any = None
    ) -> tuple[Any, Any]:
        """Return a central prediction interval for each step.

        Parameters
        ----------
        n_steps : int
            The number of steps.
        coverage : float in (0, 1), default=0.9
            The probability that a value lies between the bounds, at each step.
        history, future : like `X`, default=None
            As in `forecast`.

        Returns
        -------
        lower, upper : array, list, dict or table
            The bounds, each in the format of `forecast`.
        """
        args = (get_interval_levels(coverage),)
        method = FittedForecaster.forecast_interval
        return self._dispatch_forecast(method, n_steps, args, history, future, n_outputs=2)

    def forecast_quantiles(
        self,
        n_steps: int,
        quantiles: Any = (0.1, 0.5, 0.9),
        history: Any = None,
        future: Any = None,
    ) -> Any:
        """Return marginal quantile forecasts for each step.

        Parameters
        ----------
        n_steps : int
            The number of steps.
        quantiles : array-like of floats in (0, 1), default=(0.1, 0.5, 0.9)
            The quantile levels.
        history, future : like `X`, default=None
            As in `forecast`.

        Returns
        -------
        quantiles : array, list, dict or table
            As in `forecast`, but an array has a last axis for the levels, a series becomes a table
            with a column for each level, and a table has columns such as ``"sales_0.9"``.
        """
        args = (check_quantiles(quantiles),)
        method = FittedForecaster.forecast_quantiles
        return self._dispatch_forecast(method, n_steps, args, history, future)

    def sample_paths(
        self,
        n_steps: int,
        n_paths: int = 100,
        history: Any = None,
        future: Any = None,
        *,
        random_state: Any = None,
    ) -> Any:
        """Draw sample paths, for quantities that depend on several steps, such as a total.

        The steps of a path have the correlation of the backtest errors. The ensemble's series and
        targets have that of their recent errors, so the paths of a total are sums of these.

        Parameters
        ----------
        n_steps : int
            The number of steps.
        n_paths : int, default=100
            The number of paths of each series.
        history, future : like `X`, default=None
            As in `forecast`.
        random_state : int, RandomState or None, default=None
            Seeds the paths. None uses the forecaster's `random_state`.

        Returns
        -------
        paths : array, list, dict or table
            As in `forecast_quantiles`, with the index of a path instead of a level.
        """
        seed = draw_seed(self.random_state if random_state is None else random_state)
        args = check_positive_int(n_paths, "n_paths"), seed
        method = FittedForecaster.sample_paths
        return self._dispatch_forecast(method, n_steps, args, history, future)

    def forecast_components(self, n_steps: int, history: Any = None, future: Any = None) -> Any:
        """Return the level, the seasonality and each covariate's effect, which sum to `forecast`.

        An effect is relative to the covariate's baseline in the recent history: its median, its
        most frequent category or, for a 0/1 flag that is not mostly 1, zero. The level is the
        forecast at those baselines, averaged over the longest seasonal period.

        Parameters
        ----------
        n_steps : int
            The number of steps.
        history, future : like `X`, default=None
            As in `forecast`.

        Returns
        -------
        components : array, list, dict or table
            As in `forecast_quantiles`, with "level", "seasonality" and each of `exog_columns`
            instead of the quantile levels, as in ``"sales_level"``.
        """
        method = FittedForecaster.forecast_components
        return self._dispatch_forecast(method, n_steps, (), history, future)

    def predict(self, X: Any) -> Any:
        """Forecast each row of `X` from the end of the fitted series, for scikit-learn's scorers.

        Parameters
        ----------
        X : array-like, list, dict or long table
            Later rows, with the columns of `fit`. Their targets and `past_columns` are not used.

        Returns
        -------
        y_pred : ndarray of shape (rows,) or (rows, targets), or a list of them for a list or dict
            In the order of the rows of `X`.
        """
        check_is_fitted(self)
        table = self._parse_new_rows(X)
        values = self._fitted.predict(table)
        values = values[:, 0] if values.shape[1] == 1 else values
        is_list = table.input_format.container in ("list", "dict")
        return RaggedArray(values, table.lengths).split() if is_list else values

    def _dispatch_forecast(
        self,
        method: Callable[..., Any],
        n_steps: int,
        args: tuple[Any, ...],
        history: Any,
        future: Any,
        n_outputs: int | None = None,
    ) -> Any:
        """Call a method of `FittedForecaster` in memory, or lazily on each Dask partition."""
        check_is_fitted(self)
        fitted = self._fitted
        n_steps = check_positive_int(n_steps, "n_steps")
        partitions = self._partitions if history is None else None
        if is_dask_dataframe(history):
            partitions = PartitionedTable.from_dask(history, fitted.reader.key_columns, "history")
        if partitions is None:
            future = future.compute() if is_dask_dataframe(future) else future
            return method(fitted, n_steps, *args, history=history, future=future)
        if is_dask_dataframe(future):
            key_columns = fitted.reader.key_columns
            future = PartitionedTable.from_dask(future, key_columns, "future", allow_split=True)
        else:
            future = parse_future(fitted.reader, future, n_steps, is_single=False)
        if isinstance(future, ParsedTable) and not future.has_ids:
            raise ValueError("future must have the ids of the series of the Dask table.")
        if future is not None:
            fitted.check_not_fitted(set(future.ids).difference(partitions.ids))
        first = np.arange(1)  # workers read their series from the partition, so send only one
        state = select_series(fitted.series_state, first)
        fitted = replace(fitted, series_state=state, series_index=fitted.series_index.take(first))
        return partitions.map_forecast(partial(method, fitted, n_steps, *args), future, n_outputs)

    def backtest(
        self,
        X: Any,
        n_origins: int = 3,
        step: int | None = None,
        *,
        coverage: float = 0.9,
        quantiles: Any = None,
        gap: int = 0,
        refit: bool = True,
    ) -> Any:
        """Forecast `horizon` steps from rolling origins, using only the data up to each origin.

        Only the parameters are used: the forecaster need not be fitted, and is not modified.

        Parameters
        ----------
        X : array-like, list, dict or long table
            As in `fit`. The last origin is ``gap + horizon`` steps before its end. Series with
            dates share their origins, and other series count from their own ends.
        n_origins : int, default=3
            The number of origins.
        step : int or None, default=None
            The number of steps between origins. None is `horizon`.
        coverage : float in (0, 1), default=0.9
            The coverage of the prediction intervals.
        quantiles : array-like of floats in (0, 1), default=None
            Further quantile levels, each of which adds a column such as ``"forecast_0.9"``.
        gap : int, default=0
            The number of steps between an origin and the `horizon` steps that are evaluated.
        refit : bool, default=True
            Whether to refit at each origin. False fits at the first, then updates as `partial_fit`.

        Returns
        -------
        table : table of the library of `X`, or of pandas
            With the columns id, origin (the last observed time), time, step (the lead time), target
            if there are several, truth, forecast, lower and upper. `plotting.BacktestDisplay` plots
            it.
        """
        self._validate_params()
        _check_not_dask(X)
        step = self.horizon if step is None else check_positive_int(step, "step")
        n_origins = check_positive_int(n_origins, "n_origins")
        if isinstance(gap, bool) or not isinstance(gap, Integral) or gap < 0:
            raise ValueError(f"gap must be an int of at least 0, got {gap!r}.")
        levels = dict(zip(("lower", "upper"), get_interval_levels(coverage).tolist(), strict=True))
        if quantiles is not None:
            levels |= {f"forecast_{level}": level for level in check_quantiles(quantiles).tolist()}
        estimator = copy(self)
        estimator.horizon = int(self.horizon + gap)
        with self._track_progress("Backtesting") as on_progress:
            return run_backtest(
                estimator._fit_model,
                X,
                estimator.get_params(deep=False),
                distances=estimator.horizon + step * np.arange(n_origins)[::-1],
                levels=levels,
                gap=gap,
                refit=refit,
                on_progress=on_progress,
            )

    def score(self, X: Any, y: Any = None) -> float:
        """Return the negative mean absolute error of rolling forecasts.

        A forecast starts at each step of `X` that leaves room for `horizon` steps. If a series is
        new, or its dates do not follow closely on the fitted ones, its first steps are its history.

        Parameters
        ----------
        X : array-like, list, dict or long table
            The steps that follow the training series.
        y : array-like or None, default=None
            As in `fit`.

        Returns
        -------
        score : float
            In the units of the series, averaged over series, origins, lead times and targets.
        """
        check_is_fitted(self)
        return -compute_mean_absolute_error(self._fitted, self._parse_new_rows(X, y))

    def live(self, history: Any = None, forgetting: float = 1.0) -> LiveForecaster:
        """Return an online forecaster that reads one series a row at a time.

        Parameters
        ----------
        history : array-like of shape (steps,) or (steps, channels), default=None
            The series to continue. None is the training series, if there was only one.
        forgetting : float in (0, 1], default=1.0
            The factor by which each learning step multiplies the weights of all earlier samples.

        Returns
        -------
        live_forecaster : LiveForecaster
            It has its own state and readout, and never modifies this estimator.
        """
        check_is_fitted(self)
        return LiveForecaster._from_fitted(self._fitted, history, forgetting)

    def reservoir_input(self, X: Any) -> Any:
        """Return the input of ``transformer_`` for series that are read from their first row.

        Parameters
        ----------
        X : array-like, list, dict or long table
            As in `fit`.

        Returns
        -------
        inputs : ndarray of shape (steps, channels), or list of them
            The scaled and, if ``detrend_``, detrended values.
        """
        check_is_fitted(self)
        panel, series_index = self._fitted.read_history(X, "X")
        if not isinstance(self._fitted.model, ClosedLoopModel):
            raise AttributeError(f"This forecaster has no reservoir_input. {_CLOSED_LOOP_HINT}")
        inputs = self._fitted.model.compute_reservoir_input(panel)
        return inputs[0] if series_index.input_format.container == "single" else inputs

    def _parse_new_rows(self, X: Any, y: Any = None) -> ParsedTable:
        """Parse `X`, applying scikit-learn's feature name checks to a table of a single series."""
        _check_not_dask(X)
        table = self._fitted.reader.parse_table(X, "X")
        fitted_format = self._fitted.series_index.input_format
        schema = self._fitted.reader.schema
        if table.input_format.is_1d and schema.column_names is None and schema.n_columns > 1:
            raise ValueError(f"X is 1-D. Reshape your data to (steps, {schema.n_columns}).")
        if (
            table.input_format.container == fitted_format.container == "single"
            and table.input_format.time_column == fitted_format.time_column
            and not (schema.static_columns or schema.selected_targets)
        ):
            check_feature_names(self, table.all_column_names, table.n_input_columns, reset=False)
        _warn_unless_targets(None if y is X else y, table, schema)
        return table

    def _track_progress(self, title: str) -> Any:
        verbose = self.verbose or getattr(self.transformer, "verbose", False)
        return track_fractional_progress(bool(verbose), title)

    def _make_default_transformer(self) -> StreamTransformer:
        return StreamTransformer(DEFAULT_RESERVOIR_SIZE)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _get_state(self) -> dict[str, Any]:
        return {key: value for key, value in super()._get_state().items() if key != "_partitions"}

    def _restore_state(self, state: dict[str, Any]) -> None:
        super()._restore_state(state)
        if hasattr(self, "_fitted"):
            check_integers(self._fitted.reader.schema.n_columns, self.n_features_in_)


def _warn_unless_targets(y: Any, table: ParsedTable, schema: Schema) -> None:
    """Warn unless `y` is None or has the values of the targets in `table`, in any row order."""
    if y is None:
        return
    with suppress(TypeError, ValueError):
        targets = schema.encode_table(table, require_static=False)[0][:, schema.target_channels]
        values = np.column_stack(parse_table(y, table.key_columns, "y").columns)
        if np.array_equal(np.sort(values, axis=0), np.sort(targets, axis=0), equal_nan=True):
            return
    warnings.warn(
        "StreamForecaster does not use y: it forecasts columns of X. Make y a column of X and set "
        "target_columns to it, or use StreamRegressor.",
        skip_file_prefixes=(str(Path(__file__).parents[1]),),
    )


def _check_not_dask(X: Any) -> None:
    if is_dask_dataframe(X):
        raise TypeError(
            "X is a Dask table, which only fit and the forecast methods accept. Call its compute() "
            "first."
        )
