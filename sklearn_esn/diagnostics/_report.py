"""A report that detects common reservoir problems and names the hyperparameter to change."""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from .._engine import DivergenceError
from .._reservoir.base import BaseReservoirTransformer
from .._reservoir.updates import ES2N, EuSN
from ._activity import measure_activity, measure_separation
from ._dynamics import measure_echo_state_index, measure_lyapunov_exponent
from ._probe import MAX_STEPS, ReservoirProbe

_MAX_INACTIVE_FRACTION = 0.25  # of the units that may be saturated, or dead
_MAX_MULTISCALE_SATURATION = 0.5  # these units are soft thresholds: a third saturate by design
_MIN_DISTANCE = 1e-4  # between the features of different inputs
_MAX_WASHOUT = 200  # the longest washout that a predictor selects automatically

# User-specified weights are not scaled, so the advice must name them instead of their scale.
_ADVICE_REPLACEMENTS = {
    "recurrent_weights": ("spectral_radius", "the spectral radius of recurrent_weights"),
    "input_weights": ("input_scaling", "the size of input_weights"),
    "bias": ("bias_scaling", "the size of bias"),
}

type Problems = Iterator[tuple[str, str]]  # (name, advice)


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `report`. It prints as a table followed by the advice.

    Attributes
    ----------
    measurements : dict of str to float
        The measurements by name. Empty if the reservoir diverges.
    problems : dict of str to str
        The advice for each detected problem: "divergence", "chaos", "no echo state", "slow",
        "no memory", "forgets the start", "saturation", "dead units" or "no separation".
    """

    measurements: dict[str, float]
    problems: dict[str, str]

    def __repr__(self) -> str:
        table = "\n".join(f"{name:<18}{value:>10.3g}" for name, value in self.measurements.items())
        advice = [textwrap.fill(f"{k.capitalize()}. {v}", 88) for k, v in self.problems.items()]
        return "\n\n".join([table, *(advice or ["No problem found."])]).lstrip()


def report(estimator: Any, X: Any) -> Report:
    """Detect problems of a reservoir on the input `X`, and say which hyperparameter to change.

    It uses no targets, so it detects problems that affect almost any task. It does not test if a
    reservoir without such problems is the best one for a given task.

    Parameters
    ----------
    estimator : estimator
        A fitted estimator.
    X : array-like or list
        Its input, such as the training data.

    Returns
    -------
    report : Report
        The `measurements` and `problems`. It prints as a table and one paragraph per problem.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_esn import StreamTransformer, diagnostics
    >>> X = np.random.default_rng(0).normal(size=(1000, 1))
    >>> reservoir = StreamTransformer(100, input_scaling=50, random_state=0).fit(X)
    >>> list(diagnostics.report(reservoir, X).problems)
    ['saturation']
    """
    probe = ReservoirProbe(estimator, X)
    try:
        activity = measure_activity(probe)
        separation = measure_separation(probe)
    except DivergenceError:
        advice = "The state grows without bound. Lower spectral_radius, or use activation='tanh'."
        return Report({}, _adapt_to_user_weights({"divergence": advice}, probe))
    exponent = measure_lyapunov_exponent(probe)
    echo_steps = measure_echo_state_index(probe)
    measurements = {"lyapunov_exponent": exponent, "echo_state_index": echo_steps}
    measurements |= activity._asdict() | separation._asdict()
    problems: dict[str, str] = {}
    if isinstance(probe.transformer, BaseReservoirTransformer):  # others have a fixed memory
        problems.update(_find_stability_problems(probe, exponent, echo_steps))
        problems.update(_find_memory_problems(probe, echo_steps))
    problems.update(_find_activity_problems(probe, measurements))
    if "saturation" in problems:  # it also causes the lack of memory
        problems.pop("no memory", None)
    return Report(measurements, _adapt_to_user_weights(problems, probe))


def _adapt_to_user_weights(problems: dict[str, str], probe: ReservoirProbe) -> dict[str, str]:
    for parameter, (old, new) in _ADVICE_REPLACEMENTS.items():
        if getattr(probe.transformer, parameter, None) is not None:
            problems = {name: advice.replace(old, new) for name, advice in problems.items()}
    return problems


def _find_stability_problems(probe: ReservoirProbe, exponent: float, echo_steps: float) -> Problems:
    update = probe.transformer.update
    is_stream = probe.pooling_config is None
    # The state is reset for each sequence, so a perturbation grows only for that many steps.
    if exponent * (MAX_STEPS if is_stream else np.median(probe.projections.lengths)) > 1:
        cause = f"A small perturbation doubles every {math.log(2) / exponent:.3g} steps"
        hint = "Lower spectral_radius. Raising input_scaling or bias_scaling also helps"
        if isinstance(update, EuSN):
            hint = "Raise diffusion, or lower step_size"
        yield "chaos", f"{cause}, so similar inputs get unrelated features. {hint}."
    elif is_stream and echo_steps > _MAX_WASHOUT:
        is_leaky = probe.transformer.leak_rate_.min() < 0.1
        hint = "Raise leak_rate" if is_leaky else "Lower spectral_radius"
        if isinstance(update, EuSN | ES2N):
            hint = "Raise diffusion" if isinstance(update, EuSN) else "Raise proximity"
        elif update is not None:
            hint += ", or let update carry over less of the state"
        if math.isinf(echo_steps):
            cause = f"After {MAX_STEPS:,} steps the state still depends on the initial state"
            yield "no echo state", f"{cause}, so one input can give several outputs. {hint}."
        else:
            cause = f"The state depends on the initial state for {echo_steps:,.0f} steps"
            yield "slow", f"{cause}. {hint} or, if the task needs it, set washout that long."


def _find_memory_problems(probe: ReservoirProbe, echo_steps: float) -> Problems:
    config = probe.pooling_config
    length = np.median(probe.projections.lengths)
    if config is None and echo_steps <= 2:
        cause = "The state depends almost only on the current input"
        yield "no memory", f"{cause}. Raise spectral_radius towards 0.9, or lower leak_rate."
    if config and config.poolings == ("last",) and echo_steps * config.n_segments < length / 2:
        cause = f"The last state depends on only {echo_steps:,.0f} of about {length:,.0f} steps"
        yield "forgets the start", f"{cause}. Use pooling='mean' or 'auto', or lower leak_rate."


def _find_activity_problems(probe: ReservoirProbe, measurements: dict[str, float]) -> Problems:
    transformer = probe.transformer
    is_reservoir = isinstance(transformer, BaseReservoirTransformer)
    input_rms = _compute_rms(probe.projections.values)
    alternative = "" if transformer.standardize_input else ", or set standardize_input=True"
    is_multiscale = probe.pooling_config is not None and probe.pooling_config.is_centered
    max_saturation = _MAX_MULTISCALE_SATURATION if is_multiscale else _MAX_INACTIVE_FRACTION
    if input_rms == 0:
        yield "dead units", "The input is zero. Check that X varies and input_scaling is not 0."
    elif is_reservoir and (saturated := measurements["saturated"]) > max_saturation:
        cause = f"{saturated:.0%} of the units mostly sit at an end of their range"
        parameter = _find_dominant_parameter(transformer, input_rms, is_multiscale)
        hint = f"Lower {parameter}{alternative if parameter == 'input_scaling' else ''}"
        yield "saturation", f"{cause}, where they show little of the input. {hint}."
    elif measurements["max_rank"] > 0 and measurements["distance"] < _MIN_DISTANCE:
        cause = f"Different inputs give features that differ by only {measurements['distance']:.1g}"
        hint = f"Raise input_scaling{alternative}"
        if input_rms > 100 * _MIN_DISTANCE:
            hint = "Check that the inputs differ, and that leak_rate and pooling preserve that"
        yield "no separation", f"{cause}. {hint}."
    elif measurements["dead"] > _MAX_INACTIVE_FRACTION:
        hint = "Raise input_density or density, so that it reaches them"
        if not is_reservoir:
            hint = "Drop the constant channels"
        elif transformer.activation_ == "relu":
            hint = "Lower bias_scaling, raise input_scaling, or use activation='tanh'"
        yield "dead units", f"{measurements['dead']:.0%} of the units ignore the input. {hint}."


def _find_dominant_parameter(transformer: Any, input_rms: float, is_multiscale: bool) -> str:
    """Return the hyperparameter that scales the largest term of the preactivation."""
    bias = _compute_rms(transformer.bias_)
    if is_multiscale:  # the multiscale bias grows with input_scaling
        bias = min(bias, input_rms * transformer.bias_scaling / 2)
    recurrent = linalg.norm(transformer.recurrent_weights_.data) / math.sqrt(len(transformer.bias_))
    terms = {"input_scaling": input_rms, "bias_scaling": bias, "spectral_radius": recurrent}
    return max(terms, key=terms.__getitem__)


def _compute_rms(values: np.ndarray) -> float:
    return linalg.norm(values.ravel()) / math.sqrt(values.size)  # SciPy's norm does not overflow
