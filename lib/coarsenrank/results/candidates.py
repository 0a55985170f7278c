"""Candidates in an in-memory table."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from coarsenrank.errors import DataError
from coarsenrank.inputs.amounts import parse_amounts
from coarsenrank.inputs.frames import LocalFrame, to_local_table
from coarsenrank.inputs.layouts.columns import format_names
from coarsenrank.inputs.layouts.controls import encode_levels
from coarsenrank.inputs.layouts.entries import MAX_POSITION, find_invalid_positions
from coarsenrank.inputs.segments import combine_codes, encode_segments
from coarsenrank.inputs.times import check_time_scale, convert_to_seconds, normalize_time_unit
from coarsenrank.inputs.values import MISSING, encode_ids, get_value_type, is_text, parse_numbers
from coarsenrank.numerics.arithmetic import Arithmetic
from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.results.candidate_columns import CandidateColumns
from coarsenrank.results.lookup import CandidateKeys
from coarsenrank.results.scoring import BaseScore


class LocalCandidates(Arithmetic):
    """Reads columns from a pandas, Arrow or Polars table, and appends predictions to it."""

    def __init__(self, data: Any) -> None:
        self._data, self._table = data, to_local_table(data)
        self._frame = LocalFrame(self._table)
        self.columns = self._frame.columns
        self._get_id_column = cache(self._frame.column)

    def get_id_type(self, name: str) -> pa.DataType:
        column = self._get_id_column(name)
        return pa.null() if column.null_count == len(column) else get_value_type(column.type)

    def apply_to_keys(
        self,
        item: str,
        segment: Sequence[str],
        compute: Callable[[Any], BaseScore],
        normalize: bool = False,
    ) -> BaseScore:
        """Call `compute` on the distinct candidates, and expand its result to all rows."""
        keys = {"item": encode_ids([self._get_id_column(item)], f"column {item!r}")}
        if segment:
            keys["segment"] = encode_segments(
                list(map(self._get_id_column, segment)), "the segment's columns", normalize
            )
        distinct_keys, rows = CandidateKeys.deduplicate_rows(keys)
        self._item_codes = keys["item"][0]
        return cast(BaseScore, _ExpandedBaseScore(compute(distinct_keys), rows))

    def read_numbers(self, name: str) -> Floats:
        column = self._frame.column(name)
        values = parse_amounts(column, f"column {name!r}")
        if (
            is_text(get_value_type(column.type))
            and len(values) > column.null_count
            and np.isnan(values).all()
        ):
            raise DataError(f"column {name!r} must hold numbers, not text")
        return np.where(np.isfinite(values), values, np.nan)

    def read_positions(self, name: str) -> Floats:
        column = self._frame.column(name)
        values = parse_numbers(column, f"column {name!r}")
        is_invalid = find_invalid_positions(values)
        if is_text(get_value_type(column.type)):
            is_invalid |= np.isnan(values) & (encode_ids([column], name)[0] != MISSING)
        if is_invalid.any():
            raise DataError(
                format_position_error(repr(column[int(is_invalid.argmax())].as_py()), name)
            )
        return values

    def read_times(self, name: str, now: float) -> Floats:
        """Return Unix seconds. `now`, the ranking's time, must use the same epoch."""
        times = normalize_time_unit(convert_to_seconds(self._frame.column(name), name))
        check_time_scale(times, now, f"column {name!r}")
        return times

    def encode_category(self, name: str, labels: Collection[str]) -> Floats:
        """Return each row's index in `labels`, or NaN. A missing value has the label ""."""
        codes, levels = encode_levels([self._frame.column(name)], f"column {name!r}")
        return find_label_codes(["", *levels], list(labels))[
            np.nan_to_num(codes + 1).astype(np.intp)
        ]

    def compute_first_times(self, times: Floats, first_seen_times: Floats) -> Floats:
        """Return the minimum of `times` over the rows of each row's item."""
        return pd.Series(times).groupby(self._item_codes, sort=False).transform("min").to_numpy()

    def compute_probabilities(self, predictors: Floats, list_columns: Sequence[str]) -> Floats:
        """Return the softmax within each list. NaN gets probability 0, unless all are NaN."""
        list_codes = self._encode_lists(list_columns)
        finite = np.nan_to_num(predictors, nan=-1e300)
        maxima = pd.Series(finite).groupby(list_codes, sort=False).transform("max").to_numpy()
        strengths = np.exp(finite - maxima)
        return strengths / np.bincount(list_codes, strengths)[list_codes]

    def number_rows(self, list_columns: Sequence[str]) -> Floats:
        """Return each row's number within its list, from 1."""
        return _number_within_groups(self._encode_lists(list_columns)).astype(float)

    def compute_ranks(self, scores: Floats, positions: Floats, columns: CandidateColumns) -> Ints:
        """Return each row's rank in its list, by descending score and then by position."""
        list_codes = self._encode_lists(columns.lists)
        is_repeat = pd.Index(combine_codes([list_codes, self._item_codes + 1])).duplicated()
        if (is_repeat := is_repeat & (self._item_codes != MISSING)).any():
            item = self._get_id_column(columns.item)[int(is_repeat.argmax())].as_py()
            raise DataError(format_duplicate_error(repr(item), columns))
        order, ranks = np.lexsort([positions, -scores]), np.empty(scores.size, np.int64)
        ranks[order] = _number_within_groups(list_codes[order])
        return ranks

    def decode_names(self, names: Sequence[str], codes: Floats) -> Any:
        is_pandas = isinstance(self._data, pd.DataFrame)
        return (pd.Series(names).array if is_pandas else pa.array(names)).take(
            codes.astype(np.intp)
        )

    def with_columns(self, added: dict[str, Any]) -> Any:
        """Return the input table, in its original type, with the `added` columns."""
        if isinstance(self._data, pd.DataFrame):
            extended = self._data.copy(deep=False)
            for name, values in added.items():
                extended[name] = pd.Series(values, extended.index, dtype=values.dtype, copy=False)
            return extended
        table = pa.table(
            {name: pa.array(values, from_pandas=True) for name, values in added.items()}
        )
        if type(self._data).__module__.startswith("polars"):
            import polars

            return self._data.with_columns(polars.DataFrame(table))
        kept = self._table.drop_columns(
            [name for name in added if name in self._table.column_names]
        )
        return pa.table([*kept.columns, *table.columns], names=[*kept.column_names, *added])

    def _encode_lists(self, list_columns: Sequence[str]) -> Ints:
        """Return one code per list. Without `list_columns`, all rows are one list."""
        codes = [
            encode_ids([self._get_id_column(name)], f"column {name!r}")[0] + 1
            for name in list_columns
        ]
        return combine_codes(codes) if codes else np.zeros(len(self._table), np.int64)


