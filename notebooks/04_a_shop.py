# Databricks notebook source
# MAGIC %md
# MAGIC # A shop: prices, brands, launches and purchases
# MAGIC In this simulated search log, prices vary, new products launch, and conversion rates
# MAGIC differ by product. The notebook fits a ranking with covariates and uses it to re-rank
# MAGIC candidates.

# COMMAND ----------

# MAGIC %pip install --quiet ..

# COMMAND ----------

import coarsenrank as cr
from coarsenrank.lake.session import local_spark

# Databricks provides `spark`. Elsewhere, this starts a local session.
spark = globals().get("spark") or local_spark()

shop = cr.Shop(lists=20_000)
log, products = spark.createDataFrame(shop.table().to_pandas()), shop.products()
log.show(5)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Fit
# MAGIC Controls are impression-level covariates, whose effects are excluded from the scores.
# MAGIC Attributes are item-level covariates of the prior mean, which matter most for products
# MAGIC with few impressions. The ranking is by purchases per impression.

# COMMAND ----------

layout = cr.Impressions(
    segment="query", controls=("log_price", "badge"), position_by="device", time="shown_at"
)
catalogue = cr.Catalogue(products, attributes=("brand", "stars"), title="name", date="launched")
ranking = cr.fit(log, layout, catalogue=catalogue)

boots = ranking.scores.query("segment == 'boots'")
print(boots[["rank", "title", "score", "click_score"]].head(10).round(2).to_string(index=False))

# COMMAND ----------

# MAGIC %md
# MAGIC ## Effects of price, badge and age
# MAGIC The true coefficients are −1.5 per unit of log price and +0.4 for a badge. The true age
# MAGIC effect is +0.8 at launch and halves every three days. The levels of `age` are in days.

# COMMAND ----------

effects = ranking.effects.query("term in ('log_price', 'badge', 'stars', 'age')")
print(effects.round(2).to_string(index=False))

# COMMAND ----------

# MAGIC %md
# MAGIC ## Explain the third-ranked product

# COMMAND ----------

print(ranking.explain(boots["item"].iloc[2], segment="boots"))

# COMMAND ----------

# MAGIC %md
# MAGIC ## Re-rank candidates
# MAGIC The site's own order, here by stars, informs the scores of products that it never showed
# MAGIC for this query. `basis` names the data that a score is based on.

# COMMAND ----------

results = products.sort_values("stars", ascending=False)[["item", "name"]]
candidates = results.assign(query="boots", position=range(1, len(results) + 1))
scored = ranking.rank_candidates(spark.createDataFrame(candidates))
scored.orderBy("rank").show(10)
scored.groupBy("basis").count().show()

# COMMAND ----------

# MAGIC %md
# MAGIC ## Evaluation against the ground truth
# MAGIC Agreement is the share of product pairs within a query that are ordered correctly.

# COMMAND ----------

comparison = cr.evaluate(log, layout, catalogue=catalogue, truth=shop.truth())
print(comparison)
