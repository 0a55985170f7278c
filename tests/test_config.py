import datetime
import re
import zoneinfo
from pathlib import Path

import pytest

import coarsenrank as cr
from coarsenrank import mappings
from coarsenrank.config import load_config, parse_config
from coarsenrank.errors import ConfigError

CONF = Path(__file__).resolve().parents[1] / "conf"
MINIMAL_CONFIG = {"name": "n", "source": {"path": "log"}, "output": {"path": "out"}}


def build_config(*assignments):
    return parse_config(MINIMAL_CONFIG, assignments)


def test_file_is_parsed_and_overrides_are_applied():
    changes = [
        "model.kind=coarsen_pl",
        "model.alpha=200",
        "settings.tolerance=1e-4",
        "window.days=7",
    ]
    config = load_config(CONF / "nightly.yaml", changes)
    assert config.layout == cr.Impressions(time="shown_at")
    assert config.model == cr.CoarsenPL(200)
    assert (config.window.days, config.settings.tolerance) == (7, 1e-4)
    assert parse_config(mappings.describe_dataclass(config)) == config


def test_layout_and_model_kinds_are_optional():
    config = build_config("layout.segment=query", "model={}", "window=null")
    assert (config.layout, config.model) == ({"segment": "query"}, cr.CoarsenRank())


def test_staging_defaults_to_output_schema():
    in_catalog = "output={schema: main.ranks}"
    assert build_config(in_catalog).fit_settings.staging == "main.ranks"
    assert build_config(in_catalog, "settings.staging=main.tmp").fit_settings.staging == "main.tmp"


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("window.dayz=3", "unknown key window.dayz; did you mean 'days'?"),
        ("layout.segmnt=query", "unknown key layout.segmnt; did you mean 'segment'?"),
        ("window.days=0", "window.days must be at least 1"),
        ("window.days=week", "window.days must be an integer"),
        ("window.half_life_days=0", "window.half_life_days must be positive"),
        ("window.timezone=Europe/Berln", "did you mean 'Europe/Berlin'?"),
        ("window.timezone=../etc", "unknown window.timezone"),
        ("source.table=a.b", "exactly one of source.path, source.table and source.sql"),
        ("source={table: 'a; DROP TABLE b'}", "source.table must be a dotted catalog name"),
        ("source={path: log, format: parquet, version: 1}", "needs a Delta source"),
        ("source={sql: SELECT 1, version: 3}", "source.sql takes no format, options or version"),
        ("output.path=s3a://id:se/cret@bucket/out", "output.path contains a credential"),
        ("output=null", "output is missing"),
        ("gates.max_bad_share=5", "gates.max_bad_share must be from 0 to 1"),
        ("name=' '", "name must be one line"),
        ("name=${JOB}", "name must not contain"),
        ("as_of=soon", "as_of must be a day such as 2026-03-01"),
    ],
)
def test_invalid_value_error_names_the_key(assignment, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        build_config(assignment)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: n\nsource: {path: s3a://id:hunter2@bucket\noutput: x", "line 3: not valid YAML"),
        ("name: n\nsource: s3a://id:hunter2@bucket\noutput: {path: x}", "source must be a mapping"),
        ("name: n\nwindow: {days: 1}\nwindow: {timezone: UTC}", "line 3: .*window is given twice"),
        ("as_of: 2026-02-30", "not valid YAML"),
        ("", "must be a YAML mapping"),
    ],
)
def test_invalid_file_error_is_one_line_without_credentials(tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message) as error:
        load_config(tmp_path / "job.yaml")
    assert not re.search("hunter2|\n", str(error.value))


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_as_of_defaults_to_yesterday_in_window_timezone(zone):
    today = datetime.datetime.now(zoneinfo.ZoneInfo(zone)).date()
    config = build_config(f"window.timezone={zone}")
    assert (config.resolve_as_of(), config.resolve_as_of("today")) == (
        today - datetime.timedelta(days=1),
        today,
    )


def test_as_of_argument_overrides_config():
    march_1, march_2 = datetime.date(2026, 3, 1), datetime.date(2026, 3, 2)
    for text in ("2026-03-01", "'2026-03-01'"):
        config = build_config(f"as_of={text}")
        assert (config.resolve_as_of(), config.resolve_as_of(march_2)) == (march_1, march_2)
    assert (
        config.resolve_as_of("2026-03-02")
        == config.resolve_as_of(datetime.datetime(2026, 3, 2, 5))
        == march_2
    )
