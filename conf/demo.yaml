# coarsenrank simulate lake/impressions
# coarsenrank run conf/demo.yaml
name: demo
source: {format: parquet, path: lake/impressions}
output: {path: lake/rankings}
