"""Fitting of the anomaly model: the network, its one-step readout, references and calibration."""

import functools
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._data.collection import SeriesCollection
from .._data.ragged import RaggedArray
from .._engine import Network, Readout, concatenate_networks, make_delay_line, run_series
from .._linear_model.ridge import solve_ridge
from .._linear_model.statistics import accumulate_statistics, merge_statistics
from .._preprocessing.imputation import forward_fill
from .._preprocessing.statistics import ChannelStatistics, compute_robust_statistics
from .._reservoir.weights import Seeds
from .._stream.transformer import StreamTransformer
from . import kernels
from .kernels import N_SEGMENTS, N_STATISTICS
from .model import (
    AnomalyModel,
    ScoreCurves,
    WindowReferences,
    combine_curves,
    compute_calibration,
    fill_delay_line,
)

_MIN_STEPS = 10  # of the longest series: the fewest that give every fold a row
# Longer training data is sampled in segments. On the benchmark, more steps, references or pooled
# units gained nothing.
_MAX_TRAINING_STEPS = 2**14
_SEGMENT_STEPS = 2048
_N_REFERENCES = 512
_N_POOLED_UNITS = 8
_N_LAG_VALUES = 32  # past values that the readout sees, over all channels; also the warm-up
_LEAK_RATES = (0.1, 1.0)  # slower units gained nothing, and need a longer warm-up
_N_FOLDS = 5  # contiguous; they give the held-out prediction errors
_MAX_OUTLIER_FRACTION = 0.05  # of a channel; more frequent extreme values are normal
_SCALE_QUANTILE = 0.98  # keeps anomalies in the training data from inflating the scale of a curve
_MAX_INPUT = 1e6  # in standard deviations: only keeps the float32 distances from overflowing
# A scale is at least this fraction of a related one, so that a quantity that was constant in
# training does not get an infinite weight.
_MIN_ERROR_FRACTION = 0.01  # of the channel's typical step
_MIN_DESCRIPTOR_FRACTION = 0.05  # of the mean over the component's dimensions
_MIN_DESCRIPTOR_SCALE = 1e-3


class HeldOutScores(NamedTuple):
    """The scores of training steps under a readout and references that exclude them."""

    centered: np.ndarray
    causal: np.ndarray


class _TrainingSample(NamedTuple):
    """The training steps, and what is known about their channels."""

    segments: RaggedArray
    n_warmup_steps: int
    step_indices: np.ndarray  # of each row, within its segment
    statistics: ChannelStatistics
    is_flag: np.ndarray  # (n_channels,): only 0 and 1, beside at least one other kind of channel

    @property
    def channel_weights(self) -> np.ndarray:
        """Flags share the weight of one channel. Each rare one would otherwise outweigh it."""
        return np.where(self.is_flag, 1 / max(self.is_flag.sum(), 1), 1.0)


