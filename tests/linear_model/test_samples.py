import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from sklearn_esn._linear_model.samples import (
    TrainingSamples,
    check_no_missing_labels,
    compute_group_keys,
)
from sklearn_esn._linear_model.statistics import accumulate_statistics

MISSING_LABEL_MESSAGE = r"y has 1 missing label\(s\) .* row 1\."


def get_holdout_group_codes(values, groups):
    X = np.array(values, float)[:, None]
    samples = TrainingSamples.from_batch(X, X, groups=compute_group_keys(groups))
    return pd.factorize(samples.get_holdout_groups())[0].tolist()


def test_compute_group_keys_ignores_dtype_and_order():
    float_keys = compute_group_keys(pd.Series([3.0, 7.0]))
    assert_array_equal(compute_group_keys([7, 3, 7]), float_keys[[1, 0, 1]])
    assert len(set(compute_group_keys([f"patient {index}" for index in range(1000)]))) == 1000


def test_compute_group_keys_rejects_invalid_groups():
    with pytest.raises(ValueError, match="groups has 1 missing label"):
        compute_group_keys(["a", None])
    with pytest.raises(ValueError, match="groups must be 1-D"):
        compute_group_keys([[1, 2], [3, 4]])


def test_first_duplicate_indices_resolves_hash_collisions():
    X = np.array([[1, 2], [2, 1], [1, 2], [1, 2 + 1e-12]])
    assert TrainingSamples.from_batch(X, X).first_duplicate_indices.tolist() == [0, 1, 0, 3]


def test_get_holdout_groups_merges_groups_with_duplicate_row():
    codes = get_holdout_group_codes([1, 2, 2, 3, 4, 5, 6, 7], list("aabbccdd"))
    assert codes == [0, 0, 0, 0, 1, 1, 2, 2]


def test_get_holdout_groups_ignores_row_common_to_all_groups():
    assert get_holdout_group_codes([0, 1, 0, 2, 0, 3], list("aabbcc")) == [0, 0, 1, 1, 2, 2]


def test_hash_sampler_counts_frequent_row_once():
    X = np.random.default_rng(0).random((3000, 4))
    X[::2] = 0  # the row of lowest hash
    batches = [(batch, batch, None) for batch in np.split(X, 10)]
    subsample = accumulate_statistics(batches, subsample_size=50).samples
    assert len(np.unique(subsample.X, axis=0)) == 50
    assert subsample.duplicate_counts.max() == subsample.weights.max() == 1500


@pytest.mark.parametrize(
    "y",
    [
        ["a", np.nan, "b"],
        ["a", None, "b"],
        [0, np.nan, 1],
        [[0, 1], [1, None]],
        np.array([0, np.nan, 1]),
        pd.Series(["a", pd.NA, "b"], dtype="string"),
        pd.Series([0, pd.NA, 1], dtype="Int64"),
        pd.Series([True, pd.NA, False], dtype="boolean"),
        pd.Series(["a", None, "b"], dtype="category"),
    ],
)
def test_check_no_missing_labels_reports_row(y):
    with pytest.raises(ValueError, match=MISSING_LABEL_MESSAGE):
        check_no_missing_labels(y)


@pytest.mark.parametrize("y", [["a", None, "b"], [0, None, 1], [True, None, False]])
@pytest.mark.parametrize(("library", "constructor"), [("polars", "Series"), ("pyarrow", "array")])
def test_check_no_missing_labels_reports_null(library, constructor, y):
    with pytest.raises(ValueError, match=MISSING_LABEL_MESSAGE):
        check_no_missing_labels(getattr(pytest.importorskip(library), constructor)(y))


def test_check_no_missing_labels_accepts_nan_string():
    check_no_missing_labels(["nan", "None", ""])
