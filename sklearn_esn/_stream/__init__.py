"""Estimators for which a row is one time step."""
