"""`coarsenrank run` for spark-submit, with the same arguments.

spark-submit --packages io.delta:delta-spark_4.3_2.13:4.5.0 --py-files dist/coarsenrank.zip \
    jobs/rank.py conf/nightly.yaml --as-of 2026-03-01
"""

import sys

from coarsenrank.cli import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
