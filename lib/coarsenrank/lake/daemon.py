"""The Python daemon of the embedded Spark: `pyspark.daemon` with the libraries preloaded.

Workers are forked from it, which saves each of them seconds of imports.
"""

import gc
import importlib
import runpy
import sys

if __name__ == "__main__":
    # Spark puts its zipped pyspark first on the path, which is recompiled at every start.
    sys.path.sort(key=lambda path: path.endswith((".zip", ".jar")))
    sys.path_importer_cache.clear()
    importlib.import_module("pyspark.sql.pandas.serializers")
    gc.freeze()  # excludes the libraries from the collection that Spark runs after every task
    runpy.run_module("pyspark.daemon", run_name="__main__")
