"""Features of a beat: its RR intervals, and its morphology relative to the dominant beat template.

Nearly all are relative to the beat's own recording, since the raw morphology depends more on the
patient and the lead than on the class. The features and constants were chosen by inter-patient
validation on MIT-BIH's DS1. Saved models depend on them, and on the column names: increment
`FEATURE_VERSION` with any change. RR intervals are logarithms of seconds throughout.
"""

__lazy_modules__ = ["pandas"]

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy import ndimage
from sklearn.utils import gen_batches

from .._utils.jit import jit_kernel
from . import _signal
from ._gain import estimate_gains
from ._signal import RESAMPLED_FS, FilteredLead, center_rows, compute_medians, normalize_rows

FEATURE_VERSION = 1

type Columns = dict[str, np.ndarray]

_WINDOW_OFFSETS = np.arange(-80, 112, 2)  # positions relative to a beat's fiducial point
_WINDOW_TIMES = _WINDOW_OFFSETS / RESAMPLED_FS
_MAX_TEMPLATE_BEATS = 3000  # that share one template; morphology changes with posture over a day
_RR_LIMITS = (0.2, 3.0)  # seconds
_MAX_NEIGHBORS = 12


def _get_window_slice(start_time: float, stop_time: float) -> slice:
    return slice(*np.searchsorted(_WINDOW_TIMES, [start_time, stop_time]))


_P = _get_window_slice(-0.26, -0.07)
_QRS = _get_window_slice(-0.1, 0.14)
_T = _get_window_slice(0.09, 0.36)
_NARROW_QRS = _get_window_slice(-0.07, 0.09)
_QRS_AND_T = _get_window_slice(-0.1, 0.25)


def extract_beat_features(lead: FilteredLead, peaks: np.ndarray) -> "pd.DataFrame":
    """Return one row of features for each of the increasing positions `peaks`."""
    return pd.concat(map_beat_batches(lead, peaks, lambda X, _: X), ignore_index=True)


