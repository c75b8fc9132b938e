"""The nonlinear candidate: sparse random ReLU units on `features`, and ridge readouts.

One readout serves every series, origin and lead time. So it learns interactions, such as a holiday
by the hour, and a new series takes its seasonality from similar ones.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ..._data.panel import PanelData
from ..._engine import Network, Readout
from ..._linear_model.ridge import solve_ridge
from ..._linear_model.statistics import accumulate_statistics
from ..._persistence import serializable
from ..._time.calendar import CALENDAR_PERIODS
from ..._utils.validation import check_finite_array
from ..direct.preprocessing import classify_values
from ..direct.readout import LossDerivatives, ReadoutSolver, make_huber_loss
from ..direct.regression import compute_masked_mean
from ..protocol import ForecastTask
from ..windows import make_empty_state, slide_windows
from .features import MAX_STANDARDIZED_VALUE, PairFeatureExtractor, PairFeatures
from .history import ChannelSelection, History, gather_steps

MEDIAN, MEAN, LOWER, UPPER = range(4)  # the readouts
TAIL_LEVEL = 0.1  # of the quantile of LOWER; that of UPPER is its complement

# Bounds on the cost of a fit. Short series gain little from this candidate, unless they have
# covariates, so the number of pairs of an origin and a lead time grows with their length.
_MAX_VALUES = 1_000_000  # of the windows
_MAX_PAIRS = 48_000
_PAIRS_PER_STEP = 50
_COVARIATE_PAIR_FACTOR = 8
_PAIRS_PER_UNIT = 60
_MIN_UNITS = 192
_MAX_STATIC_FEATURES = 12
_BATCH_PAIRS = 1000  # their units fit in the L2 and L3 caches

# This group was tuned on the development backtests.
_N_RECURRENT_UNITS = 32
_SPECTRAL_RADIUS = 0.9
_INPUTS_PER_UNIT = 5
_CONTEXT_ODDS = 1.5  # that a unit reads a context feature, relative to a state
_UNIT_NORM = 8.0  # of all ReLU units together; a larger one means a weaker ridge penalty
_CONTEXT_SCALE = 0.3
_ALPHAS = (3.0, 0.3, 0.03, 0.003, 0.0003)  # per pair, tried in this order
_MAX_SMALL_SAMPLE = 1000  # validation values, above which the first alpha is skipped
_TAIL_ALPHA_RATIO = 0.3  # the pinball loss has less curvature in the tails than at the median
_HUBER_DELTA = 0.1
_N_ITERATIONS = (14, 5, 6, 6)  # of conjugate gradients, for each readout; all start at the median
_RECENCY = 2.0  # the latest origins are sampled exp(_RECENCY) times as often as the first
_MIN_YEARS = 1.5  # of history, before the time of year is a feature
_INTERCEPT_SCALE = 10.0  # makes its penalty negligible


@serializable
@dataclass(frozen=True)
class ReservoirCandidate:
    """The second layer and the readouts."""

    extractor: PairFeatureExtractor
    input_statistics: np.ndarray  # (2, n_inputs): mean and inverse std of the states and context
    weights: np.ndarray  # (n_inputs, n_units)
    bias: np.ndarray
    coef: np.ndarray  # (n_features, 4)

    def compute_design(self, features: PairFeatures, pairs: slice | np.ndarray) -> np.ndarray:
        """Return the inputs of the readouts, in the precision of `bias`."""
        mean, inverse_std = self.input_statistics.astype(self.bias.dtype)
        inputs = np.hstack([features.states[pairs], features.context[pairs]])
        inputs = ((inputs - mean) * inverse_std).clip(-5, 5)
        units = inputs @ self.weights
        units += self.bias
        np.maximum(units, 0, out=units)
        context = _CONTEXT_SCALE * inputs[:, features.states.shape[1] :]
        intercept = np.full((len(inputs), 1), _INTERCEPT_SCALE, inputs.dtype)
        return np.hstack([features.linear[pairs], context, units, intercept])

    def predict_statistics(self, history: History, is_count: np.ndarray) -> np.ndarray:
        """Return the ``(n_rows, n_steps, 4)`` outputs of the readouts after each window."""
        n_rows, width = history.targets.shape
        steps = np.tile(np.arange(1, history.future.shape[2] - width + 1), (n_rows, 1))
        rows = np.arange(n_rows)
        origins = np.full(n_rows, width)
        features = self.extractor.extract_features(history, is_count, rows, origins, steps)
        # In float64, so that rounding does not make a forecast depend on the rest of its batch.
        precise = replace(self, weights=self.weights.astype(float), bias=self.bias.astype(float))
        outputs = [
            precise.compute_design(features, slice(start, start + _BATCH_PAIRS)) @ self.coef
            for start in range(0, steps.size, _BATCH_PAIRS)
        ]
        standardized = np.concatenate(outputs).reshape(*steps.shape, -1)
        return features.center[:, :, None] + features.scale[:, :, None] * standardized

    def check_state(self) -> None:
        n_inputs, n_units = self.weights.shape
        check_finite_array((2, n_inputs), self.input_statistics)
        check_finite_array((n_inputs, n_units), self.weights)
        check_finite_array((n_units,), self.bias)
        check_finite_array((len(self.coef), 4), self.coef)


def fit_reservoir_candidate(
    panel: PanelData,
    task: ForecastTask,
    selection: ChannelSelection,
    periods: tuple[int, ...],
    length: int,
    n_backtest_steps: int,
    n_short_steps: int,
) -> tuple[ReservoirCandidate, ReservoirCandidate] | None:
    """Fit on a sample of a selected `panel`, whose series typically have `length` steps.

    Also return the candidate that was fitted without the last `n_backtest_steps` of each series.
    Histories of fewer than `n_short_steps` observations are simulated.
    Return None if no pair precedes those steps, or none follows.
    """
    rng = np.random.default_rng(task.seed)
    history, is_count, is_truncated = _sample_history(
        panel, selection, periods, length, n_short_steps > 0, rng
    )
    has_covariates = panel.values.shape[1] > selection.n_targets or history.static.size > 0
    n_pairs = _PAIRS_PER_STEP * length * (_COVARIATE_PAIR_FACTOR if has_covariates else 1)
    max_observed = np.where(is_truncated, n_short_steps, np.inf)
    rows, origins, steps = _sample_pairs(history, max_observed, task.horizon, n_pairs, rng)
    positions = origins[:, None] + steps - 1
    y = gather_steps(history.targets, rows, positions)
    is_late = positions >= history.targets.shape[1] - n_backtest_steps
    early_pairs = np.flatnonzero(~np.isnan(y) & ~is_late)
    pairs = np.r_[early_pairs, np.flatnonzero(~np.isnan(y) & is_late)]
    if not 0 < len(early_pairs) < len(pairs):
        return None

    n_late_values = min(len(history.targets) * n_backtest_steps, len(pairs) - len(early_pairs))

    extractor = _make_extractor(history, is_truncated, task, selection, periods, length, rng)
    features = extractor.extract_features(history, is_count, rows, origins, steps)
    with np.errstate(over="ignore"):
        y = ((y - features.center) / features.scale).reshape(-1, 1)[pairs]
    y = y.clip(-MAX_STANDARDIZED_VALUE, MAX_STANDARDIZED_VALUE).astype(np.float32)
    candidate = _draw_units(
        extractor, features, max(len(pairs) // _PAIRS_PER_UNIT, _MIN_UNITS), rng
    )
    batches = np.array_split(pairs, len(pairs) // _BATCH_PAIRS + 1)
    design = np.concatenate([candidate.compute_design(features, batch) for batch in batches])
    # Center the columns, and scale the units so that their number does not change the penalty.
    offsets = np.append(design[:, :-1].mean(axis=0), np.float32(0))
    design -= offsets
    gains = np.ones_like(offsets)
    gains[-1 - len(candidate.bias) : -1] = _UNIT_NORM / len(candidate.bias) ** 0.5
    design *= gains
    coefs = _fit_readouts(design, y, len(early_pairs), n_late_values) * gains[:, None]
    coefs[:, -1] -= offsets @ coefs / _INTERCEPT_SCALE
    return replace(candidate, coef=coefs[1]), replace(candidate, coef=coefs[0])


def _sample_history(
    panel: PanelData,
    selection: ChannelSelection,
    periods: tuple[int, ...],
    length: int,
    has_copies: bool,
    rng: np.random.Generator,
) -> tuple[History, np.ndarray, np.ndarray]:
    """Return windows of some series, and masks of the rows that are counts and that are truncated.

    The truncated ones are copies whose targets start at a random step, as those of a new series do.
    """
    n_values = _MAX_VALUES // max(selection.n_targets, panel.values.shape[1] // 4)
    width = min(length, max(n_values // min(panel.n_series, 50), 8 * max(periods, default=100)))
    series = rng.permutation(panel.n_series)[: max(n_values // width, 1)]
    n_copies = len(series) // 3 if has_copies else 0
    series = np.r_[series[:n_copies], series]
    columns = tuple(range(panel.calendar.shape[1]))
    state = slide_windows(make_empty_state(panel, columns), panel, columns, width + 1, series)
    targets = state["values"][:, :, : selection.n_targets]
    _, is_count, _ = classify_values(targets, np.zeros(targets.shape[::2], bool))
    targets[:n_copies][np.arange(width + 1) < rng.integers(width, size=(n_copies, 1))] = np.nan
    is_truncated = (np.arange(len(series)) < n_copies).repeat(selection.n_targets)
    return selection.make_history(state), is_count.ravel(), is_truncated


def _sample_pairs(
    history: History, max_observed: np.ndarray, horizon: int, n_pairs: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return sorted rows and origins, and ``(n_origins, n_steps)`` stratified lead times."""
    n_pairs = min(n_pairs, _MAX_PAIRS)
    n_observed = np.cumsum(~np.isnan(history.targets), axis=1)
    is_truncated = np.isfinite(max_observed)
    is_origin = (n_observed[:, :-1] >= 4) | (is_truncated[:, None] & (n_observed[:, 1:] > 0))
    rows, origins = np.nonzero(is_origin & (n_observed[:, :-1] < max_observed[:, None]))
    n_steps = min(max(n_pairs // max(len(rows), 1), 2), horizon, 16)
    if len(rows) > (n_origins := n_pairs // n_steps):  # Gumbel top-k sampling
        keys = _RECENCY * origins / is_origin.shape[1] + rng.gumbel(size=len(rows))
        keys += is_truncated[rows] * np.log1p(0.1 * len(rows) / (is_truncated[rows].sum() + 1))
        selected = np.sort(np.argpartition(-keys, n_origins)[:n_origins])
        rows = rows[selected]
        origins = origins[selected]
    fractions = (np.arange(n_steps) + rng.random((len(rows), n_steps))) / n_steps
    return rows, origins + 1, (fractions * horizon).astype(np.int64) + 1


def _make_extractor(
    history: History,
    is_truncated: np.ndarray,
    task: ForecastTask,
    selection: ChannelSelection,
    periods: tuple[int, ...],
    length: int,
    rng: np.random.Generator,
) -> PairFeatureExtractor:
    """Draw the first layer, and regress the levels of the series on their static covariates."""
    n_units = _N_RECURRENT_UNITS
    leak_rates = np.geomspace(1, 0.03, n_units)
    recurrent = rng.normal(size=(n_units, n_units))
    recurrent *= _SPECTRAL_RADIUS / abs(np.linalg.eigvals(recurrent)).max()
    network = Network(
        layers=((n_units, "tanh"),),
        input_weights=sparse.csr_array(rng.normal(0, 0.4, (n_units, 1))),
        recurrent_weights=sparse.csr_array(recurrent),
        carry_weights=sparse.csr_array(np.diag(1 - leak_rates)),
        bias=rng.normal(0, 0.3, n_units),
        gain=leak_rates,
        input_mean=np.zeros(1),
        input_scale=np.ones(1),
    )
    names = CALENDAR_PERIODS[len(CALENDAR_PERIODS) - len(task.calendar_periods) :]
    has_year = length >= _MIN_YEARS * max(task.calendar_periods, default=0)
    n_harmonics = {"day": 2, "week": -1, "month": 0, "year": 2 * has_year}

    is_series = ~is_truncated[:: history.n_targets]
    static = history.static[is_series]
    y = history.targets[~is_truncated].reshape(len(static), history.n_targets, -1)
    is_observed = ~np.isnan(y)
    level = compute_masked_mean(np.nan_to_num(y), is_observed)
    deviation = compute_masked_mean(np.nan_to_num(abs(y - level)), is_observed)[:, :, 0]
    level = level[:, :, 0]
    unit = np.maximum(np.median(abs(level), axis=0), abs(level).mean(axis=0) / 10) / 10 + 1e-290
    log_level = np.arcsinh(level / unit)
    weights = is_observed.any(axis=2).mean(axis=1)
    level_readout = Readout(
        np.zeros((len(unit), static.shape[1])), np.arcsinh(level.mean(axis=0) / unit)
    )
    if static.size and len(static) > 2:
        level_readout, _ = solve_ridge(
            accumulate_statistics([(static, log_level, weights)]), "auto"
        )
    n_static = static.shape[1]
    projection = rng.normal(0, 0.5, (n_static, _MAX_STATIC_FEATURES))
    return PairFeatureExtractor(
        horizon=task.horizon,
        periods=periods,
        n_calendar_harmonics=tuple(
            n_harmonics[name] if task.seasonal_periods != () else 0 for name in names
        ),
        past_delays=selection.past_delays,
        lead_indices=selection.lead_indices,
        network=network,
        static_projection=projection if n_static > _MAX_STATIC_FEATURES else np.eye(n_static),
        level_readout=level_readout,
        level_unit=unit,
        variation=np.median(np.minimum(deviation / (abs(level) + unit / 10), 2), axis=0),
    )


def _draw_units(
    extractor: PairFeatureExtractor, features: PairFeatures, n_units: int, rng: np.random.Generator
) -> ReservoirCandidate:
    """Return a candidate with random units, and no readouts yet."""
    inputs = np.hstack([features.states, features.context])
    std = inputs.std(axis=0, dtype=float)
    statistics = np.array([inputs.mean(axis=0, dtype=float), (std > 1e-4) / (std + 1e-4)])
    shape = inputs.shape[1], n_units
    odds = np.where(np.arange(len(std)) < features.states.shape[1], 1, _CONTEXT_ODDS)
    is_connected = rng.random(shape) < _INPUTS_PER_UNIT * odds[:, None] / odds.sum()
    weights = is_connected * rng.normal(0, _INPUTS_PER_UNIT**-0.5, shape)
    bias = rng.normal(0, 0.7, n_units).astype(np.float32)
    return ReservoirCandidate(extractor, statistics, weights.astype(np.float32), bias, np.empty(0))


def _fit_readouts(
    design: np.ndarray, y: np.ndarray, n_early: int, n_late_values: int
) -> np.ndarray:
    """Return ``(2, n_features, 4)`` coefficients: of the first `n_early` rows, and of all rows.

    The other rows select the ridge penalty. They have `n_late_values` distinct targets.
    """
    coefs = np.zeros((2, design.shape[1], 4))
    terms = np.ones((len(y), 1, 1), np.float32)
    solver = ReadoutSolver(design, terms, _make_loss(y, MEDIAN))

    def solve(n_rows: int, readout: int, alpha: float, initial: np.ndarray | None) -> np.ndarray:
        solver.inputs = design[:n_rows]  # the preconditioner of all rows serves a subset too
        solver.terms = terms[:n_rows]
        loss = _make_loss(y[:n_rows], readout)
        return solver.minimize_loss(loss, alpha * n_rows, _N_ITERATIONS[readout], initial)[0]

    best_error = np.inf
    median = None
    max_ratio = 1 - 0.3 / n_late_values**0.5  # a lower alpha must gain more than the noise
    for alpha in _ALPHAS[n_late_values > _MAX_SMALL_SAMPLE :]:
        coef = solve(n_early, MEDIAN, alpha, median)
        if (error := abs(design[n_early:] @ coef - y[n_early:]).mean()) > max_ratio * best_error:
            break
        best_error = error
        best_alpha = alpha
        median = coef
    assert median is not None
    coefs[:, :, MEDIAN, None] = median, solve(len(y), MEDIAN, best_alpha, median)
    residuals = y[:n_early] - design[:n_early] @ median
    shifts = residuals.mean(), *np.quantile(residuals, [TAIL_LEVEL, 1 - TAIL_LEVEL])
    for readout, shift in zip((MEAN, LOWER, UPPER), shifts, strict=True):
        alpha = best_alpha * (1 if readout == MEAN else _TAIL_ALPHA_RATIO)
        initial = median.copy()
        initial[-1] += shift / _INTERCEPT_SCALE
        early = solve(n_early, readout, alpha, initial)
        initial = (early - median + coefs[1, :, MEDIAN, None]).astype(np.float32)
        coefs[:, :, readout, None] = early, solve(len(y), readout, alpha, initial)
    return coefs


def _make_loss(y: np.ndarray, readout: int) -> LossDerivatives:
    """Return the squared loss for the mean, and else a smoothed pinball loss."""
    delta = 1e3 if readout == MEAN else _HUBER_DELTA
    compute_symmetric = make_huber_loss(y, np.ones_like(y), np.ones_like(y), delta)
    tilt = {LOWER: 2 * TAIL_LEVEL - 1, UPPER: 1 - 2 * TAIL_LEVEL}.get(readout, 0)

    def compute_derivatives(outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        descent, curvature = compute_symmetric(outputs)
        return descent + tilt, curvature

    return compute_derivatives
