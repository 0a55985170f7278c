"""Reading a file into an Arrow table, with the reader chosen by its extension."""

from __future__ import annotations

from pathlib import Path

import pyarrow as pa

from coarsenrank.errors import ConfigError, DataError
from coarsenrank.inputs.cleaning import clean_table
from coarsenrank.inputs.files.delimited import read_delimited
from coarsenrank.inputs.files.header import HeaderPredicate
from coarsenrank.inputs.files.json_records import read_json
from coarsenrank.inputs.files.preflib import read_preflib
from coarsenrank.inputs.files.text import COMPRESSIONS, read_text

# A pipe, such as /dev/stdin, has no extension.
DELIMITED_EXTENSIONS = (".csv", ".tsv", ".tab", ".txt", ".dat", "")
EXCEL_EXTENSIONS = (".xlsx", ".xlsm")
JSON_EXTENSIONS = (".jsonl", ".ndjson", ".json")
PARQUET_EXTENSIONS = (".parquet", ".pq")
PREFLIB_EXTENSIONS = (".soc", ".soi", ".toc", ".toi")


def read_file(
    path: str | Path,
    *,
    sheet: str | None = None,
    encoding: str | None = None,
    is_header: HeaderPredicate = lambda names, is_first: False,
) -> pa.Table:
    """Read a file, or a directory of Parquet files. CSV and Excel give text columns.

    `is_header` tests whether a row holds the expected column names, to skip titles and notes.
    """
    path = Path(path)
    if not path.exists():
        raise DataError(f"there is no file {path}")
    try:
        return _read_by_extension(path, sheet, encoding, is_header)
    except ConfigError:
        raise
    except (pa.ArrowException, OSError, OverflowError, RecursionError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise DataError(f"cannot read {path}: {cause}") from None


def _read_by_extension(
    path: Path, sheet: str | None, encoding: str | None, is_header: HeaderPredicate
) -> pa.Table:
    uncompressed_path = path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path
    extension = uncompressed_path.suffix.lower()
    if path.is_dir() or extension in PARQUET_EXTENSIONS:
        return _read_parquet(path)
    if extension in EXCEL_EXTENSIONS:
        from coarsenrank.inputs.files.excel import read_excel  # openpyxl is slow to import

        return clean_table(read_excel(path, sheet, is_header))
    if extension in DELIMITED_EXTENSIONS:
        return clean_table(read_delimited(read_text(path, encoding), is_header))
    if extension in JSON_EXTENSIONS:
        return clean_table(read_json(read_text(path, encoding)))
    if extension in PREFLIB_EXTENSIONS:
        return clean_table(read_preflib(read_text(path, encoding)))
    raise DataError(
        f"{extension} files are not supported; save it as .csv, .tsv, .xlsx, .jsonl, .parquet "
        "or PrefLib"
    )


def _read_parquet(path: Path) -> pa.Table:
    import pyarrow.parquet

    if not path.is_dir():
        return pyarrow.parquet.ParquetFile(path).read()
    # A Delta table's Parquet files include rows that have since been deleted or replaced.
    if any((directory / "_delta_log").is_dir() for directory in (path, *path.resolve().parents)):
        raise DataError("the directory is part of a Delta table; rank it with `coarsenrank run`")
    return _read_parquet_directory(path)


def _read_parquet_directory(path: Path) -> pa.Table:
    import pyarrow.dataset

    dataset = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
    if not dataset.files:
        raise DataError("the directory holds no Parquet files")
    # Arrow would keep only the first file's columns, and drop one that was added later.
    schemas = [fragment.physical_schema for fragment in dataset.get_fragments()]
    schema = pa.unify_schemas([dataset.schema, *schemas], promote_options="permissive")
    return pyarrow.dataset.dataset(path, schema, format="parquet", partitioning="hive").to_table()
