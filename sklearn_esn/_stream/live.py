"""The online transformer, and the base class of all objects that process one sample at a time."""

from collections.abc import Sequence
from dataclasses import replace
from math import hypot
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy import ndarray  # saves an attribute lookup in the fast path of `step`

from .._data.collection import SeriesCollection
from .._io.streams import parse_sample, parse_streams
from .._persistence import SerializableMixin
from .._reservoir.weights import to_finite_array
from .._utils.arrays import find_invalid_value
from .history import compute_history_state
from .model import StreamModel
from .runner import LiveNetwork, StreamState
from .snapshot import StateSnapshot

MAX_ABS_VALUE = 1e150  # of an input or a target, so that products with weights cannot overflow


class LiveStream(SerializableMixin):
    """Transform samples, ``(channels,)``, to reservoir states, ``(features,)``, one at a time.

    It is returned by the ``live`` method of a fitted transformer, and is the base class of
    `LivePredictor` and `LiveForecaster`. All three compute in float64, are not thread-safe, and
    can be serialized between steps. An invalid sample raises an error and changes no state.

    Parameters
    ----------
    model : estimator
        The fitted estimator. Refitting it does not affect this object.
    history : array-like of shape (steps, channels), default=None
        The steps to warm up on.
    forgetting : float in (0, 1], default=1.0
        The forgetting factor of online learning. It has no effect on a transformer.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_esn import StreamTransformer
    >>> series = np.sin(np.arange(100) / 5)[:, None]
    >>> transformer = StreamTransformer(20, random_state=0).fit(series)
    >>> live = transformer.live(history=series[:-1])
    >>> np.allclose(live.step(series[-1]), transformer.transform(series)[-1])
    True
    """

    def __init__(self, model: Any, history: Any = None, forgetting: float = 1.0) -> None:
        self._restore_state(self._build_state(model, history, forgetting))

    def _build_state(
        self, estimator: Any, history: Any, forgetting: float, history_y: Any = None
    ) -> dict[str, Any]:
        """Return the argument of `_restore_state` for a fitted estimator."""
        self._model: StreamModel = estimator._get_model()
        names = getattr(estimator, "feature_names_in_", None)
        self._feature_names = None if names is None else list(names)
        if history is not None:
            history = self._check_series(history, "history")
        return {
            "forgetting": forgetting,
            "feature_names": self._feature_names,
            "model": self._model,
            "stream_state": compute_history_state(self._model, history, history_y),
        }

    def _get_state(self) -> dict[str, Any]:
        return {
            "forgetting": self.forgetting,
            "feature_names": self._feature_names,
            "model": self._get_model(),
            "stream_state": self._get_stream_state(),
        }

    def _restore_state(self, state: dict[str, Any]) -> None:
        self.forgetting = check_forgetting(state["forgetting"])
        self._feature_names = state["feature_names"]
        self._model = model = state["model"]
        model.check_stream_state(state["stream_state"])
        self._live_network = LiveNetwork(model.network, model.readout, state["stream_state"])
        self._input = self._live_network.inputs[0, : model.n_inputs]
        self._output = self._live_network.outputs[0]
        self._set_stream_state(state["stream_state"])

    def _get_model(self) -> StreamModel:
        return self._model

    def _get_stream_state(self) -> StreamState:
        return self._live_network.state

    def _set_stream_state(self, state: StreamState) -> None:
        self._live_network.state = state

    def _check_series(self, X: Any, input_name: str = "X") -> SeriesCollection:
        collection = parse_streams(X, input_name, self._feature_names)
        if len(collection) > 1:
            raise ValueError(f"{input_name} must be one series, got {len(collection)}.")
        if collection.n_channels != self._model.n_inputs:
            raise ValueError(
                f"{input_name} has {collection.n_channels} features, but {type(self).__name__} is "
                f"expecting {self._model.n_inputs} features as input."
            )
        return replace(collection, dtype=np.dtype(np.float64), is_list=False)

    def _check_sample(self, x: Any) -> np.ndarray:
        return check_sample(x, self._feature_names, self._input, self._model.missing)

    def _predict_series(self, collection: SeriesCollection, state: StreamState) -> np.ndarray:
        return self._get_model().predict(collection, state)

    @property
    def state(self) -> np.ndarray:
        """A copy of the reservoir's state, ``(units,)``.

        Assigning it restores all that later steps depend on: the units, the last inputs, the
        fed-back outputs, and the readout, whose learning in between is undone. An array from
        another source sets only the units.
        """
        network = self._model.network
        n_input_units = network.n_channels if self._model.feedback_config.include_input else 0
        snapshot = self._take_snapshot()
        units = snapshot["stream_state"].states[0, : network.n_units - n_input_units]
        return StateSnapshot(units.copy(), snapshot)

    @state.setter
    def state(self, state: np.ndarray) -> None:
        units = to_finite_array(np.asarray(state), "state")
        snapshot = getattr(state, "owner_state", None)
        if snapshot is None and (self._model.feedback or self._model.output_filter):
            raise ValueError(
                "state is a plain array, which lacks the previous outputs of this model. Assign "
                "the value that the state property returned, or its copy()."
            )
        snapshot = snapshot or {"stream_state": self._get_stream_state()}
        model = self._get_snapshot_model(snapshot)
        n_input_units = model.network.n_channels if model.feedback_config.include_input else 0
        if units.shape != (expected := (model.network.n_units - n_input_units,)):
            raise ValueError(f"state has shape {units.shape}, expected {expected}.")
        stream_state = snapshot["stream_state"].copy()
        try:
            model.check_stream_state(stream_state)
        except ValueError:
            raise ValueError("state belongs to a model with another structure.") from None
        stream_state.states[0, : len(units)] = units
        self._restore_snapshot(snapshot | {"stream_state": stream_state})

    def _take_snapshot(self) -> dict[str, Any]:
        """Return a copy of all that a step modifies."""
        return {"stream_state": self._get_stream_state()}

    def _get_snapshot_model(self, snapshot: dict[str, Any]) -> StreamModel:
        """Return the model that is in use after `snapshot` is restored."""
        return self._model

    def _restore_snapshot(self, snapshot: dict[str, Any]) -> None:
        self._set_stream_state(snapshot["stream_state"])

    def step(self, x: Any, y: Any = None) -> Any:
        """Transform one sample.

        Parameters
        ----------
        x : array-like of shape (channels,)
            The sample. One channel may be a scalar. A dict or a DataFrame row is matched by name.
        y : ignored
            The states are unsupervised.

        Returns
        -------
        features : ndarray of shape (features,)
            The row that `transform` would return.
        """
        if self._live_network.can_diverge:
            self._live_network.step_checked(self._check_sample(x))
        else:
            self._input[:] = self._check_sample(x)
            self._live_network.step()
        return self._output.copy()

    def steps(self, X: Any, y: Any = None) -> np.ndarray:
        """Call `step` on each row. If any row is invalid, the state is unchanged.

        Parameters
        ----------
        X : array-like of shape (steps, channels)
            The samples.
        y : ignored
            The states are unsupervised.

        Returns
        -------
        features : ndarray of shape (steps, features)
            The result of `step` for each row.
        """
        state = self._get_stream_state()
        outputs = self._predict_series(self._check_series(X), state)
        self._set_stream_state(state)
        return outputs

    def reset(self) -> Self:
        """Return to the initial state, for a new series. The learned readout is retained.

        Returns
        -------
        self : object
            This object.
        """
        self._set_stream_state(self._model.make_initial_state())
        return self


