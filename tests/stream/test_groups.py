import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import r2_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from support.streams import U, Y, make_transformer, simulate_cart, simulate_oscillator
from support.subjects import make_offset_series, make_subjects

from sklearn_esn import StreamClassifier, StreamRegressor
from sklearn_esn._io.streams import parse_streams
from sklearn_esn._stream.groups import resolve_groups
from sklearn_esn._stream.targets import StreamTargets
from sklearn_esn._stream.validation import draw_sample

X_SUBJECTS, Y_SUBJECTS = make_subjects(6, 600)


@pytest.mark.parametrize("groups", [None, list("abcabc"), [7, 7, 7, 7, 2, 2]])
def test_validation_score_matches_leave_one_group_out_accuracy(groups):
    model = StreamClassifier(make_transformer(), initial_state="zero")
    model.fit(X_SUBJECTS, Y_SUBJECTS, groups=groups)
    states = np.vstack(model.transformer_.transform(X_SUBJECTS))
    y = np.concatenate(Y_SUBJECTS)
    step_groups = np.repeat(groups or range(6), 600)
    ridge = RidgeClassifier(model.alpha_)
    y_pred = cross_val_predict(ridge, states, y, groups=step_groups, cv=LeaveOneGroupOut())
    assert model.validation_score_ == pytest.approx(np.mean(y_pred == y), abs=1e-3)


def test_validation_score_matches_leave_one_group_out_r2_for_row_groups():
    groups = pd.Series(np.arange(1200) // 50 % 4).map("day {}".format)
    model = StreamRegressor(make_transformer(), washout=0, initial_state="zero")
    states = model.fit(U, Y, groups=groups).transformer_.transform(U)
    y_pred = cross_val_predict(Ridge(model.alpha_), states, Y, groups=groups, cv=LeaveOneGroupOut())
    assert model.validation_score_ == pytest.approx(r2_score(Y, y_pred), abs=1e-6)


@pytest.mark.parametrize("size", [100, 1300])
def test_fit_with_groups_does_not_reward_recognizing_subjects(size):
    # Each subject has two recordings, and a label that is unrelated to its offset.
    X = [half for series in make_offset_series(24, 40) for half in np.split(series, 2)]
    y = [np.full(20, index // 2 % 2) for index in range(48)]
    model = StreamClassifier(make_transformer(size))
    assert model.fit(X, y).validation_score_ > 0.9
    model.fit(X, y, groups=np.arange(48) // 2)
    assert model.validation_score_ < 0.7
    assert np.vstack(model.predict_proba(make_offset_series(20, seed=1))).max(axis=1).mean() < 0.7


def test_fit_with_row_groups_still_continues_one_series():
    model = StreamRegressor(make_transformer(), alpha=0.1)
    expected = model.fit(U[:900], Y[:900]).predict(U[900:])
    model.fit(U[:900], Y[:900], groups=np.arange(900) // 300)
    assert_allclose(model.predict(U[900:]), expected)


@pytest.mark.parametrize(
    ("simulate", "feedback"), [(simulate_oscillator, True), (simulate_cart, "changes")]
)
def test_fit_with_feedback_holds_out_series(simulate, feedback):
    X, y = map(list, zip(*(simulate(400, seed) for seed in range(10)), strict=True))
    model = StreamRegressor(make_transformer(), output_feedback=feedback, include_input=True)
    assert model.fit(X[:4], y[:4]).validation_score_ > 0.8
    assert model.score(X[4:], y[4:]) > 0.9


@pytest.mark.parametrize(
    ("series_labels", "lengths", "is_grouped"),
    [
        ([0, 0, 1, 1], [50] * 4, True),
        ([0, 0, 0, 1, 1, 1, 2], [50] * 7, True),  # one rare class has a single series
        ([0, 1, 2], [50] * 3, False),  # no other series has the class
        ([0, 0], [50] * 2, False),
        ([0, 0, 0], [1000, 50, 50], False),
    ],
)
def test_resolve_groups_without_groups(series_labels, lengths, is_grouped):
    collection = parse_streams([np.zeros((length, 1)) for length in lengths])
    targets = StreamTargets(np.repeat(series_labels, lengths), np.ones(sum(lengths), bool), None, 3)
    assert (resolve_groups(None, collection, targets) is not None) == is_grouped


def test_draw_sample_includes_small_groups():
    steps = np.arange(100_000.0)[:, None]
    groups = np.digitize(steps[:, 0], [3000, 3200, 3400]) % 3
    targets = StreamTargets(steps, np.ones(100_000, bool))
    assert set(draw_sample(parse_streams(steps), targets, 0, 4000, groups).groups) == {0, 1, 2}


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (np.arange(5), r"each of the 6 series of X, got shape \(5,\)"),
        (np.arange(3600), "each of the 6 series"),
        (Y_SUBJECTS, "got a list of arrays"),
        ("abcdef", r"got shape \(\)"),
        (["a", "b", None, "c", "d", "e"], "groups has 1 missing"),
        ([1] * 6, "at least 2 groups"),
    ],
)
def test_fit_rejects_invalid_groups(groups, message):
    with pytest.raises(ValueError, match=message):
        StreamClassifier(make_transformer()).fit(X_SUBJECTS, Y_SUBJECTS, groups=groups)


def test_fit_rejects_row_groups_with_other_index():
    groups = pd.Series(np.arange(1200) // 300).sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="index of groups does not match"):
        StreamRegressor(make_transformer()).fit(pd.DataFrame(U), Y, groups=groups)
