"""From UBI events to a snapshot to searches on a real OpenSearch: `make test-opensearch`."""

import json
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from tests.distributed import distribute_ranking
from tests.platforms.harness import ProcessGroup, find_free_ports
from tests.support.logs import build_pair_log

import coarsenrank as cr
from coarsenrank import cli

pytestmark = pytest.mark.platform

# Each would break, or inject code into, a request that was built from strings.
SPECIAL_TEXT = ['6" nails \\ {{x}}', "'); return 1; //", "=1+1 thé 茶"]
QUERIES = ["lamp", "desk lamp", *SPECIAL_TEXT, "long " * 120]
ITEMS = [*(f"sku-{number}" for number in range(37)), *SPECIAL_TEXT]
PAGE_LENGTH, WINDOW = 8, 30
NOBODY_ID = 65534
MAPPINGS = {"item": "keyword", "color": "keyword", "badge": "boolean", "price": "double"}


@pytest.fixture(scope="module")
def url():
    prefix = Path(os.environ["OPENSEARCH_ENV"])
    home, (http_port, transport_port) = prefix / "libexec/opensearch", find_free_ports(2)
    (home / "plugins").mkdir(exist_ok=True)  # the package omits it, and the server cannot create it
    with tempfile.TemporaryDirectory() as name:
        config = shutil.copytree(home / "config", (directory := Path(name)) / "config")
        settings = {
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": http_port,
            "transport.port": transport_port,
            "path.data": str(directory / "data"),
            "path.logs": str(directory / "logs"),
            "cluster.routing.allocation.disk.threshold_enabled": False,
        }
        (config / "opensearch.yml").write_text(yaml.safe_dump(settings))
        # The default options write a log into the installation.
        (config / "jvm.options").write_text(
            f"-Xms512m\n-Xmx512m\n-XX:TieredStopAtLevel=1\n-Djava.io.tmpdir={directory}\n"
            "-javaagent:agent/opensearch-agent.jar\n"
        )
        command = [home / "bin/opensearch"]
        if os.geteuid() == 0:  # OpenSearch refuses to run as root
            for path in (directory, *directory.rglob("*")):
                os.chown(path, NOBODY_ID, NOBODY_ID)
            ids = f"--reuid={NOBODY_ID}", f"--regid={NOBODY_ID}", "--clear-groups"
            command = ["setpriv", *ids, *command]
        environment = {
            "OPENSEARCH_JAVA_HOME": prefix / "lib/jvm",
            "OPENSEARCH_PATH_CONF": config,
            "OPENSEARCH_TMPDIR": directory,
        }
        with ProcessGroup(command, directory / "server.log", **environment) as server:
            server.wait_until(lambda: "indices into cluster_state" in server.output)
            yield f"http://127.0.0.1:{http_port}"


@pytest.fixture(scope="module")
def client(url):
    from opensearchpy import OpenSearch

    with OpenSearch(url, timeout=120) as client:
        yield client


def index_products(client, index, products):
    """The site's order is by descending `popularity`. There are two shards, as on a cluster."""
    from opensearchpy.helpers import bulk

    types = MAPPINGS | {"item": "long" if products["item"].dtype == int else "keyword"}
    mappings = {"properties": {name: {"type": kind} for name, kind in types.items()}}
    settings = {"number_of_shards": 2, "number_of_replicas": 0}
    client.indices.create(index=index, body={"mappings": mappings, "settings": settings})
    rows = products.assign(popularity=-np.arange(len(products))).astype(object)
    sources = rows.where(rows.notna(), None).to_dict("records")
    actions = ({"_index": index, "_id": str(row["item"]), "_source": row} for row in sources)
    bulk(client, actions, refresh=True)


def assert_order_matches(reranker, index, ranking, candidates, segment=None):
    """`candidates` are the top hits of the site's search. Return their bases."""
    body = {"sort": [{"popularity": "desc"}], "size": len(candidates)}
    hits = reranker.search(index, body, segment)["hits"]["hits"]
    expected = ranking.rank_candidates(candidates).sort_values("rank")
    assert [hit["_source"]["item"] for hit in hits] == expected["item"].tolist()
    scores = expected["score"].dropna().tolist()
    assert [hit["sort"][0] for hit in hits][: len(scores)] == pytest.approx(scores, abs=1e-12)
    return set(expected["basis"])


