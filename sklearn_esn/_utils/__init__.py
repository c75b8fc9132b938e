"""Validation, array conversion, memory limits, threading, BLAS and JIT compilation."""
