"""Model specs for the command line and for tables, such as `coarsen_pl:alpha=200,shape=2`."""

import dataclasses

import yaml

from coarsenrank import mappings
from coarsenrank.errors import ConfigError
from coarsenrank.models.base import Model


def format_model_spec(model: Model) -> str:
    """Return the model's kind, followed by the fields that differ from their defaults."""
    assignments = [
        f"{field.name}={_format_value(getattr(model, field.name))}"
        for field in dataclasses.fields(model)
        if getattr(model, field.name) != field.default
    ]
    return f"{model.get_kind()}:{','.join(assignments)}".removesuffix(":")


def parse_model_spec(spec: str, **defaults: object) -> Model:
    """Invert `format_model_spec`. `defaults` apply to the fields that `spec` omits."""
    kind, _, assignments = spec.partition(":")
    try:
        values = yaml.safe_load("{" + assignments.replace("=", ": ") + "}")
    except yaml.YAMLError:
        raise ConfigError(
            f"model must be KIND[:KEY=VALUE,...], such as coarsen_pl:alpha=200, not {spec!r}"
        ) from None
    return mappings.build_dataclass(Model, {**defaults, **values, "kind": kind}, "model")


def _format_value(value: object) -> str:
    if isinstance(value, tuple | list):
        return f"[{','.join(map(_format_value, value))}]"
    return value if isinstance(value, str) else str(value).lower().removesuffix(".0")
