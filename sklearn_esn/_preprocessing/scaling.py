"""Per-channel Box-Cox transform followed by standardization."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import boxcox, inv_boxcox

from .._persistence import serializable
from .statistics import compute_statistics

_THRESHOLD_QUANTILE = 0.05  # `linear_threshold` is half this quantile of the positive values
# Series are scaled separately if their standard deviations differ by more than this factor, or
# their means by more than this many standard deviations.
_MAX_SCALE_RATIO = 3.0


@serializable
class PowerScaler(NamedTuple):
    """Box-Cox and standardization parameters. The last axis of each field is the channel.

    Below `linear_threshold` the transform continues along its tangent, so that it is defined for
    all real values. Channels with ``power == 1`` are only standardized.
    """

    power: np.ndarray
    linear_threshold: np.ndarray
    mean: np.ndarray
    scale: np.ndarray

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Convert `values` from original to scaled units."""
        return (_apply_box_cox(values, self.power, self.linear_threshold) - self.mean) / self.scale

    @np.errstate(over="ignore", invalid="ignore")  # the caller detects divergence
    def inverse_transform(self, scaled: np.ndarray) -> np.ndarray:
        """Convert `scaled` values to original units."""
        values = scaled * self.scale + self.mean
        if not (is_nonlinear := self.power != 1).any():
            return values
        ratios = inv_boxcox(np.maximum(values, 0), self.power) + np.minimum(values, 0)
        return np.where(is_nonlinear, ratios * self.linear_threshold, values)

    def select_channels(self, channels: Any) -> "PowerScaler":
        """Return the scaler of a subset of the channels."""
        return PowerScaler(*(field[..., channels] for field in self))


def _apply_box_cox(values: np.ndarray, power: np.ndarray, threshold: np.ndarray) -> np.ndarray:
    if not (is_nonlinear := power != 1).any():
        return values
    ratios = values / threshold
    transformed = boxcox(np.maximum(ratios, 1), power) + np.minimum(ratios - 1, 0)
    return np.where(is_nonlinear, transformed, values)


def fit_power_scaler(
    series: Sequence[np.ndarray], power: np.ndarray, standardize: bool
) -> PowerScaler:
    """Fit one scaler to all `series`, given the Box-Cox `power` of each channel."""
    threshold = np.ones(len(power))
    for channel in np.flatnonzero(power != 1):
        positive = np.concatenate([values[values[:, channel] > 0, channel] for values in series])
        if len(positive):
            threshold[channel] = np.quantile(positive, _THRESHOLD_QUANTILE) / 2
    if not standardize:
        return PowerScaler(power, threshold, mean=np.zeros(len(power)), scale=np.ones(len(power)))
    statistics = compute_statistics(_apply_box_cox(values, power, threshold) for values in series)
    return PowerScaler(power, threshold, statistics.mean, statistics.scale)


def fit_series_scaler(
    shared_scaler: PowerScaler, values: np.ndarray, channels: Sequence[int]
) -> PowerScaler:
    """Return `shared_scaler` with `channels` refitted to the single series `values`."""
    if len(channels) == 0:
        return shared_scaler
    is_refitted = np.isin(range(values.shape[1]), channels)
    scaler = fit_power_scaler([values], shared_scaler.power, standardize=True)
    field_pairs = zip(scaler, shared_scaler, strict=True)
    return PowerScaler(*(np.where(is_refitted, local, shared) for local, shared in field_pairs))


def has_heterogeneous_scales(series: Sequence[np.ndarray], channels: Sequence[int]) -> bool:
    """Return True if `series` differ so much in mean or variance that each needs its own scaler."""
    if len(series) < 2:
        return False
    all_statistics = (compute_statistics([values[:, channels]]) for values in series)
    non_constant = [statistics for statistics in all_statistics if (statistics.std > 0).all()]
    if len(non_constant) < 2:
        return False
    means = np.array([statistics.mean for statistics in non_constant])
    stds = np.array([statistics.std for statistics in non_constant])
    low_std, high_std = np.quantile(stds, [0.05, 0.95], axis=0, method="nearest")
    has_distant_means = np.ptp(means, axis=0) > _MAX_SCALE_RATIO * np.median(stds, axis=0)
    return bool((has_distant_means | (high_std > _MAX_SCALE_RATIO * low_std)).any())
