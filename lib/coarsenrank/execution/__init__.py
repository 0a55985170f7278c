"""A partitioned collection, in this process or on Spark. It knows no model."""
