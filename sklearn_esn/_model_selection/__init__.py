"""Hyperparameter grids, coordinate search and trial budgets."""
