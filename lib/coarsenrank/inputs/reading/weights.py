"""Tests of whether a column is a row count, or an item attribute such as a weight class."""

from __future__ import annotations

import numpy as np

from coarsenrank.inputs.layouts.base import RowLayout
from coarsenrank.inputs.layouts.long import LongLayout
from coarsenrank.inputs.sample import TableSample
from coarsenrank.inputs.segments import combine_codes
from coarsenrank.numerics.arrays import Ints

# Counts nearly always include values below 20; body weights in kilograms or pounds do not.
MIN_BODY_WEIGHT, MAX_WEIGHT_CLASS_RATIO = 20, 5
MIN_SAME_ITEM_PAIRS = 20


def explain_invalid_weight(name: str, layout: RowLayout, sample: TableSample) -> str | None:
    """Return the reason why column `name` is unlikely to be a row count, or None."""
    if is_varying_within_lists(name, layout, sample):
        return "differs within a list"
    if (
        layout.sides == 2
        and layout.item_roles
        and (_is_weight_class(name, layout, sample) or is_item_attribute(name, layout, sample))
    ):
        return "looks like a property of the items"
    return None


def is_varying_within_lists(name: str, layout: RowLayout, sample: TableSample) -> bool:
    if not isinstance(layout, LongLayout):
        return False
    is_present = sample.get_labels(name).notna().to_numpy()
    lists, values = (
        sample.encode_rows(*layout.get_key_columns())[is_present],
        sample.encode_rows(name)[is_present],
    )
    return _count_equal_pairs(lists, values) < _count_equal_pairs(lists)


def is_item_attribute(name: str, layout: RowLayout, sample: TableSample) -> bool:
    """Whether two rows of an item share a value far more often than any two rows of a segment."""
    sides = [
        sample.get_labels(column)
        for role in layout.item_roles
        for column in layout.get_column_names(role)
    ]
    items = np.unique(np.concatenate(sides).astype(str), return_inverse=True)[1]
    values = np.tile(sample.encode_rows(name), len(sides))
    segments = np.tile(sample.encode_rows(*layout.get_column_names("segment")), len(sides))
    if (same_item_count := _count_equal_pairs(segments, items)) < MIN_SAME_ITEM_PAIRS:
        return False
    chance_agreement = _count_equal_pairs(segments, values) / _count_equal_pairs(segments)
    return (
        _count_equal_pairs(segments, items, values) / same_item_count > (1 + chance_agreement) / 2
    )


def _is_weight_class(name: str, layout: RowLayout, sample: TableSample) -> bool:
    """Whether the values are in the range of body weights, and constant for repeated pairings."""
    values = sample.get_numbers(name)
    values = values[np.isfinite(values)]
    if not values.size or not MIN_BODY_WEIGHT <= values.min() < values.max():
        return False
    sides = [column for role in layout.item_roles for column in layout.get_column_names(role)]
    pairings = sample.encode_rows(*sides, *layout.get_column_names("segment"))
    same_weight_count = _count_equal_pairs(pairings, sample.encode_rows(name))
    return (
        values.max() <= MAX_WEIGHT_CLASS_RATIO * values.min()
        and 2 * same_weight_count > _count_equal_pairs(pairings)
    )


def _count_equal_pairs(*codes: Ints) -> float:
    """Count the pairs of rows that are equal in all of `codes`."""
    sizes = np.bincount(combine_codes(codes))
    return float(sizes @ (sizes - 1)) / 2
