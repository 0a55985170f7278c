"""Candidates in a Spark DataFrame. Every method is lazy, and the plan runs without Python."""

import contextlib
import datetime
import math
from collections.abc import Callable, Collection, Sequence
from functools import reduce
from itertools import count
from operator import and_
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from coarsenrank.errors import DataError
from coarsenrank.inputs.dates import DATE_PREFIX_PATTERN
from coarsenrank.inputs.frames import LocalFrame
from coarsenrank.inputs.layouts.columns import quote_identifier
from coarsenrank.inputs.layouts.entries import MAX_POSITION
from coarsenrank.inputs.spark_frames import SparkFrame
from coarsenrank.inputs.spark_text import normalize_column, rewrite_amounts
from coarsenrank.inputs.spark_times import convert_to_timestamp
from coarsenrank.inputs.times import MAX_SERIAL_NUMBER, MIN_EPOCH_SECONDS, format_time_scale_error
from coarsenrank.inputs.values import cast_ids, get_value_type
from coarsenrank.numerics.arithmetic import Arithmetic, Column
from coarsenrank.numerics.arrays import Floats
from coarsenrank.results.candidate_columns import CandidateColumns
from coarsenrank.results.candidates import format_duplicate_error, format_position_error
from coarsenrank.results.scoring import BaseScore
from coarsenrank.results.spark_scores import cast_id_column, to_arrow_type, upload_scores

# A larger table is joined by a shuffled hash join, which needs neither a full copy nor sorts.
MAX_BROADCAST_ROWS = 2_000_000
# Any character that Arrow's `utf8_trim_whitespace` keeps. Spark's `trim` strips only spaces.
NON_BLANK_PATTERN = r"[^\p{Z}\t-\r\x1c-\x1f\x85]"


