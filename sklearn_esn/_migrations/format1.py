"""Migration from format 1, which stored flat attributes instead of records.

It builds current record instances under their current names, which later migrations leave as is.
"""

import dataclasses

import numpy as np

from .._engine import Readout, RLSState
from .._linear_model.samples import VALIDATION_SIZE
from .._persistence import State
from .._stream.model import FeedbackConfig
from .._stream.runner import StreamState
from .._stream.targets import ClassEncoding, RegressionEncoding
from .format1_forecaster import migrate_forecaster, migrate_live_forecaster, migrate_statistics
from .renames import rename_attributes


def migrate_format1(cls: type, state: State) -> State:
    """Convert the format 1 state of a public class, or of a user's subclass of one."""
    state = rename_attributes(cls, state, 1)
    if "input_mean_" in state:  # any fitted transformer
        state["input_bounds_"] = None
    if state.pop("_contracts", None) is not None:
        state["_contractive_checksum"] = None  # format 1 did not detect edited weights
    for base in cls.__mro__:
        if base.__name__ in _MIGRATIONS:
            return _MIGRATIONS[base.__name__](state)
    return state


def _migrate_sequence_transformer(state: State) -> State:
    state |= {"views": "auto", "channel_weights": "auto"}
    if "input_mean_" not in state:
        return state
    return state | {
        "channel_names_in_": None,
        "static_names_in_": [],
        "views_": {"values": 1.0},
        "reservoir_size_": {"values": state["input_weights_"].shape[0]},
        "channel_weights_": np.ones(len(state["input_mean_"])),
        "_extra_views": None,
    }


def _migrate_sequence_predictor(state: State) -> State:
    state["keep_statistics"] = False
    if "coef_" not in state:
        return state
    # A regressor stored no validation sample. It draws one from the rows of later batches.
    statistics = state["_statistics"] | {"sample_size": VALIDATION_SIZE}
    return state | {
        "channel_names_in_": None,
        "static_names_in_": [],
        "_statistics": migrate_statistics(statistics),
        "_min_dtype": "float32",
        "_target_names": None,
    }


def _migrate_sequence_classifier(state: State) -> State:
    if "coef_" in state:
        state["multilabel_"] = False
    return _migrate_sequence_predictor(state)


def _migrate_stream_predictor(state: State) -> State:
    state["initial_state"] = "auto"
    if "transformer_" not in state:
        return state
    transformer_model = state["transformer_"]._get_model()
    feedback_channels = list(state.pop("_feedback"))
    feedback_config = FeedbackConfig(bool(feedback_channels), state.pop("_include_input"))
    network = feedback_config.append_input_features(transformer_model.network)
    fill_values = transformer_model.fill_values.copy()
    fill_values[feedback_channels] = network.input_mean[feedback_channels]
    initial_state = state.pop("_rest")
    end_state = state.pop("_end")

    output_shape = tuple(state.pop("_output_shape", ()))
    encoding: RegressionEncoding | ClassEncoding = RegressionEncoding(output_shape)
    if "classes_" in state:
        temperature = state.pop("temperature_", None)
        encoding = ClassEncoding(state.pop("classes_"), state["class_weight"], temperature)
    readout = None
    if "coef_" in state:
        readout = Readout(np.atleast_2d(state.pop("coef_")), np.atleast_1d(state.pop("intercept_")))
        state["_ridge_statistics"] = migrate_statistics(state.pop("_statistics"))
    state["_model"] = dataclasses.replace(
        transformer_model,
        network=network,
        initial_state=np.zeros(network.n_units) if initial_state is None else initial_state,
        fill_values=fill_values,
        n_inputs=state["n_features_in_"],
        feedback_config=feedback_config,
        requires_float64=not state.pop("_is_single"),
        encoding=encoding,
        readout=readout,
        estimator=state.pop("readout_", None),
        training_end_state=None if end_state is None else StreamState(*end_state),
    )
    state["_solver_alpha"] = state.pop("_alpha", "auto")
    return state | {"_partial_fit_buffer": None}


def _migrate_stream_classifier(state: State) -> State:
    state["smoothing"] = 0.0
    if "transformer_" in state:
        state["smoothing_"] = 0.0
    return _migrate_stream_predictor(state)


def _migrate_live_stream(state: State) -> State:
    feature_names = getattr(state["_model"], "feature_names_in_", None)
    return {
        "forgetting": state["forgetting"],
        "feature_names": None if feature_names is None else list(feature_names),
        "model": state["_model"]._get_model(),
        "stream_state": StreamState(*state["cursor"]),
    }


def _migrate_live_predictor(state: State) -> State:
    migrated = _migrate_live_stream(state)
    migrated |= {"probabilities": False, "ridge_problem": None, "rls_state": None}
    weights = state["_weights"]
    if weights is None:  # a custom readout estimator
        return migrated
    readout = Readout(weights[:, :-1], weights[:, -1])
    migrated["model"] = dataclasses.replace(migrated["model"], readout=readout)
    if (rls := state["_learner"]) is not None:
        migrated["rls_state"] = RLSState.from_root(rls["root"], rls["inflation"], rls["variance"])
    else:
        estimator = state["_model"]
        statistics = estimator._ridge_statistics
        migrated["ridge_problem"] = statistics, estimator.alpha_, estimator.fit_intercept
    return migrated


def _migrate_reservoir(state: State) -> State:
    del state["_largest_inputs"]
    state["_states"] = state.pop("states")
    state["_pending_input"] = state.pop("inputs")
    return state


_MIGRATIONS = {
    "ReservoirTransformer": _migrate_sequence_transformer,
    "ReservoirClassifier": _migrate_sequence_classifier,
    "ReservoirRegressor": _migrate_sequence_predictor,
    "StreamRegressor": _migrate_stream_predictor,
    "StreamClassifier": _migrate_stream_classifier,
    "StreamForecaster": migrate_forecaster,
    "LiveStream": _migrate_live_stream,
    "LivePredictor": _migrate_live_predictor,
    "LiveForecaster": migrate_live_forecaster,
    "Reservoir": _migrate_reservoir,
}
