"""`StreamForecaster`, `LiveForecaster` and their two models, `direct` and `closed_loop`."""
