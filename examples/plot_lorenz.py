"""
Forecasting the chaotic Lorenz system for nearly 30 Lyapunov times
==================================================================

In the Lorenz system, an error grows by a factor of e per Lyapunov time, which is about 55 steps
here. Such a long valid prediction time requires a one-step error near float64 precision. That in
turn requires a large bias, a short memory and a ridge penalty ``alpha`` below 1e-20, for which the
forecaster switches to a QR solver.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_esn import StreamForecaster, StreamTransformer
from sklearn_esn.datasets import make_lorenz

TIME_STEP = 0.02
LYAPUNOV_EXPONENT = 0.9056

series = make_lorenz(20_000, random_state=0)
lyapunov_times = np.arange(1, 2501) * TIME_STEP * LYAPUNOV_EXPONENT

reservoir = StreamTransformer(
    1000, input_scaling=0.3, bias_scaling=2, spectral_radius=0.1, leak_rate=1
)
model = StreamForecaster(reservoir, horizon=500, lags=1, detrend=False, random_state=0)
model.fit(series[:10_000])

origins = range(10_000, 17_500, 500)
y_pred = np.array([model.forecast(2500, history=series[:origin]) for origin in origins])
y_true = np.array([series[origin : origin + 2500] for origin in origins])
errors = np.sqrt(np.mean(((y_pred - y_true) / series.std(axis=0)) ** 2, axis=2))
valid_time = np.median(lyapunov_times[np.argmax(errors > 0.4, axis=1)])
print(f"alpha {model.alpha_:.0e}, median valid prediction time {valid_time:.1f}")

_, (top, bottom) = plt.subplots(2, sharex=True, figsize=(9, 5), layout="constrained")
top.plot(lyapunov_times, y_true[0, :, 0], "k", linewidth=0.8, label="observed")
top.plot(lyapunov_times, y_pred[0, :, 0], "C1--", linewidth=0.8, label="forecast")
top.set(ylabel="x, first forecast origin")
top.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
bottom.semilogy(lyapunov_times, errors.T, "C0", linewidth=0.5, alpha=0.5)
label = f"median time to an NRMSE of 0.4: {valid_time:.1f}"
bottom.axvline(valid_time, color="k", linestyle=":", label=label)
bottom.set(xlabel="Lyapunov times", ylabel=f"NRMSE, {len(origins)} origins")
bottom.legend(loc="upper left")
plt.show()
