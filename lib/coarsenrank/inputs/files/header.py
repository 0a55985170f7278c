"""Header detection in files that have titles, notes or blank lines above the table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

HEADER_SEARCH_ROWS = 100

# Called with a row's cells and its `HeaderCandidate.is_first`.
HeaderPredicate = Callable[[list[str], bool], bool]
Rows = Sequence[Sequence[str]]


class HeaderCandidate(NamedTuple):
    """A non-blank row that may be the header.

    Attributes:
        source: the delimiter that split the row, or the title of its sheet.
        is_filled: at least two cells, and over half of them, are non-empty. False for a title.
        same_width_count: the number of searched rows that have as many cells.
        is_first: no filled row of the most common width precedes it.
    """

    source: str
    row_index: int
    column_names: list[str]
    is_filled: bool
    same_width_count: int
    is_first: bool

    def is_accepted(self, is_header: HeaderPredicate) -> bool:
        return is_header(self.column_names, self.is_first)


def find_header(
    rows_by_source: Mapping[str, Rows], is_header: HeaderPredicate
) -> HeaderCandidate | None:
    """Return the best candidate that `is_header` accepts, else the best; None if all are blank.

    `rows_by_source` holds the file's first rows for each possible delimiter or sheet.
    """
    headers = [
        header for source, rows in rows_by_source.items() for header in _list_headers(source, rows)
    ]
    headers.sort(key=lambda header: (not header.is_filled, -header.same_width_count))
    accepted = (header for header in headers if header.is_accepted(is_header))
    return next(accepted, headers[0] if headers else None)


def _list_headers(source: str, rows: Rows) -> Iterator[HeaderCandidate]:
    width_counts, is_first = Counter(map(len, rows)), True
    for index, row in enumerate(_merge_multirow_header(rows)):
        names = [cell.strip() for cell in row]
        if filled_count := sum(map(bool, names)):
            is_filled = filled_count > max(1, len(row) / 2)
            yield HeaderCandidate(source, index, names, is_filled, width_counts[len(row)], is_first)
            is_first &= not (is_filled and 2 * width_counts[len(row)] > len(rows))


def _merge_multirow_header(rows: Rows) -> Rows:
    """Put a Qualtrics or SurveyMonkey header's full names in its last row; blank the others."""
    if len(rows) < 2 or len(rows[0]) != len(rows[1]) or not rows[0]:
        return rows
    first, second, *rest = rows
    if (first[0], second[0]) == ("StartDate", "Start Date"):  # Qualtrics: codes, questions, ids
        has_ids = bool(rest and rest[0] and rest[0][0].startswith('{"ImportId"'))
        return [[], [], second, *rest[1:]] if has_ids else [[], second, *rest]
    if second[0] or all(first) or not first[0].casefold().startswith("respondent"):
        return rows
    # SurveyMonkey writes each question once, above the first of its choices.
    questions = pd.Series(first, dtype=object).replace("", None).ffill()
    names = [" - ".join(filter(None, cells)) for cells in zip(questions, second, strict=True)]
    return [[], names, *rest]
