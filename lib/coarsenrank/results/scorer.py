"""`Scorer`, which scores one request from in-memory indexes, without pandas or Spark."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from coarsenrank.errors import DataError
from coarsenrank.inputs.ids import as_text
from coarsenrank.inputs.layouts.controls import MAX_LEVELS, encode_levels
from coarsenrank.inputs.values import MISSING, is_text
from coarsenrank.numerics.arithmetic import NUMPY, Arithmetic, Column
from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.results.busiest_segments import fetch_busiest_segments
from coarsenrank.results.candidate_columns import CandidateColumns, format_request_segment
from coarsenrank.results.candidates import LocalCandidates
from coarsenrank.results.distributed_scores import KEY_COLUMNS
from coarsenrank.results.fit_result import FitResult
from coarsenrank.results.lookup import CandidateKeys, convert_ids
from coarsenrank.results.prediction import get_item_type
from coarsenrank.results.scoring import NO_PAIRS, BaseScorer, ImpressionScorer, LookupTable, Row


class Scorer:
    """Scores one list of candidates at a time. Use `Ranking.build_scorer` to create one.

    It is thread-safe and can be pickled. It keeps no reference to the ranking or to Spark.
    """

    def __init__(self, ranking: FitResult, max_segments: int | None = None) -> None:
        ranking = fetch_busiest_segments(ranking, max_segments)
        base = BaseScorer.from_ranking(ranking)
        self._base_scorer = replace(base, pairs=NO_PAIRS, segments=NO_PAIRS, items=NO_PAIRS)
        self._impression_scorer = ImpressionScorer.from_ranking(ranking)
        self._has_text_ids = is_text(get_item_type(ranking))
        # One row is enough to resolve a request's keywords, which is done once for each set.
        self._template = FitResult(
            ranking.scores.take([0]),
            ranking.effects,
            ranking.summary,
            coefficients=ranking.coefficients,
        )
        self._columns_by_keywords: dict[tuple[str, ...], CandidateColumns] = {}

        self._item_codes, pair_items, item_codes = _encode_keys("item", base.pairs, base.items)
        labels, pair_segments, segment_codes = _encode_keys("segment", base.pairs, base.segments)
        # As in `predict`, segments of different types are compared as text.
        self._segment_codes = dict(zip(as_text(labels), labels.values(), strict=True)) | labels
        self._items = _index_values(base.items, item_codes, len(self._item_codes))
        self._segments = _index_values(base.segments, segment_codes, len(labels))

        # The pairs are sorted by segment and item code, for a binary search within one segment.
        order = np.argsort(pair_segments * len(self._item_codes) + pair_items)
        self._pairs = _index_values(base.pairs, np.argsort(order), order.size)
        self._pair_items = pair_items[order]
        self._segment_starts = pair_segments[order].searchsorted(np.arange(len(labels) + 1))

    def score_items(self, items: Sequence[Any], segment: Any = None, **covariates: Any) -> Floats:
        """Return the `score` of `Ranking.rank_candidates` for `items`, in the site's order.

        Args:
            items: distinct item ids, best first.
            segment: required if the ranking is segmented. A tuple has one value per column.
            covariates: by column name, one value for the request or one value per item.
        """
        items = self._validate_items(items)
        segment_code, columns = self._find_segment_code(segment), self._resolve_keywords(covariates)
        request = _Request(covariates, len(items))
        item_codes = np.fromiter(
            map(self._item_codes.get, items, repeat(MISSING)), np.intp, len(items)
        )
        pair_rows = self._find_pair_rows(segment_code, item_codes)
        base = self._base_scorer.combine_rows(
            {name: values[pair_rows] for name, values in self._pairs.items()},
            {name: values[segment_code] for name, values in self._segments.items()},
            {name: values[item_codes] for name, values in self._items.items()},
            request,
        )
        if columns.position is None:
            first_position = 1.0 - self._impression_scorer.position_offset
            position = np.arange(first_position, first_position + len(items))
        else:
            position = request.read_positions(columns.position)
        return self._impression_scorer.score_candidates(base, request, columns, position)

    def _validate_items(self, items: Any) -> Sequence[Any]:
        values = items if isinstance(items, list | tuple) else np.asarray(items, object).tolist()
        try:
            distinct_count = len(set(values)) if isinstance(values, list | tuple) else None
        except TypeError:  # an element is unhashable
            distinct_count = None
        if distinct_count is None:
            raise DataError(f"items must be a list or an array of item ids, not {items!r:.80}")
        if distinct_count < len(values):
            for item, count in Counter(values).items():
                if count > 1 and not pd.isna(item):
                    raise DataError(f"items has {item!r} {count} times; pass each candidate once")
        for id_type in set(map(type, values)):
            if issubclass(id_type, str) != self._has_text_ids:
                self._reject_ids(item for item in values if type(item) is id_type)
        return values

    def _reject_ids(self, items: Iterable[Any]) -> None:
        """Ids of another type would all silently be scored as unseen items. Nulls are valid."""
        for item in items:
            if not pd.isna(item):
                raise DataError(
                    f"the ranking's items are {'' if self._has_text_ids else 'not '}text, but "
                    f"items has {item!r}; cast the ids to the same type"
                )

    def _find_segment_code(self, segment: Any) -> int:
        segment = format_request_segment(self._template.summary.layout, segment)
        if (code := self._segment_codes.get(segment)) is None:
            return self._segment_codes.get(as_text([segment])[0], MISSING)
        return code

    def _resolve_keywords(self, covariates: Mapping[str, Any]) -> CandidateColumns:
        keywords = tuple(covariates)
        if (columns := self._columns_by_keywords.get(keywords)) is None:
            columns = CandidateColumns.for_request(self._template, keywords)
            self._columns_by_keywords[keywords] = columns
        return columns

    def _find_pair_rows(self, segment_code: int, item_codes: Ints) -> Ints:
        """Return each item's index in `_pairs`, or MISSING."""
        start, end = 0, 0
        if segment_code != MISSING:
            start, end = self._segment_starts[segment_code : segment_code + 2].tolist()
        if start == end:
            return np.full(item_codes.size, MISSING)
        # The last pair is left out of the search, so that every result is within the segment.
        rows = self._pair_items[start : end - 1].searchsorted(item_codes) + start
        rows[self._pair_items[rows] != item_codes] = MISSING
        return rows


