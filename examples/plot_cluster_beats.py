"""
Time series clustering of heartbeats
====================================

Reservoir features do not depend on labels, so they also suit unsupervised learning. Here k-means
clusters heartbeats by their raw values, their principal components and their reservoir features.
The labels are used only to color the plots and to compute the adjusted Rand index (ARI), which is
0 for a random clustering and 1 for a perfect one.

Pass the path of a heartbeat CSV to use real data. By default the beats are synthetic, and their
scores say nothing about performance on real ones.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from sklearn_esn import ReservoirTransformer
from sklearn_esn.datasets import load_heartbeats, make_heartbeats

X, y = load_heartbeats(sys.argv[1]) if sys.argv[1:] else make_heartbeats(3000, random_state=0)

# Undersample to 200 beats per class. Otherwise k-means would only subdivide the normal class.
order = np.random.default_rng(0).permutation(len(y))
rows = np.concatenate([order[y[order] == label][:200] for label in np.unique(y)])
X, y = X[rows].astype("float32"), y[rows]

feature_sets = {
    "raw values": X,
    "10 principal components": PCA(10, random_state=0).fit_transform(X),
    "reservoir": ReservoirTransformer(random_state=0).fit_transform(X),
}

for name, features in feature_sets.items():
    clusters = KMeans(len(set(y)), n_init=10, random_state=0).fit_predict(features)
    print(f"{name}: ARI {adjusted_rand_score(y, clusters):.2f}")

figure, axes = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
for ax, name in zip(axes, ["raw values", "reservoir"], strict=True):
    projection = PCA(2, random_state=0).fit_transform(feature_sets[name])
    for label in np.unique(y):
        ax.scatter(*projection[y == label].T, s=6, label="NSVFQ"[label])
    ax.set(title=f"{name}, first two principal components", xticks=[], yticks=[])
figure.legend(*ax.get_legend_handles_labels(), loc="outside right", title="class", markerscale=2)
plt.show()
