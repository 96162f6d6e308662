"""Parquet, Feather and CSV files as one table, read by PyArrow. Only `options` loads without it."""
