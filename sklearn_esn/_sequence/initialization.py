"""Data-dependent initialization: channel statistics, view reservoirs and feature activations."""

import dataclasses
import functools

import numpy as np

from .._data.collection import BATCH_VALUES, SeriesCollection
from .._data.ragged import RaggedArray
from .._engine import PoolingConfig
from .._io.dask_arrays import is_dask_array, reduce_sequences
from .._preprocessing.statistics import ChannelStatistics, compute_statistics, merge_statistics
from .._reservoir.config import Recurrence, ReservoirConfig
from .._reservoir.multiscale import draw_multiscale_weights
from .._reservoir.weights import Seeds
from .defaults import select_stride
from .features import ViewReservoir
from .views import VIEWS

_CALIBRATION_SIZE = 64  # sequences on which the multiscale gains and biases are calibrated
ACTIVATION_CALIBRATION_SIZE = 32  # sequences on which the pooled features are standardized
# Added to each feature's standard deviation, as a fraction of their mean, because a feature that
# hardly varies is mostly noise.
_STD_FLOOR = 0.15
_OFFSET_STD = 0.7  # of the random offset of the tanh, in standard deviations of the feature
# Bounds a value's distance from the others, in widths of their range: float32 has only 7 digits.
_MAX_RANGE_RATIO = 1e7
# This text is hashed into the random seed. Changing it would change the features and predictions
# of every seeded fit.
FEATURE_ACTIVATION_SEED_LABEL = "squashing {view}"


def compute_channel_statistics(sequences: SeriesCollection, missing: str) -> ChannelStatistics:
    """Return the statistics of each channel. This pass also validates every value."""
    if is_dask_array(sequences.series):
        task = functools.partial(compute_channel_statistics, missing=missing)
        return reduce_sequences(task, merge_statistics, sequences)
    return compute_statistics(batch.values for batch, _, _ in sequences.iter_batches(missing))


def check_no_fill_value(statistics: ChannelStatistics, sample: RaggedArray) -> None:
    """Raise ValueError for a value so extreme that standardizing would erase all others."""
    minima, maxima = (
        np.nan_to_num(ufunc.reduceat(sample.values, sample.offsets).astype(np.float64))
        for ufunc in (np.fmin, np.fmax)
    )
    low = np.quantile(minima, 0.1, axis=0, method="higher")
    high = np.quantile(maxima, 0.9, axis=0, method="lower")
    distances = np.abs(statistics.value_range - low)
    if (is_extreme := (high > low) & (distances / _MAX_RANGE_RATIO > high - low)).any():
        end, channel = np.argwhere(is_extreme)[0]
        raise ValueError(
            f"Channel {channel} of X contains {statistics.value_range[end, channel]:g}, but most "
            f"sequences lie between {low[channel]:g} and {high[channel]:g}. If it is a fill value, "
            "replace it with NaN and set missing='carry'. Otherwise rescale each sequence."
        )


def sample_calibration_indices(sequences: SeriesCollection, rng: np.random.Generator) -> np.ndarray:
    """Return the sorted indices of a small random sample, of at most about one batch of values."""
    indices = rng.choice(len(sequences), min(len(sequences), _CALIBRATION_SIZE), replace=False)
    cumulative_sizes = np.cumsum([sequences.series[index].size for index in indices])
    return np.sort(indices[: max(np.searchsorted(cumulative_sizes, BATCH_VALUES), 1)])


def draw_view_reservoirs(
    view_sizes: dict[str, int],
    sample: RaggedArray,
    median_length: int,
    *,
    config: ReservoirConfig,
    pooling_config: PoolingConfig,
    channel_weights: np.ndarray,
    input_scaling: np.ndarray,
    bias_scaling: float,
    seeds: Seeds,
) -> list[ViewReservoir]:
    """Return a multiscale reservoir for each view, calibrated on the standardized `sample`.

    The keyword arguments are those of the "values" reservoir, from which each view's are derived.
    """
    leak_rate = config.leak_rate
    if not isinstance(leak_rate, tuple) and np.ndim(leak_rate) > 0:  # one value per unit
        leak_rate = float(np.min(leak_rate)), float(np.max(leak_rate))
    config = dataclasses.replace(config, leak_rate=leak_rate, recurrent_weights=None)

    @functools.cache  # views of equal size have the same recurrent weights
    def draw_recurrence(n_units: int, is_recurrent: bool) -> Recurrence:
        resized = dataclasses.replace(config, n_units=n_units)
        if not is_recurrent:
            resized = dataclasses.replace(resized, spectral_radius=0, leak_rate=1.0, update=None)
        return resized.draw_recurrence(seeds)

    reservoirs = []
    for name, n_units in view_sizes.items():
        view = VIEWS[name]
        view_seeds = Seeds(seeds.make_rng(name))
        inputs = view.transform(sample, median_length)
        mean = compute_statistics([inputs.values]).mean
        if view.preserves_steps and pooling_config.is_centered:
            stride = pooling_config.stride
        else:
            stride = select_stride(int(inputs.lengths.mean()))
        centered = inputs.with_values(inputs.values - mean)
        input_weights, bias = draw_multiscale_weights(
            view.filters, n_units, stride, centered, channel_weights, input_scaling, view_seeds
        )
        bias = append_upper_layer_bias(bias, config.n_layers, view_seeds) * bias_scaling
        network = draw_recurrence(n_units, view.is_recurrent).build_network(
            input_weights, bias, input_mean=mean, input_scale=np.ones(len(mean))
        )
        view_pooling_config = PoolingConfig(
            is_centered=True,
            stride=stride,
            washout=0,
            n_segments=pooling_config.n_segments * min(view.n_segments, int(inputs.lengths.min())),
            poolings=view.poolings or pooling_config.poolings,
            is_bidirectional=pooling_config.is_bidirectional,
        )
        reservoirs.append(ViewReservoir(name, network, view_pooling_config))
    return reservoirs


def append_upper_layer_bias(bias: np.ndarray, n_layers: int, seeds: Seeds) -> np.ndarray:
    """Append a uniform random bias for the layers above the first, which read no input."""
    return np.append(bias, seeds.make_rng("bias").uniform(-1, 1, len(bias) * (n_layers - 1)))


def draw_activation(
    view: str, pooled: np.ndarray, n_sequences: int, seeds: Seeds
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gain and bias of ``tanh(gain * feature + bias)`` for each column of `pooled`.

    The tanh equalizes the scales of the features and makes the readout nonlinear. `pooled` holds
    the features of a sample of the `n_sequences` training sequences.
    """
    pooled = pooled.astype(np.float64)
    stds = pooled.std(axis=0)
    stds = (stds + _STD_FLOOR * stds.mean()) / (1 + _STD_FLOOR)
    if stds.mean() <= 1e-6 * np.abs(pooled).mean():  # one sequence, or identical ones
        stds[:] = 1.0
    slope = min(0.35 * (n_sequences / 30) ** 0.2, 1.0)  # more data supports more nonlinearity
    gain = slope / stds
    rng = seeds.make_rng(FEATURE_ACTIVATION_SEED_LABEL.format(view=view))
    return gain, slope * _OFFSET_STD * rng.standard_normal(len(gain)) - gain * pooled.mean(axis=0)
