"""Behavior common to both transformers: scikit-learn conventions, and parameter handling."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.utils import estimator_checks
from skops import io as skops
from support.networks import SERIES, TOPOLOGIES

from sklearn_esn import ES2N, EuSN, IntrinsicPlasticity, ReservoirTransformer, StreamTransformer

parametrize_transformer = pytest.mark.parametrize(
    "transformer_class", [ReservoirTransformer, StreamTransformer]
)
X = np.random.default_rng(0).normal(2, 3, size=(12, 30))
XFAIL_REASON = "a row is a time step, and so depends on the rows before it"


def get_expected_failures(estimator):
    names = ["check_methods_sample_order_invariance", "check_methods_subset_invariance"]
    return dict.fromkeys(names, XFAIL_REASON) if isinstance(estimator, StreamTransformer) else {}


@pytest.mark.filterwarnings("ignore:X has one column")
@estimator_checks.parametrize_with_checks(
    [ReservoirTransformer(), StreamTransformer()], expected_failed_checks=get_expected_failures
)
def test_estimator_checks(estimator, check):
    check(estimator)


@parametrize_transformer
@pytest.mark.filterwarnings("ignore:X does not have valid feature names", "ignore:X has feature")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_param_validation",
    ],
)
def test_additional_estimator_checks(transformer_class, check):
    getattr(estimator_checks, check)(transformer_class.__name__, transformer_class(10))


SHARED_CHANGES = {
    "spectral_radius": 0.3,
    "density": 0.9,
    "leak_rate": (0.1, 0.5),
    "input_scaling": 0.2,
    "bias_scaling": 0,
    "activation": "logistic",
    "recurrent_weights": np.eye(30) / 2,
    "input_weights": np.ones((30, 30)),
    "bias": 0.1,
    "standardize_input": False,
    "random_state": 1,
}
SEQUENCE_CHANGES = {"window": 4, "stride": 5, "pooling": "max", "segments": 3, "washout": 9}


@pytest.mark.parametrize(
    ("transformer_class", "name", "value"),
    [(StreamTransformer, *change) for change in SHARED_CHANGES.items()]
    + [(ReservoirTransformer, *change) for change in (SHARED_CHANGES | SEQUENCE_CHANGES).items()],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_parameter_changes_output(transformer_class, name, value):
    baseline = transformer_class(30, random_state=0).fit_transform(X)
    changed = transformer_class(30, random_state=0).set_params(**{name: value}).fit_transform(X)
    assert changed.shape != baseline.shape or not np.allclose(changed, baseline)


@parametrize_transformer
@pytest.mark.parametrize(
    "params",
    [
        {"spectral_radius": (0.9,)},
        {"spectral_radius": np.inf},
        {"reservoir_size": 0},
        {"leak_rate": 0},
        {"leak_rate": (0.5, 0.1)},
        {"leak_rate": [0.5, 0.1]},
        {"input_scaling": [1, 2]},
        {"input_scaling": np.nan},
        {"bias": [1, 2]},
        {"recurrent_weights": np.ones((2, 3))},
        {"recurrent_weights": [[np.inf]]},
        {"input_weights": np.ones((4, 3)), "recurrent_weights": np.eye(5)},
        {"n_jobs": 0},
    ],
    ids=str,
)
def test_fit_error_names_invalid_parameter(transformer_class, params):
    with pytest.raises(ValueError, match=next(iter(params))):
        transformer_class(**params).fit(X)


@parametrize_transformer
@pytest.mark.parametrize("make_seed", [lambda: 3, lambda: np.random.RandomState(3)])
def test_random_state_makes_output_reproducible(transformer_class, make_seed):
    assert_array_equal(
        *(transformer_class(60, random_state=make_seed()).fit_transform(X) for _ in range(2))
    )


@parametrize_transformer
@pytest.mark.parametrize("activation", ["relu", "identity"])
@pytest.mark.parametrize("n_steps", [120, 5000])
def test_transform_raises_on_divergence(transformer_class, activation, n_steps):
    series = np.random.default_rng(0).normal(size=(n_steps, 1))
    model = transformer_class(50, activation=activation, spectral_radius=3, random_state=0)
    with pytest.raises(ValueError, match="diverged.*Lower spectral_radius"):
        model.fit_transform([series])


@parametrize_transformer
def test_transform_large_input_is_not_divergence(transformer_class):
    model = transformer_class(50, activation="relu", standardize_input=False, random_state=0)
    if transformer_class is ReservoirTransformer:
        model.set_params(window=1, pooling="last")
    assert model.fit_transform(X * 1e12).max() > 1e12


@parametrize_transformer
def test_transform_uses_weights_edited_in_place(transformer_class):
    params = {"squash_features": False} if transformer_class is ReservoirTransformer else {}
    model = transformer_class(20, random_state=0, **params).fit(X)
    model.transform(X)
    model.recurrent_weights_.data *= 0.5
    halved = transformer_class(20, spectral_radius=0.45, random_state=0, **params).fit_transform(X)
    assert_allclose(model.transform(X), halved, atol=1e-12)


@parametrize_transformer
@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"topology": "torus"}, "topology"),
        ({"topology": lambda n, rng: np.eye(3)}, r"topology.*\(10, 10\)"),
        ({"topology": lambda n, rng: np.full((n, n), np.nan)}, "topology.*finite"),
        ({"distribution": ("normal", "cauchy")}, "distribution"),
        ({"distribution": ("normal",)}, "distribution"),
        ({"n_layers": 2, "recurrent_weights": np.eye(10)}, "recurrent_weights.*n_layers"),
        ({"n_layers": 10**12}, "memory"),
        ({"update": "es2n"}, "update"),
        ({"update": ES2N(0)}, "proximity"),
        ({"update": EuSN(-1)}, "step_size"),
        ({"plasticity": IntrinsicPlasticity(deviation=0)}, "deviation"),
        ({"plasticity": IntrinsicPlasticity(0), "activation": "logistic"}, "logistic.*mean"),
    ],
)
def test_fit_rejects_invalid_design_parameters(transformer_class, params, message):
    with pytest.raises(ValueError, match=message):
        transformer_class(10, **params).fit(SERIES)


def test_nested_parameters_survive_clone_and_skops():
    model = StreamTransformer(10, update=ES2N(), plasticity=IntrinsicPlasticity(), n_layers=2)
    model = clone(model.set_params(update__proximity=0.3, plasticity__n_steps=20)).fit(SERIES)
    assert model.response_gain_ == 0.3
    stored = skops.dumps(model)
    loaded = skops.loads(stored, trusted=skops.get_untrusted_types(data=stored))
    assert_array_equal(loaded.transform(SERIES), model.transform(SERIES))


def find_conflicts(params):
    """Return the pairs of parameters that are incompatible."""
    is_euler = isinstance(params["update"], EuSN)
    is_plastic = params["plasticity"] is not None
    topology = params["topology"]
    activation = params["activation"]
    rules = {
        ("topology", "density"): params["density"] != "auto"
        and topology in ("ring", "delay_line", "cycle_jumps"),
        ("window", "input_density"): params.get("window") == "multiscale"
        and params["input_density"] < 1,
        ("plasticity", "activation"): is_plastic and activation in ("relu", "identity", "softsign"),
        ("update", "activation"): is_euler and activation in ("relu", "logistic"),
        ("update", "topology"): is_euler and topology == "cycle_jumps",
        ("update", "plasticity"): is_euler and is_plastic,
    }
    return [pair for pair, applies in rules.items() if applies]


def make_params_strategy(**grid):
    return st.fixed_dictionaries({name: st.sampled_from(values) for name, values in grid.items()})


@settings(max_examples=250)
@given(
    shared=make_params_strategy(
        reservoir_size=[13, 1, 2, 24],
        topology=TOPOLOGIES,
        density=["auto", "auto", 0.3],
        distribution=[("normal", "uniform"), "uniform", "sign"],
        input_density=[1.0, 0.3],
        spectral_radius=[0.9, 0],
        leak_rate=[1.0, 0.3, (0.1, 1.0)],
        activation=["tanh", "logistic", "relu", "identity", "softsign"],
        n_layers=[1, 2, 3],
        update=[None, ES2N(), EuSN()],
        plasticity=[None, IntrinsicPlasticity(n_steps=30)],
    ),
    specific=make_params_strategy(noise=[0, 0.01])
    | make_params_strategy(
        bidirectional=[False, True],
        window=["multiscale", 1, 3],
        pooling=["auto", "last", ("mean", "max", "ppv", "roughness")],
        segments=[1, 2],
    ),
    dtype=st.sampled_from([np.float64, np.float32]),
)
def test_parameter_combinations(shared, specific, dtype):
    transformer_class = StreamTransformer if "noise" in specific else ReservoirTransformer
    series = SERIES[:20].astype(dtype)
    series[5, 0] = np.nan
    X = series if "noise" in specific else [series[:length] for length in (20, 3, 11, 20, 17)]
    model = transformer_class(**shared, **specific, missing="carry", random_state=0)
    if pairs := find_conflicts(shared | specific):
        with pytest.raises(ValueError) as error_info:
            model.fit(X)
        assert any(all(name in str(error_info.value) for name in pair) for pair in pairs)
        return
    features = model.fit_transform(X)
    assert features.dtype == dtype and np.isfinite(features).all()
    assert features.shape == (len(X), len(set(model.get_feature_names_out())))
    assert_array_equal(clone(model).fit_transform(X), features)
    assert_array_equal(pickle.loads(pickle.dumps(model)).transform(X), features)
