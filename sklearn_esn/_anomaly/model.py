"""The fitted anomaly model, and the scoring of one series with it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._data.collection import SeriesCollection
from .._data.ragged import RaggedArray
from .._engine import Network, run_series
from .._persistence import serializable
from .._preprocessing.imputation import forward_fill
from .._utils.validation import check_finite_array, check_integers, make_invalid_state_error
from . import kernels
from .kernels import BLOCK_STEPS, COMPONENTS, N_SEGMENTS, N_STATISTICS

_BATCH_VALUES = 2**20  # bounds the signals that are in memory at a time
_MAX_CALIBRATION_ROWS = 2**16  # a longer curve is subsampled to estimate its location and scale
# Scores that long windows alone raise grow slowly above this, which is below the automatic
# threshold. On the benchmark, that lowers the median false alarm rate about tenfold.
CONTEXT_LIMIT = 20.0
_MIN_SCALE = 0.02  # of a curve, so that rounding errors in a noise-free series are not anomalies


@serializable
class AnomalyState(NamedTuple):
    """All that the scores of a series' later steps depend on. The arrays are never modified."""

    n_steps: int
    units: np.ndarray  # (n_units,)
    last_input: np.ndarray  # (n_channels,): fills a missing value at the next step
    signals: np.ndarray  # (longest window, n_signals): the last steps
    curves: np.ndarray  # (n_windows, n_components): the last values, NaN before a full window


class ScoreCurves(NamedTuple):
    """The uncalibrated curves of a series, NaN where they are not yet defined."""

    residuals: np.ndarray  # (n_steps,)
    blocks: np.ndarray  # (n_blocks, n_windows, n_components); row 0 precedes the first step
    phase: int  # the steps of the first block that precede the series


