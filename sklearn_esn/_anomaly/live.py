"""`LiveAnomalyDetector`, which scores one sample at a time."""

from typing import Any, Self

import numpy as np

from .._engine import Stepper
from .._io.streams import parse_streams
from .._persistence import SerializableMixin
from .._stream.live import check_sample
from . import kernels
from .kernels import BLOCK_STEPS, COMPONENTS
from .model import CONTEXT_LIMIT, AnomalyModel, AnomalyState, combine_curves, fill_delay_line


class LiveAnomalyDetector(SerializableMixin):
    """Score samples, ``(channels,)``, one at a time, from each sample and the earlier ones.

    It is returned by `StreamAnomalyDetector.live`. Its memory is constant, it is not thread-safe,
    and it can be serialized between steps. An invalid sample raises an error and changes no state.

    A sample's prediction error enters its own score. The windows that contain it are evaluated
    within 3 steps for the shortest default window, and within 31 steps for the longest.

    Parameters
    ----------
    detector : StreamAnomalyDetector
        The fitted detector. Refitting it does not affect this object.
    history : array-like of shape (steps, channels), default=None
        The steps to warm up on. None continues the training series, if there was only one.

    Attributes
    ----------
    threshold : float
        A score above it is an anomaly. Causal scores have their own threshold.
    delay : int
        0: the score that `step` returns belongs to the sample that it is passed.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_esn import StreamAnomalyDetector
    >>> series = np.sin(np.arange(1100) / 5)[:, None]
    >>> live = StreamAnomalyDetector(random_state=0).fit(series[:1000]).live()
    >>> live.step(series[1000]) > live.threshold, live.step(series[1001] + 1) > live.threshold
    (False, True)
    """

    delay = 0

    def __init__(self, detector: Any, history: Any = None) -> None:
        names = getattr(detector, "feature_names_in_", None)
        model = detector._model
        is_continuation = history is None and detector._training_end_state is not None
        start = detector._training_end_state if is_continuation else model.make_initial_state()
        self._restore_state(
            {
                "model": model,
                "feature_names": None if names is None else list(names),
                "threshold": detector._causal_threshold,
                "state": start,
            }
        )
        if history is not None:
            self._score_series(history, "history")

    def _get_state(self) -> dict[str, Any]:
        return {
            "model": self._model,
            "feature_names": self._feature_names,
            "threshold": self.threshold,
            "state": self.state,
        }

    def _restore_state(self, state: dict[str, Any]) -> None:
        self._model: AnomalyModel = state["model"]
        self._feature_names = state["feature_names"]
        self.threshold = float(state["threshold"])
        self._stepper = Stepper(self._model.network, np.float64)
        self._input = self._stepper.inputs[0]
        self._output = self._stepper.outputs[0]
        self._kernel_args = self._model.references.make_kernel_args()
        self._no_deviations = np.empty((0, 0, 0), np.float32)
        self._residual = np.empty(1, np.float32)
        self._score = np.empty(1)
        terms = np.empty((2, len(COMPONENTS)))
        self._combine_args = CONTEXT_LIMIT, terms, self._score, np.empty((0, 0))
        self.state = state["state"]

    @property
    def state(self) -> AnomalyState:
        """A copy of all that later scores depend on. It can be assigned, to return to that step."""
        return AnomalyState(
            n_steps=self._n_steps,
            units=self._stepper.states[0],
            last_input=self._input.copy(),
            signals=self._signals[self._n_rows - len(self._signals) // 2 : self._n_rows].copy(),
            curves=self._curves[0].copy(),
        )

    @state.setter
    def state(self, state: AnomalyState) -> None:
        self._model.check_anomaly_state(state)
        self._n_steps: int = int(state.n_steps)
        self._stepper.states = state.units[None]
        self._input[:] = state.last_input
        # The second half receives new rows, and replaces the first half when it is full.
        self._signals: np.ndarray = np.concatenate([state.signals] * 2, dtype=np.float64)
        self._n_rows: int = len(state.signals)
        self._curves: np.ndarray = np.array([state.curves] * 2, np.float32)

    def step(self, x: Any) -> float:
        """Score one sample.

        Parameters
        ----------
        x : array-like of shape (channels,)
            The sample. One channel may be a scalar. A dict or a DataFrame row is matched by name.

        Returns
        -------
        score : float
            High if the sample is anomalous: compare it with `threshold`.
        """
        model = self._model
        self._input[:] = check_sample(x, self._feature_names, self._input, model.missing)
        if self._n_steps == 0:
            units = self._stepper.states
            fill_delay_line(model.network, self._stepper.inputs, units)
            self._stepper.states = units
        self._stepper.step()
        kernels.compute_residuals(self._stepper.outputs, len(self._input), self._residual)
        if self._n_steps < model.references.n_warmup_steps:
            self._residual[0] = np.nan

        if (row := self._n_rows) == len(self._signals):
            row //= 2
            self._signals[:row] = self._signals[row:]
        self._signals[row] = self._output
        self._n_rows = row + 1
        self._n_steps += 1
        if self._n_steps % BLOCK_STEPS == 0:
            position = self._signals[: row + 1], row, self._n_steps - 1
            kernels.compute_curves(*position, *self._kernel_args, self._curves, self._no_deviations)
            self._curves[0] = self._curves[1]
        kernels.combine_curves(
            self._residual, self._curves, 0, model.causal_calibration, *self._combine_args
        )
        return self._score.item()

    def steps(self, X: Any) -> np.ndarray:
        """Call `step` on each row. If any row is invalid, the state is unchanged.

        Parameters
        ----------
        X : array-like of shape (steps, channels)
            The samples.

        Returns
        -------
        scores : ndarray of shape (steps,)
            The result of `step` for each row.
        """
        return self._score_series(X, "X")

    def _score_series(self, X: Any, input_name: str) -> np.ndarray:
        series = parse_streams(X, input_name, self._feature_names)
        if len(series) > 1 or series.n_channels != len(self._input):
            raise ValueError(
                f"{input_name} has {len(series)} series of {series.n_channels} features, expected "
                f"one series of {len(self._input)} features."
            )
        curves, self.state = self._model.compute_curves(series, self.state)
        return combine_curves(curves, self._model.causal_calibration, is_centered=False)

    def reset(self) -> Self:
        """Return to the initial state, for a new series.

        Returns
        -------
        self : object
            This object.
        """
        self.state = self._model.make_initial_state()
        return self
