"""Rank items from large, noisy click, purchase and vote logs. Start with `coarsenrank.fit`."""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING

# A zip passed to --py-files is not installed, so pip never checks python_requires.
if sys.version_info < (3, 11):  # noqa: UP036
    raise ImportError(
        f"coarsenrank needs Python 3.11 or later, not {sys.version.split()[0]}; on a cluster, "
        "point PYSPARK_PYTHON at one"
    )

from coarsenrank.api import fit
from coarsenrank.baselines import (
    Borda,
    ClickRate,
    ClicksOverExpected,
    CrowdBT,
    LoggedOrder,
    PeerGrader,
    ScoreColumn,
)
from coarsenrank.errors import CoarsenRankError, ConfigError, DataError
from coarsenrank.inputs.catalogue import Catalogue
from coarsenrank.inputs.layouts import (
    Alternatives,
    Ballots,
    Choices,
    Grid,
    Impressions,
    Layout,
    Lists,
    Pairs,
    Rankings,
    Votes,
)
from coarsenrank.inputs.layouts.events import Events
from coarsenrank.models.base import Model
from coarsenrank.models.mixed_model.coarsen_rank import CoarsenRank
from coarsenrank.models.paper.algorithm_one import CoarsenBT, CoarsenPL
from coarsenrank.models.paper.coarsen_th import CoarsenTH
from coarsenrank.models.plackett_luce import PlackettLuce
from coarsenrank.results.fit_result import Summary
from coarsenrank.results.opensearch import OpenSearchReranker
from coarsenrank.results.ranking import Ranking, load
from coarsenrank.results.scorer import Scorer
from coarsenrank.settings import Settings
from coarsenrank.version import __version__

if TYPE_CHECKING:
    from coarsenrank.evaluation.comparison import Comparison, evaluate
    from coarsenrank.evaluation.dic import DicCurve, dic_curve
    from coarsenrank.evaluation.shop import Shop
    from coarsenrank.evaluation.simulate import Attack, Simulation
    from coarsenrank.lake.snapshots import latest, snapshot

__all__ = [
    "Alternatives",
    "Attack",
    "Ballots",
    "Borda",
    "Catalogue",
    "Choices",
    "ClickRate",
    "ClicksOverExpected",
    "CoarsenBT",
    "CoarsenPL",
    "CoarsenRank",
    "CoarsenRankError",
    "CoarsenTH",
    "Comparison",
    "ConfigError",
    "CrowdBT",
    "DataError",
    "DicCurve",
    "Events",
    "Grid",
    "Impressions",
    "Layout",
    "Lists",
    "LoggedOrder",
    "Model",
    "OpenSearchReranker",
    "Pairs",
    "PeerGrader",
    "PlackettLuce",
    "Ranking",
    "Rankings",
    "ScoreColumn",
    "Scorer",
    "Settings",
    "Shop",
    "Simulation",
    "Summary",
    "Votes",
    "__version__",
    "dic_curve",
    "evaluate",
    "fit",
    "latest",
    "load",
    "snapshot",
]


# Imported on first use, so that `import coarsenrank` is fast and does not need pyspark.
_LAZY_EXPORTS = {
    "Attack": "evaluation.simulate",
    "Comparison": "evaluation.comparison",
    "DicCurve": "evaluation.dic",
    "Shop": "evaluation.shop",
    "Simulation": "evaluation.simulate",
    "dic_curve": "evaluation.dic",
    "evaluate": "evaluation.comparison",
    "latest": "lake.snapshots",
    "snapshot": "lake.snapshots",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module 'coarsenrank' has no attribute {name!r}")
    return getattr(importlib.import_module(f"coarsenrank.{_LAZY_EXPORTS[name]}"), name)
