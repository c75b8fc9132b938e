"""
Explaining a prediction with feature attribution
================================================

One class contains a short burst at a random position in the second of three noisy channels. Given
only the class labels, the classifier learns to ignore the other channels, and the attribution map
localizes the burst.
"""

import numpy as np

from sklearn_esn import ReservoirClassifier
from sklearn_esn.plotting import AttributionDisplay

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 200, 3))
y = np.arange(120) % 2
burst_starts = rng.integers(180, size=120)
for row in np.flatnonzero(y):
    X[row, burst_starts[row] : burst_starts[row] + 20, 1] += 3 * np.sin(np.arange(20))

model = ReservoirClassifier(random_state=0).fit(X[:100], y[:100])
print("Accuracy:", model.score(X[100:], y[100:]))
print("Channel weights:", model.transformer_.channel_weights_.round(2))
print("Views:", model.transformer_.views_)

display = AttributionDisplay.from_estimator(model, X, index=101, linewidth=0.8)
display.figure_.colorbar(display.image_, label="Contribution to the class score")
display.ax_.set_title(f"The burst is at steps {burst_starts[101]} to {burst_starts[101] + 19}")
