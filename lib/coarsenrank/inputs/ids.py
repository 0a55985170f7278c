"""Convert ids to text, so that tables with different id types can be joined."""

from __future__ import annotations

import datetime
from collections.abc import Iterable


def as_text(ids: Iterable[object]) -> list[str]:
    """Convert 7, 7.0 and "7" to "7": pandas stores integers as floats if one is null.

    A time with a zone is converted to UTC, so that it does not depend on Spark's session.
    """
    return [id if type(id) is str else _format_id(id) for id in ids]


def _format_id(id: object) -> str:
    if isinstance(id, datetime.datetime) and id.tzinfo is not None:
        id = id.astimezone(datetime.UTC)
    return str(int(id) if isinstance(id, float) and id.is_integer() else id)
