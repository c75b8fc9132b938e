"""
Stepping a reservoir manually
=============================

A reservoir receives one window of a sine wave and then runs without input for 20 steps. An observer
callback records the norm of each state. The spectral radius determines how fast the state decays.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_esn import Reservoir

window = np.sin(np.linspace(0, 2 * np.pi, 25))


def compute_state_norms(spectral_radius):
    norms = []
    reservoir = Reservoir(25, 625, density=0.1, spectral_radius=spectral_radius, random_state=0)
    reservoir.observers.append(lambda state: norms.append(np.linalg.norm(state)))
    reservoir.feed(window).run()
    reservoir.run(20)
    return norms


_, ax = plt.subplots(layout="constrained")
for radius in (0.5, 0.9, 1.3):
    ax.semilogy(compute_state_norms(radius), marker="o", label=f"spectral radius {radius}")
ax.set(xlabel="steps without input", ylabel="state norm", xticks=range(0, 21, 5))
ax.legend()
plt.show()
