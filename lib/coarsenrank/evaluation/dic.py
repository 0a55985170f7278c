"""`coarsenrank.dic_curve`: the deviance information criterion behind `alpha="dic"`."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from coarsenrank.api import fit
from coarsenrank.errors import ConfigError
from coarsenrank.inputs.layouts import Layout
from coarsenrank.models.base import Model
from coarsenrank.models.paper.algorithm_one import AlgorithmOne, CoarsenPL
from coarsenrank.preprocessing.loading import Engine
from coarsenrank.results.ranking import Ranking
from coarsenrank.results.report.dic import format_dic_table, plot_dic
from coarsenrank.settings import Settings


@dataclass(frozen=True, eq=False, repr=False)
class DicCurve:
    """DIC as a function of α. `ranking` is the fit at the selected α."""

    ranking: Ranking

    @property
    def alpha(self) -> float | None:
        return self.ranking.summary.alpha

    @property
    def table(self) -> pd.DataFrame:
        """One row per candidate α, with the columns `alpha`, `dic` and `chosen`."""
        details = self.ranking.summary.details
        table = pd.DataFrame({"alpha": details["candidates"], "dic": details["dic"]})
        return table.assign(chosen=table["alpha"] == self.alpha)

    def plot(self, ax: Any = None) -> Any:
        """Plot the curve, mark the selected α, and return the Matplotlib axes."""
        return plot_dic(self.table, ax)

    def __repr__(self) -> str:
        return format_dic_table(self.table)


def dic_curve(
    data: Any,
    layout: Layout | None = None,
    model: Model | None = None,
    *,
    engine: Engine = "auto",
    settings: Settings | None = None,
    progress: bool | None = None,
) -> DicCurve:
    """Sample the coarsened posterior at several α, and select the α at which DIC levels off.

    `model` is a CoarsenPL or CoarsenBT. It supplies the prior, the candidates and the seed; its
    `alpha` is ignored. The other arguments are those of `fit`.
    """
    model = CoarsenPL("dic") if model is None else model
    if not isinstance(model, AlgorithmOne):
        raise ConfigError(f"only CoarsenPL and CoarsenBT have a DIC curve, not {model!r}")
    model = replace(model, alpha="dic")
    return DicCurve(fit(data, layout, model, engine=engine, settings=settings, progress=progress))
