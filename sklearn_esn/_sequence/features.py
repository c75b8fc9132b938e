"""`FeatureExtractor`: the fitted state of a `ReservoirTransformer`, which computes its features."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._data.collection import SeriesCollection
from .._data.ragged import RaggedArray
from .._engine import (
    FeatureActivation,
    Network,
    PoolingConfig,
    apply_feature_activation,
    pool_sequences,
)
from .._io.dask_arrays import is_dask_array, map_sequences
from .._persistence import serializable
from .._preprocessing.imputation import forward_fill
from .._utils.memory import check_memory
from .._utils.progress import track_progress
from .._utils.validation import check_finite_array, check_integers, make_invalid_state_error
from .static import Categories, encode_static, get_static_input_names
from .views import VIEWS

MAX_BATCH_FEATURES = 2**22  # rows times columns of the buffer in `iter_batches`
# Bounds a batch's views, which can be as long as the training sequences however short the input is.
_MAX_VIEW_BATCH_SIZE = 2048
_MAX_Z_SCORE = 1e9  # standardized values are clipped here, so that their squares are finite


@serializable
@dataclass(frozen=True, eq=False)
class ViewReservoir:
    """The reservoir of one view, with its pooling and the tanh on its features."""

    view: str
    network: Network
    pooling_config: PoolingConfig
    feature_activation: tuple[np.ndarray, np.ndarray] | None = None  # gain and bias per feature

    @property
    def n_features(self) -> int:
        return self.network.n_units * self.pooling_config.n_features_per_unit

    def check_state(self) -> None:
        """Raise ValueError if the loaded fields are inconsistent."""
        if self.view not in VIEWS:
            raise make_invalid_state_error()
        if self.feature_activation is not None:
            gain, bias = self.feature_activation
            check_finite_array((self.n_features,), gain, bias)

    def get_feature_names(self) -> list[str]:
        """Return a name for each feature. This does not apply to the "static" view."""
        config = self.pooling_config
        prefix = "" if self.view == "values" else f"{self.view}_"
        segments = [f"_segment{index}" for index in range(config.n_segments)]
        return [
            f"{prefix}{direction}{pooling}{segment}_unit{unit}"
            for direction in (["", "backward_"] if config.is_bidirectional else [""])
            for pooling in config.poolings
            for segment in (segments if config.n_segments > 1 else [""])
            for unit in range(self.network.n_units)
        ]


@serializable
@dataclass(frozen=True, kw_only=True, eq=False)
class ExtraViews:
    """The reservoirs of all views other than "values", and the preprocessing of their input."""

    channel_mean: np.ndarray
    channel_scale: np.ndarray
    median_length: int  # of the training sequences, after the washout
    categories: Categories
    static_mean: np.ndarray  # of each encoded static input
    reservoirs: tuple[ViewReservoir, ...] = ()

    def check_state(self) -> None:
        """Raise ValueError if the loaded fields are inconsistent."""
        check_finite_array((len(self.channel_mean),), self.channel_mean, self.channel_scale)
        check_finite_array((len(get_static_input_names(self.categories)),), self.static_mean)
        check_integers(1, self.median_length)
        for reservoir in self.reservoirs:
            mean = self.static_mean if reservoir.view == "static" else self.channel_mean
            if reservoir.network.n_channels != len(mean) or not self.channel_scale.all():
                raise make_invalid_state_error()

    def standardize_batch(self, batch: RaggedArray, washout: int) -> RaggedArray:
        """Drop the first `washout` steps of each sequence, and standardize the channels."""
        if washout > 0:
            batch = batch.take(np.arange(batch.n_series), start=washout)
        with np.errstate(over="ignore"):
            z_scores = (batch.values - self.channel_mean) / self.channel_scale
        z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE, out=z_scores)
        return batch.with_values(z_scores.astype(batch.values.dtype, copy=False))


@dataclass(frozen=True, kw_only=True, eq=False)
class FeatureExtractor:
    """Runs the reservoir of each view, and concatenates their weighted features."""

    value_reservoir: ViewReservoir
    extra_views: ExtraViews | None
    view_weights: dict[str, float]  # multiply the features; a view without a weight is skipped
    channel_mean: np.ndarray  # replaces missing values at the start of a sequence
    missing: str
    n_jobs: int | None
    verbose: bool

    @cached_property
    def reservoirs(self) -> list[ViewReservoir]:
        """The reservoirs that contribute features, in the order of the features."""
        extra_reservoirs = self.extra_views.reservoirs if self.extra_views else ()
        reservoirs = [self.value_reservoir, *extra_reservoirs]
        return [reservoir for reservoir in reservoirs if self.view_weights.get(reservoir.view)]

    @cached_property
    def view_columns(self) -> dict[str, slice]:
        """The feature columns of each view."""
        columns = {}
        start = 0
        for reservoir in self.reservoirs:
            columns[reservoir.view] = slice(start, start + int(reservoir.n_features))
            start = columns[reservoir.view].stop
        return columns

    @property
    def n_features(self) -> int:
        return sum(reservoir.n_features for reservoir in self.reservoirs)

    def check_state(self) -> None:
        """Raise ValueError if the fields are inconsistent."""
        self.value_reservoir.check_state()
        check_finite_array((), *self.view_weights.values())
        if self.extra_views:
            check_finite_array(self.channel_mean.shape, self.extra_views.channel_mean)
        if not self.view_weights or list(self.view_columns) != list(self.view_weights):
            raise make_invalid_state_error()

    def get_feature_names(self) -> list[str]:
        """Return a name for each feature."""
        names = []
        for reservoir in self.reservoirs:
            if reservoir.view == "static" and self.extra_views:
                inputs = get_static_input_names(self.extra_views.categories)
                n_units, _ = reservoir.network.layers[1]
                units = [f"unit{unit}" for unit in range(n_units)]
                names += [f"static_{name}" for name in inputs + units]
            else:
                names += reservoir.get_feature_names()
        return names

    def get_static_baseline(self) -> dict[Any, np.ndarray]:
        """Return a one-row column per static covariate: its training mean, or no category."""
        if self.extra_views is None:
            return {}
        baseline = {}
        index = 0
        for name, labels in self.extra_views.categories:
            value = self.extra_views.static_mean[index] if labels is None else None
            baseline[name] = np.array([value])
            index += 1 if labels is None else len(labels)
        return baseline

    def copy_for_dask(self) -> Self:
        """Return a copy that leaves parallelism and progress reporting to Dask."""
        return dataclasses.replace(self, n_jobs=1, verbose=False)

    def copy_unweighted(self) -> Self:
        """Return a copy in which every view has weight 1."""
        return dataclasses.replace(self, view_weights=dict.fromkeys(self.view_weights, 1.0))

    def transform(self, sequences: SeriesCollection) -> np.ndarray:
        """Return the features ``(n_sequences, n_features)``, lazily for a Dask array."""
        if is_dask_array(sequences.series):
            template_row = np.empty(self.n_features, sequences.dtype)
            return map_sequences(self.copy_for_dask().transform, sequences, template_row)
        check_memory(
            len(sequences) * self.n_features * sequences.dtype.itemsize,
            f"{self.n_features:,} features of {len(sequences):,} sequences",
            "Transform X in parts, or use ReservoirClassifier or ReservoirRegressor.",
        )
        features = np.empty((len(sequences), self.n_features), sequences.dtype)
        batch_size = None if self.extra_views is None else _MAX_VIEW_BATCH_SIZE
        with track_progress(self.verbose, len(sequences), "sequence") as on_progress:
            for batch, rows, _ in sequences.iter_batches(self.missing, batch_size):
                indices = np.arange(rows.start, rows.stop)
                self.transform_batch(sequences, indices, batch, features[rows], on_progress)
        return features

    def iter_batches(self, sequences: SeriesCollection) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield row slices and their features. Each batch overwrites the previous one."""
        # A multiple of 128 rows fills the engine's tiles, and gives every thread work.
        batch_size = max(MAX_BATCH_FEATURES // self.n_features // 128, 1) * 128
        buffer = np.empty((min(batch_size, len(sequences)), self.n_features), sequences.dtype)
        with track_progress(self.verbose, len(sequences), "sequence") as on_progress:
            for batch, rows, _ in sequences.iter_batches(self.missing, batch_size):
                indices = np.arange(rows.start, rows.stop)
                features = buffer[: batch.n_series]
                self.transform_batch(sequences, indices, batch, features, on_progress)
                yield rows, features

    def transform_batch(
        self,
        sequences: SeriesCollection,
        indices: np.ndarray,
        batch: RaggedArray,
        out: np.ndarray,
        on_progress: Callable[[int], object] | None = None,
    ) -> None:
        """Write the features of `batch`, which holds the `sequences` at `indices`, to `out`."""
        source_indices = sequences.get_source_indices(indices)
        self.check_washout(batch, source_indices)
        if self.missing == "carry":
            batch = batch.with_values(forward_fill(batch, self.channel_mean))
        extra = self.extra_views
        standardized = None
        for reservoir in self.reservoirs:
            if reservoir.view == "values" or extra is None:
                inputs = batch
            elif reservoir.view == "static":
                covariates = sequences.static_covariates
                columns = {name: column[indices] for name, column in covariates.items()}
                encoded = encode_static(columns, extra.categories, self.missing, source_indices)
                # Centered here, in float64, regardless of the dtype of the channels.
                centered = np.nan_to_num(encoded - extra.static_mean)
                inputs = RaggedArray(centered, np.ones_like(batch.lengths))
            else:
                if standardized is None:
                    washout = self.value_reservoir.pooling_config.washout
                    standardized = extra.standardize_batch(batch, washout)
                inputs = VIEWS[reservoir.view].transform(standardized, extra.median_length)
            pool_sequences(
                reservoir.network,
                reservoir.pooling_config,
                inputs,
                out,
                first_column=self.view_columns[reservoir.view].start,
                activation=self._get_activation(reservoir),
                sequence_indices=source_indices,
                n_jobs=self.n_jobs,
                on_progress=on_progress if reservoir is self.reservoirs[0] else None,
            )

    def apply_activations(self, pooled: np.ndarray) -> None:
        """Apply the feature activations and the view weights to pooled states, in place."""
        for reservoir in self.reservoirs:
            features = pooled[:, self.view_columns[reservoir.view]]
            apply_feature_activation(features, self._get_activation(reservoir), self.n_jobs)

    def check_washout(self, batch: RaggedArray, source_indices: np.ndarray) -> None:
        """Raise ValueError if a sequence has no reservoir step after the washout."""
        config = self.value_reservoir.pooling_config
        if config.washout == 0:
            return
        n_steps = config.count_steps(batch.lengths, self.value_reservoir.network.window)
        if (is_too_short := n_steps <= config.n_washout_steps).any():
            index = is_too_short.argmax()
            raise ValueError(
                f"Sequence {source_indices[index]} of X has {batch.lengths[index]} step(s), which "
                f"leaves no reservoir step after washout={config.washout}. Lower washout, or "
                "remove the sequence."
            )

    def _get_activation(self, reservoir: ViewReservoir) -> FeatureActivation:
        gain, bias = reservoir.feature_activation or (None, None)
        return FeatureActivation(self.view_weights[reservoir.view], gain, bias)
