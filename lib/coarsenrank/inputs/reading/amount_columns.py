"""Decides which text controls hold numbers, so that all batches read them alike."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from coarsenrank.errors import DataError
from coarsenrank.inputs.amounts import AmountColumn, has_amounts, parse_amounts
from coarsenrank.inputs.files.numbers import convert_numeric_text
from coarsenrank.inputs.layouts.base import LayoutT
from coarsenrank.inputs.sample import TableSample
from coarsenrank.inputs.values import is_text


def mark_amount_controls(layout: LayoutT, sample: TableSample) -> LayoutT:
    """Return `layout` with an `AmountColumn` as the name of each control that holds amounts."""
    controls: Any = {
        AmountColumn(name) if _is_amount(name, columns, layout, sample) else name: columns
        for name, columns in layout.get_covariate_columns("controls").items()
    }
    if not any(isinstance(name, AmountColumn) for name in controls):
        return layout
    is_mapping = isinstance(layout.controls, dict)
    return replace(layout, controls=controls if is_mapping else tuple(controls))


def _is_amount(name: str, columns: tuple[str, ...], layout: LayoutT, sample: TableSample) -> bool:
    if layout.is_category(name):
        return False
    chunks = [sample.fetch_strings(column) for column in columns if column in sample.columns]
    texts = pa.chunked_array(chunks, pa.string())
    if not has_amounts(texts):
        return False
    if is_text((numbers := convert_numeric_text(texts, name, None, default_to_point=True)).type):
        return False
    # Batches parse each value on its own, without the evidence of the rest of the column.
    if (np.abs(parse_amounts(texts, name) - numbers.to_numpy()) > 0).any():
        raise DataError(
            f"the control {name!r} is text with decimal commas, in which a value such as 1.234 is "
            "ambiguous; convert it to a numeric type"
        )
    return True
