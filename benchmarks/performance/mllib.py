"""coarsenrank and MLlib's logistic regression on Spark, from Parquet to labeled scores.

MLlib runs once at each of ITERATION_COUNTS, until every score is within 0.001 of its optimum, and
the last run is reported. coarsenrank's time includes the intervals and is the median of three runs.
"""

from functools import partial
from itertools import product

import pandas as pd
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, StructType
from tests.support.experiments import Ridge

import coarsenrank as cr
from benchmarks.performance import inputs
from benchmarks.performance.timing import (
    MAX_SCORE_ERROR,
    PLAIN_MODEL,
    compute_score_error,
    fit_item_scores,
    fit_optimum,
    format_ratio,
    format_seconds,
    time_call,
)
from benchmarks.tables import print_header, print_row
from coarsenrank.lake.session import local_spark

ITERATION_COUNTS = (20, 25, 30, 40, 60, 100)
MODELS = {"plain": PLAIN_MODEL, "default": cr.CoarsenRank()}


def build_features(pairs):
    """Return sparse vectors of +1 and −1, and the items by index.

    The vectors are built in the JVM, because a Python UDF would be far slower.
    """
    spark = pairs.sparkSession
    items = pairs.select(F.explode(F.array("winner", "loser")).alias("item")).distinct().toPandas()
    index = F.broadcast(spark.createDataFrame(items.reset_index(), "index int, item string"))
    coded = pairs.join(index.toDF("w", "winner"), "winner").join(index.toDF("l", "loser"), "loser")
    rows = coded.selectExpr(
        f"struct(0Y, {len(items)}, array(least(w, l), greatest(w, l)), array(1D, -1D))",
        "double(w < l)",
    )
    schema = StructType().add("features", VectorUDT()).add("label", DoubleType())
    session = spark._jsparkSession
    vectors = session.internalCreateDataFrame(
        rows._jdf.queryExecution().toRdd(), session.parseDataType(schema.json()), False
    )
    return DataFrame(vectors, spark), items["item"]


def fit_mllib(pairs, pair_count, iteration_count):
    features, items = build_features(pairs)
    model = LogisticRegression(
        maxIter=iteration_count,
        tol=0,
        regParam=1 / pair_count,
        fitIntercept=False,
        standardization=False,
    )
    return pd.Series(model.fit(features).coefficients.toArray(), items)


def time_mllib(pairs, pair_count):
    """Return the iteration count, seconds and error of the first accurate run, or of the last."""
    optimum = fit_optimum(pairs, Ridge())  # the same objective as MLlib's
    for iteration_count in ITERATION_COUNTS:
        fit = partial(fit_mllib, pairs, pair_count, iteration_count)
        seconds, scores = time_call(fit, repeats=1)
        if (error := compute_score_error(scores, optimum)) <= MAX_SCORE_ERROR:
            break
    return iteration_count, seconds, error


def print_table(scale):
    path = inputs.write_simulation(scale, form="pairs", lists=10_000_000, items=100_000)
    with local_spark() as spark:
        pairs = spark.read.parquet(path).select("winner", "loser")
        pair_count = pairs.count()
        print_header(f"{pair_count:,} pairs", "Time", "Largest error", "Speed-up")
        iteration_count, mllib_seconds, error = time_mllib(pairs, pair_count)
        label = f"MLlib, {iteration_count} iterations"
        print_row(label, format_seconds(mllib_seconds), f"{error:.0e}", "")
        optima = {name: fit_optimum(pairs, model) for name, model in MODELS.items()}
        for name, engine in product(MODELS, ("spark", "auto")):
            fit = partial(fit_item_scores, pairs, MODELS[name], engine=engine)
            seconds, scores = time_call(fit)
            print_row(
                f'coarsenrank, {name}, `engine="{engine}"`',
                format_seconds(seconds),
                f"{compute_score_error(scores, optima[name]):.0e}",
                format_ratio(mllib_seconds / seconds),
            )
