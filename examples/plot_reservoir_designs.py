"""
Reservoir topologies and memory capacity
========================================

The topology and the update rule determine the memory capacity of 100 units. Memory is longer when
the eigenvalues of the state update are closer to the unit circle, and spread more evenly around it.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_esn import ES2N, StreamTransformer, plotting

configurations = {
    "Random": {},
    "Small world": {"topology": "small_world"},
    "Orthogonal": {"topology": "orthogonal"},
    "Cycle with jumps": {"topology": "cycle_jumps"},
    "ES2N": {"update": ES2N(proximity=0.05)},
}
X = np.random.default_rng(0).normal(size=(1000, 1))

figure, axes = plt.subplot_mosaic(
    [list(configurations), ["memory"] * len(configurations)], figsize=(12, 6), layout="constrained"
)
for index, (name, params) in enumerate(configurations.items()):
    reservoir = StreamTransformer(100, input_scaling=0.1, bias_scaling=0, random_state=0, **params)
    reservoir.fit(X)
    plotting.EigenvalueDisplay.from_estimator(reservoir, ax=axes[name], color=f"C{index}")
    plotting.MemoryCurveDisplay.from_estimator(reservoir, ax=axes["memory"], name=name)
    axes[name].set(title=name, xlabel=None, ylabel=None)
plt.show()