class _ExpandedBaseScore:
    """A `BaseScore` of distinct candidates that expands a column to all rows only on access."""

    def __init__(self, base: BaseScore, rows: Ints) -> None:
        self._base, self._rows = base, rows

    def __getattr__(self, name: str) -> Any:
        if isinstance(value := getattr(self._base, name), Mapping):
            return {key: self._expand_column(column) for key, column in value.items()}
        return self._expand_column(value)

    def _expand_column(self, column: Any) -> Floats:
        values = np.asarray(column)
        return values.take(self._rows) if values.ndim else np.broadcast_to(values, self._rows.shape)


def format_position_error(value: str, name: str) -> str:
    return (
        f"{value} in column {name!r} is not a valid position; "
        f"use integers from 0 to {MAX_POSITION:,}"
    )


def format_duplicate_error(item: str, columns: CandidateColumns) -> str:
    grouping = f"the same {format_names(columns.lists)}" if columns.lists else "no list id"
    return (
        f"{item} occurs twice in column {columns.item!r} among rows with {grouping}; remove the "
        "duplicate, or set list_id to the column that identifies each request"
    )


def _number_within_groups(codes: Ints) -> Ints:
    return pd.Series(codes).groupby(codes, sort=False).cumcount().to_numpy() + 1


def find_label_codes(labels: Sequence[str], known_labels: Sequence[str]) -> Floats:
    """Return the index of each of `labels` in `known_labels`, or NaN."""
    codes = pd.Index(known_labels, dtype=object).get_indexer(labels)
    return np.where(codes < 0, np.nan, codes)
