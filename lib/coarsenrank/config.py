"""A job's configuration: a YAML file with the same fields as `Config`."""

from __future__ import annotations

import datetime
import os
import zoneinfo
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import yaml

from coarsenrank import mappings
from coarsenrank.errors import ConfigError
from coarsenrank.gates import Gates
from coarsenrank.inputs.layouts import Layout
from coarsenrank.inputs.reading.detection import build_candidate_layouts
from coarsenrank.lake.credentials import redact_credentials
from coarsenrank.lake.sections import CatalogueSource, Output, Source, Window, parse_date
from coarsenrank.models.base import Model
from coarsenrank.models.mixed_model.coarsen_rank import CoarsenRank
from coarsenrank.settings import Settings

MAX_NAME_LENGTH = 200
NULL_PARTITION_NAME = "__HIVE_DEFAULT_PARTITION__"

# A date, its ISO text, "today" or "yesterday".
DateLike = datetime.date | str


@dataclass(frozen=True)
class Config:
    """The settings of one job. docs/configuration.md describes each key."""

    name: str
    source: Source
    output: Output
    layout: Layout | dict[str, Any] = field(default_factory=dict)
    """A dict holds the fields of a layout whose kind is inferred from the source's columns."""
    catalogue: CatalogueSource | None = None
    model: Model = field(default_factory=CoarsenRank)
    engine: Literal["auto", "local", "spark"] = "auto"
    as_of: DateLike | None = None
    window: Window | None = None
    warm_start: bool = True
    gates: Gates = field(default_factory=Gates)
    settings: Settings = field(default_factory=Settings)

    def __post_init__(self) -> None:
        if not (self.name.strip() and self.name.isprintable()) or len(self.name) > MAX_NAME_LENGTH:
            raise ConfigError(
                f"name must be one line of 1 to {MAX_NAME_LENGTH} characters, not {self.name!r}"
            )
        if "${" in self.name:
            raise ConfigError("name must not contain '${', which Spark SQL reads as a variable")
        if self.name == NULL_PARTITION_NAME:
            raise ConfigError(
                f"name must not be {NULL_PARTITION_NAME}, which Spark reads back as null"
            )
        # Validate as_of and the layout's keys before Spark starts.
        self.resolve_as_of()
        if isinstance(self.layout, dict):
            build_candidate_layouts(self.layout)

    @property
    def fit_settings(self) -> Settings:
        """`settings`, with the output's schema as the default staging schema."""
        return replace(self.settings, staging=self.settings.staging or self.output.schema)

    @property
    def enabled_gates(self) -> Gates:
        """`gates`. Only a window requires the log to reach the as-of day."""
        return self.gates if self.window else replace(self.gates, late_data=False)

    @property
    def uses_catalog(self) -> bool:
        sources = filter(None, [self.source, self.catalogue])
        return bool(self.fit_settings.staging) or any(
            source.table or source.sql for source in sources
        )

    def resolve_as_of(
        self, as_of: DateLike | None = None, now: datetime.datetime | None = None
    ) -> datetime.date:
        """Return the snapshot's date. The default is yesterday with a window, otherwise today.

        Those count from `now`, a time with a zone, or else from the clock.
        """
        day = as_of or self.as_of or ("yesterday" if self.window else "today")
        timezone = zoneinfo.ZoneInfo((self.window or Window()).timezone)
        today = (now or datetime.datetime.now(timezone)).astimezone(timezone).date()
        relative_days = {"today": today, "yesterday": today - datetime.timedelta(days=1)}
        return relative_days.get(str(day)) or parse_date(day)


class _UniqueKeyLoader(yaml.SafeLoader):
    """Rejects duplicate keys, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        keys = []
        for key, _ in node.value:
            if key.value in keys:
                problem = f"{key.value} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            keys.append(key.value)
        return super().construct_mapping(node, deep)


def load_config(path: str | os.PathLike[str], assignments: Iterable[str] = ()) -> Config:
    """Read a YAML file and apply `--set` assignments such as "model.alpha=200"."""
    try:
        values = yaml.load(Path(path).read_bytes(), _UniqueKeyLoader)
    except FileNotFoundError:
        raise ConfigError(f"the configuration file {path} does not exist") from None
    except yaml.MarkedYAMLError as error:
        # str(error) quotes the line, which may contain a credential.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{path}{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None
    if not isinstance(values, Mapping):
        raise ConfigError(f"{path} must be a YAML mapping with name, source and output")
    return parse_config(values, assignments)


def parse_config(values: Mapping[str, Any], assignments: Iterable[str] = ()) -> Config:
    """Build a configuration from a mapping with the structure of the YAML file."""
    try:
        return _build_config(mappings.apply_overrides(values, assignments))
    except ConfigError as error:
        raise ConfigError(redact_credentials(str(error))) from None


def _build_config(values: dict[str, Any]) -> Config:
    values = {key: value for key, value in values.items() if value is not None}
    if isinstance(values.get("model"), dict):
        values["model"].setdefault("kind", CoarsenRank.get_kind())
    if isinstance(values.get("layout"), dict) and "kind" not in values["layout"]:
        fields = values.pop("layout")
        return replace(mappings.build_dataclass(Config, values), layout=fields)
    return mappings.build_dataclass(Config, values)
