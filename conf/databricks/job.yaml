# The job that the Databricks bundle runs. Set source.table and output.schema.
name: shop
source:
  table: main.analytics.ga4_events
layout:
  kind: events
  preset: ga4
window:
  days: 28
  half_life_days: 7
  timezone: UTC
output:
  schema: main.rankings
