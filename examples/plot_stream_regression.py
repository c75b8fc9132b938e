"""
Time series regression on NARMA-10
==================================

The output of the NARMA-10 system depends nonlinearly on its last ten inputs. `StreamRegressor`
tunes the reservoir's hyperparameters on the training data. It predicts from the state at the end of
training, so there is no initial transient. A reservoir of the same size with fixed, conventional
hyperparameters shows the gain from tuning.
"""

import matplotlib.pyplot as plt

from sklearn_esn import StreamRegressor, StreamTransformer
from sklearn_esn.datasets import make_narma

X, y = make_narma(4000, random_state=1)
untuned = StreamTransformer(300, spectral_radius=0.9, leak_rate=1, input_scaling=1, bias_scaling=1)

_, (top, bottom) = plt.subplots(2, sharex=True, layout="constrained")
top.plot(y[3000:3100], "k.", label="observed")
for name, transformer in {"untuned": untuned, "tuned": StreamTransformer(300)}.items():
    model = StreamRegressor(transformer, random_state=0).fit(X[:3000], y[:3000])
    y_pred = model.predict(X[3000:3100])
    top.plot(y_pred, label=f"{name}: NMSE {1 - model.score(X[3000:], y[3000:]):.3f}")
    bottom.plot(y_pred - y[3000:3100])
print(model.best_params_)

top.set(ylabel="output")
top.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
bottom.set(xlabel="steps after the training data", ylabel="prediction error")
plt.show()
