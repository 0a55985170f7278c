"""Kendall agreement and top-k overlap."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coarsenrank.evaluation.agreement import compute_kendall_agreement, compute_top_overlap

ROWS = st.tuples(
    st.integers(0, 3), st.sampled_from([0, 1, 2, 2.5, math.nan]), st.sampled_from("xy")
)


@given(st.lists(ROWS, min_size=1, max_size=25))
def test_agreement_equals_share_of_concordant_pairs(rows):
    filled = [(true, -1 if math.isnan(score) else score, segment) for true, score, segment in rows]
    concordances = [
        (np.sign(a[1] - b[1]) + 1) / 2
        for a, b in itertools.permutations(filled, 2)
        if a[2] == b[2] and a[0] > b[0]
    ]
    expected = np.mean(concordances) if concordances else math.nan
    assert compute_kendall_agreement(*zip(*rows, strict=True)) == pytest.approx(
        expected, nan_ok=True
    )


def test_agreement_scales_to_many_items():
    item_count = 300_000
    scores = np.roll(np.arange(item_count), 1)  # ranks the worst item first
    assert compute_kendall_agreement(np.arange(item_count), scores) == pytest.approx(
        1 - 2 / item_count, abs=1e-12
    )


@pytest.mark.parametrize(
    ("truth", "scores", "expected"),
    [
        ([4, 3, 2, 1], [3, 4, 1, 2], 1),
        ([4, 3, 2, 1], [4, 1, 3, 2], 0.5),
        ([4, 3, 2, 1], [0, 0, 0, 0], 0.5),
        ([4, 3, 2, 1], [math.nan, math.nan, 1, 2], 0),
        ([4, 3, 3, 1], [4, 1, 3, 2], 1),
        ([4, 3, 3, 1], [1, 4, 3, 2], 0.5),
    ],
)
def test_top_overlap_does_not_break_ties_by_input_order(truth, scores, expected):
    assert compute_top_overlap(truth, scores, 2) == expected


def test_top_overlap_is_computed_within_segments():
    assert compute_top_overlap([9, 8, 2, 1], [1, 0, 5, 6], 1, list("xxyy")) == 0.5
