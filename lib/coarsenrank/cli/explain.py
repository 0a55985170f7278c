"""`coarsenrank explain`: decompose an item's score into its terms."""

import argparse

from coarsenrank.cli import ranking_options

EXAMPLES = """\
  coarsenrank explain votes.csv Heron-34B
  coarsenrank explain shop.ranking rain-boots --segment boots
  coarsenrank explain search.yaml rain-boots --segment boots --as-of 2026-03-01
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    ranking_options.add_arguments(parser)
    parser.add_argument("item", metavar="ITEM", help="the item's id or title")
    parser.add_argument(
        "--segment", metavar="NAME", help="required if the ranking has several segments"
    )


def run_command(options: argparse.Namespace) -> None:
    with ranking_options.open_ranking(options) as source:
        print(source.ranking.explain(options.item, options.segment))
