# coarsenrank simulate lake/shop --set form=shop --catalogue lake/products
# coarsenrank run conf/shop.yaml
name: shop
source: {format: parquet, path: lake/shop}
layout:
  segment: query
  time: shown_at
  controls: [log_price, badge]
  position_by: device
catalogue:
  format: parquet
  path: lake/products
  attributes: [brand, stars]
  title: name
  date: launched
as_of: 2026-03-01
output: {path: lake/rankings}
