"""The labels of segments. One of several columns is labeled by its joined values: `DE | boots`."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coarsenrank.inputs.ids import as_text
from coarsenrank.inputs.values import MISSING, encode_ids, factorize, find_first_indices, is_text
from coarsenrank.numerics.arrays import Ints

# Text without a match is already normalized. Valid in both RE2 and Java.
UNNORMALIZED_PATTERN = r"[^ -@\[-~]|^ | $|  "


def normalize_text(text: str) -> str:
    """Apply NFKC and case folding, trim whitespace, and collapse each run of it to one space."""
    # Case folding may decompose a character, and NFKC may produce an uppercase one.
    folded = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(unicodedata.normalize("NFKC", folded).split())


def normalize_labels(labels: pa.Array) -> pa.Array:
    """Apply `normalize_text` to labels without nulls. Other types than text are unchanged."""
    if not is_text(labels.type):
        return labels
    may_change = pc.match_substring_regex(labels, UNNORMALIZED_PATTERN)
    normalized = pa.array(map(normalize_text, labels.filter(may_change).to_pylist()), labels.type)
    return pc.replace_with_mask(labels, may_change, normalized) if len(normalized) else labels


def format_segment(segment: object, normalize: bool = False) -> object:
    """Return a segment's label in the scores. A tuple or list has one value per column."""
    if isinstance(segment, tuple | list):
        return _join_values(as_text(format_segment(value, normalize) for value in segment))
    return normalize_text(segment) if normalize and isinstance(segment, str) else segment


def encode_segments(
    columns: Sequence[pa.ChunkedArray], description: str, normalize: bool = False
) -> tuple[Ints, pa.Array]:
    """Apply `encode_ids` to rows of several columns. A row with any null is MISSING."""
    encoded = [encode_ids([column], description) for column in columns]
    if normalize:
        encoded = [_merge_variants(codes, labels) for codes, labels in encoded]
    if len(encoded) == 1:
        return encoded[0]
    complete_rows = np.flatnonzero(np.all([codes != MISSING for codes, _ in encoded], axis=0))
    keys = combine_codes([codes[complete_rows] for codes, _ in encoded])
    rows = complete_rows[find_first_indices(keys)]
    texts = [as_text(ids.take(codes[rows]).to_pylist()) for codes, ids in encoded]
    codes = np.full(len(columns[0]), MISSING, np.int32)
    codes[complete_rows] = keys
    return codes, pa.array(map(_join_values, zip(*texts, strict=True)), pa.string())


def combine_codes(codes: Sequence[Ints]) -> Ints:
    """Return one code per distinct row of `codes`, in order of first appearance."""
    keys = codes[0].astype(np.int64)
    for column_codes in codes[1:]:
        keys = factorize(keys * (int(column_codes.max(initial=0)) + 2) + column_codes)[0].astype(
            np.int64
        )
    return keys


def _merge_variants(codes: Ints, labels: pa.Array) -> tuple[Ints, pa.Array]:
    merged_codes, merged = encode_ids([pa.chunked_array([normalize_labels(labels)])], "the segment")
    return np.append(merged_codes, np.int32(MISSING))[codes], merged


def _join_values(texts: Iterable[str]) -> str:
    # Escaping keeps the labels of different segments distinct.
    return " | ".join(text.replace("\\", "\\\\").replace("|", "\\|") for text in texts)
