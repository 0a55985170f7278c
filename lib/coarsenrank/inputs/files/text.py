"""Decompression and decoding of text files."""

from __future__ import annotations

import json
from pathlib import Path

import pyarrow as pa

from coarsenrank.errors import ConfigError, DataError

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


def read_text(path: Path, encoding: str | None) -> str:
    """Return the file's text. If `encoding` is None, it must be UTF-8, UTF-16 or UTF-32."""
    data = path.read_bytes()
    if compression := COMPRESSIONS.get(path.suffix.lower()):
        data = pa.CompressedInputStream(pa.BufferReader(data), compression).read()
    encoding = encoding or json.detect_encoding(data)
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise ConfigError(f"--encoding: unknown encoding {encoding!r}; try cp1252") from None
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"line {line_number} is not {encoding} text; pass the file's encoding, such as "
            "--encoding cp1252 for Western European Excel, or save it as UTF-8"
        ) from None
