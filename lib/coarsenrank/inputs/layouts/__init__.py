"""Layouts convert a table's columns to preference lists, and count the dropped rows by reason."""

from coarsenrank.inputs.layouts.alternatives import Alternatives
from coarsenrank.inputs.layouts.arrays import Choices, Lists
from coarsenrank.inputs.layouts.base import Layout
from coarsenrank.inputs.layouts.long import Impressions, Rankings
from coarsenrank.inputs.layouts.pairs import Pairs, Votes
from coarsenrank.inputs.layouts.wide import Ballots, Grid

__all__ = [
    "Alternatives",
    "Ballots",
    "Choices",
    "Grid",
    "Impressions",
    "Layout",
    "Lists",
    "Pairs",
    "Rankings",
    "Votes",
]
