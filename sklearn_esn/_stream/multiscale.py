"""`MultiscaleStreamTransformer`: causal filters at several time scales, pooled over time.

The constants were chosen on generated wearables and within the training patients of MIT-BIH, in the
tasks of ``benchmarks/new_subjects.py``.
"""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from scipy.linalg import expm
from sklearn.utils.validation import check_is_fitted

from .._base import atomic_fit
from .._data.collection import SeriesCollection
from .._engine import Network
from .._io.streams import validate_streams
from .._model_selection.search import select_spans
from .._reservoir.weights import Seeds
from .._utils.memory import check_memory
from .._utils.sklearn_compat import Interval, StrOptions, check_feature_names_in
from .runner import StreamRunner, StreamState
from .transformer import BaseStreamTransformer

_DEFAULT_TIME_SCALE = 10.0
_N_POLYNOMIALS = 5  # Legendre coefficients that summarize one window of one channel
_MIN_WINDOW = 4  # steps
_MAX_WINDOW_RATIO = 4  # of the longest filter window to the time scale
_BASELINE_WINDOW_RATIO = 50  # of the window of the baseline to the time scale
_FAN_IN = 3  # the most channels that a filter reads, and the statistics that a mixing unit reads
_LEVEL_FRACTION_RANGE = (0.1, 0.4)  # of the filters; within it, each channel gets two
_SINGLE_STATISTIC_GAIN = 0.5  # of a unit that reads one statistic, so that it is nearly monotonic
_MIXING_BIAS_STD = 0.7  # of a unit that reads several, whose preactivation has unit variance
_N_CALIBRATION_SPANS = 16
_MIN_CALIBRATION_STEPS = 500  # per span
_N_CALIBRATION_ROWS = 2000  # from which the means and standard deviations are estimated
_MIN_STD = 1e-4  # of a response to standardized input; bounds the gain on a constant one
_BYTES_PER_FEATURE = 100_000  # memory estimate for the calibration


