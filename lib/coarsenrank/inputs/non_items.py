"""Recognizes ids that come from a document's footer or markup: `Total`, or a Markdown fence."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.inputs.values import is_text
from coarsenrank.numerics.arrays import Mask

_MARKUP = r"(```|~~~)[`~]* ?\w*|:?-{3,}:?"
_TOTAL = (
    r"((grand|sub)[ -]?)?totals?( (general|rows|count|items|responses|votes))?"
    r"|sum|summe|gesamt(summe|ergebnis)?|totale|totaal|итого|合計|合计|总计"
)
# A total may be emphasized, and followed by its value.
_PATTERN = rf"(?i)^\s*({_MARKUP}|[*_]*({_TOTAL})[*_]*( ?[:=(][\w .,*)]*)?)\s*$"


def find_non_items(ids: pa.Array) -> Mask:
    """Return the mask of the ids that are probably not items."""
    if not is_text(ids.type):
        return np.zeros(len(ids), bool)
    return pc.match_substring_regex(ids, _PATTERN).fill_null(False).to_numpy(zero_copy_only=False)
