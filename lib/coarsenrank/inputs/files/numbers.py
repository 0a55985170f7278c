"""Parsing of numbers written with a decimal point or a decimal comma."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.errors import DataError, build_redactable_message
from coarsenrank.inputs.amounts import CURRENCY, match_numbers, rewrite_numbers, strip_units
from coarsenrank.inputs.cleaning import map_distinct
from coarsenrank.inputs.labels import NULL_LABELS
from coarsenrank.inputs.values import FLAG_WORDS, MISSING, encode_ids, is_text

# A column with a larger share of non-numeric values is categorical. Unlike integers, prices and
# fractions are unlikely to be codes.
MAX_NON_NUMERIC_SHARE, MAX_NON_AMOUNT_SHARE = 0.1, 0.5


def normalize_numbers(
    column: pa.ChunkedArray, name: str, decimal: str | None, default_to_point: bool
) -> pa.ChunkedArray:
    """Rewrite `1.234,5` and `1,234.5` as `1234.5`. Other text is returned unchanged.

    If `decimal` is None, the decimal mark is inferred from the values. An ambiguous `1,234` raises
    `DataError`, and so does `1.234` unless `default_to_point` is true.
    """

    def normalize_texts(texts: pa.Array) -> pa.Array:
        texts = pc.utf8_normalize(texts, "NFKC")  # full-width digits and no-break spaces
        return rewrite_numbers(decimal or _infer_decimal_mark(texts, name, default_to_point), texts)

    if pc.all(pc.ascii_is_decimal(column), min_count=0).as_py():
        return column
    return map_distinct(column, normalize_texts)


def _infer_decimal_mark(texts: pa.Array, name: str, default_to_point: bool) -> str:
    point, comma = match_numbers(".", texts), match_numbers(",", texts)
    only_point = texts.filter(pc.and_not(point, comma))
    only_comma = texts.filter(pc.and_not(comma, point))
    if len(only_point) and len(only_comma):
        raise DataError(
            build_redactable_message(
                f"column {name!r} mixes decimal points and commas, as in ",
                f"{only_point[0]} and {only_comma[0]}",
                "; use one decimal mark throughout",
            )
        )
    if len(only_point) or (len(only_comma) and not default_to_point):
        return "." if len(only_point) else ","
    # 1.234 is valid with both marks. It is a decimal only if no value or default contradicts that.
    ambiguous_marks = "[.]" if len(only_comma) else "," if default_to_point else "[.,]"
    ambiguous = texts.filter(pc.and_(point, pc.match_substring_regex(texts, ambiguous_marks)))
    if len(ambiguous):
        raise DataError(
            build_redactable_message(
                "",
                str(ambiguous[0]),
                f" in column {name!r} could be a decimal or have a thousands separator; pass "
                "--decimal point or --decimal comma, or convert the column to a numeric type",
            )
        )
    return "," if len(only_comma) else "."


def is_decimal_point_default(table: pa.Table) -> bool:
    """False for a semicolon-delimited file, whose locale typically has a decimal comma."""
    return (table.schema.metadata or {}).get(b"delimiter") != b";"


def convert_numeric_text(
    column: pa.ChunkedArray, name: str, decimal: str | None, default_to_point: bool
) -> pa.ChunkedArray:
    """Convert a text column of amounts or booleans to float64; return other columns unchanged.

    Raises `DataError` if too few values are non-numeric for the column to be categorical.
    """
    if not is_text(column.type):
        return column
    amounts, currencies = map_distinct(column, strip_units), _find_currencies(column)
    if currencies and decimal is None:
        decimal, default_to_point = _infer_price_mark(pc.unique(amounts).drop_null()), False
    codes, texts = encode_ids([normalize_numbers(amounts, name, decimal, default_to_point)], name)
    words = pd.Series(texts.to_pylist(), dtype=object).str.strip().str.casefold()
    values = words.map(FLAG_WORDS).fillna(pd.to_numeric(words, errors="coerce")).to_numpy(float)
    is_non_numeric = np.append(np.isnan(values) & ~words.isin(NULL_LABELS), False)[codes]
    is_amount = currencies or (values[np.isfinite(values)] % 1 > 0).any()
    max_share = MAX_NON_AMOUNT_SHARE if is_amount else MAX_NON_NUMERIC_SHARE
    if is_non_numeric.sum() >= max(1, max_share * np.count_nonzero(codes != MISSING)):
        return column
    if is_non_numeric.any():
        raise DataError(
            build_redactable_message(
                f"column {name!r} holds numbers and ",
                repr(column[int(is_non_numeric.argmax())].as_py()[:40]),
                "; correct that value, or declare the column in categories",
            )
        )
    if len(currencies) > 1:
        raise DataError(
            f"column {name!r} mixes the currencies {' and '.join(currencies)}; convert it to one "
            "currency, or declare the column in categories"
        )
    return pa.chunked_array([np.append(values, np.nan)[codes]])


def _find_currencies(column: pa.ChunkedArray) -> list[str]:
    texts = pc.unique(column).drop_null()
    prices = texts.filter(pc.not_equal(strip_units(texts), texts))
    matches = pc.extract_regex(prices, f"(?P<currency>{CURRENCY})").drop_null()
    return sorted(pc.unique(matches.field("currency")).to_pylist())


def _infer_price_mark(amounts: pa.Array) -> str | None:
    """Prices rarely have three decimals, so `$1,299` has a thousands separator."""
    point, comma = match_numbers(".", amounts), match_numbers(",", amounts)
    has_comma_evidence = pc.or_(pc.invert(point), pc.match_substring(amounts, "."))
    return None if pc.any(pc.and_(comma, has_comma_evidence)).as_py() else "."
