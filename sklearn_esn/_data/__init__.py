"""Containers for collections of time series."""
