"""Rewrites a source's SQL: pins its Delta tables to a version, and masks its literals."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from coarsenrank.errors import ConfigError

# Path qualifiers, as in parquet.`directory`. These formats have no versions.
FILE_FORMATS = ("parquet", "csv", "json", "orc", "avro", "text")
# The names of sqlglot's token types for literals, such as RAW_STRING and HEX_STRING.
_LITERAL_TOKEN = re.compile(r"(\w+_)?STRING|NUMBER|HINT")


def pin_table_versions(
    query: str, get_version: Callable[[str], int | None]
) -> tuple[str, dict[str, int]]:
    """Return the query with VERSION AS OF after each Delta table, and the versions by name."""
    get_version, versions = cache(get_version), {}
    for start, end in sorted(set(_find_table_name_spans(query)), reverse=True):
        if (version := get_version(name := query[start:end])) is not None:
            versions[name] = version
            query = f"{query[:end]} VERSION AS OF {version}{query[end:]}"
    return query, dict(sorted(versions.items()))


def find_parquet_paths(query: str) -> list[str]:
    """Return the paths that the query reads as parquet.`path`."""
    from sqlglot import exp

    tables = _parse_query(query).find_all(exp.Table)
    return [table.name for table in tables if table.db.lower() == "parquet" and not table.catalog]


def mask_literals(sql: str) -> str:
    """Replace strings and numbers by "?" and remove comments, since any may hold a user's id."""
    import sqlglot

    try:
        tokens = sqlglot.tokenize(sql, "databricks")
    except sqlglot.errors.SqlglotError:
        return "?"
    parts, end = [], 0
    for token in tokens:
        text, kind = token.text, token.token_type.name
        if token.start >= end:  # a number and its suffix, as in 7L, are tokens with one span
            text = f"`{text}`" if kind == "IDENTIFIER" else text
            parts += [" " * (token.start > end), "?" if _LITERAL_TOKEN.fullmatch(kind) else text]
            end = token.end + 1
    return "".join(parts).strip()


def _find_table_name_spans(query: str) -> Iterator[tuple[int, int]]:
    """Yield (start, end) of each table name, except CTEs, files and tables with a version."""
    from sqlglot import exp
    from sqlglot.optimizer.scope import traverse_scope

    for scope in traverse_scope(_parse_query(query)):
        for table in scope.tables:
            is_stored = table.db or table.name.lower() not in map(str.lower, scope.cte_sources)
            is_file = table.db.lower() in FILE_FORMATS and not table.catalog and "/" in table.name
            is_plain = isinstance(table.this, exp.Identifier) and not table.args.get("version")
            if is_stored and is_plain and not is_file:
                yield table.parts[0].meta["start"], table.parts[-1].meta["end"] + 1


def _parse_query(query: str) -> Any:
    import sqlglot  # slow to import, and few jobs need it

    try:
        statements = list(filter(None, sqlglot.parse(query, "databricks")))
    except sqlglot.errors.SqlglotError as error:
        locations = [f" at line {detail['line']}" for detail in getattr(error, "errors", [])]
        raise ConfigError(f"source.sql cannot be parsed{''.join(locations[:1])}") from None
    if len(statements) != 1 or not isinstance(statements[0], sqlglot.exp.Query):
        raise ConfigError("source.sql must be one SELECT query")
    return statements[0]
