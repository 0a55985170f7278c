"""Writes result tables atomically, in the format that the file extension names."""

import codecs
import contextlib
import csv
import io
import json
import math
import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from coarsenrank.errors import ConfigError
from coarsenrank.inputs.uuids import convert_to_arrow
from coarsenrank.inputs.values import is_text

# Spreadsheets evaluate text with this prefix as a formula, unless an apostrophe precedes it.
# Leading apostrophes match too, so that escaping is reversible.
_FORMULA_PATTERN = r"'*\s*(?:[=+@]|-.*[^\d.])|'*[\t\r]"


def check_output(path: Path, extensions: Collection[str], inputs: Collection[Path] = ()) -> None:
    """Raise `ConfigError` for a wrong extension, a missing directory or a path within `inputs`."""
    if path.suffix.lower() not in extensions:
        raise ConfigError(f"the output {path} must end in one of: {', '.join(extensions)}")
    if not path.parent.is_dir():
        raise ConfigError(f"cannot write {path}: there is no directory {path.parent}; create it")
    for source in filter(Path.exists, inputs):
        if (path.exists() and path.samefile(source)) or source.resolve() in path.resolve().parents:
            raise ConfigError(
                f"the output {path} would change the input {source}; choose another path"
            )


@contextlib.contextmanager
def open_atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` when the block succeeds."""
    target = path.resolve()
    temporary_path = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        with temporary_path.open("wb") as file:
            if target.exists():
                temporary_path.chmod(target.stat().st_mode)
            yield file
        temporary_path.replace(target)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        temporary_path.unlink(missing_ok=True)


def write_scores(scores: pd.DataFrame | pa.Table, path: Path) -> None:
    if isinstance(scores, pd.DataFrame):
        scores = convert_to_arrow(scores)
    with open_atomic_writer(path) as file:
        WRITERS[path.suffix.lower()](scores, file)


def is_formula(text: str) -> bool:
    return re.match(_FORMULA_PATTERN, text, re.DOTALL) is not None


def unescape_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Undo `_escape_formulas` on a text column that was read from CSV."""
    return pc.replace_substring_regex(
        column, f"(?s)^'({_FORMULA_PATTERN})", r"\1", max_replacements=1
    )


def _escape_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_null(column.type) or pa.types.is_primitive(column.type):
        return column
    if not is_text(column.type):  # such as bytes, which need not be valid text
        column = pa.array(
            [None if value is None else str(value) for value in column.to_pylist()], pa.string()
        )
    return pc.replace_substring_regex(
        column, f"(?s)^({_FORMULA_PATTERN})", r"'\1", max_replacements=1
    )


def _write_csv(table: pa.Table, file: BinaryIO) -> None:
    columns = [_escape_formulas(column) for column in table.columns]
    names = _escape_formulas(pa.chunked_array([table.column_names], pa.string()))
    texts = [column for column in (*columns, names) if is_text(column.type)]
    # Without a byte order mark, Excel decodes the file in the local code page.
    if not all(pc.all(pc.string_is_ascii(text), min_count=0).as_py() for text in texts):
        file.write(codecs.BOM_UTF8)
    csv.writer(header := io.StringIO(), lineterminator="\n").writerow(names.to_pylist())
    file.write(header.getvalue().encode())
    options = pyarrow.csv.WriteOptions(include_header=False)
    pyarrow.csv.write_csv(pa.table(columns, names=table.column_names), file, options)


def _encode_json_lines(table: pa.Table) -> Iterator[bytes]:
    encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
    for batch in table.to_batches(max_chunksize=10_000):
        for row in batch.to_pylist():
            finite = {name: None if _is_infinite(value) else value for name, value in row.items()}
            yield encode(finite).encode()


def _is_infinite(value: object) -> bool:
    return isinstance(value, float) and math.isinf(value)


def _write_json(table: pa.Table, file: BinaryIO) -> None:
    file.write(b"[\n" + b",\n".join(_encode_json_lines(table)) + b"\n]\n")


def _write_json_lines(table: pa.Table, file: BinaryIO) -> None:
    file.writelines(line + b"\n" for line in _encode_json_lines(table))


def _write_parquet(table: pa.Table, file: BinaryIO) -> None:
    import pyarrow.parquet

    pyarrow.parquet.write_table(table, file)


def _write_excel(table: pa.Table, file: BinaryIO) -> None:
    from coarsenrank.inputs.files.excel import write_excel  # openpyxl is slow to import

    write_excel(table, file)


WRITERS: dict[str, Callable[[pa.Table, BinaryIO], None]] = {
    ".csv": _write_csv,
    ".json": _write_json,
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
    ".xlsx": _write_excel,
}
