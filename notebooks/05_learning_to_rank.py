# Databricks notebook source
# MAGIC %md
# MAGIC # Training LightGBM's ranker without position bias
# MAGIC A ranker that is trained on raw clicks partly learns the site's order, because top
# MAGIC positions get more clicks. This notebook weights each click by its inverse propensity, and
# MAGIC compares the two rankers with the simulator's true scores.

# COMMAND ----------

# MAGIC %pip install --quiet .. lightgbm

# COMMAND ----------

import lightgbm

import coarsenrank as cr

shop = cr.Shop(lists=30_000, items=240, queries=3, price_effect=0, novelty=0, bot_share=0)
log, layout = shop.table().to_pandas(), shop.layout()

# COMMAND ----------

# MAGIC %md
# MAGIC ## Add propensities
# MAGIC A propensity is the chance of a click relative to the top position. Each device has its own
# MAGIC curve. A Spark DataFrame works too, and stays lazy.

# COMMAND ----------

log = cr.fit(log, layout).add_propensities(log)
print(log.pivot_table("propensity", "position", "device").round(2))

# COMMAND ----------

# MAGIC %md
# MAGIC ## One training group per click
# MAGIC A ranking loss compares the clicked item with the rest of its list, so the click's weight
# MAGIC goes on every row of the group. A list with two clicks makes two groups. Position is not a
# MAGIC feature, since it is unknown when serving. With few clicks the weights can add more noise
# MAGIC than they remove bias; `clip(upper=...)` limits that.

# COMMAND ----------

FEATURES = ["item", "badge"]
log["item"] = log["item"].astype("category")

clicks = log.loc[log["clicked"], ["impression_id", "item", "inverse_propensity_weight"]]
rows = clicks.rename(columns={"item": "clicked_item"}).merge(log[["impression_id", *FEATURES]])
rows = rows.sort_values(["impression_id", "clicked_item"])
group_sizes = rows.groupby(["impression_id", "clicked_item"], observed=True).size()

# COMMAND ----------

# MAGIC %md
# MAGIC ## Train with and without the weights

# COMMAND ----------

PARAMETERS = {"objective": "lambdarank", "num_leaves": 16, "num_threads": 1, "verbosity": -1}
for name, weights in {"weighted": rows["inverse_propensity_weight"], "unweighted": None}.items():
    labels = rows["item"] == rows["clicked_item"]
    dataset = lightgbm.Dataset(rows[FEATURES], labels, weight=weights, group=group_sizes)
    booster = lightgbm.train(PARAMETERS, dataset, num_boost_round=40)
    # The true scores hold without a badge.
    log[name] = booster.predict(log[FEATURES].assign(badge=False))

# COMMAND ----------

# MAGIC %md
# MAGIC ## Evaluation against the ground truth
# MAGIC Agreement is the share of product pairs within a query that are ordered correctly. A real
# MAGIC log has no truth: train on its earlier days, omit `truth`, and read `click_lift`.

# COMMAND ----------

models = {name: cr.ScoreColumn(name) for name in ("weighted", "unweighted")}
truth = shop.truth()[["query", "item", "click_score"]].rename(columns={"click_score": "score"})
comparison = cr.evaluate(log, cr.Impressions(segment="query"), models, truth=truth)
print(comparison)
