"""
Model predictive control
========================

`StreamRegressor` identifies a lightly damped, hardening spring from a recording. A controller then
moves it to each setpoint: at every step, it optimizes the next forces with the cross-entropy method
on rollouts of `LivePredictor.simulate`, applies the first, and feeds the measured position back.
Applying only the force that holds the spring at the setpoint is shown for comparison.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_esn import StreamRegressor, StreamTransformer

HORIZON = 10
N_ROLLOUTS = 200
N_ELITES = 20
N_ITERATIONS = 4
MAX_FORCE = 1.0
rng = np.random.default_rng(0)


class Spring:
    def __init__(self):
        self.position = self.velocity = 0.0

    def apply_force(self, force):
        """Advance by one step, and return the measured position."""
        restoring_force = 0.2 * self.position + 0.2 * self.position**3
        self.velocity += 0.2 * force - restoring_force - 0.05 * self.velocity
        self.position += self.velocity
        return self.position + rng.normal(0, 0.003)


def optimize_forces(predictor, setpoint, forces):
    """Return the force sequence of least predicted cost, starting the search at `forces`."""
    std = np.full(HORIZON, 0.4 * MAX_FORCE)
    for _ in range(N_ITERATIONS):
        candidates = rng.normal(forces, std, (N_ROLLOUTS, HORIZON)).clip(-MAX_FORCE, MAX_FORCE)
        positions = predictor.simulate(candidates[..., None])
        costs = np.square(positions - setpoint).sum(axis=1)
        costs += 0.02 * np.square(np.diff(candidates)).sum(axis=1)
        elites = candidates[np.argsort(costs)[:N_ELITES]]
        forces = elites.mean(axis=0)
        std = elites.std(axis=0)
    return forces


# Identify the plant from its response to random forces.
train_forces = rng.uniform(-MAX_FORCE, MAX_FORCE, 1500).repeat(2)
train_positions = list(map(Spring().apply_force, train_forces))
model = StreamRegressor(StreamTransformer(100), random_state=0)
model.fit(train_forces[:, None], train_positions)

# Control a new spring, which starts at rest.
setpoints = np.repeat([0.5, -0.4, 0.2], 40)
spring = Spring()
predictor = model.live(history=np.zeros((50, 1)), history_y=np.zeros(50))
forces = np.zeros(HORIZON)
applied_forces = []
positions = []
for setpoint in setpoints:
    forces = optimize_forces(predictor, setpoint, np.append(forces[1:], forces[-1]))
    applied_forces.append(forces[0])
    positions.append(spring.apply_force(forces[0]))
    predictor.step(forces[0], positions[-1], learn=False)

static_positions = list(map(Spring().apply_force, setpoints + setpoints**3))
_, (position_ax, force_ax) = plt.subplots(2, figsize=(9, 6), sharex=True, layout="constrained")
position_ax.plot(setpoints, "k", linewidth=4, alpha=0.3, label="setpoint")
for name, values in [("static force", static_positions), ("predictive control", positions)]:
    position_ax.plot(values, label=f"{name}: MAE {np.abs(values - setpoints).mean():.3f}")
position_ax.set(ylabel="position")
position_ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
force_ax.plot(applied_forces, "C1", drawstyle="steps-post")
force_ax.set(ylabel="force", xlabel="step")
plt.show()