class SparkCandidates(Arithmetic):
    """The Spark counterpart of `LocalCandidates`. Each lookup adds a left join to the plan."""

    def __init__(self, data: DataFrame) -> None:
        table = SparkFrame(data)
        self._input_columns, self._frame, self.columns = data.columns, table.data, table.columns
        self._types = {field.name: field.dataType for field in table.data.schema}
        self._unique_names = (f"_coarsenrank_{number}" for number in count())
        self._keys: dict[str, tuple[Column, T.DataType]] = {}
        # Of a segment of several columns, the indices of those that are timestamps with a zone.
        self._timestamp_indices: list[int] = []

    def is_present(self, values: Column) -> Column:
        return _to_column(values).isNotNull()

    def where(self, condition: Column, values: Column, otherwise: Column) -> Column:
        return F.when(condition, _to_column(values)).otherwise(_to_column(otherwise))

    def fill_missing(self, values: Column, otherwise: Column) -> Column:
        return F.coalesce(_to_column(values), _to_column(otherwise))

    def clip(self, values: Column, low: float, high: float) -> Column:
        values = self._add_column(values)
        return F.when(values < low, low).when(values > high, high).otherwise(values)

    def log(self, values: Column) -> Column:
        return F.log(values)

    def interpolate_table(self, table: Floats, indices: Column) -> Column:
        lower_indices = (indices := self._add_column(indices)).cast("int")
        values = F.get(_to_array_literal(table), lower_indices)
        slopes = F.get(_to_array_literal(np.diff(table, append=0)), lower_indices)
        return values + slopes * (indices - lower_indices)

    def get_id_type(self, name: str) -> pa.DataType:
        return to_arrow_type(self._types[name])

    def apply_to_keys(
        self,
        item: str,
        segment: Sequence[str],
        compute: Callable[[Any], BaseScore],
        normalize: bool = False,
    ) -> BaseScore:
        if normalize:
            segment = [self._map_text(name, normalize_column) for name in segment]
        self._keys["item"] = F.col(quote_identifier(item)), self._types[item]
        if len(segment) == 1:
            self._keys["segment"] = F.col(quote_identifier(segment[0])), self._types[segment[0]]
        elif segment:
            texts = [
                F.regexp_replace(self._to_text(name, "True", "False"), r"([\\|])", r"\\$1")
                for name in segment
            ]
            joined = reduce(lambda first, second: F.concat(first, F.lit(" | "), second), texts)
            self._keys["segment"] = joined, T.StringType()
            self._timestamp_indices = [
                index
                for index, name in enumerate(segment)
                if self._types[name] == T.TimestampType()
            ]
        return compute(self).map_columns(_to_column)

    def lookup_values(
        self, table: pd.DataFrame | DataFrame, skip_where: Column = None
    ) -> dict[str, Column]:
        """Cast the ids of `table` to the candidates' type, to avoid a cast per candidate."""
        keys = {
            name: key_and_type for name, key_and_type in self._keys.items() if name in table.columns
        }
        value_columns = [name for name in table.columns if name not in ("segment", "item")]
        names = {name: next(self._unique_names) for name in (*keys, *value_columns)}
        if isinstance(table, pd.DataFrame):
            if self._timestamp_indices and "segment" in keys:
                table = table.assign(
                    segment=_convert_labels_to_utc(table["segment"], self._timestamp_indices)
                )
            is_small = len(table) <= MAX_BROADCAST_ROWS
            right = self._upload_table(
                table, {name: data_type for name, (_, data_type) in keys.items()}, value_columns
            )
            right = right.toDF(*names.values()).hint("broadcast" if is_small else "shuffle_hash")
        else:
            # No hint: the table may be of any size, and only a sort-merge join can spill.
            is_small = False
            ids = (cast_id_column(table, name, data_type) for name, (_, data_type) in keys.items())
            right = table.select(*ids, *map(quote_identifier, value_columns)).toDF(*names.values())
        # A null key skips the probe of a broadcast join, but would skew a shuffle.
        is_skipped = skip_where if is_small else None
        matches = (
            (key if is_skipped is None else F.when(~is_skipped, key)) == F.col(names[name])
            for name, (key, _) in keys.items()
        )
        self._frame = self._frame.join(right, reduce(and_, matches), "left")
        return {name: F.col(names[name]) for name in value_columns}

    def read_numbers(self, name: str) -> Column:
        if not isinstance(
            self._types[name], T.NumericType | T.BooleanType | T.StringType | T.NullType
        ):
            raise DataError(
                f"column {name!r} must hold numbers, not {self._types[name].simpleString()}"
            )
        name = self._map_text(name, rewrite_amounts)
        value = F.expr(f"try_cast({quote_identifier(name)} AS double)")
        return F.when(F.abs(value) < math.inf, value)

    def read_positions(self, name: str) -> Column:
        value = self.read_numbers(name)
        is_valid = value.between(0, MAX_POSITION) & (value == F.floor(value))
        error = F.raise_error(format_position_error("a value", name))
        return self._add_column(
            F.when(self._to_text(name).isNull() | is_valid, value).otherwise(error)
        )

    def read_times(self, name: str, now: float) -> Column:
        value, data_type = F.col(quote_identifier(name)), self._types[name]
        seconds = F.unix_micros(convert_to_timestamp(value, data_type)) / 1e6
        if isinstance(data_type, T.StringType):  # a lazy plan cannot infer the format
            error = F.raise_error(f"column {name!r} has a time that is not ISO 8601; convert it")
            is_unread = seconds.isNull() & F.trim(value).rlike(DATE_PREFIX_PATTERN)
            seconds = F.when(is_unread, error).otherwise(seconds)
        if isinstance(data_type, T.NumericType):
            is_small = (
                (value > 0) & (value < MAX_SERIAL_NUMBER) & F.lit(bool(now > MIN_EPOCH_SECONDS))
            )
            error = F.raise_error(format_time_scale_error(f"column {name!r}"))
            seconds = F.when(is_small, error).otherwise(
                F.coalesce(seconds, self.read_numbers(name))
            )
        return self._add_column(seconds)

    def encode_category(self, name: str, labels: Collection[str]) -> Column:
        key, code = next(self._unique_names), next(self._unique_names)
        table = pd.DataFrame(
            {key: pd.Series(list(labels), dtype=object), code: np.arange(len(labels), dtype=float)}
        )
        levels = F.broadcast(upload_scores(self._frame.sparkSession, table, {key: T.StringType()}))
        self._frame = self._frame.join(
            levels, F.coalesce(self._to_text(name), F.lit("")) == F.col(key), "left"
        )
        return F.col(code)

    def compute_first_times(self, times: Column, first_seen_times: Column) -> Column:
        """Uses a second scan, which is much cheaper than sorting the candidates by item."""
        item, key_name, time_name = (
            self._keys["item"][0],
            next(self._unique_names),
            next(self._unique_names),
        )
        undated = self._frame.where(first_seen_times.isNull()).groupBy(item.alias(key_name))
        first_times = undated.agg(F.min(times).alias(time_name))
        self._frame = self._frame.join(
            F.broadcast(first_times), item.eqNullSafe(F.col(key_name)), "left"
        )
        return F.col(time_name)

    def compute_probabilities(self, predictors: Column, list_columns: Sequence[str]) -> Column:
        window = Window.partitionBy(*map(quote_identifier, list_columns))
        predictors = self._add_column(F.coalesce(predictors, F.lit(-1e300)))
        strength = self._add_column(F.exp(predictors - F.max(predictors).over(window)))
        return strength / F.sum(strength).over(window)

    def number_rows(self, list_columns: Sequence[str]) -> Column:
        raise DataError(
            "a Spark table has no row order, so the candidates need a column 'position' with the "
            "site's order, numbered as in the log"
        )

    def compute_ranks(self, scores: Column, positions: Column, columns: CandidateColumns) -> Column:
        """Both windows share one shuffle by list. A duplicate raises when the plan runs."""
        item, lists = F.col(quote_identifier(columns.item)), [*map(quote_identifier, columns.lists)]
        order = self._add_column(scores).desc_nulls_last(), positions.asc_nulls_last(), item
        ranks = self._add_column(F.row_number().over(Window.partitionBy(*lists).orderBy(*order)))
        repeat_count = F.count(self._to_text(columns.item)).over(Window.partitionBy(*lists, item))
        error = F.raise_error(format_duplicate_error("an item", columns))
        return F.when(repeat_count > 1, error).otherwise(ranks.cast("long"))

    def decode_names(self, names: Sequence[str], codes: Column) -> Column:
        return F.get(F.array(*map(F.lit, names)), codes.cast("int"))

    def with_columns(self, added: dict[str, Column]) -> DataFrame:
        replaced = set(map(str.lower, added))
        kept = (
            F.col(quote_identifier(name))
            for name in self._input_columns
            if name.lower() not in replaced
        )
        return self._frame.select(*kept, *(values.alias(name) for name, values in added.items()))

    def _upload_table(
        self, table: pd.DataFrame, id_types: dict[str, T.DataType], value_columns: list[str]
    ) -> DataFrame:
        """Upload the id columns and `value_columns`, without the rows that cannot match."""
        ids = LocalFrame(table[list(id_types)])
        columns = {
            name: _cast_to_spark_type(ids.column(name), data_type)
            for name, data_type in id_types.items()
        }
        is_valid = reduce(pc.and_, map(pc.is_valid, columns.values()))
        for name in value_columns:
            columns[name] = pa.array(table[name].to_numpy(float), from_pandas=True)
        rows = pa.table(columns).filter(is_valid).to_pandas()
        types = id_types | dict.fromkeys(value_columns, T.DoubleType())
        return upload_scores(self._frame.sparkSession, rows, types)

    def _map_text(self, name: str, transform: Callable[[Column], Column]) -> str:
        """Return the name of a transformed copy of a text column, or else `name`."""
        if not isinstance(self._types[name], T.StringType):
            return name
        copy_name, values = next(self._unique_names), transform(F.col(quote_identifier(name)))
        self._frame = self._frame.withColumn(copy_name, values)
        self._types[copy_name] = self._types[name]
        return copy_name

    def _add_column(self, values: Column) -> Column:
        """Name `values` as a column, so that the plan does not repeat its expression."""
        self._frame = self._frame.withColumn(name := next(self._unique_names), _to_column(values))
        return F.col(name)

    def _to_text(self, name: str, true_text: str = "true", false_text: str = "false") -> Column:
        """Format a column as the in-memory code does. Blank text becomes null."""
        value, data_type = F.col(quote_identifier(name)), self._types[name]
        if isinstance(data_type, T.BooleanType):
            return F.when(value, true_text).when(~value, false_text)
        if isinstance(data_type, T.TimestampType | T.TimestampNTZType):
            return _format_timestamp(quote_identifier(name), data_type == T.TimestampType())
        text = value.cast("string")
        if isinstance(data_type, T.FloatType | T.DoubleType):
            integer_text = value.cast("decimal(38, 0)").cast("string")
            return F.when(F.abs(value) < 1e18, F.when(value % 1 == 0, integer_text).otherwise(text))
        return F.when(text.rlike(NON_BLANK_PATTERN), text)


