"""`coarsenrank publish`: write a ranking to OpenSearch, for `OpenSearchReranker.search`."""

import argparse
import os
import sys

from coarsenrank.cli import ranking_options
from coarsenrank.errors import ConfigError, DataError
from coarsenrank.lake.credentials import redact_credentials
from coarsenrank.results.opensearch import OpenSearchReranker

EXAMPLES = """\
  coarsenrank publish search.yaml --url https://search.example.com:9200 --alias search-clicks
"""
TIMEOUT_SECONDS = 120


def add_arguments(parser: argparse.ArgumentParser) -> None:
    ranking_options.add_arguments(parser)
    parser.add_argument(
        "--url",
        required=True,
        help="of OpenSearch. Credentials come from OPENSEARCH_USERNAME and OPENSEARCH_PASSWORD",
    )
    parser.add_argument("--alias", required=True, help="the name of the ranking in OpenSearch")


def run_command(options: argparse.Namespace) -> None:
    if redact_credentials(options.url) != options.url:
        raise ConfigError(
            "--url contains a credential; set OPENSEARCH_USERNAME and OPENSEARCH_PASSWORD instead"
        )
    if not options.url.startswith(("http://", "https://")):
        raise ConfigError(f"--url must start with https:// or http://, not {options.url!r}")
    try:
        import opensearchpy
    except ImportError:
        raise ConfigError(
            "publish needs the OpenSearch client: pip install opensearch-py"
        ) from None
    username, password = (os.environ.get(f"OPENSEARCH_{name}") for name in ("USERNAME", "PASSWORD"))
    credentials = (username, password or "") if username else None
    client = opensearchpy.OpenSearch(options.url, http_auth=credentials, timeout=TIMEOUT_SECONDS)
    reranker = OpenSearchReranker(client, options.alias)
    with client, ranking_options.open_ranking(options) as source:
        try:
            index = reranker.publish_ranking(source.ranking)
        except opensearchpy.OpenSearchException as error:
            raise DataError(f"cannot publish to {options.url}: {error!s:.300}") from None
    print(f"The alias {options.alias} now refers to the index {index}", file=sys.stderr)
