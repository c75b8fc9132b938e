"""Time-parallel runs of a series, run_both_waysd with sequential runs."""

import dataclasses

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from support.networks import TOPOLOGIES, fit_stream_transformer

from sklearn_esn import ES2N, EuSN, StreamTransformer
from sklearn_esn._data.ragged import RaggedArray
from sklearn_esn._engine import run_series
from sklearn_esn._engine.cpu import time_parallel
from sklearn_esn._engine.cpu.streaming import TileRunner

TOLERANCES = {"f8": 1e-10, "f4": 1e-4}
NOISE = np.random.default_rng(0).normal(size=(40_000, 1))


def run_both_ways(series, **params):
    """Return the parallel states, the sequential states, and the former's sequential step count."""
    model = fit_stream_transformer(100, series, **params)
    sequential_lengths = []
    run_spans = TileRunner.run_spans

    def record_lengths(self, offsets, lengths, *args, **kwargs):
        if len(lengths) == 1:
            sequential_lengths.append(lengths[0])
        return run_spans(self, offsets, lengths, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TileRunner, "run_spans", record_lengths)
        parallel = model.transform(series)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time_parallel, "MIN_STEPS", np.inf)
        sequential = model.transform(series)
    return parallel, sequential, sum(sequential_lengths)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"leak_rate": 0.2},
        {"spectral_radius": 1.1},
        {"activation": "relu"},
        {"spectral_radius": 0},
    ],
    ids=str,
)
def test_run_series_parallel_for_contractive_reservoir(dtype, params):
    parallel, sequential, n_sequential = run_both_ways(NOISE.astype(dtype), **params)
    assert n_sequential == 0
    assert_allclose(parallel, sequential, rtol=0, atol=TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    "params",
    [{"leak_rate": 0.001}, {"spectral_radius": 1.5, "input_scaling": 0.01, "bias_scaling": 0}],
    ids=["slow leak", "chaos"],
)
def test_run_series_sequential_without_fading_memory(dtype, params):
    parallel, sequential, _ = run_both_ways(NOISE.astype(dtype), **params)
    assert_array_equal(parallel, sequential)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("zero_span", [(15_000, 25_000), (20_500, 21_500), (20_500, 20_700)])
def test_run_series_zero_input_span_with_radius_above_one(dtype, zero_span):
    series = 4 * NOISE.astype(dtype)
    series[slice(*zero_span)] = 0
    parallel, sequential, n_sequential = run_both_ways(series, spectral_radius=1.5, bias_scaling=0)
    assert n_sequential < 0.8 * len(series)
    assert_allclose(parallel, sequential, rtol=0, atol=TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("nonzero_rows", [slice(0), slice(50), slice(9000, 9050)], ids=str)
def test_run_series_parallel_for_mostly_zero_input(dtype, nonzero_rows):
    series = np.zeros((20_000, 1), dtype)
    series[nonzero_rows] = NOISE[nonzero_rows]
    parallel, sequential, n_sequential = run_both_ways(series, bias_scaling=0)
    assert n_sequential == 0
    assert_allclose(parallel, sequential, rtol=0, atol=TOLERANCES[dtype])


def test_run_series_reruns_chunk_with_insufficient_warmup():
    series = 20 * NOISE  # saturated units converge at once, so the warm-up is underestimated
    series[10_000:20_000] *= 1e-4
    parallel, sequential, n_sequential = run_both_ways(series, spectral_radius=0.95, bias_scaling=0)
    assert 0 < n_sequential < len(series) / 2
    assert_allclose(parallel, sequential, rtol=0, atol=1e-10)


def test_run_series_independent_of_thread_count():
    model = StreamTransformer(100, random_state=0).fit(NOISE)
    assert_array_equal(model.transform(NOISE), model.set_params(n_jobs=1).transform(NOISE))


def test_run_series_is_causal():
    model = StreamTransformer(100, random_state=0).fit(NOISE)
    changed = np.vstack([NOISE[:25_000], -3 * NOISE[25_000:]])
    assert_array_equal(model.transform(changed)[:25_000], model.transform(NOISE)[:25_000])


def test_run_series_uses_initial_state_of_each_series():
    series = [NOISE[:6000], NOISE[:1], *np.split(NOISE[:900], [40, 90, 300, 350, 600])]
    initial = np.random.default_rng(1).uniform(-1, 1, (len(series), 100))
    model = StreamTransformer(100, leak_rate=0.8, random_state=0).fit(series)
    results = model.transform(series, initial)
    for values, state, result in zip(series, initial, results, strict=True):
        expected = reference.compute_states(
            model, reference.standardize_series(model, values), state
        )
        assert_allclose(result, expected, atol=1e-10)


@pytest.mark.parametrize(
    "params",
    [{"topology": name} for name in TOPOLOGIES[1:]]
    + [{"n_layers": 3}, {"update": ES2N()}, {"update": EuSN()}],
    ids=str,
)
def test_run_series_long_series_matches_short_chunks(params):
    series = np.random.default_rng(0).normal(size=(12_000, 1))
    series[4000:7000] = 0
    model = fit_stream_transformer(100, series, **params)
    chunk_states = [np.zeros((1, len(model.bias_)))]
    for chunk in np.split(series, 15):  # too short to be run in parallel
        chunk_states.append(model.transform(chunk, initial_state=chunk_states[-1][-1]))
    assert_allclose(model.transform(series), np.vstack(chunk_states[1:]), atol=1e-10)


def test_run_series_step_offset_continues_noise():
    network = fit_stream_transformer(20, NOISE).network_
    network = dataclasses.replace(network, noise_amplitudes=np.full(20, 0.1), noise_seed=2**32 - 9)

    def run_rows(rows, states, step_offset):
        out = np.empty((len(NOISE[rows]), 20))
        batch = RaggedArray.from_arrays([NOISE[rows]])
        run_series(network, batch, states, out, step_offset=step_offset)
        return out

    expected = run_rows(slice(50), np.zeros((1, 20)), 0)
    assert_array_equal(run_rows(slice(30, 50), expected[29:30].copy(), 30), expected[30:])
    assert (run_rows(slice(30, 50), expected[29:30].copy(), 0) != expected[30:]).all()
