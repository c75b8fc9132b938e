"""Adapters that give other libraries' stream models one interface, in float64 with alpha=1e-3."""

import echoes
import jax
import numpy as np
import rclib
import reservoirpy.jax.nodes
import reservoirpy.nodes
from peers import make_rclib_model, make_reservoirpy_node, make_weights

jax.config.update("jax_enable_x64", True)

ALPHA = 1e-3


class RclibAdapter:
    def __init__(self, spec):
        self.model = make_rclib_model(spec)
        self.fit = self.model.fit
        self.predict = self.model.predict
        self.rls_model = make_rclib_model(spec, rclib.readouts.Rls(1.0, 1.0, include_bias=True))
        self.rls_model.partial_fit(np.zeros((1, 1)), np.zeros((1, 1)))

    def forecast(self, n_steps):
        return self.model.predict_generative(np.zeros((1, 1)), n_steps)

    def predict_online(self, X):
        step = self.model.predict_online
        for x in X[:, None]:
            step(x)

    def learn_online(self, X, y):
        for x, target in zip(X[:, None], y[:, None], strict=True):
            self.rls_model.predict_online(x)
            self.rls_model.partial_fit(None, target)


class ReservoirPyAdapter:
    """Calls the nodes directly, which is faster than through a ReservoirPy Model."""

    nodes = reservoirpy.nodes

    def __init__(self, spec):
        self.reservoir = make_reservoirpy_node(spec, 1, self.nodes, is_dense=spec.n_units <= 100)

    def fit(self, X, y):
        self.readout = self.nodes.Ridge(ALPHA).fit(self.reservoir.run(X), y)

    def predict(self, X):
        return np.asarray(self.reservoir.run(X) @ self.readout.Wout + self.readout.bias)

    def forecast(self, n_steps):
        value = np.zeros(1)
        for _ in range(n_steps):
            value = self.readout.step(self.reservoir.step(value))

    def predict_online(self, X):
        for x in X:
            self.readout.step(self.reservoir.step(x))


class ReservoirPyJaxAdapter(ReservoirPyAdapter):
    nodes = reservoirpy.jax.nodes

    def __init__(self, spec):
        self.reservoir = self.nodes.Reservoir(
            spec.n_units, sr=0.9, rc_connectivity=spec.density, input_connectivity=1, seed=0
        )

    def fit(self, X, y):
        super().fit(X, y)
        jax.block_until_ready(self.readout.Wout)


class EchoesAdapter:
    def __init__(self, spec):
        W, W_in = make_weights(spec, 1)
        self.model = echoes.ESNRegressor(
            n_reservoir=spec.n_units,
            W=W.toarray(),
            W_in=W_in,
            regression_method="ridge",
            ridge_alpha=ALPHA,
        )
        self.predict = self.model.predict

    def fit(self, X, y):
        self.model.fit(X, y)


PEERS = {
    "rclib": RclibAdapter,
    "reservoirpy": ReservoirPyAdapter,
    "reservoirpy JAX": ReservoirPyJaxAdapter,
    "echoes": EchoesAdapter,
}
