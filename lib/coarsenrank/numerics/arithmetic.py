"""Column operations for formulas that are evaluated both in NumPy and as Spark expressions."""

from typing import Any

import numpy as np

from coarsenrank.numerics.arrays import Floats

# An array, a Spark column or a scalar. A missing value is NaN in NumPy and null on Spark.
Column = Any


class Arithmetic:
    """The NumPy implementation of the operations other than + − × ÷. Missing values propagate."""

    def is_present(self, values: Column) -> Column:
        return ~np.isnan(values)

    def where(self, condition: Column, values: Column, otherwise: Column) -> Column:
        return np.where(condition, values, otherwise)

    def fill_missing(self, values: Column, otherwise: Column) -> Column:
        return np.where(np.isnan(values), otherwise, values)

    def clip(self, values: Column, low: float, high: float) -> Column:
        return np.clip(values, low, high)

    def log(self, values: Column) -> Column:
        return np.log(values)

    def interpolate_table(self, table: Floats, indices: Column) -> Column:
        """Interpolate `table` linearly at fractional `indices`, which must be within its bounds."""
        is_present = ~np.isnan(indices)
        lower_indices = np.where(is_present, indices, 0).astype(np.intp)
        return table.take(lower_indices) + np.diff(table, append=0).take(lower_indices) * (
            indices - lower_indices
        )


NUMPY = Arithmetic()
