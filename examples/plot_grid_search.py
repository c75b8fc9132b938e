"""
Hyperparameter tuning with grid search
======================================

The transformer is a standard pipeline step, so ``GridSearchCV`` can tune its spectral radius. This
reservoir reads each beat as eight windows and outputs only its last state, so accuracy depends on
its memory: with a small radius it forgets the start of the beat. Over so few steps, a radius above
1 does not reduce accuracy.
"""

import matplotlib.pyplot as plt
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

from sklearn_esn import ReservoirTransformer
from sklearn_esn.datasets import make_heartbeats

X, y = make_heartbeats(2000, random_state=0)
esn = ReservoirTransformer(200, window=25, input_scaling=0.1, pooling="last", random_state=0)
pipeline = Pipeline([("esn", esn), ("clf", RidgeClassifier())])
radii = [0.1, 0.3, 0.6, 0.9, 1.3, 2, 3, 5]
search = GridSearchCV(pipeline, {"esn__spectral_radius": radii}).fit(X, y)
print(f"{search.best_params_}: accuracy {search.best_score_:.3f}")

_, ax = plt.subplots(layout="constrained")
results = search.cv_results_
ax.errorbar(radii, results["mean_test_score"], results["std_test_score"], marker="o")
ax.set(xlabel="spectral radius", ylabel="cross-validated accuracy", xscale="log")
ax.set_xticks(radii, map(str, radii))
plt.show()
