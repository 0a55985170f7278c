"""The arguments of every command that reads a log from a file."""

import argparse
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coarsenrank import mappings
from coarsenrank.api import fit
from coarsenrank.errors import ConfigError, DataError
from coarsenrank.inputs.catalogue import Catalogue
from coarsenrank.inputs.files.loading import ParseOptions, load_file
from coarsenrank.inputs.layouts import Layout
from coarsenrank.inputs.reading.layout_suggestion import UnknownLayoutError
from coarsenrank.inputs.reading.options import format_option
from coarsenrank.models.base import Model
from coarsenrank.preprocessing.loading import Engine
from coarsenrank.results.ranking import Ranking
from coarsenrank.settings import Settings

# The sections that `--set` accepts, each with an example for error messages.
SECTION_EXAMPLES = {
    "layout": "kind=pairs",
    "model": "kind=plackett_luce",
    "catalogue": "title=name",
    "settings": "max_passes=500",
}
DECIMAL_MARKS = {"point": ".", "comma": ","}


@dataclass(frozen=True)
class FitArguments:
    """The arguments of `coarsenrank.fit`, from the command line or a job's configuration."""

    data: Any
    layout: Layout
    model: Model | None
    engine: Engine
    settings: Settings
    catalogue: Catalogue | None

    def fit(self) -> Ranking:
        return fit(
            self.data,
            self.layout,
            self.model,
            catalogue=self.catalogue,
            engine=self.engine,
            settings=self.settings,
        )


def add_arguments(parser: argparse.ArgumentParser, other_inputs: str = "") -> None:
    parser.add_argument(
        "file",
        type=Path,
        metavar="FILE",
        help="a log in CSV, TSV, Excel, JSON Lines, Parquet (file or directory) or PrefLib"
        + other_inputs,
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="map a column (layout.winner=won), rank per segment (layout.segment=query), or "
        "choose the model (model.kind=plackett_luce) or a setting (settings.max_passes=500)",
    )
    parser.add_argument(
        "--catalogue",
        type=Path,
        metavar="FILE",
        help="item metadata, one row per item; select its columns with "
        "--set catalogue.attributes=brand or --set catalogue.title=name",
    )
    group = parser.add_argument_group("parsing options (detected by default)")
    group.add_argument("--sheet", metavar="NAME", help="the sheet of an Excel workbook")
    group.add_argument("--encoding", metavar="NAME", help="the text encoding, such as cp1252")
    group.add_argument("--decimal", choices=DECIMAL_MARKS, help="the decimal mark in numbers")
    group.add_argument(
        "--date-format", metavar="FORMAT", help="the format of the time column, such as %%d/%%m/%%Y"
    )
    group.add_argument(
        "--list-separator", metavar="TEXT", help="the delimiter between the items in one cell"
    )


def load_fit_arguments(options: argparse.Namespace) -> FitArguments:
    """Validate the options, then read the file."""
    sections = _parse_sections(options.set)
    model = None
    if "model" in sections:
        model = mappings.build_dataclass(
            Model, {"kind": "coarsen_rank"} | sections["model"], "model"
        )
    settings = mappings.build_dataclass(Settings, sections.get("settings", {}), "settings")
    catalogue = _build_catalogue(options.catalogue, sections.get("catalogue", {}))
    parse_options = ParseOptions(
        sheet=options.sheet,
        encoding=options.encoding,
        decimal=DECIMAL_MARKS.get(options.decimal),
        date_format=options.date_format,
        list_separator=options.list_separator or None,
    )
    try:
        table, layout = load_file(options.file, sections.get("layout", {}), parse_options)
    except UnknownLayoutError as error:
        if not error.fields:
            raise
        raise DataError(
            f"{error.diagnosis}. If so, run: {_format_fit_command(options, error.fields)}"
        ) from None
    return FitArguments(table, layout, model, "local", settings, catalogue)


def _build_catalogue(path: Path | None, fields: dict) -> Catalogue | None:
    if path is None:
        if fields:
            raise ConfigError(
                f"catalogue.{next(iter(fields))} is set without a catalogue; add --catalogue FILE"
            )
        return None
    catalogue = mappings.build_dataclass(Catalogue, {**fields, "data": path}, "catalogue")
    if len(catalogue.get_column_names()) == 1:
        raise ConfigError(
            f"no column of --catalogue {path} is used; set catalogue.attributes, "
            "catalogue.title or catalogue.date with --set"
        )
    return catalogue


def _format_fit_command(options: argparse.Namespace, fields: dict) -> str:
    """Return a `coarsenrank fit` command with the given options and the layout `fields`."""
    arguments = [
        f"--{name.replace('_', '-')}={value}"
        for name, value in vars(options).items()
        if value and name in ParseOptions.__dataclass_fields__
    ]
    arguments += [argument for assignment in options.set for argument in ("--set", assignment)]
    command = shlex.join(["coarsenrank", "fit", str(options.file), *arguments])
    return " ".join([command, *(f"--set {format_option(*field)}" for field in fields.items())])


def _parse_sections(assignments: list[str]) -> dict[str, dict]:
    sections = mappings.apply_overrides({}, assignments)
    for name, section in sections.items():
        if name not in SECTION_EXAMPLES:
            raise ConfigError(
                f"unknown key {name}; keys start with layout., model., catalogue. or settings., "
                "as in --set layout.segment=query"
            )
        if not isinstance(section, dict):
            raise ConfigError(
                f"--set {name}={section} lacks a key, as in --set {name}.{SECTION_EXAMPLES[name]}"
            )
    return sections
