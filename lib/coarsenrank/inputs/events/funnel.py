"""Classify a log's event names into views and the funnel levels that follow them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from coarsenrank.errors import DataError, build_redactable_message
from coarsenrank.inputs.layouts.columns import format_names, normalize_name
from coarsenrank.inputs.layouts.events import Events

VIEW = 0
MAX_NAMES_IN_ERROR = 10


class Funnel(NamedTuple):
    """Kind 0 is VIEW, and kind k is the level `levels[k − 1]`.

    Attributes:
        kinds: by event name, as the log spells it. Other events are not read.
        levels: those that occur in the log.
        ends_in_final_level: whether the last of them is the layout's last, such as the purchase.
        by_session: whether the views of a session form one list.
        with_shown: whether the views are in the column `layout.shown`.
    """

    kinds: dict[str | None, int]
    levels: tuple[str, ...]
    ends_in_final_level: bool
    by_session: bool
    with_shown: bool


def find_funnel(layout: Events, counts: Mapping[str | None, int], by_session: bool) -> Funnel:
    """Build the funnel from row `counts` by event name. Without list views, use sessions."""
    names_by_kind: dict[str, list[str | None]] = {
        kind: [
            name for name in counts if name and normalize_name(name) in map(normalize_name, names)
        ]
        for kind, names in layout.get_event_names().items()
    }
    levels = [level for level in layout.get_level_names() if layout.get_event_names()[level]]

    def build_funnel(view_kind: str, later_levels: list[str], by_session: bool) -> Funnel:
        logged = tuple(level for level in later_levels if names_by_kind[level])
        steps = enumerate([view_kind, *logged])
        kinds = {name: kind for kind, step in steps for name in names_by_kind[step]}
        is_final = logged[-1] == levels[-1]
        return Funnel(kinds, logged, is_final, by_session, with_shown and not by_session)

    may_have_lists = not by_session and layout.lists != "sessions"
    with_shown = may_have_lists and bool(layout.shown) and not names_by_kind["view"]
    if with_shown and (names_by_kind[levels[0]] or not layout.event):
        # A row without a name is a search, or a click if no row has a name.
        names_by_kind["view" if layout.event else levels[0]].append(None)
    missing_kind = levels[0] if names_by_kind["view"] or with_shown else "view"
    if may_have_lists and (names_by_kind["view"] or with_shown) and names_by_kind[levels[0]]:
        return build_funnel("view", levels, by_session=False)
    if may_have_lists and layout.lists == "views":
        raise build_missing_event_error(layout, missing_kind, counts)
    # A log such as OTTO's calls its product views clicks.
    view_kinds = ["product_view", *(["view"] if layout.preset is None else []), levels[0]]
    view_kind = next((kind for kind in view_kinds if names_by_kind[kind]), None)
    later_levels = [level for level in levels if level != view_kind]
    # A list click only leads to the product view, so it is not a later level.
    if "click" in later_levels and view_kind == "product_view" and layout.click is None:
        later_levels.remove("click")
    if view_kind is None or not any(names_by_kind[level] for level in later_levels):
        raise build_missing_event_error(layout, missing_kind, counts)
    return build_funnel(view_kind, later_levels, by_session=True)


def build_missing_event_error(
    layout: Events, kind: str, counts: Mapping[str | None, int]
) -> DataError:
    frequent_names = sorted(filter(None, counts), key=lambda name: (-counts[name], name))
    field = kind if layout.levels is None or kind == "view" else f"levels.{kind}"
    expected = " or ".join(map(repr, layout.get_event_names()[kind])) or f"as a {kind}"
    prefix = f"no event is named {expected}; set layout.{field} to one of "
    return DataError(
        build_redactable_message(prefix, format_names(frequent_names[:MAX_NAMES_IN_ERROR]))
    )
