"""
Anomaly detection in sensor data
================================

A detector is fitted on three weeks of normal readings from two sensors. In the following weeks, one
sensor freezes for some hours, and the other has a single spike. Both stay within their normal
range, so no fixed limit would find them.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_esn import StreamAnomalyDetector
from sklearn_esn.plotting import AnomalyDisplay

times = pd.date_range("2024-03-01", periods=5000, freq="10min")
phases = 2 * np.pi * np.arange(len(times)) / 144
noise = np.random.default_rng(0).normal(size=(2, len(times)))
sensors = pd.DataFrame(
    {
        "temperature": 20 + 4 * np.sin(phases) + 0.1 * noise[0],
        "pressure": 5 + np.cos(phases) + 0.4 * np.sin(3 * phases) + 0.03 * noise[1],
    },
    index=times,
)
sensors.iloc[3600:3660, 0] = sensors.iloc[3600, 0]
sensors.iloc[4536, 1] += 1.2

detector = StreamAnomalyDetector(random_state=0).fit(sensors[:3000])
print(detector.find_anomalies(sensors[3000:]).to_string())

_, axes = plt.subplots(2, sharex=True, figsize=(10, 6), layout="constrained")
for channel, ax in zip(sensors, axes, strict=True):
    AnomalyDisplay.from_estimator(detector, sensors[3000:], channel=channel, ax=ax)
plt.show()
