"""Conversion between frozen dataclasses and the mappings of a configuration file."""

from __future__ import annotations

import copy
import dataclasses
import difflib
import functools
import inspect
import re
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeVar

import yaml

from coarsenrank.errors import ConfigError

T = TypeVar("T")


class TaggedDataclass:
    """Base of a dataclass hierarchy in which the key `kind` selects the subclass."""

    @classmethod
    def get_kind(cls) -> str:
        """Return the class name in snake case."""
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()

    @classmethod
    def get_kinds(cls) -> dict[str, type]:
        """Return all concrete subclasses by kind."""
        subclasses: dict[str, type] = {}
        for subclass in cls.__subclasses__():
            if not getattr(subclass, "__abstractmethods__", None):
                subclasses[subclass.get_kind()] = subclass
            subclasses.update(subclass.get_kinds())
        return subclasses


def format_suggestion(name: object, candidates: Iterable[str]) -> str:
    """Format the end of an error message: the closest candidate, or else all of them."""
    candidates = list(candidates)
    matches = difflib.get_close_matches(str(name).lower(), candidates, n=1)
    return f"did you mean {matches[0]!r}?" if matches else f"choose from {', '.join(candidates)}"


_get_type_hints = functools.cache(typing.get_type_hints)


def build_dataclass(cls: type[T], values: Any, key_path: str = "") -> T:
    """Build `cls` from the mapping `values`, validating every key and type.

    `key_path` is the dotted path of `values` in the configuration, for error messages.
    """
    if not isinstance(values, Mapping):
        raise ConfigError(f"{key_path or 'the configuration'} must be a mapping, not {values!r}")
    prefix = f"{key_path}." if key_path else ""
    values = dict(values)
    subclass: Any = cls
    if issubclass(cls, TaggedDataclass):
        subclass = _select_subclass(cls, values.pop("kind", None), prefix)
    fields = {field.name: field for field in dataclasses.fields(subclass)}
    for key in values:
        if key not in fields:
            raise ConfigError(f"unknown key {prefix}{key}; {format_suggestion(key, fields)}")
    for name, field in fields.items():
        is_required = field.default is field.default_factory is dataclasses.MISSING
        if is_required and name not in values:
            raise ConfigError(f"{prefix}{name} is missing")
    hints = _get_type_hints(subclass)
    arguments = {key: _convert_value(hints[key], values[key], prefix + key) for key in values}
    return subclass(**arguments)


def validate_literal_fields(value: Any, key_path: str) -> None:
    """Validate the `Literal` fields of a dataclass that was constructed in Python."""
    for name, hint in _get_literal_fields(typing.cast(Any, type(value))).items():
        _convert_value(hint, getattr(value, name), f"{key_path}.{name}")


@functools.cache
def _get_literal_fields(cls: type) -> dict[str, Any]:
    return {
        name: hint
        for name, hint in _get_type_hints(cls).items()
        if any(typing.get_origin(member) is Literal for member in (hint, *typing.get_args(hint)))
    }


def describe_dataclass(value: Any) -> Any:
    """Convert dataclasses to plain mappings, lists and scalars, as `build_dataclass` takes."""
    if dataclasses.is_dataclass(value):
        kind: dict[str, Any] = (
            {"kind": value.get_kind()} if isinstance(value, TaggedDataclass) else {}
        )
        fields = dataclasses.fields(value)
        return kind | {
            field.name: describe_dataclass(getattr(value, field.name)) for field in fields
        }
    if isinstance(value, Mapping):
        return {key: describe_dataclass(entry) for key, entry in value.items()}
    if isinstance(value, tuple | list):
        return [describe_dataclass(entry) for entry in value]
    return str(value) if isinstance(value, str) else value


def describe_changed_fields(value: Any) -> Any:
    """As `describe_dataclass`, but omit the fields that hold their default object.

    A default column name carries aliases, which its text would lose.
    """
    if not dataclasses.is_dataclass(value):
        return describe_dataclass(value)
    defaults = {field.name: field.default for field in dataclasses.fields(value)}
    return {
        key: entry
        for key, entry in describe_dataclass(value).items()
        if key == "kind" or not _is_default(getattr(value, key), defaults[key])
    }


