"""Controls and features, from logged values to standardized covariates and category codes.

Each encoded batch keeps its numbers as they were logged, and a dictionary of its labels. The
merged `ColumnStatistics` then give the scales and the codes of the whole log.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd

from coarsenrank.errors import DataError
from coarsenrank.inputs.layouts.controls import check_level_count
from coarsenrank.likelihood.lists import ListBatch
from coarsenrank.numerics.accumulators import BottomSample
from coarsenrank.numerics.arrays import Floats, Ints
from coarsenrank.preprocessing.value_sample import ValueSample

# Differences are stored in single precision.
MAX_VALUE = 1e30
# More levels than this that all parse as numbers are probably a price that was read as text.
MAX_NUMERIC_LEVELS = 20
# A control that is constant for each pair within every batch is compared on so many across them.
SAMPLE_PAIRS = 250_000
PROBE_LISTS = 1000


@dataclass(frozen=True)
class ColumnStatistics:
    """One control or feature, over the lists that hold a preference.

    Attributes:
        sums: the weight of the known values, their sum, their squares within lists, the nulls, and
            the outliers that were shrunk.
        labels: those of a category; the first is the null.
        pair_values: by hash of a pair, the one value that it had. None once a pair has had two.
        extremes: the least number of any list, and minus the greatest.
    """

    name: str
    sums: Floats
    labels: list[str] | None
    pair_values: BottomSample | None
    sample: ValueSample
    extremes: Floats

    def __add__(self, other: ColumnStatistics) -> ColumnStatistics:
        labels = None if self.labels is None else sorted({*self.labels, *(other.labels or ())})
        check_level_count(len(labels or ()), self.name)
        first, second, merged = self.pair_values, other.pair_values, None
        if first is not None and second is not None:
            hashes = np.append(first.priorities, second.priorities)
            merged = _sample_constants(hashes, np.append(first.rows, second.rows))
        sums, extremes = self.sums + other.sums, np.fmin(self.extremes, other.extremes)
        return ColumnStatistics(
            self.name, sums, labels, merged, self.sample + other.sample, extremes
        )

    @property
    def defect(self) -> str | None:
        """Why its effect is not identified."""
        if not self.sums[2]:
            return "never varies within a list"
        return None if self.pair_values is None else "varies only with the item"


def extract_controls(
    batches: Sequence[ListBatch],
    names: Sequence[str],
    labels: Sequence[list[str] | None],
    hash_pairs: Callable[[ListBatch], Ints],
) -> tuple[list[ListBatch], tuple[ColumnStatistics, ...]]:
    """Turn the last of the batches' `values`, which have these `names`, into covariates and codes.

    `hash_pairs` gives the hash of each entry's pair.
    """
    first = len(labels) - len(names)
    statistics, covariates, codes = [], [], []
    is_preference = [batch.has_preference for batch in batches]
    preferences = list(compress(batches, is_preference))
    hashes = list(map(hash_pairs, preferences))
    for index, (name, levels) in enumerate(zip(names, labels[first:], strict=True), first):
        columns = [np.asarray(batch.values)[index] for batch in batches]
        if levels is None:
            columns = [np.where(np.isfinite(values), values, np.nan) for values in columns]
            covariates.append(columns)
            sums, extremes = sum_numbers(batches, columns), _find_extremes(columns, name)
        else:
            check_level_count(len(levels), name)
            dtype, levels = np.min_scalar_type(len(levels)), ["", *levels]
            codes.append([np.nan_to_num(values + 1).astype(dtype) for values in columns])
            varying = sum((one != one[0]).any() for one in compress(codes[-1], is_preference))
            sums, extremes = np.array([0.0, 0.0, varying, 0.0, 0.0]), np.full(2, np.nan)
            # The codes are this batch's, so batches compare the hashes of the labels.
            by_level = np.array([zlib.crc32(label.encode()) for label in levels], float)
            columns = [by_level.take(one) for one in codes[-1]]
        columns = list(compress(columns, is_preference))
        constants = _find_constants(hashes, columns)
        sample = ValueSample.from_batches(preferences, hashes, columns)
        statistics.append(ColumnStatistics(name, sums, levels, constants, sample, extremes))

    def stack_columns(columns: list[list[Floats]], index: int) -> Floats | None:
        return np.array([column[index] for column in columns]) if columns else None

    return [
        replace(
            batch,
            values=np.asarray(batch.values)[:first].copy() if first else None,
            covariates=stack_columns(covariates, index),
            category_codes=stack_columns(codes, index),
        )
        for index, batch in enumerate(batches)
    ], tuple(statistics)


@dataclass(frozen=True)
class CovariateEncoder:
    """The whole log's controls, its `features`, and its `position_by` if `has_position_by`."""

    columns: tuple[ColumnStatistics, ...]
    has_position_by: bool
    features: tuple[str, ...] = ()

    @cached_property
    def numbers(self) -> list[ColumnStatistics]:
        """The numeric columns that are fitted, in the order of `ListBatch.covariates`."""
        return [column for column in self.columns if column.labels is None and not column.defect]

    @property
    def control_count(self) -> int:
        """How many of `numbers` are controls. The features follow them."""
        return sum(column.name not in self.features for column in self.numbers)

    @cached_property
    def categories(self) -> list[tuple[str, list[str]]]:
        """Names and labels, in the order of `ListBatch.category_codes`."""
        return [
            (column.name, sorted(set(column.labels)))
            for column in self.columns
            if column.labels is not None and self._is_fitted(column)
        ]

    @property
    def means(self) -> Floats:
        return np.array([column.sums[1] / column.sums[0] for column in self.numbers])

    @property
    def scales(self) -> Floats:
        """Each numeric column's standard deviation within lists."""
        return np.sqrt([column.sums[2] / column.sums[0] for column in self.numbers])

    def encode_batches(
        self, batches: Sequence[ListBatch], sources: Sequence[ColumnStatistics]
    ) -> Iterator[ListBatch]:
        """Convert to the whole log's scales and codes. `sources` describe the batches' columns."""
        both = list(zip(self.columns, sources, strict=True))
        slopes = np.array([not column.defect for column, _ in both if column.labels is None], bool)
        coded = [(column, source) for column, source in both if column.labels is not None]
        kept = [index for index, (column, _) in enumerate(coded) if self._is_fitted(column)]
        dtype = np.min_scalar_type(max((len(labels) for _, labels in self.categories), default=0))
        tables = [
            pd.Index(labels).get_indexer(coded[index][1].labels).astype(dtype)
            for index, (_, labels) in zip(kept, self.categories, strict=True)
        ]
        for batch in batches:
            covariates, means, codes = None, None, None
            if self.numbers:
                covariates, means = self._standardize_numbers(np.asarray(batch.covariates)[slopes])
            if kept:
                codes = np.array(list(map(np.take, tables, np.asarray(batch.category_codes)[kept])))
            yield replace(batch, covariates=covariates, covariate_means=means, category_codes=codes)

    def list_warnings(self) -> Iterator[str]:
        for column in self.columns[: len(self.columns) - self.has_position_by]:
            kind = "feature" if column.name in self.features else "control"
            subject, labels = f"The {kind} {column.name!r}", column.labels or []
            if column.sums[4]:
                yield (
                    f"{subject} has a value far from all the others in {column.sums[4]:,.0f} "
                    "entries. Such a value is taken for a placeholder, and moved toward the median."
                )
            if defect := column.defect:
                hint = " In layout.features it would be part of the score." * ("item" in defect)
                yield f"{subject} {defect}, so it was not fitted.{hint}"
            elif column.sums[3]:
                yield (
                    f"{subject} is null or infinite in {column.sums[3]:,.0f} entries, "
                    "which count as the mean of their list."
                )
            elif len(labels) > MAX_NUMERIC_LEVELS and _are_numbers(labels):
                yield (
                    f"{subject} was fitted as a category, although its labels are "
                    "numbers. For a slope, give it a numeric type."
                )

    def _standardize_numbers(self, values: Floats) -> tuple[Floats, Floats]:
        covariates, means = (
            np.empty(values.shape, np.float32),
            np.empty_like(values[:, 0], np.float32),
        )
        for index, (mean, scale) in enumerate(zip(self.means, self.scales, strict=True)):
            gaps, list_means, known_counts = _center_numbers(values[index])
            covariates[index] = gaps / scale
            means[index] = np.where(known_counts, list_means - mean, 0) / scale
        return covariates, means

    def _is_fitted(self, column: ColumnStatistics) -> bool:
        return (self.has_position_by and column is self.columns[-1]) or not column.defect


