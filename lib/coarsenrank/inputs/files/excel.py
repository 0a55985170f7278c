"""Reading and writing Excel workbooks. Every column is read as text."""

from __future__ import annotations

import contextlib
import datetime
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import openpyxl
import pyarrow as pa
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell
from openpyxl.utils.exceptions import InvalidFileException

from coarsenrank.errors import ConfigError, DataError
from coarsenrank.inputs.files.header import (
    HEADER_SEARCH_ROWS,
    HeaderCandidate,
    HeaderPredicate,
    find_header,
)
from coarsenrank.mappings import format_suggestion

# Excel's limits: the rows below a header, and the significant digits of a number.
MAX_SHEET_ROWS = 1_048_575
MAX_EXACT_DIGITS = 15


def read_excel(path: Path, sheet: str | None, is_header: HeaderPredicate) -> pa.Table:
    """Read `sheet`, or if it is None the only visible sheet whose header `is_header` accepts."""
    try:
        with warnings.catch_warnings():
            # openpyxl warns about styles and extensions that it could not write back.
            warnings.simplefilter("ignore", UserWarning)
            workbook = openpyxl.load_workbook(path, read_only=True, data_only=True)
            with contextlib.closing(workbook):
                return _read_sheet(*_choose_sheet(workbook, sheet, is_header))
    except (zipfile.BadZipFile, InvalidFileException, KeyError, SyntaxError):
        raise DataError(
            "the file is not an .xlsx workbook, or is corrupt or encrypted; save it again as .xlsx "
            "without a password"
        ) from None


def write_excel(table: pa.Table, file: BinaryIO) -> None:
    """Write strings as text cells, so that Excel does not convert 007 or evaluate =1+1."""
    if len(table) > MAX_SHEET_ROWS:
        raise ConfigError(
            f"the output has {len(table):,} rows, but a sheet holds at most {MAX_SHEET_ROWS:,}; "
            "write .csv or .parquet instead"
        )
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet("scores")
    sheet.freeze_panes = "A2"
    sheet.append(table.column_names)
    for row in table.to_pylist():
        sheet.append([_build_cell(sheet, value) for value in row.values()])
    workbook.save(file)


def _build_cell(sheet: Any, value: Any) -> Any:
    is_exact = isinstance(value, int) and abs(value) < 10**MAX_EXACT_DIGITS
    if value is None or is_exact or isinstance(value, float):
        return value
    cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value)))
    cell.data_type = "s"
    return cell


def _choose_sheet(
    workbook: Any, name: str | None, is_header: HeaderPredicate
) -> tuple[Any, HeaderCandidate]:
    sheets = {sheet.title: sheet for sheet in workbook.worksheets}
    if name is None:
        titles = [title for title, sheet in sheets.items() if sheet.sheet_state == "visible"]
    elif not (titles := [title for title in sheets if title.casefold() == name.casefold()]):
        raise ConfigError(f"--sheet: there is no sheet {name!r}; {format_suggestion(name, sheets)}")
    first_rows = {title: _read_first_rows(sheets[title]) for title in titles}
    headers = list(
        filter(None, (find_header({title: first_rows[title]}, is_header) for title in titles))
    )
    accepted = [header.source for header in headers if header.is_accepted(is_header)]
    usable = accepted or [header.source for header in headers if header.is_filled]
    if len(usable) > 1:
        raise DataError(f"several sheets hold data ({', '.join(usable)}); choose one with --sheet")
    header = find_header(first_rows, is_header)
    if header is None:
        raise DataError("the sheet is empty")
    return sheets[header.source], header


def _read_first_rows(sheet: Any) -> list[list[str]]:
    # Some programs record wrong dimensions, which would silently truncate the sheet.
    sheet.reset_dimensions()
    rows = sheet.iter_rows(max_row=HEADER_SEARCH_ROWS, values_only=True)
    texts = [["" if value is None else str(value).strip() for value in row] for row in rows]
    # Padded to one width, because unnamed columns may follow the header's last name.
    width = max(map(len, texts), default=0)
    return [row + [""] * (width - len(row)) for row in texts]


def _read_sheet(sheet: Any, header: HeaderCandidate) -> pa.Table:
    names = header.column_names
    rows = sheet.iter_rows(min_row=header.row_index + 2, max_col=len(names))
    texts = [[_format_cell(cell) for cell in row] for row in rows]
    columns = [[row[index] for row in texts] for index in range(len(names))]
    return pa.table([pa.array(column, pa.string()) for column in columns], names=names)


def _format_cell(cell: Any) -> str | None:
    """Return the cell as Excel saves it in CSV (7 formatted as 000 is 007); None for an error."""
    value = cell.value
    if value is None or cell.data_type == "e":
        return None
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if type(value) not in (int, float):
        return str(value)
    digit_count = len(cell.number_format) if re.fullmatch("0+", cell.number_format or "") else 0
    return str(value).removesuffix(".0").zfill(digit_count)