def _is_default(value: Any, default: Any) -> bool:
    if isinstance(value, tuple) and isinstance(default, tuple) and len(value) == len(default):
        return all(map(_is_default, value, default))
    return value is default


def apply_overrides(values: Mapping[str, Any], assignments: Iterable[str]) -> dict[str, Any]:
    """Apply `--set section.key=value` assignments, whose values are YAML, to a copy."""
    result = copy.deepcopy(dict(values))
    for assignment in assignments:
        path, separator, text = assignment.partition("=")
        if not separator:
            raise ConfigError(f"--set takes key=value, such as model.alpha=200, not {path!r}")
        *parents, key = path.strip().split(".")
        section = result
        for parent in parents:
            if section.get(parent) is None:
                section[parent] = {}
            section = section[parent]
            if not isinstance(section, dict):
                raise ConfigError(f"cannot set {path}: {parent} is not a mapping")
        try:
            section[key] = yaml.safe_load(text)
        except yaml.YAMLError:
            raise ConfigError(f"the value given for {path} is not valid YAML; quote it") from None
    return result


def _select_subclass(base: Any, kind: object, prefix: str) -> type:
    kinds = base.get_kinds()
    # A concrete class stays a kind of its own when a user subclasses it.
    is_root = TaggedDataclass in base.__bases__ or inspect.isabstract(base)
    if not (is_root and kinds):
        if kind is None:
            return base
        kinds[base.get_kind()] = base
    if kind is None:
        raise ConfigError(f"{prefix}kind is missing; choose from {', '.join(kinds)}")
    if str(kind) not in kinds:
        raise ConfigError(f"unknown {prefix}kind {kind!r}; {format_suggestion(kind, kinds)}")
    return kinds[str(kind)]


class _TypeMismatchError(ConfigError):
    """A value has the wrong type. Caught to try the next member of a union."""


def _convert_value(hint: Any, value: Any, key_path: str) -> Any:
    """Convert a YAML value to the type `hint`, or raise `_TypeMismatchError`."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        for member in arguments:
            try:
                return _convert_value(member, value, key_path)
            except _TypeMismatchError:
                continue
    elif origin is Literal:
        if value in arguments:
            return value
    elif origin is tuple:
        entries = value if isinstance(value, list | tuple) else [value]
        entry_types = arguments[:1] * len(entries) if arguments[-1] is ... else arguments
        if value is not None and len(entry_types) == len(entries):
            return tuple(
                _convert_value(*pair, key_path) for pair in zip(entry_types, entries, strict=True)
            )
    elif origin in (dict, Mapping):
        if isinstance(value, Mapping):
            return {
                _convert_value(arguments[0], key, key_path): _convert_value(
                    arguments[1], entry, f"{key_path}.{key}"
                )
                for key, entry in value.items()
            }
    elif dataclasses.is_dataclass(hint) or (
        isinstance(hint, type) and issubclass(hint, TaggedDataclass)
    ):
        if isinstance(value, Mapping):
            try:
                return build_dataclass(typing.cast(type, hint), value, key_path)
            except _TypeMismatchError as error:  # a nested error must not try the next member
                raise ConfigError(str(error)) from None
    elif hint is float:
        # YAML 1.1 parses 1e-3 and inf as strings.
        if re.fullmatch(r"[-+]?(inf|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)", str(value).lower()):
            return float(value)
    elif hint is Any or type(value) is hint:
        return value
    message = f"{key_path} must be {_describe_type(hint)}, not {value!r}"
    if str in (hint, *arguments) and isinstance(value, int):
        message += "; put it in quotes"
    raise _TypeMismatchError(message)


def _describe_type(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(_describe_type, arguments))
    if origin is tuple:
        return "a list" if arguments[-1] is ... else f"a list of {len(arguments)}"
    descriptions = {
        str: "a string",
        int: "an integer",
        float: "a number",
        bool: "true or false",
        type(None): "null",
    }
    return descriptions.get(hint, "a mapping")
