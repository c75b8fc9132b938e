"""Any shape, dtype and layout gives the result of a C-contiguous float array, or an error."""

import dis
import traceback

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.base import clone, is_classifier
from support.inputs import TABLE, transform_sequences, transform_streams
from support.stored_models import make_unfitted_models

import sklearn_esn as esn

pytestmark = pytest.mark.filterwarnings(
    "error::RuntimeWarning", "ignore:X has one column", "ignore:The number of unique classes"
)

MODELS = make_unfitted_models() | {
    "tuned regressor": esn.StreamRegressor(esn.StreamTransformer(3, leak_rate=1), random_state=0),
    "tuned classifier": esn.ReservoirClassifier(esn.ReservoirTransformer(3), random_state=0),
    "tuned forecaster": esn.StreamForecaster(esn.NVARTransformer(1), random_state=0),
}
DISTRIBUTIONS = {
    "noise": lambda noise: 3 * noise,
    "counts": lambda noise: np.round(noise**2),
    "zeros": lambda noise: 0 * noise,
    "constant": lambda noise: 0 * noise + 0.1,
    "offset": lambda noise: noise + 1e9,
    "huge": lambda noise: noise * 1e300,
    "large": lambda noise: noise * 1e37,
    "denormal": lambda noise: noise * 1e-310,
    "spike": lambda noise: np.where(noise > 1.5, 1e30, noise),
    "NaN": lambda noise: np.where(noise > 1.5, np.nan, noise),
    "infinite": lambda noise: np.where(noise > 1.5, -np.inf, noise),
}
FLOAT_DTYPES = ["f8", "f8", "f4", "f4", "f2", ">f8", ">f4", "g"]  # duplicates are drawn more often
DTYPES = [*FLOAT_DTYPES, "i1", "u8", "?", "O", "c16", "U9", "m8[s]"]
LAYOUTS = {
    "C": lambda X: X,
    "Fortran": np.asfortranarray,
    "negative stride": lambda X: X[::-1].copy()[::-1] if X.ndim else X,
    "strided": lambda X: np.stack([X, X], axis=-1)[..., 1],
    "broadcast": lambda X: np.broadcast_to(X[:1] if X.ndim else X, X.shape),
    "unaligned": lambda X: np.rec.fromarrays([np.zeros(X.shape, "i1"), X]).f1,
}
RECTANGULAR_FORMATS = {
    "list": np.ndarray.tolist,
    "frame": pd.DataFrame,
    "nullable frame": lambda X: pd.DataFrame(X).convert_dtypes(),
    "Fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[::-1, ::2][::-1],
    "int": lambda X: X.astype(np.int8),
    "big-endian": lambda X: X.astype(">f8"),
    "object": lambda X: X.astype(object),
    "unaligned": lambda X: np.frombuffer(b"x" + X.tobytes(), offset=1).reshape(X.shape),
}
parametrize_transform = pytest.mark.parametrize(
    "transform", [transform_sequences, transform_streams]
)


@st.composite
def generate_arrays(draw, expected_ndim):
    """Draw an array of any values, dtype and layout, in most cases with `expected_ndim` axes."""
    ndim = draw(st.sampled_from([expected_ndim] * 8 + [0, 1, 2, 3, 4]))
    axis_sizes = [[33, 33, 17, 65, 2, 1, 0], [2, 2, 3, 9, 1, 17, 0], [2, 1], [1]]
    shape = [draw(st.sampled_from(sizes)) for sizes in axis_sizes[:ndim]]
    noise = np.random.default_rng(draw(st.integers(0, 9))).normal(size=shape)
    distribution = draw(st.sampled_from(list(DISTRIBUTIONS)))
    dtype = draw(st.sampled_from(DTYPES))
    with np.errstate(all="ignore"):
        X = np.asarray(DISTRIBUTIONS[distribution](noise)).astype(dtype)
    return np.asarray(LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))](X))


def to_contiguous_floats(X):
    with np.errstate(all="ignore"):
        return np.array(X, "f4" if X.dtype.kind == "f" and X.itemsize <= 4 else "f8", order="C")