def sum_numbers(
    batches: Sequence[ListBatch], columns: Sequence[Floats], outlier_count: float = 0
) -> Floats:
    """Return `ColumnStatistics.sums`, from each batch's values of one numeric column."""
    sums = np.array([0.0, 0.0, 0.0, 0.0, outlier_count])
    for batch, values in zip(batches, columns, strict=True):
        if batch.has_preference:
            gaps, means, known_counts = _center_numbers(values)
            squares, weights = np.einsum("ij,ij->j", gaps, gaps), batch.observations
            counts = known_counts * weights
            sums[:3] += counts.sum(), (counts * means).sum(), (squares * weights).sum()
            sums[3] += values.size - known_counts.sum()
    return sums


def _center_numbers(values: Floats) -> tuple[Floats, Floats, Ints]:
    """Return the values less their lists' means, those means, and how many values each list has.

    A NaN counts as the mean of its list.
    """
    is_null = np.isnan(values)
    # Relative to one of the list's values, so that equal ones give exactly 0.
    maxima, known_counts = np.nan_to_num(np.fmax.reduce(values, axis=0)), (~is_null).sum(axis=0)
    gaps = values - maxima
    gaps[is_null] = 0
    means = gaps.sum(axis=0) / np.maximum(known_counts, 1)
    gaps -= means
    gaps[is_null] = 0
    return gaps, maxima + means, known_counts


