"""`Reservoir`, a reservoir that is stepped manually."""

from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np

from .._persistence import SerializableMixin
from .._reservoir.weights import to_finite_array
from .._utils.memory import check_memory
from .._utils.validation import check_finite_array, check_positive_int
from .runner import LiveNetwork, StreamState
from .transformer import StreamTransformer

_BYTES_PER_VALUE = 40  # a float64 state exists twice in the engine, as the output, and in copies


class Reservoir(SerializableMixin):
    """Step a state, ``(batch_size, units)``, manually with input ``(batch_size, input_size)``.

    `feed` sets the input that the next `run` consumes. Without it, `run` uses zero input. With
    ``batch_size=1``, the state has no batch axis. Input is not standardized, and all computation
    is in float64.

    Parameters
    ----------
    input_size : int
        The number of input channels.
    reservoir_size : int, default=500
        The number of units.
    batch_size : int, default=1
        The number of independent states that share the weights.
    observers : iterable of callables, default=()
        Each is called with the state after every step of `run`.
    bias_scaling : float, default=0.0
        There is no bias by default, so that the state decays to zero without input.
    **options
        Any other parameter of `StreamTransformer` that describes the network, such as
        `spectral_radius`, `density`, `leak_rate`, `activation` or `random_state`.

    Attributes
    ----------
    observers : list of callables
        It may be modified at any time.
    transformer_ : StreamTransformer
        Holds the weights. Its fitted attributes, such as ``recurrent_weights_``, can also be read
        from the reservoir.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_esn import Reservoir
    >>> norms = []
    >>> reservoir = Reservoir(2, 100, random_state=0)
    >>> reservoir.observers.append(lambda state: norms.append(np.linalg.norm(state)))
    >>> state = reservoir.feed([1.0, -0.5]).run()
    >>> state = reservoir.run(20)
    >>> len(norms), bool(norms[-1] < norms[0] / 2)
    (21, True)
    """

    def __init__(
        self,
        input_size: int,
        reservoir_size: int = 500,
        *,
        batch_size: int = 1,
        observers: Iterable[Callable[[np.ndarray], object]] = (),
        bias_scaling: float = 0.0,
        **options: Any,
    ) -> None:
        self.input_size = check_positive_int(input_size, "input_size")
        self.batch_size = check_positive_int(batch_size, "batch_size")
        n_values = self.input_size + check_positive_int(reservoir_size, "reservoir_size")
        check_memory(
            _BYTES_PER_VALUE * self.batch_size * n_values,
            f"A batch of {batch_size:,} states and inputs",
            "Lower batch_size, reservoir_size or input_size.",
        )
        for name in ("standardize_input", "plasticity", "noise"):
            if options.get(name):
                raise ValueError(
                    f"{name}={options[name]!r} requires training data, but a Reservoir is never "
                    "fitted. Fit a StreamTransformer, and use its live() method."
                )
        self.observers = list(observers)
        options |= {"bias_scaling": bias_scaling, "standardize_input": False}
        self.transformer_ = StreamTransformer(reservoir_size, **options)
        model = self.transformer_.fit(np.zeros((1, input_size)))._get_model()
        state = model.make_initial_state(self.batch_size)
        self._live_network = LiveNetwork(model.network, None, state)
        self._pending_input = np.zeros((self.batch_size, self.input_size))

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_") and name != "transformer_":
            return getattr(self.transformer_, name)
        raise AttributeError(f"'Reservoir' object has no attribute {name!r}")

    def _get_state(self) -> dict[str, Any]:
        state = super()._get_state()
        state["_states"] = state.pop("_live_network").stepper.states
        return state

    def _restore_state(self, state: dict[str, Any]) -> None:
        states = state.pop("_states")
        super()._restore_state(state)
        network = self.transformer_.network_
        check_finite_array((self.batch_size, network.n_units), states)
        check_finite_array((self.batch_size, self.input_size), self._pending_input)
        self._pending_input = np.array(self._pending_input, np.float64)
        self._live_network = LiveNetwork(network, None, StreamState(states, self._pending_input))

    @property
    def _batch_index(self) -> int | slice:
        return 0 if self.batch_size == 1 else slice(None)

    @property
    def state(self) -> np.ndarray:
        """A copy of the state, ``(units,)`` or ``(batch_size, units)``. It can be assigned."""
        return self._live_network.stepper.states[self._batch_index]

    @state.setter
    def state(self, state: Any) -> None:
        n_units = self._live_network.network.n_units
        states = self._check_batch(state, n_units, "The state")
        states = np.broadcast_to(states, (self.batch_size, n_units))
        self._live_network.state = StreamState(states, self._pending_input)

    def _check_batch(self, values: Any, width: int, name: str) -> np.ndarray:
        """Return `values` as a finite array that broadcasts to ``(batch_size, width)``."""
        array = to_finite_array(values, name)
        shape = (self.batch_size, width)
        if width == 1 and array.shape in [(), shape[:1]]:
            array = array[..., None]
        if array.shape not in (shape, shape[1:]):
            raise ValueError(f"{name} has shape {array.shape}, expected {shape[1:]} or {shape}.")
        return array

    def feed(self, u: Any) -> Self:
        """Set the input of the next step, replacing any pending input.

        Parameters
        ----------
        u : array-like of shape (input_size,) or (batch_size, input_size)
            One input for the whole batch, or one for each state.

        Returns
        -------
        self : Reservoir
            This reservoir.
        """
        self._pending_input[:] = self._check_batch(u, self.input_size, "The input u")
        return self

    def run(self, n_steps: int = 1) -> np.ndarray:
        """Advance the state. The first step consumes the pending input; the others get zeros.

        Parameters
        ----------
        n_steps : int, default=1
            The number of steps.

        Returns
        -------
        state : ndarray of shape (units,) or (batch_size, units)
            The new state.
        """
        for _ in range(check_positive_int(n_steps, "n_steps")):
            self._live_network.step_checked(self._pending_input)
            self._pending_input.fill(0)
            for observer in self.observers:
                observer(self.state)
        if self.observers:  # they may have assigned the state
            return self.state
        return self._live_network.outputs[self._batch_index].copy()

    def reset(self) -> Self:
        """Set the state to zero, and discard any pending input.

        Returns
        -------
        self : Reservoir
            This reservoir.
        """
        self._pending_input.fill(0)
        self.state = np.zeros(self._live_network.network.n_units)
        return self
