"""Channel statistics, scaling, imputation and one-hot encoding."""