class _Request(Arithmetic):
    """The counterpart of `LocalCandidates` for the keywords of one call of `score_items`."""

    def __init__(self, covariates: Mapping[str, Any], item_count: int) -> None:
        self._covariates, self._item_count = covariates, item_count

    def clip(self, values: Column, low: float, high: float) -> Column:
        """`np.clip` has several times the overhead, which dominates at the size of a request."""
        values = np.maximum(values, low)
        return values if high == np.inf else np.minimum(values, high)

    def interpolate_table(self, table: Floats, indices: Column) -> Column:
        values = np.interp(indices, np.arange(table.size), table)
        return values if table.size > 1 else values + 0 * indices  # it keeps NaN only if size > 1

    def read_numbers(self, name: str) -> Floats:
        values = self._get_values(name)
        try:
            values = np.asarray(values, float)
        except (TypeError, ValueError):  # such as pd.NA, or text
            return self._to_table(name).read_numbers(name)
        if values.ndim != 1:
            raise DataError(f"{name} must hold single numbers, not arrays")
        return np.where(np.isinf(values), np.nan, values)

    def read_positions(self, name: str) -> Floats:
        return self._to_table(name).read_positions(name)

    def read_times(self, name: str, now: float) -> Floats:
        return self._to_table(name).read_times(name, now)

    def compute_first_times(self, times: Floats, first_seen_times: Floats) -> Floats:
        return times  # an item occurs once

    def encode_category(self, name: str, codes: Mapping[str, int]) -> Floats:
        values = self._get_values(name)
        try:
            labels = list(
                map(_format_level, values.tolist() if hasattr(values, "tolist") else values)
            )
        except (TypeError, pa.ArrowException):
            raise DataError(f"{name} must hold single values, such as text") from None
        return np.fromiter(map(codes.get, labels, repeat(np.nan)), float, len(labels))

    def _get_values(self, name: str) -> Any:
        """Return one value per item, or a sequence of one value that NumPy broadcasts."""
        values = self._covariates[name]
        if not (isinstance(values, list | tuple) or np.ndim(values)):
            return [values]
        if len(values) != self._item_count:
            raise DataError(
                f"{name} has {len(values)} values for {self._item_count} items; "
                "pass one value per item, or a single value for all"
            )
        return values

    def _to_table(self, name: str) -> LocalCandidates:
        try:
            return LocalCandidates(
                pa.table({name: pa.array(self._get_values(name), from_pandas=True)})
            )
        except pa.ArrowException:
            raise DataError(f"{name} mixes types, such as numbers and text") from None


@lru_cache(MAX_LEVELS, typed=True)
def _format_level(value: Any) -> str:
    """Return the label that a fit gives to a value of a categorical control."""
    column = pa.chunked_array([pa.array([value], from_pandas=True)])
    [code], labels = encode_levels([column], "a categorical covariate")
    return "" if np.isnan(code) else labels[int(code)]


def _encode_keys(
    name: str, pairs: LookupTable, table: LookupTable
) -> tuple[dict[Any, int], Ints, Ints]:
    """Return a code for each id of the column `name`, and the codes of both tables' rows."""
    no_codes = np.empty(0, np.intp)
    if name not in pairs.rows:
        return {None: 0}, np.zeros(len(pairs.rows), np.intp), no_codes
    pair_codes, labels = CandidateKeys.from_table(pairs.rows[[name]]).keys[name]
    codes = {label: code for code, label in enumerate(labels.to_pylist())}
    if table.rows is None:
        return codes, pair_codes.astype(np.intp), no_codes
    ids = convert_ids(CandidateKeys.from_table(table.rows[[name]]).decode_labels(name), labels.type)
    table_codes = [codes.setdefault(label, len(codes)) for label in ids.to_pylist()]
    return codes, pair_codes.astype(np.intp), np.array(table_codes, np.intp)


def _index_values(table: LookupTable, indices: Ints, size: int) -> dict[str, Floats]:
    """Return each column with its rows at `indices`. Other indices and MISSING have the default."""
    columns = {}
    for name, values in table.join_candidates(_AllRows(), NUMPY).items():
        columns[name] = np.full(size + 1, table.defaults.get(name, np.nan), float)
        columns[name][indices] = values
    return columns


class _AllRows:
    """The `CandidateLookup` whose candidates are the rows of the table itself."""

    def lookup_values(self, table: pd.DataFrame, skip_where: Column = None) -> Row:
        return {name: table[name].to_numpy(float) for name in table if name not in KEY_COLUMNS}
