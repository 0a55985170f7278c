"""Laplace's approximation to the posterior, and ranges of ranks."""
