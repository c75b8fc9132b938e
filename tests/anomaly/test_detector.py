import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)
from support.anomalies import N_TRAIN, assert_flags_only, fit_detector, make_waves

from sklearn_esn import StreamAnomalyDetector
from sklearn_esn._anomaly import model as anomaly_model
from sklearn_esn.metrics import vus_pr_score

ORDER_CHECKS = ("check_methods_subset_invariance", "check_methods_sample_order_invariance")
FLAGGING_CHECKS = ("check_outliers_fit_predict", "check_outliers_train")


def get_expected_failed_checks(estimator):
    failures = dict.fromkeys(ORDER_CHECKS, "A row is a time step.")
    if estimator.contamination == "auto":
        failures |= dict.fromkeys(FLAGGING_CHECKS, "It demands anomalies in stationary noise.")
    return failures


@parametrize_with_checks(
    [StreamAnomalyDetector(reservoir_size=16), StreamAnomalyDetector(0.1, reservoir_size=0)],
    expected_failed_checks=get_expected_failed_checks,
)
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


def test_column_names_consistency():
    check_dataframe_column_names_consistency("StreamAnomalyDetector", StreamAnomalyDetector())


ANOMALIES = {
    "spike": lambda values: values + 2 * (np.arange(len(values)) == 50),
    "level shift": lambda values: values + 1.5,
    "flat": lambda values: np.full(len(values), values[0]),
    "noise": lambda values: values + np.random.default_rng(1).normal(0, 0.5, len(values)),
    "frequency": lambda values: np.sin(np.arange(len(values)) / 2.5),
    "sentinel": lambda values: np.where(np.arange(len(values)) == 50, -1e30, values),
}


@pytest.mark.parametrize("kind", ANOMALIES)
def test_predict_flags_only_the_anomaly(kind):
    X = make_waves()
    X[4000:4100, 0] = ANOMALIES[kind](X[4000:4100, 0])
    labels = fit_detector(X[:N_TRAIN]).predict(X[N_TRAIN:])
    assert_flags_only(labels, (1000, 1100), margin=300 if kind == "sentinel" else 128)


def test_score_anomalies_finds_a_change_that_only_long_windows_show():
    periods = np.where(abs(np.arange(9000) - 7500) < 400, 130, 260)
    X = np.sin(np.cumsum(2 * np.pi / periods))[:, None]
    X += np.random.default_rng(0).normal(0, 0.2, X.shape)
    assert abs(fit_detector(X[:6000]).score_anomalies(X).argmax() - 7500) < 400
    labels = fit_detector(X[:6000], windows=[256]).predict(X[6000:])
    assert_flags_only(labels, (1100, 1900), margin=256)


@pytest.mark.parametrize("noise", [0.0, 0.05, 10.0])
def test_predict_flags_nothing_in_normal_data(noise):
    X = make_waves(noise=noise)
    detector = fit_detector(X[:N_TRAIN])
    assert_flags_only(detector.predict(X[N_TRAIN:]))
    assert_flags_only(detector.predict(X))
    assert_flags_only(detector.predict([X[3517:]])[0])


@pytest.mark.parametrize("size", [3.0, 9999.0])
def test_fit_with_anomalies_still_flags_their_repetition(size):
    X = make_waves()
    steps = [400, 1100, 1900, 2600, 4000]
    X[steps] += size
    X[4500:4560] = 0
    labels = fit_detector(X[:N_TRAIN]).predict(X)
    assert_flags_only(labels, *[(step, step + 1) for step in steps], (4500, 4560), margin=300)


@pytest.mark.parametrize("n_steps", [3000, 40_000])
def test_fit_predict_finds_the_anomalies_of_its_series(n_steps):
    X = make_waves(n_steps)
    X[1000:1080] *= 0.3
    X[2500] += 2
    labels = StreamAnomalyDetector(random_state=0).fit_predict(X)
    assert_flags_only(labels, (1000, 1080), (2500, 2501))


