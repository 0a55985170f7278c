"""Numbers written as text, with a currency, a percent sign or thousands separators: `$1,299.50`.

The patterns are valid in both RE2 and Java, so that Spark's expressions can use them.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.inputs.values import encode_ids, get_value_type, is_text, parse_numbers
from coarsenrank.numerics.arrays import Floats

_SPACE = r" \x{a0}\x{202f}"
CURRENCY = (
    r"(?:[A-Z]{0,3}\p{Sc}|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|KRW|BRL|MXN|SEK|NOK|DKK|PLN|CZK"
    r"|kr\.?|Rs\.?|zł|Kč|円|元)"
)
# Its group is the sign that may precede a currency.
UNIT_PATTERN = rf"^[{_SPACE}]*([-+]?)(?:{CURRENCY}[{_SPACE}]*)?|[{_SPACE}]*(?:{CURRENCY}|%)? *$"
# By decimal mark.
THOUSANDS_PATTERNS = {".": f"[,'’{_SPACE}]", ",": f"[.'’{_SPACE}]"}
NUMBER_PATTERNS = {
    mark: rf"^[-+]?(\d*|[1-9]\d{{0,2}}({thousands}\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d+)?$"
    for mark, thousands in THOUSANDS_PATTERNS.items()
}


class AmountColumn(str):
    """The name of a control whose text holds numbers, and so is not categorical."""


def strip_units(texts: pa.Array) -> pa.Array:
    """Remove the currency or percent sign of each number. Other text is unchanged."""
    stripped = pc.replace_substring_regex(texts, UNIT_PATTERN, r"\1")
    return pc.if_else(_match_any_number(stripped), stripped, texts)


def match_numbers(mark: str, texts: pa.Array) -> pa.Array:
    """Return the mask of the numbers that are valid with the decimal `mark`."""
    return pc.match_substring_regex(texts, NUMBER_PATTERNS[mark])


def rewrite_numbers(mark: str, texts: pa.Array) -> pa.Array:
    """Rewrite the numbers that are valid with the decimal `mark` in the form `1234.5`."""
    digits = pc.replace_substring_regex(texts, THOUSANDS_PATTERNS[mark], "")
    return pc.if_else(match_numbers(mark, texts), pc.replace_substring(digits, ",", "."), texts)


def has_amounts(texts: pa.Array | pa.ChunkedArray) -> bool:
    """Whether most values are numbers, and not all of those are plain integers such as codes."""
    counts = pc.value_counts(texts.drop_null())
    distinct = counts.field("values")
    is_number = _match_any_number(strip_units(distinct))
    number_count = pc.sum(counts.field("counts").filter(is_number), min_count=0).as_py()
    is_integer = pc.match_substring_regex(distinct.filter(is_number), r"^ *-?\d+ *$")
    return 2 * number_count > len(texts) - texts.null_count and not pc.all(is_integer).as_py()


def parse_amounts(column: pa.ChunkedArray, description: str) -> Floats:
    """Extend `parse_numbers` to amounts. A value that both marks allow has a decimal point."""
    if not is_text(get_value_type(column.type)):
        return parse_numbers(column, description)
    codes, texts = encode_ids([column], description)
    texts = strip_units(texts)
    by_mark = (rewrite_numbers(mark, texts) for mark in ".,")
    numbers = pa.chunked_array([pc.if_else(match_numbers(".", texts), *by_mark)])
    return np.append(parse_numbers(numbers, description), np.nan)[codes]


def _match_any_number(texts: pa.Array) -> pa.Array:
    is_valid = pc.or_(match_numbers(".", texts), match_numbers(",", texts))
    return pc.and_(is_valid, pc.match_substring_regex(texts, r"\d"))
