"""Readers for CSV, Excel, JSON, Parquet and PrefLib files, and the Excel writer."""
