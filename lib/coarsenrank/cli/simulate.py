"""`coarsenrank simulate`: write a simulated log with known true scores as Parquet."""

import argparse
import dataclasses
from pathlib import Path

import pyarrow.parquet as pq

from coarsenrank import mappings
from coarsenrank.errors import ConfigError
from coarsenrank.evaluation.shop import Shop
from coarsenrank.evaluation.simulate import Simulation
from coarsenrank.results.writing import WRITERS

EXAMPLES = """\
  coarsenrank simulate clicks.parquet --truth truth.csv
  coarsenrank simulate clicks.parquet --set queries=20 --set lists=1000000
  coarsenrank simulate votes.parquet --set form=pairs --set attack.tactic=promoting
  coarsenrank simulate shop.parquet --set form=shop --catalogue products.parquet
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    defaults, shop_defaults = (
        ", ".join(f"{field.name}={field.default}" for field in dataclasses.fields(simulator))
        for simulator in (Simulation, Shop)
    )
    parser.add_argument("output", type=Path, metavar="OUTPUT", help="the Parquet file to write")
    parser.add_argument("--truth", type=Path, metavar="CSV", help="also write the true scores")
    parser.add_argument(
        "--catalogue", type=Path, metavar="PARQUET", help="with form=shop, also write the products"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace existing files")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help=f"override a parameter. Defaults: {defaults}. "
        "form is impressions, pairs or rankings; attack has "
        "tactic (random, reversing or promoting), share, accounts and disguise. "
        f"form=shop has instead: {shop_defaults}",
    )


def run_command(options: argparse.Namespace) -> None:
    values = mappings.apply_overrides({}, options.set)
    if "last_day" in values:  # YAML reads an unquoted day as a `date`
        values["last_day"] = str(values["last_day"])
    simulation: Simulation | Shop
    if values.get("form") == "shop":
        simulation = mappings.build_dataclass(
            Shop, {key: values[key] for key in values if key != "form"}
        )
    elif options.catalogue:
        raise ConfigError("--catalogue requires --set form=shop")
    else:
        simulation = mappings.build_dataclass(Simulation, values)
    _prepare_outputs(options)
    print(f"Wrote {_write_log(simulation, options.output):,} rows to {options.output}")
    if options.catalogue and isinstance(simulation, Shop):
        simulation.products().to_parquet(options.catalogue, index=False)
        print(f"Wrote the products to {options.catalogue}")
    if options.truth:
        simulation.truth().to_csv(options.truth, index=False)
        print(f"Wrote the true scores to {options.truth}")


def _prepare_outputs(options: argparse.Namespace) -> None:
    """Validate the output paths and create their directories. A path may have no suffix."""
    outputs = [
        (options.output, ".parquet"),
        (options.truth, ".csv"),
        (options.catalogue, ".parquet"),
    ]
    paths = [path.resolve() for path, _ in outputs if path]
    for path, suffix in outputs:
        if path is None:
            continue
        if paths.count(path.resolve()) > 1:
            raise ConfigError(f"{path} is given for two outputs; use different files")
        if path.suffix.lower() in WRITERS.keys() - {suffix}:
            raise ConfigError(f"{path} would hold {suffix} data; change its suffix to {suffix}")
        if path.exists() and not options.overwrite:
            raise ConfigError(f"{path} exists; choose another path or add --overwrite")
        path.parent.mkdir(parents=True, exist_ok=True)


def _write_log(simulation: Simulation | Shop, path: Path) -> int:
    schema = dataclasses.replace(simulation, lists=1).table().schema
    with pq.ParquetWriter(path, schema) as writer:
        for chunk in simulation.generate_chunks():
            writer.write_table(chunk)
    return pq.read_metadata(path).num_rows
