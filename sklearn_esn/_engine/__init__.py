"""The description of a network, and the functions through which other packages run it.

Packing, tiles and kernels are private to the CPU backend in `cpu`.
"""

from .cpu.gram import (
    MAX_NARROW_COLUMNS,
    GramAccumulator,
    ScatterStatistics,
    check_finite_samples,
    make_gram_accumulator,
    update_qr_factor,
)
from .cpu.kernels.layout import N_COLUMN_SHARING_UNITS
from .cpu.pooling import apply_feature_activation, pool_sequences
from .cpu.radius import spectral_radius
from .cpu.stepping import OnlineLearner, Stepper
from .cpu.streaming import run_closed_loop
from .cpu.time_parallel import run_series
from .network import (
    ACTIVATIONS,
    BOUNDED_ACTIVATIONS,
    DIVERGENCE_RATIO,
    MAX_SLOPES,
    DivergenceError,
    Network,
    Readout,
    concatenate_networks,
    get_output_width,
    make_delay_line,
    make_divergence_error,
)
from .pooling_config import POOLINGS, FeatureActivation, PoolingConfig
from .rls_state import RLSState

__all__ = [
    "ACTIVATIONS", "BOUNDED_ACTIVATIONS", "DIVERGENCE_RATIO", "MAX_NARROW_COLUMNS", "MAX_SLOPES",
    "N_COLUMN_SHARING_UNITS", "POOLINGS", "DivergenceError", "FeatureActivation", "GramAccumulator",
    "Network", "OnlineLearner", "PoolingConfig", "RLSState", "Readout", "ScatterStatistics",
    "Stepper", "apply_feature_activation", "check_finite_samples", "concatenate_networks",
    "get_output_width", "make_delay_line", "make_divergence_error", "make_gram_accumulator",
    "pool_sequences", "run_closed_loop", "run_series", "spectral_radius", "update_qr_factor",
]  # fmt: skip
