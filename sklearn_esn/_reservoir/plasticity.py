"""Intrinsic plasticity: unsupervised adaptation of each unit's gain and bias to the input."""

import itertools
from collections.abc import Iterable, Iterator
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from .._base import BaseESNEstimator
from .._engine import Network, PoolingConfig
from .._utils.sklearn_compat import Interval, StrOptions
from .dynamics import ACTIVATION_FUNCTIONS, apply_matrix, iter_input_projection, iter_layers

_AUTO_MEANS = {"tanh": 0.0, "logistic": 0.2}


class IntrinsicPlasticity(BaseESNEstimator):
    """Unsupervised adaptation, during `fit`, that keeps every unit out of saturation.

    A unit with preactivation `x` outputs ``y = g(p x + q)``. Starting from ``p = 1`` and ``q = 0``,
    each step of the training input takes a gradient descent step on the Kullback-Leibler divergence
    between the distribution of `y` and a target: a Gaussian for "tanh" units (Schrauwen and others)
    and an exponential for "logistic" units (Triesch)::

        tanh:      dq = rate (mean - y (2 deviation² + 1 - y² + mean y)) / deviation²
        logistic:  dq = rate (1 - (2 + 1 / mean) y + y² / mean)
        both:      dp = rate / p + x dq

    One step changes `p` by at most half, so it stays positive. Finally, `p` and `q` are folded into
    the fitted weights and bias, including user-specified ones. This changes the spectral radius.

    Parameters
    ----------
    mean : float or "auto", default="auto"
        Target mean: in (-1, 1) for "tanh" and in (0, 1) for "logistic". "auto" is 0 and 0.2.
    deviation : float, default=0.2
        Standard deviation of the Gaussian target. Ignored for "logistic".
    learning_rate : float, default=5e-4
        `rate` in the equations.
    n_steps : int, default=10_000
        Number of reservoir steps to adapt on: the first steps of the training series, or of up to
        64 random training sequences. Shorter data is repeated, each time from the zero state.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_esn import IntrinsicPlasticity, StreamTransformer
    >>> noise = np.random.default_rng(0).normal(size=(1000, 1))
    >>> plasticity = IntrinsicPlasticity(deviation=0.2, n_steps=3000)
    >>> states = StreamTransformer(50, plasticity=plasticity, random_state=0).fit_transform(noise)
    >>> round(float(states.std()), 1)
    0.2
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "mean": [Interval(Real, -1, 1, closed="neither"), StrOptions({"auto"})],
        "deviation": [Interval(Real, 0, None, closed="neither")],
        "learning_rate": [Interval(Real, 0, 1, closed="right")],
        "n_steps": [Interval(Integral, 1, None, closed="left")],
    }

    def __init__(
        self,
        mean: float | str = "auto",
        deviation: float = 0.2,
        *,
        learning_rate: float = 5e-4,
        n_steps: int = 10_000,
    ) -> None:
        self.mean = mean
        self.deviation = deviation
        self.learning_rate = learning_rate
        self.n_steps = n_steps

    def _check_activation(self, activation: str) -> None:
        """Raise ValueError if the parameters are invalid, or incompatible with `activation`."""
        self._validate_params()
        if activation not in _AUTO_MEANS:
            raise ValueError(
                f"plasticity has no target distribution for activation={activation!r}. Use 'tanh' "
                "or 'logistic', or set plasticity=None."
            )
        if activation == "logistic" and self._get_target_mean(activation) <= 0:
            raise ValueError(
                f"With activation='logistic', plasticity.mean must be positive. Got {self.mean!r}."
            )

    def _get_target_mean(self, activation: str) -> float:
        return _AUTO_MEANS[activation] if isinstance(self.mean, str) else self.mean

    def _compute_shift_update(self, activation: str, y: np.ndarray) -> np.ndarray:
        """Return `dq` for the unit outputs `y`."""
        mean = self._get_target_mean(activation)
        if activation == "logistic":
            return self.learning_rate * (1 + y * (y / mean - (2 + 1 / mean)))
        variance = self.deviation**2
        return self.learning_rate / variance * (mean - y * (2 * variance + 1 + y * (mean - y)))

    def _iter_training_steps(
        self, network: Network, series: Iterable[np.ndarray], pooling_config: PoolingConfig | None
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each step's index in its series and ``W_in u``, cycling through `series`."""
        for values in itertools.cycle(series):
            batches = iter_input_projection(network, values, pooling_config, self.n_steps)
            yield from enumerate(itertools.chain.from_iterable(batches))

    def _compute_gains_and_shifts(
        self, network: Network, series: Iterable[np.ndarray], pooling_config: PoolingConfig | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `p` and `q` of shape ``(units,)``, adapted to ``(steps, channels)`` series."""
        layers = list(iter_layers(network))
        gains = np.ones(network.n_units)
        shifts = np.zeros(network.n_units)
        state = zero_state = np.zeros(network.n_units)
        steps = self._iter_training_steps(network, series, pooling_config)
        for step, projection in itertools.islice(steps, self.n_steps):
            previous = state if step else zero_state
            recurrent_input = apply_matrix(network.recurrent_weights, previous)
            preactivation = projection + network.bias + recurrent_input
            state = apply_matrix(network.carry_weights, previous)
            for units, activation, forward in layers:
                x = preactivation[units]
                if forward is not None:
                    x += forward @ state
                gain = gains[units]  # a view, updated in place
                y = ACTIVATION_FUNCTIONS[activation](gain * x + shifts[units])
                state[units] += network.gain[units] * y
                shift_update = self._compute_shift_update(activation, y)
                shifts[units] += shift_update
                gain += (self.learning_rate / gain + x * shift_update).clip(-gain / 2, gain / 2)
        return gains, shifts
