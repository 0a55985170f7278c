# Databricks notebook source
# MAGIC %md
# MAGIC # A click log with position bias and bots
# MAGIC Click-through rates are biased in two ways: users click the top positions regardless of
# MAGIC the item, and a few bots can generate a large share of the clicks. This notebook simulates
# MAGIC both and compares three models with the ground truth.

# COMMAND ----------

# MAGIC %pip install --quiet ..

# COMMAND ----------

import coarsenrank as cr
from coarsenrank.baselines import ClickRate
from coarsenrank.evaluation.simulate import Attack, Simulation
from coarsenrank.lake.session import local_spark

# Databricks provides `spark`. Elsewhere, this starts a local session.
spark = globals().get("spark") or local_spark()

# COMMAND ----------

# MAGIC %md
# MAGIC ## Data
# MAGIC Each row is an impression: one item displayed on one result page. Twenty bots generate 30%
# MAGIC of the pages and use them to promote the ten worst items.

# COMMAND ----------

bots = Attack(tactic="promoting", share=0.3, accounts=20)
simulation = Simulation(lists=10_000, items=100, users=1_500, attack=bots)
impressions = spark.createDataFrame(simulation.table().to_pandas())
impressions.show(10)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Fit
# MAGIC A clicked item is preferred to the other items on its page. The `position`, `purchased`
# MAGIC and `user_id` columns are detected by name. Pages without a click contain no preference,
# MAGIC so their rows count only toward `shown`.

# COMMAND ----------

ranking = cr.fit(impressions)
print(ranking)
print("Dropped rows:", ranking.summary.dropped)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Position effects
# MAGIC The effects are estimated jointly with the scores, on the same log scale. They are
# MAGIC identifiable because the same items appear at different positions.

# COMMAND ----------

positions = ranking.positions.assign(true_effect=simulation.position_effects())
print(positions.round(2).to_string(index=False))

# COMMAND ----------

# MAGIC %md
# MAGIC ## Evaluation against the ground truth
# MAGIC Agreement is the share of item pairs that are ordered correctly. The click rate corrects
# MAGIC for neither position bias nor bots, and the plain Plackett-Luce model only for position
# MAGIC bias.

# COMMAND ----------

models = {
    "default": cr.CoarsenRank(),
    "Plackett-Luce": cr.PlackettLuce(virtual_item=True),
    "click rate": ClickRate(),
}
comparison = cr.evaluate(impressions, models=models, truth=simulation.truth())
print(comparison)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Next steps
# MAGIC - Without ground truth, `cr.evaluate(impressions)` compares the models on held-out users.
# MAGIC - For one ranking per query, pass `cr.Impressions(segment="query")`.
# MAGIC - For raw view and click events, pass `cr.Events()`: see `docs/events.md`.
# MAGIC - Bots are detected by user id. `docs/accounts.md` lists the attacks that are not
# MAGIC   detected.
