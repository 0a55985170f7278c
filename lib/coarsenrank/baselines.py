"""Baseline models: the paper's robust competitors, count-based scores and logged orders."""

from coarsenrank.models.counts import Borda, ClickRate, ClicksOverExpected
from coarsenrank.models.logged import LoggedOrder, ScoreColumn
from coarsenrank.models.paper.crowd_bt import CrowdBT
from coarsenrank.models.paper.peer_grader import PeerGrader

__all__ = [
    "Borda",
    "ClickRate",
    "ClicksOverExpected",
    "CrowdBT",
    "LoggedOrder",
    "PeerGrader",
    "ScoreColumn",
]
