"""Connected components of the comparison graph, found in one pass without storing its edges."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from coarsenrank.likelihood.lists import Block, ListBatch
from coarsenrank.numerics.arrays import Ints

Connection = Literal["weak", "strong"]


@dataclass
class ContractedGraph:
    """The graph in which a winner points to the pairs that it beat.

    Weak components are pairs that met, even indirectly. In a strong one, each pair beat every
    other, even indirectly. A component is contracted to its representative as soon as it is found,
    so almost all later edges are self-loops and are skipped.

    Attributes:
        representatives: for each node, the node that stands for its component.
        edges: (2, edge_count) winners and losers that are not yet contracted.
        nodes: the group's index of each node, if the graph is of one block's pairs only.
    """

    connection: Connection
    node_count: int
    representatives: Ints
    edges: Ints
    nodes: Ints | None = None

    @classmethod
    def from_block(cls, block: Block, connection: Connection = "weak") -> ContractedGraph:
        nodes, no_edges = np.arange(block.size, dtype=np.int32), np.empty((2, 0), np.int32)
        graph = cls(connection, block.pair_count, nodes, no_edges, block.pair_indices)
        # A sample of a few edges per node joins most nodes at a fraction of the cost.
        for stride in sorted({max(1, block.entry_count // (4 * block.size)), 1}, reverse=True):
            if (graph.representatives != graph.representatives[0]).any():
                sample = (batch.select_lists(slice(None, None, stride)) for batch in block.batches)
                found = (edges for batch in sample for edges in graph._find_edges(batch))
                graph.edges = np.hstack([graph.edges, *found])
                graph._contract_edges()
        return graph

    def __add__(self, other: ContractedGraph) -> ContractedGraph:
        graph = self._expand_nodes()
        edges = graph.representatives[other._list_group_edges()]
        graph.edges = np.hstack([graph.edges, edges.compress(edges[0] != edges[1], axis=1)])
        # Contracting costs as much for a node as for an edge, so a few edges wait for more.
        if graph.edges.size >= graph.node_count:
            graph._contract_edges()
        return graph

    def compute_labels(self) -> Ints:
        """Return each pair's component, numbered by first pair so that blocks play no part."""
        representatives, pairs = self.contract_all().representatives, np.arange(self.node_count)
        firsts = np.empty_like(pairs)
        firsts[representatives[::-1]] = pairs[::-1]
        firsts = firsts[representatives]
        return (np.cumsum(firsts == pairs, dtype=np.int32) - 1)[firsts]

    def contract_all(self) -> ContractedGraph:
        """Return the graph over all the group's pairs, with edges only between components."""
        graph = self._expand_nodes()
        graph._contract_edges()
        return graph

    def _expand_nodes(self) -> ContractedGraph:
        if self.nodes is None:
            return self
        nodes = np.arange(self.node_count, dtype=np.int32)
        return ContractedGraph(self.connection, self.node_count, nodes, self._list_group_edges())

    def _list_group_edges(self) -> Ints:
        members = np.flatnonzero(self.representatives != np.arange(self.representatives.size))
        edges = np.stack([members.astype(np.int32), self.representatives[members]])
        if self.connection == "strong":
            edges = np.hstack([edges, edges[::-1]])
        edges = np.hstack([edges, self.edges])
        return edges if self.nodes is None else self.nodes[edges].astype(np.int32)

    def _find_edges(self, batch: ListBatch) -> Iterator[Ints]:
        """A path down each list has the same reachability as all its ordered pairs."""
        nodes = self.representatives.take(batch.items)
        above, below = nodes[np.minimum(np.arange(batch.length - 1), batch.depth - 1)], nodes[1:]
        differ = above != below
        yield np.stack([above[differ], below[differ]])
        if batch.tier_sizes is not None:
            ranked = slice(batch.depth - 1)
            is_tie = differ[ranked] & (batch.tier_sizes[1:] == 0)
            yield np.stack([below[ranked][is_tie], above[ranked][is_tie]])

    def _contract_edges(self) -> None:
        edges, size = self.edges, self.representatives.size
        if edges.size == 0:
            return
        graph = coo_matrix((np.ones(edges.shape[1]), tuple(edges)), (size, size)).tocsr()
        count, labels = connected_components(graph, connection=self.connection)
        members = np.empty(count, np.int32)
        members[labels] = np.arange(size)
        self.representatives, self.edges = members[labels][self.representatives], edges[:, :0]
        if self.connection == "strong":
            edges = members[labels][np.stack(graph.nonzero())]
            self.edges = edges.compress(edges[0] != edges[1], axis=1)
