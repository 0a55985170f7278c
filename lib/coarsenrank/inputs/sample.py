"""A sample of a table's rows as text, from which column roles are inferred on both engines."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.inputs.labels import NULL_LABELS, normalize_label
from coarsenrank.inputs.values import FLAG_WORDS, factorize, map_values
from coarsenrank.numerics.arrays import Floats, Ints, Mask

SAMPLE_ROWS = 2000


class TableSample:
    """Columns are fetched lazily and cached. The columns in `arrays` read as all null.

    `fetch_strings` returns the values or array entries of a text column, and none of another type.
    """

    def __init__(
        self,
        columns: Sequence[str],
        arrays: Collection[str],
        fetch: Callable[[str], pa.Array],
        fetch_strings: Callable[[str], pa.Array] = lambda name: pa.array([], pa.string()),
    ) -> None:
        self.columns, self.arrays = list(columns), set(arrays)
        self.fetch_strings = fetch_strings
        self.get_text = cache(fetch)
        self.get_labels, self.get_numbers = (
            cache(self._normalize_labels),
            cache(self._parse_numbers),
        )

    @classmethod
    def from_names(cls, columns: Sequence[str]) -> TableSample:
        """Return a sample without rows."""
        return cls(columns, (), lambda name: pa.array([], pa.string()))

    def encode_rows(self, *names: str) -> Ints:
        """Return one code per row, equal for the rows that agree in all the columns `names`."""
        codes = np.zeros(len(self.get_text(self.columns[0])), np.int64)
        for name in names:
            column_codes = self.get_text(name).fill_null("").dictionary_encode().indices.to_numpy()
            codes = factorize(codes * codes.size + column_codes)[0].astype(np.int64)
        return codes

    def count_distinct(self, *names: str) -> int:
        """Count the distinct rows of the columns `names`."""
        return int(self.encode_rows(*names).max(initial=-1)) + 1

    def compare_ids(self, first: str, second: str) -> Mask:
        """Return the mask of the rows that hold the same id in both columns."""
        ids = (
            pc.replace_substring_regex(self.get_text(name), r"\.0$", "") for name in (first, second)
        )
        return pc.equal(*ids).fill_null(False).to_numpy(zero_copy_only=False)

    def is_numeric(self, name: str) -> bool:
        non_null_count = self.get_labels(name).count()
        return (
            non_null_count > 0
            and np.count_nonzero(np.isfinite(self.get_numbers(name))) >= 0.9 * non_null_count
        )

    def is_flag(self, name: str) -> bool:
        return set(self.get_labels(name).dropna()) <= {"0", "1", *FLAG_WORDS}

    def _normalize_labels(self, name: str) -> pd.Series:
        """Return the normalized labels, with None for a blank or a null marker."""
        encoded = self.get_text(name).fill_null("").dictionary_encode()
        labels = map(normalize_label, encoded.dictionary.to_pylist())
        distinct_labels = np.array(
            [None if label in NULL_LABELS else label or None for label in labels], object
        )
        return pd.Series(distinct_labels[encoded.indices.to_numpy()], dtype=object)

    def _parse_numbers(self, name: str) -> Floats:
        """Parse approximately: a file's decimal separator is only detected later."""
        column = pa.chunked_array([self.get_text(name)])
        return map_values(
            column,
            lambda text: pd.to_numeric(text.str.replace(",", "."), errors="coerce"),
            np.nan,
            name,
        )
