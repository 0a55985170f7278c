"""Renders the HTML templates, with autoescaping."""

import functools
from typing import Any

from coarsenrank.results.report import formatting
from coarsenrank.results.report.charts import ChartAxis


def render_template(template: str, **values: object) -> str:
    return _get_environment().get_template(template).render(values)


@functools.cache
def _get_environment() -> Any:
    import jinja2  # slow to import, and most fits render nothing

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("coarsenrank.results.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals.update(ChartAxis=ChartAxis, formatting=formatting)
    environment.filters.update(
        format_count=formatting.format_count,
        escape_label=formatting.escape_label,
        format_percent=formatting.format_percent,
        format_quantity=formatting.format_quantity,
        escape_unprintable=formatting.escape_unprintable,
        format_reading_lines=formatting.format_reading_lines,
        list_drop_counts=formatting.list_drop_counts,
    )
    return environment
