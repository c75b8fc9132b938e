"""State update rules of the form ``h[t] = A h[t-1] + c g(...)``, which replace ``g(...)``."""

from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar

from scipy import sparse

from .._base import BaseESNEstimator
from .._utils.sklearn_compat import Interval
from .topologies import make_ring


class Update(BaseESNEstimator, metaclass=ABCMeta):
    """Base class of the update rules ``h[t] = A h[t-1] + c g(W h[t-1] + W_in u[t] + b)``.

    Pass an instance of a subclass to a transformer as `update`. Only `terms` must be implemented.

    Examples
    --------
    >>> from scipy import sparse
    >>> from sklearn_esn import StreamTransformer, Update
    >>> class Alternating(Update):
    ...     def terms(self, n_units):
    ...         return -0.5 * sparse.eye_array(n_units), 0.5
    >>> StreamTransformer(10, update=Alternating()).fit_transform([[0.0], [1.0]]).shape
    (2, 10)
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {}

    @abstractmethod
    def terms(self, n_units: int) -> tuple[Any, float]:
        """Return `A` and `c` for one layer.

        Parameters
        ----------
        n_units : int
            Number of units in the layer.

        Returns
        -------
        A : array or sparse matrix of shape (n_units, n_units)
            Linear map of the previous state.
        c : float
            Gain of the nonlinear term.
        """

    def recurrent_weights(
        self, drawn: sparse.csr_array, scale: Callable[[sparse.csr_array], sparse.csr_array]
    ) -> sparse.csr_array:
        """Return `W` for one layer.

        Parameters
        ----------
        drawn : scipy.sparse.csr_array
            Unscaled matrix drawn from the transformer's `topology`.
        scale : callable
            Scales a matrix to the transformer's `spectral_radius`.

        Returns
        -------
        W : scipy.sparse.csr_array
            By default, ``scale(drawn)``.
        """
        return scale(drawn)

    def contracts(self) -> bool:
        """Return True if the rule is contractive in the state whenever ``g(...)`` is.

        Returns
        -------
        is_contractive : bool
            False, the default, is always safe: a long series that is run in parallel along time
            is then verified at every step, at twice the cost.
        """
        return False

    def validate(self, activation: str, topology: Any, plasticity: Any) -> None:
        """Raise ValueError if the rule is incompatible with the transformer's other parameters.

        Parameters
        ----------
        activation : str
            The transformer's activation function.
        topology : str, callable or None
            The transformer's topology, or None if it has user-specified `recurrent_weights`.
        plasticity : IntrinsicPlasticity or None
            The transformer's plasticity rule.
        """
        self._validate_params()


class ES2N(Update):
    """Update rule of the edge-of-stability echo state network (Ceni and Gallicchio).

    Its memory capacity is close to the number of units, because most of the state passes through
    a lossless orthogonal map, and only a small fraction through `g`::

        h[t] = (1 - proximity) O h[t-1] + proximity g(W h[t-1] + W_in u[t] + b)

    `O` is the cyclic shift ``O h = np.roll(h, 1)``, which costs one weight per unit and gives the
    same memory capacity as a dense orthogonal matrix.

    Parameters
    ----------
    proximity : float, default=0.05
        In (0, 1]. Lower is closer to the edge of stability: memory is longer and more linear.

    Examples
    --------
    >>> from sklearn_esn import ES2N, StreamTransformer
    >>> reservoir = StreamTransformer(100, update=ES2N(proximity=0.05))
    >>> reservoir.fit_transform([[0.0], [1.0], [0.5]]).shape
    (3, 100)
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "proximity": [Interval(Real, 0, 1, closed="right")]
    }

    def __init__(self, proximity: float = 0.05) -> None:
        self.proximity = proximity

    def terms(self, n_units: int) -> tuple[sparse.csr_array, float]:
        return (1 - float(self.proximity)) * make_ring(n_units), float(self.proximity)

    def contracts(self) -> bool:
        return True  # a convex combination of an isometry and g(...)


class EuSN(Update):
    """Update rule of the Euler state network (Gallicchio), which is nearly non-dissipative.

    It is the forward Euler discretization of a differential equation with antisymmetric weights::

        h[t] = h[t-1] + step_size g(W h[t-1] + W_in u[t] + b),   W = S - diffusion I

    `S` is ``(M - M.T) / 2`` for a matrix `M` of the transformer's `topology`, scaled to its
    `spectral_radius` (to at most that for "ring", "delay_line" and "orthogonal"). Past inputs
    neither decay nor grow, so the start of a long sequence still affects the last state. For the
    same reason, one long series cannot be run in parallel along time.

    Parameters
    ----------
    step_size : float, default=0.01
        Positive step size of the Euler method.
    diffusion : float, default=0.01
        Nonnegative damping. Small perturbations of the state grow slowly if it is below
        ``step_size * spectral_radius**2 / 2``.

    Examples
    --------
    >>> from sklearn_esn import EuSN, ReservoirTransformer
    >>> reservoir = ReservoirTransformer(100, update=EuSN(), window=1, pooling="last")
    >>> reservoir.fit_transform([[0.0, 1.0, 0.5], [1.0, 0.0, 0.5]]).shape
    (2, 100)
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "step_size": [Interval(Real, 0, None, closed="neither")],
        "diffusion": [Interval(Real, 0, None, closed="left")],
    }

    def __init__(self, step_size: float = 0.01, diffusion: float = 0.01) -> None:
        self.step_size = step_size
        self.diffusion = diffusion

    def terms(self, n_units: int) -> tuple[sparse.csr_array, float]:
        return sparse.eye_array(n_units, format="csr"), float(self.step_size)

    def recurrent_weights(
        self, drawn: sparse.csr_array, scale: Callable[[sparse.csr_array], sparse.csr_array]
    ) -> sparse.csr_array:
        identity = sparse.eye_array(drawn.shape[0], format="csr")
        return scale((drawn - drawn.T) / 2) - self.diffusion * identity

    def validate(self, activation: str, topology: Any, plasticity: Any) -> None:
        super().validate(activation, topology, plasticity)
        if activation in ("relu", "logistic"):
            raise ValueError(
                f"With update=EuSN(), the nonnegative activation={activation!r} would make the "
                "state grow monotonically. Use 'tanh' or 'identity'."
            )
        if topology == "cycle_jumps":
            raise ValueError(
                "update=EuSN() cancels the symmetric jumps of topology='cycle_jumps'. Use 'ring'."
            )
        if plasticity is not None:
            raise ValueError(
                "update=EuSN() requires antisymmetric weights, which plasticity does not preserve. "
                "Set update or plasticity to None."
            )