def test_predict_with_contamination_flags_that_fraction():
    X = make_waves(20_000)
    detector = fit_detector(X[:10_000], contamination=0.05)
    assert (detector.predict(X[:10_000]) == -1).mean() == pytest.approx(0.05, abs=1e-3)
    assert 0.025 < (detector.predict(X[10_000:]) == -1).mean() < 0.1


def test_score_anomalies_is_independent_of_the_batch(monkeypatch):
    X = make_waves(n_channels=2)
    detector = fit_detector(X[:N_TRAIN])
    expected = detector.score_anomalies(X)
    for normalization in ("training", "input"):
        _, batched, _ = detector.score_anomalies([100 * X[:70], X, X[:1]], normalization)
        assert_array_equal(batched, detector.score_anomalies(X, normalization))
    assert_allclose(detector.score_anomalies(X[:4000])[:3700], expected[:3700], atol=1e-4)
    channels = detector.explain_anomalies(X).channels
    monkeypatch.setattr(anomaly_model, "_BATCH_VALUES", 13 * 101)
    assert_allclose(detector.score_anomalies(X), expected, atol=1e-4)
    assert_allclose(detector.explain_anomalies(X).channels, channels, atol=1e-4)


@pytest.mark.parametrize("n_train", [3001, 9003])
def test_score_anomalies_continues_training_or_history(n_train):
    X = make_waves(10_000)
    detector = fit_detector(X[:n_train])
    expected = detector.score_anomalies(X)
    assert_allclose(detector.score_anomalies(X[n_train:]), expected[n_train:], atol=1e-3)
    assert_allclose(detector.score_anomalies(X[702:], history=X[:702]), expected[702:], atol=1e-4)
    with pytest.raises(ValueError, match="history has 1 series, expected 2"):
        detector.predict([X, X], history=X)


def test_score_anomalies_with_input_normalization_ranks_despite_drift():
    X = make_waves()
    X[N_TRAIN:] += np.linspace(0, 2, 2000)[:, None]
    is_anomalous = abs(np.arange(len(X)) - 3500) < 20
    X[is_anomalous] = X[3480]
    detector = fit_detector(X[:N_TRAIN])
    assert vus_pr_score(is_anomalous, detector.score_anomalies(X, "input"), 30) > 0.7
    with pytest.raises(ValueError, match="normalization must be"):
        detector.score_anomalies(X, "test")


def test_score_anomalies_is_invariant_to_units():
    X = make_waves(n_channels=2)
    converted = X * [1e-9, 1e9] + [1e-3, 0]
    expected = fit_detector(X[:N_TRAIN]).score_anomalies(X)
    assert_allclose(
        fit_detector(converted[:N_TRAIN]).score_anomalies(converted), expected, atol=0.01
    )


def test_score_anomalies_memory_grows_slowly():
    X = make_waves(600_000)
    detector = fit_detector(X[:N_TRAIN])
    peaks = []
    for n_steps in (200_000, 600_000):
        tracemalloc.start()
        detector.score_anomalies(X[:n_steps])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[1] - peaks[0]) / 400_000 < 30  # bytes per step


def test_fit_on_a_list_of_series():
    series = [make_waves(700 + seed, seed=seed)[7 * seed :] for seed in range(6)]
    detector = fit_detector([*series[:4], series[0][:5]])
    series[5][300] += 2
    normal, anomalous = detector.predict(series[4:])
    assert_flags_only(normal)
    assert_flags_only(anomalous, (300, 301))
    spans = detector.find_anomalies(series[4:])
    assert spans.loc[spans["score"].idxmax(), ["series", "peak"]].tolist() == [1, 300]


@pytest.mark.parametrize("constant", [0.0, 1.0, 7.3])
def test_predict_flags_a_change_of_a_constant_channel(constant):
    X = np.column_stack([make_waves(), np.full(5000, constant)])
    X[4000:4050, 1] += 1
    for columns in ([0, 1], [1]):
        labels = fit_detector(X[:N_TRAIN, columns]).predict(X[N_TRAIN:, columns])
        assert_flags_only(labels, (1000, 1050), margin=300)


