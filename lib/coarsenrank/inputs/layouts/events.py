"""The layout of raw event tables, which `coarsenrank.inputs.events` converts to impressions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple

from coarsenrank.errors import ConfigError, DataError
from coarsenrank.inputs.labels import as_labels
from coarsenrank.inputs.layouts.arrays import ARRAY_ORDER
from coarsenrank.inputs.layouts.base import COVARIATE_ROLES, SHARED_ROLES, Layout
from coarsenrank.inputs.layouts.columns import (
    DefaultColumn,
    MissingColumnError,
    find_column,
    format_names,
    make_default,
    normalize_name,
)
from coarsenrank.inputs.layouts.presets import PRESETS, find_preset
from coarsenrank.mappings import format_suggestion

Columns = str | tuple[str, ...]
# The roles whose columns are passed unchanged to the impressions.
EXTRA_ROLES = (*COVARIATE_ROLES, "position_by")
LEVELS = ("click", "cart", "purchase")
DEFAULT_TIME_COLUMN = make_default(
    "timestamp", "event_time", "event_timestamp", "time", "ts", "events.ts"
)
# A role that the user did not set and that has no default column. Unlike None, a preset may set it.
UNSET = make_default("", optional=True)
PresetName = Literal[
    "ga4", "snowplow", "ubi", "segment", "algolia", "metarank", "google_retail", "personalize"
]


@dataclass(frozen=True, kw_only=True)
class Events(Layout):
    """One row is a view of one `item` or of an array of them, or a click, cart or purchase.

    A click is attributed to the latest earlier view of its item in the same session and list, and
    each later level to the visitor's latest earlier funnel event for that item. A `preset` supplies
    the columns that are not set, and is detected unless `event` or `item` is set. If a role has
    several columns, an event uses the first non-null.

    Attributes:
        search_id: identifies one showing of a list. An event that has one is attributed to it.
        shown: the items on display, as an array or joined by `|`, in a log without view events.
        offset: the number of items before the view's page, which is added to its positions.
        received: the arrival time. Of duplicate events, the first to arrive is kept.
        view, product_view, click, cart, purchase: event names that replace the defaults.
        levels: instead of click, cart and purchase, any levels with their names, weakest first.
        lists: "sessions" treats the products that a session viewed as a list. That is the default
            if the log has no list views.
    """

    preset: PresetName | None = None
    segment: Columns | None = UNSET
    event: Columns | None = make_default("event", "event_name", "event_type", "type", "events.type")
    item: Columns = make_default(
        "item", "item_id", "items", "items.item_id", "product_id", "aid", "events.aid"
    )
    time: Columns | None = None  # type: ignore[assignment]
    id: str | None = make_default("event_id", optional=True)
    received: str | None = make_default("received_at", optional=True)
    session: Columns | None = make_default("session_id", "session", "user_session", optional=True)
    device: Columns | None = make_default("device_id", "visitor_id", "anonymous_id", optional=True)
    search_id: Columns | None = make_default("search_id", "query_id", optional=True)
    shown: str | None = UNSET
    list_id: str | None = make_default("list_id", optional=True)
    list_name: str | None = make_default("list_name", optional=True)
    position: str | None = make_default("position", optional=True)
    offset: str | None = UNSET
    transaction: str | None = make_default("transaction_id", "order_id", optional=True)
    view: tuple[str, ...] | None = None
    product_view: tuple[str, ...] | None = None
    click: tuple[str, ...] | None = None
    cart: tuple[str, ...] | None = None
    purchase: tuple[str, ...] | None = None
    levels: dict[str, tuple[str, ...]] | None = None
    lists: Literal["views", "sessions"] | None = None
    click_within_minutes: float = 30.0
    purchase_within_days: float = 7.0
    join_views_within_seconds: float = 60.0

    multi_column_roles = ("event", "item", "time", "session", "device", "search_id")
    item_roles = ("item",)
    all_roles: ClassVar[tuple[str, ...]] = (
        *("event", "item", "shown", "id", "received", "session", "device", "search_id"),
        *("list_id", "list_name", "position", "offset", "transaction"),
    )

    def __post_init__(self) -> None:
        if self.preset not in PRESETS:
            hint = format_suggestion(self.preset, filter(None, PRESETS))
            raise ConfigError(f"unknown preset {self.preset!r}; {hint}")
        super().__post_init__()
        for limit in ("click_within_minutes", "purchase_within_days"):
            if not getattr(self, limit) > 0:
                raise ConfigError(f"layout.{limit} must be positive, not {getattr(self, limit)}")
        if self.levels is not None and any(getattr(self, level) is not None for level in LEVELS):
            raise ConfigError("give layout.levels or layout.click, cart and purchase, not both")
        if {"view", "product_view"} & set(self.levels or ()):
            raise ConfigError("layout.levels are those after the view; name views in layout.view")
        custom_names = [
            normalize_name(name) for names in self._get_custom_names().values() for name in names
        ]
        if len(set(custom_names)) < len(custom_names):
            raise ConfigError(
                "an event name may occur only once in layout.view and the levels, but they have "
                + format_names(custom_names)
            )
        if not any(self.get_event_names()[level] for level in self.get_level_names()):
            raise ConfigError("layout.click or another level needs at least one event name")

    @property
    def roles(self) -> tuple[str, ...]:  # type: ignore[override]
        has_column = self.position not in (ARRAY_ORDER, UNSET)
        return tuple(role for role in self.all_roles if role != "position" or has_column)

    def get_column_names(self, role: str) -> tuple[str, ...]:
        return tuple(filter(None, super().get_column_names(role)))

    def get_level_names(self) -> tuple[str, ...]:
        return LEVELS if self.levels is None else tuple(self.levels)

    def get_event_names(self) -> dict[str, tuple[str, ...]]:
        """Return the names of views, product views and each level. Custom names win conflicts."""
        custom_names, default_names = self._get_custom_names(), PRESETS[self.preset].names
        reserved = {normalize_name(name) for names in custom_names.values() for name in names}
        return {
            kind: custom_names[kind]
            if kind in custom_names
            else tuple(name for name in default_names[kind] if normalize_name(name) not in reserved)
            for kind in ("view", "product_view", *self.get_level_names())
        }

    @property
    def segments_by_list(self) -> bool:
        """Whether `segment="list_id"` ranks each list separately, by its id or name."""
        has_lists = self.preset or self.list_id or self.list_name
        return bool(has_lists) and self.segment in ("list_id", self.list_id or "list_id")

    @property
    def has_default_segment(self) -> bool:
        """Whether the segment is a preset's query field, which a view may lack."""
        return bool(self.segment) and self._is_default("segment")

    def get_entry_columns(self, with_shown: bool) -> dict[str, str]:
        """Return, by role, the columns that an engine passes on without hashing."""
        roles = ["item", "search_id", "list_id", "list_name", "position", "offset", "weight"]
        roles += [*EXTRA_ROLES, *["shown"] * with_shown]
        if not self.segments_by_list:
            roles.append("segment")
        return {
            key: name
            for key, name in self.get_columns_by_role().items()
            if key.partition(":")[0] in roles
        }

    def resolve(self, columns: Sequence[str]) -> Events:
        if self.preset is None and self._is_default("event") and self._is_default("item"):
            preset: Any = find_preset(columns)
            if preset is not None:
                return replace(self, preset=preset).resolve(columns)
        columns_by_role: dict[str, Any] = {}
        for role in (*self.roles, *SHARED_ROLES):
            if role != "segment" or not self.segments_by_list:
                columns_by_role[role] = self._resolve_role(role, columns) or None
        if "position" in self.roles and self.position and not columns_by_role["position"]:
            is_ordered = PRESETS[self.preset].is_ordered
            columns_by_role["position"] = (ARRAY_ORDER if is_ordered else UNSET,)
        if not any(columns_by_role[role] for role in ("user", "session", "device")):
            columns_by_role["session"] = columns_by_role["search_id"]
        fields = {
            role: names[0] if names and len(names) == 1 else names
            for role, names in columns_by_role.items()
        }
        if any(len(names) != 1 for names in self.get_all_covariate_columns().values()):
            raise ConfigError("in a table of events, each control and feature needs one column")
        for role in COVARIATE_ROLES:
            fields[role] = self._rename_covariates(columns_by_role[role] or (), role)
        resolved = replace(self, **fields)
        if not (resolved.event or resolved.shown):
            raise MissingColumnError(
                f"no column names the events; set layout.event to one of {format_names(columns)}"
            )
        if not (resolved.user or resolved.session or resolved.device):
            raise DataError(
                "nothing links clicks to views; set layout.user, layout.session or layout.device "
                f"to one of {format_names(columns)}"
            )
        return resolved

    def _is_default(self, role: str) -> bool:
        value = getattr(self, role)
        is_unset = value == UNSET or (role == "time" and value is None)
        return is_unset or isinstance(value, DefaultColumn)

    def _resolve_role(self, role: str, columns: Sequence[str]) -> tuple[str, ...]:
        has_preset_fields = role in PRESETS[self.preset].fields or role not in ("user", "weight")
        if self.preset and has_preset_fields and self._is_default(role):
            return self._find_preset_fields(role, columns)
        names = self.get_column_names(role) or ((DEFAULT_TIME_COLUMN,) if role == "time" else ())
        if role == "event" and self.shown and self._is_default(role):
            names = (make_default(names[0], *getattr(names[0], "aliases", ()), optional=True),)
        sibling = "" if role in SHARED_ROLES else self._find_item_column(role, columns)
        return tuple(filter(None, (_find_field(name, columns, role, sibling) for name in names)))

    def _find_preset_fields(self, role: str, columns: Sequence[str]) -> tuple[str, ...]:
        preset = PRESETS[self.preset]
        names = preset.fields.get(role, ())
        defaults = (make_default(name, preset.wrapper + name, optional=True) for name in names)
        found = [str(field) for name in defaults if (field := _find_field(name, columns, role))]
        is_required = role in ("item", "time") or (role == "event" and "shown" not in preset.fields)
        if is_required and not found:
            raise MissingColumnError(
                f"there is no field {names[0]!r}, which the {self.preset} preset takes for "
                f"layout.{role}; set that to one of {format_names(columns)}"
            )
        if role == "segment":  # it stays a default, since a log may have no queries
            found = [make_default(name, optional=True) for name in found]
        return tuple(found if role in self.multi_column_roles else found[:1])

    def _find_item_column(self, role: str, columns: Sequence[str]) -> str:
        return (
            self.get_first_item_column()
            if role == "item"
            else self._resolve_role("item", columns)[0]
        )

    def _get_custom_names(self) -> dict[str, tuple[str, ...]]:
        names_by_kind = {kind: getattr(self, kind) for kind in ("view", "product_view", *LEVELS)}
        names_by_kind |= self.levels or {}
        return {
            kind: tuple(map(str, as_labels(names) or ()))
            for kind, names in names_by_kind.items()
            if names is not None
        }


class Parameter(NamedTuple):
    """The entry of the key-value `array` whose `key_field` equals `key`."""

    array: str
    key_field: str
    key: str


def parse_parameter(name: str, columns: Sequence[str]) -> Parameter | None:
    """Parse a name such as `event_params.ga_session_id`, or return None for an ordinary field."""
    array, _, key = name.partition(".")
    if not key or name in columns or not find_parameter_fields(array, columns):
        return None
    key_fields = [field for field in (f"{array}.key", f"{array}.name") if field in columns]
    return Parameter(array, key_fields[0], key) if key_fields else None


def find_parameter_fields(array: str, columns: Sequence[str]) -> list[str]:
    """Return the value fields of a key-value array, with the string field first."""
    values = [name for name in columns if f"{name}.".startswith(f"{array}.value.")]
    return sorted(values, key=lambda name: ("string" not in name, name))


def _find_field(name: str, columns: Sequence[str], role: str, sibling: str = "") -> str | None:
    return (
        str(name) if parse_parameter(name, columns) else find_column(name, columns, role, sibling)
    )
