"""Convert Arrow columns to NumPy arrays of id codes, numbers and flags."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.errors import DataError, build_redactable_message
from coarsenrank.inputs.ids import as_text
from coarsenrank.numerics.arrays import Floats, Ints

MISSING = -1
EXACT_FLOAT_LIMIT = 2.0**53
FLAG_WORDS = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0, "": 0}


def is_text(data_type: pa.DataType) -> bool:
    return pa.types.is_string(data_type) or pa.types.is_large_string(data_type)


def get_value_type(data_type: pa.DataType) -> pa.DataType:
    return data_type.value_type if pa.types.is_dictionary(data_type) else data_type


def encode_ids(columns: Sequence[pa.ChunkedArray], description: str) -> tuple[Ints, pa.Array]:
    """Return the codes of the concatenated `columns`, and the distinct ids.

    Null, NaN and blank text get the code MISSING. `description` names the columns in errors.
    """
    data_types = [get_value_type(column.type) for column in columns]
    if any(map(is_text, data_types)):  # pandas stores an all-null column as floats
        data_types = [
            column_type
            for column_type, column in zip(data_types, columns, strict=True)
            if is_text(column_type) or column.null_count < len(column)
        ]
    data_type = _find_common_type(data_types, description)
    chunks = [chunk for column in columns for chunk in column.chunks if len(chunk)]
    if not chunks:
        return np.empty(0, np.int32), pa.array([], data_type)
    # A chunk that has a dictionary is encoded through it, which reads each distinct id once.
    chunks = [_decode_if_sparse(chunk) for chunk in chunks]
    try:
        values = [getattr(chunk, "dictionary", chunk).cast(data_type) for chunk in chunks]
    except pa.ArrowInvalid as error:
        raise DataError(
            build_redactable_message(
                f"the ids in {description} do not share one type: ", str(error)
            )
        ) from None
    encoded = pa.chunked_array(values).dictionary_encode().combine_chunks()
    ids, codes = encoded.dictionary, _to_codes(encoded.indices)
    is_blank = _find_blank_ids(ids, description)
    if is_blank.any():
        codes = np.where(np.append(is_blank, True)[codes], MISSING, codes)
    if not any(isinstance(chunk, pa.DictionaryArray) for chunk in chunks):
        return codes, ids
    chunk_codes = np.split(codes, np.cumsum([len(value) for value in values])[:-1])
    for index, chunk in enumerate(chunks):
        if isinstance(chunk, pa.DictionaryArray):
            chunk_codes[index] = np.append(chunk_codes[index], np.int32(MISSING)).take(
                _to_codes(chunk.indices)
            )
    return np.concatenate(chunk_codes), ids


def cast_ids(ids: pa.Array, data_type: pa.DataType) -> pa.Array:
    """Cast `ids` through their text. An id that `data_type` cannot represent becomes null."""
    if ids.type == data_type:
        return ids
    texts = ids.cast(pa.string())
    if pa.types.is_floating(ids.type):
        is_null = ids.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        texts = pa.array(as_text(ids.to_pylist()), pa.string(), mask=is_null)
    if pa.types.is_integer(data_type) or pa.types.is_floating(data_type):
        pattern = (
            r"^-?(\d{1,18}|[1-8]\d{18}|9[01]\d{17}|92[01]\d{16})(\.0+)?$"
            if pa.types.is_integer(data_type)
            else r"^-?\d+(\.\d+)?$"
        )
        texts = pc.if_else(pc.match_substring_regex(texts, pattern), texts, None)
        texts = pc.replace_substring_regex(texts, r"\.0+$", "")
        wide = texts.cast(pa.int64() if pa.types.is_integer(data_type) else data_type)
        narrow = wide.cast(data_type, safe=False)
        return pc.if_else(pc.equal(narrow.cast(wide.type, safe=False), wide), narrow, None)
    try:
        return texts.cast(data_type)
    except pa.ArrowException:
        raise DataError(f"ids of the type {ids.type} cannot be matched with {data_type}") from None


def parse_numbers(column: pa.ChunkedArray, description: str) -> Floats:
    """Convert to floats. Null and non-numeric text become NaN."""
    data_type = get_value_type(column.type)
    if is_text(data_type):
        return map_values(
            column, lambda text: pd.to_numeric(text, errors="coerce"), np.nan, description
        )
    numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
    if not any(is_type(data_type) for is_type in (*numeric, pa.types.is_boolean)):
        raise DataError(f"{description} must hold numbers, not {data_type}")
    return column.cast(data_type).cast(pa.float64(), safe=False).to_numpy()


def parse_flags(column: pa.ChunkedArray, description: str, missing: float = 0) -> Floats:
    """Convert to floats: positive for true, 0 for false, NaN or negative if invalid."""
    if not is_text(get_value_type(column.type)):
        values = parse_numbers(column, description)
        return np.where(np.isnan(values), missing, values)

    def parse_text(text: pd.Series) -> pd.Series:
        words = text.str.strip().str.casefold().map(FLAG_WORDS)
        return words.fillna(pd.to_numeric(text, errors="coerce"))

    return map_values(column, parse_text, missing, description)


def map_values(
    column: pa.ChunkedArray, convert: Callable[[pd.Series], Any], missing: float, description: str
) -> Floats:
    """Apply `convert` once per distinct value. Null and blank values give `missing`."""
    codes, distinct = encode_ids([column], description)
    values = convert(pd.Series(distinct.to_pylist(), dtype=object))
    return np.append(np.asarray(values, np.float64), missing)[codes]


def flatten_arrays(column: pa.ChunkedArray, description: str) -> tuple[Ints, pa.ChunkedArray]:
    """Return the length of each row's array (0 for null), and the flattened entries."""
    data_type = column.type
    if pa.types.is_null(data_type):
        return np.zeros(len(column), np.intp), pa.chunked_array([], data_type)
    if not is_array(data_type):
        raise DataError(f"{description} must hold arrays, not {get_value_type(data_type)}")
    lengths = pc.list_value_length(column).fill_null(0).to_numpy().astype(np.intp)
    return lengths, pa.chunked_array(
        [chunk.flatten() for chunk in column.chunks], data_type.value_type
    )


