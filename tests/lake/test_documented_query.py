"""The manual's SQL for the top 50, on a snapshot of the default model."""

import re
from pathlib import Path

import pandas as pd
import pytest
from tests.lake.helpers import append_rows, build_job_config
from tests.support.marketplace import SearchShop

import coarsenrank as cr
from coarsenrank.job import run_job

MANUAL = Path(__file__).parents[2] / "docs" / "serving.md"


@pytest.mark.spark
def test_the_top_items_are_ranked_at_their_current_prices(spark, tmp_path):
    log = SearchShop(query_count=3, daily_page_count=300).simulate_log(range(8))
    log = log.replace({"query": {"query 0": "boots"}}).drop(columns=["purchased", "user_id"])
    append_rows(tmp_path / "log", log := log.rename(columns={"site_score": "site.score"}))
    layout = {"kind": "impressions", "segment": "query", "time": "timestamp"}
    config = build_job_config(
        tmp_path,
        name="search-clicks",
        layout=layout | {"controls": ["log_price"], "features": ["site.score"]},
        model={"kind": "coarsen_rank"},
        window={"days": 8},
    )
    run_job(spark, config, log["timestamp"].max().date())
    pages = log[log["query"] == "boots"]
    stock = pages.drop_duplicates("item", keep="last")[["query", "item", "log_price"]]
    spark.createDataFrame(stock).selectExpr(
        "item", "exp(log_price) AS price", "1 AS units"
    ).createOrReplaceTempView("stock")

    [query] = re.findall(r"```sql\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    query = re.sub(r"main\.rankings\.(\w+)", rf"delta.`{tmp_path}/out/\1`", query)
    actual = [row["item"] for row in spark.sql(query.replace("main.shop.", "")).collect()]

    ranking = cr.snapshot(spark, str(tmp_path / "out"), "search-clicks")
    assert actual == ranking.predict(stock).sort_values("score", ascending=False)["item"].tolist()
    assert actual != ranking.scores.query("segment == 'boots'")["item"].tolist()
    rows = pages.tail(24).assign(item=lambda rows: rows["item"].mask(rows["position"] == 2, -1))
    keys = ["impression_id", "position"]
    on_spark = ranking.predict(spark.createDataFrame(rows)).toPandas().sort_values(keys)
    pd.testing.assert_series_equal(
        on_spark["click_probability"], ranking.predict(rows)["click_probability"], check_index=False
    )
