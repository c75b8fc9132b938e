"""The kernels that compare windows with the training windows, in batches and in single steps.

A row of *signals* is one step: a column that holds the square root of the residual norm, the
standardized value of each channel, the pooled reservoir units, and the one-step prediction error
of each channel. A *descriptor* summarizes a window of signals. A *curve* is one component at one
window length, and has a value for each block of `BLOCK_STEPS` steps.
"""

import numpy as np

from .._utils.jit import jit_inline, jit_kernel, jit_subroutine

COMPONENTS = ("residual", "level", "state", "shape")  # all but the first are descriptor distances
BLOCK_STEPS = 4
N_STATISTICS = 4  # of a pooled column: its mean, standard deviation, maximum and minimum
N_SEGMENTS = 16  # of a window, whose means describe its shape
_EVALUATIONS_PER_WINDOW = 8  # bounds how often a long window is evaluated while it slides by
_MIN_SHAPE_POWER = 1e-4  # of a standardized channel, so that a flat window has a zero shape
# z-scores grow logarithmically beyond this, so that one drifting component cannot hide the others.
_LINEAR_RANGE = 10.0
_LOCAL_DISCOUNT = 0.25  # the ratio of two successive default windows; see `combine_curves`
STATE_COMPONENT = COMPONENTS.index("state")
STATE_WARMUP_RATIO = 4  # the slow units need this many warm-ups to forget the initial state


