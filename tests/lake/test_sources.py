import deltalake
import pandas as pd
import pytest
from tests.lake.helpers import MARCH_1, append_rows, build_daily_pairs

from coarsenrank.errors import ConfigError, DataError
from coarsenrank.lake.failures import summarize_error
from coarsenrank.lake.queries import mask_literals
from coarsenrank.lake.sections import CatalogueSource, Source
from coarsenrank.lake.sources import is_unversioned_error, open_catalogue, open_source


def test_delta_source_is_pinned_to_its_version(spark, tmp_path):
    log = tmp_path / "o'brien's log"
    append_rows(log, build_daily_pairs(MARCH_1, "A", "B"))
    spark.sql(f'CREATE TABLE pinned_log USING delta LOCATION "{log}"')
    try:
        opened = [open_source(spark, s) for s in (Source(str(log)), Source(table="pinned_log"))]
        append_rows(log, build_daily_pairs(MARCH_1, "C", "D"))
        assert open_source(spark, Source(str(log))).version == 1
        opened.append(open_source(spark, Source(str(log), version=0)))
        assert [(source.version, source.frame.count()) for source in opened] == [(0, 3)] * 3
    finally:
        spark.sql("DROP TABLE pinned_log")


def test_view_has_no_version_and_accepts_a_filter(spark):
    spark.range(5).createOrReplaceTempView("five")
    source = open_source(spark, Source(table="five", where="id >= 3"))
    assert (source.version, source.frame.count()) == (None, 2)
    with pytest.raises(ConfigError, match=r"source\.where is not valid.*`idd`"):
        open_source(spark, Source(table="five", where="idd >= 3"))
    with pytest.raises(ConfigError, match=r"source\.where is not valid"):
        open_source(spark, Source(table="five", where="id >= >"))


def test_unreadable_source_error_names_the_cause(spark, tmp_path):
    append_rows(tmp_path / "delta", build_daily_pairs(MARCH_1, "A", "B"))
    build_daily_pairs(MARCH_1, "A", "B").to_parquet(tmp_path / "log.parquet")
    (tmp_path / "empty").mkdir()
    for source, message in [
        (Source(str(tmp_path / "delta"), "parquet"), "is a Delta table"),
        (Source(sql=f"SELECT * FROM PARQUET.`{tmp_path}/delta`"), "write delta.`directory`"),
        (Source(str(tmp_path / "log.parquet")), "set source.format to parquet"),
        (Source(str(tmp_path / "absent")), "no Delta table at"),
        (Source(str(tmp_path / "absent"), "parquet"), "does not exist"),
        (Source(str(tmp_path / "empty"), "parquet"), "contains no parquet files"),
        (Source(str(tmp_path / "delta"), version=7), "version 7"),
        (Source(table="no_such.table"), "does not exist"),
    ]:
        with pytest.raises((ConfigError, DataError), match=message):
            open_source(spark, source)


def test_each_delta_table_of_a_query_is_pinned(spark, tmp_path):
    for name in ("left", "right"):
        append_rows(tmp_path / name, build_daily_pairs(MARCH_1, "A", "B"))
    build_daily_pairs(MARCH_1, "A", "B")[:1].to_parquet(tmp_path / "one.parquet")
    spark.sql(f"CREATE TABLE winner USING delta LOCATION '{tmp_path / 'right'}'")
    query = f"""
        WITH mine AS (SELECT loser, winner FROM delta.`{tmp_path / "left"}`) -- FROM winner
        SELECT a.* FROM mine a, winner AS b CROSS JOIN parquet.`{tmp_path / "one.parquet"}`
        WHERE EXISTS (SELECT 1 FROM default.winner) AND '{{x}}' != 'FROM winner';"""
    try:
        source = open_source(spark, Source(sql=query))
        for name in ("left", "right"):
            append_rows(tmp_path / name, build_daily_pairs(MARCH_1, "C", "D"))
        assert source.frame.count() == 9
        assert source.versions == {
            "default.winner": 0,
            f"delta.`{tmp_path / 'left'}`": 0,
            "winner": 0,
        }
        earlier = open_source(spark, Source(sql="SELECT * FROM winner VERSION AS OF 0"))
        assert (earlier.frame.count(), earlier.versions) == (3, {})
    finally:
        spark.sql("DROP TABLE winner")


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("DROP TABLE logs", "one SELECT"),
        ("SELECT 1; SELECT 2", "one SELECT"),
        ("SELECT (1", "cannot be parsed at line 1"),
        ("SELECT * FROM no_such_table", "source.sql cannot be run.*no_such_table"),
    ],
)
def test_invalid_query_error_names_the_cause(query, message, spark):
    with pytest.raises((ConfigError, DataError), match=message):
        open_source(spark, Source(sql=query))


