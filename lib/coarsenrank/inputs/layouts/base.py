"""The base classes of layouts: column resolution, and the user, weight and segment of each row."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.errors import ConfigError, DataError
from coarsenrank.inputs.amounts import AmountColumn
from coarsenrank.inputs.labels import as_labels
from coarsenrank.inputs.layouts.columns import (
    ROW_COLUMN,
    find_column,
    format_names,
    make_default,
    normalize_name,
)
from coarsenrank.inputs.layouts.controls import EntryValues, is_category, read_entry_values
from coarsenrank.inputs.layouts.row_validation import RowValidator, ValidationCounts
from coarsenrank.inputs.sample import TableSample
from coarsenrank.inputs.segment_variants import SegmentVariants
from coarsenrank.inputs.segments import encode_segments
from coarsenrank.inputs.times import normalize_time_unit
from coarsenrank.inputs.values import MISSING, expand_ranges, is_array, parse_numbers
from coarsenrank.likelihood.lists import NO_USER, ListBatch
from coarsenrank.mappings import TaggedDataclass, validate_literal_fields
from coarsenrank.numerics.arrays import Floats, Ints

LayoutT = TypeVar("LayoutT", bound="Layout")
RowLayoutT = TypeVar("RowLayoutT", bound="RowLayout")

# A factor on each row's weight, such as time decay, that does not change the observation count.
WEIGHT_FACTOR_COLUMN = "_power"
VALUE_ROLE_PREFIX = "value_"
COVARIATE_ROLES = ("controls", "features")
SHARED_ROLES = ("user", "weight", "segment", "time", *COVARIATE_ROLES, "position_by")
# The square of a weight must be finite.
MAX_WEIGHT = 1e150


class ListContext(NamedTuple):
    """The values that apply to a whole list: one per row, or per list once rows are grouped."""

    counts: Floats | None
    weight_factors: Floats | None
    users: Ints | None
    segments: Ints | None
    times: Floats | None

    def select_rows(self, rows: Ints | slice) -> ListContext:
        return ListContext(*(None if array is None else array[rows] for array in self))


class EncodedLists(NamedTuple):
    """List batches whose codes index `items`, each with the context of its lists."""

    items: pa.Array
    groups: Sequence[tuple[ListBatch, ListContext]]


@dataclass(frozen=True)
class Preferences:
    """The lists of a table's valid rows, and the counts of the dropped rows.

    Attributes:
        labels: for each row of the batches' `values`, its category labels, or None if it is
            numeric. The order is logged scores, controls, features, `position_by`.
    """

    lists: EncodedLists
    segments: pa.Array | None
    validation_counts: ValidationCounts
    labels: list[list[str] | None]


class RowBatch(NamedTuple):
    """Rows that are being converted to lists. The columns of `table` are named by role.

    Attributes:
        max_length: a longer list is an error.
        candidate_items: all (segment, item) pairs, if unranked items are placed last.
        entry_values: the columns that become `ListBatch.values`.
    """

    table: pa.Table
    context: ListContext
    segments: pa.Array | None
    validator: RowValidator
    max_length: int
    candidate_items: pa.Table | None
    entry_values: list[EntryValues]

    def get_columns(self, role: str) -> list[pa.ChunkedArray]:
        return get_role_columns(self.table, role)

    def gather_values(self, row: Ints, offset: Ints | None = None) -> Floats | None:
        """Return the entries' values, of shape (columns, entries).

        `offset` is each entry's index within its `row`. By default entries are in row order, and a
        row whose arrays differ in length from its list is dropped.
        """
        if not self.entry_values:
            return None
        if offset is None:
            lengths = np.bincount(row, minlength=self.table.num_rows)
            offset = expand_ranges(0, lengths)
            for column in self.entry_values:
                self.validator.drop_masked(
                    column.find_length_mismatches(lengths), "bad_array_length"
                )
        return np.array([column.gather_values(row, offset) for column in self.entry_values])


@dataclass(frozen=True, kw_only=True)
class Layout(TaggedDataclass):
    """Maps the columns of a table to the roles of a preference.

    Attributes:
        user: who gave the preference. Rows without a user are independent of each other.
        weight: a frequency weight. Weight 3 equals three rows.
        segment: one or more columns. Each distinct value is ranked separately.
        normalize_segments: apply NFKC, case folding and whitespace collapsing to segments.
        time: when the preference was given. Windows, time splits and the default model use it.
        controls: impression-level covariates, such as a price, whose effects are removed from the
            scores. If a row has a column per item, a mapping from each control to its columns.
        features: numeric covariates that are part of the score, such as the site's ranker score.
            They are given like `controls`.
        categories: the numeric controls to treat as categorical.
        position_by: a column, such as the device. Each value gets separate position effects.
    """

    user: str | None = make_default("user_id", optional=True)
    weight: str | None = make_default("weight", optional=True)
    segment: str | tuple[str, ...] | None = None
    normalize_segments: bool = False
    time: str | None = None
    controls: tuple[str, ...] | dict[str, tuple[str, ...]] | None = None
    features: tuple[str, ...] | dict[str, tuple[str, ...]] | None = None
    categories: tuple[str, ...] | None = None
    position_by: str | None = None

    # The fields that name columns, other than SHARED_ROLES, and those that may name several.
    roles: ClassVar[tuple[str, ...]] = ()
    multi_column_roles: ClassVar[tuple[str, ...]] = ()
    # The roles whose columns hold item ids.
    item_roles: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for role in ("segment", *self.multi_column_roles):
            if isinstance(names := getattr(self, role), list | tuple):
                if not names:
                    raise ConfigError(f"layout.{role} must name at least one column")
                is_single = len(names) == 1 and not isinstance(getattr(type(self), role), tuple)
                object.__setattr__(self, role, names[0] if is_single else tuple(names))
        validate_literal_fields(self, "layout")
        for role in COVARIATE_ROLES:
            if isinstance(given := getattr(self, role) or None, Mapping):
                given = {name: as_labels(columns) or () for name, columns in given.items()}
            object.__setattr__(self, role, given if isinstance(given, dict) else as_labels(given))
        object.__setattr__(self, "categories", as_labels(self.categories))
        control_names = set(map(normalize_name, self.get_covariate_columns("controls")))
        if "position" in self.get_all_covariate_columns():
            raise ConfigError(
                "a control or a feature may not be named position; set layout.position instead"
            )
        for name in self.get_covariate_columns("features"):
            if normalize_name(name) in control_names:
                raise ConfigError(f"{name!r} is in both layout.controls and layout.features")
        for name in self.categories or ():
            if normalize_name(name) not in control_names:
                raise ConfigError(
                    f"layout.categories names {name!r}, which is not a control; add it to "
                    "layout.controls"
                )

    def get_all_covariate_columns(self) -> dict[str, tuple[str, ...]]:
        """Return the column names of each control, and then of each feature."""
        return self.get_covariate_columns("controls") | self.get_covariate_columns("features")

    def get_covariate_columns(self, role: str) -> dict[str, tuple[str, ...]]:
        """Return the column names of each covariate of `role`, one of COVARIATE_ROLES."""
        given = getattr(self, role)
        return given if isinstance(given, dict) else {name: (name,) for name in given or ()}

    @property
    def control_count(self) -> int:
        return len(self.get_all_covariate_columns())

    def is_category(self, control: str) -> bool | None:
        """Return whether the control is categorical, or None to infer it from the type."""
        if isinstance(control, AmountColumn):
            return False
        return normalize_name(control) in map(normalize_name, self.categories or ()) or None

    def get_column_names(self, role: str) -> tuple[str, ...]:
        """Return the column names of `role`, which may be empty."""
        value = getattr(self, role)
        if role in COVARIATE_ROLES:
            names = tuple(chain.from_iterable(self.get_covariate_columns(role).values()))
        elif isinstance(value, tuple) and role in ("segment", *self.multi_column_roles):
            names = value
        else:
            names = () if value is None else (value,)
        if not all(isinstance(name, str) for name in names):
            raise ConfigError(f"layout.{role} must be a column's name, not {value!r}")
        return names

    def get_named_roles(self) -> dict[str, tuple[str, ...]]:
        """Return the column names of each role that has any."""
        roles = (*self.roles, *SHARED_ROLES)
        return {role: names for role in roles if (names := self.get_column_names(role))}

    def get_columns_by_role(self) -> dict[str, str]:
        """Return the column names by role, with the keys of `format_role`."""
        return {
            format_role(role, index): name
            for role, names in self.get_named_roles().items()
            for index, name in enumerate(names)
        }

    def resolve(self: LayoutT, columns: Sequence[str]) -> LayoutT:
        """Return a copy with names spelled as in `columns`, and None for absent optional ones."""
        resolved_columns: dict[str, Any] = {}
        for role, names in self.get_named_roles().items():
            sibling = "" if role in SHARED_ROLES else self.get_first_item_column()
            resolved_names = [
                name if name == ROW_COLUMN else find_column(name, columns, role, sibling)
                for name in names
            ]
            resolved_columns[role] = (
                resolved_names[0] if isinstance(getattr(self, role), str) else resolved_names
            )
        for role in resolved_columns.keys() & COVARIATE_ROLES:
            resolved_columns[role] = self._rename_covariates(resolved_columns[role], role)
        return self._replace_columns(resolved_columns, columns)

    def describe_columns(self, *roles: str) -> str:
        """Format the columns of `roles` for a message."""
        names = [str(name) for role in roles for name in self.get_column_names(role)]
        return f"column{'s' * (len(names) > 1)} {format_names(names)}"

    def get_first_item_column(self) -> str:
        return next((self.get_column_names(role)[0] for role in self.item_roles or self.roles), "")

    def _rename_covariates(self, columns: Sequence[str], role: str) -> Any:
        if not isinstance(given := getattr(self, role), dict):
            return tuple(columns)
        resolved_names = iter(columns)
        return {
            name: tuple(next(resolved_names) for _ in control_names)
            for name, control_names in given.items()
        }

    def _replace_columns(
        self: LayoutT, resolved_columns: dict[str, Any], columns: Sequence[str]
    ) -> LayoutT:
        return replace(self, **resolved_columns)


class RowLayout(Layout, ABC):
    """A layout whose rows can be converted one batch at a time."""

    # Whether a cell holds a whole list.
    has_list_cells: ClassVar[bool] = False

    @property
    def sides(self) -> int:
        """The number of columns that a control or a score needs to cover a row's items."""
        return 1

    def resolve(self: RowLayoutT, columns: Sequence[str]) -> RowLayoutT:
        resolved = super().resolve(columns)
        for name, control_names in self.get_all_covariate_columns().items():
            if len(control_names) != (columns_per_value := resolved.sides):
                example = ", ".join(
                    f"{name}_{number}" for number in range(1, min(columns_per_value, 3) + 1)
                )
                requirement = f"a column for each of a row's {columns_per_value} items, as in "
                requirement += f"layout.controls={{{name}: [{example}]}}"
                raise ConfigError(
                    f"in a table of {self.get_kind()}, the control {name!r} needs "
                    + (requirement if columns_per_value > 1 else "one column")
                )
        return resolved

    def infer_options(self: LayoutT, sample: TableSample) -> LayoutT:
        """Set the options that are inferred from values, so that all batches use the same."""
        return self

    def resolve_value_roles(
        self, score_columns: Sequence[tuple[str, ...]], columns: Sequence[str]
    ) -> dict:
        """Validate the columns of logged scores, and return their names by generated role."""
        for names in score_columns:
            if len(names) != self.sides:
                needed = "a column for each side" if self.sides > 1 else "one column"
                raise ConfigError(f"in a table of {self.get_kind()}, a score needs {needed}")
            if missing := [name for name in names if name not in columns]:
                raise DataError(f"there is no column {missing[0]!r} among {format_names(columns)}")
        return {
            f"{VALUE_ROLE_PREFIX}{index}": name
            for index, name in enumerate(chain.from_iterable(score_columns))
        }

    def get_numeric_roles(self) -> Sequence[str]:
        """Return the roles whose text columns must parse as numbers or flags."""
        return ("weight",)

    def read(
        self, table: pa.Table, max_length: int, candidate_items: pa.Table | None = None
    ) -> Preferences:
        """Validate rows and group them into lists of at most `max_length` items.

        The columns of `table` are named by role. `user` and `id` hold int64 keys made by the
        engine, `time` holds numbers, and rows with the same `id` are adjacent.
        """
        weights = (
            None
            if self.weight is None
            else parse_numbers(table["weight"], self.describe_columns("weight"))
        )
        validator = RowValidator(table.num_rows, weights)
        segment_codes, segments = None, None
        if self.segment is not None:
            columns = get_role_columns(table, "segment")
            segment_codes, segments = encode_segments(
                columns, self.describe_columns("segment"), self.normalize_segments
            )
            if not self.normalize_segments:
                validator.segment_variants = SegmentVariants.from_labels(segments)
            validator.drop_masked(segment_codes == MISSING, "missing_segment")
        if weights is not None:
            self._check_weights(weights, validator)
        users = None if self.user is None else table["user"].to_numpy()
        if users is not None:
            validator.diagnostic_counts["users"] += int(np.count_nonzero(users != NO_USER))
        times = None if self.time is None else normalize_time_unit(table["time"].to_numpy())
        if times is not None:
            validator.diagnostic_counts["missing_times"] += int(np.count_nonzero(np.isnan(times)))
        context = ListContext(
            weights, _read_weight_factors(table, validator), users, segment_codes, times
        )
        entry_values = list(self._iter_entry_values(table))
        lists = self._build_lists(
            RowBatch(table, context, segments, validator, max_length, candidate_items, entry_values)
        )
        return Preferences(
            lists, segments, validator.get_counts(), [column.labels for column in entry_values]
        )

    def count_entries(self, table: pa.Table | pa.RecordBatch) -> int:
        """Estimate the number of list entries in `table`."""
        columns = [column for role in self.roles for column in get_role_columns(table, role)]
        lengths = [
            pc.sum(pc.list_value_length(array)).as_py() or 0
            for array in columns
            if is_array(array.type)
        ]
        max_column_count = max(len(self.get_column_names(role)) for role in self.roles)
        return max([max(2, max_column_count) * table.num_rows, *lengths])

    @abstractmethod
    def _build_lists(self, batch: RowBatch) -> EncodedLists: ...

    def _iter_entry_values(self, table: pa.Table) -> Iterator[EntryValues]:
        scores = [table[role] for role in table.column_names if role.startswith(VALUE_ROLE_PREFIX)]
        for start in range(0, len(scores), self.sides):
            yield read_entry_values(
                scores[start : start + self.sides], "a score", as_category=False
            )
        for role in COVARIATE_ROLES:
            columns = iter(get_role_columns(table, role))
            for name, column_names in self.get_covariate_columns(role).items():
                selected = [next(columns) for _ in column_names]
                as_category = role == "controls" and self.is_category(name)
                values = read_entry_values(selected, f"the {role[:-1]} {name!r}", as_category)
                if role == "features" and np.isnan(values.values).all():
                    _refuse_text_feature(name, selected)
                yield values
        if self.position_by is not None:
            yield read_entry_values(
                [table["position_by"]], self.describe_columns("position_by"), as_category=True
            )

    def _check_weights(self, weights: Floats, validator: RowValidator) -> None:
        validator.drop_masked(~np.isfinite(weights) | (weights < 0), "bad_weight")
        validator.drop_masked(weights == 0, "zero_weight")
        if (weights[validator.is_kept] > MAX_WEIGHT).any():
            raise DataError(
                f"{self.describe_columns('weight')} has weights above {MAX_WEIGHT:g}; rescale them"
            )


def _refuse_text_feature(name: str, columns: Sequence[pa.ChunkedArray]) -> None:
    if any(is_category(column) and column.null_count < len(column) for column in columns):
        raise DataError(
            f"the feature {name!r} must hold numbers, not text; give each of its values a flag "
            "column, or move it to layout.controls or the catalogue's attributes"
        )


def _read_weight_factors(table: pa.Table, validator: RowValidator) -> Floats | None:
    if WEIGHT_FACTOR_COLUMN not in table.column_names:
        return None
    weight_factors = parse_numbers(table[WEIGHT_FACTOR_COLUMN], WEIGHT_FACTOR_COLUMN)
    validator.drop_masked(weight_factors == 0, "zero_weight")
    return weight_factors


def format_role(role: str, index: int) -> str:
    """Return the key of a role's column: `role` for the first, then `role:1`, `role:2`, etc."""
    return f"{role}:{index}" if index else role


def get_role_columns(table: pa.Table | pa.RecordBatch, role: str) -> list[pa.ChunkedArray]:
    return [table[name] for name in table.schema.names if name.partition(":")[0] == role]