class MultiscaleStreamTransformer(BaseStreamTransformer):
    """Transform a series, ``(steps, channels)``, to pooled filter responses, ``(steps, features)``.

    It is the causal counterpart of `ReservoirTransformer`'s multiscale input and pooling. Random
    filters read the recent past at several time scales. An exponential moving average of each
    rectified response measures how strongly a shape has been present, whatever its phase and the
    offset of the signal. Other filters measure the level. The features are tanh units that each
    read one or three of these statistics.

    They suit labels that describe the last moments of a signal, such as an activity or the type of
    a heartbeat, and transfer to new subjects better than the states of a recurrent reservoir.
    `StreamClassifier` tries this transformer by default.

    Parameters
    ----------
    reservoir_size : int, default=500
        The number of features.
    time_scale : float or "auto", default="auto"
        The time constant of the moving averages, in steps. The filters span from 4 steps to
        4 times this. `StreamClassifier` tunes "auto"; elsewhere it is 10.
    relative_levels : bool, default=True
        Measure half of the levels relative to the mean of the last ``50 * time_scale`` steps, which
        removes the offset of a subject or a sensor.
    missing : {"error", "carry"}, default="error"
        How NaN is handled. "carry" forward-fills it, with the channel's training mean before the
        first observed value.
    n_jobs : int or None, default=-1
        The number of threads. -1 uses every available core. Results do not depend on it.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the weights. NumPy's global generator is never used.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    input_mean_, input_scale_ : ndarray of shape (channels,)
        The standardization of the input, as in `StreamTransformer`.
    input_bounds_ : ndarray of shape (2, channels) or None
        The clipping bounds of the standardized input, as in `StreamTransformer`.
    n_features_in_ : int
        The number of channels seen in `fit`.
    feature_names_in_ : ndarray of str
        The column names of `X` in `fit`, if it had any.

    See Also
    --------
    StreamTransformer : The states of a recurrent reservoir.

    Notes
    -----
    The state contains the filters and the averages, so a row of features is not a valid
    `initial_state`. Use `live` to transform a series in parts.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_esn import MultiscaleStreamTransformer
    >>> series = np.sin(np.arange(300) / 3)[:, None]
    >>> MultiscaleStreamTransformer(40, random_state=0).fit_transform(series).shape
    (300, 40)
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **{
            name: BaseStreamTransformer._parameter_constraints[name]
            for name in ("missing", "n_jobs", "verbose")
        },
        "reservoir_size": [Interval(Integral, 1, None, closed="left")],
        # Beyond the upper bound, float32 cannot resolve the decay of the longest window.
        "time_scale": [Interval(Real, 1, 10_000, closed="both"), StrOptions({"auto"})],
        "relative_levels": ["boolean"],
        "random_state": ["random_state", np.random.Generator],
    }

    _network_attributes = (
        *BaseStreamTransformer._network_attributes,
        *("_layers", "_input_weights", "_carry_weights", "_forward_weights", "_bias"),
    )

    standardize_input = True

    def __init__(
        self,
        reservoir_size: int = 500,
        *,
        time_scale: float | str = "auto",
        relative_levels: bool = True,
        missing: str = "error",
        n_jobs: int | None = -1,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.reservoir_size = reservoir_size
        self.time_scale = time_scale
        self.relative_levels = relative_levels
        self.missing = missing
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Draw the filters, and scale each layer to its responses on a sample of `X`.

        Parameters
        ----------
        X : array-like of shape (steps, channels), or list of them
            The training series.
        y : ignored
            The features are unsupervised.

        Returns
        -------
        self : MultiscaleStreamTransformer
            The fitted transformer.
        """
        collection = validate_streams(self, X, reset=True)
        n_features = int(self.reservoir_size)
        check_memory(
            n_features * _BYTES_PER_FEATURE, f"{n_features:,} features", "Lower reservoir_size."
        )
        self._fit_input_scaling(collection)
        time_scale = _DEFAULT_TIME_SCALE if isinstance(self.time_scale, str) else self.time_scale
        rng = Seeds(self.random_state).make_rng("multiscale")
        sample = self._draw_calibration_sample(collection, time_scale)

        n_filters = -(-n_features // 2)
        level_fraction = np.clip(2 * collection.n_channels / n_filters, *_LEVEL_FRACTION_RANGE)
        n_levels = round(level_fraction * n_filters)
        filters = self._add_window_layer(n_filters, n_levels, time_scale, rng)
        statistics = self._add_pooling_layer(filters, n_levels, time_scale, sample, rng)
        self._add_feature_layer(statistics, n_features, sample, rng)
        return self

    def _draw_calibration_sample(
        self, collection: SeriesCollection, time_scale: float
    ) -> SeriesCollection:
        max_steps = _N_CALIBRATION_SPANS * max(_MIN_CALIBRATION_STEPS, int(8 * time_scale))
        spans = select_spans(collection.lengths, max_steps, _N_CALIBRATION_SPANS)
        series = [collection.series[index][start:stop] for index, start, stop in spans]
        return SeriesCollection(series, np.dtype(float), is_stream=True, is_list=True)

    def _add_window_layer(
        self, n_filters: int, n_levels: int, time_scale: float, rng: np.random.Generator
    ) -> sparse.csr_array:
        """Start the network with linear units that summarize sliding windows of the channels.

        Return the ``(n_filters, n_units)`` filters on them. The first `n_levels` measure levels,
        and the others ignore any offset.
        """
        n_channels = len(self.input_mean_)
        n_scales = round(np.log2(time_scale)) + 1
        windows = np.geomspace(_MIN_WINDOW, _MAX_WINDOW_RATIO * time_scale, n_scales)
        windows = np.append(windows, _BASELINE_WINDOW_RATIO * time_scale)

        # A term is the part of a filter that reads one window of one channel.
        n_terms = rng.integers(1, min(n_channels, _FAN_IN), n_filters, endpoint=True)
        rows = np.arange(n_filters).repeat(n_terms)
        n_cycles = len(rows) // n_channels + 1  # whole permutations, so every channel is read
        channels = np.concatenate([rng.permutation(n_channels) for _ in range(n_cycles)])
        channels = channels[: len(rows)]
        scales = rng.integers(n_scales, size=n_filters)[rows]
        weights = rng.standard_normal((len(rows), _N_POLYNOMIALS))
        weights *= (rows < n_levels)[:, None] == (np.arange(_N_POLYNOMIALS) == 0)
        if self.relative_levels:
            relative = np.flatnonzero((rows < n_levels) & (rows % 2 == 1))
            rows = np.append(rows, rows[relative])
            channels = np.append(channels, channels[relative])
            scales = np.append(scales, np.full(len(relative), n_scales))
            weights = np.vstack([weights, -weights[relative]])

        pairs, blocks = np.unique(np.c_[scales, channels], axis=0, return_inverse=True)
        transitions = [sparse.csr_array(_make_legendre_transition(window)) for window in windows]
        carry = sparse.block_diag([transitions[scale] for scale in pairs[:, 0]], format="csr")
        n_units = carry.shape[0]
        # A constant channel is a fixed point, with its value as the coefficient of degree 0.
        fixed_points = (np.ones(len(pairs)), (np.arange(0, n_units, _N_POLYNOMIALS), pairs[:, 1]))
        constants = sparse.csr_array(fixed_points, shape=(n_units, n_channels))
        self._layers: tuple[tuple[int, str], ...] = ((n_units, "identity"),)
        self._carry_weights = carry
        self._input_weights = constants - self._carry_weights @ constants
        self._forward_weights = sparse.csr_array((n_units, n_units))
        self._bias = np.zeros(n_units)
        columns = blocks[:, None] * _N_POLYNOMIALS + np.arange(_N_POLYNOMIALS)
        entries = (weights.ravel(), (rows.repeat(_N_POLYNOMIALS), columns.ravel()))
        return sparse.csr_array(entries, shape=(n_filters, n_units))

    def _add_pooling_layer(
        self,
        filters: sparse.csr_array,
        n_levels: int,
        time_scale: float,
        sample: SeriesCollection,
        rng: np.random.Generator,
    ) -> sparse.csr_array:
        """Add leaky units that average the positive and the negative part of each response.

        Return the ``(n_filters, n_units)`` statistics: the difference of the two parts for a
        level, and otherwise their sum, which is the mean absolute deviation from a threshold.
        """
        n_filters, n_previous = filters.shape
        stds = self._compute_responses(filters, sample).std(axis=0) + _MIN_STD
        # A threshold of 0 measures the amplitude; another also distinguishes a shape's polarity.
        thresholds = rng.standard_normal(n_filters) * (np.arange(n_filters) % 2)
        leak_rate = 1 / time_scale
        weights = sparse.diags_array(leak_rate / stds) @ filters
        bias = leak_rate * np.append(-thresholds, thresholds)
        self._add_layer("relu", sparse.vstack([weights, -weights]), bias, 1 - leak_rate)
        signs = np.where(np.arange(n_filters) < n_levels, -1.0, 1.0)
        previous = sparse.csr_array((n_filters, n_previous))
        parts = [previous, sparse.eye_array(n_filters), sparse.diags_array(signs)]
        return sparse.hstack(parts, format="csr")

    def _add_feature_layer(
        self,
        statistics: sparse.csr_array,
        n_features: int,
        sample: SeriesCollection,
        rng: np.random.Generator,
    ) -> None:
        """Add a tanh unit for each statistic, and mixing units that read several."""
        n_statistics = statistics.shape[0]
        n_mixed = n_features - n_statistics
        values = self._compute_responses(statistics, sample)
        rows = np.arange(n_mixed).repeat(_FAN_IN)
        columns = rng.integers(n_statistics, size=len(rows))
        entries = (rng.standard_normal(len(rows)), (rows, columns))
        mixing = sparse.csr_array(entries, shape=(n_mixed, n_statistics))
        weights = sparse.vstack([sparse.eye_array(n_statistics), mixing], format="csr")
        weights = weights @ sparse.diags_array(1 / (values.std(axis=0) + _MIN_STD))
        responses = weights @ values.T
        is_mixed = np.arange(n_features) >= n_statistics
        gains = np.where(is_mixed, 1.0, _SINGLE_STATISTIC_GAIN) / (responses.std(axis=1) + _MIN_STD)
        bias = is_mixed * rng.normal(0, _MIXING_BIAS_STD, n_features)
        bias -= gains * responses.mean(axis=1)
        forward = sparse.diags_array(gains) @ weights @ statistics
        self._add_layer("tanh", forward, bias, 0.0)

    def _add_layer(
        self, activation: str, forward: sparse.sparray, bias: np.ndarray, carry: float
    ) -> None:
        """Append units that read the earlier ones through `forward`, and decay by `carry`."""
        self._layers = (*self._layers, (len(bias), activation))
        self._bias = np.append(self._bias, bias)
        n_units = len(self._bias)
        blocks = [self._carry_weights, carry * sparse.eye_array(len(bias))]
        self._carry_weights = sparse.block_diag(blocks, format="csr")
        self._carry_weights.eliminate_zeros()
        self._forward_weights = sparse.vstack([self._forward_weights, forward], format="csr")
        self._forward_weights.resize((n_units, n_units))
        self._forward_weights.sort_indices()
        self._input_weights.resize((n_units, len(self.input_mean_)))

    def _compute_responses(self, weights: sparse.csr_array, sample: SeriesCollection) -> np.ndarray:
        """Return `weights` times the units of the layers so far, at evenly spaced sample steps."""
        network = replace(self._build_network(), output_units=None)
        fill_values = np.tile(self.channel_mean_, (len(sample), 1))
        state = StreamState(np.zeros((len(sample), network.n_units)), fill_values)
        stride = int(sample.lengths.sum()) // _N_CALIBRATION_ROWS + 1
        batches = StreamRunner(network, self.missing, self.n_jobs).iter_batches(sample, state)
        return np.vstack([states[::stride] @ weights.T for _, states in batches])

    def _build_network(self) -> Network:
        n_units = len(self._bias)
        network = Network(
            layers=self._layers,
            input_weights=self._input_weights,
            recurrent_weights=None,
            carry_weights=self._carry_weights,
            forward_weights=self._forward_weights,
            bias=self._bias,
            gain=np.ones(n_units),
            output_units=np.arange(n_units - self._layers[-1][0], n_units),
            is_contractive=True,  # a cascade of stable linear filters and Lipschitz functions
            **self._copy_standardization(),
        )
        network.check_state()
        return network

    def _get_min_feature_count(self) -> int:
        return int(self.reservoir_size)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return a name for each feature, such as ``pooled7``.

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
        return np.array([f"pooled{index}" for index in range(self._layers[-1][0])], dtype=object)


def _make_legendre_transition(window: float) -> np.ndarray:
    """Return the one-step transition of the Legendre coefficients of a sliding window.

    This is the linear system of the Legendre memory unit (Voelker, Kajić and Eliasmith).
    """
    rows, columns = np.indices((_N_POLYNOMIALS, _N_POLYNOMIALS))
    signs = np.where(rows < columns, -1.0, (-1.0) ** (rows - columns + 1))
    return expm((2 * rows + 1) * signs / window)
