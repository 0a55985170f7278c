"""Converts the ids of a ranking back to UUIDs, if its log had them."""

from dataclasses import replace

import pandas as pd

from coarsenrank.inputs.frames import LocalFrame
from coarsenrank.inputs.reading.resolution import ResolvedLayout
from coarsenrank.inputs.uuids import parse_uuids
from coarsenrank.results.ranking import Ranking


def restore_uuids(ranking: Ranking, reading: ResolvedLayout) -> Ranking:
    frame, layout = reading.table, reading.layout
    if not isinstance(frame, LocalFrame):
        return ranking
    # The label of a segment of several columns is always text.
    segments = layout.get_column_names("segment")
    sources = {
        "item": layout.get_first_item_column() if layout.item_roles else None,
        "segment": segments[0] if len(segments) == 1 else None,
        "user": layout.user,
    }
    roles = [role for role, name in sources.items() if name and frame.has_uuids(name)]

    def restore_columns(table: pd.DataFrame | None) -> pd.DataFrame | None:
        if table is None:
            return None
        return table.assign(**{role: parse_uuids(table[role]) for role in roles if role in table})

    if not roles:
        return ranking
    return replace(
        ranking, table=restore_columns(ranking.scores), accounts=restore_columns(ranking.accounts)
    )
