"""The Spark I/O of the job. `coarsenrank.job` calls these modules in order.

Configuration: `sections`, `credentials`. Session: `session`, `daemon`, `failures`.
Reading the log: `sources`, `queries`, `window`, `ids`.
Output tables: `snapshots` (with `score_columns` and `previous`), `fits`, `accounts`, `runs`.
Writing a table: `commits`, which retries a write to `tables` while it holds one of the `locks`.
"""
