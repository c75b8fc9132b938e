"""`ReservoirTransformer`: one feature vector per sequence, from pooled reservoir states."""

import copy
import dataclasses
import math
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._base import atomic_fit
from .._data.collection import SeriesCollection
from .._data.ragged import RaggedArray
from .._engine import ACTIVATIONS, POOLINGS, PoolingConfig
from .._io.dask_arrays import is_dask_array
from .._io.sequences import check_input_attributes, validate_sequences
from .._preprocessing.imputation import forward_fill
from .._preprocessing.statistics import ChannelStatistics
from .._reservoir.base import BaseReservoirTransformer
from .._reservoir.config import ReservoirConfig
from .._reservoir.multiscale import FilterConfig, compute_multiscale_bias, draw_multiscale_weights
from .._reservoir.topologies import TOPOLOGIES
from .._reservoir.weights import Seeds, broadcast_parameter, check_input_weights
from .._utils.memory import check_memory
from .._utils.sklearn_compat import Interval, StrOptions, check_feature_names_in
from .._utils.validation import check_finite_array, make_invalid_state_error
from . import defaults, initialization
from .features import ExtraViews, FeatureExtractor, ViewReservoir
from .static import STATIC_POOLING_CONFIG, draw_static_network, fit_static_encoding
from .views import VIEWS

_POSITIVE_INT = Interval(Integral, 1, None, closed="left")
_AUTO = StrOptions({"auto"})
_BASE_CONSTRAINTS = BaseReservoirTransformer._parameter_constraints