def generate_ubi_events(rng, search_count=900):
    """A query shows 12 of the items, and the last 5 of ITEMS' plain ids are never shown."""
    shown_items = np.delete(ITEMS, range(32, 37))
    pools = {query: rng.choice(shown_items, 12, replace=False) for query in QUERIES}
    qualities = dict(zip(ITEMS, rng.normal(size=len(ITEMS)), strict=True))
    for number in range(search_count):
        pool = pools[query := QUERIES[number % len(QUERIES)]]
        scores = np.array([qualities[item] for item in pool])
        page = np.argsort(-scores - rng.normal(0, 1.5, len(pool)))[:PAGE_LENGTH]
        utilities = scores[page] - np.log1p(np.arange(PAGE_LENGTH)) + rng.gumbel(size=PAGE_LENGTH)
        actions = [*(("impression", index) for index in range(PAGE_LENGTH))]
        for action, index in [*actions, ("click", int(utilities.argmax()))]:
            time = pd.Timestamp("2026-03-01") + pd.Timedelta(minutes=number)
            yield {
                "action_name": action,
                "query_id": f"search-{number}",
                "client_id": f"client-{number}",
                "user_query": query,
                "timestamp": f"{time:%Y-%m-%dT%H:%M}:{'09' if action == 'click' else '00'}Z",
                "event_attributes": {
                    "object": {"object_id": pool[page[index]]},
                    "position": {"ordinal": index},
                },
            }


def test_ubi_events_become_reranked_searches_and_accepted_judgments(spark, url, client, tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "ubi.json").write_text("\n".join(map(json.dumps, generate_ubi_events(rng))))
    job = {
        "name": "search",
        "source": {"format": "json", "path": str(tmp_path / "ubi.json")},
        "output": {"path": str(tmp_path / "rankings")},
    }
    (job_path := tmp_path / "search.yaml").write_text(yaml.safe_dump(job))
    cli.main(["run", str(job_path)])
    cli.main(["publish", str(job_path), "--url", url, "--alias", "clicks"])
    ranking = cr.snapshot(spark, tmp_path / "rankings", "search")
    assert set(ranking.scores["segment"]) == set(QUERIES)

    products = pd.DataFrame({"item": rng.permutation(ITEMS), "title": " ".join(QUERIES)})
    index_products(client, "products", products)
    reranker, bases = cr.OpenSearchReranker(client, "clicks", window=WINDOW), set()
    for query in [*QUERIES, "a new query"]:
        candidates = products[:WINDOW].assign(segment=query)
        bases |= assert_order_matches(reranker, "products", ranking, candidates, query)
    assert bases == {"segment", "item", "prior"}

    path = tmp_path / "judgments.json"
    cli.main(["export", str(job_path), "--format", "opensearch", "--output", str(path)])
    result = client.rank_eval(index="products", body=path.read_text("utf-8"))
    assert result["failures"] == {}
    assert set(result["details"]) == set(QUERIES)
    for request in json.loads(path.read_text("utf-8"))["requests"]:
        grades = {rating["_id"]: rating["rating"] for rating in request["ratings"]}
        hits = result["details"][request["id"]]["hits"]
        assert [hit["rating"] for hit in hits] == [grades.get(hit["hit"]["_id"]) for hit in hits]
    assert result["metric_score"] > 0


