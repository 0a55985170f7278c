"""Resolve a layout's column names against those of a table."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence

from coarsenrank.errors import DataError

# In a table whose array of structs was exploded, the id of the source row.
ROW_COLUMN = "_row"


class MissingColumnError(DataError):
    """The table lacks a column that the layout needs."""


class DefaultColumn(str):
    """A default value. Unlike a name that the user set, it may have aliases or be optional."""

    aliases: tuple[str, ...] = ()
    optional = False


def make_default(name: str, *aliases: str, optional: bool = False) -> str:
    default = DefaultColumn(name)
    default.aliases, default.optional = aliases, optional
    return default


def is_optional(name: str | None) -> bool:
    return isinstance(name, DefaultColumn) and name.optional


def normalize_name(name: object) -> str:
    """Convert `Impression ID`, `impression-id` and `impressionId` to `impressionid`."""
    return re.sub(r"[\s_-]+", "", str(name)).casefold()


def find_column(name: str, columns: Sequence[str], field: str, sibling: str = "") -> str | None:
    """Return the table's spelling of `name`, or None for an absent optional column.

    A default name is first looked up in the struct that contains the field `sibling`.
    """
    names = [name, *getattr(name, "aliases", ())]
    if isinstance(name, DefaultColumn) and (struct := sibling.rpartition(".")[0]):
        names = [f"{struct}.{alias}" for alias in names] + names
    for candidate in names:
        matches = [column for column in columns if column == candidate] or [
            column for column in columns if normalize_name(column) == normalize_name(candidate)
        ]
        if len(matches) > 1:
            raise DataError(
                f"the columns {format_names(matches)} could each be layout.{field}; choose one"
            )
        if matches:
            return make_default(matches[0], optional=True) if is_optional(name) else matches[0]
    if is_optional(name):
        return None
    nearest = difflib.get_close_matches(name, columns, n=1, cutoff=0.8)
    if nearest and not isinstance(name, DefaultColumn):
        raise MissingColumnError(
            f"there is no column {name!r}; did you mean {nearest[0]!r} for layout.{field}?"
        )
    choices = format_names(columns)
    hint = ". Several columns go in brackets, as [a, b]" if "," in name else ""
    raise MissingColumnError(
        f"there is no column {str(name)!r}; set layout.{field} to one of {choices}{hint}"
    )


def quote_identifier(name: str) -> str:
    """Quote a column or table name for Spark SQL."""
    return "`" + name.replace("`", "``") + "`"


def format_names(names: Sequence[object], max_count: int = 30) -> str:
    """Format at most `max_count` quoted names for a message."""
    shown = ", ".join(repr(name)[:80] for name in names[:max_count])
    return f"{shown} and {len(names) - max_count:,} more" if len(names) > max_count else shown