def expand_ranges(starts: Ints | int, sizes: Ints) -> Ints:
    """Concatenate `range(start, start + size)` for each pair of `starts` and `sizes`."""
    return np.arange(sizes.sum()) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)


def is_array(data_type: pa.DataType) -> bool:
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def factorize(values: Ints) -> tuple[Ints, Ints]:
    """Return codes in order of first appearance, and the distinct values. Releases the GIL."""
    encoded = pa.array(values).dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary.to_numpy()


def hash_labels(labels: pa.Array) -> Ints:
    """Return a 64-bit hash of each label, the same in every process."""
    if is_text(labels.type):  # bytes have the same hash, in half the time
        labels = labels.cast(pa.large_binary())
    return pd.util.hash_array(labels.to_numpy(zero_copy_only=False), categorize=False)


def find_first_indices(codes: Ints) -> Ints:
    """Return the index of the first occurrence of each code from `factorize`."""
    if not codes.size:
        return codes
    running_maximum = np.maximum.accumulate(codes[: codes.argmax() + 1])
    return np.searchsorted(running_maximum, np.arange(running_maximum[-1] + 1, dtype=codes.dtype))


def _to_codes(indices: pa.Array) -> Ints:
    if indices.null_count:
        indices = indices.cast(pa.int32()).fill_null(MISSING)
    return indices.to_numpy()


def _decode_if_sparse(chunk: pa.Array) -> pa.Array:
    is_encoded = isinstance(chunk, pa.DictionaryArray)
    if is_encoded and not 0 < len(chunk.dictionary) <= len(chunk):
        return chunk.dictionary_decode()
    return chunk


def _find_common_type(data_types: list[pa.DataType], description: str) -> pa.DataType:
    distinct = {data_type for data_type in data_types if not pa.types.is_null(data_type)} or {
        pa.string()
    }
    if any(pa.types.is_nested(data_type) for data_type in distinct):
        raise DataError(
            f"{description} must hold single ids, not {' and '.join(map(str, distinct))}"
        )
    if len(distinct) == 1:
        return distinct.pop()
    if all(map(is_text, distinct)):
        return pa.large_string()
    # pandas stores integers as floats if one is null.
    if all(
        pa.types.is_integer(data_type) or pa.types.is_floating(data_type) for data_type in distinct
    ):
        return pa.int64() if any(map(pa.types.is_integer, distinct)) else pa.float64()
    names = " and ".join(sorted(map(str, distinct)))
    raise DataError(f"the ids in {description} must share one type, but they are {names}")


def _find_blank_ids(ids: pa.Array, description: str) -> Ints:
    if is_text(ids.type):
        return pc.equal(pc.utf8_trim_whitespace(ids), "").to_numpy(zero_copy_only=False)
    if not pa.types.is_floating(ids.type):
        return np.zeros(len(ids), bool)
    floats = ids.to_numpy()
    if (np.abs(floats) >= EXACT_FLOAT_LIMIT).any():
        raise DataError(
            f"the ids in {description} are floats too large to be exact; "
            "load them as text or as Int64"
        )
    return np.isnan(floats)
