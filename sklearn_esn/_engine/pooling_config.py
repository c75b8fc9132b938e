"""The parameters that turn the states of a sequence into a fixed-length feature vector."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._persistence import serializable
from .._utils.validation import check_integers, make_invalid_state_error

POOLINGS = ("mean", "max", "ppv", "roughness", "power", "last")


@serializable
@dataclass(frozen=True, kw_only=True)
class PoolingConfig:
    """How a sequence is split into input windows, and how the states are pooled."""

    is_centered: bool  # a window is centered on the time of its step, instead of starting there
    stride: int
    washout: int  # in time steps
    n_segments: int
    poolings: tuple[str, ...]
    is_bidirectional: bool

    def __post_init__(self) -> None:
        check_integers(1, self.stride, self.n_segments)
        check_integers(0, self.washout)
        if not set(self.poolings).issubset(POOLINGS):
            raise make_invalid_state_error()

    @property
    def n_washout_steps(self) -> int:
        """The washout in reservoir steps, rounded up."""
        return -(-self.washout // self.stride)

    @property
    def n_features_per_unit(self) -> int:
        return len(self.poolings) * self.n_segments * (2 if self.is_bidirectional else 1)

    def count_steps(self, lengths: np.ndarray, window: int) -> np.ndarray:
        """Return the number of reservoir steps in each sequence."""
        overlap = 0 if self.is_centered else max(window - self.stride, 0)
        return np.maximum(-((overlap - lengths) // self.stride), 1)


class FeatureActivation(NamedTuple):
    """The map ``weight * tanh(gain * features + bias)``; ``weight * features`` without `gain`."""

    weight: float = 1.0
    gain: np.ndarray | None = None  # (n_features,)
    bias: np.ndarray | None = None  # (n_features,)
