# A nightly job: the last four weeks, with recent days weighing more.
# It reads the log that `coarsenrank simulate lake/impressions` writes.
name: nightly
source: {format: parquet, path: lake/impressions}
layout: {kind: impressions, time: shown_at}
model: {kind: coarsen_rank}
window: {days: 28, half_life_days: 7, timezone: UTC}
as_of: 2026-03-01 # the simulated log's last day; remove this line to rank up to yesterday
gates: {max_bad_share: 0.05, min_top_overlap: 0.5}
output: {path: lake/rankings}
