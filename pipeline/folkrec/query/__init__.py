"""Answers from a finished store. Looking up a stored list imports neither Dask nor numba."""
