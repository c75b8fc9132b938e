"""Helpers for tests of serialization and of corrupt models."""

import pickle

import joblib
import skops.io


def make_round_trip_copies(model, directory):
    """Return copies of `model` through pickle, a memory-mapped joblib file and skops."""
    joblib.dump(model, directory / "model.joblib")
    content = skops.io.dumps(model)
    trusted = skops.io.get_untrusted_types(data=content)
    assert all(name.startswith(("sklearn_esn.", "scipy.sparse.")) for name in trusted)
    return [
        pickle.loads(pickle.dumps(model)),
        joblib.load(directory / "model.joblib", mmap_mode="r"),
        skops.io.loads(content, trusted=trusted),
    ]


def replace_last_value(array, value):
    """Return a copy of `array` whose last element is `value`."""
    array = array.copy()
    array.flat[-1] = value
    return array
