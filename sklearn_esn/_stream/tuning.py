"""Selection of a predictor's "auto" hyperparameters and output feedback by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np

from .._data.collection import SeriesCollection
from .._engine import DivergenceError
from .._model_selection.grids import (
    START_POINTS,
    clone_with_params,
    make_proxy_transformer,
    make_search_space,
)
from .._model_selection.search import (
    SPARSE_OPERATION_COST,
    Params,
    compute_trial_budget,
    estimate_solver_cost,
    is_significantly_lower,
    run_coordinate_search,
)
from .._preprocessing.statistics import compute_statistics
from .integrators import is_integrator
from .model import FeedbackConfig, StreamModel, resolve_washout
from .targets import StreamTargets
from .transformer import (
    LINEAR_INPUT_SCALING,
    BaseStreamTransformer,
    fit_transformer,
    make_untrained_model,
)
from .validation import (
    FREE_RUN_WARMUP,
    N_FOLDS,
    BlockedCrossValidator,
    BlockedSample,
    FoldScheme,
    ValidationResult,
    draw_sample,
)

MAX_TRIAL_ROWS = 12_000  # rows on which one hyperparameter trial is fitted
MAX_TRIAL_FEATURES = 1200  # with more features, a trial uses a quarter of those rows
# A small proxy reservoir explores, and the full-size one refines. Tuned on NARMA and the laser.
PROXY_FEATURES = 200
_PROXY_TRIALS = 36
_PROXY_FEEDBACK_TRIALS = 12  # for a feedback whose start points are not already much better
_REFINEMENT_TRIALS = 12
_CLOSED_LOOP_REFINEMENT_TRIALS = 8
# By type of feedback, in the order of RESERVOIR_GRIDS. A closed loop has memory through its output,
# so its reservoir needs little. "changes" mostly models a slow plant.
_START_POINTS_BY_FEEDBACK = {
    False: START_POINTS,
    True: (
        (0.1, 0.5, 0.3, 1.0),
        (0.05, 0.2, 0.95, 1.0),
        (0.5, 0.5, 0.7, 0.5),
        (1.5, 1.0, 0.7, 1.0),
    ),
    "changes": ((0.02, 0.1, 0.9, 0.01), (0.3, 0.5, 0.9, 0.1), (0.3, 1.0, 0.9, 1.0)),
}
# With "changes", the integrator is the long-term memory. A reservoir with one too would memorize
# the training trajectory, which validation on short spans cannot detect.
_CHANGES_PARAM_RANGES = {"leak_rate": (0.01, 1.0), "spectral_radius": (0.0, 0.9)}
# The ratios to the baseline's loss at which a feedback is refined and selected. Its errors
# accumulate, more so on unseen input. Tuned on simulated tanks, drives and filters.
_REFINEMENT_LOSS_RATIO = 0.8
_FEEDBACK_LOSS_RATIO = 0.5
_PRUNING_LOSS_RATIO = 4  # to the best loss: a feedback whose start points exceed it is not searched
_INPUT_LOSS_RATIO = 0.9  # at which include_input is selected
_DECORRELATED_LOSS = 0.5  # above it, free runs have left the true trajectory, as chaotic ones must
_NEGLIGIBLE_LOSS = 1e-10
_NEGLIGIBLE_INTEGRATED_LOSS = 1e-7  # larger, because rounding errors accumulate with "changes"
# A linear model extrapolates, so it is selected up to this ratio to the best model's error.
_LINEAR_ERROR_RATIO = 1.03
_LINEAR_INTEGRATOR_ERROR_RATIO = 2.0  # a regression on the levels has already shown linearity
_MAX_LINEAR_ERROR = 0.5  # with a higher error, linearity may just mean that little was learned
_MAX_LINEAR_RADIUS = 0.95  # no saturation stabilizes a linear reservoir
_MAX_LINEAR_TRIAL_CHANNELS = 8  # each channel costs a trial


class _TrialResult(NamedTuple):
    """A candidate configuration and its validation loss on each block."""

    params: Params
    feedback_config: FeedbackConfig
    losses: np.ndarray
    error: float = np.inf  # the normalized squared error, without the penalties of `losses`

    @property
    def loss(self) -> float:
        return float(self.losses.sum())

    def is_better(self, other: Self, max_ratio: float) -> bool:
        """Return True if the loss is significantly lower, and at most `max_ratio` of the other."""
        is_lower = is_significantly_lower(self.losses, other.losses)
        return is_lower and other.loss > _NEGLIGIBLE_LOSS and self.loss <= max_ratio * other.loss


@dataclass
class StreamTuner:
    """Tunes and cross-validates models on one training set."""

    collection: SeriesCollection
    targets: StreamTargets
    washout: int | str
    fit_intercept: bool
    initial_state: str
    groups: np.ndarray | None = None  # of each step; the folds then consist of whole groups
    scheme: FoldScheme = "interleaved"
    consecutive_rows: bool = False  # the validated rows of a classifier must not skip steps
    # Caches. `replace(tuner, scheme=...)` shares the samples, but not the validators.
    _samples: dict[int, BlockedSample] = field(default_factory=dict)
    _validators: dict[tuple, BlockedCrossValidator] = field(default_factory=dict, init=False)

    def search_params(
        self,
        transformer: BaseStreamTransformer,
        alpha: float | str,
        feedback_options: Sequence[bool | str],
        include_input: bool | str,
    ) -> tuple[Params, FeedbackConfig]:
        """Return the best "auto" hyperparameters of a fitted transformer, and the best feedback.

        The first of `feedback_options` is the baseline, which another must beat significantly.
        """
        n_features = len(transformer.network_.feature_units)
        # With few rows, the cost of the solver is not cubic in the number of features.
        max_rows = MAX_TRIAL_ROWS // 4 if n_features > MAX_TRIAL_FEATURES else MAX_TRIAL_ROWS

        def make_search(max_features: int) -> _TransformerSearch:
            proxy = make_proxy_transformer(transformer, max_features)
            return _TransformerSearch(self, proxy, alpha, max_rows)

        full_search = make_search(MAX_TRIAL_FEATURES)
        proxy_search = make_search(PROXY_FEATURES) if n_features > PROXY_FEATURES else full_search
        is_input_auto = isinstance(include_input, str)
        config, *other_configs = (
            FeedbackConfig(feedback, feedback is True if is_input_auto else bool(include_input))
            for feedback in feedback_options
        )
        if not self.get_validator(config.feedback, max_rows).has_enough_data:
            return {}, FeedbackConfig(config.feedback, not is_input_auto and config.include_input)

        baseline = full_search.run_trial(proxy_search.explore_grids(config).params, config)
        is_decorrelated = config.feedback is True and baseline.loss > _DECORRELATED_LOSS
        if is_decorrelated and self.scheme == "interleaved":
            tuner = replace(self, scheme="short_horizon")
            return tuner.search_params(transformer, alpha, feedback_options, include_input)
        other_configs = [
            other
            for other in other_configs
            if self.get_validator(other.feedback, max_rows).has_enough_data
        ]
        if any(other.feedback == "changes" for other in other_configs):
            # A slow reservoir validates as well as an exact integrator, but cannot extrapolate.
            config = FeedbackConfig("changes", is_input_auto or bool(include_input))
            exact = proxy_search.run_trial(baseline.params, config)
            if exact.loss <= _NEGLIGIBLE_INTEGRATED_LOSS:
                return _select_linear_model(exact, include_input, proxy_search, full_search)

        best = _select_feedback(baseline, other_configs, proxy_search, full_search)
        sample = self.get_validator(config.feedback, max_rows).sample
        is_linear_integrator = config.feedback == "changes" and is_integrator(sample, best.error)
        if is_linear_integrator and best.feedback_config.feedback != "changes":
            start = full_search.run_trial(proxy_search.explore_grids(config).params, config)
            best = full_search.refine_result(start)
        if is_input_auto:
            feedback = best.feedback_config.feedback
            best = full_search.run_trial(best.params, FeedbackConfig(feedback, False))
            with_input = full_search.run_trial(best.params, FeedbackConfig(feedback, True))
            if with_input.is_better(best, _INPUT_LOSS_RATIO):
                best = with_input
        # Accumulated errors vary too much for a tie in validation to show that a plant is linear.
        is_uncertain = best.feedback_config.feedback == "changes" and not is_linear_integrator
        if self.targets.n_classes or is_uncertain:
            return best.params, best.feedback_config
        return _select_linear_model(best, include_input, proxy_search, full_search)

    def validate_model(
        self,
        model: StreamModel,
        transformer: BaseStreamTransformer,
        alpha: float | str,
        max_rows: int,
    ) -> ValidationResult | None:
        """Cross-validate the model of `transformer`. Return None if there is too little data."""
        config = model.feedback_config
        if not (validator := self.get_validator(config.feedback, max_rows)).has_enough_data:
            return None
        network = config.append_input_features(transformer._get_training_network())
        result = validator.evaluate_model(model, network, alpha)
        is_decorrelated = config.feedback is True and result.losses.sum() > _DECORRELATED_LOSS
        if is_decorrelated and isinstance(alpha, str):
            validator = replace(self, scheme="short_horizon").get_validator(True, max_rows)
            return result._replace(alpha=validator.evaluate_model(model, network, alpha).alpha)
        return result

    def get_validator(self, feedback: bool | str, max_rows: int) -> BlockedCrossValidator:
        """Return the validator for a type of feedback. All types share one sample."""
        if max_rows not in self._samples:
            washout = resolve_washout(self.washout, self.collection, feedback=False)
            self._samples[max_rows] = draw_sample(
                self.collection, self.targets, washout, max_rows, self.groups, self.consecutive_rows
            )
        if (feedback, max_rows) not in self._validators:
            washout = resolve_washout(self.washout, self.collection, feedback)
            self._validators[feedback, max_rows] = BlockedCrossValidator(
                self._samples[max_rows], feedback, washout, self.fit_intercept, self.scheme
            )
        return self._validators[feedback, max_rows]


@dataclass
class _TransformerSearch:
    """Searches the hyperparameters of one transformer, and caches the result of each trial."""

    tuner: StreamTuner
    transformer: BaseStreamTransformer
    alpha: float | str
    max_rows: int
    results: dict[tuple, _TrialResult] = field(default_factory=dict)

    def run_trial(self, params: Params, config: FeedbackConfig) -> _TrialResult:
        """Cross-validate one configuration. Its loss is infinite if the reservoir diverges."""
        if (key := (*params.values(), config)) not in self.results:
            tuner = self.tuner
            validator = tuner.get_validator(config.feedback, self.max_rows)
            try:
                fitted = fit_transformer(
                    clone_with_params(self.transformer, params), validator.inputs
                )
                model = make_untrained_model(fitted, config, tuner.collection, tuner.initial_state)
                network = config.append_input_features(fitted._get_training_network())
                result = validator.evaluate_model(model, network, self.alpha)
                error = float(validator.compute_losses(result.y_pred[:, None]).sum())
                self.results[key] = _TrialResult(params, config, result.losses, error)
            except DivergenceError:  # if every trial diverges, the final fit raises the error
                self.results[key] = _TrialResult(params, config, np.array([np.inf]))
        return self.results[key]

    def explore_grids(self, config: FeedbackConfig, n_trials: int = _PROXY_TRIALS) -> _TrialResult:
        """Return the best result of a coarse-to-fine search from all start points."""
        return self._run_search(config, None, n_trials, strides=(2, 1))

    def refine_result(self, start: _TrialResult) -> _TrialResult:
        """Return the best result of a local search around `start`."""
        is_closed_loop = start.feedback_config.feedback is True
        n_trials = _CLOSED_LOOP_REFINEMENT_TRIALS if is_closed_loop else _REFINEMENT_TRIALS
        return self._run_search(start.feedback_config, start.params, n_trials, strides=(1,))

    def _run_search(
        self, config: FeedbackConfig, start: Params | None, max_trials: int, strides: Sequence[int]
    ) -> _TrialResult:
        validator = self.tuner.get_validator(config.feedback, self.max_rows)
        fitted = fit_transformer(clone_with_params(self.transformer, {}), validator.inputs)
        start_points = _START_POINTS_BY_FEEDBACK[config.feedback]
        grids, starts = make_search_space(fitted, validator.inputs, start_points)
        if "bias_scaling" in grids and not fitted.standardize_input:
            grids["bias_scaling"] = grids["bias_scaling"][1:]  # 0 would select a zero initial state
        if config.feedback == "changes":
            for name in _CHANGES_PARAM_RANGES.keys() & grids.keys():
                low, high = _CHANGES_PARAM_RANGES[name]
                grids[name] = [value for value in grids[name] if low <= value <= high]
        if start is not None:  # it may come from another feedback, with differently scaled grids
            starts = [{name: _find_nearest(grids[name], value) for name, value in start.items()}]
        n_trials = min(_count_affordable_trials(fitted, validator), max_trials)
        best_params = run_coordinate_search(
            grids, starts, lambda params: self.run_trial(params, config).losses, n_trials, strides
        )
        return self.run_trial(best_params, config)


def _select_feedback(
    baseline: _TrialResult,
    configs: Sequence[FeedbackConfig],
    proxy_search: _TransformerSearch,
    full_search: _TransformerSearch,
) -> _TrialResult:
    """Return the refined `baseline`, unless one of the other `configs` is much better."""
    best = baseline
    for config in configs if baseline.loss > _NEGLIGIBLE_LOSS else ():
        if config.feedback is True:  # the baseline may lack nothing but the previous outputs
            best = min(best, full_search.run_trial(baseline.params, config), key=attrgetter("loss"))
        start = proxy_search.explore_grids(config, len(_START_POINTS_BY_FEEDBACK[config.feedback]))
        if start.loss > _PRUNING_LOSS_RATIO * best.loss:
            continue
        is_promising = start.is_better(best, _FEEDBACK_LOSS_RATIO)
        n_trials = _PROXY_TRIALS if is_promising else _PROXY_FEEDBACK_TRIALS
        params = proxy_search.explore_grids(config, n_trials).params
        best = min(best, full_search.run_trial(params, config), key=attrgetter("loss"))
    # The baseline is refined unless it is too far behind for that to matter.
    if not best.is_better(baseline, _FEEDBACK_LOSS_RATIO * _REFINEMENT_LOSS_RATIO):
        baseline = full_search.refine_result(baseline)
    if best.loss < _REFINEMENT_LOSS_RATIO * baseline.loss:
        best = full_search.refine_result(best)
    return best if best.is_better(baseline, _FEEDBACK_LOSS_RATIO) else baseline


def _select_linear_model(
    best: _TrialResult,
    include_input: bool | str,
    proxy_search: _TransformerSearch,
    full_search: _TransformerSearch,
) -> tuple[Params, FeedbackConfig]:
    """Return a model that is as accurate as `best`, and linear in as many channels as possible.

    A channel with an input scaling of 0 reaches the readout only directly. With a tiny scaling and
    no bias, the whole reservoir is a linear filter.
    """
    config = best.feedback_config
    is_tuned = "input_scaling" in best.params and full_search.transformer.standardize_input
    if not is_tuned or best.error > _MAX_LINEAR_ERROR:
        return best.params, config

    is_integrated = config.feedback == "changes"
    max_ratio = _LINEAR_INTEGRATOR_ERROR_RATIO if is_integrated else _LINEAR_ERROR_RATIO

    def is_accurate(params: Params, candidate_config: FeedbackConfig) -> bool:
        return all(
            search.run_trial(params, candidate_config).error
            <= max_ratio * search.run_trial(best.params, config).error + _NEGLIGIBLE_LOSS
            for search in (proxy_search, full_search)
        )

    selected = best.params, config
    inputs = full_search.tuner.get_validator(config.feedback, full_search.max_rows).inputs
    is_varying = compute_statistics(inputs.series).std > 0
    channels = np.flatnonzero(is_varying)
    if (
        include_input
        and config.feedback is not True
        and len(channels) <= _MAX_LINEAR_TRIAL_CHANNELS
    ):
        direct_config = config._replace(include_input=True)
        scalings = [best.params["input_scaling"]] * len(is_varying)
        for channel in channels:
            candidate = (*scalings[:channel], 0.0, *scalings[channel + 1 :])
            if is_accurate(params := best.params | {"input_scaling": candidate}, direct_config):
                selected = params, direct_config
                scalings = list(candidate)
        if not any(scalings[channel] for channel in channels):
            return selected
    linear_config = config._replace(include_input=include_input is True)
    radius = min(best.params.get("spectral_radius", 0.0), _MAX_LINEAR_RADIUS)
    linear = {"input_scaling": LINEAR_INPUT_SCALING, "bias_scaling": 0.0, "spectral_radius": radius}
    params = {name: linear.get(name, value) for name, value in best.params.items()}
    return (params, linear_config) if is_accurate(params, linear_config) else selected


def _find_nearest(grid: Sequence[float], value: float) -> float:
    return min(grid, key=lambda grid_value: abs(grid_value - value))


def _count_affordable_trials(
    transformer: BaseStreamTransformer, validator: BlockedCrossValidator
) -> int:
    """Return the trial budget, from the estimated cost of one cross-validation."""
    network = transformer.network_
    n_features = len(network.feature_units)
    n_rows, n_outputs = validator.sample.y_true.shape
    n_steps = int(validator.inputs.lengths.sum())
    if validator.feedback is True:
        n_steps += 5 * (n_rows + 8 * N_FOLDS * FREE_RUN_WARMUP)
    cost = estimate_solver_cost(n_rows, n_features, N_FOLDS)
    cost += SPARSE_OPERATION_COST * n_steps * network.step_cost
    cost += 40 * n_rows * (n_features + 100) * n_outputs
    return compute_trial_budget(n_rows, cost)
