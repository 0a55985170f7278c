"""Grouped sums against NumPy, and the distinct-count sketch."""

import numpy as np
import pytest

from coarsenrank.numerics.accumulators import DistinctCountSketch, ScatterAddAccumulator
from coarsenrank.numerics.grouping import Grouping
from coarsenrank.numerics.hashing import hash_integers


@pytest.mark.parametrize("size", [1, 3, 64, 65, 250])
def test_accumulator_matches_numpy_at_any_size(size):
    rng, expected = np.random.default_rng(size), np.zeros((2, size))
    sums = ScatterAddAccumulator(size, 2)
    for list_count in (1, 2, 7, 300):
        indices = rng.integers(size, size=(3, list_count), dtype=np.uint8)
        values = rng.normal(size=(3, list_count)), rng.normal(size=list_count)
        sums += ScatterAddAccumulator(size, 2).add_values(indices, *values)
        for total, value in zip(expected, values, strict=True):
            np.add.at(total, indices.ravel(), np.broadcast_to(value, indices.shape).ravel())
    np.testing.assert_allclose(sums.to_array(), expected, atol=1e-12)


@pytest.mark.parametrize("longest_run", [1, 40])
@pytest.mark.parametrize("shape", [(), (1,), (3,)])
def test_groups_are_summed_whether_or_not_their_rows_are_adjacent(longest_run, shape):
    rng = np.random.default_rng(0)
    codes = rng.choice([0, 2, 5], 50).repeat(rng.integers(1, longest_run + 1, 50))
    values = rng.normal(size=(codes.size, *shape))
    expected = [values[codes == group].sum(axis=0) for group in range(6)]
    np.testing.assert_allclose(Grouping(codes).sum_groups(values), expected, atol=1e-12)


@pytest.mark.parametrize(("distinct_count", "error"), [(100, 0), (300_000, 0.05)])
def test_merged_sketches_estimate_the_distinct_count(distinct_count, error):
    hashes = hash_integers(np.arange(distinct_count))
    first, second = map(
        DistinctCountSketch.from_hashes, (hashes[: distinct_count // 2 + 9], hashes[9:])
    )
    assert (first + second).estimate_count() == pytest.approx(distinct_count, rel=error)
