"""
Online learning under concept drift
===================================

The online predictor that ``live()`` returns predicts each sample, and then updates its readout from
the target by recursive least squares. Here the system changes after 1,000 steps. A fixed readout
does not recover, one that weights all past samples equally recovers slowly, and one with a
forgetting factor recovers within about 1,000 steps.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_esn import StreamRegressor, StreamTransformer
from sklearn_esn.datasets import make_narma

X, y = make_narma(6000, random_state=1)
y[3000:] += 0.5 * X[2997:-3, 0]  # a new dependence on the input at lag 3
model = StreamRegressor(StreamTransformer(100), random_state=0).fit(X[:2000], y[:2000])

_, ax = plt.subplots(layout="constrained")
for forgetting in (None, 1.0, 0.997):
    predictor = model.live(forgetting=forgetting or 1.0)
    y_pred = [predictor.step(X[t], y[t] if forgetting else None) for t in range(2000, 6000)]
    errors = np.abs(y_pred - y[2000:]).reshape(-1, 50).mean(axis=1)
    label = f"forgetting={forgetting}" if forgetting else "no updates"
    ax.semilogy(np.arange(25, 4000, 50), errors, label=label)
ax.set(xlabel="online steps", ylabel="mean absolute error over 50 steps")
ax.legend()
plt.show()
