"""Pseudo-random numbers that depend on content, not on row order or partitioning."""

from __future__ import annotations

import numpy as np

from coarsenrank.numerics.arrays import Floats, Ints


def hash_integers(values: Ints) -> Ints:
    """Return a 64-bit hash of each integer: the finalizer of SplitMix64."""
    bits = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))


def assign_buckets(keys: Ints, bucket_count: int) -> Ints:
    """Return each key's hash bucket."""
    return (hash_integers(keys) % np.uint64(bucket_count)).astype(np.intp)


def draw_random_signs(keys: Ints, seeds: range) -> Floats:
    """Return ±1 in shape (key_count, seed_count). A row depends on its key alone."""
    bits = hash_integers(hash_integers(keys)[:, None] + np.array(seeds, np.uint64))
    return 1.0 - 2.0 * (bits >> np.uint64(63))
