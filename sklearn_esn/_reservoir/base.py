"""Base classes of the transformers: input standardization, weight fitting and network caching."""

import copy
import warnings
from abc import abstractmethod
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from .._base import BaseESNEstimator
from .._engine import ACTIVATIONS, Network, PoolingConfig, spectral_radius
from .._preprocessing.statistics import ChannelStatistics
from .._utils.sklearn_compat import Interval, StrOptions
from .._utils.validation import check_finite_array
from . import topologies, weights
from .config import Recurrence, ReservoirConfig
from .plasticity import IntrinsicPlasticity
from .updates import Update
from .weights import Seeds

# The values that "auto" resolves to, unless a predictor tunes them.
DEFAULT_HYPERPARAMETERS = dict(
    spectral_radius=0.9, leak_rate=1.0, input_scaling=1.0, bias_scaling=1.0
)
# The parameter for user-specified weights that overrides each hyperparameter.
OVERRIDING_WEIGHTS = {
    "input_scaling": "input_weights",
    "bias_scaling": "bias",
    "spectral_radius": "recurrent_weights",
}
MAX_CACHED_STEP_COST = 2**19  # multiply-adds; bounds the memory that the cache's copies take

# The fitted attribute for each field of `Recurrence`, such as `leak_rate_` for `leak_rate`.
_RECURRENCE_ATTRIBUTES = [*(f"{key}_" for key in Recurrence._fields[:-1]), "_contractive_checksum"]
_STANDARDIZATION_ATTRIBUTES = ("input_mean_", "input_scale_", "input_bounds_")
_OPTIONAL_MATRIX = ["array-like", "sparse matrix", None]
_NON_NEGATIVE = Interval(Real, 0, None, closed="left")

# Each transformer's network, with snapshots of the attributes that it was built from. Packing the
# weights takes longer than running a few short sequences. The cache is outside the estimator, which
# `transform` must not modify, and it compares contents, because users may edit weights in place.
_network_cache: WeakKeyDictionary[Any, tuple[list[Any], Network]] = WeakKeyDictionary()


def _take_snapshot(value: Any) -> Any:
    """Return a copy of an array, sparse matrix or scalar that can be compared with ``==``."""
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    if hasattr(value, "indptr"):
        return value.shape, list(map(_take_snapshot, (value.data, value.indices, value.indptr)))
    return copy.copy(value)


