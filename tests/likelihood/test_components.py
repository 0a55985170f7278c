import operator
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from coarsenrank.likelihood.components import ContractedGraph
from coarsenrank.likelihood.lists import Block, ListBatch
from coarsenrank.preprocessing.batches import build_block

ITEM_COUNT = 30


def draw_batch(rng):
    length, list_count = rng.integers(2, 5), rng.integers(1, 4)
    items = rng.random((ITEM_COUNT, list_count)).argsort(axis=0)[:length]
    depth = rng.integers(1, length + 1)
    if depth < length and rng.random() < 0.5:
        return ListBatch(items, depth)
    tiers = np.zeros((depth, list_count), np.uint8)
    tiers[0] = depth
    return ListBatch(items, depth, tiers)


def list_all_edges(batches):
    """A winner points to every other item of its stage."""
    adjacency = np.zeros((ITEM_COUNT, ITEM_COUNT), bool)
    for batch in batches:
        for items in batch.items.T:
            for rank in range(batch.depth):
                adjacency[items[rank], items[rank if batch.tier_sizes is None else 0 :]] = True
    return adjacency


@pytest.mark.parametrize("connection", ["weak", "strong"])
@given(seed=st.integers(0, 10**6))
def test_merged_partitions_find_the_components_of_the_whole_graph(connection, seed):
    rng = np.random.default_rng(seed)
    batches = [draw_batch(rng) for _ in range(rng.integers(1, 25))]
    graphs = [
        ContractedGraph.from_block(build_block([batch], ITEM_COUNT), connection)
        for batch in batches
    ]

    labels = reduce(operator.add, graphs).compute_labels()

    _, expected = connected_components(list_all_edges(batches), connection=connection)
    assert ((labels[:, None] == labels) == (expected[:, None] == expected)).all()


def test_edge_outside_the_sample_joins_two_components():
    winners = np.tile([0, 0, 0, 2, 2], 1000)
    items = np.stack([winners, winners + 1])
    items[:, 1] = 1, 2
    assert not ContractedGraph.from_block(Block([ListBatch(items, 1)], 4)).compute_labels().any()


def test_uncontracted_edges_join_components_after_a_merge():
    blocks = [
        Block([ListBatch(np.array([[0], [1]]), 1)], 8, np.array(indices))
        for indices in ([1, 5], [5, 6])
    ]
    first, second = map(ContractedGraph.from_block, blocks)
    assert (first + second).compute_labels().tolist() == [0, 1, 2, 3, 4, 1, 1, 5]
