"""The table `Ranking.effects`."""

from collections.abc import Iterable

import pandas as pd

from coarsenrank.models.base import Effect


def build_effects_table(effects: Iterable[Effect]) -> pd.DataFrame:
    table = pd.DataFrame(list(effects), columns=Effect._fields, dtype=object)
    return table.astype(dict.fromkeys(Effect._fields[2:], float))
