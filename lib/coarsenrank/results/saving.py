"""The saved file format of a ranking: a zip of JSON and Parquet. See docs/serving.md."""

import contextlib
import dataclasses
import io
import json
import math
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import pandas as pd
import pyarrow as pa

from coarsenrank.errors import DataError
from coarsenrank.inputs.uuids import convert_to_arrow
from coarsenrank.models.base import Effect
from coarsenrank.models.terms.base import FixedEffectCoefficients
from coarsenrank.results.candidate_columns import get_role_names, list_covariate_names
from coarsenrank.results.fit_result import ColdStartTables, FitResult, Summary
from coarsenrank.results.prediction import predict
from coarsenrank.results.tables import build_effects_table
from coarsenrank.version import __version__

# Format 2 has coefficients that a reader of format 1 could not apply. In the table `fits`, it omits
# the contributions and the cold-start segments, which are in the table `scores`.
FORMAT_VERSION = 2
HEADER_FILE_NAME = "ranking.json"
TABLE_NAMES = ("scores", "parts", "segments", "items")
# A member may expand to MIN_EXPANDED_BYTES plus this many times the size of its archive, which
# rejects a decompression bomb before it is read. Scores barely compress.
MAX_EXPANSION_RATIO, MIN_EXPANDED_BYTES = 100, 2**24
# Raised by a corrupt archive, or by a header or table of the wrong structure.
_INVALID_FILE_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, pa.ArrowException, EOFError, OSError, RuntimeError),
    *(LookupError, TypeError, ValueError, AttributeError, ArithmeticError),
)


class ScoreMetadata(NamedTuple):
    """Describes scores that are stored separately from the rest of their ranking.

    Attributes:
        columns: the column names of the wide table.
        max_rows: the fit's `settings.max_items`.
    """

    columns: list[str]
    max_rows: int


def write_ranking(ranking: FitResult, file: IO[bytes]) -> None:
    """Write all of `ranking` except `accounts`, which holds user ids."""
    ranking = ranking.collect()
    _write_archive(ranking, file, {"scores": ranking.scores, "parts": ranking.contributions}, {})


def write_shared_parameters(ranking: FitResult, file: IO[bytes], metadata: ScoreMetadata) -> None:
    """Write the data of `ranking` that is not in its wide table."""
    ranking = dataclasses.replace(
        ranking, cold_start=ranking.cold_start and ranking.cold_start.drop_segments()
    )
    _write_archive(ranking, file, {}, {"scores": metadata._asdict()})


def read_ranking(file: IO[bytes], source_name: str) -> dict[str, Any]:
    """Return the keyword arguments of `Ranking`. `source_name` is for error messages."""
    with _open_archive(file, source_name) as (header, tables):
        fields = {"table": tables["scores"], **_build_fields(header, tables)}
        _check_predictions(FitResult(**fields))
        return fields


def read_shared_parameters(
    file: IO[bytes], source_name: str
) -> tuple[dict[str, Any], ScoreMetadata | None]:
    """Return the keyword arguments of `Ranking` except `table`, and the scores' metadata.

    If the metadata is None, the contributions and cold-start segments are in the archive instead of
    the wide table.
    """
    with _open_archive(file, source_name) as (header, tables):
        metadata = ScoreMetadata(**header["scores"]) if "scores" in header else None
        return _build_fields(header, tables), metadata


def _write_archive(
    ranking: FitResult,
    file: IO[bytes],
    tables: dict[str, pd.DataFrame | None],
    header_overrides: dict[str, Any],
) -> None:
    import pyarrow.parquet

    cold_start = {}
    if ranking.cold_start is not None:
        cold_start = dict(vars(ranking.cold_start))
        tables = tables | {name: cold_start.pop(name) for name in ("segments", "items")}
    header = {
        "format_version": FORMAT_VERSION,
        "code_version": __version__,
        "summary": dict(ranking.summary),
        "effects": ranking.effects.to_dict("records"),
        "corrections": vars(ranking.coefficients),
        "unseen": cold_start or None,
        "tables": [name for name, table in tables.items() if table is not None],
        **header_overrides,
    }
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(
            HEADER_FILE_NAME,
            json.dumps(_to_json_value(header), indent=1, default=str),
            zipfile.ZIP_DEFLATED,
        )
        for name in header["tables"]:
            table = convert_to_arrow(tables[name])
            with archive.open(f"{name}.parquet", "w", force_zip64=True) as member:
                pyarrow.parquet.write_table(table, member, use_dictionary=["segment", "status"])


