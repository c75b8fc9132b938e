"""`StreamTransformer`, and the base class of all transformers that output a row per time step."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from .._base import atomic_fit, unwrap_frozen
from .._data.collection import SeriesCollection
from .._engine import Network
from .._io.streams import validate_streams
from .._model_selection.grids import get_auto_param_names
from .._preprocessing.imputation import forward_fill
from .._preprocessing.statistics import (
    ChannelStatistics,
    compute_robust_statistics,
    compute_statistics,
    merge_ranges,
    widen_range,
)
from .._reservoir.base import (
    DEFAULT_HYPERPARAMETERS,
    BaseNetworkTransformer,
    BaseReservoirTransformer,
)
from .._reservoir.weights import Seeds, to_finite_array
from .._utils.sklearn_compat import Interval, StrOptions, check_feature_names_in, wrap_output
from .._utils.validation import make_invalid_state_error
from .live import LiveStream
from .model import FeedbackConfig, StreamModel
from .runner import compute_steady_state
from .screening import EXTRAPOLATION_LIMIT, warn_clipped_input

# Up to this input_scaling, the activation is linear to about 1e-5 within EXTRAPOLATION_LIMIT.
LINEAR_INPUT_SCALING = 1e-6


class _InlierCollection(SeriesCollection):
    """Training input that a predictor has found free of outliers, so that every value counts."""


# `transform` applies `set_output` itself, because scikit-learn's wrapper cannot handle a list.
class BaseStreamTransformer(BaseNetworkTransformer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Base class of the transformers whose output at each step is the state of network units."""

    standardize_input: bool
    missing: str
    n_jobs: int | None
    verbose: bool

    def transform(self, X: Any, initial_state: Any = None) -> np.ndarray | list[np.ndarray]:
        """Return the state at every step. It is causal: no state depends on later input.

        Parameters
        ----------
        X : array-like of shape (steps, channels), or list of them
            One series, or several.
        initial_state : array-like of shape (units,) or (series, units), default=None
            The state before the first step, such as the last row of an earlier call. None is zero.

        Returns
        -------
        states : ndarray of shape (steps, features), or list of them
            A list if `X` is a list.
        """
        check_is_fitted(self)
        collection = validate_streams(self, X, reset=False)
        model = self._get_model()
        state = model.make_initial_state(len(collection))
        if initial_state is not None:
            initial_state = to_finite_array(initial_state, "initial_state")
            if initial_state.shape not in (model.initial_state.shape, state.states.shape):
                raise ValueError(
                    f"initial_state has shape {initial_state.shape}, expected (units,) = "
                    f"{model.initial_state.shape} or (series, units) = {state.states.shape}."
                )
            state.states[:] = initial_state
        features = collection.format_output(model.make_runner().transform(collection, state))
        warn_clipped_input(model.network, collection, self.missing)
        if not collection.is_list:
            return wrap_output("transform", features, X, self)
        pairs = zip(features, collection.series if X is collection else X, strict=True)
        return [wrap_output("transform", output, series, self) for output, series in pairs]

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray | list[np.ndarray]:
        """Fit, and return the state at every step, starting from zero.

        Parameters
        ----------
        X : array-like of shape (steps, channels), or list of them
            One series, or several.
        y : ignored
            The states are unsupervised.

        Returns
        -------
        states : ndarray of shape (steps, features), or list of them
            A list if `X` is a list.
        """
        return self.fit(X, y).transform(X)

    def live(self, history: Any = None, forgetting: float = 1.0) -> LiveStream:
        """Return an online transformer, which processes one sample at a time.

        Parameters
        ----------
        history : array-like of shape (steps, channels), default=None
            The steps to warm up on. None starts from the zero state.
        forgetting : float in (0, 1], default=1.0
            It has no effect, because a transformer does not learn.

        Returns
        -------
        live : LiveStream
            It has a separate state, and never modifies this transformer.
        """
        check_is_fitted(self)
        return LiveStream(self, history, forgetting)

    def _get_min_feature_count(self) -> int:
        """Return a lower bound on the number of features, for memory checks before the fit."""
        return 1

    def _get_training_network(self) -> Network:
        """Return the network on whose states a readout is fitted."""
        return self.network_

    def _get_model(self) -> StreamModel:
        """Return the model that outputs the features, starting from the zero state."""
        network = self.network_
        return StreamModel(
            network=network,
            initial_state=np.zeros(network.n_units),
            fill_values=self.channel_mean_,
            n_inputs=network.n_channels,
            missing=self.missing,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )

    def _restore_state(self, state: dict[str, Any]) -> None:
        super()._restore_state(state)
        if "input_mean_" in state:
            network = self._get_training_network()
            network.check_state()
            if not network.input_weights.shape[1] == network.n_channels == self.n_features_in_:
                raise make_invalid_state_error()

    def _fit_input_scaling(self, collection: SeriesCollection) -> None:
        """Fit the standardization and the clipping bounds of the input."""
        statistics = self._compute_statistics(collection)
        self._fit_standardization(statistics)
        low, high = statistics.value_range
        # Constant input serves only to initialize the weights, and defines no range.
        if self.standardize_input and (low < high).any():
            self.input_bounds_ = self._compute_bounds(statistics)

    def _compute_statistics(self, collection: SeriesCollection) -> ChannelStatistics:
        def iter_values() -> Iterator[np.ndarray]:
            return (batch.values for batch, _, _ in collection.iter_batches(self.missing))

        if isinstance(collection, _InlierCollection):
            return compute_statistics(iter_values())
        return compute_robust_statistics(iter_values)

    def _find_linear_channels(self) -> np.ndarray:
        """Return the mask of the channels in which all features are linear."""
        return np.zeros(len(self.input_mean_), bool)

    def _compute_bounds(self, statistics: ChannelStatistics) -> np.ndarray:
        bounds = widen_range((statistics.value_range - self.input_mean_) / self.input_scale_)
        limits = np.outer([-EXTRAPOLATION_LIMIT, EXTRAPOLATION_LIMIT], np.ones(bounds.shape[1]))
        is_extrapolated = self._find_linear_channels() & (bounds[0] < bounds[1])
        return np.where(is_extrapolated, merge_ranges(bounds, limits), bounds)

    def _widen_input_bounds(self, collection: SeriesCollection) -> Self:
        """Return this transformer, or a copy whose `input_bounds_` also cover `collection`."""
        if self.input_bounds_ is None:
            return self
        statistics = self._compute_statistics(_InlierCollection(**vars(collection)))
        required_bounds = self._compute_bounds(statistics)
        bounds = merge_ranges(self.input_bounds_, required_bounds)
        if np.array_equal(bounds, self.input_bounds_):
            return self
        transformer = copy.copy(self)
        transformer.input_bounds_ = bounds
        return transformer

    def _limit_input_bounds(self, limits: np.ndarray | None) -> Self:
        """Return a copy that clips its leading channels at least to the unscaled `limits`."""
        if limits is None:
            return self
        bounds = np.outer([-np.inf, np.inf], np.ones(len(self.input_mean_)))
        bounds[:, : limits.shape[1]] = limits
        bounds = (bounds - self.input_mean_) / self.input_scale_
        transformer = copy.copy(self)
        if self.input_bounds_ is not None:
            bounds = self.input_bounds_.clip(*bounds)
        transformer.input_bounds_ = bounds
        return transformer


