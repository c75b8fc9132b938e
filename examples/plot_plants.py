"""
Nonlinear system identification
===============================

`StreamRegressor` identifies two plants, a hardening spring and a cart with drag, and simulates each
from new input alone. With ``output_feedback="auto"`` it selects output feedback for the spring, and
models the cart's position as a cumulative sum of increments. A reservoir without feedback is shown
for comparison.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.signal import lfilter

from sklearn_esn import StreamRegressor, StreamTransformer


def simulate_spring(force):
    position = np.zeros(len(force))
    for t in range(2, len(force)):
        previous = position[t - 1]
        position[t] = 1.5 * previous - 0.95 * position[t - 2] - 0.3 * previous**3 + 0.05 * force[t]
    return position


def simulate_cart(force):
    return np.cumsum(lfilter([0.1], [1, -0.9], force))


plants = [("spring", simulate_spring, slice(1000, 1150)), ("cart", simulate_cart, slice(None))]
train_force, test_force = np.random.default_rng(0).uniform(-1, 1, (2, 1000)).repeat(3, axis=1)

_, axes = plt.subplots(2, figsize=(9, 6), layout="constrained")
for ax, (name, simulate_plant, plotted_steps) in zip(axes, plants, strict=True):
    y_true = simulate_plant(test_force)
    ax.plot(y_true[plotted_steps], "k", linewidth=4, alpha=0.3, label="observed")
    for feedback in (False, "auto"):
        model = StreamRegressor(StreamTransformer(100), output_feedback=feedback, random_state=0)
        model.fit(train_force[:, None], simulate_plant(train_force))
        [y_pred] = model.predict([test_force[:, None]])  # a list starts from the initial state
        nrmse = np.sqrt(np.mean((y_pred - y_true) ** 2)) / y_true.std()
        label = f"output_feedback_={model.output_feedback_!r}: NRMSE {nrmse:.1%}"
        ax.plot(y_pred[plotted_steps], label=label)
    ax.set(ylabel=f"position of the {name}", xlabel="step")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
plt.show()
