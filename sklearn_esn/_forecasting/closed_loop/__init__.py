"""The closed-loop model: a reservoir whose forecasts are fed back as its next inputs."""

from .dynamics import has_dynamics, may_be_driven
from .fitting import fit_closed_loop_model
from .model import ClosedLoopModel
from .stepper import ClosedLoopStepper

__all__ = [
    "ClosedLoopModel",
    "ClosedLoopStepper",
    "fit_closed_loop_model",
    "has_dynamics",
    "may_be_driven",
]