def check_forgetting(forgetting: Any) -> float:
    """Validate the forgetting factor of recursive least squares."""
    if not (isinstance(forgetting, Real) and 0 < float(forgetting) <= 1):
        raise ValueError(f"forgetting must be a number in (0, 1], got {forgetting!r}.")
    return float(forgetting)


def check_sample(
    x: Any, feature_names: Sequence[Any] | None, last_inputs: np.ndarray, missing: str
) -> np.ndarray:
    """Return a sample as a ``(n_channels,)`` float64 array, with NaN filled from `last_inputs`."""
    is_float_array = type(x) is ndarray and x.dtype.kind == "f"
    row = x if is_float_array else parse_sample(x, feature_names, "The sample")
    if row.shape != last_inputs.shape:
        if row.size != len(last_inputs) or row.shape[:-1] not in ((), (1,)):
            raise ValueError(
                f"The sample has shape {row.shape}, expected {last_inputs.shape}: one value per "
                "channel. Call steps() for several samples."
            )
        row = row.reshape(-1)
    row = row.astype(np.float64, copy=False)
    if hypot(*row.tolist()) < MAX_ABS_VALUE:  # False for NaN
        return row
    if invalid_value := find_invalid_value(row[None], missing):
        raise ValueError(f"In the sample, {invalid_value[1]}")
    if (np.abs(row) >= MAX_ABS_VALUE).any():
        raise ValueError(f"The sample contains a value beyond {MAX_ABS_VALUE}. Clip or remove it.")
    return np.where(np.isnan(row), last_inputs, row)