class ReservoirTransformer(BaseReservoirTransformer):
    """Transform each sequence into a fixed-length feature vector with a random reservoir.

    A random, untrained recurrent network processes each sequence from a zero state::

        h[t] = (1 - a) h[t-1] + a g(W h[t-1] + W_in u[t] + b),   h[-1] = 0

    and its states are pooled over time. `X` has shape ``(sequences, time)`` or ``(sequences, time,
    channels)``. It may also be a list, Series or object array of ``(time,)`` or ``(time,
    channels)`` sequences of unequal length, or a table with one row per sequence: see
    :doc:`/classification`. Trailing steps that are all NaN are padding; zeros are data. float32 and
    float16 input is computed and returned in float32, which is twice as fast, and all other input
    in float64.

    A `ReservoirClassifier` or `ReservoirRegressor` selects its own values for "auto" parameters.

    Parameters
    ----------
    reservoir_size : int, dict or "auto", default="auto"
        The number of units per layer; "auto" is 500. `views` other than "values" get
        proportionally smaller reservoirs, unless a dict specifies their sizes.
    spectral_radius : float, None or "auto", default="auto"
        `W` is scaled to this spectral radius, unless its radius is structurally 0. 0 disables the
        recurrence, None leaves `W` unscaled, and "auto" is 0.9.
    density : float or "auto", default="auto"
        The fraction of nonzero entries in `W`. "auto" gives about ten per unit.
    leak_rate : float, (low, high) tuple, array of shape (reservoir_size,) or "auto", default="auto"
        `a`, in (0, 1], per reservoir step. A tuple is a range that the units cover on a log scale.
        An array may also have one value per layer. "auto" is 1.
    input_scaling : float, array of shape (channels,) or "auto", default="auto"
        Multiplies `W_in`. "auto" is 1.
    bias_scaling : float, default=1.0
        Multiplies `b`, which is uniform in ±1 for an int `window`. 0 disables the bias.
    activation : {"tanh", "softsign", "relu", "identity", "logistic", "auto"}, default="auto"
        `g`. "auto" is "softsign", ``x / (1 + |x|)``, for multiscale input without `plasticity`,
        and "tanh" otherwise.
    topology : str or callable, default="auto"
        The connectivity of `W`: "random" (same as "auto"), "independent", "ring", "delay_line"
        (whose weights equal `spectral_radius`), "cycle_jumps", "small_world" or "orthogonal". A
        callable ``topology(n_units, rng)`` returns a dense or sparse matrix, which is then scaled.
        Only "random", "independent", "small_world" and "orthogonal" accept a `density`.
    distribution : str or (str, str), default=("normal", "uniform")
        The distributions of `W` and `W_in`, or one for both: "normal", "uniform" (in ±1) or "sign"
        (-1 or 1). In `W`, it applies to "random" and "small_world". Multiscale input ignores it.
    input_density : float, default=1.0
        The fraction of nonzero entries in `W_in`. Each column has at least one. A value below 1
        requires an int `window`.
    n_layers : int, default=1
        The number of layers, each of `reservoir_size` units. The first reads the input, and each
        later one the updated state of its predecessor. All layers contribute features.
    update : ES2N, EuSN or None, default=None
        An update rule ``A h[t-1] + c g(...)`` that replaces ``g(...)``.
    plasticity : IntrinsicPlasticity or None, default=None
        Adapts the gain and the bias of each unit to the training input.
    bidirectional : bool, default=False
        Also process each sequence in reverse, with the same weights. This doubles the number of
        features; the backward features come last.
    views : str, tuple of str, dict or "auto", default="auto"
        The representations of the input, each with its own reservoir: "values", "detail",
        "differences", "activity", "texture", "shape", "parts", "spectrum", "peaks" and "static". A
        dict maps each to a weight that multiplies its features. "auto" is "values", plus "static"
        if `X` has static covariates. `window`, `plasticity` and user-specified weights apply only
        to "values".
    channel_weights : array of shape (channels,) or "auto", default="auto"
        The relative frequency and magnitude of each channel's input weights. "auto" is 1 for all.
        A channel that was constant in training, while others varied, is ignored.
    window : "multiscale" or int, default="multiscale"
        With "multiscale", each unit filters a few taps around the current step at its own spacing,
        with a gain and a bias calibrated on the training data. An int feeds that many consecutive
        time steps at once, through weights uniform in ±1; the last window is padded with zeros.
    stride : int or "auto", default="auto"
        The number of time steps between reservoir steps. "auto" is `window` if that is an int. For
        multiscale input it is 1 below a median length of 200, and 1 more for each factor of 4.
    pooling : str, tuple of str or "auto", default="auto"
        The summary of the states over time: "last", "mean", "max", "ppv" (the proportion of
        positive values), "power" (the mean square) or "roughness" (the root mean square of the
        state differences, including the first step from zero). "auto" is ``("ppv", "power",
        "roughness", "max")``, with "mean" instead of "ppv" from 2,000 training sequences on.
    segments : int or "auto", default="auto"
        Pool separately over this many equal segments of each sequence; an empty segment gives 0.
        "auto" is 1, or 2 for the default poolings with at most 512 units and at least 2,000
        training sequences.
    washout : int, default=0
        The number of warm-up time steps excluded from pooling. Every sequence must be longer.
    squash_features : bool or "auto", default="auto"
        Standardize each pooled feature on a sample of the training data, and apply a tanh with a
        random offset. "auto" enables this for the default poolings.
    recurrent_weights : array or sparse matrix of shape (units, units), default=None
        A user-specified `W`, used unchanged. It overrides `reservoir_size`, `spectral_radius`,
        `density`, `topology` and the `diffusion` of `EuSN`.
    input_weights : array or sparse matrix of shape (units, window * channels), default=None
        A user-specified, time-major `W_in`, used unchanged. It overrides `reservoir_size`,
        `input_scaling` and `input_density`. It also overrides a multiscale `window`, unless it has
        the structure of multiscale `input_weights_`: sparse, over an odd number of 7 or more steps.
    bias : float or array of shape (units,), default=None
        A user-specified `b`, used unchanged. It overrides `bias_scaling`.
    standardize_input : bool, default=True
        Scale each channel to mean 0 and standard deviation 1 on the training data.
    missing : {"error", "carry"}, default="error"
        How to handle NaN inside a sequence. "carry" forward-fills the last observed value, and
        uses the channel's training mean before the first.
    n_jobs : int or None, default=-1
        The number of threads. -1 uses all cores available to this process, capped by
        ``NUMBA_NUM_THREADS`` and ``OMP_NUM_THREADS``. Results do not depend on it.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the weights. NumPy's global generator is never used.
    verbose : bool, default=False
        Show a progress bar in `transform`.

    Attributes
    ----------
    views_, reservoir_size_ : dict
        The weight and the number of units of each view. Features follow the order of `views_`.
    channel_weights_ : ndarray of shape (channels,)
        The resolved channel weights.
    recurrent_weights_ : scipy.sparse.csr_array of shape (units, units)
        `W`. This and the following attributes describe the reservoir of the "values" view.
    input_weights_ : ndarray or scipy.sparse.csr_array of shape (reservoir_size, inputs)
        `W_in` of the first layer, time-major over ``window_ * channels`` inputs. It is sparse for
        multiscale input, or if `input_density` is below 1.
    bias_, leak_rate_ : ndarray of shape (units,)
        `b` and `a`.
    forward_weights_ : scipy.sparse.csr_array of shape (units, units) or None
        `F` in ``g(... + F h[t])``, from each layer to the next. None for a single layer.
    carry_weights_, response_gain_ : scipy.sparse.csr_array of shape (units, units) or None, float
        `A` and `c` of the `update` rule. None and 1 without one.
    input_mean_, input_scale_ : ndarray of shape (channels,)
        ``u = (x - input_mean_) / input_scale_``.
    window_, stride_, segments_ : int
        The resolved values of the parameters.
    centered_ : bool
        True if a window is centered on its time step (multiscale), and False if it starts there.
    pooling_ : tuple of str
        The resolved poolings. Features are ordered by direction, pooling, segment and unit.
    feature_gain_, feature_bias_ : ndarray of shape (features,) or None
        With `squash_features`, the output is ``tanh(feature_gain_ * pooled + feature_bias_)``.
    n_channels_in_ : int
        The number of channels seen during `fit`.
    channel_names_in_, static_names_in_ : list or None, list
        The names of the channels, if `X` had any, and of the static covariates.
    n_features_in_ : int
        The number of columns of `X` in `fit`, if it was rectangular and 2-D. Later input of that
        form must match it.
    feature_names_in_ : ndarray of str
        The column names of `X` in `fit`, if it had any.

    See Also
    --------
    ReservoirClassifier : This transformer with a ridge readout.
    StreamTransformer : One reservoir state per time step.

    Examples
    --------
    >>> from sklearn_esn import ReservoirTransformer
    >>> sequences = [[0.0, 1.0, 0.5], [1.0, 0.0, 0.5, 0.2, 0.9]]
    >>> ReservoirTransformer(100, pooling=("mean", "max")).fit_transform(sequences).shape
    (2, 200)
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **_BASE_CONSTRAINTS,
        "spectral_radius": [*_BASE_CONSTRAINTS["spectral_radius"], _AUTO],
        "leak_rate": [*_BASE_CONSTRAINTS["leak_rate"], _AUTO],
        "input_scaling": [*_BASE_CONSTRAINTS["input_scaling"], _AUTO],
        "reservoir_size": [_POSITIVE_INT, dict, _AUTO],
        "activation": [StrOptions({"auto", *ACTIVATIONS})],
        "topology": [StrOptions({"auto", *TOPOLOGIES}), callable],
        "views": [StrOptions({"auto", *VIEWS}), tuple, list, dict],
        "channel_weights": ["array-like", _AUTO],
        "bidirectional": ["boolean"],
        "squash_features": ["boolean", _AUTO],
        "window": [_POSITIVE_INT, StrOptions({"multiscale"})],
        "stride": [_POSITIVE_INT, _AUTO],
        "pooling": [StrOptions({"auto", *POOLINGS}), tuple, list],
        "segments": [_POSITIVE_INT, _AUTO],
        "washout": [Interval(Integral, 0, None, closed="left")],
    }

    views_: dict[str, float]
    reservoir_size_: dict[str, int]
    feature_gain_: np.ndarray | None
    feature_bias_: np.ndarray | None
    _extra_views: ExtraViews | None

    def __init__(
        self,
        reservoir_size: int | dict[str, int] | str = "auto",
        *,
        spectral_radius: float | str | None = "auto",
        density: float | str = "auto",
        leak_rate: Any = "auto",
        input_scaling: Any = "auto",
        bias_scaling: float = 1.0,
        activation: str = "auto",
        topology: Any = "auto",
        distribution: str | tuple[str, str] = ("normal", "uniform"),
        input_density: float = 1.0,
        n_layers: int = 1,
        update: Any = None,
        plasticity: Any = None,
        bidirectional: bool = False,
        views: Any = "auto",
        channel_weights: Any = "auto",
        window: int | str = "multiscale",
        stride: int | str = "auto",
        pooling: str | tuple[str, ...] = "auto",
        segments: int | str = "auto",
        washout: int = 0,
        squash_features: bool | str = "auto",
        recurrent_weights: Any = None,
        input_weights: Any = None,
        bias: Any = None,
        standardize_input: bool = True,
        missing: str = "error",
        n_jobs: int | None = -1,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.reservoir_size = reservoir_size
        self.spectral_radius = spectral_radius
        self.density = density
        self.leak_rate = leak_rate
        self.input_scaling = input_scaling
        self.bias_scaling = bias_scaling
        self.activation = activation
        self.topology = topology
        self.distribution = distribution
        self.input_density = input_density
        self.n_layers = n_layers
        self.update = update
        self.plasticity = plasticity
        self.bidirectional = bidirectional
        self.views = views
        self.channel_weights = channel_weights
        self.window = window
        self.stride = stride
        self.pooling = pooling
        self.segments = segments
        self.washout = washout
        self.squash_features = squash_features
        self.recurrent_weights = recurrent_weights
        self.input_weights = input_weights
        self.bias = bias
        self.standardize_input = standardize_input
        self.missing = missing
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Draw the reservoir weights, and calibrate them on the training sequences.

        Parameters
        ----------
        X : array-like of shape (sequences, time) or (sequences, time, channels), list or table
            The training sequences.
        y : ignored
            The transformation is unsupervised.

        Returns
        -------
        self : ReservoirTransformer
            The fitted transformer.
        """
        sequences = validate_sequences(self, X, reset=True)
        seeds = Seeds(self.random_state)
        indices, sample = self._fit_reservoirs(sequences, seeds)
        if self._has_feature_activation():
            extractor = self._feature_extractor.copy_unweighted()
            pooled = np.empty((len(indices), extractor.n_features), sequences.dtype)
            extractor.transform_batch(sequences, indices, sample, pooled)
            self._fit_feature_activations(pooled, len(sequences), seeds)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit the transformer, and return the features of the training sequences.

        Parameters
        ----------
        X : array-like of shape (sequences, time) or (sequences, time, channels), list or table
            The training sequences.
        y : ignored
            The transformation is unsupervised.

        Returns
        -------
        features : ndarray of shape (sequences, features)
            The same as ``fit(X).transform(X)``, with one reservoir pass per sequence.
        """
        if is_dask_array(X.series if isinstance(X, SeriesCollection) else X):
            self.fit(X)
            return self._feature_extractor.transform(validate_sequences(self, X, reset=False))
        self._validate_params()
        estimator_copy = copy.copy(self)  # as in `atomic_fit`
        features = estimator_copy._fit_transform(X)
        self.__dict__ = estimator_copy.__dict__
        return features

    def transform(self, X: Any) -> np.ndarray:
        """Return the pooled reservoir states of each sequence.

        A sequence's features are bit-identical in any batch and on any thread.

        Parameters
        ----------
        X : array-like of shape (sequences, time) or (sequences, time, channels), list or table
            The sequences.

        Returns
        -------
        features : ndarray of shape (sequences, features)
            One row per sequence. For a Dask array, the result is a lazy Dask array.
        """
        check_is_fitted(self)
        return self._feature_extractor.transform(validate_sequences(self, X, reset=False))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return a name for each feature, such as ``mean_unit7`` or ``ppv_segment2_unit7``.

        Parameters
        ----------
        input_features : array-like of str or None, default=None
            Only validated against the names seen during `fit`.

        Returns
        -------
        names : ndarray of str
            One name per column of `transform`.
        """
        check_is_fitted(self)
        check_feature_names_in(self, input_features, generate_names=False)
        return np.array(self._feature_extractor.get_feature_names(), dtype=object)

    def keep_views(self, views: dict[str, float]) -> None:
        """Retain and reweight some of the fitted views, with the same result as refitting.

        Parameters
        ----------
        views : dict
            The weight of each view to retain. It also replaces the parameter `views`.
        """
        weights = defaults.resolve_view_weights(views, has_static="static" in self.views_)
        if unfitted := [view for view in weights if view not in self.views_]:
            raise ValueError(f"The views {unfitted} were not fitted. Add them to views, and refit.")
        self.views = views
        self.views_ = weights
        sizes = self.reservoir_size_
        self.reservoir_size_ = {view: sizes[view] for view in sizes if view in {"values", *weights}}
        if extra := self._extra_views:
            retained = [reservoir for reservoir in extra.reservoirs if reservoir.view in weights]
            self._extra_views = dataclasses.replace(extra, reservoirs=tuple(retained))

    def _fit_transform(self, X: Any) -> np.ndarray:
        sequences = validate_sequences(self, X, reset=True)
        seeds = Seeds(self.random_state)
        indices, _ = self._fit_reservoirs(sequences, seeds)
        features = self._feature_extractor.copy_unweighted().transform(sequences)
        if self._has_feature_activation():
            self._fit_feature_activations(features[indices], len(sequences), seeds)
        self._feature_extractor.apply_activations(features)
        return features

    def _fit_reservoirs(
        self, sequences: SeriesCollection, seeds: Seeds
    ) -> tuple[np.ndarray, RaggedArray]:
        """Fit the reservoirs. Return the indices and values of a sample for the activations."""
        if isinstance(self.reservoir_size, dict):
            defaults.check_view_sizes(self.reservoir_size)
        self.views_ = defaults.resolve_view_weights(self.views, bool(sequences.static_covariates))
        self.pooling_ = defaults.resolve_poolings(self.pooling, len(sequences))

        # The reservoir of the "values" view.
        self._fit_recurrence(seeds)
        statistics = initialization.compute_channel_statistics(sequences, self.missing)
        indices = initialization.sample_calibration_indices(sequences, seeds.make_rng("sample"))
        sample = sequences.load_sequences(indices, self.missing)
        initialization.check_no_fill_value(statistics, sample)
        median_length = int(np.median(sample.lengths))
        self.centered_ = self._is_multiscale()
        self._fit_standardization(statistics)
        self._fit_channel_weights(statistics)
        filled_sample = sample.with_values(forward_fill(sample, self.channel_mean_))
        if self.centered_:
            self._fit_multiscale_input(filled_sample, median_length, seeds)
        else:
            self._fit_window_input(seeds)
        self._fit_pooling(len(sequences), median_length)
        self._fit_plasticity(filled_sample.split(), self._pooling_config)

        # The reservoirs of the other views.
        self.reservoir_size_ = defaults.resolve_view_sizes(
            self.views_, self._get_layer_size(), self.reservoir_size
        )
        self.feature_gain_ = self.feature_bias_ = self._extra_views = None
        if set(self.views_) != {"values"}:
            self._feature_extractor.check_washout(sample, sequences.get_source_indices(indices))
            self._fit_extra_views(sequences, statistics, filled_sample, median_length, seeds)

        step = math.ceil(len(indices) / initialization.ACTIVATION_CALIBRATION_SIZE)
        if self._has_feature_activation():
            n_features = self._feature_extractor.n_features
            check_memory(
                32 * len(indices[::step]) * n_features,
                f"squash_features on {n_features:,} features",
                "Lower reservoir_size or segments.",
            )
        return indices[::step], sample.take(np.arange(0, sample.n_series, step))

    def _fit_channel_weights(self, statistics: ChannelStatistics) -> None:
        weights = 1.0 if isinstance(self.channel_weights, str) else self.channel_weights
        weights = broadcast_parameter(weights, self.n_channels_in_, "channel_weights", "channel")
        if weights.min() < 0 or not weights.any():
            raise ValueError(f"channel_weights must not be negative, nor all 0, got {weights}.")
        # The effect of a channel that was constant while others varied is unknown, so ignore it.
        is_constant = statistics.scale != statistics.std
        is_scaled = self.standardize_input or self.centered_
        if is_scaled and is_constant.any() and weights[~is_constant].any():
            weights[is_constant] = 0
            self.input_bounds_ = np.where(is_constant, 0, [[-np.inf], [np.inf]])
        self.channel_weights_ = weights

    def _fit_window_input(self, seeds: Seeds) -> None:
        """Fit the input weights and the bias for an int `window` or user-specified weights."""
        self._fit_window_weights(None if isinstance(self.window, str) else int(self.window), seeds)
        self.window_ = self.input_weights_.shape[1] // self.n_channels_in_
        self.stride_ = _resolve_auto(self.stride, self.window_)

    def _fit_multiscale_input(self, sample: RaggedArray, median_length: int, seeds: Seeds) -> None:
        """Draw multiscale input filters, and calibrate their gains and biases on `sample`."""
        if self.input_density < 1:
            raise ValueError(
                f"input_density={self.input_density} is not supported with window='multiscale', "
                "which selects its own sparse taps. Pass an int window."
            )
        self.stride_ = _resolve_auto(self.stride, defaults.select_stride(median_length))
        # A channel that is constant up to rounding would get gains that amplify the rounding error.
        tolerance = 64 * np.finfo(np.float64).eps * np.abs(self.channel_mean_)
        is_constant = np.abs(sample.values - self.channel_mean_).max(axis=0) <= tolerance
        values = np.where(is_constant, self.channel_mean_, sample.values)
        sample = sample.with_values((values - self.input_mean_) / self.input_scale_)
        n_units = self._get_layer_size()
        if self.input_weights is None:
            scaling = self._get_channel_scaling()
            weights, bias = draw_multiscale_weights(
                FilterConfig(), n_units, self.stride_, sample, self.channel_weights_, scaling, seeds
            )
        else:
            weights = check_input_weights(self.input_weights, n_units, self.n_channels_in_, None)
            bias = compute_multiscale_bias(weights, sample, seeds)
        self.input_weights_ = weights
        self.window_ = weights.shape[1] // self.n_channels_in_
        self._fit_bias(initialization.append_upper_layer_bias(bias, int(self.n_layers), seeds))

    def _fit_pooling(self, n_sequences: int, median_length: int) -> None:
        self.washout_ = int(self.washout)
        self.bidirectional_ = bool(self.bidirectional)
        n_segments = 1
        if self.pooling_ in defaults.DEFAULT_POOLINGS:
            n_steps = (median_length - self.washout_) // self.stride_
            n_segments = defaults.select_segment_count(n_sequences, n_steps, len(self.bias_))
        self.segments_ = _resolve_auto(self.segments, n_segments)

    def _fit_extra_views(
        self,
        sequences: SeriesCollection,
        statistics: ChannelStatistics,
        sample: RaggedArray,
        median_length: int,
        seeds: Seeds,
    ) -> None:
        """Draw the reservoirs of all views other than "values"."""
        columns = sequences.static_covariates if "static" in self.views_ else {}
        source_indices = sequences.get_source_indices(np.arange(len(sequences)))
        categories, static_statistics = fit_static_encoding(columns, self.missing, source_indices)
        extra = ExtraViews(
            channel_mean=statistics.mean,
            channel_scale=statistics.scale,
            median_length=max(median_length - self.washout_, 1),
            categories=categories,
            static_mean=static_statistics.mean,
        )
        sizes = self.reservoir_size_
        reservoirs = initialization.draw_view_reservoirs(
            {view: sizes[view] for view in self.views_ if view not in ("values", "static")},
            extra.standardize_batch(sample, self.washout_),
            extra.median_length,
            config=self._make_reservoir_config(),
            pooling_config=self._pooling_config,
            channel_weights=self.channel_weights_,
            input_scaling=super()._get_channel_scaling(),
            bias_scaling=self._resolve_param("bias_scaling"),
            seeds=seeds,
        )
        if "static" in self.views_:
            rng = seeds.make_rng("static")
            network = draw_static_network(sizes["static"], static_statistics, categories, rng)
            reservoirs.append(ViewReservoir("static", network, STATIC_POOLING_CONFIG))
        self._extra_views = dataclasses.replace(extra, reservoirs=tuple(reservoirs))

    def _fit_feature_activations(self, pooled: np.ndarray, n_sequences: int, seeds: Seeds) -> None:
        """Fit the tanh of `squash_features` to the `pooled` states of a sample."""
        activations = {
            view: initialization.draw_activation(view, pooled[:, columns], n_sequences, seeds)
            for view, columns in self._feature_extractor.view_columns.items()
            if view != "static"
        }
        self.feature_gain_, self.feature_bias_ = activations.get("values", (None, None))
        if extra := self._extra_views:
            reservoirs = tuple(
                dataclasses.replace(reservoir, feature_activation=activations.get(reservoir.view))
                for reservoir in extra.reservoirs
            )
            self._extra_views = dataclasses.replace(extra, reservoirs=reservoirs)

    @property
    def _pooling_config(self) -> PoolingConfig:
        """The stride, washout and pooling of the "values" view."""
        return PoolingConfig(
            is_centered=self.centered_,
            stride=self.stride_,
            washout=self.washout_,
            n_segments=self.segments_,
            poolings=self.pooling_,
            is_bidirectional=self.bidirectional_,
        )

    @property
    def _feature_extractor(self) -> FeatureExtractor:
        """A snapshot of the fitted attributes, which later fits do not modify."""
        gain = self.feature_gain_
        activation = None if gain is None else (gain, np.asarray(self.feature_bias_))
        reservoir = ViewReservoir("values", self.network_, self._pooling_config, activation)
        return FeatureExtractor(
            value_reservoir=reservoir,
            extra_views=self._extra_views,
            view_weights=dict(self.views_),
            channel_mean=self.channel_mean_,
            missing=self.missing,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )

    def _is_multiscale(self) -> bool:
        return defaults.is_multiscale(self.window, self.input_weights, self.n_channels_in_)

    def _has_feature_activation(self) -> bool:
        if self.squash_features == "auto":
            return self.pooling_ in defaults.DEFAULT_POOLINGS
        return bool(self.squash_features)

    def _warn_overridden_params(self) -> None:
        if isinstance(self.views, str):  # the reservoirs of further views do use the scalings
            super()._warn_overridden_params()

    def _get_layer_size(self) -> int:
        for weights in self.recurrent_weights, self.input_weights:
            if np.ndim(weights) == 2:
                return np.shape(weights)[0]
        size = self.reservoir_size
        value_size = size.get("values", "auto") if isinstance(size, dict) else size
        return _resolve_auto(value_size, defaults.DEFAULT_RESERVOIR_SIZE)

    def _get_min_feature_count(self) -> int:
        n_poolings = 1 if isinstance(self.pooling, str) else len(self.pooling)
        n_directions = 2 if self.bidirectional else 1
        n_features_per_unit = n_poolings * _resolve_auto(self.segments, 1) * n_directions
        return super()._get_min_feature_count() * n_features_per_unit

    def _get_channel_scaling(self) -> np.ndarray:
        scaling = super()._get_channel_scaling()
        # Multiscale input applies the channel weights when it draws its filters.
        return scaling if self.centered_ else scaling * self.channel_weights_

    def _make_reservoir_config(self) -> ReservoirConfig:
        config = super()._make_reservoir_config()
        if config.topology == "auto":
            config = dataclasses.replace(config, topology="random")
        if config.activation == "auto":
            use_softsign = self._is_multiscale() and self.plasticity is None
            config = dataclasses.replace(config, activation="softsign" if use_softsign else "tanh")
        return config

    def _restore_state(self, state: dict[str, Any]) -> None:
        super()._restore_state(state)
        if "input_mean_" in state:
            check_input_attributes(self)
            extractor = self._feature_extractor
            extractor.check_state()
            check_finite_array((self.n_channels_in_,), self.channel_mean_, self.channel_weights_)
            if extractor.value_reservoir.network.window != self.window_:
                raise make_invalid_state_error()


def _resolve_auto(value: int | str, default: int) -> int:
    return default if isinstance(value, str) else int(value)
