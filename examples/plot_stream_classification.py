"""
Sequence labeling: classifying every time step
==============================================

A noisy signal switches between three waveforms with the same period. A single value does not
identify the waveform, but the reservoir state does, within about one period after each switch.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import signal

from sklearn_esn import StreamClassifier, StreamTransformer

rng = np.random.default_rng(0)
class_indices = (np.cumsum(rng.integers(1, 3, size=60)) % 3).repeat(100)
phase = np.arange(len(class_indices)) * 2 * np.pi / 12.3
waveforms = np.array([np.sin(phase), 0.7 * signal.square(phase), 1.2 * signal.sawtooth(phase)])
X = (class_indices.choose(waveforms) + rng.normal(0, 0.1, len(class_indices)))[:, None]
y = np.array(["sine", "square", "sawtooth"])[class_indices]

model = StreamClassifier(StreamTransformer(200), random_state=0).fit(X[:5000], y[:5000])
accuracy = model.score(X[5000:], y[5000:])

_, (top, bottom) = plt.subplots(2, sharex=True, figsize=(9, 4.5), layout="constrained")
for name, probability in zip(model.classes_, model.predict_proba(X[5000:]).T, strict=True):
    top.plot(np.where(y[5000:] == name, X[5000:, 0], np.nan), linewidth=0.8)
    bottom.plot(probability, label=name)
top.set(ylabel="signal, by true label", title=f"Test accuracy: {accuracy:.1%}")
bottom.set(xlabel="steps after the training data", ylabel="probability")
bottom.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
plt.show()
