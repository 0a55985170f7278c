"""The `source`, `catalogue`, `output` and `window` sections of a job's configuration."""

from __future__ import annotations

import contextlib
import datetime
import math
import re
import zoneinfo
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

from coarsenrank.errors import (
    CoarsenRankError,
    ConfigError,
    build_redactable_message,
    get_redacted_message,
)
from coarsenrank.inputs.catalogue import Catalogue
from coarsenrank.lake.credentials import reject_credentials
from coarsenrank.mappings import format_suggestion

_NAME_PART = r"([A-Za-z0-9_]+|`([^`]|``)+`)"
EPOCH = datetime.date(1970, 1, 1)
MAX_DATE = datetime.date(2999, 12, 31)


@dataclass(frozen=True)
class Source:
    """The location of the log: `path`, `table`, `sql`, or the `options` of a `format`."""

    path: str | None = None
    format: str = "delta"
    table: str | None = None
    where: str | None = None
    version: int | None = None
    sql: str | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "format", self.format.lower())
        location_count = len(list(filter(None, [self.path, self.table, self.sql])))
        # A format such as jdbc takes its location from the options.
        if location_count > 1 or not (location_count or (self.options and self.format != "delta")):
            raise ConfigError("give exactly one of source.path, source.table and source.sql")
        if self.path or self.table:
            _validate_location("source", self.path, "table", self.table)
        if self.sql:
            reject_credentials("source.sql", self.sql)
            if self.options or self.version is not None or self.format != "delta":
                raise ConfigError(
                    "source.sql takes no format, options or version; in the query, write "
                    "parquet.`directory`, or VERSION AS OF after a table"
                )
        if self.version is not None and self.format != "delta":
            raise ConfigError(f"source.version needs a Delta source, not format {self.format!r}")

    def __str__(self) -> str:
        return (
            self.path or self.table or ("source.sql" if self.sql else f"the {self.format} source")
        )


@dataclass(frozen=True)
class CatalogueSource(Source):
    """The location of a job's catalogue, and the fields of `Catalogue`."""

    item: str | None = None
    attributes: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    title: str | None = None
    date: str | None = None

    def __post_init__(self) -> None:
        with rewrite_catalogue_errors():
            super().__post_init__()

    def build_catalogue(self, data: Any) -> Catalogue:
        names = (field.name for field in fields(Catalogue) if field.name != "data")
        return Catalogue(data, **{name: value for name in names if (value := getattr(self, name))})


@contextlib.contextmanager
def rewrite_catalogue_errors() -> Iterator[None]:
    """Replace "source" with "catalogue" in errors, since the two sections share their code."""
    try:
        yield
    except CoarsenRankError as error:
        rename = partial(re.sub, r"(?<![\w/])source(?![\w/])", "catalogue")
        message: Any = build_redactable_message(rename(str(error)), "")
        message.redacted_text = rename(get_redacted_message(error.args[0]))
        raise type(error)(message) from None


@dataclass(frozen=True)
class Output:
    """The location of the output tables: a directory `path`, or a catalog `schema`.

    `single_writer` declares that no two drivers write there at once, so no lock is needed.
    """

    path: str | None = None
    schema: str | None = None
    single_writer: bool = False

    def __post_init__(self) -> None:
        _validate_location("output", self.path, "schema", self.schema)

    def __str__(self) -> str:
        return str(self.path or self.schema)


@dataclass(frozen=True)
class Window:
    """The `days` that end with the as-of day; without `days`, everything up to it."""

    days: int | None = None
    half_life_days: float | None = None
    timezone: str = "UTC"
    source_timezone: str = "UTC"
    partition_column: str | None = None
    late_days: int = 0

    def __post_init__(self) -> None:
        if self.days is not None and self.days < 1:
            raise ConfigError(f"window.days must be at least 1, not {self.days}")
        if self.half_life_days is not None and not 0 < self.half_life_days < math.inf:
            raise ConfigError(f"window.half_life_days must be positive, not {self.half_life_days}")
        if not 0 <= self.late_days <= 36_500:
            raise ConfigError(f"window.late_days must be from 0 to 36500, not {self.late_days}")
        _validate_timezone("window.timezone", self.timezone)
        _validate_timezone("window.source_timezone", self.source_timezone)

    def compute_first_day(self, as_of: datetime.date) -> datetime.date:
        days_since_epoch = (as_of - EPOCH).days
        days_back = min(days_since_epoch, self.days - 1 if self.days else days_since_epoch)
        return as_of - datetime.timedelta(days=days_back)

    def compute_bounds(self, as_of: datetime.date) -> tuple[datetime.datetime, datetime.datetime]:
        """Return the window as the half-open interval [start, end) in UTC."""
        zone = zoneinfo.ZoneInfo(self.timezone)
        start, end = (
            datetime.datetime.combine(day, datetime.time(), zone).astimezone(datetime.UTC)
            for day in (self.compute_first_day(as_of), as_of + datetime.timedelta(days=1))
        )
        return start, end

    def describe_range(self, as_of: datetime.date) -> str:
        first = self.compute_first_day(as_of)
        days = f"up to {as_of}" if self.days is None else f"from {first} to {as_of}"
        return f"{f'on {as_of}' if first == as_of else days} ({self.timezone})"


def parse_date(day: datetime.date | str) -> datetime.date:
    text = day if isinstance(day, str) else f"{day:%Y-%m-%d}"
    with contextlib.suppress(ValueError):
        if EPOCH <= (parsed := datetime.date.fromisoformat(text)) <= MAX_DATE:
            return parsed
    raise ConfigError(f"as_of must be a day such as 2026-03-01, today or yesterday, not {text!r}")


def _validate_location(section: str, path: str | None, name_key: str, name: str | None) -> None:
    if bool(path) == bool(name):
        raise ConfigError(f"give exactly one of {section}.path and {section}.{name_key}")
    if path:
        reject_credentials(f"{section}.path", path)
    elif not re.fullmatch(rf"{_NAME_PART}(\.{_NAME_PART})*", str(name)):
        raise ConfigError(
            f"{section}.{name_key} must be a dotted catalog name, with backticks around any "
            f"part that has special characters, not {name!r}; for a directory use {section}.path"
        )


def _validate_timezone(key: str, name: str) -> None:
    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = format_suggestion(name, sorted(zoneinfo.available_timezones()))
        hint = hint if hint.endswith("?") else "use a name such as UTC or Europe/Berlin"
        raise ConfigError(f"unknown {key} {name!r}; {hint}") from None
