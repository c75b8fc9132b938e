import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from support.streams import U, Y, make_tones, make_transformer

from sklearn_esn import StreamClassifier, StreamRegressor, StreamTransformer
from sklearn_esn._io.streams import parse_streams
from sklearn_esn._stream.targets import StreamTargets
from sklearn_esn._stream.validation import draw_sample


def test_validation_score_matches_contiguous_three_fold_cv():
    model = StreamRegressor(make_transformer(), washout=120, initial_state="zero").fit(U, Y)
    states = model.transformer_.transform(U)[120:]
    cv = PredefinedSplit(np.arange(1080) // 360)
    y_pred = cross_val_predict(Ridge(model.alpha_), states, Y[120:], cv=cv)
    assert model.validation_score_ == pytest.approx(r2_score(Y[120:], y_pred), abs=1e-6)


@pytest.mark.parametrize("feedback", [False, True, "changes"])
def test_validation_score_is_low_for_independent_target(feedback):
    # This target is predictable from its previous value, but not from the input.
    y = np.convolve(np.random.default_rng(0).normal(size=1209), np.ones(10), "valid")
    model = StreamRegressor(make_transformer(), output_feedback=feedback).fit(U, y)
    assert model.validation_score_ < 0.05


def test_validation_score_is_low_for_interpolated_random_walk():
    random_walk = np.cumsum(np.random.default_rng(0).normal(size=1200))
    model = StreamRegressor(make_transformer(100, leak_rate=0.01)).fit(U, random_walk)
    assert model.validation_score_ < 0.2


def test_validation_score_is_removed_by_refit_without_validation():
    model = StreamRegressor(make_transformer()).fit(U, Y)
    assert not hasattr(model.set_params(alpha=0.1).fit(U, Y), "validation_score_")


def test_draw_sample_is_bounded_and_covers_long_series():
    steps = np.arange(100_000.0)[:, None]
    targets = StreamTargets(steps, np.ones(100_000, bool))
    sample = draw_sample(parse_streams(steps), targets, washout=200, max_rows=4000)
    validated_steps = np.concatenate(sample.spans.series)[sample.rows]
    assert np.array_equal(validated_steps, sample.y_true)
    assert 3500 < len(validated_steps) <= 4000
    assert 200 <= validated_steps.min() < 1000
    assert validated_steps.max() > 99_000


@pytest.mark.parametrize("is_list", [False, True])
def test_tuning_with_recordings_sorted_by_class(is_list):
    X, y = make_tones(np.arange(9).repeat(2), noise=0.1)
    data = (np.split(X, 18), np.split(y, 18)) if is_list else (X, y)
    model = StreamClassifier(StreamTransformer(60), random_state=0).fit(*data)
    assert model.validation_score_ > 0.8
    X_test, y_test = make_tones(np.random.default_rng(0).permutation(9), noise=0.1, seed=1)
    assert model.score(X_test, y_test) > 0.8
