"""
Heartbeat classification with reservoir features and an MLP
===========================================================

The published heartbeat classifier splits a beat into eight windows of 25 values and feeds them to
625 ReLU units. The last state is the input of a 625-1000-1000-5 multilayer perceptron (MLP), which
is trained for 120 epochs on 15,000 beats and evaluated on 3,000. This example compares it with the
default transformer followed by a default ``MLPClassifier``.

Pass the path of a heartbeat CSV to run it at that size, which takes several minutes. By default it
uses 900 synthetic beats, whose scores say nothing about performance on real ones.
"""

import sys
import warnings

import matplotlib.pyplot as plt
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import ConfusionMatrixDisplay, accuracy_score, f1_score
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

from sklearn_esn import ReservoirTransformer
from sklearn_esn.datasets import load_heartbeats, make_heartbeats

X, y = load_heartbeats(sys.argv[1]) if sys.argv[1:] else make_heartbeats(900, random_state=0)
n_test = min(len(y) // 6, 3000)
X_train, X_test, y_train, y_test = train_test_split(
    X.astype("float32"), y, train_size=5 * n_test, test_size=n_test, stratify=y, random_state=0
)

models = {
    "published": make_pipeline(
        ReservoirTransformer(
            reservoir_size=625,
            density=0.1,
            activation="relu",
            window=25,
            pooling="last",
            bias_scaling=0,
            standardize_input=False,
            random_state=0,
        ),
        MLPClassifier(
            (1000, 1000),
            batch_size=250,
            learning_rate_init=0.001,
            max_iter=120,
            n_iter_no_change=120,
            random_state=0,
        ),
    ),
    "default": make_pipeline(ReservoirTransformer(random_state=0), MLPClassifier(random_state=0)),
}

warnings.simplefilter("ignore", ConvergenceWarning)  # the number of epochs is fixed
_, axes = plt.subplots(1, 2, figsize=(9, 4.5), layout="constrained")
for ax, (name, model) in zip(axes, models.items(), strict=True):
    y_pred = model.fit(X_train, y_train).predict(X_test)
    accuracy = accuracy_score(y_test, y_pred)
    macro_f1 = f1_score(y_test, y_pred, average="macro")
    ax.set_title(f"{name}: accuracy {accuracy:.3f}, macro-F1 {macro_f1:.3f}")
    print(ax.get_title())
    ConfusionMatrixDisplay.from_predictions(y_test, y_pred, ax=ax, colorbar=False, cmap="Blues")
plt.show()