@jit_kernel
def get_stride(window: int) -> int:
    """Return the number of steps between two evaluations of `window`, a multiple of a block."""
    return max(window // _EVALUATIONS_PER_WINDOW // BLOCK_STEPS, 1) * BLOCK_STEPS


@jit_kernel
def compute_residuals(signals: np.ndarray, n_channels: int, out: np.ndarray) -> None:
    """Write the norm of each step's errors to `out`, and its square root to column 0."""
    for step in range(len(signals)):
        total = 0.0
        for error in signals[step, -n_channels:]:
            total += error * error
        out[step] = np.sqrt(total)
        signals[step, 0] = np.sqrt(np.sqrt(total))


@jit_subroutine
def _describe_window(signals: np.ndarray, shape_channels: np.ndarray, out: np.ndarray) -> None:
    """Write the statistics of each pooled column, and then the shapes."""
    window = len(signals)
    n_pooled = (len(out) - N_SEGMENTS * len(shape_channels)) // N_STATISTICS
    for column in range(n_pooled):
        first = highest = lowest = signals[0, column]
        total = 0.0
        squares = 0.0
        for step in range(window):
            value = signals[step, column]
            total += value - first
            squares += (value - first) * (value - first)
            highest = value if value > highest else highest
            lowest = value if value < lowest else lowest
        statistics = out[N_STATISTICS * column :]
        statistics[0] = first + total / window
        statistics[1] = np.sqrt(max(squares - total * total / window, 0.0) / window)
        statistics[2] = highest
        statistics[3] = lowest
    segment_steps = window // N_SEGMENTS
    for index in range(len(shape_channels)):
        column = 1 + shape_channels[index]
        mean = out[N_STATISTICS * column]
        shape = out[N_STATISTICS * n_pooled + index * N_SEGMENTS :][:N_SEGMENTS]
        power = _MIN_SHAPE_POWER
        for segment in range(N_SEGMENTS):
            total = 0.0
            for step in range(segment * segment_steps, (segment + 1) * segment_steps):
                total += signals[step, column] - mean
            shape[segment] = total / segment_steps
            power += shape[segment] ** 2 / N_SEGMENTS
        # Dividing by the amplitude would magnify the noise of flat windows. Its root does less so.
        factor = 1 / np.sqrt(np.sqrt(power) * N_SEGMENTS)
        for segment in range(N_SEGMENTS):
            shape[segment] *= factor


@jit_kernel
def describe_windows(
    signals: np.ndarray, stops: np.ndarray, window: int, shape_channels: np.ndarray, out: np.ndarray
) -> None:
    """Write the descriptor of each window that ends before a row in `stops` to its row of `out`."""
    for index in range(len(stops)):
        rows = signals[stops[index] - window : stops[index]]
        _describe_window(rows, shape_channels, out[index])


@jit_subroutine
def _find_nearest(descriptor: np.ndarray, references: np.ndarray, squares: np.ndarray) -> int:
    """Add the squared distances to ``(n_dimensions, n_references)`` to `squares`; return argmin."""
    for dimension in range(0, len(descriptor), 2):  # every component has an even size
        first_value = descriptor[dimension]
        second_value = descriptor[dimension + 1]
        first_row = references[dimension]
        second_row = references[dimension + 1]
        for index in range(len(squares)):
            first = first_row[index] - first_value
            second = second_row[index] - second_value
            squares[index] += first * first + second * second
    bits = squares.view(np.int32)  # ordered as non-negative floats are, but their min vectorizes
    min_bits = bits[0]
    for index in range(len(bits)):
        min_bits = min(min_bits, bits[index])
    nearest = 0
    while bits[nearest] != min_bits:
        nearest += 1
    return nearest


@jit_kernel
def compute_curves(
    signals: np.ndarray,
    first_row: int,
    n_steps_before: int,
    n_warmup_steps: int,
    windows: np.ndarray,
    shape_channels: np.ndarray,
    boundaries: np.ndarray,
    descriptor_weights: np.ndarray,
    references: np.ndarray,
    isolations: np.ndarray,
    reference_rows: np.ndarray,
    descriptor: np.ndarray,
    squares: np.ndarray,
    curves: np.ndarray,
    deviations: np.ndarray,
) -> None:
    """Write a row of `curves` for each block that ends in ``signals[first_row:]``.

    Row 0 of the ``(n_blocks, n_windows, n_components)`` `curves` holds the previous values, which
    a window retains until its next evaluation. The series has `n_steps_before` steps before
    `first_row`. If `reference_rows` is not empty, `signals` are those of training, and references
    that overlap a window are held out. If `deviations` is not empty, it receives the squared
    differences between each descriptor and its nearest references.
    """
    block = 0
    for stop in range(first_row + 1, len(signals) + 1):
        n_steps = n_steps_before + stop - first_row
        if n_steps % BLOCK_STEPS:
            continue
        block += 1
        for index in range(len(windows)):
            window = windows[index]
            values = curves[block, index]
            if n_steps % get_stride(window) or n_steps < n_warmup_steps + window:
                for component in range(len(values)):
                    values[component] = curves[block - 1, index, component]
                continue
            rows = signals[stop - window : stop]
            total = 0.0
            for step in range(window // 4, window - window // 4):  # the central half
                total += rows[step, 0] ** 4
            values[0] = np.sqrt(2 * total / window)
            _describe_window(rows, shape_channels, descriptor)
            for dimension in range(len(descriptor)):
                descriptor[dimension] *= descriptor_weights[index, dimension]
            for component in range(1, len(values)):
                if (
                    component == STATE_COMPONENT
                    and n_steps < STATE_WARMUP_RATIO * n_warmup_steps + window
                ):
                    values[component] = np.nan
                    continue
                start = boundaries[component - 1]
                end = boundaries[component]
                squares[:] = 0
                if len(reference_rows) > 0:
                    for other in range(len(squares)):
                        is_overlap = abs(reference_rows[index, other] - stop) < window
                        squares[other] = np.inf if is_overlap else 0.0
                candidates = references[index, start:end]
                nearest = _find_nearest(descriptor[start:end], candidates, squares)
                isolation = isolations[index, component - 1, nearest]
                values[component] = max(np.sqrt(squares[nearest]), isolation)
                if len(deviations) > 0:
                    for dimension in range(start, end):
                        difference = descriptor[dimension] - references[index, dimension, nearest]
                        deviations[block, index, dimension] = difference * difference


@jit_inline
def _compress_score(z_score: float) -> float:
    """Return the term that `z_score` adds to a score, which is 0 for NaN."""
    return 0.0 if np.isnan(z_score) else _LINEAR_RANGE * np.arcsinh(z_score / _LINEAR_RANGE)


@jit_kernel
def combine_curves(
    residuals: np.ndarray,
    curves: np.ndarray,
    offset: int,
    calibration: np.ndarray,
    context_limit: float,
    terms: np.ndarray,
    scores: np.ndarray,
    components: np.ndarray,
) -> None:
    """Write each step's score and, unless `components` is empty, the terms that it is the sum of.

    Step ``t`` reads row ``(t + offset) // BLOCK_STEPS`` of `curves`. `calibration` is the location
    and the scale, ``(2, n_windows + 1, n_components)``; the last window is the single step.
    `terms` is a ``(2, n_components)`` workspace.

    A long window also raises the scores of the normal steps around an anomaly. So a score grows
    only logarithmically above `context_limit`, unless the *local* score is higher. That discounts
    the z-scores of each longer window.
    """
    row = -1
    local_terms = terms[0]
    all_terms = terms[1]
    for step in range(len(residuals)):
        if row != (step + offset) // BLOCK_STEPS:
            row = (step + offset) // BLOCK_STEPS
            terms[:] = np.nan
            for index, component in np.ndindex(curves.shape[1:]):
                deviation = curves[row, index, component] - calibration[0, index, component]
                z_score = deviation / calibration[1, index, component]
                all_terms[component] = np.fmax(all_terms[component], z_score)
                local_z_score = z_score * _LOCAL_DISCOUNT**index
                local_terms[component] = np.fmax(local_terms[component], local_z_score)
            for component in range(1, len(all_terms)):
                local_terms[component] = _compress_score(local_terms[component])
                all_terms[component] = _compress_score(all_terms[component])
        z_score = (residuals[step] - calibration[0, -1, 0]) / calibration[1, -1, 0]
        residual_term = _compress_score(np.fmax(all_terms[0], z_score))
        score = total = residual_term + all_terms[1:].sum()
        if total > context_limit:
            local_score = _compress_score(np.fmax(local_terms[0], z_score)) + local_terms[1:].sum()
            limited = context_limit + np.log1p(total - context_limit)
            score = min(total, max(local_score, limited))
        scores[step] = score
        if len(components) > 0:
            for component in range(len(all_terms)):
                term = all_terms[component] if component else residual_term
                components[step, component] = term if score == total else term * score / total
