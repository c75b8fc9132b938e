"""
ECG beat classification for a new patient
=========================================

A classifier is trained on ten patients and then labels the raw ECG of another. That recording has a
different sampling rate and unit, baseline wander, and a signal dropout from a loose electrode. The
patients are synthetic, so the result says nothing about real ones: see :doc:`/heartbeats` for
scores on real data.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_esn import ecg

# For annotated WFDB records, use: X, y, subjects = ecg.load_beats(directory)
patients = [ecg.make_recording(120, fs=360, random_state=seed) for seed in range(10)]
X = pd.concat(ecg.cut_beats(signal, 360, peaks) for signal, peaks, _ in patients)
y = np.concatenate([labels for *_, labels in patients])
subjects = np.repeat(range(10), [len(labels) for *_, labels in patients])
classifier = ecg.fit_classifier(X, y, subjects, n_generated=20, random_state=0)

fs = 250
millivolts, _, _ = ecg.make_recording(60, fs=fs, random_state=11)
signal = 1000 * millivolts + 300 * np.sin(np.arange(len(millivolts)) / fs)
signal[30 * fs : 33 * fs] = 0

labels = ecg.label_beats(classifier, signal, fs)
print(labels[labels["label"] != "N"].round(2).to_string(index=False))
ecg.plot_strip(signal, fs, labels, start=18, duration=20).set_ylabel("µV")
plt.show()