class StreamTransformer(BaseReservoirTransformer, BaseStreamTransformer):
    """Transform a series, ``(steps, channels)``, to reservoir states, ``(steps, units)``.

    The reservoir is a random recurrent network that is never trained::

        h[t] = (1 - a) h[t-1] + a g(W h[t-1] + W_in u[t] + b),   h[-1] = 0

    A list of series gives a list. A long series is parallelized over time wherever the reservoir
    has fading memory, with the result of the sequential loop. float32 and float16 input is
    computed and returned in float32, and any other input in float64.

    In a plain `Pipeline`, every call starts from the zero state and the fit has no washout.
    `StreamRegressor` and `StreamClassifier` avoid both, and accept any estimator as `readout`.

    Four hyperparameters default to "auto". Inside a predictor, they are tuned by cross-validation
    on the training data. In a standalone transformer, they take the values given below.

    Parameters
    ----------
    reservoir_size : int, default=500
        The number of units per layer.
    spectral_radius : float, None or "auto", default="auto"
        `W` is scaled to this radius, unless it is structurally nilpotent. 0 disables the
        recurrence, and None leaves `W` unscaled. Standalone, "auto" is 0.9.
    density : float or "auto", default="auto"
        The fraction of nonzero entries in `W`. "auto" gives about ten per unit.
    leak_rate : float, (low, high) tuple, array of shape (units,) or "auto", default="auto"
        `a`, in (0, 1]. A tuple gives log-spaced values over the units. An array may also have one
        value per layer. Standalone, "auto" is 1.
    input_scaling : float, array of shape (channels,) or "auto", default="auto"
        Multiplies `W_in`. Standalone, "auto" is 1.
    bias_scaling : float or "auto", default="auto"
        Multiplies `b`, which is uniform in ±1. 0 means no bias. Standalone, "auto" is 1.
    activation : {"tanh", "softsign", "relu", "identity", "logistic"}, default="tanh"
        `g`. "softsign" is ``x / (1 + |x|)``.
    topology : str or callable, default="random"
        The connectivity of `W`: "random" (adjacent rows share their nonzero columns, which is
        faster), "independent", "ring", "delay_line" (with weights equal to `spectral_radius`),
        "cycle_jumps", "small_world" or "orthogonal". A callable ``topology(n_units, rng)`` returns
        a dense or sparse matrix, which is then scaled. Only "random", "independent", "small_world"
        and "orthogonal" use `density`.
    distribution : str or (str, str), default=("normal", "uniform")
        The distribution of the weights in `W` and in `W_in`, or in both: "normal", "uniform" (in
        ±1) or "sign" (-1 or 1). In `W`, it applies to "random", "independent" and "small_world".
    input_density : float, default=1.0
        The fraction of nonzero entries in `W_in`. Each column has at least one.
    n_layers : int, default=1
        The number of layers. The first reads the input, and each other layer the new state of the
        previous layer. The units of all layers are features.
    update : ES2N, EuSN or None, default=None
        An update rule ``A h[t-1] + c g(...)`` that replaces ``g(...)``.
    plasticity : IntrinsicPlasticity or None, default=None
        Adapts the gain and the bias of each unit to the training input.
    noise : float, default=0.0
        State noise, seeded and uniform in ±`noise`, that is added to each unit at each step while
        a ``Stream*`` predictor fits its readout. It stabilizes a closed loop. Predictions,
        `transform` and `fit_transform` are noise-free.
    recurrent_weights : array or sparse matrix of shape (units, units), default=None
        A user-specified `W`, used unchanged. It overrides `reservoir_size`, `spectral_radius`,
        `density`, `topology` and the `diffusion` of `EuSN`.
    input_weights : array or sparse matrix of shape (units, channels), default=None
        A user-specified `W_in`, used unchanged. It overrides `reservoir_size`, `input_scaling` and
        `input_density`.
    bias : float or array of shape (units,), default=None
        A user-specified `b`, used unchanged. It overrides `bias_scaling`.
    standardize_input : bool, default=True
        Scale each channel to mean 0 and standard deviation 1 on the training data, ignoring
        isolated outliers, and clip later input to `input_bounds_`.
    missing : {"error", "carry"}, default="error"
        How NaN is handled. "carry" forward-fills it, with the channel's training mean before the
        first observed value.
    n_jobs : int or None, default=-1
        The number of threads. -1 uses every core available to this process, capped by
        ``NUMBA_NUM_THREADS`` and ``OMP_NUM_THREADS``. Results do not depend on it.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the weights. NumPy's global generator is never used.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    recurrent_weights_ : scipy.sparse.csr_array of shape (units, units)
        `W`.
    input_weights_ : ndarray or scipy.sparse.csr_array of shape (reservoir_size, channels)
        `W_in`, of the first layer. It is sparse if `input_density` is below 1.
    bias_, leak_rate_ : ndarray of shape (units,)
        `b` and `a`.
    forward_weights_ : scipy.sparse.csr_array of shape (units, units) or None
        `F` in ``g(... + F h[t])``, from each layer to the next. None for a single layer.
    carry_weights_, response_gain_ : scipy.sparse.csr_array of shape (units, units) or None, float
        `A` and `c` of the `update`. None and 1 without one.
    input_mean_, input_scale_ : ndarray of shape (channels,)
        ``u = (x - input_mean_) / input_scale_``.
    input_bounds_ : ndarray of shape (2, channels) or None
        The clipping bounds of `u`: its training range, extended by its width on each side. A
        channel that was constant is therefore ignored. They are at least ±300 for a channel in
        which the reservoir is linear. None disables clipping.
    n_features_in_ : int
        The number of channels seen in `fit`.
    feature_names_in_ : ndarray of str
        The column names of `X` in `fit`, if it had any.

    See Also
    --------
    StreamRegressor : This transformer with a ridge readout.
    ReservoirTransformer : One row of features for each sequence.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_esn import StreamTransformer
    >>> series = np.sin(np.arange(300) / 10)[:, None]
    >>> reservoir = StreamTransformer(100, random_state=0).fit(series)
    >>> first = reservoir.transform(series[:200])
    >>> second = reservoir.transform(series[200:], initial_state=first[-1])
    >>> np.allclose(second, reservoir.transform(series)[200:])
    True
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        name: [*options, StrOptions({"auto"})] if name in DEFAULT_HYPERPARAMETERS else options
        for name, options in BaseReservoirTransformer._parameter_constraints.items()
    } | {"noise": [Interval(Real, 0, None, closed="left")]}

    def __init__(
        self,
        reservoir_size: int = 500,
        *,
        spectral_radius: float | str | None = "auto",
        density: float | str = "auto",
        leak_rate: Any = "auto",
        input_scaling: Any = "auto",
        bias_scaling: float | str = "auto",
        activation: str = "tanh",
        topology: Any = "random",
        distribution: str | tuple[str, str] = ("normal", "uniform"),
        input_density: float = 1.0,
        n_layers: int = 1,
        update: Any = None,
        plasticity: Any = None,
        noise: float = 0.0,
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
        self.noise = noise
        self.recurrent_weights = recurrent_weights
        self.input_weights = input_weights
        self.bias = bias
        self.standardize_input = standardize_input
        self.missing = missing
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Initialize the weights, and fit the input scaling.

        Parameters
        ----------
        X : array-like of shape (steps, channels), or list of them
            The training series.
        y : ignored
            The states are unsupervised.

        Returns
        -------
        self : StreamTransformer
            The fitted transformer.
        """
        collection = validate_streams(self, X, reset=True)
        seeds = Seeds(self.random_state)
        self._fit_recurrence(seeds)
        self._fit_input_scaling(collection)
        self._fit_window_weights(1, seeds)
        self._fit_plasticity(self._iter_plasticity_inputs(collection), None)
        self._noise = float(self.noise)
        self._noise_seed = int(seeds.make_rng("noise").integers(2**32)) if self.noise else 0
        return self

    def _find_linear_channels(self) -> np.ndarray:
        is_linear = np.full(len(self.input_mean_), self.activation == "identity")
        if self.input_weights is None and self.plasticity is None:
            is_linear |= np.abs(self._get_channel_scaling()) <= LINEAR_INPUT_SCALING
        return is_linear

    def _iter_plasticity_inputs(self, collection: SeriesCollection) -> Iterator[np.ndarray]:
        for series in collection.series:
            values = np.asarray(series[: self.plasticity.n_steps], np.float64)
            yield forward_fill(values, self.channel_mean_)

    def _get_training_network(self) -> Network:
        network = self.network_
        if self._noise == 0:
            return network
        amplitudes = np.full(network.n_units, self._noise)
        return replace(network, noise_amplitudes=amplitudes, noise_seed=self._noise_seed)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return a name for each unit, such as ``unit7``.

        Parameters
        ----------
        input_features : array-like of str or None, default=None
            Only checked against the names seen in `fit`.

        Returns
        -------
        names : ndarray of str
            One for each column of `transform`.
        """
        check_is_fitted(self)
        check_feature_names_in(self, input_features, generate_names=False)
        return np.array([f"unit{unit}" for unit in range(len(self.bias_))], dtype=object)


def prepare_transformer(
    transformer: Any, estimator_name: str
) -> tuple[BaseStreamTransformer, list[str]]:
    """Validate a predictor's cloned or frozen transformer. Return it and the names to tune."""
    if not isinstance(unwrap_frozen(transformer), BaseStreamTransformer):
        raise TypeError(
            f"The transformer of {estimator_name} must be a StreamTransformer, an "
            f"NVARTransformer or a MultiscaleStreamTransformer, got {transformer!r}. Put other "
            "steps before it in a Pipeline."
        )
    if isinstance(transformer, FrozenEstimator):
        check_is_fitted(transformer.estimator)
        return copy.copy(transformer.estimator), []
    transformer._validate_params()
    random_state = getattr(transformer, "random_state", 0)
    if not isinstance(random_state, int | np.integer):  # every clone must draw the same weights
        seed = Seeds(random_state).make_rng("tuning").integers(2**32)
        transformer.set_params(random_state=int(seed))
    return transformer, get_auto_param_names(transformer)


