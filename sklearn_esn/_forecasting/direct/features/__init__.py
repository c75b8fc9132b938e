"""Feature extraction. Editing any file in this directory recompiles its Numba kernel."""
