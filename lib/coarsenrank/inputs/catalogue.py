"""The item catalogue: attributes, titles and release dates that are not in the log."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from coarsenrank.errors import ConfigError, DataError, build_redactable_message
from coarsenrank.inputs.amounts import has_amounts
from coarsenrank.inputs.files.numbers import convert_numeric_text, is_decimal_point_default
from coarsenrank.inputs.files.reading import PARQUET_EXTENSIONS, read_file
from coarsenrank.inputs.frames import LocalFrame, to_local_table
from coarsenrank.inputs.labels import as_labels
from coarsenrank.inputs.layouts.columns import (
    find_column,
    format_names,
    make_default,
    normalize_name,
)
from coarsenrank.inputs.layouts.controls import is_category
from coarsenrank.inputs.memberships import read_memberships
from coarsenrank.inputs.non_items import find_non_items
from coarsenrank.inputs.times import convert_to_seconds, normalize_time_unit
from coarsenrank.inputs.values import (
    MISSING,
    cast_ids,
    encode_ids,
    is_array,
    is_text,
    parse_numbers,
)
from coarsenrank.numerics.arrays import Floats, Ints, Mask
from coarsenrank.numerics.outliers import OutlierLimit

# If a greater share of the log's items is missing, the ids probably have different formats.
MAX_MISSING_SHARE = 0.5


class NumericColumn(NamedTuple):
    """A numeric attribute by catalogue row. NaN is null."""

    name: str
    values: Floats
    outlier_count: int = 0

    def has_variation(self, rows: Ints) -> bool:
        return bool(np.fmax.reduce(self.values[rows]) > np.fmin.reduce(self.values[rows]))

    def shrink_outliers(self, is_item: Mask) -> NumericColumn:
        limit = OutlierLimit.from_values(values := self.values[:-1][is_item])
        return NumericColumn(
            self.name, limit.shrink_outliers(self.values), limit.count_outliers(values)
        )


class CategoricalColumn(NamedTuple):
    """A categorical attribute. `memberships` has a 1 for each label of each catalogue row."""

    name: str
    memberships: sparse.csr_matrix
    labels: list[str]

    def has_variation(self, rows: Ints) -> bool:
        """Whether some label belongs to some of `rows`, but not to all."""
        counts = self.memberships[rows].getnnz(axis=0)
        return bool(((counts > 0) & (counts < rows.size)).any())


@dataclass(frozen=True, eq=False)
class Catalogue:
    """A table with one row per item.

    Attributes:
        data: a pandas, Arrow, Polars or Spark table, or a file path.
        attributes: item-level covariates of the prior mean. Text is categorical, and an array or
            delimited text holds several values.
        categories: the numeric attributes to treat as categorical.
        title: the column to display instead of the id.
        date: the release date. Age is measured from it instead of from the first impression.
    """

    data: Any
    _: KW_ONLY
    item: str = make_default("item", "item_id", "id")
    attributes: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    title: str | None = None
    date: str | None = None

    def __post_init__(self) -> None:
        categories = as_labels(self.categories) or ()
        attributes = dict.fromkeys((as_labels(self.attributes) or ()) + categories)
        object.__setattr__(self, "attributes", tuple(attributes))
        object.__setattr__(self, "categories", categories)
        if "position" in attributes:
            raise ConfigError(
                "catalogue.attributes may not be named position, which is reserved for the "
                "position term; rename the column"
            )

    def get_column_names(self) -> list[str]:
        return list(
            dict.fromkeys(filter(None, [self.item, *self.attributes, self.title, self.date]))
        )

    def resolve(self, columns: Sequence[str]) -> Catalogue:
        """Return a copy whose column names are spelled as in `columns`."""

        def resolve_column(field: str, name: str | None) -> Any:
            try:
                return name and find_column(name, columns, field)
            except DataError as error:
                message = str(error).replace("layout.", "catalogue.")
                raise DataError(f"in the catalogue, {message}") from None

        resolved = {
            field: resolve_column(field, getattr(self, field))
            for field in ("item", "title", "date")
        }
        for field in ("attributes", "categories"):
            resolved[field] = tuple(resolve_column(field, name) for name in getattr(self, field))
        return replace(self, **resolved)

    def read(self) -> CatalogueItems:
        """Load and validate the table."""
        if isinstance(self.data, str | os.PathLike):
            table = self._read_file()
            is_typed = (
                Path(self.data).is_dir() or Path(self.data).suffix.lower() in PARQUET_EXTENSIONS
            )
            loaded = replace(self, data=table)
            return (loaded if is_typed else loaded.convert_numeric_attributes()).read()
        frame = LocalFrame(to_local_table(self.data))
        resolved = self.resolve(frame.columns)
        return resolved._encode_items(
            pa.table({name: frame.column(name) for name in resolved.get_column_names()})
        )

    def convert_numeric_attributes(self) -> Catalogue:
        """Convert the numeric attributes of an Arrow table that was read as text."""
        table, resolved = self.data, self.resolve(LocalFrame(self.data).columns)
        for index, name in enumerate(table.column_names):
            if name in resolved.attributes and name not in (*resolved.categories, resolved.item):
                table = table.set_column(
                    index,
                    name,
                    convert_numeric_text(table[name], name, None, is_decimal_point_default(table)),
                )
        return replace(self, data=table)

    def _read_file(self) -> pa.Table:
        item_names = set(map(normalize_name, [self.item, *getattr(self.item, "aliases", ())]))
        return read_file(
            self.data,
            is_header=lambda names, _: not item_names.isdisjoint(map(normalize_name, names)),
        )

    def _encode_items(self, table: pa.Table) -> CatalogueItems:
        codes, ids = encode_ids([table[self.item]], f"the catalogue's column {str(self.item)!r}")
        rows = np.flatnonzero(codes != MISSING)
        _, first_rows, item_indices = np.unique(codes[rows], return_index=True, return_inverse=True)
        first_rows = rows[first_rows]

        def check_conflicts(name: str, is_conflicting: Mask) -> None:
            if is_conflicting.any():
                items = format_names(
                    ids.take(np.unique(codes[rows[is_conflicting]])).to_pylist(), 3
                )
                raise DataError(
                    build_redactable_message(
                        "the catalogue repeats ",
                        items,
                        f" with different values of {name!r}; keep one row for each item",
                    )
                )

        def deduplicate_values(name: str, values: Floats) -> Floats:
            """Return one value per item, followed by NaN. Duplicate rows must agree."""
            expected, actual = values[first_rows][item_indices], values[rows]
            check_conflicts(name, (expected != actual) & ~(np.isnan(expected) & np.isnan(actual)))
            return np.append(values[first_rows], np.nan)

        def encode_attribute(name: str) -> NumericColumn | CategoricalColumn:
            column = table[name]
            if name not in self.categories and is_text(column.type) and has_amounts(column):
                column = convert_numeric_text(column, name, None, default_to_point=True)
            if name in self.categories or is_category(column) or is_array(column.type):
                matrix, labels = read_memberships(column, name)
                by_item = matrix[first_rows]
                check_conflicts(name, (by_item[item_indices] != matrix[rows]).getnnz(axis=1) > 0)
                by_item.resize(first_rows.size + 1, len(labels))
                return CategoricalColumn(name, by_item, labels)
            values = parse_numbers(column, f"the attribute {name!r}")
            values = np.where(np.isfinite(values), values, np.nan)
            return NumericColumn(name, deduplicate_values(name, values))

        attributes = list(map(encode_attribute, self.attributes))
        dates = titles = None
        if self.date is not None:
            dates = deduplicate_values(
                self.date, normalize_time_unit(convert_to_seconds(table[self.date], self.date))
            )
        if self.title is not None:
            deduplicate_values(
                self.title, encode_ids([table[self.title]], f"column {self.title!r}")[0] * 1.0
            )
            titles = table[self.title].take(first_rows).cast(pa.string()).combine_chunks()
        return CatalogueItems(
            ids.take(codes[first_rows]), attributes, titles, dates, len(table) - rows.size
        )


@dataclass(frozen=True, eq=False)
class CatalogueItems:
    """A validated catalogue. Attributes and dates end with a null, which MISSING indexes.

    Attributes:
        dropped_row_count: rows whose id is null or cannot be cast to the log's id type.
        non_items: the ids of the rows of totals or markup, which are dropped too.
    """

    ids: pa.Array
    attributes: list[NumericColumn | CategoricalColumn]
    titles: pa.Array | None
    dates: Floats | None
    dropped_row_count: int
    non_items: Sequence[str] = ()

    def match_items(self, items: pa.ChunkedArray) -> MatchedCatalogue:
        """Join to the log's `items`, after casting the catalogue's ids to their type."""
        ids = cast_ids(self.ids, items.type)
        rows = pc.index_in(items, ids).fill_null(MISSING).to_numpy()
        if (rows == MISSING).all():
            log_examples, catalogue_examples = (
                format_names(examples[:3].to_pylist()) or "none" for examples in (items, self.ids)
            )
            raise DataError(
                build_redactable_message(
                    "the catalogue has none of the log's items: ",
                    f"the log has {log_examples} and the catalogue {catalogue_examples}",
                    ". Check catalogue.item",
                )
            )
        is_non_item = find_non_items(self.ids).copy()
        is_non_item[rows[rows != MISSING]] = False
        ids = ids.take(pa.array(np.arange(len(ids)), mask=is_non_item))
        attributes = [
            column.shrink_outliers(~is_non_item) if isinstance(column, NumericColumn) else column
            for column in self.attributes
        ]
        matched = replace(
            self,
            ids=ids,
            attributes=attributes,
            dropped_row_count=self.dropped_row_count + ids.null_count - int(is_non_item.sum()),
            non_items=self.ids.filter(pa.array(is_non_item)).to_pylist(),
        )
        return MatchedCatalogue(matched, rows)


@dataclass(frozen=True, eq=False)
class MatchedCatalogue:
    """A catalogue joined to the log. `rows` has the row of each log item, or MISSING."""

    items: CatalogueItems
    rows: Ints

    def get_dates(self) -> Floats | None:
        return None if self.items.dates is None else self.items.dates[self.rows]

    def find_unshown_rows(self) -> Ints:
        """Return the catalogue rows of the items that are not in the log, sorted by id."""
        is_unshown = self.items.ids.is_valid().to_numpy(zero_copy_only=False).copy()
        is_unshown[self.rows[self.rows != MISSING]] = False
        rows = np.flatnonzero(is_unshown)
        return rows[pc.sort_indices(self.items.ids.take(rows)).to_numpy()]

    def iter_warnings(self) -> Iterator[str]:
        if (missing_share := np.mean(self.rows == MISSING)) > MAX_MISSING_SHARE:
            yield f"The catalogue lacks {missing_share:.0%} of the log's items. Check its ids."
        for attribute in self.items.attributes:
            if not attribute.has_variation(self.rows):
                yield f"The attribute {attribute.name!r} never varies, so it was not fitted."
            if isinstance(attribute, NumericColumn) and attribute.outlier_count:
                yield (
                    f"Outliers of the attribute {attribute.name!r} that were moved toward its "
                    f"median: {attribute.outlier_count:,}. If they are real, use its logarithm."
                )
        if labels := self.items.non_items:
            yield (
                f"Catalogue rows dropped as totals or markup: {len(labels):,} "
                f"({format_names(labels, 5)})."
            )
        if count := self.items.dropped_row_count:
            yield f"Catalogue rows dropped for a null or invalid id: {count:,}."