def call_unless_rejected(function, X):
    """Return ``function(X)``, or None if this package or scikit-learn explicitly rejects `X`."""
    try:
        return function(X)
    except (ValueError, TypeError) as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        is_from_sklearn_or_package = frame.f_globals["__name__"].startswith("sklearn")
        is_explicit = dis.opname[frame.f_code.co_code[frame.f_lasti]] in (
            "RAISE_VARARGS",
            "RERAISE",
        )
        if not (is_from_sklearn_or_package and is_explicit) or "Invalid model state" in str(error):
            raise
        return None


def assert_matches_contiguous_floats(function, X):
    original_bytes = X.tobytes()
    actual = call_unless_rejected(function, X)
    assert X.tobytes() == original_bytes
    if X.dtype.kind in "cUm":
        assert actual is None
        return
    expected = call_unless_rejected(function, to_contiguous_floats(X))
    assert (actual is None) == (expected is None)
    if actual is not None:
        assert np.isfinite(actual).all()
        assert_array_equal(actual, expected, strict=True)


def fit_clone(model, X):
    y = np.arange(len(X) if X.ndim else 1) % 3
    return clone(model).fit(X, y if is_classifier(model) else y / 2)


def compute_output(model, X):
    if isinstance(model, esn.StreamForecaster):
        return np.array([model.forecast(3, X), *model.forecast_interval(3, history=X)])
    name = next(name for name in ("transform", "predict_proba", "predict") if hasattr(model, name))
    return getattr(model, name)(X)


@pytest.mark.parametrize("name", MODELS)
def test_fit_on_arbitrary_array(name):
    @settings(max_examples=10 if "forecaster" in name.lower() else 30)
    @given(X=generate_arrays(2))
    def check_array(X):
        assert_matches_contiguous_floats(lambda X: compute_output(fit_clone(MODELS[name], X), X), X)

    check_array()


@pytest.mark.parametrize("name", MODELS)
def test_predict_on_arbitrary_array(name):
    shape = (40, 9, 2) if type(MODELS[name]).__name__.startswith("Reservoir") else (40, 2)
    model = fit_clone(MODELS[name], np.random.default_rng(0).normal(size=shape))

    @given(X=generate_arrays(len(shape)))
    def check_array(X):
        assert_matches_contiguous_floats(lambda X: compute_output(model, X), X)
        if hasattr(model, "live"):
            assert_matches_contiguous_floats(lambda X: model.live().steps(X), X)
            sample = X[0, ...] if X.ndim and len(X) else X
            assert_matches_contiguous_floats(lambda x: model.live().step(x), sample)

    check_array()


@given(X=generate_arrays(2))
def test_reservoir_feed_on_arbitrary_array(X):
    def run_reservoir(X):
        return esn.Reservoir(2, 5, batch_size=33, random_state=0).feed(X).run()

    assert_matches_contiguous_floats(run_reservoir, X)


@pytest.mark.parametrize("name", MODELS)
def test_denormal_input_gives_finite_output(name):
    X = np.random.default_rng(0).normal(size=(17, 2)) * 1e-310
    assert np.isfinite(compute_output(fit_clone(MODELS[name], X), X)).all()


def test_nvar_rejects_float32_overflow():
    with pytest.raises(ValueError, match="diverged"):
        esn.NVARTransformer(standardize_input=False).fit_transform(np.full((3, 1), 1e37, "f4"))


@parametrize_transform
@pytest.mark.parametrize("input_format", RECTANGULAR_FORMATS)
def test_rectangular_formats_are_equivalent(transform, input_format):
    assert_array_equal(transform(RECTANGULAR_FORMATS[input_format](TABLE)), transform(TABLE))


@parametrize_transform
@pytest.mark.parametrize(
    ("input_dtype", "output_dtype"), [("f2", "f4"), ("f4", "f4"), ("i4", "f8"), ("?", "f8")]
)
def test_output_dtype_follows_input_dtype(transform, input_dtype, output_dtype):
    assert transform(TABLE.astype(input_dtype)).dtype == output_dtype
