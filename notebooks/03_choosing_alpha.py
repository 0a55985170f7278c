# Databricks notebook source
# MAGIC %md
# MAGIC # Choosing α
# MAGIC The default model has no α. This notebook is about `CoarsenPL`, the algorithm of Pan,
# MAGIC Tsang, Chen, Niu and Sugiyama (JMLR 2022). It tempers the likelihood of N preferences with
# MAGIC the exponent α / (α + N), which bounds the effective sample size by α.

# COMMAND ----------

# MAGIC %pip install --quiet ..

# COMMAND ----------

import math

import coarsenrank as cr
from coarsenrank.evaluation.simulate import Attack, Simulation
from coarsenrank.lake.session import local_spark

# Databricks provides `spark`. Elsewhere, this starts a local session.
spark = globals().get("spark") or local_spark()

# COMMAND ----------

# MAGIC %md
# MAGIC ## Data
# MAGIC Rankings of five items each; 40% of the rankings are uniformly random.

# COMMAND ----------

noise = Attack(tactic="random", share=0.4, accounts=200)
simulation = Simulation(form="rankings", lists=2_000, items=60, length=5, users=300, attack=noise)
log = simulation.table().to_pandas()
rankings = spark.createDataFrame(log)

# COMMAND ----------

# MAGIC %md
# MAGIC ## The DIC curve
# MAGIC The deviance information criterion (DIC) trades off fit against complexity; lower is
# MAGIC better. It tends to decrease as α grows, so the selected α is the one at which it levels
# MAGIC off. `cr.CoarsenPL(alpha="dic")` makes the same selection inside a fit.

# COMMAND ----------

curve = cr.dic_curve(rankings)
print(curve)

# COMMAND ----------

curve.plot()

# COMMAND ----------

# MAGIC %md
# MAGIC ## Evaluation against the ground truth
# MAGIC DIC is a heuristic. The true scores are known here, so the selected α can be compared with
# MAGIC a much smaller α, no coarsening, and the default model with and without `consensus`. The
# MAGIC log is small enough for pandas.

# COMMAND ----------

models = {
    "chosen α": cr.CoarsenPL(curve.alpha),
    "α / 30": cr.CoarsenPL(curve.alpha / 30),
    "no coarsening": cr.CoarsenPL(math.inf),
    "default model": cr.CoarsenRank(),
    "consensus": cr.CoarsenRank(consensus=True),
}
comparison = cr.evaluate(log, models=models, truth=simulation.truth())
print(comparison)

# COMMAND ----------

# MAGIC %md
# MAGIC On this log, coarsening is less accurate than no coarsening. A small α shrinks each score
# MAGIC toward the item's win count. That helps if better items are displayed more often, as in
# MAGIC some of the paper's datasets, and hurts if they are not, as here. One α also weights
# MAGIC honest and random lists equally. So does the default model here, because the random users
# MAGIC are no more active than the others. With `consensus=True` it assumes one true order and
# MAGIC weights each user by agreement with it. Without ground truth,
# MAGIC `cr.evaluate(log, models=models)` compares the models on held-out users.
# MAGIC
# MAGIC The DIC curve takes many passes over the data. For a nightly job, select α once and set it
# MAGIC in the configuration: `model: {kind: coarsen_pl, alpha: 256}`.
