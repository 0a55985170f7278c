"""Fields of structs and of arrays of structs, which layouts name by path: `geo.country`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

from coarsenrank.inputs.sample import SAMPLE_ROWS, TableSample

Members = Iterable[tuple[str, Any]]


class NestedField(NamedTuple):
    """A leaf field. `array` is the prefix of `path` that is an array of structs, or empty."""

    path: tuple[str, ...]
    array: tuple[str, ...]
    is_array: bool

    @property
    def is_repeated(self) -> bool:
        return self.is_array or bool(self.array)


class InputTable(Protocol):
    """A local or Spark table whose nested fields are exposed as columns."""

    @property
    def fields(self) -> dict[str, NestedField]: ...

    @property
    def columns(self) -> list[str]: ...

    def explode_array(self, array: tuple[str, ...]) -> InputTable:
        """Return one row per struct of `array`, or one row if it is empty.

        ROW_COLUMN identifies the source row.
        """

    def sample_rows(
        self, hashed_columns: Collection[str] = (), row_count: int = SAMPLE_ROWS
    ) -> TableSample:
        """Sample rows as text. On Spark, only hashes of `hashed_columns` reach the driver."""


def find_fields(
    columns: Members,
    get_struct_fields: Callable[[Any], Members],
    get_element_type: Callable[[Any], Any],
) -> dict[str, NestedField]:
    """Return the leaf fields of `columns`, by dotted name.

    `get_struct_fields(type)` returns a struct's (name, type) pairs, and is empty for other types.
    `get_element_type(type)` returns an array's element type, and None for other types.
    """

    def iter_fields(
        members: Members, path: tuple[str, ...], array: tuple[str, ...]
    ) -> Iterator[NestedField]:
        for name, data_type in members:
            field_path, element_type = (*path, name), get_element_type(data_type)
            if children := list(get_struct_fields(data_type)):
                yield from iter_fields(children, field_path, array)
            elif (
                not array
                and element_type is not None
                and (children := list(get_struct_fields(element_type)))
            ):
                yield from iter_fields(children, field_path, field_path)
            else:
                yield NestedField(field_path, array, element_type is not None)

    fields: dict[str, NestedField] = {}
    for field in iter_fields(columns, (), ()):
        # A top-level column with dots in its name takes precedence over a nested field.
        if len(field.path) == 1 or ".".join(field.path) not in fields:
            fields[".".join(field.path)] = field
    return fields