def _find_extremes(columns: list[Floats], name: str) -> Floats:
    bounds = [(np.fmin.reduce(one, None), -np.fmax.reduce(one, None)) for one in columns]
    extremes = np.fmin.reduce([(np.nan, np.nan), *bounds])
    if (np.abs(extremes) > MAX_VALUE).any():
        raise DataError(f"the column {name!r} has values beyond {MAX_VALUE:g}")
    return extremes


def _find_constants(hashes: list[Ints], columns: list[Floats]) -> BottomSample | None:
    # A few lists are enough to show that almost any control varies.
    for lists in (slice(PROBE_LISTS), slice(None)):
        sample = _sample_constants(
            np.concatenate([np.empty(0, np.uint64), *(one[:, lists] for one in hashes)], axis=None),
            np.concatenate([np.empty(0), *(one[:, lists] for one in columns)], axis=None),
        )
        if sample is None:
            break
    return sample


def _sample_constants(hashes: Ints, values: Floats) -> BottomSample | None:
    """Return each hash's value, or None if one has two. NaN is ignored."""
    is_known = ~np.isnan(values)
    distinct, firsts, codes = np.unique(hashes[is_known], return_index=True, return_inverse=True)
    constants = values[is_known][firsts]
    if (constants[codes] != values[is_known]).any():
        return None
    return BottomSample.from_rows(distinct, constants[None], SAMPLE_PAIRS)


def _are_numbers(labels: list[str]) -> bool:
    return bool(pd.to_numeric(pd.Series(labels), errors="coerce").notna().mean() > 0.9)
