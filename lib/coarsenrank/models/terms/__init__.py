"""Impression-level terms of the linear predictor. Each has a file here and a line in `registry`."""
