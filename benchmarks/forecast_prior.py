"""Rebuild the direct forecaster's shipped prior from seeded simulations.

python benchmarks/forecast_prior.py
"""

from sklearn_esn._forecasting.direct.prior import PRIOR_FILE, save_prior
from sklearn_esn._forecasting.direct.simulation import build_prior

if __name__ == "__main__":
    save_prior(build_prior(), PRIOR_FILE)
