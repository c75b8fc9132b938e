"""Models survive serialization unchanged, and stored files name only public classes."""

import inspect
import io
import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
import skops.io
from scipy import sparse
from support.stored_models import (
    STORED_DIRECTORY,
    assert_outputs_equal,
    iter_outputs,
    make_fitted_models,
)

import sklearn_esn as esn
from sklearn_esn._persistence import FORMAT_VERSION

MODELS = make_fitted_models()
PUBLIC_CLASSES = {name for name in esn.__all__ if isinstance(getattr(esn, name), type)} - {"Update"}

LOAD_AND_PREDICT_SCRIPT = """
import pickle, sys
from pathlib import Path
import joblib, skops.io
from support.stored_models import iter_outputs

loaders = {
    "pickle": lambda: pickle.loads((directory / "pickle").read_bytes()),
    "joblib": lambda: joblib.load(directory / "joblib"),
    "memory map": lambda: joblib.load(directory / "joblib", mmap_mode="r"),
    "skops": lambda: skops.io.load(directory / "skops", trusted=sys.argv[2:]),
}
directory = Path(sys.argv[1])
actual = {
    method: {name: list(iter_outputs(model)) for name, model in load().items()}
    for method, load in loaders.items()
}
(directory / "outputs").write_bytes(pickle.dumps(actual))
"""


def test_load_in_new_process_preserves_outputs(tmp_path):
    models = make_fitted_models()
    (tmp_path / "pickle").write_bytes(pickle.dumps(models))
    joblib.dump(models, tmp_path / "joblib")
    skops.io.dump(models, tmp_path / "skops")
    trusted = [f"sklearn_esn.{name}" for name in PUBLIC_CLASSES] + ["scipy.sparse._csr.csr_array"]
    command = [sys.executable, "-c", LOAD_AND_PREDICT_SCRIPT, tmp_path, *trusted]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True, timeout=300)

    expected = {name: list(iter_outputs(model)) for name, model in models.items()}
    for actual in pickle.loads((tmp_path / "outputs").read_bytes()).values():
        for name in models:
            assert_outputs_equal(actual[name], expected[name], 1e-12)


def test_pickle_references_only_public_classes():
    references = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            references.add((module, name))
            return super().find_class(module, name)

    RecordingUnpickler(io.BytesIO(pickle.dumps(MODELS))).load()
    own_references = {
        (module, name) for module, name in references if not module.startswith(("numpy", "scipy"))
    }
    assert own_references == {("sklearn_esn", name) for name in PUBLIC_CLASSES} | {
        ("builtins", "str")
    }


def is_builtin_state(value):
    if type(value).__name__ in PUBLIC_CLASSES:
        return is_builtin_state(value.__getstate__())
    if type(value) is dict:
        return all(type(key) is str and is_builtin_state(item) for key, item in value.items())
    if type(value) in (tuple, list):
        return all(map(is_builtin_state, value))
    return isinstance(value, np.ndarray | np.generic | sparse.csr_array | int | float | str | None)


@pytest.mark.parametrize("name", MODELS)
def test_getstate_uses_builtin_types_and_is_unchanged_by_prediction(name):
    model = pickle.loads(pickle.dumps(MODELS[name]))
    assert is_builtin_state(model)
    if hasattr(model, "fit"):
        before = joblib.hash(model)
        for _ in iter_outputs(model, learn=False):
            assert joblib.hash(model) == before


@pytest.mark.parametrize("name", sorted(PUBLIC_CLASSES))
def test_setstate_rejects_newer_format(name):
    cls = getattr(esn, name)
    with pytest.raises(ValueError, match=f"{name} was stored in format 99.*Upgrade"):
        cls.__new__(cls).__setstate__({"_format_version": 99, "anything": "else"})


@pytest.mark.parametrize(
    "path",
    sorted(STORED_DIRECTORY.glob("*/*.pickle")),
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_load_stored_model_preserves_outputs(path):
    model, expected = pickle.loads(path.read_bytes())
    actual = list(iter_outputs(model))
    if path.parent.name == "format1" and path.stem == "StreamForecaster":
        del actual[-1], expected[-1]  # format 1 used a different partial_fit algorithm
    # The direct model learns in float32, whose rounding depends on the processor.
    assert_outputs_equal(actual, expected, 1e-5 if path.stem == "direct" else 1e-8)


def test_current_format_has_stored_model_of_each_class():
    assert {path.stem for path in (STORED_DIRECTORY / f"format{FORMAT_VERSION}").iterdir()} == set(
        MODELS
    )


@pytest.mark.parametrize("name", sorted(PUBLIC_CLASSES))
def test_getsource_finds_public_class(name):
    assert inspect.getsource(getattr(esn, name)).startswith(f"class {name}(")


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_pickle_uses_public_class_name_in_every_protocol(protocol):
    stored = pickle.dumps(esn.StreamRegressor, protocol)
    assert pickle.loads(stored) is esn.StreamRegressor and b"_stream" not in stored
