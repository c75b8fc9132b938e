"""Measurements of a fitted reservoir, and advice on its hyperparameters.

Each function takes a fitted transformer, predictor or `Reservoir`, or a pipeline or search that
contains one, and does not modify it. `X` is any input of that estimator. Results are deterministic.
"""

from ._activity import Separation, UnitActivity, separation, unit_activity
from ._attribution import attribution
from ._dynamics import (
    echo_state_index,
    fading_curve,
    lyapunov_exponent,
    memory_capacity,
    memory_curve,
)
from ._report import Report, report

__all__ = [
    "Report",
    "Separation",
    "UnitActivity",
    "attribution",
    "echo_state_index",
    "fading_curve",
    "lyapunov_exponent",
    "memory_capacity",
    "memory_curve",
    "report",
    "separation",
    "unit_activity",
]