class BaseNetworkTransformer(TransformerMixin, BaseESNEstimator):
    """Base class of the transformers that standardize their input and run it through a network."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "standardize_input": ["boolean"],
        "missing": [StrOptions({"error", "carry"})],
        "n_jobs": [
            Interval(Integral, None, -1, closed="right"),
            Interval(Integral, 1, None, closed="left"),
            None,
        ],
        "verbose": ["verbose"],
    }

    # The fitted attributes that `_build_network` reads.
    _network_attributes: ClassVar[tuple[str, ...]] = _STANDARDIZATION_ATTRIBUTES

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.allow_nan = self.missing == "carry"
        return tags

    def _fit_standardization(self, statistics: ChannelStatistics) -> None:
        if not statistics.n_observed.all():
            channel = statistics.n_observed.argmin()
            raise ValueError(f"Channel {channel} of X holds only NaN. Remove that channel.")
        n_channels = len(statistics.mean)
        self.channel_mean_ = statistics.mean
        self.input_mean_ = statistics.mean if self.standardize_input else np.zeros(n_channels)
        self.input_scale_ = statistics.scale if self.standardize_input else np.ones(n_channels)
        self.input_bounds_: np.ndarray | None = None

    @property
    def network_(self) -> Network:
        """The network that the engine runs, rebuilt whenever the fitted weights are edited."""
        values = [getattr(self, name) for name in self._network_attributes]
        snapshots, network = _network_cache.get(self, (None, None))
        if network is None or snapshots != list(map(_take_snapshot, values)):
            network = self._build_network()
            _network_cache.pop(self, None)
            if network.step_cost <= MAX_CACHED_STEP_COST:
                _network_cache[self] = list(map(_take_snapshot, values)), network
        return network

    @abstractmethod
    def _build_network(self) -> Network:
        """Build and validate the network from the fitted attributes, which may be edited."""

    def _copy_standardization(self) -> dict[str, Any]:
        """Return copies of the input statistics, as keyword arguments of `Network`."""
        return {name[:-1]: copy.copy(getattr(self, name)) for name in _STANDARDIZATION_ATTRIBUTES}

    def _restore_state(self, state: dict[str, Any]) -> None:
        super()._restore_state(state)
        if "input_mean_" in state:
            check_finite_array((self.network_.n_channels,), self.channel_mean_)


class BaseReservoirTransformer(BaseNetworkTransformer):
    """Base class that fits a reservoir's weights. Subclasses define its input and its output."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseNetworkTransformer._parameter_constraints,
        "reservoir_size": [Interval(Integral, 1, None, closed="left")],
        "spectral_radius": [_NON_NEGATIVE, None],
        "density": [Interval(Real, 0, 1, closed="both"), StrOptions({"auto"})],
        "leak_rate": [Interval(Real, 0, 1, closed="right"), "array-like"],
        "input_scaling": [Interval(Real, None, None, closed="neither"), "array-like"],
        "bias_scaling": [_NON_NEGATIVE],
        "activation": [StrOptions(set(ACTIVATIONS))],
        "topology": [StrOptions(set(topologies.TOPOLOGIES)), callable],
        "distribution": [StrOptions(set(weights.DISTRIBUTIONS)), tuple, list],
        "input_density": [Interval(Real, 0, 1, closed="right")],
        "n_layers": [Interval(Integral, 1, None, closed="left")],
        "update": [Update, None],
        "plasticity": [IntrinsicPlasticity, None],
        "recurrent_weights": _OPTIONAL_MATRIX,
        "input_weights": _OPTIONAL_MATRIX,
        "bias": [Real, *_OPTIONAL_MATRIX],
        "random_state": ["random_state", np.random.Generator],
    }

    _network_attributes = (
        *_STANDARDIZATION_ATTRIBUTES,
        *_RECURRENCE_ATTRIBUTES,
        "input_weights_",
        "bias_",
    )

    recurrent_weights_: sparse.csr_array
    forward_weights_: sparse.csr_array | None
    input_weights_: np.ndarray | sparse.csr_array
    leak_rate_: np.ndarray

    def _resolve_param(self, name: str) -> Any:
        """Return the parameter `name`, with "auto" replaced by its default value."""
        value = getattr(self, name)
        return DEFAULT_HYPERPARAMETERS[name] if isinstance(value, str) else value

    def _get_layer_size(self) -> int:
        """Return the units per layer. User-specified weights override `reservoir_size`."""
        for matrix in self.recurrent_weights, self.input_weights:
            if matrix is not None and np.ndim(matrix) == 2:
                return np.shape(matrix)[0]
        return int(self.reservoir_size)

    def _get_min_feature_count(self) -> int:
        """Return a lower bound on the number of output features, for memory checks before `fit`."""
        return self._get_layer_size() * int(self.n_layers)

    def _make_reservoir_config(self) -> ReservoirConfig:
        return ReservoirConfig(
            n_units=self._get_layer_size(),
            spectral_radius=self._resolve_param("spectral_radius"),
            leak_rate=self._resolve_param("leak_rate"),
            topology=self.topology,
            density=self.density,
            activation=self.activation,
            distribution=self.distribution,
            n_layers=int(self.n_layers),
            update=self.update,
            recurrent_weights=self.recurrent_weights,
        )

    def _fit_recurrence(self, seeds: Seeds) -> None:
        """Draw the weights between units and the leak rates, and set their fitted attributes."""
        self._warn_overridden_params()
        config = self._make_reservoir_config()
        if self.plasticity is not None:
            self.plasticity._check_activation(config.activation)
        if self.update is not None:
            topology = config.topology if self.recurrent_weights is None else None
            self.update.validate(config.activation, topology, self.plasticity)
        self._set_recurrence(config.draw_recurrence(seeds))

    def _warn_overridden_params(self) -> None:
        """Warn about each explicit scaling that user-specified weights make ineffective."""
        for name, weights_name in OVERRIDING_WEIGHTS.items():
            value = getattr(self, name)
            is_neutral = value is None or isinstance(value, str)
            is_neutral |= name != "spectral_radius" and np.array_equal(value, 1)
            if not is_neutral and getattr(self, weights_name) is not None:
                warnings.warn(
                    f"{name}={value!r} has no effect, because {weights_name} is used unchanged. "
                    f"Scale {weights_name} itself, and omit {name}.",
                    stacklevel=4,
                )

    def _get_recurrence(self) -> Recurrence:
        return Recurrence._make(getattr(self, name) for name in _RECURRENCE_ATTRIBUTES)

    def _set_recurrence(self, recurrence: Recurrence) -> None:
        self.__dict__.update(zip(_RECURRENCE_ATTRIBUTES, recurrence, strict=True))

    def _get_channel_scaling(self) -> np.ndarray:
        scaling = self._resolve_param("input_scaling")
        n_channels = len(self.input_mean_)
        return weights.broadcast_parameter(scaling, n_channels, "input_scaling", "channel")

    def _fit_window_weights(self, window: int | None, seeds: Seeds) -> None:
        """Set `input_weights_` and `bias_`. A `window` of None is inferred from `input_weights`."""
        n_units = self._get_layer_size()
        if self.input_weights is None:
            self.input_weights_ = weights.draw_input_weights(
                n_units,
                window=window or 1,
                channel_scaling=self._get_channel_scaling(),
                density=self.input_density,
                distribution=weights.parse_distribution(self.distribution)[1],
                rng=seeds.make_rng("input"),
            )
        else:
            self.input_weights_ = weights.check_input_weights(
                self.input_weights, n_units, len(self.input_mean_), window
            )
        self._fit_bias(seeds.make_rng("bias").uniform(-1, 1, len(self.leak_rate_)))

    def _fit_bias(self, unscaled_bias: np.ndarray) -> None:
        if self.bias is None:
            self.bias_ = unscaled_bias * self._resolve_param("bias_scaling")
        else:
            self.bias_ = weights.broadcast_parameter(self.bias, len(unscaled_bias), "bias", "unit")

    def _fit_plasticity(
        self, series: Iterable[np.ndarray], pooling_config: PoolingConfig | None
    ) -> None:
        """Adapt the fitted weights to NaN-free `series`, which are consumed only if needed."""
        if self.plasticity is None:
            return
        config = self._make_reservoir_config()
        gains, shifts = self.plasticity._compute_gains_and_shifts(
            self.network_, series, pooling_config
        )
        self.recurrent_weights_ = weights.scale_rows(self.recurrent_weights_, gains)
        self.input_weights_ = weights.scale_rows(self.input_weights_, gains[: config.n_units])
        if self.forward_weights_ is not None:
            self.forward_weights_ = weights.scale_rows(self.forward_weights_, gains)
        self.bias_ = gains * self.bias_ + shifts
        is_random = config.topology in topologies.RANDOM_TOPOLOGIES
        radius = spectral_radius(self.recurrent_weights_) if is_random else None
        self._set_recurrence(config.mark_contractive(self._get_recurrence(), radius))

    def _build_network(self) -> Network:
        scaling = self._copy_standardization()
        return self._get_recurrence().build_network(self.input_weights_, self.bias_, **scaling)
