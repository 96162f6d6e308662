"""Columns that are computed from a table's own: by a formula, or to fill missing cells."""
