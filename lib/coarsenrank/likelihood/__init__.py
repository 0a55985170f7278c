"""The Plackett-Luce likelihood and its derivatives over packed lists, on NumPy and SciPy alone."""
