"""The output format of `StreamTransformer`, and its echo state property."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sklearn_esn import StreamTransformer

MAX_SLOPES = {"tanh": 1.0, "relu": 1.0, "identity": 1.0, "logistic": 0.25}
SEEDS = st.integers(0, 2**32 - 1)


def compute_state_differences(transformer, series, first_state, second_state):
    """Return the difference between the runs from two initial states, those included."""
    initial_state = [first_state, second_state]
    runs = transformer.fit(series).transform([series, series], initial_state=initial_state)
    return np.vstack([first_state - second_state, runs[0] - runs[1]])


def compute_contraction_ratio(n_units, seed, **params):
    """Return the ratio of the final to the initial distance between two runs."""
    rng = np.random.default_rng(seed)
    transformer = StreamTransformer(n_units, random_state=seed, **params)
    series = rng.normal(size=(900, 1))
    differences = compute_state_differences(transformer, series, *rng.uniform(-1, 1, (2, n_units)))
    return np.linalg.norm(differences[-1]) / np.linalg.norm(differences[0])


def test_transform_pandas_output_for_list():
    X = np.random.default_rng(0).normal(2, 3, size=(12, 30))
    inputs = [pd.DataFrame(X[:n_steps], index=np.arange(n_steps) + 7) for n_steps in (5, 9)]
    outputs = StreamTransformer(3).set_output(transform="pandas").fit_transform(inputs)
    for frame, output in zip(inputs, outputs, strict=True):
        assert list(output.columns) == ["unit0", "unit1", "unit2"]
        assert output.index.equals(frame.index)


@pytest.mark.parametrize("activation", MAX_SLOPES)
@given(data=st.data(), n_units=st.integers(1, 30), lipschitz=st.floats(0.05, 0.99), seed=SEEDS)
def test_transform_contracts_at_theoretical_rate(activation, data, n_units, lipschitz, seed):
    """`lipschitz` is the maximum slope of the activation times the spectral norm of W."""
    leak_rates = data.draw(arrays(float, n_units, elements=st.floats(0.01, 1)))
    initial_states = data.draw(arrays(float, (2, n_units), elements=st.floats(-10, 10)))
    rng = np.random.default_rng(seed)
    W = rng.normal(size=(n_units, n_units))
    W *= lipschitz / MAX_SLOPES[activation] / np.linalg.norm(W, 2)
    transformer = StreamTransformer(
        recurrent_weights=W, leak_rate=leak_rates, activation=activation, random_state=seed
    )
    differences = compute_state_differences(transformer, rng.normal(size=(40, 2)), *initial_states)
    norms = np.sqrt((differences**2 / leak_rates).sum(axis=1))
    rate = np.sqrt(1 - leak_rates.min() * (1 - lipschitz**2))
    assert (norms[1:] <= rate * norms[:-1] + 1e-11).all()


@given(
    n_units=st.integers(100, 400),
    radius=st.floats(0, 0.95),
    leak_rate=st.floats(0.3, 1),
    input_scaling=st.floats(0, 3),
    seed=SEEDS,
)
def test_transform_contracts_below_unit_radius(n_units, radius, leak_rate, input_scaling, seed):
    params = {"spectral_radius": radius, "leak_rate": leak_rate, "input_scaling": input_scaling}
    assert compute_contraction_ratio(n_units, seed, bias_scaling=0, **params) < 1e-5


@given(n_units=st.integers(200, 400), radius=st.floats(3, 6), seed=SEEDS)
def test_transform_does_not_contract_with_large_radius_and_weak_input(n_units, radius, seed):
    params = {"spectral_radius": radius, "input_scaling": 0.01, "bias_scaling": 0}
    assert compute_contraction_ratio(n_units, seed, **params) > 0.1