def test_distributed_ranking_is_served_with_every_term(spark, client):
    shop, rng = cr.Shop(lists=2000, queries=4), np.random.default_rng(1)
    log = shop.table().to_pandas()
    log["color"] = rng.choice(np.array(["red", SPECIAL_TEXT[1], None], object), len(log))
    layout = replace(shop.layout(), controls=("log_price", "badge", "color"))
    ranking = cr.fit(log, layout, catalogue=shop.catalogue())
    items = rng.permutation([*shop.products()["item"], *ITEMS])[:100]
    products = pd.DataFrame(
        {
            "item": items,
            "price": np.where(rng.random(100) < 0.1, np.nan, rng.normal(3, 0.5, 100)),
            "badge": rng.random(100) < 0.3,
            "color": rng.choice(np.array(["red", "green", SPECIAL_TEXT[1], None], object), 100),
        }
    )
    index_products(client, "shop", products)
    fields = {"log_price": "price", "badge": "badge", "color": "color"}
    reranker, bases = cr.OpenSearchReranker(client, "shop-clicks", fields=fields), set()
    reranker.publish_ranking(distribute_ranking(spark, ranking))
    for query in [*log["query"].unique(), "a new query"]:
        candidates = products.assign(query=query, log_price=products["price"])
        bases |= assert_order_matches(reranker, "shop", ranking, candidates, query)
        without_fields = replace(reranker, fields={})
        assert_order_matches(without_fields, "shop", ranking, candidates[["query", "item"]], query)
    assert bases == {"segment", "item", "attributes", "prior"}
    # Without a query, every document's `_score` is 1.
    from_score = replace(reranker, fields={"log_price": "_score"})
    candidates = products[["item"]].assign(query="boots", log_price=1.0)
    assert_order_matches(from_score, "shop", ranking, candidates, "boots")
    with pytest.raises(cr.ConfigError, match="unknown covariate 'price' in fields"):
        replace(reranker, fields={"price": "price"}).search("shop", {}, "boots")


@pytest.fixture(scope="module")
def numbers(client):
    """An index with integer ids, and an unsegmented ranking in which item 3 has a null score."""
    products = pd.DataFrame({"item": [3, 9, 8, 2, 1, 7], "color": list("rgrgrg")})
    index_products(client, "numbers", products)
    log = build_pair_log((1, 2), (1, 2), (2, 1), (1, 3), (2, 3))
    return products, cr.fit(log, model=cr.CoarsenPL(10))


def test_ties_pages_filters_and_aggregations(client, numbers):
    (products, ranking), reranker = numbers, cr.OpenSearchReranker(client, "votes", window=4)
    reranker.publish_ranking(ranking)
    assert_order_matches(replace(reranker, window=6), "numbers", ranking, products)

    def search_page(**body):
        response = reranker.search("numbers", {"sort": [{"popularity": "desc"}], "size": 2} | body)
        return [hit["_source"]["item"] for hit in response["hits"]["hits"]], response

    assert [search_page(**{"from": start})[0] for start in (0, 2, 4)] == [[9, 8], [2, 3], [1, 7]]
    items, response = search_page(
        post_filter={"term": {"color": "r"}}, aggs={"all": {"value_count": {"field": "item"}}}
    )
    assert items == [1, 8]
    assert (response["hits"]["total"]["value"], response["aggregations"]["all"]["value"]) == (3, 6)
    assert search_page(query={"match_none": {}})[0] == []
    with pytest.raises(cr.ConfigError, match="beyond window = 4"):
        search_page(size=5)
    with pytest.raises(cr.DataError, match="has no field 'sku'"):
        replace(reranker, item_field="sku").search("numbers", {"size": 2})
    with pytest.raises(cr.DataError, match=r"rejected the search: no such index \[absent\]"):
        reranker.search("absent", {"size": 2})


def test_publishing_deletes_only_its_older_indexes(client, numbers):
    ranking, reranker = numbers[1], cr.OpenSearchReranker(client, "nightly")
    with pytest.raises(cr.DataError, match="no ranking has been published"):
        reranker.search("numbers", {})
    client.indices.create(index="nightly-0")
    names = [reranker.publish_ranking(ranking) for _ in range(3)]
    with pytest.raises(KeyError):  # fails after the new index was created
        reranker.publish_ranking(replace(ranking, table=ranking.scores.drop(columns="status")))
    assert set(client.indices.get(index="nightly-*")) == {"nightly-0", *names[1:]}
    assert list(client.indices.get_alias(name="nightly")) == names[2:]
    with pytest.raises(cr.ConfigError, match="'numbers', which is not a published ranking"):
        replace(reranker, alias="numbers").publish_ranking(ranking)
