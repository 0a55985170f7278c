"""Array primitives on NumPy and SciPy. They know neither lists nor models."""
