"""Reads Parquet or ORC files in which a column has several types, which Spark does not merge."""

from __future__ import annotations

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import reduce
from urllib.parse import unquote

from pyspark.sql import DataFrame, DataFrameReader
from pyspark.sql import functions as F
from pyspark.sql import types as T

from coarsenrank.inputs.layouts.columns import quote_identifier

logger = logging.getLogger(__name__)

_GLOB_CHARACTER = re.compile(r"[{}\[\]*?\\]")


def load_files(create_reader: Callable[[], DataFrameReader], path: str) -> DataFrame:
    """Load `path`. Numbers of several types become the widest, and other conflicts become text."""
    if (frame := _try_load(create_reader(), [path])) is not None:
        return frame
    urls = create_reader().option("mergeSchema", False).load(path).inputFiles()
    files = sorted(_GLOB_CHARACTER.sub(r"\\\g<0>", unquote(url)) for url in urls)
    # With its base path, a list of files still has its partition columns.
    options = {} if _GLOB_CHARACTER.search(path) else {"basePath": path}
    files_by_schema = defaultdict(list)
    for schema, group in _split_by_schema(create_reader().options(**options), files):
        files_by_schema[schema].extend(group)
    frames = [
        create_reader().options(**options).schema(schema).load(group)
        for schema, group in files_by_schema.items()
    ]
    types_by_column = defaultdict(set)
    for field in (field for schema in files_by_schema for field in schema):
        types_by_column[field.name].add(field.dataType)
    for name, types in types_by_column.items():
        if len(types) > 1:
            type_names = " and ".join(sorted(data_type.simpleString() for data_type in types))
            logger.warning("Column %r is %s in different files of %s", name, type_names, path)
            if not _can_widen(types):
                frames = [_cast_to_text(frame, name) for frame in frames]
    return reduce(lambda rows, more: rows.unionByName(more, allowMissingColumns=True), frames)


def _try_load(reader: DataFrameReader, paths: list[str]) -> DataFrame | None:
    try:
        frame = reader.load(paths)
        _ = frame.schema
    except Exception as error:  # classic Spark raises a Py4J error
        if "CANNOT_MERGE_" in str(error):
            return None
        raise
    return frame


def _split_by_schema(
    reader: DataFrameReader, files: list[str]
) -> Iterator[tuple[T.StructType, list[str]]]:
    """Bisect `files` into groups that merge. A type rarely changes, so that takes few steps."""
    if (frame := _try_load(reader, files) if files[1:] else reader.load(files)) is not None:
        yield frame.schema, files
    else:
        yield from _split_by_schema(reader, files[: len(files) // 2])
        yield from _split_by_schema(reader, files[len(files) // 2 :])


def _can_widen(types: set[T.DataType]) -> bool:
    kinds = T.NumericType, T.StructType, T.ArrayType
    return any(all(isinstance(data_type, kind) for data_type in types) for kind in kinds)


def _cast_to_text(frame: DataFrame, name: str) -> DataFrame:
    if name not in frame.columns:
        return frame
    return frame.withColumn(name, F.col(quote_identifier(name)).cast("string"))