@serializable
@dataclass(frozen=True, kw_only=True, eq=False)
class WindowReferences:
    """Descriptors of training windows, in the layout of `kernels.compute_curves`."""

    n_warmup_steps: int  # at the start of a series; they are not scored
    windows: np.ndarray  # (n_windows,), ascending
    shape_channels: np.ndarray  # the channels that have a shape descriptor
    boundaries: np.ndarray  # of the dimensions of the level, state and shape components
    descriptor_weights: np.ndarray  # (n_windows, n_dimensions)
    descriptors: np.ndarray  # (n_windows, n_dimensions, n_references)
    isolations: np.ndarray  # (n_windows, 3, n_references): the distance to the nearest other one

    def make_kernel_args(self, reference_rows: np.ndarray | None = None) -> tuple[Any, ...]:
        """Return the arguments of `compute_curves` from `n_warmup_steps` to the new workspaces."""
        _, n_dimensions, n_references = self.descriptors.shape
        return (
            self.n_warmup_steps,
            self.windows,
            self.shape_channels,
            self.boundaries,
            self.descriptor_weights,
            self.descriptors,
            self.isolations,
            np.empty((0, 0), np.int64) if reference_rows is None else reference_rows,
            np.empty(n_dimensions, np.float32),
            np.empty(n_references, np.float32),
        )

    def allocate_blocks(self, n_steps: int) -> np.ndarray:
        """Return NaN for `ScoreCurves.blocks`, where `n_steps` includes the phase."""
        shape = n_steps // BLOCK_STEPS + 2, len(self.windows), len(COMPONENTS)
        return np.full(shape, np.nan, np.float32)

    def center_blocks(self, blocks: np.ndarray) -> None:
        """Replace each row, in place, by the mean over the windows that contain its block."""
        for index, window in enumerate(self.windows):
            # A value is retained for a stride, which delays it by half of one on average.
            delay = kernels.get_stride(window) // BLOCK_STEPS // 2
            kernel = np.pad(np.ones(window // BLOCK_STEPS, np.float32), (0, delay))
            for column in blocks[:, index].T:
                is_defined = ~np.isnan(column)
                counts = np.convolve(is_defined, kernel)[len(kernel) - 1 :]
                sums = np.convolve(np.where(is_defined, column, 0), kernel)[len(kernel) - 1 :]
                column[:] = np.divide(sums, counts, out=column.copy(), where=counts > 0)


@serializable
@dataclass(frozen=True, kw_only=True, eq=False)
class AnomalyModel:
    """A network that outputs the signals of `kernels`, and the references to compare them with."""

    network: Network
    mean_units: np.ndarray  # over the training steps
    references: WindowReferences
    calibration: np.ndarray  # of the centered curves on held-out training data
    causal_calibration: np.ndarray  # the same for the trailing curves
    missing: str

    def check_state(self) -> None:
        """Raise ValueError if a kernel would access the loaded arrays out of bounds."""
        references = self.references
        n_channels = self.network.n_channels
        n_pooled = len(self.network.feature_units) - n_channels
        n_windows = len(references.windows)
        n_dimensions = N_STATISTICS * n_pooled + N_SEGMENTS * len(references.shape_channels)
        n_references = references.descriptors.shape[-1]
        check_integers(0, references.n_warmup_steps, *references.shape_channels)
        check_integers(0, self.network.noise_seed)
        check_integers(1, n_references, n_pooled - n_channels, *references.windows)
        check_finite_array((n_windows, n_dimensions), references.descriptor_weights)
        check_finite_array((n_windows, n_dimensions, n_references), references.descriptors)
        check_finite_array((n_windows, len(COMPONENTS) - 1, n_references), references.isolations)
        for calibration in (self.calibration, self.causal_calibration):
            check_finite_array((2, n_windows + 1, len(COMPONENTS)), calibration)
        check_finite_array((self.network.n_units,), self.mean_units)
        columns = np.array([0, 1 + n_channels, n_pooled])
        if (
            references.boundaries.tolist() != [*(N_STATISTICS * columns), n_dimensions]
            or (references.windows % N_SEGMENTS).any()
            or references.shape_channels.max() >= n_channels
        ):
            raise make_invalid_state_error()

    def check_anomaly_state(self, state: AnomalyState) -> None:
        """Raise ValueError if `state` does not belong to a model of this shape."""
        initial = self.make_initial_state()
        check_integers(0, state.n_steps)
        for name in ("units", "last_input", "signals"):
            check_finite_array(getattr(initial, name).shape, getattr(state, name))
        check_finite_array(initial.curves.shape, np.nan_to_num(state.curves))
        warmups = np.full(len(COMPONENTS), self.references.n_warmup_steps)
        warmups[kernels.STATE_COMPONENT] *= kernels.STATE_WARMUP_RATIO
        for window, values in zip(self.references.windows, state.curves, strict=True):
            last_evaluation = state.n_steps - state.n_steps % kernels.get_stride(window)
            if not np.isfinite(values[last_evaluation >= warmups + window]).all():
                raise make_invalid_state_error()

    def make_initial_state(self) -> AnomalyState:
        """Return the state before the first step of a series."""
        n_rows = self.references.windows.max(initial=1)
        return AnomalyState(
            n_steps=0,
            units=self.mean_units,
            last_input=self.network.input_mean,
            signals=np.zeros((n_rows, len(self.network.feature_units))),
            curves=self.references.allocate_blocks(0)[0],
        )

    def compute_curves(
        self, series: SeriesCollection, state: AnomalyState, deviations: np.ndarray | None = None
    ) -> tuple[ScoreCurves, AnomalyState]:
        """Return the trailing curves of one series that follows `state`, and the state after it.

        `deviations`, ``(n_steps, n_channels)``, receives each channel's squared deviation.
        """
        n_steps = int(series.lengths[0])
        n_channels = self.network.n_channels
        n_tail_rows, n_signals = state.signals.shape
        phase = state.n_steps % BLOCK_STEPS
        residuals = np.empty(n_steps, np.float32)
        blocks = self.references.allocate_blocks(phase + n_steps)
        blocks[0] = state.curves
        n_unscored = max(self.references.n_warmup_steps - state.n_steps, 0)
        kernel_args = self.references.make_kernel_args()
        for batch, rows, _ in series.iter_batches(self.missing, max(_BATCH_VALUES // n_signals, 1)):
            values = forward_fill(batch.values.astype(np.float64), state.last_input)
            units = state.units[None].copy()
            if state.n_steps == 0:
                fill_delay_line(self.network, values[:1], units)
            signals = np.concatenate([state.signals, np.empty((len(values), n_signals))])
            new_signals = signals[n_tail_rows:]
            run_series(self.network, RaggedArray(values, batch.lengths), units, new_signals)
            kernels.compute_residuals(new_signals, n_channels, residuals[rows])
            first, last = (phase + np.array([rows.start, rows.stop])) // BLOCK_STEPS
            n_explained = 0 if deviations is None else last - first + 1
            squares = np.zeros((n_explained, *self.references.descriptor_weights.shape), np.float32)
            kernels.compute_curves(
                signals, n_tail_rows, state.n_steps, *kernel_args, blocks[first:], squares
            )
            if deviations is not None:
                errors = new_signals[:, -n_channels:] / self.calibration[1, -1, 0]
                deviations[rows] += errors**2
                first_stop = first * BLOCK_STEPS - phase
                self._add_window_deviations(squares, first_stop, deviations)
            state = AnomalyState(
                n_steps=state.n_steps + len(values),
                units=units[0],
                last_input=values[-1].copy(),
                signals=signals[-n_tail_rows:].copy(),
                curves=blocks[last].copy(),
            )
        blocks[-1] = state.curves
        residuals[:n_unscored] = np.nan
        return ScoreCurves(residuals, blocks, phase), state

    def _add_window_deviations(
        self, squares: np.ndarray, first_stop: int, deviations: np.ndarray
    ) -> None:
        """Add the level and shape terms of each window to the steps in it, by channel.

        Row 0 of `squares` is the block that ends before step `first_stop`.
        """
        _, level_end, state_end, _ = self.references.boundaries
        for index, window in enumerate(self.references.windows):
            _, level_scale, _, shape_scale = self.calibration[1, index] ** 2
            levels = squares[:, index, :level_end].reshape(len(squares), -1, N_STATISTICS)
            shapes = squares[:, index, state_end:].reshape(len(squares), -1, N_SEGMENTS)
            terms = levels[:, 1:].sum(axis=2) / level_scale
            terms[:, self.references.shape_channels] += shapes.sum(axis=2) / shape_scale
            terms *= kernels.get_stride(window) / window
            for block in np.flatnonzero(terms.any(axis=1)):
                stop = first_stop + block * BLOCK_STEPS
                deviations[max(stop - window, 0) : stop] += terms[block]


def fill_delay_line(network: Network, samples: np.ndarray, units: np.ndarray) -> None:
    """Set the first layer of each row of `units` as if its sample had always been the input."""
    n_lag_units, _ = network.layers[0]
    n_lags = n_lag_units // network.n_channels
    units[:, :n_lag_units] = np.tile(network.standardize_input(samples), n_lags)


def compute_calibration(residuals: np.ndarray, blocks: np.ndarray, quantile: float) -> np.ndarray:
    """Return the location and the scale of each curve, as `kernels.combine_curves` reads them.

    They are the median, and the mean absolute deviation from it, winsorized at `quantile`.
    """
    n_windows, n_components = blocks.shape[1:]
    calibration = np.ones((2, n_windows + 1, n_components))
    curves = {(-1, 0): residuals} | {key: blocks[:, *key] for key in np.ndindex(blocks.shape[1:])}
    for key, curve in curves.items():
        values = curve[:: len(curve) // _MAX_CALIBRATION_ROWS | 1]
        values = values[~np.isnan(values)]
        if len(values) > 0:
            median = np.median(values)
            deviations = np.abs(values - median)
            scale = np.minimum(deviations, np.quantile(deviations, quantile)).mean()
            calibration[:, *key] = median, max(scale, _MIN_SCALE)
    return calibration


def combine_curves(
    curves: ScoreCurves,
    calibration: np.ndarray,
    *,
    is_centered: bool,
    context_limit: float = CONTEXT_LIMIT,
    components: np.ndarray | None = None,
) -> np.ndarray:
    """Return the score of each step, and write its terms to the optional `components`."""
    scores = np.empty(len(curves.residuals))
    # A centered row describes its own block; a trailing row applies from the block's last step.
    offset = curves.phase + (BLOCK_STEPS if is_centered else 1)
    components = np.empty((0, 0)) if components is None else components
    terms = np.empty((2, len(COMPONENTS)))
    kernels.combine_curves(
        curves.residuals,
        curves.blocks,
        offset,
        calibration,
        context_limit,
        terms,
        scores,
        components,
    )
    return scores
