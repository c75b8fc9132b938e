"""
Diagnosing reservoir stability
==============================

A stable reservoir and a chaotic one receive the same series. The plots show the difference, and
:func:`~sklearn_esn.diagnostics.report` summarizes it as text.
"""

import matplotlib.pyplot as plt

from sklearn_esn import StreamTransformer, datasets, diagnostics, plotting

X = datasets.make_mackey_glass(2000, random_state=0)[:, None]
reservoirs = {
    "Stable": StreamTransformer(300, spectral_radius=0.9, random_state=0).fit(X),
    "Chaotic": StreamTransformer(300, spectral_radius=3.0, random_state=0).fit(X),
}

# %%
# The stable reservoir has the echo state property: it follows its input and forgets its initial
# state. The trajectory of the chaotic reservoir keeps depending on its initial state.

figure, axes = plt.subplots(2, 3, figsize=(12, 7), layout="constrained")
for (name, reservoir), row in zip(reservoirs.items(), axes, strict=True):
    plotting.EigenvalueDisplay.from_estimator(reservoir, ax=row[0])
    plotting.StatesDisplay.from_estimator(reservoir, X, n_steps=100, n_units=4, ax=row[1])
    row[0].set_title(f"{name}: eigenvalues")
    row[1].set_title(f"{name}: states of four units")
    plotting.StateNormDisplay.from_estimator(reservoir, X, name=name, ax=axes[0, 2])
    plotting.FadingDisplay.from_estimator(reservoir, X, n_steps=80, name=name, ax=axes[1, 2])
axes[0, 2].set_title("State norm")
axes[1, 2].set_title("Dependence on the initial state")
plt.show()

# %%
# The report identifies the problem and the hyperparameter to change.

for name, reservoir in reservoirs.items():
    print(f"--- {name}\n{diagnostics.report(reservoir, X)}\n")
