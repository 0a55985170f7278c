# Databricks notebook source
# MAGIC %md
# MAGIC # Quick start
# MAGIC Fit a ranking with 95% intervals to a Spark table of pairwise comparisons.
# MAGIC
# MAGIC The next cell installs the package from the parent directory. Outside Databricks, run
# MAGIC `python notebooks/01_quick_start.py`.

# COMMAND ----------

# MAGIC %pip install --quiet ..

# COMMAND ----------

import coarsenrank as cr
from coarsenrank.evaluation.simulate import Simulation
from coarsenrank.lake.session import local_spark

# Databricks provides `spark`. Elsewhere, this starts a local session.
spark = globals().get("spark") or local_spark()

# COMMAND ----------

# MAGIC %md
# MAGIC ## Data
# MAGIC The comparisons are simulated, so the true scores are known. To read a table instead, use
# MAGIC `votes = spark.table("catalog.schema.votes")`.

# COMMAND ----------

simulation = Simulation(form="pairs", lists=20_000, items=30, users=2_000)
votes = spark.createDataFrame(simulation.table().to_pandas())
votes.show(5)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Fit
# MAGIC The layout is inferred from the column names. To map other names, pass a layout:
# MAGIC `cr.fit(votes, cr.Pairs(winner="won", loser="lost"))`.

# COMMAND ----------

ranking = cr.fit(votes)
print(ranking)

# COMMAND ----------

ranking.plot(top=15)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Results
# MAGIC `ranking.scores` is a pandas DataFrame. A score is a log strength: a difference of 0.69
# MAGIC means odds of 2 to 1. Where rank ranges overlap, the data does not determine the order.

# COMMAND ----------

truth = simulation.truth().rename(columns={"score": "true_score"})
scores = ranking.scores.merge(truth, on="item")
print(scores[["rank", "item", "score_low", "score", "score_high", "true_score"]].head(10).round(2))

first, second = scores["item"][:2]
print(f"{first} beats {second} with probability {ranking.win_probability(first, second):.2f}")

# COMMAND ----------

# MAGIC %md
# MAGIC ## Next steps
# MAGIC To publish a ranking to Delta tables every night, deploy the bundle in `conf/`, as
# MAGIC `docs/databricks.md` describes.
