"""The `Reservoir*` estimators, for which each sample is a whole sequence."""
