"""The ridge readout of every predictor: statistics, solvers, alpha selection and class scores."""
