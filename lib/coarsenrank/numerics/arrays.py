"""Array type aliases, and operations on sorted or repeated keys."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The aliases document intent. NumPy's annotations are too coarse to check element types.
Floats = NDArray[Any]
Ints = NDArray[Any]
Mask = NDArray[np.bool_]

TINY = 1e-300


def dot(first: Floats, second: Floats) -> Floats:
    """Inner product by column. It avoids BLAS, whose idle threads spin on the workers' cores."""
    return np.einsum("i...,i...->...", first, second)


def find_run_starts(values: Ints) -> Ints:
    """Return the index at which each run of equal values begins."""
    return np.flatnonzero(np.concatenate([[values.size > 0], values[1:] != values[:-1]]))


def group_indices(values: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each distinct value, a small non-negative integer, with its ascending indices."""
    order = np.argsort(values.astype(np.min_scalar_type(values.max(initial=0))), kind="stable")
    for indices in np.split(order, find_run_starts(values[order])[1:]):
        if indices.size:
            yield int(values[indices[0]]), indices


def find_distinct_keys(keys: Ints) -> tuple[Ints, Ints]:
    """`np.unique(keys, return_inverse=True)` for non-negative int64 keys, but faster."""
    ordered, order = sort_keys(keys)
    is_first, inverse = np.ones(keys.size, bool), np.empty(keys.size, np.intp)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
    inverse[order] = np.cumsum(is_first) - 1
    return ordered[is_first], inverse


def mark_duplicates(keys: Ints) -> Mask:
    """Return which of the non-negative int64 `keys` occur more than once."""
    ordered, order = sort_keys(keys)
    repeats, is_duplicate = np.flatnonzero(ordered[1:] == ordered[:-1]), np.zeros(keys.size, bool)
    is_duplicate[order[repeats]] = is_duplicate[order[repeats + 1]] = True
    return is_duplicate


def sort_keys(keys: Ints) -> tuple[Ints, Ints]:
    """Return the sorted non-negative int64 `keys` and their stable `argsort`.

    Sorting keys that carry their index in the low bits is several times faster than `argsort`.
    """
    index_bits = keys.size.bit_length()
    if int(keys.max(initial=0)).bit_length() + index_bits > 63:
        return keys[order := np.argsort(keys, kind="stable")], order
    packed = keys << index_bits
    packed |= np.arange(keys.size)
    packed.sort()
    order = packed & (2**index_bits - 1)
    packed >>= index_bits
    return packed, order


def look_up_sorted(sorted_keys: Ints, values: Floats, keys: Ints, default: float) -> Floats:
    """Return the value of each of `keys`, or `default` if `sorted_keys` lacks it."""
    if not sorted_keys.size:
        return np.full(keys.shape, default)
    indices = np.searchsorted(sorted_keys, keys).clip(max=sorted_keys.size - 1)
    return np.where(sorted_keys[indices] == keys, values[indices], default)


def narrow_integers(values: Ints) -> Ints:
    """Return non-negative integers in the smallest unsigned type that holds them."""
    return values.astype(np.min_scalar_type(int(values.max(initial=0))), copy=False)
