"""Spark expressions that read text as `normalize_labels` and `parse_amounts` do, in a lazy plan."""

import pandas as pd
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from coarsenrank.inputs.amounts import NUMBER_PATTERNS, THOUSANDS_PATTERNS, UNIT_PATTERN
from coarsenrank.inputs.segments import UNNORMALIZED_PATTERN, normalize_text


def normalize_column(text: Column) -> Column:
    """Uses Python, since Spark 3.5 has neither NFKC nor case folding. Normalized text stays."""

    def normalize_batch(texts: pd.Series) -> pd.Series:
        return texts.astype(object).map(normalize_text, na_action="ignore").astype("string")

    normalize = F.pandas_udf(normalize_batch, T.StringType())  # type: ignore[call-overload]
    return F.coalesce(normalize(F.when(text.rlike(UNNORMALIZED_PATTERN), text)), text)


def rewrite_amounts(text: Column) -> Column:
    """Rewrite amounts such as `$1,234.50` in the form `1234.50`."""
    text = F.regexp_replace(text, UNIT_PATTERN, "$1")
    rewritten = (
        F.when(text.rlike(pattern), F.regexp_replace(text, THOUSANDS_PATTERNS[mark], ""))
        for mark, pattern in NUMBER_PATTERNS.items()
    )
    return F.coalesce(F.translate(F.coalesce(*rewritten), ",", "."), text)