@contextlib.contextmanager
def _open_archive(
    file: IO[bytes], source_name: str
) -> Iterator[tuple[dict[str, Any], dict[str, pd.DataFrame]]]:
    """Yield the header and the tables. An error in the `with` block also means an invalid file."""
    try:
        max_bytes = MIN_EXPANDED_BYTES + MAX_EXPANSION_RATIO * file.seek(0, io.SEEK_END)
        with zipfile.ZipFile(file) as archive:
            header = json.loads(_read_member(archive, HEADER_FILE_NAME, max_bytes).to_pybytes())
            if (version := header["format_version"]) <= FORMAT_VERSION:
                names = [name for name in TABLE_NAMES if name in header["tables"]]
                tables = {name: _read_table(archive, name, max_bytes) for name in names}
                yield header, tables
                return
    except _INVALID_FILE_ERRORS:
        raise DataError(f"{source_name} is damaged, or is not a saved ranking") from None
    raise DataError(
        f"{source_name} is in format {version}, and coarsenrank {__version__} knows only format "
        f"{FORMAT_VERSION}; upgrade coarsenrank"
    )


def _read_member(archive: zipfile.ZipFile, name: str, max_bytes: int) -> pa.Buffer:
    """The buffer is Arrow's own: a thread that freed Python's at exit would wait for the GIL."""
    info = archive.getinfo(name)
    # `zipfile` bounds the output of one read only for these two methods.
    is_bounded = info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if not is_bounded or info.file_size > max_bytes:
        raise ValueError(f"{name} may expand to more than {max_bytes} bytes")
    with archive.open(info) as member:
        shutil.copyfileobj(member, output := pa.BufferOutputStream())
    return output.getvalue()


def _read_table(archive: zipfile.ZipFile, name: str, max_bytes: int) -> pd.DataFrame:
    import pyarrow.parquet

    buffer = _read_member(archive, f"{name}.parquet", max_bytes)
    parquet = pyarrow.parquet.ParquetFile(pa.BufferReader(buffer))
    groups = list(map(parquet.metadata.row_group, range(parquet.num_row_groups)))
    sizes = (max(group.total_byte_size, 8 * group.num_rows * group.num_columns) for group in groups)
    if sum(sizes) > max_bytes:
        raise ValueError(f"{name}.parquet expands to more than {max_bytes} bytes")
    return parquet.read().to_pandas()


def _check_predictions(ranking: FitResult) -> None:
    """Score one candidate with every term, so that an edited file fails now and not in serving."""
    layout, coefficients, scores = ranking.summary.layout, ranking.coefficients, ranking.scores[:1]
    if not isinstance(layout["kind"], str) or (ranking.is_segmented and not layout["segment"]):
        raise ValueError("the layout does not describe the scores")
    if len(coefficients.ages) != len(coefficients.age_effects):
        raise ValueError("the age curve is incomplete")
    if cold_start := ranking.cold_start:
        cold_start = dataclasses.replace(
            cold_start, segments=cold_start.segments[:1], items=cold_start.items[:1]
        )
    values: dict[str, Any] = dict.fromkeys(list_covariate_names(layout), 0.0)
    values |= dict.fromkeys([*get_role_names(layout, "id"), *get_role_names(layout, "segment")], "")
    values |= dict.fromkeys([*get_role_names(layout, "item"), "item"], scores["item"])
    sample = dataclasses.replace(ranking, table=scores, cold_start=cold_start)
    [score] = predict(sample, pd.DataFrame(values), intervals=True)["score"]
    if pd.isna(score) and scores["score"].notna().all():
        raise ValueError("a coefficient is null")


def _build_fields(header: dict[str, Any], tables: dict[str, pd.DataFrame]) -> dict[str, Any]:
    cold_start = None
    if (stored := header["unseen"]) is not None:
        parameters = {name: math.nan if value is None else value for name, value in stored.items()}
        cold_start = ColdStartTables(tables["segments"], tables["items"], **parameters)
    return {
        "effects": build_effects_table(Effect(**row) for row in header["effects"]),
        "summary": Summary(
            **{key.name: header["summary"][key.name] for key in dataclasses.fields(Summary)}
        ),
        "cold_start": cold_start,
        "coefficients": FixedEffectCoefficients(**header["corrections"]),
        "contributions": tables.get("parts"),
    }


def _to_json_value(value: Any) -> Any:
    """Convert NumPy scalars to Python's, and NaN and infinity to None, recursively."""
    if isinstance(value, dict):
        return {key: _to_json_value(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_json_value, value))
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