def test_predict_is_not_distracted_by_many_binary_channels():
    X = np.column_stack([make_waves(), np.random.default_rng(0).random((5000, 30)) < 0.003])
    X[4000:4060, 0] = 0
    assert_flags_only(fit_detector(X[:N_TRAIN]).predict(X[N_TRAIN:]), (1000, 1060))


def test_predict_flags_a_stuck_binary_channel():
    X = np.column_stack([make_waves(), np.arange(5000) % 40 < 20])
    X[4000:4200, 1] = 1
    for columns in ([0, 1], [1]):
        labels = fit_detector(X[:N_TRAIN, columns]).predict(X[N_TRAIN:, columns])
        assert_flags_only(labels, (1000, 1200), margin=300)


def test_missing_values_raise_or_are_carried():
    X = make_waves()
    X[np.random.default_rng(0).random(len(X)) < 0.02] = np.nan
    X[4000] = 3
    with pytest.raises(ValueError, match=r"At step \d+ of X, channel 0 is NaN.*missing='carry'"):
        fit_detector(X)
    with pytest.raises(ValueError, match="of series 1 of X"):
        fit_detector(make_waves()).predict([X[:2], X])
    with pytest.raises(ValueError, match="Channel 1 of X holds only NaN"):
        fit_detector(X * [1, np.nan], missing="carry")
    assert_flags_only(fit_detector(X[:N_TRAIN], missing="carry").predict(X), (4000, 4001))


@pytest.mark.parametrize(("n_steps", "windows"), [(40, []), (100, [16]), (500, [16, 64, 144])])
def test_fit_on_a_short_series_shortens_the_windows(n_steps, windows):
    X = make_waves(n_steps + 100)
    X[n_steps + 50] += 10
    detector = fit_detector(X[:n_steps])
    assert detector.windows_.tolist() == windows
    assert_flags_only(detector.predict(X[n_steps:]), (50, 51))


def test_fit_rejects_invalid_arguments():
    with pytest.raises(ValueError, match="has 9 sample.*at least 10"):
        fit_detector(make_waves(9))
    for windows in ([20], [0], [16.0], []):
        with pytest.raises(ValueError, match="windows must be positive multiples of 16"):
            fit_detector(make_waves(), windows=windows)


@pytest.mark.parametrize("library", [pd, pl])
def test_find_anomalies_names_dates_channel_and_component(library):
    X = make_waves(n_channels=3)
    X[3500, 2] += 2
    X[4200:4700, 1] += 3 * np.hanning(500)
    dates = pd.date_range("2024-01-01", periods=len(X), freq="h")
    table = library.DataFrame({"time": dates.to_numpy(), **dict(zip("abc", X.T, strict=True))})
    detector = fit_detector(table[:N_TRAIN])
    spans = detector.find_anomalies(table[N_TRAIN:])

    is_in_span = [(dates >= span.start) & (dates <= span.end) for span in spans.itertuples()]
    assert_array_equal(np.any(is_in_span, axis=0)[N_TRAIN:], detector.predict(table[N_TRAIN:]) < 0)
    [spike] = spans[spans["peak"] == dates[3500]].itertuples()
    assert spike.channel == "c"
    [bump] = spans[(spans["start"] < dates[4450]) & (spans["end"] > dates[4450])].itertuples()
    assert (bump.channel, bump.component) == ("b", "level")
    assert detector.find_anomalies(table[N_TRAIN:3100]).shape == (0, spans.shape[1])


def test_explain_anomalies_adds_up():
    X = make_waves(n_channels=2)
    X[4000] += 5
    detector = fit_detector(X[:N_TRAIN])
    explanation = detector.explain_anomalies(X)
    assert_array_equal(explanation.scores, detector.score_anomalies(X))
    assert_allclose(explanation.components.sum(axis=1), explanation.scores, atol=1e-12)
    assert_allclose(explanation.channels.sum(axis=1), 1)