def _to_column(values: Column) -> Column:
    if not isinstance(values, int | float | np.number):
        return values
    return F.lit(None).cast("double") if np.isnan(values) else F.lit(np.asarray(values).item())


def _format_timestamp(identifier: str, has_zone: bool) -> Column:
    """Format as Python's `str` does: in UTC, whatever the session's time zone."""
    if has_zone:
        seconds = f"cast(unix_micros({identifier}) AS decimal(20, 0)) * 0.000001"
        identifier = f"TIMESTAMP_NTZ '1970-01-01 00:00:00' + make_dt_interval(0, 0, 0, {seconds})"
    text = F.expr(f"cast({identifier} AS string)")
    padded = F.when(text.contains("."), F.rpad(text, 26, "0")).otherwise(text)  # to microseconds
    return F.concat(padded, F.lit("+00:00" if has_zone else ""))


def _convert_labels_to_utc(labels: pd.Series, indices: list[int]) -> pd.Series:
    """Rewrite the timestamps at `indices` of each label. One without a zone is taken as UTC."""

    def convert_label(label: str) -> str:
        values = label.split(" | ")
        for index in indices:
            with contextlib.suppress(ValueError):  # the log had other text in this column
                time = datetime.datetime.fromisoformat(values[index])
                time = time.replace(tzinfo=time.tzinfo or datetime.UTC)
                values[index] = str(time.astimezone(datetime.UTC))
        return " | ".join(values)

    return labels.map({label: convert_label(label) for label in labels.unique()})


def _to_array_literal(values: Floats) -> Column:
    """Return one string literal of any length, which Spark's optimizer splits once."""
    return F.split(F.lit(",".join(map(repr, values.tolist()))), ",").cast("array<double>")


def _cast_to_spark_type(ids: pa.ChunkedArray, data_type: T.DataType) -> pa.Array:
    decoded = ids.cast(get_value_type(ids.type)).combine_chunks()
    return cast_ids(decoded, to_arrow_type(data_type))