def fit_transformer[T: BaseStreamTransformer](transformer: T, inputs: SeriesCollection) -> T:
    """Fit a predictor's transformer, whose `inputs` have no outliers."""
    return transformer.fit(_InlierCollection(**vars(inputs)))


def is_raw_network(transformer: Any) -> bool:
    """Return True without standardization and random bias: such a network is run as specified."""
    has_user_bias = getattr(transformer, "bias", None) is not None
    has_random_bias = not has_user_bias and getattr(transformer, "bias_scaling", 0) != 0
    return not transformer.standardize_input and not has_random_bias


def make_untrained_model(
    transformer: BaseStreamTransformer,
    feedback_config: FeedbackConfig,
    collection: SeriesCollection,
    initial_state: str,
) -> StreamModel:
    """Return a predictor's model for a fitted transformer, without a readout."""
    model = transformer._get_model()
    network = feedback_config.append_input_features(model.network)
    fill_values = model.fill_values.copy()
    if initial_state == "zero" or (initial_state == "auto" and is_raw_network(transformer)):
        fill_values[collection.n_channels :] = network.input_mean[collection.n_channels :]
        state = np.zeros(network.n_units)
    else:
        # A readout may amplify a weak input a millionfold. Starting from zero, the bias alone
        # would take the state far outside the training distribution.
        state = compute_steady_state(network, fill_values[None])
    return replace(
        model,
        network=network,
        initial_state=state,
        fill_values=fill_values,
        n_inputs=collection.n_channels,
        feedback_config=feedback_config,
        requires_float64=collection.dtype != np.float32,
    )
