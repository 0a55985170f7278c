"""Wide choice data, as in stated-preference surveys: `choice`, `cost_bus`, `cost_car`, `av_bus`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from coarsenrank.errors import ConfigError
from coarsenrank.inputs.ids import as_text
from coarsenrank.inputs.labels import as_labels, normalize_label, split_words
from coarsenrank.inputs.layouts.arrays import get_cell_indices, group_row_lists
from coarsenrank.inputs.layouts.base import EncodedLists, RowBatch, RowLayout
from coarsenrank.inputs.layouts.columns import make_default
from coarsenrank.inputs.layouts.entries import UNCHOSEN_RANK, ListEntries
from coarsenrank.inputs.values import map_values, parse_flags
from coarsenrank.numerics.arrays import Mask

# The default of the fields that are inferred from the column names.
INFERRED = make_default("*", optional=True)


@dataclass(frozen=True)
class Alternatives(RowLayout):
    """One row is a choice among fixed alternatives, each of which has its own columns.

    Attributes:
        chosen: the name or code of the chosen alternative.
        alternatives: their names, or a mapping from each code in `chosen` to its name.
        available: flags, one per alternative, or named after those that may be unavailable.
        controls: a name such as `cost` stands for `cost_bus`, `cost_car` and so on. By default
            every numeric variable that all alternatives have is a control; `()` fits none.
    """

    chosen: str = make_default("choice", "chosen", "selected")
    alternatives: dict[Any, Any] | tuple[Any, ...] | None = None
    available: tuple[str, ...] | None = (INFERRED,)

    roles: ClassVar[tuple[str, ...]] = ("chosen", "available")
    multi_column_roles = ("available",)

    def __post_init__(self) -> None:
        has_no_controls = self.controls is not None and not self.controls
        super().__post_init__()
        if has_no_controls:  # unlike None, which infers them
            object.__setattr__(self, "controls", ())
        if isinstance(self.available, str):
            object.__setattr__(self, "available", (self.available,))
        if (alternatives := self.alternatives) is None:
            return
        if not isinstance(alternatives, Mapping):
            alternatives = {name: name for name in as_labels(alternatives) or ()}
        codes, names = as_text(alternatives), as_text(alternatives.values())
        if not 2 <= len(set(map(normalize_label, codes))) == len(set(names)) == len(names):
            raise ConfigError(
                f"layout.alternatives must name two or more distinct ones, not {self.alternatives}"
            )
        object.__setattr__(self, "alternatives", dict(zip(codes, names, strict=True)))

    def get_names_by_code(self) -> dict[str, str]:
        return self.alternatives if isinstance(self.alternatives, dict) else {}

    @property
    def sides(self) -> int:
        return len(self.get_names_by_code())

    def get_numeric_roles(self) -> Sequence[str]:
        return ("weight", "available")

    def count_entries(self, table: pa.Table | pa.RecordBatch) -> int:
        return self.sides * table.num_rows

    def _replace_columns(
        self, resolved_columns: dict[str, Any], columns: Sequence[str]
    ) -> Alternatives:
        available = tuple(filter(None, resolved_columns.get("available", ()))) or None
        resolved_columns["available"] = available
        return replace(self, **resolved_columns)

    def _build_lists(self, batch: RowBatch) -> EncodedLists:
        validator, column, names = batch.validator, batch.table["chosen"], self.get_names_by_code()
        indices = {normalize_label(name): index for index, name in enumerate(names.values())}
        indices |= {normalize_label(code): index for index, code in enumerate(names)}
        chosen = map_values(
            column,
            lambda labels: [indices.get(normalize_label(label), np.nan) for label in labels],
            np.nan,
            self.describe_columns("chosen"),
        )
        validator.drop_masked(
            validator.record_unknown_labels(column, np.isnan(chosen)), "bad_outcome"
        )
        list_index, item = get_cell_indices(batch.table.num_rows, self.sides)
        is_chosen, is_available = chosen[list_index] == item, self._read_availability(batch).ravel()
        validator.drop_rows(list_index[is_chosen & ~is_available], "choice_unavailable")
        entries = ListEntries(
            list_index,
            item,
            np.where(is_chosen, 0, UNCHOSEN_RANK),
            values=batch.gather_values(list_index, item),
        )
        items = pa.array(names.values(), pa.string())
        return group_row_lists(items, entries.select_entries(is_available), batch, "blank")

    def _read_availability(self, batch: RowBatch) -> Mask:
        """Return a mask of shape (rows, alternatives). Null means available."""
        is_available = np.ones((batch.table.num_rows, self.sides), bool)
        names, columns = list(self.get_names_by_code().values()), self.get_column_names("available")
        for index, (name, column) in enumerate(
            zip(columns, batch.get_columns("available"), strict=True)
        ):
            if (match := split_column_name(name, names)) is None and len(columns) != len(names):
                raise ConfigError(
                    f"column {name!r} in layout.available is named after no alternative; list one "
                    "column for each alternative, in their order"
                )
            flags = parse_flags(column, f"column {name!r}", missing=1)
            is_available[:, names.index(match[1]) if match else index] = flags != 0
        return is_available


def split_column_name(column: str, alternatives: Sequence[str]) -> tuple[str, str] | None:
    """Split `cost_bus` or `Bus cost` into the variable and the longest matching alternative."""
    words = split_words(column)
    for name in sorted(alternatives, key=len, reverse=True):
        if 0 < (count := len(name_words := split_words(name))) < len(words):
            if words[-count:] == name_words:
                return "_".join(words[:-count]), name
            if words[:count] == name_words:
                return "_".join(words[count:]), name
    return None