def fit_anomaly_model(
    collection: SeriesCollection,
    reservoir_size: int,
    windows: list[int],
    missing: str,
    random_state: Any,
) -> tuple[AnomalyModel, HeldOutScores]:
    """Return the model of the series in `collection`, and held-out scores for its thresholds."""
    seeds = Seeds(random_state)
    sample = _draw_training_sample(collection, missing)
    n_channels = collection.n_channels
    n_lags = min(max(_N_LAG_VALUES // n_channels, 2), sample.n_warmup_steps)
    rows = np.flatnonzero(sample.step_indices >= sample.n_warmup_steps)

    network = _build_delay_line(sample, n_lags)
    values = network.standardize_input(sample.segments.values)
    step_scale = (values[rows] - values[rows - 1]).std(axis=0)
    step_scale[sample.is_flag | (step_scale < 1 / _MAX_INPUT)] = 1
    if reservoir_size > 0:
        input_scaling = 1 / step_scale / np.sqrt((~sample.is_flag).sum())
        network = _append_reservoir(network, reservoir_size, input_scaling, seeds)
    features, mean_units = _compute_features(network, sample.segments)

    readout, errors = _fit_readout(features, n_channels, rows)
    error_scale = np.sqrt((errors[rows] ** 2).mean(axis=0)) + _MIN_ERROR_FRACTION * step_scale
    error_scale /= sample.channel_weights
    pooled_units = np.linspace(-reservoir_size, -1, min(reservoir_size, _N_POOLED_UNITS)).round()
    # The first unit is a placeholder, which `compute_residuals` overwrites.
    signal_units = np.r_[0, :n_channels, network.n_units + pooled_units.astype(int)]
    signals = np.hstack([features.take(signal_units, axis=1), errors / error_scale])
    residuals = np.empty(len(signals), np.float32)
    kernels.compute_residuals(signals, n_channels, residuals)
    residuals[sample.step_indices < sample.n_warmup_steps] = np.nan

    references, reference_rows = _fit_references(signals, sample, windows, seeds)
    segment_curves = []
    kernel_args = references.make_kernel_args(reference_rows)
    no_deviations = np.empty((0, 0, 0), np.float32)
    for start, stop in zip(sample.segments.offsets, sample.segments.ends, strict=True):
        blocks = references.allocate_blocks(stop - start)
        kernels.compute_curves(signals[:stop], start, 0, *kernel_args, blocks, no_deviations)
        blocks[-1] = blocks[-2]
        segment_curves.append(ScoreCurves(residuals[start:stop], blocks, 0))
    causal_calibration, causal_scores = _calibrate_curves(segment_curves, is_centered=False)
    for curves in segment_curves:
        references.center_blocks(curves.blocks)
    calibration, scores = _calibrate_curves(segment_curves, is_centered=True)

    model = AnomalyModel(
        network=_append_error_units(network, readout, error_scale, signal_units),
        mean_units=np.pad(mean_units, (0, n_channels)),
        references=references,
        calibration=calibration,
        causal_calibration=causal_calibration,
        missing=missing,
    )
    return model, HeldOutScores(scores, causal_scores)


def _draw_training_sample(collection: SeriesCollection, missing: str) -> _TrainingSample:
    """Validate all values, and return the series or, if too long, evenly spaced parts of them."""
    if (max_length := int(collection.lengths.max())) < _MIN_STEPS:
        raise ValueError(
            f"The longest series of X has {max_length} sample(s), expected at least {_MIN_STEPS} "
            "time steps. Each row is one step."
        )
    statistics = compute_robust_statistics(
        lambda: (batch.values for batch, _, _ in collection.iter_batches(missing, 2**18))
    )
    if not statistics.n_observed.all():
        channel = statistics.n_observed.argmin()
        raise ValueError(f"Channel {channel} of X holds only NaN. Remove that channel.")
    n_warmup_steps = min(_N_LAG_VALUES, max_length // 8)
    parts = [series for series in collection.series if len(series) > n_warmup_steps]
    if (n_steps := sum(map(len, parts))) > _MAX_TRAINING_STEPS:
        parts = [
            part
            for series in parts
            for part in np.array_split(series, -(-len(series) // _SEGMENT_STEPS))
        ]
        n_selected = -(-len(parts) * _MAX_TRAINING_STEPS // n_steps)
        parts = [parts[index] for index in np.linspace(0, len(parts) - 1, n_selected).astype(int)]
    segments = RaggedArray.from_arrays(parts, np.float64)
    is_flag = (np.isin(segments.values, (0, 1)) | np.isnan(segments.values)).all(axis=0)
    low, high = statistics.value_range  # without gross outliers, which would inflate every scale
    is_outlier = ((segments.values < low) | (segments.values > high)) & ~is_flag
    segments.values[is_outlier & (is_outlier.mean(axis=0) <= _MAX_OUTLIER_FRACTION)] = np.nan
    return _TrainingSample(
        segments=segments.with_values(forward_fill(segments, statistics.mean)),
        n_warmup_steps=n_warmup_steps,
        step_indices=np.arange(len(segments.values)) - segments.offsets.repeat(segments.lengths),
        statistics=statistics,
        is_flag=is_flag & ~is_flag.all(),
    )


def _build_delay_line(sample: _TrainingSample, n_lags: int) -> Network:
    """Return the network that holds the last `n_lags` standardized inputs."""
    statistics = sample.statistics
    low, high = statistics.value_range
    # A constant channel has no standard deviation. Its magnitude is the only hint of its units.
    scale = np.where(low < high, statistics.scale, np.abs(statistics.mean) / 10)
    scale = np.where(sample.is_flag | (scale == 0), 1 / sample.channel_weights, scale)
    bounds = np.outer([-_MAX_INPUT, _MAX_INPUT], np.ones(len(scale)))
    return replace(make_delay_line(n_lags, statistics.mean, scale), input_bounds=bounds)


def _append_reservoir(
    delay_line: Network, reservoir_size: int, input_scaling: np.ndarray, seeds: Seeds
) -> Network:
    """Return `delay_line` beside a reservoir that reads the first differences of the input."""
    n_channels = delay_line.n_channels
    transformer = StreamTransformer(
        reservoir_size,
        leak_rate=_LEAK_RATES,
        topology="ring",  # provably contractive, which halves the cost of a time-parallel run
        input_scaling=input_scaling,
        standardize_input=False,
        random_state=seeds.make_rng("reservoir"),
    ).fit(np.zeros((1, n_channels)))
    reservoir = transformer.network_
    network = concatenate_networks([delay_line, reservoir])
    # The first units hold the previous input.
    previous = np.pad(reservoir.input_weights.toarray(), ((delay_line.n_units, 0), (0, 0)))
    return _subtract_recurrent_weights(network, previous)


def _subtract_recurrent_weights(network: Network, weights: np.ndarray) -> Network:
    """Return `network` with `weights` subtracted from the first columns of its recurrence."""
    matrix = sparse.csr_array(weights)
    matrix.resize(network.n_units, network.n_units)
    return replace(network, recurrent_weights=network.recurrent_weights - matrix)


def _compute_features(network: Network, segments: RaggedArray) -> tuple[np.ndarray, np.ndarray]:
    """Return the units at each step, and the mean units from which every series starts.

    From zero, the slow units would still be converging after the warm-up, and look anomalous.
    """
    features = np.empty((len(segments.values), network.n_units))
    mean_units = np.zeros(network.n_units)
    first = segments.take(np.arange(1), stop=min(segments.lengths[0], _SEGMENT_STEPS // 2))
    for batch in (first, segments):
        units = np.tile(mean_units, (batch.n_series, 1))
        fill_delay_line(network, batch.values[batch.offsets], units)
        out = features[: len(batch.values)]
        run_series(network, batch, units, out)
        if batch is first:
            mean_units = out[len(out) // 2 :].mean(axis=0)
    return features, mean_units


def _fit_readout(
    features: np.ndarray, n_channels: int, rows: np.ndarray
) -> tuple[Readout, np.ndarray]:
    """Fit the prediction of each of `rows` from the row before. Return it and held-out errors."""
    folds = np.array_split(rows, _N_FOLDS)
    targets = features[:, :n_channels]
    parts = [accumulate_statistics([(features[fold - 1], targets[fold], None)]) for fold in folds]
    readout, alpha = solve_ridge(functools.reduce(merge_statistics, parts), "auto")
    errors = np.zeros_like(targets)
    edges = [1, *(fold[0] for fold in folds[1:]), len(features)]
    for index, (start, stop) in enumerate(pairwise(edges)):
        others = functools.reduce(merge_statistics, parts[:index] + parts[index + 1 :])
        fold_readout, _ = solve_ridge(others, alpha)
        errors[start:stop] = targets[start:stop] - fold_readout(features[start - 1 : stop - 1])
    return readout, errors


def _append_error_units(
    network: Network, readout: Readout, error_scale: np.ndarray, signal_units: np.ndarray
) -> Network:
    """Return `network` with a unit for each channel's prediction error. It outputs the signals."""
    n_channels = network.n_channels
    errors = make_delay_line(1, network.input_mean, network.input_scale)
    errors = replace(errors, bias=-readout.intercept, gain=1 / error_scale)
    joined = replace(
        concatenate_networks([network, errors]),
        output_units=np.concatenate([signal_units, network.n_units + np.arange(n_channels)]),
    )
    return _subtract_recurrent_weights(joined, np.pad(readout.coef, ((network.n_units, 0), (0, 0))))


def _select_reference_rows(
    sample: _TrainingSample, windows: list[int], rng: np.random.Generator
) -> dict[int, np.ndarray]:
    """Return, for each window, the rows before which randomly chosen references end.

    A window is shortened until every position has a disjoint one, or omitted if it cannot be.
    """
    n_references = min(_N_REFERENCES, len(sample.step_indices))
    n_full_steps = sample.step_indices - sample.n_warmup_steps + 1
    selected: dict[int, np.ndarray] = {}
    for max_window in windows:
        for window in range(max_window, max(selected, default=0), -N_SEGMENTS):
            stops = 1 + np.flatnonzero(n_full_steps >= window)
            if len(stops) > 2 * window:  # any position is disjoint from the first or the last
                shuffled = np.concatenate([stops[[0, -1]], rng.permutation(stops[1:-1])])
                selected[window] = np.resize(shuffled, n_references)
                break
    return selected


def _fit_references(
    signals: np.ndarray, sample: _TrainingSample, windows: list[int], seeds: Seeds
) -> tuple[WindowReferences, np.ndarray]:
    """Return a random sample of the training windows, and the row before which each ends."""
    selected = _select_reference_rows(sample, windows, seeds.make_rng("references"))
    n_references = min(_N_REFERENCES, len(signals))
    n_channels = len(sample.is_flag)
    shape_channels = np.flatnonzero(~sample.is_flag)
    boundaries = N_STATISTICS * np.array([0, 1 + n_channels, signals.shape[1] - n_channels])
    boundaries = np.append(boundaries, boundaries[-1] + N_SEGMENTS * len(shape_channels))
    descriptors = np.empty((len(selected), n_references, boundaries[-1]), np.float32)
    weights = np.ones((len(selected), boundaries[-1]), np.float32)
    weights[:, N_STATISTICS : boundaries[1]] = sample.channel_weights.repeat(N_STATISTICS)
    isolations = np.empty((len(selected), len(boundaries) - 1, n_references), np.float32)
    for index, (window, stops) in enumerate(selected.items()):
        kernels.describe_windows(signals, stops, window, shape_channels, descriptors[index])
        overlap_penalty = np.where(np.abs(stops[:, None] - stops) < window, np.float32(np.inf), 0)
        for component, dimensions in enumerate(map(slice, boundaries, boundaries[1:])):
            points = descriptors[index, :, dimensions]
            if dimensions.start < boundaries[2]:  # the statistics differ in units; shapes do not
                std = points.std(axis=0)
                floor = _MIN_DESCRIPTOR_FRACTION * std.mean() + _MIN_DESCRIPTOR_SCALE
                weights[index, dimensions] /= std + floor
            points *= weights[index, dimensions]
            ranks = (points**2).sum(axis=1) / 2 - points @ points.T + overlap_penalty
            differences = points - points[ranks.argmin(axis=1)]
            isolations[index, component] = np.linalg.norm(differences, axis=1)
    references = WindowReferences(
        n_warmup_steps=sample.n_warmup_steps,
        windows=np.array(list(selected), np.int64),
        shape_channels=shape_channels,
        boundaries=boundaries,
        descriptor_weights=weights,
        descriptors=np.ascontiguousarray(descriptors.transpose(0, 2, 1)),
        isolations=isolations,
    )
    return references, np.array(list(selected.values()), np.int64).reshape(-1, n_references)


def _calibrate_curves(
    segments: list[ScoreCurves], *, is_centered: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the calibration of the curves of all `segments`, and the scores after the warm-up."""
    residuals = np.concatenate([curves.residuals for curves in segments])
    blocks = np.concatenate([curves.blocks for curves in segments])
    calibration = compute_calibration(residuals, blocks, _SCALE_QUANTILE)
    scores = [combine_curves(curves, calibration, is_centered=is_centered) for curves in segments]
    return calibration, np.concatenate(scores)[~np.isnan(residuals)]
