"""Other reservoir computing libraries ("peers"), each in the fastest configuration we know.

All use spectral radius 0.9, no leak and no bias. Windowing and weight initialization are not timed.
"""

import functools
from itertools import islice
from typing import NamedTuple

import numpy as np
import rclib
import reservoirpy.nodes
import torch
from pyrcn.nn import Reservoir as PyRCNReservoir
from timing import measure_min_time, wait_for_idle_threads

from sklearn_esn import StreamTransformer

SPECTRAL_RADIUS = 0.9


class ReservoirSpec(NamedTuple):
    """The reservoir that every library is asked to run."""

    n_units: int
    density: float
    activation: str = "tanh"


@functools.cache
def make_weights(spec, n_inputs):
    """Return ``W`` and ``W_in`` for the peers that accept them, to skip their slow eigensolvers."""
    transformer = StreamTransformer(spec.n_units, density=spec.density, random_state=0)
    transformer.fit(np.zeros((1, n_inputs)))
    return transformer.recurrent_weights_, transformer.input_weights_


def make_reservoirpy_node(spec, n_inputs, nodes=reservoirpy.nodes, is_dense=False):
    W, W_in = make_weights(spec, n_inputs)
    return nodes.Reservoir(W=W.toarray() if is_dense else W, Win=W_in, activation=spec.activation)


def make_rclib_model(spec, readout=None):
    """Return an rclib ESN. rclib supports only tanh, and calls the density "sparsity"."""
    model = rclib.ESN()
    model.add_reservoir(rclib.reservoirs.RandomSparse(spec.n_units, SPECTRAL_RADIUS, spec.density))
    model.set_readout(readout or rclib.readouts.Ridge(1e-3, include_bias=True))
    return model


def _make_reservoirpy_runner(spec, n_inputs):
    node = make_reservoirpy_node(spec, n_inputs)
    return lambda batch: [states[-1] for states in node.run(list(batch))]


def _make_rclib_runner(spec, n_inputs):
    # predict is rclib's fastest way to run a sequence, because its loop is in C++.
    model = make_rclib_model(spec)
    model.fit(np.random.default_rng(0).random((20, n_inputs)), np.zeros((20, 1)))
    reservoir = model.get_reservoir(0)

    def compute_last_state(sequence):
        model.predict(sequence)
        return reservoir.getState()

    return lambda batch: [compute_last_state(sequence) for sequence in batch]


def _make_pyrcn_runner(spec, n_inputs):
    W, W_in = make_weights(spec, n_inputs)
    layer = PyRCNReservoir(spec.n_units, activation=spec.activation, dtype=torch.float32)
    layer.set_recurrent_weights(W.T.toarray())
    projection = torch.tensor(W_in.T, dtype=torch.float32)

    @torch.inference_mode()
    def run_batch(batch):
        return layer(torch.as_tensor(batch, dtype=torch.float32) @ projection)[1]

    return run_batch


def make_numpy_runner(spec, n_inputs):
    """Return a baseline in plain NumPy: a batched float32 loop over dense matrix products."""
    W, W_in = make_weights(spec, n_inputs)
    recurrent_weights = W.T.toarray().astype("f4")
    input_weights = W_in.T.astype("f4")

    def run_batch(batch):
        states = np.zeros((len(batch), spec.n_units), "f4")
        for inputs in batch.astype("f4").transpose(1, 0, 2):
            states = states @ recurrent_weights + inputs @ input_weights
            states = np.tanh(states) if spec.activation == "tanh" else np.maximum(states, 0)
        return states

    return run_batch


def estimate_total_time(runner, sequences, n_sampled, max_steps):
    """Return the time for all `sequences`, extrapolated from prefixes of the first `n_sampled`.

    Each peer's time is proportional to the number of steps, and some would take minutes in full.
    """
    length = min(int(np.mean([len(sequence) for sequence in sequences[:1000]])), max_steps)
    prefixes = (sequence[:length] for sequence in sequences if len(sequence) >= length)
    sample = np.array(list(islice(prefixes, n_sampled)))
    seconds = measure_min_time(lambda: runner(sample), budget=0.2)
    wait_for_idle_threads()
    return seconds * sum(map(len, sequences)) / (len(sample) * length)


def measure_last_state_times(spec, sequences):
    """Return each peer's time to compute the last states of ``(n_steps, n_inputs)`` sequences."""
    n_units = spec.n_units
    n_inputs = sequences[0].shape[1]
    step_cost = n_units * (n_units * spec.density + 50 + n_inputs)
    max_steps = min(max(int(3e8 / step_cost), 200), 20_000)
    n_sampled = max(max_steps // len(sequences[0]), 1)
    runner_factories = {"reservoirpy": _make_reservoirpy_runner, "rclib": _make_rclib_runner}
    times = {
        name: estimate_total_time(make_runner(spec, n_inputs), sequences, n_sampled, max_steps)
        for name, make_runner in runner_factories.items()
    }
    if n_units <= 5000:  # PyRCN's weights are dense
        runner = _make_pyrcn_runner(spec, n_inputs)
        pyrcn_times = []
        for batch_size in {min(size, len(sequences)) for size in (64, 256, 1024)}:
            max_steps = min(max(int(5e9 / batch_size / n_units**2), 8), 2000)
            pyrcn_times.append(estimate_total_time(runner, sequences, batch_size, max_steps))
        times["PyRCN"] = min(pyrcn_times)
    return times
