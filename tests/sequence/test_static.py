import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score
from support.storage import make_round_trip_copies

from sklearn_esn import ReservoirClassifier, ReservoirRegressor, ReservoirTransformer

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "signal": list(RNG.normal(size=(300, 12)).astype(np.float32)),
        "age": RNG.normal(50, 10, 300),
        "site": RNG.choice(["north", "south", "west"], 300),
    }
)
LABELS = (TABLE["age"] > 50) ^ (TABLE["site"] == "south")


def fit_transformer(table=TABLE, **params):
    return ReservoirTransformer(16, random_state=0, **params).fit(table)


def test_classifier_learns_static_interaction_in_cross_validation():
    model = ReservoirClassifier(ReservoirTransformer(96), random_state=0)
    assert cross_val_score(model, TABLE, LABELS, cv=2).min() > 0.88


def test_static_covariate_has_float64_precision_with_float32_channels():
    table = TABLE.assign(age=TABLE["age"] + 1.7e9)
    model = ReservoirRegressor(ReservoirTransformer(32), random_state=0)
    assert model.fit(table[:200], TABLE["age"][:200]).score(table[200:], TABLE["age"][200:]) > 0.99


def test_get_feature_names_out_lists_static_inputs_before_units():
    model = fit_transformer(views="static")
    features = model.transform(TABLE)
    names = list(model.get_feature_names_out())
    assert (names[0], names[4], len(names)) == ("static_age", "static_unit0", 20)
    assert np.corrcoef(features[:, 0], TABLE["age"])[0, 1] == pytest.approx(1)
    assert_array_equal(features[:, names.index("static_site_west")] > 0, TABLE["site"] == "west")


def test_transform_treats_unknown_category_as_missing():
    rows = TABLE[:2].assign(site=["east", None], age=1.0)
    unknown, missing = fit_transformer(views="static").transform(rows)
    assert_array_equal(unknown, missing)


def test_fit_one_hot_encodes_integer_categorical():
    codes = pd.Series(np.arange(300) % 3)
    model = fit_transformer(TABLE.assign(site=codes.astype("category")))
    assert "static_site_2" in model.get_feature_names_out()
    expected = model.transform(TABLE.assign(site=codes))
    assert_array_equal(model.transform(TABLE.assign(site=codes.astype(str))), expected)


def test_transform_rejects_or_imputes_missing_static_value():
    with_missing = TABLE.assign(age=TABLE["age"].mask(TABLE.index == 7))
    with pytest.raises(ValueError, match="'age' of X is nan in row 7.*missing='carry'"):
        fit_transformer().transform(with_missing)
    model = fit_transformer(missing="carry")
    imputed = with_missing.fillna({"age": TABLE["age"].mean()})
    assert_allclose(model.transform(with_missing), model.transform(imputed), atol=1e-6)


def test_fit_rejects_identifier_column():
    with pytest.raises(ValueError, match="No value occurs twice in the columns .'name'."):
        fit_transformer(TABLE[["signal"]].assign(name=list(map(str, range(300)))))


def test_round_trip_preserves_static_encoding(tmp_path):
    model = ReservoirClassifier(ReservoirTransformer(16), random_state=0).fit(TABLE, LABELS)
    for loaded in make_round_trip_copies(model, tmp_path):
        assert_array_equal(loaded.decision_function(TABLE), model.decision_function(TABLE))


def test_transform_matches_bool_categories_and_rejects_unknown_numbers():
    flags = TABLE["age"] > 50
    model = fit_transformer(TABLE.assign(site=flags.astype(object).mask(TABLE.index == 0)))
    expected = model.transform(TABLE.assign(site=flags.astype(object)))
    assert_array_equal(model.transform(TABLE.assign(site=flags)), expected)
    with pytest.raises(ValueError, match="'site' of X holds numbers, and none"):
        fit_transformer().transform(TABLE.assign(site=1))


def test_fit_is_robust_to_static_outlier():
    table = TABLE.assign(age=TABLE["age"].mask(TABLE.index == 0, -1e6))
    y = TABLE["age"] > 50
    model = ReservoirClassifier(ReservoirTransformer(32), random_state=0).fit(table[:100], y[:100])
    assert model.score(table[100:], y[100:]) > 0.88
