"""Displays of a reservoir's states, eigenvalues, memory, stability and attributions."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar

from .._data.ragged import RaggedArray
from .._reservoir.dynamics import iter_layers
from .._reservoir.weights import scale_rows
from .._utils.parallel import call_interruptibly
from .._utils.validation import check_positive_int
from ..diagnostics._attribution import OcclusionExplainer
from ..diagnostics._dynamics import fading_curve, memory_curve
from ..diagnostics._probe import ReservoirProbe
from ._base import BaseDisplay

_MAX_DENSE_UNITS = 5000  # per layer; with more, computing all eigenvalues takes minutes


class StatesDisplay(BaseDisplay):
    """Plot of the states of some units over time.

    Parameters
    ----------
    states : array-like of shape (n_steps, n_units)
        One line is plotted for each column.

    Attributes
    ----------
    lines_ : list of matplotlib Line2D
        One for each unit.
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_esn import StreamTransformer, plotting
    >>> X = np.sin(np.arange(100) / 5)[:, None]
    >>> plotting.StatesDisplay.from_estimator(StreamTransformer().fit(X), X).states.shape
    (100, 10)
    """

    def __init__(self, states: ArrayLike) -> None:
        self.states = np.asarray(states)

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        index: int = 0,
        n_steps: int = 200,
        n_units: int = 10,
        **options: Any,
    ) -> Self:
        """Run one series from the zero state, and plot the states of some units.

        Parameters
        ----------
        estimator : estimator
            A fitted transformer or predictor.
        X : array-like or list
            Its input.
        index : int, default=0
            The sequence of `X` to plot, or the stream if `X` is a list of streams.
        n_steps : int, default=200
            The maximum number of reservoir steps, from the start.
        n_units : int, default=10
            The maximum number of units. They are evenly spaced, so they cover all layers.
        **options
            `ax`, `name` and line properties, as in `plot`.

        Returns
        -------
        display : StatesDisplay
            The plotted display.
        """
        states = _compute_series_states(estimator, X, index, n_steps)
        n_units = min(check_positive_int(n_units, "n_units"), states.shape[1])
        units = np.linspace(0, states.shape[1] - 1, n_units, dtype=int)
        return cls(states[:, units]).plot(**options)

    def _add_artists(self, ax: Any, name: str | None, style: dict[str, Any]) -> None:
        style = {"linewidth": 1} | style
        if name:
            self.lines_ = _plot_columns(ax, self.states, name, style)
        else:
            self.lines_ = ax.plot(self.states, **style)
        ax.set(xlabel="Reservoir step", ylabel="State")


class StateNormDisplay(BaseDisplay):
    """Plot of the Euclidean norm of the state over time.

    Parameters
    ----------
    norms : array-like of shape (n_steps,)
        The norms, for example as collected by an observer of a `Reservoir`.

    Attributes
    ----------
    line_ : matplotlib Line2D
        The curve.
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_esn import Reservoir, plotting
    >>> pulse = np.eye(21, 1)
    >>> display = plotting.StateNormDisplay.from_estimator(Reservoir(1, random_state=0), pulse)
    >>> bool(display.norms[-1] < display.norms[0] / 2)
    True
    """

    def __init__(self, norms: ArrayLike) -> None:
        self.norms = np.asarray(norms)

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, *, index: int = 0, n_steps: int = 200, **options: Any
    ) -> Self:
        """Run one series from the zero state, and plot the norm of the state.

        Parameters
        ----------
        estimator : estimator
            A fitted transformer or predictor.
        X : array-like or list
            Its input.
        index : int, default=0
            The sequence of `X` to plot, or the stream if `X` is a list of streams.
        n_steps : int, default=200
            The maximum number of reservoir steps, from the start.
        **options
            `ax`, `name` and line properties, as in `plot`.

        Returns
        -------
        display : StateNormDisplay
            The plotted display.
        """
        states = _compute_series_states(estimator, X, index, n_steps)
        return cls(np.linalg.norm(states, axis=1)).plot(**options)

    def _add_artists(self, ax: Any, name: str | None, style: dict[str, Any]) -> None:
        (self.line_,) = ax.plot(self.norms, label=name, **style)
        ax.update_datalim([(0, 0)])
        ax.set(xlabel="Reservoir step", ylabel="Norm of the state")


class EigenvalueDisplay(BaseDisplay):
    """Plot of eigenvalues in the complex plane, with the unit circle.

    Parameters
    ----------
    eigenvalues : array-like of shape (n_units,)
        Real or complex values.

    Attributes
    ----------
    points_ : matplotlib Line2D
        The markers.
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> from sklearn_esn import Reservoir, plotting
    >>> display = plotting.EigenvalueDisplay.from_estimator(Reservoir(1, 50, topology="ring"))
    >>> round(float(abs(display.eigenvalues).min()), 6)
    0.9
    """

    def __init__(self, eigenvalues: ArrayLike) -> None:
        self.eigenvalues = np.asarray(eigenvalues)

    @classmethod
    def from_estimator(cls, estimator: Any, **options: Any) -> Self:
        """Plot the eigenvalues of the Jacobian of a step, for an activation slope of 1.

        Without a leak or an `update`, they are those of the recurrent weights. A dense solver is
        applied to each layer, which limits a layer to 5,000 units.

        Parameters
        ----------
        estimator : estimator
            A fitted transformer or predictor.
        **options
            `ax`, `name` and line properties, as in `plot`.

        Returns
        -------
        display : EigenvalueDisplay
            The plotted display.
        """
        network = ReservoirProbe(estimator).network
        if (n_units := max(size for size, _ in network.layers)) > _MAX_DENSE_UNITS:
            raise ValueError(
                f"Computing all eigenvalues of a layer of {n_units:,} units would take too long; "
                f"the limit is {_MAX_DENSE_UNITS:,}. Use spectral.spectral_radius instead."
            )
        jacobian = scale_rows(network.recurrent_weights, network.gain)
        if network.carry_weights is not None:
            jacobian = jacobian + network.carry_weights
        blocks = (jacobian[units, units].toarray() for units, _, _ in iter_layers(network))
        values = [call_interruptibly(20 * len(a) ** 3, np.linalg.eigvals, a) for a in blocks]
        return cls(np.concatenate(values, dtype=complex)).plot(**options)

    def _add_artists(self, ax: Any, name: str | None, style: dict[str, Any]) -> None:
        circle = np.exp(np.linspace(0, 2j * np.pi, 361))
        ax.plot(circle.real, circle.imag, color="0.6", linewidth=1)
        style = {"linestyle": "", "marker": ".", "markersize": 4} | style
        (self.points_,) = ax.plot(self.eigenvalues.real, self.eigenvalues.imag, label=name, **style)
        ax.set(xlabel="Real part", ylabel="Imaginary part", aspect="equal")


class MemoryCurveDisplay(BaseDisplay):
    """Plot of a memory curve, with the memory capacity in the legend.

    Parameters
    ----------
    curve : array-like of shape (n_lags,)
        The result of :func:`~sklearn_esn.diagnostics.memory_curve`.

    Attributes
    ----------
    line_ : matplotlib Line2D
        The curve.
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> from sklearn_esn import Reservoir, plotting
    >>> plotting.MemoryCurveDisplay.from_estimator(Reservoir(1, 20)).curve.shape
    (39,)
    """

    def __init__(self, curve: ArrayLike) -> None:
        self.curve = np.asarray(curve)

    @classmethod
    def from_estimator(cls, estimator: Any, *, max_lag: int | None = None, **options: Any) -> Self:
        """Measure the memory curve on noise, and plot it.

        Parameters
        ----------
        estimator : estimator
            A fitted transformer or predictor.
        max_lag : int or None, default=None
            As in :func:`~sklearn_esn.diagnostics.memory_curve`.
        **options
            `ax`, `name` and line properties, as in `plot`.

        Returns
        -------
        display : MemoryCurveDisplay
            The plotted display.
        """
        return cls(memory_curve(estimator, max_lag=max_lag)).plot(**options)

    def _add_artists(self, ax: Any, name: str | None, style: dict[str, Any]) -> None:
        capacity = f"{self.curve.sum():.1f}"
        label = f"{name} (capacity {capacity})" if name else f"Capacity {capacity}"
        (self.line_,) = ax.plot(np.arange(len(self.curve)) + 1, self.curve, label=label, **style)
        ax.set(xlabel="Lag in time steps", ylabel="Squared correlation", ylim=(-0.03, 1.03))


class FadingDisplay(BaseDisplay):
    """Plot of the distances between trajectories with the same input and different initial states.

    Parameters
    ----------
    distances : array-like of shape (n_steps, n_trajectories)
        The result of :func:`~sklearn_esn.diagnostics.fading_curve`.

    Attributes
    ----------
    lines_ : list of matplotlib Line2D
        One for each initial state.
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> from sklearn_esn import Reservoir, plotting
    >>> plotting.FadingDisplay.from_estimator(Reservoir(1), [[0.0], [1.0]]).distances.shape
    (201, 7)
    """

    def __init__(self, distances: ArrayLike) -> None:
        self.distances = np.asarray(distances)

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any, *, n_steps: int = 200, **options: Any) -> Self:
        """Run `X` from several initial states, and plot their distances on a log scale.

        Parameters
        ----------
        estimator : estimator
            A fitted transformer or predictor.
        X : array-like or list
            Its input.
        n_steps : int, default=200
            The number of reservoir steps.
        **options
            `ax`, `name` and line properties, as in `plot`.

        Returns
        -------
        display : FadingDisplay
            The plotted display.
        """
        return cls(fading_curve(estimator, X, n_steps=n_steps)).plot(**options)

    def _add_artists(self, ax: Any, name: str | None, style: dict[str, Any]) -> None:
        distances = self.distances.clip(np.finfo(float).eps, 1e16)  # a log scale has no 0 or inf
        self.lines_ = _plot_columns(ax, distances, name, {"linewidth": 1} | style)
        ax.set(xlabel="Reservoir step", ylabel="Distance, relative to the start", yscale="log")


class AttributionDisplay(BaseDisplay):
    """Plot of a sequence over its attribution: red raised the score, and blue lowered it.

    Parameters
    ----------
    values, effects : array-like of shape (n_steps,) or (n_steps, n_channels)
        The sequence, and its `diagnostics.attribution`.
    channel_names : list of str or None, default=None
        The tick labels. None numbers the channels.

    Attributes
    ----------
    lines_ : list of matplotlib Line2D
        One for each channel, scaled to fill its row of the image.
    image_ : matplotlib AxesImage
        The effects, which can be passed to ``colorbar``.
    ax_, figure_ : matplotlib Axes and Figure
        The axes and figure of the plot.

    Examples
    --------
    >>> from sklearn_esn import ReservoirClassifier, datasets, plotting
    >>> X, y = datasets.make_heartbeats(100, random_state=0)
    >>> model = ReservoirClassifier(random_state=0).fit(X, y)
    >>> plotting.AttributionDisplay.from_estimator(model, X, index=3).effects.shape
    (187, 1)
    """

    def __init__(
        self, values: ArrayLike, effects: ArrayLike, channel_names: Sequence[Any] | None = None
    ) -> None:
        self.values = np.reshape(values, (np.shape(values)[0], -1))
        self.effects = np.reshape(effects, (np.shape(effects)[0], -1))
        if self.values.shape != self.effects.shape:
            raise ValueError(
                f"values and effects must have the same shape, got {self.values.shape} and "
                f"{self.effects.shape}."
            )
        self.channel_names = channel_names

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        index: int = 0,
        target: Any = None,
        width: int | None = None,
        **options: Any,
    ) -> Self:
        """Compute the attribution for one sequence, and plot it.

        Parameters
        ----------
        estimator : estimator
            A fitted sequence predictor.
        X : array-like, list or table
            Its input.
        index : int, default=0
            The sequence of `X` to plot.
        target, width : optional
            As in `diagnostics.attribution`.
        **options
            `ax`, `name` and line properties, as in `plot`.

        Returns
        -------
        display : AttributionDisplay
            The plotted display.
        """
        explainer = OcclusionExplainer(estimator, X)
        check_scalar(index, "index", Integral, min_val=0, max_val=len(explainer.sequences) - 1)
        effects, _ = explainer.compute_effects(index, target, width)
        values = explainer.load_sequence(index)
        return cls(values, effects, explainer.sequences.channel_names).plot(**options)

    def _add_artists(self, ax: Any, name: str | None, style: dict[str, Any]) -> None:
        limit = np.abs(self.effects).max() or 1.0
        colors = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit, "alpha": 0.7}
        self.image_ = ax.imshow(self.effects.T, aspect="auto", interpolation="nearest", **colors)
        low = np.nanmin(self.values, axis=0)
        high = np.nanmax(self.values, axis=0)
        scaled = (self.values - (low + high) / 2) / np.where(high > low, high - low, 1)
        channels = np.arange(self.values.shape[1])
        # The y axis of an image points down, so the values are negated.
        self.lines_ = _plot_columns(ax, channels - 0.9 * scaled, name, {"color": "black"} | style)
        names = channels if self.channel_names is None else self.channel_names
        ax.set_yticks(channels, list(map(str, names)), parse_math=False)
        ax.set(xlabel="Time step", ylabel="Channel")


def _compute_series_states(estimator: Any, X: Any, index: int, n_steps: int) -> np.ndarray:
    probe = ReservoirProbe(estimator, X)
    check_scalar(index, "index", Integral, min_val=0, max_val=probe.n_series - 1)
    projection = probe.project_series(index, check_positive_int(n_steps, "n_steps"))
    states = probe.compute_states(RaggedArray.from_arrays([projection]))
    return states[:, probe.network.feature_units]


def _plot_columns(ax: Any, curves: Any, name: str | None, style: dict[str, Any]) -> list[Any]:
    """Plot the columns of `curves` in one color, with one legend entry."""
    (first,) = ax.plot(curves[:, 0], label=name, **style)
    return [first, *ax.plot(curves[:, 1:], **style | {"color": first.get_color()})]
