"""A shop's log with every kind of control: a number, a flag, and a category with nulls."""

from dataclasses import replace

import numpy as np


def build_colored_log(shop):
    log = shop.table().to_pandas()
    return log.assign(color=np.take(["red", "blue", None], np.arange(len(log)) % 7 % 3))


def build_colored_layout(shop):
    return replace(shop.layout(), controls=("log_price", "badge", "color"))