def test_reader_options_are_applied(spark, tmp_path):
    (tmp_path / "log.csv").write_text('winner;loser\n007;"5"" nail"\n')
    frame = open_source(spark, Source(str(tmp_path / "log.csv"), "CSV", options={"sep": ";"})).frame
    assert frame.first().asDict() == {"winner": "007", "loser": '5" nail'}


def test_parquet_schemas_are_merged(spark, tmp_path):
    build_daily_pairs(MARCH_1, "A", "B").to_parquet(tmp_path / "1.parquet")
    build_daily_pairs(MARCH_1, "A", "B").assign(user_id="u").to_parquet(tmp_path / "2.parquet")
    assert "user_id" in open_source(spark, Source(str(tmp_path), "parquet")).frame.columns


def test_parquet_columns_whose_type_changed_are_widened(spark, tmp_path, caplog):
    log = tmp_path / "a log"
    for day, (price, label) in enumerate([(1, 7), (2, 8), (2.5, "x")]):
        (directory := log / f"day={day}").mkdir(parents=True)
        pd.DataFrame({"price": [price], "label": [label]}).to_parquet(directory / "[0].parquet")
    rows = open_source(spark, Source(str(log), "parquet")).frame.select("day", "price", "label")
    assert sorted(rows.collect()) == [(0, 1.0, "7"), (1, 2.0, "8"), (2, 2.5, "x")]
    assert "Column 'price' is bigint and double" in caplog.text


def test_delta_source_with_file_system_options_is_pinned(spark, tmp_path):
    for _ in range(2):
        append_rows(tmp_path / "log", build_daily_pairs(MARCH_1, "A", "B"))
    options = {
        "fs.viewfs.mounttable.lake.link./data": tmp_path.as_uri(),
        "fs.viewfs.impl.disable.cache": "true",
    }
    source = open_source(spark, Source("viewfs://lake/data/log", options=options))
    append_rows(tmp_path / "log", build_daily_pairs(MARCH_1, "C", "D"))
    assert (source.version, source.frame.count()) == (1, 6)


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("id2 NOT IN ('bot', \"bot\", r'bot\\d', 'b\\'ot')", "id2 NOT IN (?, ?, ?, ?)"),
        ("`id 2` IN (77, 77L, 7.7e1, X'77') -- bot", "`id 2` IN (?, ?, ?, ?)"),
        ("SELECT /*+ skew('bot') */ a /* /* x */ bot */ FROM b", "SELECT ? a FROM b"),
        ("id != 'bot", "?"),
    ],
)
def test_literals_and_comments_are_masked(sql, expected):
    assert mask_literals(sql) == expected


@pytest.mark.parametrize("condition", ["array(id) = 'bot-7'", "id 'bot-7' 'bot-7' ="])
def test_errors_in_sql_are_stored_without_its_literals(spark, condition):
    spark.range(5).createOrReplaceTempView("five")
    for open_invalid_source in (
        lambda: open_source(spark, Source(table="five", where=condition)),
        lambda: open_source(spark, Source(sql=f"SELECT * FROM five WHERE {condition}")),
        lambda: open_catalogue(spark, CatalogueSource(table="five", where=condition), 10),
    ):
        with pytest.raises((ConfigError, DataError), match=r"\.(where|sql)") as error:
            open_invalid_source()
        assert "bot-7" not in summarize_error(error.value)


def test_delta_error_is_not_reported_as_missing_table(spark, tmp_path):
    for _ in range(3):
        append_rows(tmp_path, build_daily_pairs(MARCH_1, "A", "B"))
    deltalake.DeltaTable(tmp_path).create_checkpoint()
    (tmp_path / "_delta_log" / f"{0:020}.json").unlink()
    with pytest.raises(DataError, match=r"cannot read the source .*before the earliest version"):
        open_source(spark, Source(str(tmp_path), options={"timestampAsOf": "2001-01-01"}))


@pytest.mark.parametrize("feature", ["COLUMN_MASKS", "ROW_LEVEL_SECURITY"])
def test_access_control_errors_mean_no_version(feature):
    assert is_unversioned_error(f"[{feature}_FEATURE_NOT_SUPPORTED.TIME_TRAVEL] SQLSTATE: 0A000")
    assert not is_unversioned_error("[INSUFFICIENT_PERMISSIONS] SQLSTATE: 42501")
