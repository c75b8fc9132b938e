"""
Anomaly detection for heartbeats
================================

This is novelty detection: the models are fitted on normal beats only. The anomaly score of a new
beat is its mean distance to the five nearest normal beats. Distances are computed on the raw
values, on their principal components and on reservoir features, and compared by ROC AUC.

Pass the path of a heartbeat CSV to use real data. By default the beats are synthetic, and their
scores say nothing about performance on real ones.
"""

import sys

import matplotlib.pyplot as plt
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import FunctionTransformer

from sklearn_esn import ReservoirTransformer
from sklearn_esn.datasets import load_heartbeats, make_heartbeats

X, y = load_heartbeats(sys.argv[1]) if sys.argv[1:] else make_heartbeats(2000, random_state=0)
split_size = min(len(y) // 2, 5000)
X_train, X_test, y_train, y_test = train_test_split(
    X.astype("float32"), y, train_size=split_size, test_size=split_size, random_state=0
)
X_normal = X_train[y_train == 0]
is_abnormal = y_test != 0

transformers = {
    "raw values": FunctionTransformer(),
    "10 principal components": PCA(10, random_state=0),
    "reservoir": ReservoirTransformer(random_state=0),
}

_, ax = plt.subplots(figsize=(5.5, 5), layout="constrained")
for name, transformer in transformers.items():
    neighbors = NearestNeighbors(n_neighbors=5).fit(transformer.fit_transform(X_normal))
    distances, _ = neighbors.kneighbors(transformer.transform(X_test))
    anomaly_scores = distances.mean(axis=1)
    label = f"{name}: ROC AUC {roc_auc_score(is_abnormal, anomaly_scores):.3f}"
    print(label)
    false_positive_rate, true_positive_rate, _ = roc_curve(is_abnormal, anomaly_scores)
    ax.plot(false_positive_rate, true_positive_rate, label=label)
ax.set(xlabel="false positive rate", ylabel="true positive rate")
ax.legend()
plt.show()