def map_beat_batches[Result](
    lead: FilteredLead, peaks: np.ndarray, function: Callable[["pd.DataFrame", slice], Result]
) -> list[Result]:
    """Call `function` with the features and the rows of each batch of beats with one template."""
    row_indices = np.array_split(np.arange(len(peaks)), -(-len(peaks) // _MAX_TEMPLATE_BEATS))
    batches = [slice(rows[0], rows[-1] + 1) for rows in row_indices]
    align = partial(_signal.find_fiducial_points, lead.values)
    positions = np.concatenate(_signal.map_threaded(align, [peaks[rows] for rows in batches]))
    rr = _compute_log_rr_intervals(lead, positions)

    def process_batch(rows: slice) -> Result:
        beats = _signal.extract_windows(lead.values, positions[rows], _WINDOW_OFFSETS)
        residuals, columns = _extract_batch_features(beats, pre_rr=rr[rows], post_rr=rr[1:][rows])
        table = pd.DataFrame(np.array([*columns.values()], np.float32).T, columns=[*columns])
        table.insert(0, "difference", list(residuals.astype(np.float32)))
        return function(table, rows)

    return _signal.map_threaded(process_batch, batches)


def _compute_log_rr_intervals(lead: FilteredLead, positions: np.ndarray) -> np.ndarray:
    """Return the interval before each beat and after the last. Local medians fill unknown ones."""
    rr = np.log((np.diff(positions) / RESAMPLED_FS).clip(*_RR_LIMITS))
    is_unknown = lead.is_interrupted(positions)
    if not is_unknown.all():
        rr[is_unknown] = _filter_percentile(rr, 15, mask=~is_unknown)[is_unknown]
    return np.pad(rr, 1, "median", stat_length=15)


def _extract_batch_features(
    beats: np.ndarray, pre_rr: np.ndarray, post_rr: np.ndarray
) -> tuple[np.ndarray, Columns]:
    """Return the compressed residuals from the local templates, and the scalar features."""
    beats = beats - compute_medians(beats)[:, np.newaxis]
    beats /= estimate_gains(beats)[:, np.newaxis]
    prematurity = np.maximum(_filter_log_mean(pre_rr, 61) - pre_rr - 0.08, post_rr - pre_rr - 0.15)
    is_on_time = prematurity <= max(0, np.quantile(prematurity, 0.1))
    template = compute_medians(beats[is_on_time].T)
    # Dividing by the template's signed amplitude removes the unit and the polarity.
    polarity = template[_NARROW_QRS].max() + template[_NARROW_QRS].min()
    amplitude = np.copysign(np.ptp(template[_QRS]) or 1, polarity)
    beats = beats / amplitude
    template = template / amplitude

    correlation = normalize_rows(beats[:, _QRS]) @ normalize_rows(template[_QRS])
    matches_template = correlation >= min(0.9, np.median(correlation[is_on_time]))
    is_dominant = matches_template & is_on_time
    local_templates = _compute_local_templates(beats, is_dominant)

    columns = _compute_rr_features(pre_rr, post_rr, matches_template)
    columns |= _compute_morphology_features(beats, template, local_templates, is_dominant)
    columns |= _compute_width_features(beats, local_templates)
    columns |= _compute_neighbor_features(beats, columns, is_dominant)
    return np.arcsinh(4 * (beats - local_templates)[:, ::2]), columns


def _compute_local_templates(beats: np.ndarray, is_dominant: np.ndarray) -> np.ndarray:
    """Return, for each beat, the median of about 31 dominant beats around it."""
    rows = np.flatnonzero(is_dominant)
    centers = np.arange(0, len(rows), 8)
    padded = np.pad(beats[rows].astype(np.float32), ((15, 16), (0, 0)), constant_values=np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, 32, axis=0)[centers].copy()
    windows[..., -1] = np.inf  # NumPy sorts rows of 32 faster than rows of 31
    windows.sort()
    counts = np.minimum(centers + 16, len(rows)) - np.maximum(centers - 15, 0)
    indices = np.arange(len(centers))
    medians = (windows[indices, :, (counts - 1) // 2] + windows[indices, :, counts // 2]) / 2
    nearest = np.interp(np.arange(len(beats)), rows[centers], np.arange(len(centers)))
    return medians.astype(np.float64)[np.rint(nearest).astype(int)]


def _compute_rr_features(
    pre_rr: np.ndarray, post_rr: np.ndarray, matches_template: np.ndarray
) -> Columns:
    """Compare the RR intervals before and after each beat with those of the surrounding beats."""
    means = {size: _filter_log_mean(pre_rr, size) for size in (11, 61, 601)}
    columns = {"before": pre_rr, "mean_interval": means[601], "rate_change": means[11] - means[601]}
    for size, mean in means.items():
        columns |= {f"before_to_{size}": pre_rr - mean, f"after_to_{size}": post_rr - mean}
    is_conducted = matches_template & _shift_beats(matches_template, -1)  # at both ends of pre_rr
    is_conducted |= not is_conducted.any()
    columns |= {
        "previous_to_61": _shift_beats(pre_rr, -1) - means[61],
        "next_to_61": _shift_beats(post_rr, 1) - means[61],
        "before_to_after": pre_rr - post_rr,
        "before_to_previous": pre_rr - _shift_beats(pre_rr, -1),
        "before_to_long": pre_rr - _filter_percentile(pre_rr, 21, percentile=80),
        "before_to_plain": pre_rr - _filter_percentile(pre_rr, 15, mask=is_conducted),
    }
    # In atrial fibrillation all RR intervals vary, so a short one does not imply an ectopic beat.
    changes = np.zeros(len(pre_rr))
    changes[is_conducted] = abs(np.diff(pre_rr[is_conducted], prepend=pre_rr[is_conducted][0]))
    irregularity = _filter_percentile(changes, 31, mask=is_conducted) + 0.01
    columns["irregularity"] = np.log(irregularity)
    columns["least_irregularity"] = np.log(_filter_percentile(changes, 61, 30, is_conducted) + 0.01)
    for name in "before_to_plain", "before_to_previous", "before_to_after":
        columns[f"{name}_score"] = np.arcsinh(columns[name] / (3 * irregularity))
    return columns


def _compute_morphology_features(
    beats: np.ndarray, template: np.ndarray, local_templates: np.ndarray, is_dominant: np.ndarray
) -> Columns:
    """Compare each wave with the batch's template, and with the local template."""
    columns = {}
    for name, window in ("p", _P), ("qrs", _QRS), ("t", _T):
        waves = beats[:, window]
        local_waves = local_templates[:, window]
        for suffix, reference in ("", template[window]), ("_nearby", local_waves):
            distance = _compute_log_std(waves - reference)
            median_distance = _filter_percentile(distance, 61, mask=is_dominant)
            columns[f"{name}_likeness{suffix}"] = _compute_similarity(waves, reference)
            columns[f"{name}_excess{suffix}"] = distance - median_distance
        if name != "p":
            columns[f"{name}_distance"] = distance  # from the local template
        columns[f"{name}_height"] = _compute_log_std(waves) - _compute_log_std(local_waves)

    p_similarity = columns["p_likeness"]
    columns["p_change"] = p_similarity - _filter_percentile(p_similarity, 61, mask=is_dominant)
    columns["p_steadiness"] = _filter_percentile(columns["p_likeness_nearby"], 21, mask=is_dominant)
    qrs = beats[:, _QRS]
    for name, step in ("previous", -1), ("next", 1):
        columns[f"{name}_likeness"] = _shift_beats(columns["qrs_likeness"], step)
        columns[f"likeness_to_{name}"] = _compute_similarity(qrs, _shift_beats(qrs, step))
    return columns


def _compute_width_features(beats: np.ndarray, local_templates: np.ndarray) -> Columns:
    """Measure the width and the slope of the QRS complex, without delineating it."""

    def measure_qrs(rows: np.ndarray) -> np.ndarray:
        slopes = (rows[:, 2:] - rows[:, :-2])[:, _QRS.start - 1 : _QRS.stop - 1] / 2
        energy = slopes**2 / ((slopes**2).sum(axis=1, keepdims=True) + 1e-12)
        variance = energy @ _WINDOW_TIMES[_QRS] ** 2 - (energy @ _WINDOW_TIMES[_QRS]) ** 2
        time_scale = (_compute_std(rows[:, _QRS]) + 1e-4) / (_compute_std(slopes) + 1e-4)
        return np.log([np.sqrt(variance + 1e-6), time_scale, abs(slopes).max(axis=1) + 1e-3])

    absolute = measure_qrs(beats)
    relative = absolute - measure_qrs(local_templates)
    names = "width", "bluntness", "width_to_usual", "bluntness_to_usual", "slope_to_usual"
    return dict(zip(names, [*absolute[:2], *relative], strict=True))


def _compute_neighbor_features(
    beats: np.ndarray, columns: Columns, is_dominant: np.ndarray
) -> Columns:
    """Average features over each beat's nearest neighbors in morphology: ectopic foci recur."""
    embeddings = {
        "qrs": center_rows(beats[:, _QRS_AND_T]),
        "p": np.hstack([3 * center_rows(beats[:, _P]), 0.5 * center_rows(beats[:, _NARROW_QRS])]),
    }
    features = {}
    n_neighbors = int(np.clip(len(beats) // 20, 2, _MAX_NEIGHBORS))
    for wave, points in embeddings.items():
        neighbors = _find_nearest_neighbors(points, n_neighbors)
        for name in "before_to_61", "before_to_after":
            features[f"{wave}_peers_{name}"] = columns[name][neighbors].mean(axis=1)
        if wave == "qrs":
            differences = (points[neighbors] - points[:, np.newaxis]).reshape(len(points), -1)
            mean_square = np.vecdot(differences, differences) / n_neighbors
            relative_distance = mean_square / ((points**2).sum(axis=1) + 1e-12)
            features["qrs_peers_distance"] = np.log(relative_distance + 1e-3)
            p_similarity = columns["p_likeness"] - np.median(columns["p_likeness"][is_dominant])
            features["qrs_peers_p_likeness"] = p_similarity[neighbors].mean(axis=1)
    return features


def _find_nearest_neighbors(points: np.ndarray, n_neighbors: int) -> np.ndarray:
    """Return the indices of each point's nearest points, including itself.

    scikit-learn's search took a third of the time of all features.
    """
    points = (points - points.mean(axis=0)).astype(np.float32)
    half_norms = np.vecdot(points, points) / 2
    neighbors = np.zeros((len(points), n_neighbors), np.int64)
    nearest = np.empty(n_neighbors, np.float32)
    for rows in gen_batches(len(points), 256):
        _select_nearest(points[rows] @ points.T, half_norms, nearest, neighbors[rows])
    return neighbors


@jit_kernel
def _select_nearest(
    products: np.ndarray, half_norms: np.ndarray, nearest: np.ndarray, neighbors: np.ndarray
) -> None:
    """Write the columns with the smallest ``half_norms - products`` to each row of `neighbors`."""
    for i in range(len(products)):
        nearest[:] = np.inf
        limit = nearest[-1]
        for j in range(len(half_norms)):
            distance = half_norms[j] - products[i, j]
            if distance < limit:
                rank = len(nearest) - 1
                while rank > 0 and nearest[rank - 1] > distance:
                    nearest[rank] = nearest[rank - 1]
                    neighbors[i, rank] = neighbors[i, rank - 1]
                    rank -= 1
                nearest[rank] = distance
                neighbors[i, rank] = j
                limit = nearest[-1]


def _compute_similarity(rows: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return ``-log(1.02 - correlation)`` for each row, which resolves correlations near 1."""
    return -np.log(1.02 - np.vecdot(normalize_rows(rows), normalize_rows(reference)))


def _compute_log_std(rows: np.ndarray) -> np.ndarray:
    return np.log(_compute_std(rows) + 0.003)


def _compute_std(rows: np.ndarray) -> np.ndarray:
    rows = center_rows(rows)
    return np.sqrt(np.vecdot(rows, rows) / rows.shape[1])


def _filter_log_mean(log_values: np.ndarray, size: int) -> np.ndarray:
    """Return the logarithm of the centered moving average of ``exp(log_values)``."""
    return np.log(ndimage.uniform_filter1d(np.exp(log_values), size))


def _filter_percentile(
    values: np.ndarray, size: int, percentile: float = 50, mask: np.ndarray | None = None
) -> np.ndarray:
    """Return the centered moving percentile of ``values[mask]``, interpolated to every beat."""
    all_rows = np.arange(len(values))
    rows = all_rows if mask is None else np.flatnonzero(mask)
    filtered = ndimage.percentile_filter(values[rows], percentile, min(size, len(rows)))
    return np.interp(all_rows, rows, filtered)


def _shift_beats(values: np.ndarray, step: int) -> np.ndarray:
    """Return ``values[i + step]`` for each beat `i`, repeating the first or last beat."""
    return values.take(np.arange(len(values)) + step, axis=0, mode="clip")
